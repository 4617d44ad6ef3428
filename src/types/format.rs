//! PostgreSQL's text for a value.

use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Float32Type, Float64Type, Int64Type};
use arrow::util::display::{ArrayFormatter, FormatOptions};

use super::engine::in_engine_type;
use super::temporal::{self, Zone};
use super::{array, bytea, float, numeric};
use crate::error::Result;
use crate::json;

/// Writes the values of one column.
pub(crate) struct ColumnText {
    values: ArrayRef,
    nulls: Option<NullBuffer>,
    /// The elements, if the values are arrays.
    elements: Option<Box<ColumnText>>,
    /// How many digits of a second are shown.
    digits: usize,
    zone: Zone,
}

impl ColumnText {
    /// Shows times in UTC, with all their digits.
    pub fn new(column: &ArrayRef) -> Result<Self> {
        Self::with(column, 9, &Zone::default())
    }

    pub fn with(column: &ArrayRef, digits: usize, zone: &Zone) -> Result<Self> {
        let values: ArrayRef = match column.data_type() {
            DataType::Struct(_) => Arc::new(json::texts_of(column)?),
            DataType::Timestamp(..) | DataType::List(_) => column.clone(),
            _ => in_engine_type(column)?,
        };
        let elements = values.as_list_opt::<i32>().map(|lists| Self::with(lists.values(), digits, zone).map(Box::new));
        let elements = elements.transpose()?;
        Ok(Self { nulls: values.logical_nulls(), values, elements, digits, zone: zone.clone() })
    }

    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// The text of a value, or `None` for NULL.
    pub fn get(&self, row: usize) -> Result<Option<String>> {
        let mut text = String::new();
        (!self.is_null(row)).then(|| self.write(row, &mut text)).transpose().map(|written| written.map(|()| text))
    }

    /// Appends a value that is not NULL.
    pub fn write(&self, row: usize, out: &mut String) -> Result<()> {
        let values = &self.values;
        match values.data_type() {
            _ if let Some(elements) = &self.elements => {
                let offsets = values.as_list::<i32>().offsets();
                let texts = (offsets[row]..offsets[row + 1]).map(|element| elements.get(element as usize));
                array::write(texts.collect::<Result<_>>()?, elements.elements.is_some(), out);
            }
            DataType::Boolean => out.push(if values.as_boolean().value(row) { 't' } else { 'f' }),
            DataType::Utf8 => out.push_str(values.as_string::<i32>().value(row)),
            DataType::Utf8View => out.push_str(values.as_string_view().value(row)),
            DataType::Int64 => _ = write!(out, "{}", values.as_primitive::<Int64Type>().value(row)),
            DataType::Float32 => float::write(values.as_primitive::<Float32Type>().value(row), 1e6, out),
            DataType::Float64 => float::write(values.as_primitive::<Float64Type>().value(row), 1e15, out),
            DataType::Decimal128(..) | DataType::Decimal256(..) => numeric::write(values, row, out),
            DataType::Binary => bytea::write(values.as_binary::<i32>().value(row), out),
            of if of.is_temporal() => temporal::write(values, row, self.digits, &self.zone, out)?,
            _ => {
                let options = FormatOptions::new().with_display_error(false).with_null("NULL");
                ArrayFormatter::try_new(values, &options)?.value(row).write(out)?;
            }
        }
        Ok(())
    }
}
