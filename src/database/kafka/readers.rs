//! Starts and stops the readers of topics.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;

use parking_lot::Mutex;

use super::options::AllowedBrokers;
use super::partitions::Gap;
use super::reader::{Reader, Status};
use crate::database::compute::STACK_BYTES;
use crate::error::{Code, Result};
use crate::plan::Planner;
use crate::store::{Change, Consumed, Cursor, Reject, Store, Stream, Target};
use crate::types::time::{self, MIN_TIME};

/// The thread owns its reader, so that one which has ended holds nothing.
type Running = (Weak<Reader>, JoinHandle<()>);

/// A thread for each open stream that reads a topic.
pub(crate) struct Readers {
    pub allowed: AllowedBrokers,
    /// By the id of their stream. `None` unless the database is serving.
    running: Mutex<Option<HashMap<u64, Running>>>,
}

impl Readers {
    pub fn new(allowed: AllowedBrokers) -> Self {
        Self { allowed, running: Mutex::default() }
    }

    pub fn start(&self, store: &Arc<Store>, planner: &Planner) {
        self.running.lock().get_or_insert_default();
        self.sync(store, planner);
    }

    /// Starts a reader for each open stream that needs one. It ends by itself when that is closed or dropped.
    pub fn sync(&self, store: &Arc<Store>, planner: &Planner) {
        let Some(running) = &mut *self.running.lock() else { return };
        running.retain(|_, (_, thread)| !thread.is_finished());
        for (name, stream) in store.catalog().topic_streams() {
            if stream.closed || running.contains_key(&stream.id) {
                continue;
            }
            let (target, (status, must_stop)) = (Target { name: name.into(), id: stream.id }, Default::default());
            let (store, planner, allowed) = (store.clone(), planner.clone(), self.allowed.clone());
            let reader = Arc::new(Reader { store, planner, allowed, target, status, must_stop });
            let (weak, builder) = (Arc::downgrade(&reader), std::thread::Builder::new().stack_size(STACK_BYTES));
            match builder.name("kafka".into()).spawn(move || reader.run()) {
                Ok(thread) => _ = running.insert(stream.id, (weak, thread)),
                Err(error) => tracing::warn!("stream {name:?} cannot read its topic: {error}"),
            }
        }
    }

    /// Their threads end within seconds.
    pub fn stop(&self) -> Vec<JoinHandle<()>> {
        let stop = |(reader, thread): Running| {
            reader.upgrade().inspect(|reader| reader.must_stop.store(true, Ordering::Relaxed));
            thread
        };
        self.running.lock().take().into_iter().flat_map(HashMap::into_values).map(stop).collect()
    }

    pub fn status(&self, stream: &Stream) -> Status {
        match &*self.running.lock() {
            _ if stream.topic.is_none() || stream.closed => Status::default(),
            Some(running) => {
                let reader = running.get(&stream.id).and_then(|(reader, _)| reader.upgrade());
                reader.map(|reader| reader.status.lock().clone()).unwrap_or_default()
            }
            None => Status { error: Some(Code::WrongState.error("only a server reads topics")), ..Status::default() },
        }
    }

    /// Goes on after the messages that the brokers no longer have, and leaves a reject for each gap.
    pub fn skip_gaps(&self, target: Target, stream: &Stream) -> Result<Change> {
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
            let message = format!("stream \"{}\" is not stopped at deleted messages", target.name);
            return Err(Code::WrongState.error(message));
        }
        let (rows, watermark, time, epoch_units) = (Vec::new(), MIN_TIME, time::now(), BTreeMap::new());
        Ok(Change::Consumed(Consumed { stream: target, from, to, rows, rejects, watermark, time, epoch_units }))
    }
}

impl Drop for Readers {
    fn drop(&mut self) {
        self.stop();
    }
}
