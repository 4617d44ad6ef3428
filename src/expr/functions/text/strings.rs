//! Functions that pad, repeat, replace in and split a text.

use arrow::array::ArrayRef;
use hashbrown::HashMap;

use super::kernel::{TEXTS, TextArrays, append, count, rewrite, write_rows};
use super::substring::{length, split};
use crate::error::{Code, Result};
use crate::expr::function::{Args, Table};
use crate::types::Type::{Bool, Int4, Int8, Text};
use crate::types::size::check_value_size;

pub(super) fn register(table: &mut Table) {
    for name in ["starts_with", "^@"] {
        table.add(name, &[Text, Text], Bool, |args| args.map2(|text: &str, start: &str| Ok(text.starts_with(start))));
    }
    for parameters in [&[Text, Int4][..], &[Text, Int4, Text]] {
        table.add("lpad", parameters, Text, |args| pad(args, true));
        table.add("rpad", parameters, Text, |args| pad(args, false));
    }
    table.add("repeat", &[Text, Int4], Text, |args| {
        args.map2(|text: &str, times: i64| {
            check_value_size(text.len().saturating_mul(count(times))).map(|()| text.repeat(count(times)))
        })
    });
    table.add("reverse", &[Text], Text, |args| rewrite(args, |text, out| out.extend(text.chars().rev())));
    table.add("replace", &[Text, Text, Text], Text, replace);
    table.add("translate", &[Text, Text, Text], Text, translate);

    table.add("ascii", &[Text], Int4, |args| {
        args.map1(|text: &str| Ok(i64::from(text.chars().next().map_or(0, u32::from))))
    });
    table.add("chr", &[Int4], Text, |args| args.map1(chr));
    table.add("unistr", &[Text], Text, |args| args.map1(unistr));
    table.add("to_hex", &[Int4], Text, |args| args.map1(|value: i64| Ok(format!("{:x}", value as i32))));
    table.add("to_hex", &[Int8], Text, |args| args.map1(|value: i64| Ok(format!("{value:x}"))));

    table.add("split_part", &[Text, Text, Int4], Text, |args| args.map3(split_part));
    for parameters in [&[Text, Text][..], &[Text, Text, Text]] {
        table.add("string_to_array", parameters, TEXTS, string_to_array);
        table.add("string_to_table", parameters, TEXTS, string_to_array).set_returning();
    }
}

fn pad(args: &Args<'_>, at_start: bool) -> Result<ArrayRef> {
    let (text, width, fill) = (args.get::<&str>(0)?, args.get::<i64>(1)?, args.get_or(2, " ")?);
    write_rows(args, |row, out| {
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
    write_rows(args, |row, out| {
        let (Some(text), Some(old), Some(new)) = (text(row), old(row), new(row)) else { return Ok(false) };
        itertools::intersperse(fields(text, old), new).try_for_each(|part| append(out, part)).map(|()| true)
    })
}

fn translate(args: &Args<'_>) -> Result<ArrayRef> {
    let (text, from, to) = (args.get::<&str>(0)?, args.get::<&str>(1)?, args.get::<&str>(2)?);
    let (mut sets, mut replacements) = (("", ""), HashMap::<char, Option<char>>::new());
    write_rows(args, |row, out| {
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
        _ => u32::try_from(code)
            .ok()
            .and_then(char::from_u32)
            .map(String::from)
            .ok_or_else(|| Code::LimitExceeded.error(format!("requested character not valid for encoding: {code}"))),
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
    TextArrays::for_rows(args, |row, array| {
        let null_text = null_text.as_ref().and_then(|null_text| null_text(row));
        let push = |field: &str| array.push(Some(field).filter(|&field| Some(field) != null_text));
        match (text(row), delimiter(row)) {
            (None, _) => return Ok(false),
            (Some(""), _) => {}
            (Some(text), Some(delimiter)) => fields(text, delimiter).try_for_each(push)?,
            (Some(text), None) => text.split_inclusive(|_: char| true).try_for_each(push)?,
        }
        Ok(true)
    })
}
