//! The bytes of the log and the manifest: postcard for records, Arrow IPC for rows, in checked frames.

use std::cell::Cell;

use arrow::array::RecordBatch;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};

use crate::error::{Code, Error, Result};

pub(crate) const FORMAT_VERSION: u32 = 6;

thread_local! {
    /// That of the record that is being decoded. Serde has no way to pass it to a field.
    static VERSION: Cell<u32> = const { Cell::new(FORMAT_VERSION) };
}

/// A frame starts with the length of its payload, the checksum of the payload, and the checksum of those two.
pub(super) const HEADER_BYTES: usize = 16;

#[derive(Clone, Debug)]
pub(crate) struct Batch(pub RecordBatch);

impl Serialize for Batch {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let encode = || {
            let mut writer = StreamWriter::try_new(Vec::new(), self.0.schema_ref())?;
            writer.write(&self.0)?;
            writer.into_inner()
        };
        serializer.serialize_bytes(&encode().map_err(ser::Error::custom)?)
    }
}

impl<'de> Deserialize<'de> for Batch {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut reader = StreamReader::try_new(<&[u8]>::deserialize(deserializer)?, None).map_err(de::Error::custom)?;
        reader.next().ok_or_else(|| de::Error::custom("no rows"))?.map(Self).map_err(de::Error::custom)
    }
}

pub(super) fn encode_frame(value: &(impl Serialize + ?Sized)) -> Result<Vec<u8>> {
    let mut frame = postcard::to_io(value, vec![0; HEADER_BYTES]).map_err(Error::internal)?;
    let (header, payload) = frame.split_at_mut(HEADER_BYTES);
    header[..8].copy_from_slice(&(payload.len() as u64).to_le_bytes());
    header[8..12].copy_from_slice(&crc32fast::hash(payload).to_le_bytes());
    let checksum = crc32fast::hash(&header[..12]);
    header[12..].copy_from_slice(&checksum.to_le_bytes());
    Ok(frame)
}

/// The length of the frame at the start of `bytes`, if its header is whole.
pub(super) fn frame_length(bytes: &[u8]) -> Option<usize> {
    let header = bytes.first_chunk::<HEADER_BYTES>()?;
    let length = usize::try_from(u64::from_le_bytes(*header.first_chunk()?)).ok()?;
    (crc32fast::hash(&header[..12]).to_le_bytes() == header[12..]).then_some(length.checked_add(HEADER_BYTES)?)
}

/// The payload of the frame at the start of `bytes`, if it is whole.
pub(super) fn frame_payload(bytes: &[u8]) -> Option<&[u8]> {
    let payload = bytes.get(HEADER_BYTES..frame_length(bytes)?)?;
    (crc32fast::hash(payload).to_le_bytes() == bytes[8..12]).then_some(payload)
}

pub(super) fn decode<T: DeserializeOwned>(payload: &[u8], version: u32) -> Result<T> {
    VERSION.set(version);
    postcard::from_bytes(payload).map_err(|error| damaged(format!("a record cannot be read ({error})")))
}

/// The format of the record that is being decoded.
pub(super) fn version() -> u32 {
    VERSION.get()
}

/// Decodes a field that the format has had since `version`. In an older record it takes no bytes, and is `before`.
pub(super) fn since<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
    version: u32,
    before: T,
    deserializer: D,
) -> Result<T, D::Error> {
    if VERSION.get() < version { Ok(before) } else { T::deserialize(deserializer) }
}

/// Decodes a field that format 4 added.
pub(super) fn since_4<'de, T: Deserialize<'de> + Default, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<T, D::Error> {
    since(4, T::default(), deserializer)
}

/// Decodes a field that format 6 added.
pub(super) fn since_6<'de, T: Deserialize<'de> + Default, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<T, D::Error> {
    since(6, T::default(), deserializer)
}

pub(super) fn damaged(what: impl std::fmt::Display) -> Error {
    Code::Corrupt.error(format!("the file is damaged: {what}")).with_hint("Restore the data folder from a backup.")
}
