//! Runs one operator over finite inputs. The last time that an input has given is its watermark.

use arrow::array::RecordBatch;
use arrow::buffer::ScalarBuffer;
use arrow::compute::SortOptions;
use arrow::datatypes::SchemaRef;
use futures::{StreamExt, TryStreamExt, stream};

use super::batches::{Batches, Plan};
use super::sort::sorted;
use crate::error::{Error, Result};
use crate::operator::{
    Clock, Delta, InterruptGuard, Node, Operator, PACK_ROWS, Resources, Watermark, known_at, with_known,
};
use crate::store::bytes_of;
use crate::types::time::{self, MIN_TIME, Time};

/// A piece has so many rows, which is enough to share between threads.
const PIECE_ROWS: usize = 8 * PACK_ROWS;

/// How an operator reads one of its inputs.
#[derive(Clone, Debug, Default)]
pub(super) struct InputOrder {
    /// The input is sorted by these, unless it comes in that order.
    pub keys: Vec<(usize, SortOptions)>,
    pub clock: Option<Clock>,
    /// How far back the times on the clock can go.
    pub disorder: i64,
}

/// Returns the operator's output. It works on a thread that may block, a time slice at a time, and only while the
/// output is being read. Dropping that stops it.
pub(super) fn drive(operator: Box<dyn Operator>, inputs: Vec<(Plan, InputOrder)>, resources: Resources) -> Batches {
    let inputs = inputs.into_iter().map(|(plan, order)| Input {
        batches: sorted(&plan, &order.keys, &resources.context),
        schema: with_known(plan.schema().fields()),
        order,
        watermark: Watermark::default(),
        no_times: Vec::new().into(),
    });
    let node = Node::new(None, operator, Vec::new(), &resources);
    let driver = Driver { node, inputs: inputs.collect(), _interrupt: resources.interrupt_on_drop(), resources };
    let pieces = stream::try_unfold(Some(driver), |driver| async {
        let Some(driver) = driver else { return Ok::<_, Error>(None) };
        driver.next().await.map(|(rows, driver)| Some((stream::iter(rows.into_iter().map(Ok)), driver)))
    });
    pieces.try_flatten().boxed()
}

struct Driver {
    node: Node,
    inputs: Vec<Input>,
    resources: Resources,
    _interrupt: InterruptGuard,
}

impl Driver {
    /// Returns the next output, and itself unless that was the last.
    async fn next(mut self) -> Result<(Vec<RecordBatch>, Option<Self>)> {
        let mut piece = None;
        if !self.node.has_work() {
            let open = self.inputs.iter_mut().enumerate().filter(|(_, input)| !input.watermark.finished);
            let neediest = open.min_by_key(|(index, input)| (self.node.is_ahead(*index), input.watermark.time));
            let Some((index, input)) = neediest else { return Ok((Vec::new(), None)) };
            piece = Some((index, input.read(self.resources.round_bytes()).await?));
        }
        let (mut node, resources) = (self.node, self.resources.clone());
        let polling = tokio::task::spawn_blocking(move || {
            piece.map(|(index, delta)| node.push(index, delta)).transpose()?;
            node.poll(resources.budget()).map(|output| (output, node))
        });
        let (Delta { rows, watermark, has_more }, node) = polling.await??;
        Ok((rows, (has_more || !watermark.finished).then_some(Self { node, ..self })))
    }
}

struct Input {
    batches: Batches,
    order: InputOrder,
    schema: SchemaRef,
    watermark: Watermark,
    /// The batches of an input with no clock share these.
    no_times: ScalarBuffer<Time>,
}

impl Input {
    async fn read(&mut self, most_bytes: usize) -> Result<Delta> {
        let (mut rows, mut count, mut bytes) = (Vec::new(), 0, 0);
        while count < PIECE_ROWS && bytes < most_bytes && !self.watermark.finished {
            let Some(batch) = self.batches.try_next().await? else {
                self.watermark.finished = true;
                continue;
            };
            let times = self.times_of(&batch)?;
            let latest = times.last().map_or(MIN_TIME, |&time| time::shifted(time, -self.order.disorder));
            (self.watermark.time, count, bytes) =
                (self.watermark.time.max(latest), count + times.len(), bytes + bytes_of(&batch));
            rows.push(known_at(&self.schema, batch.columns().iter().cloned(), times)?);
        }
        Ok(Delta { rows, watermark: self.watermark, has_more: !self.watermark.finished })
    }

    fn times_of(&mut self, batch: &RecordBatch) -> Result<ScalarBuffer<Time>> {
        if let Some(clock) = self.order.clock {
            return clock.read(batch.columns());
        }
        if self.no_times.len() < batch.num_rows() {
            self.no_times = vec![MIN_TIME; batch.num_rows()].into();
        }
        Ok(self.no_times.slice(0, batch.num_rows()))
    }
}
