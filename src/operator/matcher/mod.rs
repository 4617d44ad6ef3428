//! The `MATCH_RECOGNIZE` operator.
//!
//! Rows come in `ORDER BY` order with their keys mixed, and are never sorted by key. Each push runs
//! in two parallel steps: batches are packed into rows and routed by the hash of their keys, and then
//! each shard appends its rows to its partitions and searches those.

mod columns;
mod foreign;
mod gate;
mod lower;
mod parcel;
mod plan;
mod ranges;
mod shard;
mod snapshot;
mod spec;

use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::interleave_record_batch;
use datafusion::execution::memory_pool::MemoryReservation;
use rayon::prelude::*;

use super::stamps::Stamps;
use super::{Load, Resources};
use crate::error::Result;
use crate::keys::Key;
use crate::pattern::{Frontier, Limits, Tally};
use crate::store::bytes_of;
use crate::time::{DAWN, Time};
pub(super) use gate::Unsettled;
pub(crate) use gate::Wanted;
pub(crate) use plan::{MatchPlan, Purpose};
pub(super) use ranges::RangeMatcher;
use shard::Shard;
pub(crate) use spec::{MatchSpec, Slot, Source};

/// Keys are skewed, so there are more shards than threads.
const SHARDS_PER_THREAD: usize = 8;
/// Enough that each of many keys gets several rows in a round.
const ROUND_ROWS: usize = 262_144;
const PACK_ROWS: usize = 8_192;
/// Less work than this stays on the caller's thread, where no other query can hold it up.
const PARALLEL_ROWS: usize = 16_384;

pub(crate) struct Matcher {
    plan: Arc<MatchPlan>,
    shards: Vec<Shard>,
    hasher: foldhash::fast::RandomState,
    limits: Limits,
    memory: MemoryReservation,
    rows_in: u64,
    /// The time of the last row that has one.
    latest: Time,
    appetite: usize,
}

impl Matcher {
    pub fn new(plan: Arc<MatchPlan>, resources: &Resources) -> Self {
        let shards =
            if plan.spec.partition_by.is_empty() { 1 } else { SHARDS_PER_THREAD * rayon::current_num_threads() };
        Self {
            plan,
            shards: (0..shards.min(parcel::MAX_SHARDS)).map(|_| Shard::default()).collect(),
            hasher: Default::default(),
            limits: resources.limits(),
            memory: resources.reserve("MATCH_RECOGNIZE"),
            rows_in: 0,
            latest: DAWN,
            appetite: PACK_ROWS,
        }
    }

    /// Counts the rows that each variable accepts from now on, which costs a little speed.
    pub fn start_tally(&mut self) {
        self.shards.iter_mut().for_each(|shard| shard.tally = Some(Tally::default()));
    }

    /// By variable.
    pub fn accepted_rows(&self) -> Vec<usize> {
        let count = |variable| {
            self.shards.iter().filter_map(|shard| shard.tally.as_ref()).map(|tally| tally.count(variable)).sum()
        };
        (0..self.plan.spec.variables.len()).map(count).collect()
    }

    /// How many rows the next push should have. They are fewer where each makes much output.
    pub fn appetite(&self) -> usize {
        self.appetite
    }

    pub fn rows_in(&self) -> u64 {
        self.rows_in
    }

    pub(super) fn add_to(&self, load: &mut Load) {
        load.bytes += self.memory.size();
        load.open_attempts += self.shards.iter().map(Shard::open_attempts).sum::<usize>();
        load.next_deadline = self.shards.iter().filter_map(Shard::next_alarm).chain(load.next_deadline).min();
    }

    pub(super) fn plan(&self) -> &Arc<MatchPlan> {
        &self.plan
    }

    /// For each partition that has open attempts, the times of the first and last rows that they span.
    pub(super) fn undecided(&self) -> impl Iterator<Item = (&Key, (Time, Time))> {
        self.shards
            .iter()
            .flat_map(Shard::partitions)
            .filter_map(|(key, partition)| Some((key, partition.undecided()?)))
    }

    fn undecided_of(&self, key: &[u8]) -> Option<(Time, Time)> {
        let hash = self.hasher.hash_one(key);
        self.shards[parcel::shard_of(hash, self.shards.len())].partition(hash, key)?.undecided()
    }

    /// Takes rows in order, and returns the stamped matches that are now decided, by their first rows.
    pub fn push(&mut self, batches: &[RecordBatch], mut frontier: Frontier) -> Result<Option<RecordBatch>> {
        let (first_ordinal, mut slices) = (self.rows_in, Vec::new());
        for slice in slices_of(batches, PACK_ROWS) {
            let ordinal = self.rows_in;
            self.rows_in += slice.num_rows() as u64;
            slices.push((slice, ordinal));
        }
        let is_large =
            (self.rows_in - first_ordinal) as usize >= PARALLEL_ROWS || frontier.ended && self.memory.size() > 1 << 20;
        let grain = if is_large { 1 } else { usize::MAX };

        let (plan, hasher, shard_count) = (&*self.plan, &self.hasher, self.shards.len());
        let packing =
            slices.par_iter().with_min_len(grain).map(|(batch, ordinal)| parcel::pack(plan, batch, *ordinal, hasher));
        let packed: Vec<_> = packing.collect::<Result<_>>()?;
        if plan.time_column.is_some() {
            self.latest = packed.iter().map(|parcel| parcel.latest).fold(self.latest, Time::max);
            frontier.horizon = frontier.horizon.max(self.latest);
        }
        let limits = &self.limits;
        let searching =
            self.shards.par_iter_mut().enumerate().with_min_len(grain).with_max_len(1).map(|(index, shard)| {
                packed.iter().for_each(|parcel| shard.append(plan, parcel, index, shard_count));
                shard.search(plan, frontier, limits)
            });
        let outputs: Vec<_> = searching.collect::<Result<_>>()?;
        self.account_for_memory()?;
        let rows = (self.rows_in - first_ordinal) as usize;
        self.appetite = appetite_after(rows, outputs.iter().flatten(), &self.limits).unwrap_or(self.appetite);
        by_first_row(&outputs.iter().flatten().collect::<Vec<_>>(), self.plan.outputs.len())
    }

    fn account_for_memory(&mut self) -> Result<()> {
        self.memory.try_resize(self.shards.iter().map(Shard::bytes).sum()).map_err(|_| {
            let suspects = self.shards.iter().filter_map(|shard| shard.blame_largest(&self.plan, Limits::exceeded()));
            suspects.max_by_key(|(bytes, _)| *bytes).map_or_else(Limits::exceeded, |(_, error)| error)
        })
    }
}

pub(crate) fn slices_of(batches: &[RecordBatch], rows: usize) -> impl Iterator<Item = RecordBatch> {
    batches.iter().flat_map(move |batch| {
        (0..batch.num_rows()).step_by(rows).map(move |start| batch.slice(start, rows.min(batch.num_rows() - start)))
    })
}

/// How many rows to take next, if there were any to go by.
fn appetite_after<'a>(rows: usize, outputs: impl Iterator<Item = &'a RecordBatch>, limits: &Limits) -> Option<usize> {
    let bytes_per_row = outputs.map(bytes_of).sum::<usize>().checked_div(rows)?;
    Some((limits.memory / 8 / (bytes_per_row + 1)).clamp(1, ROUND_ROWS))
}

/// One batch, in an order that does not depend on the shards.
fn by_first_row(batches: &[&RecordBatch], width: usize) -> Result<Option<RecordBatch>> {
    let mut order = Vec::with_capacity(batches.iter().map(|batch| batch.num_rows()).sum());
    for (index, batch) in (0_u32..).zip(batches) {
        order.extend((0_u32..).zip(Stamps::of(batch, width).ordinal).map(|(row, &ordinal)| (ordinal, index, row)));
    }
    match batches {
        [] => return Ok(None),
        [only] if order.is_sorted() => return Ok(Some(RecordBatch::clone(only))),
        _ if order.len() >= PARALLEL_ROWS => order.par_sort_unstable(),
        _ => order.sort_unstable(),
    }
    let order: Vec<_> = order.into_iter().map(|(_, index, row)| (index as usize, row as usize)).collect();
    Ok(Some(interleave_record_batch(batches, &order)?))
}
