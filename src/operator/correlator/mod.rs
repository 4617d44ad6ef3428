//! The `JOIN … RECENCY` operator: pairs each left match with the right matches that came before it.
//!
//! A right match can pair only if it was decided before the left one ended. So a left match is ready
//! as soon as the right side's watermark reaches its end, and its pairs never change afterwards.

mod pairing;
mod plan;
mod precedents;

use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::{filter_record_batch, not};
use datafusion::execution::memory_pool::MemoryReservation;
use rayon::prelude::*;

use super::snapshot::{PIECE_ROWS, Piece, Restore, Save, misfit};
use super::stamps::Stamps;
use super::{Load, Resources};
use crate::error::{Code, Error, Result};
use crate::pattern::Limits;
use crate::store::Batch;
use crate::time::{END, Time};
use pairing::{Pairing, keys_of};
pub(crate) use plan::{CorrelationPlan, CorrelationSpec, Grouping};
use precedents::Precedents;

/// Left matches are paired in slices of this many, which is also the unit of parallel work.
const SLICE_ROWS: usize = 1_024;

pub(crate) struct Correlator {
    plan: Arc<CorrelationPlan>,
    precedents: Precedents,
    /// Left matches that wait for the right side.
    waiting: Vec<RecordBatch>,
    paired: i64,
    /// How many precedents to allow before looking for some to drop.
    sweep_at: u64,
    limits: Limits,
    memory: MemoryReservation,
}

impl Correlator {
    pub fn new(plan: Arc<CorrelationPlan>, resources: &Resources) -> Result<Self> {
        let (precedents, memory) = (Precedents::new(&plan.right_fields)?, resources.reserve("correlation"));
        Ok(Self { plan, precedents, waiting: Vec::new(), paired: 0, sweep_at: 0, limits: resources.limits(), memory })
    }

    pub(super) fn add_to(&self, load: &mut Load) {
        load.bytes += self.memory.size();
        load.held_rows += self.waiting.iter().map(RecordBatch::num_rows).sum::<usize>();
    }

    pub(super) fn save(&self, save: Save<'_>) -> Result<()> {
        self.precedents
            .batches(&self.plan.right_fields, PIECE_ROWS)
            .try_for_each(|rows| save(Piece::Precedents(Batch(rows?))))?;
        save(Piece::Correlator { waiting: self.waiting.iter().cloned().map(Batch).collect(), paired: self.paired })
    }

    pub(super) fn restore(&mut self, next: Restore<'_>) -> Result<()> {
        loop {
            match next()? {
                Piece::Precedents(Batch(rows)) => self.push_right(&rows)?,
                Piece::Correlator { waiting, paired } => {
                    (self.waiting, self.paired) = (waiting.into_iter().map(|Batch(rows)| rows).collect(), paired);
                    return self.account_for_memory();
                }
                _ => return Err(misfit()),
            }
        }
    }

    pub fn push_right(&mut self, batch: &RecordBatch) -> Result<()> {
        let (keys, has_key) = keys_of(&self.plan, &self.plan.right_keys, batch)?;
        self.precedents.add(batch, &keys, has_key)?;
        self.account_for_memory()
    }

    /// Returns the stamped output of every left match that ends at or before `right_watermark`.
    pub fn push_left(&mut self, batches: Vec<RecordBatch>, right_watermark: Time) -> Result<Vec<RecordBatch>> {
        let mut slices = Vec::new();
        for batch in std::mem::take(&mut self.waiting).into_iter().chain(batches) {
            let ends = Stamps::of(&batch, self.plan.left_width).end;
            let is_ready: BooleanArray = ends.iter().map(|&end| end <= right_watermark || end == END).collect();
            let (ready, waiting) =
                (filter_record_batch(&batch, &is_ready)?, filter_record_batch(&batch, &not(&is_ready)?)?);
            self.waiting.extend((waiting.num_rows() > 0).then_some(waiting));
            for start in (0..ready.num_rows()).step_by(SLICE_ROWS) {
                let slice = ready.slice(start, SLICE_ROWS.min(ready.num_rows() - start));
                let first_number = self.paired;
                self.paired += slice.num_rows() as i64;
                slices.push((slice, first_number));
            }
        }
        self.account_for_memory()?;
        let held = self.memory.new_empty();
        let (plan, precedents, limits) = (&*self.plan, &self.precedents, &self.limits);
        let outputs = slices.par_iter().map(|(left, first_number)| {
            let mut outputs = Vec::new();
            Pairing { plan, precedents, left, first_number: *first_number }.run(|block| {
                held.try_grow(block.get_array_memory_size()).map_err(|_| out_of_memory())?;
                outputs.extend((block.num_rows() > 0).then_some(block));
                limits.interrupt.check()
            })?;
            Ok(outputs)
        });
        Ok(outputs.collect::<Result<Vec<_>>>()?.concat())
    }

    /// When the earliest of the waiting left matches was decided.
    pub(super) fn waiting_since(&self) -> Time {
        self.waiting
            .iter()
            .flat_map(|batch| Stamps::of(batch, self.plan.left_width).decided)
            .copied()
            .min()
            .unwrap_or(END)
    }

    /// Now and then, drops the precedents that no left match can pair with any more. A left match that
    /// is still to come ends at or after `left_watermark`, or within one of the spans of `undecided`.
    pub(super) fn sweep(&mut self, left_watermark: Time, undecided: impl FnOnce() -> Vec<(Time, Time)>) -> Result<()> {
        const FEW: u64 = 4_096;
        if self.precedents.len() < self.sweep_at.max(FEW) {
            return Ok(());
        }
        let mut ends = undecided();
        ends.extend(
            self.waiting.iter().flat_map(|batch| Stamps::of(batch, self.plan.left_width).end).map(|&end| (end, end)),
        );
        ends.push((left_watermark, END));
        ends.sort_unstable();
        for index in 1..ends.len() {
            ends[index].1 = ends[index].1.max(ends[index - 1].1);
        }
        self.precedents.retain(|past| {
            let in_reach =
                ends.partition_point(|(earliest, _)| *earliest <= past.start.saturating_add(self.plan.recency));
            in_reach > 0 && past.decided < ends[in_reach - 1].1
        });
        self.sweep_at = 2 * self.precedents.len() + ends.len() as u64;
        self.account_for_memory()
    }

    fn account_for_memory(&mut self) -> Result<()> {
        let waiting: usize = self.waiting.iter().map(RecordBatch::get_array_memory_size).sum();
        self.memory.try_resize(self.precedents.bytes() + waiting).map_err(|_| out_of_memory())
    }
}

fn out_of_memory() -> Error {
    Code::OutOfMemory
        .error("the correlation needs more memory than --memory-limit allows")
        .with_hint("Shorten the RECENCY, GROUP BY the left side, make the patterns rarer, or raise the limit.")
}
