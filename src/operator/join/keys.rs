//! What the equalities of `ON` tell about one side, given a row of the other.

use arrow::array::{Array, RecordBatch};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::DataType;

use crate::error::Result;
use crate::kernels::keys::{KeyCodec, Keys};
use crate::operator::expression::Expression;

/// Makes a key of each row.
#[derive(Debug)]
pub(in crate::operator) struct JoinKey {
    /// A value that its type cannot hold becomes NULL, as it equals nothing of that type.
    parts: Vec<(Expression, DataType)>,
    codec: KeyCodec,
}

pub(in crate::operator) struct JoinKeys {
    keys: Keys,
    nulls: Option<NullBuffer>,
}

impl JoinKey {
    pub fn new(parts: Vec<(Expression, DataType)>) -> Result<Self> {
        Ok(Self { codec: KeyCodec::new(parts.iter().map(|(_, data_type)| data_type.clone()))?, parts })
    }

    pub fn types(&self) -> impl Iterator<Item = DataType> {
        self.parts.iter().map(|(_, data_type)| data_type.clone())
    }

    pub fn of(&self, rows: &RecordBatch) -> Result<JoinKeys> {
        let columns = self.parts.iter().map(|(part, data_type)| Ok(cast(&part.evaluate(rows)?, data_type)?));
        let columns: Vec<_> = columns.collect::<Result<_>>()?;
        let nulls = columns
            .iter()
            .fold(None, |nulls, column| NullBuffer::union(nulls.as_ref(), column.logical_nulls().as_ref()));
        Ok(JoinKeys { keys: self.codec.encode(&columns)?, nulls })
    }
}

impl JoinKeys {
    /// Those that have a NULL differ from all that have none.
    pub fn with_nulls(&self) -> &Keys {
        &self.keys
    }

    /// `None` if the key has a NULL, and so equals no other.
    #[inline]
    pub fn get(&self, row: usize) -> Option<&[u8]> {
        self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then(|| self.keys.get(row))
    }
}
