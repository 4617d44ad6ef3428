//! The SQL type of an Arrow field, and the field for a SQL type.
//!
//! Arrow's type says most of it. What Arrow cannot say, such as `JSONB` or the length of a `VARCHAR`, is in the
//! field's metadata.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::TimeUnit::Nanosecond;
use arrow::datatypes::{DataType, Field, FieldRef, IntervalUnit};
use postgres_types::Type as Pg;

use crate::types::json_type::Json;

/// The metadata key that tells apart SQL types that share an Arrow type, such as `CHAR` and `VARCHAR`.
const VARIANT: &str = "reprise.type";
const LENGTH: &str = "reprise.length";
/// The metadata in which a file's reader says why a column has its type. Type errors show it as their hint.
pub(crate) const TYPE_NOTE: &str = "reprise.type_note";

/// A bare `NUMERIC` column has 20 digits before the point and 18 after it.
pub(super) const BARE_NUMERIC: DataType = DataType::Decimal128(38, 18);
/// A computed `NUMERIC` whose scale is not known until it is computed. It is exact.
pub(crate) const WIDE: DataType = DataType::Decimal256(76, 38);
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
    pub const SCALARS: &'static [Self] = &[
        Self::Bool,
        Self::Int2,
        Self::Int4,
        Self::Int8,
        Self::Numeric,
        Self::Float4,
        Self::Float8,
        Self::Text,
        Self::Char,
        Self::Bytea,
        Self::Date,
        Self::Time,
        Self::Timestamp,
        Self::TimestampTz,
        Self::Interval,
        Self::Json,
        Self::Jsonb,
    ];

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

    /// Returns the name that PostgreSQL's catalog has for the type, the Arrow type that holds its computed values, and
    /// the PostgreSQL type of its arrays.
    fn definition(self) -> (&'static str, DataType, Pg) {
        let timestamp = |zone| DataType::Timestamp(Nanosecond, zone);
        match self {
            Self::Unknown => ("unknown", DataType::Null, Pg::TEXT_ARRAY),
            Self::Bool => ("boolean", DataType::Boolean, Pg::BOOL_ARRAY),
            Self::Int2 => ("smallint", DataType::Int16, Pg::INT2_ARRAY),
            Self::Int4 => ("integer", DataType::Int32, Pg::INT4_ARRAY),
            Self::Int8 => ("bigint", DataType::Int64, Pg::INT8_ARRAY),
            Self::Numeric => ("numeric", WIDE, Pg::NUMERIC_ARRAY),
            Self::Float4 => ("real", DataType::Float32, Pg::FLOAT4_ARRAY),
            Self::Float8 => ("double precision", DataType::Float64, Pg::FLOAT8_ARRAY),
            Self::Text => ("text", DataType::Utf8, Pg::TEXT_ARRAY),
            Self::Char => ("character", DataType::Utf8, Pg::BPCHAR_ARRAY),
            Self::Bytea => ("bytea", DataType::Binary, Pg::BYTEA_ARRAY),
            Self::Date => ("date", DataType::Date32, Pg::DATE_ARRAY),
            Self::Time => ("time without time zone", DataType::Time64(Nanosecond), Pg::TIME_ARRAY),
            Self::Timestamp => ("timestamp without time zone", timestamp(None), Pg::TIMESTAMP_ARRAY),
            Self::TimestampTz => ("timestamp with time zone", timestamp(Some(UTC.into())), Pg::TIMESTAMPTZ_ARRAY),
            Self::Interval => ("interval", DataType::Interval(IntervalUnit::MonthDayNano), Pg::INTERVAL_ARRAY),
            Self::Json => ("json", DataType::Utf8, Pg::JSON_ARRAY),
            Self::Jsonb => ("jsonb", DataType::Utf8, Pg::JSONB_ARRAY),
            Self::Array(element) => ("array", list_of(&element.field()).data_type().clone(), Pg::ANYARRAY),
            Self::Other => ("record", DataType::Null, Pg::RECORD_ARRAY),
            Self::Any => ("any", DataType::Null, Pg::ANYARRAY),
            Self::AnyElement => ("anyelement", DataType::Null, Pg::ANYARRAY),
            Self::AnyArray => ("anyarray", DataType::Null, Pg::ANYARRAY),
        }
    }

    /// The Arrow type of [`Self::field`].
    pub fn data_type(self) -> DataType {
        self.definition().1
    }

    /// The PostgreSQL type of arrays of this type. Its `kind` has the PostgreSQL type of a single value.
    pub fn pg_array(self) -> Pg {
        self.definition().2
    }

    /// A nameless field that can hold a computed value of this type.
    pub fn field(self) -> Field {
        match self {
            Self::Json => Json::Plain.field(""),
            Self::Jsonb => Json::Normal.field(""),
            Self::Char => character_field("char", None),
            _ => plain_field(self.data_type()),
        }
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Self::Int2 | Self::Int4 | Self::Int8)
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::Float4 | Self::Float8)
    }

    pub fn is_exact_number(self) -> bool {
        self.is_integer() || self == Self::Numeric
    }

    pub fn is_number(self) -> bool {
        self.is_exact_number() || self.is_float()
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
        match self {
            Self::Array(element) => write!(f, "{element}[]"),
            _ => f.write_str(self.definition().0),
        }
    }
}

/// A nameless field whose SQL type follows from its Arrow type alone.
pub(crate) fn plain_field(data_type: DataType) -> Field {
    Field::new("", data_type, true)
}

/// A nameless field that has the type of `source`, and nothing else of it.
pub(crate) fn type_only(source: &Field) -> Field {
    with_type_of(source, plain_field(source.data_type().clone()))
}

fn variant(field: &Field) -> Option<&str> {
    field.metadata().get(VARIANT).map(String::as_str)
}

/// Returns a nameless text field of the `variant` `char` or `varchar`.
pub(super) fn character_field(variant: &str, length: Option<u64>) -> Field {
    let length = length.map(|length| (LENGTH.into(), length.to_string()));
    plain_field(DataType::Utf8).with_metadata([(VARIANT.into(), variant.into())].into_iter().chain(length).collect())
}

/// The field of a column that was declared `NUMERIC`, with no scale.
pub(crate) fn bare_numeric_field() -> Field {
    plain_field(BARE_NUMERIC).with_metadata([(VARIANT.into(), "numeric".into())].into())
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
    plain_field(DataType::List(Arc::new(type_only(element).with_name(Field::LIST_FIELD_DEFAULT_NAME))))
}

/// Gives `field` the metadata that is part of the SQL type of `source`, and no other.
pub(crate) fn with_type_of(source: &Field, field: Field) -> Field {
    let kept = source.metadata().iter().filter(|(key, _)| [VARIANT, LENGTH].contains(&key.as_str()));
    let kept = kept.map(|(key, value)| (key.clone(), value.clone())).collect();
    field.with_metadata(Json::of(source).map_or(kept, Json::metadata))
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
            known => known.data_type(),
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
