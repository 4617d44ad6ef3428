//! Converts arrays between the types of a file and those of the engine. A value is kept exactly, or is an error.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, AsArray, FixedSizeBinaryArray, Int64Array, IntervalMonthDayNanoArray,
    ListArray, MapArray, StringArray, StructArray, new_null_array,
};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Fields, Float32Type, Float64Type, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType,
};
use itertools::Itertools;
use uuid::Uuid;

use super::types::{position_in, type_name};
use crate::error::{Code, Error, Result};
use crate::store::{interval_parts, join_intervals, split_intervals};
use crate::types::temporal::JULIAN_DAY_OF_1970;
use crate::types::time::{self, DAY};
use crate::types::{arrow_cast, numeric, rows};

/// Converts `values` to the type `to`. Fixed-length bytes are read as an INT96 timestamp, a Parquet interval or a UUID
/// if `to` is the type for that.
pub(super) fn convert(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    use DataType::*;
    Ok(match (values.data_type(), to) {
        (Null, _) => new_null_array(to, values.len()),
        (List(_), List(element)) => {
            let lists = values.as_list::<i32>();
            let elements = convert(lists.values(), element.data_type())?;
            Arc::new(ListArray::try_new(element.clone(), lists.offsets().clone(), elements, lists.nulls().cloned())?)
        }
        (Struct(_), Struct(fields)) => Arc::new(convert_struct(values.as_struct(), fields)?),
        (Map(..), Map(entries, is_sorted)) if let Struct(pair) = entries.data_type() => {
            let maps = values.as_map();
            let columns = maps.entries().columns().iter().zip(pair);
            let columns = columns.map(|(column, field)| convert(column, field.data_type())).try_collect()?;
            let (pairs, offsets) = (StructArray::try_new(pair.clone(), columns, None)?, maps.offsets().clone());
            Arc::new(MapArray::try_new(entries.clone(), offsets, pairs, maps.nulls().cloned(), *is_sorted)?)
        }
        (&numeric::QUOTIENT, Float64) => {
            let scale = numeric::scale_of(&numeric::QUOTIENT);
            rows::map(values, to, |digits| Ok(numeric::to_double(digits, scale)))?
        }
        (_, Float32) => with_one_nan::<Float32Type>(exactly(values, to)?, f32::NAN),
        (_, Float64) => with_one_nan::<Float64Type>(exactly(values, to)?, f64::NAN),
        (from, _) if from == to => values.clone(),
        (FixedSizeBinary(12), Timestamp(..)) => from_int96(values.as_fixed_size_binary(), to)?,
        (FixedSizeBinary(12), Interval(_)) => Arc::new(from_parquet_intervals(values.as_fixed_size_binary())),
        (FixedSizeBinary(16), Utf8 | Utf8View) => {
            let text = |bytes| Some(Uuid::from_slice(bytes).ok()?.to_string());
            arrow_cast(&StringArray::from_iter(values.as_fixed_size_binary().iter().map(|id| id.and_then(text))), to)?
        }
        (FixedSizeBinary(_), _) => arrow_cast(&cast(values, &Binary)?, to)?,
        (Struct(parts), Interval(_))
            if *parts == interval_parts()
                && let Some(joined) = join_intervals(values) =>
        {
            joined
        }
        (Interval(_), Struct(_)) if let Some(parts) = split_intervals(values) => parts,
        (Duration(unit), Interval(_)) => from_durations(values, time::nanoseconds_in(*unit))?,
        (from, _) if let (Some(own), Some(wanted)) = (tick(from), tick(to)) => {
            let ticks = cast(values, &Int64)?;
            let rescaled = |ticks| rescale(i128::from(ticks) * i128::from(own), wanted, to);
            arrow_cast(&ticks.as_primitive::<Int64Type>().try_unary::<_, Int64Type, _>(rescaled)?, to)?
        }
        _ => exactly(values, to)?,
    })
}

fn convert_struct(values: &StructArray, fields: &Fields) -> Result<StructArray> {
    let columns = fields.iter().map(|field| match position_in(values.fields(), field.name(), fields) {
        Some(index) => convert(values.column(index), field.data_type()),
        None => Ok(new_null_array(field.data_type(), values.len())),
    });
    Ok(StructArray::try_new_with_length(fields.clone(), columns.try_collect()?, values.nulls().cloned(), values.len())?)
}

/// Casts `values`, and fails if the cast would round any of them.
fn exactly(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let from = values.data_type();
    if from == to {
        return Ok(values.clone());
    }
    let converted = arrow_cast(values, to)?;
    let may_round = matches!(from, DataType::Decimal256(..)) || (to.is_floating() && !from.is_floating());
    if may_round && cast(&converted, from)?.as_ref() != values.as_ref() {
        return Err(Code::OutOfRange.error(format!("a value has more digits than {} holds", type_name(to))));
    }
    Ok(converted)
}

/// Replaces every NaN by the positive one. In SQL all NaNs are equal, but Arrow orders a NaN by its sign, and `0.0 /
/// 0.0` is negative on x86.
fn with_one_nan<T: ArrowPrimitiveType>(values: ArrayRef, nan: T::Native) -> ArrayRef {
    let is_nan = |value: T::Native| value.partial_cmp(&value).is_none();
    let floats = values.as_primitive::<T>();
    // A fold without an early exit is vectorized.
    match floats.values().iter().fold(false, |any, &value| any | is_nan(value)) {
        true => Arc::new(floats.unary::<_, T>(|value| if is_nan(value) { nan } else { value })),
        false => values,
    }
}

/// The nanoseconds in one unit of a date, a timestamp or a time of day.
fn tick(data_type: &DataType) -> Option<i64> {
    match data_type {
        DataType::Time32(unit) | DataType::Time64(unit) => Some(time::nanoseconds_in(*unit)),
        other => time::tick(other),
    }
}

/// Converts nanoseconds to the unit of `to`, which is `tick` nanoseconds long. It fails if that would lose digits.
fn rescale(nanoseconds: i128, tick: i64, to: &DataType) -> Result<i64> {
    if nanoseconds % i128::from(tick) != 0 {
        return Err(Code::OutOfRange.error(match to {
            DataType::Date32 => "a date has a time of day",
            _ => "a time has nanoseconds, which a column with years outside 1678 to 2261 cannot hold",
        }));
    }
    i64::try_from(nanoseconds / i128::from(tick))
        .map_err(|_| Code::OutOfRange.error(format!("a value is out of range for {}", type_name(to))))
}

/// The little-endian 32-bit words of a raw value.
fn words(bytes: &[u8]) -> [u32; 3] {
    let words = bytes.as_chunks().0;
    std::array::from_fn(|index| u32::from_le_bytes(words[index]))
}

/// Converts INT96 timestamps. Each has the nanoseconds of the day in 64 bits, and then the Julian day.
fn from_int96(values: &FixedSizeBinaryArray, to: &DataType) -> Result<ArrayRef> {
    let tick = tick(to).ok_or_else(|| Error::internal("a timestamp without a unit"))?;
    let ticks = |bytes| {
        let [low, high, day] = words(bytes);
        let of_day = (i64::from(high) << 32) | i64::from(low);
        let days = i128::from(day.cast_signed()) - i128::from(JULIAN_DAY_OF_1970);
        rescale(days * i128::from(DAY) + i128::from(of_day), tick, to)
    };
    arrow_cast(&values.iter().map(|bytes| bytes.map(ticks).transpose()).collect::<Result<Int64Array>>()?, to)
}

/// Converts Parquet intervals, which have months, days and milliseconds.
fn from_parquet_intervals(values: &FixedSizeBinaryArray) -> IntervalMonthDayNanoArray {
    IntervalMonthDayNanoArray::from_unary(values, |bytes| {
        let [months, days, milliseconds] = words(bytes);
        IntervalMonthDayNano::new(months.cast_signed(), days.cast_signed(), i64::from(milliseconds) * 1_000_000)
    })
}

/// Converts durations to intervals of whole days and a rest, like the difference of two timestamps.
fn from_durations(values: &ArrayRef, tick: i64) -> Result<ArrayRef> {
    let (ticks, per_day) = (cast(values, &DataType::Int64)?, DAY / tick);
    let intervals = ticks.as_primitive::<Int64Type>().try_unary::<_, IntervalMonthDayNanoType, Error>(|ticks| {
        let days = i32::try_from(ticks / per_day).map_err(|_| Code::OutOfRange.error("interval out of range"))?;
        Ok(IntervalMonthDayNano::new(0, days, ticks % per_day * tick))
    });
    Ok(Arc::new(intervals?))
}
