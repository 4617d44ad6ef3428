//! The window functions that need the rows of a frame themselves: those that pick one, and foreign aggregates.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::Range;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::cast;
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::Schema;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Accumulator;
use itertools::Itertools;

use super::frame::Span;
use super::function::WindowFunction;
use crate::error::Result;
use crate::operator::aggregate::{Arguments, Foreign};
use crate::operator::buffers::{Id, Keyed, NO_SLOT, RowStore, Slot};
use crate::operator::expression::Expression;
use crate::operator::runtime::{Resources, Save, Section, out_of_memory};
use crate::pattern::Interrupt;
use crate::store::format::snapshot::Counter;

/// The rows that count for a function, and that a frame may still need.
pub(super) struct Kept {
    /// By partition: its rows in order, each with its number. A *place* is an index into such a list.
    lists: Vec<VecDeque<(u64, Slot)>>,
    store: RowStore,
}

impl Kept {
    /// The places of the rows of a frame.
    fn places(&self, span: &Span) -> Range<usize> {
        let place = |number| self.lists[span.partition as usize].partition_point(|&(row, _)| row < number);
        place(span.start)..place(span.end)
    }

    fn rows(&self, partition: Id, places: Range<usize>) -> Result<RecordBatch> {
        self.store.rows(&self.lists[partition as usize].range(places).map(|&(_, slot)| slot).collect_vec())
    }
}

/// What a function does with the rows that are kept for it. Its methods are those of [`WindowFunction`].
pub(super) trait FrameReader: Send {
    fn read(&mut self, kept: &mut Kept, spans: &[Span], is_anchored: bool, rows: &RecordBatch) -> Result<ArrayRef>;

    fn clear(&mut self, _: Id) {}
}

/// Keeps the operands of a function for as long as a frame can have them.
pub(super) struct Buffered<R> {
    kept: Kept,
    reader: R,
}

impl<R: FrameReader + 'static> Buffered<R> {
    pub fn boxed(operands: &Schema, reader: R) -> Result<Box<dyn WindowFunction>> {
        Ok(Box::new(Self { kept: Kept { lists: Vec::new(), store: RowStore::new(operands)? }, reader }))
    }
}

impl<R: FrameReader> WindowFunction for Buffered<R> {
    fn grow(&mut self, capacity: usize) {
        self.kept.lists.resize_with(capacity, VecDeque::new);
    }

    fn append(&mut self, rows: &Arguments, places: &[(Id, u64)]) -> Result<()> {
        let Kept { lists, store } = &mut self.kept;
        for (row, (slot, &(partition, number))) in store.add(&rows.values)?.into_iter().zip(places).enumerate() {
            if rows.counts(row) { lists[partition as usize].push_back((number, slot)) } else { store.release(slot) }
        }
        Ok(())
    }

    fn evaluate(&mut self, spans: &[Span], is_anchored: bool, rows: &RecordBatch) -> Result<ArrayRef> {
        let results = self.reader.read(&mut self.kept, spans, is_anchored, rows)?;
        self.kept.store.compact().map(|()| results)
    }

    fn clear(&mut self, partition: Id) {
        let list = std::mem::take(&mut self.kept.lists[partition as usize]);
        list.into_iter().for_each(|(_, slot)| self.kept.store.release(slot));
        self.reader.clear(partition);
    }

    fn bytes(&self) -> usize {
        self.kept.store.bytes() + self.kept.store.len() * size_of::<(u64, Slot)>() + size_of_val(&self.kept.lists[..])
    }

    fn save(&self, partitions: &[Id], keyed: Keyed<'_, Id>, save: Save<'_>) -> Result<()> {
        let rows_of = |&id: &Id| self.kept.lists[id as usize].iter().map(move |&(number, slot)| ((id, number), slot));
        let numbered = |rows: &[(Id, u64)]| {
            let numbers = rows.iter().map(|&(_, number)| Counter { value: number as i64 });
            Ok(keyed(&rows.iter().map(|&(id, _)| id).collect_vec())?.with_records(numbers))
        };
        self.kept.store.save(partitions.iter().flat_map(rows_of), &numbered, save)
    }

    fn restore(&mut self, section: &Section, partitions: &[Id]) -> Result<()> {
        let places = partitions.iter().zip(section.records()?).map(|(&id, Counter { value })| (id, value as u64));
        self.append(&Arguments::all(section.rows(&self.kept.store.schema)?), &places.collect_vec())
    }
}

/// The `nth` row of the frame, from 1.
pub(super) struct Picker {
    pub nth: usize,
    pub from_end: bool,
    /// For a frame that has no such row. It reads the current row.
    pub default: Option<Expression>,
}

impl FrameReader for Picker {
    fn read(&mut self, kept: &mut Kept, spans: &[Span], is_anchored: bool, rows: &RecordBatch) -> Result<ArrayRef> {
        let mut unneeded = Vec::new();
        let slots = Vec::from_iter(spans.iter().map(|span| {
            let (Range { start, end }, list) = (kept.places(span), &mut kept.lists[span.partition as usize]);
            let place =
                (end - start >= self.nth).then(|| if self.from_end { end - self.nth } else { start + self.nth - 1 });
            let slot = place.map_or(NO_SLOT, |place| list[place].1);
            let passed = match place {
                Some(place) if self.from_end => 0..place,
                Some(place) if is_anchored => place + 1..end,
                _ => 0..start,
            };
            unneeded.extend(list.drain(passed).map(|(_, slot)| slot));
            slot
        }));
        let values = kept.store.rows(&slots)?.column(0).clone();
        unneeded.into_iter().for_each(|slot| kept.store.release(slot));
        let Some(default) = &self.default else { return Ok(values) };
        let is_missing = BooleanArray::from_iter(slots.iter().map(|&slot| slot == NO_SLOT));
        Ok(zip(&is_missing, &cast(&default.evaluate(rows)?, values.data_type())?, &values)?)
    }
}

/// Gives each frame's rows to a foreign aggregate.
pub(super) struct Folder {
    function: Foreign,
    /// By partition: an accumulator, and how many of the kept rows it has. It is not saved, but fed again.
    followers: Vec<Option<(Box<dyn Accumulator>, usize)>>,
    interrupt: Interrupt,
    /// What the results of one block may take, and what those of this block have taken so far.
    most_bytes: usize,
    bytes: Cell<usize>,
}

impl Folder {
    pub fn new(function: Foreign, resources: &Resources) -> Self {
        let (interrupt, most_bytes) = (resources.interrupt.clone(), resources.memory_limit() / 4);
        Self { function, followers: Vec::new(), interrupt, most_bytes, bytes: Cell::new(0) }
    }

    /// Passes a result on, unless the query has been stopped or the block's results have grown too large.
    fn checked(&self, result: ScalarValue) -> Result<ScalarValue> {
        self.bytes.update(|bytes| bytes + result.size() - size_of_val(&result));
        if self.bytes.get() > self.most_bytes {
            return Err(out_of_memory("the result of a window function", "Make its frame shorter"));
        }
        self.interrupt.check().map(|()| result)
    }

    /// The results for some frames of one partition, which are given as places.
    fn fold(&mut self, id: Id, kept: &Kept, frames: &[Range<usize>], is_anchored: bool) -> Result<Vec<ScalarValue>> {
        let (last_start, last_end) = frames.last().map_or((0, 0), |last| (last.start, last.end));
        let follower = match self.followers[id as usize].take() {
            Some(follower) => Some(follower),
            None => self.function.follower(is_anchored)?.map(|accumulator| (accumulator, 0)),
        };
        let Some((mut accumulator, fed)) = follower else {
            let rows = kept.rows(id, 0..last_end)?;
            let fold = |frame: &Range<usize>| self.checked(self.function.fold(&rows.slice(frame.start, frame.len()))?);
            return frames.iter().map(fold).collect();
        };
        let (leaving, entering) = (kept.rows(id, 0..last_start)?, kept.rows(id, fed..last_end)?);
        let (mut held, mut results) = (0..fed, Vec::new());
        for frame in frames {
            // One by one, so that floats come out the same after a restart.
            for row in held.end..frame.end {
                accumulator.update_batch(entering.slice(row - fed, 1).columns())?;
            }
            if frame.start > held.start {
                accumulator.retract_batch(leaving.slice(held.start, frame.start - held.start).columns())?;
            }
            held = frame.clone();
            let result =
                if frame.is_empty() { self.function.fold(&leaving.slice(0, 0))? } else { accumulator.evaluate()? };
            results.push(self.checked(result)?);
        }
        self.followers[id as usize] = Some((accumulator, held.len()));
        Ok(results)
    }
}

impl FrameReader for Folder {
    fn read(&mut self, kept: &mut Kept, spans: &[Span], is_anchored: bool, _: &RecordBatch) -> Result<ArrayRef> {
        self.bytes.set(0);
        self.followers.resize_with(kept.lists.len(), || None);
        let (mut results, partition_of) = (vec![ScalarValue::Null; spans.len()], |&row: &usize| spans[row].partition);
        let by_partition = (0..spans.len()).sorted_by_key(partition_of).collect_vec();
        for rows in by_partition.chunk_by(|a, b| partition_of(a) == partition_of(b)) {
            let (id, frames) = (partition_of(&rows[0]), rows.iter().map(|&row| kept.places(&spans[row])).collect_vec());
            for (result, &row) in self.fold(id, kept, &frames, is_anchored)?.into_iter().zip(rows) {
                results[row] = result;
            }
            let unneeded = kept.lists[id as usize].drain(..frames[frames.len() - 1].start);
            unneeded.for_each(|(_, slot)| kept.store.release(slot));
        }
        self.function.column(results)
    }

    fn clear(&mut self, partition: Id) {
        self.followers.get_mut(partition as usize).map(Option::take);
    }
}
