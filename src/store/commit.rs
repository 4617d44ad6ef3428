//! The ways to commit a change, and what must happen before it goes to the log.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use itertools::Itertools;
use parking_lot::RwLock;

use super::catalog::Catalog;
use super::change::{Change, Receipt};
use super::checkpoint::{Extent, Snapshots};
use super::relation::Relation;
use super::shared::Store;
use crate::error::{Code, Result};

impl Store {
    /// The change that adds a relation which was planned against `catalog`, or replaces the one of that name.
    pub fn creation(&self, catalog: &Catalog, name: &str, mut relation: Relation) -> Result<Change> {
        // It has its id before its commit, so that its transaction can write to it. The next is for a topic's rejects.
        self.last_id.fetch_max(self.catalog().last_id, Ordering::Relaxed);
        relation.set_id(self.last_id.fetch_add(2, Ordering::Relaxed) + 1);
        let reads = relation.reads().iter().map(|read| catalog.target(read)).try_collect()?;
        Ok(Change::Create { name: name.into(), relation, replaces: catalog.get(name).is_some(), reads })
    }

    /// Blocks until `change` is on disk and visible. Changes that wait together share one sync.
    pub fn commit(&self, change: Change) -> Result<Receipt> {
        let may_free_space =
            change.parts().iter().all(|it| matches!(it, Change::Drop { .. } | Change::SetOptions { .. }));
        if may_free_space {
            return self.commit_even_if_full(change);
        }
        if change.adds_rows() {
            self.prepare_for_rows()?;
        }
        self.commit_now(change)
    }

    /// For a change after which files can be deleted.
    fn commit_even_if_full(&self, change: Change) -> Result<Receipt> {
        let was_short = !self.can_write() || !*self.has_reserve.lock() || self.last_failure.lock().is_some();
        let receipt = match self.commit_now(change.clone()) {
            Err(error) if error.code() == Code::DiskFull => {
                let _reserve = self.use_reserve();
                self.commit_now(change)?
            }
            outcome if !was_short => return outcome,
            outcome => outcome?,
        };
        self.free_space();
        Ok(receipt)
    }

    /// Waits until the store can take more rows.
    fn prepare_for_rows(&self) -> Result<()> {
        self.leave_backup()?;
        self.check_reserve()?;
        self.apply_backpressure()
    }

    fn commit_now(&self, mut change: Change) -> Result<Receipt> {
        let locks = self.write_locks_of(&change);
        let (mut _exclusive, mut _shared) = (Vec::new(), Vec::new());
        if change.has_spilled() {
            _exclusive = locks.iter().map(|lock| lock.write()).collect();
            self.files.disk.begin_changes();
            // A preview puts spilled rows in archive files, which the change then names.
            self.preview(&mut change)?;
        } else {
            _shared = locks.iter().map(|lock| lock.read()).collect();
        }
        if !change.creates_query() {
            return self.enqueue(change);
        }
        // Retention must either know of a new query, or be done with the files before that reads any.
        loop {
            let readers = self.readers.lock();
            if !readers.is_in_doubt {
                return self.enqueue(change);
            }
            drop(readers);
            self.checkpoint_to(Extent::WorthAFile, &Snapshots::new())?;
        }
    }

    /// Commits the results of several queries with one sync, unless some have spilled. Each can fail by itself.
    pub fn commit_all(&self, changes: Vec<Change>) -> Vec<Result<Receipt>> {
        if changes.iter().any(Change::has_spilled) {
            return changes.into_iter().map(|change| self.commit(change)).collect();
        }
        match changes.iter().any(Change::must_be_logged).then(|| self.prepare_for_rows()) {
            Some(Err(error)) => vec![Err(error); changes.len()],
            _ => self.enqueue_all(changes),
        }
    }

    /// Commits several writes with one sync. It gives back those that are very large, or would have to wait for one that is.
    pub fn commit_promptly(&self, writes: Vec<Change>) -> Vec<Result<Result<Receipt>, Change>> {
        if let Err(error) = self.prepare_for_rows() {
            return vec![Ok(Err(error)); writes.len()];
        }
        let locks = writes.iter().map(|write| self.write_locks_of(write)).collect_vec();
        let (mut shared, mut prompt, mut refused) = (Vec::new(), Vec::new(), Vec::new());
        for (write, locks) in writes.into_iter().zip(&locks) {
            let guards = locks.iter().map(|lock| lock.try_read()).collect::<Option<Vec<_>>>();
            if guards.is_some() && !write.has_spilled() {
                shared.push(guards);
                prompt.push(write);
                refused.push(None);
            } else {
                refused.push(Some(write));
            }
        }
        let mut outcomes = self.enqueue_all(prompt).into_iter();
        refused.into_iter().filter_map(|write| write.map(Err).or_else(|| outcomes.next().map(Ok))).collect()
    }

    /// The locks of the streams that `change` writes to, in an order that is the same for everyone.
    fn write_locks_of(&self, change: &Change) -> Vec<Arc<RwLock<()>>> {
        let catalog = self.catalog();
        let targets = change.targets().into_iter().sorted_by_key(|target| target.id).dedup();
        targets.filter_map(|target| Some(catalog.stream(target).ok()?.write_lock.clone())).collect()
    }
}
