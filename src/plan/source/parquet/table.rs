//! Parquet files as a table, whose schema is merged from their footers.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::Array;
use arrow::datatypes::TimeUnit::{Microsecond, Nanosecond};
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use itertools::Itertools;
use parquet::basic::Type as PhysicalType;
use rayon::prelude::*;
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use super::file::ParquetFile;
use super::location::Location;
use super::reader::{FileReader, TableFile};
use super::statistics::extremes;
use super::types::{common_type, merge_fields, position_in, replace_leaves, scanned_type, with_type};
use super::{footer, hive};
use crate::error::{Code, Result};
use crate::kernels::cancellation;
use crate::operator::PACK_ROWS;
use crate::plan::Planner;
use crate::types::time;

/// Some Parquet files that share a schema, or a range of their row groups.
#[derive(Clone, Debug)]
pub(in crate::plan) struct ParquetTable {
    pub(in crate::plan::source) schema: SchemaRef,
    pub(in crate::plan::source) files: Arc<[TableFile]>,
    /// The row groups that belong to the table, numbered through all files.
    pub(in crate::plan::source) groups: Range<usize>,
    /// Whether an operator needs the rows in the order of the files.
    pub(in crate::plan::source) keeps_order: bool,
    /// The column by which that operator needs the rows sorted.
    pub(in crate::plan::source) wanted: Option<usize>,
}

/// What the definition of an external table says about columns whose type the files leave open.
#[derive(Default)]
pub(in crate::plan) struct Overrides {
    /// The declared columns. They set the types of partition columns, and say which binary columns are text.
    pub declared: Fields,
    pub binary_as_string: bool,
}

/// The files of a table, each with the partition that its folders name.
type Files = Vec<(Location, hive::Partition)>;

impl ParquetTable {
    /// Opens local files as a table. `name` is what the statement calls them.
    pub async fn of_paths(planner: &Planner, name: &str, paths: Vec<PathBuf>, overrides: Overrides) -> Result<Self> {
        let base = planner.files.base()?;
        // Writers that had no rows can leave files of no bytes.
        let is_empty = |path: &PathBuf| path.metadata().is_ok_and(|file| file.is_file() && file.len() == 0);
        let files = paths.into_iter().filter(|path| !is_empty(path)).map(|path| {
            let partition = hive::partition_of(&path.strip_prefix(&base).unwrap_or(&path).to_string_lossy());
            (Location::Path(path), partition)
        });
        Self::open(name, files.collect(), overrides).await
    }

    /// Opens the files that `name` stands for in object storage as a table.
    pub async fn of_objects(name: &str) -> Result<Self> {
        let own_name = name.to_owned();
        let files = spawn_blocking(move || Location::in_bucket(&own_name)).await??.into_iter().map(|location| {
            let partition = hive::partition_of(&location.to_string());
            (location, partition)
        });
        Self::open(name, files.collect(), Overrides::default()).await
    }

    /// Returns the column that should be sorted, if it has times or whole numbers, whose order can be checked.
    pub(in crate::plan::source) fn wanted_number(&self) -> Option<usize> {
        let data_type = self.schema.field(self.wanted?).data_type();
        self.wanted.filter(|_| time::tick(data_type).is_some() || data_type.is_signed_integer())
    }

    async fn open(name: &str, files: Files, overrides: Overrides) -> Result<Self> {
        let token = cancellation::current();
        let table = spawn_blocking(move || table_of(files, &overrides, &token)).await??;
        match table.schema.fields().is_empty() {
            true => Err(Code::BadData.error(format!("'{name}' is empty, so it has no columns"))),
            false => Ok(table),
        }
    }
}

/// What one file's footer contributes to the schema of its table.
struct Summary {
    file: TableFile,
    fields: Fields,
    /// The indexes of the columns that have INT96 timestamps.
    int96_columns: Vec<usize>,
    /// The file's entry for [`hive::TYPES_KEY`].
    partition_types: Option<String>,
}

impl Summary {
    fn of(location: Location, mut partition: hive::Partition) -> Result<Self> {
        let file = ParquetFile::open(&location)?;
        let (metadata, group_rows) = (file.metadata(), file.group_rows()?);
        hive::adopt_writers_nulls(&mut partition, metadata.file_metadata().created_by().unwrap_or_default());
        let chunks = metadata.row_groups().iter().take(1).flat_map(|group| group.columns());
        let int96_leaves = chunks.positions(|chunk| chunk.column_type() == PhysicalType::INT96);
        let rows = group_rows.iter().fold(0_u64, |sum, &rows| sum.saturating_add(rows));
        let leaves = metadata.file_metadata().schema_descr();
        Ok(Self {
            file: TableFile { location, size: file.source.size, groups: group_rows.len(), rows, partition },
            fields: file.fields.clone(),
            int96_columns: int96_leaves.map(|leaf| leaves.get_column_root_idx(leaf)).collect(),
            partition_types: footer::value_of(metadata.file_metadata(), hive::TYPES_KEY).map(String::from),
        })
    }
}

fn table_of(files: Files, overrides: &Overrides, token: &CancellationToken) -> Result<ParquetTable> {
    let summaries = files.into_par_iter().map(|(location, partition)| {
        cancellation::sync_scope(token, cancellation::check)?;
        Summary::of(location.clone(), partition).map_err(|error| error.within(location))
    });
    // Collecting in two steps reports the first bad file, whichever thread finds one.
    let summaries: Vec<_> = summaries.collect::<Vec<_>>().into_iter().try_collect()?;
    let mut fields = summaries.first().map(|first| first.fields.clone()).unwrap_or_default();
    for summary in &summaries {
        fields = merge_fields(&fields, &summary.fields).map_err(|error| error.within(&summary.file.location))?;
    }
    let partitions = partition_fields(&summaries, &fields, overrides)?;
    let fields = fields.iter().map(|field| with_type(field, final_type(field, overrides)));
    let widest = Arc::new(Schema::new(Fields::from_iter(fields.chain(partitions.into_iter().map(Arc::new)))));
    let fields = (0..widest.fields().len()).map(|column| within_range(&summaries, &widest, column, token));
    let schema = Arc::new(Schema::new(fields.collect::<Result<Vec<_>>>()?));
    let files = summaries.into_iter().map(|summary| summary.file).collect();
    Ok(ParquetTable { schema, files, groups: 0..usize::MAX, keeps_order: false, wanted: None })
}

impl Overrides {
    fn type_of(&self, name: &str) -> Option<&DataType> {
        position_in(&self.declared, name, &Fields::empty()).map(|index| self.declared[index].data_type())
    }
}

/// Returns the final type of a column. One that has only NULLs in every file is text, as an untyped NULL is in SQL.
fn final_type(field: &Field, overrides: &Overrides) -> DataType {
    let is_text = overrides.type_of(field.name()).map_or(overrides.binary_as_string, DataType::is_string);
    match field.data_type() {
        DataType::Null => DataType::Utf8View,
        DataType::Binary if is_text => DataType::Utf8View,
        other => replace_leaves(other, |leaf| leaf.is_null().then_some(DataType::Utf8)),
    }
}

/// The partition columns that no file stores among its own.
fn partition_fields(summaries: &[Summary], stored: &Fields, overrides: &Overrides) -> Result<Vec<Field>> {
    let names = summaries.iter().flat_map(|summary| &summary.file.partition).map(|(name, _)| name);
    let names = names.unique_by(|name| name.to_ascii_lowercase());
    let fields = names.filter(|name| position_in(stored, name, &Fields::empty()).is_none()).map(|name| {
        let mut recorded = DataType::Null;
        for summary in summaries {
            let own = summary.partition_types.as_ref().and_then(|entry| hive::recorded_type(entry, name));
            recorded = common_type(&recorded, &own.unwrap_or(DataType::Null))
                .map_err(|error| error.within(format!("{}: column \"{name}\"", summary.file.location)))?;
        }
        let texts = summaries.iter().filter_map(|summary| hive::value_in(&summary.file.partition, name)?);
        let data_type = match (overrides.type_of(name), recorded) {
            (Some(declared), _) => scanned_type(declared),
            (None, DataType::Null) => hive::infer_type(&texts.collect_vec()),
            (None, recorded) => recorded,
        };
        Ok(Field::new(name, data_type, true))
    });
    fields.collect()
}

/// Returns the field of a column, changed to microseconds if it has a time that nanoseconds cannot reach. Only INT96
/// timestamps, and files whose type differs from the table's, can have such a time.
fn within_range(summaries: &[Summary], schema: &SchemaRef, column: usize, token: &CancellationToken) -> Result<Field> {
    let field = schema.field(column);
    let coarser = replace_leaves(field.data_type(), |leaf| match leaf {
        DataType::Timestamp(Nanosecond, zone) => Some(DataType::Timestamp(Microsecond, zone.clone())),
        _ => None,
    });
    if coarser == *field.data_type() {
        return Ok(field.clone());
    }
    let doubtful = summaries.par_iter().filter(|summary| {
        position_in(&summary.fields, field.name(), schema.fields()).is_some_and(|index| {
            summary.int96_columns.contains(&index) || summary.fields[index].data_type() != field.data_type()
        })
    });
    match doubtful.try_for_each(|summary| check_fits(&summary.file, schema, column, token)) {
        Err(error) if error.code() == Code::OutOfRange => Ok(field.clone().with_data_type(coarser)),
        outcome => outcome.map(|()| field.clone()),
    }
}

/// Fails if a value of a column does not fit the table's type. The column is read only if its statistics cannot tell.
fn check_fits(file: &TableFile, schema: &SchemaRef, column: usize, token: &CancellationToken) -> Result<()> {
    let reader = FileReader::open(file, schema)?;
    if extremes(&reader, column).is_some_and(|ends| ends.iter().all(|end| end.null_count() == 0)) {
        return Ok(());
    }
    (0..file.groups).into_par_iter().try_for_each(|group| {
        let mut batches = reader.read_group(group, vec![column], PACK_ROWS)?;
        cancellation::sync_scope(token, || batches.try_for_each(|batch| batch.and_then(|_| cancellation::check())))
    })
}
