//! JSON values. They are held as text, in columns whose fields say so.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field};
use arrow::json::writer::{EncoderOptions, make_encoder};
use itertools::Itertools;
use serde_json::value::RawValue;

use crate::error::{Code, Error, Result};

const EXTENSION: &str = "ARROW:extension:name";
const MAX_DEPTH: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Json {
    /// Checked, and kept as it was written.
    Plain,
    /// `JSONB`: spaced and ordered as PostgreSQL prints it, so that equal documents have equal texts.
    Normal,
}

impl Json {
    pub fn name(self) -> &'static str {
        if self == Self::Plain { "json" } else { "jsonb" }
    }

    fn extension(self) -> &'static str {
        if self == Self::Plain { "arrow.json" } else { "reprise.jsonb" }
    }

    pub fn of(field: &Field) -> Option<Self> {
        let name = field.metadata().get(EXTENSION).filter(|_| field.data_type().is_string())?;
        [Self::Plain, Self::Normal].into_iter().find(|kind| kind.extension() == name)
    }

    pub fn field(self, name: &str) -> Field {
        self.mark(Field::new(name, DataType::Utf8, true))
    }

    fn mark(self, field: Field) -> Field {
        let extension = [(EXTENSION, self.extension()), ("ARROW:extension:metadata", "")];
        field.with_metadata(extension.into_iter().map(|(key, value)| (key.into(), value.into())).collect())
    }

    /// `field`, which is JSON if `source` is.
    pub fn copy_kind(source: &Field, field: Field) -> Field {
        match Self::of(source) {
            Some(kind) => kind.mark(field),
            None if Self::of(&field).is_some() => field.with_metadata(HashMap::new()),
            None => field,
        }
    }

    /// Texts are read as JSON, and other values are written as it. An error comes with its row.
    pub fn convert(self, values: &ArrayRef) -> Result<ArrayRef, (usize, Error)> {
        let texts = texts_of(values).map_err(|error| (0, error))?;
        let converted = texts.iter().enumerate().map(|(row, text)| {
            let convert = |text| match (self, parse::<&RawValue>(text)?) {
                (Self::Plain, _) => Ok(Cow::Borrowed(text)),
                (Self::Normal, value) => normal(value, 0).map(Cow::Owned),
            };
            text.map(convert).transpose().map_err(|error| (row, error))
        });
        Ok(Arc::new(converted.collect::<Result<StringArray, _>>()?))
    }
}

/// Texts as they are, and anything else, such as a struct from a file, as JSON.
pub(crate) fn texts_of(values: &ArrayRef) -> Result<StringArray> {
    match values.data_type() {
        DataType::Dictionary(_, plain) => return texts_of(&cast(values, plain)?),
        of if of.is_string() || of.is_null() => return Ok(cast(values, &DataType::Utf8)?.as_string().clone()),
        _ => {}
    }
    let (field, options) = (
        Arc::new(Field::new("", values.data_type().clone(), true)),
        EncoderOptions::default().with_explicit_nulls(true),
    );
    let mut encoder = make_encoder(&field, values, &options)?;
    let texts = (0..values.len()).map(|row| {
        values.is_valid(row).then(|| {
            let mut bytes = Vec::new();
            encoder.encode(row, &mut bytes);
            String::from_utf8_lossy(&bytes).into_owned()
        })
    });
    Ok(texts.collect())
}

fn parse<'a, T: serde::Deserialize<'a>>(text: &'a str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| Code::InvalidText.error(format!("invalid input for type json: {error}")))
}

/// Of a key that is there twice, the last value counts.
fn members(object: &str) -> Result<BTreeMap<String, &RawValue>> {
    parse(object)
}

fn normal(value: &RawValue, depth: usize) -> Result<String> {
    let (text, quoted) = (value.get(), |text: String| serde_json::Value::String(text).to_string());
    Ok(match text.as_bytes()[0] {
        _ if depth > MAX_DEPTH => {
            return Err(Code::LimitExceeded.error(format!("a jsonb value can be nested at most {MAX_DEPTH} deep")));
        }
        b'{' => {
            let members = members(text)?.into_iter().sorted_by_key(|(key, _)| key.len());
            let members = members.map(|(key, value)| Ok(format!("{}: {}", quoted(key), normal(value, depth + 1)?)));
            format!("{{{}}}", members.collect::<Result<Vec<_>>>()?.join(", "))
        }
        b'[' => {
            let elements = parse::<Vec<&RawValue>>(text)?.into_iter().map(|element| normal(element, depth + 1));
            format!("[{}]", elements.collect::<Result<Vec<_>>>()?.join(", "))
        }
        b'"' if text.contains('\\') => quoted(parse(text)?),
        _ => text.into(),
    })
}

/// `None` if the document is no array.
pub(crate) fn elements(document: &str) -> Result<Option<Vec<&str>>> {
    match document.trim_start().starts_with('[') {
        true => Ok(Some(parse::<Vec<&RawValue>>(document)?.into_iter().map(RawValue::get).collect())),
        false => parse::<&RawValue>(document).map(|_| None),
    }
}

pub(crate) fn member<'a>(document: &'a str, key: &str) -> Result<Option<&'a str>> {
    match document.trim_start().starts_with('{') {
        true => Ok(members(document)?.get(key).map(|value| value.get())),
        false => parse::<&RawValue>(document).map(|_| None),
    }
}

/// From 0, or from the end if `index` is negative.
pub(crate) fn element(document: &str, index: i64) -> Result<Option<&str>> {
    let elements = elements(document)?.unwrap_or_default();
    let index = if index < 0 { index + elements.len() as i64 } else { index };
    Ok(usize::try_from(index).ok().and_then(|index| elements.get(index).copied()))
}

/// A string without its quotes, and `None` for `null`.
pub(crate) fn as_text(value: &str) -> Result<Option<Cow<'_, str>>> {
    Ok(match value {
        "null" => None,
        _ if value.starts_with('"') => Some(Cow::Owned(parse(value)?)),
        _ => Some(value.into()),
    })
}
