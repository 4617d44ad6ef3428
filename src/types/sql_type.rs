//! The SQL type of an Arrow field, and the field for a SQL type.
//!
//! Arrow's type says most of it. What Arrow cannot say, such as `JSONB` or the length of a `VARCHAR`, is in the
//! field's metadata.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, IntervalUnit, TimeUnit};

use crate::types::json_type::Json;

/// The metadata key that tells apart SQL types that share an Arrow type, such as `CHAR` and `VARCHAR`.
const VARIANT: &str = "reprise.type";
const LENGTH: &str = "reprise.length";
/// The metadata in which a file's reader says why a column has its type. Type errors show it as their hint.
pub(crate) const TYPE_NOTE: &str = "reprise.type_note";

/// A bare `NUMERIC` column has 20 digits before the point and 18 after it.
pub(super) const BARE_NUMERIC: DataType = DataType::Decimal128(38, 18);
/// A computed `NUMERIC` whose scale is not known until it is computed. It is exact.
pub(super) const WIDE_NUMERIC: DataType = DataType::Decimal256(76, 38);
/// The Arrow time zone of every `TIMESTAMPTZ`. The session's zone is not part of a value.
const UTC: &str = "+00:00";

/// A SQL type without its length, scale or unit. Functions and operators are resolved by these. [`Self::of`] and
/// [`Self::field`] convert from and to an Arrow field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Type {
    /// A quoted literal, a NULL or a parameter, until its use gives it a type.
    Unknown,
    Bool,
    Int2,
    Int4,
    Int8,
    Numeric,
    Float4,
    Float8,
    /// `TEXT` and `VARCHAR`.
    Text,
    /// `CHAR(n)`, which is padded with blanks that do not count.
    Char,
    Bytea,
    Date,
    Time,
    Timestamp,
    TimestampTz,
    Interval,
    Json,
    Jsonb,
    Array(&'static Type),
    /// A struct, a map, or an array as the element of another.
    Other,
    /// In a signature only: any type, which is passed as it is.
    Any,
    /// In a signature only: the type that all `AnyElement` arguments and `AnyArray` elements are cast to.
    AnyElement,
    AnyArray,
}

impl Type {
    /// The types that can be the element of an array.
    pub const SCALARS: &'static [Self] = {
        use Type::*;
        &[
            Bool,
            Int2,
            Int4,
            Int8,
            Numeric,
            Float4,
            Float8,
            Text,
            Char,
            Bytea,
            Date,
            Time,
            Timestamp,
            TimestampTz,
            Interval,
            Json,
            Jsonb,
        ]
    };

    pub fn of(field: &Field) -> Self {
        match (Json::of(field), element_of(field)) {
            (Some(Json::Plain), _) => Self::Json,
            (Some(Json::Normal), _) => Self::Jsonb,
            (_, Some(element)) => Self::of(element).array(),
            _ if variant(field) == Some("char") && field.data_type().is_string() => Self::Char,
            _ => Self::of_arrow(field.data_type()),
        }
    }

    fn of_arrow(data_type: &DataType) -> Self {
        use DataType::*;
        match data_type {
            Null => Self::Unknown,
            Boolean => Self::Bool,
            Int8 | UInt8 | Int16 => Self::Int2,
            UInt16 | Int32 => Self::Int4,
            UInt32 | Int64 | UInt64 => Self::Int8,
            Decimal32(..) | Decimal64(..) | Decimal128(..) | Decimal256(..) => Self::Numeric,
            Float16 | Float32 => Self::Float4,
            Float64 => Self::Float8,
            Utf8 | LargeUtf8 | Utf8View => Self::Text,
            Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Self::Bytea,
            Date32 | Date64 => Self::Date,
            Time32(_) | Time64(_) => Self::Time,
            Timestamp(_, None) => Self::Timestamp,
            Timestamp(_, Some(_)) => Self::TimestampTz,
            Interval(_) | Duration(_) => Self::Interval,
            Dictionary(_, values) => Self::of_arrow(values),
            _ => Self::Other,
        }
    }

    /// The type of an array of this type.
    pub fn array(self) -> Self {
        let otherwise = if self == Self::Unknown { &Self::Unknown } else { &Self::Other };
        Self::Array(Self::SCALARS.iter().find(|&&scalar| scalar == self).unwrap_or(otherwise))
    }

    /// A nameless field that can hold a computed value of this type.
    pub fn field(self) -> Field {
        let data_type = match self {
            Self::Json => return Json::Plain.field(""),
            Self::Jsonb => return Json::Normal.field(""),
            Self::Char => return character_field("char", None),
            Self::Array(element) => return list_of(&element.field()),
            Self::Bool => DataType::Boolean,
            Self::Int2 => DataType::Int16,
            Self::Int4 => DataType::Int32,
            Self::Int8 => DataType::Int64,
            Self::Numeric => WIDE_NUMERIC,
            Self::Float4 => DataType::Float32,
            Self::Float8 => DataType::Float64,
            Self::Text => DataType::Utf8,
            Self::Bytea => DataType::Binary,
            Self::Date => DataType::Date32,
            Self::Time => DataType::Time64(TimeUnit::Nanosecond),
            Self::Timestamp => DataType::Timestamp(TimeUnit::Nanosecond, None),
            Self::TimestampTz => DataType::Timestamp(TimeUnit::Nanosecond, Some(UTC.into())),
            Self::Interval => DataType::Interval(IntervalUnit::MonthDayNano),
            Self::Unknown | Self::Other | Self::Any | Self::AnyElement | Self::AnyArray => DataType::Null,
        };
        Field::new("", data_type, true)
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Self::Int2 | Self::Int4 | Self::Int8)
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::Float4 | Self::Float8)
    }

    pub fn is_number(self) -> bool {
        self.is_integer() || self.is_float() || self == Self::Numeric
    }

    pub fn is_text(self) -> bool {
        matches!(self, Self::Text | Self::Char)
    }

    pub fn is_timestamp(self) -> bool {
        matches!(self, Self::Timestamp | Self::TimestampTz)
    }

    pub fn is_temporal(self) -> bool {
        self.is_timestamp() || matches!(self, Self::Date | Self::Time | Self::Interval)
    }
}

/// Writes the name that PostgreSQL's catalog has for the type.
impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Array(element) => return write!(f, "{element}[]"),
            Self::Unknown => "unknown",
            Self::Bool => "boolean",
            Self::Int2 => "smallint",
            Self::Int4 => "integer",
            Self::Int8 => "bigint",
            Self::Numeric => "numeric",
            Self::Float4 => "real",
            Self::Float8 => "double precision",
            Self::Text => "text",
            Self::Char => "character",
            Self::Bytea => "bytea",
            Self::Date => "date",
            Self::Time => "time without time zone",
            Self::Timestamp => "timestamp without time zone",
            Self::TimestampTz => "timestamp with time zone",
            Self::Interval => "interval",
            Self::Json => "json",
            Self::Jsonb => "jsonb",
            Self::Other => "record",
            Self::Any => "any",
            Self::AnyElement => "anyelement",
            Self::AnyArray => "anyarray",
        })
    }
}

fn variant(field: &Field) -> Option<&str> {
    field.metadata().get(VARIANT).map(String::as_str)
}

/// Returns a nameless text field of the `variant` `char` or `varchar`.
pub(super) fn character_field(variant: &str, length: Option<u64>) -> Field {
    let length = length.map(|length| (LENGTH.into(), length.to_string()));
    Field::new("", DataType::Utf8, true)
        .with_metadata([(VARIANT.into(), variant.into())].into_iter().chain(length).collect())
}

/// The field of a column that was declared `NUMERIC`, with no scale.
pub(crate) fn bare_numeric_field() -> Field {
    Field::new("", BARE_NUMERIC, true).with_metadata([(VARIANT.into(), "numeric".into())].into())
}

/// Whether a `NUMERIC` field was declared with a scale. A value with more places is then rounded, and otherwise it is
/// an error.
pub(super) fn has_declared_scale(field: &Field) -> bool {
    matches!(field.data_type(), DataType::Decimal128(..)) && !is_bare_numeric(field)
}

pub(crate) fn is_bare_numeric(field: &Field) -> bool {
    variant(field) == Some("numeric")
}

pub(crate) fn is_varchar(field: &Field) -> bool {
    variant(field) == Some("varchar")
}

/// The `n` of `VARCHAR(n)` or `CHAR(n)`.
pub(crate) fn max_length(field: &Field) -> Option<usize> {
    field.metadata().get(LENGTH)?.parse().ok()
}

pub(crate) fn element_of(field: &Field) -> Option<&FieldRef> {
    match field.data_type() {
        DataType::List(element) | DataType::LargeList(element) | DataType::FixedSizeList(element, _) => Some(element),
        _ => None,
    }
}

/// A nameless field for arrays of `element`.
pub(crate) fn list_of(element: &Field) -> Field {
    let element = with_type_of(element, Field::new_list_field(element.data_type().clone(), true));
    Field::new("", DataType::List(Arc::new(element)), true)
}

/// Gives `field` the metadata that is part of the SQL type of `source`, and no other.
pub(crate) fn with_type_of(source: &Field, field: Field) -> Field {
    let kept = source.metadata().iter().filter(|(key, _)| [VARIANT, LENGTH].contains(&key.as_str()));
    Json::copy_kind(source, field.with_metadata(kept.map(|(key, value)| (key.clone(), value.clone())).collect()))
}

/// Whether two fields have one type, with the same length, scale and unit.
pub(crate) fn same_type(a: &Field, b: &Field) -> bool {
    a.data_type() == b.data_type()
        && (Json::of(a), variant(a), max_length(a)) == (Json::of(b), variant(b), max_length(b))
}

/// Returns the *engine type* for `data_type`, which is the Arrow type in which kernels read its values. Files,
/// DataFusion's functions and older data folders have several more representations of each SQL type.
pub(crate) fn engine_type(data_type: &DataType) -> DataType {
    use DataType::*;
    match data_type {
        Utf8View | Struct(_) | Map(..) | Decimal128(_, 0..) | Decimal256(75.., 38) => data_type.clone(),
        Dictionary(_, values) => engine_type(values),
        Decimal32(digits, scale @ 0..) | Decimal64(digits, scale @ 0..) => Decimal128(*digits, *scale),
        Timestamp(unit, zone) => Timestamp(*unit, zone.as_ref().map(|_| UTC.into())),
        List(element) | LargeList(element) | FixedSizeList(element, _) => {
            let element = Field::clone(element).with_data_type(engine_type(element.data_type()));
            list_of(&element).data_type().clone()
        }
        other => match Type::of_arrow(other) {
            Type::Other => other.clone(),
            known => known.field().data_type().clone(),
        },
    }
}

/// The type of a field as it is declared, for messages.
pub(crate) fn type_name(field: &Field) -> String {
    let sql_type = Type::of(field);
    let name = if is_varchar(field) { "character varying".into() } else { sql_type.to_string() };
    match (field.data_type(), element_of(field), max_length(field)) {
        (_, Some(element), _) => format!("{}[]", type_name(element)),
        (_, _, Some(length)) => format!("{name}({length})"),
        (DataType::Decimal128(digits, scale), ..) if has_declared_scale(field) => format!("numeric({digits},{scale})"),
        (other, ..) if sql_type == Type::Other => other.to_string(),
        _ => name,
    }
}
