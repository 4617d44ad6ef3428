//! Lets a rule be written for one row, in plain Rust types, and applied to Arrow columns.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Float32Array, Float64Array, PrimitiveArray, StringBuilder,
};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Field, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type,
};

use super::sql_type::Type;
use crate::error::{Code, Error, Result};

/// The most that one text or binary value can have.
pub(crate) const MAX_VALUE_BYTES: usize = 256 << 20;
/// The most that the values of one column of a batch can have. Arrow's offsets end at twice that.
pub(crate) const MAX_COLUMN_BYTES: usize = 1 << 30;

/// Returns the value of a row. It is called only for rows that are not NULL.
pub(crate) type Reader<'a, T> = Box<dyn Fn(usize) -> T + 'a>;

/// A Rust type that the values of a column can be read as. The column has an [`engine_type`](super::engine_type).
pub(crate) trait Input<'a>: Sized {
    /// `None` if the column has another type.
    fn reader(column: &'a dyn Array) -> Option<Reader<'a, Self>>;
}

/// A Rust type that a column can be made of.
pub(crate) trait Output: Sized {
    /// Fails if a value does not fit `to`.
    fn column(values: Vec<Option<Self>>, to: &DataType) -> Result<ArrayRef>;

    /// The memory that a value holds, by which a kernel's output is bounded while it is made.
    fn heap_bytes(&self) -> usize {
        0
    }
}

/// Returns the value of each row, or `None` for NULL. A column of one value has it in every row.
pub(crate) fn read<'a, T: Input<'a> + 'a>(column: &'a dyn Array) -> Result<Reader<'a, Option<T>>> {
    if column.data_type().is_null() {
        return Ok(Box::new(|_| None));
    }
    let wrong_type = || Error::internal(format!("a kernel cannot read the type {}", column.data_type()));
    let (value, nulls) = (T::reader(column).ok_or_else(wrong_type)?, column.nulls());
    let mask = if column.len() == 1 { 0 } else { usize::MAX };
    Ok(Box::new(move |row| nulls.is_none_or(|nulls| nulls.is_valid(row & mask)).then(|| value(row & mask))))
}

/// Applies `rule` to each value that is not NULL.
pub(crate) fn map<'a, T: Input<'a> + 'a, R: Output>(
    column: &'a dyn Array,
    to: &DataType,
    mut rule: impl FnMut(T) -> Result<R>,
) -> Result<ArrayRef> {
    let value = read::<T>(column)?;
    R::column((0..column.len()).map(|row| value(row).map(&mut rule).transpose()).collect::<Result<_>>()?, to)
}

/// As in `integer out of range`.
pub(crate) fn out_of_range(data_type: &DataType) -> Error {
    Code::OutOfRange.error(format!("{} out of range", Type::of(&Field::new("", data_type.clone(), true))))
}

/// Fails if a function may not make a value of so many bytes. Call it before the value is allocated.
pub(crate) fn check_value_size(bytes: usize) -> Result<()> {
    let too_large = || Code::LimitExceeded.error(format!("a value can have at most {} MB", MAX_VALUE_BYTES >> 20));
    if bytes > MAX_VALUE_BYTES { Err(too_large()) } else { Ok(()) }
}

/// Fails if the values of a column may not have so many bytes together.
pub(crate) fn check_column_size(bytes: usize) -> Result<()> {
    let message = || format!("the values of a batch of rows can have at most {} MB", MAX_COLUMN_BYTES >> 20);
    if bytes > MAX_COLUMN_BYTES { Err(Code::LimitExceeded.error(message())) } else { Ok(()) }
}

pub(super) fn primitive<'a, P: ArrowPrimitiveType, T>(
    column: &'a dyn Array,
    convert: impl Fn(P::Native) -> T + 'a,
) -> Option<Reader<'a, T>> {
    let values = column.as_primitive_opt::<P>()?.values();
    Some(Box::new(move |row| convert(values[row])))
}

impl<'a> Input<'a> for bool {
    fn reader(column: &'a dyn Array) -> Option<Reader<'a, Self>> {
        column.as_boolean_opt().map(|values| Box::new(move |row| values.value(row)) as _)
    }
}

/// An integer of any width.
impl<'a> Input<'a> for i64 {
    fn reader(column: &'a dyn Array) -> Option<Reader<'a, Self>> {
        primitive::<Int64Type, _>(column, |value| value)
            .or_else(|| primitive::<Int32Type, _>(column, Self::from))
            .or_else(|| primitive::<Int16Type, _>(column, Self::from))
    }
}

/// A float of either width.
impl<'a> Input<'a> for f64 {
    fn reader(column: &'a dyn Array) -> Option<Reader<'a, Self>> {
        primitive::<Float64Type, _>(column, |value| value).or_else(|| primitive::<Float32Type, _>(column, Self::from))
    }
}

impl<'a> Input<'a> for &'a str {
    fn reader(column: &'a dyn Array) -> Option<Reader<'a, Self>> {
        match column.as_string_opt::<i32>() {
            Some(texts) => Some(Box::new(move |row| texts.value(row))),
            None => column.as_string_view_opt().map(|texts| Box::new(move |row| texts.value(row)) as _),
        }
    }
}

impl<'a> Input<'a> for &'a [u8] {
    fn reader(column: &'a dyn Array) -> Option<Reader<'a, Self>> {
        column.as_binary_opt::<i32>().map(|values| Box::new(move |row| values.value(row)) as _)
    }
}

/// The elements of an array.
impl<'a> Input<'a> for ArrayRef {
    fn reader(column: &'a dyn Array) -> Option<Reader<'a, Self>> {
        column.as_list_opt::<i32>().map(|lists| Box::new(move |row| lists.value(row)) as _)
    }
}

/// For a rule that can return NULL.
impl<T: Output> Output for Option<T> {
    fn column(values: Vec<Option<Self>>, to: &DataType) -> Result<ArrayRef> {
        T::column(values.into_iter().map(Option::flatten).collect(), to)
    }

    fn heap_bytes(&self) -> usize {
        self.as_ref().map_or(0, T::heap_bytes)
    }
}

impl Output for bool {
    fn column(values: Vec<Option<Self>>, _: &DataType) -> Result<ArrayRef> {
        Ok(Arc::new(BooleanArray::from(values)))
    }
}

/// It is narrowed to the width of the column.
impl Output for i64 {
    fn column(values: Vec<Option<Self>>, to: &DataType) -> Result<ArrayRef> {
        fn narrowed<P: ArrowPrimitiveType<Native: TryFrom<i64>>>(values: Vec<Option<i64>>) -> Option<ArrayRef> {
            let values = values.into_iter().map(|value| value.map(P::Native::try_from).transpose().ok());
            Some(Arc::new(values.collect::<Option<PrimitiveArray<P>>>()?))
        }
        let column = match to {
            DataType::Int16 => narrowed::<Int16Type>(values),
            DataType::Int32 => narrowed::<Int32Type>(values),
            _ => narrowed::<Int64Type>(values),
        };
        column.ok_or_else(|| out_of_range(to))
    }
}

/// Every NaN becomes the one that sorts above all numbers. Arrow would sort a NaN by its sign.
impl Output for f64 {
    fn column(values: Vec<Option<Self>>, to: &DataType) -> Result<ArrayRef> {
        let values = values.into_iter().map(|value| value.map(super::float::with_one_nan));
        Ok(match to {
            DataType::Float32 => {
                let values = values.map(|value| value.map(super::float::narrow).transpose());
                Arc::new(values.collect::<Result<Float32Array>>()?)
            }
            _ => Arc::new(values.collect::<Float64Array>()),
        })
    }
}

fn text_column(values: Vec<Option<impl AsRef<str>>>) -> Result<ArrayRef> {
    let bytes = values.iter().flatten().map(|value| value.as_ref().len()).sum();
    check_column_size(bytes)?;
    let mut texts = StringBuilder::with_capacity(values.len(), bytes);
    texts.extend(values);
    Ok(Arc::new(texts.finish()))
}

impl Output for String {
    fn heap_bytes(&self) -> usize {
        self.len()
    }

    fn column(values: Vec<Option<Self>>, _: &DataType) -> Result<ArrayRef> {
        text_column(values)
    }
}

impl Output for &str {
    fn column(values: Vec<Option<Self>>, _: &DataType) -> Result<ArrayRef> {
        text_column(values)
    }
}

impl Output for Cow<'_, str> {
    fn heap_bytes(&self) -> usize {
        self.len()
    }

    fn column(values: Vec<Option<Self>>, _: &DataType) -> Result<ArrayRef> {
        text_column(values)
    }
}

impl Output for Vec<u8> {
    fn heap_bytes(&self) -> usize {
        self.len()
    }

    fn column(values: Vec<Option<Self>>, _: &DataType) -> Result<ArrayRef> {
        check_column_size(values.iter().flatten().map(Vec::len).sum())?;
        Ok(Arc::new(BinaryArray::from_iter(values)))
    }
}
