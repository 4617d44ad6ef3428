//! Packs a batch into rows, grouped by shard and by key.
//!
//! The grouping is done while the batch is in cache. A shard then reads its rows in sequence, and finds and
//! extends each partition once for all of its rows in the batch.

use std::hash::BuildHasher;
use std::ops::Range;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::take;

use super::plan::MatchPlan;
use crate::error::Result;
use crate::keys::is_same;
use crate::operator::expression::batch_of;
use crate::pattern::Tape;
use crate::time::{self, DAWN, END, Time};

const SHARD_BITS: u32 = 8;
pub(super) const MAX_SHARDS: usize = 1 << SHARD_BITS;

pub(super) struct Parcel {
    pub tape: Tape,
    /// In order of shard. A key may have several.
    runs: Vec<Run>,
    key_bytes: Vec<u8>,
    /// The time of the last row that has one.
    pub latest: Time,
}

/// Rows of the tape that have one key.
struct Run {
    hash: u64,
    key: Range<usize>,
    rows: Range<u64>,
}

impl Parcel {
    /// The hash, the key and the rows of each run of one shard.
    pub fn runs(&self, shard: usize, shards: usize) -> impl Iterator<Item = (u64, &[u8], Range<u64>)> {
        let first_of = |shard| self.runs.partition_point(|run| shard_of(run.hash, shards) < shard);
        self.runs[first_of(shard)..first_of(shard + 1)]
            .iter()
            .map(|run| (run.hash, &self.key_bytes[run.key.clone()], run.rows.clone()))
    }
}

/// The middle of the hash, since a shard's table uses both ends.
fn bucket_of(hash: u64, bits: u32) -> usize {
    (hash << 16 >> (u64::BITS - bits)) as usize
}

pub(super) fn shard_of(hash: u64, shards: usize) -> usize {
    (bucket_of(hash, SHARD_BITS) * shards) >> SHARD_BITS
}

/// A counting sort by bucket, which keeps the order of each key's rows. Few keys share a bucket.
fn by_bucket(hashes: &[u64]) -> Vec<u32> {
    let bits = hashes.len().next_power_of_two().ilog2().max(SHARD_BITS);
    let (mut places, mut order) = (vec![0_u32; 1 << bits], vec![0; hashes.len()]);
    hashes.iter().for_each(|&hash| places[bucket_of(hash, bits)] += 1);
    places.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
    for (row, &hash) in (0..).zip(hashes) {
        let place = &mut places[bucket_of(hash, bits)];
        order[*place as usize] = row;
        *place += 1;
    }
    order
}

/// `ordinal` is that of the batch's first row.
pub(super) fn pack(plan: &MatchPlan, batch: &RecordBatch, ordinal: u64, hasher: &impl BuildHasher) -> Result<Parcel> {
    let batch = plan.conform(batch)?;
    let encoded = plan.keys_of(&batch)?;
    let keys = encoded.all(batch.num_rows());
    let hashes: Vec<u64> = keys.iter().map(|key| hasher.hash_one(key)).collect();
    let (order, mut runs, mut key_bytes) = (by_bucket(&hashes), Vec::new(), Vec::new());
    let is_one_key =
        |&a: &u32, &b: &u32| hashes[a as usize] == hashes[b as usize] && is_same(keys[a as usize], keys[b as usize]);
    order.chunk_by(is_one_key).fold(0, |start, rows| {
        let (key_start, end) = (key_bytes.len(), start + rows.len() as u64);
        key_bytes.extend_from_slice(keys[rows[0] as usize]);
        runs.push(Run { hash: hashes[rows[0] as usize], key: key_start..key_bytes.len(), rows: start..end });
        end
    });

    let times = plan.time_column.map(|column| time::times(batch.column(column))).transpose()?;
    let latest = times.iter().flatten().rfind(|&&time| time != END).copied().unwrap_or(DAWN);
    let times: Option<Vec<_>> = times.map(|times| order.iter().map(|&row| times[row as usize]).collect());
    let ordinals = order.iter().map(|&row| ordinal + u64::from(row));
    let blank = Tape::blank(&plan.engines.clause.layout, order.len(), ordinals, times.as_deref());
    let order = UInt32Array::from(order);
    Ok(Parcel {
        tape: fill(plan, blank, |column| Ok(take(batch.column(column), &order, None)?))?,
        runs,
        key_bytes,
        latest,
    })
}

/// Gives a blank tape the values of the input columns, and the flags of the terms that are evaluated on arrival.
pub(super) fn fill(plan: &MatchPlan, mut tape: Tape, input: impl Fn(usize) -> Result<ArrayRef>) -> Result<Tape> {
    let (layout, count) = (&plan.engines.clause.layout, tape.end() as usize);
    for (index, (column, codec)) in plan.stored.iter().enumerate() {
        codec.fill(&mut tape, layout.cell(index), &input(*column)?)?;
    }
    let early = &plan.on_arrival;
    if !early.terms.is_empty() {
        let read = batch_of(
            &early.schema,
            early.reads.iter().map(|(column, _)| input(*column)).collect::<Result<Vec<_>>>()?,
            count,
        )?;
        let mut toggles = Toggles::new(count);
        early
            .terms
            .iter()
            .try_for_each(|(flag, term)| term.test(&read).map(|passed| toggles.reject(*flag, &passed)))?;
        tape.flags_mut(0..count as u64).zip(toggles.rejected).for_each(|(flags, rejected)| *flags &= !rejected);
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
        Self { rejected: vec![0; rows], is_unsure: false }
    }

    pub fn reject(&mut self, flag: u64, passed: &BooleanArray) {
        for (rejected, bits) in self.rejected.chunks_mut(64).zip(passed.values().bit_chunks().iter_padded()) {
            for (bit, rejected) in rejected.iter_mut().enumerate() {
                *rejected |= flag & (bits >> bit & 1).wrapping_sub(1);
            }
        }
    }
}
