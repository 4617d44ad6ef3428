//! Counts the rows that open queries keep in memory after a checkpoint has moved them to the archive.
//!
//! A query reads one version of a stream for as long as it runs, and a cursor can be open for hours. The buffers of
//! the current version count as the store's. Those of an older one count here.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::error::Result;
use crate::plan::buffer_pool::{BufferPool, Reservation};
use crate::store::{Catalog, Stream, Target};

/// The versions of streams that are being read.
#[derive(Debug, Default)]
pub(in crate::plan) struct OpenVersions(Mutex<Vec<Weak<OpenVersion>>>);

/// The versions of one stream between two checkpoints, which share their buffers. Each of their readers holds this.
#[derive(Debug)]
pub(super) struct OpenVersion {
    target: Target,
    stream: Arc<Stream>,
    /// The log has the same rows as the buffers, and those of other streams too.
    log_bytes: AtomicUsize,
    memory: Reservation,
}

impl OpenVersions {
    /// Notes a new reader of the stream `name`. It is refused if the versions older than `catalog` take too much.
    pub(super) fn open(&self, catalog: &Catalog, name: &str, pool: &Arc<BufferPool>) -> Result<Arc<OpenVersion>> {
        let (target, mut versions, mut same) = (catalog.target(name)?, self.0.lock(), None);
        versions.retain(|version| version.strong_count() > 0);
        for version in versions.iter().filter_map(Weak::upgrade) {
            if !catalog.stream(&version.target).is_ok_and(|current| current.has_archive_of(&version.stream)) {
                version.memory.grow_to(version.log_bytes.load(Relaxed))?;
            } else if version.target.id == target.id {
                same = Some(version);
            }
        }
        let stream = catalog.stream(&target)?.clone();
        let version = same.unwrap_or_else(|| {
            let memory = pool.reservation("keeping old rows for open cursors and queries");
            let version = Arc::new(OpenVersion { target, stream, log_bytes: AtomicUsize::new(0), memory });
            versions.push(Arc::downgrade(&version));
            version
        });
        version.log_bytes.fetch_max(catalog.log_bytes as usize, Relaxed);
        Ok(version)
    }
}
