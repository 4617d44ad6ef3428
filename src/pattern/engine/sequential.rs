//! Drives the DFA and the backtracker: one attempt after another, each from its first row.
//!
//! Once a search is done they keep nothing. An attempt that ran out of rows is tried again by the next search.

use super::backtrack::{Attempt, Backtracker, Outcome};
use super::dfa::{Dfa, Scan, Scratch};
use super::jit::Jit;
use super::meter::Searched;
use super::prefilter::{Candidates, Prefilter};
use super::progress::{Open, Progress, Reporter};
use super::search::Search;
use crate::error::Result;
use crate::pattern::mapping::Mapping;
use crate::pattern::tape::NO_ROW;

/// What these engines build from a clause.
#[derive(Debug)]
pub(in crate::pattern) struct Compiled {
    pub(super) dfa: Option<Dfa>,
    pub(super) prefilter: Option<Prefilter>,
    pub jit: Jit,
}

/// One pass over the attempts of a partition: first those that earlier searches left open, then new ones. It lives for
/// one search, and has all that is needed to go on with that search after a suspension.
pub(in crate::pattern) struct Sequential {
    retries: smallvec::IntoIter<[Open; 1]>,
    candidates: Candidates,
    /// The attempt that the pass stopped in.
    current: Option<Open>,
    /// Its outcome, if only its incremental matches remained to be reported.
    outcome: Option<Outcome>,
    /// The backtracker's stacks for it, and how far the DFA had come.
    parked: Option<Box<(Backtracker, Option<Scan>)>>,
}

impl Sequential {
    /// Takes the open attempts out of `progress`. Those that must go on waiting are put back as the pass meets them.
    #[inline]
    pub fn new(progress: &mut Progress) -> Self {
        let retries = std::mem::take(&mut progress.open).into_iter();
        Self { retries, candidates: Candidates::default(), current: None, outcome: None, parked: None }
    }

    /// The open attempts that the pass has not finished with, in order.
    pub fn unfinished(&self) -> impl Iterator<Item = Open> {
        self.current.iter().chain(self.retries.as_slice()).copied()
    }

    pub fn bytes(&self) -> usize {
        size_of_val(self.retries.as_slice()) + self.parked.as_deref().map_or(0, |it| size_of_val(it) + it.0.bytes())
    }

    /// Returns `None` if the fuel runs out. The Pike VM must then take over the attempts that are [`Self::unfinished`].
    pub fn run(
        &mut self,
        compiled: &Compiled,
        reporter: &mut Reporter<'_>,
        fuel: &mut i64,
        scratch: &mut Scratch,
    ) -> Result<Option<Searched>> {
        let (search, jit) = (reporter.search, &compiled.jit);
        if let Some(parked) = self.parked.take() {
            (scratch.backtracker, scratch.scan) = *parked;
        }
        while let Some(mut open) = self.next_attempt(compiled, search, reporter.progress) {
            let match_number = reporter.progress.match_number();
            let attempt = Attempt { search, open, match_number, known_end: NO_ROW, jit };
            let mut outcome = match (&compiled.dfa, self.outcome.take()) {
                (Some(dfa), _) => dfa.attempt(attempt, fuel, scratch)?,
                (None, Some(outcome)) => outcome,
                (None, None) => scratch.backtracker.attempt(attempt, fuel)?,
            };
            if search.clause.incremental && matches!(outcome, Outcome::Over { .. } | Outcome::Waiting) {
                while let Some(mapping) = scratch.backtracker.next_incremental_match(open.start) {
                    reporter.report_incremental(&mut open, mapping)?;
                    if search.meter.is_out_of_budget(reporter.output)? {
                        self.outcome = Some(std::mem::replace(&mut outcome, Outcome::Suspended));
                        break;
                    }
                }
            }
            match outcome {
                Outcome::Over { end, at } => {
                    let found = end.map(|end| Mapping { start: open.start, end, runs: &scratch.backtracker.runs });
                    reporter.progress.next = reporter.conclude(open, found, at)?.max(reporter.progress.next);
                }
                Outcome::Waiting => {
                    reporter.progress.open.push(open);
                    if !search.analysis.independent {
                        break;
                    }
                }
                Outcome::Suspended => {
                    self.current = Some(open);
                    self.parked = Some(Box::new((std::mem::take(&mut scratch.backtracker), scratch.scan.take())));
                    return Ok(Some(Searched::Suspended));
                }
                Outcome::OutOfFuel => {
                    self.current = Some(open);
                    return Ok(None);
                }
            }
            if search.meter.is_out_of_budget(reporter.output)? {
                return Ok(Some(Searched::Suspended));
            }
        }
        Ok(Some(Searched::Done))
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
