//! Everything that is stored: the catalog, the log, and the rows of streams and tables.
//!
//! The whole state is one immutable [`Catalog`]. A [`Change`] is applied to a copy of it, appended to
//! the log and synced, and only then does the copy become current. A query keeps the catalog that it
//! started with, so it sees each row once even while a checkpoint moves that row to the archive.
//! Recovery reads the manifest, and applies the logged changes with the same code.

mod archive;
mod backup;
mod budget;
mod catalog;
mod change;
mod checkpoint;
mod chunk;
mod disk;
mod encoding;
mod file;
mod history;
mod idle;
mod log;
mod manifest;
mod probes;
mod recovery;
mod relation;
mod retention;
mod scan;
mod staging;
mod stream;

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};

use itertools::Itertools;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::error::{Error, Result};
pub(crate) use archive::stored_field;
pub(crate) use budget::Budget;
pub(crate) use catalog::Catalog;
pub(crate) use change::{Change, Edit, Receipt, Target, Write};
pub(crate) use checkpoint::Snapshots;
pub(crate) use chunk::{Chunk, Key, POSITION, TIME, bytes_of};
#[cfg(test)]
pub(crate) use disk::File;
pub(crate) use disk::{Disk, Folder, MemoryDisk};
pub(crate) use encoding::Batch;
pub(crate) use file::NewFile;
use file::{Files, StoredFile};
pub(crate) use history::{Edition, History};
pub(crate) use idle::IdleClock;
use log::Log;
pub(crate) use probes::{Probe, Probes, has_exact_statistics};
pub(crate) use relation::{Columns, Continuous, Input, Progress, Relation, Snapshot, Status, Table, View};
pub(crate) use retention::Lease;
use retention::Readers;
pub(crate) use scan::{Scan, Selection};
pub(crate) use stream::{Stream, StreamOptions};

struct Request {
    change: Change,
    reply: Arc<OnceLock<Result<Receipt>>>,
}

/// Locks are taken in this order: a stream's gate, `listed`, `readers`, `log`.
pub(crate) struct Store {
    files: Files,
    pub budget: Budget,
    current: watch::Sender<Arc<Catalog>>,
    queue: Mutex<Vec<Request>>,
    /// Held for the whole of a checkpoint.
    listed: Mutex<Vec<Arc<StoredFile>>>,
    readers: Mutex<Readers>,
    /// Whoever holds this may replace the current catalog.
    log: Mutex<Log>,
    staged_bytes: Arc<AtomicUsize>,
}

impl Store {
    pub fn open(disk: Arc<dyn Disk>, budget: Budget) -> Result<Self> {
        let recovery::Recovered { catalog, log, files, listed, version } = recovery::recover(disk)?;
        let store = Self {
            files,
            budget,
            current: watch::Sender::new(Arc::new(catalog)),
            queue: Mutex::default(),
            listed: listed.into(),
            readers: Mutex::default(),
            log: log.into(),
            staged_bytes: Arc::default(),
        };
        // A log has the format of its manifest, so an older one must be left behind before anything is logged.
        if version < encoding::FORMAT_VERSION {
            store.checkpoint(&Snapshots::new())?;
        }
        Ok(store)
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.current.borrow().clone()
    }

    /// Sees each new catalog.
    pub fn watch(&self) -> watch::Receiver<Arc<Catalog>> {
        self.current.subscribe()
    }

    /// Blocks until `change` is on disk and visible. Changes that wait together share one sync.
    pub fn commit(&self, mut change: Change) -> Result<Receipt> {
        if matches!(change, Change::Writes(_) | Change::Results { .. }) && change.must_be_logged() {
            self.keep_pace()?;
        }
        let gates = self.gates_of(&change);
        match (change.has_spilled(), &mut change) {
            (true, Change::Writes(writes)) => {
                let _held_alone = gates.iter().map(|gate| gate.write()).collect_vec();
                // Only the files that this makes are wanted.
                self.preview(writes)?;
                self.enqueue(change)
            }
            // Retention must either know of a new query, or be done with the files before that reads any.
            (_, Change::Create { relation: Relation::Stream(results), .. }) if results.query.is_some() => loop {
                let readers = self.readers.lock();
                if !readers.is_in_doubt {
                    return self.enqueue(change);
                }
                drop(readers);
                self.checkpoint(&Snapshots::new())?;
            },
            _ => {
                let _shared = gates.iter().map(|gate| gate.read()).collect_vec();
                self.enqueue(change)
            }
        }
    }

    /// A file for the snapshot of a query.
    pub fn new_snapshot(&self, query: &Target) -> Result<NewFile> {
        self.files.create(file::Kind::SNAPSHOT, query.id)
    }

    /// In an order that is the same for everyone.
    fn gates_of(&self, change: &Change) -> Vec<Arc<parking_lot::RwLock<()>>> {
        let (catalog, targets) =
            (self.catalog(), change.targets().into_iter().sorted_by_key(|target| target.id).dedup());
        targets.filter_map(|target| Some(catalog.stream(target).ok()?.gate.clone())).collect()
    }

    fn enqueue(&self, change: Change) -> Result<Receipt> {
        let reply = Arc::new(OnceLock::new());
        self.queue.lock().push(Request { change, reply: reply.clone() });
        let mut log = self.log.lock();
        if reply.get().is_none() {
            let group = std::mem::take(&mut *self.queue.lock());
            self.commit_group(&mut log, group);
        }
        reply.get().cloned().unwrap_or_else(|| Err(Error::internal("a commit was abandoned")))
    }

    fn commit_group(&self, log: &mut Log, group: Vec<Request>) {
        let mut catalog = Catalog::clone(&self.catalog());
        let (mut logged, mut replies) = (Vec::new(), Vec::new());
        for Request { change, reply } in group {
            let mut changed = catalog.clone();
            let outcome = changed.record(change).map(|(receipt, records)| {
                catalog = changed;
                logged.extend(records);
                receipt
            });
            replies.push((reply, outcome));
        }
        let written = log.append(&logged);
        if written.is_ok() {
            catalog.log_bytes = log.bytes();
            self.current.send_replace(Arc::new(catalog));
        }
        for (reply, outcome) in replies {
            _ = reply.set(written.clone().and(outcome));
        }
    }
}
