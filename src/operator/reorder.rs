//! Checks and restores the order of an operator's input.

use arrow::array::{RecordBatch, UInt32Array};
use arrow::buffer::ScalarBuffer;
use arrow::compute::{SortOptions, concat_batches, take_record_batch};
use arrow::datatypes::{Schema, SchemaRef};
use arrow::row::{OwnedRow, RowConverter, Rows, SortField};
use itertools::Itertools;

use super::Load;
use super::snapshot::{Piece, Restore, Save, misfit};
use crate::error::Result;
use crate::store::{Batch, bytes_of};
use crate::types::time::{self, Time};

struct SortKeys {
    columns: Vec<usize>,
    format: RowConverter,
}

impl SortKeys {
    fn new(schema: &Schema, order: &[(usize, SortOptions)]) -> Result<Self> {
        let fields = order
            .iter()
            .map(|&(column, options)| SortField::new_with_options(schema.field(column).data_type().clone(), options));
        Ok(Self {
            columns: order.iter().map(|(column, _)| *column).collect(),
            format: RowConverter::new(fields.collect())?,
        })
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

    pub(super) fn add_to(&self, load: &mut Load) {
        load.held_rows += self.rows;
        load.bytes += self.bytes;
    }

    pub(super) fn clear(&mut self) {
        (self.held, self.rows, self.bytes) = (Vec::new(), 0, 0);
    }

    pub(super) fn save(&self, save: Save<'_>) -> Result<()> {
        save(Piece::Reorder { held: self.held.iter().map(|held| Batch(held.batch.clone())).collect() })
    }

    pub(super) fn restore(&mut self, next: Restore<'_>, schema: &SchemaRef) -> Result<()> {
        let Piece::Reorder { held } = next.read()? else { return Err(misfit()) };
        held.into_iter().try_for_each(|Batch(rows)| self.hold(next.rows(rows, schema)?))
    }

    fn hold(&mut self, mut batch: RecordBatch) -> Result<()> {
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

    /// Returns the rows before `watermark`, or all of them if it is `None`.
    pub fn push(&mut self, batches: Vec<RecordBatch>, watermark: Option<Time>) -> Result<Vec<RecordBatch>> {
        batches.into_iter().try_for_each(|batch| self.hold(batch))?;
        let (is_due, mut due) = (|&time: &Time| watermark.is_none_or(|watermark| time < watermark), Vec::new());
        self.held.retain_mut(|Held { batch, times, row_bytes }| {
            if is_due(&times[0]) {
                let count = times.partition_point(is_due);
                due.push(batch.slice(0, count));
                (*batch, *times) = (batch.slice(count, times.len() - count), times.slice(count, times.len() - count));
                (self.rows, self.bytes) = (self.rows - count, self.bytes - count * *row_bytes);
            }
            !times.is_empty()
        });
        let Some(first) = due.first() else { return Ok(due) };
        let all = concat_batches(first.schema_ref(), &due)?;
        let keys = self.keys.of(&all)?;
        if keys.iter().is_sorted() {
            return Ok(vec![all]);
        }
        let order = (0..all.num_rows() as u32).sorted_by_key(|&row| keys.row(row as usize));
        Ok(vec![take_record_batch(&all, &UInt32Array::from_iter_values(order))?])
    }
}
