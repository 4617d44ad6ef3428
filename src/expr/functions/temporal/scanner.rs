//! Reads the fields of a template from a text, with PostgreSQL's leniency about blanks and separators.

use std::ops::Index;

use super::template::{Field, Item, Pattern, is_separator};
use crate::error::{Code, Error, Result, abbreviate};
use crate::types::array::is_space;

/// What a text gives for the fields of a template.
///
/// Indexing it by a field returns that field's number. As in PostgreSQL, 0 also stands for a field that is not given.
/// Fields that mean the same share one number, such as a month and its name. BC and PM are 1, and so is Sunday.
#[derive(Default)]
pub(super) struct Scanned {
    /// The fields after `ZoneMinute` have no number.
    numbers: [i64; Field::ZoneMinute as usize + 1],
    pub year_digits: usize,
    pub has_12_hours: bool,
    /// How many digits of a second are kept.
    pub precision: Option<usize>,
    /// 1 or -1, if there is an offset.
    pub zone_sign: i64,
    /// Whether the date is an ISO 8601 week date, once a field has settled that.
    pub is_iso: Option<bool>,
}

impl Index<Field> for Scanned {
    type Output = i64;

    fn index(&self, field: Field) -> &i64 {
        &self.numbers[slot(field)]
    }
}

/// Where the number of a field is in [`Scanned`].
fn slot(field: Field) -> usize {
    (match field {
        Field::IsoYear | Field::YearWithComma => Field::Year,
        Field::MonthName | Field::RomanMonth => Field::Month,
        Field::IsoWeek => Field::WeekOfYear,
        Field::IsoDayOfYear => Field::DayOfYear,
        Field::IsoDayOfWeek | Field::DayName => Field::DayOfWeek,
        Field::Hour12 => Field::Hour24,
        Field::Fraction => Field::Microsecond,
        other => other,
    }) as usize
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
        Some(Item::Pattern(next)) if !next.names().is_empty() => true,
        Some(Item::Pattern(next)) => matches!(next.field, ZoneName | ZoneHour | Offset | Exact),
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
        self.rest = &self.rest[self.rest.ceil_char_boundary(1)..];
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

    /// Reads the longest of the field's names that comes next, and returns its index.
    fn name(&mut self, pattern: &Pattern<'_>) -> Result<i64> {
        let names = (0..).zip(pattern.names().iter().map(|&name| if pattern.is_short() { &name[..3] } else { name }));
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
            Field::Meridiem | Field::Hour12 => found.has_12_hours = true,
            Field::Year | Field::IsoYear | Field::YearWithComma => found.year_digits = pattern.digits(),
            Field::Fraction => found.precision = Some(pattern.digits()),
            Field::ZoneMinute if found.zone_sign == 0 => found.zone_sign = 1,
            Field::Quarter | Field::Exact => return Ok(()),
            _ => {}
        }
        if ![0, value].contains(&std::mem::replace(&mut found.numbers[slot(pattern.field)], value)) {
            let message = format!("conflicting values for \"{}\" field in formatting string", pattern.spelling);
            return Err(Code::InvalidDatetimeFormat.error(message));
        }
        Ok(())
    }

    fn note_calendar(&mut self, field: Field) -> Result<()> {
        use Field::*;
        let is_iso = match field {
            IsoYear | IsoWeek | IsoDayOfYear | IsoDayOfWeek => true,
            Year | YearWithComma | Month | MonthName | RomanMonth => false,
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
        match pattern.field {
            Field::Era | Field::Meridiem => return self.name(pattern),
            Field::MonthName | Field::DayName | Field::RomanMonth => return Ok(self.name(pattern)? + 1),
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
            }
            _ => {}
        }
        let (value, length) = match pattern.field {
            Field::YearWithComma => {
                let thousands = self.number(pattern, None)?.0;
                self.rest = self.rest.strip_prefix(',').ok_or_else(|| self.invalid(pattern))?;
                (thousands * 1_000 + self.number(pattern, Some(pattern.digits()))?.0, 4)
            }
            _ => self.number(pattern, (!is_delimited).then_some(pattern.digits()))?,
        };
        if !matches!(pattern.field, Field::ZoneHour | Field::ZoneMinute) {
            pattern.suffix.chars().for_each(|_| self.skip_character());
        }
        let as_fraction = |digits: usize| value * 10_i64.pow(digits.saturating_sub(length) as u32);
        Ok(match pattern.field {
            Field::Millisecond => as_fraction(3),
            Field::Microsecond | Field::Fraction => as_fraction(6),
            Field::IsoDayOfWeek if value < 7 => value + 1,
            Field::IsoDayOfWeek => 1,
            // A short year is the one that is nearest to 2020.
            Field::Year | Field::IsoYear if pattern.digits() < 4 && length < 4 => match value {
                ..70 | 100..520 => value + 2_000,
                70..100 => value + 1_900,
                _ => value + 1_000,
            },
            _ => value,
        })
    }
}
