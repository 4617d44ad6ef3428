//! Makes arrays and records of values, and joins arrays.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field};
use datafusion::common::ScalarValue;
use itertools::Itertools;

use super::lists::{Builder, Lists};
use crate::error::{Code, Error, Result};
use crate::expr::function::{Args, Argument, Table};
use crate::types::size::check_value_size;
use crate::types::{ColumnText, Type, array, element_of, list_of, record, rows};

/// PostgreSQL's limit on the dimensions of an array.
const MAX_DIMENSIONS: usize = 6;

pub(crate) fn register(table: &mut Table) {
    use Type::*;
    table.add("\\array", &[AnyElement], AnyArray, |args| of_arguments(args, true)).variadic();
    table.add("\\list", &[AnyElement], AnyArray, |args| of_arguments(args, false)).variadic();
    table.add("\\flatten", &[AnyArray], AnyArray, |args| Ok(Arc::new(Lists::flat(args, 0)?.0))).returning(flat_type);
    table.add("\\row", &[Any], Other, row).variadic().returning(row_type);
    table.add("||, array_cat", &[AnyArray, AnyArray], AnyArray, concatenate);
    table.add("array_cat", &[AnyArray, AnyArray, AnyArray], AnyArray, concatenate).variadic().extension();
    table.add("||, array_append", &[AnyArray, AnyElement], AnyArray, concatenate);
    table.add("||, array_prepend", &[AnyElement, AnyArray], AnyArray, concatenate);
    table.add("array_fill", &[AnyElement, Array(&Int4), Array(&Int4)], AnyArray, fill).optional(1).returning(fill_type);
    table.add("array_to_string", &[AnyArray, Text, Text], Text, to_string).optional(1);
}

/// Makes for each row an array of its arguments. `ARRAY[…]` `is_regular`: its inner arrays must have the same
/// dimensions, and if they are empty, so is the result. Without the word `ARRAY`, they may differ in length.
fn of_arguments(args: &Args<'_>, is_regular: bool) -> Result<ArrayRef> {
    let checked = if is_regular && array::depth(args.result.data_type()) > 1 { args.columns.len() } else { 0 };
    let inner: Vec<_> = (0..checked).map(|index| Lists::of(args, index)).try_collect()?;
    let mismatch = "multidimensional arrays must have array expressions with matching dimensions";
    Builder::for_rows(args.rows, args.result.data_type(), args.columns, |row, array| {
        let dimensions: Vec<_> = inner.iter().map(|lists| lists.dimensions(row)).try_collect()?;
        match dimensions.first() {
            _ if !dimensions.iter().all_equal() => Err(Code::ArraySubscript.error(mismatch)),
            Some(shared) if shared.is_empty() => Ok(true),
            _ => (0..args.columns.len()).try_for_each(|source| array.repeat(source, row, 1)).map(|()| true),
        }
    })
}

fn flat_type(arguments: &[Argument]) -> Result<Field> {
    let levels = std::iter::successors(Some(&arguments[0].field), |field| element_of(field));
    Ok(list_of(levels.last().unwrap_or(&arguments[0].field)))
}

/// The result rule of `ROW`, whose arguments are alternating names and values.
fn row_type(arguments: &[Argument]) -> Result<Field> {
    let member = |(name, value): (&Argument, &Argument)| {
        let name = name.constant.as_ref().and_then(ScalarValue::try_as_str).flatten();
        Ok(record::member(name.ok_or_else(|| Error::internal("a member of a record has no name"))?, &value.field))
    };
    Ok(Field::new_struct("", arguments.iter().tuples().map(member).collect::<Result<Vec<_>>>()?, true))
}

fn row(args: &Args<'_>) -> Result<ArrayRef> {
    let DataType::Struct(fields) = args.result.data_type() else { return Err(Error::internal("a row is no struct")) };
    let member = |(index, field): (usize, &Arc<Field>)| Ok(cast(&args.full_column(2 * index + 1)?, field.data_type())?);
    let members = fields.iter().enumerate().map(member).collect::<Result<_>>()?;
    Ok(Arc::new(StructArray::try_new_with_length(fields.clone(), members, None, args.rows)?))
}

/// Concatenates the arguments, each of which is an array or one element. The result is NULL only if all are NULL
/// arrays.
fn concatenate(args: &Args<'_>) -> Result<ArrayRef> {
    let depth = array::depth(args.result.data_type());
    let is_array = |index: usize| array::depth(args.columns[index].data_type()) == depth;
    let as_lists = |index| is_array(index).then(|| Lists::of(args, index)).transpose();
    let arrays: Vec<_> = (0..args.columns.len()).map(as_lists).try_collect()?;
    if depth > 1 {
        check_inner_dimensions(args, depth)?;
    }
    let sources = arrays.iter().zip(args.columns).map(|(lists, column)| lists.as_ref().map_or(column, Lists::values));
    Builder::for_rows(args.rows, args.result.data_type(), sources, |row, result| {
        let mut is_valid = false;
        for (source, lists) in arrays.iter().enumerate() {
            match lists.as_ref().map(|lists| lists.range(row)) {
                Some(None) => continue,
                Some(Some(elements)) => result.extend(source, elements)?,
                None => result.repeat(source, row, 1)?,
            }
            is_valid = true;
        }
        Ok(is_valid)
    })
}

/// Fails unless the arrays agree in every dimension but the first, along which they are joined.
fn check_inner_dimensions(args: &Args<'_>, depth: usize) -> Result<()> {
    let arrays: Vec<_> = (0..args.columns.len()).map(|index| Lists::of(args, index)).try_collect()?;
    let adds_one_array = arrays.iter().any(|lists| array::depth(lists.0.data_type()) < depth);
    for row in 0..args.rows {
        let dimensions: Vec<_> = arrays.iter().map(|lists| lists.dimensions(row)).try_collect()?;
        if adds_one_array && dimensions.iter().any(Vec::is_empty) {
            return Err(Code::Unsupported.error("arrays with different dimensions cannot be joined if one is empty"));
        }
        if !dimensions.iter().filter_map(|all| all.get(all.len().checked_sub(depth - 1)?..)).all_equal() {
            return Err(Code::ArraySubscript.error("cannot concatenate incompatible arrays"));
        }
    }
    Ok(())
}

/// The result rule of `array_fill`. The result has one dimension, unless the list of lengths is a constant with more.
fn fill_type(arguments: &[Argument]) -> Result<Field> {
    let dimensions = match &arguments[1].constant {
        Some(ScalarValue::List(lengths)) => array::range(lengths, 0).len(),
        _ => 1,
    };
    if let Type::Array(_) = Type::of(&arguments[0].field) {
        return Err(Code::TypeMismatch.error("array_fill cannot fill an array with arrays"));
    }
    if dimensions > MAX_DIMENSIONS {
        return Err(Code::LimitExceeded.error(format!("an array can have at most {MAX_DIMENSIONS} dimensions")));
    }
    Ok((1..dimensions).fold(list_of(&arguments[0].field), |inner, _| list_of(&inner)))
}

fn fill(args: &Args<'_>) -> Result<ArrayRef> {
    let depth = array::depth(args.result.data_type());
    let shapes: Vec<_> = (0..args.rows).map(|row| shape_to_fill(args, row, depth)).try_collect()?;
    let count = |lengths: &[usize]| lengths.iter().fold(1, |count: usize, &length| count.saturating_mul(length));
    let flat = Builder::for_rows(args.rows, list_of(&args.fields[0]).data_type(), &args.columns[..1], |row, array| {
        array.repeat(0, row, count(&shapes[row])).map(|()| true)
    })?;
    let mut values = flat.as_list::<i32>().values().clone();
    for level in (0..depth).rev() {
        let lengths = shapes.iter().flat_map(|shape| std::iter::repeat_n(shape[level], count(&shape[..level])));
        let element = Field::new_list_field(values.data_type().clone(), true);
        values = Arc::new(ListArray::try_new(element.into(), OffsetBuffer::from_lengths(lengths), values, None)?);
    }
    Ok(cast(&values, args.result.data_type())?)
}

/// The length of each of `depth` dimensions. All are 0 if the array is empty.
fn shape_to_fill(args: &Args<'_>, row: usize, depth: usize) -> Result<Vec<usize>> {
    let integers = |index| {
        let null = |what| Code::NullNotAllowed.error(format!("{what} cannot be null"));
        let integers = args.get::<ArrayRef>(index)?(row).ok_or_else(|| null("dimension array or low bound array"))?;
        let integer = rows::read::<i64>(&integers)?;
        (0..integers.len()).map(|at| integer(at).ok_or_else(|| null("dimension values"))).collect::<Result<Vec<_>>>()
    };
    let lengths = integers(1)?;
    let bounds = if args.columns.len() > 2 { integers(2)? } else { vec![1; lengths.len()] };
    let has_bounds = bounds.iter().any(|&bound| bound != 1);
    let unsupported = |message: &str| Err(Code::Unsupported.error(message));
    match () {
        () if bounds.len() != lengths.len() => Err(Code::ArraySubscript.error("wrong number of array subscripts")),
        () if lengths.iter().any(|&length| length < 0) => Err(Code::LimitExceeded.error("array size is negative")),
        () if lengths.is_empty() || lengths.contains(&0) => Ok(vec![0; depth]),
        () if has_bounds => unsupported("array bounds are not supported: every array begins at 1"),
        () if lengths.len() == depth => Ok(lengths.into_iter().map(|length| length as usize).collect()),
        () => unsupported("array_fill takes several dimensions only as a constant, such as '{2,3}'"),
    }
}

/// Computes `array_to_string`. A NULL element is left out, unless the third argument gives a text for it.
fn to_string(args: &Args<'_>) -> Result<ArrayRef> {
    let (lists, separator) = (Lists::flat(args, 0)?, args.get::<&str>(1)?);
    let null = (args.columns.len() > 2).then(|| args.get::<&str>(2)).transpose()?;
    let elements = ColumnText::with(lists.values(), 9, args.zone)?;
    args.each_row(|row| {
        let Some((range, separator)) = lists.range(row).zip(separator(row)) else { return Ok(None) };
        let (mut text, null) = (String::new(), null.as_ref().and_then(|null| null(row)));
        for (count, index) in range.filter(|&index| null.is_some() || !elements.is_null(index)).enumerate() {
            text.extend((count > 0).then_some(separator));
            match null.filter(|_| elements.is_null(index)) {
                Some(null) => text.push_str(null),
                None => elements.write(index, &mut text)?,
            }
            check_value_size(text.len())?;
        }
        Ok(Some(text))
    })
}
