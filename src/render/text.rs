//! PostgreSQL's text for a value.

use std::fmt::{Display, LowerExp, Write};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, RecordBatch, RecordBatchOptions};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Field, Float32Type, Float64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit, Schema,
};
use arrow::util::display::{ArrayFormatter, FormatOptions};

use crate::error::Result;
use crate::json;
use crate::time::{DAY, SECOND};

const OPTIONS: FormatOptions<'static> = FormatOptions::new()
    .with_display_error(false)
    .with_null("NULL")
    .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.f"))
    .with_timestamp_tz_format(Some("%Y-%m-%d %H:%M:%S%.f%:z"))
    .with_datetime_format(Some("%Y-%m-%d"));

/// The values of one column.
pub(crate) struct ColumnText {
    values: ArrayRef,
    nulls: Option<NullBuffer>,
    /// The elements, if the values are lists.
    elements: Option<Box<ColumnText>>,
    is_duration: bool,
    /// How many digits of a second are shown.
    digits: usize,
}

impl ColumnText {
    pub fn new(column: &ArrayRef) -> Result<Self> {
        Self::with_digits(column, 9)
    }

    pub(super) fn with_digits(column: &ArrayRef, digits: usize) -> Result<Self> {
        let values = match column.data_type() {
            DataType::Dictionary(_, values) => return Self::with_digits(&cast(column, values)?, digits),
            DataType::Interval(_) | DataType::Duration(_) => {
                cast(column, &DataType::Interval(IntervalUnit::MonthDayNano))?
            }
            DataType::LargeList(element) | DataType::FixedSizeList(element, _) => {
                cast(column, &DataType::List(element.clone()))?
            }
            DataType::Struct(_) => Arc::new(json::texts_of(column)?),
            _ => column.clone(),
        };
        let elements = values
            .as_list_opt::<i32>()
            .map(|lists| Self::with_digits(lists.values(), digits).map(Box::new))
            .transpose()?;
        let is_duration = matches!(column.data_type(), DataType::Duration(_));
        Ok(Self { nulls: values.logical_nulls(), values, elements, is_duration, digits })
    }

    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// The text of a value, or `None` for NULL.
    pub fn get(&self, row: usize) -> Result<Option<String>> {
        let mut text = String::new();
        (!self.is_null(row)).then(|| self.write(row, &mut text)).transpose().map(|written| written.map(|()| text))
    }

    /// Appends a value that is not NULL.
    pub fn write(&self, row: usize, out: &mut String) -> Result<()> {
        let (values, start) = (&self.values, out.len());
        if let Some(elements) = &self.elements {
            return write_list(values.as_list(), elements, row, out);
        }
        match values.data_type() {
            DataType::Boolean => out.push(if values.as_boolean().value(row) { 't' } else { 'f' }),
            DataType::Utf8 => out.push_str(values.as_string::<i32>().value(row)),
            DataType::Utf8View => out.push_str(values.as_string_view().value(row)),
            DataType::Float32 => write_float(values.as_primitive::<Float32Type>().value(row), 1e6, out),
            DataType::Float64 => write_float(values.as_primitive::<Float64Type>().value(row), 1e15, out),
            DataType::Interval(_) => {
                let mut interval = values.as_primitive::<IntervalMonthDayNanoType>().value(row);
                if self.is_duration {
                    interval =
                        IntervalMonthDayNano::new(0, (interval.nanoseconds / DAY) as i32, interval.nanoseconds % DAY);
                }
                write_interval(interval, self.digits, out);
            }
            other => {
                if matches!(
                    other,
                    DataType::Binary | DataType::LargeBinary | DataType::BinaryView | DataType::FixedSizeBinary(_)
                ) {
                    out.push_str("\\x");
                }
                ArrayFormatter::try_new(values, &OPTIONS)?.value(row).write(out)?;
                if matches!(other, DataType::Timestamp(..) | DataType::Time32(_) | DataType::Time64(_)) {
                    let offset = matches!(other, DataType::Timestamp(_, Some(_)))
                        .then(|| out.split_off(out.len() - "+00:00".len()));
                    trim_fraction(out, start, self.digits);
                    out.extend(offset.as_deref().map(|offset| offset.strip_suffix(":00").unwrap_or(offset)));
                }
            }
        }
        Ok(())
    }
}

fn trim_fraction(out: &mut String, start: usize, digits: usize) {
    if let Some(point) = out[start..].find('.') {
        out.truncate(start + point + 1 + digits);
        out.truncate(out.trim_end_matches('0').trim_end_matches('.').len());
    }
}

/// The shortest digits that read back the same, with an exponent from `large` up.
fn write_float(value: impl Display + LowerExp + Into<f64> + Copy, large: f64, out: &mut String) {
    let wide: f64 = value.into();
    if wide.is_infinite() {
        out.push_str(if wide > 0.0 { "Infinity" } else { "-Infinity" });
    } else if wide.is_nan() || wide == 0.0 || (1e-4..large).contains(&wide.abs()) {
        _ = write!(out, "{value}");
    } else if let Some((digits, exponent)) = format!("{value:e}").split_once('e') {
        _ = write!(out, "{digits}e{:+03}", exponent.parse::<i32>().unwrap_or_default());
    }
}

fn write_interval(
    IntervalMonthDayNano { months, days, nanoseconds }: IntervalMonthDayNano,
    digits: usize,
    out: &mut String,
) {
    let start = out.len();
    for (count, unit) in [(months / 12, "year"), (months % 12, "mon"), (days, "day")] {
        if count != 0 {
            _ = write!(out, "{count} {unit}{} ", if count == 1 { "" } else { "s" });
        }
    }
    if nanoseconds == 0 && out.len() > start {
        out.pop();
        return;
    }
    let (seconds, fraction) = ((nanoseconds / SECOND).abs(), (nanoseconds % SECOND).abs());
    let sign = if nanoseconds < 0 { "-" } else { "" };
    _ = write!(out, "{sign}{:02}:{:02}:{:02}.{fraction:09}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    trim_fraction(out, start, digits);
}

fn write_list(lists: &ListArray, elements: &ColumnText, row: usize, out: &mut String) -> Result<()> {
    let (first, end) = (lists.offsets()[row] as usize, lists.offsets()[row + 1] as usize);
    let is_special = |next: char| next.is_whitespace() || "{},\"\\".contains(next);
    out.push('{');
    for element in first..end {
        out.extend((element > first).then_some(','));
        match elements.get(element)? {
            None => out.push_str("NULL"),
            Some(text) if elements.elements.is_some() => out.push_str(&text),
            Some(text) if text.is_empty() || text.eq_ignore_ascii_case("null") || text.contains(is_special) => {
                _ = write!(out, "\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
            }
            Some(text) => out.push_str(&text),
        }
    }
    out.push('}');
    Ok(())
}

/// The same instants, to be shown as they are in `zone`.
pub(crate) fn in_zone(rows: &RecordBatch, zone: &Arc<str>) -> Result<RecordBatch> {
    fn moved(data_type: &DataType, zone: &Arc<str>) -> DataType {
        match data_type {
            DataType::Timestamp(unit, Some(_)) => DataType::Timestamp(*unit, Some(zone.clone())),
            DataType::List(element) if element.data_type().is_temporal() => {
                DataType::new_list(moved(element.data_type(), zone), true)
            }
            other => other.clone(),
        }
    }
    let (mut fields, mut columns) = (Vec::new(), Vec::new());
    for (field, column) in rows.schema_ref().fields().iter().zip(rows.columns()) {
        let data_type = moved(column.data_type(), zone);
        columns.push(cast(column, &data_type)?);
        fields.push(Field::clone(field).with_data_type(data_type));
    }
    let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
    Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)?)
}

/// As in `1 row` and `2 rows`.
pub(crate) fn counted(count: usize, noun: &str) -> String {
    let plural = if noun.ends_with("ch") { "es" } else { "s" };
    format!("{count} {noun}{}", if count == 1 { "" } else { plural })
}
