//! A source that reads in order, and blocks while it decodes on every core.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::{TryStreamExt, stream};

use crate::error::{Error, Result};

/// Each item is what one round of decoding gave.
pub(super) type Batches = Box<dyn Iterator<Item = Result<Vec<RecordBatch>>> + Send>;

struct BlockingSource {
    schema: SchemaRef,
    start: Box<dyn Fn() -> Result<Batches> + Send + Sync>,
}

/// `rising` is a column that never falls and is never NULL.
pub(super) fn ordered_scan(
    schema: SchemaRef,
    rising: Option<usize>,
    start: impl Fn() -> Result<Batches> + Send + Sync + 'static,
) -> datafusion::common::Result<Arc<dyn ExecutionPlan>> {
    let sort_key = |column| {
        PhysicalSortExpr::new_default(Arc::new(Column::new(schema.field(column).name(), column))).asc().nulls_last()
    };
    let ordering = rising.map(|column| LexOrdering::from([sort_key(column)]));
    let source = Arc::new(BlockingSource { schema: schema.clone(), start: Box::new(start) });
    Ok(Arc::new(StreamingTableExec::try_new(schema, vec![source], None, ordering, false, None)?))
}

impl fmt::Debug for BlockingSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("BlockingSource")
    }
}

impl PartitionStream for BlockingSource {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        // Each round is decoded while the one before it is in use, so that no core waits between the two.
        let decode = |mut batches: Batches| tokio::task::spawn_blocking(|| (batches.next(), batches));
        let started = stream::once(std::future::ready((self.start)())).map_ok(move |batches| {
            stream::try_unfold(decode(batches), move |decoding| async move {
                let (next, batches) = decoding.await?;
                Ok::<_, Error>(
                    next.transpose()?
                        .map(|round| (stream::iter(round.into_iter().map(Ok::<_, Error>)), decode(batches))),
                )
            })
        });
        let rounds = started.try_flatten();
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), rounds.try_flatten().map_err(Error::into)))
    }
}
