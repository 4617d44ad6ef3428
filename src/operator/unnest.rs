//! `unnest` of live rows, by DataFusion's own operator.

use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::SchemaRef;
use datafusion::common::UnnestOptions;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::TaskContext;
use datafusion::logical_expr;
use datafusion::physical_plan::collect;
use datafusion::physical_plan::unnest::{ListUnnest, UnnestExec};

use super::runtime::{BLOCK_ROWS, Inbox, Operator, Output, Resources, Streaming, Transform, with_known};
use crate::error::Result;
use crate::store::bytes_of;

/// Emits a row for each element of its input's arrays.
pub(crate) struct Unnest {
    lists: Vec<ListUnnest>,
    structs: Vec<usize>,
    options: UnnestOptions,
    schema: SchemaRef,
    context: Arc<TaskContext>,
}

impl Unnest {
    pub fn boxed(plan: &logical_expr::Unnest, resources: &Resources) -> Box<dyn Operator> {
        let lists = plan.list_type_columns.iter();
        Streaming::boxed(Self {
            lists: lists.map(|(index, list)| ListUnnest { index_in_input_schema: *index, depth: list.depth }).collect(),
            structs: plan.struct_type_columns.clone(),
            options: plan.options.clone(),
            schema: with_known(plan.schema.fields()),
            context: resources.context.clone(),
        })
    }

    /// How many of the first rows of `batch` have at most `most` elements together. It is at least one.
    fn rows_within(&self, batch: &RecordBatch, most: usize) -> usize {
        let lists =
            Vec::from_iter(self.lists.iter().map(|list| (batch.column(list.index_in_input_schema), list.depth)));
        let totals = (0..batch.num_rows()).scan(0, |total, row| {
            *total += lists.iter().map(|(column, depth)| elements(column, row..row + 1, *depth)).fold(1, usize::max);
            Some(*total)
        });
        totals.take_while(|&total| total <= most).count().max(1)
    }

    fn apply(&self, batch: RecordBatch) -> Result<Vec<RecordBatch>> {
        let input = MemorySourceConfig::try_new_exec(&[vec![batch.clone()]], batch.schema(), None)?;
        let Self { lists, structs, options, schema, context } = self;
        let plan = UnnestExec::new(input, lists.clone(), structs.clone(), schema.clone(), options.clone())?;
        // Its input is in memory, so it never waits.
        Ok(futures::executor::block_on(tokio::task::unconstrained(collect(Arc::new(plan), context.clone())))?)
    }
}

/// How many elements these rows have, `depth` levels down.
fn elements(column: &dyn Array, rows: std::ops::Range<usize>, depth: usize) -> usize {
    let Some(lists) = column.as_list_opt::<i32>().filter(|_| depth > 0) else { return rows.len() };
    elements(lists.values(), lists.offsets()[rows.start] as usize..lists.offsets()[rows.end] as usize, depth - 1)
}

impl Transform for Unnest {
    const PURPOSE: (&str, &str) = ("unnest", "Make the arrays shorter");

    fn step(&mut self, inbox: &mut Inbox, output: &mut Output) -> Result<()> {
        let Some(batch) = inbox.peek() else { return Ok(()) };
        // Each element gets a copy of the row's other columns.
        let is_copied = |column: &usize| self.lists.iter().all(|list| list.index_in_input_schema != *column);
        let copied = bytes_of(&batch.project(&Vec::from_iter((0..batch.num_columns()).filter(is_copied)))?);
        let count = self.rows_within(batch, output.rows_that_fit(copied / batch.num_rows(), BLOCK_ROWS));
        let rows = inbox.take(count).map(|rows| self.apply(rows)).transpose()?;
        rows.into_iter().flatten().for_each(|batch| output.push(batch));
        Ok(())
    }
}
