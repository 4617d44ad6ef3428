//! Keeps one stream up with its topic.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use itertools::Itertools;

use super::client::Client;
use super::message::{Decoded, Message};
use super::pace::{Pace, watermark};
use super::{AllowedBrokers, Shared};
use crate::database::destination::Destination;
use crate::error::{Code, Error, Result};
use crate::plan::Planner;
use crate::store::{Batch, Change, Consumed, Cursor, Cursors, Store, Stream, Target, Topic};
use crate::time::{self, DAWN, END};

const RETRY: Duration = Duration::from_millis(500);
/// How often the brokers are asked where the partitions end, and whether there are new ones.
const END_INTERVAL: Duration = Duration::from_millis(250);
const PARTITION_INTERVAL: Duration = Duration::from_secs(5);
const MAX_COMMIT_BYTES: usize = 4 << 20;

pub(super) struct Reader {
    pub store: Arc<Store>,
    pub planner: Planner,
    pub allowed: AllowedBrokers,
    pub target: Target,
    pub shared: Arc<Shared>,
}

impl Reader {
    pub fn run(self) {
        while let Some((_, topic)) = self.stream() {
            let ending = catch_unwind(AssertUnwindSafe(|| self.read(&topic)));
            let Err(error) = ending.unwrap_or_else(|_| Err(Error::internal("a reader panicked"))) else { continue };
            if self.shared.status.lock().error.replace(error.clone()).is_none() && self.stream().is_some() {
                tracing::warn!("stream {:?} is not reading: {:?}", self.target.name, error.message());
            }
            std::thread::sleep(RETRY);
        }
    }

    /// `None` once there is nothing more to do.
    fn stream(&self) -> Option<(Arc<Stream>, Arc<Topic>)> {
        let stream = self.store.catalog().stream(&self.target).ok()?.clone();
        let topic = stream.topic.clone()?;
        (!stream.closed && !self.shared.must_stop.load(Ordering::Relaxed)).then_some((stream, topic))
    }

    /// With one client, from the stored offsets on.
    fn read(&self, topic: &Topic) -> Result<()> {
        self.allowed.check(topic)?;
        let (client, mut pace, mut stored) = (Client::new(topic)?, Pace::default(), topic.cursors.clone());
        let (mut partitions_due, mut ends_due) = (Instant::now(), Instant::now());
        while let Some((stream, _)) = self.stream() {
            let mut cursors = stored.clone();
            if Instant::now() >= partitions_due {
                self.join_partitions(&client, &mut cursors, &mut pace)?;
                partitions_due = Instant::now() + PARTITION_INTERVAL;
            }
            let (messages, positions) = client.poll(MAX_COMMIT_BYTES.min(self.store.budget.unit / 2));
            pace.hear(messages.iter().map(|message| message.partition).dedup());
            let after_messages = messages.iter().map(|message| (message.partition, message.offset + 1));
            for (partition, next) in after_messages.chain(positions.clone().unwrap_or_default()) {
                cursors.entry(partition).and_modify(|cursor| cursor.next = cursor.next.max(next));
            }
            // A burst may reach one partition before the others, so none counts as idle on old news.
            let could_pass_any = !messages.is_empty() && pace.silent(&stream.options).next().is_some();
            let mut idle = Vec::new();
            if positions.is_ok() && (could_pass_any || Instant::now() >= ends_due) {
                let ends = client.ends(cursors.keys().copied())?;
                let is_read = |partition: &i32| cursors.get(partition).map(|at| &at.next) >= ends.get(partition);
                idle = pace.survey(is_read, &stream.options);
                let mut status = self.shared.status.lock();
                (status.ends, status.idle, ends_due) = (ends, idle.clone(), Instant::now() + END_INTERVAL);
            }
            stored = self.commit(&stream, stored, cursors, &messages, &idle)?;
            positions?;
            if let Some(by) = pace.take_drift(&stream) {
                let (target, last_position) = (self.target.clone(), stream.last_position);
                self.store.commit(Change::Drift { target, last_position, by })?;
            }
            self.shared.status.lock().error = None;
        }
        Ok(())
    }

    /// Has the client read the partitions that it does not yet.
    fn join_partitions(&self, client: &Client, cursors: &mut Cursors, pace: &mut Pace) -> Result<()> {
        let (starts, is_first_visit) = (client.starts()?, cursors.is_empty());
        let new = Vec::from_iter(starts.into_iter().filter(|(partition, _)| !pace.knows(*partition)));
        if new.is_empty() {
            return Ok(());
        }
        let (ends, mut offsets, mut gaps) =
            (client.ends(new.iter().map(|new| new.0))?, BTreeMap::new(), BTreeMap::new());
        for (partition, start) in new {
            // All of a partition that is added later is wanted.
            let first = Cursor { next: if is_first_visit { start } else { 0 }, latest: DAWN };
            let next = cursors.entry(partition).or_insert(first).next;
            offsets.insert(partition, next);
            let nearest = next.min(ends.get(&partition).copied().unwrap_or(next)).max(start);
            gaps.extend((nearest != next).then_some((partition, nearest)));
        }
        let mut status = self.shared.status.lock();
        status.gaps = gaps;
        status.ends.extend(&ends);
        if let Some((partition, &nearest)) = status.gaps.first_key_value() {
            let (name, next) = (&self.target.name, offsets[partition]);
            let (which, edge) = if next < nearest { ("were not read", "starts") } else { ("were read", "ends") };
            return Err(Code::WrongState
                .error(format!(
                    "the broker has deleted messages that {which}: partition {partition} was to go on at offset {next}, \
                     and now {edge} at {nearest}"
                ))
                .with_hint(format!("ALTER STREAM {name} SKIP DELETED MESSAGES goes on without them.")));
        }
        pace.hear(offsets.keys().copied());
        client.read_from(&offsets)
    }

    /// Returns the cursors that are then stored.
    fn commit(
        &self,
        stream: &Arc<Stream>,
        from: Cursors,
        mut to: Cursors,
        messages: &[Message],
        idle: &[i32],
    ) -> Result<Cursors> {
        let destination =
            Destination::of_stream(self.planner.with_catalog(Arc::default()), self.target.clone(), stream);
        let (Decoded { batches, rejects }, time) = (Decoded::of(messages, &destination)?, time::now());
        for (rows, partitions) in &batches {
            for (&at, &partition) in time::times(rows.column(stream.time_column))?.iter().zip(partitions) {
                let at =
                    if at == END { time - time % time::tick(stream.time_field().data_type()).unwrap_or(1) } else { at };
                to.entry(partition).and_modify(|cursor| cursor.latest = cursor.latest.max(at));
            }
        }
        let (watermark, target) = (watermark(&to, idle, &stream.options), self.target.clone());
        if to != from || watermark > stream.watermark {
            let rows = batches.into_iter().map(|(rows, _)| Batch(rows)).collect();
            let consumed = Consumed { stream: target, from, to: to.clone(), rows, rejects, watermark, time };
            self.store.commit(Change::Consumed(consumed))?;
        }
        Ok(to)
    }
}
