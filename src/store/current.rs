//! The current catalog, and the ways to wait for the next.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Condvar, Mutex};
use tokio::sync::{Notify, watch};

use super::Store;
use super::catalog::Catalog;

pub(super) struct Current {
    catalogs: watch::Sender<Arc<Catalog>>,
    /// For threads that block.
    replaced: (Mutex<()>, Condvar),
    log_is_long: Notify,
}

impl Current {
    pub fn new(catalog: Catalog) -> Self {
        let catalogs = watch::Sender::new(Arc::new(catalog));
        Self { catalogs, replaced: Default::default(), log_is_long: Notify::new() }
    }
}

impl Store {
    pub fn catalog(&self) -> Arc<Catalog> {
        self.current.catalogs.borrow().clone()
    }

    /// Sees each new catalog.
    pub fn watch(&self) -> watch::Receiver<Arc<Catalog>> {
        self.current.catalogs.subscribe()
    }

    /// Blocks until `is_wanted` holds for the current catalog, and returns false if `deadline` came first.
    pub fn wait_for(&self, deadline: Instant, is_wanted: impl Fn(&Catalog) -> bool) -> bool {
        let (lock, replaced) = &self.current.replaced;
        !replaced.wait_while_until(&mut lock.lock(), |()| !is_wanted(&self.catalog()), deadline).timed_out()
    }

    /// Waits until a unit has been logged since the last checkpoint. A watcher would be woken by every commit.
    pub async fn checkpoint_due(&self) {
        while self.catalog().log_bytes < self.budget.unit as u64 {
            self.current.log_is_long.notified().await;
        }
    }

    /// The caller holds the log.
    pub(super) fn publish(&self, catalog: Catalog) {
        let (Current { catalogs, replaced: (lock, replaced), log_is_long }, logged) =
            (&self.current, catalog.log_bytes);
        let _old = catalogs.send_replace(Arc::new(catalog));
        // A thread that has seen the old one is waiting by the time that it lets go of the lock.
        drop(lock.lock());
        replaced.notify_all();
        if logged >= self.budget.unit as u64 {
            log_is_long.notify_one();
        }
    }
}
