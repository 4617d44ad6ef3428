//! Stands in a physical plan for an operator that runs on the workers.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::TryStreamExt;
use itertools::Itertools;

use super::{Job, Workers};
use crate::error::Error;
use crate::plan::exec::properties_of;
use crate::plan::node::OperatorNode;

pub(super) struct SpreadExec {
    job: Arc<Job>,
    workers: Arc<dyn Workers>,
    properties: Arc<PlanProperties>,
}

impl SpreadExec {
    pub fn new(job: Job, workers: Arc<dyn Workers>) -> Self {
        let properties =
            properties_of(job.schema(), OperatorNode::of(&job.cut.root).and_then(OperatorNode::rising_column));
        Self { job: Arc::new(job), workers, properties }
    }
}

impl fmt::Debug for SpreadExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl DisplayAs for SpreadExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reports = self.job.reports.lock();
        let workers = self.workers.addresses().iter().zip(&*reports).map(|(address, report)| match report {
            Some(report) => format!("{address} rows_in={} rows_out={}", report.rows_in, report.rows_out),
            None => address.clone(),
        });
        write!(f, "{}: workers=[{}]", self.name(), workers.format(", "))
    }
}

impl ExecutionPlan for SpreadExec {
    fn name(&self) -> &str {
        "SpreadExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.job.likeness]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> datafusion::common::Result<TreeNodeRecursion>,
    ) -> datafusion::common::Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    /// Its child is only there to be shown.
    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> datafusion::common::Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> datafusion::common::Result<SendableRecordBatchStream> {
        let rows = self.workers.run(&self.job, &context)?.map_err(Error::into);
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows)))
    }
}
