//! The type that holds all the JSON values under one key.

use arrow::datatypes::{DataType, Field};
use serde_json::Value;

use super::MAX_COLUMNS;

#[derive(Clone, Default, PartialEq)]
pub(super) enum Shape {
    #[default]
    Unknown,
    Boolean,
    Integer,
    Float,
    Text,
    Array(Box<Shape>),
    Object(Vec<(String, Shape)>),
    /// No type but JSON does.
    Mixed,
}

impl Shape {
    pub fn see(&mut self, value: &Value) {
        let scalar = match (&mut *self, value) {
            (Self::Mixed, _) | (_, Value::Null) => return,
            (Self::Unknown, Value::Array(_)) => {
                *self = Self::Array(Box::default());
                return self.see(value);
            }
            (Self::Unknown, Value::Object(_)) => {
                *self = Self::Object(Vec::new());
                return self.see(value);
            }
            (Self::Array(element), Value::Array(values)) => return values.iter().for_each(|value| element.see(value)),
            (Self::Object(fields), Value::Object(members)) if fields.len() + members.len() <= MAX_COLUMNS => {
                for (name, value) in members {
                    let index = fields.iter().position(|(known, _)| known == name).unwrap_or(fields.len());
                    fields.extend((index == fields.len()).then(|| (name.clone(), Self::Unknown)));
                    fields[index].1.see(value);
                }
                return;
            }
            (Self::Array(_) | Self::Object(_), _) | (_, Value::Array(_) | Value::Object(_)) => {
                return *self = Self::Mixed;
            }
            (_, Value::Bool(_)) => Self::Boolean,
            (_, Value::Number(number)) if number.is_i64() => Self::Integer,
            (_, Value::Number(number)) if number.is_f64() => Self::Float,
            _ => Self::Text,
        };
        *self = match (&*self, scalar) {
            (known, scalar) if *known == scalar || *known == Self::Unknown => scalar,
            (Self::Integer | Self::Float, Self::Integer | Self::Float) => Self::Float,
            _ => Self::Text,
        };
    }

    /// `None` if it is mixed anywhere.
    pub fn data_type(&self) -> Option<DataType> {
        Some(match self {
            Self::Unknown => DataType::Null,
            Self::Boolean => DataType::Boolean,
            Self::Integer => DataType::Int64,
            Self::Float => DataType::Float64,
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
