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
#[derive(Clone, Copy, Debug)]
pub(in crate::pattern) struct Open {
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
///
/// Every engine reports its matches through this, so numbering, skipping and decision times are the same for all.
#[derive(Clone, Debug)]
pub(in crate::pattern) struct Progress {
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
    pub fn next_deadline(&self, search: &Search<'_>) -> Time {
        let mut deadlines = self.open.iter().map(|open| search.deadline(open.start));
        deadlines.find(|&deadline| deadline > search.frontier.horizon).unwrap_or(END)
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        if self.open.spilled() { self.open.capacity() * size_of::<Open>() } else { 0 }
    }

    /// Reports one more match of an incremental attempt.
    pub(super) fn report_incremental(
        &self,
        search: &Search<'_>,
        open: &mut Open,
        mapping: Mapping<'_>,
        output: &mut Output,
    ) -> Result<()> {
        if mapping.end <= open.reported {
            return Ok(());
        }
        open.reported = mapping.end;
        let decided = search.tested_at(mapping.end - 1).max(self.floor);
        self.report(search, mapping, decided, output)
    }

    #[inline]
    fn report(&self, search: &Search<'_>, mapping: Mapping<'_>, decided: Time, output: &mut Output) -> Result<()> {
        search.meter.spend(search.analysis.cost_of(mapping));
        output.add_match(search.clause, search.tape, Match { mapping, number: self.match_number(), decided })
    }

    /// Ends an attempt that was over at the time `over`, and returns where the next one starts.
    /// Incremental matches have been reported by then, so `found` is `None` for them.
    #[inline]
    pub(super) fn conclude(
        &mut self,
        search: &Search<'_>,
        Open { start, reported }: Open,
        found: Option<Mapping<'_>>,
        over: Time,
        output: &mut Output,
    ) -> Result<Row> {
        let (clause, decided) = (search.clause, over.max(self.floor));
        if !search.analysis.independent {
            self.floor = decided;
        }
        let mapping = match found {
            Some(mapping) => {
                self.report(search, mapping, decided, output)?;
                mapping
            }
            None if reported > start => Mapping { start, end: reported, runs: &[] },
            None => {
                if clause.rows_per_match == RowsPerMatch::AllWithUnmatched && start >= self.covered {
                    output.add_unmatched(clause, search.tape, start, decided)?;
                }
                return Ok(start + 1);
            }
        };
        self.matches += 1;
        self.covered = self.covered.max(mapping.end);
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
