//! Filters and projections, which keep no state.

use arrow::array::RecordBatch;
use arrow::compute::filter_record_batch;
use arrow::datatypes::SchemaRef;

use super::expression::{Expression, batch_of};
use super::row_errors::{RowErrors, pick};
use crate::error::Result;

#[derive(Clone, Debug)]
pub(crate) enum Step {
    Filter(Expression),
    /// If the schema has one column more than there are expressions, that is the input's last.
    Project(Vec<Expression>, SchemaRef),
    /// What the next operator will compute of each row. That one keeps state, so it could not leave out a row that
    /// fails half-way. They are evaluated here only while such rows are left out.
    Try(Vec<Expression>),
    /// Likewise, for an operator that makes rows wait. They are always evaluated, so that a bad row stops the query here,
    /// where a change of its `on_error` can still leave it out.
    Check(Vec<Expression>),
}

/// Steps that follow one another. A row that fails in one of them can be left out of all.
#[derive(Clone, Debug, Default)]
pub(crate) struct Steps {
    pub steps: Vec<Step>,
    pub errors: RowErrors,
}

impl Steps {
    /// Leaves out batches that come to have no rows.
    pub fn apply(&self, batches: Vec<RecordBatch>) -> Result<Vec<RecordBatch>> {
        self.apply_describing(&batches, |index, rows| pick(&batches[index], rows))
    }

    /// `describe` returns what is to be recorded of some rows of the batch that has this index.
    pub(super) fn apply_describing(
        &self,
        batches: &[RecordBatch],
        describe: impl Fn(usize, &[usize]) -> Result<RecordBatch>,
    ) -> Result<Vec<RecordBatch>> {
        let mut output = Vec::new();
        for (index, batch) in batches.iter().enumerate() {
            let (results, failures) = self.errors.split(batch, |rows| {
                self.steps.iter().try_fold(rows.clone(), |rows, step| match rows.num_rows() {
                    0 => Ok(rows),
                    _ => self.take_step(step, rows),
                })
            })?;
            self.errors.record(failures, |rows| describe(index, rows))?;
            output.extend(results.into_iter().filter(|rows| rows.num_rows() > 0));
        }
        Ok(output)
    }

    fn take_step(&self, step: &Step, batch: RecordBatch) -> Result<RecordBatch> {
        let evaluate = |all: &[Expression]| all.iter().map(|it| it.evaluate(&batch)).collect::<Result<Vec<_>>>();
        match step {
            Step::Filter(condition) => Ok(filter_record_batch(&batch, &condition.test(&batch)?)?),
            Step::Project(expressions, schema) => {
                let columns = evaluate(expressions)?.into_iter().chain(batch.columns().last().cloned());
                batch_of(schema, columns, batch.num_rows())
            }
            Step::Try(_) if !self.errors.is_tolerant() => Ok(batch),
            Step::Try(expressions) | Step::Check(expressions) => evaluate(expressions).map(|_| batch.clone()),
        }
    }
}
