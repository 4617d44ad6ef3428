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
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::batches::{Batches, sort_keys};
use crate::error::{Error, Result};

/// A plan that can be run once. The rows come in `order`.
pub(in crate::plan) fn given(
    schema: SchemaRef,
    rows: Batches,
    order: &[(usize, SortOptions)],
) -> Result<Arc<dyn ExecutionPlan>> {
    let (ordering, source) =
        (LexOrdering::new(sort_keys(&schema, order)), Once { schema: schema.clone(), rows: Some(rows).into() });
    Ok(Arc::new(StreamingTableExec::try_new(schema, vec![Arc::new(source)], None, ordering, false, None)?))
}

struct Once {
    schema: SchemaRef,
    rows: Mutex<Option<Batches>>,
}

impl fmt::Debug for Once {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Once")
    }
}

impl PartitionStream for Once {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let spent = || stream::iter([Err(Error::internal("rows are read a second time"))]).boxed();
        let rows = self.rows.lock().take().unwrap_or_else(spent);
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), rows.map_err(Error::into)))
    }
}

/// A leaf of a logical plan, whose physical plan is made already.
#[derive(Clone, Debug)]
pub(in crate::plan) struct Ready {
    pub schema: DFSchemaRef,
    pub exec: Arc<dyn ExecutionPlan>,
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
