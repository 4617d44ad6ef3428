//! Lets the Parquet reader decode what has been read of a file before.

use bytes::{Buf, Bytes};
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};

/// Parts of a file, each with its offset, in order.
#[derive(Clone)]
pub(crate) struct Fetched(pub Vec<(u64, Bytes)>);

impl Fetched {
    /// From `offset` to the end of its part.
    fn rest(&self, offset: u64) -> parquet::errors::Result<Bytes> {
        let part = self.0.iter().rfind(|(start, bytes)| (*start..=start + bytes.len() as u64).contains(&offset));
        part.map(|(start, bytes)| bytes.slice((offset - start) as usize..))
            .ok_or_else(|| ParquetError::EOF("a part was not read".into()))
    }
}

impl Length for Fetched {
    fn len(&self) -> u64 {
        self.0.last().map_or(0, |(start, bytes)| start + bytes.len() as u64)
    }
}

impl ChunkReader for Fetched {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, offset: u64) -> parquet::errors::Result<Self::T> {
        Ok(self.rest(offset)?.reader())
    }

    fn get_bytes(&self, offset: u64, length: usize) -> parquet::errors::Result<Bytes> {
        self.rest(offset)?.get_bytes(0, length)
    }
}
