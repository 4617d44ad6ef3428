//! The sizes and bounds of arrays. An empty array has no dimensions, so most of these are NULL for it.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Builder, ListBuilder};

use super::lists::Lists;
use crate::error::{Code, Result};
use crate::expr::function::{Args, Table};
use crate::types::size::check_column_size;

use crate::types::{Type, array};

pub(super) fn register(table: &mut Table) {
    use Type::*;
    for name in ["array_length", "array_upper"] {
        table.add(name, &[AnyArray, Int4], Int4, |args| of_length(args, |length| length));
    }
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
    table.add("generate_subscripts", &[AnyArray, Int4], Array(&Int4), subscripts).set_returning();
    table.add("generate_subscripts", &[AnyArray, Int4, Bool], Array(&Int4), subscripts).set_returning();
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
    let mut result = ListBuilder::new(Int32Builder::new());
    for row in 0..args.rows {
        let subscripts = length(&lists, row, dimension(row))?.zip(is_reversed(row)).map(|(length, is_reversed)| {
            (1..=length).map(move |at| Some(if is_reversed { length + 1 - at } else { at } as i32))
        });
        result.append_option(subscripts);
        check_column_size(size_of_val(result.values().values_slice()))?;
    }
    Ok(Arc::new(result.finish()))
}
