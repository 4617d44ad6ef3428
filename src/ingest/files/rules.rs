//! The ways in which a column's texts can stand for times.

use std::ops::Range;

use arrow::datatypes::{DataType, Field, TimeUnit};
use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, TimeDelta};

use super::formats;
use super::options::{EpochUnit, FileOptions};
use super::times::{self, DateOrder, ParsedTime, ParsedZone};
use crate::error::{Code, Result, abbreviate};
use crate::types::time::{self, MICROSECOND, SECOND};

/// A number is taken for a time only if it falls in these years, unless its column is given a time type.
pub(super) const LIKELY_YEARS: Range<i32> = 1980..2200;
pub(super) const UNITS: [(i64, &str); 4] =
    [(SECOND, "seconds"), (1_000 * MICROSECOND, "milliseconds"), (MICROSECOND, "microseconds"), (1, "nanoseconds")];

/// One way to read all the texts of a column as times.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum TimeRule {
    /// The option `timestamp_format`.
    Format,
    /// ISO 8601. If `timestamp_format` is given, only this is accepted in the columns that it does not fit.
    #[default]
    Iso,
    /// Any usual spelling. Where the parts of a date could have several orders, they have this one.
    Ordered(DateOrder),
    /// A time of day, which is read as one on 1970-01-01.
    Clock,
    /// Digits with no separators, such as `20260131` or `20260131120000`.
    Digits,
    /// A count since 1970, in a unit of this many nanoseconds.
    Epoch(i64),
    /// A spreadsheet's count of days, whose fraction is the time of day.
    SerialDays,
}

impl TimeRule {
    /// Returns the rules that may fit a column of this name and type, in order of preference. If `timestamp_format` is
    /// given, no format of dates is guessed, and numbers are times only by `epoch_unit`.
    pub fn all_for(name: &str, given: Option<&Field>, options: &FileOptions) -> Vec<Self> {
        let mut rules = match given.map(Field::data_type) {
            Some(DataType::Time64(TimeUnit::Nanosecond)) => return vec![Self::Clock],
            Some(other) if time::tick(other).is_none() => return Vec::new(),
            _ if options.timestamp_formats.is_empty() => DateOrder::ALL.map(Self::Ordered).into(),
            _ => vec![Self::Format, Self::Iso],
        };
        match options.epoch_unit {
            EpochUnit::Nanoseconds(unit) => rules.push(Self::Epoch(unit)),
            EpochUnit::SerialDays => rules.push(Self::SerialDays),
            EpochUnit::Unknown if options.timestamp_formats.is_empty() && (given.is_some() || names_a_time(name)) => {
                rules.extend(UNITS.map(|(unit, _)| Self::Epoch(unit)));
                rules.push(Self::Digits);
                rules.extend(given.is_none().then_some(Self::SerialDays));
            }
            _ => {}
        }
        rules.extend(given.is_none().then_some(Self::Clock));
        rules
    }

    pub fn read(self, text: &str, formats: &[String]) -> Option<ParsedTime> {
        match self {
            Self::Format => formats.iter().find_map(|format| formats::read(text, format)),
            Self::Iso if matches!(text.as_bytes(), [b'0'..=b'9', _, _, _, b'-', ..]) => {
                times::parse(text, DateOrder::Ymd).filter(|moment| !moment.has_short_year)
            }
            Self::Ordered(order) => times::parse(text, order),
            Self::Clock => Some(counted(DateTime::UNIX_EPOCH.naive_utc() + times::time_of_day(text)?)),
            Self::Digits if matches!(text.len(), 8 | 14) && text.bytes().all(|byte| byte.is_ascii_digit()) => {
                let moment = times::parse(&format!("{}T{:0<6}", &text[..8], &text[8..]), DateOrder::Ymd)?;
                Some(ParsedTime { has_clock: text.len() > 8, ..moment })
            }
            Self::Iso | Self::Digits => None,
            Self::Epoch(unit) => Some(counted(DateTime::from_timestamp_nanos(scaled(text, unit)?).naive_utc())),
            Self::SerialDays => {
                // A serial number is a double, whose digits below a millisecond are noise.
                let milliseconds = scaled(text, 86_400_000_000)?.checked_add(500)? / 1_000;
                let start = NaiveDateTime::from(NaiveDate::from_ymd_opt(1899, 12, 30)?);
                let local = start.checked_add_signed(TimeDelta::try_milliseconds(milliseconds)?)?;
                Some(ParsedTime { has_clock: text.contains(['.', ',']), zone: ParsedZone::Unnamed, ..counted(local) })
            }
        }
    }
}

fn counted(local: NaiveDateTime) -> ParsedTime {
    ParsedTime { local, has_clock: true, zone: ParsedZone::Absolute, is_in_any_order: true, has_short_year: false }
}

/// Multiplies the number in `text` by `unit`. It uses integers, because a double would round the nanoseconds.
fn scaled(text: &str, unit: i64) -> Option<i64> {
    let (number, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = number.split_once(['.', ',']).unwrap_or((number, ""));
    let fraction =
        fraction.get(..fraction.len().min(18)).filter(|_| fraction.bytes().all(|byte| byte.is_ascii_digit()))?;
    let digits: i128 = if fraction.is_empty() { whole.parse() } else { [whole, fraction].concat().parse() }.ok()?;
    let product = digits.checked_mul(unit.into())?.checked_mul(10_i128.checked_pow(exponent.parse().ok()?)?)?;
    (product / 10_i128.pow(fraction.len() as u32)).try_into().ok()
}

/// The unit, in nanoseconds, of the epoch numbers in a column whose values arrive one by one, as messages do.
#[derive(Clone, Copy)]
pub(crate) enum Epoch {
    Given(i64),
    /// The unit that was inferred from the first number that is a likely time, if there has been one.
    Guessed(Option<i64>),
}

impl Epoch {
    /// Returns the unit, in nanoseconds, in which `count` is a time in [`LIKELY_YEARS`].
    pub fn likely_unit(count: &str) -> Option<i64> {
        let is_likely = |unit: &i64| {
            TimeRule::Epoch(*unit).read(count, &[]).is_some_and(|it| LIKELY_YEARS.contains(&it.local.year()))
        };
        UNITS.into_iter().map(|(unit, _)| unit).find(is_likely)
    }

    pub fn read(self, count: &str) -> Result<NaiveDateTime> {
        let name = |unit| UNITS.into_iter().find(|(own, _)| *own == unit).map_or("units", |(_, name)| name);
        let problem = match (self, Self::likely_unit(count)) {
            (Self::Guessed(Some(unit)), Some(other)) if other != unit => {
                format!("looks like {} since 1970, and earlier numbers are {}", name(other), name(unit))
            }
            (Self::Given(unit) | Self::Guessed(Some(unit)), _) => match TimeRule::Epoch(unit).read(count, &[]) {
                Some(moment) => return Ok(moment.local),
                None => format!("is out of range as {} since 1970", name(unit)),
            },
            (Self::Guessed(None), _) => "is no likely count since 1970".into(),
        };
        Err(Code::BadData.error(format!("{} {problem}", abbreviate(count))))
    }
}

/// Whether a column is named like a time, as in `ts`, `EventTime` and `created_at`.
pub(super) fn names_a_time(name: &str) -> bool {
    const ALIKE: [&str; 9] =
        ["update", "candidate", "validate", "mandate", "runtime", "uptime", "downtime", "lifetime", "timeout"];
    let name = name.to_lowercase();
    let rest = ALIKE.iter().fold(name.clone(), |name, word| name.replace(word, " "));
    let mut words = name.split(|next: char| !next.is_alphabetic());
    ["time", "date", "epoch"].iter().any(|part| rest.contains(part))
        || words.any(|word| matches!(word, "ts" | "at" | "day" | "created" | "updated"))
}
