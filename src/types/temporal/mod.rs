//! Dates, times, timestamps and intervals.

use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, IntervalMonthDayNanoArray, StringArray};
use arrow::compute::kernels::cast_utils::parse_interval_month_day_nano;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, IntervalMonthDayNano, IntervalMonthDayNanoType, TimeUnit};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use serde::{Deserialize, Serialize};

use super::sql_type::Type;
use crate::error::{Code, Error, Result};
use crate::time::{self, DAY, SECOND};

/// The time zone in which a `TIMESTAMPTZ` is read, shown and taken apart. The default is UTC.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Zone {}

impl Zone {
    /// Whether every day has 24 hours in it.
    pub fn is_fixed(&self) -> bool {
        true
    }

    pub fn is_utc(&self) -> bool {
        true
    }
}

/// A nameless field for `TIMESTAMP` or `TIMESTAMPTZ` values that are counted in `unit`.
pub(crate) fn in_unit(sql_type: Type, unit: TimeUnit) -> Field {
    let field = sql_type.field();
    match field.data_type().clone() {
        DataType::Timestamp(_, zone) => field.with_data_type(DataType::Timestamp(unit, zone)),
        _ => field,
    }
}

const STRICT: CastOptions<'static> = CastOptions { safe: false, format_options: FormatOptions::new() };

/// An error comes with the first row that has it.
pub(super) fn parse(texts: &StringArray, to: &DataType, _: &Zone) -> Result<ArrayRef, (usize, Error)> {
    let tidy = |text: &str| time::with_seconds(text.trim()).unwrap_or_else(|| text.trim().into());
    let tidied: StringArray = texts.iter().map(|text| text.map(tidy)).collect();
    cast_with_options(&tidied, to, &STRICT).map_err(|error| (0, error.into()))
}

/// Reads `INTERVAL 'text' fields`, where `fields` is empty or such as `MINUTE` or `DAY TO SECOND(3)`.
pub(crate) fn interval_literal(text: &str, fields: &str) -> Result<ArrayRef> {
    let interval = parse_interval_month_day_nano(&format!("{text} {fields}"));
    let interval = interval.map_err(|error| Code::InvalidText.error(error.to_string()))?;
    Ok(Arc::new(IntervalMonthDayNanoArray::from(vec![interval])))
}

/// Casts between two temporal types, or units of one. The values may have any of Arrow's forms, such as a duration.
pub(super) fn cast(values: &ArrayRef, to: &DataType, _: &Zone) -> Result<ArrayRef> {
    if let DataType::Duration(_) = values.data_type() {
        let spans = cast_with_options(values, to, &STRICT)?;
        let in_days = |span: IntervalMonthDayNano| {
            IntervalMonthDayNano::new(0, (span.nanoseconds / DAY) as i32, span.nanoseconds % DAY)
        };
        return Ok(Arc::new(
            spans.as_primitive::<IntervalMonthDayNanoType>().unary::<_, IntervalMonthDayNanoType>(in_days),
        ));
    }
    Ok(cast_with_options(values, to, &STRICT)?)
}

/// Appends a value that is not NULL, with at most so many `digits` of a second.
pub(super) fn write(values: &dyn Array, row: usize, digits: usize, _: &Zone, out: &mut String) -> Result<()> {
    const OPTIONS: FormatOptions<'static> = FormatOptions::new()
        .with_display_error(false)
        .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.f"))
        .with_timestamp_tz_format(Some("%Y-%m-%d %H:%M:%S%.f%:z"));
    if let Some(intervals) = values.as_primitive_opt::<IntervalMonthDayNanoType>() {
        write_interval(intervals.value(row), digits, out);
        return Ok(());
    }
    let start = out.len();
    ArrayFormatter::try_new(values, &OPTIONS)?.value(row).write(out)?;
    let offset = matches!(values.data_type(), DataType::Timestamp(_, Some(_)))
        .then(|| out.split_off(out.len() - "+00:00".len()));
    trim_fraction(out, start, digits);
    out.extend(offset.as_deref().map(|offset| offset.strip_suffix(":00").unwrap_or(offset)));
    Ok(())
}

fn trim_fraction(out: &mut String, start: usize, digits: usize) {
    if let Some(point) = out[start..].find('.') {
        out.truncate(start + point + 1 + digits);
        out.truncate(out.trim_end_matches('0').trim_end_matches('.').len());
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
