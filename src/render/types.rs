//! The PostgreSQL type that stands for each Arrow type, and back.

use arrow::datatypes::{DataType, Field, IntervalUnit, TimeUnit};
use postgres_types::{Kind, Type};

use crate::json::Json;

pub(crate) fn pg_type_of(column: &Field) -> Type {
    match Json::of(column) {
        Some(Json::Plain) => Type::JSON,
        Some(Json::Normal) => Type::JSONB,
        None => pg_type(column.data_type()),
    }
}

/// Whatever has no counterpart is sent as its text.
pub(crate) fn pg_type(data_type: &DataType) -> Type {
    match data_type {
        // Counts and row numbers, which clients expect as bigint.
        DataType::UInt64 => Type::INT8,
        DataType::Dictionary(_, values) => pg_type(values),
        DataType::List(element) if element.data_type().is_nested() => Type::TEXT,
        DataType::Null | DataType::Float16 => Type::TEXT,
        other if other.is_nested() && !matches!(other, DataType::List(_)) => Type::TEXT,
        other => arrow_pg::datatypes::into_pg_type(other).unwrap_or(Type::TEXT),
    }
}

/// `None` for a type whose values say what they are, such as `numeric`, and for unknown ones.
pub(crate) fn arrow_type(pg_type: &Type) -> Option<DataType> {
    Some(match *pg_type {
        Type::BOOL => DataType::Boolean,
        Type::INT2 => DataType::Int16,
        Type::INT4 => DataType::Int32,
        Type::INT8 => DataType::Int64,
        Type::FLOAT4 => DataType::Float32,
        Type::FLOAT8 => DataType::Float64,
        Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME | Type::JSON | Type::JSONB => DataType::Utf8,
        Type::BYTEA => DataType::Binary,
        Type::DATE => DataType::Date32,
        Type::TIME => DataType::Time64(TimeUnit::Nanosecond),
        Type::TIMESTAMP => DataType::Timestamp(TimeUnit::Nanosecond, None),
        Type::TIMESTAMPTZ => DataType::Timestamp(TimeUnit::Nanosecond, Some("+00:00".into())),
        Type::INTERVAL => DataType::Interval(IntervalUnit::MonthDayNano),
        _ => match pg_type.kind() {
            Kind::Array(element) => DataType::new_list(arrow_type(element)?, true),
            _ => return None,
        },
    })
}

/// A type in the words of SQL, for messages.
pub(crate) fn type_name(data_type: &DataType) -> String {
    match (data_type, pg_type(data_type)) {
        (DataType::List(element), _) => format!("{}[]", type_name(element.data_type())),
        (DataType::Decimal128(precision, scale), _) => format!("numeric({precision},{scale})"),
        (_, Type::INT2) => "smallint".into(),
        (_, Type::INT4) => "integer".into(),
        (_, Type::INT8) => "bigint".into(),
        (_, Type::FLOAT4) => "real".into(),
        (_, Type::FLOAT8) => "double precision".into(),
        (_, Type::BOOL) => "boolean".into(),
        (other, Type::TEXT) if other.is_nested() => other.to_string(),
        (_, other) => other.name().into(),
    }
}
