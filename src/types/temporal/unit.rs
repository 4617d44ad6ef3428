//! The names of the units of an interval and of the fields of a timestamp.

use super::moment::{HOUR, MINUTE};
use crate::types::time::{DAY, MICROSECOND, SECOND};

/// What an interval counts, `date_trunc` cuts to, or `extract` returns. The units of length come first, by size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Unit {
    Nanosecond,
    Microsecond,
    Millisecond,
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Quarter,
    Year,
    Decade,
    Century,
    Millennium,
    DayOfWeek,
    DayOfYear,
    IsoDayOfWeek,
    IsoYear,
    Julian,
    Epoch,
    Timezone,
    TimezoneHour,
    TimezoneMinute,
}

impl Unit {
    pub fn named(name: &str) -> Option<Self> {
        // PostgreSQL compares only the first ten letters of a unit's name.
        Some(match name.get(..10).unwrap_or(name).to_ascii_lowercase().as_str() {
            "ns" | "nsec" | "nsecs" | "nsecond" | "nseconds" | "nanosecond" => Self::Nanosecond,
            "us" | "usec" | "usecs" | "usecond" | "useconds" | "microsecon" => Self::Microsecond,
            "ms" | "msec" | "msecs" | "msecond" | "mseconds" | "millisecon" => Self::Millisecond,
            "s" | "sec" | "secs" | "second" | "seconds" => Self::Second,
            "m" | "min" | "mins" | "minute" | "minutes" => Self::Minute,
            "h" | "hr" | "hrs" | "hour" | "hours" => Self::Hour,
            "d" | "day" | "days" => Self::Day,
            "w" | "week" | "weeks" => Self::Week,
            "mon" | "mons" | "month" | "months" => Self::Month,
            "qtr" | "quarter" => Self::Quarter,
            "y" | "yr" | "yrs" | "year" | "years" => Self::Year,
            "dec" | "decs" | "decade" | "decades" => Self::Decade,
            "c" | "cent" | "century" | "centuries" => Self::Century,
            "mil" | "mils" | "millennium" | "millennia" => Self::Millennium,
            "dow" => Self::DayOfWeek,
            "doy" => Self::DayOfYear,
            "isodow" => Self::IsoDayOfWeek,
            "isoyear" => Self::IsoYear,
            "j" | "jd" | "julian" => Self::Julian,
            "epoch" => Self::Epoch,
            "timezone" => Self::Timezone,
            "timezone_h" => Self::TimezoneHour,
            "timezone_m" => Self::TimezoneMinute,
            _ => return None,
        })
    }

    /// The length of a unit up to a week, on a clock that is never changed.
    pub fn nanoseconds(self) -> Option<i64> {
        [1, MICROSECOND, 1_000 * MICROSECOND, SECOND, MINUTE, HOUR, DAY, 7 * DAY].get(self as usize).copied()
    }

    /// The length of a unit from a month to a millennium.
    pub fn months(self) -> Option<i32> {
        [1, 3, 12, 120, 1_200, 12_000].get((self as usize).checked_sub(Self::Month as usize)?).copied()
    }
}
