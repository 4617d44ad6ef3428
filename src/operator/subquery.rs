//! A subquery of tables in a continuous query, as a column that each row gets when it passes.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{Schema, SchemaRef};
use parking_lot::Mutex;

use super::Resources;
use super::dataflow::Delta;
use super::row_errors::RowErrors;
use super::stage::{Operator, Purpose, Stage, exactly, known, known_at, own_columns, with_known};
use crate::error::{Error, Result};

/// Returns the value of a subquery for each of some rows, with one version of its tables.
pub(crate) type Evaluator = Box<dyn Fn(&RecordBatch) -> Result<ArrayRef> + Send>;

/// Where the operator is handed its evaluator: before its first step, and whenever a table has changed.
pub(crate) type EvaluatorCell = Arc<Mutex<Option<Evaluator>>>;

pub(crate) struct Subquery {
    cell: EvaluatorCell,
    schema: SchemaRef,
    errors: RowErrors,
}

impl Subquery {
    pub fn stage(cell: EvaluatorCell, output: &Schema, resources: &Resources) -> Stage {
        let subquery = Self { cell, schema: with_known(output.fields()), errors: resources.errors.clone() };
        Stage::new(subquery, Purpose("a subquery", "Make its tables smaller"), resources)
    }
}

impl Operator for Subquery {
    fn push(&mut self, inputs: Vec<Delta>) -> Result<Delta> {
        let ([input], cell, mut rows) = (exactly(inputs)?, self.cell.lock(), Vec::new());
        let evaluate = cell.as_ref().ok_or_else(|| Error::internal("a subquery was given no tables"))?;
        for batch in input.rows.iter().filter(|batch| batch.num_rows() > 0) {
            rows.append(&mut self.errors.sift(batch, |batch| {
                known_at(&self.schema, own_columns(batch).chain([evaluate(batch)?]), known(batch).to_vec())
            })?);
        }
        Ok(Delta { rows, ..input })
    }
}
