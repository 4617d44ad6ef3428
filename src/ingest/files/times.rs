//! Parses dates and times in the spellings that files commonly have.

use chrono::{Month, NaiveDate, NaiveDateTime, TimeDelta, Weekday};
use itertools::Itertools;

use super::limits::MAX_VALUE_BYTES;
use crate::types::time::SECOND;

/// The order of a date's parts, where its spelling does not tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum DateOrder {
    Dmy,
    Mdy,
    /// The year comes first, and has two digits.
    Ymd,
}

impl DateOrder {
    pub const ALL: [Self; 3] = [Self::Dmy, Self::Mdy, Self::Ymd];
    /// The part that comes first in each of [`Self::ALL`].
    pub const FIRST_PARTS: [&str; 3] = ["day", "month", "year"];
}

/// What a time's text says about its zone.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ParsedZone {
    Unnamed,
    /// An offset in seconds east of UTC.
    Offset(i32),
    Named(chrono_tz::Tz),
    /// An abbreviation that several zones share.
    Unclear,
    /// The time is a count since 1970.
    Absolute,
}

/// A time as it is written, before any zone is applied.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct ParsedTime {
    pub local: NaiveDateTime,
    pub has_clock: bool,
    pub zone: ParsedZone,
    /// Whether the text has this value in every [`DateOrder`].
    pub is_in_any_order: bool,
    pub has_short_year: bool,
}

/// Each month in English, German, French, Spanish, Portuguese, Italian and Dutch, where they differ.
const MONTHS: [&str; 12] = [
    "january januar jänner janvier enero janeiro gennaio januari",
    "february februar février febrero fevereiro febbraio februari",
    "march märz mrz mars marzo março maart mrt",
    "april avril abril aprile",
    "may mai mayo maio maggio mei",
    "june juni juin junio junho giugno",
    "july juli juillet julio julho luglio",
    "august août agosto augustus",
    "september septembre septiembre setembro settembre",
    "october oktober octobre octubre outubro ottobre",
    "november novembre noviembre novembro",
    "december dezember décembre diciembre dezembro dicembre",
];

/// The month that `word` names, in full or by its first three or four letters.
pub(super) fn month_named(word: &str) -> Option<u32> {
    if let Ok(month) = word.parse::<Month>() {
        return Some(month.number_from_month());
    }
    let (word, may_be_short) = (word.to_lowercase(), matches!(word.chars().count(), 3 | 4));
    let is_named = |names: &&str| names.split(' ').any(|name| name == word || may_be_short && name.starts_with(&word));
    MONTHS.iter().positions(is_named).exactly_one().ok().map(|index| index as u32 + 1)
}

fn date_of((year, digits): Digits, month: u32, day: u32) -> Option<NaiveDate> {
    let year = match digits {
        4 => year,
        2 => year + if year < 69 { 2000 } else { 1900 },
        _ => return None,
    };
    NaiveDate::from_ymd_opt(year as i32, month, day)
}

/// Reads the parts of a time from the front of a text.
#[derive(Clone, Copy)]
struct Scanner<'a>(&'a str);

/// A number, and how many digits it had.
type Digits = (u32, usize);

impl<'a> Scanner<'a> {
    fn take(&mut self, test: fn(&u8) -> bool) -> &'a str {
        let taken;
        (taken, self.0) = self.0.split_at(self.0.bytes().take_while(test).count());
        taken
    }

    fn digits(&mut self) -> Option<Digits> {
        let digits = self.take(u8::is_ascii_digit);
        let value = || digits.bytes().fold(0, |value, digit| 10 * value + u32::from(digit - b'0'));
        (1..=9).contains(&digits.len()).then(|| (value(), digits.len()))
    }

    /// Moves past the next character, if it is one of these.
    fn eat(&mut self, any_of: &[u8]) -> Option<u8> {
        let next = self.0.bytes().next().filter(|next| any_of.contains(next))?;
        self.0 = &self.0[1..];
        Some(next)
    }

    /// If `read` accepts the next word, moves past it and the punctuation after it.
    fn word<T>(&mut self, read: impl Fn(&str) -> Option<T>) -> Option<T> {
        let mut ahead = *self;
        let word = ahead.take(|next| next.is_ascii_alphabetic() || !next.is_ascii());
        let value = Some(word).filter(|word| !word.is_empty()).and_then(read)?;
        ahead.take(|next| b"., -/".contains(next));
        *self = ahead;
        Some(value)
    }

    /// Moves past the `th` of `5th`.
    fn ordinal(&mut self) -> bool {
        self.word(|word| matches!(word, "st" | "nd" | "rd" | "th").then_some(())).is_some()
    }

    /// Reads a date, and says whether it is the same in any order.
    fn date(&mut self, order: DateOrder) -> Option<(NaiveDate, bool)> {
        self.word(|word| word.parse::<Weekday>().ok());
        if let Some(month) = self.word(month_named) {
            let day = self.digits()?.0;
            self.ordinal();
            self.take(|next| b", -/".contains(next));
            // C's `ctime` writes the year last, after the clock.
            if let Some((clock, year)) = self.0.rsplit_once(' ')
                && clock.as_bytes().get(2) == Some(&b':')
            {
                self.0 = clock;
                let year = (year.parse().ok().filter(|_| year.len() == 4)?, 4);
                return Some((date_of(year, month, day)?, true));
            }
            return Some((date_of(self.digits()?, month, day)?, true));
        }
        let first = self.digits()?;
        if first.1 == 8 && self.0.starts_with(['T', ' ', '-', ';']) {
            return Some((date_of((first.0 / 10_000, 4), first.0 / 100 % 100, first.0 % 100)?, true));
        }
        let Some(mark) = self.eat(b"-/. ") else { return Some((self.date_without_marks(first)?, true)) };
        let mut ahead = Self(self.0.strip_prefix(' ').unwrap_or(self.0));
        if let Some(month) = ahead.word(month_named) {
            *self = ahead;
            let last = self.digits()?;
            let date = if first.1 == 4 { date_of(first, month, last.0) } else { date_of(last, month, first.0) };
            return Some((date?, true));
        }
        let (second, last) = (self.digits()?, self.eat(&[mark]).and_then(|_| self.digits())?);
        // A version such as `1.2.10` must not pass for a date.
        let is_date = mark != b' ' && (first.1 == 4 || last.1 == 4 || mark == b'/' || (first.1, second.1) == (2, 2));
        match (order, mark) {
            _ if !is_date || second.1 > 2 => None,
            _ if first.1 == 4 && last.1 <= 2 => Some((date_of(first, second.0, last.0)?, true)),
            (_, b'.') if last.1 == 4 => Some((date_of(last, second.0, first.0)?, true)),
            (DateOrder::Dmy, _) => Some((date_of(last, second.0, first.0)?, false)),
            (DateOrder::Mdy, b'/' | b'-') => Some((date_of(last, first.0, second.0)?, false)),
            (DateOrder::Ymd, _) if last.1 == 2 => Some((date_of(first, second.0, last.0)?, false)),
            _ => None,
        }
    }

    /// Reads the rest of `2026年1月31日`, `31st January 2026` or `31JAN2026`.
    fn date_without_marks(&mut self, first: Digits) -> Option<NaiveDate> {
        if let Some(rest) = self.0.strip_prefix('年').filter(|_| first.1 == 4) {
            self.0 = rest;
            let month = self.digits()?.0;
            self.0 = self.0.strip_prefix('月')?;
            let day = self.digits()?.0;
            self.0 = self.0.strip_prefix('日')?;
            return date_of(first, month, day);
        }
        self.ordinal();
        // With a short year, as in `31JAN26`, it is more often part of a contract's name.
        let (month, year) = (self.word(month_named)?, self.digits().filter(|year| year.1 == 4)?);
        date_of(year, month, first.0)
    }

    fn two_digits_after(&mut self, mark: u8) -> Option<u32> {
        let mut ahead = *self;
        let value = ahead.eat(&[mark]).and_then(|_| ahead.digits()).filter(|digits| digits.1 == 2)?.0;
        *self = ahead;
        Some(value)
    }

    /// Moves past `AM` or `p.m.`, and returns the hours that it adds.
    fn half_of_day(&mut self) -> Option<u32> {
        const HALVES: [(&str, u32); 6] =
            [("am", 0), ("pm", 12), ("a.m.", 0), ("p.m.", 12), ("a. m.", 0), ("p. m.", 12)];
        let text = Some(self.0).filter(|text| !text.is_empty() && !text.starts_with("Ame"))?;
        let (half, hours) =
            HALVES.iter().find(|(half, _)| text.get(..half.len()).is_some_and(|it| it.eq_ignore_ascii_case(half)))?;
        self.0 = text[half.len()..].trim_start();
        Some(*hours)
    }

    /// Reads a clock, as the time since midnight. Forms that could be plain numbers count only after a date.
    fn clock(&mut self, follows_date: bool) -> Option<TimeDelta> {
        let (mut hour, minute, second, mut fraction) = match self.digits()? {
            (all, 6) if follows_date => (all / 10_000, Some(all / 100 % 100), Some(all % 100), None),
            (all, 9) if follows_date => {
                (all / 10_000_000, Some(all / 100_000 % 100), Some(all / 1_000 % 100), Some((all % 1_000, 3)))
            }
            (hour, 1..=3) => {
                let mark = if follows_date && self.0.starts_with('.') { b'.' } else { b':' };
                (hour, self.two_digits_after(mark), self.two_digits_after(mark), None)
            }
            _ => return None,
        };
        if second.is_some()
            && let Some(mark) = self.eat(b".,:")
        {
            // Some loggers put a colon before milliseconds.
            fraction = Some(self.digits().filter(|digits| mark != b':' || digits.1 == 3)?);
        }
        self.0 = self.0.trim_start();
        match self.half_of_day() {
            Some(half) => hour = (1..=12).contains(&hour).then_some(hour % 12 + half)?,
            None => _ = minute?,
        }
        // `45:12` could be minutes and seconds, but `45:12:00` is a length of time, and `24:00` ends a day.
        let (is_length, minute, second) = (!follows_date && second.is_some(), minute.unwrap_or(0), second.unwrap_or(0));
        let is_valid = minute < 60 && second < 60 && (hour < 24 || is_length || (hour, minute, second) == (24, 0, 0));
        let nanoseconds =
            fraction.map_or(0, |(fraction, digits)| fraction * (SECOND as u32 / 10_u32.pow(digits as u32)));
        TimeDelta::new((hour * 3_600 + minute * 60 + second).into(), nanoseconds).filter(|_| is_valid)
    }
}

/// Reads a clock that stands alone, as the time since midnight.
pub(super) fn time_of_day(text: &str) -> Option<TimeDelta> {
    let mut scanner = Scanner(text);
    scanner.clock(false).filter(|_| scanner.0.is_empty())
}

/// Reads a date, and the clock and zone that may follow it.
pub(super) fn parse(text: &str, order: DateOrder) -> Option<ParsedTime> {
    // Every rule is tried on a cell, so a long text must be turned away before it is scanned.
    if text.len() > MAX_VALUE_BYTES {
        return None;
    }
    let mut scanner = Scanner(text);
    let (date, is_in_any_order) = scanner.date(order)?;
    let has_short_year =
        !text.as_bytes()[..text.len() - scanner.0.len()].windows(4).any(|run| run.iter().all(u8::is_ascii_digit));
    let day =
        ParsedTime { local: date.into(), has_clock: false, zone: ParsedZone::Unnamed, is_in_any_order, has_short_year };
    if scanner.0.is_empty() {
        return Some(day);
    }
    // In `2026-01-31-05:00` the hyphen starts an offset, so a clock after one needs its seconds.
    if scanner.0.starts_with('-') && scanner.0.len() < "-14:30:00".len() {
        return None;
    }
    scanner.take(|next| b"Tt ,:_;-".contains(next));
    scanner.0 = scanner.0.strip_prefix("at ").unwrap_or(scanner.0);
    let local = day.local + scanner.clock(true)?;
    let zone = if scanner.0.is_empty() { ParsedZone::Unnamed } else { zone(scanner.0)? };
    Some(ParsedTime { local, has_clock: true, zone, ..day })
}

pub(super) fn zone(text: &str) -> Option<ParsedZone> {
    let mut scanner = Scanner(text.strip_prefix("UTC").or(text.strip_prefix("GMT")).unwrap_or(text));
    if let Some(sign) = scanner.eat(b"+-") {
        let (hours, minutes) = match scanner.digits()? {
            (both, 4) => (both / 100, both % 100),
            (hours, 1..=2) => (hours, if scanner.eat(b":").is_some() { scanner.digits()?.0 } else { 0 }),
            _ => return None,
        };
        // The name of the zone may follow, in brackets or as Go prints it.
        let is_offset = hours < 16
            && minutes < 60
            && (scanner.0.is_empty() || scanner.0.starts_with(['[', ' ']) && is_name(scanner.0));
        return is_offset
            .then(|| ParsedZone::Offset((hours * 3_600 + minutes * 60) as i32 * if sign == b'+' { 1 } else { -1 }));
    }
    // Abbreviations that have two meanings, such as CST and IST, are left out.
    let hours = match text {
        "Z" | "z" | "UTC" | "GMT" | "WET" => 0,
        "WEST" | "CET" => 1,
        "CEST" | "EET" => 2,
        "EEST" => 3,
        "HKT" | "SGT" => 8,
        "JST" => 9,
        "EDT" => -4,
        "EST" | "CDT" => -5,
        "MDT" => -6,
        "MST" | "PDT" => -7,
        "PST" => -8,
        "ET" => return Some(ParsedZone::Named(chrono_tz::America::New_York)),
        _ if text.contains('/') => return text.parse().ok().map(ParsedZone::Named),
        _ => {
            let is_capitals = matches!(text.len(), 3 | 4) && text.bytes().all(|byte| byte.is_ascii_uppercase());
            return (is_capitals && text.ends_with('T')).then_some(ParsedZone::Unclear);
        }
    };
    Some(ParsedZone::Offset(hours * 3_600))
}

fn is_name(text: &str) -> bool {
    let name = text.trim_matches(['[', ']', ' ']);
    // JavaScript spells the name out in round brackets.
    name.starts_with('(') && name.ends_with(')') || !name.contains(' ') && zone(name).is_some()
}
