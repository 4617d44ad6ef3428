//! Runs a window or a join by time over finite inputs. The last time that an input has given is its watermark.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::UserDefinedLogicalNodeCore;
use futures::{StreamExt, TryStreamExt, stream};

use super::{Batches, Inputs, sort};
use crate::error::{Error, Result};
use crate::operator::{Clock, Delta, PACK_ROWS, Resources, known_at, with_known};
use crate::plan::stage::StageNode;
use crate::types::time::{self, MIN_TIME, Time};

const ROUND_ROWS: usize = 4 * PACK_ROWS;

#[derive(Debug)]
pub(super) struct Staged {
    pub node: StageNode,
    pub name: String,
    state: SessionState,
}

impl Staged {
    pub fn new(node: &StageNode, state: &SessionState) -> Self {
        Self { node: node.clone(), name: format!("{}Exec", node.name()), state: state.clone() }
    }

    pub fn run(&self, inputs: &Inputs, context: &Arc<TaskContext>, resources: &Resources) -> Result<Batches> {
        let sources = self.node.inputs.iter().zip(&self.node.orders);
        let feeds = inputs.iter().zip(sources).map(|(input, (plan, order))| {
            let keys = if order.disorder.is_some() { Vec::new() } else { order.indices(plan.schema())? };
            Ok(Feed {
                batches: sort::sorted(input, &keys, context),
                rest: None,
                clock: order.clock(plan.schema()),
                disorder: order.disorder.unwrap_or(0),
                schema: with_known(plan.schema().fields()),
                watermark: MIN_TIME,
                finished: false,
            })
        });
        let start = (feeds.collect::<Result<Vec<_>>>()?, self.node.stage(0, &self.state, resources)?);
        let rounds = stream::try_unfold(start, |(mut feeds, mut stage)| async move {
            let open = (0..feeds.len()).filter(|&feed| !feeds[feed].finished);
            let Some(behind) = open.min_by_key(|&feed| feeds[feed].watermark) else { return Ok::<_, Error>(None) };
            let rows = feeds[behind].read(stage.appetite().min(ROUND_ROWS)).await?;
            let mut deltas = Vec::from_iter(feeds.iter().map(Feed::progress));
            deltas[behind].rows = rows;
            let (output, stage) = tokio::task::spawn_blocking(move || (stage.push(deltas), stage)).await?;
            Ok(Some((stream::iter(output?.rows.into_iter().map(Ok)), (feeds, stage))))
        });
        Ok(rounds.try_flatten().boxed())
    }
}

struct Feed {
    batches: Batches,
    /// What is left of the last batch.
    rest: Option<RecordBatch>,
    clock: Option<Clock>,
    disorder: i64,
    schema: SchemaRef,
    watermark: Time,
    finished: bool,
}

impl Feed {
    fn progress(&self) -> Delta {
        Delta { rows: Vec::new(), watermark: self.watermark, finished: self.finished }
    }

    async fn read(&mut self, mut most: usize) -> Result<Vec<RecordBatch>> {
        let mut rows = Vec::new();
        while most > 0 && !self.finished {
            let Some(batch) = self.rest.take().filter(|rest| rest.num_rows() > 0) else {
                self.rest = self.batches.try_next().await?;
                self.finished = self.rest.is_none();
                continue;
            };
            let count = most.min(batch.num_rows());
            let (batch, rest) = (batch.slice(0, count), batch.slice(count, batch.num_rows() - count));
            let times =
                self.clock.map_or_else(|| Ok(vec![MIN_TIME; count].into()), |clock| clock.read(batch.columns()))?;
            self.watermark = self.watermark.max(time::shifted(times[count - 1], -self.disorder));
            rows.push(known_at(&self.schema, batch.columns().iter().cloned(), times)?);
            (self.rest, most) = (Some(rest), most - count);
        }
        Ok(rows)
    }
}
