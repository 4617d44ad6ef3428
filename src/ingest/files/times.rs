//! Dates and times, in their usual spellings.

use chrono::format::{Parsed, StrftimeItems};
use chrono::{DateTime, Datelike, Month, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, Weekday};

use crate::time::SECOND;

/// One way to read the texts of a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rule {
    /// `timestamp_format`, or else any spelling that does not go against it.
    Format,
    Ordered(Order),
    /// `20260131` and `20260131120000`.
    Digits,
    /// A count of so many nanoseconds since 1970.
    Epoch(i64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Order {
    Dmy,
    Mdy,
    /// With a year of two digits.
    Ymd,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Zone {
    Unnamed,
    /// Seconds to the east.
    Offset(i32),
    Named(chrono_tz::Tz),
    /// An abbreviation that several zones share.
    Unclear,
    /// The time is a count since 1970.
    Absolute,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Moment {
    pub local: NaiveDateTime,
    pub has_clock: bool,
    pub zone: Zone,
    /// Whether every [`Order`] gives this.
    pub is_in_any_order: bool,
    pub has_short_year: bool,
}

impl Rule {
    pub fn read(self, text: &str, format: Option<&str>) -> Option<Moment> {
        match self {
            Self::Format => formatted(text, format?).or_else(|| in_order_of(text, format?)),
            Self::Ordered(order) => spelled(text, order),
            Self::Digits if matches!(text.len(), 8 | 14) && text.bytes().all(|byte| byte.is_ascii_digit()) => {
                let has_clock = text.len() > 8;
                let moment = spelled(&format!("{}T{:0<6}", &text[..8], &text[8..]), Order::Ymd)?;
                Some(Moment { has_clock, ..moment })
            }
            Self::Digits => None,
            Self::Epoch(unit) => {
                let local = DateTime::from_timestamp_nanos(since_epoch(text, unit)?).naive_utc();
                Some(Moment {
                    local,
                    has_clock: true,
                    zone: Zone::Absolute,
                    is_in_any_order: true,
                    has_short_year: false,
                })
            }
        }
    }
}

/// For a text that has, say, seconds where `format` has none.
fn in_order_of(text: &str, format: &str) -> Option<Moment> {
    let fields = format.split('%').skip(1).filter_map(|field| field.trim_start_matches(['-', '_', '0']).chars().next());
    match &String::from_iter(fields.filter(|field| "dmyY".contains(*field))).to_lowercase()[..] {
        "dmy" => spelled(text, Order::Dmy),
        "mdy" if format.contains(".%d") => spelled(&text.replacen('.', "/", 2), Order::Mdy),
        "mdy" => spelled(text, Order::Mdy),
        "ydm" => None,
        _ => spelled(text, Order::Dmy).filter(|it| it.is_in_any_order && !it.has_short_year),
    }
}

fn formatted(text: &str, format: &str) -> Option<Moment> {
    let mut parsed = Parsed::new();
    chrono::format::parse(&mut parsed, text, StrftimeItems::new(format)).ok()?;
    let has_clock = parsed.hour_mod_12().is_some() || parsed.timestamp().is_some();
    if parsed.timestamp().is_none() {
        // These fail, and change nothing, where the text has given another value.
        _ = (parsed.set_minute(0), has_clock || parsed.set_hour(0).is_ok());
    }
    let local = parsed.to_naive_datetime_with_offset(parsed.offset().unwrap_or(0)).ok()?;
    // chrono's `%Y` takes `26` for the year 26.
    if local.year() < 100 && !text.contains(&format!("{:04}", local.year())) {
        return None;
    }
    let zone = match (parsed.offset(), parsed.timestamp()) {
        (Some(offset), _) => Zone::Offset(offset),
        (_, Some(_)) => Zone::Absolute,
        // chrono skips the name of a zone.
        _ if format.contains("%Z") => text.split_whitespace().rev().find_map(zone).unwrap_or(Zone::Unclear),
        _ => Zone::Unnamed,
    };
    Some(Moment { local, has_clock, zone, is_in_any_order: true, has_short_year: false })
}

/// Without a detour through a double, which would round nanoseconds.
fn since_epoch(text: &str, unit: i64) -> Option<i64> {
    let (number, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = number.split_once(['.', ',']).unwrap_or((number, ""));
    let fraction =
        fraction.get(..fraction.len().min(18)).filter(|_| fraction.bytes().all(|byte| byte.is_ascii_digit()))?;
    let digits: i128 = if fraction.is_empty() { whole.parse() } else { [whole, fraction].concat().parse() }.ok()?;
    let scaled = digits.checked_mul(unit.into())?.checked_mul(10_i128.checked_pow(exponent.parse().ok()?)?)?;
    (scaled / 10_i128.pow(fraction.len() as u32)).try_into().ok()
}

/// What is left of a text.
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
        (1..=9)
            .contains(&digits.len())
            .then(|| (digits.bytes().fold(0, |value, digit| 10 * value + u32::from(digit - b'0')), digits.len()))
    }

    /// Moves past the next character, if it is one of these.
    fn eat(&mut self, any_of: &[u8]) -> Option<u8> {
        let next = self.0.bytes().next().filter(|next| any_of.contains(next))?;
        self.0 = &self.0[1..];
        Some(next)
    }

    fn word<T: std::str::FromStr>(&mut self) -> Option<T> {
        let mut ahead = *self;
        let value = Some(ahead.take(u8::is_ascii_alphabetic)).filter(|word| !word.is_empty())?.parse().ok()?;
        ahead.take(|next| b"., -/".contains(next));
        *self = ahead;
        Some(value)
    }

    fn month(&mut self) -> Option<u32> {
        self.word().map(|month: Month| month.number_from_month())
    }

    /// Returns whether it reads the same in any order, too.
    fn date(&mut self, order: Order) -> Option<(NaiveDate, bool)> {
        let date = |(year, digits): Digits, month, day| {
            let year = match digits {
                4 => year,
                2 => year + if year < 69 { 2000 } else { 1900 },
                _ => return None,
            };
            NaiveDate::from_ymd_opt(year as i32, month, day)
        };
        self.word::<Weekday>();
        if let Some(month) = self.month() {
            let day = self.digits()?.0;
            self.take(|next| b", -/".contains(next));
            return Some((date(self.digits()?, month, day)?, true));
        }
        let first = self.digits()?;
        if first.1 == 8 && self.0.starts_with(['T', ' ']) {
            return Some((date((first.0 / 10_000, 4), first.0 / 100 % 100, first.0 % 100)?, true));
        }
        let mark = self.eat(b"-/. ")?;
        if let Some(month) = self.month() {
            let last = self.digits()?;
            return Some((if first.1 == 4 { date(first, month, last.0) } else { date(last, month, first.0) }?, true));
        }
        let (second, last) = (self.digits()?, self.eat(&[mark]).and_then(|_| self.digits())?);
        // Not the number of a version, such as 1.2.10.
        let is_date = mark != b' ' && (first.1 == 4 || last.1 == 4 || mark == b'/' || (first.1, second.1) == (2, 2));
        match (order, mark) {
            _ if !is_date || second.1 > 2 => None,
            _ if first.1 == 4 && last.1 <= 2 => Some((date(first, second.0, last.0)?, true)),
            (_, b'.') => Some((date(last, second.0, first.0)?, true)),
            (Order::Dmy, _) => Some((date(last, second.0, first.0)?, false)),
            (Order::Mdy, _) => Some((date(last, first.0, second.0)?, false)),
            (Order::Ymd, b'-') if last.1 <= 2 => Some((date(first, second.0, last.0)?, false)),
            (Order::Ymd, _) => None,
        }
    }

    fn clock(&mut self) -> Option<NaiveTime> {
        let (mut hour, minute, second) = match self.digits()? {
            (all, 6) => (all / 10_000, all / 100 % 100, all % 100),
            (hour, 1..=2) => {
                let mut part =
                    || self.eat(b":").and_then(|_| self.digits()).filter(|part| part.1 == 2).map(|part| part.0);
                (hour, part()?, part().unwrap_or(0))
            }
            _ => return None,
        };
        let (fraction, digits) = if self.eat(b".,").is_some() { self.digits()? } else { (0, 9) };
        self.0 = self.0.trim_start();
        if let Some(half) =
            ["am", "pm"].iter().position(|half| self.0.get(..2).is_some_and(|it| it.eq_ignore_ascii_case(half)))
            && !self.0.starts_with("Ame")
        {
            hour = (1..=12).contains(&hour).then_some(hour % 12 + 12 * half as u32)?;
            self.0 = self.0[2..].trim_start();
        }
        let time = NaiveTime::from_hms_opt(hour, minute, second)?;
        Some(time + TimeDelta::nanoseconds(i64::from(fraction) * (SECOND / 10_i64.pow(digits as u32))))
    }
}

fn spelled(text: &str, order: Order) -> Option<Moment> {
    let mut scanner = Scanner(text);
    let (date, is_in_any_order) = scanner.date(order)?;
    let has_short_year =
        !text.as_bytes()[..text.len() - scanner.0.len()].windows(4).any(|run| run.iter().all(u8::is_ascii_digit));
    if scanner.0.is_empty() {
        return Some(Moment {
            local: date.into(),
            has_clock: false,
            zone: Zone::Unnamed,
            is_in_any_order,
            has_short_year,
        });
    }
    scanner.take(|next| b"Tt ,:_".contains(next));
    let local = date.and_time(scanner.clock()?);
    let zone = if scanner.0.is_empty() { Zone::Unnamed } else { zone(scanner.0)? };
    Some(Moment { local, has_clock: true, zone, is_in_any_order, has_short_year })
}

fn zone(text: &str) -> Option<Zone> {
    /// In hours. Those that mean two things, such as CST and IST, are left out.
    const ABBREVIATIONS: [(&str, i32); 20] = [
        ("Z", 0),
        ("z", 0),
        ("UTC", 0),
        ("GMT", 0),
        ("WET", 0),
        ("WEST", 1),
        ("CET", 1),
        ("CEST", 2),
        ("EET", 2),
        ("EEST", 3),
        ("HKT", 8),
        ("SGT", 8),
        ("JST", 9),
        ("EST", -5),
        ("EDT", -4),
        ("CDT", -5),
        ("MST", -7),
        ("MDT", -6),
        ("PST", -8),
        ("PDT", -7),
    ];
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
            .then(|| Zone::Offset((hours * 3_600 + minutes * 60) as i32 * if sign == b'+' { 1 } else { -1 }));
    }
    match ABBREVIATIONS.iter().find(|(name, _)| *name == text) {
        Some((_, hours)) => Some(Zone::Offset(hours * 3_600)),
        None if text.contains('/') => text.parse().ok().map(Zone::Named),
        None => {
            (matches!(text.len(), 3 | 4) && text.ends_with('T') && text.bytes().all(|byte| byte.is_ascii_uppercase()))
                .then_some(Zone::Unclear)
        }
    }
}

fn is_name(text: &str) -> bool {
    let name = text.trim_matches(['[', ']', ' ']);
    !name.contains(' ') && zone(name).is_some()
}
