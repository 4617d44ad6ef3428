//! A subquery of tables in a continuous query, as a column that each row gets when it passes.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{Schema, SchemaRef};

use super::runtime::{
    Handoff, Inbox, Operator, Output, Resources, RowErrors, Streaming, Transform, known, known_at, own_columns,
    with_known,
};
use crate::error::{Error, Result};

/// Returns the value of a subquery for each of some rows, with one version of its tables.
pub(crate) type Evaluator = Box<dyn Fn(&RecordBatch) -> Result<ArrayRef> + Send>;

/// Adds the value of a subquery to each row. Its driver hands it an evaluator before the first push, and again whenever
/// a table has changed.
pub(crate) struct Subquery {
    evaluator: Handoff<Evaluator>,
    schema: SchemaRef,
    errors: RowErrors,
}

impl Subquery {
    pub fn boxed(evaluator: Handoff<Evaluator>, output: &Schema, resources: &Resources) -> Box<dyn Operator> {
        Streaming::boxed(Self { evaluator, schema: with_known(output.fields()), errors: resources.errors.clone() })
    }
}

impl Transform for Subquery {
    const PURPOSE: (&str, &str) = ("a subquery", "Make its tables smaller");

    fn step(&mut self, inbox: &mut Inbox, output: &mut Output) -> Result<()> {
        let (Some(batch), evaluator) = (inbox.take(usize::MAX), self.evaluator.lock()) else { return Ok(()) };
        let evaluate = evaluator.as_ref().ok_or_else(|| Error::internal("a subquery was given no tables"))?;
        let parts = self.errors.sift(&batch, |rows| {
            known_at(&self.schema, own_columns(rows).chain([evaluate(rows)?]), known(rows).to_vec())
        });
        parts?.into_iter().for_each(|rows| output.push(rows));
        Ok(())
    }
}
