//! Finds the title and the header among the first rows of delimited text.

use itertools::Itertools;

use super::options::FileOptions;
use super::profile::{ColumnProfile, has_value};
use super::split::{Cell, is_blank};
use crate::error::{Code, Result};

pub(super) const MAX_TITLE_ROWS: usize = 50;
const MAX_HEADER_ROWS: usize = 5;

/// One of a file's first rows. It has several lines if a quoted cell has a line break.
pub(super) struct Row<'a> {
    pub cells: Vec<Cell<'a>>,
    pub line: u64,
    pub last_line: u64,
}

impl Row<'_> {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.text.is_empty()).count()
    }

    fn text(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", |cell| cell.text.trim())
    }
}

fn profile_of(column: usize, rows: &[Row<'_>], options: &FileOptions) -> ColumnProfile {
    ColumnProfile::of(rows.iter().filter_map(|row| row.cells.get(column)), options)
}

/// Whether a cell is neither missing nor a value of some type.
fn is_word(cell: &Cell<'_>, options: &FileOptions) -> bool {
    let profile = ColumnProfile::of([cell], options);
    profile.has_values && !profile.is_typed()
}

/// Returns the width of the table: that whose rows have the most cells in total. A long preamble of short lines then
/// does not outweigh a short table.
fn table_width(rows: &[Row<'_>]) -> usize {
    let widths = rows.iter().map(|row| row.cells.len()).counts();
    widths.into_iter().max_by_key(|&(width, count)| (count > 1 && width > 1, count * width, width)).map_or(0, |it| it.0)
}

/// Whether `row` has names above the values of `rest`. Returns `None` if all columns are text, which leaves no
/// evidence.
pub(super) fn is_header(row: &Row<'_>, rest: &[Row<'_>], options: &FileOptions) -> Option<bool> {
    let is_typed = |column: usize, cell| match rest {
        [] => ColumnProfile::of([cell], options).is_typed(),
        _ => profile_of(column, rest, options).is_typed(),
    };
    let typed = row.cells.iter().enumerate().filter(|&(column, cell)| is_typed(column, cell));
    let mut verdicts = typed.map(|(_, cell)| is_word(cell, options)).peekable();
    verdicts.peek().is_some().then(|| verdicts.any(|is_name| is_name))
}

/// Returns the rows from the first that has a value, and the index of that row, if it is near the top. The last row is
/// left out, since it may have totals.
fn body<'r, 'a>(rows: &'r [Row<'a>], options: &FileOptions) -> Option<(usize, &'r [Row<'a>])> {
    let start = rows.iter().take(MAX_HEADER_ROWS).position(|row| has_value(&row.cells, options))?;
    Some((start, &rows[start..(rows.len() - 1).max(start + 1)]))
}

/// Returns how many rows of a title stand above the header. A row of a title does not fill the table's width.
pub(super) fn title_rows(rows: &[Row<'_>], options: &FileOptions) -> Result<usize> {
    let width = table_width(rows);
    let is_full = |row: &Row<'_>| row.cells.get(width..).is_some_and(is_blank) && 2 * row.filled() > width;
    let count = rows.iter().take(MAX_TITLE_ROWS).position(is_full).unwrap_or(0);
    let [first, rest @ ..] = &rows[count..] else { return Ok(0) };
    // A later row could be the real header if it is set off from the first. A bank's preamble ends with an empty line,
    // and a title that happens to have a comma or two also has spaces.
    let is_set_off = |at: usize| {
        rest[at].line > rows[count + at].last_line + 1
            || at == 0 && width <= 3 && first.cells.iter().any(|cell| cell.text.contains(' '))
    };
    let is_rival = |&at: &usize| {
        is_set_off(at) && is_full(&rest[at]) && is_header(&rest[at], &rest[at + 1..], options) == Some(true)
    };
    let verdict = is_header(first, rest, options);
    if options.header.is_none()
        && verdict.is_none()
        && index_row(&rows[count..], options).is_none()
        && let Some(at) = (0..rest.len().saturating_sub(1).min(MAX_TITLE_ROWS)).find(is_rival)
    {
        let (title, header) = (first.line, rest[at].line);
        return Err(Code::BadData
            .error(format!("either line {title} or line {header} could be its header"))
            .with_hint(format!("Give read_csv skip => {}, or skip => {}.", title - 1, header - 1)));
    }
    let is_lone = |row: &Row<'_>| row.filled() == 1 && !row.cells[0].text.is_empty();
    let has_title = verdict
        .or_else(|| is_header(first, body(rest, options)?.1, options))
        .unwrap_or_else(|| rows[..count].iter().all(is_lone) && (width > 2 || rows[0].cells.len() < width));
    Ok(if has_title { count } else { 0 })
}

/// Where columns have several levels of names, as those of yfinance do, pandas writes a line for each level, and then
/// one with only the names of the index. Returns the place of that line.
fn index_row(rows: &[Row<'_>], options: &FileOptions) -> Option<usize> {
    let width = rows.first()?.cells.len();
    let is_index = |row: &Row<'_>| {
        let (names, rest) = row.cells.split_at(row.filled());
        row.cells.len() == width && !rest.is_empty() && names.iter().all(|cell| is_word(cell, options))
    };
    let at = (2..rows.len().min(MAX_HEADER_ROWS)).find(|&at| is_index(&rows[at]))?;
    let (index_width, below) = (rows[at].filled(), &rows[at + 1..]);
    let is_level = |row: &Row<'_>| {
        (index_width..width).all(|column| !row.text(column).is_empty()) && !has_value(&row.cells[..1], options)
    };
    let is_over_values = match below {
        [] => rows[..at].iter().all(|row| ["Price", "Ticker"].contains(&row.text(0))),
        _ => (0..index_width).any(|column| profile_of(column, below, options).is_typed()),
    };
    (is_over_values && rows[..at].iter().all(is_level)).then_some(at)
}

/// How many rows the header has, given that the first of `rows` belongs to it.
pub(super) fn header_rows(rows: &[Row<'_>], options: &FileOptions) -> usize {
    if let Some(at) = index_row(rows, options) {
        return at + 1;
    }
    let Some((count @ 1.., body)) = body(&rows[1..], options) else { return 1 };
    let profiles = (0..rows[0].cells.len()).map(|column| profile_of(column, body, options)).collect_vec();
    let has_events = profiles.len() > 1 && profiles.iter().any(ColumnProfile::is_time);
    let is_header_row = |row: &&Row<'_>| {
        // For each column with values, or for each with texts: whether the row has a word above it.
        let words_over = |is_typed: bool| {
            let columns = row.cells.iter().zip(&profiles).filter(|(_, profile)| profile.is_typed() == is_typed);
            columns.map(|(cell, _)| is_word(cell, options)).collect_vec()
        };
        let (over_values, over_texts) = (words_over(true), words_over(false));
        let has_key = is_word(&row.cells[0], options) && !profiles[0].is_time();
        let is_complete = over_values.len() > 1 && !over_values.contains(&false);
        // A row of events would have its time. One that has texts of its own and repeats a word, as in
        // `A1,pending,pending`, is an event all the same.
        match over_texts.contains(&true) {
            true => is_complete && row.cells.iter().map(|cell| &cell.text).all_unique(),
            false => is_complete || has_events && !has_key && over_values.contains(&true),
        }
    };
    1 + rows[1..=count].iter().take_while(is_header_row).count()
}

/// Returns the column names in a header that consists of the first `count` of `rows`. Names may be empty or repeated.
pub(super) fn names(rows: &[Row<'_>], count: usize, options: &FileOptions) -> Vec<String> {
    let width = rows[0].cells.len();
    let texts = |row: &Row<'_>| (0..width).map(|column| row.text(column).to_owned()).collect_vec();
    let joined = |levels: &[&Row<'_>], column: usize| {
        levels.iter().map(|row| row.text(column)).filter(|name| !name.is_empty()).join("_")
    };
    if count > 2 && index_row(rows, options) == Some(count - 1) {
        let index = &rows[count - 1];
        // A level that is the same for all columns, such as a single ticker, adds nothing to their names.
        let differs = |row: &&Row<'_>| !(index.filled()..width).map(|column| row.text(column)).all_equal();
        let mut levels = rows[..count - 1].iter().filter(differs).collect_vec();
        levels.extend(levels.is_empty().then_some(&rows[0]));
        let name = |column| if column < index.filled() { index.text(column).into() } else { joined(&levels, column) };
        return (0..width).map(name).collect();
    }
    // The line with the most different texts has the names. Lines of units or of group names repeat themselves.
    let levels = rows[..count].iter().collect_vec();
    let variety =
        |row: &Row<'_>| (0..width).map(|column| row.text(column)).filter(|it| !it.is_empty()).unique().count();
    let best = levels.iter().rev().max_by_key(|row| (variety(row), count > 1 && !has_value(&row.cells, options)));
    let (best, all) =
        (texts(best.unwrap_or(&&rows[0])), (0..width).map(|column| joined(&levels, column)).collect_vec());
    if !best.iter().filter(|name| !name.is_empty()).all_unique() && all.iter().all_unique() { all } else { best }
}

/// Whether the rows start with the row names that R writes, for which its header has no name. R quotes those as it
/// does all texts, and leaves numbers bare.
pub(super) fn has_row_names(header: &Row<'_>, rest: &[Row<'_>]) -> bool {
    header.cells.iter().chain(rest.iter().map(|row| &row.cells[0])).all(|cell| cell.is_quoted)
        && rest.iter().map(|row| row.text(0)).all_unique()
        && rest.iter().flat_map(|row| &row.cells).any(|cell| !cell.is_quoted && !cell.text.is_empty())
}
