//! Rows of a stream, in the stream's order.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch, RecordBatchOptions, UInt32Array, new_null_array};
use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use arrow::compute::{concat_batches, filter_record_batch, take};
use arrow::datatypes::{Int64Type, SchemaRef};
use itertools::Itertools;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::format::{Batch, damaged, record, stored_struct};
use crate::error::Result;
use crate::kernels::keys::KeyIndex;
use crate::types::time::{self, END, MIN_TIME, Time};

/// The hidden column that numbers a stream's rows.
pub(crate) const POSITION: &str = "_position";
/// The hidden event time of a continuous query's results.
pub(crate) const TIME: &str = "_time";

/// A row's place in its stream's order: by event time, and then by position. Serde sends it to workers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Key {
    pub time: Time,
    pub position: i64,
}

stored_struct!(Key { time, position });

impl Default for Key {
    fn default() -> Self {
        Self::MIN
    }
}

impl Key {
    pub const MIN: Self = Self::before(MIN_TIME);
    pub const MAX: Self = Self::after(END);

    /// Before every row that has this time.
    pub const fn before(time: Time) -> Self {
        Self { time, position: 0 }
    }

    pub const fn just_before(self) -> Self {
        Self { position: self.position - 1, ..self }
    }

    pub const fn after(time: Time) -> Self {
        Self { time, position: i64::MAX }
    }
}

/// Rows of a stream, sorted by [`Key`]. It is the unit in which they are buffered and scanned.
///
/// The times and positions are kept beside the rows, so a chunk can be cut and merged whichever columns it has.
#[derive(Clone, Debug)]
pub(crate) struct Chunk {
    pub rows: RecordBatch,
    pub times: ScalarBuffer<Time>,
    pub positions: ScalarBuffer<i64>,
    /// The positions lie in this, so a reader can pass over most chunks without looking at their rows.
    pub(super) span: Range<i64>,
    pub(super) indexes: Indexes,
}

impl Chunk {
    /// Puts the rows in order.
    pub fn new(rows: RecordBatch, times: ScalarBuffer<Time>, positions: ScalarBuffer<i64>) -> Result<Self> {
        Self::merged(&[Self { rows, times, span: span_of(&positions), positions, indexes: Indexes::default() }])
    }

    /// Of rows that have their times and positions among their columns.
    pub(super) fn of_stored(rows: RecordBatch, time_column: &str) -> Result<Self> {
        let column = |name| rows.column_by_name(name).ok_or_else(|| damaged(format!("it has no column {name}")));
        let times = time::times(column(time_column)?)?;
        let positions = column(POSITION)?.as_primitive::<Int64Type>().values().clone();
        Self::new(rows, times, positions)
    }

    pub fn len(&self) -> usize {
        self.times.len()
    }

    pub fn is_empty(&self) -> bool {
        self.times.is_empty()
    }

    pub fn key(&self, row: usize) -> Key {
        Key { time: self.times[row], position: self.positions[row] }
    }

    pub fn last_key(&self) -> Key {
        self.len().checked_sub(1).map_or(Key::MIN, |row| self.key(row))
    }

    pub fn bytes(&self) -> usize {
        bytes_of(&self.rows) + self.times.inner().len()
    }

    /// How many rows are at or before `key`.
    pub fn rank(&self, key: Key) -> usize {
        let ties =
            self.times.partition_point(|&time| time < key.time)..self.times.partition_point(|&time| time <= key.time);
        ties.start + self.positions[ties].partition_point(|&position| position <= key.position)
    }

    pub fn slice(&self, rows: Range<usize>) -> Self {
        let (start, length) = (rows.start, rows.len());
        let (times, positions) = (self.times.slice(start, length), self.positions.slice(start, length));
        let rows = self.rows.slice(start, length);
        Self { rows, times, positions, span: self.span.clone(), indexes: Indexes::default() }
    }

    /// The rows at or before `key`, and the rest.
    pub(super) fn split(&self, key: Key) -> (Self, Self) {
        let rank = self.rank(key);
        (self.slice(0..rank), self.slice(rank..self.len()))
    }

    pub(super) fn between(&self, after: Key, through: Key) -> Self {
        let start = self.rank(after);
        self.slice(start..self.rank(through).max(start))
    }

    pub(super) fn with_positions(self, wanted: &Range<i64>) -> Result<Self> {
        let span = self.span.start.max(wanted.start)..self.span.end.min(wanted.end);
        if span == self.span || span.is_empty() {
            return Ok(self.slice(0..if span.is_empty() { 0 } else { self.len() }));
        }
        let keep = BooleanBuffer::collect_bool(self.len(), |row| wanted.contains(&self.positions[row]));
        Ok(Self { span, ..self.filter(keep)? })
    }

    pub(super) fn filter(self, keep: BooleanBuffer) -> Result<Self> {
        let kept = |values: &[i64]| keep.set_indices().map(|row| values[row]).collect();
        let (times, positions) = (kept(&self.times), kept(&self.positions));
        let rows = filter_record_batch(&self.rows, &BooleanArray::new(keep, None))?;
        Ok(Self { rows, times, positions, span: self.span, indexes: Indexes::default() })
    }

    pub(super) fn project(self, columns: &[usize]) -> Result<Self> {
        Ok(Self { rows: self.rows.project(columns)?, ..self })
    }

    /// One chunk of all the rows, in the order of `sort_key`. There must be at least one chunk.
    pub(super) fn sorted_by<K: Ord>(chunks: &[Self], sort_key: impl Fn(Key) -> K) -> Result<Self> {
        let all = match chunks {
            [only] => only.clone(),
            _ => Self {
                rows: concat_batches(chunks[0].rows.schema_ref(), chunks.iter().map(|chunk| &chunk.rows))?,
                times: chunks.iter().flat_map(|chunk| chunk.times.iter().copied()).collect(),
                positions: chunks.iter().flat_map(|chunk| chunk.positions.iter().copied()).collect(),
                span: enclosing(chunks.iter().map(|chunk| &chunk.span)),
                indexes: Indexes::default(),
            },
        };
        if (0..all.len()).is_sorted_by_key(|row| sort_key(all.key(row))) {
            return Ok(all);
        }
        let mut order = all.roughly_in_order();
        order.sort_by_key(|&row| sort_key(all.key(row as usize)));
        let gather = |values: &[i64]| order.iter().map(|&row| values[row as usize]).collect();
        let (times, positions) = (gather(&all.times), gather(&all.positions));
        let order = UInt32Array::from(order);
        let columns = all.rows.columns().iter().map(|column| take(column, &order, None)).collect::<Result<_, _>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(order.len()));
        let rows = RecordBatch::try_new_with_options(all.rows.schema(), columns, &options)?;
        Ok(Self { rows, times, positions, ..all })
    }

    /// The rows by position if that is quick to find, since it is nearly the stream's order, and a sort gains from that.
    fn roughly_in_order(&self) -> Vec<u32> {
        let Range { start, end } = self.span;
        if (end - start) as usize > 4 * self.len() {
            return (0..self.len() as u32).collect();
        }
        let mut rows = vec![u32::MAX; (end - start) as usize];
        (0..).zip(&self.positions).for_each(|(row, position)| rows[(position - start) as usize] = row);
        rows.retain(|&row| row != u32::MAX);
        rows
    }

    pub(super) fn merged(chunks: &[Self]) -> Result<Self> {
        Self::sorted_by(chunks, |key| key)
    }
}

type IndexByColumns = (Arc<[String]>, Arc<KeyIndex>);

/// The indexes of a chunk in memory. Each is built by the first probe that needs it, so that a write pays for none.
#[derive(Debug, Default)]
pub(super) struct Indexes(pub Mutex<Vec<IndexByColumns>>);

impl Indexes {
    pub fn are_built(&self) -> bool {
        self.0.try_lock().is_none_or(|indexes| !indexes.is_empty())
    }
}

impl Clone for Indexes {
    /// A chunk is cloned in order to be changed, so the clone has no indexes.
    fn clone(&self) -> Self {
        Self::default()
    }
}

pub(super) fn span_of<'a>(positions: impl IntoIterator<Item = &'a i64>) -> Range<i64> {
    let (lowest, highest) = positions.into_iter().copied().minmax().into_option().unwrap_or_default();
    lowest..highest + 1
}

pub(super) fn enclosing<'a>(spans: impl Iterator<Item = &'a Range<i64>>) -> Range<i64> {
    spans.cloned().reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default()
}

/// The bytes of these rows alone, however large the buffers that they are a slice of.
pub(crate) fn bytes_of(rows: &RecordBatch) -> usize {
    rows.columns().iter().map(|column| column.to_data().get_slice_memory_size().unwrap_or(0)).sum()
}

/// Appends to a list of chunks. Small ones are merged as a binary counter carries, so that a million
/// one-row writes make few chunks, and each row is copied only a few times.
pub(super) fn push_compacting(chunks: &mut Vec<Arc<Chunk>>, mut chunk: Chunk) -> Result<()> {
    const LARGE: usize = 16_384;
    if chunk.is_empty() {
        return Ok(());
    }
    while let Some(last) = chunks.pop_if(|last| last.len() <= 2 * chunk.len() && last.len() + chunk.len() <= LARGE) {
        chunk = Chunk::merged(&[Arc::unwrap_or_clone(last), chunk])?;
    }
    chunks.push(Arc::new(chunk));
    Ok(())
}

/// The columns of `schema`, by name. One that was added after the rows were written is NULL, unless the one row of
/// `older_values` has it.
pub(super) fn conform(rows: &RecordBatch, schema: &SchemaRef, older_values: Option<&Batch>) -> Result<RecordBatch> {
    let columns = schema.fields().iter().map(|field| match rows.column_by_name(field.name()) {
        Some(column) => Ok(column.clone()),
        None => match older_values.and_then(|Batch(row)| row.column_by_name(field.name())) {
            Some(value) => take(value, &UInt32Array::from_value(0, rows.num_rows()), None),
            None => Ok(new_null_array(field.data_type(), rows.num_rows())),
        },
    });
    let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns.collect::<Result<_, _>>()?, &options)?)
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, Int64Array};

    use super::*;

    /// A row for each time, numbered from `first`. Its one column has its position.
    fn chunk(times: &[Time], first: i64) -> Chunk {
        let positions = Int64Array::from_iter_values((first..).take(times.len()));
        let rows = RecordBatch::try_from_iter([(POSITION, Arc::new(positions.clone()) as ArrayRef)]).unwrap();
        Chunk::new(rows, times.to_vec().into(), positions.values().clone()).unwrap()
    }

    fn rows_of(chunk: &Chunk) -> &[i64] {
        let rows = chunk.rows.column(0).as_primitive::<Int64Type>().values();
        assert_eq!(*rows, chunk.positions);
        rows
    }

    #[test]
    fn rows_are_ordered_by_time_and_then_by_position() {
        let merged = Chunk::merged(&[chunk(&[20, 10], 4), chunk(&[30, 20, 10], 1)]).unwrap();
        assert_eq!(rows_of(&merged), [3, 5, 2, 4, 1]);
        assert_eq!(rows_of(&merged.with_positions(&(2..5)).unwrap()), [3, 2, 4]);
    }

    #[test]
    fn a_chunk_can_be_cut_between_rows_of_one_time() {
        let chunk = chunk(&[10, 20, 20, 30], 1);
        let (front, rest) = chunk.split(Key { time: 20, position: 2 });
        assert_eq!([rows_of(&front), rows_of(&rest)], [[1, 2], [3, 4]]);
        assert_eq!(rows_of(&chunk.between(Key::before(20), Key::after(20))), [2, 3]);
        assert!(chunk.between(Key::after(20), Key::before(20)).is_empty());
    }

    #[test]
    fn many_small_writes_make_few_chunks() {
        let mut chunks = Vec::new();
        (1..=1_000).for_each(|row| push_compacting(&mut chunks, chunk(&[row], row)).unwrap());
        assert!(chunks.len() <= 10, "{} chunks", chunks.len());
        assert!(chunks.iter().flat_map(|chunk| rows_of(chunk)).copied().eq(1..=1_000));
    }
}
