//! Lets a kernel be written for one row, in plain Rust types, and applied to Arrow columns.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BooleanArray, PrimitiveArray, StringBuilder};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type};

use super::float;
use super::size::{ColumnSize, check_offsets};
use super::sql_type::{Type, plain_field};
use crate::error::{Code, Error, Result};

/// Returns the value of a row. It is called only for rows that are not NULL.
pub(crate) type Reader<'a, T> = Box<dyn Fn(usize) -> T + 'a>;

/// A Rust type that the values of a column can be read as. The column has an [`engine_type`](super::engine_type).
pub(crate) trait Input<'a>: Sized + 'a {
    /// Returns a reader of `column`, or `None` if it has another type.
    fn reader(column: &'a dyn Array) -> Option<Reader<'a, Self>>;
}

/// A Rust type that a column can be made of.
pub(crate) trait Output: Sized {
    /// Makes a column of the type `to`. It fails if a value does not fit.
    fn column(values: Vec<Option<Self>>, to: &DataType) -> Result<ArrayRef>;

    /// The bytes of a value of variable length, by which a kernel's output is limited while it grows.
    fn byte_len(&self) -> usize {
        0
    }
}

/// Returns a reader that gives `None` for NULL. A column with a single value is a constant, and has that value in every
/// row.
pub(crate) fn read<'a, T: Input<'a>>(column: &'a dyn Array) -> Result<Reader<'a, Option<T>>> {
    if column.data_type().is_null() {
        return Ok(Box::new(|_| None));
    }
    let wrong_type = || Error::internal(format!("a kernel cannot read the type {}", column.data_type()));
    let (value, nulls) = (T::reader(column).ok_or_else(wrong_type)?, column.nulls());
    let mask = if column.len() == 1 { 0 } else { usize::MAX };
    Ok(Box::new(move |row| nulls.is_none_or(|nulls| nulls.is_valid(row & mask)).then(|| value(row & mask))))
}

/// Applies `rule` to each value that is not NULL. A rule that can make values much larger must use [`collect`].
pub(crate) fn map<'a, T: Input<'a>, R: Output>(
    column: &'a dyn Array,
    to: &DataType,
    mut rule: impl FnMut(T) -> Result<R>,
) -> Result<ArrayRef> {
    let value = read::<T>(column)?;
    R::column((0..column.len()).map(|row| value(row).map(&mut rule).transpose()).collect::<Result<_>>()?, to)
}

/// The result of parsing a column. An error comes with the first row that has it.
pub(crate) type Parsed<T = ArrayRef> = Result<T, (usize, Error)>;

/// Applies `read` to each text, or to `None` for NULL.
pub(crate) fn read_all<V, T>(texts: impl Iterator<Item = V>, read: impl Fn(V) -> Result<T>) -> Parsed<Vec<T>> {
    let mut values = Vec::with_capacity(texts.size_hint().0);
    for (row, text) in texts.enumerate() {
        values.push(read(text).map_err(|error| (row, error))?);
    }
    Ok(values)
}

/// Casts with Arrow's own rules. A value that does not fit is an error, where Arrow's default is a NULL.
pub(crate) fn arrow_cast(values: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(values, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}

/// Makes a column from `values`, and fails as soon as they exceed the limits of [`ColumnSize`].
pub(crate) fn collect<R: Output>(
    values: impl Iterator<Item = Result<Option<R>>>,
    mut size: ColumnSize<'_>,
    to: &DataType,
) -> Result<ArrayRef> {
    let mut collected = Vec::with_capacity(values.size_hint().0);
    for value in values {
        let value = value?;
        if let Some(bytes @ 1..) = value.as_ref().map(R::byte_len) {
            size.add(bytes)?;
        }
        collected.push(value);
    }
    R::column(collected, to)
}

/// Returns an error such as `integer out of range`.
pub(crate) fn out_of_range(data_type: &DataType) -> Error {
    Code::OutOfRange.error(format!("{} out of range", Type::of(&plain_field(data_type.clone()))))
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

/// Reads an integer of any width.
impl<'a> Input<'a> for i64 {
    fn reader(column: &'a dyn Array) -> Option<Reader<'a, Self>> {
        primitive::<Int64Type, _>(column, |value| value)
            .or_else(|| primitive::<Int32Type, _>(column, Self::from))
            .or_else(|| primitive::<Int16Type, _>(column, Self::from))
    }
}

/// Reads a float of either width.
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

/// Reads the elements of an array.
impl<'a> Input<'a> for ArrayRef {
    fn reader(column: &'a dyn Array) -> Option<Reader<'a, Self>> {
        column.as_list_opt::<i32>().map(|lists| Box::new(move |row| lists.value(row)) as _)
    }
}

/// Lets a kernel return NULL for arguments that are not NULL.
impl<T: Output> Output for Option<T> {
    fn column(values: Vec<Option<Self>>, to: &DataType) -> Result<ArrayRef> {
        T::column(values.into_iter().map(Option::flatten).collect(), to)
    }

    fn byte_len(&self) -> usize {
        self.as_ref().map_or(0, T::byte_len)
    }
}

impl Output for bool {
    fn column(values: Vec<Option<Self>>, _: &DataType) -> Result<ArrayRef> {
        Ok(Arc::new(BooleanArray::from(values)))
    }
}

/// An integer is narrowed to the width of the column.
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
        let values = values.into_iter().map(|value| value.map(float::with_one_nan));
        let narrow = |value: Option<f64>| value.map(float::narrow).transpose();
        Ok(match to {
            DataType::Float32 => Arc::new(values.map(narrow).collect::<Result<PrimitiveArray<Float32Type>>>()?),
            _ => Arc::new(values.collect::<PrimitiveArray<Float64Type>>()),
        })
    }
}

/// A Rust type that a column of texts can be made of.
pub(crate) trait Text: AsRef<str> {}

impl Text for String {}
impl Text for &str {}
impl Text for Cow<'_, str> {}

impl<T: Text> Output for T {
    fn byte_len(&self) -> usize {
        self.as_ref().len()
    }

    fn column(values: Vec<Option<Self>>, _: &DataType) -> Result<ArrayRef> {
        let bytes = values.iter().flatten().map(Self::byte_len).sum();
        check_offsets(bytes)?;
        let mut texts = StringBuilder::with_capacity(values.len(), bytes);
        texts.extend(values);
        Ok(Arc::new(texts.finish()))
    }
}

impl Output for Vec<u8> {
    fn byte_len(&self) -> usize {
        self.len()
    }

    fn column(values: Vec<Option<Self>>, _: &DataType) -> Result<ArrayRef> {
        check_offsets(values.iter().flatten().map(Vec::len).sum())?;
        Ok(Arc::new(BinaryArray::from_iter(values)))
    }
}
