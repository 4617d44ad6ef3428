//! Keeps the stored results of one query up to date.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use super::feed::Feed;
use super::pipeline::{Pipeline, STEP_ROWS};
use super::status::Vitals;
use super::{errors, upgrade};
use crate::error::{Code, Error, Result};
use crate::kernels::parallel::alongside;
use crate::operator::OnError;
use crate::plan::ContinuousPlan;
use crate::store::{
    Catalog, Change, FORMAT_VERSION, Lookups, NewState, Progress, QueryDefinition, RowsByKey, Snapshot, Store, Stream,
    Target,
};
use crate::types::time;

const MANY_RESULT_BYTES: usize = 2 << 20;
/// A snapshot has to wait for the end of a step, when the state is not ahead of the stored results.
const MOST_OVERLAPS: usize = 8;

/// Steps a query's pipeline, and commits each step's results together with how much input they cover. After a restart
/// it goes on from the snapshot, and stores nothing until it has come that far again.
pub(crate) struct Runner {
    pub(super) query: Target,
    revision: u64,
    pipeline: Pipeline,
    /// What the stored results covered when the runner started. Reading that far only rebuilds state.
    covered: Vec<Progress>,
    /// The tables that those results saw in format 5, as far as the replay has not come to them.
    past_lookups: VecDeque<Arc<Lookups>>,
    /// Results that are being stored, or that a pause or the disk kept from that.
    unstored: VecDeque<Change>,
    /// Whether it has once read all that there was, and so is past every late row that it wants.
    has_been_level: bool,
    vitals: Arc<Mutex<Vitals>>,
}

/// What the task of a query lets others see.
#[derive(Default)]
pub(super) struct Shared {
    pub vitals: Arc<Mutex<Vitals>>,
    /// `None` while it starts, and once it has ended. It is locked for the whole of a step.
    pub runner: Mutex<Option<Runner>>,
}

/// A snapshot that is written, but not yet synced.
pub(crate) type Unsynced = Box<dyn FnOnce() -> Result<Snapshot>>;

/// Fails if the query has been replaced since `definition`.
fn results_of(catalog: &Catalog, query: &Target, definition: &QueryDefinition) -> Result<Arc<Stream>> {
    Some(catalog.stream(query)?.clone())
        .filter(|results| results.revision() == definition.revision)
        .ok_or_else(Error::cancelled)
}

impl Runner {
    /// Goes on from the query's snapshot, or from the start of its input if it has none.
    pub fn start(
        store: &Store,
        query: Target,
        definition: &QueryDefinition,
        plan: ContinuousPlan,
        vitals: Arc<Mutex<Vitals>>,
    ) -> Result<Self> {
        let upgrade = plan.upgrade();
        let mut pipeline = Pipeline::new(store, plan, definition, store.catalog().stream(&query)?);
        // Only now that the pipeline has its leases is it certain that the rows after the snapshot stay.
        let results = results_of(&store.catalog(), &query, definition)?;
        if let Some(snapshot) = results.snapshot() {
            pipeline.restore(snapshot, upgrade)?;
        }
        Ok(Self::new(query, pipeline, &results, vitals))
    }

    /// Like [`Self::start`], but it reads its input again in place of a snapshot that cannot be converted.
    pub(super) fn rebuild(
        store: &Store,
        query: Target,
        definition: &QueryDefinition,
        plan: ContinuousPlan,
        vitals: Arc<Mutex<Vitals>>,
    ) -> Result<Self> {
        let (reaches, mut unsaved) = (
            Vec::from_iter(plan.reads.iter().map(|read| read.route.reach)),
            Stream::clone(store.catalog().stream(&query)?),
        );
        unsaved.query.iter_mut().for_each(|query| query.snapshot = None);
        let (mut pipeline, catalog) = (Pipeline::new(store, plan, definition, &unsaved), store.catalog());
        let results = results_of(&catalog, &query, definition)?;
        upgrade::check_input(&catalog, &results, &reaches)?;
        // The tables as they were at the snapshot are the oldest that are known.
        results
            .query
            .iter()
            .flat_map(|query| &query.lookups)
            .take(1)
            .for_each(|lookups| pipeline.tables.adopt(lookups));
        Ok(Self::new(query, pipeline, &results, vitals))
    }

    fn new(query: Target, pipeline: Pipeline, results: &Stream, vitals: Arc<Mutex<Vitals>>) -> Self {
        let runner = Self {
            query,
            revision: results.revision(),
            pipeline,
            covered: results.progress().into(),
            past_lookups: results.query.iter().flat_map(|query| &query.lookups).cloned().collect(),
            unstored: VecDeque::new(),
            has_been_level: false,
            vitals,
        };
        runner.report(false);
        runner
    }

    /// Lets go of what it can read again.
    pub(super) fn rest(&mut self) {
        self.pipeline.rest();
    }

    /// Whether the catalog still wants its results.
    pub(super) fn is_due(&self, catalog: &Catalog) -> bool {
        catalog.stream(&self.query).is_ok_and(|results| results.is_due() && results.revision() == self.revision)
    }

    pub fn has_work(&self, catalog: &Catalog) -> Result<bool> {
        let is_level =
            self.pipeline.has_reached(&self.covered) && self.pipeline.has_reached(&self.pipeline.goals(catalog)?);
        Ok(!self.unstored.is_empty() || !is_level)
    }

    /// One that has no work has caught up, even if it has never taken a step.
    pub(super) fn is_idle(&self, catalog: &Catalog) -> Result<bool> {
        let is_idle = !self.has_work(catalog)?;
        self.vitals.lock().has_caught_up |= is_idle;
        Ok(is_idle)
    }

    /// Its feed, if a cohort can fill that. One that has trouble takes its steps alone.
    pub(super) fn keyed_feed(&mut self) -> Option<&mut Feed> {
        let is_well = self.unstored.is_empty() && self.vitals.lock().suspect_rows.is_none();
        self.pipeline.keyed_feed().filter(|_| is_well)
    }

    pub(super) fn has_been_level(&self) -> bool {
        self.has_been_level
    }

    /// By input, how far the next step may read. A replay stops at the end of what is stored.
    fn goals(&self, catalog: &Catalog) -> Result<Vec<Progress>> {
        let own = self.pipeline.goals(catalog)?;
        let stored = self.past_lookups.front().map_or(&self.covered, |next| &next.from);
        Ok(
            match self.pipeline.has_reached(&self.covered)
                || Progress::all_cover(stored, &own) && !self.pipeline.has_reached(&own)
            {
                true => own,
                false => stored.clone(),
            },
        )
    }

    /// As [`Feed::offer`].
    pub(super) fn offer(&mut self, catalog: &Catalog, rows: &RowsByKey, goal: Progress) -> Result<()> {
        let goal = self.goals(catalog)?.into_iter().fold(goal, Progress::min);
        self.pipeline
            .keyed_feed()
            .filter(|feed| !feed.progress.covers(goal))
            .map_or(Ok(()), |feed| feed.offer(rows, goal))
    }

    /// Returns false if the disk would not take the results for now. An error is the end of the runner.
    pub fn step(&mut self, store: &Store) -> Result<bool> {
        let mut overlaps = 0;
        loop {
            let catalog = store.catalog();
            let Some(results) = self.prepare(&catalog)? else { return Ok(true) };
            if overlaps == MOST_OVERLAPS || !self.should_read_ahead(&results, &catalog)? {
                return self.conclude(store.commit(results).err());
            }
            let (obstacle, next) = alongside(|| store.commit(results).err(), || self.read_on(&catalog))?;
            self.unstored.extend(next?);
            if obstacle.is_some() {
                return self.conclude(obstacle);
            }
            self.conclude(None)?;
            overlaps += 1;
        }
    }

    /// Storing many results takes as long as making them.
    fn should_read_ahead(&self, results: &Change, catalog: &Catalog) -> Result<bool> {
        let is_large = matches!(results, Change::Results { rows, .. } if rows.bytes_in_memory() >= MANY_RESULT_BYTES);
        let is_well = self.unstored.len() == 1 && self.vitals.lock().suspect_rows.is_none();
        Ok(is_large && is_well && !self.pipeline.has_reached(&self.pipeline.goals(catalog)?))
    }

    /// The first half of a step: what there is to commit.
    pub(super) fn prepare(&mut self, catalog: &Catalog) -> Result<Option<Change>> {
        if self.unstored.is_empty() {
            self.unstored = self.read_on(catalog)?.into_iter().collect();
        }
        Ok(self.unstored.front().cloned())
    }

    /// The second half, with what kept that from being committed, if anything did.
    pub(super) fn conclude(&mut self, obstacle: Option<Error>) -> Result<bool> {
        match &obstacle {
            None => _ = self.unstored.pop_front(),
            // The query has been paused or replaced.
            Some(error) if error.code() == Code::Cancelled => return Ok(true),
            Some(error) if matches!(error.code(), Code::DiskFull | Code::Io | Code::Unavailable) => {}
            Some(error) => return Err(error.clone()),
        }
        let is_stored = obstacle.is_none();
        self.vitals.lock().obstacle = obstacle;
        Ok(is_stored)
    }

    fn read_on(&mut self, catalog: &Catalog) -> Result<Option<Change>> {
        let is_replay = !self.pipeline.has_reached(&self.covered);
        while let Some(lookups) = self.past_lookups.pop_front_if(|lookups| self.pipeline.has_reached(&lookups.from)) {
            self.pipeline.tables.adopt(&lookups);
        }
        let (goals, results, pipeline) = (self.goals(catalog)?, catalog.stream(&self.query)?, &mut self.pipeline);
        let on_error = match () {
            () if is_replay => OnError::Discard,
            () if results.options.skips_errors => OnError::Record,
            () => OnError::Fail,
        };
        let (rows_before, suspects) = (pipeline.rows_in, self.vitals.lock().suspect_rows.filter(|_| !is_replay));
        let has_offer = pipeline.keyed_feed().is_some_and(|feed| feed.has_offer());
        let stepped = pipeline.step(catalog, &goals, suspects.map_or(STEP_ROWS, |rows| rows.div_ceil(32)), on_error);
        let (rows, errors) = match stepped {
            Ok(step) => {
                (step.results.map(Into::into).unwrap_or_default(), errors::write_of(catalog, results, &step.errors)?)
            }
            Err(error) if error.code().is_in_the_data() => {
                // An offer leaves out the rows of other keys, so the search for the bad row starts again without one.
                let rows = if has_offer { 32 * STEP_ROWS } else { (pipeline.rows_in - rows_before) as usize };
                let can_narrow = !is_replay && (2..suspects.unwrap_or(usize::MAX)).contains(&rows);
                self.vitals.lock().suspect_rows = can_narrow.then_some(rows);
                let time = pipeline.progress().iter().map(|input| input.watermark()).min().unwrap_or(time::MIN_TIME);
                return Err(error.within(format!("at {}", time::describe(time))));
            }
            Err(error) => return Err(error),
        };
        let (progress, watermark) = (pipeline.progress(), pipeline.watermark);
        let is_level = !is_replay && pipeline.has_reached(&pipeline.goals(catalog)?);
        self.has_been_level |= is_level;
        self.report(is_level);
        Ok((!is_replay).then(|| Change::Results {
            query: self.query.clone(),
            revision: self.revision,
            rows,
            progress,
            watermark,
            errors,
        }))
    }

    fn report(&self, has_caught_up: bool) {
        let mut vitals = self.vitals.lock();
        (vitals.load, vitals.rows_in) = (self.pipeline.load(), self.pipeline.rows_in);
        if has_caught_up {
            (vitals.has_caught_up, vitals.suspect_rows) = (true, None);
        }
    }

    /// `None` if the last snapshot is as good, or if the state is ahead of the stored results.
    pub fn snapshot(&self, store: &Store) -> Result<Option<Unsynced>> {
        let (catalog, pipeline) = (store.catalog(), &self.pipeline);
        let Ok(results) = catalog.stream(&self.query) else { return Ok(None) };
        let (revision, progress, watermark, rows_in) =
            (self.revision, pipeline.progress(), pipeline.watermark, pipeline.rows_in);
        if !self.unstored.is_empty()
            || !pipeline.can_be_saved()
            || results.closed
            || results.snapshot().is_some_and(|last| last.progress == progress && !last.has_old_types())
        {
            return Ok(None);
        }
        let mut state = NewState::new(store, &self.query);
        pipeline.save(&mut |piece| state.write_frame(store, &postcard::to_stdvec(&piece).map_err(Error::internal)?))?;
        let probed = pipeline.probed();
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
