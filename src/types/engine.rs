//! Converts a column from any of Arrow's representations to the one that kernels read.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray};
use arrow::datatypes::DataType;

use super::rows::arrow_cast;
use super::sql_type::engine_type;
use super::temporal::{self, Zone};
use crate::error::Result;

/// Converts values to their [`engine_type`].
pub(crate) fn in_engine_type(values: &ArrayRef) -> Result<ArrayRef> {
    match (values.data_type(), engine_type(values.data_type())) {
        (from, to) if *from == to => Ok(values.clone()),
        (DataType::Dictionary(_, plain), _) => in_engine_type(&arrow_cast(values, plain)?),
        (DataType::LargeList(element) | DataType::FixedSizeList(element, _), _) => {
            in_engine_type(&arrow_cast(values, &DataType::List(element.clone()))?)
        }
        (_, DataType::List(element)) => {
            let (_, offsets, elements, nulls) = values.as_list::<i32>().clone().into_parts();
            Ok(Arc::new(ListArray::try_new(element, offsets, in_engine_type(&elements)?, nulls)?))
        }
        (_, to) if to.is_temporal() => temporal::cast(values, &to, &Zone::default()),
        (_, to) => arrow_cast(values, &to),
    }
}
