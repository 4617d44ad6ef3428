//! Reads a date, a time or a timestamp in any of the forms that PostgreSQL takes with `DateStyle` MDY.

use chrono::{Datelike, Month, NaiveDate, Weekday};

use super::moment::{HOUR, JULIAN_DAY_OF_1970, MINUTE, Moment};
use super::tokens::{self, ParseError, ParseResult, Token, whole};
use super::zone::Zone;
use crate::types::time::{DAY, SECOND};

/// The date, time and zone in a text. The caller uses the parts that its type needs.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct ParsedDateTime {
    pub date: NaiveDate,
    /// The nanoseconds since midnight, up to a whole day.
    pub time: Option<i64>,
    pub zone: Option<ParsedZone>,
}

/// The zone that a text names.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum ParsedZone {
    /// Nanoseconds east of UTC.
    Offset(i64),
    Named(Zone),
}

/// The parts that have been read so far. Each may be given only once.
#[derive(Default)]
struct Parts {
    year: Option<i32>,
    month: Option<u32>,
    day: Option<u32>,
    day_of_year: Option<u32>,
    time: Option<i128>,
    zone: Option<ParsedZone>,
    is_bc: Option<bool>,
    is_pm: Option<bool>,
    weekday: Option<()>,
    has_short_year: bool,
    has_month_name: bool,
    /// Whether the date is already complete, as after a Julian day, so that its year needs no century or era.
    is_complete: bool,
}

/// Parses `text`. Unless `needs_date` is set, it may have a time alone.
pub(super) fn read(text: &str, needs_date: bool) -> ParseResult<ParsedDateTime> {
    let text = text.to_ascii_lowercase();
    let is_keyword = |word: &str| {
        matches!(word, "t" | "j" | "jd" | "julian" | "am" | "pm" | "ad" | "bc" | "at" | "on")
            || month_named(word).is_some()
            || is_weekday(word)
    };
    let (tokens, mut parts) = (tokens::split(&text, is_keyword)?, Parts::default());
    match tokens[..] {
        [Token::Word("epoch")] if needs_date => {
            return Ok(ParsedDateTime { date: NaiveDate::default(), time: None, zone: Some(ParsedZone::Offset(0)) });
        }
        [Token::Compound(_), Token::Clock(_) | Token::Word("t"), ..] => {}
        _ if !needs_date => parts.set_date(NaiveDate::default())?,
        _ => {}
    }
    let mut tokens = tokens.into_iter();
    while let Some(token) = tokens.next() {
        match token {
            Token::Word("t") if parts.has_date() => match tokens.next() {
                Some(Token::Number(digits)) => parts.packed(digits)?,
                Some(time @ (Token::Clock(_) | Token::Compound(_))) => parts.take(time)?,
                _ => return Err(ParseError::Syntax),
            },
            Token::Word("j" | "jd" | "julian") => {
                let Some(Token::Number(digits)) = tokens.next() else { return Err(ParseError::Syntax) };
                let day = Moment::of_day(i64::from(whole::<i32>(digits)?) - JULIAN_DAY_OF_1970);
                parts.set_date(day.civil().map_err(|_| ParseError::FieldOutOfRange)?.0)?;
            }
            _ => parts.take(token)?,
        }
    }
    let (date, time) = (parts.date()?, parts.time_of_day()?);
    // A zone whose offset changes over the year cannot be applied to a time that has no date.
    let lacks_date = parts.is_complete && matches!(&parts.zone, Some(ParsedZone::Named(zone)) if !zone.is_fixed());
    let is_valid = needs_date || time.is_some() && !lacks_date;
    if is_valid { Ok(ParsedDateTime { date, time, zone: parts.zone }) } else { Err(ParseError::Syntax) }
}

fn set<T>(part: &mut Option<T>, value: T) -> ParseResult<()> {
    part.replace(value).map_or(Ok(()), |_| Err(ParseError::Syntax))
}

fn month_named(word: &str) -> Option<u32> {
    if word == "sept" { Some(9) } else { word.parse::<Month>().ok().map(|month| month.number_from_month()) }
}

fn is_weekday(word: &str) -> bool {
    matches!(word, "tues" | "weds" | "thur" | "thurs") || word.parse::<Weekday>().is_ok()
}

impl Parts {
    fn has_date(&self) -> bool {
        self.year.is_some() && self.month.is_some() && self.day.is_some()
    }

    fn lacks_all_of_date(&self) -> bool {
        (self.year, self.month, self.day) == (None, None, None)
    }

    fn set_date(&mut self, date: NaiveDate) -> ParseResult<()> {
        self.is_complete = true;
        set(&mut self.year, date.year()).and(set(&mut self.month, date.month())).and(set(&mut self.day, date.day()))
    }

    fn take(&mut self, token: Token<'_>) -> ParseResult<()> {
        match token {
            Token::Word(word) => self.word(word),
            Token::Clock(text) => set(&mut self.time, tokens::clock(text, false)?),
            Token::Signed { is_negative, digits } => {
                set(&mut self.zone, ParsedZone::Offset(tokens::offset(is_negative, digits)?))
            }
            Token::Compound(text) if self.month.is_none() || self.day.is_none() => self.joined_date(text),
            // A packed time and its offset look like a date, as in `040506-08`.
            Token::Compound(text) if text.starts_with(|first: char| first.is_ascii_digit()) => {
                let (time, digits) = text.split_once('-').ok_or(ParseError::Syntax)?;
                self.packed(time).and_then(|()| self.take(Token::Signed { is_negative: true, digits }))
            }
            Token::Compound(name) => {
                let zone = Zone::named(name).ok_or_else(|| ParseError::UnknownZone(name.into()))?;
                set(&mut self.zone, ParsedZone::Named(zone))
            }
            Token::Number(text) => match text.find('.') {
                Some(_) if self.lacks_all_of_date() => self.joined_date(text),
                Some(_) => self.packed(text),
                None if text.len() >= 6 && (self.lacks_all_of_date() || self.time.is_none()) => self.packed(text),
                None => self.number(text, self.has_month_name),
            },
        }
    }

    fn word(&mut self, word: &str) -> ParseResult<()> {
        match word {
            "at" | "on" => Ok(()),
            "am" | "pm" => set(&mut self.is_pm, word == "pm"),
            "ad" | "bc" => set(&mut self.is_bc, word == "bc"),
            "allballs" => set(&mut self.time, 0).and(set(&mut self.zone, ParsedZone::Offset(0))),
            "infinity" => Err(ParseError::Infinite),
            "now" | "today" | "tomorrow" | "yesterday" => Err(ParseError::Relative),
            _ if is_weekday(word) => set(&mut self.weekday, ()),
            _ if let Some(month) = month_named(word) => {
                // The number in `8 January` was taken for the month.
                if !self.has_month_name && self.day.is_none() {
                    self.day = self.month.take();
                }
                self.has_month_name = true;
                set(&mut self.month, month)
            }
            _ => {
                let zone = Zone::abbreviated(word).or_else(|| Zone::named(word)).ok_or(ParseError::Syntax)?;
                set(&mut self.zone, ParsedZone::Named(zone))
            }
        }
    }

    /// Reads a date such as `2026-01-04` or `4-jan-26`. Only a zone may come before it.
    fn joined_date(&mut self, text: &str) -> ParseResult<()> {
        let pieces = || text.split_terminator(['-', '/', '.']);
        let (is_name, mut has_name) = (|piece: &&str| piece.starts_with(char::is_alphabetic), false);
        for name in pieces().filter(is_name) {
            set(&mut self.month, month_named(name).ok_or(ParseError::Syntax)?)?;
            has_name = true;
        }
        pieces().filter(|piece| !is_name(piece)).try_for_each(|digits| self.number(digits, has_name))?;
        let is_first = self.time.is_none() && self.weekday.is_none() && self.is_bc.is_none() && self.is_pm.is_none();
        if self.has_date() && is_first { Ok(()) } else { Err(ParseError::Syntax) }
    }

    /// Assigns a lone number to the first part of the date that it can be.
    fn number(&mut self, digits: &str, has_month_name: bool) -> ParseResult<()> {
        let (value, is_long) = (whole::<i32>(digits)?.unsigned_abs(), digits.len() > 2);
        match (self.year.is_some(), self.month.is_some(), self.day.is_some()) {
            (true, false, false) if digits.len() == 3 && (1..=366).contains(&value) => {
                (self.day_of_year, self.month, self.day) = (Some(value), Some(1), Some(1));
            }
            (false, false, false) if is_long => self.set_year(digits)?,
            (false, true, false) if is_long && has_month_name => self.set_year(digits)?,
            (false, true, true) => self.set_year(digits)?,
            (_, false, false) => self.month = Some(value),
            (_, true, false) => self.day = Some(value),
            (true, true, true) => self.packed(digits)?,
            (_, false, true) => return Err(ParseError::Syntax),
        }
        Ok(())
    }

    fn set_year(&mut self, digits: &str) -> ParseResult<()> {
        self.has_short_year = digits.len() <= 2;
        set(&mut self.year, whole(digits)?)
    }

    /// Reads a date or a time that has no punctuation, such as `20260104`, `1230` or `123015.5`.
    fn packed(&mut self, text: &str) -> ParseResult<()> {
        let (digits, decimals) = text.split_once('.').unwrap_or((text, ""));
        if !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(ParseError::Syntax);
        }
        match digits.len() {
            length @ 6.. if !self.has_date() && length == text.len() => {
                set(&mut self.month, whole(&digits[length - 4..length - 2])?)?;
                set(&mut self.day, whole(&digits[length - 2..])?)?;
                self.set_year(&digits[..length - 4])
            }
            4 | 6 => {
                let clock = format!("{}:{}:0{}.{decimals}", &digits[..2], &digits[2..4], &digits[4..]);
                set(&mut self.time, tokens::clock(&clock, false)?)
            }
            _ => Err(ParseError::Syntax),
        }
    }

    fn date(&self) -> ParseResult<NaiveDate> {
        let ((year, month), day) = self.year.zip(self.month).zip(self.day).ok_or(ParseError::Syntax)?;
        let year = match year {
            _ if self.is_complete => year,
            1.. if self.is_bc == Some(true) => 1 - year,
            _ if self.has_short_year && self.is_bc != Some(true) => year + if year < 70 { 2000 } else { 1900 },
            1.. => year,
            _ => return Err(ParseError::FieldOutOfRange),
        };
        let date = match self.day_of_year {
            Some(day) => NaiveDate::from_yo_opt(year, day),
            None => NaiveDate::from_ymd_opt(year, month, day),
        };
        date.ok_or(ParseError::FieldOutOfRange)
    }

    fn time_of_day(&self) -> ParseResult<Option<i64>> {
        let Some(time) = self.time else { return self.is_pm.map_or(Ok(None), |_| Err(ParseError::Syntax)) };
        let time = i64::try_from(time).ok().filter(|&time| time <= DAY).ok_or(ParseError::FieldOutOfRange)?;
        match self.is_pm {
            None => Ok(Some(time)),
            Some(_) if time >= 13 * HOUR => Err(ParseError::FieldOutOfRange),
            Some(is_pm) => Ok(Some(time % (12 * HOUR) + i64::from(is_pm) * 12 * HOUR)),
        }
    }
}

/// The fast path for the form that nearly every loaded timestamp has: `2026-01-04`, optionally followed by
/// ` 10:30:15`, a fraction and an offset. Returns `None` for any other text, which [`read`] then accepts or refuses.
#[inline]
pub(super) fn read_iso(text: &str) -> Option<ParsedDateTime> {
    let (date, rest) = text.as_bytes().split_first_chunk()?;
    let &[y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2] = date else { return None };
    let year = Some(pair(y1, y2, 99)? * 100 + pair(y3, y4, 99)?).filter(|&year| year > 0)?;
    let date = NaiveDate::from_ymd_opt(year as i32, pair(m1, m2, 12)? as u32, pair(d1, d2, 31)? as u32)?;
    if rest.is_empty() {
        return Some(ParsedDateTime { date, time: None, zone: None });
    }
    let (clock, mut rest) = rest.split_first_chunk()?;
    let &[b' ' | b'T', h1, h2, b':', m1, m2, b':', s1, s2] = clock else { return None };
    let mut time = pair(h1, h2, 23)? * HOUR + pair(m1, m2, 59)? * MINUTE + pair(s1, s2, 59)? * SECOND;
    if let [b'.', decimals @ ..] = rest {
        rest = decimals;
        for place in [100_000_000, 10_000_000, 1_000_000, 100_000, 10_000, 1_000, 100, 10, 1] {
            let [digit @ b'0'..=b'9', others @ ..] = rest else { break };
            (time, rest) = (time + i64::from(digit - b'0') * place, others);
        }
    }
    let offset = match *rest {
        [] => return Some(ParsedDateTime { date, time: Some(time), zone: None }),
        [b'Z'] => 0,
        [b'+' | b'-', h1, h2] => pair(h1, h2, 15)? * HOUR,
        [b'+' | b'-', h1, h2, b':', m1, m2] | [b'+' | b'-', h1, h2, m1, m2] => {
            pair(h1, h2, 15)? * HOUR + pair(m1, m2, 59)? * MINUTE
        }
        _ => return None,
    };
    let offset = if rest.starts_with(b"-") { -offset } else { offset };
    Some(ParsedDateTime { date, time: Some(time), zone: Some(ParsedZone::Offset(offset)) })
}

/// The value of two digits, if it is no more than `most`.
#[inline]
fn pair(tens: u8, ones: u8, most: i64) -> Option<i64> {
    let (tens, ones) = (i64::from(tens.wrapping_sub(b'0')), i64::from(ones.wrapping_sub(b'0')));
    (ones < 10 && tens * 10 + ones <= most).then_some(tens * 10 + ones)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fast_path_agrees_with_the_general_reader() {
        for text in
            ["0001-01-01", "2024-02-29 23:59:59.5", "2026-01-04T10:30:15.123456789-0830", "2026-01-04 00:00:00+15"]
        {
            assert_eq!(read_iso(text), Some(read(text, true).unwrap()), "{text}");
        }
        for text in
            ["0000-01-01", "2026-02-29", "2026-01-04 24:00:00", "2026-01-04 10:30:15.1234567891", "2026-01-04 BC"]
        {
            assert_eq!(read_iso(text), None, "{text}");
        }
    }
}
