//! The operators and functions that take a regular expression.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::Field;

use super::compiled::{Match, Regex};
use super::options::Options;
use crate::error::{Code, Result};
use crate::expr::function::{Args, Kernel, Table};
use crate::expr::functions::text::kernel::{TEXTS, TextArrays, append, count, write_rows};
use crate::expr::functions::text::substring::{length, split};
use crate::types::Type::{self, Bool, Char, Int4, Text};
use crate::types::list_of;
use crate::types::rows::Reader;

pub(in crate::expr::functions::text) fn register(table: &mut Table) {
    // The padding of a `CHAR(n)` takes part in a match.
    for of in [Text, Char] {
        table.add("~", &[of, Text], Bool, |args| operator(args, false, true));
        table.add("!~", &[of, Text], Bool, |args| operator(args, false, false));
        table.add("~*", &[of, Text], Bool, |args| operator(args, true, true));
        table.add("!~*", &[of, Text], Bool, |args| operator(args, true, false));
    }
    table.add("substring", &[Text, Text], Text, |args| args.map2(first_group));
    for parameters in [&[Text, Text][..], &[Text, Text, Text]] {
        table.add("regexp_like", parameters, Bool, regexp_like);
        table.add("regexp_match", parameters, TEXTS, regexp_match);
        table
            .add("regexp_matches", parameters, TEXTS.array(), regexp_matches)
            .returning(|_| Ok(list_of(&TEXTS.field())))
            .set_returning();
        table.add("regexp_split_to_array", parameters, TEXTS, |args| regexp_split(args, "regexp_split_to_array"));
        table
            .add("regexp_split_to_table", parameters, TEXTS, |args| regexp_split(args, "regexp_split_to_table"))
            .set_returning();
    }
    table.add("regexp_replace", &[Text, Text, Text, Text], Text, |args| regexp_replace(args, 3));
    let mut add = |name, required: usize, all: &[Type], result, kernel: Kernel| {
        (required..=all.len()).for_each(|given| _ = table.add(name, &all[..given], result, kernel));
    };
    add("regexp_replace", 3, &[Text, Text, Text, Int4, Int4, Text], Text, |args| regexp_replace(args, 5));
    add("regexp_count", 2, &[Text, Text, Int4, Text], Int4, regexp_count);
    add("regexp_substr", 2, &[Text, Text, Int4, Int4, Text, Int4], Text, regexp_substr);
    add("regexp_instr", 2, &[Text, Text, Int4, Int4, Int4, Text, Int4], Int4, regexp_instr);
}

/// The arguments that all `regexp_` functions have.
struct Searches<'a> {
    text: Reader<'a, Option<&'a str>>,
    pattern: Reader<'a, Option<&'a str>>,
    flags: Reader<'a, Option<&'a str>>,
}

impl<'a> Searches<'a> {
    fn new(args: &Args<'a>, flags_at: usize) -> Result<Self> {
        Ok(Self { text: args.get(0)?, pattern: args.get(1)?, flags: args.get_or(flags_at, "")? })
    }

    /// Returns a row's text, its pattern, and whether it has the flag `g`. `None` if one of them is NULL.
    fn get(&self, row: usize) -> Result<Option<(&'a str, Rc<Regex>, bool)>> {
        let (Some(text), Some(pattern), Some(flags)) = ((self.text)(row), (self.pattern)(row), (self.flags)(row))
        else {
            return Ok(None);
        };
        let (options, is_global) = Options::of_flags(flags)?;
        Ok(Some((text, Regex::cached(pattern, options)?, is_global)))
    }

    /// Like [`Self::get`], for a function that does not take the flag `g`.
    fn without_global(&self, row: usize, function: &str) -> Result<Option<(&'a str, Rc<Regex>)>> {
        match self.get(row)? {
            Some((.., true)) => {
                Err(Code::InvalidParameter.error(format!("{function}() does not support the \"global\" option")))
            }
            search => Ok(search.map(|(text, regex, _)| (text, regex))),
        }
    }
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

fn operator(args: &Args<'_>, ignores_case: bool, expected: bool) -> Result<ArrayRef> {
    let options = Options { ignores_case, ..Options::default() };
    args.map2(|text: &str, pattern: &str| Ok(Regex::cached(pattern, options)?.is_match(text) == expected))
}

/// What the first group matches, or the whole pattern if it has no group.
pub(in crate::expr::functions::text) fn first_group<'t>(text: &'t str, pattern: &str) -> Result<Option<&'t str>> {
    let regex = Regex::cached(pattern, Options::default())?;
    Ok(regex.matches(text, 0, true).next().and_then(|found| text.get(found.group_or_whole(1)?)))
}

fn regexp_like(args: &Args<'_>) -> Result<ArrayRef> {
    let searches = Searches::new(args, 2)?;
    args.each_row(|row| Ok(searches.without_global(row, "regexp_like")?.map(|(text, regex)| regex.is_match(text))))
}

fn push_groups(text: &str, regex: &Regex, found: &Match<'_>, array: &mut TextArrays) -> Result<()> {
    (1..=regex.groups().max(1)).try_for_each(|group| array.push(found.group_or_whole(group).map(|range| &text[range])))
}

fn regexp_match(args: &Args<'_>) -> Result<ArrayRef> {
    let searches = Searches::new(args, 2)?;
    TextArrays::for_rows(args, |row, array| {
        let Some((text, regex)) = searches.without_global(row, "regexp_match")? else { return Ok(false) };
        let Some(found) = regex.matches(text, 0, true).next() else { return Ok(false) };
        push_groups(text, &regex, &found, array).map(|()| true)
    })
}

fn regexp_matches(args: &Args<'_>) -> Result<ArrayRef> {
    let (searches, mut arrays, mut counts) = (Searches::new(args, 2)?, TextArrays::default(), vec![0; args.rows]);
    for (row, matches) in counts.iter_mut().enumerate() {
        let Some((text, regex, is_global)) = searches.get(row)? else { continue };
        for found in regex.matches(text, 0, true).take(if is_global { usize::MAX } else { 1 }) {
            push_groups(text, &regex, &found, &mut arrays)?;
            arrays.end(true);
            *matches += 1;
        }
    }
    let element = Arc::new(Field::new_list_field(TEXTS.field().data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(element, OffsetBuffer::from_lengths(counts), arrays.finish(), None)?))
}

fn regexp_split(args: &Args<'_>, function: &str) -> Result<ArrayRef> {
    let searches = Searches::new(args, 2)?;
    TextArrays::for_rows(args, |row, array| {
        let Some((text, regex)) = searches.without_global(row, function)? else { return Ok(false) };
        let mut start = 0;
        for Match { whole, .. } in regex.matches(text, 0, false) {
            // An empty match does not split at either end of the text, or directly after another match.
            if whole.start < text.len() && whole.end > start {
                array.push(Some(&text[start..whole.start]))?;
                start = whole.end;
            }
        }
        array.push(Some(&text[start..])).map(|()| true)
    })
}

fn regexp_count(args: &Args<'_>) -> Result<ArrayRef> {
    let (searches, start) = (Searches::new(args, 3)?, args.get_or(2, 1_i64)?);
    args.each_row(|row| {
        let Some(start) = start(row) else { return Ok(None) };
        let Some((text, regex)) = searches.without_global(row, "regexp_count")? else { return Ok(None) };
        Ok(Some(regex.matches(text, start_byte(text, start)?, false).count() as i64))
    })
}

/// The bytes of a group in the `n`th match from the character at `start` on.
fn nth_group(text: &str, regex: &Regex, [start, n, group]: [i64; 3]) -> Result<Option<Range<usize>>> {
    let (start, n, group) = (start_byte(text, start)?, require(n > 0, "n", n)?, require(group >= 0, "subexpr", group)?);
    Ok(regex.matches(text, start, group > 0).nth(n - 1).and_then(|found| found.group_or_whole(group)))
}

fn regexp_substr(args: &Args<'_>) -> Result<ArrayRef> {
    let searches = Searches::new(args, 4)?;
    let (start, n, group) = (args.get_or(2, 1_i64)?, args.get_or(3, 1_i64)?, args.get_or(5, 0_i64)?);
    args.each_row(|row| {
        let (Some(start), Some(n), Some(group)) = (start(row), n(row), group(row)) else { return Ok(None) };
        let Some((text, regex)) = searches.without_global(row, "regexp_substr")? else { return Ok(None) };
        Ok(nth_group(text, &regex, [start, n, group])?.map(|range| &text[range]))
    })
}

fn regexp_instr(args: &Args<'_>) -> Result<ArrayRef> {
    let (searches, end) = (Searches::new(args, 5)?, args.get_or(4, 0_i64)?);
    let (start, n, group) = (args.get_or(2, 1_i64)?, args.get_or(3, 1_i64)?, args.get_or(6, 0_i64)?);
    args.each_row(|row| {
        let (Some(start), Some(n), Some(group), Some(end)) = (start(row), n(row), group(row), end(row)) else {
            return Ok(None);
        };
        let Some((text, regex)) = searches.without_global(row, "regexp_instr")? else { return Ok(None) };
        let wants_end = require(matches!(end, 0 | 1), "endoption", end)? == 1;
        let found = nth_group(text, &regex, [start, n, group])?;
        Ok(Some(found.map_or(0, |range| length(&text[..if wants_end { range.end } else { range.start }]) + 1)))
    })
}

/// Computes `regexp_replace`. The optional start and number of the match stand between the replacement and the flags.
fn regexp_replace(args: &Args<'_>, flags_at: usize) -> Result<ArrayRef> {
    let (searches, replacement) = (Searches::new(args, flags_at)?, args.get::<&str>(2)?);
    let given = |index: usize| (index < flags_at.min(args.columns.len())).then(|| args.get::<i64>(index)).transpose();
    let (start, n) = (given(3)?, given(4)?);
    write_rows(args, |row, out| {
        let start = start.as_ref().map_or(Some(1), |start| start(row));
        let n = n.as_ref().map_or(Some(None), |n| n(row).map(Some));
        let (Some(replacement), Some(start), Some(n)) = (replacement(row), start, n) else { return Ok(false) };
        let Some((text, regex, is_global)) = searches.get(row)? else { return Ok(false) };
        let (skipped, replaced) = match n.unwrap_or(i64::from(!is_global)) {
            0 => (0, usize::MAX),
            n => (require(n > 0, "n", n)? - 1, 1),
        };
        let mut copied = 0;
        for found in
            regex.matches(text, start_byte(text, start)?, replacement.contains('\\')).skip(skipped).take(replaced)
        {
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
