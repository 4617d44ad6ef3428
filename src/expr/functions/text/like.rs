//! `LIKE` and `ILIKE`.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Scalar};
use arrow::compute::kernels::{cast::cast, comparison};
use itertools::Itertools;

use super::case::write_lower;
use crate::error::{Code, Error, Result};
use crate::expr::function::{Args, Table};
use crate::types::Type::{Bool, Bytea, Char, Text};

/// Arrow's kernel compiles the pattern on each call, which pays off only for at least this many rows.
const MIN_ARROW_ROWS: usize = 256;
/// Arrow makes a regular expression of some patterns, which must not reach that library's limit of size.
const MAX_ARROW_PATTERN_BYTES: usize = 256;

pub(super) fn register(table: &mut Table) {
    // The padding of a `CHAR(n)` takes part in a match.
    for of in [Text, Char] {
        table.add("~~", &[of, Text], Bool, |args| like(args, true));
        table.add("!~~", &[of, Text], Bool, |args| like(args, false));
        table.add("~~*", &[of, Text], Bool, |args| ilike(args, true));
        table.add("!~~*", &[of, Text], Bool, |args| ilike(args, false));
    }
    table.add("~~", &[Bytea, Bytea], Bool, |args| args.map2(matches_bytes));
    table.add("!~~", &[Bytea, Bytea], Bool, |args| {
        args.map2(|bytes: &[u8], pattern: &[u8]| matches_bytes(bytes, pattern).map(|found| !found))
    });
    table.add("like_escape", &[Text, Text], Text, |args| {
        args.map2(|pattern: &str, escape: &str| with_backslashes::<char, String>(pattern.chars(), escape.chars()))
    });
    table.add("like_escape", &[Bytea, Bytea], Bytea, |args| {
        args.map2(|pattern: &[u8], escape: &[u8]| {
            with_backslashes::<u8, Vec<u8>>(pattern.iter().copied(), escape.iter().copied())
        })
    });
}

fn like(args: &Args<'_>, expected: bool) -> Result<ArrayRef> {
    let (texts, patterns) = (&args.columns[0], &args.columns[1]);
    if texts.len() >= MIN_ARROW_ROWS
        && patterns.len() == 1
        && let Some(pattern) = args.get::<&str>(1)?(0)
        && pattern.len() <= MAX_ARROW_PATTERN_BYTES
        && !pattern.ends_with('\\')
    {
        let kernel = if expected { comparison::like } else { comparison::nlike };
        return Ok(Arc::new(kernel(texts, &Scalar::new(cast(patterns, texts.data_type())?))?));
    }
    args.map2(|text: &str, pattern: &str| Ok(matches_text(text, pattern)? == expected))
}

fn ilike(args: &Args<'_>, expected: bool) -> Result<ArrayRef> {
    let (mut lower_text, mut lower_pattern) = (String::new(), String::new());
    args.map2(|text: &str, pattern: &str| {
        write_lower(text, &mut lower_text);
        write_lower(pattern, &mut lower_pattern);
        Ok(matches_text(&lower_text, &lower_pattern)? == expected)
    })
}

fn matches_text(text: &str, pattern: &str) -> Result<bool> {
    matches(text.as_bytes(), pattern.as_bytes(), |first| first.leading_ones().max(1) as usize)
}

fn matches_bytes(bytes: &[u8], pattern: &[u8]) -> Result<bool> {
    matches(bytes, pattern, |_| 1)
}

fn ends_with_escape() -> Error {
    Code::InvalidEscape.error("LIKE pattern must not end with escape character")
}

/// Matches a `LIKE` pattern. `width` returns the length of a character from its first byte.
///
/// After a mismatch, only the latest `%` is extended by a character, since extending an earlier one could not do
/// better.
fn matches(mut text: &[u8], mut pattern: &[u8], width: impl Fn(u8) -> usize) -> Result<bool> {
    let mut retry = None;
    while let Some(&next) = text.first() {
        (text, pattern) = match pattern {
            [b'%'] => return Ok(true),
            [b'%', rest @ ..] => *retry.insert((text, rest)),
            [b'_', rest @ ..] => (&text[width(next)..], rest),
            [b'\\'] => return Err(ends_with_escape()),
            [b'\\', literal, rest @ ..] if *literal == next => (&text[1..], rest),
            [literal, rest @ ..] if *literal == next && next != b'\\' => (&text[1..], rest),
            _ => match retry {
                Some((start, rest)) => *retry.insert((&start[width(start[0])..], rest)),
                None => return Ok(false),
            },
        };
    }
    Ok(pattern.iter().all(|&next| next == b'%'))
}

/// The character of an `ESCAPE` clause. An empty clause turns escapes off.
pub(super) fn escape_character<T>(escape: impl Iterator<Item = T>) -> Result<Option<T>> {
    let hint = "Escape string must be empty or one character.";
    escape.at_most_one().map_err(|_| Code::InvalidEscape.error("invalid escape string").with_hint(hint))
}

/// Rewrites a pattern that has an escape character of its own to one that has the backslash.
fn with_backslashes<T: Copy + PartialEq + From<u8>, Pattern: Default + Extend<T>>(
    mut pattern: impl Iterator<Item = T>,
    escape: impl Iterator<Item = T>,
) -> Result<Pattern> {
    let (escape, backslash, mut rewritten) = (escape_character(escape)?, T::from(b'\\'), Pattern::default());
    while let Some(next) = pattern.next() {
        match next {
            _ if Some(next) == escape => rewritten.extend([backslash].into_iter().chain(pattern.next())),
            _ if next == backslash => rewritten.extend([backslash; 2]),
            _ => rewritten.extend([next]),
        }
    }
    Ok(rewritten)
}
