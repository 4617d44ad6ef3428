//! Splits delimited text into chunks, rows and cells.
//!
//! `csv-core` is not used. It reads `"a"b` as `ab` and accepts a quote that is never closed, where a file should be
//! refused. It does not skip padding before a quote, and it copies every cell, where this parser borrows them. Nor can
//! it find the end of a row without parsing every cell, which is what lets threads work on separate chunks.

use std::borrow::Cow;
use std::io::{BufRead, Read};
use std::sync::Arc;

use super::decode::{as_text, count};
use super::limits::{MAX_ROW_BYTES, check_width, too_long};
use super::options::FileOptions;
use crate::error::{Code, Error, Result};

const CHUNK_BYTES: usize = 512 << 10;
/// The last chunk has at least this many bytes, unless rows are very long.
const TAIL_BYTES: usize = 16 << 10;

/// The delimiter, quote, escape and comment mark of a file. Each byte is ASCII.
#[derive(Clone, Debug)]
pub(super) struct Dialect {
    pub delimiter: u8,
    quote: u8,
    /// Inside quotes, this byte makes the next character stand for itself. By default it is the quote.
    escape: u8,
    comment: Option<Arc<str>>,
}

/// A cell's text, without its quotes or the padding outside them.
#[derive(Clone, Default)]
pub(super) struct Cell<'a> {
    pub text: Cow<'a, str>,
    pub is_quoted: bool,
}

pub(super) fn is_blank(cells: &[Cell<'_>]) -> bool {
    cells.iter().all(|cell| cell.text.is_empty())
}

pub(super) fn at_line(line: u64) -> impl Fn(Error) -> Error {
    move |error| error.within(format!("line {line}"))
}

pub(super) fn skip_lines(source: &mut impl BufRead, mut lines: u64) -> Result<()> {
    while lines > 0 && source.skip_until(b'\n')? > 0 {
        lines -= 1;
    }
    Ok(())
}

/// Whether a line has more than spaces and delimiters.
pub(super) fn is_filled(line: &[u8]) -> bool {
    line.iter().any(|byte| !byte.is_ascii_whitespace() && !b",;|".contains(byte))
}

/// The length of the first `count` lines of `text`, or of all of it if it has no more.
pub(super) fn length_of_lines(text: &[u8], count: u64) -> usize {
    let Some(last) = count.checked_sub(1) else { return 0 };
    memchr::memchr_iter(b'\n', text).nth(last as usize).map_or(text.len(), |end| end + 1)
}

impl Dialect {
    pub fn new(delimiter: u8, options: &FileOptions) -> Self {
        let quote = options.quote.unwrap_or(b'"');
        let (escape, comment) = (options.escape.unwrap_or(quote), options.comment.as_deref().map(Arc::from));
        Self { delimiter, quote, escape, comment }
    }

    fn starts_with_comment(&self, text: &[u8]) -> bool {
        let Some(comment) = &self.comment else { return false };
        let padding = text.iter().take_while(|&&byte| is_padding(byte, self.delimiter)).count();
        text[padding..].starts_with(comment.as_bytes())
    }

    /// Returns the offset of a cell's closing quote in `text`, which starts just after its opening quote.
    fn closing_quote(&self, text: &[u8]) -> Option<usize> {
        let mut at = 0;
        loop {
            at += memchr::memchr2(self.quote, self.escape, text.get(at..)?)?;
            if text[at] == self.quote && text.get(at + 1) != Some(&self.quote) {
                return Some(at);
            }
            at += 2;
        }
    }

    /// Resolves the escapes in the text between a cell's quotes.
    fn unescaped<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if memchr::memchr2(self.quote, self.escape, text.as_bytes()).is_none() {
            return text.into();
        }
        let (marks, mut characters) = ([self.quote, self.escape].map(char::from), text.chars());
        let next =
            || characters.next().and_then(|next| if marks.contains(&next) { characters.next() } else { Some(next) });
        std::iter::from_fn(next).collect()
    }

    /// Returns the length of the whole rows at the start of `text`. A quote counts only at the start of a cell.
    fn whole_rows(&self, text: &[u8]) -> usize {
        let (mut length, mut at) = (0, 0);
        loop {
            let quote = memchr::memchr(self.quote, &text[at..]).map_or(text.len(), |offset| at + offset);
            length = memchr::memrchr(b'\n', &text[at..quote]).map_or(length, |offset| at + offset + 1);
            let before = text[..quote].iter().rfind(|&&byte| !is_padding(byte, self.delimiter));
            at = match text.get(quote + 1..) {
                None => return length,
                Some(_) if before.is_some_and(|&byte| byte != self.delimiter && byte != b'\n') => quote + 1,
                Some(_) if self.starts_with_comment(&text[length..]) => quote + 1,
                Some(inside) if let Some(closing) = self.closing_quote(inside) => quote + closing + 2,
                Some(_) => return length,
            };
        }
    }
}

fn is_padding(byte: u8, delimiter: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r') && byte != delimiter
}

/// Some whole rows of a file, which one thread can parse without the text before them.
pub(super) struct Chunk {
    bytes: Vec<u8>,
    first_line: u64,
    /// Whether the chunk ends the table.
    pub is_last: bool,
    line_count: usize,
}

/// Cuts the text of a table into [`Chunk`]s, at the ends of rows. It holds at most one row beyond a chunk.
pub(super) struct Chunks<R> {
    pub source: R,
    dialect: Dialect,
    /// The text that has been read and is in no chunk yet. It starts on `line`.
    pending: Vec<u8>,
    line: u64,
    /// The first line that is not to be read.
    end_line: u64,
}

impl<R: BufRead> Chunks<R> {
    pub fn new(mut source: R, dialect: Dialect, skipped_lines: u64, end_line: Option<u64>) -> Result<Self> {
        skip_lines(&mut source, skipped_lines)?;
        let (line, end_line) = (skipped_lines + 1, end_line.unwrap_or(u64::MAX));
        Ok(Self { source, dialect, pending: Vec::new(), line, end_line })
    }

    /// Reads up to `room` more bytes into `pending`, and returns whether the table has ended.
    fn fill(&mut self, room: usize) -> Result<bool> {
        self.pending.reserve(room);
        let has_ended = (&mut self.source).take(room as u64).read_to_end(&mut self.pending)? < room;
        let lines_left = self.end_line.saturating_sub(self.line);
        if self.end_line == u64::MAX || (count(&self.pending, b'\n') as u64) < lines_left {
            return Ok(has_ended);
        }
        self.pending.truncate(length_of_lines(&self.pending, lines_left));
        Ok(true)
    }

    fn cut(&mut self) -> Result<Option<Chunk>> {
        let (length, is_last) = loop {
            let has_ended =
                self.fill((MAX_ROW_BYTES + 1 - self.pending.len()).min(CHUNK_BYTES.max(self.pending.len())))?;
            // Holding some rows back keeps a footer and the rows just above it together, in the last chunk.
            let ahead = Some(self.pending.len().saturating_sub(TAIL_BYTES)).filter(|_| !has_ended);
            let length =
                ahead.map_or(self.pending.len(), |ahead| match self.dialect.whole_rows(&self.pending[..ahead]) {
                    0 => self.dialect.whole_rows(&self.pending),
                    length => length,
                });
            match length {
                0 if has_ended => return Ok(None),
                0 if self.pending.len() <= MAX_ROW_BYTES => {}
                0 => return Err(at_line(self.line)(too_long().with_hint("A quote there may never be closed."))),
                length => break (length, has_ended),
            }
        };
        let rest = self.pending.split_off(length);
        let (bytes, first_line) = (std::mem::replace(&mut self.pending, rest), self.line);
        let chunk = Chunk { line_count: count(&bytes, b'\n'), bytes, first_line, is_last };
        self.line += chunk.line_count as u64;
        Ok(Some(chunk))
    }

    /// Returns the next chunks, one for each thread. The list is empty at the end of the table.
    pub fn round(&mut self) -> Result<Vec<Chunk>> {
        std::iter::from_fn(|| self.cut().transpose()).take(rayon::current_num_threads()).collect()
    }
}

impl Chunk {
    pub fn parser(&self, dialect: &Dialect) -> Result<RowParser<'_>> {
        Ok(RowParser { rest: as_text(&self.bytes, self.first_line)?, dialect: dialect.clone(), line: self.first_line })
    }

    /// Estimates the number of cells in the chunk, if its rows have `width` cells each.
    pub fn cell_count(&self, width: usize) -> usize {
        ((self.line_count + 1) * width).min(self.bytes.len()).min(CHUNK_BYTES)
    }

    /// If this chunk ends the table, returns how many lines from `line` on are not blank.
    pub fn last_lines_from(&self, line: u64) -> Option<usize> {
        let lines = self.bytes.split(|&byte| byte == b'\n').skip((line - self.first_line) as usize);
        self.is_last.then(|| lines.filter(|line| is_filled(line)).count())
    }
}

/// Parses text into rows of cells, which borrow from the text unless they have escapes.
pub(super) struct RowParser<'a> {
    pub rest: &'a str,
    pub dialect: Dialect,
    /// The line on which `rest` starts.
    pub line: u64,
}

impl<'a> RowParser<'a> {
    /// Appends the cells of the next row that is not blank, and returns its line. A lone `""` is not blank, because
    /// that is how a file of one column writes a missing value.
    pub fn next(&mut self, cells: &mut Vec<Cell<'a>>) -> Result<Option<u64>> {
        let start = cells.len();
        while !self.rest.is_empty() {
            let line = self.line;
            if self.dialect.starts_with_comment(self.rest.as_bytes()) {
                (self.rest, self.line) = (self.rest.split_once('\n').unwrap_or_default().1, line + 1);
                continue;
            }
            while self.cell(cells).map_err(at_line(line))? {
                check_width((cells.len() - start).saturating_sub(1)).map_err(at_line(line))?;
            }
            self.line += 1;
            if !is_blank(&cells[start..]) || matches!(cells[start..], [Cell { is_quoted: true, .. }]) {
                return Ok(Some(line));
            }
            cells.truncate(start);
        }
        Ok(None)
    }

    /// Appends a cell, and returns whether its row has another.
    #[inline]
    fn cell(&mut self, cells: &mut Vec<Cell<'a>>) -> Result<bool> {
        let delimiter = self.dialect.delimiter;
        let unpadded = |text: &'a str| &text[text.bytes().take_while(|&byte| is_padding(byte, delimiter)).count()..];
        let rest = unpadded(self.rest);
        let after = if rest.as_bytes().first() == Some(&self.dialect.quote) {
            let inside = &rest[1..];
            let end = self.dialect.closing_quote(inside.as_bytes());
            let text = &inside[..end.ok_or_else(|| Code::BadData.error("a quote is never closed"))?];
            self.line += count(text.as_bytes(), b'\n') as u64;
            cells.push(Cell { text: self.dialect.unescaped(text), is_quoted: true });
            unpadded(&inside[text.len() + 1..])
        } else {
            let end = rest.bytes().position(|byte| byte == delimiter || byte == b'\n').unwrap_or(rest.len());
            // Trimming has to decode characters, so it is skipped for the many cells that plainly have no padding.
            let text = &rest[..end];
            let is_bare = matches!(text.as_bytes(), [] | [b'!'..=b'~'] | [b'!'..=b'~', .., b'!'..=b'~']);
            cells.push(Cell { text: if is_bare { text } else { text.trim() }.into(), is_quoted: false });
            &rest[end..]
        };
        match after.bytes().next() {
            Some(byte) if byte != delimiter && byte != b'\n' => Err(Code::BadData
                .error("a cell goes on after its closing quote")
                .with_hint("Inside quotes, a quote must be written twice.")),
            next => {
                self.rest = after.get(1..).unwrap_or_default();
                Ok(next == Some(delimiter))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dialect() -> Dialect {
        Dialect::new(b',', &FileOptions { comment: Some("#".into()), ..FileOptions::default() })
    }

    #[test]
    fn a_row_has_its_cells_and_its_first_line() {
        let mut parser = RowParser { rest: "# note\n a , \"b,\n\"\"c\" \r\n\n5\" pipe,", dialect: dialect(), line: 1 };
        let mut next = || {
            let mut cells = Vec::new();
            let line = parser.next(&mut cells).unwrap()?;
            Some((line, Vec::from_iter(cells.into_iter().map(|cell| (cell.text.into_owned(), cell.is_quoted)))))
        };
        assert_eq!(next(), Some((2, vec![("a".into(), false), ("b,\n\"c".into(), true)])));
        assert_eq!(next(), Some((5, vec![("5\" pipe".into(), false), ("".into(), false)])));
        assert_eq!(next(), None);
    }

    #[test]
    fn text_is_cut_only_at_the_end_of_a_row() {
        let rows = ["a,\"b\nc\"\n", "5\" pipe,d\n", "# x,\"y\n", "e, \"\"\"\n\"\n"];
        let text = rows.concat();
        for cut in 0..=text.len() {
            let ends = (0..=rows.len()).map(|count| rows[..count].concat().len());
            assert_eq!(
                Some(dialect().whole_rows(&text.as_bytes()[..cut])),
                ends.filter(|&end| end <= cut).max(),
                "{cut}"
            );
        }
    }
}
