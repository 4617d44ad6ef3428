//! Functions that pad, repeat, replace in and split a text, or change its letter case.

use arrow::array::ArrayRef;
use hashbrown::HashMap;
use itertools::Itertools;

use super::substring::{length, split};
use crate::error::{Code, Result};
use crate::expr::function::{Args, Table};
use crate::expr::functions::kernel::{TEXTS, append, arrays, count, push_text};
use crate::types::Type::{Bool, Int4, Int8, Text};
use crate::types::size::check_value_size;

pub(crate) fn register(table: &mut Table) {
    table.add("starts_with, ^@", &[Text; 2], Bool, |args| args.map2(|a: &str, b: &str| Ok(a.starts_with(b))));
    table.add("lpad", &[Text, Int4, Text], Text, |args| pad(args, true)).optional(1);
    table.add("rpad", &[Text, Int4, Text], Text, |args| pad(args, false)).optional(1);
    table.add("repeat", &[Text, Int4], Text, |args| args.map2(repeat));
    table.add("reverse", &[Text], Text, |args| rewrite(args, |text, out| out.extend(text.chars().rev())));
    table.add("replace", &[Text, Text, Text], Text, replace);
    table.add("translate", &[Text, Text, Text], Text, translate);

    table.add("ascii", &[Text], Int4, |args| args.map1(|text: &str| Ok(text.chars().next().map_or(0, |it| it as i64))));
    table.add("chr", &[Int4], Text, |args| args.map1(chr));
    table.add("unistr", &[Text], Text, |args| args.map1(unistr));
    table.add("to_hex", &[Int4], Text, |args| args.map1(|value: i64| Ok(format!("{:x}", value as i32))));
    table.add("to_hex", &[Int8], Text, |args| args.map1(|value: i64| Ok(format!("{value:x}"))));

    table.add("split_part", &[Text, Text, Int4], Text, |args| args.map3(split_part));
    table.add("string_to_array", &[Text; 3], TEXTS, string_to_array).optional(1);
    table.add("string_to_table", &[Text; 3], TEXTS, string_to_array).optional(1).set_returning();

    table.add("lower", &[Text], Text, |args| rewrite(args, write_in_case::<false>));
    table.add("upper", &[Text], Text, |args| rewrite(args, write_in_case::<true>));
    table.add("initcap", &[Text], Text, |args| rewrite(args, write_capitalized));
}

/// Makes the result of a function of one text, which `rule` writes. NULL stays NULL.
fn rewrite(args: &Args<'_>, rule: impl Fn(&str, &mut String)) -> Result<ArrayRef> {
    let text = args.get::<&str>(0)?;
    args.write_rows(|row, out| Ok(text(row).map(|text| rule(text, out)).is_some()))
}

fn repeat(text: &str, times: i64) -> Result<String> {
    check_value_size(text.len().saturating_mul(count(times))).map(|()| text.repeat(count(times)))
}

fn pad(args: &Args<'_>, at_start: bool) -> Result<ArrayRef> {
    let (text, width, fill) = (args.get::<&str>(0)?, args.get::<i64>(1)?, args.get_or(2, " ")?);
    args.write_rows(|row, out| {
        let (Some(text), Some(width), Some(fill)) = (text(row), width(row), fill(row)) else { return Ok(false) };
        let text = split(text, count(width)).0;
        let missing = count(width.saturating_sub(length(text)));
        let fill_bytes = missing.saturating_mul(fill.len()) / count(length(fill)).max(1);
        check_value_size(count(width).max(text.len() + fill_bytes))?;
        out.push_str(if at_start { "" } else { text });
        out.extend(fill.chars().cycle().take(missing));
        out.push_str(if at_start { text } else { "" });
        Ok(true)
    })
}

/// Splits `text` at `delimiter`. An empty delimiter does not split it.
fn fields<'t>(text: &'t str, delimiter: &str) -> impl Iterator<Item = &'t str> {
    text.splitn(if delimiter.is_empty() { 1 } else { usize::MAX }, delimiter)
}

fn replace(args: &Args<'_>) -> Result<ArrayRef> {
    let (text, old, new) = (args.get::<&str>(0)?, args.get::<&str>(1)?, args.get::<&str>(2)?);
    args.write_rows(|row, out| {
        let (Some(text), Some(old), Some(new)) = (text(row), old(row), new(row)) else { return Ok(false) };
        itertools::intersperse(fields(text, old), new).try_for_each(|part| append(out, part)).map(|()| true)
    })
}

fn translate(args: &Args<'_>) -> Result<ArrayRef> {
    let (text, from, to) = (args.get::<&str>(0)?, args.get::<&str>(1)?, args.get::<&str>(2)?);
    let (mut sets, mut replacements) = (("", ""), HashMap::<char, Option<char>>::new());
    args.write_rows(|row, out| {
        let (Some(text), Some(from), Some(to)) = (text(row), from(row), to(row)) else { return Ok(false) };
        if sets != (from, to) {
            sets = (from, to);
            replacements.clear();
            let mut new = to.chars();
            from.chars().for_each(|old| _ = replacements.entry(old).or_insert(new.next()));
        }
        out.extend(text.chars().filter_map(|next| replacements.get(&next).copied().unwrap_or(Some(next))));
        Ok(true)
    })
}

fn chr(code: i64) -> Result<String> {
    match code {
        ..0 => Err(Code::InvalidParameter.error("character number must be positive")),
        0 => Err(Code::LimitExceeded.error("null character not permitted")),
        _ if let Some(character) = u32::try_from(code).ok().and_then(char::from_u32) => Ok(character.into()),
        _ => Err(Code::LimitExceeded.error(format!("requested character not valid for encoding: {code}"))),
    }
}

/// Replaces the escapes `\XXXX`, `\uXXXX`, `\+XXXXXX` and `\UXXXXXXXX`. Two of them can be a surrogate pair.
fn unistr(mut text: &str) -> Result<String> {
    let invalid = || Code::Syntax.error("invalid Unicode escape");
    let mut units = Vec::new();
    while let Some((plain, escape)) = text.split_once('\\') {
        units.extend(plain.encode_utf16());
        let (marker, digits) = match escape.bytes().next() {
            Some(b'\\') => (1, 0),
            Some(b'u') => (1, 4),
            Some(b'+') => (1, 6),
            Some(b'U') => (1, 8),
            _ => (0, 4),
        };
        let (hex, rest) = escape[marker..].split_at_checked(digits).ok_or_else(invalid)?;
        let code = hex.chars().try_fold(0, |code, digit| Some(code * 16 + digit.to_digit(16)?)).ok_or_else(invalid)?;
        match u16::try_from(if digits == 0 { '\\'.into() } else { code }) {
            Ok(0) => return Err(invalid()),
            Ok(unit) => units.push(unit),
            Err(_) => units.extend_from_slice(char::from_u32(code).ok_or_else(invalid)?.encode_utf16(&mut [0; 2])),
        }
        text = rest;
    }
    units.extend(text.encode_utf16());
    String::from_utf16(&units).map_err(|_| Code::Syntax.error("invalid Unicode surrogate pair"))
}

/// Computes `split_part`. The text is split from its start even for a position from the end, which matters if
/// delimiters overlap.
fn split_part<'t>(text: &'t str, delimiter: &str, position: i64) -> Result<&'t str> {
    let index = match position {
        0 => return Err(Code::InvalidParameter.error("field position must not be zero")),
        1.. => position - 1,
        _ => fields(text, delimiter).count() as i64 + position,
    };
    Ok(usize::try_from(index).ok().and_then(|index| fields(text, delimiter).nth(index)).unwrap_or(""))
}

fn string_to_array(args: &Args<'_>) -> Result<ArrayRef> {
    let (text, delimiter) = (args.get::<&str>(0)?, args.get::<&str>(1)?);
    let null_text = (args.columns.len() > 2).then(|| args.get::<&str>(2)).transpose()?;
    arrays(args.rows, |row, array| {
        let null_text = null_text.as_ref().and_then(|null_text| null_text(row));
        let push = |field: &str| push_text(array, Some(field).filter(|&field| Some(field) != null_text));
        match (text(row), delimiter(row)) {
            (None, _) => return Ok(false),
            (Some(""), _) => {}
            (Some(text), Some(delimiter)) => fields(text, delimiter).try_for_each(push)?,
            (Some(text), None) => text.split_inclusive(|_: char| true).try_for_each(push)?,
        }
        Ok(true)
    })
}

/// Returns a letter in lower case. As in PostgreSQL, one character always becomes one character, whatever its context.
pub(super) fn lower(letter: char) -> char {
    letter.to_lowercase().next().unwrap_or(letter)
}

pub(super) fn upper(letter: char) -> char {
    // Rust expands a Greek letter with an iota below it to two capitals, although it has a single one too.
    let distance = match letter {
        '\u{1f80}'..='\u{1f87}' | '\u{1f90}'..='\u{1f97}' | '\u{1fa0}'..='\u{1fa7}' => 8,
        '\u{1fb3}' | '\u{1fc3}' | '\u{1ff3}' => 9,
        _ => return letter.to_uppercase().exactly_one().unwrap_or(letter),
    };
    char::from_u32(u32::from(letter) + distance).unwrap_or(letter)
}

/// Replaces the contents of `out` by `text` in upper or in lower case.
pub(super) fn write_in_case<const IS_UPPER: bool>(text: &str, out: &mut String) {
    out.clear();
    if text.is_ascii() {
        out.push_str(text);
        if IS_UPPER { out.make_ascii_uppercase() } else { out.make_ascii_lowercase() }
    } else {
        out.extend(text.chars().map(|letter| if IS_UPPER { upper(letter) } else { lower(letter) }));
    }
}

fn write_capitalized(text: &str, out: &mut String) {
    let mut is_in_word = false;
    for next in text.chars() {
        out.push(if is_in_word { lower(next) } else { upper(next) });
        // Fractions and superscripts are numeric in Rust, and are no part of a word in PostgreSQL.
        is_in_word = next.is_alphanumeric() && regex_syntax::is_word_character(next);
    }
}
