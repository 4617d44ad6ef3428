//! The plan nodes that reprise adds to a distributed plan, and their serialisation.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::DataFusionError;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::{RecordBatchReceiverStreamBuilder, RecordBatchStreamAdapter};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion_distributed::DistributedTaskContext;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::plan::{Batches, ExprVisitor, Job, Plan, TaskExecutor, properties_of};
use crate::store::Batch;

/// The result of a call between this crate and DataFusion.
pub(super) type Reply<T> = datafusion::common::Result<T>;

/// Lays out the stages of a job, starts them, and returns its results.
pub(super) type Launch = Arc<dyn Fn(&Arc<Job>, &TaskContext) -> Result<Batches> + Send + Sync>;

/// What a [`StepExec`] does. The last two kinds run where the query was planned, so they are never serialised.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Step {
    /// Reads a share of one input, on the worker with this index.
    Read { reading: Arc<[u8]>, worker: usize },
    /// Runs the operator. The node's children are the readers of each input in turn, and `readers` says how many each
    /// input has.
    Work { work: Arc<[u8]>, readers: Vec<usize> },
    /// Merges the workers' results.
    #[serde(skip)]
    Gather(Arc<Job>),
    /// Stands for the whole job in the query's own plan. Its child is only there to be shown.
    #[serde(skip)]
    Spread(Arc<Job>, Launch),
}

/// The DataFusion plan node for a [`Step`].
pub(super) struct StepExec {
    step: Step,
    children: Vec<Plan>,
    properties: Arc<PlanProperties>,
}

impl StepExec {
    pub fn plan(step: Step, schema: SchemaRef, children: Vec<Plan>) -> Plan {
        let rising = if let Step::Spread(job, _) = &step { job.rising_column() } else { None };
        Arc::new(Self { step, children, properties: properties_of(schema, rising) })
    }

    /// Returns the worker that this node runs on, if it is a reading step.
    pub fn reader(&self) -> Option<usize> {
        if let Step::Read { worker, .. } = self.step { Some(worker) } else { None }
    }

    fn run(&self, context: &Arc<TaskContext>) -> Result<Batches> {
        let executor = context.session_config().get_extension::<TaskExecutor>();
        let executor = || executor.as_deref().cloned().ok_or_else(|| Error::internal("this is not a worker"));
        Ok(match &self.step {
            Step::Read { reading, .. } => stream::once(executor()?.read(reading.clone())).try_flatten().boxed(),
            Step::Work { work, readers } => {
                let mut children = self.children.iter().map(|child| start(child, 0, context));
                let inputs = readers.iter().map(|&count| children.by_ref().take(count).try_collect()).try_collect()?;
                let worker = DistributedTaskContext::from_ctx(context).task_index;
                stream::once(executor()?.work(work.clone(), worker, inputs)).try_flatten().boxed()
            }
            Step::Gather(job) => {
                let results = (0..job.workers.len()).map(|worker| start(&self.children[0], worker, context));
                job.gather(results.try_collect()?)
            }
            Step::Spread(job, launch) => launch(job, context)?,
        })
    }
}

/// Starts a child at once, although its rows may be read much later. A worker forgets a task that nobody has asked for
/// in ten minutes, by `TASK_CACHE_TTI` in `worker_service.rs` of `datafusion-distributed`.
fn start(child: &Plan, partition: usize, context: &Arc<TaskContext>) -> Result<Batches> {
    let mut rows = child.execute(partition, context.clone())?;
    let mut builder = RecordBatchReceiverStreamBuilder::new(child.schema(), 1);
    let sender = builder.tx();
    builder.spawn(async move {
        while let Some(batch) = rows.next().await
            && sender.send(batch).await.is_ok()
        {}
        Ok(())
    });
    Ok(builder.build().map_err(|error| from_wire(&error).unwrap_or_else(|| error.into())).boxed())
}

impl fmt::Debug for StepExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl DisplayAs for StepExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Step::Spread(job, _) = &self.step else { return f.write_str(self.name()) };
        write!(f, "{}: workers=[{}]", self.name(), job.describe_workers())
    }
}

impl ExecutionPlan for StepExec {
    fn name(&self) -> &str {
        if let Step::Spread(..) = self.step { "SpreadExec" } else { "StepExec" }
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.children.iter().collect()
    }

    fn apply_expressions(&self, _: ExprVisitor<'_>) -> Reply<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Reply<Plan> {
        let children = if let Step::Spread(..) = self.step { self.children.clone() } else { children };
        Ok(Self::plan(self.step.clone(), self.schema(), children))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Reply<SendableRecordBatchStream> {
        let send = if let Step::Gather(_) | Step::Spread(..) = self.step { Error::into } else { to_wire };
        // A panic is turned into an error, because `datafusion-distributed` would take it for the end of the rows.
        let rows = AssertUnwindSafe(self.run(&context).map_err(send)?).catch_unwind();
        let rows = rows.map(|batch| batch.unwrap_or_else(|_| Err(Error::internal("a task panicked"))));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows.map_err(send))))
    }
}

/// Marks a serialised [`Error`] inside the message of a DataFusion error. `datafusion-distributed` sends only
/// DataFusion's own errors, so ours travel inside one.
const ERROR_MARK: &str = "\u{1}reprise:";

/// Wraps an error so that it reaches the other machine with its code and hint.
pub(super) fn to_wire(error: Error) -> DataFusionError {
    DataFusionError::Execution(format!("{ERROR_MARK}{}", serde_json::to_string(&error).unwrap_or_default()))
}

/// Returns the error that [`to_wire`] has wrapped, if there is one.
pub(super) fn from_wire(error: &DataFusionError) -> Option<Error> {
    serde_json::Deserializer::from_str(error.to_string().split_once(ERROR_MARK)?.1).into_iter().next()?.ok()
}

/// Serialises a [`StepExec`] for a worker.
#[derive(Debug)]
pub(super) struct Codec;

impl PhysicalExtensionCodec for Codec {
    fn try_encode(&self, node: Plan, bytes: &mut Vec<u8>, _: &dyn PhysicalProtoConverterExtension) -> Reply<()> {
        let exec = node.downcast_ref::<StepExec>().ok_or_else(|| Error::internal("an unknown node"))?;
        let shape = Batch(RecordBatch::new_empty(node.schema()));
        Ok(postcard::to_io(&(&exec.step, shape), bytes).map(drop).map_err(Error::internal)?)
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        children: &[Plan],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Reply<Plan> {
        let (step, Batch(shape)) = postcard::from_bytes(bytes).map_err(Error::internal)?;
        Ok(StepExec::plan(step, shape.schema(), children.into()))
    }
}
