//! Reads a Parquet file by row group, so that callers can decode several at once and keep their order.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use arrow::array::RecordBatch;
use arrow::datatypes::Fields;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataReader};

use super::footer;
use super::location::{Location, Source};
use crate::error::{Code, Error, Result};

/// The batches of one row group.
pub(super) type GroupBatches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// An open Parquet file with its footer.
pub(in crate::plan::source) struct ParquetFile {
    pub source: Source,
    /// The footer, with the types that the file's batches have.
    pub footer: ArrowReaderMetadata,
    /// The file's columns with the engine's types.
    pub fields: Fields,
}

impl ParquetFile {
    pub fn open(location: &Location) -> Result<Self> {
        let source = location.open()?;
        let metadata = ParquetMetaDataReader::new().parse_and_finish(&source)?;
        let mut chunks = metadata.row_groups().iter().flat_map(|group| group.columns());
        let start_of = |chunk: &ColumnChunkMetaData| chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
        if chunks.any(|chunk| start_of(chunk) < 0 || chunk.compressed_size() < 0) {
            return Err(Code::BadData.error("the file is damaged: a column has a negative offset or size"));
        }
        let (footer, fields) = catch_panic(|| footer::prepare(metadata))??;
        Ok(Self { source, footer, fields })
    }

    /// The number of rows in each row group.
    pub fn group_rows(&self) -> Result<Vec<u64>> {
        let counts = self.metadata().row_groups().iter().map(|group| u64::try_from(group.num_rows()));
        counts.collect::<Result<_, _>>().map_err(|_| Code::BadData.error("a row group has a negative number of rows"))
    }

    pub fn metadata(&self) -> &ParquetMetaData {
        self.footer.metadata()
    }

    /// Reads one row group. The batches have the given columns in the order that they have in the file.
    pub fn read_group(&self, group: usize, columns: Vec<usize>, batch_rows: usize) -> Result<GroupBatches> {
        let mask = ProjectionMask::roots(self.footer.parquet_schema(), columns);
        let chunks = self.metadata().row_group(group).columns().iter().enumerate();
        let ranges = chunks.filter(|(leaf, _)| mask.leaf_included(*leaf)).map(|(_, chunk)| chunk.byte_range());
        let source = self.source.prefetch(ranges.map(|(start, length)| start..start + length))?;
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(source, self.footer.clone());
        let mut reader =
            builder.with_projection(mask).with_row_groups(vec![group]).with_batch_size(batch_rows).build()?;
        let mut next = move || catch_panic(|| reader.next())?.transpose().map_err(Error::from);
        Ok(Box::new(std::iter::from_fn(move || next().transpose())))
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
