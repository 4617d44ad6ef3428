//! The stream that keeps the messages of a topic which cannot be rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, Int32Array, Int64Array, RecordBatch, StringArray, new_null_array};
use arrow::datatypes::{DataType, Field, TimeUnit};

use crate::error::Result;
use crate::store::columns::Columns;
use crate::store::options::StreamOptions;
use crate::store::stream::Stream;
use crate::store::topic::Reject;

/// For the rejects of `stream`. The log does not have these columns, so they are part of the format.
pub(super) fn stream_of_rejects(stream: &Stream) -> Stream {
    let fields = vec![
        Field::new("rejected_at", DataType::Timestamp(TimeUnit::Nanosecond, Some("+00:00".into())), false),
        Field::new("kafka_partition", DataType::Int32, true),
        Field::new("kafka_offset", DataType::Int64, true),
        Field::new("reason", DataType::Utf8, true),
        Field::new("message", DataType::Utf8, true),
        Field::new("payload", DataType::Binary, true),
    ];
    let options = StreamOptions { stamps_rows: true, retention: stream.options.retention, ..StreamOptions::default() };
    let id = if stream.id == 0 { 0 } else { stream.id + 1 };
    Stream { id, ..Stream::new(Columns::new(fields, BTreeMap::new()), 0, options, None) }
}

pub(super) fn rows_of_rejects(rejects: &[Reject], stream: &Stream) -> Result<RecordBatch> {
    let payloads = || rejects.iter().map(|reject| reject.payload.as_deref());
    let texts = payloads().map(|payload| str::from_utf8(payload?).ok().filter(|text| !text.contains('\0')));
    let columns: [ArrayRef; 6] = [
        new_null_array(stream.time_field().data_type(), rejects.len()),
        Arc::new(Int32Array::from_iter_values(rejects.iter().map(|reject| reject.partition))),
        Arc::new(Int64Array::from_iter_values(rejects.iter().map(|reject| reject.offset))),
        Arc::new(StringArray::from_iter_values(rejects.iter().map(|reject| &reject.reason))),
        Arc::new(StringArray::from_iter(texts)),
        Arc::new(BinaryArray::from_iter(payloads())),
    ];
    let named =
        stream.columns.schema().fields().iter().zip(columns).map(|(field, values)| (field.name(), values, true));
    Ok(RecordBatch::try_from_iter_with_nullable(named)?)
}
