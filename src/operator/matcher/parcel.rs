//! Packs a batch into rows, and deals them out to the shards.

use std::hash::BuildHasher;

use arrow::array::{BooleanArray, RecordBatch};

use super::plan::MatchPlan;
use crate::error::Result;
use crate::operator::expression::batch_of;
use crate::pattern::Tape;
use crate::time::{self, DAWN, END, Time};

/// The rows of one batch for one shard. They are copied together while the batch is in cache: a shard
/// that picked its rows out later would miss the cache on each.
pub(super) struct Parcel {
    pub tape: Tape,
    /// For each row: the hash of its key, and where that ends in `key_bytes`.
    keys: Vec<(u64, usize)>,
    key_bytes: Vec<u8>,
}

impl Parcel {
    pub fn keys(&self) -> impl Iterator<Item = (u64, &[u8])> {
        self.keys
            .iter()
            .scan(0, |start, &(hash, end)| Some((hash, &self.key_bytes[std::mem::replace(start, end)..end])))
    }

    /// The time of the last row that has one.
    pub fn latest(&self) -> Time {
        (0..self.tape.end()).map(|row| self.tape.time(row)).rfind(|&time| time != END).unwrap_or(DAWN)
    }
}

/// Returns a parcel for each shard. `ordinal` is that of the batch's first row.
pub(super) fn pack(
    plan: &MatchPlan,
    batch: &RecordBatch,
    ordinal: u64,
    hasher: &impl BuildHasher,
    shards: usize,
) -> Result<Vec<Parcel>> {
    let (layout, count) = (&plan.engines.clause.layout, batch.num_rows());
    let batch = batch_of(&plan.spec.input, batch.columns().iter().cloned(), count)?;
    let times = plan.time_column.map(|column| time::times(batch.column(column))).transpose()?;
    let tape = fill(plan, &batch, Tape::blank(layout, count, ordinal.., times.as_deref()))?;
    let keys = plan.keys.encode(plan.spec.partition_by.iter().map(|&column| batch.column(column)))?;
    let hashes: Vec<u64> = (0..count).map(|row| hasher.hash_one(keys.get(row))).collect();
    let mut sizes = vec![0; shards];
    hashes.iter().for_each(|&hash| sizes[shard_of(hash, shards)] += 1);
    let parcel = |rows| Parcel {
        tape: Tape::with_room(layout, rows),
        keys: Vec::with_capacity(rows),
        key_bytes: Vec::with_capacity(12 * rows),
    };
    let mut parcels: Vec<_> = sizes.into_iter().map(parcel).collect();
    for (row, &hash) in hashes.iter().enumerate() {
        let parcel = &mut parcels[shard_of(hash, shards)];
        parcel.tape.push(layout, &tape, row as u64);
        parcel.key_bytes.extend_from_slice(keys.get(row));
        parcel.keys.push((hash, parcel.key_bytes.len()));
    }
    Ok(parcels)
}

/// By the middle of the hash, since a shard's table uses both ends.
pub(super) fn shard_of(hash: u64, shards: usize) -> usize {
    ((hash >> 32 & 0xFFFF) as usize * shards) >> 16
}

/// Gives a blank tape the values of `batch`, and the flags of the terms that are evaluated on arrival.
pub(super) fn fill(plan: &MatchPlan, batch: &RecordBatch, mut tape: Tape) -> Result<Tape> {
    let (layout, count) = (&plan.engines.clause.layout, batch.num_rows());
    for (index, (column, codec)) in plan.stored.iter().enumerate() {
        codec.fill(&mut tape, layout.cell(index), batch.column(*column))?;
    }
    let early = &plan.on_arrival;
    if !early.terms.is_empty() {
        let read = batch_of(&early.schema, early.reads.iter().map(|(column, _)| batch.column(*column).clone()), count)?;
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
