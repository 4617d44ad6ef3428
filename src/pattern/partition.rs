//! The state of one key, and the choice of engine for its next rows.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::engine::{Engine, Engines, Frontier, General, Progress, Scratch, Search, Tally, Verdict, run_quick};
use super::limits::Limits;
use super::output::Output;
use super::tape::{Row, Tape};
use crate::error::Result;
use crate::types::time::{END, Time};

/// The general engine hands back when its oldest attempt is at most this many rows long.
const SHORT_ATTEMPT: Row = 16;
/// How many rows' worth of unused credit a partition keeps.
const SAVED_ROWS: i64 = 256;

pub(crate) struct Partition {
    pub tape: Tape,
    progress: Progress,
    /// The rows before this have had their conditions evaluated by column.
    ready: Row,
    credit: i64,
    /// Present while the general engine has the partition.
    general: Option<Box<General>>,
    alarm: Time,
}

/// Where a partition stands, in terms of rows alone. With those rows, any engine can go on from it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Bookmark {
    /// The rows that can still be read.
    pub rows: Range<Row>,
    /// The first of them that can still be tested.
    untested: Row,
    progress: Progress,
}

impl Partition {
    /// The caller appends the bookmark's rows, and searches.
    pub fn resume(engines: &Engines, Bookmark { rows, untested, progress }: Bookmark) -> Self {
        Self {
            tape: Tape::starting_at(&engines.clause.layout, rows.start),
            progress,
            ready: untested,
            ..Self::new(engines)
        }
    }

    pub fn bookmark(&self, engines: &Engines) -> Bookmark {
        let (mut progress, untested) = (self.progress.clone(), self.oldest().min(self.ready));
        self.general.iter().for_each(|general| general.hand_over(engines.independent, &mut progress));
        Bookmark { rows: untested.saturating_sub(engines.clause.look_behind)..self.tape.end(), untested, progress }
    }

    pub fn new(engines: &Engines) -> Self {
        let (tape, credit) = (Tape::new(&engines.clause.layout), SAVED_ROWS * engines.credit_per_row);
        Self { tape, progress: Progress::default(), ready: 0, credit, general: None, alarm: END }
    }

    /// The rows that the next search can test for the first time. The caller sets the flags that are not ranked.
    pub fn fresh_rows(&self, engines: &Engines, frontier: Frontier) -> Range<Row> {
        let look_ahead = if frontier.ended { 0 } else { engines.clause.look_ahead };
        self.ready..self.tape.end().saturating_sub(look_ahead).max(self.ready)
    }

    /// Adds to `output` every match that the rows so far and the frontier decide.
    pub fn search(
        &mut self,
        engines: &Engines,
        frontier: Frontier,
        limits: &Limits,
        tally: Option<&Tally>,
        scratch: &mut Scratch,
        output: &mut Output,
    ) -> Result<()> {
        let (clause, fresh) = (&engines.clause, self.fresh_rows(engines, frontier));
        clause.rankings.mark(&mut self.tape, fresh.clone());
        let search = Search { engines, clause, tape: &self.tape, ready: fresh.end, frontier, limits, tally };
        search.tally_rows(fresh.start);
        engines.note_rows(fresh.end - fresh.start);
        self.ready = fresh.end;
        self.credit = self.credit.clamp(0, SAVED_ROWS * engines.credit_per_row);
        self.credit += (fresh.end - fresh.start) as i64 * engines.credit_per_row;

        let is_quick = engines.chosen != Engine::General;
        if self.general.is_none()
            && (!is_quick
                || run_quick(&search, &mut self.progress, &mut self.credit, scratch, output)? != Verdict::Done)
        {
            self.general = Some(Box::new(General::resume(&mut self.progress)));
        }
        if let Some(general) = &mut self.general {
            general.run(&search, &mut self.progress, scratch, output)?;
            self.alarm = general.alarm(frontier.horizon);
            if self.ready.saturating_sub(general.oldest()) <= if is_quick { SHORT_ATTEMPT } else { 0 } {
                general.hand_over(clause.has_independent_attempts(), &mut self.progress);
                self.general = None;
            }
        } else {
            let mut deadlines = self.progress.open.iter().map(|open| search.deadline(open.start));
            self.alarm = deadlines.find(|&deadline| deadline > frontier.horizon).unwrap_or(END);
        }
        self.tape.forget_before(&clause.layout, self.oldest().min(self.ready).saturating_sub(clause.look_behind));
        Ok(())
    }

    /// Gives up the open attempts, and starts none at the rows so far. `PREV` can still read those.
    pub fn pass_over(&mut self, engines: &Engines) {
        let (clause, end) = (&engines.clause, self.tape.end());
        self.progress.open.clear();
        (self.progress.next, self.ready, self.general, self.alarm) = (end, end, None, END);
        self.tape.forget_before(&clause.layout, end.saturating_sub(clause.look_behind));
    }

    fn oldest(&self) -> Row {
        self.general.as_ref().map_or(self.progress.oldest(), |general| general.oldest())
    }

    /// The horizon at which to search again even if no row comes, or [`END`].
    pub fn alarm(&self) -> Time {
        self.alarm
    }

    /// The times of the first and last rows that can still become part of a match.
    pub fn undecided(&self) -> Option<(Time, Time)> {
        (self.oldest() < self.tape.end()).then(|| (self.tape.time(self.oldest()), self.tape.time(self.tape.end() - 1)))
    }

    /// An attempt that has to wait for an earlier one has not begun, in the standard's terms.
    pub fn open_attempts(&self, engines: &Engines) -> usize {
        let open = self.general.as_ref().map_or(self.progress.open.len(), |general| general.open_count);
        if engines.independent { open } else { open.min(1) }
    }

    /// Whether a new partition would treat further rows in the same way.
    pub fn is_spent(&self, engines: &Engines) -> bool {
        let has_numbered = engines.numbers_matches && self.progress.match_number() > 1;
        !engines.remembers_partitions && !has_numbered && self.oldest() == self.tape.end()
    }

    pub fn bytes(&self) -> usize {
        self.tape.bytes() + self.general.as_ref().map_or(0, |general| general.bytes())
    }
}
