//! Works out the layout of delimited text from its first lines: the delimiter, the title and the header.
//! A surveyed table keeps the layout of each of its files.

use std::cmp::Reverse;
use std::io::{BufRead, Read};
use std::path::{Path, PathBuf};

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Schema, SchemaRef};
use itertools::Itertools;

use super::cells::Column;
use super::header::{self, MAX_TITLE_ROWS, Row, is_header};
use super::limits::{MAX_ROW_BYTES, check_width};
use super::notes::as_list_option;
use super::options::FileOptions;
use super::profile::has_value;
use super::split::{Dialect, RowParser, is_blank, length_of_lines, skip_lines};
use super::{decode, footer};
use crate::error::{Code, Result, abbreviate};

const SAMPLE_BYTES: u64 = 256 << 10;
const SAMPLE_ROWS: usize = 1_000;

/// Where the table is in one file, and how its lines are split.
#[derive(Clone, Debug)]
pub(super) struct Layout {
    pub dialect: Dialect,
    /// How many lines come before the first row of values.
    pub skipped_lines: u64,
    /// The first line of the footer, if there is one.
    pub end_line: Option<u64>,
    pub width: usize,
    pub header: Option<Vec<String>>,
    /// Whether a row that repeats the header is left out, as it must be where files have been joined.
    pub may_repeat_header: bool,
    /// Notices for the user about guesses.
    pub notes: Vec<String>,
}

/// Files that form one table, with the columns that their survey has inferred. [`Surveys::open`](super::Surveys::open)
/// makes one, and [`Self::read`] can then be called any number of times.
#[derive(Debug)]
pub(crate) struct TextFiles {
    pub schema: SchemaRef,
    /// Notices for the user, about guesses that could surprise them.
    pub notes: Vec<String>,
    pub(super) files: Files,
    pub(super) columns: Vec<Column>,
    pub(super) options: FileOptions,
}

/// The files of a table, each with its layout, which is `None` for JSON.
type Files = Vec<(PathBuf, Option<Layout>)>;

impl TextFiles {
    pub(super) fn new(files: Files, columns: Vec<Column>, mut notes: Vec<String>, options: &FileOptions) -> Self {
        notes.extend(columns.iter().filter_map(|column| column.note.clone()));
        let schema = Schema::new(columns.iter().map(|column| column.field.clone()).collect_vec()).into();
        Self { schema, notes, files, columns, options: options.clone() }
    }

    /// Makes a batch of the columns with the indexes `wanted`, of which there may be none.
    pub(super) fn batch(&self, wanted: &[usize], values: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(self.schema.project(wanted)?.into(), values, &options)?)
    }
}

/// Returns the first lines of a file, after those that the option `skip` leaves out and before `end_line`.
fn sample(path: &Path, end_line: Option<u64>, options: &FileOptions) -> Result<String> {
    let (mut source, mut bytes) = (decode::open(path, options.encoding)?, Vec::new());
    let first_line = options.skip.unwrap_or(0) + 1;
    skip_lines(&mut source, first_line - 1)?;
    (&mut source).take(SAMPLE_BYTES).read_to_end(&mut bytes)?;
    // Some more lines are read, so that long rows or quoted line breaks do not leave the sample with too few rows.
    for _ in 0..MAX_TITLE_ROWS {
        (&mut source).take(MAX_ROW_BYTES.saturating_sub(bytes.len()) as u64).read_until(b'\n', &mut bytes)?;
    }
    bytes.truncate(end_line.map_or(bytes.len(), |end| length_of_lines(&bytes, end.saturating_sub(first_line))));
    // A row that is too long may have been cut within a character. Reading the file will refuse it.
    match bytes.len() >= MAX_ROW_BYTES {
        true => Ok(String::from_utf8_lossy(&bytes).into()),
        false => decode::as_text(&bytes, first_line).map(String::from),
    }
}

/// Splits a sample into rows. It stops at a malformed row, which is reported when the file is read.
fn rows<'a>(text: &'a str, dialect: &Dialect, line: u64) -> Vec<Row<'a>> {
    let mut parser = RowParser { rest: text, dialect: dialect.clone(), line };
    let next = || {
        let mut cells = Vec::new();
        parser.next(&mut cells).ok()?.map(|line| Row { cells, line, last_line: parser.line - 1 })
    };
    std::iter::from_fn(next).take(SAMPLE_ROWS).collect()
}

/// The delimiter that gives most rows one width. A comma is the last choice, as numbers may have it too.
fn delimiter_of(text: &str, options: &FileOptions) -> u8 {
    let rows_by = |delimiter| rows(text, &Dialect::new(delimiter, options), 1);
    let scores = b"\t;|,".iter().filter_map(|&delimiter| {
        let mut rows = rows_by(delimiter);
        let (all, splits_first) = (rows.len(), rows.first().is_some_and(|row| row.cells.len() > 1));
        rows.retain(|row| row.cells.len() > 1);
        let is_likely = splits_first || 2 * rows.len() > all || all <= MAX_TITLE_ROWS && rows.len() > 1;
        is_likely.then(|| (delimiter, rows.iter().map(|row| row.cells.len()).counts().into_values().max()))
    });
    // R's `write.table` puts spaces between quoted texts.
    let is_spaced = || {
        let starts_quoted =
            |row: &Row<'_>| row.cells.len() > 1 && row.cells[0].is_quoted && !row.cells[1].text.is_empty();
        rows_by(b' ').iter().take(2).any(starts_quoted)
    };
    scores.min_by_key(|&(_, count)| Reverse(count)).map_or_else(|| if is_spaced() { b' ' } else { b',' }, |it| it.0)
}

/// Skips the lines at the top that start with `#`, if a header follows them. Returns the remaining text, and the number
/// of lines that were skipped.
fn after_comments<'a>(text: &'a str, options: &FileOptions) -> Option<(&'a str, u64)> {
    // A column can be named `#`.
    let is_comment = |line: &str| line.strip_prefix('#').is_some_and(|rest| !rest.starts_with([',', ';', '|', '\t']));
    let lines = text.split_inclusive('\n').take_while(|line| is_comment(line) || line.trim().is_empty());
    let (length, count) = lines.fold((0, 0), |(length, count), line| (length + line.len(), count + 1));
    let rest = text.starts_with('#').then_some(&text[length..]).filter(|_| count > 0)?;
    let rows = rows(rest, &Dialect::new(options.delimiter.unwrap_or_else(|| delimiter_of(rest, options)), options), 1);
    let (first, below) = rows.split_first()?;
    (!has_value(&first.cells, options) && is_header(first, below, options) == Some(true)).then_some((rest, count))
}

impl Layout {
    /// Whether the header ends with a delimiter, which the rows then need not have.
    pub fn ends_with_delimiter(&self) -> bool {
        self.header.as_ref().is_some_and(|names| names.last().is_some_and(String::is_empty))
    }

    /// Works out the layout of a file. Returns `None` if the file is empty.
    pub fn of(path: &Path, options: &FileOptions) -> Result<Option<Self>> {
        let end_line = footer::first_line(path, options)?;
        let (sample, mut first_line) = (sample(path, end_line, options)?, options.skip.unwrap_or(0) + 1);
        let (mut text, mut delimiter, mut title) = (sample.as_str(), options.delimiter, None);
        // Excel names the delimiter in a first line such as `sep=;`.
        if let Some((line, rest)) = text.split_once('\n')
            && let [b's', b'e', b'p', b'=', said] = line.trim_end_matches('\r').trim_matches('"').as_bytes()
        {
            (text, delimiter, first_line) = (rest, delimiter.or(Some(*said)), first_line + 1);
        }
        let may_have_title = options.skip.is_none() && options.header != Some(false);
        if may_have_title
            && options.comment.is_none()
            && let Some((rest, count)) = after_comments(text, options)
        {
            (title, text, first_line) = (text.lines().next().map(String::from), rest, first_line + count);
        }
        let dialect = Dialect::new(delimiter.unwrap_or_else(|| delimiter_of(text, options)), options);
        let rows = rows(text, &dialect, first_line);
        let (above, rows) = rows.split_at(if may_have_title { header::title_rows(&rows, options)? } else { 0 });
        let Some(first) = rows.first() else {
            return RowParser { rest: text, dialect, line: first_line }.next(&mut Vec::new()).map(|_| None);
        };
        check_width(first.cells.len())?;
        let title = title.or_else(|| above.first().map(|row| row.cells.iter().map(|cell| &cell.text).join(" ")));
        let of_title =
            |title: String| format!("\"{}\" is taken for a title; skip => 0 would read it", abbreviate(title.trim()));
        let (skipped_lines, width, notes) = (first.line - 1, first.cells.len(), Vec::from_iter(title.map(of_title)));
        let mut layout =
            Self { dialect, skipped_lines, end_line, width, header: None, may_repeat_header: false, notes };
        if options.header.or_else(|| is_header(first, &rows[1..], options)).unwrap_or(options.names.is_empty()) {
            layout.take_header(rows, options)?;
        } else if options.header.is_none() && options.names.is_empty() {
            layout.notes.push("its first line is taken for a row; header => true would make it the names".into());
        }
        Ok(Some(layout))
    }

    /// Takes the names from the first of `rows`.
    fn take_header(&mut self, rows: &[Row<'_>], options: &FileOptions) -> Result<()> {
        let (first, rest) = (&rows[0], &rows[1..]);
        let is_short = rest.iter().all(|row| row.cells.len() == self.width + 1)
            && rest.iter().any(|row| !is_blank(&row.cells[self.width..]));
        let guessed = || if is_short { 1 } else { header::header_rows(rows, options) };
        let count = options.header_lines.unwrap_or_else(guessed).min(rows.len());
        let (mut names, has_value) = (header::names(rows, count, options), has_value(&first.cells, options));
        if count > 1 && options.header_lines.is_none() {
            let lines = format!("lines {} to {}", first.line, rows[count - 1].last_line);
            self.notes.push(format!("{lines} are taken for its header; header => 1 would make all but the first rows"));
        } else if has_value && options.header.is_none() {
            self.notes.push("its first line is taken for the names; header => false would make it a row".into());
        }
        if is_short && options.names.len() != self.width {
            if options.names.is_empty() && !header::has_row_names(first, rest) {
                let fix = |names: Vec<String>| format!("header => true, {}", as_list_option("names", &names));
                let before = fix([&["row".into()], &names[..]].concat());
                let (after, skip) = (fix([&names[..], &["last".into()]].concat()), first.last_line);
                let message = format!("line {}: its header has one name fewer than its rows have values", first.line);
                return Err(Code::BadData.error(message).with_hint(format!(
                    "If the first column has no name, give read_csv {before}. If the last has none, give it {after}. \
                     If the line is a title, give it skip => {skip}."
                )));
            }
            names.insert(0, String::new());
            let note = "its header has no name for the first column, which is taken for row names";
            self.notes.extend(options.names.is_empty().then(|| note.into()));
        }
        self.may_repeat_header = names.len() > 1 && !has_value && !options.is_declared;
        (self.width, self.header, self.skipped_lines) = (names.len(), Some(names), rows[count - 1].last_line);
        Ok(())
    }
}
