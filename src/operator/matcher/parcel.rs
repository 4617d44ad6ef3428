//! Packs a batch into rows, grouped by shard and by key.
//!
//! The grouping is done while the batch is in cache. A shard then finds and extends each partition once for all
//! of its rows in the batch.

use std::hash::BuildHasher;
use std::ops::Range;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};

use super::plan::MatchPlan;
use crate::counting::by_bucket;
use crate::error::Result;
use crate::keys::is_same;
use crate::operator::expression::batch_of;
use crate::pattern::Tape;
use crate::time::{self, DAWN, END, Time};

/// Rows are grouped by at most so many bits of their keys' hashes.
const BUCKET_BITS: u32 = 14;

pub(super) struct Parcel {
    pub tape: Tape,
    /// Where each run of rows with one key starts, and then where the last ends. A key may have several.
    runs: Vec<Run>,
    /// By shard, its first run, and then the number of runs.
    shards: Vec<usize>,
    key_bytes: Vec<u8>,
    /// The time of the last row that has one.
    pub latest: Time,
}

struct Run {
    key: usize,
    row: u32,
}

impl Parcel {
    /// Brings a shard's rows into the cache if their runs are short, since those are then read out of order.
    pub fn warm(&self, shard: usize) {
        let (first, end) = (self.shards[shard], self.shards[shard + 1]);
        let rows = u64::from(self.runs[first].row)..self.runs[end].row.into();
        if rows.end - rows.start < 4 * (end - first) as u64 {
            self.tape.warm(rows);
        }
    }

    /// The key and the rows of each run of one shard.
    pub fn runs(&self, shard: usize) -> impl Iterator<Item = (&[u8], Range<u32>)> {
        let runs = self.runs[self.shards[shard]..=self.shards[shard + 1]].array_windows();
        runs.map(|[run, next]| (&self.key_bytes[run.key..next.key], run.row..next.row))
    }
}

/// Which of a power of two of buckets or shards has a key. It is the middle of the hash, since a table uses both ends.
#[inline]
pub(super) fn share_of(hash: u64, shares: usize) -> usize {
    ((hash >> 24) as u32 as usize * shares) >> u32::BITS
}

/// `ordinal` is that of the batch's first row.
pub(super) fn pack(
    plan: &MatchPlan,
    batch: &RecordBatch,
    ordinal: u64,
    hasher: &impl BuildHasher,
    shard_count: usize,
) -> Result<Parcel> {
    let batch = plan.conform(batch)?;
    let (keys, count) = (plan.keys_of(&batch)?, batch.num_rows());
    let buckets = (2 * count).next_power_of_two().clamp(shard_count, 1 << BUCKET_BITS);
    let bucket_of_row = Vec::from_iter((0..count).map(|row| share_of(hasher.hash_one(keys.get(row)), buckets) as u16));
    let (order, ends) = by_bucket(buckets, bucket_of_row.iter().map(|&bucket| usize::from(bucket)).zip(0_u32..));

    let (mut runs, mut shards, mut key_bytes, mut row) = (Vec::new(), vec![0], Vec::new(), 0);
    for ends in ends.chunks(buckets / shard_count) {
        let end = ends[ends.len() - 1] as usize;
        while row < end {
            let key = keys.get(order[row] as usize);
            runs.push(Run { key: key_bytes.len(), row: row as u32 });
            key_bytes.extend_from_slice(key);
            row += 1 + order[row + 1..end].iter().take_while(|&&next| is_same(keys.get(next as usize), key)).count();
        }
        shards.push(runs.len());
    }
    runs.push(Run { key: key_bytes.len(), row: count as u32 });

    let times = plan.time_column.map(|column| time::times(batch.column(column))).transpose()?.unwrap_or_default();
    let latest = times.iter().rfind(|&&time| time != END).copied().unwrap_or(DAWN);
    let stamp = |row| (ordinal + row as u64, times.get(row).copied().unwrap_or(0));
    let tape = tape_of(plan, count, |column| Ok(batch.column(column).clone()), &order, stamp)?;
    Ok(Parcel { tape, runs, shards, key_bytes, latest })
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
    let (layout, early, mut toggles) = (&plan.engines.clause.layout, &plan.on_arrival, Toggles::new(0));
    if !early.terms.is_empty() {
        let columns = early.reads.iter().map(|(column, _)| input(*column)).collect::<Result<Vec<_>>>()?;
        let read = batch_of(&early.schema, columns, count)?;
        toggles = Toggles::new(count);
        early
            .terms
            .iter()
            .try_for_each(|(flag, term)| term.test(&read).map(|passed| toggles.reject(*flag, &passed)))?;
    }
    let rows = rows.iter().map(|&row| row as usize);
    let blanks = rows.clone().map(|row| (stamp(row).0, stamp(row).1, toggles.rejected.get(row).copied().unwrap_or(0)));
    let mut tape = Tape::blank(layout, blanks);
    for (index, (column, codec)) in plan.stored.iter().enumerate() {
        codec.fill(&mut tape, layout.cell(index), &input(*column)?, rows.clone())?;
    }
    Ok(tape)
}

/// The flags that terms take from each row of a batch.
pub(super) struct Toggles {
    pub rejected: Vec<u64>,
    pub is_unsure: bool,
}

impl Toggles {
    pub fn new(rows: usize) -> Self {
        Self { rejected: vec![0; rows.next_multiple_of(64)], is_unsure: false }
    }

    pub fn reject(&mut self, flag: u64, passed: &BooleanArray) {
        // What each four bits of `passed` take from four rows.
        let masks: [[u64; 4]; 16] =
            std::array::from_fn(|bits| std::array::from_fn(|row| if bits >> row & 1 == 0 { flag } else { 0 }));
        for (rejected, bits) in
            self.rejected.as_chunks_mut::<64>().0.iter_mut().zip(passed.values().bit_chunks().iter_padded())
        {
            for (quad, rejected) in rejected.as_chunks_mut::<4>().0.iter_mut().enumerate() {
                let mask = masks[(bits >> (4 * quad)) as usize % 16];
                *rejected = std::array::from_fn(|row| rejected[row] | mask[row]);
            }
        }
    }
}
