//! Reads the fields of a template from a text, with PostgreSQL's leniency about blanks and separators.

use super::template::{Field, Item, Pattern, ROMAN_MONTHS, is_separator};
use crate::error::{Code, Error, Result, abbreviate};
use crate::types::array::is_space;
use crate::types::temporal::{MONTH_NAMES, WEEKDAY_NAMES};

/// The numbers that a text gives. As in PostgreSQL, 0 also stands for a field that it does not give.
#[derive(Default)]
pub(super) struct Scanned {
    pub is_bc: i64,
    pub century: i64,
    pub year: i64,
    pub year_digits: u8,
    pub month: i64,
    pub week_of_year: i64,
    pub week_of_month: i64,
    pub day_of_year: i64,
    pub day: i64,
    /// The day of the week, from 1 for Sunday.
    pub weekday: i64,
    pub julian: i64,
    pub is_pm: i64,
    pub has_12_hours: bool,
    pub hour: i64,
    pub minute: i64,
    pub second: i64,
    pub second_of_day: i64,
    pub millisecond: i64,
    pub microsecond: i64,
    /// How many digits of a second are kept.
    pub precision: Option<u8>,
    /// 1 or -1, if there is an offset.
    pub zone_sign: i64,
    pub zone_hour: i64,
    pub zone_minute: i64,
    /// Whether the date is an ISO 8601 week date, once a field has settled that.
    pub is_iso: Option<bool>,
}

pub(super) fn scan(text: &str, items: &[Item<'_>]) -> Result<Scanned> {
    let mut scanner = Scanner { text, rest: text, is_exact: false, surplus: 0, found: Scanned::default() };
    for (index, item) in items.iter().enumerate() {
        if scanner.rest.is_empty() {
            break;
        }
        match *item {
            Item::Pattern(Pattern { field: Field::Exact, .. }) => scanner.is_exact = true,
            Item::Pattern(pattern) => {
                scanner.skip_surplus_blanks();
                scanner.field(&pattern, is_delimited(&pattern, items.get(index + 1)))?;
                scanner.surplus = 0;
                scanner.skip_surplus_blanks();
            }
            _ => {
                if index == 0 {
                    scanner.skip_surplus_blanks();
                }
                scanner.filler(matches!(item, Item::Separator(_)));
            }
        }
    }
    Ok(scanner.found)
}

/// Whether a number ends where its digits do. If another number follows at once, it has a fixed width.
fn is_delimited(pattern: &Pattern<'_>, next: Option<&Item<'_>>) -> bool {
    use Field::*;
    let next_is_no_digit = match next {
        Some(Item::Pattern(next)) => matches!(
            next.field,
            Era { .. }
                | Meridiem { .. }
                | MonthName { .. }
                | DayName { .. }
                | RomanMonth
                | ZoneName
                | ZoneHour
                | Offset
                | Exact
        ),
        Some(Item::Literal(next)) => !next.is_ascii_digit(),
        _ => true,
    };
    next_is_no_digit || pattern.is_compact() || !pattern.suffix.is_empty()
}

/// The state of reading a text by a template.
struct Scanner<'a> {
    text: &'a str,
    rest: &'a str,
    is_exact: bool,
    /// How many more characters have been skipped since the last field than the template has asked for.
    surplus: i64,
    found: Scanned,
}

impl Scanner<'_> {
    fn skip_character(&mut self) {
        let mut characters = self.rest.chars();
        characters.next();
        self.rest = characters.as_str();
    }

    fn skip_surplus_blanks(&mut self) {
        while !self.is_exact && self.rest.starts_with(is_space) {
            self.skip_character();
            self.surplus += 1;
        }
    }

    /// A separator of the template matches any separator, or none. Another character matches any.
    fn filler(&mut self, wants_separator: bool) {
        let is_absent = if wants_separator { !self.rest.starts_with(is_separator) } else { self.surplus > 0 };
        if is_absent && !self.is_exact { self.surplus -= 1 } else { self.skip_character() }
    }

    fn invalid(&self, pattern: &Pattern<'_>) -> Error {
        let message = format!("invalid value \"{}\" for \"{}\"", abbreviate(self.rest), pattern.spelling);
        Code::InvalidDatetimeFormat.error(message)
    }

    /// Reads a number, and returns it with the number of characters that it took, including blanks. If `width` is
    /// given, the number has exactly that many.
    fn number(&mut self, pattern: &Pattern<'_>, width: Option<usize>) -> Result<(i64, usize)> {
        let start = self.rest.trim_start_matches(is_space);
        let sign = usize::from(start.starts_with(['+', '-']));
        let length = sign + start.bytes().skip(sign).take_while(u8::is_ascii_digit).count();
        if length == sign || width.is_some_and(|width| length < width || width == sign) {
            return Err(self.invalid(pattern));
        }
        let (digits, rest) = start.split_at(width.unwrap_or(length));
        let too_large = || format!("value for \"{}\" in source string is out of range", pattern.spelling);
        let value: i32 = digits.parse().map_err(|_| Code::DatetimeOutOfRange.error(too_large()))?;
        let taken = self.rest.len() - rest.len();
        self.rest = rest;
        Ok((value.into(), taken))
    }

    /// Reads the longest of `names` that comes next, and returns its index. Only the first `letters` letters of each
    /// name count.
    fn name(&mut self, pattern: &Pattern<'_>, names: &[&str], letters: usize) -> Result<i64> {
        let names = (0..).zip(names.iter().map(|name| name.get(..letters).unwrap_or(name)));
        let comes_next = |name: &str| self.rest.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name));
        let found = names.filter(|(_, name)| comes_next(name)).max_by_key(|(_, name)| name.len());
        let (index, name) = found.ok_or_else(|| self.invalid(pattern))?;
        self.rest = &self.rest[name.len()..];
        Ok(index)
    }

    fn field(&mut self, pattern: &Pattern<'_>, is_delimited: bool) -> Result<()> {
        self.note_calendar(pattern.field)?;
        let value = self.value(pattern, is_delimited)?;
        let found = &mut self.found;
        match pattern.field {
            Field::Meridiem { .. } | Field::Hour12 => found.has_12_hours = true,
            Field::Year(digits) | Field::IsoYear(digits) => found.year_digits = digits,
            Field::YearWithComma => found.year_digits = 4,
            Field::Fraction(digits) => found.precision = Some(digits),
            Field::ZoneMinute if found.zone_sign == 0 => found.zone_sign = 1,
            _ => {}
        }
        let place = match pattern.field {
            Field::Era { .. } => &mut found.is_bc,
            Field::Meridiem { .. } => &mut found.is_pm,
            Field::Century => &mut found.century,
            Field::Year(_) | Field::IsoYear(_) | Field::YearWithComma => &mut found.year,
            Field::Month | Field::MonthName { .. } | Field::RomanMonth => &mut found.month,
            Field::WeekOfYear | Field::IsoWeek => &mut found.week_of_year,
            Field::WeekOfMonth => &mut found.week_of_month,
            Field::DayOfYear | Field::IsoDayOfYear => &mut found.day_of_year,
            Field::Day => &mut found.day,
            Field::DayOfWeek | Field::IsoDayOfWeek | Field::DayName { .. } => &mut found.weekday,
            Field::Julian => &mut found.julian,
            Field::Hour12 | Field::Hour24 => &mut found.hour,
            Field::Minute => &mut found.minute,
            Field::Second => &mut found.second,
            Field::SecondOfDay => &mut found.second_of_day,
            Field::Millisecond => &mut found.millisecond,
            Field::Microsecond | Field::Fraction(_) => &mut found.microsecond,
            Field::ZoneHour => &mut found.zone_hour,
            Field::ZoneMinute => &mut found.zone_minute,
            Field::Quarter | Field::ZoneName | Field::Offset | Field::Exact => return Ok(()),
        };
        if ![0, value].contains(&std::mem::replace(place, value)) {
            let message = format!("conflicting values for \"{}\" field in formatting string", pattern.spelling);
            return Err(Code::InvalidDatetimeFormat.error(message));
        }
        Ok(())
    }

    fn note_calendar(&mut self, field: Field) -> Result<()> {
        use Field::*;
        let is_iso = match field {
            IsoYear(_) | IsoWeek | IsoDayOfYear | IsoDayOfWeek => true,
            Year(_) | YearWithComma | Month | MonthName { .. } | RomanMonth => false,
            WeekOfYear | WeekOfMonth | DayOfYear | Day | DayOfWeek => false,
            _ => return Ok(()),
        };
        match self.found.is_iso.replace(is_iso) == Some(!is_iso) {
            true => Err(Code::InvalidDatetimeFormat
                .error("invalid combination of date conventions")
                .with_hint("Do not mix Gregorian and ISO week date conventions in a formatting template.")),
            false => Ok(()),
        }
    }

    fn value(&mut self, pattern: &Pattern<'_>, is_delimited: bool) -> Result<i64> {
        let letters = |is_short| if is_short { 3 } else { usize::MAX };
        let width = match pattern.field {
            Field::Era { has_dots: false } => return self.name(pattern, &["AD", "BC"], 2),
            Field::Era { has_dots: true } => return self.name(pattern, &["A.D.", "B.C."], 4),
            Field::Meridiem { has_dots: false } => return self.name(pattern, &["AM", "PM"], 2),
            Field::Meridiem { has_dots: true } => return self.name(pattern, &["A.M.", "P.M."], 4),
            Field::MonthName { is_short } => return Ok(self.name(pattern, &MONTH_NAMES, letters(is_short))? + 1),
            Field::DayName { is_short } => return Ok(self.name(pattern, &WEEKDAY_NAMES, letters(is_short))? + 1),
            Field::RomanMonth => return Ok(self.name(pattern, &ROMAN_MONTHS, 4)? + 1),
            Field::ZoneName | Field::Offset => {
                let message = format!("formatting field \"{}\" is only supported in to_char", pattern.spelling);
                return Err(Code::Unsupported.error(message).with_hint("Use TZH and TZM."));
            }
            Field::ZoneHour => {
                // A separator of the template may have taken the minus sign.
                let took_minus = self.surplus > 0 && self.text[..self.text.len() - self.rest.len()].ends_with('-');
                let sign = self.rest.chars().next().filter(|next| "+- ".contains(*next));
                self.found.zone_sign = if sign.map_or(took_minus, |sign| sign == '-') { -1 } else { 1 };
                self.rest = &self.rest[usize::from(sign.is_some())..];
                2
            }
            Field::YearWithComma => 3,
            Field::Hour12 | Field::Hour24 | Field::ZoneMinute => 2,
            Field::Millisecond | Field::IsoDayOfYear => 3,
            Field::Microsecond => 6,
            Field::Fraction(digits) => digits.into(),
            Field::IsoDayOfWeek => 1,
            _ => pattern.spelling.len(),
        };
        let (value, length) = match pattern.field {
            Field::YearWithComma => {
                let thousands = self.number(pattern, None)?.0;
                self.rest = self.rest.strip_prefix(',').ok_or_else(|| self.invalid(pattern))?;
                (thousands * 1_000 + self.number(pattern, Some(width))?.0, 4)
            }
            _ => self.number(pattern, (!is_delimited).then_some(width))?,
        };
        if !matches!(pattern.field, Field::ZoneHour | Field::ZoneMinute) {
            pattern.suffix.chars().for_each(|_| self.skip_character());
        }
        let as_fraction = |digits: usize| value * 10_i64.pow(digits.saturating_sub(length) as u32);
        Ok(match pattern.field {
            Field::Millisecond => as_fraction(3),
            Field::Microsecond | Field::Fraction(_) => as_fraction(6),
            Field::IsoDayOfWeek => {
                if value < 7 {
                    value + 1
                } else {
                    1
                }
            }
            // A short year is the one that is nearest to 2020.
            Field::Year(..4) | Field::IsoYear(..4) if length < 4 => match value {
                ..70 | 100..520 => value + 2_000,
                70..100 => value + 1_900,
                _ => value + 1_000,
            },
            _ => value,
        })
    }
}
