//! Converts the cells of a column to an Arrow array.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{Float64Array, Int64Array, RecordBatch, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, TimeUnit};
use chrono::{NaiveDateTime, TimeDelta, TimeZone};

use super::numbers::NumberStyle;
use super::options::FileOptions;
use super::rules::TimeRule;
use super::split::Cell;
use super::times::{ParsedTime, ParsedZone};
use crate::error::{Code, Result, abbreviate};
use crate::render::type_name;
use crate::types::parse_column;
use crate::types::rows::{Parsed, read_all};
use crate::types::time::{self, SECOND};

/// The usual spellings of a missing value, in any letter case.
pub(super) const NULL_MARKERS: [&str; 13] =
    ["\\N", "NULL", "N/A", "#N/A", "<NA>", "NA", "NaN", "NaT", "None", "nil", "-", "--", "?"];
/// The first five [`NULL_MARKERS`], which are unlikely to be meant as text. `NA`, by contrast, is also Namibia.
pub(super) const UNAMBIGUOUS_MARKERS: NullMarkers = 0b11111;

/// A set of [`NULL_MARKERS`], with one bit for each.
pub(super) type NullMarkers = u16;

/// Returns the bit of the NULL marker that `text` is, or 0 if it is none.
#[inline]
pub(super) fn marker(text: &str, options: &FileOptions) -> NullMarkers {
    let may_be_one =
        text.len() <= 4 && !text.ends_with(|last: char| last.is_ascii_digit()) && options.null_values.is_none();
    let found = may_be_one.then(|| NULL_MARKERS.iter().position(|marker| marker.eq_ignore_ascii_case(text)));
    found.flatten().map_or(0, |bit| 1 << bit)
}

/// Returns a cell's text without its padding. Returns `None` if it is empty, or is one of the option `null_values`.
#[inline]
pub(super) fn value<'a>(cell: &'a Cell<'_>, options: &FileOptions) -> Option<&'a str> {
    // The parser has already trimmed the cells that have no quotes.
    let text = if cell.is_quoted { cell.text.trim() } else { &cell.text };
    match &options.null_values {
        _ if text.is_empty() => None,
        Some(nulls) if nulls.iter().any(|null| null == text) => None,
        _ => Some(text),
    }
}

pub(super) fn boolean(text: &str) -> Option<bool> {
    ["false", "true"].iter().position(|word| word.eq_ignore_ascii_case(text)).map(|index| index == 1)
}

/// How a column's texts become values.
#[derive(Clone, Copy, Debug)]
pub(super) enum Conversion {
    /// The text is parsed as PostgreSQL would parse it.
    Plain,
    Number(NumberStyle),
    Time(TimeRule),
}

/// One column of a file: the type that the survey has inferred, and how to convert its cells.
#[derive(Debug)]
pub(super) struct Column {
    pub field: Field,
    /// How to convert the cells, or the error that explains why the column is ambiguous.
    pub conversion: Result<Conversion>,
    /// The markers that stand for NULL here.
    pub missing: NullMarkers,
    /// A notice for the user about a guess.
    pub note: Option<String>,
}

/// A reader that blocks. Each item has the batches that were decoded in parallel in one round.
pub(crate) type Rounds = Box<dyn Iterator<Item = Result<Vec<RecordBatch>>> + Send>;

impl Column {
    /// Fails if the column is ambiguous.
    pub fn check(&self) -> Result<()> {
        self.conversion.clone().map(drop)
    }

    /// Converts the cells of this column in some rows to an array.
    pub fn convert<'a>(&self, cells: impl Iterator<Item = &'a Cell<'a>>, options: &FileOptions) -> Parsed {
        let (to, is_text) = (self.field.data_type(), self.field.data_type().is_string());
        let is_null = |text: &str| options.null_values.iter().flatten().any(|null| null == text.trim());
        let texts = cells.map(|cell| match cell.is_quoted && is_text {
            // A text keeps the spaces inside its quotes.
            true => Some(&*cell.text).filter(|text| !text.is_empty() && !is_null(text)),
            false => value(cell, options).filter(|text| self.missing == 0 || self.missing & marker(text, options) == 0),
        });
        let invalid = |text: &str| {
            Code::InvalidText.error(format!("invalid input for type {}: \"{}\"", type_name(to), abbreviate(text)))
        };
        let plain = |style: NumberStyle, text: &'a str| style.plain_amount(text).ok_or_else(|| invalid(text));
        let parse = |texts: StringArray| parse_column(&texts, &self.field, &options.session_zone);
        Ok(match (self.conversion.clone().map_err(|error| (0, error))?, to) {
            (Conversion::Number(style), DataType::Int64) => {
                let read = |text| plain(style, text)?.parse::<i64>().map_err(|_| invalid(text));
                Arc::new(Int64Array::from_iter(read_all(texts, |text| text.map(read).transpose())?))
            }
            (Conversion::Number(style), DataType::Float64) => {
                let read = |text| plain(style, text)?.parse::<f64>().map_err(|_| invalid(text));
                Arc::new(Float64Array::from_iter(read_all(texts, |text| text.map(read).transpose())?))
            }
            (Conversion::Number(style), _) => {
                parse(StringArray::from_iter(read_all(texts, |text| text.map(|text| plain(style, text)).transpose())?))?
            }
            (Conversion::Time(rule), _) => {
                let formats = &options.timestamp_formats;
                let read = |text| ticks(rule.read(text, formats).ok_or_else(|| invalid(text))?, text, to, options);
                let ticks = Int64Array::from_iter(read_all(texts, |text| text.map(read).transpose())?);
                // Arrow makes an interval from a duration, and not from an integer.
                let step = if let DataType::Interval(_) = to { &DataType::Duration(TimeUnit::Nanosecond) } else { to };
                cast(&ticks, step).and_then(|values| cast(&values, to)).map_err(|error| (0, error.into()))?
            }
            (Conversion::Plain, _) => parse(texts.collect())?,
        })
    }
}

/// Converts a time to a count since 1970 in the unit of `to`. Its zone is applied, unless `to` is a date.
fn ticks(ParsedTime { local, zone, .. }: ParsedTime, text: &str, to: &DataType, options: &FileOptions) -> Result<i64> {
    fn in_utc(local: &NaiveDateTime, zone: impl TimeZone) -> Option<NaiveDateTime> {
        zone.from_local_datetime(local).single().map(|time| time.naive_utc())
    }
    let utc = match (zone, options.timezone) {
        _ if *to == DataType::Date32 => Some(local),
        (ParsedZone::Offset(seconds), _) => local.checked_sub_signed(TimeDelta::seconds(seconds.into())),
        (ParsedZone::Named(zone), _) => in_utc(&local, zone),
        (ParsedZone::Unclear, Some(zone)) if !may_be_in(&local, text, zone) => {
            return Err(Code::InvalidText.error(format!("\"{text}\" names a zone that is not that of {zone}")));
        }
        (ParsedZone::Unnamed | ParsedZone::Unclear, Some(zone)) => in_utc(&local, zone),
        (ParsedZone::Unnamed, None) if matches!(to, DataType::Timestamp(_, Some(_))) => {
            options.session_zone.in_utc(local)
        }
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

/// Whether `text` has the abbreviation that `zone` uses at the time `local`. This is also true if the zone has no
/// abbreviation to compare.
fn may_be_in(local: &NaiveDateTime, text: &str, zone: Tz) -> bool {
    let named = zone.to_string().parse::<chrono_tz::Tz>().ok();
    let abbreviation =
        named.and_then(|zone| zone.from_local_datetime(local).single()).map(|it| it.format("%Z").to_string());
    abbreviation.is_none_or(|own| own.starts_with(['+', '-']) || text.contains(&own))
}
