//! Gathers a pattern's input into rounds, searches each within budgets, and merges the shards' matches.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::RecordBatch;
use itertools::Itertools;
use parking_lot::Mutex;
use rayon::prelude::*;

use super::columns::name_partition;
use super::gate::{Gate, Wanted};
use super::packing::{PARALLEL_ROWS, PackedBatch};
use super::plan::MatchPlan;
use super::shard::{Round, Shard, Workspace};
use super::shards::Shards;
use crate::error::{Error, Place, Result};
use crate::kernels::budget::Budget;
use crate::kernels::parallel::grain;
use crate::operator::runtime::{
    Delta, Inbox, Merge, Operator, Output, Resources, RowErrors, Save, Section, Stats, Watermark, known, row_bytes,
};
use crate::operator::spans::KeySpans;
use crate::operator::spec::Mode;
use crate::pattern::{AcceptedRows, Frontier, Limits};
use crate::store::bytes_of;
use crate::types::time::{MIN_TIME, Time};

/// While more input follows, a round waits for so many rows, and for enough to give each partition several.
const ROUND_ROWS: usize = 262_144;
const ROWS_PER_PARTITION: usize = 16;

/// Finds the matches of one pattern in rows that come in its order, and emits them with their stamps.
///
/// The matches of a round come in the order of their first rows. In a continuous query they come in the order in which
/// they were decided before that. A correlation calls [`Self::poll_wanted`] in place of [`Operator::poll`], since the
/// matches that it wants change as it runs.
pub(crate) struct Matcher {
    pub(in crate::operator) shards: Shards,
    /// What has been pushed since the last poll. It is `None` once that has been packed, or given to the gate.
    input: Option<Delta>,
    /// Present while a piece is let through in parts.
    gate: Option<Gate>,
    round: Option<Search>,
    /// The watermark of the input, as of the last round.
    watermark: Watermark,
    /// Up to where deadlines have passed once the input has ended.
    horizon: Time,
    merge: Merge,
    /// Matches in their final order.
    outbox: Inbox,
    /// Those that no thread is using.
    workspaces: Mutex<Vec<Workspace>>,
    mode: Mode,
    limits: Limits,
    /// A round begins once so much input waits, however few rows that is.
    round_bytes: usize,
    errors: RowErrors,
    /// For [`Operator::poll`]: the only starts that are wanted, unless all are, and the columns to emit.
    pub(super) wanted: Option<KeySpans>,
    pub(super) columns: Vec<usize>,
    /// Where its clause stands, for the errors of a one-time query.
    pub(super) place: Option<Place>,
}

/// A round that has begun.
struct Search {
    batches: Vec<PackedBatch>,
    frontier: Frontier,
    is_large: bool,
    /// Whether it only runs the open attempts of a snapshot again. Whatever those decide has been emitted before.
    is_recovery: bool,
}

impl Matcher {
    pub fn new(plan: Arc<MatchPlan>, horizon: Time, mode: &Mode, resources: &Resources) -> Self {
        Self {
            merge: Merge::new(plan.outputs.len(), mode.is_live),
            columns: (0..plan.schema.fields().len()).collect(),
            shards: Shards::new(plan),
            input: None,
            gate: None,
            round: None,
            watermark: Watermark::default(),
            horizon,
            outbox: Inbox::default(),
            workspaces: Mutex::default(),
            mode: mode.clone(),
            limits: resources.limits(),
            round_bytes: resources.round_bytes(),
            errors: resources.errors.clone(),
            wanted: None,
            place: None,
        }
    }

    pub fn plan(&self) -> &Arc<MatchPlan> {
        &self.shards.plan
    }

    /// For a sample: returns the matches that some more rows decide, or the first of those if they are very many.
    pub fn sample(&mut self, rows: RecordBatch) -> Result<Vec<RecordBatch>> {
        self.push(0, Delta { rows: vec![rows], ..Delta::default() })?;
        Ok(self.poll_wanted(Budget::UNLIMITED, None)?.rows)
    }

    /// It may leave out the matches that are not `wanted`. `None` wants all.
    pub(in crate::operator) fn poll_wanted(&mut self, budget: Budget, wanted: Option<&Wanted<'_>>) -> Result<Delta> {
        if self.outbox.is_empty() {
            if self.round.is_none() {
                self.admit(wanted)?;
            }
            self.search(budget)?;
        }
        let fitting = Output::new(budget).rows_that_fit(self.outbox.peek().map_or(0, row_bytes), usize::MAX);
        let rows = Vec::from_iter(self.outbox.take(fitting));
        if let Some(counts) = &self.mode.counts {
            let (mut counts, workspaces) = (counts.lock(), self.workspaces.lock());
            let count = |it| AcceptedRows::count(workspaces.iter().flat_map(|used| &used.scratch.accepted), it);
            counts.rows_out += rows.iter().map(RecordBatch::num_rows).sum::<usize>();
            counts.rows_in = self.shards.rows_in;
            counts.accepted = (0..self.plan().spec.variables.len()).map(count).collect();
        }
        let is_searching = self.round.is_some() || self.gate.is_some();
        let pending = self.outbox.peek().map(|rows| known(rows)[0]).or(is_searching.then_some(MIN_TIME));
        Ok(Delta::new(rows, self.watermark, pending))
    }

    /// Moves the input on towards the shards, and begins a round unless it is better to wait for more.
    fn admit(&mut self, wanted: Option<&Wanted<'_>>) -> Result<()> {
        let most_rows = ROUND_ROWS.max(ROWS_PER_PARTITION * self.shards.partition_count());
        let most_bytes = self.round_bytes;
        let watermark = match wanted {
            Some(wanted) => {
                let is_enough =
                    |it: &mut Delta| !it.has_more || it.row_count() >= most_rows || it.bytes() >= most_bytes;
                if let Some(input) = self.input.take_if(is_enough) {
                    self.gate = Some(Gate::new(self.plan(), input)?);
                }
                let Some(gate) = &mut self.gate else { return Ok(()) };
                let ended = gate.let_through(&mut self.shards, wanted)?;
                self.gate.take_if(|_| ended.is_some());
                ended
            }
            None => {
                let Some(input) = self.input.take() else { return Ok(()) };
                self.shards.pack(&input.rows)?;
                let packed = &self.shards.packed;
                if input.has_more && rows_of(packed) < most_rows && bytes_in(packed) < most_bytes {
                    return Ok(());
                }
                Some(input.watermark)
            }
        };
        let Watermark { time, finished } = watermark.unwrap_or_default();
        self.watermark = watermark.unwrap_or(self.watermark);
        self.begin_round(Frontier { horizon: if finished { self.horizon } else { time }, ended: finished }, false);
        Ok(())
    }

    fn begin_round(&mut self, mut frontier: Frontier, is_recovery: bool) {
        let shards = &mut self.shards;
        let woken = if frontier.ended || is_recovery { shards.partition_count() } else { 0 };
        let is_large = rows_of(&shards.packed) + woken >= PARALLEL_ROWS;
        shards.split(is_large);
        if shards.plan.time_column.is_some() {
            shards.latest = shards.packed.iter().map(|batch| batch.latest).fold(shards.latest, Time::max);
            frontier.horizon = frontier.horizon.max(shards.latest);
        }
        shards.all.iter_mut().enumerate().for_each(|(index, shard)| shard.begin_round(index));
        self.round = Some(Search { batches: std::mem::take(&mut shards.packed), frontier, is_large, is_recovery });
    }

    /// Goes on with the round. Its matches are put in order once it is over, or once too many of them are held.
    fn search(&mut self, budget: Budget) -> Result<()> {
        let Some(Search { ref batches, frontier, is_large, is_recovery }) = self.round else { return Ok(()) };
        let (Shards { plan, all: shards, .. }, spare) = (&mut self.shards, &self.workspaces);
        let (limits, errors, is_by_time) = (&self.limits, &self.errors, self.mode.is_live);
        let (most_held, held) = ((limits.memory / 8).min(64 << 20), AtomicUsize::new(self.merge.bytes));
        let budget = budget.with_bytes(most_held / rayon::current_num_threads() / 2);
        let (wakes_all, counts_rows) = (frontier.ended || is_recovery, self.mode.counts.is_some());
        let round = Round { plan, batches, frontier, limits, errors, budget, wakes_all, is_by_time };
        // The shard that is furthest behind always goes on, since the others' matches wait for it.
        let last = shards.iter().positions(|it| it.bound().is_some()).min_by_key(|&index| shards[index].bound());
        let due = shards.iter_mut().enumerate().filter(|(_, shard)| shard.bound().is_some()).collect_vec();
        let searching = due.into_par_iter().with_min_len(grain(is_large)).with_max_len(1).map(|(index, shard)| {
            if Some(index) != last && (held.load(Ordering::Relaxed) >= most_held || budget.is_out_of_time()) {
                return Ok(None);
            }
            let mut workspace = spare.lock().pop().unwrap_or_default();
            if counts_rows {
                workspace.scratch.accepted.get_or_insert_default();
            }
            let matches = shard.search(&round, &mut workspace)?;
            spare.lock().push(workspace);
            held.fetch_add(matches.as_ref().map_or(0, bytes_of), Ordering::Relaxed);
            Ok(matches)
        });
        let found: Vec<_> = searching.filter_map(Result::transpose).collect::<Result<_>>()?;
        found.into_iter().filter(|_| !is_recovery).for_each(|matches| self.merge.push(matches));
        let bound = shards.iter().filter_map(Shard::bound).min();
        self.round.take_if(|_| bound.is_none());
        if bound.is_none() || self.merge.bytes >= most_held {
            self.outbox.push(Delta { rows: Vec::from_iter(self.merge.release(bound)?), ..Delta::default() });
        }
        Ok(())
    }
}

impl Operator for Matcher {
    fn push(&mut self, _: usize, delta: Delta) -> Result<()> {
        self.input.get_or_insert_default().append(delta);
        Ok(())
    }

    fn poll(&mut self, budget: Budget) -> Result<Delta> {
        let starts = self.wanted.take();
        let wanted = starts.as_ref().map(|starts| Wanted { starts, unsettled: None });
        let matches = self.poll_wanted(budget, wanted.as_ref());
        self.wanted = starts;
        matches.map_err(|error| self.place.into_iter().fold(error, Error::at))?.project(&self.columns)
    }

    fn add_to(&self, stats: &mut Stats) {
        let (shards, workspaces) = (&self.shards.all, self.workspaces.lock());
        stats.program_bytes += self.plan().engines.bytes();
        stats.bytes += self.merge.bytes + self.outbox.bytes() + shards.iter().map(Shard::bytes).sum::<usize>();
        stats.bytes += workspaces.iter().flat_map(|it| &it.scratch.accepted).map(AcceptedRows::bytes).sum::<usize>();
        stats.bytes += bytes_in(&self.shards.packed) + self.round.as_ref().map_or(0, |round| bytes_in(&round.batches));
        stats.open_attempts += shards.iter().map(|shard| shard.open_attempts).sum::<usize>();
        stats.next_deadline = shards.iter().filter_map(|it| it.timers.earliest()).chain(stats.next_deadline).min();
    }

    /// It names the largest partition.
    fn out_of_memory(&self) -> Error {
        let sizes = self.shards.all.iter().flat_map(Shard::partitions).map(|(key, it)| (it.bytes(), key));
        let largest = sizes.max().filter(|(bytes, _)| *bytes > 0);
        let error =
            largest.map_or_else(Limits::exceeded, |(_, key)| name_partition(self.plan(), key, Limits::exceeded()));
        self.place.into_iter().fold(error, Error::at)
    }

    fn save(&self, save: Save<'_>) -> Result<()> {
        self.shards.save(save)
    }

    fn restore(&mut self, section: Section) -> Result<()> {
        self.shards.restore(&section)
    }

    /// Has the next polls run the open attempts of a snapshot again, up to where they were.
    fn finish_restore(&mut self) -> Result<()> {
        self.begin_round(Frontier { horizon: MIN_TIME, ended: false }, true);
        Ok(())
    }
}

fn rows_of(batches: &[PackedBatch]) -> usize {
    batches.iter().map(|batch| batch.tape.end() as usize).sum()
}

fn bytes_in(batches: &[PackedBatch]) -> usize {
    batches.iter().map(|batch| batch.tape.bytes()).sum()
}
