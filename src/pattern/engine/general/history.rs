//! The labels that threads have given to rows, shared between threads and between attempts.
//!
//! A thread's trail is a list of runs, newest first, so a fork shares it and a repeated label adds
//! nothing. When attempts come to have the same threads they merge: their trails so far are set
//! aside in [`Members`], and each thread goes on from an [`Trail::Origin`] that names its place.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::error::{Error, Result};
use crate::pattern::program::Label;
use crate::pattern::reading::{Reading, Run};
use crate::pattern::tape::Row;

/// Counts the links that are alive, which no one thread can tell.
pub(super) type Census = Arc<AtomicUsize>;

#[derive(Clone)]
pub(super) enum Trail {
    /// The start of the attempt, or the thread that had this index at the last merge.
    Origin(u32),
    Link(Arc<Link>),
}

pub(super) struct Link {
    run: Run,
    before: Trail,
    census: Census,
}

pub(super) const LINK_BYTES: usize = size_of::<Link>() + 2 * size_of::<usize>();

impl Trail {
    pub fn labelled(self, label: Label, row: Row, census: &Census) -> Self {
        if matches!(&self, Self::Link(link) if link.run.label == label) {
            return self;
        }
        census.fetch_add(1, Ordering::Relaxed);
        Self::Link(Arc::new(Link { run: Run { label, start: row }, before: self, census: census.clone() }))
    }

    /// Appends the runs to `reversed`, newest first, and returns the origin.
    fn unwind(&self, reversed: &mut Vec<Run>) -> usize {
        let mut trail = self;
        loop {
            match trail {
                Self::Origin(index) => return *index as usize,
                Self::Link(link) => {
                    match reversed.last_mut() {
                        Some(later) if later.label == link.run.label => later.start = link.run.start,
                        _ => reversed.push(link.run),
                    }
                    trail = &link.before;
                }
            }
        }
    }
}

/// A loop, since a trail can be longer than the stack is deep.
impl Drop for Link {
    fn drop(&mut self) {
        self.census.fetch_sub(1, Ordering::Relaxed);
        while let Trail::Link(link) = std::mem::replace(&mut self.before, Trail::Origin(0)) {
            let Some(mut link) = Arc::into_inner(link) else { return };
            std::mem::swap(&mut self.before, &mut link.before);
        }
    }
}

/// How an attempt ends, unless a preferred thread does better.
#[derive(Clone)]
pub(super) enum Ending {
    Match { end: Row, trail: Trail },
    Fault(Error),
}

/// The attempts that share a list of threads.
pub(super) enum Members {
    One(Row),
    Merged(Vec<Part>),
}

/// Members as they were when they merged with others.
pub(super) struct Part {
    pub members: Members,
    /// By thread. Empty if labels are not kept.
    pub trails: Vec<Trail>,
    pub ending: Option<Ending>,
}

/// What one attempt found: a match, nothing, or a fault.
pub(super) type Finding<'a> = Result<Option<Reading<'a>>, &'a Error>;

/// A way back from the end of a match, as far as one merge.
#[derive(Clone, Copy)]
enum Path<'a> {
    Open,
    Match { end: Row, trail: Option<&'a Trail> },
    Fault(&'a Error),
}

impl<'a> From<Option<&'a Ending>> for Path<'a> {
    fn from(ending: Option<&'a Ending>) -> Self {
        match ending {
            None => Self::Open,
            Some(Ending::Match { end, trail }) => Self::Match { end: *end, trail: Some(trail) },
            Some(Ending::Fault(error)) => Self::Fault(error),
        }
    }
}

impl Members {
    /// Calls `visit` with each member's start and finding, given the ending that they share.
    pub fn resolve(
        &self,
        ending: Option<&Ending>,
        mut visit: impl FnMut(Row, Finding<'_>) -> Result<()>,
    ) -> Result<()> {
        let (mut reversed, mut runs) = (Vec::<Run>::new(), Vec::new());
        // Each entry has the state of `reversed` to go back to: its length and its last run.
        let mut pending = vec![(self, Path::from(ending), 0, None)];
        while let Some((members, path, length, last)) = pending.pop() {
            reversed.truncate(length);
            if let Some((slot, run)) = reversed.last_mut().zip(last) {
                *slot = run;
            }
            let origin = match path {
                Path::Match { trail: Some(trail), .. } => trail.unwind(&mut reversed),
                _ => 0,
            };
            match (members, path) {
                (Self::One(start), Path::Open) => visit(*start, Ok(None))?,
                (Self::One(start), Path::Fault(error)) => visit(*start, Err(error))?,
                (Self::One(start), Path::Match { end, .. }) => {
                    runs.clear();
                    runs.extend(reversed.iter().rev());
                    visit(*start, Ok(Some(Reading { start: *start, end, runs: &runs })))?;
                }
                (Self::Merged(parts), _) => pending.extend(parts.iter().map(|part| {
                    let path = match path {
                        Path::Open => part.ending.as_ref().into(),
                        Path::Match { end, .. } => Path::Match { end, trail: part.trails.get(origin) },
                        fault => fault,
                    };
                    (&part.members, path, reversed.len(), reversed.last().copied())
                })),
            }
        }
        Ok(())
    }
}

/// A loop, since merges nest as deeply as there are attempts.
impl Drop for Members {
    fn drop(&mut self) {
        let Self::Merged(parts) = self else { return };
        while let Some(mut part) = parts.pop() {
            if let Self::Merged(inner) = &mut part.members {
                parts.append(inner);
            }
        }
    }
}
