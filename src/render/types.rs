//! The PostgreSQL type that stands for each Arrow type, and back.

use arrow::datatypes::{DataType, Field, IntervalUnit, TimeUnit};
use postgres_types::{Kind, Type};

use crate::json::Json;

const ARRAYS: [Type; 14] = [
    Type::BOOL_ARRAY,
    Type::INT2_ARRAY,
    Type::INT4_ARRAY,
    Type::INT8_ARRAY,
    Type::FLOAT4_ARRAY,
    Type::FLOAT8_ARRAY,
    Type::NUMERIC_ARRAY,
    Type::TEXT_ARRAY,
    Type::BYTEA_ARRAY,
    Type::DATE_ARRAY,
    Type::TIME_ARRAY,
    Type::TIMESTAMP_ARRAY,
    Type::TIMESTAMPTZ_ARRAY,
    Type::INTERVAL_ARRAY,
];

pub(crate) fn pg_type_of(column: &Field) -> Type {
    match Json::of(column) {
        Some(Json::Plain) => Type::JSON,
        Some(Json::Normal) => Type::JSONB,
        None => pg_type(column.data_type()),
    }
}

/// Whatever has no counterpart is sent as its text.
pub(crate) fn pg_type(data_type: &DataType) -> Type {
    use DataType::*;
    match data_type {
        Boolean => Type::BOOL,
        Int8 | UInt8 | Int16 => Type::INT2,
        UInt16 | Int32 => Type::INT4,
        // Counts and row numbers are unsigned, and clients expect them as bigint.
        UInt32 | Int64 | UInt64 => Type::INT8,
        Float32 => Type::FLOAT4,
        Float64 => Type::FLOAT8,
        Decimal32(..) | Decimal64(..) | Decimal128(..) | Decimal256(..) => Type::NUMERIC,
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Type::BYTEA,
        Date32 | Date64 => Type::DATE,
        Time32(_) | Time64(_) => Type::TIME,
        Timestamp(_, None) => Type::TIMESTAMP,
        Timestamp(_, Some(_)) => Type::TIMESTAMPTZ,
        Interval(_) | Duration(_) => Type::INTERVAL,
        Dictionary(_, values) => pg_type(values),
        List(element) if !element.data_type().is_nested() => {
            let of_element = Kind::Array(pg_type(element.data_type()));
            ARRAYS.into_iter().find(|array| *array.kind() == of_element).unwrap_or(Type::TEXT)
        }
        _ => Type::TEXT,
    }
}

/// `None` for a type whose values say what they are, such as `numeric`, and for unknown ones.
pub(crate) fn arrow_type(pg_type: &Type) -> Option<DataType> {
    Some(match *pg_type {
        Type::BOOL => DataType::Boolean,
        Type::INT2 => DataType::Int16,
        Type::INT4 => DataType::Int32,
        Type::INT8 | Type::OID => DataType::Int64,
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
        (_, Type::TIMESTAMP) => "timestamp".into(),
        (_, Type::TIMESTAMPTZ) => "timestamptz".into(),
        (_, Type::TIME) => "time".into(),
        (other, Type::TEXT) if other.is_nested() => other.to_string(),
        (_, other) => standard_name(&other),
    }
}

/// As PostgreSQL's catalog spells it.
pub(crate) fn standard_name(pg_type: &Type) -> String {
    let name = match *pg_type {
        Type::BOOL => "boolean",
        Type::INT2 => "smallint",
        Type::INT4 => "integer",
        Type::INT8 => "bigint",
        Type::FLOAT4 => "real",
        Type::FLOAT8 => "double precision",
        Type::TIME => "time without time zone",
        Type::TIMESTAMP => "timestamp without time zone",
        Type::TIMESTAMPTZ => "timestamp with time zone",
        Type::VARCHAR => "character varying",
        _ if let Kind::Array(element) = pg_type.kind() => return standard_name(element) + "[]",
        _ => pg_type.name(),
    };
    name.into()
}
