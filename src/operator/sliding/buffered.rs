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

/// The rows of one partition that a function keeps.
#[derive(Default)]
pub(super) struct Buffer {
    /// The rows that count and may still be needed, each with its number.
    rows: VecDeque<(u64, Slot)>,
}

impl Buffer {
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
pub(super) trait FrameReader: Send {
    fn read(
        &mut self,
        kept: (&mut [Buffer], &mut RowStore),
        frames: (&[Span], bool),
        rows: &RecordBatch,
    ) -> Result<ArrayRef>;

    fn clear(&mut self, _: Id) {}
}

/// Keeps the operands of a function for as long as a frame can have them.
pub(super) struct Buffered<R> {
    buffers: Vec<Buffer>,
    store: RowStore,
    reader: R,
}

impl<R: FrameReader + 'static> Buffered<R> {
    pub fn boxed(operands: &Schema, reader: R) -> Result<Box<dyn WindowFunction>> {
        Ok(Box::new(Self { buffers: Vec::new(), store: RowStore::new(operands)?, reader }))
    }
}

impl<R: FrameReader> WindowFunction for Buffered<R> {
    fn grow(&mut self, capacity: usize) {
        self.buffers.resize_with(capacity, Buffer::default);
    }

    fn append(&mut self, rows: &Arguments, places: &[(Id, u64)]) -> Result<()> {
        for (row, (slot, &(partition, number))) in self.store.add(&rows.values)?.into_iter().zip(places).enumerate() {
            match rows.counts(row) {
                true => self.buffers[partition as usize].rows.push_back((number, slot)),
                false => self.store.release(slot),
            }
        }
        Ok(())
    }

    fn evaluate(&mut self, spans: &[Span], is_anchored: bool, rows: &RecordBatch) -> Result<ArrayRef> {
        let results = self.reader.read((&mut self.buffers, &mut self.store), (spans, is_anchored), rows)?;
        self.store.compact()?;
        Ok(results)
    }

    fn clear(&mut self, partition: Id) {
        let buffer = std::mem::take(&mut self.buffers[partition as usize]);
        buffer.rows.into_iter().for_each(|(_, slot)| self.store.release(slot));
        self.reader.clear(partition);
    }

    fn bytes(&self) -> usize {
        self.store.bytes() + self.store.len() * size_of::<(u64, Slot)>() + size_of_val(&self.buffers[..])
    }

    fn save(&self, partitions: &[Id], keyed: Keyed<'_, Id>, save: Save<'_>) -> Result<()> {
        let rows_of = |&id: &Id| self.buffers[id as usize].rows.iter().map(move |&(number, slot)| ((id, number), slot));
        let numbered = |places: &[(Id, u64)]| {
            let (ids, numbers): (Vec<_>, Vec<_>) =
                places.iter().map(|&(id, it)| (id, Counter { value: it as i64 })).unzip();
            Ok(keyed(&ids)?.with_records(numbers))
        };
        self.store.save(partitions.iter().flat_map(rows_of), &numbered, save)
    }

    fn restore(&mut self, section: &Section, partitions: &[Id]) -> Result<()> {
        let places = partitions.iter().zip(section.records()?).map(|(&id, Counter { value })| (id, value as u64));
        self.append(&Arguments::all(section.rows(self.store.schema())?), &places.collect_vec())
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
    fn read(
        &mut self,
        (buffers, store): (&mut [Buffer], &mut RowStore),
        (spans, is_anchored): (&[Span], bool),
        rows: &RecordBatch,
    ) -> Result<ArrayRef> {
        let mut unneeded = Vec::new();
        let slots = Vec::from_iter(spans.iter().map(|span| {
            let buffer = &mut buffers[span.partition as usize];
            let (start, end) = (buffer.place(span.start), buffer.place(span.end));
            let place =
                (end - start >= self.nth).then(|| if self.from_end { end - self.nth } else { start + self.nth - 1 });
            let slot = place.map_or(NO_SLOT, |place| buffer.rows[place].1);
            unneeded.extend(buffer.remove(match place {
                Some(place) if self.from_end => 0..place,
                Some(place) if is_anchored => place + 1..end,
                _ => 0..start,
            }));
            slot
        }));
        let values = store.rows(&slots)?.column(0).clone();
        unneeded.into_iter().for_each(|slot| store.release(slot));
        let Some(default) = &self.default else { return Ok(values) };
        let is_missing = BooleanArray::from_iter(slots.iter().map(|&slot| slot == NO_SLOT));
        Ok(zip(&is_missing, &cast(&default.evaluate(rows)?, values.data_type())?, &values)?)
    }
}

/// Gives each frame's rows to a foreign aggregate.
pub(super) struct Folder {
    function: Foreign,
    /// By partition: an accumulator, and how many of the buffer's rows it has. It is not saved, but fed again.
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

    /// `frames` are places in the buffer.
    fn fold(
        &mut self,
        id: Id,
        buffer: &Buffer,
        store: &RowStore,
        frames: &[Range<usize>],
        is_anchored: bool,
    ) -> Result<Vec<ScalarValue>> {
        let (last_start, last_end) = frames.last().map_or((0, 0), |last| (last.start, last.end));
        let follower = match self.followers[id as usize].take() {
            Some(follower) => Some(follower),
            None => self.function.follower(is_anchored)?.map(|accumulator| (accumulator, 0)),
        };
        let Some((mut accumulator, fed)) = follower else {
            let rows = store.rows(&buffer.slots(0..last_end))?;
            let fold = |frame: &Range<usize>| self.checked(self.function.fold(&rows.slice(frame.start, frame.len()))?);
            return frames.iter().map(fold).collect();
        };
        let (leaving, entering) =
            (store.rows(&buffer.slots(0..last_start))?, store.rows(&buffer.slots(fed..last_end))?);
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
    fn read(
        &mut self,
        (buffers, store): (&mut [Buffer], &mut RowStore),
        (spans, is_anchored): (&[Span], bool),
        _: &RecordBatch,
    ) -> Result<ArrayRef> {
        self.bytes.set(0);
        self.followers.resize_with(buffers.len(), || None);
        let (mut results, partition_of) = (vec![ScalarValue::Null; spans.len()], |&row: &usize| spans[row].partition);
        let by_partition = (0..spans.len()).sorted_by_key(partition_of).collect_vec();
        for rows in by_partition.chunk_by(|a, b| partition_of(a) == partition_of(b)) {
            let id = partition_of(&rows[0]);
            let buffer = &mut buffers[id as usize];
            let frames =
                rows.iter().map(|&row| buffer.place(spans[row].start)..buffer.place(spans[row].end)).collect_vec();
            for (result, &row) in self.fold(id, buffer, store, &frames, is_anchored)?.into_iter().zip(rows) {
                results[row] = result;
            }
            buffer.remove(0..frames[frames.len() - 1].start).for_each(|slot| store.release(slot));
        }
        self.function.column(results)
    }

    fn clear(&mut self, partition: Id) {
        self.followers.get_mut(partition as usize).map(Option::take);
    }
}
