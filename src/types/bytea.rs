//! The text forms of `BYTEA`: hexadecimal, as in `\x6100`, and escaped, as in `a\000`.

use std::fmt::Write;

/// Reads either form. `None` if the text is malformed.
pub(crate) fn parse(text: &str) -> Option<Vec<u8>> {
    text.strip_prefix("\\x").map_or_else(|| parse_escaped(text), parse_hex)
}

/// Reads pairs of digits, which may have white space between them.
pub(crate) fn parse_hex(text: &str) -> Option<Vec<u8>> {
    let (mut bytes, mut digits) = (Vec::with_capacity(text.len() / 2), text.chars());
    while let Some(high) = digits.find(|next| !matches!(next, ' ' | '\t' | '\n' | '\r')) {
        bytes.push((high.to_digit(16)? * 16 + digits.next()?.to_digit(16)?) as u8);
    }
    Some(bytes)
}

pub(crate) fn parse_escaped(text: &str) -> Option<Vec<u8>> {
    let (mut bytes, mut rest) = (Vec::with_capacity(text.len()), text.as_bytes());
    loop {
        let (byte, after) = match rest {
            [] => return Some(bytes),
            [b'\\', b'\\', after @ ..] => (b'\\', after),
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', after @ ..] => {
                ((a - b'0') * 64 + (b - b'0') * 8 + (c - b'0'), after)
            }
            [b'\\', ..] => return None,
            [byte, after @ ..] => (*byte, after),
        };
        bytes.push(byte);
        rest = after;
    }
}

pub(crate) fn write(bytes: &[u8], out: &mut String) {
    out.push_str("\\x");
    write_hex(bytes, out);
}

pub(crate) fn write_hex(bytes: &[u8], out: &mut String) {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    out.extend(digits.filter_map(|digit| char::from_digit(digit.into(), 16)));
}

pub(crate) fn write_escaped(bytes: &[u8], out: &mut String) {
    for &byte in bytes {
        match byte {
            0 | 128.. => _ = write!(out, "\\{byte:03o}"),
            b'\\' => out.push_str(r"\\"),
            _ => out.push(byte.into()),
        }
    }
}
