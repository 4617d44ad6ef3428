//! Checks and restores the order of an operator's input.

use arrow::array::{RecordBatch, UInt32Array};
use arrow::buffer::ScalarBuffer;
use arrow::compute::{SortOptions, concat_batches, take_record_batch};
use arrow::datatypes::Schema;
use arrow::row::{OwnedRow, RowConverter, Rows, SortField};
use itertools::Itertools;

use crate::error::Result;
use crate::operator::runtime::Stats;
use crate::store::bytes_of;
use crate::types::time::{self, END, Time};

/// Turns the columns that rows are ordered by into bytes that compare as they do.
struct SortKeys {
    columns: Vec<usize>,
    format: RowConverter,
}

impl SortKeys {
    fn new(schema: &Schema, order: &[(usize, SortOptions)]) -> Result<Self> {
        let type_of = |column| schema.field(column).data_type().clone();
        let fields = order.iter().map(|&(column, options)| SortField::new_with_options(type_of(column), options));
        let format = RowConverter::new(fields.collect())?;
        Ok(Self { columns: order.iter().map(|(column, _)| *column).collect(), format })
    }

    fn of(&self, batch: &RecordBatch) -> Result<Rows> {
        Ok(self.format.convert_columns(batch.project(&self.columns)?.columns())?)
    }
}

/// Tells whether batches have come in order so far.
pub(crate) struct OrderCheck {
    keys: SortKeys,
    last: Option<OwnedRow>,
}

impl OrderCheck {
    pub fn new(schema: &Schema, order: &[(usize, SortOptions)]) -> Result<Self> {
        Ok(Self { keys: SortKeys::new(schema, order)?, last: None })
    }

    pub fn continues(&mut self, batch: &RecordBatch) -> Result<bool> {
        let keys = self.keys.of(batch)?;
        let is_sorted = self.last.iter().map(OwnedRow::row).chain(&keys).is_sorted();
        self.last = keys.iter().next_back().map(|last| last.owned()).or(self.last.take());
        Ok(is_sorted)
    }
}

/// Holds live rows until no other row can have their time, and then sorts them. Ties keep their order.
pub(crate) struct Reorder {
    keys: SortKeys,
    /// In the order in which they came. Each has rows, in order of time.
    held: Vec<Held>,
    rows: usize,
    bytes: usize,
}

struct Held {
    batch: RecordBatch,
    times: ScalarBuffer<Time>,
    row_bytes: usize,
}

impl Reorder {
    /// The first key is the event time.
    pub fn new(schema: &Schema, order: &[(usize, SortOptions)]) -> Result<Self> {
        Ok(Self { keys: SortKeys::new(schema, order)?, held: Vec::new(), rows: 0, bytes: 0 })
    }

    pub(in crate::operator) fn add_to(&self, stats: &mut Stats) {
        stats.held_rows += self.rows;
        stats.bytes += self.bytes;
    }

    pub fn clear(&mut self) {
        (self.held, self.rows, self.bytes) = (Vec::new(), 0, 0);
    }

    /// The rows that it holds. Adding them to an empty one, in this order, makes it the same.
    pub fn batches(&self) -> impl Iterator<Item = &RecordBatch> {
        self.held.iter().map(|held| &held.batch)
    }

    /// The time of its earliest row.
    pub fn first_time(&self) -> Option<Time> {
        self.held.iter().map(|held| held.times[0]).min()
    }

    pub fn add(&mut self, mut batch: RecordBatch) -> Result<()> {
        let mut times = time::positions(batch.column(self.keys.columns[0]))?;
        if !times.is_sorted() {
            let order =
                UInt32Array::from_iter_values((0..times.len() as u32).sorted_by_key(|&row| times[row as usize]));
            (batch, times) = (take_record_batch(&batch, &order)?, times.iter().copied().sorted().collect());
        }
        if let Some(row_bytes) = bytes_of(&batch).checked_div(times.len()) {
            (self.rows, self.bytes) = (self.rows + times.len(), self.bytes + times.len() * row_bytes);
            self.held.push(Held { batch, times, row_bytes });
        }
        Ok(())
    }

    /// The latest time up to `last` whose rows, with the earlier ones, fit in `bytes`. It is at least `first`.
    fn cut(&self, mut first: Time, mut last: Time, bytes: usize) -> Time {
        let part = |held: &Held, through: Time| held.times.partition_point(|&time| time <= through) * held.row_bytes;
        let size = |through: Time| self.held.iter().map(|held| part(held, through)).sum::<usize>();
        if self.bytes <= bytes || size(last) <= bytes {
            return last;
        }
        while last.abs_diff(first) > 1 {
            let middle = first.midpoint(last);
            *(if size(middle) <= bytes { &mut first } else { &mut last }) = middle;
        }
        first
    }

    /// Removes the earliest rows, and returns them in order. Only those `before` a time are due, or all if there is
    /// none. It takes about `bytes` of them, but always all rows of a time together.
    pub fn release(&mut self, before: Option<Time>, bytes: usize) -> Result<Option<RecordBatch>> {
        let Some(first) = self.first_time().filter(|&first| before.is_none_or(|before| first < before)) else {
            return Ok(None);
        };
        let through = self.cut(first, before.map_or(END, |before| before - 1), bytes);
        let (is_due, mut due) = (|&time: &Time| time <= through, Vec::new());
        self.held.retain_mut(|Held { batch, times, row_bytes }| {
            if is_due(&times[0]) {
                let count = times.partition_point(is_due);
                due.push(batch.slice(0, count));
                (*batch, *times) = (batch.slice(count, times.len() - count), times.slice(count, times.len() - count));
                (self.rows, self.bytes) = (self.rows - count, self.bytes - count * *row_bytes);
            }
            !times.is_empty()
        });
        let all = concat_batches(due[0].schema_ref(), &due)?;
        let keys = self.keys.of(&all)?;
        if keys.iter().is_sorted() {
            return Ok(Some(all));
        }
        let order = (0..all.num_rows() as u32).sorted_by_key(|&row| keys.row(row as usize));
        Ok(Some(take_record_batch(&all, &UInt32Array::from_iter_values(order))?))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, AsArray, Int64Array};
    use arrow::datatypes::Int64Type;

    use super::*;

    #[test]
    fn a_small_allowance_releases_one_time_after_another_and_ties_keep_their_order() {
        let column = |values: [i64; 5]| Arc::new(Int64Array::from(values.to_vec())) as ArrayRef;
        let rows = RecordBatch::try_from_iter([("time", column([30, 10, 20, 10, 40])), ("n", column([0, 1, 2, 3, 4]))])
            .unwrap();
        let mut reorder = Reorder::new(rows.schema_ref(), &[(0, SortOptions::default())]).unwrap();
        reorder.add(rows).unwrap();
        let pieces = std::iter::from_fn(|| reorder.release(Some(40), 1).unwrap());
        let numbers = Vec::from_iter(pieces.map(|rows| rows.column(1).as_primitive::<Int64Type>().values().to_vec()));
        assert_eq!(numbers, [vec![1, 3], vec![2], vec![0]]);
        assert_eq!(reorder.first_time(), Some(40));
    }
}
