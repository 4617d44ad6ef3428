//! What every engine asks of the rows: whether there is another, and whether it meets a condition.

use std::cell::RefCell;

use super::analysis::Analysis;
use super::meter::Meter;
use crate::error::Result;
use crate::pattern::clause::Clause;
use crate::pattern::limits::{ConditionError, Limits};
use crate::pattern::scalar::{Access, Scope};
use crate::pattern::syntax::{Anchor, Variable};
use crate::pattern::tape::{Row, Tape, UNEVALUATED};
use crate::pattern::value::Value;
use crate::types::time::{END, MAX_TIME, MIN_TIME, Time};

/// What an error in a condition costs on the [`Meter`], for its message and the copy of its row.
const ERROR_STEPS: u64 = 128;

/// What is known about the rows that have not come yet. It tells a search which deadlines have passed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Frontier {
    /// No row that is still to come is before this time.
    pub horizon: Time,
    /// Whether the input has ended, so that no row is to come.
    pub ended: bool,
}

/// What an attempt finds when it wants a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Next {
    /// The row is there, and in time.
    Row,
    /// There is none for this attempt, as was certain at this time: its deadline, or [`END`].
    Nothing(Time),
    /// The row has not come, but still may.
    Unknown,
}

/// Which input rows each variable accepted, for `EXPLAIN ANALYZE`. A row may be tested many times.
#[derive(Debug, Default)]
pub(crate) struct AcceptedRows {
    /// By variable, a bit for each ordinal.
    bitmaps: RefCell<Vec<Vec<u64>>>,
}

impl AcceptedRows {
    fn mark(&self, variable: Variable, ordinal: u64) {
        let (mut accepted, variable, word) = (self.bitmaps.borrow_mut(), usize::from(variable), ordinal as usize / 64);
        if accepted.len() <= variable {
            accepted.resize(variable + 1, Vec::new());
        }
        if accepted[variable].len() <= word {
            accepted[variable].resize(word + 1, 0);
        }
        accepted[variable][word] |= 1 << (ordinal % 64);
    }

    pub fn bytes(&self) -> usize {
        self.bitmaps.borrow().iter().map(|words| words.capacity() * size_of::<u64>()).sum()
    }

    /// How many rows a variable has in the counts of any thread.
    pub fn count<'a>(by_thread: impl Iterator<Item = &'a Self>, variable: usize) -> usize {
        let mut union = Vec::new();
        for counted in by_thread {
            let accepted = counted.bitmaps.borrow();
            let own = accepted.get(variable).map_or(&[][..], |words| words);
            union.resize(union.len().max(own.len()), 0);
            union.iter_mut().zip(own).for_each(|(all, word)| *all |= word);
        }
        union.iter().map(|word| word.count_ones() as usize).sum()
    }
}

/// What every engine is given for one call on one partition. It alone defines what a deadline, an anchor and a
/// condition mean, so the engines cannot differ on them.
pub(in crate::pattern) struct Search<'a> {
    pub clause: &'a Clause,
    pub analysis: &'a Analysis,
    pub tape: &'a Tape,
    /// The rows before this can be tested: all that their `NEXT` reads has come.
    pub ready: Row,
    pub frontier: Frontier,
    pub limits: &'a Limits,
    pub accepted: Option<&'a AcceptedRows>,
    pub meter: Meter<'a>,
}

impl Search<'_> {
    /// The deadline of the attempt that starts at `start`, or [`END`] if it has none.
    #[inline]
    pub fn deadline(&self, start: Row) -> Time {
        match self.clause.within.map(|within| (within, self.tape.time(start))) {
            Some((within, time)) if time != END => time.saturating_add(within).min(MAX_TIME),
            _ => END,
        }
    }

    /// The latest time that a row of an attempt can have.
    #[inline]
    pub(super) fn latest_before(&self, deadline: Time) -> Time {
        if self.clause.within.is_some() { deadline - 1 } else { END }
    }

    /// What an attempt with this deadline finds at `row`.
    #[inline]
    pub(super) fn next(&self, row: Row, deadline: Time) -> Next {
        let time = (row < self.tape.end()).then(|| self.tape.time(row));
        match time {
            Some(time) if time < deadline || self.clause.within.is_none() => Next::Row,
            Some(time) if time != END => Next::Nothing(deadline),
            _ if deadline <= self.frontier.horizon => Next::Nothing(deadline),
            _ if self.frontier.ended => Next::Nothing(END),
            _ => Next::Unknown,
        }
    }

    /// Whether `$` or `TIMEOUT` holds in front of `row`, and when that became certain, if it has.
    pub(super) fn anchor(&self, anchor: Anchor, row: Row, deadline: Time) -> Option<(bool, Time)> {
        match (anchor, self.next(row, deadline)) {
            (Anchor::Start, _) => Some((row == 0, MIN_TIME)),
            (Anchor::End, _) if row < self.tape.end() => Some((false, self.tape.time(row))),
            (Anchor::End, _) => self.frontier.ended.then_some((true, END)),
            (Anchor::Timeout, Next::Row) => Some((false, self.tape.time(row))),
            (Anchor::Timeout, Next::Nothing(time)) => Some((time != END, time)),
            (Anchor::Timeout, Next::Unknown) => None,
        }
    }

    /// When the result of testing `row` was known.
    #[inline]
    pub(super) fn tested_at(&self, row: Row) -> Time {
        let last_read = row + self.clause.look_ahead;
        if last_read < self.tape.end() { self.tape.time(last_read) } else { END }
    }

    /// Tests as much of a condition as was evaluated by column. `None` leaves it to [`Self::test_by_row`].
    #[inline]
    pub(super) fn test_flags(&self, variable: Variable, row: Row) -> Option<bool> {
        let (condition, flags) = (&self.clause.conditions[usize::from(variable)], self.tape.flags(row));
        if flags & condition.flag != condition.flag {
            return Some(false);
        }
        (condition.by_row.is_empty() && flags & UNEVALUATED == 0).then_some(true)
    }

    /// Tests a row by the expression trees. `access` gives the values of the accessors, with the row already labelled.
    pub fn test_by_row(&self, variable: Variable, row: Row, match_number: i64, access: Access<'_>) -> Result<bool> {
        let condition = &self.clause.conditions[usize::from(variable)];
        self.meter.spend(self.analysis.test_cost[usize::from(variable)]);
        let scope = Scope { access, ..self.clause.scope(self.tape, row, variable, match_number) };
        let unevaluated = if self.tape.flags(row) & UNEVALUATED != 0 { &condition.by_column[..] } else { &[] };
        let mut result = Ok(true);
        for term in unevaluated.iter().chain(&condition.by_row) {
            match term.evaluate(&scope) {
                Value::Int(1) => {}
                // A term that rejects the row guards the others, wherever it stands.
                Value::Error(error) => result = result.and(Err(error)),
                _ => return Ok(false),
            }
        }
        match (result, &self.limits.condition_errors) {
            (Err(error), Some(condition_errors)) if error.code().is_in_the_data() => {
                let bytes = condition_errors.lock().add(row, || ConditionError {
                    error,
                    ordinal: self.tape.ordinal(row),
                    time: self.tape.time(row),
                    values: self.clause.layout.cells.iter().map(|&cell| self.tape.value(row, cell)).collect(),
                });
                self.meter.spend(ERROR_STEPS);
                self.limits.check_memory(bytes)?;
                Ok(false)
            }
            (result, _) => result.inspect(|_| self.count_accepted(variable, row)),
        }
    }

    /// Notes that a variable has accepted a row.
    #[inline]
    pub(super) fn count_accepted(&self, variable: Variable, row: Row) {
        if let Some(accepted) = self.accepted {
            accepted.mark(variable, self.tape.ordinal(row));
        }
    }

    /// Counts the rows from `from` on for the variables whose conditions do not depend on a match. So an engine need
    /// not count a row that its flags alone accept.
    pub fn count_accepted_from(&self, from: Row) {
        let Some(accepted) = self.accepted else { return };
        for (variable, _) in (0..).zip(&self.clause.conditions).filter(|(_, condition)| condition.by_row.is_empty()) {
            for row in from..self.ready {
                match self.test_flags(variable, row) {
                    Some(true) => accepted.mark(variable, self.tape.ordinal(row)),
                    Some(false) => {}
                    None => _ = self.test_by_row(variable, row, 0, &|_| Value::Null),
                }
            }
        }
    }
}
