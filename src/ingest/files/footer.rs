//! Finds the lines below a table, such as totals and disclaimers.

use std::collections::VecDeque;
use std::io::{BufRead, Read};
use std::path::Path;

use super::decode;
use super::limits::{MAX_ROW_BYTES, MAX_VALUE_BYTES};
use super::options::FileOptions;
use super::profile::{has_time, has_value};
use super::split::{Cell, is_filled};
use crate::error::Result;
use crate::kernels::cancellation;

/// Returns the first of the lines that the option `footer` leaves out, if there are any. This reads the whole file.
pub(super) fn first_line(path: &Path, options: &FileOptions) -> Result<Option<u64>> {
    let Some(count @ 1..) = options.footer else { return Ok(None) };
    let (mut source, mut lines) = (decode::open(path, options.encoding)?, VecDeque::new());
    let (mut text, mut line) = (Vec::new(), 1_u64);
    while (&mut source).take(MAX_ROW_BYTES as u64).read_until(b'\n', &mut text)? > 0 {
        if line.is_multiple_of(1 << 14) {
            cancellation::check()?;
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
    const LABELS: &str = "total totals subtotal sum summe gesamt gesamtsumme totale totaal summa suma итого 合計 合计";
    if text.len() > MAX_VALUE_BYTES {
        return false;
    }
    let text = text.to_lowercase();
    let words = Vec::from_iter(text.split(|next: char| !next.is_alphanumeric()).filter(|word| !word.is_empty()));
    words.len() <= 3 && LABELS.split(' ').any(|label| [words.first(), words.last()].contains(&Some(&label)))
}

impl Totals {
    /// Returns the last of `rows`, which is on `line`, if it looks like a row of totals.
    pub fn of(rows: &[&[Cell<'_>]], line: u64, options: &FileOptions) -> Option<Self> {
        let (last, earlier) = rows.split_last()?;
        let column = last.iter().position(|cell| !cell.text.is_empty())?;
        let label = Some(last[column].text.trim()).filter(|text| is_label_of_totals(text))?;
        let is_totals = has_value(last, options)
            && !has_time(last, options)
            && earlier.iter().all(|row| !is_label_of_totals(&row[column].text));
        let is_certain = has_time(earlier.last()?, options);
        is_totals.then(|| Self { line, label: label.into(), is_certain })
    }
}
