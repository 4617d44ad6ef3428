//! Filters, projections and subqueries of tables, which keep no state.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Int64Type, Schema, SchemaRef};
use itertools::Itertools;

use super::expression::{Expression, batch_of};
use super::runtime::{
    Handoff, Inbox, Operator, Output, Resources, RowErrors, SourceView, Streaming, Transform, known, known_at,
    own_columns, too_large, with_known,
};
use crate::error::{Error, Result};
use crate::store::Key;

/// So many rows are evaluated at once, or fewer if a step makes arrays, whose size nothing tells beforehand.
const SLICE_ROWS: usize = 65_536;
const ARRAY_SLICE_ROWS: usize = 1_024;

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
    pub fn apply(&self, batches: &[RecordBatch]) -> Result<Vec<RecordBatch>> {
        let results = batches.iter().map(|batch| self.errors.sift(batch, |rows| self.take_steps(rows)));
        results.flatten_ok().filter_ok(|rows| rows.num_rows() > 0).collect()
    }

    fn take_steps(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        self.steps.iter().try_fold(batch.clone(), |rows, step| self.take_step(step, rows))
    }

    fn take_step(&self, step: &Step, batch: RecordBatch) -> Result<RecordBatch> {
        let evaluate = |all: &[Expression]| all.iter().map(|it| it.evaluate(&batch)).collect::<Result<Vec<_>>>();
        match step {
            _ if batch.num_rows() == 0 => Ok(batch),
            Step::Filter(condition) => Ok(filter_record_batch(&batch, &condition.test(&batch)?)?),
            Step::Project(expressions, schema) => {
                let columns = evaluate(expressions)?.into_iter().chain(batch.columns().last().cloned());
                batch_of(schema, columns, batch.num_rows())
            }
            Step::Try(_) if !self.errors.is_tolerant() => Ok(batch),
            Step::Try(expressions) | Step::Check(expressions) => evaluate(expressions).map(|_| batch.clone()),
        }
    }

    fn slice_rows(&self) -> usize {
        let mut outputs = self.steps.iter().flat_map(|step| match step {
            Step::Project(expressions, schema) => expressions.iter().zip(schema.fields()).collect(),
            _ => Vec::new(),
        });
        let makes_arrays = outputs.any(|(expression, field)| field.data_type().is_nested() && !expression.is_column());
        if makes_arrays { ARRAY_SLICE_ROWS } else { SLICE_ROWS }
    }
}

/// [`Steps`] as an operator of a dataflow.
pub(crate) struct Calc {
    steps: Steps,
    /// Present in a leaf, whose input starts with a column of positions. By those it finds the whole of a row that has
    /// failed, with the columns that the query does not read.
    source: Option<Handoff<SourceView>>,
    /// While this is set, it drops its input without evaluating it.
    is_muted: Arc<AtomicBool>,
    /// It is lowered for the rest of a piece, if the values of a slice are too large together.
    slice_rows: usize,
}

impl Calc {
    pub fn boxed(steps: Steps, source: Option<Handoff<SourceView>>, is_muted: Arc<AtomicBool>) -> Box<dyn Operator> {
        Streaming::boxed(Self { slice_rows: steps.slice_rows(), steps, source, is_muted })
    }

    fn apply(&self, batch: &RecordBatch) -> Result<Vec<RecordBatch>> {
        let Some(source) = &self.source else { return self.steps.apply(std::slice::from_ref(batch)) };
        let (positions, times) = (batch.column(0).as_primitive::<Int64Type>().values(), known(batch));
        let (steps, own) = (&self.steps, batch.project(&(1..batch.num_columns()).collect_vec())?);
        let (results, failures) = steps.errors.split(&own, |rows| steps.take_steps(rows))?;
        let key = |&row: &usize| Key { time: times[row], position: positions[row] };
        let whole = |rows: &[usize]| SourceView::in_slot(source)?.history.rows_at(&rows.iter().map(key).collect_vec());
        steps.errors.record(failures, whole).map(|()| results)
    }
}

impl Transform for Calc {
    const PURPOSE: (&str, &str) = ("reading its input", "Run fewer queries at once");

    fn step(&mut self, inbox: &mut Inbox, output: &mut Output) -> Result<()> {
        let Some(batch) = inbox.peek() else { return Ok(()) };
        let rows = batch.slice(0, self.slice_rows.min(batch.num_rows()));
        match if self.is_muted.load(Ordering::Relaxed) { Ok(Vec::new()) } else { self.apply(&rows) } {
            Err(error) if too_large(&error) && rows.num_rows() > 1 => self.slice_rows = rows.num_rows() / 2,
            results => {
                results?.into_iter().for_each(|batch| output.push(batch));
                inbox.take(rows.num_rows());
                self.slice_rows = if inbox.is_empty() { self.steps.slice_rows() } else { self.slice_rows };
            }
        }
        Ok(())
    }
}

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
