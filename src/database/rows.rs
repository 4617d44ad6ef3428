//! The rows that a statement returns, as the client takes them.

use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use crate::continuous::{Ready, Subscription};
use crate::error::Result;
use crate::operator::batch_of;
use crate::types::Zone;

pub(crate) struct Rows {
    pub schema: SchemaRef,
    /// What the statement is called in its completion tag.
    command: &'static str,
    /// The zone in which a `TIMESTAMPTZ` is to be shown.
    pub zone: Zone,
    source: Source,
    /// What is left of the last batch.
    rest: Option<RecordBatch>,
}

enum Source {
    Query(BoxStream<'static, Result<RecordBatch>>),
    Subscription(Box<Subscription>),
}

impl Rows {
    pub(super) fn of_query(schema: SchemaRef, batches: BoxStream<'static, Result<RecordBatch>>) -> Self {
        Self {
            schema,
            command: "SELECT",
            zone: Zone::default(),
            source: Source::Query(batches.fuse().boxed()),
            rest: None,
        }
    }

    pub(super) fn of_batches(command: &'static str, schema: SchemaRef, batches: Vec<RecordBatch>) -> Self {
        Self { command, ..Self::of_query(schema, stream::iter(batches).map(Ok).boxed()) }
    }

    pub(super) fn of_subscription(subscription: Subscription) -> Self {
        Self {
            schema: subscription.schema.clone(),
            command: "SELECT",
            zone: Zone::default(),
            source: Source::Subscription(Box::new(subscription)),
            rest: None,
        }
    }

    /// The completion tag, after `count` rows.
    pub fn tag(&self, count: usize) -> String {
        if self.command == "SHOW" { self.command.into() } else { format!("{} {count}", self.command) }
    }

    pub fn is_subscription(&self) -> bool {
        matches!(self.source, Source::Subscription(_))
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
    pub async fn next_within(&mut self, timeout: Duration) -> Result<Ready> {
        let mut patience = std::pin::pin!(tokio::time::sleep(timeout));
        loop {
            match self.ready(usize::MAX).await? {
                Ready::Nothing => tokio::select! {
                    changed = self.changed() => changed?,
                    () = &mut patience => return Ok(Ready::Nothing),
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

    /// Up to `most` rows. A subscription waits for its first row only, and no longer than `timeout`.
    pub(super) async fn fetch(&mut self, mut most: usize, timeout: Duration) -> Result<Vec<RecordBatch>> {
        let (mut batches, mut patience) = (Vec::new(), std::pin::pin!(tokio::time::sleep(timeout)));
        while most > 0 {
            match self.ready(most).await? {
                Ready::Rows(rows) => {
                    most -= rows.num_rows();
                    batches.push(rows);
                }
                Ready::Nothing if batches.is_empty() => tokio::select! {
                    changed = self.changed() => changed?,
                    () = &mut patience => break,
                },
                Ready::Nothing | Ready::Ended => break,
            }
        }
        Ok(batches)
    }

    async fn ready(&mut self, most: usize) -> Result<Ready> {
        loop {
            if let Some(rest) = self.rest.take().filter(|rest| rest.num_rows() > 0) {
                let count = most.min(rest.num_rows());
                self.rest = Some(rest.slice(count, rest.num_rows() - count));
                return Ok(Ready::Rows(rest.slice(0, count)));
            }
            let ready = match &mut self.source {
                Source::Query(batches) => batches.try_next().await?.map_or(Ready::Ended, Ready::Rows),
                Source::Subscription(subscription) => subscription.ready().await?,
            };
            let Ready::Rows(rows) = ready else { return Ok(ready) };
            self.rest = Some(rows);
        }
    }

    async fn changed(&mut self) -> Result<()> {
        match &mut self.source {
            Source::Query(_) => Ok(()),
            Source::Subscription(subscription) => subscription.changed().await,
        }
    }
}
