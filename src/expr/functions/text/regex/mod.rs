//! The operators and functions that take a regular expression. Those are in PostgreSQL's syntax, and `regex-automata`
//! runs them in time that is linear in the text.

mod compiled;
mod lexer;
mod options;
mod parser;

use std::ops::Range;
use std::rc::Rc;

use arrow::array::{ArrayRef, ListBuilder, StringBuilder};

use super::substring::{length, split};
use crate::error::{Code, Result};
use crate::expr::function::{Args, Table};
use crate::expr::functions::kernel::{TEXTS, append, arrays, count, push_text};
use crate::types::Type::{Bool, Char, Int4, Text};
use crate::types::list_of;
use compiled::{Match, Regex};
use options::Options;

pub(crate) fn register(table: &mut Table) {
    // The padding of a `CHAR(n)` takes part in a match.
    for of in [Text, Char] {
        table.add("~, !~, ~*, !~*", &[of, Text], Bool, operator);
    }
    table.add("substring", &[Text, Text], Text, |args| args.map2(first_group));
    table.add("regexp_like", &[Text; 3], Bool, regexp_like).optional(1);
    table.add("regexp_match", &[Text; 3], TEXTS, regexp_match).optional(1);
    let matches = table.add("regexp_matches", &[Text; 3], TEXTS.array(), regexp_matches);
    matches.optional(1).returning(|_| Ok(list_of(&TEXTS.field()))).set_returning();
    table.add("regexp_split_to_array", &[Text; 3], TEXTS, regexp_split).optional(1);
    table.add("regexp_split_to_table", &[Text; 3], TEXTS, regexp_split).optional(1).set_returning();
    table.add("regexp_replace", &[Text; 4], Text, |args| regexp_replace(args, 3));
    let parameters = &[Text, Text, Text, Int4, Int4, Text];
    table.add("regexp_replace", parameters, Text, |args| regexp_replace(args, 5)).optional(3);
    table.add("regexp_count", &[Text, Text, Int4, Text], Int4, regexp_count).optional(2);
    table.add("regexp_substr", &[Text, Text, Int4, Int4, Text, Int4], Text, regexp_substr).optional(4);
    table.add("regexp_instr", &[Text, Text, Int4, Int4, Int4, Text, Int4], Int4, regexp_instr).optional(5);
}

/// The text of a row, its pattern, and whether it has the flag `g`.
type Search<'a> = (&'a str, Rc<Regex>, bool);

/// Reads the arguments that all `regexp_` functions have. A row has no search if one of them is NULL.
fn searches<'a>(args: &Args<'a>, flags_at: usize) -> Result<impl Fn(usize) -> Result<Option<Search<'a>>> + use<'a>> {
    let (text, pattern, flags) = (args.get::<&str>(0)?, args.get::<&str>(1)?, args.get_or(flags_at, "")?);
    let (name, takes_global) = (args.name, matches!(args.name, "regexp_matches" | "regexp_replace"));
    Ok(move |row| {
        let (Some(text), Some(pattern), Some(flags)) = (text(row), pattern(row), flags(row)) else { return Ok(None) };
        let (options, is_global) = Options::of_flags(flags)?;
        let regex = Regex::cached(pattern, options)?;
        if is_global && !takes_global {
            return Err(Code::InvalidParameter.error(format!("{name}() does not support the \"global\" option")));
        }
        Ok(Some((text, regex, is_global)))
    })
}

fn require(is_valid: bool, parameter: &str, value: i64) -> Result<usize> {
    let invalid = || Code::InvalidParameter.error(format!("invalid value for parameter \"{parameter}\": {value}"));
    is_valid.then(|| count(value)).ok_or_else(invalid)
}

/// The byte at which the character at `position` begins. It lies beyond the text if even its end is before that.
fn start_byte(text: &str, position: i64) -> Result<usize> {
    let skipped = require(position > 0, "start", position)? - 1;
    let before = split(text, skipped).0;
    Ok(before.len() + usize::from(count(length(before)) < skipped))
}

/// Computes `~`. A `!` before the symbol negates it, and a `*` after it ignores letter case.
fn operator(args: &Args<'_>) -> Result<ArrayRef> {
    let options = Options { ignores_case: args.name.ends_with('*'), ..Options::default() };
    let expected = !args.name.starts_with('!');
    args.map2(|text: &str, pattern: &str| Ok(Regex::cached(pattern, options)?.engine.is_match(text) == expected))
}

/// What the first group matches, or the whole pattern if it has no group.
pub(super) fn first_group<'t>(text: &'t str, pattern: &str) -> Result<Option<&'t str>> {
    let regex = Regex::cached(pattern, Options::default())?;
    Ok(regex.matches(text, 0, true).next().and_then(|found| text.get(found.group_or_whole(1)?)))
}

fn regexp_like(args: &Args<'_>) -> Result<ArrayRef> {
    let search = searches(args, 2)?;
    args.each_row(|row| Ok(search(row)?.map(|(text, regex, _)| regex.engine.is_match(text))))
}

fn push_groups(text: &str, regex: &Regex, found: &Match<'_>, array: &mut StringBuilder) -> Result<()> {
    let mut groups = (1..=regex.groups.len().max(1)).map(|group| found.group_or_whole(group));
    groups.try_for_each(|range| push_text(array, range.map(|range| &text[range])))
}

fn regexp_match(args: &Args<'_>) -> Result<ArrayRef> {
    let search = searches(args, 2)?;
    arrays(args.rows, |row, array| {
        let Some((text, regex, _)) = search(row)? else { return Ok(false) };
        let Some(found) = regex.matches(text, 0, true).next() else { return Ok(false) };
        push_groups(text, &regex, &found, array).map(|()| true)
    })
}

fn regexp_matches(args: &Args<'_>) -> Result<ArrayRef> {
    let search = searches(args, 2)?;
    arrays(args.rows, |row, matches: &mut ListBuilder<StringBuilder>| {
        let Some((text, regex, is_global)) = search(row)? else { return Ok(true) };
        for found in regex.matches(text, 0, true).take(if is_global { usize::MAX } else { 1 }) {
            push_groups(text, &regex, &found, matches.values())?;
            matches.append(true);
        }
        Ok(true)
    })
}

fn regexp_split(args: &Args<'_>) -> Result<ArrayRef> {
    let search = searches(args, 2)?;
    arrays(args.rows, |row, array| {
        let Some((text, regex, _)) = search(row)? else { return Ok(false) };
        let mut start = 0;
        for Match { whole, .. } in regex.matches(text, 0, false) {
            // An empty match does not split at either end of the text, or directly after another match.
            if whole.start < text.len() && whole.end > start {
                push_text(array, Some(&text[start..whole.start]))?;
                start = whole.end;
            }
        }
        push_text(array, Some(&text[start..])).map(|()| true)
    })
}

fn regexp_count(args: &Args<'_>) -> Result<ArrayRef> {
    let (search, start) = (searches(args, 3)?, args.get_or(2, 1_i64)?);
    args.each_row(|row| {
        let Some(start) = start(row) else { return Ok(None) };
        let Some((text, regex, _)) = search(row)? else { return Ok(None) };
        Ok(Some(regex.matches(text, start_byte(text, start)?, false).count() as i64))
    })
}

/// The bytes of a group in the `n`th match from the character at `start` on.
fn nth_group(text: &str, regex: &Regex, [start, n, group]: [i64; 3]) -> Result<Option<Range<usize>>> {
    let (start, n, group) = (start_byte(text, start)?, require(n > 0, "n", n)?, require(group >= 0, "subexpr", group)?);
    Ok(regex.matches(text, start, group > 0).nth(n - 1).and_then(|found| found.group_or_whole(group)))
}

fn regexp_substr(args: &Args<'_>) -> Result<ArrayRef> {
    let search = searches(args, 4)?;
    let (start, n, group) = (args.get_or(2, 1_i64)?, args.get_or(3, 1_i64)?, args.get_or(5, 0_i64)?);
    args.each_row(|row| {
        let (Some(start), Some(n), Some(group)) = (start(row), n(row), group(row)) else { return Ok(None) };
        let Some((text, regex, _)) = search(row)? else { return Ok(None) };
        Ok(nth_group(text, &regex, [start, n, group])?.map(|range| &text[range]))
    })
}

fn regexp_instr(args: &Args<'_>) -> Result<ArrayRef> {
    let (search, end) = (searches(args, 5)?, args.get_or(4, 0_i64)?);
    let (start, n, group) = (args.get_or(2, 1_i64)?, args.get_or(3, 1_i64)?, args.get_or(6, 0_i64)?);
    args.each_row(|row| {
        let (Some(start), Some(n), Some(group)) = (start(row), n(row), group(row)) else { return Ok(None) };
        let Some(end) = end(row) else { return Ok(None) };
        let Some((text, regex, _)) = search(row)? else { return Ok(None) };
        let wants_end = require(matches!(end, 0 | 1), "endoption", end)? == 1;
        let found = nth_group(text, &regex, [start, n, group])?;
        Ok(Some(found.map_or(0, |range| length(&text[..if wants_end { range.end } else { range.start }]) + 1)))
    })
}

/// Computes `regexp_replace`. The optional start and number of the match stand between the replacement and the flags.
fn regexp_replace(args: &Args<'_>, flags_at: usize) -> Result<ArrayRef> {
    let (search, replacement) = (searches(args, flags_at)?, args.get::<&str>(2)?);
    let given = |index: usize| (index < flags_at.min(args.columns.len())).then(|| args.get::<i64>(index)).transpose();
    let (start, n) = (given(3)?, given(4)?);
    args.write_rows(|row, out| {
        let start = start.as_ref().map_or(Some(1), |start| start(row));
        let n = n.as_ref().map_or(Some(None), |n| n(row).map(Some));
        let (Some(replacement), Some(start), Some(n)) = (replacement(row), start, n) else { return Ok(false) };
        let Some((text, regex, is_global)) = search(row)? else { return Ok(false) };
        let (skipped, replaced) = match n.unwrap_or(i64::from(!is_global)) {
            0 => (0, usize::MAX),
            n => (require(n > 0, "n", n)? - 1, 1),
        };
        let (start, mut copied) = (start_byte(text, start)?, 0);
        for found in regex.matches(text, start, replacement.contains('\\')).skip(skipped).take(replaced) {
            append(out, &text[copied..found.whole.start])?;
            expand(replacement, text, &found, out)?;
            copied = found.whole.end;
        }
        append(out, &text[copied..]).map(|()| true)
    })
}

/// Appends a replacement, in which `\1` to `\9` are groups, `\&` is the match and `\\` is a backslash.
fn expand(mut replacement: &str, text: &str, found: &Match<'_>, out: &mut String) -> Result<()> {
    let group = |number: u8| found.group(number.into()).map_or("", |range| &text[range]);
    while let Some((plain, rest)) = replacement.split_once('\\') {
        let (inserted, used) = match rest.bytes().next() {
            Some(digit @ b'1'..=b'9') => (group(digit - b'0'), 1),
            Some(b'&') => (group(0), 1),
            next => ("\\", usize::from(next == Some(b'\\'))),
        };
        append(out, plain)?;
        append(out, inserted)?;
        replacement = &rest[used..];
    }
    append(out, replacement)
}
