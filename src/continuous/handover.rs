//! Which results a query adds after it has replaced one that read other streams.
//!
//! Input positions cannot tell that alone, since a query holds rows back until all its streams have come as far. So
//! the old query's watermark does, and at the watermark itself, where some results may be stored and others not, their values.

use std::collections::HashMap;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::row::{OwnedRow, RowConverter, SortField};

use crate::error::{Error, Result};
use crate::store::{Catalog, Handover, Key, Selection};
use crate::types::time::{self, Time};

/// Lets through only the results that the old query has not stored. It is not saved, so a query takes no snapshot until it has passed the handover.
pub(super) struct HandoverFilter {
    handover: Handover,
    /// The id of the results.
    results: u64,
    /// Those that are stored at the watermark, and that the new query has not given again. They are read at first need.
    unmatched: Option<(RowConverter, HashMap<OwnedRow, usize>)>,
}

impl HandoverFilter {
    pub fn new(handover: Handover, results: u64) -> Self {
        Self { handover, results, unmatched: None }
    }

    pub fn is_passed_at(&self, watermark: Time) -> bool {
        watermark > self.handover.watermark
    }

    /// `rows` have the columns of the results, the last of which is `_time`.
    pub fn new_among(&mut self, rows: &RecordBatch, catalog: &Catalog) -> Result<RecordBatch> {
        let (times, watermark) = (time::times(rows.column(rows.num_columns() - 1))?, self.handover.watermark);
        let (format, unmatched) = match self.unmatched.take() {
            Some(known) => self.unmatched.insert(known),
            None => self.unmatched.insert(self.stored(rows, catalog)?),
        };
        let encoded = format.convert_columns(rows.columns())?;
        let is_new = times.iter().zip(&encoded).map(|(&time, row)| match unmatched.get_mut(&row.owned()) {
            Some(count @ 1..) => {
                *count -= 1;
                false
            }
            _ => time >= watermark,
        });
        Ok(filter_record_batch(rows, &is_new.collect::<BooleanArray>())?)
    }

    fn stored(&self, like: &RecordBatch, catalog: &Catalog) -> Result<(RowConverter, HashMap<OwnedRow, usize>)> {
        let (_, results) = catalog.stream_by_id(self.results).ok_or_else(Error::cancelled)?;
        let fields = like.columns().iter().map(|column| SortField::new(column.data_type().clone()));
        let (format, mut counts) = (RowConverter::new(fields.collect())?, HashMap::new());
        let Handover { watermark, last_position } = self.handover;
        let old_results = Selection::positions((0..like.num_columns()).collect(), 0..last_position + 1);
        let at_watermark = Selection { after: Key::before(watermark), through: Key::after(watermark), ..old_results };
        for chunk in results.scan(&at_watermark)? {
            let rows = format.convert_columns(chunk?.rows.columns())?;
            rows.iter().for_each(|row| *counts.entry(row.owned()).or_default() += 1);
        }
        Ok((format, counts))
    }
}
