//! Writes values as PostgreSQL's text, and as JSON.

use std::fmt::Write;

use arrow::array::{Array, ArrayRef, AsArray, StructArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Field, FieldRef, Float32Type, Float64Type, Int64Type};
use arrow::util::display::{ArrayFormatter, FormatOptions};

use super::engine::in_engine_type;
use super::size::{ColumnSize, check_column_size};
use super::temporal::{self, Zone};
use super::{array, bytea, float, json_text, numeric, record, rows};
use crate::error::Result;
use crate::types::json_type::Json;

/// Writes each value of a column as JSON, as `to_json` does. NULL stays NULL.
pub(crate) fn to_json_texts(values: &ArrayRef, field: &Field, zone: &Zone) -> Result<ArrayRef> {
    let column = ColumnText::of_field(values, field, 9, zone)?;
    rows::collect((0..values.len()).map(|row| column.get_json(row, ",")), ColumnSize::new(&[]), &DataType::Utf8)
}

/// A writer of the values of one column, as text or as JSON. All output of values goes through it, so a value reads the
/// same in a result, in `COPY` and in a cast to text.
pub(crate) struct ColumnText {
    values: ArrayRef,
    nulls: Option<NullBuffer>,
    /// The elements of arrays, the members of structs, or the keys and values of maps.
    children: Vec<ColumnText>,
    /// Whether the values are JSON already.
    is_json: bool,
    /// How many digits of a second are shown.
    digits: usize,
    zone: Zone,
}

impl ColumnText {
    /// Makes a writer that shows times in UTC, with all their digits.
    pub fn new(column: &ArrayRef) -> Result<Self> {
        Self::with(column, 9, &Zone::default())
    }

    /// Makes a writer that shows times in `zone`, with at most `digits` digits of a second.
    pub fn with(column: &ArrayRef, digits: usize, zone: &Zone) -> Result<Self> {
        let values: ArrayRef = match column.data_type() {
            DataType::Timestamp(..) | DataType::List(_) => column.clone(),
            _ => in_engine_type(column)?,
        };
        let child = |(values, field): (&ArrayRef, &FieldRef)| Self::of_field(values, field, digits, zone);
        let members = |rows: &StructArray| rows.columns().iter().zip(rows.fields()).map(child).collect::<Result<_>>();
        let children = match values.data_type() {
            DataType::List(element) => vec![child((values.as_list::<i32>().values(), element))?],
            DataType::Struct(_) => members(values.as_struct())?,
            DataType::Map(..) => members(values.as_map().entries())?,
            _ => Vec::new(),
        };
        Ok(Self { nulls: values.logical_nulls(), values, children, is_json: false, digits, zone: zone.clone() })
    }

    /// Like [`Self::with`], for a column that will be written as JSON and may be JSON already.
    pub fn of_field(column: &ArrayRef, field: &Field, digits: usize, zone: &Zone) -> Result<Self> {
        Ok(Self { is_json: Json::of(field).is_some(), ..Self::with(column, digits, zone)? })
    }

    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Where the value of a row is, or `None` for NULL. A column with a single value is a constant, and has that value
    /// in every row.
    pub fn position(&self, row: usize) -> Option<usize> {
        Some(if self.values.len() == 1 { 0 } else { row }).filter(|&at| !self.is_null(at))
    }

    /// The text of a row, or `None` for NULL.
    pub fn get(&self, row: usize) -> Result<Option<String>> {
        let mut text = String::new();
        self.position(row).map(|at| self.write(at, &mut text).map(|()| text)).transpose()
    }

    /// A row as JSON, or `None` for NULL. The `separator` goes between its own elements or members.
    pub fn get_json(&self, row: usize, separator: &str) -> Result<Option<String>> {
        let mut text = String::new();
        self.position(row).map(|at| self.write_json(at, separator, &mut text).map(|()| text)).transpose()
    }

    /// Returns the texts of all values, as a column. It fails if they exceed the limit on a computed column.
    pub fn to_column(&self) -> Result<ArrayRef> {
        rows::collect((0..self.values.len()).map(|row| self.get(row)), ColumnSize::new(&[]), &DataType::Utf8)
    }

    /// Appends a value that is not NULL.
    pub fn write(&self, row: usize, out: &mut String) -> Result<()> {
        let values = &self.values;
        match values.data_type() {
            DataType::List(_) => {
                let elements = &self.children[0];
                let texts = array::range(values.as_list(), row).map(|element| elements.get(element));
                array::write(texts.collect::<Result<_>>()?, array::depth(elements.values.data_type()) > 0, out);
            }
            DataType::Struct(members) if record::is_record(members) => {
                record::write(self.children.iter().map(|member| member.get(row)).collect::<Result<_>>()?, out);
            }
            DataType::Struct(_) => self.write_json(row, ",", out)?,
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
        // Each level of nesting doubles the quotes in the levels below it, so the size is checked at every level.
        if self.children.is_empty() { Ok(()) } else { check_column_size(out.len()) }
    }

    fn write_json(&self, row: usize, separator: &str, out: &mut String) -> Result<()> {
        let (brackets, items): (_, Vec<_>) = match self.values.data_type() {
            _ if self.is_null(row) => return self.write_json_scalar(row, out),
            DataType::List(_) => {
                (['[', ']'], array::range(self.values.as_list(), row).map(|at| (None, &self.children[0], at)).collect())
            }
            DataType::Struct(fields) => {
                let members = fields.iter().zip(&self.children);
                (['{', '}'], members.map(|(field, member)| (Some(field.name().clone()), member, row)).collect())
            }
            DataType::Map(..) => {
                let offsets = self.values.as_map().offsets();
                let entries = offsets[row] as usize..offsets[row + 1] as usize;
                let entries = entries.map(|at| Ok((self.children[0].get(at)?, &self.children[1], at)));
                (['{', '}'], entries.collect::<Result<_>>()?)
            }
            _ => return self.write_json_scalar(row, out),
        };
        out.push(brackets[0]);
        for (index, (key, column, row)) in items.into_iter().enumerate() {
            out.extend((index > 0).then_some(separator));
            if let Some(key) = key {
                json_text::quote(&key, out);
                out.push(':');
            }
            column.write_json(row, ",", out)?;
        }
        out.push(brackets[1]);
        Ok(())
    }

    fn write_json_scalar(&self, row: usize, out: &mut String) -> Result<()> {
        match (self.get(row)?, self.values.data_type()) {
            (None, _) => out.push_str("null"),
            (Some(text), _) if self.is_json => out.push_str(&text),
            (Some(text), DataType::Boolean) => out.push_str(if text == "t" { "true" } else { "false" }),
            // JSON has no number for NaN or infinity.
            (Some(text), of) if of.is_numeric() && text.ends_with(char::is_numeric) => out.push_str(&text),
            (Some(text), DataType::Timestamp(..)) => json_text::quote(&iso_8601(&text), out),
            (Some(text), _) => json_text::quote(&text, out),
        }
        Ok(())
    }
}

/// Puts a `T` before the time of a timestamp, and gives its offset minutes.
fn iso_8601(timestamp: &str) -> String {
    let Some((date, rest)) = timestamp.split_once(' ') else { return timestamp.into() };
    let (time, era) = rest.strip_suffix(" BC").map_or((rest, ""), |time| (time, " BC"));
    let lacks_minutes = time.rsplit_once(['+', '-']).is_some_and(|(_, offset)| !offset.contains(':'));
    format!("{date}T{time}{}{era}", if lacks_minutes { ":00" } else { "" })
}
