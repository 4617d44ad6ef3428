//! Lengths, positions and parts of a value. They count characters in text, and bytes in `BYTEA`.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use memchr::memmem;

use super::kernel::count;
use crate::error::{Code, Error, Result};
use crate::expr::function::{Args, Table};
use crate::types::Type::{Bytea, Char, Int4, Text};
use crate::types::rows::out_of_range;

pub(super) fn register(table: &mut Table) {
    for name in ["length", "char_length", "character_length"] {
        table.add(name, &[Text], Int4, |args| args.map1(|text: &str| Ok(length(text))));
        table.add(name, &[Char], Int4, |args| args.map1(|text: &str| Ok(length(text.trim_end_matches(' ')))));
    }
    for name in ["length", "octet_length"] {
        table.add(name, &[Bytea], Int4, |args| args.map1(|bytes: &[u8]| Ok(bytes.len() as i64)));
    }
    for of in [Text, Char] {
        table.add("octet_length", &[of], Int4, |args| args.map1(|text: &str| Ok(text.len() as i64)));
    }
    table.add("bit_length", &[Text], Int4, |args| args.map1(|text: &str| Ok(text.len() as i64 * 8)));
    table.add("bit_length", &[Bytea], Int4, |args| args.map1(|bytes: &[u8]| Ok(bytes.len() as i64 * 8)));

    for name in ["strpos", "position"] {
        table.add(name, &[Text, Text], Int4, |args| {
            args.map2(|text: &str, part: &str| Ok(text.find(part).map_or(0, |at| length(&text[..at]) + 1)))
        });
    }
    table.add("position", &[Bytea, Bytea], Int4, |args| {
        args.map2(|bytes: &[u8], part: &[u8]| Ok(memmem::find(bytes, part).map_or(0, |at| at as i64 + 1)))
    });

    for name in ["substr", "substring"] {
        table.add(name, &[Text, Int4], Text, |args| {
            args.map2(|text: &str, start: i64| Ok(split(text, before(start)).1))
        });
        table.add(name, &[Text, Int4, Int4], Text, |args| {
            args.map3(|text: &str, start: i64, length: i64| {
                span(start, length).map(|(skipped, taken)| split(split(text, skipped).1, taken).0)
            })
        });
        table.add(name, &[Bytea, Int4], Bytea, |args| {
            args.map2(|bytes: &[u8], start: i64| Ok(split_bytes(bytes, before(start)).1.to_vec()))
        });
        table.add(name, &[Bytea, Int4, Int4], Bytea, |args| {
            args.map3(|bytes: &[u8], start: i64, length: i64| {
                span(start, length).map(|(skipped, taken)| split_bytes(split_bytes(bytes, skipped).1, taken).0.to_vec())
            })
        });
    }
    table.add("left", &[Text, Int4], Text, |args| {
        args.map2(|text: &str, n: i64| Ok(split(text, count(if n < 0 { length(text) + n } else { n })).0))
    });
    table.add("right", &[Text, Int4], Text, |args| args.map2(right));

    table.add("overlay", &[Text, Text, Int4], Text, |args| {
        args.map3(|text: &str, new: &str, start: i64| overlay(text, new, start, length(new)))
    });
    table.add("overlay", &[Text, Text, Int4, Int4], Text, |args| args.map4(overlay));
    table.add("overlay", &[Bytea, Bytea, Int4], Bytea, |args| {
        args.map3(|bytes: &[u8], new: &[u8], start: i64| overlay_bytes(bytes, new, start, new.len() as i64))
    });
    table.add("overlay", &[Bytea, Bytea, Int4, Int4], Bytea, |args| args.map4(overlay_bytes));

    for parameters in [&[Text][..], &[Text, Text]] {
        table.add("btrim", parameters, Text, |args| trim(args, |text, set| trim_end(trim_start(text, set), set)));
        table.add("ltrim", parameters, Text, |args| trim(args, trim_start));
        table.add("rtrim", parameters, Text, |args| trim(args, trim_end));
    }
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

fn trim(args: &Args<'_>, rule: impl for<'t> Fn(&'t str, &str) -> &'t str) -> Result<ArrayRef> {
    let (text, set) = (args.get::<&str>(0)?, args.get_or(1, " ")?);
    args.each_row(|row| Ok(text(row).zip(set(row)).map(|(text, set)| rule(text, set))))
}

fn trim_start<'t>(text: &'t str, set: &str) -> &'t str {
    text.trim_start_matches(|next: char| set.contains(next))
}

fn trim_end<'t>(text: &'t str, set: &str) -> &'t str {
    text.trim_end_matches(|next: char| set.contains(next))
}

fn trim_bytes(args: &Args<'_>, at_start: bool, at_end: bool) -> Result<ArrayRef> {
    args.map2(|bytes: &[u8], set: &[u8]| {
        let rest = &bytes[bytes.iter().take_while(|&byte| at_start && set.contains(byte)).count()..];
        let dropped = rest.iter().rev().take_while(|&byte| at_end && set.contains(byte)).count();
        Ok(rest[..rest.len() - dropped].to_vec())
    })
}
