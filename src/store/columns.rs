//! The columns of a stream or a table.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema, SchemaRef};

use super::format::{Batch, record, stored_struct};
use crate::error::Result;

/// The columns that a user declared, without the hidden `_position`.
#[derive(Clone, Debug)]
pub(crate) struct Columns {
    schema: SchemaRef,
    /// The SQL of each default, by column name.
    pub defaults: BTreeMap<String, String>,
    /// One row, with what the rows from before a column was added read in it, unless that is NULL.
    pub older_values: Option<Batch>,
}

stored_struct!(Columns { schema, defaults, older_values });

impl Columns {
    pub fn new(fields: Vec<Field>, defaults: BTreeMap<String, String>) -> Self {
        Self { schema: Arc::new(Schema::new(fields)), defaults, older_values: None }
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    pub(super) fn followed_by(&self, more: &Self) -> Result<Self> {
        let fields = self.schema().fields().iter().chain(more.schema().fields()).map(|field| Field::clone(field));
        let mut all =
            Self::new(fields.collect(), self.defaults.clone().into_iter().chain(more.defaults.clone()).collect());
        let values = self.older_values.iter().chain(&more.older_values);
        let values = Vec::from_iter(values.flat_map(|Batch(row)| {
            row.schema_ref().fields().iter().map(|field| field.name()).zip(row.columns().iter().cloned())
        }));
        all.older_values = (!values.is_empty()).then(|| RecordBatch::try_from_iter(values).map(Batch)).transpose()?;
        Ok(all)
    }
}
