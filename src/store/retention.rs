//! Deletes archive files that are too old, unless someone still has to read them.

use std::sync::{Arc, Weak};

use itertools::Itertools;
use parking_lot::Mutex;

use super::archive::{Archive, ArchiveFile};
use super::catalog::Catalog;
use super::chunk::Key;
use super::scan::Selection;
use crate::error::Result;
use crate::types::time;

/// Keeps rows of a stream from retention, for as long as it lasts. A query that is running needs none: it
/// holds the files of the catalog that it started with.
#[derive(Clone)]
pub(crate) struct Lease(Arc<Mutex<Selection>>);

impl Lease {
    pub fn narrow(&self, rows: Selection) {
        *self.0.lock() = rows;
    }
}

/// Who reads which rows. It is locked from when retention looks at who reads, until the current catalog has lost the files.
#[derive(Default)]
pub(super) struct Readers {
    /// Each with the id of its stream.
    leases: Vec<(u64, Weak<Mutex<Selection>>)>,
    /// A checkpoint has failed, and a restart may find fewer files than the current catalog has.
    pub is_in_doubt: bool,
}

impl Readers {
    pub fn lease(&mut self, stream: u64, rows: Selection) -> Lease {
        // Leases that have ended are swept out only when the list is full, so that a new one takes constant time.
        if self.leases.len() == self.leases.capacity() {
            self.leases.retain(|(_, lease)| lease.strong_count() > 0);
            self.leases.reserve(self.leases.len());
        }
        let lease = Lease(Arc::new(rows.into()));
        self.leases.push((stream, Arc::downgrade(&lease.0)));
        lease
    }

    /// Takes old files out of `saved`, and returns whether there were any. `current` has the queries that have
    /// been created since.
    pub fn expire(&self, saved: &mut Catalog, current: &Catalog) -> Result<bool> {
        let leased = self.leases.iter().filter_map(|(stream, lease)| Some((*stream, lease.upgrade()?.lock().clone())));
        let mut needs = leased.into_group_map();
        for (query, results) in current.queries().filter(|(_, results)| !results.closed) {
            // After a restart it reads on from its snapshot, which has its open attempts.
            let snapshot = saved.stream(&query).ok().and_then(|saved| saved.snapshot());
            let snapshot = snapshot.filter(|snapshot| snapshot.revision == results.revision());
            for (index, (input, stream)) in current.inputs_of(results).enumerate() {
                let done = snapshot.map_or(Key::MIN, |snapshot| snapshot.done_with(index));
                needs.entry(stream.id).or_default().push(input.unread(done));
            }
        }
        let mut has_expired = false;
        saved.update_streams(|stream| {
            if let Some((_, newest)) = current.stream_by_id(stream.id)
                && let Some(retention) = newest.options.retention
            {
                // It counts from the clock if the watermark is ahead, so that one row from a wrong clock deletes nothing.
                let cutoff = newest.watermark.min(time::now()).saturating_sub(retention);
                let needs = needs.remove(&stream.id).unwrap_or_default();
                let is_needed = |file: &ArchiveFile| needs.iter().any(|rows| rows.blocks_of(file).next().is_some());
                let archive = stream.archive.without(|file| file.last().time < cutoff && !is_needed(file));
                has_expired |= archive.expired_rows > stream.archive.expired_rows;
                stream.archive = Arc::new(archive);
            }
            Ok(())
        })?;
        Ok(has_expired)
    }
}

impl Archive {
    /// Leaves out the files that have expired. Of the released ones, only those at the front can go.
    pub(super) fn without(&self, is_expired: impl Fn(&ArchiveFile) -> bool) -> Self {
        let mut archive = self.clone();
        let front = archive.released.iter().take_while(|file| is_expired(file)).count();
        let expired: Vec<_> =
            archive.released.drain(..front).chain(archive.unordered.extract_if(.., |file| is_expired(file))).collect();
        archive.expired_rows += expired.iter().map(|file| file.rows()).sum::<u64>();
        archive.expired_position =
            expired.iter().map(|file| file.positions().end - 1).fold(archive.expired_position, i64::max);
        archive
    }
}
