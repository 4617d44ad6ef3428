//! Reads the columns of a stream from messages that are JSON objects.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use arrow::datatypes::{DataType, Field, Fields};
use serde_json::value::RawValue;

use super::files::Epoch;
use crate::error::{Code, Result, abbreviate};
use crate::render::type_name;
use crate::types::json_type::Json;
use crate::types::{from_json, time};

/// Returns the value that a message has for each of `columns`. Keys that match no column are ignored.
pub(crate) fn members<'a>(payload: Option<&'a [u8]>, columns: &Fields) -> Result<Vec<Option<&'a RawValue>>> {
    let payload = payload.ok_or_else(|| Code::BadData.error("the message has no value"))?;
    let object: HashMap<String, &RawValue> = serde_json::from_slice(payload)
        .map_err(|error| Code::BadData.error(format!("it is not a JSON object: {}", abbreviate(&error.to_string()))))?;
    let in_any_case = |name: &str| {
        let alike = object.iter().filter(|(key, _)| key.eq_ignore_ascii_case(name) && columns.find(key).is_none());
        alike.min_by_key(|(key, _)| *key).map(|(_, value)| value)
    };
    Ok(columns.iter().map(|column| object.get(column.name()).or_else(|| in_any_case(column.name())).copied()).collect())
}

/// Converts JSON values to an array that can be assigned to the column `to`.
pub(crate) fn values_for<'a>(values: impl Iterator<Item = &'a RawValue>, to: &Field, epoch: Epoch) -> Result<ArrayRef> {
    let (data_type, is_json) = (to.data_type(), Json::of(to).is_some());
    let is_nested = matches!(data_type, DataType::List(_) | DataType::Struct(_));
    let text = |value: &'a RawValue| match value.get() {
        "null" => Ok(None),
        whole if is_json || is_nested => Ok(Some(whole.into())),
        scalar => plain_text(scalar, data_type, epoch).map(Some),
    };
    let texts: StringArray = values.map(text).collect::<Result<_>>()?;
    if !is_nested {
        return Ok(Arc::new(texts));
    }
    from_json(&texts, data_type, false)
        .ok_or_else(|| Code::InvalidText.error(format!("invalid input for type {}", type_name(data_type))))
}

fn plain_text<'a>(value: &'a str, data_type: &DataType, epoch: Epoch) -> Result<Cow<'a, str>> {
    match value.as_bytes() {
        [b'"', inside @ .., b'"'] if !inside.contains(&b'\\') => Ok(value[1..value.len() - 1].into()),
        [b'"', ..] => match serde_json::from_str::<String>(value) {
            Ok(text) if text.contains('\0') => {
                Err(Code::NotInEncoding.error("a text cannot have the character \\u0000"))
            }
            text => Ok(text.map_err(|error| Code::BadData.error(error.to_string()))?.into()),
        },
        [b'0'..=b'9' | b'-', ..] if time::tick(data_type).is_some() => {
            Ok(epoch.read(value)?.format("%Y-%m-%dT%H:%M:%S%.fZ").to_string().into())
        }
        _ if data_type.is_integer() => Ok(value.strip_suffix(".0").unwrap_or(value).into()),
        _ => Ok(value.into()),
    }
}
