//! `JSONB`: its normal form and its order.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringBuilder};
use arrow::datatypes::DataType;

use super::json_text::{self, MAX_DEPTH, too_deep};
use super::rows::{Parsed, arrow_cast};
use super::size::{check_column_size, check_value_size};
use crate::error::{Code, Result};
use crate::types::json_type::Json;

/// PostgreSQL's limits on the digits of a number, before and after its point.
const MAX_WHOLE_DIGITS: i64 = 131_072;
const MAX_PLACES: i64 = 16_383;

/// A parsed `JSONB` value. Parsing limits its depth to [`MAX_DEPTH`], so recursion over it is safe.
#[derive(Debug)]
pub(crate) enum Value<'a> {
    Null,
    String(Cow<'a, str>),
    /// The digits of a number, with no exponent.
    Number(Cow<'a, str>),
    Bool(bool),
    Array(Vec<Value<'a>>),
    Object(BTreeMap<Key<'a>, Value<'a>>),
}

/// The key of an object's member. Keys are ordered by length first, as in PostgreSQL.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key<'a>(usize, Cow<'a, str>);

impl<'a> Key<'a> {
    pub fn new(text: impl Into<Cow<'a, str>>) -> Self {
        let text = text.into();
        Self(text.len(), text)
    }
}

impl Json {
    /// Checks a text, and gives it the form of this type.
    pub fn read(self, text: &str) -> Result<Cow<'_, str>> {
        json_text::check(text)?;
        self.reformat(text.into())
    }

    /// Gives the form of this type to a text that is known to be JSON.
    pub fn reformat(self, document: Cow<'_, str>) -> Result<Cow<'_, str>> {
        Ok(if self == Self::Plain { document } else { Value::parse(&document)?.to_text()?.into() })
    }

    /// Reads a column of texts. An error comes with its row.
    pub fn convert(self, texts: &ArrayRef) -> Parsed {
        let (texts, mut documents) = (arrow_cast(texts, &DataType::Utf8).map_err(|it| (0, it))?, StringBuilder::new());
        for (row, text) in texts.as_string::<i32>().iter().enumerate() {
            documents.append_option(text.map(|text| self.read(text)).transpose().map_err(|error| (row, error))?);
            check_column_size(documents.values_slice().len()).map_err(|error| (row, error))?;
        }
        Ok(Arc::new(documents.finish()))
    }
}

impl<'a> Value<'a> {
    /// Parses a text that is known to be JSON. If a key is repeated, its last value counts.
    pub fn parse(document: &'a str) -> Result<Self> {
        let tokens = json_text::tokens(document).filter(|token| !matches!(*token, "," | ":"));
        Parser { tokens, bytes: 0 }.value(0)?.ok_or_else(|| json_text::invalid("a value is missing"))
    }

    pub fn is_scalar(&self) -> bool {
        !matches!(self, Self::Array(_) | Self::Object(_))
    }

    /// Writes the value in the normal form.
    pub fn to_text(&self) -> Result<String> {
        self.to_indented_text(None)
    }

    /// Like [`Self::to_text`]. With an `indent`, each member and element gets a line of its own.
    pub fn to_indented_text(&self, indent: Option<&str>) -> Result<String> {
        let mut text = String::new();
        self.write(indent, 0, &mut text).map(|()| text)
    }

    fn write(&self, indent: Option<&str>, depth: usize, out: &mut String) -> Result<()> {
        let mut enclose = |[open, close]: [char; 2], items: Vec<(Option<&Key<'_>>, &Self)>| {
            if depth >= MAX_DEPTH {
                return Err(too_deep());
            }
            let new_line = |depth| indent.map(|indent| format!("\n{}", indent.repeat(depth)));
            out.push(open);
            for (index, (key, value)) in items.into_iter().enumerate() {
                out.extend((index > 0).then_some(if indent.is_some() { "," } else { ", " }));
                out.extend(new_line(depth + 1));
                if let Some(Key(_, key)) = key {
                    json_text::quote(key, out);
                    out.push_str(": ");
                }
                value.write(indent, depth + 1, out)?;
            }
            out.extend(new_line(depth));
            out.push(close);
            Ok(())
        };
        match self {
            Self::Null => out.push_str("null"),
            Self::String(text) => json_text::quote(text, out),
            Self::Number(digits) => out.push_str(digits),
            Self::Bool(truth) => out.push_str(if *truth { "true" } else { "false" }),
            Self::Array(elements) => enclose(['[', ']'], elements.iter().map(|element| (None, element)).collect())?,
            Self::Object(members) => enclose(['{', '}'], members.keys().map(Some).zip(members.values()).collect())?,
        }
        check_value_size(out.len())
    }

    /// Bytes that compare as the values do: by kind, then by size, then item by item.
    pub fn sort_key(&self) -> Vec<u8> {
        let mut key = Vec::new();
        match self {
            // PostgreSQL sorts an empty array before all else, but only where it is the whole value.
            Self::Array(elements) if elements.is_empty() => key.push(0),
            _ => self.write_key(&mut key),
        }
        key
    }

    fn write_key(&self, key: &mut Vec<u8>) {
        match self {
            Self::Null => key.push(1),
            Self::String(text) => key.extend([2].into_iter().chain(text.bytes()).chain([0])),
            Self::Number(digits) => write_number_key(digits, key),
            Self::Bool(truth) => key.extend([6, u8::from(*truth)]),
            Self::Array(elements) => {
                key.extend([7].into_iter().chain((elements.len() as u32).to_be_bytes()));
                elements.iter().for_each(|element| element.write_key(key));
            }
            Self::Object(members) => {
                key.extend([8].into_iter().chain((members.len() as u32).to_be_bytes()));
                for (Key(_, name), value) in members {
                    key.extend(name.bytes().chain([0]));
                    value.write_key(key);
                }
            }
        }
    }
}

/// Writes the sort key of a number: its sign, its magnitude and its significant digits. The bytes are inverted if it is
/// negative.
fn write_number_key(number: &str, key: &mut Vec<u8>) {
    let unsigned = number.trim_start_matches('-');
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let digits = [whole, fraction].concat();
    let significant = digits.trim_start_matches('0');
    if significant.is_empty() {
        return key.push(4);
    }
    let magnitude = (significant.len() as i32 - fraction.len() as i32) ^ i32::MIN;
    let (sign, mask) = if unsigned.len() < number.len() { (3, 0xff) } else { (5, 0) };
    let bytes = magnitude.to_be_bytes().into_iter().chain(significant.trim_end_matches('0').bytes()).chain([0]);
    key.push(sign);
    key.extend(bytes.map(|byte| byte ^ mask));
}

/// Builds a [`Value`] from the tokens of valid JSON.
struct Parser<T> {
    tokens: T,
    /// The size of the tree so far. It can be many times that of the text, and an exponent can make a number very long.
    bytes: usize,
}

impl<'a, T: Iterator<Item = &'a str>> Parser<T> {
    /// Parses the next value. Returns `None` at the end of an array or an object.
    fn value(&mut self, depth: usize) -> Result<Option<Value<'a>>> {
        Ok(Some(match self.tokens.next() {
            None | Some("]" | "}") => return Ok(None),
            Some("[" | "{") if depth >= MAX_DEPTH => return Err(too_deep()),
            Some(bracket @ ("[" | "{")) => {
                let mut items = Vec::new();
                while let Some(item) = self.value(depth + 1)? {
                    self.bytes += size_of::<Value<'_>>();
                    check_value_size(self.bytes)?;
                    items.push(item);
                }
                if bracket == "[" { Value::Array(items) } else { object(items) }
            }
            Some("null") => Value::Null,
            Some(truth @ ("true" | "false")) => Value::Bool(truth == "true"),
            Some(string) if string.starts_with('"') => Value::String(json_text::unquote(string)?),
            Some(number) => {
                let number = without_exponent(number);
                let number = number.ok_or_else(|| Code::OutOfRange.error("value overflows numeric format"))?;
                self.bytes += number.len();
                Value::Number(number)
            }
        }))
    }
}

/// Makes an object of `items`, in which keys and values alternate.
fn object(items: Vec<Value<'_>>) -> Value<'_> {
    let (mut members, mut items) = (BTreeMap::new(), items.into_iter());
    while let (Some(Value::String(key)), Some(value)) = (items.next(), items.next()) {
        members.insert(Key::new(key), value);
    }
    Value::Object(members)
}

/// Writes a number as a `NUMERIC` is shown. `None` if it has too many digits.
fn without_exponent(number: &str) -> Option<Cow<'_, str>> {
    if number.len() <= MAX_PLACES as usize && !number.contains(['e', 'E']) && !number.starts_with("-0") {
        return Some(number.into());
    }
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let unsigned = mantissa.trim_start_matches('-');
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let digits = [whole, fraction].concat();
    let digits = digits.trim_start_matches('0');
    let places = fraction.len() as i64 - i64::from(exponent.parse::<i32>().ok()?);
    let whole_digits = if digits.is_empty() { 0 } else { digits.len() as i64 - places };
    (whole_digits <= MAX_WHOLE_DIGITS && places <= MAX_PLACES).then_some(())?;
    let zeros = |count: i64| "0".repeat(count.max(0) as usize);
    let mut text = match digits {
        "" => zeros(places.max(0) + 1),
        _ => [&zeros(1 - whole_digits), digits, &zeros(-places)].concat(),
    };
    if places > 0 {
        text.insert(text.floor_char_boundary(text.len() - places as usize), '.');
    }
    Some(if mantissa.starts_with('-') && !digits.is_empty() { format!("-{text}") } else { text }.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_lose_their_exponents() {
        let normal = Json::Normal.read("[1e2,-0,-0.0,-1E-2,1.50e1,0e5,12.340e+1,-0.5]").unwrap();
        assert_eq!(normal, "[100, 0, 0.0, -0.01, 15.0, 0, 123.40, -0.5]");
    }

    #[test]
    fn keys_rise_with_their_values() {
        let rising = r#"[] null "" "a" -10 -1.5 -1 -0.01 0 0.01 1 1.5 10 false [2] [[]] [1,1] {} {"aa":1} {"b":0}"#;
        let keys = rising.split(' ').map(|text| Value::parse(text).unwrap().sort_key());
        assert!(keys.is_sorted_by(|a, b| a < b));
    }

    #[test]
    fn depth_is_bounded() {
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        assert!(Json::Normal.read(&nested(MAX_DEPTH)).is_ok());
        assert_eq!(Json::Normal.read(&nested(100_000)).unwrap_err().code(), Code::LimitExceeded);
    }
}
