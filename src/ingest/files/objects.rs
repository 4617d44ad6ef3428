//! Cuts a JSON file into the texts of its objects, and those into their members.
//!
//! Values stay text throughout, since `serde_json::Value` would round a number to a double.

use std::fmt;
use std::io::BufRead;
use std::path::Path;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::decode::{self, Utf8Reader};
use super::limits::{MAX_ROW_BYTES, too_long};
use super::split::at_line;
use crate::error::{Code, Error, Result};

/// Tracks, byte by byte, whether a position in JSON text is inside a string.
#[derive(Default)]
struct StringTracker {
    is_inside: bool,
    is_escaped: bool,
}

impl StringTracker {
    /// Returns whether the next byte is part of a string.
    fn step(&mut self, byte: u8) -> bool {
        match byte {
            _ if std::mem::take(&mut self.is_escaped) => {}
            b'"' => self.is_inside = !self.is_inside,
            b'\\' => self.is_escaped = self.is_inside,
            _ => return self.is_inside,
        }
        true
    }
}

/// Replaces Python's bare `NaN` by `null`, and puts its `Infinity` in quotes, since JSON has neither.
fn without_special_numbers(mut json: &[u8]) -> Vec<u8> {
    const SPECIALS: [(&[u8], &[u8]); 3] =
        [(b"NaN", b"null"), (b"Infinity", b"\"Infinity\""), (b"-Infinity", b"\"-Infinity\"")];
    let (mut strings, mut plain) = (StringTracker::default(), Vec::with_capacity(json.len()));
    while let Some(next) = json.get(..1) {
        let is_in_string = strings.step(next[0]);
        let special = SPECIALS.into_iter().find(|(special, _)| !is_in_string && json.starts_with(special));
        let (old, new) = special.unwrap_or((next, next));
        plain.extend(new);
        json = &json[old.len()..];
    }
    plain
}

/// A reader of the objects in a file, which stand one after another or in an array. It holds one object at a time.
pub(super) struct ObjectReader {
    source: Utf8Reader,
    is_in_array: bool,
    /// The line that `source` has reached.
    line: u64,
    text: Vec<u8>,
}

/// One object's text, which has not been checked beyond its brackets.
pub(super) struct Object<'a> {
    pub text: &'a str,
    pub line: u64,
}

fn malformed(line: u64, reason: &str) -> Error {
    at_line(line)(Code::BadData.error(format!("it is not the JSON that was expected: {reason}")))
}

impl ObjectReader {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self { source: decode::open(path, None)?, is_in_array: false, line: 1, text: Vec::new() })
    }

    /// Moves to the start of the next object, and returns whether there is one.
    fn skip_to_object(&mut self) -> Result<bool> {
        loop {
            match (self.source.fill_buf()?.first(), self.is_in_array) {
                (None, true) => return Err(Code::BadData.error("it ends in the middle of an array")),
                (None, false) => return Ok(false),
                (Some(b'{'), _) => return Ok(true),
                (Some(b'\n'), _) => self.line += 1,
                (Some(b'['), false) | (Some(b']'), true) => self.is_in_array = !self.is_in_array,
                (Some(b' ' | b'\t' | b'\r' | b','), _) => {}
                _ => return Err(malformed(self.line, "each row must be an object")),
            }
            self.source.consume(1);
        }
    }

    /// Returns the next object. One that is never closed extends to the end of the file, and fails when it is parsed.
    pub fn next(&mut self) -> Result<Option<Object<'_>>> {
        if !self.skip_to_object()? {
            return Ok(None);
        }
        let (line, mut strings, mut depth, mut has_special) = (self.line, StringTracker::default(), 0_usize, false);
        let mut is_end = |&byte: &u8| {
            match (strings.step(byte), byte) {
                (false, b'{') => depth += 1,
                (false, b'}') => depth -= 1,
                (false, b'N' | b'I') => has_special = true,
                _ => {}
            }
            depth == 0
        };
        self.text.clear();
        loop {
            let bytes = self.source.fill_buf()?;
            let end = bytes.iter().position(&mut is_end);
            let length = end.map_or(bytes.len(), |end| end + 1);
            self.text.extend_from_slice(&bytes[..length]);
            self.source.consume(length);
            if self.text.len() > MAX_ROW_BYTES {
                return Err(at_line(line)(too_long().with_hint("An object there may never be closed.")));
            }
            if end.is_some() || length == 0 {
                break;
            }
        }
        self.line += decode::count(&self.text, b'\n') as u64;
        if has_special {
            self.text = without_special_numbers(&self.text);
        }
        let advise = |error: Error| error.with_hint("Save the file as UTF-8.");
        Ok(Some(Object { text: decode::as_text(&self.text, line).map_err(advise)?, line }))
    }
}

impl<'a> Object<'a> {
    /// Returns the members of the object, in the order in which they are written.
    pub fn members(&self) -> Result<Vec<(String, &'a RawValue)>> {
        serde_json::Deserializer::from_str(self.text).deserialize_map(MemberList).map_err(|error| {
            let message = error.to_string();
            let reason = message.rsplit_once(" at line ").map_or(&message[..], |(reason, _)| reason);
            malformed(self.line + error.line().saturating_sub(1) as u64, reason)
        })
    }
}

/// A visitor that collects the members of an object in a list. A map would lose their order.
struct MemberList;

impl<'de> Visitor<'de> for MemberList {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| object.next_entry().transpose()).collect()
    }
}
