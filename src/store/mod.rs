//! Everything that is stored: the catalog, the log, and the rows of streams and tables.
//!
//! The whole state is one immutable [`Catalog`]. A [`Change`] is applied to a copy of it, appended to
//! the log and synced, and only then does the copy become current. A query keeps the catalog that it
//! started with, so it sees each row once even while a checkpoint moves that row to the archive.
//! Recovery reads the manifest, and applies the logged changes with the same code.

mod archive;
mod backup;
mod budget;
mod by_key;
mod catalog;
mod change;
mod checkpoint;
mod chunk;
mod claim;
mod current;
mod disk;
mod encoding;
mod excerpt;
mod fetched;
mod file;
mod history;
mod idle;
mod late;
mod log;
mod manifest;
mod options;
mod probes;
mod query;
mod recovery;
mod relation;
mod retention;
mod room;
mod scan;
mod staging;
mod start;
mod state;
mod stream;
mod table;
mod table_log;
mod tiered;
mod together;
mod topic;

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use itertools::Itertools;
use parking_lot::Mutex;

use crate::error::{Error, Result};
pub(crate) use archive::stored_field;
pub(crate) use backup::{is_data_folder, is_used_by_store, new_backup};
pub(crate) use budget::Budget;
pub(crate) use by_key::{KeyCondition, RowsByKey};
pub(crate) use catalog::Catalog;
pub(crate) use change::{Change, Edit, Receipt, Target, Write, WriteId};
pub(crate) use checkpoint::{Extent, Snapshots};
pub(crate) use chunk::{Chunk, Key, POSITION, TIME, bytes_of};
use current::Current;
pub(crate) use disk::{Disk, File, Folder, MemoryDisk};
pub(crate) use encoding::{Batch, FORMAT_VERSION};
pub(crate) use excerpt::{Excerpt, Stretch};
pub(crate) use fetched::Fetched;
use file::{Files, StoredFile};
pub(crate) use history::{DataVersion, History};
pub(crate) use idle::{IdleClock, TimeWaiter};
use log::Log;
pub(crate) use manifest::UNFINISHED;
pub(crate) use options::{IdleTimeout, OnLate, StreamOptions};
pub(crate) use probes::{Probe, Probes, has_exact_statistics};
pub(crate) use query::{
    Continuous, Failure, Handover, Input, Lookups, Progress, Reach, Snapshot, Start, Status, TimeColumn,
};
pub(crate) use relation::{Columns, Relation, View};
pub(crate) use retention::Lease;
use retention::Readers;
pub(crate) use scan::{Scan, Selection, in_order};
pub(crate) use state::{NewState, State};
pub(crate) use stream::Stream;
pub(crate) use table::Table;
pub(crate) use table_log::{Subscriber, TableReader};
pub(crate) use tiered::Tiered;
pub(crate) use topic::{Consumed, Cursor, Cursors, EpochUnits, Mark, Reject, Topic};

struct Request {
    change: Change,
    reply: Arc<OnceLock<Result<Receipt>>>,
}

/// Locks are taken in this order: a stream's gate, `listed`, `readers`, `log`.
pub(crate) struct Store {
    files: Files,
    pub budget: Budget,
    current: Current,
    queue: Mutex<Vec<Request>>,
    /// Held for the whole of a checkpoint.
    listed: Mutex<Vec<Arc<StoredFile>>>,
    /// Of a checkpoint, with its number among the failures.
    last_failure: Mutex<Option<(u64, Error)>>,
    readers: Mutex<Readers>,
    /// Whoever holds this may replace the current catalog.
    log: Mutex<Log>,
    staged_bytes: Arc<AtomicUsize>,
    log_is_failing: AtomicBool,
    deletion_is_failing: AtomicBool,
    /// The last id that has been given to a relation, committed or not.
    last_id: AtomicU64,
    time_waiters: idle::TimeWaiters,
    reserve: room::Reserve,
}

impl Store {
    pub fn open(disk: Arc<dyn Disk>, budget: Budget) -> Result<Self> {
        let recovery::Recovered { catalog, log, files, listed, version } = recovery::recover(disk)?;
        let store = Self {
            last_id: catalog.last_id().into(),
            files,
            budget,
            current: Current::new(catalog),
            queue: Mutex::default(),
            listed: listed.into(),
            last_failure: Mutex::default(),
            readers: Mutex::default(),
            log: log.into(),
            staged_bytes: Arc::default(),
            log_is_failing: AtomicBool::new(false),
            deletion_is_failing: AtomicBool::new(false),
            time_waiters: Default::default(),
            reserve: Default::default(),
        };
        // A log has the format of its manifest, so an older one must be left behind before anything is logged.
        if version < encoding::FORMAT_VERSION {
            store.checkpoint(&Snapshots::new())?;
        }
        // A full disk must not keep the database from opening, or nothing could be dropped.
        _ = store.keep_reserve();
        Ok(store)
    }

    /// The change that adds a relation which was planned against `catalog`, or replaces the one of that name.
    pub fn creation(&self, catalog: &Catalog, name: &str, mut relation: Relation) -> Result<Change> {
        // It has its id before its commit, so that its transaction can write to it. The next is for a topic's rejects.
        self.last_id.fetch_max(self.catalog().last_id(), Ordering::Relaxed);
        relation.set_id(self.last_id.fetch_add(2, Ordering::Relaxed) + 1);
        let reads = relation.reads().iter().map(|read| catalog.target(read)).try_collect()?;
        Ok(Change::Create { name: name.into(), relation, replaces: catalog.get(name).is_some(), reads })
    }

    /// Whether the log took the last change.
    pub fn can_write(&self) -> bool {
        !self.log_is_failing.load(Ordering::Relaxed)
    }

    /// Blocks until `change` is on disk and visible. Changes that wait together share one sync.
    pub fn commit(&self, change: Change) -> Result<Receipt> {
        let may_free_room =
            change.parts().iter().all(|it| matches!(it, Change::Drop { .. } | Change::SetOptions { .. }));
        if may_free_room {
            return self.commit_even_if_full(change);
        }
        if change.adds_rows() {
            self.make_ready()?;
        }
        self.commit_ready(change)
    }

    /// Waits until the store can take more rows.
    fn make_ready(&self) -> Result<()> {
        self.leave_backup()?;
        self.check_reserve()?;
        self.keep_pace()
    }

    fn commit_ready(&self, mut change: Change) -> Result<Receipt> {
        let gates = self.gates_of(&change);
        let (mut _held_alone, mut _shared) = (Vec::new(), Vec::new());
        if change.has_spilled() {
            _held_alone = gates.iter().map(|gate| gate.write()).collect();
            self.files.disk.begin_changes();
            // Only the files that this makes are wanted.
            self.preview(std::slice::from_mut(&mut change))?;
        } else {
            _shared = gates.iter().map(|gate| gate.read()).collect();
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
            self.checkpoint(&Snapshots::new())?;
        }
    }

    /// Commits the results of several queries with one sync. Each can fail by itself.
    pub fn commit_all(&self, changes: Vec<Change>) -> Vec<Result<Receipt>> {
        match changes.iter().any(Change::must_be_logged).then(|| self.make_ready()) {
            Some(Err(error)) => vec![Err(error); changes.len()],
            _ => self.enqueue_all(changes),
        }
    }

    /// Likewise for writes. It gives back those that are very large, or would have to wait for one that is.
    pub fn commit_promptly(&self, writes: Vec<Change>) -> Vec<Result<Result<Receipt>, Change>> {
        if let Err(error) = self.make_ready() {
            return vec![Ok(Err(error)); writes.len()];
        }
        let gates = writes.iter().map(|write| self.gates_of(write)).collect_vec();
        let (mut shared, mut prompt, mut refused) = (Vec::new(), Vec::new(), Vec::new());
        for (write, gates) in writes.into_iter().zip(&gates) {
            match gates.iter().map(|gate| gate.try_read()).collect::<Option<Vec<_>>>().filter(|_| !write.has_spilled())
            {
                Some(guards) => {
                    shared.push(guards);
                    prompt.push(write);
                    refused.push(None);
                }
                None => refused.push(Some(write)),
            }
        }
        let mut outcomes = self.enqueue_all(prompt).into_iter();
        refused.into_iter().filter_map(|write| write.map(Err).or_else(|| outcomes.next().map(Ok))).collect()
    }

    /// In an order that is the same for everyone.
    fn gates_of(&self, change: &Change) -> Vec<Arc<parking_lot::RwLock<()>>> {
        let (catalog, targets) =
            (self.catalog(), change.targets().into_iter().sorted_by_key(|target| target.id).dedup());
        targets.filter_map(|target| Some(catalog.stream(target).ok()?.gate.clone())).collect()
    }

    fn enqueue(&self, change: Change) -> Result<Receipt> {
        self.enqueue_all(vec![change]).remove(0)
    }

    fn enqueue_all(&self, changes: Vec<Change>) -> Vec<Result<Receipt>> {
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
            let (change, count) = together::as_one(&catalog, rest).unwrap_or_else(|| (change.clone(), 1));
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
