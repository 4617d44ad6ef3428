//! One value of a date, a time or a timestamp, and its place in the Gregorian calendar.

use chrono::{Datelike, NaiveDate};

use crate::error::{Code, Error, Result};
use crate::types::time::{DAY, SECOND};

pub(crate) const MINUTE: i64 = 60 * SECOND;
pub(crate) const HOUR: i64 = 60 * MINUTE;
pub(crate) const JULIAN_DAY_OF_1970: i64 = 2_440_588;
/// The number of 1970-01-01, if 0001-01-01 is day 1.
const DAYS_FROM_CE: i32 = 719_163;

/// Nanoseconds since 1970-01-01 00:00, whatever the unit of the column that they come from.
///
/// A date is its midnight, and a time of day lies on that first day. Only a `TIMESTAMPTZ` counts in UTC; the others
/// are readings of a local clock. The range is so wide that sums need no checks until they are put into a column.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment(pub i128);

impl Moment {
    /// PostgreSQL's first day, in 4714 BC.
    pub(super) const MIN: Self = Self::of_day(-JULIAN_DAY_OF_1970);
    /// The start of the year 262,000, which is near the end of chrono's calendar.
    pub(super) const MAX: Self = Self::of_day(94_974_007);
    /// PostgreSQL counts from 2000-01-01, which shows in how it rounds.
    pub const POSTGRES_EPOCH: Self = Self::of_day(10_957);

    pub const fn of_day(days_since_1970: i64) -> Self {
        Self(days_since_1970 as i128 * DAY as i128)
    }

    pub fn new(date: NaiveDate, time_of_day: i64) -> Self {
        Self::of_day((date.num_days_from_ce() - DAYS_FROM_CE).into()).plus(time_of_day)
    }

    pub fn plus(self, nanoseconds: impl Into<i128>) -> Self {
        Self(self.0 + nanoseconds.into())
    }

    /// The days since 1970, and the nanoseconds since midnight.
    #[inline]
    pub fn split(self) -> (i64, i64) {
        // Dividing 64 bits by a constant is many times faster than dividing 128.
        match i64::try_from(self.0) {
            Ok(narrow) => (narrow.div_euclid(DAY), narrow.rem_euclid(DAY)),
            Err(_) => (self.0.div_euclid(DAY.into()) as i64, self.0.rem_euclid(DAY.into()) as i64),
        }
    }

    /// The date, and the nanoseconds since midnight.
    #[inline]
    pub fn civil(self) -> Result<(NaiveDate, i64)> {
        let (days, time_of_day) = self.split();
        let date = i32::try_from(days + i64::from(DAYS_FROM_CE)).ok().and_then(NaiveDate::from_num_days_from_ce_opt);
        Ok((date.ok_or_else(Self::out_of_range)?, time_of_day))
    }

    /// A day that the other month lacks becomes that month's last.
    pub fn plus_months(self, months: i32) -> Result<Self> {
        let ((date, time_of_day), count) = (self.civil()?, chrono::Months::new(months.unsigned_abs()));
        let date = if months < 0 { date.checked_sub_months(count) } else { date.checked_add_months(count) };
        Ok(Self::new(date.ok_or_else(Self::out_of_range)?, time_of_day))
    }

    /// The nearest multiple of `tick`. A tie goes away from PostgreSQL's epoch, as it does there.
    pub fn rounded(self, tick: i64) -> Self {
        let shifted = self.plus((tick - i64::from(self < Self::POSTGRES_EPOCH)) / 2);
        shifted.plus(-(shifted.split().1 % tick))
    }

    pub fn out_of_range() -> Error {
        Code::DatetimeOutOfRange.error("timestamp out of range")
    }
}

/// Returns the year within its era, AD or BC. The calendar's year 0 is 1 BC.
pub(crate) fn year_in_era(year: i32) -> i32 {
    if year > 0 { year } else { 1 - year }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bounds_are_the_days_that_they_claim() {
        let day = |moment: Moment| moment.civil().unwrap().0.to_string();
        assert_eq!(day(Moment::MIN), "-4713-11-24");
        assert_eq!(day(Moment::POSTGRES_EPOCH), "2000-01-01");
        assert_eq!(day(Moment::MAX), "+262000-01-01");
    }

    #[test]
    fn a_tie_is_rounded_away_from_2000() {
        let epoch = Moment::POSTGRES_EPOCH;
        assert_eq!(epoch.plus(SECOND / 2).rounded(SECOND), epoch.plus(SECOND));
        assert_eq!(epoch.plus(-SECOND / 2).rounded(SECOND), epoch.plus(-SECOND));
        assert_eq!(Moment(-7).rounded(1), Moment(-7));
    }
}
