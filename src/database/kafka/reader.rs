//! Keeps one stream up with its topic.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use itertools::Itertools;
use parking_lot::Mutex;

use super::client::Client;
use super::idleness::{Idleness, watermark};
use super::message::{Decoded, Message, Polled};
use super::options::AllowedBrokers;
use super::partitions::{Gap, Partitions};
use crate::database::destination::Destination;
use crate::error::{Error, Result};
use crate::plan::Planner;
use crate::store::{Batch, Change, Consumed, Cursor, Cursors, Store, Stream, Target, Topic};
use crate::types::time::{self, END};

const RETRY: Duration = Duration::from_millis(500);
/// How often the brokers are asked where the partitions end, and whether there are new ones.
const END_INTERVAL: Duration = Duration::from_millis(250);
const PARTITION_INTERVAL: Duration = Duration::from_secs(5);
const MAX_COMMIT_BYTES: usize = 4 << 20;

/// What a reader has last heard from the brokers.
#[derive(Clone, Debug, Default)]
pub(crate) struct Status {
    /// By partition, the offset after its last message.
    pub ends: BTreeMap<i32, i64>,
    pub idle: Vec<i32>,
    /// Why it is not reading.
    pub error: Option<Error>,
    /// By partition. One stays until it is skipped, since a partition that grows again would hide it.
    pub(super) gaps: BTreeMap<i32, Gap>,
}

impl Status {
    /// How many offsets are yet to be read, once that is known.
    pub fn lag(&self, topic: &Topic) -> Option<i64> {
        let behind = |(partition, end): (_, &i64)| (end - topic.cursors.get(partition).map_or(0, |at| at.next)).max(0);
        (!self.ends.is_empty()).then(|| self.ends.iter().map(behind).sum())
    }
}

/// Polls one topic on a thread of its own, and commits the rows together with their offsets.
pub(super) struct Reader {
    pub store: Arc<Store>,
    pub planner: Planner,
    pub allowed: AllowedBrokers,
    pub target: Target,
    pub status: Mutex<Status>,
    pub must_stop: AtomicBool,
}

impl Reader {
    pub fn run(&self) {
        while let Some((_, topic)) = self.stream() {
            let ending = catch_unwind(AssertUnwindSafe(|| self.read(&topic)));
            let Err(error) = ending.unwrap_or_else(|_| Err(Error::internal("a reader panicked"))) else { continue };
            if self.status.lock().error.replace(error.clone()).is_none() && self.stream().is_some() {
                tracing::warn!("stream {:?} is not reading: {:?}", self.target.name, error.message());
            }
            std::thread::sleep(RETRY);
        }
    }

    /// `None` once there is nothing more to do.
    fn stream(&self) -> Option<(Arc<Stream>, Arc<Topic>)> {
        let stream = self.store.catalog().stream(&self.target).ok()?.clone();
        let topic = stream.topic.clone()?;
        (!stream.closed && !self.must_stop.load(Ordering::Relaxed)).then_some((stream, topic))
    }

    /// From the stored offsets on, until the first error.
    fn read(&self, topic: &Topic) -> Result<()> {
        self.allowed.check(topic)?;
        // The start of a partition moves on, so a gap before it is looked for anew.
        if self.status.lock().gaps.values().any(|gap| gap.nearest < gap.next) {
            self.stop_at_gaps(&topic.cursors, [])?;
        }
        let (mut client, mut idleness, mut stored) = (Client::new(topic)?, Idleness::default(), topic.cursors.clone());
        let (mut partitions, [mut connected, mut partitions_due, mut ends_due]) =
            (Partitions::default(), [Instant::now(); 3]);
        while let Some((stream, _)) = self.stream() {
            let mut cursors = stored.clone();
            if Instant::now() >= partitions_due {
                self.join_partitions(&client, &mut partitions, &mut cursors)?;
                idleness.note_partitions(cursors.keys().copied());
                partitions_due = Instant::now() + PARTITION_INTERVAL;
            }
            let Polled { mut messages, positions, drained, was_cut_off, error } =
                client.poll(MAX_COMMIT_BYTES.min(self.store.limits.unit / 2));
            // A broker that is down for good cuts off each new client at once, and must not keep it from the others.
            if was_cut_off && connected.elapsed() > PARTITION_INTERVAL {
                (client, partitions) = (Client::new(topic)?, Partitions::default());
                (connected, partitions_due) = (Instant::now(), Instant::now());
                continue;
            }
            partitions.confirm(&mut messages, &cursors).or_else(|gap| self.stop_at_gaps(&cursors, [gap]))?;
            idleness.note_messages(messages.iter().map(|message| message.partition).dedup());
            idleness.note_drained(drained);
            for &Message { partition, mark, .. } in &messages {
                cursors
                    .entry(partition)
                    .and_modify(|cursor| (cursor.next, cursor.last) = (mark.offset + 1, Some(mark)));
            }
            for (partition, next) in positions {
                cursors.entry(partition).and_modify(|cursor| cursor.next = cursor.next.max(next));
            }
            // A burst may reach one partition before the others, so none counts as idle on old news.
            let idle_timeout = self.store.idle_timeout_of(&stream);
            let could_pass_any = !messages.is_empty() && idleness.silent(idle_timeout).next().is_some();
            let mut idle = Vec::new();
            if error.is_none() && (could_pass_any || Instant::now() >= ends_due) {
                let mut ends = client.ends(cursors.keys().copied())?;
                for (&partition, end) in ends.iter_mut() {
                    if let Some(cursor) = cursors.get(&partition).filter(|_| idleness.is_drained(partition, *end)) {
                        *end = cursor.next.min(*end);
                    }
                }
                let is_read = |partition: &i32| cursors.get(partition).map(|at| &at.next) >= ends.get(partition);
                idle = idleness.find_idle(is_read, idle_timeout);
                let mut status = self.status.lock();
                (status.ends, status.idle, ends_due) = (ends, idle.clone(), Instant::now() + END_INTERVAL);
            }
            stored = self.commit(&stream, stored, cursors, &messages, &idle)?;
            error.map_or(Ok(()), Err)?;
            if let Some(by) = idleness.take_idle_advance(&stream).filter(|_| idle_timeout.is_some()) {
                let (target, last_position) = (self.target.clone(), stream.last_position);
                self.store.commit(Change::AdvanceIdle { target, last_position, by })?;
            }
            self.status.lock().error = None;
        }
        Ok(())
    }

    /// Has the client read the partitions that it does not yet.
    fn join_partitions(&self, client: &Client, partitions: &mut Partitions, cursors: &mut Cursors) -> Result<()> {
        let (starts, is_first_visit) = (client.starts()?, cursors.is_empty());
        let new = Vec::from_iter(starts.into_iter().filter(|(partition, _)| !partitions.has(*partition)));
        if new.is_empty() {
            return Ok(());
        }
        let (ends, mut offsets, mut gaps) = (client.ends(new.iter().map(|new| new.0))?, BTreeMap::new(), Vec::new());
        for (partition, start) in new {
            // All of a partition that is added later is wanted.
            let cursor = cursors.entry(partition).or_insert(Cursor::at(if is_first_visit { start } else { 0 }));
            match partitions.join(partition, cursor, start, ends.get(&partition).copied().unwrap_or(cursor.next)) {
                Ok(offset) => _ = offsets.insert(partition, offset),
                Err(gap) => gaps.push((partition, gap)),
            }
        }
        self.status.lock().ends.extend(&ends);
        self.stop_at_gaps(cursors, gaps)?;
        client.read_from(&offsets)
    }

    /// Adds to the gaps that have not been skipped, and fails if there is any.
    fn stop_at_gaps(&self, cursors: &Cursors, new: impl IntoIterator<Item = (i32, Gap)>) -> Result<()> {
        let gaps = &mut self.status.lock().gaps;
        gaps.retain(|partition, gap| gap.next == cursors.get(partition).map_or(0, |cursor| cursor.next));
        gaps.extend(new);
        gaps.first_key_value().map_or(Ok(()), |(partition, gap)| Err(gap.error(&self.target.name, *partition)))
    }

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
        let units = stream.topic.as_ref().map(|topic| topic.epoch_units.clone()).unwrap_or_default();
        let (Decoded { batches, rejects, epoch_units, .. }, time) =
            (Decoded::of(messages, &destination, &units)?, time::now());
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
            let consumed =
                Consumed { stream: target, from, to: to.clone(), rows, rejects, watermark, time, epoch_units };
            self.store.commit(Change::Consumed(consumed))?;
        }
        Ok(to)
    }
}
