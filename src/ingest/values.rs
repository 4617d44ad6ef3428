//! Reads the values of parameters.

use std::borrow::Cow;

use arrow::array::StringArray;
use arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion::common::ScalarValue;
use postgres_types::Type;

use crate::error::Result;
use crate::render::arrow_type;
use crate::types::{self, Zone, array, numeric, temporal};

/// Returns the Arrow type for a parameter of `pg_type`. A `numeric` gets the precision and scale of its `text`.
pub(crate) fn parameter_type(pg_type: &Type, text: &str) -> DataType {
    match arrow_type(pg_type) {
        // Drivers send each integer in the smallest type that holds it, in which arithmetic would soon overflow.
        Some(DataType::Int16) => DataType::Int64,
        Some(data_type) => data_type,
        None if *pg_type == Type::NUMERIC => numeric_type(text),
        None if *pg_type == Type::NUMERIC_ARRAY => {
            let numbers = array::split(text).unwrap_or_default().into_iter().flatten();
            let scale = numbers.map(|number| numeric_type(&number)).try_fold(0, |most, own| match own {
                DataType::Decimal128(_, scale) => Some(scale.max(most)),
                _ => None,
            });
            DataType::new_list(scale.map_or(DataType::Float64, |scale| DataType::Decimal128(38, scale)), true)
        }
        None => DataType::Utf8,
    }
}

/// Parses the text of a parameter, which is `None` for NULL.
pub(crate) fn parse_parameter(pg_type: &Type, text: Option<&str>, zone: &Zone) -> Result<ScalarValue> {
    let field = Field::new("", parameter_type(pg_type, text.unwrap_or("0")), true);
    let texts = StringArray::from(vec![text.map(|text| as_local(pg_type, text)).as_deref()]);
    let parse = |to: &Field| types::parse_column(&texts, to, zone).map_err(|(_, error)| error);
    let value = match (parse(&field), types::Type::of(&field)) {
        // Nanoseconds do not reach the year 9999, which applications use for "never".
        (Err(_), sql_type) if sql_type.is_timestamp() => parse(&temporal::in_unit(sql_type, TimeUnit::Microsecond)),
        (value, _) => value,
    };
    Ok(ScalarValue::try_from_array(&value?, 0)?)
}

/// Drops the offset from the text of a `TIMESTAMP`, as PostgreSQL does. JDBC and node-postgres send the local time with
/// its offset, and expect the same local time back.
fn as_local<'a>(pg_type: &Type, text: &'a str) -> Cow<'a, str> {
    match *pg_type {
        Type::TIMESTAMP if let Some(local) = temporal::without_offset(text) => local.into(),
        Type::TIMESTAMP_ARRAY if let Some(times) = array::split(text) => {
            let local = |time: String| as_local(&Type::TIMESTAMP, &time).into_owned();
            let mut array = String::new();
            array::write(times.into_iter().map(|time| time.map(local)).collect(), false, &mut array);
            array.into()
        }
        _ => text.into(),
    }
}

/// Returns the narrowest decimal type that holds a number, or a double if none does.
fn numeric_type(text: &str) -> DataType {
    numeric::parse(text.trim()).as_ref().and_then(numeric::type_of).unwrap_or(DataType::Float64)
}
