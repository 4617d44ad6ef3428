//! `LIKE` and `ILIKE`, and `SIMILAR TO`, whose patterns are rewritten to regular expressions.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Scalar};
use arrow::compute::kernels::{cast::cast, comparison};
use itertools::Itertools;

use super::regex::first_group;
use super::strings::write_in_case;
use crate::error::{Code, Result};
use crate::expr::function::{Args, Table};
use crate::types::Type::{Bool, Bytea, Char, Text};

/// Arrow's kernel compiles the pattern on each call, which pays off only for at least this many rows.
const MIN_ARROW_ROWS: usize = 256;
/// Arrow makes a regular expression of some patterns, which must not reach that library's limit of size.
const MAX_ARROW_PATTERN_BYTES: usize = 256;

pub(crate) fn register(table: &mut Table) {
    // The padding of a `CHAR(n)` takes part in a match.
    for of in [Text, Char] {
        table.add("~~, !~~", &[of, Text], Bool, like);
        table.add("~~*, !~~*", &[of, Text], Bool, ilike);
    }
    table.add("~~", &[Bytea; 2], Bool, |args| args.map2(|bytes, pattern| matches(bytes, pattern, |_| 1)));
    table.add("!~~", &[Bytea; 2], Bool, |args| args.map2(|bytes, pattern| Ok(!matches(bytes, pattern, |_| 1)?)));
    table.add("like_escape", &[Text, Text], Text, |args| {
        args.map2(|pattern: &str, escape: &str| with_backslashes::<char, String>(pattern.chars(), escape.chars()))
    });
    table.add("like_escape", &[Bytea, Bytea], Bytea, |args| {
        args.map2(|pattern: &[u8], escape: &[u8]| {
            with_backslashes::<u8, Vec<u8>>(pattern.iter().copied(), escape.iter().copied())
        })
    });

    table.add("similar_to_escape", &[Text], Text, |args| args.map1(|pattern: &str| to_regex(pattern, "\\")));
    table.add("similar_to_escape", &[Text, Text], Text, |args| args.map2(to_regex));
    table.add("substring", &[Text, Text, Text], Text, |args| {
        args.map3(|text: &str, pattern: &str, escape: &str| first_group(text, &to_regex(pattern, escape)?))
    });
}

fn like(args: &Args<'_>) -> Result<ArrayRef> {
    let (texts, patterns, expected) = (&args.columns[0], &args.columns[1], !args.name.starts_with('!'));
    if texts.len() >= MIN_ARROW_ROWS
        && let Some(pattern) = args.constant::<&str>(1)
        && pattern.len() <= MAX_ARROW_PATTERN_BYTES
        && !pattern.ends_with('\\')
    {
        let kernel = if expected { comparison::like } else { comparison::nlike };
        return Ok(Arc::new(kernel(texts, &Scalar::new(cast(patterns, texts.data_type())?))?));
    }
    args.map2(|text: &str, pattern: &str| Ok(matches_text(text, pattern)? == expected))
}

fn ilike(args: &Args<'_>) -> Result<ArrayRef> {
    let (mut lower_text, mut lower_pattern, expected) = (String::new(), String::new(), !args.name.starts_with('!'));
    args.map2(|text: &str, pattern: &str| {
        write_in_case::<false>(text, &mut lower_text);
        write_in_case::<false>(pattern, &mut lower_pattern);
        Ok(matches_text(&lower_text, &lower_pattern)? == expected)
    })
}

fn matches_text(text: &str, pattern: &str) -> Result<bool> {
    matches(text.as_bytes(), pattern.as_bytes(), |first| first.leading_ones().max(1) as usize)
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
            [b'\\'] => return Err(Code::InvalidEscape.error("LIKE pattern must not end with escape character")),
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
fn escape_character<T>(escape: impl Iterator<Item = T>) -> Result<Option<T>> {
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

/// Rewrites a `SIMILAR TO` pattern as a regular expression. Two escaped double quotes mark the part that `substring`
/// returns, which becomes the only capturing group.
fn to_regex(pattern: &str, escape: &str) -> Result<String> {
    let escape = escape_character(escape.chars())?;
    let (mut regex, mut characters) = (String::from("^(?:"), pattern.chars());
    // The part before the marks matches as little as it can, and the part between them as much.
    let mut separators = ["){1,1}?(", "){1,1}(?:"].into_iter();
    let message = "SQL regular expression may not contain more than two escape-double-quote separators";
    let too_many = || Code::InvalidEscape.error(message);
    let (mut open_brackets, mut class_start) = (0_usize, 0);
    while let Some(next) = characters.next() {
        match next {
            _ if Some(next) == escape => match characters.next() {
                Some('"') if open_brackets == 0 => regex.push_str(separators.next().ok_or_else(too_many)?),
                Some(escaped) => regex.extend(['\\', escaped]),
                None => {}
            },
            '\\' => regex.push_str(r"\\"),
            '[' => {
                regex.push(next);
                class_start = if open_brackets == 0 { regex.len() } else { class_start };
                open_brackets += 1;
            }
            _ if open_brackets > 0 => {
                // A bracket that is the first member of a class does not close it.
                open_brackets -= usize::from(next == ']' && !matches!(&regex[class_start..], "" | "^"));
                regex.push(next);
            }
            '%' => regex.push_str(".*"),
            '_' => regex.push('.'),
            '(' => regex.push_str("(?:"),
            '.' | '^' | '$' => regex.extend(['\\', next]),
            _ => regex.push(next),
        }
    }
    Ok(regex + ")$")
}
