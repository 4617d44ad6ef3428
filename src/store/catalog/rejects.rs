//! Streams that keep rejects: the messages of a topic that cannot be rows, and the rows that a query has left out.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, Int32Array, Int64Array, RecordBatch, StringArray, new_null_array};
use arrow::datatypes::{DataType, Field, TimeUnit};

use super::version::Catalog;
use crate::error::Result;
use crate::store::columns::Columns;
use crate::store::options::StreamOptions;
use crate::store::stream::Stream;
use crate::store::topic::Reject;
use crate::store::write::{Edit, Write};
use crate::types::time::Time;

impl Stream {
    /// A stream of rejects. The first of `fields` is the time at which each was stored.
    pub fn for_rejects(fields: Vec<Field>, retention: Option<i64>) -> Self {
        let options = StreamOptions { stamps_rows: true, retention, ..StreamOptions::default() };
        Self::new(Columns::new(fields, BTreeMap::new()), 0, options, None)
    }
}

impl Catalog {
    /// The write that adds rows to the stream of rejects `name`. `values` has all of its columns but the first.
    pub fn write_of_rejects(&self, name: &str, mut values: Vec<ArrayRef>, now: Time) -> Result<Write> {
        let target = self.target(name)?;
        let fields = self.stream(&target)?.columns.schema().fields();
        values.insert(0, new_null_array(fields[0].data_type(), values[0].len()));
        let named = fields.iter().zip(values).map(|(field, values)| (field.name(), values, true));
        let rows = RecordBatch::try_from_iter_with_nullable(named)?;
        Ok(Write { edits: vec![Edit::new(target, rows.into())], time: now })
    }
}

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
    let id = if stream.id == 0 { 0 } else { stream.id + 1 };
    Stream { id, ..Stream::for_rejects(fields, stream.options.retention) }
}

pub(super) fn columns_of_rejects(rejects: &[Reject]) -> Vec<ArrayRef> {
    let payloads = || rejects.iter().map(|reject| reject.payload.as_deref());
    let texts = payloads().map(|payload| str::from_utf8(payload?).ok().filter(|text| !text.contains('\0')));
    vec![
        Arc::new(Int32Array::from_iter_values(rejects.iter().map(|reject| reject.partition))),
        Arc::new(Int64Array::from_iter_values(rejects.iter().map(|reject| reject.offset))),
        Arc::new(StringArray::from_iter_values(rejects.iter().map(|reject| &reject.reason))),
        Arc::new(StringArray::from_iter(texts)),
        Arc::new(BinaryArray::from_iter(payloads())),
    ]
}
