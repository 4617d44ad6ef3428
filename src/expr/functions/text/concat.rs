//! `||`, and the functions that take any number of values of any type.

use arrow::array::{Array, ArrayRef};

use super::kernel::{append, write_rows};
use crate::error::Result;
use crate::expr::function::{Args, Table};
use crate::types::Type::{self, Any, Bytea, Int4, Text};
use crate::types::rows;
use crate::types::size::check_value_size;
use crate::types::{CastKind, ColumnText, cast};

pub(super) fn register(table: &mut Table) {
    table.add("||", &[Text, Text], Text, join_two);
    for &other in Type::SCALARS.iter().filter(|other| !other.is_text()) {
        table.add("||", &[Text, other], Text, join_two);
        table.add("||", &[other, Text], Text, join_two);
    }
    table.add("||", &[Bytea, Bytea], Bytea, |args| {
        args.map2(|a: &[u8], b: &[u8]| check_value_size(a.len() + b.len()).map(|()| [a, b].concat()))
    });
    table.add("concat", &[Any], Text, |args| join(args, 0, |_| Some(""))).variadic();
    table.add("concat_ws", &[Text, Any], Text, |args| join(args, 1, args.get::<&str>(0)?)).variadic();
    table.add("num_nulls", &[Any], Int4, |args| count_nulls(args, true)).variadic();
    table.add("num_nonnulls", &[Any], Int4, |args| count_nulls(args, false)).variadic();
}

/// An argument, written as it would be sent to a client. Unlike a cast to text, that has `t` for true and keeps the
/// padding of a `CHAR`.
pub(super) struct OutputText {
    texts: ColumnText,
    is_constant: bool,
}

impl OutputText {
    /// Returns the arguments from the one at `first` on.
    pub fn of_arguments(args: &Args<'_>, first: usize) -> Result<Vec<Self>> {
        let of = |column: &ArrayRef| -> Result<Self> {
            Ok(Self { texts: ColumnText::with(column, 9, args.zone)?, is_constant: column.len() == 1 })
        };
        args.columns.iter().skip(first).map(of).collect()
    }

    fn index(&self, row: usize) -> usize {
        if self.is_constant { 0 } else { row }
    }

    pub fn get(&self, row: usize) -> Result<Option<String>> {
        self.texts.get(self.index(row))
    }
}

pub(super) fn cast_to_text(args: &Args<'_>, index: usize) -> Result<ArrayRef> {
    match Type::of(&args.fields[index]) {
        Text => Ok(args.columns[index].clone()),
        _ => cast(&args.columns[index], &args.fields[index], &Text.field(), CastKind::Explicit, args.zone),
    }
}

fn join_two(args: &Args<'_>) -> Result<ArrayRef> {
    let (left, right) = (cast_to_text(args, 0)?, cast_to_text(args, 1)?);
    let (left, right) = (rows::read::<&str>(&left)?, rows::read::<&str>(&right)?);
    write_rows(args, |row, out| {
        let Some((left, right)) = left(row).zip(right(row)) else { return Ok(false) };
        check_value_size(left.len() + right.len())?;
        out.extend([left, right]);
        Ok(true)
    })
}

/// Joins the arguments from the one at `first` on that are not NULL.
fn join<'s>(args: &Args<'_>, first: usize, separator: impl Fn(usize) -> Option<&'s str>) -> Result<ArrayRef> {
    let values = OutputText::of_arguments(args, first)?;
    write_rows(args, |row, out| {
        let Some(separator) = separator(row) else { return Ok(false) };
        for (place, value) in values.iter().filter(|value| !value.texts.is_null(value.index(row))).enumerate() {
            append(out, if place > 0 { separator } else { "" })?;
            value.texts.write(value.index(row), out)?;
        }
        Ok(true)
    })
}

fn count_nulls(args: &Args<'_>, counts_nulls: bool) -> Result<ArrayRef> {
    let masks: Vec<_> = args.columns.iter().filter_map(|column| column.logical_nulls()).collect();
    args.each_row(|row| {
        let nulls = masks.iter().filter(|mask| mask.is_null(if mask.len() == 1 { 0 } else { row })).count();
        Ok(Some(if counts_nulls { nulls } else { args.columns.len() - nulls } as i64))
    })
}
