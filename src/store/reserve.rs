//! Frees space on a disk that is full.
//!
//! Deleting a file takes a new manifest, and `DROP` a record in the log. So a file of zeros is kept in reserve, and is
//! given up for those. No rows are taken until it is back.

use std::collections::HashSet;
use std::sync::Arc;

use super::catalog::Catalog;
use super::chunk::Key;
use super::disk::InFile;
use super::file::FileList;
use super::format::Stored;
use super::manifest::{self, Manifest};
use super::shared::Store;
use crate::error::Result;

const PATH: &str = "reserve";

impl Store {
    /// Gives the reserve room for a manifest, and for some records of the log.
    pub(super) fn keep_reserve(&self) -> Result<()> {
        let (disk, mut is_whole) = (&*self.files.disk, self.has_reserve.lock());
        let fill = || {
            let wanted = disk.open(manifest::PATH)?.size()? + (self.limits.unit as u64).min(1 << 20);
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
        if *self.has_reserve.lock() { Ok(()) } else { self.keep_reserve() }
    }

    /// Deletes the reserve. The guard that it returns keeps writers from taking the space.
    pub(super) fn use_reserve(&self) -> impl Drop {
        let mut is_whole = self.has_reserve.lock();
        *is_whole = false;
        _ = self.files.disk.remove(PATH);
        is_whole
    }

    /// Deletes what it can without writing any rows. What it cannot is left to the next checkpoint.
    pub fn free_space(&self) {
        if let Err(error) = self.delete_needless_files(&mut self.listed.lock()) {
            tracing::warn!("no room could be made on the disk: {error}");
        }
        _ = self.keep_reserve();
    }

    /// Rewrites the last manifest without the files of dropped streams and those that have expired, and deletes them.
    /// The log stays as it is. Returns whether there were any.
    pub(super) fn delete_needless_files(&self, listed: &mut FileList) -> Result<bool> {
        let (disk, mut readers, current) = (&*self.files.disk, self.readers.lock(), self.catalog());
        let mut manifest = Manifest::open(disk)?;
        let paths_of = |catalog: &Catalog| HashSet::<String>::from_iter(catalog.files().map(|file| file.path.clone()));
        let (before, known) = (paths_of(&manifest.catalog), paths_of(&current));
        manifest.catalog.update_streams(|stream| {
            let revision = current.stream_by_id(stream.id).map(|(_, current)| current.revision());
            if revision.is_none() {
                stream.archive = Arc::default();
            }
            if let Some(query) = stream.query.as_mut().filter(|query| Some(query.definition.revision) != revision) {
                query.snapshot = None;
            }
            Ok(())
        })?;
        // After a checkpoint that failed at its very end, the manifest may not be the one that the catalog rests on.
        if readers.is_in_doubt || !paths_of(&manifest.catalog).is_subset(&known) {
            return Ok(false);
        }
        let has_expired = readers.expire(&mut manifest.catalog, &current)?;
        let needless = &before - &paths_of(&manifest.catalog);
        if needless.is_empty() {
            return Ok(false);
        }
        let _reserve = self.use_reserve();
        manifest::draft(disk, &manifest.to_record()?)?;
        readers.is_in_doubt |= has_expired;
        manifest::publish(disk)?;

        let _log = self.log.lock();
        let mut catalog = Catalog::clone(&self.catalog());
        catalog.update_streams(|stream| {
            let archive = stream.archive.without(|file| needless.contains(&file.stored.path));
            stream.buffers.forget_archived(&archive, Key::MIN);
            stream.archive = Arc::new(archive);
            Ok(())
        })?;
        self.publish(catalog);
        readers.is_in_doubt = false;
        listed.extract_if(.., |file| needless.contains(&file.path)).for_each(|file| file.set_listed(false));
        Ok(true)
    }
}
