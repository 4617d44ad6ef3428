//! Finds the lines below a table, such as totals and disclaimers.

use std::collections::VecDeque;
use std::io::{BufRead, Read};
use std::path::Path;

use super::decode;
use super::limits::{CancelCheck, MAX_ROW_BYTES, MAX_VALUE_BYTES};
use super::options::FileOptions;
use super::profile::ColumnProfile;
use super::split::{Cell, is_filled};
use crate::error::Result;

/// Returns the number of the first of the last `count` lines that are not empty. This reads the whole file.
pub(super) fn first_line(
    path: &Path,
    count: u64,
    options: &FileOptions,
    check_cancelled: CancelCheck<'_>,
) -> Result<Option<u64>> {
    let (mut source, mut lines) = (decode::open(path, options.encoding)?, VecDeque::new());
    let (mut text, mut line) = (Vec::new(), 1_u64);
    while (&mut source).take(MAX_ROW_BYTES as u64).read_until(b'\n', &mut text)? > 0 {
        if line.is_multiple_of(1 << 14) {
            check_cancelled()?;
        }
        if is_filled(&text) {
            lines.push_back(line);
        }
        if lines.len() as u64 > count {
            lines.pop_front();
        }
        line += u64::from(text.ends_with(b"\n"));
        text.clear();
    }
    Ok(lines.pop_front())
}

/// A last row that is labelled as the sum of the others. Read as a row, it would double every sum.
pub(super) struct Totals {
    pub line: u64,
    pub label: String,
    /// Whether the row cannot be an ordinary one, because it lacks the time that the row before it has.
    pub is_certain: bool,
}

fn is_label_of_totals(text: &str) -> bool {
    const WORDS: [&str; 14] = [
        "total",
        "totals",
        "subtotal",
        "sum",
        "summe",
        "gesamt",
        "gesamtsumme",
        "totale",
        "totaal",
        "summa",
        "suma",
        "итого",
        "合計",
        "合计",
    ];
    if text.len() > MAX_VALUE_BYTES {
        return false;
    }
    let text = text.to_lowercase();
    let words = Vec::from_iter(text.split(|next: char| !next.is_alphanumeric()).filter(|word| !word.is_empty()));
    words.len() <= 3 && [words.first(), words.last()].into_iter().flatten().any(|word| WORDS.contains(word))
}

impl Totals {
    /// Returns the last of `rows`, which is on `line`, if it looks like a row of totals.
    pub fn of(rows: &[&[Cell<'_>]], line: u64, options: &FileOptions) -> Option<Self> {
        let (last, earlier) = rows.split_last()?;
        let column = last.iter().position(|cell| !cell.text.is_empty())?;
        let label = Some(last[column].text.trim()).filter(|text| is_label_of_totals(text))?;
        let has = |row: &[Cell<'_>], test: fn(&ColumnProfile) -> bool| {
            row.iter().any(|cell| test(&ColumnProfile::of([cell], options)))
        };
        let is_totals = has(last, ColumnProfile::is_typed)
            && !has(last, ColumnProfile::is_time)
            && !earlier.is_empty()
            && earlier.iter().all(|row| !is_label_of_totals(&row[column].text));
        let is_certain = earlier.last().is_some_and(|row| has(row, ColumnProfile::is_time));
        is_totals.then(|| Self { line, label: label.into(), is_certain })
    }
}
