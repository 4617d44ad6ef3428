//! Makes the leaf of a physical plan from a stream of rows.

use std::fmt;
use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::SchemaRef;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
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
