//! Physical plans, and their output as one stream of batches.

use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch};
use arrow::compute::SortOptions;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::DataFusionError;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use crate::error::{Error, Result};
use crate::operator::batch_of;
use crate::store::bytes_of;

pub(crate) type Batches = BoxStream<'static, Result<RecordBatch>>;
/// A node of a physical plan, with the nodes below it.
pub(crate) type Plan = Arc<dyn ExecutionPlan>;
/// An expression of a physical plan.
pub(in crate::plan) type Expr = Arc<dyn PhysicalExpr>;

/// The function to which [`ExecutionPlan::apply_expressions`] shows each expression of a node.
pub(crate) type ExprVisitor<'a> = &'a mut dyn FnMut(&Expr) -> Result<TreeNodeRecursion, DataFusionError>;

/// Reads one partition after another, which for a union is branch by branch.
pub(in crate::plan) fn read_in_order(input: &Plan, context: &Arc<TaskContext>) -> Batches {
    let (input, context) = (input.clone(), context.clone());
    let partitions = stream::iter(0..input.output_partitioning().partition_count());
    let streams = partitions.map(move |partition| input.execute(partition, context.clone()));
    streams.try_flatten().map_err(Error::from).boxed()
}

/// Wraps `rows` as the stream that a node returns to DataFusion.
pub(in crate::plan) fn into_output(schema: SchemaRef, rows: Batches) -> SendableRecordBatchStream {
    Box::pin(RecordBatchStreamAdapter::new(schema, rows.map_err(Error::into)))
}

/// Reads batches until they have `max_rows` rows or `max_bytes` bytes, or until the input ends.
pub(crate) async fn read_up_to(input: &mut Batches, max_rows: usize, max_bytes: usize) -> Result<Vec<RecordBatch>> {
    let (mut batches, mut rows, mut bytes) = (Vec::new(), 0, 0);
    while rows < max_rows && bytes < max_bytes {
        let Some(batch) = input.try_next().await? else { break };
        (rows, bytes) = (rows + batch.num_rows(), bytes + bytes_of(&batch));
        batches.push(batch);
    }
    Ok(batches)
}

/// Adds a column that numbers the rows, starting at `next`. It is the last column of `schema`.
pub(in crate::plan) fn numbered(rows: Batches, schema: SchemaRef, mut next: i64) -> Batches {
    let with_numbers = move |batch: Result<RecordBatch>| {
        let (_, mut columns, count) = batch?.into_parts();
        columns.push(Arc::new(Int64Array::from_iter_values(next..next + count as i64)));
        next += count as i64;
        batch_of(&schema, columns, count)
    };
    rows.map(with_numbers).boxed()
}

/// Keeps only the leading columns that `schema` has, with its types.
pub(in crate::plan) fn narrowed(rows: Batches, schema: SchemaRef) -> Batches {
    rows.map(move |batch| batch.and_then(|rows| batch_of(&schema, rows.columns().to_vec(), rows.num_rows()))).boxed()
}

/// An order of batches, as DataFusion spells it.
pub(super) fn sort_keys(schema: &Schema, order: &[(usize, SortOptions)]) -> Vec<PhysicalSortExpr> {
    let key = |&(column, options): &(usize, _)| {
        PhysicalSortExpr::new(Arc::new(Column::new(schema.field(column).name(), column)), options)
    };
    order.iter().map(key).collect()
}
