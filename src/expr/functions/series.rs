//! `generate_series` as a function that returns a set. In `FROM`, a long series is read in batches instead.

use std::cmp::Ordering;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, i256};
use bigdecimal::{BigDecimal, RoundingMode};

use super::kernel::array_column;
use super::temporal::arguments::{finest_unit, zone_of};
use crate::error::{Code, Result};
use crate::expr::function::{Args, Argument, Table};
use crate::types::Type::{self, Int4, Int8, Numeric, Timestamp, TimestampTz};
use crate::types::order::interval_length;
use crate::types::rows::{Input, Output, Reader};
use crate::types::size::value_limit;
use crate::types::temporal::{Interval, Moment, in_unit, interval};
use crate::types::{array, list_of, numeric};

pub(super) fn register(table: &mut Table) {
    const NAME: &str = "generate_series";
    for integer in [Int4, Int8] {
        table.add(NAME, &[integer; 3], integer.array(), integers).optional(1).set_returning();
    }
    table.add(NAME, &[Numeric; 3], Numeric.array(), decimals).optional(1).returning(exact_elements).set_returning();
    for moment in [Timestamp, TimestampTz] {
        table.add(NAME, &[moment, moment, Type::Interval], moment.array(), moments).returning(finest).set_returning();
    }
}

/// The result rule for a series of timestamps.
fn finest(arguments: &[Argument]) -> Result<Field> {
    Ok(list_of(&in_unit(Type::of(&arguments[0].field), finest_unit(arguments))))
}

/// The result rule for a series of `NUMERIC`s. The end only bounds the values, so its scale does not count.
fn exact_elements(arguments: &[Argument]) -> Result<Field> {
    let types = Vec::from_iter(arguments.iter().map(|argument| argument.field.data_type()));
    let shape = |index: usize| types.get(index).and_then(|data_type| numeric::shape(data_type)).unwrap_or_default();
    let whole = [shape(0), shape(1)].map(|(digits, scale)| digits.saturating_sub(scale));
    let data_type = numeric::result_type(types.iter().copied(), whole[0].max(whole[1]), shape(0).1.max(shape(2).1));
    Ok(list_of(&Field::new("", data_type, true)))
}

fn integers(args: &Args<'_>) -> Result<ArrayRef> {
    let series = |start: i64, end, step: i64| Ok((start, end, step, step.cmp(&0)));
    collect(args, args.get_or(2, 1_i64)?, series, |value, step| Ok(value.checked_add(*step)))
}

fn decimals(args: &Args<'_>) -> Result<ArrayRef> {
    let scale = numeric::scale_of(array::element_field(args.result.data_type())?.data_type());
    // Only the values need to fit the column.
    let digits = |value: &BigDecimal| numeric::digits_in(value, &DataType::Decimal256(76, scale as i8));
    let series = |start: BigDecimal, end: BigDecimal, step: BigDecimal| {
        let direction = step.cmp(&BigDecimal::from(0));
        let inwards = if direction.is_lt() { RoundingMode::Ceiling } else { RoundingMode::Floor };
        Ok((digits(&start)?, digits(&numeric::round(&end, scale.into(), inwards))?, digits(&step)?, direction))
    };
    collect(args, args.get_or(2, BigDecimal::from(1))?, series, |value: &i256, step| Ok(value.checked_add(*step)))
}

fn moments(args: &Args<'_>) -> Result<ArrayRef> {
    let series = |start: Moment, end, step: Interval| Ok((start, end, step, interval_length(step).cmp(&0)));
    let zone = zone_of(args, 0);
    collect(args, args.get(2)?, series, |&moment, &step| interval::add_to(moment, step, &zone).map(Some))
}

/// Makes an array for each row, which is empty if an argument is NULL. `series` turns the arguments into a start, an
/// end, a step and the sign of that. `next` returns `None` after the last value of the type.
fn collect<'a, Bound: Input<'a>, Step, T: Output + Ord, S>(
    args: &Args<'a>,
    step: Reader<'a, Option<Step>>,
    series: impl Fn(Bound, Bound, Step) -> Result<(T, T, S, Ordering)>,
    next: impl Fn(&T, &S) -> Result<Option<T>>,
) -> Result<ArrayRef> {
    let (start, end, most) = (args.get(0)?, args.get(1)?, value_limit() / size_of::<Option<T>>());
    let (mut values, mut lengths) = (Vec::new(), vec![Some(0); args.rows]);
    for (row, length) in lengths.iter_mut().flatten().enumerate() {
        let (Some(start), Some(end), Some(step)) = (start(row), end(row), step(row)) else { continue };
        let (start, end, step, direction) = series(start, end, step)?;
        if direction.is_eq() {
            return Err(Code::InvalidParameter.error("step size cannot equal zero"));
        }
        let mut current = Some(start);
        while let Some(value) = current.filter(|value| value.cmp(&end) != direction) {
            if values.len() == most {
                return Err(Code::LimitExceeded
                    .error(format!("generate_series can return at most {most} values for a batch of rows here"))
                    .with_hint("Call it in FROM, with constants for its arguments."));
            }
            current = next(&value, &step)?;
            values.push(Some(value));
            *length += 1;
        }
    }
    let to = args.result.data_type();
    array_column(to, &lengths, T::column(values, array::element_field(to)?.data_type())?)
}
