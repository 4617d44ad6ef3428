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
mod exec;
mod job;
mod merge;
mod outline;
mod task_executor;

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan, Volatility};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, stream};
use parking_lot::Mutex;

use super::exec::{Batches, Ready};
use crate::error::{Code, Result};
use crate::expr::portable::Vocabulary;
use crate::operator::Compiler;
use cut::{Cut, Verdict};
use exec::SpreadExec;
pub(crate) use job::{Feed, Job};
pub(crate) use task_executor::TaskExecutor;

/// The column in which a row has its number.
const NUMBER: &str = "__reprise_number";

pub(crate) trait Workers: Debug + Send + Sync {
    /// There is at least one.
    fn addresses(&self) -> &[String];
    /// Gives what [`Job::gather`] makes of their results. Dropping that stops them.
    fn run(&self, job: &Arc<Job>, context: &TaskContext) -> Result<Batches>;
}

/// Where the operators of one statement run.
pub(super) struct Placement {
    workers: Arc<dyn Workers>,
    /// What a worker has, too.
    base: Arc<SessionState>,
    /// For `EXPLAIN`.
    notes: Mutex<Vec<String>>,
}

impl Placement {
    pub fn new(workers: Arc<dyn Workers>, base: &Arc<SessionState>) -> Self {
        Self { workers, base: base.clone(), notes: Mutex::default() }
    }

    /// For an optimized plan.
    pub async fn spread(&self, plan: LogicalPlan, state: &SessionState, is_analyzed: bool) -> Result<LogicalPlan> {
        // Making a job waits for files, which a walk of the plan cannot. So there are two, which meet the same nodes.
        let mut verdicts = Vec::new();
        plan.apply_with_subqueries(|plan| {
            let verdict = Cut::of(plan, state)?;
            let next = verdict.next();
            verdicts.push((verdict, plan.clone()));
            Ok(next)
        })?;
        let mut replacements = Vec::new();
        for (verdict, plan) in verdicts {
            let next = verdict.next();
            replacements.push((self.place(verdict, &plan, state, is_analyzed).await?, next));
        }
        let mut replacements = replacements.into_iter();
        let replaced = plan.transform_down_with_subqueries(|plan| {
            let (replacement, next) = replacements.next().unwrap_or((None, TreeNodeRecursion::Stop));
            let is_replaced = replacement.is_some();
            Ok(Transformed::new(replacement.unwrap_or(plan), is_replaced, next))
        });
        Ok(replaced?.data)
    }

    async fn place(
        &self,
        verdict: Verdict,
        plan: &LogicalPlan,
        state: &SessionState,
        is_analyzed: bool,
    ) -> Result<Option<LogicalPlan>> {
        let LogicalPlan::Extension(operator) = plan else { return Ok(None) };
        let (name, count) = (operator.node.name(), self.workers.addresses().len());
        let job = match verdict {
            Verdict::Split(cut) => Job::new(*cut, count, state, vocabulary(&self.base, state)?, is_analyzed).await,
            Verdict::Whole { reason, .. } => Err(Code::Unsupported.error(reason)),
            Verdict::NoOperator => return Ok(None),
        };
        match job {
            Ok(job) => {
                self.notes.lock().push(format!("{name} is spread {}", job.describe(count)));
                let exec = Arc::new(SpreadExec::new(job, self.workers.clone()));
                Ok(Some(Ready { schema: plan.schema().clone(), exec }.into()))
            }
            Err(error) if error.code() == Code::Cancelled => Err(error),
            // If the fault is the query's own, it will be reported when that is planned here.
            Err(obstacle) => {
                self.notes.lock().push(format!("{name} runs in one place: {}", obstacle.message()));
                Ok(None)
            }
        }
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
    let (known, statement) = (base.clone(), statement.clone());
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
    Ok(Vocabulary { functions: known.task_ctx(), restate })
}
