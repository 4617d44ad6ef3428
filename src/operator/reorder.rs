//! Checks and restores the order of a pattern's input.

use arrow::array::{BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::{SortOptions, concat_batches, filter_record_batch, take_record_batch};
use arrow::datatypes::Schema;
use arrow::row::{OwnedRow, RowConverter, Rows, SortField};

use super::snapshot::{Piece, Restore, Save, misfit};
use crate::error::Result;
use crate::store::Batch;
use crate::time::{self, DAWN, END, Time};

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
    held: Vec<RecordBatch>,
    earliest: Time,
}

impl Reorder {
    /// The first key is the event time.
    pub fn new(schema: &Schema, order: &[(usize, SortOptions)]) -> Result<Self> {
        Ok(Self { keys: SortKeys::new(schema, order)?, held: Vec::new(), earliest: END })
    }

    pub(super) fn rows(&self) -> usize {
        self.held.iter().map(RecordBatch::num_rows).sum()
    }

    pub(super) fn clear(&mut self) {
        (self.held, self.earliest) = (Vec::new(), END);
    }

    pub(super) fn save(&self, save: Save<'_>) -> Result<()> {
        save(Piece::Reorder { held: self.held.iter().cloned().map(Batch).collect() })
    }

    pub(super) fn restore(&mut self, next: Restore<'_>) -> Result<()> {
        let Piece::Reorder { held } = next()? else { return Err(misfit()) };
        self.push(held.into_iter().map(|Batch(rows)| rows).collect(), Some(DAWN)).map(drop)
    }

    /// Returns the rows before `watermark`, or all of them if it is `None`.
    pub fn push(&mut self, batches: Vec<RecordBatch>, watermark: Option<Time>) -> Result<Vec<RecordBatch>> {
        let time_column = self.keys.columns[0];
        for batch in batches {
            self.earliest = time::times(batch.column(time_column))?.iter().copied().fold(self.earliest, Time::min);
            self.held.push(batch);
        }
        if self.held.is_empty() || watermark.is_some_and(|watermark| self.earliest >= watermark) {
            return Ok(Vec::new());
        }
        let all = concat_batches(self.held[0].schema_ref(), &self.held)?;
        let (times, keys) = (time::times(all.column(time_column))?, self.keys.of(&all)?);
        let is_due = |time: Time| watermark.is_none_or(|watermark| time < watermark);
        let mut due: Vec<u32> = (0..).zip(&times).filter(|(_, time)| is_due(**time)).map(|(row, _)| row).collect();
        due.sort_by_key(|&row| keys.row(row as usize));
        let kept = filter_record_batch(&all, &BooleanArray::from_iter(times.iter().map(|&time| !is_due(time))))?;
        self.held = Vec::from_iter((kept.num_rows() > 0).then_some(kept));
        self.earliest = times.iter().copied().filter(|&time| !is_due(time)).min().unwrap_or(END);
        Ok(vec![take_record_batch(&all, &UInt32Array::from(due))?])
    }
}
