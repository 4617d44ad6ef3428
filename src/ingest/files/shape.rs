//! Infers the type that holds all the JSON values under one key.

use std::collections::BTreeMap;

use arrow::datatypes::{DataType, Field};
use serde_json::value::RawValue;

use super::digits::Digits;
use super::limits::MAX_COLUMNS;
use super::numbers;
use crate::error::{Code, Result};

const MAX_DEPTH: usize = 127;

/// What the JSON values under one key have in common, at every level of nesting. Each value can only widen it.
#[derive(Clone, Default, PartialEq)]
pub(super) enum JsonShape {
    /// There have been only nulls.
    #[default]
    Unknown,
    Boolean,
    Number {
        digits: Digits,
        has_fractions: bool,
    },
    /// Strings, or scalars of several kinds.
    Text,
    Array(Box<JsonShape>),
    Object(Vec<(String, JsonShape)>),
    /// The values differ so much that only the type `JSON` holds them all.
    Mixed,
}

fn parse<'a, T: serde::Deserialize<'a>>(json: &'a str) -> Result<T> {
    serde_json::from_str(json).map_err(|error| Code::BadData.error(format!("it is not valid JSON: {error}")))
}

impl JsonShape {
    /// Widens the shape to hold `value`, which is nested `depth` deep.
    pub fn observe(&mut self, value: &RawValue, depth: usize) -> Result<()> {
        if depth > MAX_DEPTH {
            return Err(Code::LimitExceeded.error(format!("a row of a file can be nested at most {MAX_DEPTH} deep")));
        }
        let json = value.get();
        let first = json.bytes().next().unwrap_or(b'n');
        if *self == Self::Unknown {
            *self = match first {
                b'n' => Self::Unknown,
                b'[' => Self::Array(Box::default()),
                b'{' => Self::Object(Vec::new()),
                b't' | b'f' => Self::Boolean,
                b'"' => Self::Text,
                _ => Self::Number { digits: Digits::default(), has_fractions: false },
            };
        }
        match (&mut *self, first) {
            (Self::Mixed, _) | (_, b'n') | (Self::Boolean, b't' | b'f') => {}
            (Self::Array(element), b'[') => {
                parse::<Vec<&RawValue>>(json)?.into_iter().try_for_each(|value| element.observe(value, depth + 1))?;
            }
            (Self::Object(fields), b'{') => {
                let members: BTreeMap<String, &RawValue> = parse(json)?;
                if fields.len() + members.len() > MAX_COLUMNS {
                    *self = Self::Mixed;
                    return Ok(());
                }
                for (name, value) in members {
                    let index = fields.iter().position(|(known, _)| *known == name).unwrap_or(fields.len());
                    fields.extend((index == fields.len()).then_some((name, Self::Unknown)));
                    fields[index].1.observe(value, depth + 1)?;
                }
            }
            (Self::Array(_) | Self::Object(_), _) | (_, b'[' | b'{') => *self = Self::Mixed,
            (Self::Number { digits, has_fractions }, b'-' | b'0'..=b'9') => {
                digits.observe(json);
                *has_fractions |= !numbers::is_whole(json);
            }
            _ => *self = Self::Text,
        }
        Ok(())
    }

    /// Returns the Arrow type for the shape, or `None` if some part of it is mixed.
    pub fn data_type(&self) -> Option<DataType> {
        Some(match self {
            Self::Unknown => DataType::Null,
            Self::Boolean => DataType::Boolean,
            Self::Number { digits, has_fractions } => digits.data_type(*has_fractions),
            Self::Text => DataType::Utf8,
            Self::Array(element) => DataType::new_list(element.data_type()?, true),
            Self::Object(fields) => {
                let fields = fields.iter().map(|(name, shape)| Some(Field::new(name, shape.data_type()?, true)));
                DataType::Struct(fields.collect::<Option<_>>()?)
            }
            Self::Mixed => return None,
        })
    }
}
