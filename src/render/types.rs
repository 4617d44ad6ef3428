//! The PostgreSQL type that stands for each Arrow type, and back.

use arrow::datatypes::{DataType, Field};
use postgres_types::{Kind, Type};

use crate::types::{self, Type as SqlType, element_of, is_bare_numeric, is_varchar, max_length};

/// The PostgreSQL type that stands for each SQL type, and the one for its arrays.
static TYPES: [(SqlType, [Type; 2]); 17] = [
    (SqlType::Bool, [Type::BOOL, Type::BOOL_ARRAY]),
    (SqlType::Int2, [Type::INT2, Type::INT2_ARRAY]),
    (SqlType::Int4, [Type::INT4, Type::INT4_ARRAY]),
    (SqlType::Int8, [Type::INT8, Type::INT8_ARRAY]),
    (SqlType::Float4, [Type::FLOAT4, Type::FLOAT4_ARRAY]),
    (SqlType::Float8, [Type::FLOAT8, Type::FLOAT8_ARRAY]),
    (SqlType::Numeric, [Type::NUMERIC, Type::NUMERIC_ARRAY]),
    (SqlType::Text, [Type::TEXT, Type::TEXT_ARRAY]),
    (SqlType::Char, [Type::BPCHAR, Type::BPCHAR_ARRAY]),
    (SqlType::Bytea, [Type::BYTEA, Type::BYTEA_ARRAY]),
    (SqlType::Date, [Type::DATE, Type::DATE_ARRAY]),
    (SqlType::Time, [Type::TIME, Type::TIME_ARRAY]),
    (SqlType::Timestamp, [Type::TIMESTAMP, Type::TIMESTAMP_ARRAY]),
    (SqlType::TimestampTz, [Type::TIMESTAMPTZ, Type::TIMESTAMPTZ_ARRAY]),
    (SqlType::Interval, [Type::INTERVAL, Type::INTERVAL_ARRAY]),
    (SqlType::Json, [Type::JSON, Type::JSON_ARRAY]),
    (SqlType::Jsonb, [Type::JSONB, Type::JSONB_ARRAY]),
];

fn sql_type_of(pg_type: &Type) -> Option<SqlType> {
    TYPES.iter().find(|(_, [plain, _])| plain == pg_type).map(|&(sql_type, _)| sql_type)
}

/// Returns the PostgreSQL type in which a column is sent. A type that has no counterpart is sent as text.
pub(crate) fn pg_type_of(column: &Field) -> Type {
    let (element, is_array) = element_of(column).map_or((column, false), |element| (element, true));
    let [plain, array] = match SqlType::of(element) {
        SqlType::Text if is_varchar(element) => [Type::VARCHAR, Type::VARCHAR_ARRAY],
        SqlType::Unknown => [Type::TEXT, Type::TEXT_ARRAY],
        sql_type if let Some((_, pair)) = TYPES.iter().find(|(known, _)| *known == sql_type) => pair.clone(),
        _ => return Type::TEXT,
    };
    match column.data_type() {
        DataType::List(_) => array,
        _ if is_array => Type::TEXT,
        _ => plain,
    }
}

/// The precision and the scale that a `NUMERIC` column was declared with, if any.
pub(crate) fn declared_digits(column: &Field) -> Option<(u8, i8)> {
    match *column.data_type() {
        DataType::Decimal128(precision, scale) if !is_bare_numeric(column) => Some((precision, scale)),
        _ => None,
    }
}

/// The length of a type, or its precision and scale, as PostgreSQL packs them.
pub(crate) fn type_modifier(column: &Field) -> i32 {
    let digits = declared_digits(column).map(|(precision, scale)| i32::from(precision) << 16 | i32::from(scale));
    digits.or_else(|| max_length(column)?.try_into().ok()).map_or(-1, |packed| packed + 4)
}

/// Returns the Arrow type for a PostgreSQL type. Returns `None` for an unknown type, and for `numeric`, whose precision
/// depends on the value.
pub(crate) fn arrow_type(pg_type: &Type) -> Option<DataType> {
    match *pg_type {
        Type::NUMERIC => None,
        Type::OID => Some(DataType::Int64),
        Type::VARCHAR | Type::NAME => Some(DataType::Utf8),
        _ if let Kind::Array(element) = pg_type.kind() => Some(DataType::new_list(arrow_type(element)?, true)),
        _ => sql_type_of(pg_type).map(SqlType::data_type),
    }
}

/// Returns the short SQL name of a type, for messages.
pub(crate) fn type_name(data_type: &DataType) -> String {
    match data_type {
        DataType::Timestamp(_, Some(_)) => "timestamptz".into(),
        DataType::Timestamp(_, None) => "timestamp".into(),
        DataType::Time32(_) | DataType::Time64(_) => "time".into(),
        DataType::List(element) if element.data_type().is_temporal() => type_name(element.data_type()) + "[]",
        other => types::type_name(&types::plain_field(other.clone())),
    }
}

/// Returns the name of a type as PostgreSQL's catalog spells it.
pub(crate) fn standard_name(pg_type: &Type) -> String {
    match *pg_type {
        Type::VARCHAR => "character varying".into(),
        _ if let Kind::Array(element) = pg_type.kind() => standard_name(element) + "[]",
        _ => sql_type_of(pg_type).map_or_else(|| pg_type.name().into(), |sql_type| sql_type.to_string()),
    }
}
