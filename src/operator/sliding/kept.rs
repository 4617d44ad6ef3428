//! The window functions that need the rows of a frame themselves: those that pick one, and foreign aggregates.

use std::collections::VecDeque;
use std::ops::Range;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::cast;
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::Schema;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Accumulator;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::Slider;
use super::frame::Span;
use crate::error::Result;
use crate::operator::aggregate::{Arguments, Foreign};
use crate::operator::expression::Expression;
use crate::operator::key_table::Id;
use crate::operator::pool::{NO_SLOT, Pool, Slot};
use crate::operator::snapshot::{Restore, Save, restore_part, save_part};
use crate::pattern::Interrupt;

/// Of one partition.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Lane {
    count: u64,
    /// The rows that count and may still be needed, each with its number.
    rows: VecDeque<(u64, Slot)>,
}

impl Lane {
    /// Where in `rows` the rows from this number on are.
    fn place(&self, number: u64) -> usize {
        self.rows.partition_point(|&(row, _)| row < number)
    }

    fn slots(&self, places: Range<usize>) -> Vec<Slot> {
        self.rows.range(places).map(|&(_, slot)| slot).collect()
    }

    fn remove(&mut self, places: Range<usize>) -> impl Iterator<Item = Slot> {
        self.rows.drain(places).map(|(_, slot)| slot)
    }
}

/// What a function does with the rows that are kept for it.
pub(super) trait Reader: Send {
    fn read(&mut self, kept: (&mut [Lane], &mut Pool), frames: (&[Span], bool), rows: &RecordBatch)
    -> Result<ArrayRef>;

    fn clear(&mut self, _: Id) {}
}

pub(super) struct Kept<R> {
    lanes: Vec<Lane>,
    pool: Pool,
    reader: R,
}

impl<R: Reader + 'static> Kept<R> {
    pub fn slider(operands: &Schema, reader: R) -> Result<Box<dyn Slider>> {
        Ok(Box::new(Self { lanes: Vec::new(), pool: Pool::new(operands)?, reader }))
    }
}

impl<R: Reader> Slider for Kept<R> {
    fn append(&mut self, rows: &Arguments, partitions: &[Id], capacity: usize) -> Result<()> {
        self.lanes.resize_with(capacity, Lane::default);
        for (row, (slot, &partition)) in self.pool.add(&rows.values)?.into_iter().zip(partitions).enumerate() {
            let lane = &mut self.lanes[partition as usize];
            if rows.counts(row) {
                lane.rows.push_back((lane.count, slot))
            } else {
                self.pool.release(slot)
            }
            lane.count += 1;
        }
        Ok(())
    }

    fn evaluate(&mut self, spans: &[Span], is_anchored: bool, rows: &RecordBatch) -> Result<ArrayRef> {
        let results = self.reader.read((&mut self.lanes, &mut self.pool), (spans, is_anchored), rows)?;
        self.pool.tidy()?;
        Ok(results)
    }

    fn clear(&mut self, partition: Id) {
        let lane = std::mem::take(&mut self.lanes[partition as usize]);
        lane.rows.into_iter().for_each(|(_, slot)| self.pool.release(slot));
        self.reader.clear(partition);
    }

    fn bytes(&self) -> usize {
        self.pool.bytes() + self.pool.len() * size_of::<(u64, Slot)>() + size_of_val(&self.lanes[..])
    }

    fn save(&self, save: Save<'_>) -> Result<()> {
        self.pool.save(save)?;
        save_part(save, &self.lanes, [])
    }

    fn restore(&mut self, next: Restore<'_>) -> Result<()> {
        self.pool.restore(next)?;
        (self.lanes, []) = restore_part(next)?;
        Ok(())
    }
}

/// The `nth` row of the frame, from 1.
pub(super) struct Picker {
    pub nth: usize,
    pub from_end: bool,
    /// For a frame that has no such row. It reads the current row.
    pub default: Option<Expression>,
}

impl Reader for Picker {
    fn read(
        &mut self,
        (lanes, pool): (&mut [Lane], &mut Pool),
        (spans, is_anchored): (&[Span], bool),
        rows: &RecordBatch,
    ) -> Result<ArrayRef> {
        let mut unneeded = Vec::new();
        let slots = Vec::from_iter(spans.iter().map(|span| {
            let lane = &mut lanes[span.partition as usize];
            let (start, end) = (lane.place(span.start), lane.place(span.end));
            let place =
                (end - start >= self.nth).then(|| if self.from_end { end - self.nth } else { start + self.nth - 1 });
            let slot = place.map_or(NO_SLOT, |place| lane.rows[place].1);
            unneeded.extend(lane.remove(match place {
                Some(place) if self.from_end => 0..place,
                Some(place) if is_anchored => place + 1..end,
                _ => 0..start,
            }));
            slot
        }));
        let values = pool.rows(&slots)?.column(0).clone();
        unneeded.into_iter().for_each(|slot| pool.release(slot));
        let Some(default) = &self.default else { return Ok(values) };
        let is_missing = BooleanArray::from_iter(slots.iter().map(|&slot| slot == NO_SLOT));
        Ok(zip(&is_missing, &cast(&default.evaluate(rows)?, values.data_type())?, &values)?)
    }
}

/// Gives each frame's rows to a foreign aggregate.
pub(super) struct Folder {
    function: Foreign,
    /// By partition: an accumulator, and how many of the lane's rows it has. It is not saved, but fed again.
    followers: Vec<Option<(Box<dyn Accumulator>, usize)>>,
    interrupt: Interrupt,
}

impl Folder {
    pub fn new(function: Foreign, interrupt: Interrupt) -> Self {
        Self { function, followers: Vec::new(), interrupt }
    }

    /// `frames` are places in the lane.
    fn fold(
        &mut self,
        id: Id,
        lane: &Lane,
        pool: &Pool,
        frames: &[Range<usize>],
        is_anchored: bool,
    ) -> Result<Vec<ScalarValue>> {
        let (last_start, last_end) = frames.last().map_or((0, 0), |last| (last.start, last.end));
        let follower = match self.followers[id as usize].take() {
            Some(follower) => Some(follower),
            None => self.function.follower(is_anchored)?.map(|accumulator| (accumulator, 0)),
        };
        let Some((mut accumulator, fed)) = follower else {
            let rows = pool.rows(&lane.slots(0..last_end))?;
            let fold = |frame: &Range<usize>| {
                self.interrupt.check()?;
                self.function.fold(&rows.slice(frame.start, frame.len()))
            };
            return frames.iter().map(fold).collect();
        };
        let (leaving, entering) = (pool.rows(&lane.slots(0..last_start))?, pool.rows(&lane.slots(fed..last_end))?);
        let (mut held, mut results) = (0..fed, Vec::new());
        for frame in frames {
            self.interrupt.check()?;
            // One by one, so that floats come out the same after a restart.
            for row in held.end..frame.end {
                accumulator.update_batch(entering.slice(row - fed, 1).columns())?;
            }
            if frame.start > held.start {
                accumulator.retract_batch(leaving.slice(held.start, frame.start - held.start).columns())?;
            }
            held = frame.clone();
            results.push(if frame.is_empty() {
                self.function.fold(&leaving.slice(0, 0))?
            } else {
                accumulator.evaluate()?
            });
        }
        self.followers[id as usize] = Some((accumulator, held.len()));
        Ok(results)
    }
}

impl Reader for Folder {
    fn read(
        &mut self,
        (lanes, pool): (&mut [Lane], &mut Pool),
        (spans, is_anchored): (&[Span], bool),
        _: &RecordBatch,
    ) -> Result<ArrayRef> {
        self.followers.resize_with(lanes.len(), || None);
        let (mut results, partition_of) = (vec![ScalarValue::Null; spans.len()], |&row: &usize| spans[row].partition);
        let by_partition = (0..spans.len()).sorted_by_key(partition_of).collect_vec();
        for rows in by_partition.chunk_by(|a, b| partition_of(a) == partition_of(b)) {
            let id = partition_of(&rows[0]);
            let lane = &mut lanes[id as usize];
            let frames = rows.iter().map(|&row| lane.place(spans[row].start)..lane.place(spans[row].end)).collect_vec();
            for (result, &row) in self.fold(id, lane, pool, &frames, is_anchored)?.into_iter().zip(rows) {
                results[row] = result;
            }
            lane.remove(0..frames[frames.len() - 1].start).for_each(|slot| pool.release(slot));
        }
        self.function.column(results)
    }

    fn clear(&mut self, partition: Id) {
        self.followers.get_mut(partition as usize).map(Option::take);
    }
}
