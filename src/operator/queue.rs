//! Rows that wait their turn, in the order in which they came.

use std::collections::VecDeque;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;

use super::Load;
use super::snapshot::{Restore, Save, restore_part, save_part};
use super::stage::known;
use crate::error::Result;
use crate::store::bytes_of;
use crate::types::time::Time;

#[derive(Default)]
pub(super) struct Queue {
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

    /// For rows in order of time: those that `is_due` holds for, up to the first that it does not.
    pub fn take_while(&mut self, is_due: impl Fn(Time) -> bool) -> Vec<RecordBatch> {
        let due = self.batches.iter().map(|(batch, _)| known(batch).partition_point(|&time| is_due(time)));
        self.take(due.take_while(|&count| count > 0).sum())
    }

    /// When its first row was known.
    pub fn first_time(&self) -> Option<Time> {
        self.batches.front().map(|(batch, _)| known(batch)[0])
    }

    pub fn add_to(&self, load: &mut Load) {
        load.bytes += self.bytes;
        load.held_rows += self.rows;
    }

    pub fn save(&self, save: Save<'_>) -> Result<()> {
        save_part(save, &self.batches.len(), [])?;
        self.batches.iter().try_for_each(|(batch, _)| save_part(save, &(), [batch.clone()]))
    }

    pub fn restore(&mut self, next: Restore<'_>, schema: &SchemaRef) -> Result<()> {
        let (count, []): (usize, _) = restore_part(next)?;
        (0..count).try_for_each(|_| {
            let ((), [rows]) = restore_part(next)?;
            self.extend([next.rows(rows, schema)?])
        })
    }
}
