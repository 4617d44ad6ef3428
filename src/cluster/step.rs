//! The nodes of a distributed plan that are not the engine's own, and how they are sent.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::stream::{RecordBatchReceiverStreamBuilder, RecordBatchStreamAdapter};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion_distributed::DistributedTaskContext;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::link::{from_wire, to_wire};
use crate::error::{Error, Result};
use crate::plan::{Batches, Job, TaskExecutor, properties_of};
use crate::store::Batch;

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Step {
    Read {
        reading: Arc<[u8]>,
        worker: usize,
    },
    /// Its children are the readers of each input in turn, and `readers` says how many each has.
    Work {
        work: Arc<[u8]>,
        readers: Vec<usize>,
    },
    /// It stays where the query was planned.
    #[serde(skip)]
    Gather {
        job: Arc<Job>,
        addresses: Vec<String>,
    },
}

pub(super) struct StepExec {
    step: Step,
    children: Vec<Plan>,
    properties: Arc<PlanProperties>,
}

impl StepExec {
    pub fn plan(step: Step, schema: SchemaRef, children: Vec<Plan>) -> Plan {
        Arc::new(Self { step, children, properties: properties_of(schema, None) })
    }

    /// The worker that it is for, if it reads.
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
            Step::Gather { job, addresses } => {
                let results = (0..addresses.len()).map(|worker| start(&self.children[0], worker, context));
                job.gather(addresses.iter().cloned().zip(results.collect::<Result<Vec<_>>>()?).collect())
            }
        })
    }
}

/// At once, though it may be read much later. A worker forgets a task that nobody has asked for in ten minutes, by
/// `TASK_CACHE_TTI` in the engine's `worker_service.rs`.
fn start(child: &Plan, partition: usize, context: &Arc<TaskContext>) -> Result<Batches> {
    let (mut rows, mut builder) =
        (child.execute(partition, context.clone())?, RecordBatchReceiverStreamBuilder::new(child.schema(), 1));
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
        f.write_str(self.name())
    }
}

impl ExecutionPlan for StepExec {
    fn name(&self) -> &str {
        "StepExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.children.iter().collect()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> datafusion::common::Result<TreeNodeRecursion>,
    ) -> datafusion::common::Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> datafusion::common::Result<Plan> {
        Ok(Self::plan(self.step.clone(), self.schema(), children))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> datafusion::common::Result<SendableRecordBatchStream> {
        // The engine's `spawn_select_all` would take a panic for the end of the rows.
        let rows = AssertUnwindSafe(self.run(&context).map_err(to_wire)?).catch_unwind();
        let rows = rows.map(|batch| batch.unwrap_or_else(|_| Err(Error::internal("a task panicked"))));
        let send = if let Step::Gather { .. } = self.step { Error::into } else { to_wire };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows.map_err(send))))
    }
}

#[derive(Debug)]
pub(super) struct Codec;

impl PhysicalExtensionCodec for Codec {
    fn try_encode(
        &self,
        node: Plan,
        bytes: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> datafusion::common::Result<()> {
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
    ) -> datafusion::common::Result<Plan> {
        let (step, Batch(shape)) = postcard::from_bytes(bytes).map_err(Error::internal)?;
        Ok(StepExec::plan(step, shape.schema(), children.into()))
    }
}
