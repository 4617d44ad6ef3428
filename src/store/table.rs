//! A table, and what an edit does to its rows.

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::{concat_batches, filter_record_batch, interleave_record_batch};

use super::chunk::{bytes_of, conform};
use super::columns::Columns;
use super::format::{Batch, record, stored_struct};
use super::write::Edit;
use crate::error::{Code, Result};

/// Reference data, which lives in memory and in the manifest. Its versions share the batches that they have in common.
#[derive(Clone, Debug)]
pub(crate) struct Table {
    pub id: u64,
    pub columns: Columns,
    pub rows: Vec<Batch>,
    /// Counts its edits.
    pub version: u64,
}

stored_struct!(Table { id, columns, rows, version });

impl Table {
    pub(super) fn bytes(&self) -> usize {
        self.rows.iter().map(|Batch(rows)| bytes_of(rows)).sum()
    }

    pub(super) fn edit(&mut self, edit: &Edit) -> Result<()> {
        if edit.replaces.is_some_and(|version| version != self.version) {
            let message = format!("table \"{}\" was changed by another connection in the meantime", edit.target.name);
            return Err(Code::Conflict.error(message).with_hint("Run the transaction again."));
        }
        self.version += 1;
        if !edit.changed_rows.is_empty() {
            return self.change(&edit.changed_rows, edit.rows.batches.first());
        }
        if edit.truncates {
            self.rows.clear();
        }
        edit.rows.batches.iter().try_for_each(|Batch(rows)| self.append(rows))
    }

    fn append(&mut self, rows: &RecordBatch) -> Result<()> {
        const SMALL: usize = 4_096;
        let mut rows = conform(rows, self.columns.schema(), None)?;
        if let Some(Batch(last)) = self.rows.pop_if(|Batch(last)| last.num_rows() < SMALL) {
            rows = concat_batches(rows.schema_ref(), [&last, &rows])?;
        }
        self.rows.push(Batch(rows));
        Ok(())
    }

    /// Puts the rows of `new` in the place of those that have the rising `numbers`, or deletes those if there is none.
    fn change(&mut self, numbers: &[u64], new: Option<&Batch>) -> Result<()> {
        let new = new.map(|Batch(rows)| conform(rows, self.columns.schema(), None)).transpose()?;
        let (mut numbers, mut end) = (numbers.iter().enumerate().peekable(), 0);
        for Batch(rows) in &mut self.rows {
            let first = end;
            end += rows.num_rows() as u64;
            if numbers.peek().is_none_or(|&(_, &number)| number >= end) {
                continue;
            }
            let changes = (first..end).map(|row| numbers.next_if(|&(_, &number)| number == row).map(|(nth, _)| nth));
            *rows = match &new {
                None => filter_record_batch(rows, &changes.map(|nth| nth.is_none()).collect::<BooleanArray>())?,
                Some(new) => {
                    let sources = changes.enumerate().map(|(row, nth)| nth.map_or((0, row), |nth| (1, nth)));
                    interleave_record_batch(&[rows, new], &Vec::from_iter(sources))?
                }
            };
        }
        self.rows.retain(|Batch(rows)| rows.num_rows() > 0);
        Ok(())
    }
}
