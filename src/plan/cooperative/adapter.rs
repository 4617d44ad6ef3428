//! Changes how a node's batches are polled, without changing what the plan looks like.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tokio::task::block_in_place;

use crate::operator::slices_of;
use crate::plan::exec::{ExprVisitor, Plan};

type Output = BoxStream<'static, Result<RecordBatch>>;

/// Passes the output of each partition of `node` through `adaptation`, which must keep the rows and their order.
pub(super) fn adapt(node: Plan, adaptation: impl Fn(Output) -> Output + Send + Sync + 'static) -> Plan {
    Arc::new(Adapter { properties: node.properties().clone(), node, adaptation: Arc::new(adaptation) })
}

/// Lets `rebuilt` take the place of `original`, whose expressions it wraps. DataFusion cannot see through those wrappers
/// that a column is constant or sorted, but the nodes above were planned with that knowledge, so it is kept.
pub(in crate::plan) fn in_place_of(original: &dyn ExecutionPlan, rebuilt: Plan) -> Plan {
    Arc::new(Adapter { node: rebuilt, properties: original.properties().clone(), adaptation: Arc::new(|same| same) })
}

/// Shows each batch of `node` to `inspector`, which can fail the query.
pub(super) fn inspect(node: Plan, inspector: impl Fn(&RecordBatch) -> Result<()> + Send + Sync + 'static) -> Plan {
    let inspector = Arc::new(inspector);
    adapt(node, move |batches| {
        let inspector = inspector.clone();
        batches.map(move |batch| batch.and_then(|batch| inspector(&batch).map(|()| batch))).boxed()
    })
}

/// Cuts each batch of `node` into slices of at most `most_rows()`, which must not be zero.
pub(super) fn in_slices(node: Plan, most_rows: impl Fn() -> usize + Clone + Send + Sync + 'static) -> Plan {
    adapt(node, move |batches| {
        let most_rows = most_rows.clone();
        let cut = move |batch| Vec::from_iter(slices_of(&[batch], most_rows()).map(Ok));
        batches.map_ok(cut).map_ok(stream::iter).try_flatten().boxed()
    })
}

/// For a node of which one poll can take long. Meanwhile another thread takes over the worker's other tasks.
pub(super) fn off_workers(node: Plan) -> Plan {
    adapt(node, |mut batches| stream::poll_fn(move |task| block_in_place(|| batches.poll_next_unpin(task))).boxed())
}

/// Replaces each input of `node`. `change` is also given its index.
pub(super) fn map_inputs(node: Plan, change: impl Fn(usize, Plan) -> Plan) -> Result<Plan> {
    let inputs = node.children().into_iter().enumerate().map(|(index, input)| change(index, input.clone())).collect();
    replace_children_if_necessary(node, inputs)
}

/// A node that takes the place of `node`. It has the same name, inputs and metrics, and is downcast to it.
struct Adapter {
    node: Plan,
    properties: Arc<PlanProperties>,
    adaptation: Arc<dyn Fn(Output) -> Output + Send + Sync>,
}

impl Adapter {
    fn around(&self, node: Plan) -> Plan {
        Arc::new(Self { node, properties: self.properties.clone(), adaptation: self.adaptation.clone() })
    }
}

impl fmt::Debug for Adapter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.node.fmt(f)
    }
}

impl DisplayAs for Adapter {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.node.fmt_as(format, f)
    }
}

impl ExecutionPlan for Adapter {
    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let batches = (self.adaptation)(self.node.execute(partition, context)?);
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }

    fn name(&self) -> &str {
        self.node.name()
    }

    fn downcast_delegate(&self) -> Option<&dyn ExecutionPlan> {
        Some(&*self.node)
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.node.children()
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.node.metrics()
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        self.node.child_stats_requests(partition)
    }

    fn statistics_from_inputs(&self, inputs: &[Arc<Statistics>], args: &StatisticsArgs) -> Result<Arc<Statistics>> {
        self.node.statistics_from_inputs(inputs, args)
    }

    fn apply_expressions(&self, visit: ExprVisitor<'_>) -> Result<TreeNodeRecursion> {
        self.node.apply_expressions(visit)
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Plan>) -> Result<Plan> {
        Ok(self.around(replace_children_if_necessary(self.node.clone(), inputs)?))
    }

    fn reset_state(self: Arc<Self>) -> Result<Plan> {
        Ok(self.around(self.node.clone().reset_state()?))
    }

    fn with_new_state(&self, state: Arc<dyn Any + Send + Sync>) -> Option<Plan> {
        Some(self.around(self.node.with_new_state(state)?))
    }
}
