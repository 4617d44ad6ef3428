//! Reads a Parquet file by row group, so that callers can decode several at once and keep their order.

use std::cell::Cell;
use std::io::{self, Read};
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Once};

use arrow::array::RecordBatch;
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::reader::{ChunkReader, Length};

use super::footer::Footer;
use super::location::Location;
use crate::error::{Code, Error, Result};
use crate::store::{Fetched, File};

/// An open Parquet file with its footer. Its batches have the types that [`Footer`] has chosen for decoding.
#[derive(Debug)]
pub(super) struct ParquetFile {
    source: Source,
    pub footer: Footer,
}

impl ParquetFile {
    pub fn open(location: &Location) -> Result<Self> {
        let (file, is_remote) = (location.open()?, matches!(location, Location::Object { .. }));
        let source = Source { size: file.size()?, file, is_remote, offset: 0 };
        let metadata = ParquetMetaDataReader::new().parse_and_finish(&source)?;
        let mut chunks = metadata.row_groups().iter().flat_map(|group| group.columns());
        let start_of = |chunk: &ColumnChunkMetaData| chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
        if chunks.any(|chunk| start_of(chunk) < 0 || chunk.compressed_size() < 0) {
            return Err(Code::BadData.error("the file is damaged: a column has a negative offset or size"));
        }
        Ok(Self { footer: catch_panic(|| Footer::new(metadata))??, source })
    }

    pub fn group_rows(&self) -> Result<Vec<u64>> {
        let counts = self.metadata().row_groups().iter().map(|group| u64::try_from(group.num_rows()));
        counts.collect::<Result<_, _>>().map_err(|_| Code::BadData.error("a row group has a negative number of rows"))
    }

    pub fn size(&self) -> u64 {
        self.source.size
    }

    pub fn metadata(&self) -> &ParquetMetaData {
        self.footer.metadata.metadata()
    }

    /// Reads one row group. The batches have the given columns in the order that they have in the file.
    pub fn read_group(
        &self,
        group: usize,
        columns: Vec<usize>,
        batch_rows: usize,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
        let mask = ProjectionMask::roots(self.footer.metadata.parquet_schema(), columns);
        // The reader requests each page and each header separately. That is too slow over a network, so the column
        // chunks of a remote file are fetched first.
        let mut reader = if self.source.is_remote {
            let chunks = self.metadata().row_group(group).columns().iter().enumerate();
            let ranges = chunks.filter(|(leaf, _)| mask.leaf_included(*leaf)).map(|(_, chunk)| chunk.byte_range());
            let mut ranges = Vec::from_iter(ranges.map(|(start, length)| start..start + length));
            ranges.sort_by_key(|range| range.start);
            let parts = ranges.iter().map(|range| range.start).zip(self.source.file.read_ranges(&ranges)?);
            self.reader(Fetched(parts.collect()), mask, group, batch_rows)?
        } else {
            self.reader(self.source.clone(), mask, group, batch_rows)?
        };
        let mut next = move || catch_panic(|| reader.next())?.transpose().map_err(Error::from);
        Ok(std::iter::from_fn(move || next().transpose()))
    }

    fn reader(
        &self,
        bytes: impl ChunkReader + 'static,
        mask: ProjectionMask,
        group: usize,
        batch_rows: usize,
    ) -> Result<ParquetRecordBatchReader> {
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(bytes, self.footer.metadata.clone());
        Ok(builder.with_projection(mask).with_row_groups(vec![group]).with_batch_size(batch_rows).build()?)
    }
}

/// Runs `decode`, and turns a panic into an error. Arrow and the `parquet` crate assert facts about schemas and pages
/// that do not hold in a damaged file.
fn catch_panic<T>(decode: impl FnOnce() -> T) -> Result<T> {
    thread_local!(static IS_DECODING: Cell<bool> = const { Cell::new(false) });
    static SILENCE: Once = Once::new();
    // The panic hook is silenced during decoding, so that the user sees only the error.
    SILENCE.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_DECODING.get() {
                report(panic)
            }
        }));
    });
    let was_decoding = IS_DECODING.replace(true);
    let decoded = panic::catch_unwind(AssertUnwindSafe(decode));
    IS_DECODING.set(was_decoding);
    decoded.map_err(|_| Code::BadData.error("the file is damaged, and cannot be decoded"))
}

/// A file that is read by offset. The crate's own reader of `std::fs::File` seeks, so threads cannot share it.
#[derive(Clone, Debug)]
struct Source {
    file: Arc<dyn File>,
    size: u64,
    is_remote: bool,
    /// Where the next sequential read starts.
    offset: u64,
}

impl Length for Source {
    fn len(&self) -> u64 {
        self.size
    }
}

impl ChunkReader for Source {
    type T = io::BufReader<Self>;

    fn get_read(&self, offset: u64) -> parquet::errors::Result<Self::T> {
        Ok(io::BufReader::with_capacity(1024, Self { offset, ..self.clone() }))
    }

    fn get_bytes(&self, offset: u64, length: usize) -> parquet::errors::Result<Bytes> {
        if offset.saturating_add(length as u64) > self.size {
            return Err(parquet::errors::ParquetError::EOF("a page lies past the end of the file".into()));
        }
        Ok(self.file.read(offset, length)?.into())
    }
}

impl Read for Source {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = buffer.len().min(self.size.saturating_sub(self.offset) as usize);
        buffer[..length].copy_from_slice(&self.file.read(self.offset, length)?);
        self.offset += length as u64;
        Ok(length)
    }
}
