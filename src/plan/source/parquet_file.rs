//! Reads a Parquet file by row group, so that callers can decode several at once and keep their order.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::file::metadata::ParquetMetaData;
use parquet::file::reader::{ChunkReader, Length};

use crate::error::Result;

#[derive(Clone, Debug)]
pub(super) struct ParquetFile {
    source: Source,
    metadata: ArrowReaderMetadata,
}

impl ParquetFile {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path)?;
        let source = Source { size: file.metadata()?.len(), file: Arc::new(file) };
        Ok(Self { metadata: ArrowReaderMetadata::load(&source, ArrowReaderOptions::new())?, source })
    }

    /// Decodes straight to the types of `schema`, where the reader can.
    pub fn with_schema(self, schema: SchemaRef) -> Result<Self> {
        let options = ArrowReaderOptions::new().with_schema(schema);
        Ok(Self { metadata: ArrowReaderMetadata::try_new(self.metadata.metadata().clone(), options)?, ..self })
    }

    pub fn schema(&self) -> &SchemaRef {
        self.metadata.schema()
    }

    pub fn metadata(&self) -> &ParquetMetaData {
        self.metadata.metadata()
    }

    /// The batches have the given columns in the file's order.
    pub fn read_group(
        &self,
        group: usize,
        columns: Vec<usize>,
        batch_rows: usize,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(self.source.clone(), self.metadata.clone())
            .with_projection(ProjectionMask::roots(self.metadata.parquet_schema(), columns))
            .with_row_groups(vec![group])
            .with_batch_size(batch_rows)
            .build()?;
        Ok(reader.map(|batch| Ok(batch?)))
    }
}

/// Reads by offset. The reader for `std::fs::File` seeks, and so cannot be shared between threads.
#[derive(Clone, Debug)]
struct Source {
    file: Arc<File>,
    size: u64,
}

impl Length for Source {
    fn len(&self) -> u64 {
        self.size
    }
}

impl ChunkReader for Source {
    type T = io::BufReader<SourceReader>;

    fn get_read(&self, offset: u64) -> parquet::errors::Result<Self::T> {
        Ok(io::BufReader::with_capacity(1024, SourceReader { source: self.clone(), offset }))
    }

    fn get_bytes(&self, offset: u64, length: usize) -> parquet::errors::Result<Bytes> {
        if offset.saturating_add(length as u64) > self.size {
            return Err(parquet::errors::ParquetError::EOF("a page lies past the end of the file".into()));
        }
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, offset)?;
        Ok(bytes.into())
    }
}

struct SourceReader {
    source: Source,
    offset: u64,
}

impl Read for SourceReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.source.file.read_at(buffer, self.offset)?;
        self.offset += length as u64;
        Ok(length)
    }
}
