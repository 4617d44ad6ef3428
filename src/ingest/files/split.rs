//! From delimited text to the cells of its rows.
//!
//! The `csv` crate cannot do this: it does not say which cells were quoted, and only the others may be padded.

use std::borrow::Cow;
use std::io::{BufRead, Read};

use super::decode::{count, not_utf_8};
use super::{MAX_ROW_BYTES, too_long};
use crate::error::{Code, Error, Result};

const PIECE_BYTES: usize = 512 << 10;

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

/// Whole rows, which a thread can split by itself.
pub(super) struct Piece {
    bytes: Vec<u8>,
    first_line: u64,
}

pub(super) struct Pieces<R> {
    pub source: R,
    delimiter: u8,
    pending: Vec<u8>,
    line: u64,
}

impl<R: BufRead> Pieces<R> {
    pub fn after(skipped_lines: u64, mut source: R, delimiter: u8) -> Result<Self> {
        skip_lines(&mut source, skipped_lines)?;
        Ok(Self { source, delimiter, pending: Vec::new(), line: skipped_lines + 1 })
    }

    fn cut(&mut self) -> Result<Option<Piece>> {
        let length = loop {
            let room = (MAX_ROW_BYTES + 1 - self.pending.len()).min(PIECE_BYTES.max(self.pending.len()));
            self.pending.reserve(room);
            let has_ended = (&mut self.source).take(room as u64).read_to_end(&mut self.pending)? < room;
            match if has_ended { self.pending.len() } else { whole_rows(&self.pending, self.delimiter) } {
                0 if has_ended => return Ok(None),
                0 if self.pending.len() <= MAX_ROW_BYTES => {}
                0 => return Err(at_line(self.line)(too_long().with_hint("A quote there may never be closed."))),
                length => break length,
            }
        };
        let rest = self.pending.split_off(length);
        let piece = Piece { bytes: std::mem::replace(&mut self.pending, rest), first_line: self.line };
        self.line += count(&piece.bytes, b'\n') as u64;
        Ok(Some(piece))
    }

    /// One for each thread, or none at the end.
    pub fn round(&mut self) -> Result<Vec<Piece>> {
        std::iter::from_fn(|| self.cut().transpose()).take(rayon::current_num_threads()).collect()
    }
}

fn is_padding(byte: u8, delimiter: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r') && byte != delimiter
}

/// The offset of the quote that ends a cell, in the text after the one that begins it.
fn closing_quote(text: &[u8]) -> Option<usize> {
    let mut at = 0;
    loop {
        at += memchr::memchr(b'"', &text[at..])?;
        if text.get(at + 1) != Some(&b'"') {
            return Some(at);
        }
        at += 2;
    }
}

/// The length of the whole rows at the start of `text`. A quote counts only at the start of a cell.
fn whole_rows(text: &[u8], delimiter: u8) -> usize {
    let (mut length, mut at) = (0, 0);
    loop {
        let quote = memchr::memchr(b'"', &text[at..]).map_or(text.len(), |offset| at + offset);
        length = memchr::memrchr(b'\n', &text[at..quote]).map_or(length, |offset| at + offset + 1);
        let before = text[..quote].iter().rfind(|&&byte| !is_padding(byte, delimiter));
        at = match text.get(quote + 1..) {
            None => return length,
            Some(_) if before.is_some_and(|&byte| byte != delimiter && byte != b'\n') => quote + 1,
            Some(inside) if let Some(closing) = closing_quote(inside) => quote + closing + 2,
            Some(_) => return length,
        };
    }
}

impl Piece {
    pub fn records(&self, delimiter: u8) -> Result<Records<'_>> {
        let text = str::from_utf8(&self.bytes).map_err(|error| error.valid_up_to());
        let text = text.and_then(|text| memchr::memchr(0, &self.bytes).map_or(Ok(text), Err));
        let bad = |offset| at_line(self.first_line + count(&self.bytes[..offset], b'\n') as u64)(not_utf_8());
        Ok(Records { rest: text.map_err(bad)?, delimiter, line: self.first_line })
    }
}

pub(super) struct Records<'a> {
    pub rest: &'a str,
    pub delimiter: u8,
    /// That of `rest`.
    pub line: u64,
}

impl<'a> Records<'a> {
    /// Appends the cells of the next row that has anything in it, and returns its line. A lone `""` counts: that is how
    /// a file of one column has a missing value.
    pub fn next(&mut self, cells: &mut Vec<Cell<'a>>) -> Result<Option<u64>> {
        let start = cells.len();
        while !self.rest.is_empty() {
            let line = self.line;
            while self.cell(cells).map_err(at_line(line))? {
                super::check_width((cells.len() - start).saturating_sub(1)).map_err(at_line(line))?;
            }
            self.line += 1;
            if !is_blank(&cells[start..]) || matches!(cells[start..], [Cell { is_quoted: true, .. }]) {
                return Ok(Some(line));
            }
            cells.truncate(start);
        }
        Ok(None)
    }

    /// Returns whether the row has another.
    #[inline]
    fn cell(&mut self, cells: &mut Vec<Cell<'a>>) -> Result<bool> {
        let delimiter = self.delimiter;
        let unpadded = |text: &'a str| &text[text.bytes().take_while(|&byte| is_padding(byte, delimiter)).count()..];
        let rest = unpadded(self.rest);
        let after = match rest.strip_prefix('"') {
            None => {
                let end = rest.bytes().position(|byte| byte == delimiter || byte == b'\n').unwrap_or(rest.len());
                cells.push(Cell { text: rest[..end].trim().into(), is_quoted: false });
                &rest[end..]
            }
            Some(inside) => {
                let end =
                    closing_quote(inside.as_bytes()).ok_or_else(|| Code::BadData.error("a quote is never closed"))?;
                let text = &inside[..end];
                self.line += count(text.as_bytes(), b'\n') as u64;
                let text = if text.contains('"') { text.replace("\"\"", "\"").into() } else { text.into() };
                cells.push(Cell { text, is_quoted: true });
                unpadded(&inside[end + 1..])
            }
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
