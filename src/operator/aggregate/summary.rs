//! The aggregates whose rows can be summed up in a few numbers.
//!
//! DataFusion's accumulators will not do for these: some add floats in an order that depends on the batch, and the
//! state of others changes when it is saved and read back. Snapshots hold these structs, so their fields are a format.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Decimal128Array, Float64Array, Int64Array, UInt64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type, UInt64Type};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Code, Error, Result};
use crate::types::float::with_one_nan;

/// Of some rows in a row. The default is that of none.
pub(in crate::operator) trait Summary:
    Copy + Default + Send + Serialize + DeserializeOwned + 'static
{
    type Value: Value;

    fn of(value: Self::Value) -> Self;
    /// With the rows that follow.
    fn then(self, later: Self) -> Self;
    fn results(summaries: &[Self], wanted: &Wanted) -> Result<ArrayRef>;
}

/// Which result of a summary is wanted.
#[derive(Clone, Debug)]
pub(in crate::operator) struct Wanted {
    /// The name of the function.
    pub function: String,
    pub input: DataType,
    pub output: DataType,
}

/// Something to be made for a kind of summary.
pub(in crate::operator) trait Maker {
    type Made;

    fn make<S: Summary>(wanted: Wanted) -> Self::Made;
}

impl Wanted {
    /// `None` if no summary gives it.
    pub fn make<M: Maker>(self) -> Option<M::Made> {
        use DataType::{Date32, Decimal128, Timestamp};
        let is_float = self.input.is_floating();
        let is_exact = self.input.is_integer() || matches!(self.input, Decimal128(..) | Timestamp(..) | Date32);
        let make = match self.function.as_str() {
            "count" => M::make::<Count>,
            "sum" | "avg" if is_float => M::make::<FloatSum>,
            "sum" if is_exact => M::make::<ExactSum>,
            "avg" if matches!(self.output, Decimal128(..)) && is_exact => M::make::<ExactSum>,
            "min" if is_float => M::make::<Extreme<f64, false>>,
            "max" if is_float => M::make::<Extreme<f64, true>>,
            "min" if is_exact => M::make::<Extreme<i128, false>>,
            "max" if is_exact => M::make::<Extreme<i128, true>>,
            "var" | "var_pop" | "stddev" | "stddev_pop" if self.input.is_numeric() => M::make::<Moments>,
            _ => return None,
        };
        Some(make(self))
    }

    fn overflow(&self) -> Error {
        Code::OutOfRange.error(format!("the {} of a window is out of range", self.function))
    }
}

/// A type that columns are read as.
pub(in crate::operator) trait Value:
    Copy + Default + Send + Serialize + DeserializeOwned + 'static
{
    /// Where the column is NULL, the value is arbitrary.
    fn read(column: &ArrayRef) -> Result<Cow<'_, [Self]>>;
}

pub(in crate::operator) trait Number: Value {
    fn is_below(self, other: Self) -> bool;
    /// The caller casts it to the type that is wanted.
    fn column(values: impl Iterator<Item = Option<Self>>, wanted: &Wanted) -> Result<ArrayRef>;
}

impl Value for () {
    fn read(column: &ArrayRef) -> Result<Cow<'_, [Self]>> {
        Ok(vec![(); column.len()].into())
    }
}

impl Value for f64 {
    fn read(column: &ArrayRef) -> Result<Cow<'_, [Self]>> {
        Ok(match column.as_primitive_opt::<Float64Type>() {
            Some(doubles) => doubles.values()[..].into(),
            None => cast(column, &DataType::Float64)?.as_primitive::<Float64Type>().values().to_vec().into(),
        })
    }
}

impl Number for f64 {
    #[inline]
    fn is_below(self, other: Self) -> bool {
        self.total_cmp(&other).is_lt()
    }

    fn column(values: impl Iterator<Item = Option<Self>>, _: &Wanted) -> Result<ArrayRef> {
        Ok(Arc::new(Float64Array::from_iter(values.map(|value| value.map(with_one_nan)))))
    }
}

impl Value for i128 {
    fn read(column: &ArrayRef) -> Result<Cow<'_, [Self]>> {
        Ok(match column.data_type() {
            DataType::Decimal128(..) => column.as_primitive::<Decimal128Type>().values()[..].into(),
            DataType::UInt64 => column.as_primitive::<UInt64Type>().values().iter().map(|&n| n.into()).collect(),
            _ => {
                cast(column, &DataType::Int64)?.as_primitive::<Int64Type>().values().iter().map(|&n| n.into()).collect()
            }
        })
    }
}

impl Number for i128 {
    #[inline]
    fn is_below(self, other: Self) -> bool {
        self < other
    }

    fn column(values: impl Iterator<Item = Option<Self>>, wanted: &Wanted) -> Result<ArrayRef> {
        let column: Option<ArrayRef> = match wanted.output {
            DataType::Decimal128(precision, _) => {
                let column = Decimal128Array::from_iter(values).with_data_type(wanted.output.clone());
                column.validate_decimal_precision(precision).ok().map(|()| Arc::new(column) as _)
            }
            DataType::UInt64 => narrowed::<u64, UInt64Array>(values).map(|column| Arc::new(column) as _),
            _ => narrowed::<i64, Int64Array>(values).map(|column| Arc::new(column) as _),
        };
        column.ok_or_else(|| wanted.overflow())
    }
}

fn narrowed<T: TryFrom<i128>, A: FromIterator<Option<T>>>(values: impl Iterator<Item = Option<i128>>) -> Option<A> {
    let values: Vec<_> = values.map(|value| value.map(T::try_from).transpose().ok()).collect::<Option<_>>()?;
    Some(values.into_iter().collect())
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Count(i64);

impl Summary for Count {
    type Value = ();

    fn of((): ()) -> Self {
        Self(1)
    }

    fn then(self, later: Self) -> Self {
        Self(self.0 + later.0)
    }

    fn results(summaries: &[Self], _: &Wanted) -> Result<ArrayRef> {
        Ok(Arc::new(Int64Array::from_iter_values(summaries.iter().map(|count| count.0))))
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct FloatSum {
    sum: f64,
    count: u64,
}

impl Default for FloatSum {
    /// Adding this zero changes no number, not even the other zero.
    fn default() -> Self {
        Self { sum: -0.0, count: 0 }
    }
}

impl Summary for FloatSum {
    type Value = f64;

    fn of(value: f64) -> Self {
        Self { sum: value, count: 1 }
    }

    fn then(self, later: Self) -> Self {
        Self { sum: self.sum + later.sum, count: self.count + later.count }
    }

    fn results(summaries: &[Self], wanted: &Wanted) -> Result<ArrayRef> {
        let is_mean = wanted.function == "avg";
        let result = |&Self { sum, count }: &Self| (count > 0).then(|| if is_mean { sum / count as f64 } else { sum });
        f64::column(summaries.iter().map(result), wanted)
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct ExactSum {
    sum: i128,
    count: u64,
    /// How often the sum has wrapped around, upwards.
    wraps: i64,
}

impl Summary for ExactSum {
    type Value = i128;

    fn of(value: i128) -> Self {
        Self { sum: value, count: 1, wraps: 0 }
    }

    fn then(self, later: Self) -> Self {
        let (sum, has_wrapped) = self.sum.overflowing_add(later.sum);
        let wraps = self.wraps + later.wraps + if has_wrapped { later.sum.signum() as i64 } else { 0 };
        Self { sum, count: self.count + later.count, wraps }
    }

    fn results(summaries: &[Self], wanted: &Wanted) -> Result<ArrayRef> {
        let scale = |data_type: &DataType| if let DataType::Decimal128(_, scale) = data_type { *scale } else { 0 };
        let factor = 10_i128.pow((scale(&wanted.output) - scale(&wanted.input)).unsigned_abs().into());
        if summaries.iter().any(|total| total.wraps != 0 || factor > 1 && total.sum.checked_mul(factor).is_none()) {
            return Err(wanted.overflow());
        }
        let is_mean = wanted.function == "avg";
        let result = |&Self { sum, count, .. }: &Self| {
            (count > 0).then(|| if is_mean { sum * factor / i128::from(count) } else { sum })
        };
        i128::column(summaries.iter().map(result), wanted)
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Extreme<T, const IS_MAX: bool>(Option<T>);

impl<T: Number, const IS_MAX: bool> Summary for Extreme<T, IS_MAX> {
    type Value = T;

    fn of(value: T) -> Self {
        Self(Some(value))
    }

    #[inline]
    fn then(self, later: Self) -> Self {
        match (self.0, later.0) {
            (Some(first), Some(second)) => Self(Some(if first.is_below(second) == IS_MAX { second } else { first })),
            (first, second) => Self(first.or(second)),
        }
    }

    fn results(summaries: &[Self], wanted: &Wanted) -> Result<ArrayRef> {
        T::column(summaries.iter().map(|extreme| extreme.0), wanted)
    }
}

/// Joined by the formula of Chan, Golub and LeVeque, which subtracts no sums of squares.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Moments {
    count: f64,
    mean: f64,
    /// Of the distances from the mean.
    squares: f64,
}

impl Summary for Moments {
    type Value = f64;

    fn of(value: f64) -> Self {
        Self { count: 1.0, mean: value, squares: if value.is_finite() { 0.0 } else { f64::NAN } }
    }

    fn then(self, later: Self) -> Self {
        if self.count == 0.0 || later.count == 0.0 {
            return if self.count == 0.0 { later } else { self };
        }
        let (count, distance) = (self.count + later.count, later.mean - self.mean);
        let shift = distance * later.count / count;
        Self { count, mean: self.mean + shift, squares: self.squares + later.squares + distance * shift * self.count }
    }

    fn results(summaries: &[Self], wanted: &Wanted) -> Result<ArrayRef> {
        let (is_sample, is_root) = (!wanted.function.ends_with("_pop"), wanted.function.starts_with("stddev"));
        let result = |moments: &Self| {
            let freedom = moments.count - f64::from(is_sample);
            (freedom > 0.0).then(|| moments.squares / freedom).map(|value| if is_root { value.sqrt() } else { value })
        };
        f64::column(summaries.iter().map(result), wanted)
    }
}
