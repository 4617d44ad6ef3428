//! `to_char` of timestamps and intervals.

use std::fmt::Write;

use arrow::array::ArrayRef;
use chrono::{Datelike, NaiveDate};

use super::arguments::{LastParsed, zone_of};
use super::strftime;
use super::template::{self, Field, Item, Pattern, ROMAN_MONTHS};
use crate::error::{Code, Result};
use crate::expr::function::{Args, Table};
use crate::types::temporal::{
    HOUR, Interval, JULIAN_DAY_OF_1970, MINUTE, MONTH_NAMES, Moment, WEEKDAY_NAMES, year_in_era,
};
use crate::types::time::{DAY, SECOND};
use crate::types::{Type, Zone};

pub(super) fn register(table: &mut Table) {
    table.add("to_char", &[Type::Timestamp, Type::Text], Type::Text, of_moments);
    table.add("to_char", &[Type::TimestampTz, Type::Text], Type::Text, of_moments);
    table.add("to_char", &[Type::Interval, Type::Text], Type::Text, of_intervals);
}

/// The second argument of `to_char`. It is a strftime format if it has a `%`.
enum Format<'a> {
    Template(Vec<Item<'a>>),
    Strftime(strftime::Format<'a>),
}

impl<'a> Format<'a> {
    fn new(text: &'a str) -> Result<Self> {
        Ok(if text.contains('%') {
            Self::Strftime(strftime::Format::new(text)?)
        } else {
            Self::Template(template::parse(text))
        })
    }
}

fn of_moments(args: &Args<'_>) -> Result<ArrayRef> {
    let (zone, has_zone, mut format) =
        (zone_of(args, 0), Type::of(&args.fields[0]) == Type::TimestampTz, LastParsed::new());
    args.map2(|moment: Moment, text: &str| {
        let offset = zone.offset_at(moment);
        match format.get(text, Format::new)? {
            _ if text.is_empty() => Ok(None),
            Format::Strftime(format) => format.write(moment.plus(offset), has_zone.then_some(offset)).map(Some),
            Format::Template(items) => {
                let (date, time) = moment.plus(offset).civil()?;
                let (year, month, day) = (year_in_era(date.year()).into(), date.month().into(), date.day().into());
                let zone = has_zone.then_some((&zone, moment));
                Parts { year, month, day, time, date: Some(date), offset, zone }.write(items).map(Some)
            }
        }
    })
}

fn of_intervals(args: &Args<'_>) -> Result<ArrayRef> {
    let mut format = LastParsed::new();
    args.map2(|span: Interval, text: &str| match (format.get(text, Format::new)?, span) {
        _ if text.is_empty() => Ok(None),
        // A `TIME` comes here as an interval.
        (Format::Strftime(format), Interval { months: 0, days: 0, nanoseconds: time @ 0..DAY }) => {
            format.write(Moment(time.into()), None).map(Some)
        }
        (Format::Strftime(_), _) => Err(Code::InvalidDatetimeFormat
            .error("a format with % cannot show an interval of a day or more, or a negative one")
            .with_hint("Use a template such as 'DD HH24:MI:SS'.")),
        (Format::Template(items), Interval { months, days, nanoseconds: time }) => {
            let (year, month, day) = ((months / 12).into(), (months % 12).into(), days.into());
            Parts { year, month, day, time, date: None, offset: 0, zone: None }.write(items).map(Some)
        }
    })
}

/// A timestamp or an interval, taken apart. Only the parts of an interval can be negative.
struct Parts<'a> {
    year: i64,
    month: i64,
    day: i64,
    time: i64,
    date: Option<NaiveDate>,
    offset: i64,
    /// The zone and the instant of a `TIMESTAMPTZ`.
    zone: Option<(&'a Zone, Moment)>,
}

impl Parts<'_> {
    fn write(&self, items: &[Item<'_>]) -> Result<String> {
        let mut out = String::with_capacity(items.len() * 2);
        for item in items {
            match item {
                Item::Separator(next) | Item::Literal(next) => out.push(*next),
                Item::Pattern(pattern) => self.write_pattern(pattern, &mut out).ok_or_else(|| {
                    Code::InvalidDatetimeFormat
                        .error("invalid format specification for an interval value")
                        .with_hint("Intervals are not tied to specific calendar dates.")
                })?,
            }
        }
        Ok(out)
    }

    /// Writes one field. Returns `None` if the field needs a date, and the value is an interval.
    fn write_pattern(&self, pattern: &Pattern<'_>, out: &mut String) -> Option<()> {
        let dotted = |name: &str, has_dots: bool| {
            name.chars().flat_map(|letter| [letter, '.']).filter(|&next| has_dots || next != '.').collect()
        };
        let (sign, minutes) = (if self.offset < 0 { '-' } else { '+' }, self.offset.abs() / MINUTE);
        let (text, width): (String, usize) = match pattern.field {
            Field::Exact => return Some(()),
            Field::Quarter if self.month == 0 => return Some(()),
            Field::RomanMonth if (self.year, self.month) == (0, 0) => return Some(()),
            Field::Era { has_dots } => (dotted(if self.date?.year() > 0 { "AD" } else { "BC" }, has_dots), 0),
            Field::Meridiem { has_dots } => {
                (dotted(if self.time % DAY < 12 * HOUR { "AM" } else { "PM" }, has_dots), 0)
            }
            Field::MonthName { is_short } => name(MONTH_NAMES[self.date?.month0() as usize], is_short, pattern),
            Field::DayName { is_short } => {
                name(WEEKDAY_NAMES[self.date?.weekday().num_days_from_sunday() as usize], is_short, pattern)
            }
            // A negative month counts back from December.
            Field::RomanMonth => {
                let is_negative = self.month < 0 || self.year < 0;
                (ROMAN_MONTHS[(self.month - i64::from(!is_negative)).rem_euclid(12) as usize].into(), 4)
            }
            Field::ZoneName => {
                self.date?;
                let name = self.zone.map(|(zone, instant)| zone.abbreviation_at(instant)).unwrap_or_default();
                out.push_str(&if pattern.spelling == "tz" { name.to_lowercase() } else { name });
                return Some(());
            }
            Field::ZoneHour => (self.date.map(|_| format!("{sign}{:02}", minutes / 60))?, 0),
            Field::ZoneMinute => (self.date.map(|_| format!("{:02}", minutes % 60))?, 0),
            Field::Offset => {
                let hours = format!("{sign}{:0width$}", minutes / 60, width = if pattern.is_compact() { 0 } else { 2 });
                self.date?;
                (if self.offset % HOUR == 0 { hours } else { format!("{hours}:{:02}", minutes % 60) }, 0)
            }
            _ => return self.write_number(pattern, out),
        };
        let text = match pattern.spelling.as_bytes() {
            [b'a'..=b'z', ..] => text.to_ascii_lowercase(),
            [_, b'a'..=b'z', ..] => text,
            _ => text.to_ascii_uppercase(),
        };
        write!(out, "{text:width$}", width = if pattern.is_compact() { 0 } else { width }).ok()
    }

    fn write_number(&self, pattern: &Pattern<'_>, out: &mut String) -> Option<()> {
        let (start, hour) = (out.len(), self.time / HOUR);
        let day_of_year = self.date.map_or((self.year * 12 + self.month) * 30 + self.day, |date| date.ordinal().into());
        // If `of` is negative, the field is one wider, to make room for the sign.
        let signed = |value: i64, width: usize, of: i64| (value, width + usize::from(of < 0));
        let last_digits = |year: i64, digits: u8| match digits {
            1 => (year % 10, 0),
            2 | 3 => signed(year % 10_i64.pow(digits.into()), digits.into(), year),
            _ => signed(year, 4, year),
        };
        let fraction = |digits: u8| (self.time % SECOND / 10_i64.pow(9 - u32::from(digits)), usize::from(digits));
        let weekday = || self.date.map(|date| date.weekday());
        let (value, width) = match pattern.field {
            Field::Century => {
                let century = match self.date {
                    Some(date) => ((self.year - 1) / 100 + 1) * if date.year() > 0 { 1 } else { -1 },
                    None => self.year / 100,
                };
                signed(century, 2, century)
            }
            Field::Year(digits) => last_digits(self.year, digits),
            Field::IsoYear(digits) => last_digits(year_in_era(self.date?.iso_week().year()).into(), digits),
            Field::YearWithComma => {
                write!(out, "{},", self.year / 1_000).ok()?;
                (self.year % 1_000, 3)
            }
            Field::Quarter => ((self.month - 1) / 3 + 1, 0),
            Field::Month => signed(self.month, 2, self.month),
            Field::WeekOfYear => ((day_of_year - 1) / 7 + 1, 2),
            Field::WeekOfMonth => ((self.day - 1) / 7 + 1, 0),
            Field::IsoWeek => (self.date?.iso_week().week().into(), 2),
            Field::DayOfYear => (day_of_year, 3),
            Field::IsoDayOfYear => ((self.date?.iso_week().week0() * 7 + weekday()?.number_from_monday()).into(), 3),
            Field::Day => (self.day, 2),
            Field::DayOfWeek => (weekday()?.number_from_sunday().into(), 0),
            Field::IsoDayOfWeek => (weekday()?.number_from_monday().into(), 0),
            Field::Julian => (Moment::new(self.date?, 0).split().0 + JULIAN_DAY_OF_1970, 0),
            Field::Hour12 => signed(if hour % 12 == 0 { 12 } else { hour % 12 }, 2, hour),
            Field::Hour24 => signed(hour, 2, hour),
            Field::Minute => signed(self.time % HOUR / MINUTE, 2, self.time % HOUR / MINUTE),
            Field::Second => signed(self.time % MINUTE / SECOND, 2, self.time % MINUTE / SECOND),
            Field::SecondOfDay => (self.time / SECOND, 0),
            Field::Millisecond => fraction(3),
            Field::Microsecond => fraction(6),
            Field::Fraction(digits) => fraction(digits),
            _ => return None,
        };
        let keeps_zeros = matches!(
            pattern.field,
            Field::Millisecond | Field::Microsecond | Field::Fraction(_) | Field::YearWithComma
        );
        write!(out, "{value:0width$}", width = if pattern.is_compact() && !keeps_zeros { 0 } else { width }).ok()?;
        if !pattern.suffix.is_empty() {
            let ordinal = match out.as_bytes()[start..] {
                [.., b'1', _] => "th",
                [.., b'1'] => "st",
                [.., b'2'] => "nd",
                [.., b'3'] => "rd",
                _ => "th",
            };
            out.push_str(&if pattern.suffix == "TH" { ordinal.to_ascii_uppercase() } else { ordinal.into() });
        }
        Some(())
    }
}

/// The name of a month or a day, and the width that it is filled up to. `TM` also leaves out the blanks.
fn name(full: &str, is_short: bool, pattern: &Pattern<'_>) -> (String, usize) {
    if is_short { (full[..3].into(), 0) } else { (full.into(), if pattern.prefix.is_empty() { 9 } else { 0 }) }
}
