//! `generate_series` as a function that returns a set. In `FROM`, a long series is read in batches instead.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, i256};
use bigdecimal::{BigDecimal, RoundingMode};

use super::temporal::{finest_unit, zone_of};
use crate::error::{Code, Error, Result};
use crate::expr::function::{Args, Argument, Table};
use crate::types::order::interval_length;
use crate::types::rows::Output;
use crate::types::size::value_limit;
use crate::types::temporal::{Interval, Moment, in_unit, interval};
use crate::types::{Type, element_of, list_of, numeric};

pub(super) fn register(table: &mut Table) {
    const NAME: &str = "generate_series";
    for count in [2, 3] {
        for integer in [Type::Int4, Type::Int8] {
            table.add(NAME, &[integer; 3][..count], integer.array(), integers).set_returning();
        }
        let (parameters, result) = (&[Type::Numeric; 3][..count], Type::Numeric.array());
        table.add(NAME, parameters, result, decimals).returning(exact_elements).set_returning();
    }
    for moment in [Type::Timestamp, Type::TimestampTz] {
        table
            .add(NAME, &[moment, moment, Type::Interval], moment.array(), moments)
            .returning(|arguments| Ok(list_of(&in_unit(Type::of(&arguments[0].field), finest_unit(arguments)))))
            .set_returning();
    }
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
    let (start, end, step) = (args.get::<i64>(0)?, args.get::<i64>(1)?, args.get_or(2, 1_i64)?);
    let series =
        |row| Ok(start(row).zip(end(row)).zip(step(row)).map(|((start, end), step)| (start, end, step, step.cmp(&0))));
    collect(args, series, |value: &i64, step| Ok(value.checked_add(*step)))
}

fn decimals(args: &Args<'_>) -> Result<ArrayRef> {
    let (start, end, step) =
        (args.get::<BigDecimal>(0)?, args.get::<BigDecimal>(1)?, args.get_or(2, BigDecimal::from(1))?);
    let to = element_of(args.result).map_or(&numeric::WIDE, |element| element.data_type());
    let scale = numeric::scale_of(to);
    let series = |row| {
        let Some(((start, end), step)) = start(row).zip(end(row)).zip(step(row)) else { return Ok(None) };
        let direction = step.cmp(&BigDecimal::from(0));
        let inwards = if direction.is_lt() { RoundingMode::Ceiling } else { RoundingMode::Floor };
        // Only the values need to fit the column.
        let digits = |value: &BigDecimal| numeric::digits_in(value, &DataType::Decimal256(76, scale as i8));
        Ok(Some((digits(&start)?, digits(&numeric::round(&end, scale.into(), inwards))?, digits(&step)?, direction)))
    };
    collect(args, series, |value: &i256, step| Ok(value.checked_add(*step)))
}

fn moments(args: &Args<'_>) -> Result<ArrayRef> {
    let (start, end, step, zone) = (args.get::<Moment>(0)?, args.get(1)?, args.get::<Interval>(2)?, zone_of(args, 0));
    let series = |row| {
        Ok(start(row)
            .zip(end(row))
            .zip(step(row))
            .map(|((start, end), step)| (start, end, step, interval_length(step).cmp(&0))))
    };
    collect(args, series, |&moment: &Moment, &step| interval::add_to(moment, step, &zone).map(Some))
}

/// Makes an array for each row. `series` returns its start, its end, its step and the sign of that, or `None` for no
/// values. `next` returns `None` after the last value of the type.
fn collect<T: Output + Ord, S>(
    args: &Args<'_>,
    series: impl Fn(usize) -> Result<Option<(T, T, S, Ordering)>>,
    next: impl Fn(&T, &S) -> Result<Option<T>>,
) -> Result<ArrayRef> {
    let (most, mut values, mut lengths) = (value_limit() / size_of::<Option<T>>(), Vec::new(), vec![0; args.rows]);
    for (row, length) in lengths.iter_mut().enumerate() {
        let Some((start, end, step, direction)) = series(row)? else { continue };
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
    let element = element_of(args.result).ok_or_else(|| Error::internal("a series that is no array"))?;
    let values = T::column(values, element.data_type())?;
    Ok(Arc::new(ListArray::try_new(element.clone(), OffsetBuffer::from_lengths(lengths), values, None)?))
}
