//! Event time, as nanoseconds since 1970, whatever the type of the column it came from.

use arrow::array::{Array, AsArray};
use arrow::buffer::ScalarBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, TimeUnit};

use crate::error::{Code, Error, Result};

/// An event time, in nanoseconds since 1970-01-01 00:00.
pub(crate) type Time = i64;

/// A time that is before every row.
pub(crate) const MIN_TIME: Time = Time::MIN;
/// The end of input. In SQL it is NULL, which sorts last and is past every deadline.
pub(crate) const END: Time = Time::MAX;
/// The horizon of closed input: every deadline is at or before it.
pub(crate) const MAX_TIME: Time = END - 1;

pub(crate) const MICROSECOND: i64 = 1_000;
pub(crate) const SECOND: i64 = 1_000_000_000;
pub(crate) const DAY: i64 = 86_400 * SECOND;

/// The nanoseconds in one unit of a type that can be an event time.
pub(crate) fn tick(data_type: &DataType) -> Option<i64> {
    match data_type {
        DataType::Date32 => Some(DAY),
        DataType::Date64 => Some(nanoseconds_in(TimeUnit::Millisecond)),
        DataType::Timestamp(unit, _) => Some(nanoseconds_in(*unit)),
        _ => None,
    }
}

pub(crate) fn nanoseconds_in(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => SECOND,
        TimeUnit::Millisecond => 1_000 * MICROSECOND,
        TimeUnit::Microsecond => MICROSECOND,
        TimeUnit::Nanosecond => 1,
    }
}

/// The timestamp type that holds any time derived from a column of `data_type`.
pub(crate) fn timestamp_type(data_type: &DataType) -> DataType {
    let zone = if let DataType::Timestamp(_, zone) = data_type { zone.clone() } else { None };
    DataType::Timestamp(TimeUnit::Nanosecond, zone)
}

/// The times in a timestamp or date column, with [`END`] for NULL.
pub(crate) fn times(column: &dyn Array) -> Result<ScalarBuffer<Time>> {
    let tick = tick(column.data_type()).ok_or_else(|| Error::internal("an event time that is not a time"))?;
    let ticks = cast(column, &DataType::Int64)?;
    let ticks = ticks.as_primitive::<Int64Type>();
    if tick == 1 && ticks.null_count() == 0 {
        return Ok(ticks.values().clone());
    }
    let mut fits = true;
    let mut scale = |value: i64| {
        let (time, overflowed) = value.overflowing_mul(tick);
        fits &= !overflowed;
        time
    };
    let times: Vec<Time> = match ticks.null_count() {
        0 => ticks.values().iter().map(|&value| scale(value)).collect(),
        _ => ticks.iter().map(|value| value.map_or(END, &mut scale)).collect(),
    };
    let out_of_range = || Code::OutOfRange.error("an event time must lie between the years 1678 and 2261");
    if fits { Ok(times.into()) } else { Err(out_of_range()) }
}

/// Like [`times`], but it also accepts a column of whole numbers, which are returned as they are.
pub(crate) fn positions(column: &dyn Array) -> Result<ScalarBuffer<Time>> {
    match column.data_type().is_signed_integer() {
        true => times(&cast(&cast(column, &DataType::Int64)?, &DataType::Timestamp(TimeUnit::Nanosecond, None))?),
        false => times(column),
    }
}

/// Adds `by` to a time. [`MIN_TIME`] and [`END`] stay as they are, and no other time becomes [`END`].
#[inline]
pub(crate) fn shifted(time: Time, by: i64) -> Time {
    if time == MIN_TIME || time == END { time } else { time.saturating_add(by).min(MAX_TIME) }
}

/// Returns the current time in whole microseconds, since many drivers cannot read a finer one.
pub(crate) fn now() -> Time {
    chrono::Utc::now().timestamp_micros().saturating_mul(MICROSECOND)
}

/// Writes a time for a message.
pub(crate) fn describe(time: Time) -> String {
    chrono::DateTime::from_timestamp_nanos(time).naive_utc().to_string()
}

/// Writes a duration for a message, in the largest unit that it fills.
pub(crate) fn describe_length(nanoseconds: i64) -> String {
    let units = [("day", DAY), ("hour", 3_600 * SECOND), ("minute", 60 * SECOND), ("second", SECOND)];
    let units = units.into_iter().chain([("millisecond", 1_000 * MICROSECOND), ("microsecond", MICROSECOND)]);
    let (unit, size) = units.into_iter().find(|(_, size)| nanoseconds >= *size).unwrap_or(("nanosecond", 1));
    match (nanoseconds as f64 / size as f64 * 100.0).round() / 100.0 {
        1.0 => format!("1 {unit}"),
        count => format!("{count} {unit}s"),
    }
}
