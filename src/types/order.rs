//! The order of types whose values Arrow would compare wrongly.
//!
//! Arrow compares intervals field by field, and `JSONB` and `CHAR` as plain text. So wherever such a value is
//! compared, sorted, grouped or hashed, its *sort key* stands in for it.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Decimal128Type, Field, IntervalMonthDayNano, IntervalMonthDayNanoType};

use super::rows;
use super::sql_type::Type;
use crate::error::Result;
use crate::time::DAY;

const INTERVAL_KEY: DataType = DataType::Decimal128(38, 0);

/// The type of the sort keys of a column, or `None` if Arrow orders its values rightly.
pub(crate) fn key_type(field: &Field) -> Option<DataType> {
    match Type::of(field) {
        Type::Interval => Some(INTERVAL_KEY),
        Type::Char => Some(DataType::Utf8),
        _ => None,
    }
}

/// The length of an interval in nanoseconds. As in PostgreSQL, a month counts as 30 days.
pub(crate) fn interval_length(interval: IntervalMonthDayNano) -> i128 {
    (i128::from(interval.months) * 30 + i128::from(interval.days)) * i128::from(DAY) + i128::from(interval.nanoseconds)
}

/// Values that Arrow orders as PostgreSQL orders `values`, which have their engine type.
pub(crate) fn sort_keys(values: &ArrayRef, field: &Field) -> Result<ArrayRef> {
    match Type::of(field) {
        Type::Interval => {
            let lengths = values.as_primitive::<IntervalMonthDayNanoType>().unary::<_, Decimal128Type>(interval_length);
            Ok(Arc::new(lengths.with_data_type(INTERVAL_KEY)))
        }
        Type::Char => rows::map(values, &DataType::Utf8, |text: &str| Ok(text.trim_end_matches(' '))),
        _ => Ok(values.clone()),
    }
}
