//! The subscripts of arrays: their bounds, and the element or the slice that they pick.
//!
//! Each dimension takes one subscript or pair of bounds. An empty array has no dimensions, so its bounds are NULL.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::Field;
use itertools::Itertools;

use super::lists::{Builder, Lists};
use crate::error::{Code, Result};
use crate::expr::function::{Args, Argument, Table};
use crate::expr::functions::kernel::{arrays, position, push_integers};
use crate::types::size::{byte_size, check_column_size};
use crate::types::{Type, array, element_of};

pub(crate) fn register(table: &mut Table) {
    use Type::*;
    table.add("\\subscript", &[AnyArray, Int4], AnyElement, element).variadic().returning(element_type);
    table.add("\\slice", &[AnyArray, Int4, Int4], AnyArray, slice).variadic();
    table.add("trim_array", &[AnyArray, Int4], AnyArray, trim);

    table.add("array_length, array_upper", &[AnyArray, Int4], Int4, |args| of_length(args, |length| length));
    table.add("array_length", &[AnyArray], Int4, |args| count(args, &Lists::of(args, 0)?)).extension();
    table.add("array_lower", &[AnyArray, Int4], Int4, |args| of_length(args, |_| 1));
    table.add("cardinality", &[AnyArray], Int4, |args| count(args, &Lists::flat(args, 0)?));
    table.add("cardinality", &[Other], Int4, entries).extension();
    table.add("array_ndims", &[AnyArray], Int4, |args| {
        let (lists, depth) = (Lists::of(args, 0)?, array::depth(args.columns[0].data_type()));
        args.each_row(|row| Ok(length(&lists, row, Some(1))?.map(|_| depth as i64)))
    });
    table.add("array_dims", &[AnyArray], Text, |args| {
        let lists = Lists::of(args, 0)?;
        args.each_row(|row| {
            let bounds = String::from_iter(lists.dimensions(row)?.iter().map(|length| format!("[1:{length}]")));
            Ok((!bounds.is_empty()).then_some(bounds))
        })
    });
    table.add("generate_subscripts", &[AnyArray, Int4, Bool], Array(&Int4), subscripts).optional(1).set_returning();
}

/// The result rule of a subscript. Too few subscripts are an error: PostgreSQL would return NULL, where the user of a
/// file expects an inner array.
fn element_type(arguments: &[Argument]) -> Result<Field> {
    let levels = Vec::from_iter(std::iter::successors(Some(&arguments[0].field), |field| element_of(field)));
    match levels.last() {
        Some(element) if levels.len() == arguments.len() => Ok(Field::clone(element).with_name("").with_nullable(true)),
        _ => Err(Code::Unsupported
            .error(format!("the array needs one subscript for each of its dimensions, which are {}", levels.len() - 1))
            .with_hint("array_element(a, 1) returns the first inner array.")),
    }
}

fn element(args: &Args<'_>) -> Result<ArrayRef> {
    let mut values = args.columns[0].clone();
    let mut indexes = Vec::from_iter((0..args.rows).map(|row| Some(position(&values, row))));
    for argument in 1..args.columns.len() {
        let (lists, subscript) = (values.as_list::<i32>(), args.get::<i64>(argument)?);
        for (row, index) in indexes.iter_mut().enumerate() {
            *index = index.filter(|&index| lists.is_valid(index)).and_then(|index| {
                array::range(lists, index).nth(usize::try_from(subscript(row)?).ok()?.checked_sub(1)?)
            });
        }
        values = lists.values().clone();
    }
    // An element of a constant is copied for each row.
    if args.columns[0].len() < args.rows {
        check_column_size(indexes.iter().flatten().map(|&index| byte_size(&values, index..index + 1)).sum())?;
    }
    Ok(take(&values, &UInt32Array::from_iter(indexes.into_iter().map(|index| index.map(|it| it as u32))), None)?)
}

/// The lower and upper bound of a slice in each dimension, for one row. It is `None` if any bound is NULL.
type Bounds = Option<Vec<(i64, i64)>>;

fn slice(args: &Args<'_>) -> Result<ArrayRef> {
    let readers: Vec<_> = (1..args.columns.len()).map(|index| args.get::<i64>(index)).try_collect()?;
    let bounds = |row| readers.iter().tuples().map(|(lower, upper)| lower(row).zip(upper(row))).collect::<Bounds>();
    let bounds = Vec::from_iter((0..args.rows).map(bounds));
    slice_dimensions(&Lists::of(args, 0)?, bounds.iter().map(Option::as_deref).collect())
}

fn slice_dimensions(lists: &Lists, bounds: Vec<Option<&[(i64, i64)]>>) -> Result<ArrayRef> {
    let mut inner_bounds = Vec::new();
    let outer = Builder::for_rows(bounds.len(), lists.0.data_type(), [lists.values()], |row, outer| {
        let Some((elements, bounds)) = lists.range(row).zip(bounds[row]) else { return Ok(false) };
        if !is_empty(lists.values(), elements.clone(), bounds) {
            let kept = within(elements, bounds[0]);
            outer.extend(0, kept.clone())?;
            inner_bounds.extend(kept.filter(|_| bounds.len() > 1).map(|_| Some(&bounds[1..])));
        }
        Ok(true)
    })?;
    if inner_bounds.is_empty() {
        return Ok(outer);
    }
    let (element, offsets, inner, nulls) = outer.as_list::<i32>().clone().into_parts();
    let inner = slice_dimensions(&Lists(inner.as_list().clone()), inner_bounds)?;
    Ok(Arc::new(ListArray::try_new(element, offsets, inner, nulls)?))
}

/// The part of `elements` that lies between two bounds, which count from 1.
fn within(elements: Range<usize>, (lower, upper): (i64, i64)) -> Range<usize> {
    let index = |count: i64| elements.start + count.clamp(0, elements.len() as i64) as usize;
    index(lower.saturating_sub(1))..index(upper)
}

/// A slice that is empty in any dimension, or that has more dimensions than its array, is empty as a whole.
fn is_empty(values: &ArrayRef, elements: Range<usize>, bounds: &[(i64, i64)]) -> bool {
    let mut kept = within(elements, bounds[0]);
    match values.as_list_opt::<i32>() {
        _ if bounds.len() == 1 => kept.is_empty(),
        Some(inner) => kept.all(|index| is_empty(inner.values(), array::range(inner, index), &bounds[1..])),
        None => true,
    }
}

/// Removes elements from the end.
fn trim(args: &Args<'_>) -> Result<ArrayRef> {
    let (lists, count) = (Lists::of(args, 0)?, args.get::<i64>(1)?);
    Builder::for_rows(args.rows, args.result.data_type(), [lists.values()], |row, result| {
        let Some((elements, count)) = lists.range(row).zip(count(row)) else { return Ok(false) };
        let length = elements.len();
        let count = usize::try_from(count).ok().filter(|&count| count <= length).ok_or_else(|| {
            Code::ArraySubscript.error(format!("number of elements to trim must be between 0 and {length}"))
        })?;
        result.extend(0, elements.start..elements.end - count).map(|()| true)
    })
}

fn count(args: &Args<'_>, lists: &Lists) -> Result<ArrayRef> {
    args.each_row(|row| Ok(lists.range(row).map(|elements| elements.len() as i64)))
}

/// Returns the number of entries in each map. Only a file can have maps.
fn entries(args: &Args<'_>) -> Result<ArrayRef> {
    let maps = args.full_column(0)?;
    let maps = maps.as_map_opt().ok_or_else(|| Code::TypeMismatch.error("cardinality takes an array or a map"))?;
    args.each_row(|row| Ok(maps.is_valid(row).then(|| i64::from(maps.value_length(row)))))
}

/// Returns the length of a dimension. The first dimension has one even if the inner arrays differ in theirs.
fn length(lists: &Lists, row: usize, dimension: Option<i64>) -> Result<Option<i64>> {
    let length = match dimension {
        Some(1) => lists.range(row).map(|elements| elements.len()),
        Some(dimension @ 2..) => lists.dimensions(row)?.get(dimension as usize - 1).copied(),
        _ => None,
    };
    Ok(length.filter(|&length| length > 0).map(|length| length as i64))
}

fn of_length(args: &Args<'_>, rule: fn(i64) -> i64) -> Result<ArrayRef> {
    let (lists, dimension) = (Lists::of(args, 0)?, args.get(1)?);
    args.each_row(|row| Ok(length(&lists, row, dimension(row))?.map(rule)))
}

fn subscripts(args: &Args<'_>) -> Result<ArrayRef> {
    let (lists, dimension, is_reversed) = (Lists::of(args, 0)?, args.get(1)?, args.get_or(2, false)?);
    arrays(args.rows, |row, elements| {
        let last = length(&lists, row, dimension(row))?;
        let (Some(last), Some(is_reversed)) = (last, is_reversed(row)) else { return Ok(false) };
        push_integers(elements, Some((1..=last).map(|at| if is_reversed { last + 1 - at } else { at } as i32)))
    })
}
