//! The Kafka topic that a stream reads, and how far it has read. That is committed with the rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, Int32Array, Int64Array, RecordBatch, StringArray, new_null_array};
use arrow::datatypes::{DataType, Field, TimeUnit};
use serde::{Deserialize, Deserializer, Serialize};

use super::catalog::Catalog;
use super::change::{Edit, Receipt, Target, Write};
use super::encoding::{Batch, since};
use super::relation::Columns;
use super::stream::{Stream, StreamOptions};
use crate::error::{Code, Result};
use crate::time::Time;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Topic {
    pub brokers: Vec<String>,
    pub name: String,
    /// The stream that keeps the messages which cannot be rows. It is created and dropped with this one.
    pub rejects: String,
    pub cursors: Cursors,
}

/// By partition.
pub(crate) type Cursors = BTreeMap<i32, Cursor>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Cursor {
    /// The first offset that has not been stored.
    pub next: i64,
    /// The latest event time of those that have.
    pub latest: Time,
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
    Stream::new(Columns::new(fields, BTreeMap::new()), 0, options, None)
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
        let kept_in = topic.rejects.clone();
        rows.iter().try_for_each(|Batch(rows)| stream.append(&stream.stamp(rows, *time)?).map(drop))?;
        stream.advance(*watermark)?;
        if rejects.is_empty() {
            return Ok(());
        }
        let target = self.target(&kept_in)?;
        let edit = Edit { rows: vec![Batch(rows_of(rejects, self.stream(&target)?)?)], ..Edit::new(target) };
        self.write(&Write { edits: vec![edit], id: None, time: *time }, &mut Receipt::default())
    }

    /// A reader would stop at its next reject, if the stream for those were closed or had other columns.
    pub(crate) fn check_not_rejects(&self, target: &Target) -> Result<()> {
        let owner = self.streams().find(|(_, stream)| stream.topic.iter().any(|topic| topic.rejects == target.name));
        owner.map_or(Ok(()), |(name, _)| {
            Err(Code::DependentObjects.error(format!("\"{}\" belongs to stream \"{name}\"", target.name)))
        })
    }

    /// `targets`, and the streams of their rejects.
    pub(super) fn with_rejects(&self, targets: &[Target]) -> Result<Vec<Target>> {
        let (mut all, is_among) = (targets.to_vec(), |name: &str| targets.iter().any(|target| target.name == name));
        for (name, topic) in self.streams().filter_map(|(name, stream)| Some((name, stream.topic.as_ref()?))) {
            match (is_among(name), is_among(&topic.rejects)) {
                (true, false) => all.push(self.target(&topic.rejects)?),
                (false, true) => {
                    let message =
                        format!("\"{}\" belongs to stream \"{name}\", and is dropped with that", topic.rejects);
                    return Err(Code::DependentObjects.error(message));
                }
                _ => {}
            }
        }
        Ok(all)
    }
}
