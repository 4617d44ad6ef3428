//! Converts computed values to the type of the column that they are stored in.

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field};

use crate::error::Result;
use crate::types::{CastKind, Zone, cast};

pub(crate) fn assign(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    assign_to(values, &Field::new("", to.clone(), true))
}

pub(crate) fn assign_to(values: &ArrayRef, column: &Field) -> Result<ArrayRef> {
    cast(values, &Field::new("", values.data_type().clone(), true), column, CastKind::Assignment, &Zone::default())
}
