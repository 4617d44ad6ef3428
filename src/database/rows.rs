//! The rows that a statement returns, as the client takes them.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::runtime::JoinSet;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use tokio::sync::mpsc;
use tokio_util::sync::DropGuard;

use crate::continuous::{Ready, Subscription};
use crate::error::{Error, Result};
use crate::kernels::cancellation;
use crate::operator::batch_of;
use crate::plan::Reservation;
use crate::store::bytes_of;
use crate::types::Zone;

/// Beside the batch that is being sent, a query has the next one, and a batch of one huge row is also held encoded.
const COPIES_OF_A_BATCH: usize = 2;

/// The result of a query, a `FETCH` or a subscription, which its reader pulls batch by batch.
///
/// A reader can pause for any time, and then holds two batches, which are counted. Dropping this stops the query.
pub(crate) struct Rows {
    pub schema: SchemaRef,
    /// What the statement is called in its completion tag.
    command: &'static str,
    /// The zone in which a `TIMESTAMPTZ` is to be shown.
    pub zone: Zone,
    source: Source,
    /// What is left of the last batch.
    rest: Option<RecordBatch>,
    /// What is counted for as long as the rows are open.
    memory: Vec<Arc<Reservation>>,
}

enum Source {
    Batches(std::vec::IntoIter<RecordBatch>),
    Query { batches: mpsc::Receiver<RecordBatch>, producer: JoinSet<Result<()>>, _cancel: DropGuard },
    Subscription(Box<Subscription>, Reservation),
}

impl Rows {
    fn new(command: &'static str, schema: SchemaRef, source: Source) -> Self {
        Self { schema, command, zone: Zone::default(), source, rest: None, memory: Vec::new() }
    }

    /// Runs the plan on the current runtime, one batch ahead of the reader. A drop cancels the current scope.
    pub(super) fn of_query(mut plan: SendableRecordBatchStream, memory: Reservation) -> Self {
        let (schema, (sender, batches), memory) = (plan.schema(), mpsc::channel(1), Arc::new(memory));
        let (counted, mut producer) = (memory.clone(), JoinSet::new());
        producer.spawn(async move {
            while let Ok(room) = sender.reserve().await
                && let Some(batch) = plan.try_next().await?
            {
                counted.grow_to(COPIES_OF_A_BATCH * bytes_of(&batch))?;
                room.send(batch);
            }
            Ok::<_, Error>(())
        });
        let source = Source::Query { batches, producer, _cancel: cancellation::current().drop_guard() };
        Self::new("SELECT", schema, source).holding(memory)
    }

    pub(super) fn of_batches(command: &'static str, schema: SchemaRef, batches: Vec<RecordBatch>) -> Self {
        Self::new(command, schema, Source::Batches(batches.into_iter()))
    }

    pub(super) fn of_subscription(subscription: Subscription, memory: Reservation) -> Self {
        Self::new("SELECT", subscription.schema.clone(), Source::Subscription(Box::new(subscription), memory))
    }

    /// Keeps `memory` reserved until the rows are dropped.
    pub(super) fn holding(mut self, memory: impl Into<Arc<Reservation>>) -> Self {
        self.memory.push(memory.into());
        self
    }

    /// The completion tag, after `count` rows.
    pub fn tag(&self, count: usize) -> String {
        if self.command == "SHOW" { self.command.into() } else { format!("{} {count}", self.command) }
    }

    pub fn is_subscription(&self) -> bool {
        matches!(self.source, Source::Subscription(..))
    }

    /// Waits for at least one row, and returns at most `most`.
    pub async fn next(&mut self, most: usize) -> Result<Option<RecordBatch>> {
        loop {
            match self.ready(most).await? {
                Ready::Rows(rows) => return Ok(Some(rows)),
                Ready::Ended => return Ok(None),
                Ready::Nothing => self.changed().await?,
            }
        }
    }

    /// Waits until [`Self::next`] would not have to.
    pub async fn warm_up(&mut self) -> Result<()> {
        self.ready(0).await.map(drop)
    }

    /// Like [`Self::next`], but it waits no longer than `timeout` for rows to be written.
    pub async fn next_within(&mut self, most: usize, timeout: Duration) -> Result<Ready> {
        let mut deadline = std::pin::pin!(tokio::time::sleep(timeout));
        loop {
            match self.ready(most).await? {
                Ready::Nothing => tokio::select! {
                    changed = self.changed() => changed?,
                    () = &mut deadline => return Ok(Ready::Nothing),
                },
                other => return Ok(other),
            }
        }
    }

    pub async fn all(mut self) -> Result<Vec<RecordBatch>> {
        let mut batches = Vec::new();
        while let Some(batch) = self.next(usize::MAX).await? {
            batches.push(batch_of(&self.schema, batch.columns().iter().cloned(), batch.num_rows())?);
        }
        Ok(batches)
    }

    /// Gathers up to `most` rows, and counts them in `memory`. A subscription waits for its first row only, and no
    /// longer than `timeout`. It also stops early if memory is short, since the rest can be fetched later.
    pub(super) async fn fetch(&mut self, most: usize, timeout: Duration, memory: Reservation) -> Result<Self> {
        let (mut batches, mut room) = (Vec::new(), most);
        while room > 0 {
            let ready = if room == most { self.next_within(room, timeout).await } else { self.ready(room).await };
            let Ready::Rows(rows) = ready? else { break };
            room -= rows.num_rows();
            let counted = memory.grow(bytes_of(&rows));
            batches.push(rows);
            match counted {
                Err(_) if self.is_subscription() => break,
                counted => counted?,
            }
        }
        Ok(Self::of_batches("FETCH", self.schema.clone(), batches).holding(memory))
    }

    async fn ready(&mut self, most: usize) -> Result<Ready> {
        loop {
            if let Some(rest) = self.rest.take().filter(|rest| rest.num_rows() > 0) {
                let count = most.min(rest.num_rows());
                self.rest = Some(rest.slice(count, rest.num_rows() - count));
                return Ok(Ready::Rows(rest.slice(0, count)));
            }
            let ready = self.source.ready().await?;
            let Ready::Rows(rows) = ready else { return Ok(ready) };
            self.rest = Some(rows);
        }
    }

    async fn changed(&mut self) -> Result<()> {
        match &mut self.source {
            Source::Subscription(subscription, _) => subscription.changed().await,
            _ => Ok(()),
        }
    }
}

impl Source {
    async fn ready(&mut self) -> Result<Ready> {
        match self {
            Self::Batches(batches) => Ok(batches.next().map_or(Ready::Ended, Ready::Rows)),
            Self::Query { batches, producer, .. } => match batches.recv().await {
                Some(batch) => Ok(Ready::Rows(batch)),
                None => producer.join_next().await.transpose()?.transpose().map(|_| Ready::Ended),
            },
            Self::Subscription(subscription, memory) => {
                let ready = subscription.ready().await?;
                memory.resize(if let Ready::Rows(rows) = &ready { COPIES_OF_A_BATCH * bytes_of(rows) } else { 0 })?;
                Ok(ready)
            }
        }
    }
}
