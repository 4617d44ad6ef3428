//! Navigates JSON text without parsing it into a tree, so that a part of a document keeps its spacing and its repeated
//! keys.
//!
//! Only [`check`] validates a text. The other functions assume that it is JSON. None of them is recursive.

use std::borrow::Cow;
use std::ops::Range;

use itertools::Itertools;
use serde_json::value::RawValue;

use crate::error::{Code, Error, Result};

/// How deep a `JSONB` value or a path can be nested.
pub(crate) const MAX_DEPTH: usize = 500;

pub(crate) fn too_deep() -> Error {
    Code::LimitExceeded.error(format!("a JSON value can be nested at most {MAX_DEPTH} deep"))
}

pub(super) fn invalid(reason: impl std::fmt::Display) -> Error {
    Code::InvalidText.error(format!("invalid input for type json: {reason}"))
}

pub(crate) fn check(text: &str) -> Result<()> {
    serde_json::from_str::<&RawValue>(text).map(drop).map_err(invalid)
}

/// Fails if a string has an escape that is no character. A `JSON` value may have one until it is taken apart.
pub(crate) fn check_escapes(document: &str) -> Result<()> {
    let mut strings = tokens(document).filter(|token| token.starts_with('"'));
    if document.contains("\\u") { strings.try_for_each(|string| unquote(string).map(drop)) } else { Ok(()) }
}

/// Returns the kind of a document, as `json_typeof` names it.
pub(crate) fn kind(document: &str) -> &'static str {
    match document.trim_ascii_start().bytes().next() {
        Some(b'{') => "object",
        Some(b'[') => "array",
        Some(b'"') => "string",
        Some(b't' | b'f') => "boolean",
        Some(b'n') => "null",
        _ => "number",
    }
}

/// Returns the byte range of each token: a bracket, a comma, a colon, a string or another scalar.
fn spans(document: &str) -> impl Iterator<Item = Range<usize>> {
    let (bytes, mut end) = (document.as_bytes(), 0);
    std::iter::from_fn(move || {
        let start = end + bytes.get(end..)?.iter().position(|byte| !byte.is_ascii_whitespace())?;
        end = start + 1;
        match bytes[start] {
            b'{' | b'}' | b'[' | b']' | b',' | b':' => {}
            b'"' => loop {
                end += memchr::memchr2(b'"', b'\\', bytes.get(end..)?)? + 1;
                if bytes[end - 1] == b'"' {
                    break;
                }
                end += 1;
            },
            _ => end += bytes[end..].iter().take_while(|byte| !b",]} \t\r\n".contains(byte)).count(),
        }
        Some(start..end)
    })
}

pub(crate) fn tokens(document: &str) -> impl Iterator<Item = &str> {
    spans(document).map(|span| &document[span])
}

/// The elements of an array, or the keys and values of an object by turns. A scalar has none.
pub(crate) fn children(document: &str) -> impl Iterator<Item = &str> {
    let (mut depth, mut start) = (0_usize, 0);
    spans(document).skip(1).filter_map(move |span| {
        if depth == 0 {
            start = span.start;
        }
        match document.as_bytes()[span.start] {
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.checked_sub(1)?,
            b',' | b':' => return None,
            _ => {}
        }
        (depth == 0).then(|| &document[start..span.end])
    })
}

/// The keys and values of an object. Anything else has none.
pub(crate) fn members(document: &str) -> impl Iterator<Item = Result<(Cow<'_, str>, &str)>> {
    let object = if kind(document) == "object" { document } else { "" };
    children(object).tuples().map(|(key, value)| Ok((unquote(key)?, value)))
}

/// Returns an element of an array. `index` counts from 0, or from the end if it is negative.
pub(crate) fn element(document: &str, index: i64) -> Option<&str> {
    let array = (kind(document) == "array").then_some(document)?;
    let index = if index < 0 { index + children(array).count() as i64 } else { index };
    children(array).nth(index.try_into().ok()?)
}

/// The index that a step of a path names in an array.
pub(crate) fn index_in_path(step: &str) -> Option<i64> {
    step.trim_ascii_start().parse::<i32>().ok().map(i64::from)
}

/// The text that a JSON string stands for.
pub(crate) fn unquote(string: &str) -> Result<Cow<'_, str>> {
    if let Some(plain) = string.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'))
        && !plain.contains('\\')
    {
        return Ok(plain.into());
    }
    match serde_json::from_str::<String>(string).map_err(invalid)? {
        text if text.contains('\0') => {
            Err(Code::Untranslatable.error("unsupported Unicode escape sequence: \\u0000 cannot be converted to text"))
        }
        text => Ok(text.into()),
    }
}

/// Appends a text as a JSON string.
pub(crate) fn quote(text: &str, out: &mut String) {
    match text.bytes().any(|byte| byte < b' ' || byte == b'"' || byte == b'\\') {
        true => out.push_str(&serde_json::Value::from(text).to_string()),
        false => out.extend(["\"", text, "\""]),
    }
}

/// A string without its quotes, `None` for `null`, and any other value as it is.
pub(crate) fn as_text(value: &str) -> Result<Option<Cow<'_, str>>> {
    Ok(match value {
        "null" => None,
        _ if value.starts_with('"') => Some(unquote(value)?),
        _ => Some(value.into()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn children_keep_their_spacing() {
        let found = Vec::from_iter(children(r#" {"a\"]" : [1, {}] ,"b":-1e2} "#));
        assert_eq!(found, [r#""a\"]""#, "[1, {}]", r#""b""#, "-1e2"]);
    }

    #[test]
    fn a_text_that_is_not_json_ends_the_scan() {
        for text in ["", "\"\\", "[\"\\é", "]]é[", "{é\"", "[[1"] {
            assert!(children(text).count() <= 1 && check(text).is_err());
        }
    }
}
