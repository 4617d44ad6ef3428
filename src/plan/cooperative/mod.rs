//! Makes every operator of a one-time plan share its thread, stop when it is cancelled, and count what it buffers.
//!
//! DataFusion yields only at the leaves of a plan, once in 128 batches. That leaves three gaps:
//!
//! - A join, an `unnest` or a recursive query makes any number of batches from one. So here the output of *every*
//!   node yields to the runtime after a time slice. A cancelled task is dropped at that point.
//! - A join can compare billions of pairs in one poll and emit none. So it is polled off the runtime's workers, and
//!   its filter checks for cancellation: see [`joins`].
//! - A window function buffers rows, and a join makes copies of wide rows, without telling the memory pool. A
//!   [`Backlog`] counts those.

mod adapter;
mod backlog;
mod joins;

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::execution::memory_pool::MemoryPool;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use futures::{StreamExt, stream};
use tokio_util::sync::CancellationToken;

use super::exec::Plan;
use crate::kernels::cancellation;
use crate::store::bytes_of;
use adapter::{adapt, in_slices, inspect, map_inputs, off_workers};
use backlog::Backlog;

const TIME_SLICE: Duration = Duration::from_millis(5);

/// The last rule of the physical optimizer. What it adds does not show in `EXPLAIN`.
#[derive(Debug)]
pub(super) struct Cooperative(pub Arc<dyn MemoryPool>);

impl PhysicalOptimizerRule for Cooperative {
    fn name(&self) -> &str {
        "cooperative"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let token = cancellation::current();
        let adapted = plan.transform_up(|node| {
            let is_window = node.is::<WindowAggExec>() || node.is::<BoundedWindowAggExec>();
            let node = if is_window { bounded_window(node, &self.0)? } else { joins::bounded(node, &self.0)? };
            Ok(Transformed::yes(yielding(node, token.clone())))
        });
        Ok(adapted?.data)
    }
}

/// The node is polled in the scope of `token`, on whichever task DataFusion runs it.
fn yielding(node: Plan, token: CancellationToken) -> Plan {
    adapt(node, move |mut batches| {
        let token = token.clone();
        let scoped = stream::poll_fn(move |task| cancellation::sync_scope(&token, || batches.poll_next_unpin(task)));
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
