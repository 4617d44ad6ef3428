//! How far a partition has got, in terms that no engine owns, and the rules for what follows a match.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::search::Search;
use crate::error::{Code, Result};
use crate::pattern::clause::{RowsPerMatch, Skip};
use crate::pattern::output::{Match, Output};
use crate::pattern::reading::Reading;
use crate::pattern::tape::Row;
use crate::types::time::{MIN_TIME, Time};

/// An attempt that has started and is not over.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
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

/// It is part of a snapshot, and so of the stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(in crate::pattern) struct Progress {
    /// In order. More than one only if attempts are independent.
    pub open: SmallVec<[Open; 1]>,
    /// Where the attempt after those starts, unless a match skips it.
    pub next: Row,
    matches: i64,
    /// When the attempts so far were over, if later ones must wait for them.
    floor: Time,
    /// The rows before this are part of a match, or already reported as unmatched.
    covered: Row,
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

    /// Reports one more match of an incremental attempt.
    pub(super) fn grow(
        &self,
        search: &Search<'_>,
        open: &mut Open,
        reading: Reading<'_>,
        output: &mut Output,
    ) -> Result<()> {
        if reading.end <= open.reported {
            return Ok(());
        }
        open.reported = reading.end;
        let decided = search.tested_at(reading.end - 1).max(self.floor);
        output.add_match(search.clause, search.tape, Match { reading, number: self.match_number(), decided })
    }

    /// Ends an attempt that was over at the time `over`, and returns where the next one starts.
    /// Incremental matches have been reported by then, so `found` is `None` for them.
    #[inline]
    pub(super) fn conclude(
        &mut self,
        search: &Search<'_>,
        Open { start, reported }: Open,
        found: Option<Reading<'_>>,
        over: Time,
        output: &mut Output,
    ) -> Result<Row> {
        let (clause, decided) = (search.clause, over.max(self.floor));
        if !search.engines.independent {
            self.floor = decided;
        }
        let reading = match found {
            Some(reading) => {
                output.add_match(clause, search.tape, Match { reading, number: self.match_number(), decided })?;
                reading
            }
            None if reported > start => Reading { start, end: reported, runs: &[] },
            None => {
                if clause.rows_per_match == RowsPerMatch::AllWithUnmatched && start >= self.covered {
                    output.add_unmatched(clause, search.tape, start, decided);
                }
                return Ok(start + 1);
            }
        };
        self.matches += 1;
        self.covered = self.covered.max(reading.end);
        resume_after(&clause.skip, reading)
    }
}

fn resume_after(skip: &Skip, reading: Reading<'_>) -> Result<Row> {
    match skip {
        _ if reading.end == reading.start => Ok(reading.start + 1),
        Skip::PastLastRow => Ok(reading.end),
        Skip::ToNextRow => Ok(reading.start + 1),
        Skip::ToVariable { edge, rows, name } => match reading.find(rows, *edge, 0) {
            Some(row) if row > reading.start => Ok(row),
            Some(_) => Err(Code::BadData
                .error(format!("AFTER MATCH SKIP cannot go to {name}: that is the first row of the match"))
                .with_hint("The same match would be found for ever. Skip to a later variable, or TO NEXT ROW.")),
            None => Err(Code::BadData
                .error(format!("AFTER MATCH SKIP cannot go to {name}: it has no row in the match"))
                .with_hint("Skip to a variable that every match has, or to a SUBSET that includes one.")),
        },
    }
}
