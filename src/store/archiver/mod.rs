//! Writes the files of a stream's archive, and merges them so that they stay few, and so that a scan never has many of
//! them open at once.

mod groups;

use std::iter::Peekable;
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

use crate::error::{Code, Error, Result};
use crate::store::archive::{ArchiveFile, Block};
use crate::store::chunk::{Chunk, POSITION, span_of};
use crate::store::disk::File;
use crate::store::file::{Files, Kind};
use crate::store::limits::BufferLimits;
use crate::store::scan::Scan;
use crate::store::stream::Stream;
use groups::GroupWriter;

const BLOCK_ROWS: usize = 131_072;
/// With `cluster_by`, a query for one key reads about this many rows of a block.
const CLUSTERED_GROUP_ROWS: usize = 16_384;
const FEWEST_TO_MERGE: usize = 4;
/// A scan holds a block or two of each file that covers the time that it has reached.
const MAX_OVERLAP: usize = 6;

type ArchiveFiles = Vec<Arc<ArchiveFile>>;

/// Makes files for one stream.
pub(super) struct Archiver<'a> {
    pub files: &'a Files,
    pub stream: &'a Stream,
    pub limits: BufferLimits,
}

impl Archiver<'_> {
    /// Writes and syncs a file of `chunks`, unless there are none.
    pub fn write(&self, chunks: Scan, is_late: bool) -> Result<Option<Arc<ArchiveFile>>> {
        let mut chunks = chunks.peekable();
        let Some(first) = chunks.peek() else { return Ok(None) };
        let properties = self.properties(&first.as_ref().map_err(Error::clone)?.rows);
        let mut file = self.files.create(if is_late { Kind::LATE } else { Kind::ON_TIME }, self.stream.id)?;
        let writer = GroupWriter::new(&mut file, self.stream.stored_schema(), properties);
        let (blocks, metadata) = match writer.and_then(|writer| self.fill(writer, chunks)) {
            // Such an error is in a file that was read, and names it already.
            Err(error) if matches!(error.code(), Code::Corrupt | Code::UndefinedFile | Code::Unavailable) => {
                return Err(error);
            }
            written => file.in_file(written)?,
        };
        let (checksums, tail) = file.in_file(checksums(&*file.handle, &metadata))?;
        Ok(Some(Arc::new(ArchiveFile { stored: file.finish()?, is_late, blocks, checksums, tail })))
    }

    fn fill(&self, mut writer: GroupWriter<'_>, chunks: Peekable<Scan>) -> Result<(Vec<Block>, ParquetMetaData)> {
        let (mut blocks, mut parts, mut rows, mut bytes) = (Vec::new(), Vec::new(), 0, 0);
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
        Ok((blocks, writer.file.close()?))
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
                let groups = order.chunks(CLUSTERED_GROUP_ROWS).map(|group| UInt32Array::from(group.to_vec()));
                groups.map(|group| take_record_batch(&rows, &group).map(|rows| vec![rows])).try_collect()?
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

    /// Merges the newest of `files`, if they are small, and not much smaller than the one before them. So each row
    /// is copied only a few times, and the small files are about the logarithm of the checkpoints that made them.
    pub fn merge_newest(&self, mut files: ArchiveFiles) -> Result<ArchiveFiles> {
        // Retention deletes whole files, so none may span much of it.
        let longest_span = self.stream.options.retention.map_or(i64::MAX, |retention| retention / 4);
        let (mut rows, mut first, mut last) = (0, i64::MAX, i64::MIN);
        let newest = files.iter().rev().take_while(|file| {
            let is_comparable = rows == 0 || file.rows() <= 2 * rows;
            (rows, first, last) = (rows + file.rows(), first.min(file.first().time), last.max(file.last().time));
            is_comparable
                && file.stored.size < self.limits.small_file_bytes()
                && last.saturating_sub(first) <= longest_span
        });
        // If a damaged file is in the way, those after it are still merged.
        for count in (FEWEST_TO_MERGE..=newest.count()).rev() {
            if let Some(merged) = self.merge(&files[files.len() - count..])? {
                files.splice(files.len() - count.., [merged]);
                break;
            }
        }
        Ok(files)
    }

    /// Merges the small ones among files that are outside the released sequence, and those that overlap too deeply.
    pub fn merge_unordered(&self, files: ArchiveFiles) -> Result<ArchiveFiles> {
        let (late, on_time) = files.into_iter().partition(|file| file.is_late);
        Ok([self.limit_overlap(self.merge_newest(on_time)?)?, self.limit_overlap(self.merge_newest(late)?)?].concat())
    }

    fn limit_overlap(&self, mut files: ArchiveFiles) -> Result<ArchiveFiles> {
        loop {
            let covering =
                |key| files.iter().filter(|file| (file.first()..=file.last()).contains(&key)).cloned().collect_vec();
            let deep = files.iter().map(|file| covering(file.first())).find(|deep| deep.len() > MAX_OVERLAP);
            let Some(deep) = deep else { return Ok(files) };
            let smallest = deep.into_iter().sorted_by_key(|file| file.rows()).collect_vec();
            // Of the larger ones, only those that are worth copying again.
            let count =
                (2..MAX_OVERLAP).take_while(|&next| smallest[next].rows() <= 2 * smallest[next - 1].rows()).count() + 2;
            let Some(merged) = self.merge(&smallest[..count])? else { return Ok(files) };
            files.retain(|file| !smallest[..count].iter().any(|merged| Arc::ptr_eq(merged, file)));
            files.push(merged);
        }
    }

    /// They are all late, or all on time. `None` if one is damaged: that must fail its readers, but no checkpoint.
    fn merge(&self, files: &[Arc<ArchiveFile>]) -> Result<Option<Arc<ArchiveFile>>> {
        match self.write(self.stream.scan_files(files)?, files.iter().any(|file| file.is_late)) {
            Err(error) if matches!(error.code(), Code::Corrupt | Code::UndefinedFile) => {
                tracing::warn!("some files are left unmerged: {error}");
                Ok(None)
            }
            merged => merged,
        }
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
