//! From text to columns of dates, times, timestamps and intervals.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, IntervalMonthDayNanoArray, StringArray};
use arrow::datatypes::{DataType, Field};

use super::column::{column_of, count_in};
use super::datetime_input::{self, Written, WrittenZone};
use super::interval::{self, Interval};
use super::interval_input::{self, Fields};
use super::moment::Moment;
use super::tokens::{self, Fault};
use super::unit::Unit;
use super::zone::Zone;
use super::{iso_input, output};
use crate::error::{Code, Error, Result, abbreviate};
use crate::types::sql_type::Type;
use crate::types::time::SECOND;

/// An error comes with the first row that has it.
///
/// A `TIMESTAMP` that is written with an offset is converted to UTC. A `DATE` is the day that is written.
pub(in crate::types) fn parse(texts: &StringArray, to: &DataType, zone: &Zone) -> Result<ArrayRef, (usize, Error)> {
    match Type::of(&Field::new("", to.clone(), true)) {
        Type::Interval => {
            let spans = read_all(texts, parse_interval)?;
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
        written @ Written { time: Some(_), zone: Some(WrittenZone::Offset(_)), .. } => Ok(in_utc(&written)),
        written => Ok(Moment::new(written.date, 0)),
    };
    moments(texts, &DataType::Date32, date).map_err(|(_, error)| error)
}

/// Reads a `TIMESTAMPTZ`, which is in `zone` unless the text names another.
#[inline]
pub(crate) fn parse_instant(text: &str, zone: &Zone) -> Result<Moment> {
    let written = read(text, Type::TimestampTz)?;
    Ok(match &written.zone {
        Some(WrittenZone::Offset(_)) => in_utc(&written),
        Some(WrittenZone::Named(named)) => named.instant(local(&written)),
        None => zone.instant(local(&written)),
    })
}

fn parse_interval(text: &str) -> Result<Interval> {
    interval_input::read(text, Fields::ALL).map_err(|fault| explain(fault, text, Type::Interval))
}

/// Reads an offset with the sign of ISO 8601, such as `+05:30`, as a zone.
pub(crate) fn parse_offset(text: &str) -> Result<Zone> {
    let offset = text.strip_prefix(['+', '-']).and_then(|digits| tokens::offset(text.starts_with('-'), digits).ok());
    offset.and_then(|offset| Zone::east(offset / SECOND)).ok_or_else(|| Zone::unknown(text))
}

/// The text of a timestamp without its offset, if it has one.
pub(crate) fn without_offset(text: &str) -> Option<String> {
    let (written, mut rest) = (read(text, Type::Timestamp).ok()?, String::new());
    written.zone.as_ref().and_then(|_| output::write_moment(local(&written), Some(9), None, &mut rest).ok())?;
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
    let range = match names[..] {
        [] => Fields::ALL,
        [only] => Fields { first: unit(only)?, last: unit(only)? },
        [first, "to", last] if unit(first)? > unit(last)? => Fields { first: unit(first)?, last: unit(last)? },
        _ => return Err(unsupported()),
    };
    let mut span = interval_input::read(text, range).map_err(|fault| explain(fault, text, Type::Interval))?;
    // The standard's fields drop what is smaller than they are. `WEEK` and plurals only name a unit.
    if let Some(&("year" | "month" | "day" | "hour" | "minute")) = names.last() {
        span = interval::truncated(span, range.last).unwrap_or(span);
    }
    let (tick, time) = (10_i128.pow(9_u32.saturating_sub(digits)), i128::from(span.nanoseconds));
    let span = interval::new(span.months, span.days, (time + time.signum() * (tick / 2)) / tick * tick)?;
    Ok(Arc::new(IntervalMonthDayNanoArray::from(vec![span])))
}

#[inline]
fn read(text: &str, sql_type: Type) -> Result<Written> {
    let needs_date = sql_type != Type::Time;
    match iso_input::read(text) {
        Some(written) if needs_date => Ok(written),
        _ => datetime_input::read(text, needs_date).map_err(|fault| explain(fault, text, sql_type)),
    }
}

#[inline]
fn local(written: &Written) -> Moment {
    Moment::new(written.date, written.time.unwrap_or(0))
}

/// Takes away an offset. The name of a zone is ignored, as PostgreSQL does for a type that has no zone.
#[inline]
fn in_utc(written: &Written) -> Moment {
    match written.zone {
        Some(WrittenZone::Offset(offset)) => local(written).plus(-offset),
        _ => local(written),
    }
}

fn moments(
    texts: &StringArray,
    to: &DataType,
    read: impl Fn(&str) -> Result<Moment>,
) -> Result<ArrayRef, (usize, Error)> {
    let counts = read_all(texts, |text| count_in(read(text)?, to))?;
    column_of(Int64Array::new(counts.into(), texts.nulls().cloned()), to).map_err(|error| (0, error))
}

/// A NULL has the default value.
fn read_all<T: Default>(texts: &StringArray, read: impl Fn(&str) -> Result<T>) -> Result<Vec<T>, (usize, Error)> {
    let mut values = Vec::with_capacity(texts.len());
    for (row, text) in texts.iter().enumerate() {
        values.push(text.map(&read).transpose().map_err(|error| (row, error))?.unwrap_or_default());
    }
    Ok(values)
}

#[cold]
fn explain(fault: Fault, text: &str, sql_type: Type) -> Error {
    let text = abbreviate(text);
    let name = sql_type.to_string().replace(" without time zone", "");
    match fault {
        Fault::Syntax => Code::InvalidDatetimeFormat.error(format!("invalid input for type {name}: \"{text}\"")),
        Fault::FieldOutOfRange if sql_type == Type::Interval => {
            Code::IntervalOutOfRange.error(format!("interval field value out of range: \"{text}\""))
        }
        Fault::FieldOutOfRange => {
            Code::DatetimeOutOfRange.error(format!("date/time field value out of range: \"{text}\""))
        }
        Fault::UnknownZone(zone) => Zone::unknown(&zone),
        Fault::Infinite => Code::DatetimeOutOfRange
            .error(format!("\"{text}\" is not supported: a value of type {name} cannot be infinite"))
            .with_hint("Use NULL, or a value beyond all others."),
        Fault::Relative => Code::InvalidDatetimeFormat
            .error(format!("\"{text}\" is not supported as input for type {name}"))
            .with_hint("Use now() or current_date, as in current_date + 1."),
    }
}
