//! From the texts of a file's cells to values, and to the type that a column has.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, StringArray, TimestampNanosecondArray};
use arrow::compute::cast;
use arrow::compute::kernels::cast_utils::string_to_datetime;
use arrow::datatypes::{DataType, TimeUnit};
use chrono::format::{Parsed, StrftimeItems};
use chrono::{DateTime, NaiveTime, TimeZone, Utc};
use itertools::Itertools;

use super::CsvOptions;
use crate::error::{Code, Error, Result};
use crate::ingest::parse_column;
use crate::time::{self, DAY, Time};

/// The types that all cells of a column so far can be read as, the best first.
#[derive(Clone)]
pub(super) struct Guess {
    types: Vec<DataType>,
    pub has_values: bool,
}

impl Guess {
    pub fn new(options: &CsvOptions) -> Self {
        let timestamp = |zone: Option<&str>| DataType::Timestamp(TimeUnit::Nanosecond, zone.map(Into::into));
        let mut types = vec![DataType::Date32, timestamp(None), timestamp(Some("+00:00"))];
        if options.timezone.is_some() {
            types.remove(1);
        }
        types.extend([DataType::Int64, DataType::Float64, DataType::Boolean]);
        Self { types, has_values: false }
    }

    pub fn narrow(&mut self, cells: &StringArray, options: &CsvOptions) {
        let values = || cells.iter().filter_map(|cell| value(cell, options)).map(str::trim);
        self.has_values |= values().next().is_some();
        self.types.retain(|data_type| {
            values().all(|text| looks_like(text, data_type, options)) && convert(cells, data_type, options).is_ok()
        });
    }

    pub fn data_type(&self) -> DataType {
        self.types.first().filter(|_| self.has_values).cloned().unwrap_or(DataType::Utf8)
    }
}

/// Whether reading `text` as this type would keep all that it says, provided that it can be read so.
fn looks_like(text: &str, data_type: &DataType, options: &CsvOptions) -> bool {
    /// From 1980 to 2200. Other numbers are taken for times only if the column's type is given.
    const LIKELY: std::ops::Range<Time> = 3_652 * DAY..84_006 * DAY;
    let digits = text.trim_start_matches(['+', '-']).as_bytes();
    let is_code = digits.len() > 1 && digits[0] == b'0' && digits[1].is_ascii_digit();
    let is_iso = text.as_bytes().get(4) == Some(&b'-');
    let has_zone = || text.get("2026-01-31".len()..).is_some_and(|rest| rest.contains(['Z', 'z', '+', '-']));
    let formatted = || options.timestamp_format.as_ref().and_then(|format| parsed(text, format));
    match data_type {
        DataType::Date32 => {
            formatted().map_or(is_iso && text.len() == 10, |it| it.hour_mod_12().is_none() && it.timestamp().is_none())
        }
        DataType::Timestamp(_, zone) => {
            match (formatted(), options.epoch_unit.and_then(|unit| since_epoch(text, unit))) {
                (Some(parsed), _) => zone.is_some() || parsed.offset().is_none(),
                (_, Some(time)) => LIKELY.contains(&time),
                _ => is_iso && (zone.is_some() || !has_zone()),
            }
        }
        DataType::Boolean => text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false"),
        // A double would round a long number.
        DataType::Float64 => !is_code && (digits.len() <= 18 || !digits.iter().all(u8::is_ascii_digit)),
        _ => !is_code,
    }
}

fn value<'a>(cell: Option<&'a str>, options: &CsvOptions) -> Option<&'a str> {
    cell.filter(|cell| !cell.is_empty() && !options.null_values.iter().any(|null| null == cell.trim()))
}

/// An error comes with the first row that has it.
pub(super) fn convert(cells: &StringArray, to: &DataType, options: &CsvOptions) -> Result<ArrayRef, (usize, Error)> {
    let values = cells.iter().map(|cell| value(cell, options).filter(|cell| to.is_string() || !cell.trim().is_empty()));
    let has_time_options =
        options.timestamp_format.is_some() || options.epoch_unit.is_some() || options.timezone.is_some();
    if time::tick(to).is_some() && has_time_options {
        let times = values.enumerate().map(|(row, text)| {
            text.map(|text| time_of(text.trim(), *to == DataType::Date32, options).map_err(|error| (row, error)))
                .transpose()
        });
        let times = times.collect::<Result<TimestampNanosecondArray, _>>()?.with_data_type(time::timestamp_type(to));
        return cast(&times, to).map_err(|error| (0, error.into()));
    }
    let texts: StringArray = match to.is_numeric() {
        true => values.map(|text| text.map(|text| plain_number(text.trim(), options))).collect(),
        false => values.collect(),
    };
    let shown = |(row, error): (usize, Error)| match texts.is_valid(row) && texts.value(row) != cells.value(row).trim()
    {
        true => (
            row,
            Code::InvalidText
                .error(format!("\"{}\" is not a number, as decimal and thousands have it", cells.value(row))),
        ),
        false => (row, error),
    };
    if *to == DataType::Utf8 { Ok(Arc::new(texts)) } else { parse_column(&texts, to).map_err(shown) }
}

/// With a point and no separators. A text that breaks the file's own rules stays no number.
fn plain_number<'a>(text: &'a str, options: &CsvOptions) -> Cow<'a, str> {
    let point = options.decimal.unwrap_or('.');
    if point == '.' && options.thousands.is_none() {
        return text.into();
    }
    let (whole, fraction) = text.split_once(point).map_or((text, None), |(whole, fraction)| (whole, Some(fraction)));
    let groups = whole.split(|next| Some(next) == options.thousands).collect_vec();
    // Groups of two come before the last in India.
    let is_grouped =
        groups[1..].iter().rev().enumerate().all(|(at, group)| group.len() == 3 || at > 0 && group.len() == 2);
    match groups.concat() {
        digits if !is_grouped || digits.contains('.') => "?".into(),
        digits => [Some(&digits[..]), fraction].into_iter().flatten().join(".").into(),
    }
}

fn parsed(text: &str, format: &str) -> Option<Parsed> {
    let mut parsed = Parsed::new();
    chrono::format::parse(&mut parsed, text, StrftimeItems::new(format)).ok().map(|()| parsed)
}

/// Without a detour through a double, which would round nanoseconds.
fn since_epoch(text: &str, unit: i64) -> Option<Time> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let fraction =
        fraction.get(..fraction.len().min(18)).filter(|_| fraction.bytes().all(|byte| byte.is_ascii_digit()))?;
    let scaled: i128 = format!("{whole}{fraction}").parse().ok()?;
    (scaled.checked_mul(unit.into())? / 10_i128.pow(fraction.len() as u32)).try_into().ok()
}

/// A date has no zone.
fn time_of(text: &str, is_date: bool, options: &CsvOptions) -> Result<Time> {
    let zone = options.timezone.filter(|_| !is_date);
    let nanoseconds = |time: DateTime<Utc>| {
        time.timestamp_nanos_opt()
            .ok_or_else(|| Code::OutOfRange.error(format!("\"{text}\" is not between the years 1678 and 2261")))
    };
    if let Some(parsed) = options.timestamp_format.as_ref().and_then(|format| parsed(text, format)) {
        let at_midnight = || {
            parsed
                .to_naive_date()
                .ok()
                .filter(|_| parsed.hour_mod_12().is_none())
                .map(|date| date.and_time(NaiveTime::MIN))
        };
        match (parsed.to_datetime(), parsed.to_naive_datetime_with_offset(0).ok().or_else(at_midnight), zone) {
            (Ok(time), ..) => return nanoseconds(time.to_utc()),
            (_, Some(local), None) => return nanoseconds(local.and_utc()),
            (_, Some(local), Some(zone)) => {
                let error = || {
                    Code::InvalidText
                        .error(format!("\"{text}\" is skipped or comes twice in that timezone, as its clocks change"))
                };
                return nanoseconds(zone.from_local_datetime(&local).single().ok_or_else(error)?.to_utc());
            }
            (_, None, _) => {}
        }
    }
    if let Some(time) = options.epoch_unit.and_then(|unit| since_epoch(text, unit)) {
        return Ok(time);
    }
    let complete = time::with_seconds(text).unwrap_or_else(|| text.into());
    let read = zone
        .map_or_else(|| string_to_datetime(&Utc, &complete), |zone| Ok(string_to_datetime(&zone, &complete)?.to_utc()));
    nanoseconds(read.map_err(|_| {
        let how = options.timestamp_format.as_ref().map_or(String::new(), |format| format!(" in the format {format}"));
        let unless = if zone.is_some() { ", or not one that comes just once in that timezone" } else { "" };
        Code::InvalidText.error(format!("\"{text}\" is not a time{how}{unless}"))
    })?)
}
