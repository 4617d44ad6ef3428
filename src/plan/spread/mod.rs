//! Spreads the patterns, correlations and windows of a one-time query over workers, by key.
//!
//! [`cut`] finds an operator that reads files or a stream, and whose keys are independent. Then:
//!
//! 1. *Readers* take turns at the slices of its input. Each filters a slice, puts it in order, and numbers its rows
//!    by their place in the whole input.
//! 2. The engine behind [`Workers`] sends each row to the worker of its key.
//! 3. That merges what the readers send by those numbers, and so runs the operator on rows in the order of one machine.
//! 4. The results are merged by the numbers of their first rows, and the rest of the query runs here.

mod cut;
mod job;
mod merge;
mod outline;
mod task_executor;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::{Expr, LogicalPlan, Volatility};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, stream};
use parking_lot::Mutex;

use super::node::OperatorNode;
use super::source::ready_scan;
use crate::error::{Code, Result};
use crate::expr::portable::Vocabulary;
use crate::operator::{Compiler, Kind};
use cut::Cut;
pub(crate) use job::{Feed, Job, Workers};
pub(crate) use task_executor::TaskExecutor;

/// The column in which a row has its number.
const NUMBER: &str = "__reprise_number";

/// Where the operators of one statement run.
pub(super) struct Placement {
    workers: Arc<dyn Workers>,
    /// The state that knows only the functions which a worker has too.
    base: Arc<SessionState>,
    /// A line for `EXPLAIN` about each operator.
    notes: Mutex<Vec<String>>,
}

impl Placement {
    pub fn new(workers: Arc<dyn Workers>, base: &Arc<SessionState>) -> Self {
        Self { workers, base: base.clone(), notes: Mutex::default() }
    }

    /// Replaces each operator of an optimized plan that the workers can run.
    pub async fn spread(&self, plan: LogicalPlan, state: &SessionState, is_analyzed: bool) -> Result<LogicalPlan> {
        // Making a job waits for files, which a walk of the plan cannot. So two walks meet the same operators.
        let mut operators = Vec::new();
        plan.apply_with_subqueries(|plan| {
            let Some(node) = OperatorNode::of(plan) else { return Ok(TreeNodeRecursion::Continue) };
            let cut = Cut::of(plan, node, state)?;
            // With a side that runs elsewhere, a correlation could not be lazy. So nothing below one is spread.
            let is_last = cut.is_ok() || matches!(*node.kind, Kind::Correlate(_));
            let next = if is_last { TreeNodeRecursion::Jump } else { TreeNodeRecursion::Continue };
            operators.push((node.kind.name().to_owned(), cut, next));
            Ok(next)
        })?;
        let (workers, mut replacements) = (self.workers.addresses(), Vec::new());
        for (name, cut, next) in operators {
            let job = match cut {
                Ok(cut) => Job::new(cut, workers, state, vocabulary(&self.base, state)?, is_analyzed).await,
                Err(obstacle) => Err(Code::Unsupported.error(obstacle)),
            };
            replacements.push((self.place(&name, job)?, next));
        }
        let mut replacements = replacements.into_iter();
        let replaced = plan.transform_down_with_subqueries(|plan| {
            Ok(match OperatorNode::of(&plan).and_then(|_| replacements.next()) {
                Some((Some(spread), next)) => Transformed::new(spread, true, next),
                Some((None, next)) => Transformed::new(plan, false, next),
                None => Transformed::no(plan),
            })
        });
        Ok(replaced?.data)
    }

    /// Notes where the operator `name` runs. If that is on the workers, returns the node that stands in for it.
    fn place(&self, name: &str, job: Result<Job>) -> Result<Option<LogicalPlan>> {
        let mut notes = self.notes.lock();
        notes.push(match &job {
            Ok(job) => format!("{name} is spread {}", job.describe()),
            Err(error) if error.code() == Code::Cancelled => return Err(error.clone()),
            // If the fault is the query's own, it will be reported when that is planned here.
            Err(obstacle) => format!("{name} runs in one place: {}", obstacle.message()),
        });
        let name = format!("spread_{}", notes.len());
        Ok(job.ok().map(|job| ready_scan(&name, job.cut.root.schema().clone(), self.workers.clone().exec(job))))
    }

    /// Adds a row to those of `EXPLAIN`.
    pub fn explain_after(&self, rows: SendableRecordBatchStream) -> SendableRecordBatchStream {
        let mut notes = self.notes.lock().join("\n");
        if notes.is_empty() {
            notes = "The query runs in one place: it has no pattern, correlation or window".into();
        }
        let columns = ["workers", &notes].map(|text| Arc::new(StringArray::from(vec![text])) as ArrayRef);
        let row = RecordBatch::try_new(rows.schema(), columns.into()).map_err(Into::into);
        Box::pin(RecordBatchStreamAdapter::new(rows.schema(), rows.chain(stream::iter([row]))))
    }
}

/// `base` has the functions that every process has, and `statement` knows the rest.
fn vocabulary(base: &SessionState, statement: &SessionState) -> Result<Vocabulary> {
    let statement = statement.clone();
    let restate_node = move |expr: Expr| match expr {
        // `now()` and its like.
        Expr::ScalarFunction(ref call)
            if call.args.is_empty() && call.func.signature().volatility != Volatility::Volatile =>
        {
            Ok(Transformed::yes(Compiler::new(&statement, &Arc::new(DFSchema::empty())).simplify(expr)?))
        }
        // The schemas of a plan have its names.
        Expr::Alias(alias) if alias.metadata.is_none() => Ok(Transformed::yes(*alias.expr)),
        other => Ok(Transformed::no(other)),
    };
    let restate = Arc::new(move |expr: Expr| Ok(expr.transform_up(&restate_node)?.data));
    Ok(Vocabulary { functions: base.task_ctx(), restate })
}
