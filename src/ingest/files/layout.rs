//! What the first lines of delimited text say: its delimiter, its title and its header.

use std::cmp::Reverse;
use std::io::{BufRead, Read};
use std::path::Path;

use itertools::Itertools;

use super::guess::Guess;
use super::split::{Cell, Records, skip_lines};
use super::{FileOptions, MAX_ROW_BYTES, check_width, decode};
use crate::error::{Code, Result, abbreviate};

const SAMPLE_BYTES: u64 = 256 << 10;
const SAMPLE_ROWS: usize = 1_000;
const MAX_TITLE_ROWS: usize = 50;

#[derive(Clone, Debug, Default)]
pub(super) struct Layout {
    pub delimiter: u8,
    /// Those before its first row of values.
    pub skipped_lines: u64,
    pub width: usize,
    pub header: Option<Vec<String>>,
    /// Such as a number or a time.
    pub has_value_in_header: bool,
    pub title: Option<String>,
}

struct Row<'a> {
    cells: Vec<Cell<'a>>,
    line: u64,
    last_line: u64,
}

impl Row<'_> {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.text.is_empty()).count()
    }
}

/// The first lines, after those that the options skip.
fn sample(path: &Path, options: &FileOptions) -> Result<String> {
    let (mut source, mut bytes) = (decode::open(path, options.encoding)?, Vec::new());
    skip_lines(&mut source, options.skip.unwrap_or(0))?;
    (&mut source).take(SAMPLE_BYTES).read_to_end(&mut bytes)?;
    // Long rows, and line breaks in quotes, must not leave it with too few.
    for _ in 0..MAX_TITLE_ROWS {
        (&mut source).take(MAX_ROW_BYTES.saturating_sub(bytes.len()) as u64).read_until(b'\n', &mut bytes)?;
    }
    Ok(String::from_utf8_lossy(&bytes).into())
}

/// Up to the first that cannot be split. Reading the file will say why.
fn rows(text: &str, delimiter: u8, line: u64) -> Vec<Row<'_>> {
    let mut records = Records { rest: text, delimiter, line };
    let next = || {
        let mut cells = Vec::new();
        records.next(&mut cells).ok()?.map(|line| Row { cells, line, last_line: records.line - 1 })
    };
    std::iter::from_fn(next).take(SAMPLE_ROWS).collect()
}

/// The most common width, the greatest of equals, and how many rows have it.
fn usual_width(rows: &[Row<'_>]) -> (usize, usize) {
    let widths = rows.iter().map(|row| row.cells.len()).counts();
    widths.into_iter().max_by_key(|&(width, count)| (count, width)).unwrap_or((0, 0))
}

/// The one that gives most rows one width. A comma is the last choice, as numbers may have it too.
fn delimiter_of(text: &str) -> u8 {
    let scores = b"\t;|,".iter().map(|&delimiter| {
        let mut rows = rows(text, delimiter, 1);
        let all = rows.len();
        rows.retain(|row| row.cells.len() > 1);
        let splits_first = rows.first().is_some_and(|row| row.line == 1);
        (
            delimiter,
            usual_width(&rows).1,
            splits_first || 2 * rows.len() > all || all <= MAX_TITLE_ROWS && rows.len() > 1,
        )
    });
    scores.filter(|&(.., is_likely)| is_likely).min_by_key(|&(_, count, _)| Reverse(count)).map_or(b',', |best| best.0)
}

/// Whether `row` has names above the values of `rest`. `None` if those are all text, so that there is no telling.
fn is_header(row: &Row<'_>, rest: &[Row<'_>], options: &FileOptions) -> Option<bool> {
    let verdicts = row.cells.iter().enumerate().filter_map(|(column, cell)| {
        let guess_of = |cells: &mut dyn Iterator<Item = &Cell<'_>>| {
            let mut guess = Guess::new("", None, options);
            cells.for_each(|cell| guess.see(cell, options));
            guess
        };
        let own = guess_of(&mut std::iter::once(cell));
        let below = guess_of(&mut rest.iter().filter_map(|row| row.cells.get(column)));
        let is_typed = if rest.is_empty() { own.is_typed() } else { below.is_typed() };
        is_typed.then(|| own.has_values() && !own.is_typed())
    });
    verdicts.reduce(|a, b| a || b)
}

/// How many rows stand above the header. Each has fewer values than that.
fn title_rows(rows: &[Row<'_>], options: &FileOptions) -> Result<usize> {
    let width = usual_width(rows).0;
    let is_full = |row: &Row<'_>| row.cells.len() >= width && 2 * row.filled() > width;
    let count = rows.iter().take(MAX_TITLE_ROWS).position(is_full).unwrap_or(0);
    let [first, rest @ ..] = &rows[count..] else { return Ok(0) };
    // A bank's preamble ends with an empty line, and a title that has a comma in it has spaces too.
    let is_set_off = |at: usize| {
        rest[at].line > rows[count + at].last_line + 1
            || at == 0 && first.cells.iter().any(|cell| cell.text.contains(' '))
    };
    let is_rival = |&at: &usize| {
        is_set_off(at) && is_full(&rest[at]) && is_header(&rest[at], &rest[at + 1..], options) == Some(true)
    };
    if options.header.is_none()
        && is_header(first, rest, options).is_none()
        && let Some(at) = (0..rest.len().saturating_sub(1).min(MAX_TITLE_ROWS)).find(is_rival)
    {
        let (title, header) = (first.line, rest[at].line);
        return Err(Code::BadData
            .error(format!("either line {title} or line {header} could be its header"))
            .with_hint(format!("Give read_csv skip => {}, or skip => {}.", title - 1, header - 1)));
    }
    let is_lone = |row: &Row<'_>| row.filled() == 1 && !row.cells[0].text.is_empty();
    let has_title = is_header(first, rest, options)
        .unwrap_or_else(|| rows[..count].iter().all(is_lone) && (width > 2 || rows[0].cells.len() < width));
    Ok(if has_title { count } else { 0 })
}

impl Layout {
    /// Whether its header does.
    pub fn ends_with_delimiter(&self) -> bool {
        self.header.as_ref().is_some_and(|names| names.last().is_some_and(String::is_empty))
    }

    /// `None` if the file has nothing in it.
    pub fn of(path: &Path, options: &FileOptions) -> Result<Option<Self>> {
        let (sample, mut first_line) = (sample(path, options)?, options.skip.unwrap_or(0) + 1);
        let (mut text, mut delimiter) = (sample.as_str(), options.delimiter);
        // Excel's way to say it.
        if let Some((line, rest)) = text.split_once('\n')
            && let [b's', b'e', b'p', b'=', said] = line.trim_end_matches('\r').trim_matches('"').as_bytes()
        {
            (text, delimiter, first_line) = (rest, delimiter.or(Some(*said)), first_line + 1);
        }
        let delimiter = delimiter.unwrap_or_else(|| delimiter_of(text));
        let rows = rows(text, delimiter, first_line);
        let may_have_title = options.skip.is_none() && options.header != Some(false);
        let (title, rows) = rows.split_at(if may_have_title { title_rows(&rows, options)? } else { 0 });
        let [first, rest @ ..] = rows else {
            return Records { rest: text, delimiter, line: first_line }.next(&mut Vec::new()).map(|_| None);
        };
        check_width(first.cells.len())?;
        let has_header = options.header.or_else(|| is_header(first, rest, options)).unwrap_or(options.names.is_empty());
        Ok(Some(Self {
            delimiter,
            skipped_lines: if has_header { first.last_line } else { first.line - 1 },
            width: first.cells.len(),
            header: has_header.then(|| first.cells.iter().map(|cell| cell.text.trim().into()).collect()),
            has_value_in_header: has_header && is_header(first, &[], options).is_some(),
            title: title.first().map(|row| abbreviate(row.cells.iter().map(|cell| &cell.text).join(" ").trim())),
        }))
    }
}
