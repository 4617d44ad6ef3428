//! Lengths, positions and parts of a value. They count characters in text, and bytes in `BYTEA`.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use memchr::memmem;

use crate::error::{Code, Error, Result};
use crate::expr::function::{Args, Table};
use crate::expr::functions::kernel::count;
use crate::types::Type::{Bytea, Char, Int4, Text};
use crate::types::rows::out_of_range;

pub(crate) fn register(table: &mut Table) {
    let names = "length, char_length, character_length";
    table.add(names, &[Text], Int4, |args| args.map1(|text| Ok(length(text))));
    table.add(names, &[Char], Int4, |args| args.map1(|text: &str| Ok(length(text.trim_end_matches(' ')))));
    table.add("length, octet_length", &[Bytea], Int4, |args| args.map1(|bytes: &[u8]| Ok(bytes.len() as i64)));
    for of in [Text, Char] {
        table.add("octet_length", &[of], Int4, |args| args.map1(|text: &str| Ok(text.len() as i64)));
    }
    table.add("bit_length", &[Text], Int4, |args| args.map1(|text: &str| Ok(text.len() as i64 * 8)));
    table.add("bit_length", &[Bytea], Int4, |args| args.map1(|bytes: &[u8]| Ok(bytes.len() as i64 * 8)));

    table.add("strpos, position", &[Text, Text], Int4, |args| {
        args.map2(|text: &str, part: &str| Ok(text.find(part).map_or(0, |at| length(&text[..at]) + 1)))
    });
    table.add("position", &[Bytea, Bytea], Int4, |args| {
        args.map2(|bytes: &[u8], part: &[u8]| Ok(memmem::find(bytes, part).map_or(0, |at| at as i64 + 1)))
    });

    let names = "substr, substring";
    table.add(names, &[Text, Int4], Text, |args| args.map2(|text, start| Ok(split(text, before(start)).1)));
    table.add(names, &[Text, Int4, Int4], Text, |args| args.map3(substring));
    table.add(names, &[Bytea, Int4], Bytea, |args| {
        args.map2(|bytes, start| Ok(split_bytes(bytes, before(start)).1.to_vec()))
    });
    table.add(names, &[Bytea, Int4, Int4], Bytea, |args| args.map3(substring_bytes));
    table.add("left", &[Text, Int4], Text, |args| {
        args.map2(|text: &str, n: i64| Ok(split(text, count(if n < 0 { length(text) + n } else { n })).0))
    });
    table.add("right", &[Text, Int4], Text, |args| args.map2(right));

    table.add("overlay", &[Text, Text, Int4], Text, |args| {
        args.map3(|text, new, start| overlay(text, new, start, length(new)))
    });
    table.add("overlay", &[Text, Text, Int4, Int4], Text, |args| args.map4(overlay));
    table.add("overlay", &[Bytea, Bytea, Int4], Bytea, |args| {
        args.map3(|bytes: &[u8], new: &[u8], start: i64| overlay_bytes(bytes, new, start, new.len() as i64))
    });
    table.add("overlay", &[Bytea, Bytea, Int4, Int4], Bytea, |args| args.map4(overlay_bytes));

    table.add("btrim", &[Text, Text], Text, |args| trim(args, true, true)).optional(1);
    table.add("ltrim", &[Text, Text], Text, |args| trim(args, true, false)).optional(1);
    table.add("rtrim", &[Text, Text], Text, |args| trim(args, false, true)).optional(1);
    table.add("btrim", &[Bytea, Bytea], Bytea, |args| trim_bytes(args, true, true));
    table.add("ltrim", &[Bytea, Bytea], Bytea, |args| trim_bytes(args, true, false));
    table.add("rtrim", &[Bytea, Bytea], Bytea, |args| trim_bytes(args, false, true));
}

pub(super) fn length(text: &str) -> i64 {
    text.chars().count() as i64
}

/// Splits after so many characters, or at the end if there are fewer.
pub(super) fn split(text: &str, characters: usize) -> (&str, &str) {
    match text.split_at_checked(characters.min(text.len())) {
        Some(parts) if parts.0.is_ascii() => parts,
        _ => text.split_at(text.char_indices().nth(characters).map_or(text.len(), |(at, _)| at)),
    }
}

fn split_bytes(bytes: &[u8], at: usize) -> (&[u8], &[u8]) {
    bytes.split_at(at.min(bytes.len()))
}

/// How many places lie before a position, which counts from 1.
fn before(position: i64) -> usize {
    count(position.saturating_sub(1))
}

/// Computes `right`. A negative `n` is the number of characters to drop, and its negation must fit an `INTEGER`.
fn right(text: &str, n: i64) -> Result<&str> {
    if n == i64::from(i32::MIN) {
        return Err(out_of_range(&DataType::Int32));
    }
    Ok(split(text, count(if n < 0 { -n } else { length(text) - n })).1)
}

fn negative_length() -> Error {
    Code::Substring.error("negative substring length not allowed")
}

/// Returns how many places to skip and to take. Positions before the first use up some of the length.
fn span(start: i64, length: i64) -> Result<(usize, usize)> {
    if length < 0 {
        return Err(negative_length());
    }
    Ok((before(start), before(start.saturating_add(length)) - before(start)))
}

fn substring(text: &str, start: i64, length: i64) -> Result<&str> {
    span(start, length).map(|(skipped, taken)| split(split(text, skipped).1, taken).0)
}

fn substring_bytes(bytes: &[u8], start: i64, length: i64) -> Result<Vec<u8>> {
    span(start, length).map(|(skipped, taken)| split_bytes(split_bytes(bytes, skipped).1, taken).0.to_vec())
}

/// Returns how many places are kept at the start, and how many lie before those that are kept at the end.
fn overlaid(start: i64, length: i64) -> Result<(usize, usize)> {
    if start < 1 {
        return Err(negative_length());
    }
    let end = i32::try_from(start.saturating_add(length)).map_err(|_| out_of_range(&DataType::Int32))?;
    Ok((before(start), before(end.into())))
}

fn overlay(text: &str, new: &str, start: i64, length: i64) -> Result<String> {
    overlaid(start, length).map(|(start, end)| [split(text, start).0, new, split(text, end).1].concat())
}

fn overlay_bytes(bytes: &[u8], new: &[u8], start: i64, length: i64) -> Result<Vec<u8>> {
    overlaid(start, length).map(|(start, end)| [split_bytes(bytes, start).0, new, split_bytes(bytes, end).1].concat())
}

fn trim(args: &Args<'_>, at_start: bool, at_end: bool) -> Result<ArrayRef> {
    let (text, set) = (args.get::<&str>(0)?, args.get_or(1, " ")?);
    args.each_row(|row| {
        let Some((text, set)) = text(row).zip(set(row)) else { return Ok(None) };
        let text = text.trim_start_matches(|next: char| at_start && set.contains(next));
        Ok(Some(text.trim_end_matches(|next: char| at_end && set.contains(next))))
    })
}

fn trim_bytes(args: &Args<'_>, at_start: bool, at_end: bool) -> Result<ArrayRef> {
    args.map2(|bytes: &[u8], set: &[u8]| {
        let rest = &bytes[bytes.iter().take_while(|&byte| at_start && set.contains(byte)).count()..];
        let dropped = rest.iter().rev().take_while(|&byte| at_end && set.contains(byte)).count();
        Ok(rest[..rest.len() - dropped].to_vec())
    })
}
