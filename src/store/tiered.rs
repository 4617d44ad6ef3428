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
use itertools::Itertools;
use parking_lot::Mutex;

use super::disk::{Disk, File, Folder, InFile};
use super::encoding::damaged;
use super::file::{ARCHIVE, Files};
use crate::bucket::Object;
use crate::error::{Code, Result};

/// In the folder: the address of the archive, and on a second line a random name for the database.
const RECORD: &str = "bucket";
/// The same, until every file has been sent.
const DRAFT_RECORD: &str = "bucket.new";
/// In the bucket: that name. Two databases under one prefix would overwrite and delete each other's files.
const OWNER: &str = "owner";

#[derive(Debug)]
pub(crate) struct Tiered {
    folder: Folder,
    prefix: Object,
    /// The sizes of the objects that were there at the start, if the bucket answered.
    found: Option<HashMap<String, u64>>,
    owner: String,
    ledger: Mutex<Ledger>,
    /// Held while objects are deleted, and by an upload before it begins, since a name can be used again after a crash.
    deleting: Mutex<()>,
}

#[derive(Debug, Default)]
struct Ledger {
    /// The files that this process uses or is writing.
    in_use: HashSet<String>,
    /// Those of them that are in the bucket, and perhaps still in the folder.
    doubled: HashSet<String>,
    /// `None` until the bucket has been searched for what a crash has left.
    to_delete: Option<Vec<String>>,
}

impl Tiered {
    /// A folder remembers its bucket. One that has had none sends its archive to `address`.
    pub fn if_any(folder: Folder, address: Option<&str>) -> Result<Arc<dyn Disk>> {
        let wanted = address.map(Object::at).transpose()?;
        let (prefix, owner) = match (read_record(&folder, RECORD)?, wanted) {
            (None, None) => return Ok(Arc::new(folder)),
            (None, Some(prefix)) => move_archive(&folder, &prefix).map(|owner| (prefix, owner))?,
            (Some((prefix, _)), Some(other)) if prefix.to_string() != other.to_string() => {
                return Err(Code::InvalidParameter
                    .error(format!("the archive of this data folder is in {prefix}, not in {other}"))
                    .with_hint("To move it, BACKUP the database, and serve the backup with the new address."));
            }
            (Some(record), _) => record,
        };
        let found = match list_own(&prefix, &owner) {
            Err(error) if error.code() == Code::Unavailable => {
                tracing::warn!("the archive cannot be read or extended for now: {error}");
                None
            }
            found => Some(found?),
        };
        Ok(Arc::new(Self { folder, prefix, found, owner, ledger: Mutex::default(), deleting: Mutex::default() }))
    }
}

fn read_record(folder: &Folder, path: &str) -> Result<Option<(Object, String)>> {
    let file = match folder.open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        file => file.in_file(folder, path)?,
    };
    let bytes = file.size().and_then(|size| file.read(0, size as usize)).in_file(folder, path)?;
    let lines = str::from_utf8(&bytes).ok().and_then(|text| text.lines().collect_tuple());
    let (address, owner) = lines.ok_or_else(|| damaged("it does not have two lines")).in_file(folder, path)?;
    Ok(Some((Object::at(address).in_file(folder, path)?, owner.into())))
}

fn read_owner(prefix: &Object) -> Result<Option<String>> {
    let marker = prefix.join(OWNER)?;
    match marker.size().and_then(|size| File::read(&marker, 0, size.min(64) as usize).map_err(Into::into)) {
        Err(error) if error.code() == Code::UndefinedFile => Ok(None),
        owner => Ok(Some(String::from_utf8_lossy(&owner?).into())),
    }
}

/// Returns the name of the database. After a crash it is done again.
fn move_archive(folder: &Folder, prefix: &Object) -> Result<String> {
    let earlier = read_record(folder, DRAFT_RECORD).ok().flatten();
    let owner = earlier.map_or_else(|| format!("{:032x}", rand::random::<u128>()), |(_, owner)| owner);
    let claim = || {
        let is_empty = prefix.join(ARCHIVE)?.list()?.is_empty();
        if !read_owner(prefix)?.map_or(is_empty, |other| other == owner) {
            return Err(Code::InUse
                .error("another database keeps its archive there")
                .with_hint("Choose another prefix."));
        }
        let draft = folder.create(DRAFT_RECORD)?;
        draft.write(0, format!("{prefix}\n{owner}\n").as_bytes())?;
        draft.sync().and_then(|()| folder.sync_name(DRAFT_RECORD))?;
        let name = owner.clone().into_bytes();
        prefix.join(OWNER)?.write(name.len() as u64, move |_, _| Ok(name.clone()))
    };
    claim().map_err(|error| error.within(prefix))?;
    for path in folder.list(ARCHIVE)?.iter().filter(|path| Files::could_have_made(path)) {
        send(folder, prefix, path).map_err(|error| error.within(prefix))?;
    }
    folder.rename(DRAFT_RECORD, RECORD).and_then(|()| folder.sync_name(RECORD)).in_file(folder, RECORD)?;
    Ok(owner)
}

fn list_own(prefix: &Object, owner: &str) -> Result<HashMap<String, u64>> {
    let list = || {
        let objects = prefix.join(ARCHIVE)?.list()?.into_iter().map(|(path, size)| (format!("{ARCHIVE}/{path}"), size));
        match read_owner(prefix)? {
            Some(found) if found == owner => Ok(objects.filter(|(path, _)| Files::could_have_made(path)).collect()),
            _ => Err(Code::Corrupt
                .error(format!("the object \"{OWNER}\" there is missing, or names another database"))
                .with_hint("Check AWS_ENDPOINT_URL.")),
        }
    };
    list().map_err(|error| error.within(prefix))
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
        self.ledger.lock().in_use.extend(is_archived(path).then(|| path.into()));
        self.folder.create(path)
    }

    fn open(&self, path: &str) -> io::Result<Arc<dyn File>> {
        match self.folder.open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && is_archived(path) => {
                Ok(Arc::new(self.prefix.join(path)?))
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
        let mut ledger = self.ledger.lock();
        _ = (ledger.in_use.remove(path), ledger.doubled.remove(path), self.folder.remove(path));
        ledger.to_delete.iter_mut().for_each(|paths| paths.push(path.into()));
        Ok(())
    }

    fn sync_name(&self, path: &str) -> io::Result<()> {
        self.folder.sync_name(path)?;
        if is_archived(path) {
            drop(self.deleting.lock());
            // It was down at the start, so it is not known yet whether it is the right one.
            if self.found.is_none() && self.ledger.lock().to_delete.is_none() {
                list_own(&self.prefix, &self.owner)?;
            }
            send(&self.folder, &self.prefix, path)?;
            self.ledger.lock().doubled.insert(path.into());
        }
        Ok(())
    }

    fn locate(&self, path: &str) -> String {
        match self.prefix.join(path) {
            Ok(object) if is_archived(path) => object.to_string(),
            _ => self.folder.locate(path),
        }
    }

    fn adopt(&self, path: &str) -> io::Result<Option<u64>> {
        if !is_archived(path) {
            return self.folder.adopt(path);
        }
        let Ledger { in_use, doubled, .. } = &mut *self.ledger.lock();
        _ = (in_use.insert(path.into()), doubled.insert(path.into()));
        let missing = || io::Error::new(io::ErrorKind::NotFound, "there is no such object");
        self.found.as_ref().map(|found| found.get(path).copied().ok_or_else(missing)).transpose()
    }

    fn tidy(&self, needed_at_start: &[&str]) -> io::Result<()> {
        let needless = |path: &String| !needed_at_start.contains(&path.as_str());
        self.ledger.lock().doubled.extract_if(needless).for_each(|path| _ = self.folder.remove(&path));

        let _deleting = self.deleting.lock();
        // From here on, what is removed is noted. What was removed before shows in the listing.
        let noted = self.ledger.lock().to_delete.replace(Vec::new());
        let paths = noted.map_or_else(|| list_own(&self.prefix, &self.owner).map(|all| all.into_keys().collect()), Ok);
        let deleted = paths.and_then(|mut paths: Vec<String>| {
            paths.retain(|path| !self.ledger.lock().in_use.contains(path));
            if paths.is_empty() { Ok(()) } else { self.prefix.remove(&paths) }
        });
        Ok(deleted.inspect_err(|_| self.ledger.lock().to_delete = None)?)
    }

    fn address(&self) -> Option<String> {
        Some(self.prefix.to_string())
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

    fn write(&self, _: u64, _: &[u8]) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn truncate(&self, _: u64) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}
