//! Reads the values of parameters.

use std::borrow::Cow;

use arrow::array::{ArrayRef, StringArray};
use arrow::datatypes::{DataType, Field};
use datafusion::common::ScalarValue;
use itertools::Itertools;
use postgres_types::{Kind, Type};

use crate::error::{Error, Result};
use crate::render::arrow_type;
use crate::types::{self, Zone, array, numeric};

/// The type in which a parameter is computed with. A `numeric` has the precision of its `text`.
pub(crate) fn parameter_type(pg_type: &Type, text: &str) -> DataType {
    match arrow_type(pg_type) {
        // Drivers send each integer in the smallest type that holds it, in which arithmetic would soon overflow.
        Some(DataType::Int16) => DataType::Int32,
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

pub(crate) fn parse_parameter(pg_type: &Type, text: Option<&str>) -> Result<ScalarValue> {
    let data_type = parameter_type(pg_type, text.unwrap_or("0"));
    let text = text.map(|text| as_local(pg_type, text));
    let value = parse_column(&StringArray::from(vec![text.as_deref()]), &data_type).map_err(|(_, error)| error)?;
    Ok(ScalarValue::try_from_array(&value, 0)?)
}

/// A type that has no zone ignores one, as in PostgreSQL. JDBC and node send the local time with its offset, and read
/// what comes back as local.
fn as_local<'a>(pg_type: &Type, text: &'a str) -> Cow<'a, str> {
    match (pg_type, pg_type.kind()) {
        (&Type::TIMESTAMP | &Type::TIME, _) => {
            let clock = text.find(':').unwrap_or(text.len());
            text[clock..].find(['+', '-']).map_or(text, |sign| &text[..clock + sign]).into()
        }
        (&Type::DATE, _) => {
            text.split([' ', 'T']).next().filter(|day| day.len() == "2026-01-31".len()).unwrap_or(text).into()
        }
        (&Type::TIMESTAMP_ARRAY | &Type::TIME_ARRAY | &Type::DATE_ARRAY, Kind::Array(element))
            if let Some(times) = array::split(text) =>
        {
            let times = times.iter().map(|time| time.as_ref().map_or("NULL".into(), |time| as_local(element, time)));
            format!("{{{}}}", times.format(",")).into()
        }
        _ => text.into(),
    }
}

/// The narrowest decimal that holds a number, if there is one.
fn numeric_type(text: &str) -> DataType {
    numeric::parse(text.trim()).as_ref().and_then(numeric::type_of).unwrap_or(DataType::Float64)
}

/// An error comes with the first row that has it.
pub(crate) fn parse_column(texts: &StringArray, data_type: &DataType) -> Result<ArrayRef, (usize, Error)> {
    types::parse_column(texts, &Field::new("", data_type.clone(), true), &Zone::default())
}
