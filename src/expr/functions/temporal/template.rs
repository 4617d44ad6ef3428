//! The templates of `to_char`, `to_date` and `to_timestamp`, such as `YYYY-MM-DD HH24:MI`.

use crate::types::array::is_space;

/// What a pattern of a template stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Field {
    Era {
        has_dots: bool,
    },
    Meridiem {
        has_dots: bool,
    },
    Century,
    /// This many of the year's last digits. Four means all of them.
    Year(u8),
    YearWithComma,
    IsoYear(u8),
    Quarter,
    Month,
    MonthName {
        is_short: bool,
    },
    RomanMonth,
    WeekOfYear,
    WeekOfMonth,
    IsoWeek,
    DayOfYear,
    IsoDayOfYear,
    Day,
    DayOfWeek,
    IsoDayOfWeek,
    DayName {
        is_short: bool,
    },
    Julian,
    Hour12,
    Hour24,
    Minute,
    Second,
    SecondOfDay,
    Millisecond,
    Microsecond,
    /// So many digits of a second.
    Fraction(u8),
    ZoneName,
    ZoneHour,
    ZoneMinute,
    Offset,
    /// `FX`, which makes reading strict about blanks and separators.
    Exact,
}

/// The spellings of the fields. A longer one comes before any that is its prefix. Each can also be written in lower
/// case.
const PATTERNS: &[(&str, Field)] = &[
    ("A.D.", Field::Era { has_dots: true }),
    ("A.M.", Field::Meridiem { has_dots: true }),
    ("AD", Field::Era { has_dots: false }),
    ("AM", Field::Meridiem { has_dots: false }),
    ("B.C.", Field::Era { has_dots: true }),
    ("BC", Field::Era { has_dots: false }),
    ("CC", Field::Century),
    ("DAY", Field::DayName { is_short: false }),
    ("DDD", Field::DayOfYear),
    ("DD", Field::Day),
    ("DY", Field::DayName { is_short: true }),
    ("Day", Field::DayName { is_short: false }),
    ("Dy", Field::DayName { is_short: true }),
    ("D", Field::DayOfWeek),
    ("FF1", Field::Fraction(1)),
    ("FF2", Field::Fraction(2)),
    ("FF3", Field::Fraction(3)),
    ("FF4", Field::Fraction(4)),
    ("FF5", Field::Fraction(5)),
    ("FF6", Field::Fraction(6)),
    ("FX", Field::Exact),
    ("HH24", Field::Hour24),
    ("HH12", Field::Hour12),
    ("HH", Field::Hour12),
    ("IDDD", Field::IsoDayOfYear),
    ("ID", Field::IsoDayOfWeek),
    ("IW", Field::IsoWeek),
    ("IYYY", Field::IsoYear(4)),
    ("IYY", Field::IsoYear(3)),
    ("IY", Field::IsoYear(2)),
    ("I", Field::IsoYear(1)),
    ("J", Field::Julian),
    ("MI", Field::Minute),
    ("MM", Field::Month),
    ("MONTH", Field::MonthName { is_short: false }),
    ("MON", Field::MonthName { is_short: true }),
    ("MS", Field::Millisecond),
    ("Month", Field::MonthName { is_short: false }),
    ("Mon", Field::MonthName { is_short: true }),
    ("OF", Field::Offset),
    ("P.M.", Field::Meridiem { has_dots: true }),
    ("PM", Field::Meridiem { has_dots: false }),
    ("Q", Field::Quarter),
    ("RM", Field::RomanMonth),
    ("SSSSS", Field::SecondOfDay),
    ("SSSS", Field::SecondOfDay),
    ("SS", Field::Second),
    ("TZH", Field::ZoneHour),
    ("TZM", Field::ZoneMinute),
    ("TZ", Field::ZoneName),
    ("US", Field::Microsecond),
    ("WW", Field::WeekOfYear),
    ("W", Field::WeekOfMonth),
    ("Y,YYY", Field::YearWithComma),
    ("YYYY", Field::Year(4)),
    ("YYY", Field::Year(3)),
    ("YY", Field::Year(2)),
    ("Y", Field::Year(1)),
];

pub(super) const ROMAN_MONTHS: [&str; 12] = ["I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X", "XI", "XII"];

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

pub(super) fn parse(mut rest: &str) -> Vec<Item<'_>> {
    let mut items = Vec::new();
    while !rest.is_empty() {
        let prefix = take_any(&mut rest, &["FM", "fm", "TM", "tm"]);
        let is_spelled = |name: &str| {
            let start = rest.as_bytes().get(..name.len()).unwrap_or_default();
            start == name.as_bytes() || start.iter().copied().eq(name.bytes().map(|byte| byte.to_ascii_lowercase()))
        };
        if let Some(&(name, field)) = PATTERNS.iter().find(|(name, _)| is_spelled(name)) {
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
            next => items
                .extend(next.map(|next| if is_separator(next) { Item::Separator(next) } else { Item::Literal(next) })),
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
