//! Splits the lines of `COPY` into fields, by PostgreSQL's rules.
//!
//! The `csv` crate cannot do this. It does not tell a quoted empty string from a NULL, and it does not let a quote open
//! in the middle of a field.

use crate::error::Result;
use crate::sql::{CopyFormat, CopyOptions};

/// Finds the end of a line in data that arrives in pieces. It remembers how far it has searched, so a long line is
/// scanned only once.
#[derive(Default)]
pub(super) struct LineFinder {
    /// How much of the current line has been searched.
    searched: usize,
    pub in_quotes: bool,
}

impl LineFinder {
    /// Returns the length of the whole lines at the start of `data`.
    pub fn whole_lines(data: &[u8], options: &CopyOptions) -> usize {
        let (quote, escape) = specials(options);
        let plain = &data[..memchr::memchr2(quote, escape, data).unwrap_or(data.len())];
        let (mut finder, mut length) = (Self::default(), memchr::memrchr(b'\n', plain).map_or(0, |end| end + 1));
        while let Some((end, _)) = finder.find_end(&data[length..], options) {
            length += end + 1;
        }
        length
    }

    /// Returns the offset of the line feed that ends the line at the start of `data`, and whether the line is known to
    /// have no quote or escape. After `None`, call it again with the same data extended.
    #[inline]
    pub fn find_end(&mut self, data: &[u8], options: &CopyOptions) -> Option<(usize, bool)> {
        let (is_csv, (quote, escape)) = (options.format == CopyFormat::Csv, specials(options));
        loop {
            let Some(offset) = memchr::memchr3(b'\n', quote, escape, &data[self.searched..]) else {
                self.searched = data.len();
                return None;
            };
            let at = self.searched + offset;
            let escapes = data[at] == escape && (!is_csv || self.in_quotes && escape != quote);
            match data[at] {
                _ if escapes && at + 1 == data.len() => {
                    self.searched = at;
                    return None;
                }
                _ if escapes => self.searched = at + 2,
                b'\n' if !self.in_quotes => return Some((at, std::mem::take(&mut self.searched) == 0)),
                byte => (self.in_quotes, self.searched) = (self.in_quotes ^ (byte == quote), at + 1),
            }
        }
    }
}

/// Whether a whole line has a carriage return that is neither quoted nor escaped.
pub(super) fn has_bare_return(line: &[u8], options: &CopyOptions) -> bool {
    let with_feeds = Vec::from_iter(line.iter().map(|&byte| if byte == b'\r' { b'\n' } else { byte }));
    LineFinder::default().find_end(&with_feeds, options).is_some()
}

/// Returns the quote character and the escape character of the format.
fn specials(options: &CopyOptions) -> (u8, u8) {
    if options.format == CopyFormat::Csv { (options.quote(), options.escape()) } else { (b'\\', b'\\') }
}

/// One field, with its quotes and escapes resolved.
pub(super) struct Field<'a> {
    pub value: &'a [u8],
    pub was_quoted: bool,
    /// Whether the field is the text that stands for NULL, with or without quotes.
    pub spells_null: bool,
}

/// Calls `take` with each field of `line`.
pub(super) fn split(
    line: &[u8],
    options: &CopyOptions,
    scratch: &mut Vec<u8>,
    mut take: impl FnMut(Field<'_>) -> Result<()>,
) -> Result<()> {
    let (is_csv, delimiter, null) = (options.format == CopyFormat::Csv, options.delimiter(), options.null().as_bytes());
    let special = if is_csv { options.quote() } else { b'\\' };
    let mut rest = line;
    loop {
        let mut end = rest.iter().position(|&byte| byte == delimiter || byte == special).unwrap_or(rest.len());
        if rest.get(end) == Some(&special) {
            scratch.clear();
            end = if is_csv { unquote(rest, options, scratch) } else { unescape(rest, delimiter, scratch) };
            let spelling = if is_csv { &scratch[..] } else { &rest[..end] };
            let spells_null = spelling == null;
            take(Field { value: scratch, was_quoted: is_csv, spells_null })?;
        } else {
            take(Field { value: &rest[..end], was_quoted: false, spells_null: &rest[..end] == null })?;
        }
        match rest.get(end + 1..) {
            Some(after) => rest = after,
            None => return Ok(()),
        }
    }
}

/// Copies the CSV field at the start of `text` to `value`, and returns its length in `text`.
fn unquote(text: &[u8], options: &CopyOptions, value: &mut Vec<u8>) -> usize {
    let (quote, escape, delimiter) = (options.quote(), options.escape(), options.delimiter());
    let (mut at, mut in_quotes) = (0, false);
    while let Some(&byte) = text.get(at) {
        match text.get(at + 1) {
            Some(&next) if in_quotes && byte == escape && (next == quote || next == escape) => {
                value.push(next);
                at += 1;
            }
            _ if byte == quote => in_quotes = !in_quotes,
            _ if byte == delimiter && !in_quotes => break,
            _ => value.push(byte),
        }
        at += 1;
    }
    at
}

/// Like [`unquote`], for a field of the text format, which has backslash escapes.
fn unescape(text: &[u8], delimiter: u8, value: &mut Vec<u8>) -> usize {
    let mut at = 0;
    let number = |at: &mut usize, radix: u32, most: usize| {
        let digits = text[*at..].iter().take(most).map_while(|&byte| char::from(byte).to_digit(radix));
        digits.inspect(|_| *at += 1).fold(0, |number, digit| number * radix + digit) as u8
    };
    while let Some(&byte) = text.get(at).filter(|&&byte| byte != delimiter) {
        at += 1;
        let Some(&escaped) = text.get(at).filter(|_| byte == b'\\') else {
            value.push(byte);
            continue;
        };
        at += usize::from(!matches!(escaped, b'0'..=b'7'));
        value.push(match escaped {
            b'0'..=b'7' => number(&mut at, 8, 3),
            b'x' if text.get(at).is_some_and(u8::is_ascii_hexdigit) => number(&mut at, 16, 2),
            b'b' => 8,
            b'f' => 12,
            b'n' => b'\n',
            b'r' => b'\r',
            b't' => b'\t',
            b'v' => 11,
            other => other,
        });
    }
    at
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_end_is_found_wherever_the_data_is_cut() {
        let cases: [(_, &[u8]); 2] =
            [(CopyOptions::csv_with_header(), b"a,b\"\n\"\"c\"\n"), (CopyOptions::default(), b"a\\\nb\\\\\n")];
        for (options, line) in cases {
            let mut finder = LineFinder::default();
            assert!((0..line.len()).all(|cut| finder.find_end(&line[..cut], &options).is_none()));
            assert_eq!(finder.find_end(line, &options), Some((line.len() - 1, false)));
        }
    }
}
