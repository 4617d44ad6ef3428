//! Time windows. One operator gives each row its `window_start` and `window_end`, and another aggregates by them.

mod accumulators;
mod fixed;
mod groups;
mod sessions;

use std::sync::Arc;

use arrow::array::{ArrayRef, TimestampNanosecondArray};
use arrow::datatypes::DataType;

use crate::error::{Code, Error};
use crate::types::time::{END, Time};
pub(crate) use fixed::Grid;
pub(crate) use groups::GroupSpec;
pub(crate) use sessions::SessionSpec;

/// The columns `window_start` and `window_end`. A row with no time has NULLs.
fn bounds(data_type: &DataType, starts: Vec<Time>, ends: Vec<Time>) -> [ArrayRef; 2] {
    // Such rows come last.
    let nulls = (ends.last() == Some(&END)).then(|| ends.iter().map(|&end| end != END).collect());
    [starts, ends].map(|times| {
        Arc::new(TimestampNanosecondArray::new(times.into(), nulls.clone()).with_data_type(data_type.clone())) as _
    })
}

fn out_of_range() -> Error {
    Code::OutOfRange.error("a window must lie between the years 1678 and 2261")
}
