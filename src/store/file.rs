//! Files that are written once, and deleted when nothing needs them any more.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;

use super::disk::{Disk, File, InFile};
use super::format::frame::{self, HEADER_BYTES};
use super::format::{damaged, record, stored_struct};
use crate::error::{Error, Result};

pub(super) const ARCHIVE: &str = "archive";
pub(super) const SNAPSHOTS: &str = "state";
pub(super) const SPILLS: &str = "spill";

/// What a file holds, which decides its folder and the end of its name.
#[derive(Clone, Copy)]
pub(super) struct Kind {
    pub folder: &'static str,
    suffix: &'static str,
}

impl Kind {
    pub const ON_TIME: Self = Self { folder: ARCHIVE, suffix: ".parquet" };
    pub const LATE: Self = Self { folder: ARCHIVE, suffix: "-late.parquet" };
    pub const SNAPSHOT: Self = Self { folder: SNAPSHOTS, suffix: ".state" };
    pub const SPILL: Self = Self { folder: SPILLS, suffix: ".rows" };
    pub const ALL: [Self; 4] = [Self::ON_TIME, Self::LATE, Self::SNAPSHOT, Self::SPILL];
}

/// Files that stay on disk for as long as they are in the list.
pub(super) type FileList = Vec<Arc<StoredFile>>;

/// An immutable file. Catalogs share it through an `Arc`, so it stays for as long as any query can read it.
#[derive(Debug)]
pub(crate) struct StoredFile {
    pub(super) number: u64,
    pub path: String,
    pub size: u64,
    /// Unset between being read from a manifest or the log, and being adopted.
    disk: OnceLock<Arc<dyn Disk>>,
    /// While neither a manifest nor the log names the file, it is deleted as soon as the last reader lets go.
    is_listed: AtomicBool,
}

stored_struct!(StoredFile { number, path, size; disk, is_listed });

impl StoredFile {
    pub(super) fn set_listed(&self, is_listed: bool) {
        self.is_listed.store(is_listed, Ordering::Relaxed);
    }

    /// For one that has been decoded from a record that names it.
    pub(super) fn find_on(&self, disk: &Arc<dyn Disk>) {
        self.set_listed(true);
        _ = self.disk.set(disk.clone());
    }

    pub(super) fn address(&self) -> Option<String> {
        self.disk.get()?.address()
    }

    /// Runs `read` on the open file, and names the file in any error.
    pub(super) fn read<T>(&self, read: impl FnOnce(&dyn File) -> Result<T>) -> Result<T> {
        let disk = self.disk.get().ok_or_else(|| Error::internal("a file is on no disk"))?;
        disk.open(&self.path).map_err(Error::from).and_then(|file| read(&*file)).in_file(&**disk, &self.path)
    }

    /// The checked payload of the frame at `offset`, which is moved past it.
    pub fn read_frame(&self, offset: &mut u64) -> Result<Bytes> {
        self.read(|file| {
            let bad = || damaged(format!("the record at byte {offset} fails its checksum"));
            let length = frame::length(&file.read(*offset, HEADER_BYTES)?).ok_or_else(bad)?;
            let bytes = Bytes::from(file.read(*offset, length)?);
            let payload = bytes.slice_ref(frame::payload(&bytes).ok_or_else(bad)?);
            *offset += length as u64;
            Ok(payload)
        })
    }
}

impl Drop for StoredFile {
    fn drop(&mut self) {
        // If this fails, the next start deletes the file.
        if let (Some(disk), false) = (self.disk.get(), *self.is_listed.get_mut()) {
            _ = disk.remove(&self.path);
        }
    }
}

/// Gives each new file a name that no other has had.
#[derive(Debug)]
pub(super) struct Files {
    pub disk: Arc<dyn Disk>,
    pub next_number: AtomicU64,
}

impl Files {
    /// `owner` is a relation's id, since a user's name may hold anything.
    pub fn create(&self, Kind { folder, suffix }: Kind, owner: u64) -> Result<NewFile> {
        let number = self.next_number.fetch_add(1, Ordering::Relaxed);
        let path = format!("{folder}/{owner}/{number:08}{suffix}");
        let stored = StoredFile { number, path, size: 0, disk: self.disk.clone().into(), is_listed: false.into() };
        let handle = self.disk.create(&stored.path).in_file(&*self.disk, &stored.path)?;
        Ok(NewFile { stored, handle, disk: self.disk.clone() })
    }

    /// Whether [`Self::create`] gives such names. Any other file is the user's.
    pub fn could_have_made(path: &str) -> bool {
        let [_, owner, name] = path.split('/').collect::<Vec<_>>()[..] else { return false };
        let suffix = name.trim_start_matches(|next: char| next.is_ascii_digit());
        owner.parse::<u64>().is_ok()
            && name.len() - suffix.len() >= 8
            && Kind::ALL.iter().any(|kind| kind.suffix == suffix)
    }

    /// Takes up a file that the manifest or the log names.
    pub fn adopt(&self, file: &StoredFile) -> Result<()> {
        file.find_on(&self.disk);
        self.next_number.fetch_max(file.number + 1, Ordering::Relaxed);
        let size = self.disk.adopt(&file.path).in_file(&*self.disk, &file.path)?;
        let Some(size) = size.filter(|&size| size != file.size) else { return Ok(()) };
        Err(damaged(format!("it has {size} bytes, not {}", file.size))).in_file(&*self.disk, &file.path)
    }
}

/// A file that is being written. If it is dropped, it is deleted.
#[derive(Debug)]
pub(crate) struct NewFile {
    pub(super) stored: StoredFile,
    pub(super) handle: Arc<dyn File>,
    disk: Arc<dyn Disk>,
}

impl NewFile {
    pub(super) fn in_file<T>(&self, result: Result<T, impl Into<Error>>) -> Result<T> {
        result.in_file(&*self.disk, &self.stored.path)
    }

    /// Appends a frame, and returns where it starts.
    pub fn write_frame(&mut self, payload: &[u8]) -> Result<u64> {
        let offset = self.stored.size;
        self.write_bytes(&frame::header(payload))?;
        self.write_bytes(payload).map(|()| offset)
    }

    pub(super) fn write_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        let written = io::Write::write_all(self, bytes);
        self.in_file(written)
    }

    /// Makes the file survive a power cut, so that a manifest or the log may name it.
    pub fn finish(self) -> Result<Arc<StoredFile>> {
        self.in_file(self.handle.sync().and_then(|()| self.disk.sync_name(&self.stored.path)))?;
        Ok(Arc::new(self.stored))
    }
}

impl io::Write for NewFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.handle.write(self.stored.size, bytes)?;
        self.stored.size += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
