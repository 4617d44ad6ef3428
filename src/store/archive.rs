//! The Parquet files of a stream. Each holds its rows in the stream's order.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::{ArrayRef, AsArray, Int32Array, Int64Array, IntervalMonthDayNanoArray, RecordBatch, StructArray};
use arrow::compute::concat_batches;
use arrow::datatypes::{
    DataType, Field, Fields, Int32Type, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit,
    Schema, SchemaRef,
};
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, Encoding};
use parquet::file::properties::WriterProperties;
use parquet::schema::types::ColumnPath;
use serde::{Deserialize, Serialize};

use super::chunk::{Chunk, Key, POSITION, conform};
use super::disk::{Disk, File, InFile, MemoryDisk};
use super::encoding::damaged;
use super::parquet::ParquetFile;
use crate::error::{Code, Error, Result};
use crate::time;

pub(super) const FOLDER: &str = "archive";
const GROUP_ROWS: usize = 131_072;

/// The bounds of a row group.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Extent {
    pub first: Key,
    pub last: Key,
    pub min_position: i64,
    pub max_position: i64,
    pub rows: u64,
}

/// What the manifest records of a file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct FileEntry {
    pub path: String,
    size: u64,
    pub groups: Vec<Extent>,
}

#[derive(Debug)]
pub(crate) struct ArchiveFile {
    pub(super) entry: FileEntry,
    disk: Arc<dyn Disk>,
    /// While no manifest names the file, it is deleted as soon as the last reader lets go.
    is_listed: AtomicBool,
}

impl ArchiveFile {
    pub fn path(&self) -> &str {
        &self.entry.path
    }

    pub fn rows(&self) -> u64 {
        self.entry.groups.iter().map(|group| group.rows).sum()
    }

    pub fn first(&self) -> Key {
        self.entry.groups.first().map_or(Key::MAX, |group| group.first)
    }

    pub fn last(&self) -> Key {
        self.entry.groups.last().map_or(Key::MIN, |group| group.last)
    }

    pub(super) fn set_listed(&self, is_listed: bool) {
        self.is_listed.store(is_listed, Ordering::Relaxed);
    }

    /// Takes up a file that the manifest names.
    pub(super) fn adopt(disk: &Arc<dyn Disk>, entry: FileEntry) -> Result<Arc<Self>> {
        let size = disk.open(&entry.path).and_then(|file| file.size()).in_file(&**disk, &entry.path)?;
        if size != entry.size {
            return Err(damaged(format!("it has {size} bytes, not {}", entry.size))).in_file(&**disk, &entry.path);
        }
        Ok(Arc::new(Self { entry, disk: disk.clone(), is_listed: AtomicBool::new(true) }))
    }

    /// Writes and syncs a file of `chunks`, which are in order.
    pub(super) fn write(
        disk: &Arc<dyn Disk>,
        path: String,
        schema: &SchemaRef,
        time_column: &str,
        chunks: impl Iterator<Item = Result<Chunk>>,
    ) -> Result<Arc<Self>> {
        let entry = FileEntry { path, size: 0, groups: Vec::new() };
        let mut file = Self { entry, disk: disk.clone(), is_listed: AtomicBool::new(false) };
        file.fill(schema, time_column, chunks).in_file(&**disk, &file.entry.path)?;
        Ok(Arc::new(file))
    }

    fn fill(
        &mut self,
        schema: &SchemaRef,
        time_column: &str,
        chunks: impl Iterator<Item = Result<Chunk>>,
    ) -> Result<()> {
        let mut properties =
            WriterProperties::builder().set_compression(Compression::SNAPPY).set_max_row_group_row_count(None);
        for rising in [time_column, POSITION].map(|name| ColumnPath::new(vec![name.into()])) {
            properties = properties
                .set_column_dictionary_enabled(rising.clone(), false)
                .set_column_encoding(rising, Encoding::DELTA_BINARY_PACKED);
        }
        let target = Appender { file: self.disk.create(&self.entry.path)?, size: 0 };
        let stored_schema = to_parquet(&RecordBatch::new_empty(schema.clone()))?.schema();
        let mut writer = ArrowWriter::try_new(target, stored_schema, Some(properties.build()))?;
        for chunk in chunks {
            let mut rest = chunk?;
            while !rest.is_empty() {
                let room = GROUP_ROWS - writer.in_progress_rows();
                let part = rest.slice(0..room.min(rest.len()));
                rest = rest.slice(part.len()..rest.len());
                self.extend_extent(&part, room == GROUP_ROWS);
                writer.write(&to_parquet(&part.rows)?)?;
                if part.len() == room {
                    writer.flush()?;
                }
            }
        }
        let target = writer.into_inner()?;
        self.entry.size = target.size;
        target.file.sync()?;
        Ok(self.disk.sync_name(&self.entry.path)?)
    }

    fn extend_extent(&mut self, part: &Chunk, starts_group: bool) {
        if starts_group {
            let (first, last) = (part.key(0), part.key(0));
            self.entry.groups.push(Extent { first, last, min_position: i64::MAX, max_position: 0, rows: 0 });
        }
        if let Some(group) = self.entry.groups.last_mut() {
            group.last = part.last_key();
            group.rows += part.len() as u64;
            group.min_position = part.positions.iter().copied().fold(group.min_position, i64::min);
            group.max_position = part.positions.iter().copied().fold(group.max_position, i64::max);
        }
    }

    pub(super) fn open(&self) -> Result<ParquetFile> {
        self.disk.open(self.path()).map_err(Error::from).and_then(ParquetFile::new).in_file(&*self.disk, self.path())
    }

    /// One row group, with the columns of `schema`.
    pub(super) fn read(
        &self,
        file: &ParquetFile,
        group: usize,
        schema: &SchemaRef,
        time_column: &str,
    ) -> Result<Chunk> {
        let read = || {
            let names = schema.fields().iter().map(|field| field.name().as_str()).chain([time_column, POSITION]);
            let columns = names.filter_map(|name| file.schema().index_of(name).ok());
            let batches: Vec<_> = file.read_group(group, columns, GROUP_ROWS)?.collect::<Result<_>>()?;
            let rows =
                concat_batches(batches.first().ok_or_else(|| damaged("a row group is empty"))?.schema_ref(), &batches)?;
            let column = |name| rows.column_by_name(name).ok_or_else(|| damaged(format!("it has no column {name}")));
            let (times, positions) =
                (time::times(column(time_column)?)?, column(POSITION)?.as_primitive::<Int64Type>());
            let positions = positions.values().clone();
            Ok::<_, Error>(Chunk { rows: conform(&from_parquet(&rows, schema)?, schema)?, times, positions })
        };
        read().in_file(&*self.disk, self.path())
    }
}

impl Drop for ArchiveFile {
    fn drop(&mut self) {
        // If this fails, the next start deletes the file.
        if !*self.is_listed.get_mut() {
            _ = self.disk.remove(&self.entry.path);
        }
    }
}

struct Appender {
    file: Arc<dyn File>,
    size: u64,
}

impl io::Write for Appender {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(self.size, bytes)?;
        self.size += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A column that can hold values of `data_type`, in a plain form that other tools can read.
pub(crate) fn stored_field(name: &str, data_type: &DataType) -> Result<Field> {
    fn plain(data_type: &DataType) -> DataType {
        match data_type {
            DataType::Utf8View | DataType::LargeUtf8 | DataType::Null => DataType::Utf8,
            DataType::BinaryView | DataType::LargeBinary => DataType::Binary,
            DataType::Dictionary(_, values) => plain(values),
            DataType::List(element) | DataType::LargeList(element) => {
                DataType::new_list(plain(element.data_type()), true)
            }
            other => other.clone(),
        }
    }
    let field = Field::new(name, plain(data_type), true);
    check_archivable(&field).map(|()| field)
}

/// Fails if values of this column could not be archived and read back, which must not come to light
/// only at a checkpoint.
fn check_archivable(field: &Field) -> Result<()> {
    let round_trip = || {
        let disk = MemoryDisk::default();
        let schema = Arc::new(Schema::new(vec![field.clone().with_nullable(true)]));
        let rows = to_parquet(&RecordBatch::try_new(
            schema.clone(),
            vec![arrow::array::new_null_array(field.data_type(), 1)],
        )?)?;
        let mut writer = ArrowWriter::try_new(Appender { file: disk.create("")?, size: 0 }, rows.schema(), None)?;
        writer.write(&rows)?;
        let file = ParquetFile::new(writer.into_inner()?.file)?;
        file.read_group(0, [0], 1)?.try_for_each(|rows| conform(&from_parquet(&rows?, &schema)?, &schema).map(drop))
    };
    let unsupported = || {
        Code::Unsupported.error(format!(
            "column \"{}\" cannot be stored with the type {}",
            field.name(),
            field.data_type()
        ))
    };
    // The writer panics on some types that it has no mapping for.
    if field.data_type().to_string().contains("Union") {
        return Err(unsupported());
    }
    round_trip().map_err(|_| unsupported())
}

const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);

fn map_columns(rows: &RecordBatch, convert: impl Fn(&Field, &ArrayRef) -> Option<ArrayRef>) -> Result<RecordBatch> {
    let columns = rows.schema_ref().fields().iter().zip(rows.columns()).map(|(field, column)| {
        (field.name(), convert(field, column).unwrap_or_else(|| column.clone()), field.is_nullable())
    });
    Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
}

/// Parquet's own interval has only milliseconds, so an interval is kept as a struct of its three parts.
fn to_parquet(rows: &RecordBatch) -> Result<RecordBatch> {
    map_columns(rows, |_, column| {
        let intervals = column.as_primitive_opt::<IntervalMonthDayNanoType>()?;
        let parts: Vec<ArrayRef> = vec![
            Arc::new(Int32Array::from_iter_values(intervals.values().iter().map(|interval| interval.months))),
            Arc::new(Int32Array::from_iter_values(intervals.values().iter().map(|interval| interval.days))),
            Arc::new(Int64Array::from_iter_values(intervals.values().iter().map(|interval| interval.nanoseconds))),
        ];
        let names = ["months", "days", "nanoseconds"].into_iter().zip(&parts);
        let fields: Fields = names.map(|(name, part)| Field::new(name, part.data_type().clone(), false)).collect();
        Some(Arc::new(StructArray::new(fields, parts, column.nulls().cloned())))
    })
}

fn from_parquet(rows: &RecordBatch, schema: &Schema) -> Result<RecordBatch> {
    map_columns(rows, |field, column| {
        let parts = column
            .as_struct_opt()
            .filter(|_| schema.field_with_name(field.name()).is_ok_and(|field| *field.data_type() == INTERVAL))?;
        let [months, days, nanoseconds] = parts.columns() else { return None };
        let (months, days) = (months.as_primitive_opt::<Int32Type>()?, days.as_primitive_opt::<Int32Type>()?);
        let nanoseconds = nanoseconds.as_primitive_opt::<Int64Type>()?;
        let values = (0..column.len())
            .map(|row| IntervalMonthDayNano::new(months.value(row), days.value(row), nanoseconds.value(row)));
        Some(Arc::new(IntervalMonthDayNanoArray::new(values.collect(), column.nulls().cloned())))
    })
}
