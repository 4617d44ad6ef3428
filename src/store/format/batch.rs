//! Rows as bytes, in Arrow's IPC stream format.

use arrow::array::RecordBatch;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::frame::damaged;
use crate::error::Result;

/// Rows that can be stored in a record, or sent to a worker with serde.
#[derive(Clone, Debug)]
pub(crate) struct Batch(pub RecordBatch);

pub(crate) fn encode_batch(rows: &RecordBatch) -> Result<Vec<u8>> {
    let mut writer = StreamWriter::try_new(Vec::new(), rows.schema_ref())?;
    writer.write(rows)?;
    Ok(writer.into_inner()?)
}

pub(crate) fn decode_batch(bytes: &[u8]) -> Result<RecordBatch> {
    let rows = StreamReader::try_new(bytes, None).and_then(|mut reader| reader.next().transpose());
    rows.map_err(damaged)?.ok_or_else(|| damaged("a batch of rows is missing"))
}

impl Serialize for Batch {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&encode_batch(&self.0).map_err(ser::Error::custom)?)
    }
}

impl<'de> Deserialize<'de> for Batch {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        decode_batch(<&[u8]>::deserialize(deserializer)?).map(Self).map_err(de::Error::custom)
    }
}
