//! The labels that threads have given to rows, shared between threads and between attempts.
//!
//! A thread's [`History`] is a persistent list of runs, newest first, so a fork shares it and a repeated label adds
//! nothing. When attempts come to have the same threads they merge: their histories so far are set aside in a tree of
//! [`Members`], and each thread goes on from a [`History::Origin`] that names its place. When the merged group ends, a
//! [`Resolver`] walks that tree to give each attempt its own mapping.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::error::{Error, Result};
use crate::pattern::mapping::{Mapping, Run};
use crate::pattern::program::Label;
use crate::pattern::tape::Row;

/// The two reference counts in front of what an `Arc` holds.
pub(super) const ARC_HEADER: usize = 2 * size_of::<usize>();

/// The memory of the links and merges that are alive. They are shared, so no one thread could add it up.
#[derive(Clone, Default)]
pub(super) struct ByteCounter(Arc<AtomicUsize>);

impl ByteCounter {
    pub fn get(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    fn add(&self, bytes: usize) -> Self {
        self.0.fetch_add(bytes, Ordering::Relaxed);
        self.clone()
    }

    fn subtract(&self, bytes: usize) {
        self.0.fetch_sub(bytes, Ordering::Relaxed);
    }
}

/// The labels that one thread has given to its rows.
#[derive(Clone)]
pub(super) enum History {
    /// The start of the attempt, or the thread that had this index at the last merge.
    Origin(u32),
    Link(Arc<Link>),
}

pub(super) struct Link {
    run: Run,
    before: History,
    counter: ByteCounter,
}

const LINK_BYTES: usize = size_of::<Link>() + ARC_HEADER;

impl History {
    /// This history, and then `row` with `label`.
    pub fn labelled(self, label: Label, row: Row, counter: &ByteCounter) -> Self {
        if matches!(&self, Self::Link(link) if link.run.label == label) {
            return self;
        }
        Self::Link(Arc::new(Link { run: Run { label, start: row }, before: self, counter: counter.add(LINK_BYTES) }))
    }

    /// Appends the runs to `reversed`, newest first, and returns the origin.
    fn unwind(&self, reversed: &mut Vec<Run>) -> usize {
        let mut history = self;
        loop {
            let link = match history {
                Self::Origin(index) => return *index as usize,
                Self::Link(link) => link,
            };
            match reversed.last_mut() {
                Some(later) if later.label == link.run.label => later.start = link.run.start,
                _ => reversed.push(link.run),
            }
            history = &link.before;
        }
    }
}

/// Links are dropped in a loop, since a history can be longer than the stack is deep.
impl Drop for Link {
    fn drop(&mut self) {
        self.counter.subtract(LINK_BYTES);
        while let History::Link(link) = std::mem::replace(&mut self.before, History::Origin(0)) {
            let Some(mut link) = Arc::into_inner(link) else { return };
            std::mem::swap(&mut self.before, &mut link.before);
        }
    }
}

/// How an attempt ends, unless a preferred thread does better.
#[derive(Clone)]
pub(super) enum Ending {
    Match { end: Row, history: History },
    Error(Error),
}

/// The attempts that share a list of threads.
#[derive(Clone)]
pub(super) enum Members {
    /// The attempt that starts at this row.
    One(Row),
    Merged(Arc<Merge>),
}

pub(super) struct Merge {
    /// The one with the earlier first attempt comes first.
    parts: [Part; 2],
    counter: ByteCounter,
}

/// Members as they were when they merged with others.
pub(super) struct Part {
    pub members: Members,
    /// By thread. Empty if labels are not kept.
    pub histories: Box<[History]>,
    pub ending: Option<Ending>,
}

impl Members {
    pub fn merge(parts: [Part; 2], counter: &ByteCounter) -> Self {
        Self::Merged(Arc::new(Merge { counter: counter.add(merge_bytes(&parts)), parts }))
    }
}

fn merge_bytes(parts: &[Part; 2]) -> usize {
    size_of::<Merge>() + ARC_HEADER + parts.iter().map(|part| size_of_val(&*part.histories)).sum::<usize>()
}

impl Merge {
    /// Detaches the merges below this one, and adds to `orphans` those that nothing else refers to.
    fn detach_children(&mut self, orphans: &mut Vec<Merge>) {
        for part in &mut self.parts {
            if let Members::Merged(child) = std::mem::replace(&mut part.members, Members::One(0)) {
                orphans.extend(Arc::into_inner(child));
            }
        }
    }
}

/// Merges are dropped in a loop, since they nest as deeply as there are attempts.
impl Drop for Merge {
    fn drop(&mut self) {
        self.counter.subtract(merge_bytes(&self.parts));
        let mut orphans = Vec::new();
        self.detach_children(&mut orphans);
        while let Some(mut orphan) = orphans.pop() {
            orphan.detach_children(&mut orphans);
        }
    }
}

/// What one attempt found: a match, nothing, or an error.
pub(super) type Finding<'a> = Result<Option<Mapping<'a>>>;

/// Gives each member of a group its own finding, by a depth-first walk of the merges that can stop after any step.
#[derive(Default)]
pub(super) struct Resolver {
    pending: Vec<Branch>,
    /// The runs from the end of the match back to the merge being visited.
    reversed: Vec<Run>,
    runs: Vec<Run>,
}

/// A subtree that the walk has yet to visit.
struct Branch {
    members: Members,
    /// If it is a match, its history goes back from the merge above.
    ending: Option<Ending>,
    /// The length and the last run that `reversed` had at that merge.
    length: usize,
    last: Option<Run>,
}

impl Resolver {
    /// Starts on members that share `ending`. With no ending, each falls back on the one that it had when it merged.
    pub fn start(&mut self, members: Members, ending: Option<Ending>) {
        self.pending.push(Branch { members, ending, length: 0, last: None });
    }

    pub fn is_finished(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn clear(&mut self) {
        self.pending.clear();
    }

    /// Visits one node. If that is an attempt, returns its start and its finding. Earlier attempts tend to come first.
    pub fn step(&mut self) -> Option<(Row, Finding<'_>)> {
        let Branch { members, ending, length, last } = self.pending.pop()?;
        self.reversed.truncate(length);
        if let Some((slot, run)) = self.reversed.last_mut().zip(last) {
            *slot = run;
        }
        let origin = match &ending {
            Some(Ending::Match { history, .. }) => history.unwind(&mut self.reversed),
            _ => 0,
        };
        match (members, ending) {
            (Members::One(start), None) => Some((start, Ok(None))),
            (Members::One(start), Some(Ending::Error(error))) => Some((start, Err(error))),
            (Members::One(start), Some(Ending::Match { end, .. })) => {
                self.runs.clear();
                self.runs.extend(self.reversed.iter().rev());
                Some((start, Ok(Some(Mapping { start, end, runs: &self.runs }))))
            }
            (Members::Merged(merge), ending) => {
                let (length, last) = (self.reversed.len(), self.reversed.last().copied());
                self.pending.extend(merge.parts.iter().rev().map(|part| {
                    let ending = match &ending {
                        None => part.ending.clone(),
                        Some(Ending::Match { end, .. }) => {
                            let history = part.histories.get(origin).cloned().unwrap_or(History::Origin(0));
                            Some(Ending::Match { end: *end, history })
                        }
                        error => error.clone(),
                    };
                    Branch { members: part.members.clone(), ending, length, last }
                }));
                None
            }
        }
    }

    pub fn bytes(&self) -> usize {
        self.pending.capacity() * size_of::<Branch>()
            + (self.reversed.capacity() + self.runs.capacity()) * size_of::<Run>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Continues `history` with a letter for each row from `first` on.
    fn extend(history: History, first: Row, letters: &str, counter: &ByteCounter) -> History {
        (first..).zip(letters.bytes()).fold(history, |history, (row, letter)| {
            history.labelled(Label { variable: letter.into(), excluded: false }, row, counter)
        })
    }

    /// Each member's start, with a letter for each row of its match.
    fn resolve(members: Members, ending: Option<Ending>) -> Vec<(Row, Option<String>)> {
        let spell = |mapping: Mapping<'_>| {
            mapping.spans().flat_map(|(label, rows)| rows.map(move |_| label.variable as u8 as char)).collect()
        };
        let (mut resolver, mut found) = (Resolver::default(), Vec::new());
        resolver.start(members, ending);
        while !resolver.is_finished() {
            found.extend(resolver.step().map(|(start, finding)| (start, finding.unwrap().map(spell))));
        }
        found
    }

    #[test]
    fn a_repeated_label_and_a_fork_take_no_memory() {
        let counter = ByteCounter::default();
        let shared = extend(History::Origin(0), 0, "AAAB", &counter);
        let forks = [extend(shared.clone(), 4, "BB", &counter), extend(shared, 4, "C", &counter)];
        assert_eq!(counter.get(), 3 * LINK_BYTES);
        drop(forks);
        assert_eq!(counter.get(), 0);
    }

    #[test]
    fn merged_attempts_get_their_own_labels_back() {
        let counter = ByteCounter::default();
        let history = |first, letters| extend(History::Origin(0), first, letters, &counter);
        let first = Part {
            members: Members::One(0),
            histories: [history(0, "AAA"), history(0, "AAB")].into(),
            ending: Some(Ending::Match { end: 1, history: history(0, "A") }),
        };
        let second =
            Part { members: Members::One(1), histories: [history(1, "AA"), history(1, "CC")].into(), ending: None };
        let members = Members::merge([first, second], &counter);

        let ending = Ending::Match { end: 5, history: extend(History::Origin(1), 3, "BD", &counter) };
        assert_eq!(resolve(members.clone(), Some(ending)), [(0, Some("AABBD".into())), (1, Some("CCBD".into()))]);
        assert_eq!(resolve(members, None), [(0, Some("A".into())), (1, None)]);
        assert_eq!(counter.get(), 0);
    }

    #[test]
    fn deep_histories_and_merges_do_not_overflow_the_stack() {
        let counter = ByteCounter::default();
        drop(extend(History::Origin(0), 0, &"AB".repeat(100_000), &counter));
        let part = |members| Part { members, histories: Box::default(), ending: None };
        let members = (1..100_000)
            .fold(Members::One(0), |all, start| Members::merge([part(all), part(Members::One(start))], &counter));
        assert!(resolve(members.clone(), None).into_iter().map(|(start, _)| start).eq(0..100_000));
        drop(members);
        assert_eq!(counter.get(), 0);
    }
}
