//! Cuts the text of a date, a time or an interval into the pieces that PostgreSQL sees in it.

use super::moment::{HOUR, MINUTE};
use crate::types::time::SECOND;

/// Why a text cannot be parsed. The caller, which knows the text and the type, words the error.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum ParseError {
    Syntax,
    FieldOutOfRange,
    UnknownZone(String),
    Infinite,
    /// A word such as `today`, whose value depends on when it is read.
    Relative,
}

pub(super) type ParseResult<T> = Result<T, ParseError>;

/// One token of a date, a time or an interval.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Token<'a> {
    /// `12`, `12.5` or `.5`.
    Number(&'a str),
    /// `12:30` or `12:30:15.5`.
    Clock(&'a str),
    /// Parts that punctuation joins, as in `2026-01-04`, `4/jan/26` or `europe/paris`.
    Compound(&'a str),
    Word(&'a str),
    /// What follows a sign, as in `-08:00` or `+1.5`.
    Signed {
        is_negative: bool,
        digits: &'a str,
    },
}

/// Splits `text`, which must be in lower case. A word for which `is_keyword` holds ends before a digit, as the `t` of
/// ISO 8601 does.
pub(super) fn split(text: &str, is_keyword: impl Fn(&str) -> bool) -> ParseResult<Vec<Token<'_>>> {
    const MAX_TOKENS: usize = 25;
    let bytes = text.as_bytes();
    // Where the run of digits, letters if they are allowed, and bytes of `others` that starts at `from` ends.
    let run = |from: usize, has_letters: bool, others: &[u8]| {
        let belongs =
            |byte: &&u8| byte.is_ascii_digit() || has_letters && byte.is_ascii_alphabetic() || others.contains(byte);
        from + bytes[from..].iter().take_while(belongs).count()
    };
    let (mut tokens, mut start) = (Vec::new(), 0);
    while let Some(&first) = bytes.get(start) {
        let (token, end): (fn(_) -> _, _) = match first {
            _ if tokens.len() > MAX_TOKENS => return Err(ParseError::Syntax),
            b'0'..=b'9' => {
                let end = run(start, false, b"");
                match bytes.get(end) {
                    Some(b':') => (Token::Clock, run(end, false, b":.")),
                    Some(&joint @ (b'-' | b'/' | b'.')) => match run(end + 1, false, b"") {
                        second if second == end + 1 => (Token::Compound, run(end, true, &[joint])),
                        second if joint == b'.' && bytes.get(second) != Some(&joint) => (Token::Number, second),
                        _ => (Token::Compound, run(end, false, &[joint])),
                    },
                    _ => (Token::Number, end),
                }
            }
            b'.' => (Token::Number, run(start + 1, false, b"")),
            b'a'..=b'z' => {
                let end = start + bytes[start..].iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
                match bytes.get(end) {
                    Some(b'+' | b'0'..=b'9') if is_keyword(&text[start..end]) => (Token::Word, end),
                    Some(b'-' | b'/' | b'.' | b'+' | b'0'..=b'9') => (Token::Compound, run(end, true, b"+-/_.:")),
                    _ => (Token::Word, end),
                }
            }
            b'+' | b'-' => {
                let from = text.len() - text[start + 1..].trim_ascii_start().len();
                match &bytes[from..] {
                    [b'0'..=b'9', ..] => start = run(from, false, b":.-"),
                    rest if rest.starts_with(b"infinity") => return Err(ParseError::Infinite),
                    _ => return Err(ParseError::Syntax),
                }
                tokens.push(Token::Signed { is_negative: first == b'-', digits: &text[from..start] });
                continue;
            }
            _ if first.is_ascii_whitespace() || first.is_ascii_punctuation() => {
                start += 1;
                continue;
            }
            _ => return Err(ParseError::Syntax),
        };
        tokens.push(token(&text[start..end]));
        start = end;
    }
    Ok(tokens)
}

/// Reads one or more digits, and nothing else.
pub(super) fn whole<T: std::str::FromStr>(digits: &str) -> ParseResult<T> {
    let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    if is_number { digits.parse().map_err(|_| ParseError::FieldOutOfRange) } else { Err(ParseError::Syntax) }
}

/// The nanoseconds in the digits after the point of a second. A tenth digit rounds them.
pub(super) fn fraction(digits: &str) -> ParseResult<i64> {
    let padded = digits.bytes().chain(std::iter::repeat(b'0')).take(10);
    let rounded = || (padded.fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0')) + 5) / 10;
    digits.bytes().all(|byte| byte.is_ascii_digit()).then(rounded).ok_or(ParseError::Syntax)
}

/// The nanoseconds in a [`Token::Clock`]. Two parts are minutes and seconds if there is a fraction, or if the caller
/// `expects_seconds`.
pub(super) fn clock(text: &str, expects_seconds: bool) -> ParseResult<i128> {
    let (parts, decimals) = text.split_once('.').map_or((text, None), |(parts, decimals)| (parts, Some(decimals)));
    let (hours, minutes, seconds) = match parts.split(':').map(whole).collect::<ParseResult<Vec<i64>>>()?[..] {
        [minutes, seconds] if expects_seconds || decimals.is_some() => (0, minutes, seconds),
        [hours, minutes] => (hours, minutes, 0),
        [hours, minutes, seconds] => (hours, minutes, seconds),
        _ => return Err(ParseError::Syntax),
    };
    if minutes > 59 || seconds > 60 {
        return Err(ParseError::FieldOutOfRange);
    }
    let within_hour = minutes * MINUTE + seconds * SECOND + fraction(decimals.unwrap_or(""))?;
    Ok(i128::from(hours) * i128::from(HOUR) + i128::from(within_hour))
}

/// The nanoseconds east of UTC in what follows the sign of an offset: `8`, `0830`, `08:30` or `08:30:15`.
pub(super) fn offset(is_negative: bool, digits: &str) -> ParseResult<i64> {
    let (hours, minutes, seconds) = match digits.split(':').map(whole).collect::<ParseResult<Vec<i64>>>()?[..] {
        [both] if digits.len() > 2 => (both / 100, both % 100, 0),
        [hours] => (hours, 0, 0),
        [hours, minutes] => (hours, minutes, 0),
        [hours, minutes, seconds] => (hours, minutes, seconds),
        _ => return Err(ParseError::Syntax),
    };
    if hours > 15 || minutes > 59 || seconds > 59 {
        return Err(ParseError::FieldOutOfRange);
    }
    Ok((hours * HOUR + minutes * MINUTE + seconds * SECOND) * if is_negative { -1 } else { 1 })
}
