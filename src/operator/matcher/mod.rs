//! The `MATCH_RECOGNIZE` operator.
//!
//! Rows come in `ORDER BY` order with their keys mixed, and are never sorted by key. Each push runs
//! in two parallel steps: batches are packed into rows and routed by the hash of their keys, and then
//! each shard appends its rows to its partitions and searches those.

mod alarms;
mod columns;
mod exact;
mod foreign;
mod gate;
mod grouping;
mod lower;
mod paged;
mod parcel;
mod plan;
mod ranges;
mod shard;
mod snapshot;
mod spec;

use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};
use arrow::datatypes::Int64Type;
use datafusion::execution::memory_pool::MemoryReservation;
use parking_lot::Mutex;
use rayon::prelude::*;

use super::RowErrors;
use super::{Load, Resources};
use crate::error::Result;
use crate::kernels::counting_sort::rising_order;
use crate::kernels::keys::Key;
use crate::kernels::parallel::grain;
use crate::pattern::{AcceptedRows, Frontier, Limits};
use crate::store::bytes_of;
use crate::types::time::{MIN_TIME, Time};
pub(super) use gate::Unsettled;
pub(crate) use gate::Wanted;
use parcel::Parcel;
pub(crate) use plan::{MatchPlan, Purpose};
pub(super) use ranges::RangeMatcher;
use shard::{Round, Shard, Workspace};
pub(crate) use spec::{MatchSpec, Slot, Source};

/// Keys are skewed, so there are more shards than threads.
const SHARDS_PER_THREAD: usize = 8;
/// With more partitions than this, a shard's would not stay in cache while it is searched.
const SHARD_PARTITIONS: usize = 1_024;
const MAX_SHARDS: usize = 512;
/// A round has at least so many rows, and enough to give each partition several.
const ROUND_ROWS: usize = 262_144;
const ROUND_BYTES: usize = 48 << 20;
const ROWS_PER_PARTITION: usize = 16;
const FIRST_ROUND_ROWS: usize = 8_192;
/// Rows are grouped by key in slices of this many, so sources do best to give batches as large.
pub(crate) const PACK_ROWS: usize = 32_768;
const PARALLEL_ROWS: usize = 16_384;

pub(crate) struct Matcher {
    plan: Arc<MatchPlan>,
    /// A power of two of them. They are split as the work grows.
    shards: Vec<Shard>,
    hasher: foldhash::fast::RandomState,
    /// The rows that have come since the last search.
    parcels: Vec<Parcel>,
    /// Those that no thread is using.
    workspaces: Mutex<Vec<Workspace>>,
    tallies: bool,
    limits: Limits,
    errors: RowErrors,
    memory: MemoryReservation,
    rows_in: u64,
    /// The time of the last row that has one.
    latest: Time,
    appetite: usize,
}

impl Matcher {
    pub fn new(plan: Arc<MatchPlan>, resources: &Resources) -> Self {
        let hasher = Default::default();
        Self {
            plan,
            shards: vec![Shard::new(&hasher)],
            hasher,
            parcels: Vec::new(),
            workspaces: Mutex::default(),
            tallies: false,
            limits: resources.limits(),
            errors: resources.errors.clone(),
            memory: resources.reserve("MATCH_RECOGNIZE"),
            rows_in: 0,
            latest: MIN_TIME,
            appetite: FIRST_ROUND_ROWS,
        }
    }

    /// Has it count the rows that each variable accepts, which costs some speed.
    pub fn with_tally(self, tallies: bool) -> Self {
        Self { tallies, ..self }
    }

    /// By variable.
    pub fn accepted_rows(&self) -> Vec<usize> {
        let workspaces = self.workspaces.lock();
        let count = |variable| AcceptedRows::count(workspaces.iter().filter_map(|used| used.tally.as_ref()), variable);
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

    fn shard_of(&self, key: &[u8]) -> usize {
        grouping::share_of(self.hasher.hash_one(key), self.shards.len())
    }

    fn undecided_of(&self, key: &[u8]) -> Option<(Time, Time)> {
        self.shards[self.shard_of(key)].partition(key)?.undecided()
    }

    fn partition_count(&self) -> usize {
        self.shards.iter().map(Shard::len).sum()
    }

    /// Takes rows in order, and returns the stamped matches that are now decided, by their first rows.
    pub fn push(&mut self, batches: &[RecordBatch], frontier: Frontier) -> Result<Option<RecordBatch>> {
        self.run_round(batches, frontier, frontier.ended)
    }

    /// How many rows to give [`Self::gather`].
    pub fn mouthful(&self) -> usize {
        self.appetite.saturating_sub(self.gathered_rows()).clamp(1, ROUND_ROWS)
    }

    /// Takes rows in order, for the next push to search, and says whether there are enough for that. Packed rows take
    /// less room than their batches, and those are still in cache.
    pub fn gather(&mut self, batches: &[RecordBatch]) -> Result<bool> {
        let (first_ordinal, mut slices) = (self.rows_in, Vec::new());
        for slice in slices_of(batches, PACK_ROWS) {
            let ordinal = self.rows_in;
            self.rows_in += slice.num_rows() as u64;
            slices.push((slice, ordinal));
        }
        let is_large = self.rows_in - first_ordinal >= PARALLEL_ROWS as u64;
        self.split_shards(is_large);
        let (plan, hasher, shards) = (&*self.plan, &self.hasher, self.shards.len());
        let packing = slices.par_iter().with_min_len(grain(is_large)).with_max_len(1);
        let packing = packing.map(|(batch, ordinal)| parcel::pack(plan, batch, *ordinal, hasher, shards));
        self.parcels.append(&mut packing.collect::<Result<_>>()?);
        let bytes: usize = self.parcels.iter().map(|parcel| parcel.tape.bytes()).sum();
        Ok(self.gathered_rows() >= self.appetite || bytes >= ROUND_BYTES.min(self.limits.memory / 8))
    }

    fn gathered_rows(&self) -> usize {
        self.parcels.iter().map(|parcel| parcel.tape.end() as usize).sum()
    }

    fn run_round(
        &mut self,
        batches: &[RecordBatch],
        mut frontier: Frontier,
        wakes_all: bool,
    ) -> Result<Option<RecordBatch>> {
        self.gather(batches)?;
        let (rows, woken) = (self.gathered_rows(), if wakes_all { self.partition_count() } else { 0 });
        let is_large = rows + woken >= PARALLEL_ROWS;
        self.split_shards(is_large);
        let (plan, parcels) = (&*self.plan, std::mem::take(&mut self.parcels));
        if plan.time_column.is_some() {
            self.latest = parcels.iter().map(|parcel| parcel.latest).fold(self.latest, Time::max);
            frontier.horizon = frontier.horizon.max(self.latest);
        }
        let (round, spare, tallies) = (
            Round { plan, parcels: &parcels, frontier, limits: &self.limits, errors: &self.errors, wakes_all },
            &self.workspaces,
            self.tallies,
        );
        let searching = self.shards.par_iter_mut().enumerate().with_min_len(grain(is_large)).with_max_len(1).map(
            |(index, shard)| {
                let mut workspace = spare.lock().pop().unwrap_or_else(|| Workspace::new(tallies));
                let matches = shard.search(&round, index, &mut workspace);
                spare.lock().push(workspace);
                matches
            },
        );
        let outputs: Vec<_> = searching.filter_map(Result::transpose).collect::<Result<_>>()?;
        drop(parcels);
        self.account_for_memory()?;
        let most = ROUND_ROWS.max(ROWS_PER_PARTITION * self.partition_count());
        self.appetite = appetite_after(rows, outputs.iter(), &self.limits, most).unwrap_or(self.appetite);
        by_first_row(&outputs, self.plan.outputs.len())
    }

    /// A query that gets a few rows at a time keeps one shard, since each has a cost in every round.
    fn split_shards(&mut self, is_parallel: bool) {
        let for_threads = if is_parallel { SHARDS_PER_THREAD * rayon::current_num_threads() } else { 1 };
        let wanted = for_threads.max(self.partition_count() / SHARD_PARTITIONS).next_power_of_two().min(MAX_SHARDS);
        if wanted > self.shards.len() && self.parcels.is_empty() && !self.plan.spec.partition_by.is_empty() {
            let parts = wanted / self.shards.len();
            self.shards =
                self.shards.par_iter_mut().flat_map_iter(|shard| shard.split(&self.plan, parts, wanted)).collect();
        }
    }

    fn account_for_memory(&mut self) -> Result<()> {
        let counted = self.workspaces.get_mut().iter().filter_map(|used| used.tally.as_ref());
        let shared = self.plan.bytes() + counted.map(AcceptedRows::bytes).sum::<usize>();
        self.memory.try_resize(shared + self.shards.iter().map(Shard::bytes).sum::<usize>()).map_err(|_| {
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
fn appetite_after<'a>(
    rows: usize,
    outputs: impl Iterator<Item = &'a RecordBatch>,
    limits: &Limits,
    most: usize,
) -> Option<usize> {
    let bytes_per_row = outputs.map(bytes_of).sum::<usize>().checked_div(rows)?;
    Some((limits.memory / 8 / (bytes_per_row + 1)).clamp(1, most))
}

/// One batch, in an order that does not depend on the shards. The ordinals follow the first `width` columns.
fn by_first_row(batches: &[RecordBatch], width: usize) -> Result<Option<RecordBatch>> {
    let Some(first) = batches.first() else { return Ok(None) };
    let all = concat_batches(first.schema_ref(), batches)?;
    let ordinals = all.column(width).as_primitive::<Int64Type>().values();
    match ordinals.is_sorted() {
        true => Ok(Some(all)),
        false => Ok(Some(take_record_batch(&all, &UInt32Array::from(rising_order(ordinals)))?)),
    }
}
