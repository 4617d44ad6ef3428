//! `CREATE EXTERNAL TABLE`. Its CSV files are read as `read_csv` reads them, and its Parquet files as `FROM 'path'` does.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use datafusion::common::ScalarValue;
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::logical_expr::{Cast, CreateExternalTable, Expr, LogicalPlanBuilder, ident, lit};
use itertools::Itertools;

use super::files::open_text;
use super::parquet::{Overrides, ParquetTable, position_in, scanned_type};
use super::provider::{AnyTable, Provider};
use crate::error::{Code, Result};
use crate::ingest::{EpochUnit, FileOptions, inner_extension};
use crate::plan::Planner;
use crate::types::{Type, engine_type, max_length, plain_field, with_type_of};

/// DataFusion's options for writing CSV. An external table is only read, so they are accepted and ignored.
const WRITE_OPTIONS: &str = "compression_level double_quote quote_style null_value ignore_leading_whitespace \
    ignore_trailing_whitespace date_format datetime_format time_format timestamp_format timestamp_tz_format";

/// Opens the files of an external table. Formats other than CSV and Parquet are left to DataFusion.
pub(super) async fn open(planner: &Planner, table: &CreateExternalTable) -> Result<AnyTable> {
    match table.file_type.to_uppercase().as_str() {
        "CSV" => Ok(Arc::new(open_csv(planner, table)?)),
        "PARQUET" => open_parquet(planner, table).await,
        other if let Some(factory) = planner.state.table_factories().get(other) => {
            Ok(factory.create(&*planner.state, table).await?)
        }
        _ => Err(Code::Unsupported.error(format!("files of the type {} cannot be read", table.file_type))),
    }
}

fn open_csv(planner: &Planner, table: &CreateExternalTable) -> Result<Provider> {
    let fields = table.schema.fields().iter().map(|field| Field::clone(field)).collect_vec();
    let (mut paths, mut partition_names) = (Vec::<PathBuf>::new(), table.table_partition_cols.clone());
    for location in &table.locations {
        let (mut found, folder) = (planner.files.list(location)?, Path::new(location));
        if fields.is_empty() && folder.is_dir() {
            found.retain(|path| inner_extension(path).is_ok_and(|extension| extension == "csv"));
            let first =
                found.first().ok_or_else(|| Code::UndefinedFile.error(format!("'{location}' has no .csv file")))?;
            if partition_names.is_empty() {
                partition_names = keys_of_folders(first.strip_prefix(folder).unwrap_or(Path::new("")));
            }
        }
        paths.extend(found);
    }
    let partition_column = |name: &String| match fields.iter().find(|field| field.name() == name) {
        Some(field) => Ok(field.clone()),
        None if fields.is_empty() => Ok(Field::new(name, DataType::Utf8, true)),
        None => Err(Code::UndefinedColumn.error(format!("column \"{name}\" of PARTITIONED BY does not exist"))),
    };
    let types = fields.iter().filter(|field| !partition_names.contains(field.name())).cloned().collect_vec();
    // The statement says how its files are laid out, so the layout is not inferred.
    let mut options = FileOptions {
        header: Some(true),
        header_lines: Some(1),
        delimiter: Some(b','),
        skip: Some(0),
        footer: Some(0),
        epoch_unit: EpochUnit::None,
        names: types.iter().map(|field| field.name().clone()).collect(),
        is_declared: !types.is_empty(),
        types,
        partition_columns: partition_names.iter().map(partition_column).try_collect()?,
        ..FileOptions::default()
    };
    table.options.iter().sorted().try_for_each(|(name, value)| set_csv_option(&mut options, name, value))?;
    let options = if options.is_declared { options.with_plain_numbers() } else { options };
    open_text(planner, &table.locations.join(", "), paths, options)
}

/// Returns the partition columns that a path names, such as the `day` of `day=2026-01-31/part.csv`.
fn keys_of_folders(path: &Path) -> Vec<String> {
    let folders = path.parent().into_iter().flatten();
    folders.filter_map(|folder| Some(folder.to_str()?.split_once('=')?.0.into())).collect()
}

/// Applies one of the options that DataFusion has for CSV.
fn set_csv_option(options: &mut FileOptions, name: &str, value: &str) -> Result<()> {
    let name = name.strip_prefix("format.").unwrap_or(name);
    let wants = |what: &str| Code::InvalidParameter.error(format!("the option {name} takes {what}, not '{value}'"));
    let flag = || value.to_lowercase().parse::<bool>().map_err(|_| wants("true or false"));
    // A character may be given by its code.
    let byte = || {
        let byte = value.parse::<u8>().ok().or_else(|| value.bytes().exactly_one().ok());
        byte.filter(|byte| byte.is_ascii() && !b"\r\n\0".contains(byte)).ok_or_else(|| wants("one ASCII character"))
    };
    match name {
        "has_header" => options.header = Some(flag()?),
        "delimiter" => options.delimiter = Some(byte()?),
        "quote" => options.quote = Some(byte()?),
        "escape" => options.escape = Some(byte()?),
        "comment" => options.comment = Some(char::from(byte()?).into()),
        "truncated_rows" => options.allows_short_rows = flag()?,
        // The reader detects these by itself, so they are accepted and ignored.
        "compression" | "newlines_in_values" | "schema_infer_max_rec" => {}
        "terminator" if matches!(value, "\n" | "\r" | "10" | "13") => {}
        _ if WRITE_OPTIONS.split(' ').any(|option| option == name) => {}
        _ => {
            let error = Code::Unsupported.error(format!("an external table of CSV cannot have the option {name}"));
            return Err(error.with_hint("Create a view on read_csv(…), which has null_values and other options."));
        }
    }
    Ok(())
}

/// Opens the Parquet files of an external table. Its `WITH ORDER` is ignored, since a scan detects the order of the rows.
async fn open_parquet(planner: &Planner, definition: &CreateExternalTable) -> Result<AnyTable> {
    let declared = definition.schema.fields();
    let mut overrides = Overrides { declared: declared.clone(), binary_as_string: false };
    for (key, value) in definition.options.iter().sorted() {
        overrides.binary_as_string = match (key.strip_prefix("format.").unwrap_or(key), value.to_lowercase().parse()) {
            ("binary_as_string", Ok(is_on)) => is_on,
            ("binary_as_string", _) => return Err(Code::InvalidParameter.error("binary_as_string is true or false")),
            (other, _) => return Err(Code::Unsupported.error(format!("a Parquet table has no option \"{other}\""))),
        };
    }
    let (mut paths, is_parquet) = (Vec::new(), |path: &PathBuf| path.extension() == Some("parquet".as_ref()));
    for location in &definition.locations {
        let mut found = planner.files.list(location)?;
        // Hive gives its files no extension. Where files have one, the others are notes and manifests.
        if found.iter().any(is_parquet) && !location.contains(['*', '?', '[']) {
            found.retain(is_parquet);
        }
        paths.extend(found);
    }
    if let Some(path) = paths.iter().duplicates().next() {
        return Err(Code::InvalidParameter.error(format!("{} is in more than one location", path.display())));
    }
    let table = ParquetTable::of_paths(planner, &definition.locations.join("', '"), paths, overrides).await?;
    let is_missing = |name: &&String| position_in(table.schema.fields(), name, &Fields::empty()).is_none();
    if let Some(name) = definition.table_partition_cols.iter().find(is_missing) {
        return Err(Code::UndefinedColumn.error(format!("no folder is named after the partition column \"{name}\"")));
    }
    if declared.is_empty() { Ok(Arc::new(Provider::Parquet(table))) } else { with_columns(table, declared) }
}

/// Returns a view of `table` that has the declared columns. A column that no file has yet is NULL.
fn with_columns(table: ParquetTable, declared: &Fields) -> Result<AnyTable> {
    let found = table.schema.fields();
    let cast = |value, to| Expr::Cast(Cast::new_from_field(Box::new(value), Arc::new(to)));
    let columns = declared.iter().map(|field| {
        let to = with_type_of(field, plain_field(engine_type(field.data_type())));
        let value = match position_in(found, field.name(), declared).map(|index| &found[index]) {
            Some(own) if is_same_in_sql(own, &to) => ident(own.name()),
            Some(own) => cast(ident(own.name()), to),
            None => cast(lit(ScalarValue::Null), to),
        };
        value.alias(field.name())
    });
    let columns = columns.collect_vec();
    let scan = LogicalPlanBuilder::scan("files", provider_as_source(Arc::new(Provider::Parquet(table))), None)?;
    Ok(Arc::new(ViewTable::new(scan.project(columns)?.build()?, None)))
}

/// Whether a column needs no cast to have its declared type. A plain `TIMESTAMP` accepts any unit, because a cast to
/// nanoseconds would not reach all the years of a coarser one.
fn is_same_in_sql(own: &Field, declared: &Field) -> bool {
    match (own.data_type(), declared.data_type()) {
        (DataType::Timestamp(_, zone), DataType::Timestamp(TimeUnit::Nanosecond, other)) => zone == other,
        (found, wanted) => {
            *found == scanned_type(wanted) && Type::of(own) == Type::of(declared) && max_length(declared).is_none()
        }
    }
}
