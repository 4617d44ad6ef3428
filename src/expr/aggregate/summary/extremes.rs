//! `min` and `max` of numbers and times, and the aggregates of bits and truth values.

use std::sync::Arc;

use arrow::array::{ArrayRef, Decimal128Array, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Summary, Value, Wanted, Wide};
use crate::error::Result;
use crate::types::numeric;
use crate::types::rows::Output;

/// A value that has an order.
pub(crate) trait Ordered: Value + PartialOrd + Default + Serialize + DeserializeOwned {
    #[inline]
    fn is_below(self, other: Self) -> bool {
        self < other
    }

    fn column(values: impl Iterator<Item = Option<Self>>, to: &DataType) -> Result<ArrayRef>;
}

/// NaN is above every number, whatever its sign.
impl Ordered for f64 {
    #[inline]
    fn is_below(self, other: Self) -> bool {
        self < other || other.is_nan() && !self.is_nan()
    }

    fn column(values: impl Iterator<Item = Option<Self>>, to: &DataType) -> Result<ArrayRef> {
        Output::column(values.collect(), to)
    }
}

impl Ordered for i128 {
    fn column(values: impl Iterator<Item = Option<Self>>, to: &DataType) -> Result<ArrayRef> {
        Ok(match to {
            DataType::Decimal128(..) => Arc::new(Decimal128Array::from_iter(values).with_data_type(to.clone())),
            _ => cast(&Int64Array::from_iter(values.map(|value| value.map(|value| value as i64))), to)?,
        })
    }
}

impl Ordered for Wide {
    fn column(values: impl Iterator<Item = Option<Self>>, to: &DataType) -> Result<ArrayRef> {
        numeric::digits_column(values.map(|value| Ok(value.map(Into::into))), to)
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Extreme<T, const IS_MAX: bool>(pub Option<T>);

impl<T: Ordered, const IS_MAX: bool> Summary for Extreme<T, IS_MAX> {
    type Value = T;

    fn of(value: T) -> Self {
        Self(Some(value))
    }

    #[inline]
    fn then(self, later: Self) -> Self {
        match (self.0, later.0) {
            // Of two that are equal, such as the zeros, PostgreSQL takes the later.
            (Some(first), Some(second)) => {
                let stays = if IS_MAX { second.is_below(first) } else { first.is_below(second) };
                Self(Some(if stays { first } else { second }))
            }
            (first, second) => Self(first.or(second)),
        }
    }

    fn results(summaries: &[Self], wanted: &Wanted) -> Result<ArrayRef> {
        T::column(summaries.iter().map(|extreme| extreme.0), &wanted.output)
    }
}

/// Integers or truth values that are joined by one of Rust's operators on bits.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Bits<const OPERATOR: char>(Option<i64>);

impl<const OPERATOR: char> Summary for Bits<OPERATOR> {
    type Value = i64;

    fn of(value: i64) -> Self {
        Self(Some(value))
    }

    #[inline]
    fn then(self, later: Self) -> Self {
        Self(self.0.into_iter().chain(later.0).reduce(|a, b| match OPERATOR {
            '&' => a & b,
            '|' => a | b,
            _ => a ^ b,
        }))
    }

    fn results(summaries: &[Self], wanted: &Wanted) -> Result<ArrayRef> {
        Ok(cast(&Int64Array::from_iter(summaries.iter().map(|bits| bits.0)), &wanted.output)?)
    }
}
