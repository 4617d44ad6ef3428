//! Puts the output of several shards in the order that one shard would have given it.

use arrow::array::{AsArray, RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};
use arrow::datatypes::Int64Type;

use super::delta::known;
use crate::error::Result;
use crate::kernels::counting_sort::rising_order;
use crate::store::bytes_of;
use crate::types::time::{END, Time};

/// What output is ordered by: a time, and then the number of an input row.
pub(in crate::operator) type Rank = (Time, i64);

/// Holds rows until no shard can still produce one that sorts before them. Rows of equal rank keep their order.
pub(in crate::operator) struct Merge {
    /// The column that has the second part of the rank.
    number_column: usize,
    /// Whether the first part is the time at which a row was known. Otherwise it is 0.
    is_by_time: bool,
    held: Vec<RecordBatch>,
    pub bytes: usize,
}

impl Merge {
    pub fn new(number_column: usize, is_by_time: bool) -> Self {
        Self { number_column, is_by_time, held: Vec::new(), bytes: 0 }
    }

    pub fn push(&mut self, batch: RecordBatch) {
        if batch.num_rows() > 0 {
            self.bytes += bytes_of(&batch);
            self.held.push(batch);
        }
    }

    fn numbers<'a>(&self, batch: &'a RecordBatch) -> &'a [i64] {
        batch.column(self.number_column).as_primitive::<Int64Type>().values()
    }

    pub fn rank(&self, batch: &RecordBatch, row: usize) -> Rank {
        (if self.is_by_time { known(batch)[row] } else { 0 }, self.numbers(batch)[row])
    }

    /// The earliest time at which a held row was known, or [`END`].
    pub fn earliest(&self) -> Time {
        self.held.iter().flat_map(known).copied().fold(END, Time::min)
    }

    /// Removes the rows up to `bound`, or all if there is none, and returns them in order.
    pub fn release(&mut self, bound: Option<Rank>) -> Result<Option<RecordBatch>> {
        let is_due =
            |batch: &&RecordBatch| (0..batch.num_rows()).any(|row| bound.is_none_or(|it| self.rank(batch, row) <= it));
        let Some(first) = self.held.iter().find(is_due) else { return Ok(None) };
        let all = concat_batches(&first.schema(), &std::mem::take(&mut self.held))?;
        self.bytes = 0;
        let mut order = rising_order(self.numbers(&all));
        if self.is_by_time {
            let times = Vec::from_iter(order.iter().map(|&row| known(&all)[row as usize]));
            if !times.is_sorted() {
                order = rising_order(&times).into_iter().map(|place| order[place as usize]).collect();
            }
        }
        let count = order.partition_point(|&row| bound.is_none_or(|bound| self.rank(&all, row as usize) <= bound));
        if count < order.len() {
            self.push(take_record_batch(&all, &UInt32Array::from(order.split_off(count)))?);
        } else if order.is_sorted() {
            return Ok(Some(all));
        }
        Ok(Some(take_record_batch(&all, &UInt32Array::from(order))?))
    }
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::Fields;

    use super::super::delta::{ranked, sequence, with_sequence};
    use super::*;

    #[test]
    fn rows_wait_for_the_bound_and_come_by_time_and_then_by_number() {
        let (schema, mut merge) = (with_sequence(&Fields::empty()), Merge::new(0, true));
        merge.push(ranked(&schema, [], vec![7, 1], vec![10, 30]).unwrap());
        merge.push(ranked(&schema, [], vec![2, 9, 0], vec![10, 20, 40]).unwrap());
        assert_eq!(sequence(&merge.release(Some((20, 9))).unwrap().unwrap()), [2, 7, 9]);
        assert_eq!(merge.earliest(), 30);
        assert_eq!(sequence(&merge.release(None).unwrap().unwrap()), [1, 0]);
    }
}
