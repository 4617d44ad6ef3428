//! Functions that make a temporal value of numbers, or move one between zones.

use arrow::array::ArrayRef;
use arrow::datatypes::TimeUnit;
use chrono::NaiveDate;
use itertools::Itertools;

use super::arguments::{timestamp, timestamptz};
use crate::error::{Code, Result};
use crate::expr::function::{Args, Table};
use crate::expr::functions::kernel::LastParsed;
use crate::types::rows::Reader;
use crate::types::temporal::{HOUR, Interval, MINUTE, Moment, in_unit, interval, parse_offset};
use crate::types::time::{DAY, MICROSECOND, SECOND};
use crate::types::{Type, Zone};

pub(crate) fn register(table: &mut Table) {
    use Type::{Date, Float8, Int4, Text, Time, Timestamp, TimestampTz};
    table.add("make_date", &[Int4; 3], Date, |args| args.map3(date));
    table.add("make_time", &[Int4, Int4, Float8], Time, |args| args.map3(time_of_day));
    let parts = [Int4, Int4, Int4, Int4, Int4, Float8, Text];
    table.add("make_timestamp", &parts[..6], Timestamp, make_timestamp).returning(timestamp);
    table.add("make_timestamptz", &parts, TimestampTz, make_timestamp).optional(1).returning(timestamptz);
    table.add("make_interval", &[Int4, Int4, Int4, Int4, Int4, Int4, Float8], Type::Interval, make_interval);
    let of_epoch = table.add("to_timestamp", &[Float8], TimestampTz, |args| args.map1(from_epoch));
    of_epoch.returning(|_| Ok(in_unit(TimestampTz, TimeUnit::Microsecond)));
    for zone in [Text, Type::Interval] {
        table.add("timezone", &[zone, Timestamp], TimestampTz, at_zone).returning(timestamptz);
        table.add("timezone", &[zone, TimestampTz], Timestamp, at_zone).returning(timestamp);
    }
}

/// Makes a date. A negative year is BC.
fn date(year: i64, month: i64, day: i64) -> Result<Moment> {
    let date = || {
        let year = i32::try_from(year).ok().filter(|&year| year != 0)?;
        NaiveDate::from_ymd_opt(year + i32::from(year < 0), month.try_into().ok()?, day.try_into().ok()?)
    };
    let message = || format!("date field value out of range: {year}-{month:02}-{day:02}");
    date().map(|date| Moment::new(date, 0)).ok_or_else(|| Code::DatetimeOutOfRange.error(message()))
}

/// Converts seconds to nanoseconds, rounded to microseconds. Returns `None` if the microseconds do not fit a `BIGINT`.
fn to_microseconds(seconds: f64) -> Option<i128> {
    let count = (seconds * 1e6).round_ties_even();
    (count.abs() < i64::MAX as f64).then(|| i128::from(count as i64) * i128::from(MICROSECOND))
}

fn time_of_day(hour: i64, minute: i64, second: f64) -> Result<Moment> {
    let time = || {
        let seconds = to_microseconds(second).filter(|seconds| (0..=i128::from(MINUTE)).contains(seconds))?;
        let is_valid = (0..=24).contains(&hour) && (0..60).contains(&minute);
        is_valid.then(|| Moment(seconds).plus(hour * HOUR + minute * MINUTE)).filter(|time| time.0 <= DAY.into())
    };
    let message = || format!("time field value out of range: {hour}:{minute:02}:{second:02}");
    time().ok_or_else(|| Code::DatetimeOutOfRange.error(message()))
}

/// The first `N` arguments of each row, unless one of them is NULL.
fn integers<'a, const N: usize>(args: &Args<'a>) -> Result<Reader<'a, Option<[i64; N]>>> {
    let columns = (0..N).map(|index| args.get::<i64>(index)).collect::<Result<Vec<_>>>()?;
    Ok(Box::new(move |row| columns.iter().map_while(|column| column(row)).collect_array()))
}

fn make_timestamp(args: &Args<'_>) -> Result<ArrayRef> {
    // Unlike everywhere else, an offset has the sign of ISO 8601 here.
    let read_zone = |name: &str| match name.bytes().next() {
        _ if Type::of(args.result) == Type::Timestamp => Ok(Zone::default()),
        _ if args.columns.len() == 6 => Ok(args.zone.clone()),
        Some(b'+' | b'-' | b'0'..=b'9') => parse_offset(name),
        _ => Zone::of_argument(name),
    };
    let (parts, second, name, mut zone) = (integers(args)?, args.get(5)?, args.get_or(6, "")?, LastParsed::new());
    args.each_row(|row| {
        let Some([year, month, day, hour, minute]) = parts(row) else { return Ok(None) };
        let (Some(second), Some(name)) = (second(row), name(row)) else { return Ok(None) };
        let local = date(year, month, day)?.plus(time_of_day(hour, minute, second)?.0);
        Ok(Some(zone.get(name, read_zone)?.instant(local)))
    })
}

fn make_interval(args: &Args<'_>) -> Result<ArrayRef> {
    let (parts, seconds) = (integers(args)?, args.get::<f64>(6)?);
    args.each_row(|row| {
        let Some([years, months, weeks, days, hours, minutes]) = parts(row) else { return Ok(None) };
        let Some(seconds) = seconds(row) else { return Ok(None) };
        let seconds = to_microseconds(seconds).ok_or_else(interval::out_of_range)?;
        let time = i128::from(hours * 60 + minutes) * i128::from(MINUTE) + seconds;
        interval::new(years * 12 + months, weeks * 7 + days, time).map(Some)
    })
}

fn from_epoch(seconds: f64) -> Result<Moment> {
    let since_2000 = to_microseconds(seconds - (Moment::POSTGRES_EPOCH.0 as i64 / SECOND) as f64);
    since_2000.map(|since| Moment::POSTGRES_EPOCH.plus(since)).ok_or_else(Moment::out_of_range)
}

fn at_zone(args: &Args<'_>) -> Result<ArrayRef> {
    let is_to_local = Type::of(args.result) == Type::Timestamp;
    if Type::of(&args.fields[0]) != Type::Interval {
        let (convert, mut zone) = (if is_to_local { Zone::local } else { Zone::instant }, LastParsed::new());
        return args.map2(|name, moment| Ok(convert(zone.get(name, Zone::of_argument)?, moment)));
    }
    let sign = if is_to_local { 1 } else { -1 };
    args.map2(|offset: Interval, moment: Moment| match offset {
        Interval { months: 0, days: 0, nanoseconds } => Ok(moment.plus(sign * (nanoseconds / SECOND * SECOND))),
        _ => Err(Code::InvalidParameter.error("interval time zone must not include months or days")),
    })
}
