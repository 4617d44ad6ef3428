//! Puts into a plan what has been made without one: running rows, or a physical plan.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::SchemaRef;
use datafusion::common::DFSchemaRef;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::{StreamExt, stream};
use parking_lot::Mutex;

use super::batches::{Batches, Plan, into_output, sort_keys};
use crate::error::{Error, Result};

/// Returns a plan of `rows`, which come in `order`. It can be run only once.
pub(in crate::plan) fn given(schema: SchemaRef, rows: Batches, order: &[(usize, SortOptions)]) -> Result<Plan> {
    let rows = Mutex::new(Some(rows));
    leaf(schema, order, move |_| rows.lock().take().ok_or_else(|| Error::internal("rows are read a second time")))
}

/// Returns a plan of one partition, which calls `start` each time that it is run. The rows come in `order`.
pub(in crate::plan) fn leaf(
    schema: SchemaRef,
    order: &[(usize, SortOptions)],
    start: impl Fn(&TaskContext) -> Result<Batches> + Send + Sync + 'static,
) -> Result<Plan> {
    let ordering = LexOrdering::new(sort_keys(&schema, order));
    let partition = Arc::new(Partition { schema: schema.clone(), start });
    Ok(Arc::new(StreamingTableExec::try_new(schema, vec![partition], None, ordering, false, None)?))
}

/// The only partition of a [`leaf`].
struct Partition<F> {
    schema: SchemaRef,
    start: F,
}

impl<F> fmt::Debug for Partition<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Partition")
    }
}

impl<F: Fn(&TaskContext) -> Result<Batches> + Send + Sync> PartitionStream for Partition<F> {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let rows = (self.start)(&context).unwrap_or_else(|error| stream::iter([Err(error)]).boxed());
        into_output(self.schema.clone(), rows)
    }
}

/// A leaf of a logical plan, whose physical plan is made already.
#[derive(Clone, Debug)]
pub(in crate::plan) struct Ready {
    pub schema: DFSchemaRef,
    pub exec: Plan,
}

impl From<Ready> for LogicalPlan {
    fn from(ready: Ready) -> Self {
        Self::Extension(Extension { node: Arc::new(ready) })
    }
}

impl PartialEq for Ready {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.exec, &other.exec)
    }
}

impl Eq for Ready {}

impl Hash for Ready {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.exec.name().hash(state);
    }
}

impl PartialOrd for Ready {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl UserDefinedLogicalNodeCore for Ready {
    fn name(&self) -> &str {
        self.exec.name()
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        Vec::new()
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.exec.name())
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, _: Vec<LogicalPlan>) -> datafusion::common::Result<Self> {
        Ok(self.clone())
    }
}
