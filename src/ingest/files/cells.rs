//! From the texts of a column's cells to its values.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{ArrayRef, Float64Array, Int32Array, Int64Array, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field};
use chrono::{NaiveDateTime, TimeDelta, TimeZone};

use super::FileOptions;
use super::numbers::Style;
use super::split::Cell;
use super::times::{Moment, Rule, Zone};
use crate::error::{Code, Error, Result, abbreviate};
use crate::ingest::parse_column;
use crate::json::Json;
use crate::render::type_name;
use crate::time::{self, SECOND};

/// The usual spellings of a missing value, in any letter case.
pub(super) const MARKERS: [&str; 13] =
    ["\\N", "NULL", "N/A", "#N/A", "<NA>", "NA", "NaN", "NaT", "None", "nil", "-", "--", "?"];
/// Those that no text is likely to mean. `NA` is also Namibia.
pub(super) const NEVER_WORDS: Markers = 0b11111;

/// A bit for each of [`MARKERS`].
pub(super) type Markers = u16;

#[inline]
pub(super) fn marker(text: &str, options: &FileOptions) -> Markers {
    let may_be_one =
        text.len() <= 4 && !text.ends_with(|last: char| last.is_ascii_digit()) && options.null_values.is_none();
    let found = may_be_one.then(|| MARKERS.iter().position(|marker| marker.eq_ignore_ascii_case(text)));
    found.flatten().map_or(0, |bit| 1 << bit)
}

/// `None` if it is empty, or is what the options call missing.
#[inline]
pub(super) fn value<'a>(cell: &'a Cell<'_>, options: &FileOptions) -> Option<&'a str> {
    Some(&*cell.text)
        .filter(|text| !text.is_empty() && !options.null_values.iter().flatten().any(|null| null == text.trim()))
}

pub(super) fn boolean(text: &str) -> Option<bool> {
    ["false", "true"].iter().position(|word| word.eq_ignore_ascii_case(text)).map(|index| index == 1)
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Reading {
    /// As PostgreSQL would.
    Plain,
    Number(Style),
    Time(Rule),
}

#[derive(Debug)]
pub(super) struct Column {
    pub field: Field,
    /// An error says why there is more than one.
    pub reading: Result<Reading>,
    pub missing: Markers,
    pub note: Option<String>,
}

/// It comes with the first row that has it.
type Fault = (usize, Error);

impl Column {
    pub fn check(&self) -> Result<()> {
        self.reading.clone().map(drop)
    }

    pub fn convert<'a>(
        &self,
        cells: impl Iterator<Item = &'a Cell<'a>>,
        options: &FileOptions,
    ) -> Result<ArrayRef, Fault> {
        let (to, is_text) = (self.field.data_type(), self.field.data_type().is_string());
        let texts = cells.map(|cell| match value(cell, options)? {
            text if is_text && cell.is_quoted => Some(text),
            text => Some(text.trim())
                .filter(|text| !text.is_empty() && (self.missing == 0 || self.missing & marker(text, options) == 0)),
        });
        let invalid = |text: &str| {
            Code::InvalidText.error(format!("invalid input for type {}: \"{}\"", type_name(to), abbreviate(text)))
        };
        let plain = |style: Style, text: &'a str| style.plain(text).ok_or_else(|| invalid(text));
        let values: ArrayRef = match (self.reading.clone().map_err(|error| (0, error))?, to) {
            (Reading::Number(style), DataType::Int64) => Arc::new(each::<_, Int64Array>(texts, |text| {
                plain(style, text)?.parse::<i64>().map_err(|_| invalid(text))
            })?),
            (Reading::Number(style), DataType::Float64) => Arc::new(each::<_, Float64Array>(texts, |text| {
                plain(style, text)?.parse::<f64>().map_err(|_| invalid(text))
            })?),
            (Reading::Number(style), _) => {
                parse_column(&each::<Cow<'_, str>, StringArray>(texts, |text| plain(style, text))?, to)?
            }
            (Reading::Time(rule), _) => {
                let format = options.timestamp_format.as_deref();
                let read = |text| ticks(rule.read(text, format).ok_or_else(|| invalid(text))?, text, to, options);
                let ticks: ArrayRef = match to {
                    DataType::Date32 => Arc::new(each::<_, Int32Array>(texts, |text| Ok(read(text)? as i32))?),
                    _ => Arc::new(each::<_, Int64Array>(texts, read)?),
                };
                cast(&ticks, to).map_err(|error| (0, error.into()))?
            }
            (Reading::Plain, DataType::Utf8) => Arc::new(StringArray::from_iter(texts)),
            (Reading::Plain, _) => parse_column(&StringArray::from_iter(texts), to)?,
        };
        Json::of(&self.field).map_or(Ok(values.clone()), |kind| kind.convert(&values))
    }
}

fn each<'a, V, A: FromIterator<Option<V>>>(
    texts: impl Iterator<Item = Option<&'a str>>,
    read: impl Fn(&'a str) -> Result<V>,
) -> Result<A, Fault> {
    let values = texts.enumerate().map(|(row, text)| text.map(&read).transpose().map_err(|error| (row, error)));
    Ok(values.collect::<Result<Vec<_>, _>>()?.into_iter().collect())
}

/// In the unit of `to`, since 1970. A date has no zone.
fn ticks(Moment { local, zone, .. }: Moment, text: &str, to: &DataType, options: &FileOptions) -> Result<i64> {
    fn in_utc(local: &NaiveDateTime, zone: impl TimeZone) -> Option<NaiveDateTime> {
        zone.from_local_datetime(local).single().map(|time| time.naive_utc())
    }
    let utc = match (zone, options.timezone) {
        _ if *to == DataType::Date32 => Some(local),
        (Zone::Offset(seconds), _) => local.checked_sub_signed(TimeDelta::seconds(seconds.into())),
        (Zone::Named(zone), _) => in_utc(&local, zone),
        (Zone::Unclear, Some(zone)) if !may_be_in(&local, text, zone) => {
            return Err(Code::InvalidText.error(format!("\"{text}\" names a zone that is not that of {zone}")));
        }
        (Zone::Unnamed | Zone::Unclear, Some(zone)) => in_utc(&local, zone),
        _ => Some(local),
    };
    let unclear = || {
        Code::InvalidText.error(format!("\"{text}\" is skipped or comes twice in that timezone, as its clocks change"))
    };
    let utc = utc.ok_or_else(unclear)?.and_utc();
    let nanoseconds = i128::from(utc.timestamp()) * i128::from(SECOND) + i128::from(utc.timestamp_subsec_nanos());
    let too_far = |_| Code::OutOfRange.error(format!("\"{text}\" is not between the years 1678 and 2261"));
    nanoseconds.div_euclid(time::tick(to).unwrap_or(1).into()).try_into().map_err(too_far)
}

/// Whether `text` has an abbreviation that `zone` uses then. A bare offset has none to go by.
fn may_be_in(local: &NaiveDateTime, text: &str, zone: Tz) -> bool {
    let named = zone.to_string().parse::<chrono_tz::Tz>().ok();
    let abbreviation =
        named.and_then(|zone| zone.from_local_datetime(local).single()).map(|it| it.format("%Z").to_string());
    abbreviation.is_none_or(|own| own.starts_with(['+', '-']) || text.contains(&own))
}
