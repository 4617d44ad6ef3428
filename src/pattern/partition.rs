//! The state of one key, and the choice of engine for its next rows.

use std::ops::Range;

use super::engine::{
    Engine, Engines, Frontier, Meter, Open, PikeVm, Progress, Reporter, Scratch, Search, Searched, Sequential,
};
use super::limits::Limits;
use super::output::Output;
use super::tape::{Row, Tape};
use crate::error::Result;
use crate::kernels::budget::Budget;
use crate::types::time::{END, Time};

/// How many rows' worth of unused fuel a partition keeps from one search to the next.
const SAVED_ROWS: i64 = 256;
/// What a search costs on the [`Meter`] even if it makes no attempt.
const STEPS_PER_SEARCH: u64 = 16;
/// A buffer that one hard search has made larger than this is freed, since nothing counts it afterwards.
const MAX_SCRATCH_BYTES: usize = 1 << 20;
/// The bound of a search that will add nothing more.
const NO_MORE_OUTPUT: (Time, u64) = (END, u64::MAX);

/// The rows of one `PARTITION BY` key that are still needed, and how far the search in them has come.
///
/// Append rows to `tape` and call [`Self::search`]. Each match is reported exactly once, by the first search whose rows
/// and frontier decide it. The matches do not depend on how the rows are divided among searches, nor on the engine.
pub(crate) struct Partition {
    pub tape: Tape,
    progress: Progress,
    /// The rows before this have had their conditions evaluated by column.
    ready: Row,
    /// How many more steps the DFA and the backtracker may take before the Pike VM takes over.
    fuel: i64,
    /// Present while the Pike VM has the partition.
    pikevm: Option<Box<PikeVm>>,
    suspension: Option<Box<Suspension>>,
    /// The horizon at which to search again even if no row comes, or [`END`].
    pub alarm: Time,
}

/// What a search that ran out of budget leaves for the next call.
struct Suspension {
    /// `None` if the Pike VM was running, since that keeps its own place.
    sequential: Option<Sequential>,
    output_bound: (Time, u64),
}

/// The saved position of a [`Partition`]: what a snapshot stores beside the partition's rows.
///
/// It has only row numbers and counters, and no state of any engine. So any engine can go on from it, by running the
/// open attempts again over the stored rows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Bookmark {
    /// The rows that can still be read, and so must be stored.
    pub rows: Range<u64>,
    /// The first of them that can still be tested. Those before it are kept only for `PREV`.
    pub untested: u64,
    /// Its open attempts include those that an engine was working on.
    pub progress: Progress,
}

impl Partition {
    pub fn new(engines: &Engines) -> Self {
        let (tape, fuel) = (Tape::new(&engines.clause.layout), SAVED_ROWS * engines.analysis.fuel_per_row);
        Self { tape, progress: Progress::default(), ready: 0, fuel, pikevm: None, suspension: None, alarm: END }
    }

    /// Restores a partition. The caller then appends the bookmark's rows, and searches.
    pub fn resume(engines: &Engines, Bookmark { rows, untested, progress }: Bookmark) -> Self {
        let tape = Tape::starting_at(&engines.clause.layout, rows.start);
        Self { tape, progress, ready: untested, ..Self::new(engines) }
    }

    /// Saves the position. That of a suspended search leads to the output that the search has not yet added.
    pub fn bookmark(&self, engines: &Engines) -> Bookmark {
        let (mut progress, untested) = (self.progress.clone(), self.oldest().min(self.ready));
        progress.open.extend(self.unfinished());
        self.pikevm.iter().for_each(|pikevm| pikevm.attempts.hand_over(engines.analysis.independent, &mut progress));
        Bookmark { rows: untested.saturating_sub(engines.clause.look_behind)..self.tape.end(), untested, progress }
    }

    /// The rows that the next search can test for the first time. Before that search, the caller sets their flags for
    /// the terms that it evaluates by column.
    pub fn fresh_rows(&self, engines: &Engines, frontier: Frontier) -> Range<Row> {
        let look_ahead = if frontier.ended { 0 } else { engines.clause.look_ahead };
        self.ready..self.tape.end().saturating_sub(look_ahead).max(self.ready)
    }

    /// Adds to `output` every match that the rows so far and the frontier decide, or as many as `budget` allows.
    ///
    /// After [`Searched::Suspended`], call it again with the same frontier and no new rows. The output and the scratch
    /// may be others. Every call makes progress, and where a search is cut changes nothing that it adds.
    pub fn search(
        &mut self,
        engines: &Engines,
        frontier: Frontier,
        limits: &Limits,
        budget: Budget,
        scratch: &mut Scratch,
        output: &mut Output,
    ) -> Result<Searched> {
        let (clause, analysis, fresh) = (&engines.clause, &engines.analysis, self.fresh_rows(engines, frontier));
        clause.comparisons.mark(&mut self.tape, fresh.clone());
        let meter = Meter::new(budget, limits, scratch.steps, analysis.step_weight(&self.tape), output);
        let accepted = scratch.accepted.as_ref();
        let search = Search { clause, analysis, tape: &self.tape, ready: fresh.end, frontier, limits, accepted, meter };
        let (mut sequential, earlier_bound) = match self.suspension.take() {
            Some(suspension) => {
                debug_assert!(fresh.is_empty(), "a suspended search was given new rows");
                (suspension.sequential, Some(suspension.output_bound))
            }
            None => {
                let (rows, fuel_per_row) = (fresh.end - fresh.start, analysis.fuel_per_row);
                search.meter.spend(STEPS_PER_SEARCH + rows / 4);
                search.count_accepted_from(fresh.start);
                engines.sequential.jit.note_rows(rows as usize);
                self.ready = fresh.end;
                self.fuel = self.fuel.clamp(0, SAVED_ROWS * fuel_per_row) + rows as i64 * fuel_per_row;
                (self.pikevm.is_none().then(|| Sequential::new(&mut self.progress)), None)
            }
        };

        let mut reporter = Reporter { search: &search, progress: &mut self.progress, output };
        let searched = if engines.chosen != Engine::General
            && let Some(pass) = &mut sequential
            && let Some(searched) = pass.run(&engines.sequential, &mut reporter, &mut self.fuel, &mut scratch.dfa)?
        {
            if searched == Searched::Done {
                self.alarm = self.progress.next_deadline(&search);
            }
            searched
        } else {
            // The Pike VM has the partition already, or now takes over what the faster engines have left.
            reporter.progress.open.extend(sequential.take().iter().flat_map(Sequential::unfinished));
            let pikevm = self.pikevm.get_or_insert_with(|| Box::new(PikeVm::resume(&search, reporter.progress)));
            let searched = pikevm.run(&mut reporter, &mut scratch.pikevm)?;
            if searched == Searched::Done {
                self.alarm = pikevm.next_deadline(frontier.horizon);
                let is_idle = pikevm.attempts.oldest >= self.ready;
                if is_idle || engines.chosen != Engine::General && pikevm.has_only_short_attempts(self.ready) {
                    pikevm.attempts.hand_over(analysis.independent, &mut self.progress);
                    self.pikevm = None;
                }
            }
            searched
        };
        scratch.steps = search.meter.steps.get();
        if search.meter.has_worked_long() {
            scratch.dfa.trim(MAX_SCRATCH_BYTES);
            scratch.pikevm.trim(MAX_SCRATCH_BYTES);
        }

        match searched {
            Searched::Done => {
                let needed = self.oldest().min(self.ready).saturating_sub(clause.look_behind);
                self.tape.forget_before(&clause.layout, needed);
            }
            Searched::Suspended => {
                let (time, ordinal) = self.output_bound(&search, sequential.as_ref());
                let output_bound = earlier_bound.map_or((time, ordinal), |it| (time.max(it.0), ordinal.max(it.1)));
                self.suspension = Some(Box::new(Suspension { sequential, output_bound }));
            }
        }
        Ok(searched)
    }

    /// Lower bounds on the `decided` time and on the `ordinal` of every stamp that the rest of a suspended search will
    /// add. Neither falls as the search goes on. The second holds only if ordinals rise along the tape.
    pub fn next_output_bound(&self) -> (Time, u64) {
        self.suspension.as_ref().map_or(NO_MORE_OUTPUT, |suspension| suspension.output_bound)
    }

    fn output_bound(&self, search: &Search<'_>, sequential: Option<&Sequential>) -> (Time, u64) {
        let (first, mut decided) = match &self.pikevm {
            Some(pikevm) => (pikevm.attempts.first(), pikevm.earliest_decision(search)),
            None => {
                let first = sequential.and_then(|pass| pass.unfinished().next());
                (first.unwrap_or(Open::at(self.progress.next)), self.progress.floor)
            }
        };
        if first.start >= self.tape.end() {
            return NO_MORE_OUTPUT;
        }
        if !search.analysis.independent {
            // Every later match waits for this attempt, which has read as far as its last incremental match.
            decided = self.progress.floor.max(self.tape.time(first.reported.max(first.start + 1) - 1));
        }
        (decided.max(self.tape.time(first.start)), self.tape.ordinal(first.start))
    }

    /// Gives up the open attempts, and starts none at the rows so far. `PREV` can still read those.
    pub fn pass_over(&mut self, engines: &Engines) {
        let (clause, end) = (&engines.clause, self.tape.end());
        self.progress.open.clear();
        (self.progress.next, self.ready, self.pikevm, self.suspension, self.alarm) = (end, end, None, None, END);
        self.tape.forget_before(&clause.layout, end.saturating_sub(clause.look_behind));
    }

    /// The attempts that a suspended DFA or backtracker has taken out of `progress`, and has yet to finish.
    fn unfinished(&self) -> impl Iterator<Item = Open> {
        self.suspension.iter().flat_map(|suspension| &suspension.sequential).flat_map(Sequential::unfinished)
    }

    /// The start of the first attempt that is not over.
    fn oldest(&self) -> Row {
        match (&self.pikevm, &self.suspension) {
            (Some(pikevm), _) => pikevm.attempts.oldest,
            (None, Some(_)) if let Some(open) = self.unfinished().next() => self.progress.oldest().min(open.start),
            (None, _) => self.progress.oldest(),
        }
    }

    /// The times of the first and last rows that can still become part of a match.
    pub fn undecided(&self) -> Option<(Time, Time)> {
        (self.oldest() < self.tape.end()).then(|| (self.tape.time(self.oldest()), self.tape.time(self.tape.end() - 1)))
    }

    /// An attempt that has to wait for an earlier one has not begun, in the standard's terms, and is not counted.
    pub fn open_attempts(&self, engines: &Engines) -> usize {
        let open = self.pikevm.as_ref().map_or(self.progress.open.len(), |pikevm| pikevm.attempts.open_count);
        if engines.analysis.independent { open } else { open.min(1) }
    }

    /// Whether a new partition would treat further rows in the same way, so that this one can be dropped.
    pub fn is_spent(&self, engines: &Engines) -> bool {
        let has_numbered = engines.clause.reads_match_number && self.progress.matches > 0;
        let has_work = self.suspension.is_some() || self.oldest() < self.tape.end();
        !engines.analysis.remembers_partitions && !has_numbered && !has_work
    }

    /// The heap memory that the partition holds.
    pub fn bytes(&self) -> usize {
        let parked = |it: &Suspension| size_of::<Suspension>() + it.sequential.as_ref().map_or(0, Sequential::bytes);
        self.tape.bytes()
            + self.progress.bytes()
            + self.pikevm.as_deref().map_or(0, PikeVm::bytes)
            + self.suspension.as_deref().map_or(0, parked)
    }
}
