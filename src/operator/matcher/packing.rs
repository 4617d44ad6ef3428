//! Packs a batch into rows, in the order in which shards will read them.

use std::hash::BuildHasher;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::datatypes::Int64Type;

use super::grouping::Runs;
use super::plan::MatchPlan;
use crate::error::Result;
use crate::operator::expression::batch_of;
use crate::pattern::Tape;
use crate::types::time::{self, END, MIN_TIME, Time};

/// Rows are grouped by key in slices of this many, so sources do best to give batches as large.
pub(crate) const PACK_ROWS: usize = 32_768;
/// Fewer rows than this are not worth other threads.
pub(super) const PARALLEL_ROWS: usize = 16_384;
/// Keys are skewed, so there are more shards than threads.
pub(super) const SHARDS_PER_THREAD: usize = 8;

/// A batch as rows on a tape, in runs that each have one key.
pub(super) struct PackedBatch {
    pub tape: Tape,
    pub runs: Runs,
    /// The time of the last row that has one.
    pub latest: Time,
}

/// `ordinal` is that of the batch's first row.
pub(super) fn pack(
    plan: &MatchPlan,
    batch: &RecordBatch,
    ordinal: u64,
    hasher: &impl BuildHasher,
    shard_count: usize,
) -> Result<PackedBatch> {
    let batch = plan.conform(batch)?;
    let count = batch.num_rows();
    let (runs, order) = Runs::new(&plan.keys_of(&batch)?, count, hasher, shard_count);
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
