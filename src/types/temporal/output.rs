//! Writes temporal values as PostgreSQL does with `DateStyle` ISO and `IntervalStyle` postgres.

use std::fmt::Write;

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, Date32Type, IntervalMonthDayNanoType, Time64NanosecondType};
use chrono::Datelike;

use super::column::Ticks;
use super::interval::Interval;
use super::moment::{Moment, year_in_era};
use super::zone::Zone;
use crate::error::{Error, Result};
use crate::types::time::SECOND;

/// Appends a value that is not NULL, with at most so many `digits` of a second.
pub(crate) fn write(values: &dyn Array, row: usize, digits: usize, zone: &Zone, out: &mut String) -> Result<()> {
    if let Some(ticks) = Ticks::of(values) {
        let has_zone = matches!(values.data_type(), DataType::Timestamp(_, Some(_)));
        let offset = has_zone.then(|| zone.offset_at(ticks.moment(row)));
        write_moment(ticks.moment(row).plus(offset.unwrap_or(0)), Some(digits), offset, out)?;
    } else if let Some(dates) = values.as_primitive_opt::<Date32Type>() {
        write_moment(Moment::of_day(dates.value(row).into()), None, None, out)?;
    } else if let Some(times) = values.as_primitive_opt::<Time64NanosecondType>() {
        write_clock(times.value(row).unsigned_abs(), digits, out);
    } else if let Some(spans) = values.as_primitive_opt::<IntervalMonthDayNanoType>() {
        write_interval(spans.value(row), digits, out);
    } else {
        return Err(Error::internal(format!("the type {} has no text", values.data_type())));
    }
    Ok(())
}

/// Writes a date, and its time with at most `digits` digits of a second. If `digits` is `None`, the time is left out.
pub(super) fn write_moment(local: Moment, digits: Option<usize>, offset: Option<i64>, out: &mut String) -> Result<()> {
    let (date, time_of_day) = local.civil()?;
    let year = u64::from(year_in_era(date.year()).unsigned_abs());
    write_pair(year / 100, out);
    write_pair(year % 100, out);
    for part in [date.month(), date.day()] {
        out.push('-');
        write_pair(part.into(), out);
    }
    if let Some(digits) = digits {
        out.push(' ');
        write_clock(time_of_day.unsigned_abs(), digits, out);
    }
    if let Some(offset) = offset {
        out.push(if offset < 0 { '-' } else { '+' });
        write_clock(offset.unsigned_abs(), 0, out);
        out.truncate(out.trim_end_matches(":00").len());
    }
    if date.year() <= 0 {
        out.push_str(" BC");
    }
    Ok(())
}

/// Writes at least two digits. The formatting macros would take most of the time of a `COPY`.
#[inline]
fn write_pair(value: u64, out: &mut String) {
    match value {
        ..100 => out.extend([value / 10, value % 10].map(|digit| char::from(b'0' + digit as u8))),
        _ => _ = write!(out, "{value}"),
    }
}

fn write_clock(nanoseconds: u64, digits: usize, out: &mut String) {
    const ONE: u64 = SECOND.unsigned_abs();
    let (seconds, mut fraction) = (nanoseconds / ONE, nanoseconds % ONE);
    write_pair(seconds / 3_600, out);
    for part in [seconds / 60 % 60, seconds % 60] {
        out.push(':');
        write_pair(part, out);
    }
    if digits < 9 {
        fraction -= fraction % 10_u64.pow(9 - digits as u32);
    }
    out.extend((fraction > 0).then_some('.'));
    while fraction > 0 {
        out.push(char::from(b'0' + (fraction * 10 / ONE) as u8));
        fraction = fraction * 10 % ONE;
    }
}

/// Writes an interval. As in PostgreSQL, a positive part that follows a negative one gets a plus sign.
fn write_interval(Interval { months, days, nanoseconds }: Interval, digits: usize, out: &mut String) {
    let (start, mut plus) = (out.len(), "");
    for (count, unit) in [(months / 12, "year"), (months % 12, "mon"), (days, "day")] {
        if count != 0 {
            let (sign, plural) = (if count > 0 { plus } else { "" }, if count == 1 { "" } else { "s" });
            _ = write!(out, "{sign}{count} {unit}{plural} ");
            plus = if count < 0 { "+" } else { "" };
        }
    }
    if nanoseconds == 0 && out.len() > start {
        out.pop();
    } else {
        out.push_str(if nanoseconds < 0 { "-" } else { plus });
        write_clock(nanoseconds.unsigned_abs(), digits, out);
    }
}
