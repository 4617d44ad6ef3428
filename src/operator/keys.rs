//! Turns the columns of a key into bytes that are equal when SQL says that the keys are.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Float32Type, Float64Type};
use arrow::row::{RowConverter, Rows, SortField};
use smallvec::SmallVec;

use crate::error::Result;

/// Short keys, which are most, need no allocation.
pub(super) type Key = SmallVec<[u8; 16]>;

#[derive(Debug)]
pub(super) struct KeyCodec {
    /// `None` if the key has no columns.
    format: Option<RowConverter>,
}

pub(super) struct Keys(Option<Rows>);

impl Keys {
    /// Quicker than one [`Self::get`] for each.
    pub fn all(&self, rows: usize) -> Vec<&[u8]> {
        self.0.as_ref().map_or_else(|| vec![&[][..]; rows], |keys| keys.iter().map(|key| key.data()).collect())
    }

    #[inline]
    pub fn get(&self, row: usize) -> &[u8] {
        self.0.as_ref().map_or(&[], |rows| rows.row(row).data())
    }
}

impl KeyCodec {
    pub fn new(types: impl Iterator<Item = DataType>) -> Result<Self> {
        let fields: Vec<_> = types.map(SortField::new).collect();
        Ok(Self { format: (!fields.is_empty()).then(|| RowConverter::new(fields)).transpose()? })
    }

    pub fn encode<'a>(&self, columns: impl IntoIterator<Item = &'a ArrayRef>) -> Result<Keys> {
        let columns: Vec<_> = columns.into_iter().map(with_one_zero).collect();
        Ok(Keys(self.format.as_ref().map(|format| format.convert_columns(&columns)).transpose()?))
    }

    pub fn decode<'a>(&self, keys: impl Iterator<Item = &'a Key>) -> Result<Vec<ArrayRef>> {
        let Some(format) = &self.format else { return Ok(Vec::new()) };
        let parser = format.parser();
        Ok(format.convert_rows(keys.map(|key| parser.parse(key)))?)
    }
}

/// Adding zero turns -0.0 into 0.0.
pub(super) fn with_one_zero(column: &ArrayRef) -> ArrayRef {
    match column.data_type() {
        DataType::Float32 => {
            Arc::new(column.as_primitive::<Float32Type>().unary::<_, Float32Type>(|value| value + 0.0))
        }
        DataType::Float64 => {
            Arc::new(column.as_primitive::<Float64Type>().unary::<_, Float64Type>(|value| value + 0.0))
        }
        _ => column.clone(),
    }
}

/// `a == b`, but with no call for the lengths that most keys have.
#[inline]
pub(super) fn is_same(a: &[u8], b: &[u8]) -> bool {
    match a.len() {
        8..=16 => {
            a.len() == b.len() && a.first_chunk::<8>() == b.first_chunk() && a.last_chunk::<8>() == b.last_chunk()
        }
        _ => a == b,
    }
}
