//! The interval join: two inputs whose times may differ by only so much.
//!
//! Each side keeps its rows by key for as long as a partner can still come. A new row is paired with those that the
//! other side has, so a pair is emitted as soon as the watermark has passed the later of its rows.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::Expr;
use itertools::Itertools;
use smallvec::SmallVec;

use super::condition::{JoinKey, JoinSpec, Residual};
use crate::error::{Error, Result};
use crate::kernels::budget::Budget;
use crate::operator::buffers::{Id, KeyTable, NO_SLOT, Queue, RowStore, Slot};
use crate::operator::expression::Compiler;
use crate::operator::runtime::{
    BLOCK_ROWS, Delta, Operator, Output, SECTION_ROWS, Save, Section, Stats, Watermark, known, mismatch, out_of_memory,
    ranked, sequence, with_sequence,
};
use crate::operator::spec::{BuildContext, Layout, OperatorSpec, Timing};
use crate::store::format::snapshot::{INDEXED, JoinRow, QUEUED};
use crate::types::time::{self, END, Time};

/// Added to the sequence number of a right row that has no partner, which comes after all left rows of its time.
const AFTER_LEFT_ROWS: i64 = 1 << 62;

/// In each pair, the right time minus the left one is within `reach`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TimeJoinSpec {
    pub join: JoinSpec,
    pub reach: RangeInclusive<i64>,
}

impl OperatorSpec for TimeJoinSpec {
    fn name(&self) -> &'static str {
        "TimeJoin"
    }

    fn build(&self, BuildContext { inputs, output, resources, .. }: &BuildContext<'_>) -> Result<Box<dyn Operator>> {
        let side = |side: usize, reach| -> Result<_> {
            let (key, fields) = (self.join.key(side, &inputs[side])?, inputs[side].schema().fields());
            Ok(Side {
                keys: KeyTable::new(key.types())?,
                key,
                keeps_unpaired: self.join.keeps_unpaired[side],
                reach,
                queue: Queue::default(),
                by_key: Vec::new(),
                in_order: VecDeque::new(),
                fresh: VecDeque::new(),
                rows: Vec::new(),
                store: RowStore::new(&with_sequence(fields))?,
                width: fields.len(),
            })
        };
        Ok(Box::new(IntervalJoin {
            sides: [side(0, self.reach.clone())?, side(1, -self.reach.end()..=-self.reach.start())?],
            watermarks: Default::default(),
            planned: VecDeque::new(),
            residual: Residual::new(&self.join, inputs, resources.errors.clone())?,
            schema: with_sequence(output.fields()),
        }))
    }

    fn expressions(&self) -> Vec<&Expr> {
        self.join.expressions()
    }

    fn key(&self, input: usize) -> Option<Vec<Expr>> {
        Some(self.join.operands(input))
    }

    fn layout(&self) -> Layout {
        Layout::Extends { nullable: [self.join.keeps_unpaired[1], self.join.keeps_unpaired[0]] }
    }

    fn timing(&self, _: usize, _: &Compiler<'_>) -> Result<Timing> {
        // A row can wait for its partners, and those can be earlier than it is.
        let reach = || self.reach.start().checked_abs()?.checked_add(self.reach.end().checked_abs()?);
        Ok(Timing { reach: reach(), lag: reach(), awaits_silence: self.join.keeps_unpaired.contains(&true) })
    }
}

/// What a side knows of a row that it holds.
#[derive(Clone, Copy, Default)]
struct Held {
    time: Time,
    sequence: i64,
    /// `None` if it can have no partner.
    key: Option<Id>,
    is_paired: bool,
}

struct Side {
    key: JoinKey,
    keeps_unpaired: bool,
    /// How much later than a row its partner can be.
    reach: RangeInclusive<i64>,
    /// The rows that are not indexed yet, mostly since the other side's watermark has not passed them.
    queue: Queue,
    keys: KeyTable,
    by_key: Vec<VecDeque<(Time, Slot)>>,
    /// The rows whose expiry has not been planned.
    in_order: VecDeque<Slot>,
    /// The rows whose pairs have not been planned.
    fresh: VecDeque<Slot>,
    /// By slot.
    rows: Vec<Held>,
    store: RowStore,
    width: usize,
}

impl Side {
    /// Returns the rows' slots.
    fn add(&mut self, batch: &RecordBatch) -> Result<Vec<Slot>> {
        let (keys, slots, sequence) = (self.key.of(batch)?, self.store.add(batch)?, sequence(batch));
        self.rows.resize(self.store.capacity(), Held::default());
        for (row, (&time, &slot)) in known(batch).iter().zip(&slots).enumerate() {
            let key = keys.get(row).filter(|_| time != END).map(|key| self.keys.intern(0, key).0);
            self.by_key.resize_with(self.keys.capacity(), VecDeque::new);
            key.into_iter().for_each(|key| self.by_key[key as usize].push_back((time, slot)));
            self.rows[slot as usize] = Held { time, sequence: sequence[row], key, is_paired: false };
        }
        self.in_order.extend(&slots);
        Ok(slots)
    }

    /// Its rows that have the key of the row `slot` of `other`, and one of `times`.
    fn partners(&self, other: &Self, slot: Slot, times: RangeInclusive<Time>) -> impl Iterator<Item = Slot> {
        let key = other.rows[slot as usize].key.and_then(|key| self.keys.find(0, other.keys.key(key)));
        key.into_iter().flat_map(move |key| {
            let (rows, last) = (&self.by_key[key as usize], *times.end());
            let from = rows.range(rows.partition_point(|(time, _)| time < times.start())..);
            from.take_while(move |row| row.0 <= last).map(|row| row.1)
        })
    }

    /// The times of the partners of a row at `time`, up to `last`.
    fn within_reach(&self, time: Time, last: Time) -> RangeInclusive<Time> {
        time::shifted(time, *self.reach.start())..=time::shifted(time, *self.reach.end()).min(last)
    }

    /// When the last partner of its oldest row could come.
    fn next_expiry(&self) -> Option<Time> {
        Some(time::shifted(self.rows[*self.in_order.front()? as usize].time, 0.max(*self.reach.end())))
    }

    /// The time of its next row that has not been planned for.
    fn next_arrival(&self) -> Option<Time> {
        self.fresh.front().map(|&slot| self.rows[slot as usize].time).or(self.queue.first_time())
    }

    /// Returns its rows of that time, if that is `time`.
    fn arrivals(&mut self, time: Time, watermark: Watermark) -> Result<SmallVec<[Slot; 4]>> {
        while self.queue.first_time() == Some(time) {
            for batch in self.queue.take(self.queue.count_while(|time| watermark.is_past(time)).min(BLOCK_ROWS)) {
                let slots = self.add(&batch)?;
                self.fresh.extend(slots);
            }
        }
        Ok(std::iter::from_fn(|| self.fresh.pop_front_if(|&mut slot| self.rows[slot as usize].time == time)).collect())
    }

    /// Forgets the oldest row of its key.
    fn remove(&mut self, slot: Slot) {
        if let Some(key) = self.rows[slot as usize].key {
            self.by_key[key as usize].pop_front();
            if self.by_key[key as usize].is_empty() {
                self.by_key[key as usize] = VecDeque::new();
                self.keys.remove(key);
            }
        }
        self.store.release(slot);
    }
}

/// A candidate for the output: a pair, or a row that expires and has [`NO_SLOT`] for its partner.
#[derive(Clone, Copy)]
struct Row {
    time: Time,
    /// The second part of its rank.
    sequence: i64,
    slots: [Slot; 2],
}

impl Row {
    fn lone_side(&self) -> Option<usize> {
        self.slots.iter().position(|&slot| slot == NO_SLOT).map(|missing| 1 - missing)
    }
}

/// Something that happens to one row at one time. A task takes a fixed room, however many pairs it has.
struct Task {
    row: Row,
    /// If this is present, the row is a left one, and is paired with the right rows of these times. Otherwise it
    /// expires, and is emitted if it has had no partner and the join keeps such rows.
    partner_times: Option<RangeInclusive<Time>>,
}

/// Both inputs are in order of time. Pairs come in the order in which they were known, then by left row and right.
///
/// It plans tasks for a few times at once, and then works them off. So its memory follows the rows, not the pairs.
struct IntervalJoin {
    sides: [Side; 2],
    watermarks: [Watermark; 2],
    planned: VecDeque<Task>,
    residual: Option<Residual>,
    schema: SchemaRef,
}

impl IntervalJoin {
    /// The next time at which a row comes or expires, if the watermark has passed that.
    fn next_due(&self, watermark: Watermark) -> Option<Time> {
        let times = self.sides.iter().flat_map(|side| [side.next_arrival(), side.next_expiry()]);
        times.flatten().min().filter(|&time| watermark.is_past(time))
    }

    /// Plans all that happens at `time`, in the order of the output.
    fn plan(&mut self, time: Time, watermark: Watermark) -> Result<()> {
        let [new_left, mut new_right] =
            [self.sides[0].arrivals(time, watermark)?, self.sides[1].arrivals(time, watermark)?];
        let ([left, right], first) = (&self.sides, self.planned.len());
        // One task pairs an earlier left row with all new right rows of its key.
        new_right.sort_unstable_by_key(|&slot| right.rows[slot as usize].key);
        new_right.dedup_by_key(|slot| right.rows[*slot as usize].key);
        let before = right.within_reach(time, time::shifted(time, -1));
        let earlier = new_right.iter().flat_map(|&slot| left.partners(right, slot, before.clone()));
        let pairs = earlier.map(|slot| (slot, time..=time));
        for (slot, times) in pairs.chain(new_left.iter().map(|&slot| (slot, left.within_reach(time, time)))) {
            let row = Row { time, sequence: left.rows[slot as usize].sequence, slots: [slot, NO_SLOT] };
            self.planned.push_back(Task { row, partner_times: Some(times) });
        }
        for (index, side) in self.sides.iter_mut().enumerate() {
            while side.next_expiry() == Some(time)
                && let Some(slot) = side.in_order.pop_front()
            {
                let sequence = side.rows[slot as usize].sequence + index as i64 * AFTER_LEFT_ROWS;
                let slots = if index == 0 { [slot, NO_SLOT] } else { [NO_SLOT, slot] };
                self.planned.push_back(Task { row: Row { time, sequence, slots }, partner_times: None });
            }
        }
        self.planned.make_contiguous()[first..].sort_by_key(|task| task.row.sequence);
        Ok(())
    }

    /// Works off tasks until they have about `most` candidates, and returns the output of those.
    fn run(&mut self, most: usize) -> Result<RecordBatch> {
        let (mut candidates, [left, right]) = (Vec::new(), &self.sides);
        while let Some(Task { row, partner_times }) = self.planned.pop_front_if(|_| candidates.len() < most) {
            let pair = |partner| Row { slots: [row.slots[0], partner], ..row };
            match partner_times {
                Some(times) => candidates.extend(right.partners(left, row.slots[0], times).map(pair)),
                None => candidates.push(row),
            }
        }
        let mut holds = self.test(&candidates)?.into_iter();
        let mut expired = Vec::new();
        candidates.retain(|row| match row.lone_side() {
            Some(side) => {
                expired.push((side, row.slots[side]));
                self.sides[side].keeps_unpaired && !self.sides[side].rows[row.slots[side] as usize].is_paired
            }
            None if holds.next() == Some(false) => false,
            None => {
                self.sides.iter_mut().zip(row.slots).for_each(|(side, slot)| side.rows[slot as usize].is_paired = true);
                true
            }
        });
        let [left, right] = [0, 1].map(|side| self.columns(&candidates, side, 0..self.sides[side].width));
        expired.into_iter().for_each(|(side, slot)| self.sides[side].remove(slot));
        let (sequence, times) = candidates.iter().map(|row| (row.sequence, row.time)).unzip();
        ranked(&self.schema, [left?, right?].concat(), sequence, times)
    }

    /// Whether the rest of the condition holds, for each of the pairs among `candidates`. It is empty if there is none.
    fn test(&self, candidates: &[Row]) -> Result<Vec<bool>> {
        let Some(residual) = &self.residual else { return Ok(Vec::new()) };
        let pairs = candidates.iter().filter(|row| row.lone_side().is_none()).copied().collect_vec();
        if pairs.is_empty() {
            return Ok(Vec::new());
        }
        let holds = residual.test(pairs.len(), |side, columns| self.columns(&pairs, side, columns.iter().copied()))?;
        Ok(holds.values().iter().collect())
    }

    fn columns(&self, rows: &[Row], side: usize, columns: impl Iterator<Item = usize>) -> Result<Vec<ArrayRef>> {
        self.sides[side].store.columns(&rows.iter().map(|row| row.slots[side]).collect_vec(), columns)
    }
}

impl Operator for IntervalJoin {
    fn push(&mut self, side: usize, delta: Delta) -> Result<()> {
        self.watermarks[side] = delta.watermark;
        self.sides[side].queue.extend(delta.rows)
    }

    fn poll(&mut self, budget: Budget) -> Result<Delta> {
        let (mut output, watermark) = (Output::new(budget), Watermark::of_all(&self.watermarks));
        while (!self.planned.is_empty() || self.next_due(watermark).is_some()) && output.has_room() {
            if self.planned.is_empty() {
                // That also makes the queue contiguous again.
                self.planned.clear();
                while let Some(time) = self.next_due(watermark).filter(|_| self.planned.len() < BLOCK_ROWS) {
                    self.plan(time, watermark)?;
                }
            }
            let row_bytes = self.sides.iter().map(|side| side.store.row_bytes()).sum();
            output.push(self.run(output.rows_that_fit(row_bytes, BLOCK_ROWS))?);
        }
        self.sides.iter_mut().try_for_each(|side| side.store.compact())?;
        let pending = self.planned.front().map(|task| task.row.time).or(self.next_due(watermark));
        Ok(Delta::new(output.rows, watermark, pending))
    }

    fn is_ahead(&self, side: usize) -> bool {
        self.watermarks[side].time > self.watermarks[1 - side].complete_before()
    }

    fn add_to(&self, stats: &mut Stats) {
        const ROW_BYTES: usize = size_of::<Held>() + size_of::<(Time, Slot)>() + size_of::<Slot>();
        stats.bytes += self.planned.len() * size_of::<Task>();
        for side in &self.sides {
            side.queue.add_to(stats);
            stats.bytes += side.store.bytes() + side.keys.bytes() + side.store.len() * ROW_BYTES;
        }
    }

    fn out_of_memory(&self) -> Error {
        out_of_memory("a join of two streams", "Narrow its time bound, or equate a key in ON")
    }

    fn save(&self, save: Save<'_>) -> Result<()> {
        for (index, side) in self.sides.iter().enumerate() {
            for slots in &side.in_order.iter().copied().chunks(SECTION_ROWS) {
                let slots = slots.collect_vec();
                let records = slots.iter().map(|&slot| JoinRow { is_paired: side.rows[slot as usize].is_paired });
                save(side.key.section(INDEXED[index], side.store.copy(&slots)?)?.with_records(records))?;
            }
            side.queue.batches().try_for_each(|rows| save(side.key.section(QUEUED[index], rows.clone())?))?;
        }
        Ok(())
    }

    fn restore(&mut self, section: Section) -> Result<()> {
        let index =
            (0..2).find(|&side| [INDEXED[side], QUEUED[side]].contains(&&*section.name)).ok_or_else(mismatch)?;
        let side = &mut self.sides[index];
        let rows = section.rows(&side.store.schema)?;
        if section.name == QUEUED[index] {
            return side.queue.extend([rows]);
        }
        for (slot, JoinRow { is_paired }) in side.add(&rows)?.into_iter().zip(section.records()?) {
            side.rows[slot as usize].is_paired = is_paired;
        }
        Ok(())
    }

    fn finish_restore(&mut self) -> Result<()> {
        self.sides.iter_mut().try_for_each(|Side { in_order, rows, queue, .. }| {
            in_order.make_contiguous().sort_by_key(|&slot| rows[slot as usize].sequence);
            queue.sort_by_sequence()
        })
    }
}
