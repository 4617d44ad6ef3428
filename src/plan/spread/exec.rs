//! Stands in a physical plan for an operator that runs on the workers.

use std::fmt;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use itertools::Itertools;

use super::job::Job;
use crate::plan::exec::{ExprVisitor, Plan, into_output, properties_of};
use crate::plan::node::OperatorNode;

/// A node that runs a [`Job`] on its workers.
pub(super) struct SpreadExec {
    job: Arc<Job>,
    properties: Arc<PlanProperties>,
}

impl SpreadExec {
    pub fn new(job: Job) -> Self {
        let rising = OperatorNode::of(&job.cut.root).and_then(OperatorNode::rising_column);
        Self { properties: properties_of(job.schema(), rising), job: Arc::new(job) }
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
        let workers = self.job.workers.addresses().iter().zip(&*reports).map(|(address, report)| match report {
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

    fn children(&self) -> Vec<&Plan> {
        vec![&self.job.likeness]
    }

    fn apply_expressions(&self, _: ExprVisitor<'_>) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    /// Its child is only there to be shown.
    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        Ok(into_output(self.schema(), self.job.workers.run(&self.job, &context)?))
    }
}
