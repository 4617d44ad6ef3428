//! Everything that is stored: the catalog, the log, and the rows of streams and tables.
//!
//! The whole state is one immutable [`Catalog`]. A [`Change`] is applied to a copy of it, appended to
//! the log and synced, and only then does the copy become current. A query keeps the catalog that it
//! started with, so it sees each row once even while a checkpoint moves that row to the archive.
//! Recovery reads the manifest, and applies the logged changes with the same code.

mod archive;
mod catalog;
mod change;
mod checkpoint;
mod chunk;
mod disk;
mod encoding;
mod log;
mod manifest;
mod parquet;
mod relation;
mod scan;
mod stream;

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::watch;

pub(crate) use self::parquet::ParquetFile;
use crate::error::{Error, Result};
pub(crate) use archive::stored_field;
pub(crate) use catalog::Catalog;
pub(crate) use change::{Change, Edit, Receipt, Target, Write};
use checkpoint::Checkpoints;
pub(crate) use chunk::{Key, POSITION, TIME};
pub(crate) use disk::{Disk, Folder, MemoryDisk};
pub(crate) use encoding::Batch;
use log::Log;
pub(crate) use relation::{Columns, Continuous, Input, Progress, Relation, Status, Table, View};
pub(crate) use scan::{Scan, Selection};
pub(crate) use stream::{Stream, StreamOptions};

struct Request {
    change: Change,
    reply: Arc<OnceLock<Result<Receipt>>>,
}

pub(crate) struct Store {
    disk: Arc<dyn Disk>,
    current: watch::Sender<Arc<Catalog>>,
    queue: Mutex<Vec<Request>>,
    /// Whoever holds this may replace the current catalog.
    log: Mutex<Log>,
    /// Held for the whole of a checkpoint.
    checkpoints: Mutex<Checkpoints>,
}

impl Store {
    pub fn open(disk: Arc<dyn Disk>) -> Result<Self> {
        let manifest::Recovered { mut catalog, first_segment, next_file } = manifest::recover(&disk)?;
        let checkpoints = Mutex::new(Checkpoints { next_file, listed: checkpoint::files_of(&catalog) });
        let log = Log::recover(&disk, first_segment, |changes| {
            changes.iter().try_for_each(|change| catalog.apply(change).map(drop))
        })?;
        catalog.log_bytes = log.bytes();
        let current = watch::Sender::new(Arc::new(catalog));
        Ok(Self { disk, current, queue: Mutex::default(), log: Mutex::new(log), checkpoints })
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.current.borrow().clone()
    }

    /// Sees each new catalog.
    pub fn watch(&self) -> watch::Receiver<Arc<Catalog>> {
        self.current.subscribe()
    }

    /// Blocks until `change` is on disk and visible. Changes that wait together share one sync.
    pub fn commit(&self, change: Change) -> Result<Receipt> {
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
            let outcome = changed.apply(&change);
            if outcome.is_ok() {
                catalog = changed;
                logged.extend(change.must_be_logged().then_some(change));
            }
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
