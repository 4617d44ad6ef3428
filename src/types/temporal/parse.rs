//! Parses texts into columns of dates, times, timestamps and intervals.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, IntervalMonthDayNanoArray, StringArray};
use arrow::datatypes::{DataType, Field};

use super::column::{column_of, count_in};
use super::datetime_input::{self, ParsedDateTime, ParsedZone};
use super::interval::{self, Interval};
use super::interval_input::{self, ALL_FIELDS, Fields};
use super::moment::Moment;
use super::output;
use super::tokens::{self, ParseError};
use super::unit::Unit;
use super::zone::Zone;
use crate::error::{Code, Error, Result, abbreviate};
use crate::types::rows::{Parsed, read_all};
use crate::types::sql_type::Type;
use crate::types::time::SECOND;

/// Parses `texts` as the type `to`.
///
/// A `TIMESTAMP` that is written with an offset is converted to UTC. A `DATE` is the day that is written.
pub(in crate::types) fn parse(texts: &StringArray, to: &DataType, zone: &Zone) -> Parsed {
    match Type::of(&Field::new("", to.clone(), true)) {
        Type::Interval => {
            let span = |text| read_interval(text, ALL_FIELDS);
            let spans = read_all(texts.iter(), |text| text.map_or(Ok(Interval::ZERO), span))?;
            Ok(Arc::new(IntervalMonthDayNanoArray::new(spans.into(), texts.nulls().cloned())))
        }
        Type::Date => moments(texts, to, |text| Ok(Moment::new(read(text, Type::Date)?.date, 0))),
        Type::Time => moments(texts, to, |text| Ok(Moment(read(text, Type::Time)?.time.unwrap_or(0).into()))),
        Type::Timestamp => moments(texts, to, |text| Ok(in_utc(&read(text, Type::Timestamp)?))),
        _ => moments(texts, to, |text| parse_instant(text, zone)),
    }
}

/// Reads dates as a cast does: a time with an offset has the date that it then is in UTC.
pub(in crate::types) fn parse_utc_dates(texts: &StringArray) -> Result<ArrayRef> {
    let date = |text: &str| match read(text, Type::Date)? {
        parsed @ ParsedDateTime { time: Some(_), zone: Some(ParsedZone::Offset(_)), .. } => Ok(in_utc(&parsed)),
        parsed => Ok(Moment::new(parsed.date, 0)),
    };
    moments(texts, &DataType::Date32, date).map_err(|(_, error)| error)
}

/// Reads a `TIMESTAMPTZ`, which is in `zone` unless the text names another.
#[inline]
pub(crate) fn parse_instant(text: &str, zone: &Zone) -> Result<Moment> {
    let parsed = read(text, Type::TimestampTz)?;
    Ok(match &parsed.zone {
        Some(ParsedZone::Offset(_)) => in_utc(&parsed),
        Some(ParsedZone::Named(named)) => named.instant(local(&parsed)),
        None => zone.instant(local(&parsed)),
    })
}

/// Reads an offset with the sign of ISO 8601, such as `+05:30`, as a zone.
pub(crate) fn parse_offset(text: &str) -> Result<Zone> {
    let offset = text.strip_prefix(['+', '-']).and_then(|digits| tokens::offset(text.starts_with('-'), digits).ok());
    offset.and_then(|offset| Zone::east(offset / SECOND)).ok_or_else(|| Zone::unknown(text))
}

/// The text of a timestamp without its offset, if it has one.
pub(crate) fn without_offset(text: &str) -> Option<String> {
    let (parsed, mut rest) = (read(text, Type::Timestamp).ok()?, String::new());
    parsed.zone.as_ref().and_then(|_| output::write_moment(local(&parsed), Some(9), None, &mut rest).ok())?;
    Some(rest)
}

/// Reads `INTERVAL 'text' fields`, where `fields` is empty or such as `MINUTE` or `DAY TO SECOND(3)`.
pub(crate) fn interval_literal(text: &str, fields: &str) -> Result<ArrayRef> {
    let unsupported = || Code::Unsupported.error(format!("an interval cannot have the fields {fields}"));
    let (names, digits) = match fields.split_once('(') {
        Some((names, digits)) => (names, digits.trim_matches([' ', ')']).parse::<u32>().map_err(|_| unsupported())?),
        None => (fields, 9),
    };
    let names = names.to_ascii_lowercase();
    let names = Vec::from_iter(names.split_whitespace());
    let unit = |name| Unit::named(name).ok_or_else(unsupported);
    let (first, last) = match names[..] {
        [] => ALL_FIELDS,
        [only] => (unit(only)?, unit(only)?),
        [first, "to", last] if unit(first)? > unit(last)? => (unit(first)?, unit(last)?),
        _ => return Err(unsupported()),
    };
    let mut span = read_interval(text, (first, last))?;
    // The standard's fields drop what is smaller than they are. `WEEK` and plurals only name a unit.
    if let Some(&("year" | "month" | "day" | "hour" | "minute")) = names.last() {
        span = interval::truncated(span, last).unwrap_or(span);
    }
    let (tick, time) = (10_i128.pow(9_u32.saturating_sub(digits)), i128::from(span.nanoseconds));
    let span = interval::new(span.months, span.days, (time + time.signum() * (tick / 2)) / tick * tick)?;
    Ok(Arc::new(IntervalMonthDayNanoArray::from(vec![span])))
}

fn read_interval(text: &str, fields: Fields) -> Result<Interval> {
    interval_input::read(text, fields).map_err(|error| explain(error, text, Type::Interval))
}

#[inline]
fn read(text: &str, sql_type: Type) -> Result<ParsedDateTime> {
    let needs_date = sql_type != Type::Time;
    match datetime_input::read_iso(text) {
        Some(parsed) if needs_date => Ok(parsed),
        _ => datetime_input::read(text, needs_date).map_err(|error| explain(error, text, sql_type)),
    }
}

#[inline]
fn local(parsed: &ParsedDateTime) -> Moment {
    Moment::new(parsed.date, parsed.time.unwrap_or(0))
}

/// Converts a time that has an offset to UTC. The name of a zone is ignored, as PostgreSQL does for a type without a
/// zone.
#[inline]
fn in_utc(parsed: &ParsedDateTime) -> Moment {
    match parsed.zone {
        Some(ParsedZone::Offset(offset)) => local(parsed).plus(-offset),
        _ => local(parsed),
    }
}

fn moments(texts: &StringArray, to: &DataType, read: impl Fn(&str) -> Result<Moment>) -> Parsed {
    let counts = read_all(texts.iter(), |text| text.map_or(Ok(0), |text| count_in(read(text)?, to)))?;
    column_of(Int64Array::new(counts.into(), texts.nulls().cloned()), to).map_err(|error| (0, error))
}

#[cold]
fn explain(error: ParseError, text: &str, sql_type: Type) -> Error {
    let text = abbreviate(text);
    let name = match sql_type {
        Type::Time => "time".into(),
        Type::Timestamp => "timestamp".into(),
        other => other.to_string(),
    };
    match error {
        ParseError::Syntax => Code::InvalidDatetimeFormat.error(format!("invalid input for type {name}: \"{text}\"")),
        ParseError::FieldOutOfRange if sql_type == Type::Interval => {
            Code::IntervalOutOfRange.error(format!("interval field value out of range: \"{text}\""))
        }
        ParseError::FieldOutOfRange => {
            Code::DatetimeOutOfRange.error(format!("date/time field value out of range: \"{text}\""))
        }
        ParseError::UnknownZone(zone) => Zone::unknown(&zone),
        ParseError::Infinite => Code::DatetimeOutOfRange
            .error(format!("\"{text}\" is not supported: a value of type {name} cannot be infinite"))
            .with_hint("Use NULL, or a value beyond all others."),
        ParseError::Relative => Code::InvalidDatetimeFormat
            .error(format!("\"{text}\" is not supported as input for type {name}"))
            .with_hint("Use now() or current_date, as in current_date + 1."),
    }
}
