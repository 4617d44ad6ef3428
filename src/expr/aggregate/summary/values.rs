//! The Rust types that summaries read their arguments as.

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal128Type, Decimal256Type, Float64Type, Int32Type, Int64Type,
    IntervalMonthDayNano, IntervalMonthDayNanoType, i256,
};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// The arguments of one row.
pub(crate) trait Value: Copy + Send + Sync + 'static {
    /// Visits each row with its index. Where a column is NULL, the value is arbitrary.
    fn each(columns: &[ArrayRef], visit: impl FnMut(usize, Self)) -> Result<()>;
}

/// The digits of a `NUMERIC` of any width. Unlike Arrow's type for them, it can be saved.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Wide {
    high: i128,
    low: u128,
}

impl From<i256> for Wide {
    fn from(digits: i256) -> Self {
        let (low, high) = digits.to_parts();
        Self { high, low }
    }
}

impl From<Wide> for i256 {
    fn from(Wide { high, low }: Wide) -> Self {
        Self::from_parts(low, high)
    }
}

#[inline]
fn each_as<P: ArrowPrimitiveType>(column: &ArrayRef, mut visit: impl FnMut(usize, P::Native)) -> Result<()> {
    let values = column.as_primitive_opt::<P>().ok_or_else(|| Error::internal("an aggregate has the wrong type"))?;
    values.values().iter().enumerate().for_each(|(row, &value)| visit(row, value));
    Ok(())
}

impl Value for () {
    fn each(columns: &[ArrayRef], mut visit: impl FnMut(usize, Self)) -> Result<()> {
        (0..columns[0].len()).for_each(|row| visit(row, ()));
        Ok(())
    }
}

impl Value for f64 {
    #[inline]
    fn each(columns: &[ArrayRef], visit: impl FnMut(usize, Self)) -> Result<()> {
        each_as::<Float64Type>(&cast(&columns[0], &DataType::Float64)?, visit)
    }
}

impl Value for [f64; 2] {
    fn each(columns: &[ArrayRef], mut visit: impl FnMut(usize, Self)) -> Result<()> {
        let seconds = cast(&columns[1], &DataType::Float64)?;
        let seconds = seconds.as_primitive::<Float64Type>().values();
        f64::each(columns, |row, first| visit(row, [first, seconds[row]]))
    }
}

/// An integer, a truth value, or the ticks of a time.
impl Value for i64 {
    #[inline]
    fn each(columns: &[ArrayRef], mut visit: impl FnMut(usize, Self)) -> Result<()> {
        match columns[0].data_type() {
            DataType::Int32 => each_as::<Int32Type>(&columns[0], |row, value| visit(row, value.into())),
            _ => each_as::<Int64Type>(&cast(&columns[0], &DataType::Int64)?, visit),
        }
    }
}

impl Value for i128 {
    #[inline]
    fn each(columns: &[ArrayRef], mut visit: impl FnMut(usize, Self)) -> Result<()> {
        match columns[0].data_type() {
            DataType::Decimal128(..) => each_as::<Decimal128Type>(&columns[0], visit),
            _ => i64::each(columns, |row, value| visit(row, value.into())),
        }
    }
}

impl Value for Wide {
    fn each(columns: &[ArrayRef], mut visit: impl FnMut(usize, Self)) -> Result<()> {
        match columns[0].data_type() {
            DataType::Decimal256(..) => each_as::<Decimal256Type>(&columns[0], |row, digits| visit(row, digits.into())),
            _ => i128::each(columns, |row, digits| visit(row, i256::from_i128(digits).into())),
        }
    }
}

impl Value for IntervalMonthDayNano {
    fn each(columns: &[ArrayRef], visit: impl FnMut(usize, Self)) -> Result<()> {
        each_as::<IntervalMonthDayNanoType>(&columns[0], visit)
    }
}
