//! The arithmetic of intervals. Months, days and nanoseconds are kept apart, since none is a fixed count of another.

use super::moment::Moment;
use super::unit::Unit;
use super::zone::Zone;
use crate::error::{Code, Error, Result};
use crate::types::time::{DAY, MICROSECOND, SECOND};

pub(crate) type Interval = arrow::datatypes::IntervalMonthDayNano;

/// The days in a month, wherever months must be converted to days.
pub(crate) const DAYS_PER_MONTH: i32 = 30;

pub(crate) fn out_of_range() -> Error {
    Code::DatetimeOutOfRange.error("interval out of range")
}

/// Makes an interval. It fails if a part does not fit.
pub(crate) fn new(months: impl Into<i128>, days: impl Into<i128>, nanoseconds: impl Into<i128>) -> Result<Interval> {
    match (months.into().try_into(), days.into().try_into(), nanoseconds.into().try_into()) {
        (Ok(months), Ok(days), Ok(nanoseconds)) => Ok(Interval::new(months, days, nanoseconds)),
        (Ok(_), Ok(_), _) => Err(out_of_range().with_hint("The hours of an interval can be at most 2,562,047.")),
        _ => Err(out_of_range()),
    }
}

/// A length of time as days of 24 hours, and a rest with the same sign.
pub(crate) fn in_days(nanoseconds: i128) -> Result<Interval> {
    new(0, nanoseconds / i128::from(DAY), nanoseconds % i128::from(DAY))
}

/// The length of the days and the nanoseconds together, where every day has 24 hours.
pub(crate) fn without_months(span: Interval) -> i128 {
    Moment::of_day(span.days.into()).plus(span.nanoseconds).0
}

pub(crate) fn negated(span: Interval) -> Result<Interval> {
    span.checked_neg().ok_or_else(out_of_range)
}

/// Moves an instant by months and days on the clocks of `zone`, and then by elapsed time.
pub(crate) fn add_to(mut instant: Moment, span: Interval, zone: &Zone) -> Result<Moment> {
    if span.months != 0 {
        instant = zone.instant(zone.local(instant).plus_months(span.months)?);
    }
    if span.days != 0 {
        instant = zone.instant(zone.local(instant).plus(Moment::of_day(span.days.into()).0));
    }
    Ok(instant.plus(span.nanoseconds))
}

/// Multiplies or divides each part with `scale`. Fractions of months and days move down into the smaller parts.
///
/// The result is rounded to microseconds, unless `span` has finer digits.
pub(crate) fn scaled(span: Interval, scale: impl Fn(f64) -> f64) -> Result<Interval> {
    const SECONDS_PER_DAY: f64 = (DAY / SECOND) as f64;
    // Without this rounding, a third of a month would fall just short of ten days.
    let to_six_places = |value: f64| (value * 1e6).round_ties_even() / 1e6;
    let tick = if span.nanoseconds % MICROSECOND == 0 { MICROSECOND } else { 1 };
    let (months, days) = (scale(span.months.into()), scale(span.days.into()));
    let spilled_days = to_six_places(months.fract() * f64::from(DAYS_PER_MONTH));
    let seconds = to_six_places((days.fract() + spilled_days - spilled_days.trunc()) * SECONDS_PER_DAY);
    let carried_days = (seconds / SECONDS_PER_DAY).trunc();
    let seconds = seconds - carried_days * SECONDS_PER_DAY;
    let ticks = (scale((span.nanoseconds / tick) as f64) + seconds * (SECOND / tick) as f64).round_ties_even();
    if !(months + days + ticks).is_finite() {
        return Err(out_of_range());
    }
    let days = days.trunc() + carried_days + spilled_days.trunc();
    new(months as i64, days as i64, i128::from(ticks as i64) * i128::from(tick))
}

/// Drops every part that is smaller than `unit`. Returns `None` for a week, and for a unit that is no length of time.
pub(crate) fn truncated(span: Interval, unit: Unit) -> Option<Interval> {
    match unit {
        Unit::Week => None,
        Unit::Day => Some(Interval { nanoseconds: 0, ..span }),
        _ if let Some(size) = unit.nanoseconds() => {
            Some(Interval { nanoseconds: span.nanoseconds / size * size, ..span })
        }
        _ => unit.months().map(|size| Interval::new(span.months / size * size, 0, 0)),
    }
}
