//! Filters and projections, which keep no state.

use arrow::array::RecordBatch;
use arrow::compute::filter_record_batch;
use arrow::datatypes::SchemaRef;

use super::expression::{Expression, batch_of};
use crate::error::Result;

#[derive(Clone, Debug)]
pub(crate) enum Step {
    Filter(Expression),
    /// If the schema has one column more than there are expressions, that is the input's last.
    Project(Vec<Expression>, SchemaRef),
}

#[derive(Clone, Debug)]
pub(crate) struct Steps(pub Vec<Step>);

impl Steps {
    /// Leaves out batches that come to have no rows.
    pub fn apply(&self, mut batches: Vec<RecordBatch>) -> Result<Vec<RecordBatch>> {
        batches.retain(|batch| batch.num_rows() > 0);
        for step in &self.0 {
            batches = batches.iter().map(|batch| step.apply(batch)).collect::<Result<_>>()?;
            batches.retain(|batch| batch.num_rows() > 0);
        }
        Ok(batches)
    }
}

impl Step {
    fn apply(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        match self {
            Self::Filter(condition) => Ok(filter_record_batch(batch, &condition.test(batch)?)?),
            Self::Project(expressions, schema) => {
                let columns: Vec<_> =
                    expressions.iter().map(|expression| expression.evaluate(batch)).collect::<Result<_>>()?;
                batch_of(schema, columns.into_iter().chain(batch.columns().last().cloned()), batch.num_rows())
            }
        }
    }
}
