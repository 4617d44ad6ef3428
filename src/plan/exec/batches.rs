//! The output of a physical plan, as one stream of batches.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::SortOptions;
use arrow::datatypes::Schema;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use crate::error::{Error, Result};

pub(crate) type Batches = BoxStream<'static, Result<RecordBatch>>;

/// One partition after another, which for a union is branch by branch.
pub(in crate::plan) fn read_in_order(input: &Arc<dyn ExecutionPlan>, context: &Arc<TaskContext>) -> Batches {
    let (input, context) = (input.clone(), context.clone());
    let partitions = stream::iter(0..input.output_partitioning().partition_count());
    partitions
        .map(move |partition| input.execute(partition, context.clone()))
        .try_flatten()
        .map_err(Error::from)
        .boxed()
}

/// An order of batches, as DataFusion spells it.
pub(super) fn sort_keys(schema: &Schema, order: &[(usize, SortOptions)]) -> Vec<PhysicalSortExpr> {
    let key = |&(column, options): &(usize, _)| {
        PhysicalSortExpr::new(Arc::new(Column::new(schema.field(column).name(), column)), options)
    };
    order.iter().map(key).collect()
}
