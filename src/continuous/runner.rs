//! Turns the steps of one query into changes to its stored results.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::RecordBatch;
use parking_lot::Mutex;

use super::errors;
use super::feed::StepSize;
use super::pipeline::{Goal, Pipeline};
use super::shared_scan::Offer;
use super::status::Metrics;
use super::upgrade;
use crate::error::{Code, Error, Result};
use crate::format5;
use crate::kernels::budget::Budget;
use crate::operator::{OnError, RowError};
use crate::plan::ContinuousPlan;
use crate::store::format::{self, FORMAT_VERSION};
use crate::store::{
    Catalog, Change, Lookups, NewRows, NewState, Progress, QueryDefinition, Snapshot, Store, Stream, Target,
};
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
    /// The tables that those results saw in format 5, as far as the replay has not come to them.
    past_lookups: VecDeque<Arc<Lookups>>,
    step: Option<Step>,
    /// The changes that have not been committed.
    unstored: VecDeque<Change>,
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
    /// Present if `rows` has to spill, and could not.
    unspilled: Option<RecordBatch>,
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
        definition: &QueryDefinition,
        mut plan: ContinuousPlan,
        rebuilds: bool,
        metrics: Arc<Mutex<Metrics>>,
    ) -> Result<Self> {
        let results_in = |catalog: &Catalog| {
            let results = catalog.stream(&query)?.clone();
            if results.revision() == definition.revision { Ok(results) } else { Err(Error::cancelled()) }
        };
        let snapshot_of =
            |it: &Stream| it.snapshot().filter(|it| it.revision == definition.revision && !rebuilds).cloned();
        let (mut results, reaches) =
            (results_in(&store.catalog())?, Vec::from_iter(plan.reads.iter().map(|it| it.route.reach)));
        let snapshot = snapshot_of(&results);
        let converter =
            snapshot.as_ref().filter(|it| it.format < FORMAT_VERSION).map(|_| format5::Converter::new(&mut plan));
        let mut pipeline = Pipeline::new(store, plan, definition, &results, snapshot.as_ref());
        // Only a runner makes snapshots, so the rows after this one have stayed, and now the pipeline has leases on them.
        let catalog = store.catalog();
        results = results_in(&catalog)?;
        let past_lookups = VecDeque::from_iter(results.query.iter().flat_map(|query| &query.lookups).cloned());
        match (&snapshot, converter) {
            (Some(snapshot), Some(converter)) => converter.restore(&snapshot.state, &mut pipeline.dataflow)?,
            (Some(Snapshot { state, .. }), None) => {
                pipeline.dataflow.restore(state.frames().map(|it| format::decode(it?)))?
            }
            (None, _) if rebuilds => {
                upgrade::check_input(&catalog, &results, &reaches)?;
                // The tables as they were at the snapshot are the oldest that are known.
                past_lookups.iter().take(1).for_each(|lookups| pipeline.tables.adopt(lookups));
            }
            (None, _) => {}
        }
        // Open attempts are run again in a first step, and what they meet has been recorded already.
        let step = snapshot.map(|_| Step { is_replay: true, ..Step::default() });
        let covered = Goal { inputs: results.progress().into(), is_exact: true };
        let revision = definition.revision;
        let runner =
            Self { query, revision, pipeline, covered, past_lookups, step, unstored: VecDeque::new(), metrics };
        runner.report();
        Ok(runner)
    }

    pub fn is_in_step(&self) -> bool {
        self.step.is_some()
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
        let stored = self.past_lookups.front().map_or(&self.covered.inputs, |next| &next.from);
        let comes_first = Progress::all_cover(stored, &own.inputs) && !self.pipeline.has_reached(&own);
        let is_replay = !self.pipeline.has_reached(&self.covered);
        Ok(if !is_replay || comes_first { own } else { Goal { inputs: stored.clone(), is_exact: true } })
    }

    /// Reads the input of the next step, from the streams or from an offer. This may block.
    pub(crate) fn begin_step(&mut self, store: &Store, catalog: &Catalog, offer: Option<&Offer>) -> Result<()> {
        let is_replay = !self.pipeline.has_reached(&self.covered);
        while let Some(lookups) =
            self.past_lookups.pop_front_if(|it| Progress::all_cover(&self.pipeline.progress(), &it.from))
        {
            self.pipeline.tables.adopt(&lookups);
        }
        let (goal, unit, pipeline) = (self.goal(catalog)?, store.limits.unit, &mut self.pipeline);
        offer.map(|offer| pipeline.feeds[0].accept(offer, goal.inputs[0].min(offer.through))).transpose()?;
        let skips_errors = catalog.stream(&self.query)?.options.skips_errors;
        let rows = match (
            self.metrics.lock().suspect_rows,
            if skips_errors { unit.div_ceil(2 * ERROR_BYTES) } else { STEP_ROWS },
        ) {
            _ if is_replay => STEP_ROWS,
            (Some(suspects), most) => suspects.div_ceil(NARROWING).min(most),
            (None, most) => most,
        };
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
        let rows = match step.unspilled.take() {
            Some(none) => Some(none),
            None => self.pipeline.poll(catalog, budget, on_error).map_err(|error| self.locate(&step, error))?,
        };
        if step.add_errors(self.pipeline.resources.errors.take()) > 4 * store.limits.unit {
            return Err(if self.narrow(&step) { Error::cancelled() } else { too_many_errors() });
        }
        if let Some(rows) = rows.filter(|_| !step.is_replay)
            && let Err(error) = store.stage_rows(&self.query, &mut step.rows, rows.clone())
        {
            self.step = Some(Step { unspilled: Some(rows.slice(0, 0)), ..step });
            return self.note_obstacle(error);
        }
        if self.pipeline.is_in_step() {
            self.step = Some(step);
            return Ok(true);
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

    /// The change that is to be committed next, and how many there are.
    pub fn unstored(&self) -> (Option<&Change>, usize) {
        (self.unstored.front(), self.unstored.len())
    }

    /// Takes the outcome of committing that change. Returns false if it has to be tried again later.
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
        let (revision, progress, watermark, rows_in) =
            (self.revision, pipeline.progress(), pipeline.watermark, pipeline.rows_in);
        let is_saved =
            results.snapshot().is_some_and(|last| last.progress == progress && last.format == FORMAT_VERSION);
        if self.is_in_step() || !self.unstored.is_empty() || !pipeline.can_be_saved() || results.closed || is_saved {
            return Ok(None);
        }
        let mut state = NewState::new(store, &self.query);
        pipeline.dataflow.save(&mut |section| state.write_frame(store, &prost::Message::encode_to_vec(&section)))?;
        let probed = pipeline.stats.probed.iter().map(|probed| (probed.source, probed.from)).collect();
        Ok(Some(Box::new(move || {
            Ok(Snapshot {
                state: state.finish()?,
                revision,
                progress,
                watermark,
                rows_in,
                probed,
                format: FORMAT_VERSION,
            })
        })))
    }
}

impl Step {
    /// Returns how many bytes its errors take then.
    fn add_errors(&mut self, errors: Vec<RowError>) -> usize {
        self.error_bytes += errors.iter().map(|error| error.row.len() + ERROR_BYTES).sum::<usize>();
        self.errors.extend(errors);
        self.error_bytes
    }
}

fn too_many_errors() -> Error {
    Code::OutOfMemory
        .error("the errors that come of one row need more memory than --memory-limit allows")
        .with_hint("Filter the bad rows out, or raise the limit.")
}
