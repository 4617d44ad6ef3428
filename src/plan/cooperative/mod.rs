//! Makes every operator of a one-time plan share its thread, stop when it is cancelled, and count what it buffers.
//!
//! DataFusion yields only at the leaves of a plan, once in 128 batches. That leaves four gaps:
//!
//! - A join, an `unnest` or a recursive query makes any number of batches from one. So here the output of *every*
//!   node yields to the runtime after a time slice. A cancelled task is dropped at that point.
//! - A join can compare billions of pairs in one poll and emit none. So it is polled off the runtime's workers, and
//!   its filter checks for cancellation: see [`joins`].
//! - A window function buffers rows, and a join makes copies of wide rows, without telling the memory pool. A
//!   [`Backlog`] counts those.
//! - A projection or an aggregate computes all its columns at once. Their sizes are added up as they are made.

mod adapter;
mod backlog;
mod joins;
mod watched;

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::execution::memory_pool::MemoryPool;
use datafusion::physical_expr::aggregate::AggregatePhysicalExpressions;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateInputMode};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use futures::{StreamExt, stream};
use tokio_util::sync::CancellationToken;

use super::exec::{Expr, Plan};
use crate::kernels::cancellation;
use crate::store::bytes_of;
use crate::types::size::{COLUMNS_AT_LIMIT, count_column, one_batch};
pub(super) use adapter::in_place_of;
use adapter::{adapt, in_slices, inspect, map_inputs, off_workers};
use backlog::Backlog;
use watched::watched;

const TIME_SLICE: Duration = Duration::from_millis(5);

/// The last rule of the physical optimizer. What it adds does not show in `EXPLAIN`.
pub(super) fn cooperative(plan: Plan, pool: &Arc<dyn MemoryPool>) -> Result<Transformed<Plan>> {
    let token = cancellation::current();
    plan.transform_up(|node| {
        let is_window = node.is::<WindowAggExec>() || node.is::<BoundedWindowAggExec>();
        let node = if is_window { bounded_window(node, pool)? } else { joins::bounded(node, pool)? };
        Ok(Transformed::yes(yielding(with_counted_columns(node)?, token.clone())))
    })
}

/// The node is polled in the scope of `token`, and with its computed columns counted, on whichever task DataFusion runs it.
fn yielding(node: Plan, token: CancellationToken) -> Plan {
    adapt(node, move |mut batches| {
        let token = token.clone();
        let scoped = stream::poll_fn(move |task| {
            cancellation::sync_scope(&token, || one_batch(|| batches.poll_next_unpin(task)))
        });
        let sliced = stream::unfold((scoped, Instant::now()), |(mut batches, mut resumed)| async move {
            if resumed.elapsed() > TIME_SLICE {
                tokio::task::yield_now().await;
                resumed = Instant::now();
            }
            Some((batches.next().await?, (batches, resumed)))
        });
        sliced.fuse().boxed()
    })
}

/// A window emits one row for each that it takes, so it holds those that it has taken and not yet emitted.
fn bounded_window(window: Plan, pool: &Arc<dyn MemoryPool>) -> Result<Plan> {
    let backlog = Backlog::new("window function", pool);
    let taken = backlog.clone();
    // The window has the batches, their concatenation, and a result for each row.
    let count = move |batch: &RecordBatch| taken.add(batch.num_rows(), 2 * bytes_of(batch) + 32 * batch.num_rows());
    let window = map_inputs(window, |_, input| inspect(input, count.clone()))?;
    Ok(backlog.drained_by(in_slices(off_workers(window), || 8_192)))
}

/// Counts each column of any size that `node` computes. A kernel counts its own result, but `CASE` and constants have none.
fn with_counted_columns(node: Plan) -> Result<Plan> {
    let Some(schema) = node.children().first().map(|input| input.schema()) else { return Ok(node) };
    let counted = |expr: Expr| match expr.return_field(&schema) {
        Ok(field) if joins::has_any_size(&field) && !expr.is::<Column>() => watched(expr, |it| Ok(count_column(it)?)),
        _ => expr,
    };
    if let Some(projection) = node.downcast_ref::<ProjectionExec>().filter(|it| it.expr().len() > COLUMNS_AT_LIMIT) {
        return map_columns(projection, |expr| Ok(counted(expr)));
    }
    let aggregate = node.downcast_ref::<AggregateExec>().filter(|it| it.aggr_expr().len() > COLUMNS_AT_LIMIT);
    let Some(aggregate) = aggregate.filter(|it| it.mode().input_mode() == AggregateInputMode::Raw) else {
        return Ok(node);
    };
    let calls = aggregate.aggr_expr().iter().map(|call| {
        let AggregatePhysicalExpressions { args, order_by_exprs } = call.all_expressions();
        let args = args.into_iter().map(counted).collect();
        call.with_new_expressions(args, order_by_exprs).map_or(call.clone(), Arc::new)
    });
    Ok(Arc::new(aggregate.with_new_aggr_exprs(Vec::from_iter(calls))))
}

/// Replaces the expression of each column, and keeps the schema.
pub(super) fn map_columns(node: &ProjectionExec, change: impl Fn(Expr) -> Result<Expr>) -> Result<Plan> {
    let columns = node.expr().iter().map(|it| Ok((change(it.expr.clone())?, it.alias.clone())));
    let columns = columns.collect::<Result<Vec<_>>>()?;
    let rebuilt = ProjectionExec::try_new_with_schema_metadata(columns, node.input().clone(), &node.schema())?;
    Ok(in_place_of(node, Arc::new(rebuilt)))
}
