//! What the equalities of `ON` tell about one side, given a row of the other.

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::DataType;

use crate::error::Result;
use crate::kernels::keys::{KeyCodec, Keys};
use crate::operator::expression::Expression;
use crate::operator::runtime::Section;

/// Makes a key of each row.
#[derive(Debug)]
pub(in crate::operator) struct JoinKey {
    /// A value that its type cannot hold becomes NULL, as it equals nothing of that type.
    parts: Vec<(Expression, DataType)>,
    codec: KeyCodec,
}

/// The key of each row of a batch.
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

    fn columns(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.parts.iter().map(|(part, data_type)| Ok(cast(&part.evaluate(rows)?, data_type)?)).collect()
    }

    /// A section that has these rows, with their keys.
    pub fn section(&self, name: &str, rows: RecordBatch) -> Result<Section> {
        Ok(Section::new(name).with_keys(self.columns(&rows)?, vec![0; rows.num_rows()])?.with_rows(rows))
    }

    pub fn of(&self, rows: &RecordBatch) -> Result<JoinKeys> {
        let columns = self.columns(rows)?;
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
