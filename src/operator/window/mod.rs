//! Time windows. One operator gives each row its `window_start` and `window_end`, and [`Groups`] aggregates by them.

mod fixed;
mod folds;
mod groups;
mod sessions;

use std::sync::Arc;

use arrow::array::{ArrayRef, TimestampNanosecondArray};
use arrow::datatypes::SchemaRef;

use crate::error::{Code, Error};
use crate::types::time::{END, Time};
pub(crate) use fixed::{FixedWindows, Grid};
pub(crate) use groups::{GroupSpec, Groups};
pub(crate) use sessions::Sessions;

/// The two columns that come last in `schema`, before the time at which a row is known. A row with no time has NULLs.
fn bounds(schema: &SchemaRef, starts: Vec<Time>, ends: Vec<Time>) -> [ArrayRef; 2] {
    let data_type = schema.field(schema.fields().len() - 2).data_type();
    // Such rows come last.
    let nulls = (ends.last() == Some(&END)).then(|| ends.iter().map(|&end| end != END).collect());
    [starts, ends].map(|times| {
        Arc::new(TimestampNanosecondArray::new(times.into(), nulls.clone()).with_data_type(data_type.clone())) as _
    })
}

fn out_of_range() -> Error {
    Code::OutOfRange.error("a window must lie between the years 1678 and 2261")
}
