//! Rows that wait their turn, in the order in which they came.

use std::collections::VecDeque;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};

use crate::error::Result;
use crate::kernels::counting_sort::rising_order;
use crate::operator::runtime::{Stats, known, sequence};
use crate::store::bytes_of;
use crate::types::time::Time;

/// A first-in, first-out queue of rows, which stay in batches.
#[derive(Default)]
pub(in crate::operator) struct Queue {
    /// Each has rows, and its size in bytes.
    batches: VecDeque<(RecordBatch, usize)>,
    rows: usize,
    bytes: usize,
}

impl Queue {
    pub fn extend(&mut self, batches: impl IntoIterator<Item = RecordBatch>) -> Result<()> {
        const SMALL: usize = 1_024;
        for mut batch in batches.into_iter().filter(|batch| batch.num_rows() > 0) {
            self.rows += batch.num_rows();
            // Small batches are merged as a binary counter carries.
            while let Some((last, bytes)) =
                self.batches.pop_back_if(|(last, _)| last.num_rows() <= batch.num_rows() && batch.num_rows() < SMALL)
            {
                self.bytes -= bytes;
                batch = concat_batches(batch.schema_ref(), [&last, &batch])?;
            }
            let bytes = bytes_of(&batch);
            self.bytes += bytes;
            self.batches.push_back((batch, bytes));
        }
        Ok(())
    }

    /// The first `count` rows.
    pub fn take(&mut self, mut count: usize) -> Vec<RecordBatch> {
        let mut taken = Vec::new();
        while let Some((batch, bytes)) = self.batches.pop_front_if(|_| count > 0) {
            let (rows, kept) = (batch.num_rows(), batch.num_rows().saturating_sub(count));
            if kept > 0 {
                self.batches.push_front((batch.slice(count, kept), bytes * kept / rows));
            }
            (self.rows, self.bytes) = (self.rows - (rows - kept), self.bytes - (bytes - bytes * kept / rows));
            count -= rows - kept;
            taken.push(batch.slice(0, rows - kept));
        }
        taken
    }

    /// For rows in order of time: how many `is_due` holds for, up to the first that it does not.
    pub fn count_while(&self, is_due: impl Fn(Time) -> bool) -> usize {
        let due = self.batches().map(|batch| known(batch).partition_point(|&time| is_due(time)));
        due.take_while(|&count| count > 0).sum()
    }

    /// The mean size of a row.
    pub fn row_bytes(&self) -> usize {
        self.bytes / self.rows.max(1)
    }

    /// When its first row was known.
    pub fn first_time(&self) -> Option<Time> {
        self.time_at(0)
    }

    /// When the row was known that has so many before it.
    pub fn time_at(&self, row: usize) -> Option<Time> {
        self.batches().flat_map(known).nth(row).copied()
    }

    pub fn add_to(&self, stats: &mut Stats) {
        stats.bytes += self.bytes;
        stats.held_rows += self.rows;
    }

    pub fn batches(&self) -> impl Iterator<Item = &RecordBatch> {
        self.batches.iter().map(|(batch, _)| batch)
    }

    /// Brings back the order of arrival, after rows of a keyed operator have been restored shard by shard.
    pub fn sort_by_sequence(&mut self) -> Result<()> {
        let batches @ [first, ..] = &self.take(self.rows)[..] else { return Ok(()) };
        let all = concat_batches(first.schema_ref(), batches)?;
        self.extend([take_record_batch(&all, &UInt32Array::from(rising_order(sequence(&all))))?])
    }
}
