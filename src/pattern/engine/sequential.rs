//! Drives the DFA and the backtracker: one attempt after another, each from its first row.
//!
//! Once a search is done they keep nothing. An attempt that ran out of rows is tried again by the next search.

use super::backtrack::{Attempt, Backtracker, Outcome};
use super::dfa::{Dfa, LabelCache, Scan};
use super::jit::Jit;
use super::prefilter::{Candidates, Prefilter};
use super::progress::{Open, Progress};
use super::search::Search;
use crate::error::Result;
use crate::pattern::mapping::Mapping;
use crate::pattern::output::Output;
use crate::pattern::tape::NO_ROW;

/// What these engines build from a clause.
#[derive(Debug)]
pub(in crate::pattern) struct Compiled {
    pub(super) dfa: Option<Dfa>,
    pub(super) prefilter: Option<Prefilter>,
    pub(super) jit: Jit,
}

impl Compiled {
    /// Counts new rows towards compiling the backtracker.
    #[inline]
    pub fn note_rows(&self, rows: u64) {
        self.jit.note_rows(rows as usize);
    }

    pub(super) fn bytes(&self) -> usize {
        self.dfa.as_ref().map_or(0, Dfa::bytes) + self.prefilter.as_ref().map_or(0, Prefilter::bytes) + self.jit.bytes()
    }
}

#[derive(Default)]
pub(in crate::pattern) struct Scratch {
    backtracker: Backtracker,
    labels: LabelCache,
}

impl Scratch {
    pub(super) fn trim(&mut self, max_bytes: usize) {
        if self.backtracker.bytes() > max_bytes {
            self.backtracker = Backtracker::default();
        }
    }
}

/// Why [`Sequential::run`] returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::pattern) enum Stop {
    /// Everything that the rows decide has been reported.
    Done,
    Suspended,
    /// The Pike VM must take over, with the attempts that are [`Sequential::unfinished`].
    OutOfFuel,
}

/// One pass over the attempts of a partition: first those that earlier searches left open, then new ones. It lives for
/// one search, and has all that is needed to go on with that search after a suspension.
pub(in crate::pattern) struct Sequential {
    retries: smallvec::IntoIter<[Open; 1]>,
    candidates: Candidates,
    /// The attempt that the pass stopped in.
    current: Option<Open>,
    /// How far the DFA had come in that attempt.
    scan: Option<Scan>,
    /// Its outcome, if only its incremental matches remained to be reported.
    outcome: Option<Outcome>,
    /// The backtracker's stacks for it.
    parked: Option<Box<Backtracker>>,
}

impl Sequential {
    /// Takes the open attempts out of `progress`. Those that must go on waiting are put back as the pass meets them.
    #[inline]
    pub fn new(progress: &mut Progress) -> Self {
        let retries = std::mem::take(&mut progress.open).into_iter();
        Self { retries, candidates: Candidates::default(), current: None, scan: None, outcome: None, parked: None }
    }

    /// The open attempts that the pass has not finished with, in order.
    pub fn unfinished(&self) -> impl Iterator<Item = Open> {
        self.current.iter().chain(self.retries.as_slice()).copied()
    }

    pub fn bytes(&self) -> usize {
        size_of_val(self.retries.as_slice())
            + self.parked.as_ref().map_or(0, |it| size_of::<Backtracker>() + it.bytes())
    }

    pub fn run(
        &mut self,
        compiled: &Compiled,
        search: &Search<'_>,
        progress: &mut Progress,
        fuel: &mut i64,
        Scratch { backtracker, labels }: &mut Scratch,
        output: &mut Output,
    ) -> Result<Stop> {
        if let Some(parked) = self.parked.take() {
            *backtracker = *parked;
        }
        while let Some(mut open) = self.next_attempt(compiled, search, progress) {
            let attempt =
                Attempt { open, match_number: progress.match_number(), known_end: NO_ROW, jit: &compiled.jit };
            let mut outcome = match (&compiled.dfa, self.outcome.take()) {
                (Some(dfa), _) => dfa.attempt(search, attempt, &mut self.scan, fuel, backtracker, labels)?,
                (None, Some(outcome)) => outcome,
                (None, None) => backtracker.attempt(search, attempt, fuel)?,
            };
            if search.clause.incremental && matches!(outcome, Outcome::Over { .. } | Outcome::Waiting) {
                while let Some(mapping) = backtracker.next_incremental_match(open.start) {
                    progress.report_incremental(search, &mut open, mapping, output)?;
                    if search.meter.is_out_of_budget(output)? {
                        self.outcome = Some(std::mem::replace(&mut outcome, Outcome::Suspended));
                        break;
                    }
                }
            }
            match outcome {
                Outcome::Over { end, at } => {
                    let found = end.map(|end| Mapping { start: open.start, end, runs: &backtracker.runs });
                    progress.next = progress.next.max(progress.conclude(search, open, found, at, output)?);
                }
                Outcome::Waiting => {
                    progress.open.push(open);
                    if !search.analysis.independent {
                        break;
                    }
                }
                Outcome::Suspended => {
                    (self.current, self.parked) = (Some(open), Some(Box::new(std::mem::take(backtracker))));
                    return Ok(Stop::Suspended);
                }
                Outcome::OutOfFuel => {
                    self.current = Some(open);
                    return Ok(Stop::OutOfFuel);
                }
            }
            if search.meter.is_out_of_budget(output)? {
                return Ok(Stop::Suspended);
            }
        }
        Ok(Stop::Done)
    }

    #[inline]
    fn next_attempt(&mut self, compiled: &Compiled, search: &Search<'_>, progress: &mut Progress) -> Option<Open> {
        if let Some(open) = self.current.take().or_else(|| self.retries.next()) {
            return Some(open);
        }
        let start = match &compiled.prefilter {
            // `EXPLAIN ANALYZE` also counts the rows that failed attempts accept, so it must make them all.
            Some(prefilter) if search.accepted.is_none() => {
                self.candidates.next(prefilter, search.tape, search.ready, progress.next)
            }
            _ => progress.next,
        };
        let has_row = start < search.tape.end();
        progress.next = start + u64::from(has_row);
        has_row.then(|| Open::at(start))
    }
}
