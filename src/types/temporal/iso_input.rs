//! A fast reader for the form that nearly every loaded timestamp has.

use chrono::NaiveDate;

use super::datetime_input::{ParsedDateTime, ParsedZone};
use super::moment::{HOUR, MINUTE};
use crate::types::time::SECOND;

/// Parses `2026-01-04`, optionally followed by ` 10:30:15`, a fraction and an offset. Returns `None` for any other
/// text, which the general parser then reads or refuses.
#[inline]
pub(super) fn read(text: &str) -> Option<ParsedDateTime> {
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
    use super::super::datetime_input;
    use super::*;

    #[test]
    fn it_agrees_with_the_general_reader() {
        for text in
            ["0001-01-01", "2024-02-29 23:59:59.5", "2026-01-04T10:30:15.123456789-0830", "2026-01-04 00:00:00+15"]
        {
            assert_eq!(read(text), Some(datetime_input::read(text, true).unwrap()), "{text}");
        }
        for text in
            ["0000-01-01", "2026-02-29", "2026-01-04 24:00:00", "2026-01-04 10:30:15.1234567891", "2026-01-04 BC"]
        {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
