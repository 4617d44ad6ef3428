//! Holds the precedents and the left matches that wait for them, and pairs those within budgets.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::{filter_record_batch, not};
use arrow::datatypes::Schema;
use rayon::prelude::*;

use super::pairing::Pairing;
use super::plan::{CorrelationPlan, LEFT, RIGHT};
use super::precedents::Precedents;
use super::prober::{ProbedSide, Prober};
use crate::error::{Error, Result};
use crate::kernels::budget::Budget;
use crate::kernels::parallel::grain;
use crate::operator::expression::batch_of;
use crate::operator::runtime::{
    Delta, Inbox, Output, Resources, RowErrors, Save, Section, Stats, known, mismatch, slices_of, too_large,
};
use crate::operator::spans::{KeySpans, Span};
use crate::operator::stamps::{Stamps, stamped};
use crate::store::bytes_of;
use crate::store::format::snapshot::{PRECEDENTS, WAITING};
use crate::types::time::{END, Time};

/// Left matches are paired in slices of this many, which is also the unit of parallel work.
const SLICE_ROWS: usize = 1_024;
/// How many left matches a probe is for, at first and at most. They are many, since the next probe decodes some of the
/// same blocks again.
const PROBE_ROWS: std::ops::RangeInclusive<usize> = 8_192..=262_144;

/// The part of a correlation that is the same under every strategy, once and live. All its batches are stamped matches.
pub(crate) struct Correlator {
    pub(super) plan: Arc<CorrelationPlan>,
    precedents: Precedents,
    /// Left matches that wait for the right side's watermark.
    waiting: Vec<RecordBatch>,
    /// Left matches that it has passed.
    ready: Inbox,
    /// Those whose precedents are at hand.
    slices: VecDeque<Slice>,
    /// How many left matches have been numbered.
    pub(super) paired: i64,
    /// Present if precedents are fetched, or may come to be.
    pub(super) prober: Option<Prober>,
    /// How many left matches the next probe is for.
    pub(super) probe_rows: usize,
    /// How many precedents to allow before looking for some to drop.
    sweep_at: u64,
    /// About how much one probe should fetch.
    probe_bytes: usize,
    errors: RowErrors,
}

/// Some left matches that are being paired.
struct Slice {
    /// Those that are left, and the number of the first.
    left: RecordBatch,
    first_number: i64,
    /// It waits for that of the earlier slices.
    output: Vec<RecordBatch>,
}

impl Correlator {
    /// With `probed`, it can fetch precedents from a stream.
    pub fn new(plan: Arc<CorrelationPlan>, probed: Option<ProbedSide>, resources: &Resources) -> Result<Self> {
        Ok(Self {
            precedents: Precedents::new(&plan.fields[RIGHT])?,
            prober: probed.map(|side| Prober::new(side, plan.spec.settings.uses_cache, resources)).transpose()?,
            plan,
            waiting: Vec::new(),
            ready: Inbox::default(),
            slices: VecDeque::new(),
            paired: 0,
            probe_rows: *PROBE_ROWS.start(),
            sweep_at: 0,
            probe_bytes: resources.limits().memory / 8,
            errors: resources.errors.clone(),
        })
    }

    /// Keeps the numbers of its left matches apart from those of the other workers.
    pub fn on_worker(self, worker: usize) -> Self {
        Self { paired: (worker as i64) << 48, ..self }
    }

    pub(super) fn add_to(&self, stats: &mut Stats) {
        let held = self.waiting.iter().chain(self.slices.iter().flat_map(|slice| &slice.output));
        stats.bytes += self.precedents.bytes() + held.map(bytes_of).sum::<usize>();
        stats.bytes += self.prober.as_ref().map_or(0, |prober| prober.given.bytes());
        stats.held_rows += self.waiting.iter().map(RecordBatch::num_rows).sum::<usize>();
    }

    /// Leaves out the precedents that start at or after `until`.
    pub(super) fn save(&self, until: Time, save: Save<'_>) -> Result<()> {
        self.precedents.batches(until).try_for_each(|rows| save(Section::new(PRECEDENTS).with_rows(rows?)))?;
        self.waiting.iter().try_for_each(|rows| save(Section::new(WAITING).with_rows(rows.clone())))
    }

    pub(super) fn restore(&mut self, section: &Section) -> Result<()> {
        let rows = |side: usize| section.rows(&stamped(&Schema::new(self.plan.fields[side].clone())));
        match section.name.as_str() {
            PRECEDENTS => self.push_right(&rows(RIGHT)?),
            WAITING => rows(LEFT).map(|rows| self.waiting.push(rows)),
            _ => Err(mismatch()),
        }
    }

    pub(super) fn push_right(&mut self, batch: &RecordBatch) -> Result<()> {
        self.precedents.add(batch, &self.plan.keys[RIGHT].of(batch)?)
    }

    /// Of these left matches and those that wait, makes ready all that end at or before `right_watermark`.
    pub(super) fn push_left(&mut self, batches: Vec<RecordBatch>, right_watermark: Time) -> Result<()> {
        let (mut rows, schema) = (Vec::new(), stamped(&Schema::new(self.plan.fields[LEFT].clone())));
        for batch in std::mem::take(&mut self.waiting).into_iter().chain(batches) {
            let batch = batch_of(&schema, batch.columns().iter().cloned(), batch.num_rows())?;
            let ends = Stamps::of(&batch, self.plan.spec.left_width).end;
            let is_ready: BooleanArray = ends.iter().map(|&end| end <= right_watermark || end == END).collect();
            let waiting = filter_record_batch(&batch, &not(&is_ready)?)?;
            self.waiting.extend((waiting.num_rows() > 0).then_some(waiting));
            rows.push(filter_record_batch(&batch, &is_ready)?);
        }
        self.ready.push(Delta { rows, ..Delta::default() });
        Ok(())
    }

    /// When the earliest of the left matches that are ready was decided, unless all of those have been paired.
    pub(super) fn pending(&self) -> Option<Time> {
        let in_slices = self.slices.iter().flat_map(|slice| slice.output.iter().chain([&slice.left]));
        in_slices.flat_map(known).copied().chain(self.ready.earliest()).min()
    }

    /// Returns the next output of the left matches that are ready. If it `probes`, it fetches their precedents first.
    pub(super) fn pair(&mut self, budget: Budget, probes: bool) -> Result<Vec<RecordBatch>> {
        let (mut output, width) = (Output::new(budget), 4 * rayon::current_num_threads());
        while !(self.slices.is_empty() && self.ready.is_empty()) && output.has_room() {
            if self.slices.is_empty() {
                let left = if probes { self.fetch_for_next()? } else { Vec::from_iter(self.ready.take(usize::MAX)) };
                for left in slices_of(&left, SLICE_ROWS) {
                    let first_number = self.paired;
                    self.paired += left.num_rows() as i64;
                    self.slices.push_back(Slice { left, first_number, output: Vec::new() });
                }
            }
            let (mut slices, share) = (std::mem::take(&mut self.slices), budget.with_bytes(budget.bytes / width));
            let outcome = slices.par_iter_mut().take(width).try_for_each(|slice| self.pair_slice(slice, share));
            self.slices = slices;
            outcome?;
            while let Some(first) = self.slices.front_mut() {
                first.output.drain(..).for_each(|rows| output.push(rows));
                if self.slices.pop_front_if(|first| first.left.num_rows() == 0).is_none() {
                    break;
                }
            }
        }
        Ok(output.rows)
    }

    /// Fetches the precedents of the next left matches, and returns those matches. If the precedents do not fit in
    /// memory, it tries again with fewer.
    fn fetch_for_next(&mut self) -> Result<Vec<RecordBatch>> {
        loop {
            let left = self.ready.first_rows(self.probe_rows);
            let (wanted, count) = (self.wanted_by(LEFT, &left)?, left.iter().map(RecordBatch::num_rows).sum::<usize>());
            if !self.has_cache() {
                self.forget(END);
            } else if self.is_due_to_sweep(true) {
                self.forget(wanted.first());
            }
            let before = self.precedents.bytes();
            match self.probe(&wanted) {
                Err(error) if too_large(&error) && count > 1 => {
                    self.probe_rows = count.div_ceil(8);
                    self.forget(END);
                }
                outcome => {
                    let fitting = self.probe_bytes.saturating_mul(count) / (self.precedents.bytes() - before + 1);
                    self.probe_rows = fitting.clamp(count.min(SLICE_ROWS), *PROBE_ROWS.end());
                    left.iter().for_each(|rows| _ = self.ready.take(rows.num_rows()));
                    return outcome.map(|()| left);
                }
            }
        }
    }

    pub(super) fn has_cache(&self) -> bool {
        self.prober.as_ref().is_some_and(|prober| prober.cache.is_some())
    }

    /// Fetches the precedents that start in `wanted`, at or after the floor.
    pub(super) fn probe(&mut self, wanted: &KeySpans) -> Result<()> {
        let Some(prober) = self.prober.as_mut().filter(|_| !wanted.is_empty()) else { return Ok(()) };
        prober.probe(wanted)?.iter().try_for_each(|batch| self.push_right(batch))
    }

    /// Drops the precedents that start from the floor up to `until`, which can be fetched again.
    pub(super) fn forget(&mut self, until: Time) {
        let Some(Prober { given, floor, .. }) = &mut self.prober else { return };
        given.forget_before(until);
        self.precedents.retain(|past| !(*floor..until).contains(&past.start));
        self.sweep_at = 2 * (self.precedents.len() + given.len() as u64);
    }

    /// Whether so much has been added since precedents were last dropped that it is worth looking for more.
    pub(super) fn is_due_to_sweep(&self, probes: bool) -> bool {
        const FEW: u64 = 4_096;
        let probed_keys = self.prober.as_ref().filter(|_| probes).map_or(0, |prober| prober.given.len() as u64);
        self.precedents.len() + probed_keys >= self.sweep_at.max(FEW)
    }

    /// The starts, by the other side's key, of the matches that could pair with these of `side`.
    pub(super) fn wanted_by(&self, side: usize, batches: &[RecordBatch]) -> Result<KeySpans> {
        let (plan, recency) = (&self.plan, self.plan.spec.recency);
        let keys = plan.other_keys[side].as_ref().ok_or_else(|| Error::internal("a lazy side has no key"))?;
        let width = plan.fields[side].len();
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
        parts.try_reduce(KeySpans::default, |all, part| Ok(all.union(part)))
    }

    /// The starts of the left matches that could pair with a precedent.
    pub(super) fn wanted_by_precedents(&self) -> Result<KeySpans> {
        let mut parts = self.precedents.batches(END).map(|batch| self.wanted_by(RIGHT, &[batch?]));
        parts.try_fold(KeySpans::default(), |all, part| Ok(all.union(part?)))
    }

    /// When the earliest of the waiting left matches was decided.
    pub(super) fn waiting_since(&self) -> Time {
        let decided = self.waiting.iter().flat_map(|batch| Stamps::of(batch, self.plan.spec.left_width).decided);
        decided.copied().fold(END, Time::min)
    }

    /// Of the precedents that start before `until`, drops those that no left match can pair with any more. A left
    /// match that is still to come ends at or after `left_watermark`, or within one of the spans of `undecided`.
    pub(super) fn sweep(&mut self, until: Time, left_watermark: Time, undecided: impl Iterator<Item = (Time, Time)>) {
        let waiting = self.waiting.iter().flat_map(|batch| Stamps::of(batch, self.plan.spec.left_width).end);
        let mut ends = Vec::from_iter(undecided.chain(waiting.map(|&end| (end, end))).chain([(left_watermark, END)]));
        ends.sort_unstable();
        for index in 1..ends.len() {
            ends[index].1 = ends[index].1.max(ends[index - 1].1);
        }
        self.precedents.retain(|past| {
            let last_end = past.start.saturating_add(self.plan.spec.recency);
            let in_reach = ends.partition_point(|(earliest, _)| *earliest <= last_end);
            past.start >= until || in_reach > 0 && past.decided < ends[in_reach - 1].1
        });
        self.sweep_at = 2 * self.precedents.len() + ends.len() as u64;
    }

    /// Pairs the left matches of a slice until its output fills the budget.
    fn pair_slice(&self, Slice { left, first_number, output }: &mut Slice, budget: Budget) -> Result<()> {
        let Self { plan, precedents, errors, .. } = self;
        while left.num_rows() > 0 && (output.is_empty() || output.iter().map(bytes_of).sum::<usize>() < budget.bytes) {
            let (rows, count) = errors.on_first_rows(left.clone(), |left| {
                Pairing { plan, precedents, left, first_number: *first_number, errors }.first_block()
            })?;
            output.extend(rows.filter(|rows| rows.num_rows() > 0));
            (*left, *first_number) = (left.slice(count, left.num_rows() - count), *first_number + count as i64);
            if budget.is_out_of_time() {
                break;
            }
        }
        Ok(())
    }
}
