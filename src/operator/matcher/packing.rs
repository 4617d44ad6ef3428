//! Packs a batch into rows, in the order in which shards will read them: by shard and, if keys recur, by key.
//!
//! That is done while the batch is in cache. A shard then finds and extends a partition once for a run of its rows.

use std::array::from_fn;
use std::hash::BuildHasher;
use std::ops::Range;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::datatypes::Int64Type;

use super::plan::MatchPlan;
use crate::error::Result;
use crate::kernels::counting_sort::by_bucket;
use crate::kernels::keys::Keys;
use crate::operator::expression::batch_of;
use crate::operator::runtime::shard_of;
use crate::pattern::Tape;
use crate::types::time::{self, END, MIN_TIME, Time};

/// Rows are grouped by key in slices of this many, so sources do best to give batches as large.
pub(crate) const PACK_ROWS: usize = 32_768;
/// Fewer rows than this are not worth other threads.
pub(super) const PARALLEL_ROWS: usize = 16_384;
/// Keys are skewed, so there are more shards than threads.
pub(super) const SHARDS_PER_THREAD: usize = 8;
/// With fewer rows than this for each key, finding them costs more than it saves.
const LEAST_RUN: usize = 4;

/// A batch as rows on a tape, in runs that each have one key.
pub(super) struct PackedBatch {
    pub tape: Tape,
    pub runs: Runs,
    /// The time of the last row that has one.
    pub latest: Time,
}

/// `ordinal` is that of the batch's first row.
pub(super) fn pack(plan: &MatchPlan, batch: &RecordBatch, ordinal: u64, shard_count: usize) -> Result<PackedBatch> {
    let batch = plan.conform(batch)?;
    let count = batch.num_rows();
    let (runs, order) = Runs::new(&plan.keys_of(&batch)?, count, shard_count);
    let times = plan.time_column.map(|column| time::times(batch.column(column))).transpose()?.unwrap_or_default();
    let latest = times.iter().rfind(|&&time| time != END).copied().unwrap_or(MIN_TIME);
    let given = plan.spec.ordinals.map_or(&[][..], |column| batch.column(column).as_primitive::<Int64Type>().values());
    let ordinal_of = |row: usize| given.get(row).map_or(ordinal + row as u64, |&given| given as u64);
    let stamp = |row| (ordinal_of(row), times.get(row).copied().unwrap_or(0));
    let tape = tape_of(plan, count, |column| Ok(batch.column(column).clone()), &order, stamp)?;
    Ok(PackedBatch { tape, runs, latest })
}

/// A tape of some of the `count` rows of the input columns, with the flags of the terms that are evaluated on arrival.
/// `stamp` gives a row's ordinal and time.
pub(super) fn tape_of(
    plan: &MatchPlan,
    count: usize,
    input: impl Fn(usize) -> Result<ArrayRef>,
    rows: &[u32],
    stamp: impl Fn(usize) -> (u64, Time),
) -> Result<Tape> {
    let (layout, early, mut rejected) = (&plan.engines.clause.layout, &plan.on_arrival, Vec::new());
    if !early.terms.is_empty() {
        let columns = early.reads.iter().map(|(column, _)| input(*column)).collect::<Result<Vec<_>>>()?;
        let read = batch_of(&early.shape.schema, columns, count)?;
        rejected = vec![0; count.next_multiple_of(64)];
        for (flag, term) in &early.terms {
            reject(&mut rejected, *flag, &term.test(&read)?);
        }
    }
    let rows = rows.iter().map(|&row| row as usize);
    let blanks = rows.clone().map(|row| (stamp(row).0, stamp(row).1, rejected.get(row).copied().unwrap_or(0)));
    let mut tape = Tape::blank(layout, blanks);
    for (index, (column, codec)) in plan.stored.iter().enumerate() {
        codec.fill(&mut tape, layout.cell(index), &input(*column)?, rows.clone())?;
    }
    Ok(tape)
}

/// Adds `flag` to the flags that are `rejected` for each row that has not passed. Their number is a multiple of 64.
pub(super) fn reject(rejected: &mut [u64], flag: u64, passed: &BooleanArray) {
    // What each four bits of `passed` take from four rows.
    let masks: [[u64; 4]; 16] = from_fn(|bits| from_fn(|row| if bits >> row & 1 == 0 { flag } else { 0 }));
    for (rejected, bits) in rejected.as_chunks_mut::<64>().0.iter_mut().zip(passed.values().bit_chunks().iter_padded())
    {
        for (quad, rejected) in rejected.as_chunks_mut::<4>().0.iter_mut().enumerate() {
            let mask = masks[(bits >> (4 * quad)) as usize % 16];
            *rejected = from_fn(|row| rejected[row] | mask[row]);
        }
    }
}

/// The runs of rows that a batch has for each shard. All rows of a run have one key.
pub(super) struct Runs {
    /// By run.
    keys: Keys,
    /// Where each run ends. If there are none, each row is a run.
    ends: Vec<u32>,
    /// By shard, where its runs end.
    shard_ends: Vec<u32>,
}

impl Runs {
    /// Also returns the rows in their new order.
    fn new(keys: &Keys, rows: usize, shards: usize) -> (Self, Vec<u32>) {
        // Arrays are hashed and compared without a call or a branch.
        match keys {
            Keys::Fixed { bytes, width: 8 } => group(keys, &bytes.as_chunks::<8>().0[..rows], shards),
            Keys::Fixed { bytes, width: 16 } => group(keys, &bytes.as_chunks::<16>().0[..rows], shards),
            _ => group(keys, &Vec::from_iter((0..rows).map(|row| keys.get(row))), shards),
        }
    }

    /// The rows of one shard, if each is a run.
    pub fn single_rows(&self, shard: usize) -> Option<Range<u32>> {
        self.ends.is_empty().then(|| span(&self.shard_ends, shard))
    }

    /// The key and the rows of each run of one shard. Those of one key are in order.
    #[inline]
    pub fn of(&self, shard: usize) -> impl ExactSizeIterator<Item = (&[u8], Range<u32>)> {
        let rows = |run: u32| if self.ends.is_empty() { run..run + 1 } else { span(&self.ends, run as usize) };
        span(&self.shard_ends, shard).map(move |run| (self.keys.get(run as usize), rows(run)))
    }
}

#[inline]
fn span(ends: &[u32], index: usize) -> Range<u32> {
    index.checked_sub(1).map_or(0, |before| ends[before])..ends[index]
}

fn group<K: AsRef<[u8]> + Copy + Eq>(encoded: &Keys, keys: &[K], shards: usize) -> (Runs, Vec<u32>) {
    let by_shard = |shard_of: Vec<u16>| by_bucket(shards, shard_of.iter().map(|&shard| shard.into()).zip(0_u32..));
    let shard_of = |key: &K| shard_of(key.as_ref(), shards) as u16;
    let Some((distinct, id_of_row)) = number(keys) else {
        let (order, shard_ends) = by_shard(keys.iter().map(shard_of).collect());
        return (Runs { keys: encoded.take(&order), ends: Vec::new(), shard_ends }, order);
    };
    let (ids, shard_ends) = by_shard(distinct.iter().map(shard_of).collect());
    let mut run_of_id = vec![0_u16; ids.len()];
    (0..).zip(&ids).for_each(|(run, &id)| run_of_id[id as usize] = run);
    let runs = id_of_row.iter().map(|&id| usize::from(run_of_id[usize::from(id)]));
    let (order, ends) = by_bucket(ids.len(), runs.zip(0_u32..));
    let keys = encoded.take(&Vec::from_iter(ends.iter().map(|&end| order[end as usize - 1])));
    (Runs { keys, ends, shard_ends }, order)
}

/// The distinct keys, and which of them each row has, unless there are too many.
fn number<K: AsRef<[u8]> + Copy + Eq>(keys: &[K]) -> Option<(Vec<K>, Vec<u16>)> {
    const VACANT: u16 = u16::MAX;
    // The table is at most a quarter full, so nearly every key is in its first slot.
    let (mut slots, mut distinct) = (vec![VACANT; keys.len().next_power_of_two()], Vec::new());
    let (mut id_of_row, mask, hasher) = (vec![0; keys.len()], slots.len() - 1, foldhash::fast::RandomState::default());
    for (key, id) in keys.iter().zip(&mut id_of_row) {
        let mut slot = hasher.hash_one(key.as_ref()) as usize & mask;
        while distinct.get(usize::from(slots[slot])).is_some_and(|known| known != key) {
            slot = (slot + 1) & mask;
        }
        if slots[slot] == VACANT {
            if distinct.len() >= (keys.len() / LEAST_RUN).min(VACANT.into()) {
                return None;
            }
            slots[slot] = distinct.len() as u16;
            distinct.push(*key);
        }
        *id = slots[slot];
    }
    Some((distinct, id_of_row))
}
