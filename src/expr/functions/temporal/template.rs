//! The formats of `to_char`, `to_date` and `to_timestamp`: PostgreSQL's templates, such as `YYYY-MM-DD HH24:MI`, and
//! strftime's, such as `%Y-%m-%d`.

use std::fmt::Write;
use std::sync::LazyLock;

use chrono::format::{Parsed, StrftimeItems};
use chrono::{FixedOffset, Month, NaiveTime, TimeDelta};

use crate::error::{Code, Error, Result, abbreviate};
use crate::types::array::is_space;
use crate::types::temporal::{Moment, Zone};
use crate::types::time::SECOND;

/// The format that `to_char`, `to_date` or `to_timestamp` is given. It is strftime's if it has a `%`.
pub(super) enum Format<'a> {
    Template(Vec<Item<'a>>),
    Strftime(Strftime<'a>),
}

impl<'a> Format<'a> {
    pub fn new(text: &'a str) -> Result<Self> {
        Ok(if text.contains('%') { Self::Strftime(Strftime::new(text)?) } else { Self::Template(parse(text)) })
    }
}

/// What a pattern of a template stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Field {
    Era,
    Meridiem,
    Century,
    /// As many of the year's last digits as the pattern has letters. Four means all of them.
    Year,
    YearWithComma,
    IsoYear,
    Quarter,
    Month,
    MonthName,
    RomanMonth,
    WeekOfYear,
    WeekOfMonth,
    IsoWeek,
    DayOfYear,
    IsoDayOfYear,
    Day,
    DayOfWeek,
    IsoDayOfWeek,
    DayName,
    Julian,
    Hour12,
    Hour24,
    Minute,
    Second,
    SecondOfDay,
    Millisecond,
    Microsecond,
    /// From one to six digits of a second.
    Fraction,
    ZoneHour,
    ZoneMinute,
    ZoneName,
    Offset,
    /// `FX`, which makes reading strict about blanks and separators.
    Exact,
}

/// The spellings of each field. A spelling can also be written in lower case.
const SPELLINGS: &[(Field, &[&str])] = &[
    (Field::Era, &["AD", "BC", "A.D.", "B.C."]),
    (Field::Meridiem, &["AM", "PM", "A.M.", "P.M."]),
    (Field::Century, &["CC"]),
    (Field::Year, &["Y", "YY", "YYY", "YYYY"]),
    (Field::YearWithComma, &["Y,YYY"]),
    (Field::IsoYear, &["I", "IY", "IYY", "IYYY"]),
    (Field::Quarter, &["Q"]),
    (Field::Month, &["MM"]),
    (Field::MonthName, &["MON", "Mon", "MONTH", "Month"]),
    (Field::RomanMonth, &["RM"]),
    (Field::WeekOfYear, &["WW"]),
    (Field::WeekOfMonth, &["W"]),
    (Field::IsoWeek, &["IW"]),
    (Field::DayOfYear, &["DDD"]),
    (Field::IsoDayOfYear, &["IDDD"]),
    (Field::Day, &["DD"]),
    (Field::DayOfWeek, &["D"]),
    (Field::IsoDayOfWeek, &["ID"]),
    (Field::DayName, &["DY", "Dy", "DAY", "Day"]),
    (Field::Julian, &["J"]),
    (Field::Hour12, &["HH", "HH12"]),
    (Field::Hour24, &["HH24"]),
    (Field::Minute, &["MI"]),
    (Field::Second, &["SS"]),
    (Field::SecondOfDay, &["SSSS", "SSSSS"]),
    (Field::Millisecond, &["MS"]),
    (Field::Microsecond, &["US"]),
    (Field::Fraction, &["FF1", "FF2", "FF3", "FF4", "FF5", "FF6"]),
    (Field::ZoneHour, &["TZH"]),
    (Field::ZoneMinute, &["TZM"]),
    (Field::ZoneName, &["TZ"]),
    (Field::Offset, &["OF"]),
    (Field::Exact, &["FX"]),
];

static MONTH_NAMES: LazyLock<Vec<&str>> =
    LazyLock::new(|| (1..=12).flat_map(Month::try_from).map(|month| month.name()).collect());
const WEEKDAY_NAMES: [&str; 7] = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

/// A field with its modifiers.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pattern<'a> {
    pub field: Field,
    /// The field as it is written, which decides the letter case of a name.
    pub spelling: &'a str,
    /// `FM` or `TM`, or nothing.
    pub prefix: &'a str,
    /// `TH` or `th` for an ordinal number, or nothing.
    pub suffix: &'a str,
}

impl Pattern<'_> {
    /// Whether `FM` turns off the zeros and blanks that fill a field.
    pub fn is_compact(&self) -> bool {
        self.prefix.eq_ignore_ascii_case("FM")
    }

    /// How many digits a number has if nothing delimits it.
    pub fn digits(&self) -> usize {
        match self.field {
            Field::IsoDayOfWeek => 1,
            Field::Hour12 | Field::Hour24 | Field::ZoneHour | Field::ZoneMinute => 2,
            Field::YearWithComma | Field::IsoDayOfYear | Field::Millisecond => 3,
            Field::Microsecond => 6,
            Field::Fraction => usize::from(self.spelling.as_bytes()[2] - b'0'),
            _ => self.spelling.len(),
        }
    }

    /// The words that the field chooses from, in the calendar's order. A number has none.
    pub fn names(&self) -> &'static [&'static str] {
        match (self.field, self.spelling.contains('.')) {
            (Field::Era, false) => &["AD", "BC"],
            (Field::Era, true) => &["A.D.", "B.C."],
            (Field::Meridiem, false) => &["AM", "PM"],
            (Field::Meridiem, true) => &["A.M.", "P.M."],
            (Field::MonthName, _) => MONTH_NAMES.as_slice(),
            (Field::DayName, _) => &WEEKDAY_NAMES,
            (Field::RomanMonth, _) => &["I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X", "XI", "XII"],
            _ => &[],
        }
    }

    /// Whether a name is cut to three letters, as by `Mon` and `Dy`.
    pub fn is_short(&self) -> bool {
        matches!((self.field, self.spelling.len()), (Field::MonthName, 3) | (Field::DayName, 2))
    }
}

/// One element of a parsed template.
#[derive(Clone, Copy, Debug)]
pub(super) enum Item<'a> {
    Pattern(Pattern<'a>),
    /// A blank or a mark of punctuation, outside quotes.
    Separator(char),
    Literal(char),
}

pub(super) fn is_separator(next: char) -> bool {
    next.is_ascii_punctuation() || is_space(next)
}

fn parse(mut rest: &str) -> Vec<Item<'_>> {
    let mut items = Vec::new();
    while !rest.is_empty() {
        let prefix = take_any(&mut rest, &["FM", "fm", "TM", "tm"]);
        let is_spelled = |name: &str| {
            let start = rest.as_bytes().get(..name.len()).unwrap_or_default();
            start == name.as_bytes() || start.iter().copied().eq(name.bytes().map(|byte| byte.to_ascii_lowercase()))
        };
        let spellings = SPELLINGS.iter().flat_map(|&(field, names)| names.iter().map(move |name| (field, name)));
        if let Some((field, name)) = spellings.filter(|(_, name)| is_spelled(name)).max_by_key(|(_, name)| name.len()) {
            let spelling;
            (spelling, rest) = rest.split_at(name.len());
            // PostgreSQL takes `SP`, and does nothing for it.
            let suffix = take_any(&mut rest, &["TH", "th", "SP"]).trim_start_matches("SP");
            items.push(Item::Pattern(Pattern { field, spelling, prefix, suffix }));
            continue;
        }
        let mut characters = rest.chars();
        match characters.next() {
            Some('"') => {
                while let Some(next) = characters.next().filter(|&next| next != '"') {
                    items.push(Item::Literal(if next == '\\' { characters.next().unwrap_or(next) } else { next }));
                }
            }
            Some('\\') if characters.as_str().starts_with('"') => items.extend(characters.next().map(Item::Separator)),
            Some(next) if is_separator(next) => items.push(Item::Separator(next)),
            next => items.extend(next.map(Item::Literal)),
        }
        rest = characters.as_str();
    }
    items
}

/// Takes the first of `words` that `rest` begins with, if any.
fn take_any<'a>(rest: &mut &'a str, words: &[&str]) -> &'a str {
    let taken;
    (taken, *rest) = rest.split_at(words.iter().find(|word| rest.starts_with(**word)).map_or(0, |word| word.len()));
    taken
}

/// A parsed strftime format, which can write and read times.
pub(super) struct Strftime<'a> {
    text: &'a str,
    items: Vec<chrono::format::Item<'a>>,
}

impl<'a> Strftime<'a> {
    fn new(text: &'a str) -> Result<Self> {
        Ok(Self { text, items: StrftimeItems::new(text).parse().map_err(|_| unusable(text))? })
    }

    /// Writes a local time. For a `TIMESTAMPTZ`, `offset` is in nanoseconds east of UTC.
    pub fn write(&self, local: Moment, offset: Option<i64>) -> Result<String> {
        let ((date, time), mut text) = (local.civil()?, String::new());
        let (local, items) = (date.and_time(NaiveTime::MIN + TimeDelta::nanoseconds(time)), self.items.iter());
        let offset = offset.and_then(|offset| FixedOffset::east_opt((offset / SECOND) as i32));
        let written = match offset.and_then(|offset| local.and_local_timezone(offset).single()) {
            Some(instant) => write!(text, "{}", instant.format_with_items(items)),
            None => write!(text, "{}", local.format_with_items(items)),
        };
        written.map(|()| text).map_err(|_| unusable(self.text))
    }

    /// Returns the local time that `text` gives, and the instant, which is in `zone` unless the text says otherwise.
    pub fn read(&self, text: &str, zone: &Zone) -> Result<(Moment, Moment)> {
        let mismatch = |error| {
            let (text, format) = (abbreviate(text), abbreviate(self.text));
            Code::InvalidDatetimeFormat.error(format!("\"{text}\" does not fit the format \"{format}\": {error}"))
        };
        let mut parsed = Parsed::new();
        chrono::format::parse(&mut parsed, text, self.items.iter()).map_err(mismatch)?;
        let offset = parsed.offset().or(parsed.timestamp().map(|_| 0));
        let local = match parsed.hour_mod_12().is_some() || parsed.timestamp().is_some() {
            true => parsed.to_naive_datetime_with_offset(offset.unwrap_or(0)),
            false => parsed.to_naive_date().map(|date| date.and_time(NaiveTime::MIN)),
        };
        let local = local.map_err(mismatch)?;
        let local = Moment::new(local.date(), (local.time() - NaiveTime::MIN).num_nanoseconds().unwrap_or(0));
        let name = text.rsplit(' ').next().filter(|_| self.text.trim_end().ends_with("%Z"));
        Ok(match (offset, name) {
            (Some(offset), _) => (local, local.plus(-i64::from(offset) * SECOND)),
            (None, Some(name)) => (local, Zone::of_argument(name)?.instant(local)),
            // The library skips the name of a zone.
            (None, None) if self.text.contains("%Z") => return Err(unusable(self.text)),
            (None, None) => (local, zone.instant(local)),
        })
    }
}

fn unusable(format: &str) -> Error {
    Code::InvalidDatetimeFormat
        .error(format!("the format \"{}\" cannot be used for this value", abbreviate(format)))
        .with_hint("A format with % in it is strftime's, as in '%Y-%m-%d'. One without is PostgreSQL's: 'YYYY-MM-DD'.")
}
