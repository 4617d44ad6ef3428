//! Writes an archive file.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};
use foldhash::HashMap;
use itertools::Itertools;
use parquet::basic::{Compression, Encoding};
use parquet::file::metadata::ParquetMetaData;
use parquet::file::properties::{BloomFilterPosition, WriterProperties};
use parquet::schema::types::ColumnPath;

use super::groups::GroupWriter;
use crate::error::{Code, Error, Result};
use crate::store::archive::{ArchiveFile, Block, to_parquet};
use crate::store::chunk::{Chunk, POSITION, span_of};
use crate::store::disk::File;
use crate::store::file::{Files, Kind, NewFile};
use crate::store::limits::BufferLimits;
use crate::store::stream::Stream;

const BLOCK_ROWS: usize = 131_072;
/// With `cluster_by`, a query for one key reads about this many rows of a block.
const CLUSTERED_GROUP_ROWS: usize = 16_384;

/// Makes files for one stream.
pub(in crate::store) struct Archiver<'a> {
    pub files: &'a Files,
    pub stream: &'a Stream,
    pub limits: BufferLimits,
}

impl Archiver<'_> {
    /// Writes and syncs a file of `chunks`, which are in order, unless there are none.
    pub fn write(
        &self,
        chunks: impl Iterator<Item = Result<Chunk>>,
        is_late: bool,
    ) -> Result<Option<Arc<ArchiveFile>>> {
        let mut chunks = chunks.peekable();
        let Some(first) = chunks.peek() else { return Ok(None) };
        let properties = self.properties(&first.as_ref().map_err(Error::clone)?.rows);
        let mut file = self.files.create(if is_late { Kind::LATE } else { Kind::ON_TIME }, self.stream.id)?;
        let (blocks, metadata) = match self.fill(&mut file, properties, chunks) {
            // Such an error is in a file that was read, and names it already.
            Err(error) if matches!(error.code(), Code::Corrupt | Code::UndefinedFile | Code::Unavailable) => {
                return Err(error);
            }
            written => file.in_file(written)?,
        };
        let (checksums, tail) = file.in_file(checksums(&*file.handle, &metadata))?;
        Ok(Some(Arc::new(ArchiveFile { stored: file.finish()?, is_late, blocks, checksums, tail })))
    }

    fn fill(
        &self,
        file: &mut NewFile,
        properties: WriterProperties,
        chunks: impl Iterator<Item = Result<Chunk>>,
    ) -> Result<(Vec<Block>, ParquetMetaData)> {
        let schema = to_parquet(&RecordBatch::new_empty(self.stream.stored_schema()))?.schema();
        let (mut writer, mut blocks) = (GroupWriter::new(file, schema, properties)?, Vec::new());
        let (mut parts, mut rows, mut bytes) = (Vec::new(), 0, 0);
        for chunk in chunks {
            let mut rest = chunk?;
            let row_bytes = rest.bytes() / rest.len().max(1) + 1;
            while !rest.is_empty() {
                let capacity = (BLOCK_ROWS - rows).min((self.limits.block_bytes() - bytes).div_ceil(row_bytes));
                let taken = capacity.min(rest.len());
                parts.push(rest.slice(0..taken));
                (rest, rows, bytes) = (rest.slice(taken..rest.len()), rows + taken, bytes + taken * row_bytes);
                if taken == capacity {
                    blocks.push(self.write_block(&mut writer, &std::mem::take(&mut parts))?);
                    (rows, bytes) = (0, 0);
                }
            }
        }
        blocks.extend((rows > 0).then(|| self.write_block(&mut writer, &parts)).transpose()?);
        Ok((blocks, writer.close()?))
    }

    fn properties(&self, sample: &RecordBatch) -> WriterProperties {
        let path = |name: &str| ColumnPath::new(vec![name.into()]);
        let mut properties =
            WriterProperties::builder().set_compression(Compression::SNAPPY).set_max_row_group_row_count(None);
        for (field, values) in sample.schema_ref().fields().iter().zip(sample.columns()) {
            let is_time =
                field.name() == self.stream.time_field().name() || matches!(field.data_type(), DataType::Timestamp(..));
            let encoding = match () {
                () if is_time || field.name() == POSITION => Encoding::DELTA_BINARY_PACKED,
                () if values.as_primitive_opt().is_some_and(seldom_repeats) => Encoding::PLAIN,
                () => continue,
            };
            properties = properties
                .set_column_dictionary_enabled(path(field.name()), false)
                .set_column_encoding(path(field.name()), encoding);
        }
        if let Some(key) = self.stream.options.cluster_by {
            let column = path(self.stream.columns.schema().field(key).name());
            properties = properties
                .set_column_bloom_filter_max_ndv(column, CLUSTERED_GROUP_ROWS as u64)
                .set_bloom_filter_position(BloomFilterPosition::End);
        }
        properties.build()
    }

    fn write_block(&self, writer: &mut GroupWriter<'_>, parts: &[Chunk]) -> Result<Block> {
        let first_group = writer.groups();
        let groups = match self.stream.options.cluster_by {
            None => vec![parts.iter().map(|part| part.rows.clone()).collect_vec()],
            Some(key) => {
                let rows = Chunk::merged(parts)?.rows;
                let order = order_by_key(rows.column(key))?;
                let group =
                    |order: &[u32]| take_record_batch(&rows, &UInt32Array::from(order.to_vec())).map(|rows| vec![rows]);
                order.chunks(CLUSTERED_GROUP_ROWS).map(group).try_collect()?
            }
        };
        writer.write(&groups)?;
        Ok(Block {
            first: parts[0].key(0),
            last: parts[parts.len() - 1].last_key(),
            positions: span_of(parts.iter().flat_map(|part| &part.positions)),
            rows: parts.iter().map(|part| part.len() as u64).sum(),
            groups: first_group..writer.groups(),
        })
    }
}

/// As with computed values. The writer would put a whole block of them in a dictionary before it gave that up.
fn seldom_repeats(values: &Float64Array) -> bool {
    const SAMPLE: usize = 4_096;
    let last = values.values().iter().rev().take(SAMPLE);
    last.map(|value| value.to_bits()).unique().count() >= SAMPLE * 9 / 10
}

/// A stable sort that compares only the different keys, which are usually far fewer than the rows.
fn order_by_key(keys: &ArrayRef) -> Result<Vec<u32>> {
    let keys = RowConverter::new(vec![SortField::new(keys.data_type().clone())])?
        .convert_columns(std::slice::from_ref(keys))?;
    let mut rows_by_key = HashMap::<_, Vec<u32>>::default();
    (0..).zip(&keys).for_each(|(row, key)| rows_by_key.entry(key.data()).or_default().push(row));
    Ok(rows_by_key.into_iter().sorted_unstable_by_key(|(key, _)| *key).flat_map(|(_, rows)| rows).collect())
}

/// The Parquet writer has no checksums of its own. Returns these, and where the tail starts.
fn checksums(file: &dyn File, metadata: &ParquetMetaData) -> Result<(Vec<u32>, u64)> {
    let columns =
        metadata.row_groups().iter().flat_map(|group| group.columns()).map(|column| column.byte_range()).collect_vec();
    let tail = columns.iter().map(|(start, length)| start + length).max().unwrap_or(0);
    let ranges = columns.into_iter().chain([(tail, file.size()? - tail)]);
    let checksums =
        ranges.map(|(start, length)| file.read(start, length as usize).map(|bytes| crc32fast::hash(&bytes)));
    Ok((checksums.try_collect()?, tail))
}
