//! Keeps the stored results of one query up to date.

use std::sync::Arc;

use parking_lot::Mutex;

use super::pipeline::{Pipeline, STEP_ROWS};
use super::status::Vitals;
use crate::error::{Code, Error, Result};
use crate::plan::ContinuousPlan;
use crate::store::{Batch, Catalog, Change, Continuous, Progress, Snapshot, Store, Target};
use crate::time;

pub(crate) struct Runner {
    query: Target,
    revision: u64,
    pipeline: Pipeline,
    /// What the stored results covered when the runner started. Reading that far only rebuilds state.
    covered: Vec<Progress>,
    /// Results that a pause or the disk kept from being stored.
    unstored: Option<Change>,
    vitals: Arc<Mutex<Vitals>>,
}

/// A snapshot that is written, but not yet synced.
pub(crate) type Unsynced = Box<dyn FnOnce() -> Result<Snapshot>>;

impl Runner {
    /// Goes on from the query's snapshot, or from the start of its input if it has none.
    pub fn start(
        store: &Store,
        query: Target,
        definition: &Continuous,
        plan: ContinuousPlan,
        vitals: Arc<Mutex<Vitals>>,
    ) -> Result<Self> {
        let mut pipeline =
            Pipeline::new(store, plan, definition, store.catalog().stream(&query)?.columns.schema().clone());
        // Only now that the pipeline has its leases is it certain that the rows after the snapshot stay.
        let results = store.catalog().stream(&query)?.clone();
        if results.revision() != definition.revision {
            return Err(Error::cancelled());
        }
        results.snapshot.iter().try_for_each(|snapshot| pipeline.restore(snapshot))?;
        let runner = Self {
            query,
            revision: definition.revision,
            pipeline,
            covered: results.progress.clone(),
            unstored: None,
            vitals,
        };
        runner.report(false);
        Ok(runner)
    }

    /// Lets go of what it can read again.
    pub(super) fn rest(&mut self) {
        self.pipeline.rest();
    }

    pub fn has_work(&self, catalog: &Catalog) -> Result<bool> {
        let is_level =
            self.pipeline.has_reached(&self.covered) && self.pipeline.has_reached(&self.pipeline.goals(catalog)?);
        Ok(self.unstored.is_some() || !is_level)
    }

    /// Returns false if the disk would not take the results for now. An error is the end of the runner.
    pub fn step(&mut self, store: &Store) -> Result<bool> {
        if self.unstored.is_none() {
            self.unstored = self.read_on(&store.catalog())?;
        }
        let Some(results) = &self.unstored else { return Ok(true) };
        let obstacle = store.commit(results.clone()).err();
        match &obstacle {
            None => self.unstored = None,
            // The query has been paused or replaced.
            Some(error) if error.code() == Code::Cancelled => return Ok(true),
            Some(error) if matches!(error.code(), Code::DiskFull | Code::Io) => {}
            Some(error) => return Err(error.clone()),
        }
        self.vitals.lock().obstacle = obstacle;
        Ok(self.unstored.is_none())
    }

    fn read_on(&mut self, catalog: &Catalog) -> Result<Option<Change>> {
        let pipeline = &mut self.pipeline;
        let is_replay = !pipeline.has_reached(&self.covered);
        let goals = if is_replay { self.covered.clone() } else { pipeline.goals(catalog)? };
        let (rows_before, suspects) = (pipeline.rows_in, self.vitals.lock().suspect_rows.filter(|_| !is_replay));
        let stepped = pipeline.step(catalog, &goals, suspects.map_or(STEP_ROWS, |rows| rows.div_ceil(32)));
        let rows = match stepped {
            Ok(rows) => rows.map(Batch).into_iter().collect(),
            Err(error) if error.code().is_in_the_data() => {
                let rows = (pipeline.rows_in - rows_before) as usize;
                let can_narrow = !is_replay && (2..suspects.unwrap_or(usize::MAX)).contains(&rows);
                self.vitals.lock().suspect_rows = can_narrow.then_some(rows);
                let time = pipeline.progress().iter().map(|input| input.watermark()).min().unwrap_or(time::DAWN);
                return Err(error.within(format!("at {}", time::describe(time))));
            }
            Err(error) => return Err(error),
        };
        let (progress, watermark) = (pipeline.progress(), pipeline.watermark);
        self.report(!is_replay && Progress::all_cover(&progress, &goals));
        Ok((!is_replay).then(|| Change::Results {
            query: self.query.clone(),
            revision: self.revision,
            rows,
            progress,
            watermark,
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
        if self.unstored.is_some()
            || results.closed
            || results.snapshot.as_ref().is_some_and(|last| last.progress == progress)
        {
            return Ok(None);
        }
        let mut file = store.new_snapshot(&self.query)?;
        pipeline.save(&mut |piece| file.write_frame(&piece))?;
        let probed = pipeline.probed();
        Ok(Some(Box::new(move || {
            Ok(Snapshot { file: file.finish()?, revision, progress, watermark, rows_in, probed })
        })))
    }
}
