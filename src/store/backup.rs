//! Copies the database as of one checkpoint, while it runs.

use super::Store;
use super::checkpoint::{Extent, Snapshots};
use super::disk::{Disk, InFile};
use crate::error::Result;

impl Store {
    /// Makes `copy`, which is empty, a data folder that has all that is committed now.
    pub fn back_up(&self, copy: &dyn Disk, snapshots: &Snapshots) -> Result<()> {
        const PIECE_BYTES: u64 = 1 << 20;
        // It holds its files, so later checkpoints cannot delete them.
        let manifest = self.checkpoint_with(&mut self.listed.lock(), Extent::WorthAFile, snapshots)?;
        for file in manifest.catalog.files() {
            let target = copy.create(&file.path).in_file(copy, &file.path)?;
            for offset in (0..file.size).step_by(PIECE_BYTES as usize) {
                let piece =
                    file.read(|source| Ok(source.read(offset, PIECE_BYTES.min(file.size - offset) as usize)?))?;
                target.write(offset, &piece).in_file(copy, &file.path)?;
            }
            target.sync().and_then(|()| copy.sync_name(&file.path)).in_file(copy, &file.path)?;
        }
        // Last, so that a backup that was cut short cannot be opened.
        manifest.install(copy)
    }
}
