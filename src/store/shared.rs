//! The state that all users of a store share, and the ways to read it and to wait for its next version.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use datafusion::execution::memory_pool::{MemoryPool, UnboundedMemoryPool};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::catalog::Catalog;
use super::change::{Change, Receipt};
use super::file::{FileList, Files};
use super::limits::BufferLimits;
use super::log::Log;
use super::registry::Registry;
use super::retention::{Lease, Readers};
use super::scan::Selection;
use crate::error::{Error, Result};

/// All the data of one database.
///
/// [`Store::catalog`] gives the current version to read, and [`Store::commit`] makes the next. A version becomes current
/// only once its changes are on disk. Any thread may call any method. The store has no thread of its own, so its owner
/// calls [`Store::checkpoint_to`] from time to time.
///
/// Locks are taken in this order: a stream's `write_lock`, `listed`, `readers`, `log`.
pub(crate) struct Store {
    pub limits: BufferLimits,
    pub(super) files: Arc<Files>,
    catalogs: watch::Sender<Arc<Catalog>>,
    on_publish: OnceLock<Box<dyn Fn() + Send + Sync>>,
    log_is_long: Notify,
    /// The changes that the next sync of the log is to commit.
    pub(super) queue: Mutex<Vec<Request>>,
    /// Whoever holds this may replace the current catalog.
    pub(super) log: Mutex<Log>,
    /// The files that a restart may need. It is held for the whole of a checkpoint.
    pub(super) listed: Mutex<FileList>,
    /// The last error of a checkpoint, with its number among the failures.
    pub(super) last_failure: Mutex<Option<(u64, Error)>>,
    pub(super) readers: Mutex<Readers>,
    /// Counts what all uncommitted rows take in memory. They spill to stay within their limit.
    pub(super) staged: Arc<dyn MemoryPool>,
    pub(super) log_is_failing: AtomicBool,
    pub(super) deletion_is_failing: AtomicBool,
    /// The last id that has been given to a relation, committed or not.
    pub(super) last_id: AtomicU64,
    /// The running queries, by the id of a stream that they read and by whether only its watermark can decide some of
    /// their results. An idle stream moves on only for their sake.
    pub time_waiters: Arc<Registry<(u64, bool), ()>>,
    /// Whether the reserve of disk space is known to be there, at its full size.
    pub(super) has_reserve: Mutex<bool>,
}

/// A change that waits to be committed, and the place for its outcome.
pub(super) struct Request {
    pub change: Change,
    pub reply: Arc<OnceLock<Result<Receipt>>>,
}

impl Store {
    pub(super) fn new(files: Files, limits: BufferLimits, catalog: Catalog, log: Log, listed: FileList) -> Self {
        Self {
            limits,
            files: Arc::new(files),
            last_id: catalog.last_id.into(),
            catalogs: watch::Sender::new(Arc::new(catalog)),
            on_publish: OnceLock::new(),
            log_is_long: Notify::new(),
            queue: Mutex::default(),
            log: log.into(),
            listed: listed.into(),
            last_failure: Mutex::default(),
            readers: Mutex::default(),
            staged: Arc::new(UnboundedMemoryPool::default()),
            log_is_failing: false.into(),
            deletion_is_failing: false.into(),
            time_waiters: Arc::default(),
            has_reserve: false.into(),
        }
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.catalogs.borrow().clone()
    }

    /// Sees each new catalog.
    pub fn watch(&self) -> watch::Receiver<Arc<Catalog>> {
        self.catalogs.subscribe()
    }

    /// Has `notify` called after each new catalog, on the thread that commits. It must be quick. Only one can be set.
    pub fn on_publish(&self, notify: impl Fn() + Send + Sync + 'static) {
        _ = self.on_publish.set(Box::new(notify));
    }

    /// Waits until a unit has been logged since the last checkpoint. A watcher would be woken by every commit.
    pub async fn checkpoint_due(&self) {
        while self.catalog().log_bytes < self.limits.unit as u64 {
            self.log_is_long.notified().await;
        }
    }

    /// Whether the log took the last change.
    pub fn can_write(&self) -> bool {
        !self.log_is_failing.load(Ordering::Relaxed)
    }

    /// A lease on those of `rows` that the stream has once this returns, or gets later.
    pub fn lease(&self, stream: u64, rows: Selection) -> Lease {
        self.readers.lock().leases.add(stream, rows.into())
    }

    /// Makes `catalog` the current one. The caller holds the log.
    pub(super) fn publish(&self, catalog: Catalog) {
        let logged = catalog.log_bytes;
        let _old = self.catalogs.send_replace(Arc::new(catalog));
        self.on_publish.get().inspect(|notify| notify());
        if logged >= self.limits.unit as u64 {
            self.log_is_long.notify_one();
        }
    }
}
