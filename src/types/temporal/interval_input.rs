//! Reads an interval in PostgreSQL's form, the SQL standard's, or that of ISO 8601.

use super::interval::{self, DAYS_PER_MONTH, Interval};
use super::tokens::{self, ParseError, ParseResult, Token, whole};
use super::unit::Unit;
use crate::types::time::{DAY, MICROSECOND, SECOND};

/// The first and the last of the fields that a literal names after its text, as in `DAY TO SECOND`. A number with no
/// unit is in the last.
pub(super) type Fields = (Unit, Unit);

pub(super) const ALL_FIELDS: Fields = (Unit::Year, Unit::Second);

pub(super) fn read(text: &str, fields: Fields) -> ParseResult<Interval> {
    let sum = match text.strip_prefix('P') {
        Some(period) => read_iso(period)?,
        None => read_words(&text.to_ascii_lowercase(), fields)?,
    };
    interval::new(sum.months, sum.days, sum.nanoseconds).map_err(|_| ParseError::FieldOutOfRange)
}

/// A number, split into its whole part and its fraction. Both parts have the number's sign.
#[derive(Clone, Copy)]
struct Amount {
    whole: i64,
    fraction: f64,
}

impl Amount {
    fn read(is_negative: bool, digits: &str) -> ParseResult<Self> {
        let (before, after) = digits.split_once('.').unwrap_or((digits, ""));
        tokens::fraction(after)?;
        let count = if before.is_empty() && !after.is_empty() { 0 } else { whole::<i64>(before)? };
        let fraction: f64 = format!("0.{after}").parse().map_err(|_| ParseError::Syntax)?;
        Ok(if is_negative { Self { whole: -count, fraction: -fraction } } else { Self { whole: count, fraction } })
    }
}

/// The parts of an interval, while they are added up.
#[derive(Default)]
struct Sum {
    months: i128,
    days: i128,
    nanoseconds: i128,
    /// A bit for each unit that has been given.
    seen: u32,
}

impl Sum {
    fn claim(&mut self, units: &[Unit]) -> ParseResult<()> {
        let bits = units.iter().fold(0, |bits, &unit| bits | 1 << unit as u32);
        let is_repeated = self.seen & bits != 0;
        self.seen |= bits;
        if is_repeated { Err(ParseError::Syntax) } else { Ok(()) }
    }

    fn add(&mut self, Amount { whole, fraction }: Amount, unit: Unit) -> ParseResult<()> {
        let whole = i128::from(whole);
        match (unit, unit.nanoseconds(), unit.months()) {
            (Unit::Month, ..) => {
                self.months += whole;
                self.add_days(fraction * f64::from(DAYS_PER_MONTH));
            }
            (Unit::Week, ..) => {
                self.days += whole * 7;
                self.add_days(fraction * 7.0);
            }
            (Unit::Day, ..) => {
                self.days += whole;
                self.add_fraction(fraction, DAY);
            }
            (_, Some(size), _) => {
                self.nanoseconds += whole * i128::from(size);
                self.add_fraction(fraction, size);
            }
            (_, _, Some(size @ 12..)) => {
                let of_fraction = (fraction * f64::from(size / 12) * 12.0).round_ties_even();
                self.months += whole * i128::from(size) + of_fraction as i128;
            }
            _ => return Err(ParseError::Syntax),
        }
        Ok(())
    }

    fn add_days(&mut self, days: f64) {
        self.days += days as i128;
        self.add_fraction(days.fract(), DAY);
    }

    /// A fraction of a minute or more is rounded to microseconds, so that 0.3333333333 hours are 20 minutes.
    fn add_fraction(&mut self, fraction: f64, size: i64) {
        let tick = if size > SECOND { MICROSECOND } else { 1 };
        let ticks = fraction * (size / tick) as f64;
        let rounded = if ticks.fract().abs() > 0.5 { ticks.round() } else { ticks.trunc() };
        self.nanoseconds += rounded as i128 * i128::from(tick);
    }
}

/// Parses the form `1 day 2 hours`. The tokens are read backwards, so that each number's unit is known when the number
/// is reached.
fn read_words(text: &str, (first, last): Fields) -> ParseResult<Sum> {
    use Unit::*;
    let tokens = tokens::split(text, |_| true)?;
    let (is_ago, tokens) = tokens.strip_suffix(&[Token::Word("ago")]).map_or((false, &tokens[..]), |rest| (true, rest));
    let (mut sum, mut unit, mut lacks_number) = (Sum::default(), last, false);
    for &token in tokens.iter().rev() {
        let (is_negative, digits) = match token {
            Token::Word("infinity") => return Err(ParseError::Infinite),
            Token::Word(word) => {
                unit = Unit::named(word).filter(|_| !lacks_number).ok_or(ParseError::Syntax)?;
                lacks_number = true;
                continue;
            }
            Token::Signed { is_negative, digits } => (is_negative, digits),
            Token::Number(digits) | Token::Clock(digits) | Token::Compound(digits) => (false, digits),
        };
        let sign = if is_negative { -1 } else { 1 };
        if digits.contains(':') {
            sum.claim(&[Hour, Minute, Second, Millisecond, Microsecond])?;
            // PostgreSQL would drop the fraction of a day that follows the time.
            if sum.nanoseconds != 0 {
                return Err(ParseError::Syntax);
            }
            sum.nanoseconds = sign * tokens::clock(digits, (first, last) == (Minute, Second))?;
            unit = Day;
        } else if let Some((years, months)) = digits.split_once('-') {
            let months @ ..12 = whole::<u32>(months)? else { return Err(ParseError::FieldOutOfRange) };
            sum.claim(&[Month])?;
            sum.months += sign * (i128::from(whole::<i64>(years)?) * 12 + i128::from(months));
            unit = Month;
        } else {
            let amount = Amount::read(is_negative, digits)?;
            sum.claim(&[unit])?;
            if unit == Second && amount.fraction != 0.0 {
                sum.claim(&[Millisecond, Microsecond])?;
            }
            sum.add(amount, unit)?;
            unit = if unit == Hour { Day } else { unit };
        }
        lacks_number = false;
    }
    if is_ago {
        (sum.months, sum.days, sum.nanoseconds) = (-sum.months, -sum.days, -sum.nanoseconds);
    }
    if lacks_number || sum.seen == 0 { Err(ParseError::Syntax) } else { Ok(sum) }
}

/// Reads what follows the `P` of `P1Y2M3DT4H5M6S`, `P0001-02-03T04:05:06` or `P00010203T040506`.
fn read_iso(period: &str) -> ParseResult<Sum> {
    use Unit::*;
    if period.is_empty() {
        return Err(ParseError::Syntax);
    }
    let (date, time) = period.split_once('T').unwrap_or((period, ""));
    let mut sum = Sum::default();
    let halves = [(date, [Year, Month, Day], '-', 8), (time, [Hour, Minute, Second], ':', 6)];
    for (text, units, joint, packed_length) in halves {
        if text.ends_with(|last: char| last.is_ascii_uppercase()) {
            for part in text.split_inclusive(|next: char| next.is_ascii_uppercase()) {
                let (number, letter) = part.split_at(part.len() - 1);
                let unit = match (letter, units[0]) {
                    ("M", _) => units[1],
                    ("Y", Year) | ("H", Hour) => units[0],
                    ("D", Year) | ("S", Hour) => units[2],
                    ("W", Year) => Week,
                    _ => return Err(ParseError::Syntax),
                };
                sum.add(Amount::read(number.starts_with('-'), number.strip_prefix('-').unwrap_or(number))?, unit)?;
            }
        } else if text.bytes().take_while(u8::is_ascii_digit).count() == packed_length {
            let packed: i64 = whole(text)?;
            for (count, unit) in [packed / 10_000, packed / 100 % 100, packed % 100].into_iter().zip(units) {
                sum.add(Amount { whole: count, fraction: 0.0 }, unit)?;
            }
        } else if !text.is_empty() {
            for (number, unit) in text.splitn(3, joint).zip(units) {
                sum.add(Amount::read(false, number)?, unit)?;
            }
        }
    }
    Ok(sum)
}
