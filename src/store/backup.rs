//! Copies the database as of one checkpoint while it runs, and makes such a copy a database again.

use std::io::Read;
use std::path::Path;

use super::change::Change;
use super::checkpoint::{Extent, Snapshots};
use super::disk::{Disk, Folder, InFile, create_private};
use super::file::Kind;
use super::manifest::{self, MAGIC, UNFINISHED};
use super::segment;
use super::shared::Store;
use crate::error::{Code, Error, Result};
use crate::types::time::{self, SECOND, Time};

/// After a restore, positions go on from the clock, at eight million for each second since 2026. No stream keeps up
/// that rate, so the original and every earlier restore are below that. It stays under 2^53 until 2061.
const POSITION_EPOCH: Time = 1_767_225_600 * SECOND;
const NANOSECONDS_PER_POSITION: i64 = 125;

/// Whether a folder holds a database or a backup.
pub(crate) fn is_data_folder(folder: &Path) -> bool {
    let mut start = [0; MAGIC.len()];
    let read = std::fs::File::open(folder.join(manifest::PATH)).and_then(|mut file| file.read_exact(&mut start));
    read.is_ok() && start == MAGIC.as_bytes() || folder.join(UNFINISHED).exists()
}

/// Whether a folder, given as its path in a data folder, has any of the database's files.
pub(crate) fn is_used_by_store(folder: &Path) -> bool {
    let Some(first) = folder.iter().next() else { return true };
    Kind::ALL.iter().any(|kind| first == kind.folder) || first == segment::FOLDER
}

/// Takes a folder that is new or empty for a backup. From its first moment, it cannot be mistaken for a new database.
pub(crate) fn new_backup(path: &Path) -> Result<Folder> {
    let mark = |folder: &Path| create_private(&folder.join(UNFINISHED))?.sync_all();
    let marked = match path.read_dir().map(|mut entries| entries.next().is_none()) {
        Ok(true) => mark(path),
        Ok(false) => {
            return Err(Code::InUse.error(format!("{}: a backup needs a folder that is new or empty", path.display())));
        }
        Err(_) => (|| {
            let parent = path.parent().unwrap_or(path);
            std::fs::create_dir_all(parent)?;
            let draft = tempfile::tempdir_in(parent)?;
            mark(draft.path())?;
            std::fs::rename(draft.path(), path)
        })(),
    };
    marked.map_err(|error| Error::from(error).within(path.display()))?;
    let folder = Folder::lock(path)?;
    folder.sync_name(UNFINISHED).in_file(&folder, UNFINISHED).map(|()| folder)
}

impl Store {
    /// Makes `copy`, which is from [`new_backup`], a data folder that has all that is committed now.
    pub fn back_up(&self, copy: &dyn Disk, snapshots: &Snapshots) -> Result<()> {
        const PIECE_BYTES: u64 = 1 << 20;
        // It holds its files, so later checkpoints cannot delete them.
        let mut manifest = self.checkpoint_with(&mut self.listed.lock(), Extent::WorthAFile, snapshots)?;
        for file in manifest.catalog.files() {
            let target = copy.create(&file.path).in_file(copy, &file.path)?;
            for offset in (0..file.size).step_by(PIECE_BYTES as usize) {
                let piece =
                    file.read(|source| Ok(source.read(offset, PIECE_BYTES.min(file.size - offset) as usize)?))?;
                target.write(offset, &piece).in_file(copy, &file.path)?;
            }
            target.sync().and_then(|()| copy.sync_name(&file.path)).in_file(copy, &file.path)?;
        }
        manifest.catalog.is_backup = true;
        manifest.install(copy)?;
        copy.remove(UNFINISHED).and_then(|()| copy.sync_name(manifest::PATH)).in_file(copy, UNFINISHED)
    }

    /// To be called before rows are added. A backup that is only read stays one, and can be restored many times.
    pub(super) fn leave_backup(&self) -> Result<()> {
        let catalog = self.catalog();
        if !catalog.is_backup {
            return Ok(());
        }
        let position = (time::now() - POSITION_EPOCH) / NANOSECONDS_PER_POSITION;
        if catalog.streams().any(|(_, stream)| stream.last_position >= position) {
            return Err(Code::WrongState
                .error("the clock is behind the time of this backup, so its streams cannot be given new positions")
                .with_hint("Set the clock."));
        }
        self.enqueue(Change::Restore(position)).map(drop)
    }
}
