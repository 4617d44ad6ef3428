//! Deletes archive files that are too old, unless someone still has to read them.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::archive::{Archive, ArchiveFile};
use super::catalog::Catalog;
use super::chunk::Key;
use super::registry::{Registration, Registry};
use super::scan::Selection;
use crate::error::Result;
use crate::types::time;

/// Keeps rows of a stream from retention, for as long as it lasts. A query that is running needs none: it
/// holds the files of the catalog that it started with.
pub(crate) type Lease = Registration<u64, Mutex<Selection>>;

/// Who reads which rows. It is locked from when retention looks at who reads, until the current catalog has lost the files.
#[derive(Default)]
pub(super) struct Readers {
    /// By the id of the stream.
    pub leases: Arc<Registry<u64, Mutex<Selection>>>,
    /// A checkpoint has failed, and a restart may find fewer files than the current catalog has.
    pub is_in_doubt: bool,
}

impl Readers {
    /// Takes old files out of `saved`, and returns whether there were any. `current` has the queries that have
    /// been created since.
    pub fn expire(&self, saved: &mut Catalog, current: &Catalog) -> Result<bool> {
        let mut needs = HashMap::<u64, Vec<Selection>>::new();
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
                let mut needs = needs.remove(&stream.id).unwrap_or_default();
                needs.extend(self.leases.get(stream.id).iter().map(|rows| rows.lock().clone()));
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
