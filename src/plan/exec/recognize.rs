//! Runs a pattern over a finite input.

use std::sync::Arc;

use datafusion::execution::{SessionState, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use itertools::Itertools;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Batches, drive, sort};
use crate::error::{Error, Place, Result};
use crate::operator::{KeySpans, MatchPlan, Matcher, Purpose, Resources, Wanted};
use crate::pattern::Frontier;
use crate::plan::node::Recognition;
use crate::types::time::{MIN_TIME, Time};

#[derive(Debug)]
pub(super) struct Recognize {
    plan: Arc<MatchPlan>,
    horizon: Time,
    place: Option<Place>,
    /// Present under `EXPLAIN ANALYZE`.
    pub counts: Option<Arc<Mutex<Counts>>>,
    /// Set by a correlation, for the next run.
    wanted: Mutex<Option<Arc<KeySpans>>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(in crate::plan) struct Counts {
    rows_in: u64,
    rows_out: usize,
    /// By variable.
    accepted: Vec<usize>,
}

impl Counts {
    pub fn add(&mut self, other: &Self) {
        (self.rows_in, self.rows_out) = (self.rows_in + other.rows_in, self.rows_out + other.rows_out);
        self.accepted.resize(other.accepted.len().max(self.accepted.len()), 0);
        self.accepted.iter_mut().zip(&other.accepted).for_each(|(own, other)| *own += other);
    }
}

impl Recognize {
    pub fn new(recognition: &Recognition, state: &SessionState, keeps_stamps: bool, is_analyzed: bool) -> Result<Self> {
        let purpose = if keeps_stamps { Purpose::Stamps } else { Purpose::Matches };
        let plan = Arc::new(MatchPlan::new(&recognition.spec, state, recognition.engine, purpose)?);
        Ok(Self {
            plan,
            horizon: recognition.horizon,
            place: recognition.place,
            counts: is_analyzed.then(Arc::default),
            wanted: Mutex::default(),
        })
    }

    /// Lets the next run leave out the matches that do not start in `starts`.
    pub fn want(&self, starts: KeySpans) {
        *self.wanted.lock() = Some(Arc::new(starts));
    }

    pub fn rows_in(&self) -> Option<u64> {
        Some(self.counts.as_ref()?.lock().rows_in)
    }

    pub fn describe(&self, input: &Arc<dyn ExecutionPlan>) -> String {
        let order =
            if sort::is_sorted(input, &self.plan.spec().order_by) { "in order" } else { "sorted unless in order" };
        let mut text = format!("engine={}, input={order}, automaton=[{}]", self.plan.engine(), self.plan.automaton());
        if let Some(counts) = &self.counts {
            let Counts { rows_in, rows_out, accepted } = &*counts.lock();
            let accepted = self.plan.spec().variables.iter().zip(accepted).map(|(name, rows)| format!("{name}={rows}"));
            text += &format!(", rows_in={rows_in}, rows_out={rows_out}, rows_accepted=[{}]", accepted.format(", "));
        }
        text
    }

    pub fn run(
        &self,
        input: &Arc<dyn ExecutionPlan>,
        context: &Arc<TaskContext>,
        resources: &Resources,
    ) -> Result<Batches> {
        let rows = sort::sorted(input, &self.plan.spec().order_by, context);
        let (counts, horizon) = (self.counts.clone(), self.horizon);
        let matcher = Matcher::new(self.plan.clone(), resources).with_tally(counts.is_some());
        let (place, wanted) = (self.place, self.wanted.lock().take());
        let round_rows = if wanted.is_some() { Matcher::appetite } else { Matcher::mouthful };
        Ok(drive(rows, round_rows, matcher, move |matcher, mut round, ended| {
            let located = |error| place.into_iter().fold(error, Error::at);
            if wanted.is_none() && !matcher.gather(&std::mem::take(&mut round)).map_err(located)? && !ended {
                return Ok(Vec::new());
            }
            let frontier = Frontier { horizon: if ended { horizon } else { MIN_TIME }, ended };
            let matches = matcher.push_only(&round, frontier, wanted.as_deref().map(Wanted::only).as_ref());
            let matches = matches.map_err(located)?;
            if let Some(counts) = &counts {
                let mut counts = counts.lock();
                counts.rows_out += matches.iter().map(|matches| matches.num_rows()).sum::<usize>();
                (counts.rows_in, counts.accepted) = (matcher.rows_in(), matcher.accepted_rows());
            }
            Ok(matches)
        }))
    }
}
