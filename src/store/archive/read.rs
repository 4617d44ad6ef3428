//! Reads the blocks of an archive file. No byte is decoded before its checksum has been checked.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Int32Type, Int64Type, SchemaRef};
use arrow::row::{RowConverter, SortField};
use itertools::{Itertools, izip};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::bloom_filter::Sbbf;

use super::metadata::ArchiveFile;
use super::types::from_parquet;
use crate::error::Result;
use crate::store::chunk::{Chunk, POSITION, conform};
use crate::store::disk::File;
use crate::store::fetched::Fetched;
use crate::store::format::{Batch, damaged};

/// The columns that are read of a stream's files.
pub(in crate::store) struct Projection {
    pub schema: SchemaRef,
    /// The values of the columns that a file lacks, unless those are NULL.
    pub older_values: Option<Batch>,
    pub time_column: String,
}

/// A file with its footer decoded.
#[derive(Clone)]
pub(in crate::store) struct OpenFile {
    pub file: Arc<ArchiveFile>,
    metadata: ArrowReaderMetadata,
    tail: Fetched,
}

impl OpenFile {
    pub fn new(file: &Arc<ArchiveFile>) -> Result<Self> {
        file.stored.read(|opened| {
            let tail = fetch(opened, [((file.tail, file.stored.size - file.tail), file.checksums.last())].into_iter())?;
            let metadata = ArrowReaderMetadata::load(&tail, ArrowReaderOptions::new())?;
            Ok(Self { file: file.clone(), metadata, tail })
        })
    }

    /// A block's rows in order. Row groups are left out if one of the named columns has none of its `wanted` values there.
    pub fn read(&self, block: usize, projection: &Projection, wanted: &[(String, ArrayRef)]) -> Result<Option<Chunk>> {
        let Projection { schema, older_values, time_column } = projection;
        self.file.stored.read(|opened| {
            let mut groups = self.file.blocks[block].groups.clone().collect_vec();
            for (column, values) in wanted {
                groups.retain(|&group| self.may_have(group, column, values).unwrap_or(true));
            }
            if groups.is_empty() {
                return Ok(None);
            }
            let names =
                schema.fields().iter().map(|field| field.name().as_str()).chain([time_column.as_str(), POSITION]);
            let columns = names.filter_map(|name| self.metadata.schema().index_of(name).ok());
            let chunk = Chunk::of_stored(self.decode(opened, groups, columns)?, time_column)?;
            let rows = conform(&from_parquet(&chunk.rows, schema)?, schema, older_values.as_ref())?;
            Ok(Some(Chunk { rows, ..chunk }))
        })
    }

    fn decode(&self, file: &dyn File, groups: Vec<usize>, columns: impl Iterator<Item = usize>) -> Result<RecordBatch> {
        let (metadata, width) = (self.metadata.metadata(), self.metadata.parquet_schema().num_columns());
        let mask = ProjectionMask::roots(self.metadata.parquet_schema(), columns);
        let leaves = groups.iter().cartesian_product((0..width).filter(|&leaf| mask.leaf_included(leaf)));
        let parts = leaves.map(|(&group, leaf)| {
            (metadata.row_group(group).column(leaf).byte_range(), self.file.checksums.get(group * width + leaf))
        });
        let rows: i64 = groups.iter().map(|&group| metadata.row_group(group).num_rows()).sum();
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(fetch(file, parts)?, self.metadata.clone());
        let reader = reader.with_projection(mask).with_row_groups(groups).with_batch_size(rows as usize);
        let batches: Vec<_> = reader.build()?.try_collect()?;
        Ok(concat_batches(batches.first().ok_or_else(|| damaged("a block is empty"))?.schema_ref(), &batches)?)
    }

    /// By the group's lowest and highest value, and its Bloom filter. An error means that they cannot tell.
    fn may_have(&self, group: usize, column: &str, values: &ArrayRef) -> Result<bool> {
        let group = self.metadata.metadata().row_group(group);
        let statistics = StatisticsConverter::try_new(column, self.metadata.schema(), self.metadata.parquet_schema())?;
        let bounds = [statistics.row_group_mins([group])?, statistics.row_group_maxes([group])?];
        let has_bounds = bounds.iter().all(|bound| bound.is_valid(0));
        let Some(leaf) = statistics.parquet_column_index().filter(|_| has_bounds) else { return Ok(true) };
        let format = RowConverter::new(vec![SortField::new(values.data_type().clone())])?;
        let [lowest, highest, sought] =
            [&bounds[0], &bounds[1], values].map(|column| format.convert_columns(std::slice::from_ref(column)));
        let (lowest, highest) = (lowest?, highest?);
        let in_range =
            sought?.iter().positions(|value| (lowest.row(0)..=highest.row(0)).contains(&value)).collect_vec();
        let filter =
            if in_range.is_empty() { None } else { Sbbf::read_from_column_chunk(group.column(leaf), &self.tail)? };
        Ok(in_range.into_iter().any(|row| match (&filter, values.data_type()) {
            (Some(filter), DataType::Utf8) => filter.check(values.as_string::<i32>().value(row)),
            (Some(filter), DataType::Int32) => filter.check(&values.as_primitive::<Int32Type>().value(row)),
            (Some(filter), DataType::Int64) => filter.check(&values.as_primitive::<Int64Type>().value(row)),
            _ => true,
        }))
    }
}

/// Each part is given as its start and its length, with its checksum.
fn fetch<'a>(file: &dyn File, parts: impl Iterator<Item = ((u64, u64), Option<&'a u32>)>) -> Result<Fetched> {
    let (ranges, checksums): (Vec<_>, Vec<_>) =
        parts.map(|((start, length), sum)| (start..start + length, sum)).unzip();
    let checked = izip!(file.read_ranges(&ranges)?, ranges, checksums).map(|(bytes, range, checksum)| {
        let (start, length) = (range.start, range.end - range.start);
        match checksum == Some(&crc32fast::hash(&bytes)) {
            true => Ok((start, bytes)),
            false => Err(damaged(format!("the {length} bytes from byte {start} on fail their checksum"))),
        }
    });
    checked.try_collect().map(Fetched)
}
