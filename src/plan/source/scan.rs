//! Makes a node of a DataFusion plan from a reader that blocks, and counts the rows that it has decoded.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::{TryStreamExt, stream};

use crate::error::{Error, Result};
use crate::plan::buffer_pool::Reservation;
use crate::plan::read_ahead::ReadAhead;
use crate::store::bytes_of;

/// Each item is what one round of decoding gave.
pub(super) type Batches = Box<dyn Iterator<Item = Result<Vec<RecordBatch>>> + Send>;

struct BlockingSource {
    schema: SchemaRef,
    start: Box<dyn Fn() -> Result<Batches> + Send + Sync>,
}

/// A scan that returns the batches of `start()` in their order. `rising` is a column that never falls and is never NULL.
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

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let started = ReadAhead::of(context.session_config()).and_then(|read_ahead| {
            let memory = read_ahead.pool.reservation("the scan");
            Ok(Rounds { batches: (self.start)()?, read_ahead, memory, last_bytes: 0 })
        });
        // Each round is decoded while the one before it is in use, so that no core waits between the two.
        let rounds = stream::once(std::future::ready(started)).map_ok(|rounds| {
            stream::try_unfold(SpawnedTask::spawn(rounds.next()), |decoding| async {
                let (round, rounds) = decoding.await??;
                let batches = round.map(|round| stream::iter(round.into_iter().map(Ok::<_, Error>)));
                Ok::<_, Error>(batches.map(|batches| (batches, SpawnedTask::spawn(rounds.next()))))
            })
        });
        let batches = rounds.try_flatten().try_flatten().map_err(Error::into);
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches))
    }
}

/// A scan that is under way.
struct Rounds {
    batches: Batches,
    read_ahead: Arc<ReadAhead>,
    /// For the last two rounds.
    memory: Reservation,
    last_bytes: usize,
}

impl Rounds {
    async fn next(mut self) -> Result<(Option<Vec<RecordBatch>>, Self)> {
        let read_ahead = self.read_ahead.clone();
        let decoding = read_ahead.decode(move || {
            let round = self.batches.next().transpose()?;
            let bytes = round.iter().flatten().map(bytes_of).sum();
            self.memory.resize(std::mem::replace(&mut self.last_bytes, bytes) + bytes)?;
            Ok((round, self))
        });
        decoding.await
    }
}
