//! Makes a node of a DataFusion plan from a reader that blocks, and counts the rows that it has decoded.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::TaskContext;
use futures::{StreamExt, TryStreamExt, stream};

use crate::error::{Error, Result};
use crate::ingest::Rounds;
use crate::operator::RISING;
use crate::plan::buffer_pool::Reservation;
use crate::plan::exec::{Batches, Plan, leaf};
use crate::plan::read_ahead::ReadAhead;
use crate::store::bytes_of;

/// A scan that returns the batches of `start()` in their order. `rising` is a column that never falls and is never NULL.
pub(super) fn ordered_scan(
    schema: SchemaRef,
    rising: Option<usize>,
    start: impl Fn() -> Result<Rounds> + Send + Sync + 'static,
) -> Result<Plan> {
    let order = rising.map(|column| (column, RISING));
    leaf(schema, order.as_slice(), move |context| decode_ahead(start()?, context))
}

/// Decodes each round while the one before it is in use, so that no core waits between the two. Nothing is decoded
/// until the first batch is asked for.
pub(super) fn decode_ahead(rounds: Rounds, context: &TaskContext) -> Result<Batches> {
    let read_ahead = ReadAhead::of(context.session_config())?;
    let decoder = Decoder { rounds, memory: read_ahead.pool.reservation("the scan"), read_ahead, last_bytes: 0 };
    let decoded = stream::iter([decoder]).flat_map(|decoder| {
        stream::try_unfold(SpawnedTask::spawn(decoder.next()), |decoding| async {
            let (round, decoder) = decoding.await??;
            let batches = round.map(|round| stream::iter(round.into_iter().map(Ok::<_, Error>)));
            Ok::<_, Error>(batches.map(|batches| (batches, SpawnedTask::spawn(decoder.next()))))
        })
    });
    Ok(decoded.try_flatten().boxed())
}

/// A scan that is under way.
struct Decoder {
    rounds: Rounds,
    read_ahead: Arc<ReadAhead>,
    /// The memory of the last two rounds.
    memory: Reservation,
    last_bytes: usize,
}

impl Decoder {
    async fn next(mut self) -> Result<(Option<Vec<RecordBatch>>, Self)> {
        let read_ahead = self.read_ahead.clone();
        let decoding = read_ahead.decode(move || {
            let round = self.rounds.next().transpose()?;
            let bytes = round.iter().flatten().map(bytes_of).sum();
            self.memory.resize(std::mem::replace(&mut self.last_bytes, bytes) + bytes)?;
            Ok((round, self))
        });
        decoding.await
    }
}
