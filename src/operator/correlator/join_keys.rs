//! What the equalities of `ON` tell about one side, given a match of the other.

use arrow::array::{Array, RecordBatch};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::DataType;

use crate::error::Result;
use crate::keys::{KeyCodec, Keys};
use crate::operator::expression::Expression;

/// Makes a key of each match.
#[derive(Debug)]
pub(super) struct JoinKey {
    /// A value that its type cannot hold becomes NULL, as it equals nothing of that type.
    parts: Vec<(Expression, DataType)>,
    codec: KeyCodec,
}

pub(super) struct JoinKeys {
    keys: Keys,
    nulls: Option<NullBuffer>,
}

impl JoinKey {
    pub fn new(parts: Vec<(Expression, DataType)>) -> Result<Self> {
        Ok(Self { codec: KeyCodec::new(parts.iter().map(|(_, data_type)| data_type.clone()))?, parts })
    }

    pub fn of(&self, matches: &RecordBatch) -> Result<JoinKeys> {
        let columns = self.parts.iter().map(|(part, data_type)| Ok(cast(&part.evaluate(matches)?, data_type)?));
        let columns: Vec<_> = columns.collect::<Result<_>>()?;
        let nulls = columns
            .iter()
            .fold(None, |nulls, column| NullBuffer::union(nulls.as_ref(), column.logical_nulls().as_ref()));
        Ok(JoinKeys { keys: self.codec.encode(&columns)?, nulls })
    }
}

impl JoinKeys {
    /// `None` if the key has a NULL, and so equals no other.
    #[inline]
    pub fn get(&self, row: usize) -> Option<&[u8]> {
        self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then(|| self.keys.get(row))
    }
}
