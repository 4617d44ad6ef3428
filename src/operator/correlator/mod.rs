//! The `JOIN … RECENCY` operator: pairs each left match with the right matches that came before it.
//!
//! A right match can pair only if it was decided before the left one ended. So a left match is ready
//! as soon as the right side's watermark reaches its end, and its pairs never change afterwards.
//!
//! The right matches, or *precedents*, are either all pushed, or fetched by a [`Prober`] for the left matches that
//! are ready. Either side's matches also say which attempts of the other side are worth making.

mod cache;
mod choice;
mod packed;
mod pairing;
mod plan;
mod precedents;
mod prober;

use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::{filter_record_batch, not};
use arrow::datatypes::Schema;
use datafusion::execution::memory_pool::MemoryReservation;
use rayon::prelude::*;

use super::matcher::slices_of;
use super::snapshot::{PIECE_ROWS, Piece, Restore, Save, misfit};
use super::spans::{KeySpans, Span};
use super::stamps::{Stamps, stamped};
use super::{Load, Resources, out_of_memory};
use crate::error::{Error, Result};
use crate::kernels::parallel::grain;
use crate::pattern::Limits;
use crate::store::{Batch, History};
use crate::types::time::{END, Time};
pub(crate) use cache::{PatternIdentity, ResultCache};
pub(crate) use choice::{Choice, Obstacles, Survey};
use pairing::Pairing;
pub(crate) use plan::{CorrelationPlan, CorrelationSpec, Grouping, LEFT, PartitionKey, RIGHT};
use precedents::Precedents;
pub(crate) use prober::{ProbeCounts, ProbePlan, Prober};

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
    /// What the last probe added to them.
    fetched_bytes: usize,
    limits: Limits,
    errors: super::RowErrors,
    memory: MemoryReservation,
}

impl Correlator {
    pub fn new(plan: Arc<CorrelationPlan>, resources: &Resources) -> Result<Self> {
        let (precedents, memory) = (Precedents::new(&plan.right_fields)?, resources.reserve("correlation"));
        Ok(Self {
            plan,
            precedents,
            waiting: Vec::new(),
            paired: 0,
            sweep_at: 0,
            fetched_bytes: 0,
            errors: resources.errors.clone(),
            limits: resources.limits(),
            memory,
        })
    }

    /// Keeps the numbers of its left matches apart from those of the other workers.
    pub fn on_worker(self, worker: usize) -> Self {
        Self { paired: (worker as i64) << 48, ..self }
    }

    pub(super) fn plan(&self) -> &Arc<CorrelationPlan> {
        &self.plan
    }

    pub(super) fn add_to(&self, load: &mut Load) {
        load.bytes += self.memory.size();
        load.held_rows += self.waiting.iter().map(RecordBatch::num_rows).sum::<usize>();
    }

    /// Leaves out the precedents that start at or after `until`.
    pub(super) fn save(&self, until: Time, save: Save<'_>) -> Result<()> {
        self.precedents.batches(until, PIECE_ROWS).try_for_each(|rows| save(Piece::Precedents(Batch(rows?))))?;
        save(Piece::Correlator { waiting: self.waiting.iter().cloned().map(Batch).collect(), paired: self.paired })
    }

    pub(super) fn restore(&mut self, next: Restore<'_>) -> Result<()> {
        let [left, right] =
            [&self.plan.left_fields, &self.plan.right_fields].map(|own| stamped(&Schema::new(own.clone())));
        loop {
            match next.read()? {
                Piece::Precedents(Batch(rows)) => self.push_right(&next.rows(rows, &right)?)?,
                Piece::Correlator { waiting, paired } => {
                    let waiting = waiting.into_iter().map(|Batch(rows)| next.rows(rows, &left));
                    (self.waiting, self.paired) = (waiting.collect::<Result<_>>()?, paired);
                    return self.account_for_memory(0);
                }
                _ => return Err(misfit()),
            }
        }
    }

    pub fn push_right(&mut self, batch: &RecordBatch) -> Result<()> {
        self.precedents.add(batch, &self.plan.keys[RIGHT].of(batch)?)?;
        self.account_for_memory(0)
    }

    /// Fetches the precedents that start in `wanted`, at or after `floor`.
    pub fn probe(&mut self, prober: &mut Prober, history: &History, wanted: &KeySpans, floor: Time) -> Result<()> {
        let before = self.precedents.bytes();
        if !wanted.is_empty() {
            prober.probe(history, wanted, floor)?.iter().try_for_each(|batch| self.push_right(batch))?;
        }
        self.fetched_bytes = self.precedents.bytes() - before;
        self.account_for_memory(prober.bytes())
    }

    /// How many left rows or matches to probe for next, if the last probe was for any: it was for `last`.
    pub fn next_round(&self, last: usize) -> Option<usize> {
        const FEWEST: usize = 1_024;
        // A probe holds several copies of what it finds.
        (last > 0).then(|| ((self.limits.memory / 8).saturating_mul(last) / (self.fetched_bytes + 1)).max(FEWEST))
    }

    /// Drops the precedents that start from `floor` up to `until`. `prober` can fetch them again.
    pub fn forget(&mut self, prober: &mut Prober, floor: Time, until: Time) -> Result<()> {
        prober.forget_before(until);
        self.precedents.retain(|past| !(floor..until).contains(&past.start));
        self.sweep_at = 2 * (self.precedents.len() + prober.keys());
        self.account_for_memory(prober.bytes())
    }

    /// Whether so much has been added since precedents were last dropped that it is worth looking for more.
    pub fn is_due_to_sweep(&self, prober: Option<&Prober>) -> bool {
        const FEW: u64 = 4_096;
        self.precedents.len() + prober.map_or(0, Prober::keys) >= self.sweep_at.max(FEW)
    }

    /// The starts, by the other side's key, of the matches that could pair with these of `side`.
    pub fn wanted_by(&self, side: usize, batches: &[RecordBatch]) -> Result<KeySpans> {
        let (plan, recency) = (&self.plan, self.plan.recency);
        let keys = plan.other_keys[side].as_ref().ok_or_else(|| Error::internal("a lazy side has no key"))?;
        let width = [plan.left_width, plan.right_fields.len()][side];
        let wanted_by = |batch: &RecordBatch| {
            let (stamps, keys, mut wanted) = (Stamps::of(batch, width), keys.of(batch)?, KeySpans::default());
            for (row, key) in (0..batch.num_rows()).filter_map(|row| Some((row, keys.get(row)?))) {
                let (start, end) = (stamps.start[row], stamps.end[row]);
                let starts = match side {
                    LEFT if end != END && end.saturating_sub(recency) < start => end.saturating_sub(recency)..end,
                    RIGHT if stamps.decided[row] != END && start != END => {
                        start + 1..start.saturating_add(recency).saturating_add(1)
                    }
                    _ => continue,
                };
                wanted.add(key, Span::whole(starts));
            }
            Ok(wanted)
        };
        let slices: Vec<_> = slices_of(batches, 16 * SLICE_ROWS).collect();
        let is_large = slices.iter().map(RecordBatch::num_rows).sum::<usize>() > 16 * SLICE_ROWS;
        let parts = slices.par_iter().with_min_len(grain(is_large)).map(wanted_by);
        parts.try_reduce(KeySpans::default, |mut all, part| {
            all.merge(part);
            Ok(all)
        })
    }

    /// The starts of the left matches that could pair with a precedent.
    pub fn wanted_by_precedents(&self) -> Result<KeySpans> {
        self.precedents.batches(END, PIECE_ROWS).try_fold(KeySpans::default(), |mut all, batch| {
            all.merge(self.wanted_by(RIGHT, &[batch?])?);
            Ok(all)
        })
    }

    /// Of these left matches and those that wait, returns all that end at or before `right_watermark`.
    pub(super) fn take_ready(&mut self, batches: Vec<RecordBatch>, right_watermark: Time) -> Result<Vec<RecordBatch>> {
        let mut ready = Vec::new();
        for batch in std::mem::take(&mut self.waiting).into_iter().chain(batches) {
            let ends = Stamps::of(&batch, self.plan.left_width).end;
            let is_ready: BooleanArray = ends.iter().map(|&end| end <= right_watermark || end == END).collect();
            let waiting = filter_record_batch(&batch, &not(&is_ready)?)?;
            self.waiting.extend((waiting.num_rows() > 0).then_some(waiting));
            ready.push(filter_record_batch(&batch, &is_ready)?);
        }
        self.account_for_memory(0).map(|()| ready)
    }

    /// Returns the stamped output of left matches whose precedents are all there.
    pub fn pair(&mut self, batches: &[RecordBatch]) -> Result<Vec<RecordBatch>> {
        let mut slices = Vec::new();
        for slice in slices_of(batches, SLICE_ROWS) {
            let first_number = self.paired;
            self.paired += slice.num_rows() as i64;
            slices.push((slice, first_number));
        }
        let held = self.memory.new_empty();
        let (plan, precedents, limits, errors) = (&*self.plan, &self.precedents, &self.limits, &self.errors);
        let outputs = slices.par_iter().map(|(left, first_number)| {
            let mut outputs = Vec::new();
            Pairing { plan, precedents, left, first_number: *first_number, errors }.run(|block| {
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

    /// Of the precedents that start before `until`, drops those that no left match can pair with any more. A left
    /// match that is still to come ends at or after `left_watermark`, or within one of the spans of `undecided`.
    pub(super) fn sweep(
        &mut self,
        until: Time,
        left_watermark: Time,
        undecided: impl Iterator<Item = (Time, Time)>,
    ) -> Result<()> {
        let waiting = self.waiting.iter().flat_map(|batch| Stamps::of(batch, self.plan.left_width).end);
        let mut ends = Vec::from_iter(undecided.chain(waiting.map(|&end| (end, end))).chain([(left_watermark, END)]));
        ends.sort_unstable();
        for index in 1..ends.len() {
            ends[index].1 = ends[index].1.max(ends[index - 1].1);
        }
        self.precedents.retain(|past| {
            let in_reach =
                ends.partition_point(|(earliest, _)| *earliest <= past.start.saturating_add(self.plan.recency));
            past.start >= until || in_reach > 0 && past.decided < ends[in_reach - 1].1
        });
        self.sweep_at = 2 * self.precedents.len() + ends.len() as u64;
        self.account_for_memory(0)
    }

    fn account_for_memory(&mut self, more: usize) -> Result<()> {
        let waiting: usize = self.waiting.iter().map(RecordBatch::get_array_memory_size).sum();
        self.memory.try_resize(self.precedents.bytes() + waiting + more).map_err(|_| out_of_memory())
    }
}
