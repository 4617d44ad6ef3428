//! What every engine asks of the rows: whether there is another, and whether it meets a condition.

use std::cell::RefCell;

use super::Engines;
use crate::error::Result;
use crate::pattern::clause::Clause;
use crate::pattern::limits::{Fault, Limits};
use crate::pattern::scalar::Scope;
use crate::pattern::syntax::{Anchor, Variable};
use crate::pattern::tape::{Row, Tape, UNSURE};
use crate::pattern::value::Value;
use crate::types::time::{END, MAX_TIME, Time};

/// What is known about the rows that have not come.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Frontier {
    /// None of them is before this time.
    pub horizon: Time,
    /// There are none.
    pub ended: bool,
}

/// What an attempt finds when it wants a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Next {
    /// The row is there, and in time.
    Row,
    /// There is none for this attempt, as was certain at this time: its deadline, or [`END`].
    Nothing(Time),
    Unknown,
}

/// Which input rows each variable accepted, for `EXPLAIN ANALYZE`. A row may be tested many times.
#[derive(Debug, Default)]
pub(crate) struct Tally {
    /// By variable, a bit for each ordinal.
    accepted: RefCell<Vec<Vec<u64>>>,
}

impl Tally {
    fn mark(&self, variable: Variable, ordinal: u64) {
        let (mut accepted, variable, word) = (self.accepted.borrow_mut(), usize::from(variable), ordinal as usize / 64);
        if accepted.len() <= variable {
            accepted.resize(variable + 1, Vec::new());
        }
        if accepted[variable].len() <= word {
            accepted[variable].resize(word + 1, 0);
        }
        accepted[variable][word] |= 1 << (ordinal % 64);
    }

    /// How many rows a variable has in any of `tallies`.
    pub fn count<'a>(tallies: impl Iterator<Item = &'a Self>, variable: usize) -> usize {
        let mut union = Vec::new();
        for tally in tallies {
            let accepted = tally.accepted.borrow();
            let own = accepted.get(variable).map_or(&[][..], |words| words);
            union.resize(union.len().max(own.len()), 0);
            union.iter_mut().zip(own).for_each(|(all, word)| *all |= word);
        }
        union.iter().map(|word| word.count_ones() as usize).sum()
    }
}

/// One pass of an engine over one partition.
pub(in crate::pattern) struct Search<'a> {
    pub engines: &'a Engines,
    pub clause: &'a Clause,
    pub tape: &'a Tape,
    /// The rows before this can be tested: all that their `NEXT` reads has come.
    pub ready: Row,
    pub frontier: Frontier,
    pub limits: &'a Limits,
    pub tally: Option<&'a Tally>,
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
            (Anchor::Start, _) => Some((row == 0, crate::types::time::MIN_TIME)),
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
        (condition.by_row.is_empty() && flags & UNSURE == 0).then_some(true)
    }

    pub(super) fn test_by_row(
        &self,
        variable: Variable,
        row: Row,
        match_number: i64,
        recall: &dyn Fn(usize) -> Value,
    ) -> Result<bool> {
        let condition = &self.clause.conditions[usize::from(variable)];
        let scope = Scope { recall, ..self.clause.scope(self.tape, row, variable, match_number) };
        let unsure = if self.tape.flags(row) & UNSURE != 0 { &condition.by_column[..] } else { &[] };
        let mut verdict = Ok(true);
        for term in unsure.iter().chain(&condition.by_row) {
            match term.evaluate(&scope) {
                Value::Int(1) => {}
                // A term that rejects the row guards the others, wherever it stands.
                Value::Fault(error) => verdict = verdict.and(Err(error)),
                _ => return Ok(false),
            }
        }
        match (verdict, &self.limits.faults) {
            (Err(error), Some(faults)) if error.code().is_in_the_data() => {
                let values = self.clause.layout.cells().iter().map(|&cell| self.tape.value(row, cell)).collect();
                faults.lock().push(Fault { error, ordinal: self.tape.ordinal(row), time: self.tape.time(row), values });
                Ok(false)
            }
            (verdict, _) => verdict.inspect(|_| self.count(variable, row)),
        }
    }

    /// Notes that a variable has accepted a row.
    #[inline]
    pub(super) fn count(&self, variable: Variable, row: Row) {
        if let Some(tally) = self.tally {
            tally.mark(variable, self.tape.ordinal(row));
        }
    }

    /// Counts the rows from `from` on for the variables whose conditions do not depend on a match.
    pub fn tally_rows(&self, from: Row) {
        let Some(tally) = self.tally else { return };
        for (variable, _) in (0..).zip(&self.clause.conditions).filter(|(_, condition)| condition.by_row.is_empty()) {
            for row in from..self.ready {
                match self.test_flags(variable, row) {
                    Some(true) => tally.mark(variable, self.tape.ordinal(row)),
                    Some(false) => {}
                    None => _ = self.test_by_row(variable, row, 0, &|_| Value::Null),
                }
            }
        }
    }
}
