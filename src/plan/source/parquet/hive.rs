//! Hive partitions: columns whose values are in the names of folders, such as `symbol=ABC`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use arrow::array::{ArrayRef, AsArray, StringArray, new_null_array};
use arrow::datatypes::{DataType, Field, TimeUnit};
use chrono::{NaiveDate, NaiveDateTime};
use itertools::Itertools;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::types::{UTC, scanned_type};
use crate::error::{Code, Error, Result};
use crate::ingest::NULL_PARTITION;
use crate::types::arrow_cast;

/// The key in a file's metadata under which `COPY` records the types of the partition columns, since names of folders
/// do not tell the text `'7'` from the number.
pub(super) const TYPES_KEY: &str = "reprise.partition_types";

/// DuckDB before version 2 writes this folder name for NULL. Other writers mean the text `NULL` by it.
const DOUBTFUL_NULL_NAME: &str = "NULL";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// The partition columns of one file, outermost first, each with the text of its value.
pub(super) type Partition = Vec<(String, Option<String>)>;

/// The partition of the file at `path`.
pub(super) fn partition_of(path: &str) -> Partition {
    let decode = |text| percent_decode_str(text).decode_utf8().map_or_else(|_| String::from(text), String::from);
    let pairs = path.rsplit('/').skip(1).filter_map(|folder| folder.split_once('=')).filter(|(key, _)| !key.is_empty());
    let pairs = pairs.map(|(key, value)| (decode(key), (value != NULL_PARTITION).then(|| decode(value))));
    let mut partition = pairs.unique_by(|(key, _)| key.to_ascii_lowercase()).collect_vec();
    partition.reverse();
    partition
}

/// The text of the column `name`, in any letter case, if the partition has that column.
pub(super) fn value_in<'a>(partition: &'a Partition, name: &str) -> Option<Option<&'a str>> {
    partition.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, text)| text.as_deref())
}

/// Returns the partition columns that the folders of `paths` name. A column is left out if the table's `name` itself
/// fixes its value, as `day=1/*.csv` does.
pub(in crate::plan::source) fn partition_columns(name: &str, paths: &[PathBuf]) -> Vec<Field> {
    let partitions = paths.iter().map(|path| partition_of(&path.to_string_lossy())).collect_vec();
    let spelled = partition_of(&format!("{name}/"));
    let column = |key: &String| {
        let texts: Vec<_> = partitions.iter().map(|partition| value_in(partition, key)).collect::<Option<_>>()?;
        let is_spelled = texts.iter().all(|text| value_in(&spelled, key) == Some(*text));
        (!is_spelled).then(|| Field::new(key, infer_type(&texts.into_iter().flatten().collect_vec()), true))
    };
    partitions.first().into_iter().flatten().filter_map(|(key, _)| column(key)).collect()
}

/// Reads `NULL` as NULL in the partition of a file whose writer meant that.
pub(super) fn adopt_writers_nulls(partition: &mut Partition, created_by: &str) {
    let is_old = ["DuckDB version v0.", "DuckDB version v1."].iter().any(|old| created_by.starts_with(old));
    if is_old || created_by == "DuckDB" {
        partition.iter_mut().for_each(|(_, value)| _ = value.take_if(|text| text == DOUBTFUL_NULL_NAME));
    }
}

/// The narrowest type that holds all these values of a column, and gives different values for different texts.
pub(super) fn infer_type(texts: &[&str]) -> DataType {
    let texts = texts.iter().copied().filter(|text| *text != DOUBTFUL_NULL_NAME).unique().collect_vec();
    let all = |fits: fn(&str) -> bool| texts.iter().all(|text| fits(text));
    let has_nanoseconds =
        |text: &&str| local_time(text).is_some_and(|(time, _)| time.and_utc().timestamp_subsec_nanos() % 1_000 != 0);
    let unit = if texts.iter().any(has_nanoseconds) { TimeUnit::Nanosecond } else { TimeUnit::Microsecond };
    let guess = match () {
        () if texts.is_empty() => DataType::Utf8View,
        () if all(|text| text.parse::<i64>().is_ok_and(|number| number.to_string() == text)) => DataType::Int64,
        () if all(is_plain_float) => DataType::Float64,
        () if all(|text| ["true", "false", "True", "False"].contains(&text)) => DataType::Boolean,
        () if all(|text| text.parse::<NaiveDate>().is_ok_and(|date| date.to_string() == text)) => DataType::Date32,
        () if all(|text| local_time(text).is_some_and(|(_, zone)| zone.is_empty())) => DataType::Timestamp(unit, None),
        () if all(|text| local_time(text).is_some_and(|(_, zone)| zone.starts_with(['Z', '+', '-']))) => {
            DataType::Timestamp(unit, Some(UTC.into()))
        }
        () => DataType::Utf8View,
    };
    if arrow_cast(&StringArray::from(texts), &guess).is_ok() { guess } else { DataType::Utf8View }
}

/// Whether a text is how a writer would print a float, which `007`, `1.10` and `1e5` are not.
fn is_plain_float(text: &str) -> bool {
    let has_signed_exponent = text.contains("e+") || text.contains("e-");
    let is_printed = |number: f64| has_signed_exponent || number.to_string() == text.strip_suffix(".0").unwrap_or(text);
    text.parse().is_ok_and(|number: f64| number.is_finite() && is_printed(number))
}

/// A date with a time of day, and the text that follows it.
fn local_time(text: &str) -> Option<(NaiveDateTime, &str)> {
    ["%F %T%.f", "%FT%T%.f"].iter().find_map(|format| NaiveDateTime::parse_and_remainder(text, format).ok())
}

/// The value of a partition column, as an array of one row.
pub(super) fn parse_value(text: Option<&str>, to: &DataType) -> Result<ArrayRef> {
    match text.filter(|text| to.is_string() || *text != DOUBTFUL_NULL_NAME) {
        Some(text) => arrow_cast(&StringArray::from(vec![text]), to),
        None => Ok(new_null_array(to, 1)),
    }
}

/// Writes the types of the partition columns, as the metadata entry for [`TYPES_KEY`].
pub(super) fn record_types(columns: &[&Field]) -> Result<String> {
    let types = columns.iter().map(|field| (field.name(), scanned_type(field.data_type()).to_string()));
    serde_json::to_string(&BTreeMap::from_iter(types)).map_err(Error::internal)
}

/// The type of the column `name` in an entry for [`TYPES_KEY`].
pub(super) fn recorded_type(entry: &str, name: &str) -> Option<DataType> {
    let types = serde_json::from_str::<BTreeMap<String, String>>(entry).ok()?;
    Some(scanned_type(&types.get(name)?.parse().ok()?)).filter(can_partition)
}

/// Whether a column of this type can name folders. Its values must survive being written as text and read back.
pub(super) fn can_partition(data_type: &DataType) -> bool {
    use DataType::*;
    data_type.is_numeric() || matches!(data_type, Null | Boolean | Utf8View | Date32 | Time64(_) | Timestamp(..))
}

/// The path of the folder of each row, given its partition columns with their names.
pub(super) fn folders_of(columns: &[(&str, &ArrayRef)], rows: usize) -> Result<StringArray> {
    let mut folders = vec![String::new(); rows];
    for (name, values) in columns {
        let (key, texts) = (utf8_percent_encode(name, ESCAPED).to_string(), arrow_cast(values, &DataType::Utf8)?);
        for (folder, text) in folders.iter_mut().zip(texts.as_string::<i32>()) {
            if text == Some(NULL_PARTITION) {
                let message =
                    format!("column \"{name}\" has the text {NULL_PARTITION}, which would be read back as NULL");
                return Err(Code::BadData.error(message));
            }
            folder.extend([&key, "="]);
            folder.extend(utf8_percent_encode(text.unwrap_or(NULL_PARTITION), ESCAPED).chain(["/"]));
        }
    }
    Ok(folders.into())
}
