//! The order of types whose values Arrow would compare wrongly.
//!
//! Arrow compares intervals field by field and `JSONB` and `CHAR` as plain text, and puts a NULL in an array or a
//! struct first. So wherever such a value is compared, sorted, grouped or hashed, its *sort key* stands in for it.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, ListArray};
use arrow::datatypes::{DataType, Decimal128Type, Field, IntervalMonthDayNano, IntervalMonthDayNanoType};
use arrow::row::{RowConverter, SortField};

use super::engine::in_engine_type;
use super::rows::{self, Output};
use super::sql_type::{Type, element_of};
use super::{array, jsonb};
use crate::error::{Code, Result};
use crate::types::time::DAY;

const INTERVAL_KEY: DataType = DataType::Decimal128(38, 0);

/// In the key of an array or a struct, one of these bytes comes before each item and after the last.
const END: u8 = 0;
const VALUE: u8 = 1;
const NULL: u8 = 2;

/// Fails if the values of a column cannot be compared, sorted or grouped, because they are or hold `JSON`.
pub(crate) fn check_comparable(field: &Field) -> Result<()> {
    match (field.data_type(), element_of(field)) {
        (_, Some(element)) => check_comparable(element),
        (DataType::Struct(members), _) => members.iter().try_for_each(|member| check_comparable(member)),
        _ if Type::of(field) == Type::Json => Err(Code::UndefinedFunction
            .error("could not identify an equality operator for type json")
            .with_hint("Cast it to JSONB, or take its text with ->>.")),
        _ => Ok(()),
    }
}

/// The type of the sort keys of a column, or `None` if Arrow orders its values rightly.
pub(crate) fn key_type(field: &Field) -> Option<DataType> {
    match Type::of(field) {
        Type::Interval => Some(INTERVAL_KEY),
        Type::Char => Some(DataType::Utf8),
        Type::Jsonb | Type::Array(_) => Some(DataType::Binary),
        _ => matches!(field.data_type(), DataType::Struct(_)).then_some(DataType::Binary),
    }
}

/// The length of an interval in nanoseconds. As in PostgreSQL, a month counts as 30 days.
pub(crate) fn interval_length(interval: IntervalMonthDayNano) -> i128 {
    (i128::from(interval.months) * 30 + i128::from(interval.days)) * i128::from(DAY) + i128::from(interval.nanoseconds)
}

/// Returns values that Arrow orders as PostgreSQL orders `values`, which must have their engine type.
///
/// The keys of two columns can be compared if the columns have the same Arrow type.
pub(crate) fn sort_keys(values: &ArrayRef, field: &Field) -> Result<ArrayRef> {
    match Type::of(field) {
        Type::Interval => {
            let lengths = values.as_primitive::<IntervalMonthDayNanoType>().unary::<_, Decimal128Type>(interval_length);
            Ok(Arc::new(lengths.with_data_type(INTERVAL_KEY)))
        }
        Type::Char => rows::map(values, &DataType::Utf8, |text: &str| Ok(text.trim_end_matches(' '))),
        Type::Jsonb => rows::map(values, &DataType::Binary, |text: &str| Ok(jsonb::Value::parse(text)?.sort_key())),
        Type::Array(_) => array_keys(in_engine_type(values)?.as_list()),
        _ if let Some(rows) = values.as_struct_opt() => {
            let (fields, columns) = rows.flatten();
            let members = columns.iter().zip(&fields).map(|(column, field)| byte_keys(column, field));
            let members = members.collect::<Result<Vec<_>>>()?;
            let key = |row| items_key(members.iter().map(|member| (member, row)));
            Output::column((0..rows.len()).map(|row| rows.is_valid(row).then(|| key(row))).collect(), &DataType::Binary)
        }
        _ => Ok(values.clone()),
    }
}

/// Like [`sort_keys`], for Arrow's row format, which tells floats apart by their bits.
pub(crate) fn row_keys(values: &ArrayRef, field: &Field) -> Result<ArrayRef> {
    match in_engine_type(values)? {
        // Adding zero turns -0 into 0, and the output column has only one kind of NaN.
        floats if Type::of(field).is_float() => rows::map(&floats, &DataType::Float64, |value: f64| Ok(value + 0.0)),
        others => sort_keys(&others, field),
    }
}

/// Returns sort keys as bytes, for values of any type. No key is a prefix of another, and NULL stays NULL.
pub(crate) fn byte_keys(values: &ArrayRef, field: &Field) -> Result<BinaryArray> {
    let keys = row_keys(values, field)?;
    let converter = RowConverter::new(vec![SortField::new(keys.data_type().clone())])?;
    let (offsets, bytes, _) = converter.convert_columns(&[keys])?.try_into_binary()?.into_parts();
    Ok(BinaryArray::try_new(offsets, bytes, values.logical_nulls())?)
}

fn items_key<'a>(items: impl Iterator<Item = (&'a BinaryArray, usize)>) -> Vec<u8> {
    let mut key = Vec::new();
    for (keys, index) in items {
        key.push(if keys.is_valid(index) { VALUE } else { NULL });
        key.extend_from_slice(if keys.is_valid(index) { keys.value(index) } else { &[] });
    }
    key.push(END);
    key
}

/// Returns the sort keys of arrays. Arrays compare by their elements first, whatever their dimensions, and then by
/// their shape.
fn array_keys(lists: &ListArray) -> Result<ArrayRef> {
    let flat = array::flatten(lists)?;
    let elements = byte_keys(flat.values(), array::element_field(flat.data_type())?)?;
    let key = |row| {
        let mut key = items_key(array::range(&flat, row).map(|index| (&elements, index)));
        if array::depth(lists.data_type()) > 1 {
            write_shape(lists, row, &mut key);
        }
        key
    };
    Output::column((0..lists.len()).map(|row| lists.is_valid(row).then(|| key(row))).collect(), &DataType::Binary)
}

fn write_shape(lists: &ListArray, row: usize, key: &mut Vec<u8>) {
    let elements = lists.is_valid(row).then(|| array::range(lists, row));
    key.extend(elements.as_ref().map_or(u32::MAX, |elements| elements.len() as u32).to_be_bytes());
    if let Some((elements, inner)) = elements.zip(lists.values().as_list_opt()) {
        elements.for_each(|element| write_shape(inner, element, key));
    }
}
