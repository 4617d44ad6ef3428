//! A correlation of inputs that end, under the strategy that was chosen while it was planned.

use super::correlator::Correlator;
use super::plan::{LEFT, RIGHT};
use super::prober::too_many_matches;
use crate::error::{Error, Result};
use crate::kernels::budget::Budget;
use crate::operator::runtime::{Delta, Handoff, Operator, Resources, Stats, Watermark};
use crate::operator::spans::KeySpans;
use crate::operator::spec::Mode;
use crate::pattern::strategy::Strategy;
use crate::types::time::{END, MIN_TIME};

/// Takes the stamped matches of both sides, and reads one side after the other.
///
/// The lazy side goes second, and its matcher is told which starts the first side wants. If the correlator can probe,
/// the right side is not read at all.
pub(crate) struct OneTime {
    correlator: Correlator,
    strategy: Strategy,
    /// By side: where its matcher looks for the starts that are wanted, before it reads its first row.
    wanted: [Handoff<KeySpans>; 2],
    is_finished: [bool; 2],
    /// The left matches that have not been given to the correlator.
    held: Delta,
    /// If the left matches are too many to hold, `live_first` gives up and matches the right side in full.
    most_held_bytes: usize,
    mode: Mode,
}

impl OneTime {
    pub fn new(
        correlator: Correlator,
        strategy: Strategy,
        wanted: [Handoff<KeySpans>; 2],
        mode: &Mode,
        resources: &Resources,
    ) -> Self {
        let (is_finished, most_held_bytes) = ([false, correlator.prober.is_some()], resources.memory_limit() / 8);
        let (held, mode) = (Delta::default(), mode.clone());
        Self { correlator, strategy, wanted, is_finished, held, most_held_bytes, mode }
    }
}

impl Operator for OneTime {
    fn push(&mut self, side: usize, delta: Delta) -> Result<()> {
        self.is_finished[side] = delta.watermark.finished;
        match side {
            LEFT => self.held.append(delta),
            _ => delta.rows.iter().try_for_each(|batch| self.correlator.push_right(batch))?,
        }
        match (self.strategy, self.is_finished) {
            (Strategy::LiveFirst, [true, false]) if side == LEFT => {
                *self.wanted[RIGHT].lock() = Some(self.correlator.wanted_by(LEFT, &self.held.rows)?);
            }
            (Strategy::ArchiveFirst, [false, true]) if side == RIGHT => {
                let wanted = self.correlator.wanted_by_precedents()?;
                self.is_finished[LEFT] = wanted.is_empty();
                *self.wanted[LEFT].lock() = Some(wanted);
            }
            _ => {}
        }
        Ok(())
    }

    fn poll(&mut self, budget: Budget) -> Result<Delta> {
        let probes = self.correlator.prober.is_some();
        let is_enough =
            || self.held.row_count() >= self.correlator.probe_rows || self.held.bytes() >= self.most_held_bytes;
        if self.is_finished[RIGHT] && (!probes || self.is_finished[LEFT] || is_enough()) {
            self.correlator.push_left(std::mem::take(&mut self.held.rows), END)?;
        }
        let place = self.correlator.prober.as_ref().and_then(|prober| prober.plan.place);
        let rows = self.correlator.pair(budget, probes).map_err(|error| place.into_iter().fold(error, Error::at))?;
        if let (Some(counts), Some(prober)) = (&self.mode.counts, &self.correlator.prober) {
            let (mut counts, effort) = (counts.lock(), prober.effort);
            (counts.rows_in, counts.cache_hits, counts.cache_misses) = (effort.matched, effort.hits, effort.misses);
        }
        let watermark = Watermark { time: MIN_TIME, finished: self.is_finished == [true; 2] };
        Ok(Delta::new(rows, watermark, self.correlator.pending()))
    }

    fn is_ahead(&self, side: usize) -> bool {
        let reads_left =
            self.is_finished[RIGHT] || self.strategy == Strategy::LiveFirst && self.held.bytes() < self.most_held_bytes;
        reads_left == (side == RIGHT)
    }

    fn add_to(&self, stats: &mut Stats) {
        self.correlator.add_to(stats);
        stats.bytes += self.held.bytes();
    }

    fn out_of_memory(&self) -> Error {
        too_many_matches()
    }
}
