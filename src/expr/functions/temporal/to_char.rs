//! `to_char` of timestamps and intervals.

use std::fmt::Write;

use arrow::array::ArrayRef;
use chrono::{Datelike, NaiveDate};

use super::arguments::zone_of;
use super::template::{Field, Format, Item, Pattern};
use crate::error::{Code, Result};
use crate::expr::function::{Args, Table};
use crate::expr::functions::kernel::{LastParsed, ordinal_suffix};
use crate::types::temporal::{HOUR, Interval, JULIAN_DAY_OF_1970, MINUTE, Moment, year_in_era};
use crate::types::time::{DAY, SECOND};
use crate::types::{Type, Zone};

pub(crate) fn register(table: &mut Table) {
    table.add("to_char", &[Type::Timestamp, Type::Text], Type::Text, of_moments);
    table.add("to_char", &[Type::TimestampTz, Type::Text], Type::Text, of_moments);
    table.add("to_char", &[Type::Interval, Type::Text], Type::Text, of_intervals);
}

fn of_moments(args: &Args<'_>) -> Result<ArrayRef> {
    let (zone, has_zone) = (zone_of(args, 0), Type::of(&args.fields[0]) == Type::TimestampTz);
    let mut format = LastParsed::new();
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
        // `TM` also leaves out the blanks that fill up the name of a month or a day.
        let name_width = if pattern.prefix.is_empty() && !pattern.is_short() { 9 } else { 0 };
        let (index, width) = match pattern.field {
            Field::Exact => return Some(()),
            Field::Quarter if self.month == 0 => return Some(()),
            Field::RomanMonth if (self.year, self.month) == (0, 0) => return Some(()),
            Field::Era => (usize::from(self.date?.year() <= 0), 0),
            Field::Meridiem => (usize::from(self.time % DAY >= 12 * HOUR), 0),
            Field::MonthName => (self.date?.month0() as usize, name_width),
            Field::DayName => (self.date?.weekday().num_days_from_sunday() as usize, name_width),
            // A negative month counts back from December.
            Field::RomanMonth if self.month < 0 || self.year < 0 => (self.month.rem_euclid(12) as usize, 4),
            Field::RomanMonth => ((self.month - 1).rem_euclid(12) as usize, 4),
            Field::ZoneName | Field::ZoneHour | Field::ZoneMinute | Field::Offset => {
                return self.write_zone(pattern, out);
            }
            _ => return self.write_number(pattern, out),
        };
        let (start, name) = (out.len(), pattern.names()[index]);
        let name = if pattern.is_short() { &name[..3] } else { name };
        write!(out, "{name:width$}", width = if pattern.is_compact() { 0 } else { width }).ok()?;
        match pattern.spelling.as_bytes() {
            [b'a'..=b'z', ..] => out[start..].make_ascii_lowercase(),
            [_, b'a'..=b'z', ..] => {}
            _ => out[start..].make_ascii_uppercase(),
        }
        Some(())
    }

    fn write_zone(&self, pattern: &Pattern<'_>, out: &mut String) -> Option<()> {
        self.date?;
        let (sign, hours) = (if self.offset < 0 { '-' } else { '+' }, self.offset.abs() / HOUR);
        let (minutes, width) = (self.offset.abs() % HOUR / MINUTE, if pattern.is_compact() { 0 } else { 2 });
        let name = || self.zone.map(|(zone, instant)| zone.abbreviation_at(instant)).unwrap_or_default();
        let written = match pattern.field {
            Field::ZoneHour => write!(out, "{sign}{hours:02}"),
            Field::ZoneMinute => write!(out, "{minutes:02}"),
            Field::Offset if self.offset % HOUR == 0 => write!(out, "{sign}{hours:0width$}"),
            Field::Offset => write!(out, "{sign}{hours:0width$}:{minutes:02}"),
            _ if pattern.spelling == "tz" => out.write_str(&name().to_lowercase()),
            _ => out.write_str(&name()),
        };
        written.ok()
    }

    fn write_number(&self, pattern: &Pattern<'_>, out: &mut String) -> Option<()> {
        let (start, hour, digits) = (out.len(), self.time / HOUR, pattern.digits());
        let day_of_year = self.date.map_or((self.year * 12 + self.month) * 30 + self.day, |date| date.ordinal().into());
        // If `of` is negative, the field is one wider, to make room for the sign.
        let signed = |value: i64, width: usize, of: i64| (value, width + usize::from(of < 0));
        let two_digits = |value: i64| signed(value, 2, value);
        let last_digits = |year: i64| match digits {
            1 => (year % 10, 0),
            2 | 3 => signed(year % 10_i64.pow(digits as u32), digits, year),
            _ => signed(year, 4, year),
        };
        let is_fraction = matches!(pattern.field, Field::Millisecond | Field::Microsecond | Field::Fraction);
        let weekday = || self.date.map(|date| date.weekday());
        let (value, width) = match pattern.field {
            Field::Century if self.date.is_none() => two_digits(self.year / 100),
            Field::Century => two_digits(((self.year - 1) / 100 + 1) * if self.date?.year() > 0 { 1 } else { -1 }),
            Field::Year => last_digits(self.year),
            Field::IsoYear => last_digits(year_in_era(self.date?.iso_week().year()).into()),
            Field::YearWithComma => {
                write!(out, "{},", self.year / 1_000).ok()?;
                (self.year % 1_000, 3)
            }
            Field::Quarter => ((self.month - 1) / 3 + 1, 0),
            Field::Month => two_digits(self.month),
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
            Field::Hour24 => two_digits(hour),
            Field::Minute => two_digits(self.time % HOUR / MINUTE),
            Field::Second => two_digits(self.time % MINUTE / SECOND),
            Field::SecondOfDay => (self.time / SECOND, 0),
            _ if is_fraction => (self.time % SECOND / 10_i64.pow(9 - digits as u32), digits),
            _ => return None,
        };
        let keeps_zeros = is_fraction || pattern.field == Field::YearWithComma;
        write!(out, "{value:0width$}", width = if pattern.is_compact() && !keeps_zeros { 0 } else { width }).ok()?;
        if !pattern.suffix.is_empty() {
            out.push_str(ordinal_suffix(&out[start..], pattern.suffix == "TH"));
        }
        Some(())
    }
}
