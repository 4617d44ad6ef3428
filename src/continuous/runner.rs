//! Turns the steps of one query into changes to its stored results.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use super::errors;
use super::feed::StepSize;
use super::pipeline::{Goal, Pipeline};
use super::shared_scan::Offer;
use super::status::Metrics;
use crate::error::{Code, Error, Result};
use crate::format5;
use crate::kernels::budget::Budget;
use crate::operator::{OnError, RowError};
use crate::plan::ContinuousPlan;
use crate::store::format::{self, FORMAT_VERSION};
use crate::store::{Catalog, Change, NewRows, Progress, Snapshot, Store, Target};
use crate::types::time;

/// Enough that a backfill runs at the speed of a backtest.
const STEP_ROWS: usize = 1 << 20;
const LEAST_STEP_BYTES: usize = 64 << 10;
/// About what an error takes beside its row.
const ERROR_BYTES: usize = 256;
/// After a bad row, the step is done again in so many parts.
const NARROWING: usize = 32;

/// Steps a query's pipeline, and makes a change of each step's results and of how much input they cover. After a
/// restart it goes on from the snapshot, and makes no change until it has come that far again.
///
/// It has no thread and reads no clock. Its driver decides when it runs, and commits its changes in order. After an
/// error it must be dropped, and a new one started from what is stored.
pub(crate) struct Runner {
    query: Target,
    revision: u64,
    pub(super) pipeline: Pipeline,
    /// What the stored results covered when the runner started. Reading that far only rebuilds state.
    covered: Goal,
    step: Option<Step>,
    /// The changes that have not been committed, in order.
    pub unstored: VecDeque<Change>,
    metrics: Arc<Mutex<Metrics>>,
}

/// What the current step has produced so far.
#[derive(Default)]
struct Step {
    /// Whether its results are stored already.
    is_replay: bool,
    /// How many rows of the stream it has come past.
    input_rows: usize,
    rows: NewRows,
    /// Whether `rows` has to spill, and could not. The step does not go on until it has.
    awaits_disk: bool,
    errors: Vec<RowError>,
    error_bytes: usize,
}

/// A snapshot that is written, but not yet synced.
pub(crate) type Unsynced = Box<dyn FnOnce() -> Result<Snapshot> + Send>;

impl Runner {
    /// Goes on from the query's snapshot. If there is none, or `rebuilds` is set, it reads its input from the start.
    pub fn start(
        store: &Store,
        query: Target,
        revision: u64,
        mut plan: ContinuousPlan,
        rebuilds: bool,
        metrics: Arc<Mutex<Metrics>>,
    ) -> Result<Self> {
        let results_in = |catalog: &Catalog| {
            let results = catalog.stream(&query)?.clone();
            if results.revision() == revision { Ok(results) } else { Err(Error::cancelled()) }
        };
        let first_seen = results_in(&store.catalog())?;
        let reaches = Vec::from_iter(plan.reads.iter().map(|read| read.route.reach));
        let snapshot = first_seen.snapshot().filter(|it| it.revision == revision && !rebuilds);
        let converter = snapshot.filter(|it| it.format < FORMAT_VERSION).map(|_| format5::Converter::new(&mut plan));
        let mut pipeline = Pipeline::new(store, plan, &first_seen, snapshot)?;
        // Only a runner makes snapshots, so the rows after this one have stayed, and now the pipeline has leases on them.
        let catalog = store.catalog();
        let (results, Pipeline { dataflow, tables, .. }) = (results_in(&catalog)?, &mut pipeline);
        match (snapshot, converter) {
            (Some(snapshot), Some(converter)) => converter.restore(&snapshot.state, dataflow)?,
            (Some(snapshot), None) => dataflow.restore(snapshot.state.frames().map(|it| format::decode(it?)))?,
            (None, _) if rebuilds => {
                format5::check_input(&catalog, &results, &reaches)?;
                tables.logged.adopt_oldest(&tables.reads);
            }
            (None, _) => {}
        }
        // Open attempts are run again in a first step, and what they meet has been recorded already.
        let step = snapshot.map(|_| Step { is_replay: true, ..Step::default() });
        let covered = Goal { inputs: results.progress().into(), is_exact: true };
        let runner = Self { query, revision, pipeline, covered, step, unstored: VecDeque::new(), metrics };
        runner.report();
        Ok(runner)
    }

    pub fn is_in_step(&self) -> bool {
        self.step.is_some()
    }

    /// Whether its state is ahead of the stored results.
    pub fn is_busy(&self) -> bool {
        self.is_in_step() || !self.unstored.is_empty()
    }

    /// Whether it is in the step that follows a snapshot, which reads no input.
    pub fn is_recovering(&self) -> bool {
        self.step.as_ref().is_some_and(|step| step.is_replay && step.input_rows == 0)
    }

    /// Whether it has taken a step for all that it can read.
    pub fn is_level(&self, catalog: &Catalog) -> Result<bool> {
        Ok(!self.is_in_step() && self.pipeline.has_reached(&self.covered) && !self.pipeline.has_work(catalog)?)
    }

    /// How far the next step may read. A replay stops at the end of what is stored.
    fn goal(&self, catalog: &Catalog) -> Result<Goal> {
        let own = self.pipeline.goal(catalog)?;
        let stored = self.pipeline.tables.logged.next_start().unwrap_or(&self.covered.inputs);
        let comes_first = Progress::all_cover(stored, &own.inputs) && !self.pipeline.has_reached(&own);
        let is_replay = !self.pipeline.has_reached(&self.covered);
        Ok(if !is_replay || comes_first { own } else { Goal { inputs: stored.clone(), is_exact: true } })
    }

    /// Reads the input of the next step, from the streams or from an offer. This may block.
    pub(crate) fn begin_step(&mut self, store: &Store, catalog: &Catalog, offer: Option<&Offer>) -> Result<()> {
        let is_replay = !self.pipeline.has_reached(&self.covered);
        self.pipeline.tables.follow_logged(&self.pipeline.progress());
        let (goal, unit, pipeline) = (self.goal(catalog)?, store.limits.unit, &mut self.pipeline);
        offer.map(|offer| pipeline.feeds[0].accept(offer, goal.inputs[0].min(offer.through))).transpose()?;
        let skips_errors = catalog.stream(&self.query)?.options.skips_errors;
        let most_rows = if skips_errors { unit.div_ceil(2 * ERROR_BYTES) } else { STEP_ROWS };
        let part_of_suspects = self.metrics.lock().suspect_rows.map_or(usize::MAX, |rows| rows.div_ceil(NARROWING));
        let rows = if is_replay { STEP_ROWS } else { most_rows.min(part_of_suspects) };
        // Queries that are in long steps hold their input, so each takes only a part of what is free.
        let (bytes, rows_before) =
            ((pipeline.resources.free_memory() / 8).max(LEAST_STEP_BYTES).min(unit), pipeline.rows_in);
        pipeline.begin_step(catalog, &goal, StepSize { rows, bytes })?;
        // An offer leaves out other queries' rows, so the search for a bad row would have to start again without one.
        let input_rows =
            if offer.is_some() { NARROWING * STEP_ROWS } else { (pipeline.rows_in - rows_before) as usize };
        self.step = Some(Step { is_replay, input_rows, ..Step::default() });
        Ok(())
    }

    /// Goes on with the step for one budget. Returns false if the disk would not take its results for now.
    pub fn poll(&mut self, store: &Store, catalog: &Catalog, budget: Budget) -> Result<bool> {
        let (Some(mut step), results) = (self.step.take(), catalog.stream(&self.query)?) else { return Ok(true) };
        let on_error = match results.options.skips_errors {
            _ if step.is_replay => OnError::Discard,
            true => OnError::Record,
            false => OnError::Fail,
        };
        let rows = match step.awaits_disk {
            true => None,
            false => self.pipeline.poll(catalog, budget, on_error).map_err(|error| self.locate(&step, error))?,
        };
        for error in self.pipeline.resources.errors.take() {
            step.error_bytes += error.row.len() + ERROR_BYTES;
            step.errors.push(error);
        }
        if step.error_bytes > 4 * store.limits.unit {
            return Err(if self.narrow(&step) { Error::cancelled() } else { too_many_errors() });
        }
        let staged = match rows.filter(|_| !step.is_replay) {
            Some(rows) => store.stage_rows(&self.query, &mut step.rows, rows),
            None if step.awaits_disk => store.spill_if_large(&self.query, &mut step.rows),
            None => Ok(()),
        };
        step.awaits_disk = staged.is_err();
        if step.awaits_disk || self.pipeline.is_in_step() {
            self.step = Some(step);
            return staged.map_or_else(|error| self.note_obstacle(error), |()| Ok(true));
        }
        if !step.is_replay {
            self.unstored.push_back(Change::Results {
                query: self.query.clone(),
                revision: self.revision,
                rows: step.rows,
                progress: self.pipeline.progress(),
                watermark: self.pipeline.watermark,
                errors: errors::write_of(catalog, results, &step.errors)?,
            });
        }
        self.report();
        Ok(true)
    }

    /// All that was decided before a bad row must be stored. So a step that fails on one is noted, to be done again in
    /// smaller ones.
    fn locate(&self, step: &Step, error: Error) -> Error {
        if !error.code().is_in_the_data() {
            return error;
        }
        self.narrow(step);
        let time = self.pipeline.feeds.iter().map(|feed| feed.progress.watermark()).min().unwrap_or(time::MIN_TIME);
        error.within(format!("at {}", time::describe(time)))
    }

    /// Has the next runner take smaller steps than this one. Returns false if none are smaller.
    fn narrow(&self, step: &Step) -> bool {
        let suspects = &mut self.metrics.lock().suspect_rows;
        *suspects =
            Some(step.input_rows).filter(|rows| !step.is_replay && (2..suspects.unwrap_or(usize::MAX)).contains(rows));
        suspects.is_some()
    }

    /// Takes the outcome of committing the first of the unstored changes. Returns false if it has to be tried again later.
    pub fn committed(&mut self, outcome: Result<()>) -> Result<bool> {
        match outcome {
            Ok(()) => (_, self.metrics.lock().obstacle) = (self.unstored.pop_front(), None),
            // The query has been paused or replaced.
            Err(error) if error.code() == Code::Cancelled => {}
            Err(error) => return self.note_obstacle(error),
        }
        Ok(true)
    }

    fn note_obstacle(&self, error: Error) -> Result<bool> {
        if !matches!(error.code(), Code::DiskFull | Code::Io | Code::Unavailable) {
            return Err(error);
        }
        self.metrics.lock().obstacle = Some(error);
        Ok(false)
    }

    fn report(&self) {
        let mut metrics = self.metrics.lock();
        (metrics.stats, metrics.rows_in) = (self.pipeline.stats.clone(), self.pipeline.rows_in);
    }

    /// `None` if the last snapshot is as good, or if the state is ahead of the stored results.
    pub fn snapshot(&self, store: &Store) -> Result<Option<Unsynced>> {
        let (catalog, pipeline) = (store.catalog(), &self.pipeline);
        let Ok(results) = catalog.stream(&self.query) else { return Ok(None) };
        let (revision, progress, format) = (self.revision, pipeline.progress(), FORMAT_VERSION);
        let is_saved = results.snapshot().is_some_and(|last| last.progress == progress && last.format == format);
        if self.is_busy() || pipeline.is_in_step() || pipeline.handover.is_some() || results.closed || is_saved {
            return Ok(None);
        }
        let (mut state, &Pipeline { watermark, rows_in, .. }) = (store.new_state(self.query.id), pipeline);
        pipeline.dataflow.save(&mut |section| state.write_frame(&prost::Message::encode_to_vec(&section)))?;
        let probed = pipeline.stats.probed.iter().map(|probed| (probed.source, probed.from)).collect();
        let snapshot = move |state| Snapshot { state, revision, progress, watermark, rows_in, probed, format };
        Ok(Some(Box::new(move || state.finish().map(snapshot))))
    }
}

fn too_many_errors() -> Error {
    Code::OutOfMemory
        .error("the errors that come of one row need more memory than --memory-limit allows")
        .with_hint("Filter the bad rows out, or raise the limit.")
}
