//! The files of a database: in a folder, or in memory.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Debug;
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};

use crate::error::{Code, Error, Result};

/// All that the store asks of a file system, so that a test can put a failing one in its place.
///
/// Paths are relative, with `/` between their parts. A disk that can only be read needs just the first two methods.
pub(crate) trait Disk: Debug + Send + Sync {
    fn open(&self, path: &str) -> io::Result<Arc<dyn File>>;
    /// The path as a user would look for it.
    fn locate(&self, path: &str) -> String;
    /// Makes an empty file, and any folder that it needs.
    fn create(&self, _path: &str) -> io::Result<Arc<dyn File>> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }
    /// The paths of all files below `folder`, in order.
    fn list(&self, _folder: &str) -> io::Result<Vec<String>> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }
    fn rename(&self, _from: &str, _to: &str) -> io::Result<()> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }
    fn remove(&self, _path: &str) -> io::Result<()> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }
    /// Makes the file's name survive a power cut.
    fn sync_name(&self, _path: &str) -> io::Result<()> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }
    /// Takes up a file that an earlier process has stored. Returns its size, if that can be told now.
    fn adopt(&self, path: &str) -> io::Result<Option<u64>> {
        self.open(path)?.size().map(Some)
    }
    /// Says that a checkpoint or a large write is about to make files that no earlier copy of the folder knows.
    fn begin_changes(&self) {}
    /// Makes the deletions that were put off because they take the network. A restart reads `needed_at_start`.
    fn collect_garbage(&self, _needed_at_start: &HashSet<&str>) -> io::Result<()> {
        Ok(())
    }
    /// Where another process finds the archive.
    fn address(&self) -> Option<String> {
        None
    }
}

impl dyn Disk + '_ {
    /// All that a file holds, or `None` if there is no such file.
    pub fn read_whole(&self, path: &str) -> Result<Option<Bytes>> {
        match self.open(path).and_then(|file| file.read(0, file.size()? as usize)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            read => read.map(|bytes| Some(bytes.into())).in_file(self, path),
        }
    }

    /// Makes a file of some parts, and syncs its contents but not its name.
    pub fn write_whole(&self, path: &str, parts: &[&[u8]]) -> Result<()> {
        let write = |file: Arc<dyn File>| {
            parts.iter().try_fold(0, |offset, part| file.write(offset, part).map(|()| offset + part.len() as u64))?;
            file.sync()
        };
        self.create(path).and_then(write).in_file(self, path)
    }

    /// Puts the file `draft` in the place of `path`, for good. After an error, a restart may find either there.
    pub fn replace(&self, path: &str, draft: &str) -> Result<()> {
        self.rename(draft, path).and_then(|()| self.sync_name(path)).in_file(self, path)
    }
}

/// An open file of a [`Disk`]. What is written survives a power cut only after a sync.
pub(crate) trait File: Debug + Send + Sync {
    fn size(&self) -> io::Result<u64>;
    fn read(&self, offset: u64, length: usize) -> io::Result<Vec<u8>>;
    fn read_ranges(&self, ranges: &[Range<u64>]) -> io::Result<Vec<Bytes>> {
        ranges.iter().map(|range| Ok(self.read(range.start, (range.end - range.start) as usize)?.into())).collect()
    }
    /// An object in a bucket can only be read.
    fn write(&self, _offset: u64, _bytes: &[u8]) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
    fn truncate(&self, _size: u64) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}

/// Names the file in an error.
pub(crate) trait InFile<T> {
    fn in_file(self, disk: &dyn Disk, path: &str) -> Result<T>;
}

impl<T, E: Into<Error>> InFile<T> for Result<T, E> {
    fn in_file(self, disk: &dyn Disk, path: &str) -> Result<T> {
        self.map_err(|error| error.into().within(disk.locate(path)))
    }
}

/// A folder of the local file system, which no other process can use meanwhile.
#[derive(Debug)]
pub(crate) struct Folder {
    root: PathBuf,
    /// Locked for as long as it is open.
    _lock: fs::File,
    /// Keeps an empty folder from being removed just as a file is made in it.
    folders: Mutex<()>,
}

impl Folder {
    pub fn lock(root: &Path) -> Result<Self> {
        let path = root.join("lock");
        let in_file = |error: io::Error| Error::from(error).within(path.display());
        fs::create_dir_all(root).and_then(|()| make_private(root)).map_err(in_file)?;
        let lock = create_private(&path).map_err(in_file)?;
        lock.try_lock().map_err(|error| match error {
            fs::TryLockError::Error(error) => in_file(error),
            fs::TryLockError::WouldBlock => Code::InUse
                .error(format!("{}: another process is using this data folder", path.display()))
                .with_hint("Stop that process, or connect to it with psql if it is a server."),
        })?;
        Ok(Self { root: fs::canonicalize(root).map_err(in_file)?, _lock: lock, folders: Mutex::default() })
    }
}

/// Keeps the other users of the machine out of a folder. A volume that belongs to another user is left as they set it.
fn make_private(folder: &Path) -> io::Result<()> {
    let mode = folder.metadata()?.permissions().mode();
    match (mode & 0o077 != 0).then(|| fs::set_permissions(folder, fs::Permissions::from_mode(mode & !0o077))) {
        Some(Err(error)) if error.kind() != io::ErrorKind::PermissionDenied => Err(error),
        _ => Ok(()),
    }
}

pub(super) fn create_private(path: &Path) -> io::Result<fs::File> {
    fs::File::options().read(true).write(true).create(true).truncate(true).mode(0o600).open(path)
}

impl Disk for Folder {
    fn create(&self, path: &str) -> io::Result<Arc<dyn File>> {
        let path = self.root.join(path);
        let _folders = self.folders.lock();
        fs::DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(&self.root))?;
        Ok(Arc::new(create_private(&path)?))
    }

    fn open(&self, path: &str) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(fs::File::options().read(true).write(true).open(self.root.join(path))?))
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        let entries = match fs::read_dir(self.root.join(folder)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let mut paths = Vec::new();
        for entry in entries {
            let entry = entry?;
            let path = format!("{folder}/{}", entry.file_name().to_string_lossy());
            if entry.file_type()?.is_dir() { paths.extend(self.list(&path)?) } else { paths.push(path) }
        }
        paths.sort();
        Ok(paths)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.root.join(from), self.root.join(to))
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        fs::remove_file(self.root.join(path))?;
        // A relation's own folder goes with its last file.
        if let Some((folder, _)) = path.rsplit_once('/').filter(|(folder, _)| folder.contains('/')) {
            let _folders = self.folders.lock();
            _ = fs::remove_dir(self.root.join(folder));
        }
        Ok(())
    }

    fn sync_name(&self, path: &str) -> io::Result<()> {
        // The folders above it may be as new as the file, the data folder itself included.
        let depth = path.split('/').count();
        let path = self.root.join(path);
        let mut folders = path.ancestors().skip(1);
        folders.by_ref().take(depth).try_for_each(|folder| fs::File::open(folder)?.sync_all())?;
        // A parent that cannot be read was not made by this process.
        folders.next().and_then(|parent| fs::File::open(parent).ok()).map_or(Ok(()), |parent| parent.sync_all())
    }

    fn locate(&self, path: &str) -> String {
        self.root.join(path).display().to_string()
    }

    fn address(&self) -> Option<String> {
        self.root.to_str().map(String::from)
    }
}

impl File for fs::File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.read_exact_at(&mut bytes, offset)?;
        Ok(bytes)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}

/// The files of a database that has no folder.
#[derive(Debug, Default)]
pub(crate) struct MemoryDisk {
    files: Mutex<BTreeMap<String, Arc<RwLock<Vec<u8>>>>>,
}

impl Disk for MemoryDisk {
    fn create(&self, path: &str) -> io::Result<Arc<dyn File>> {
        self.files.lock().insert(path.into(), Arc::default());
        self.open(path)
    }

    fn open(&self, path: &str) -> io::Result<Arc<dyn File>> {
        Ok(self.files.lock().get(path).ok_or(io::ErrorKind::NotFound)?.clone())
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        let prefix = format!("{folder}/");
        Ok(self.files.lock().keys().filter(|path| path.starts_with(&prefix)).cloned().collect())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut files = self.files.lock();
        let file = files.remove(from).ok_or(io::ErrorKind::NotFound)?;
        files.insert(to.into(), file);
        Ok(())
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        self.files.lock().remove(path).map(drop).ok_or(io::ErrorKind::NotFound.into())
    }

    fn sync_name(&self, _: &str) -> io::Result<()> {
        Ok(())
    }

    fn locate(&self, path: &str) -> String {
        path.into()
    }
}

impl File for RwLock<Vec<u8>> {
    fn size(&self) -> io::Result<u64> {
        Ok(self.read().len() as u64)
    }

    fn read(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let bytes = self.read();
        Ok(bytes.get(offset as usize..offset as usize + length).ok_or(io::ErrorKind::UnexpectedEof)?.to_vec())
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let (mut file, range) = (self.write(), offset as usize..offset as usize + bytes.len());
        if file.len() < range.end {
            file.resize(range.end, 0);
        }
        file[range].copy_from_slice(bytes);
        Ok(())
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.write().resize(size as usize, 0);
        Ok(())
    }
}
