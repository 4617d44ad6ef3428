//! How far a partition has got, in terms that no engine owns, and the rules for what follows a match.

use smallvec::SmallVec;

use super::search::Search;
use crate::error::{Code, Result};
use crate::pattern::clause::{RowsPerMatch, Skip};
use crate::pattern::mapping::Mapping;
use crate::pattern::output::{Match, Output};
use crate::pattern::tape::Row;
use crate::types::time::{END, MIN_TIME, Time};

/// An attempt that has started and is not over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Open {
    pub start: Row,
    /// With `INCREMENTAL MATCH`, the end of the longest match reported. Otherwise `start`.
    pub reported: Row,
}

impl Open {
    pub fn at(start: Row) -> Self {
        Self { start, reported: start }
    }
}

/// Which attempts of a partition are open, and what the earlier ones have left behind.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Progress {
    /// In order. More than one only if attempts are independent.
    pub open: SmallVec<[Open; 1]>,
    /// Where the attempt after those starts, unless a match skips it.
    pub next: Row,
    /// How many matches there have been.
    pub matches: i64,
    /// When the attempts so far were over, if later ones must wait for them.
    pub floor: Time,
    /// The rows before this are part of a match, or already reported as unmatched.
    pub covered: Row,
}

impl Default for Progress {
    fn default() -> Self {
        Self { open: SmallVec::new(), next: 0, matches: 0, floor: MIN_TIME, covered: 0 }
    }
}

impl Progress {
    /// The start of the first attempt that is not over.
    pub fn oldest(&self) -> Row {
        self.open.first().map_or(self.next, |open| open.start)
    }

    pub fn match_number(&self) -> i64 {
        self.matches + 1
    }

    /// The first deadline of an open attempt that has not passed, or [`END`].
    #[inline]
    pub(in crate::pattern) fn next_deadline(&self, search: &Search<'_>) -> Time {
        let mut deadlines = self.open.iter().map(|open| search.deadline(open.start));
        deadlines.find(|&deadline| deadline > search.frontier.horizon).unwrap_or(END)
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        if self.open.spilled() { self.open.capacity() * size_of::<Open>() } else { 0 }
    }
}

/// Every engine reports its matches through this, so numbering, skipping and decision times are the same for all.
pub(in crate::pattern) struct Reporter<'a> {
    pub search: &'a Search<'a>,
    pub progress: &'a mut Progress,
    pub output: &'a mut Output,
}

impl Reporter<'_> {
    /// Reports one more match of an incremental attempt.
    pub(super) fn report_incremental(&mut self, open: &mut Open, mapping: Mapping<'_>) -> Result<()> {
        if mapping.end <= open.reported {
            return Ok(());
        }
        open.reported = mapping.end;
        self.report(mapping, self.search.tested_at(mapping.end - 1).max(self.progress.floor))
    }

    #[inline]
    fn report(&mut self, mapping: Mapping<'_>, decided: Time) -> Result<()> {
        let Search { clause, analysis, tape, meter, .. } = self.search;
        meter.spend(analysis.cost_of(mapping));
        self.output.add_match(&Match { clause, tape, mapping, number: self.progress.match_number(), decided })
    }

    /// Ends an attempt that was over at the time `over`, and returns where the next one starts.
    /// Incremental matches have been reported by then, so `found` is `None` for them.
    #[inline]
    pub(super) fn conclude(&mut self, open: Open, found: Option<Mapping<'_>>, over: Time) -> Result<Row> {
        let (Open { start, reported }, clause, decided) = (open, self.search.clause, over.max(self.progress.floor));
        if !self.search.analysis.independent {
            self.progress.floor = decided;
        }
        let mapping = match found {
            Some(mapping) => self.report(mapping, decided).map(|()| mapping)?,
            None if reported > start => Mapping { start, end: reported, runs: &[] },
            None => {
                if clause.rows_per_match == RowsPerMatch::AllWithUnmatched && start >= self.progress.covered {
                    self.output.add_unmatched(clause, self.search.tape, start, decided)?;
                }
                return Ok(start + 1);
            }
        };
        self.progress.matches += 1;
        self.progress.covered = self.progress.covered.max(mapping.end);
        resume_after(&clause.skip, mapping)
    }
}

/// Where `AFTER MATCH SKIP` starts the next attempt.
fn resume_after(skip: &Skip, mapping: Mapping<'_>) -> Result<Row> {
    match skip {
        _ if mapping.end == mapping.start => Ok(mapping.start + 1),
        Skip::PastLastRow => Ok(mapping.end),
        Skip::ToNextRow => Ok(mapping.start + 1),
        Skip::ToVariable { edge, rows, name } => match mapping.find(rows, *edge, 0) {
            Some(row) if row > mapping.start => Ok(row),
            Some(_) => Err(Code::BadData
                .error(format!("AFTER MATCH SKIP cannot go to {name}: that is the first row of the match"))
                .with_hint("The same match would be found for ever. Skip to a later variable, or TO NEXT ROW.")),
            None => Err(Code::BadData
                .error(format!("AFTER MATCH SKIP cannot go to {name}: it has no row in the match"))
                .with_hint("Skip to a variable that every match has, or to a SUBSET that includes one.")),
        },
    }
}
