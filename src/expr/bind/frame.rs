//! Binds the order of a window, and the offsets of a `RANGE` frame in the type of its key.

use arrow::datatypes::IntervalMonthDayNano;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::WindowFrameBound::{self, CurrentRow, Following, Preceding};
use datafusion::logical_expr::expr::Sort;
use datafusion::logical_expr::{Expr, WindowFrame, WindowFrameUnits};

use super::Binder;
use crate::error::{Code, Error, Result};
use crate::expr::typed::Typed;
use crate::types::time::DAY;
use crate::types::{CastKind, Type, order};

/// Binds an expression that rows are sorted or partitioned by.
pub(super) fn key(binder: &Binder<'_>, expr: Expr) -> Result<Typed> {
    let value = binder.coerce_unknown(binder.bind(expr)?)?;
    order::check_comparable(&value.field).map(|()| value)
}

/// Returns the offset of a frame's bound, if it has one. For a `RANGE`, DataFusion has left it as text.
fn offset(bound: &mut WindowFrameBound) -> Option<&mut ScalarValue> {
    match bound {
        Preceding(offset) | Following(offset) if !offset.is_null() => Some(offset),
        _ => None,
    }
}

pub(super) fn bind(binder: &Binder<'_>, order_by: Vec<Sort>, frame: &mut WindowFrame) -> Result<Vec<Sort>> {
    check_bounds(frame)?;
    let (is_range, mut bound) = (frame.units == WindowFrameUnits::Range, Vec::new());
    for sort in order_by {
        let (mut value, ends) = (key(binder, sort.expr)?, [&mut frame.start_bound, &mut frame.end_bound]);
        value.check_order_is_meant()?;
        let offsets = Vec::from_iter(ends.into_iter().filter_map(offset).filter(|_| is_range));
        if !offsets.is_empty() {
            value = measured(binder, value, offsets)?;
        }
        let value = binder.sort_key(value)?;
        // A `RANGE` without offsets means the same as `GROUPS`, which DataFusion accepts for keys of any type.
        if is_range && bound.is_empty() && matches!(value.sql_type, Type::Time | Type::Bytea | Type::Other) {
            frame.units = WindowFrameUnits::Groups;
        }
        bound.push(Sort { expr: value.into_expr(), ..sort });
    }
    Ok(bound)
}

fn check_bounds(frame: &WindowFrame) -> Result<()> {
    let start = match (&frame.start_bound, &frame.end_bound) {
        (CurrentRow, Preceding(_)) => "current",
        (Following(_), Preceding(_) | CurrentRow) => "following",
        _ => return Ok(()),
    };
    Err(Code::Syntax.error(format!("frame starting from {start} row cannot have preceding rows")))
}

/// Parses the `offsets` of a `RANGE`, and returns the key in a type that they can be added to.
fn measured(binder: &Binder<'_>, key: Typed, offsets: Vec<&mut ScalarValue>) -> Result<Typed> {
    let offset_type = match key.sql_type {
        of if of.is_integer() => Type::Int8,
        of if of.is_float() => Type::Float8,
        of if of.is_temporal() => Type::Interval,
        Type::Numeric => Type::Numeric,
        other => {
            let message = format!("RANGE with offset PRECEDING/FOLLOWING is not supported for column type {other}");
            return Err(Code::Unsupported.error(message));
        }
    };
    let read = offsets.iter().map(|text| binder.coerce(Typed::literal(ScalarValue::clone(text)), offset_type));
    let mut values = read.collect::<Result<Vec<_>>>()?;
    let key_type = key.sql_type;
    let key = match key_type {
        Type::Date | Type::Timestamp | Type::TimestampTz => key,
        // DataFusion takes a bound that overflows for the edge of the partition, so integers are widened.
        Type::Numeric | Type::Int2 | Type::Int4 | Type::Int8 => {
            values.push(binder.coerce(key, Type::Numeric)?);
            values = binder.unify(values, "RANGE")?;
            values.remove(offsets.len())
        }
        _ => binder.cast(key, &offset_type.field(), CastKind::Implicit)?,
    };
    for (offset, value) in offsets.into_iter().zip(values) {
        *offset = match value.constant().ok_or_else(|| Error::internal("an offset is not constant"))? {
            ScalarValue::IntervalMonthDayNano(Some(interval)) => in_time(binder, *interval, key_type)?,
            ScalarValue::Float64(Some(number)) if number.is_nan() || *number < 0.0 => return Err(negative_offset()),
            ScalarValue::Float64(Some(f64::INFINITY)) => {
                let error = Code::Unsupported.error("the offset of a RANGE cannot be infinite");
                return Err(error.with_hint("Write UNBOUNDED."));
            }
            number if *number < ScalarValue::new_zero(&number.data_type())? => return Err(negative_offset()),
            number => number.clone(),
        };
    }
    Ok(key)
}

/// Converts an interval offset for a key of `key_type`. A time of day or an interval is sorted by its length in
/// nanoseconds, so its offset becomes a length too.
fn in_time(binder: &Binder<'_>, interval: IntervalMonthDayNano, key_type: Type) -> Result<ScalarValue> {
    let length = if key_type == Type::Time { interval.nanoseconds.into() } else { order::interval_length(interval) };
    match key_type {
        _ if length < 0 => Err(negative_offset()),
        Type::Time | Type::Interval => Ok(ScalarValue::Decimal128(Some(length), 38, 0)),
        _ if length > 200 * 366 * i128::from(DAY) => {
            Err(Code::OutOfRange.error("the offset of a RANGE can be at most 200 years").with_hint("Write UNBOUNDED."))
        }
        Type::TimestampTz if (interval.months, interval.days) != (0, 0) && !binder.zone.is_fixed() => {
            Err(Code::Unsupported
                .error("a RANGE on a timestamp with time zone cannot be in days or months where the clocks change")
                .with_hint("Give it in hours, as in INTERVAL '24' HOUR, or SET TIME ZONE 'UTC'."))
        }
        _ => Ok(ScalarValue::IntervalMonthDayNano(Some(interval))),
    }
}

fn negative_offset() -> Error {
    Code::InvalidParameter.error("invalid preceding or following size in window function")
}
