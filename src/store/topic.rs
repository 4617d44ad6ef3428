//! The Kafka topic that a stream reads, and how far it has read. That is committed with the rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, Int32Array, Int64Array, RecordBatch, StringArray, new_null_array};
use arrow::datatypes::{DataType, Field, TimeUnit};
use serde::{Deserialize, Deserializer, Serialize};

use super::catalog::Catalog;
use super::change::{Edit, Receipt, Target, Write};
use super::encoding::{Batch, since, since_6};
use super::late::LateRows;
use super::options::StreamOptions;
use super::relation::Columns;
use super::stream::Stream;
use crate::error::{Code, Result};
use crate::types::time::{MIN_TIME, Time};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Topic {
    pub brokers: Vec<String>,
    pub name: String,
    /// The stream that keeps the messages which cannot be rows. It is created and dropped with this one.
    pub rejects: String,
    pub cursors: Cursors,
    #[serde(deserialize_with = "since_6")]
    pub epoch_units: EpochUnits,
}

/// What a number in a column of times counts, in nanoseconds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct EpochUnits {
    /// The option `epoch_unit`.
    pub given: Option<i64>,
    /// Otherwise the first number of each column settles it.
    pub by_column: BTreeMap<String, i64>,
}

/// By partition.
pub(crate) type Cursors = BTreeMap<i32, Cursor>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Cursor {
    /// The first offset that has not been stored.
    pub next: i64,
    /// The latest event time of those that have.
    pub latest: Time,
    #[serde(deserialize_with = "since_6")]
    pub last: Option<Mark>,
}

impl Cursor {
    pub fn at(next: i64) -> Self {
        Self { next, latest: MIN_TIME, last: None }
    }
}

/// It tells a message from another that has taken its offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub offset: i64,
    pub checksum: u32,
}

/// All that became of the messages between two sets of cursors.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Consumed {
    pub stream: Target,
    pub from: Cursors,
    pub to: Cursors,
    pub rows: Vec<Batch>,
    pub rejects: Vec<Reject>,
    pub watermark: Time,
    /// What `DEFAULT now()` gives.
    pub time: Time,
    /// The columns whose unit these messages have settled.
    #[serde(deserialize_with = "since_6")]
    pub epoch_units: BTreeMap<String, i64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Reject {
    pub partition: i32,
    pub offset: i64,
    pub reason: String,
    pub payload: Option<Vec<u8>>,
}

pub(super) fn since_5<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Arc<Topic>>, D::Error> {
    since(5, None, deserializer)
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
    let options = StreamOptions { stamps_rows: true, retention: stream.options.retention, ..StreamOptions::default() };
    let id = if stream.id == 0 { 0 } else { stream.id + 1 };
    Stream { id, ..Stream::new(Columns::new(fields, BTreeMap::new()), 0, options, None) }
}

fn rows_of(rejects: &[Reject], stream: &Stream) -> Result<RecordBatch> {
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

impl Catalog {
    pub(super) fn consume(&mut self, consumed: &Consumed) -> Result<()> {
        let Consumed { from, to, rows, rejects, watermark, time, .. } = consumed;
        let stream = self.open_stream(&consumed.stream)?;
        let Some(topic) = stream.topic.as_mut().filter(|topic| topic.cursors == *from).map(Arc::make_mut) else {
            return Err(Code::Conflict.error("the stream has read on in the meantime"));
        };
        topic.cursors = to.clone();
        topic.epoch_units.by_column.extend(consumed.epoch_units.clone());
        let kept_in = topic.rejects.clone();
        let mut late = LateRows::default();
        for Batch(rows) in rows {
            late += stream.store(rows, *time)?;
        }
        stream.advance(*watermark)?;
        self.count_skipped(&consumed.stream.name, late)?;
        if rejects.is_empty() {
            return Ok(());
        }
        let target = self.target(&kept_in)?;
        let edit = Edit { rows: vec![Batch(rows_of(rejects, self.stream(&target)?)?)], ..Edit::new(target) };
        self.write(&Write::new(vec![edit], *time), &mut Receipt::default())
    }
}
