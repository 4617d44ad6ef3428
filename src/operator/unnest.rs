//! `unnest` of live rows, by DataFusion's own operator.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::UnnestOptions;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::TaskContext;
use datafusion::logical_expr;
use datafusion::physical_plan::collect;
use datafusion::physical_plan::unnest::{ListUnnest, UnnestExec};

use super::stage::{Operator, Purpose, exactly, with_known};
use super::{Delta, Resources, Stage};
use crate::error::Result;

pub(crate) struct Unnest {
    lists: Vec<ListUnnest>,
    structs: Vec<usize>,
    options: UnnestOptions,
    schema: SchemaRef,
    context: Arc<TaskContext>,
}

impl Unnest {
    pub fn stage(plan: &logical_expr::Unnest, resources: &Resources) -> Stage {
        let lists = plan.list_type_columns.iter();
        let unnest = Self {
            lists: lists.map(|(index, list)| ListUnnest { index_in_input_schema: *index, depth: list.depth }).collect(),
            structs: plan.struct_type_columns.clone(),
            options: plan.options.clone(),
            schema: with_known(plan.schema.fields()),
            context: resources.context.clone(),
        };
        Stage::new(unnest, Purpose("unnest", "Make the arrays shorter"), resources)
    }

    fn apply(&self, batch: RecordBatch) -> Result<Vec<RecordBatch>> {
        let input = MemorySourceConfig::try_new_exec(&[vec![batch.clone()]], batch.schema(), None)?;
        let Self { lists, structs, options, schema, context } = self;
        let plan = UnnestExec::new(input, lists.clone(), structs.clone(), schema.clone(), options.clone())?;
        // Its input is in memory, so it never waits.
        Ok(futures::executor::block_on(tokio::task::unconstrained(collect(Arc::new(plan), context.clone())))?)
    }
}

impl Operator for Unnest {
    fn push(&mut self, inputs: Vec<Delta>) -> Result<Delta> {
        let [input] = exactly(inputs)?;
        let rows = input.rows.into_iter().map(|batch| self.apply(batch)).collect::<Result<Vec<_>>>()?;
        Ok(Delta { rows: rows.concat(), ..input })
    }
}
