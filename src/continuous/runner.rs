//! Keeps the stored results of one query up to date.

use std::sync::Arc;

use parking_lot::Mutex;

use super::pipeline::Pipeline;
use super::status::Vitals;
use crate::error::{Code, Result};
use crate::store::{Batch, Catalog, Change, Progress, Store, Stream, Target};

pub(super) struct Runner {
    query: Target,
    pipeline: Pipeline,
    /// What the stored results covered when the runner started. Reading that far only rebuilds state.
    covered: Vec<Progress>,
    /// Results that a pause or the disk kept from being stored.
    unstored: Option<Change>,
    vitals: Arc<Mutex<Vitals>>,
}

impl Runner {
    pub fn new(query: Target, results: &Stream, pipeline: Pipeline, vitals: Arc<Mutex<Vitals>>) -> Self {
        Self { query, pipeline, covered: results.progress.clone(), unstored: None, vitals }
    }

    pub fn has_work(&self, catalog: &Catalog) -> Result<bool> {
        let is_level =
            self.pipeline.has_reached(&self.covered) && self.pipeline.has_reached(&self.pipeline.goals(catalog)?);
        Ok(self.unstored.is_some() || !is_level)
    }

    /// Returns false if the results could not be stored for now. An error is the end of the query.
    pub fn step(&mut self, store: &Store) -> Result<bool> {
        if self.unstored.is_none() {
            self.unstored = self.read_on(&store.catalog())?;
        }
        let Some(results) = &self.unstored else { return Ok(true) };
        let obstacle = store.commit(results.clone()).err();
        match &obstacle {
            None => self.unstored = None,
            // The query has been paused.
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
        let rows = pipeline.step(catalog, &goals)?.map(Batch).into_iter().collect();

        let mut vitals = self.vitals.lock();
        (vitals.load, vitals.rows_in) = (pipeline.load(), pipeline.rows_in);
        vitals.has_caught_up |= !is_replay && pipeline.has_reached(&goals);
        let (query, progress, watermark) = (self.query.clone(), pipeline.progress(), pipeline.watermark);
        Ok((!is_replay).then_some(Change::Results { query, rows, progress, watermark }))
    }
}
