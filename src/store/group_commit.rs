//! Commits all the changes that wait for the log with one sync. Each succeeds or fails by itself.

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use itertools::Itertools;

use super::catalog::Catalog;
use super::change::{Change, Receipt};
use super::coalesce::coalesce_writes;
use super::log::Log;
use super::shared::{Request, Store};
use crate::error::{Error, Result};

impl Store {
    pub(super) fn enqueue(&self, change: Change) -> Result<Receipt> {
        self.enqueue_all(vec![change]).remove(0)
    }

    /// Whichever thread gets the log first commits the changes of all the others too.
    pub(super) fn enqueue_all(&self, changes: Vec<Change>) -> Vec<Result<Receipt>> {
        let replies = changes.iter().map(|_| Arc::new(OnceLock::new())).collect_vec();
        self.queue
            .lock()
            .extend(changes.into_iter().zip(replies.clone()).map(|(change, reply)| Request { change, reply }));
        let mut log = self.log.lock();
        if replies.iter().any(|reply| reply.get().is_none()) {
            let group = std::mem::take(&mut *self.queue.lock());
            self.commit_group(&mut log, group);
        }
        let abandoned = || Err(Error::internal("a commit was abandoned"));
        replies.iter().map(|reply| reply.get().cloned().unwrap_or_else(abandoned)).collect()
    }

    fn commit_group(&self, log: &mut Log, group: Vec<Request>) {
        let (mut catalog, mut logged, mut outcomes) = (Catalog::clone(&self.catalog()), Vec::new(), Vec::new());
        // A change that fails spoils its copy. That is rare, so the group shares one copy until it happens.
        let mut has_failed = false;
        while let Some(Request { change, .. }) = group.get(outcomes.len()) {
            let before = has_failed.then(|| catalog.clone());
            let rest = group[outcomes.len()..].iter().map(|request| &request.change).filter(|_| !has_failed);
            let (change, count) = coalesce_writes(&catalog, rest).unwrap_or_else(|| (change.clone(), 1));
            match (catalog.record(change), before) {
                (Ok((receipt, records)), _) => {
                    logged.extend(records);
                    outcomes.extend(std::iter::repeat_n(Ok(receipt), count));
                }
                (Err(error), Some(before)) => {
                    catalog = before;
                    outcomes.push(Err(error));
                }
                (Err(_), None) => {
                    (catalog, logged, outcomes, has_failed) = (Catalog::clone(&self.catalog()), vec![], vec![], true)
                }
            }
        }
        let written = log.append(&logged);
        if !logged.is_empty() {
            self.log_is_failing.store(written.is_err(), Ordering::Relaxed);
        }
        if written.is_ok() {
            catalog.log_bytes = log.bytes();
            self.publish(catalog);
        }
        for (Request { reply, .. }, outcome) in group.into_iter().zip(outcomes) {
            _ = reply.set(written.clone().and(outcome));
        }
    }
}
