//! Streams that read Kafka topics.
//!
//! Each has a [`reader`], which commits the rows of some messages together with the offsets after them. Kafka keeps no
//! offsets for it. After any error, and after a crash, it starts again from the stored ones.

#[cfg_attr(not(feature = "kafka"), path = "no_client.rs")]
mod client;
mod message;
pub(super) mod options;
mod pace;
mod partitions;
mod reader;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use parking_lot::Mutex;

use super::compute::STACK_BYTES;
use crate::error::{Code, Error, Result};
use crate::plan::Planner;
use crate::store::{Change, Consumed, Cursor, Reject, Store, Stream, Target, Topic};
use crate::types::time::{self, MIN_TIME};
use partitions::Gap;
use reader::Reader;

/// The brokers that streams may name. `None` allows any.
#[derive(Clone, Debug, Default)]
pub(crate) struct AllowedBrokers(pub Option<Vec<String>>);

impl AllowedBrokers {
    pub(super) fn check(&self, topic: &Topic) -> Result<()> {
        let Some(allowed) = &self.0 else { return client::check_support() };
        match topic.brokers.iter().find(|broker| !allowed.iter().any(|known| known.eq_ignore_ascii_case(broker))) {
            Some(broker) => Err(Code::Forbidden
                .error(format!("this server does not let clients name the broker {broker}"))
                .with_hint("Start it with --kafka-allow ADDR,….")),
            None => client::check_support(),
        }
    }
}

/// What a reader has last heard from the brokers.
#[derive(Clone, Debug, Default)]
pub(crate) struct Status {
    /// By partition, the offset after its last message.
    pub ends: BTreeMap<i32, i64>,
    pub idle: Vec<i32>,
    /// Why it is not reading.
    pub error: Option<Error>,
    /// By partition. One stays until it is skipped, since a partition that grows again would hide it.
    gaps: BTreeMap<i32, Gap>,
}

impl Status {
    /// How many offsets are yet to be read, once that is known.
    pub fn lag(&self, topic: &Topic) -> Option<i64> {
        let behind = |(partition, end): (_, &i64)| (end - topic.cursors.get(partition).map_or(0, |at| at.next)).max(0);
        (!self.ends.is_empty()).then(|| self.ends.iter().map(behind).sum())
    }
}

#[derive(Default)]
struct Shared {
    status: Mutex<Status>,
    must_stop: AtomicBool,
}

type Running = (Arc<Shared>, JoinHandle<()>);

pub(crate) struct Readers {
    pub(super) allowed: AllowedBrokers,
    /// By the id of their stream. `None` unless the database is serving.
    running: Mutex<Option<HashMap<u64, Running>>>,
}

impl Readers {
    pub(super) fn new(allowed: AllowedBrokers) -> Self {
        Self { allowed, running: Mutex::default() }
    }

    pub(super) fn start(&self, store: &Arc<Store>, planner: &Planner) {
        self.running.lock().get_or_insert_default();
        self.sync(store, planner);
    }

    /// Starts a reader for each open stream that needs one. It ends by itself when that is closed or dropped.
    pub(super) fn sync(&self, store: &Arc<Store>, planner: &Planner) {
        let Some(running) = &mut *self.running.lock() else { return };
        running.retain(|_, (_, thread)| !thread.is_finished());
        for (name, stream) in store.catalog().streams() {
            if stream.topic.is_none() || stream.closed || running.contains_key(&stream.id) {
                continue;
            }
            let (target, shared) = (Target { name: name.into(), id: stream.id }, Arc::<Shared>::default());
            let (store, planner, allowed) = (store.clone(), planner.clone(), self.allowed.clone());
            let reader = Reader { store, planner, allowed, target, shared: shared.clone() };
            match std::thread::Builder::new().name("kafka".into()).stack_size(STACK_BYTES).spawn(|| reader.run()) {
                Ok(thread) => _ = running.insert(stream.id, (shared, thread)),
                Err(error) => tracing::warn!("stream {name:?} cannot read its topic: {error}"),
            }
        }
    }

    /// Their threads end within seconds.
    pub(super) fn stop(&self) -> Vec<JoinHandle<()>> {
        let stop = |(shared, thread): (Arc<Shared>, _)| {
            shared.must_stop.store(true, Ordering::Relaxed);
            thread
        };
        self.running.lock().take().into_iter().flat_map(HashMap::into_values).map(stop).collect()
    }

    pub fn status(&self, stream: &Stream) -> Status {
        match &*self.running.lock() {
            _ if stream.topic.is_none() || stream.closed => Status::default(),
            Some(running) => {
                running.get(&stream.id).map(|(shared, _)| shared.status.lock().clone()).unwrap_or_default()
            }
            None => Status { error: Some(Code::WrongState.error("only a server reads topics")), ..Status::default() },
        }
    }

    /// Goes on after the messages that the brokers no longer have, and leaves a reject for each gap.
    pub(super) fn skip_gaps(&self, target: Target, stream: &Stream) -> Result<Change> {
        let (from, gaps) =
            (stream.topic.as_ref().map(|topic| topic.cursors.clone()).unwrap_or_default(), self.status(stream).gaps);
        let (mut to, mut rejects) = (from.clone(), Vec::new());
        for (partition, Gap { next, nearest, .. }) in gaps {
            let cursor = to.entry(partition).or_insert(Cursor::at(0));
            if cursor.next == next {
                let reason = format!("the broker no longer had this offset, and reading went on from {nearest}");
                rejects.push(Reject { partition, offset: next, reason, payload: None });
                (cursor.next, cursor.last) = (nearest, None);
            }
        }
        if rejects.is_empty() {
            return Err(
                Code::WrongState.error(format!("stream \"{}\" is not stopped at deleted messages", target.name))
            );
        }
        let (rows, watermark, time) = (Vec::new(), MIN_TIME, time::now());
        Ok(Change::Consumed(Consumed {
            stream: target,
            from,
            to,
            rows,
            rejects,
            watermark,
            time,
            epoch_units: BTreeMap::new(),
        }))
    }
}

impl Drop for Readers {
    fn drop(&mut self) {
        self.stop();
    }
}
