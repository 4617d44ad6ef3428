//! Frees space on a disk that is full.
//!
//! Deleting a file takes a new manifest, and `DROP` a record in the log. So a file of zeros is kept in reserve, and is
//! given up for those. No rows are taken until it is back.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;

use super::Store;
use super::catalog::Catalog;
use super::change::{Change, Receipt};
use super::chunk::Key;
use super::disk::InFile;
use super::file::StoredFile;
use super::manifest::{self, Manifest};
use crate::error::{Code, Result};

const PATH: &str = "reserve";

/// Whether the file is known to be there, at its full size.
#[derive(Default)]
pub(super) struct Reserve(Mutex<bool>);

impl Store {
    /// Gives the reserve room for a manifest, and for some records of the log.
    pub(super) fn keep_reserve(&self) -> Result<()> {
        let (disk, mut is_whole) = (&*self.files.disk, self.reserve.0.lock());
        let fill = || {
            let wanted = disk.open(manifest::PATH)?.size()? + (self.budget.unit as u64).min(1 << 20);
            let file = disk.open(PATH).or_else(|_| disk.create(PATH))?;
            match file.size()? {
                size if size < wanted => file.write(size, &vec![0; (wanted - size) as usize]),
                _ => Ok(()),
            }
        };
        let filled = fill().in_file(disk, PATH);
        *is_whole = filled.is_ok();
        filled
    }

    pub(super) fn check_reserve(&self) -> Result<()> {
        if *self.reserve.0.lock() { Ok(()) } else { self.keep_reserve() }
    }

    /// Returns a guard, which keeps writers from taking the room.
    fn use_reserve(&self) -> impl Drop {
        let mut is_whole = self.reserve.0.lock();
        *is_whole = false;
        _ = self.files.disk.remove(PATH);
        is_whole
    }

    /// For a change after which files can be deleted.
    pub(super) fn commit_even_if_full(&self, change: Change) -> Result<Receipt> {
        let was_short = !self.can_write() || !*self.reserve.0.lock() || self.last_failure.lock().is_some();
        let receipt = match self.commit_ready(change.clone()) {
            Err(error) if error.code() == Code::DiskFull => {
                let _reserve = self.use_reserve();
                self.commit_ready(change)?
            }
            outcome if !was_short => return outcome,
            outcome => outcome?,
        };
        self.free_space();
        Ok(receipt)
    }

    /// Deletes what it can without writing any rows. What it cannot is left to the next checkpoint.
    pub fn free_space(&self) {
        if let Err(error) = self.make_room(&mut self.listed.lock()) {
            tracing::warn!("no room could be made on the disk: {error}");
        }
        _ = self.keep_reserve();
    }

    /// Rewrites the last manifest without the files of dropped streams and those that have expired, and deletes them.
    /// The log stays as it is. Returns whether there were any.
    pub(super) fn make_room(&self, listed: &mut Vec<Arc<StoredFile>>) -> Result<bool> {
        let (disk, mut readers, current) = (&*self.files.disk, self.readers.lock(), self.catalog());
        let (mut manifest, version) = Manifest::open(disk)?;
        let paths_of = |catalog: &Catalog| HashSet::<String>::from_iter(catalog.files().map(|file| file.path.clone()));
        let (before, by_id) =
            (paths_of(&manifest.catalog), HashMap::<_, _>::from_iter(current.streams().map(|(_, it)| (it.id, it))));
        let known = paths_of(&current);
        for stream in manifest.catalog.streams_mut() {
            match by_id.get(&stream.id) {
                None => (stream.archive, stream.snapshot) = (Arc::default(), None),
                Some(current) if current.revision() != stream.revision() => stream.snapshot = None,
                Some(_) => {}
            }
        }
        // After a checkpoint that failed at its very end, the manifest may not be the one that the catalog rests on.
        if readers.is_in_doubt || version < super::FORMAT_VERSION || !paths_of(&manifest.catalog).is_subset(&known) {
            return Ok(false);
        }
        let has_expired = readers.expire(&mut manifest.catalog, &current);
        let needless = &before - &paths_of(&manifest.catalog);
        if needless.is_empty() {
            return Ok(false);
        }
        let _reserve = self.use_reserve();
        manifest.draft(disk)?;
        readers.is_in_doubt |= has_expired;
        Manifest::publish(disk)?;

        let _log = self.log.lock();
        let mut catalog = Catalog::clone(&self.catalog());
        for stream in catalog.streams_mut() {
            let archive = stream.archive.without(|file| needless.contains(&file.stored.path));
            stream.buffers.forget_archived(&archive, Key::MIN);
            stream.archive = Arc::new(archive);
        }
        self.publish(catalog);
        readers.is_in_doubt = false;
        listed.extract_if(.., |file| needless.contains(&file.path)).for_each(|file| file.set_listed(false));
        Ok(true)
    }
}
