//! Converts computed values to the type of the column that they are stored in.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::compute::{CastOptions, can_cast_types, cast, cast_with_options};
use arrow::datatypes::{DataType, Field, Float64Type};

use super::values::parse_column;
use crate::error::{Code, Result};
use crate::json::Json;
use crate::render::{ColumnText, type_name};

/// Follows PostgreSQL's assignment casts, and also reads text as any type, since files have much of it.
pub(crate) fn assign(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let strictly =
        |values: &dyn Array| Ok(cast_with_options(values, to, &CastOptions { safe: false, ..CastOptions::default() })?);
    match values.data_type() {
        from if from == to => Ok(values.clone()),
        DataType::Null => strictly(values),
        DataType::Dictionary(_, plain) => assign(&cast(values, plain)?, to),
        from if from.is_string() => {
            parse_column(cast(values, &DataType::Utf8)?.as_string(), to).map_err(|(_, error)| error)
        }
        _ if to.is_string() => {
            let texts = ColumnText::new(values)?;
            strictly(&(0..values.len()).map(|row| texts.get(row)).collect::<Result<StringArray>>()?)
        }
        // Arrow would cut off the fraction.
        from if from.is_floating() && to.is_integer() => {
            let floats = cast(values, &DataType::Float64)?;
            strictly(&floats.as_primitive::<Float64Type>().unary::<_, Float64Type>(f64::round))
        }
        from if from.is_decimal() && to.is_integer() => strictly(&cast(values, &DataType::Decimal256(76, 0))?),
        from if can_cast_types(from, to) && from.is_numeric() == to.is_numeric() => strictly(&Arc::clone(values)),
        from => Err(Code::TypeMismatch
            .error(format!("the column is of type {}, and the value is of type {}", type_name(to), type_name(from)))
            .with_hint("Convert it with CAST, or with a function such as to_timestamp_millis.")),
    }
}

/// Like [`assign`], for a column that may be of JSON.
pub(crate) fn assign_to(values: &ArrayRef, column: &Field) -> Result<ArrayRef> {
    match Json::of(column) {
        Some(kind) => kind.convert(values).map_err(|(_, error)| error),
        None => assign(values, column.data_type()),
    }
}
