//! Small helpers for what is shown to a client.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema};

use crate::error::Result;

/// The same instants, to be shown as they are in `zone`.
pub(crate) fn in_zone(rows: &RecordBatch, zone: &Arc<str>) -> Result<RecordBatch> {
    fn moved(data_type: &DataType, zone: &Arc<str>) -> DataType {
        match data_type {
            DataType::Timestamp(unit, Some(_)) => DataType::Timestamp(*unit, Some(zone.clone())),
            DataType::List(element) if element.data_type().is_temporal() => {
                DataType::new_list(moved(element.data_type(), zone), true)
            }
            other => other.clone(),
        }
    }
    let (mut fields, mut columns) = (Vec::new(), Vec::new());
    for (field, column) in rows.schema_ref().fields().iter().zip(rows.columns()) {
        let data_type = moved(column.data_type(), zone);
        columns.push(cast(column, &data_type)?);
        fields.push(Field::clone(field).with_data_type(data_type));
    }
    let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
    Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)?)
}

/// As in `1 row` and `2 rows`.
pub(crate) fn counted(count: usize, noun: &str) -> String {
    let plural = if noun.ends_with("ch") { "es" } else { "s" };
    format!("{count} {noun}{}", if count == 1 { "" } else { plural })
}
