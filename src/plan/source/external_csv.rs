//! `CREATE EXTERNAL TABLE … STORED AS CSV`, which is read by the same code as `read_csv`.

use std::path::{Path, PathBuf};

use arrow::datatypes::{DataType, Field};
use datafusion::logical_expr::CreateExternalTable;
use itertools::Itertools;

use super::files::open_text;
use super::provider::Provider;
use crate::error::{Code, Result};
use crate::ingest::{EpochUnit, FileOptions, inner_extension};
use crate::plan::Planner;

pub(super) fn open(planner: &Planner, table: &CreateExternalTable) -> Result<Provider> {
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
    table.options.iter().sorted().try_for_each(|(name, value)| set(&mut options, name, value))?;
    let options = if options.is_declared { options.with_plain_numbers() } else { options };
    open_text(planner, &table.locations.join(", "), paths, options)
}

/// Returns the partition columns that a path names, such as the `day` of `day=2026-01-31/part.csv`.
fn keys_of_folders(path: &Path) -> Vec<String> {
    let folders = path.parent().into_iter().flatten();
    folders.filter_map(|folder| Some(folder.to_str()?.split_once('=')?.0.into())).collect()
}

/// Applies one of the options that DataFusion has for CSV.
fn set(options: &mut FileOptions, name: &str, value: &str) -> Result<()> {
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
        // These options are for writing, and an external table is only read.
        "compression_level"
        | "double_quote"
        | "quote_style"
        | "null_value"
        | "ignore_leading_whitespace"
        | "ignore_trailing_whitespace"
        | "date_format"
        | "datetime_format"
        | "time_format"
        | "timestamp_format"
        | "timestamp_tz_format" => {}
        _ => {
            let error = Code::Unsupported.error(format!("an external table of CSV cannot have the option {name}"));
            return Err(error.with_hint("Create a view on read_csv(…), which has null_values and other options."));
        }
    }
    Ok(())
}
