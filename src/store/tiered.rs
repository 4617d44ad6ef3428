//! A data folder whose archive is in a bucket.
//!
//! An archive file is written in the folder, and sent when it is synced. So, as on any disk, it is whole before the
//! manifest or the log names it. The copy in the folder is deleted later, unless a restart would read it: that must
//! work while the bucket cannot be reached.

use std::collections::{HashMap, HashSet};
use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use super::claim::{self, Claim};
use super::disk::{Disk, File, Folder};
use super::file::{ARCHIVE, Files};
use crate::bucket::Object;
use crate::error::{Code, Result};

/// A [`Disk`] that keeps the files of the archive in a bucket, and all others in a folder.
#[derive(Debug)]
pub(crate) struct Tiered {
    folder: Folder,
    claim: Claim,
    /// The sizes of the objects that were there at the start, if the bucket answered.
    found: Option<HashMap<String, u64>>,
    inventory: Mutex<Inventory>,
    /// Held while objects are deleted, and by an upload before it begins, since a name can be used again after a crash.
    deleting: Mutex<()>,
    /// Whether the token has been replaced for the files that are being made.
    is_renewed: Mutex<bool>,
}

#[derive(Debug, Default)]
struct Inventory {
    /// The files that this process uses or is writing.
    in_use: HashSet<String>,
    /// Those of them that are in the bucket, and perhaps still in the folder.
    uploaded: HashSet<String>,
    /// `None` until the bucket has been searched for what a crash has left.
    to_delete: Option<Vec<String>>,
}

impl Tiered {
    /// A folder remembers its bucket. One that has had none sends its archive to `address`.
    pub fn if_any(folder: Folder, address: Option<&str>) -> Result<Arc<dyn Disk>> {
        let wanted = address.map(Object::at).transpose()?;
        let claim = match (Claim::read(&folder, claim::PATH)?, wanted) {
            (None, None) => return Ok(Arc::new(folder)),
            (None, Some(prefix)) => Claim::acquire(&folder, prefix, |prefix| {
                let mut paths = folder.list(ARCHIVE)?.into_iter().filter(|path| Files::could_have_made(path));
                paths.try_for_each(|path| send(&folder, prefix, &path))
            })?,
            (Some(Claim { prefix, .. }), Some(other)) if prefix != other => {
                return Err(Code::InvalidParameter
                    .error(format!("the archive of this data folder is in {prefix}, not in {other}"))
                    .with_hint("To move it, BACKUP the database, and serve the backup with the new address."));
            }
            (Some(claim), _) => claim,
        };
        let found = match list_own(&claim) {
            Err(error) if error.code() == Code::Unavailable => {
                tracing::warn!("the archive cannot be read or extended for now: {error}");
                None
            }
            found => Some(found?),
        };
        let (inventory, deleting, is_renewed) = Default::default();
        Ok(Arc::new(Self { folder, claim, found, inventory, deleting, is_renewed }))
    }
}

fn list_own(claim: &Claim) -> Result<HashMap<String, u64>> {
    claim.check()?;
    let objects = claim.prefix.join(ARCHIVE)?.list().map_err(|error| error.within(&claim.prefix))?;
    let objects = objects.into_iter().map(|(path, size)| (format!("{ARCHIVE}/{path}"), size));
    Ok(objects.filter(|(path, _)| Files::could_have_made(path)).collect())
}

fn send(folder: &Folder, prefix: &Object, path: &str) -> Result<()> {
    let file = folder.open(path)?;
    prefix.join(path)?.write(file.size()?, move |offset, length| file.read(offset, length))
}

fn is_archived(path: &str) -> bool {
    path.split('/').next() == Some(ARCHIVE)
}

impl Disk for Tiered {
    fn create(&self, path: &str) -> io::Result<Arc<dyn File>> {
        self.inventory.lock().in_use.extend(is_archived(path).then(|| path.into()));
        self.folder.create(path)
    }

    fn open(&self, path: &str) -> io::Result<Arc<dyn File>> {
        match self.folder.open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && is_archived(path) => {
                Ok(Arc::new(self.claim.prefix.join(path)?))
            }
            file => file,
        }
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        self.folder.list(folder)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.folder.rename(from, to)
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        if !is_archived(path) {
            return self.folder.remove(path);
        }
        let mut inventory = self.inventory.lock();
        _ = (inventory.in_use.remove(path), inventory.uploaded.remove(path), self.folder.remove(path));
        inventory.to_delete.iter_mut().for_each(|paths| paths.push(path.into()));
        Ok(())
    }

    fn sync_name(&self, path: &str) -> io::Result<()> {
        self.folder.sync_name(path)?;
        if is_archived(path) {
            drop(self.deleting.lock());
            match &mut *self.is_renewed.lock() {
                true => self.claim.check()?,
                is_renewed => *is_renewed = self.claim.renew(&self.folder).map(|()| true)?,
            }
            send(&self.folder, &self.claim.prefix, path)?;
            self.inventory.lock().uploaded.insert(path.into());
        }
        Ok(())
    }

    fn locate(&self, path: &str) -> String {
        match self.claim.prefix.join(path) {
            Ok(object) if is_archived(path) => object.to_string(),
            _ => self.folder.locate(path),
        }
    }

    fn adopt(&self, path: &str) -> io::Result<Option<u64>> {
        if !is_archived(path) {
            return self.folder.adopt(path);
        }
        let Inventory { in_use, uploaded, .. } = &mut *self.inventory.lock();
        in_use.insert(path.into());
        let found = self.found.as_ref().map(|found| found.get(path).copied());
        if found == Some(None) {
            // An old copy of the folder has the rows that were live, though the bucket no longer does.
            let size = self.folder.open(path).and_then(|file| file.size());
            return size.map(Some).map_err(|_| io::Error::new(io::ErrorKind::NotFound, "there is no such object"));
        }
        uploaded.insert(path.into());
        Ok(found.flatten())
    }

    fn begin_changes(&self) {
        *self.is_renewed.lock() = false;
    }

    fn collect_garbage(&self, needed_at_start: &HashSet<&str>) -> io::Result<()> {
        let needless = |path: &String| !needed_at_start.contains(path.as_str());
        self.inventory.lock().uploaded.extract_if(needless).for_each(|path| _ = self.folder.remove(&path));

        let _deleting = self.deleting.lock();
        // From here on, what is removed is noted. What was removed before shows in the listing.
        let noted = self.inventory.lock().to_delete.replace(Vec::new());
        let paths = noted.map_or_else(|| list_own(&self.claim).map(|all| all.into_keys().collect()), Ok);
        let deleted = paths.and_then(|mut paths: Vec<String>| {
            paths.retain(|path| !self.inventory.lock().in_use.contains(path));
            if paths.is_empty() {
                return Ok(());
            }
            self.claim.renew(&self.folder).and_then(|()| self.claim.prefix.remove(&paths))
        });
        Ok(deleted.inspect_err(|_| self.inventory.lock().to_delete = None)?)
    }

    fn address(&self) -> Option<String> {
        Some(self.claim.prefix.to_string())
    }
}

impl File for Object {
    fn size(&self) -> io::Result<u64> {
        Ok(Object::size(self)?)
    }

    fn read(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        Ok(self.read_ranges(std::slice::from_ref(&(offset..offset + length as u64)))?.concat())
    }

    fn read_ranges(&self, ranges: &[Range<u64>]) -> io::Result<Vec<Bytes>> {
        Ok(Object::read(self, ranges.into())?)
    }
}
