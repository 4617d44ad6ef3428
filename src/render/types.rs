//! The PostgreSQL type that stands for each Arrow type, and back.

use arrow::datatypes::{DataType, Field};
use postgres_types::{Kind, Type};

use crate::types::{self, Type as SqlType, element_of, is_bare_numeric, is_varchar, max_length};

fn sql_type_of(pg_type: &Type) -> Option<SqlType> {
    SqlType::SCALARS.iter().copied().find(|it| matches!(it.pg_array().kind(), Kind::Array(plain) if plain == pg_type))
}

/// Returns the PostgreSQL type in which a column is sent. A type that has no counterpart is sent as text.
pub(crate) fn pg_type_of(column: &Field) -> Type {
    let (element, is_array) = element_of(column).map_or((column, false), |element| (element, true));
    let array = match SqlType::of(element) {
        SqlType::Text if is_varchar(element) => Type::VARCHAR_ARRAY,
        SqlType::Array(_) | SqlType::Other => return Type::TEXT,
        scalar => scalar.pg_array(),
    };
    match (column.data_type(), array.kind()) {
        (DataType::List(_), _) => array,
        (_, Kind::Array(plain)) if !is_array => plain.clone(),
        _ => Type::TEXT,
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
