//! A disk that fails, and that keeps through a crash only what was synced, and any part of the rest.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::store::{Disk, File};

/// A sync that does nothing, as if the code had left it out. It applies to the paths that start with this.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RemovedSync {
    Data(&'static str),
    Name(&'static str),
}

#[derive(Debug, Default)]
struct Inode {
    bytes: Vec<u8>,
    synced: Vec<u8>,
}

#[derive(Debug)]
struct State {
    random: StdRng,
    inodes: Vec<Inode>,
    names: BTreeMap<String, usize>,
    synced_names: BTreeMap<String, usize>,
    /// How many more changes there can be before the power is cut.
    changes_left: Option<u32>,
    /// The chance that a change fails.
    fault_rate: f64,
    removed_sync: Option<RemovedSync>,
    /// Counts the crashes. What was opened before the last one no longer works.
    boot: u32,
}

#[derive(Clone, Debug)]
pub struct SimulatedDisk {
    state: Arc<Mutex<State>>,
    boot: u32,
}

impl SimulatedDisk {
    pub fn new(seed: u64, removed_sync: Option<RemovedSync>) -> Self {
        let (inodes, names, synced_names) = Default::default();
        let random = StdRng::seed_from_u64(seed);
        let state =
            State { random, inodes, names, synced_names, changes_left: None, fault_rate: 0.0, removed_sync, boot: 0 };
        Self { state: Arc::new(state.into()), boot: 0 }
    }

    pub fn set_fault_rate(&self, rate: f64) {
        self.state.lock().fault_rate = rate;
    }

    pub fn cut_power_after(&self, changes: u32) {
        self.state.lock().changes_left.get_or_insert(changes);
    }

    pub fn has_lost_power(&self) -> bool {
        self.state.lock().changes_left == Some(0)
    }

    /// The disk as the next process finds it. After a `kill -9` it has lost nothing yet.
    pub fn reboot(&self, loses_cache: bool) -> Self {
        let state = &mut *self.state.lock();
        (state.changes_left, state.boot) = (None, state.boot + 1);
        if loses_cache {
            let paths: std::collections::BTreeSet<_> =
                state.names.keys().chain(state.synced_names.keys()).cloned().collect();
            for path in paths.into_iter().filter(|_| state.random.random()) {
                match state.names.get(&path) {
                    Some(&inode) => state.synced_names.insert(path, inode),
                    None => state.synced_names.remove(&path),
                };
            }
            state.names = state.synced_names.clone();
            state.inodes.iter_mut().for_each(|inode| inode.tear(&mut state.random));
        }
        Self { state: self.state.clone(), boot: state.boot }
    }

    /// Runs a change, which is told whether it is to fail.
    fn change<T>(&self, change: impl FnOnce(&mut State, bool) -> io::Result<T>) -> io::Result<T> {
        let state = &mut *self.state.lock();
        if state.changes_left == Some(0) || state.boot != self.boot {
            return Err(io::Error::other("the power is off"));
        }
        state.changes_left = state.changes_left.map(|left| left - 1);
        let fails = state.changes_left == Some(0) || state.random.random_bool(state.fault_rate);
        let result = change(state, fails);
        if fails { Err(io::ErrorKind::StorageFull.into()) } else { result }
    }

    /// A change that, if it fails, may have happened all the same.
    fn atomic_change(&self, change: impl FnOnce(&mut State) -> io::Result<()>) -> io::Result<()> {
        self.change(|state, fails| if fails && state.random.random() { Ok(()) } else { change(state) })
    }
}

impl Inode {
    fn tear(&mut self, random: &mut StdRng) {
        let same = self.bytes.iter().zip(&self.synced).take_while(|(now, then)| now == then).count();
        match random.random_range(0..4) {
            _ if self.bytes == self.synced => {}
            0 => self.bytes = self.synced.clone(),
            1 => self.bytes.truncate(random.random_range(same..=self.bytes.len())),
            // A later part reached the disk before an earlier one.
            2 => {
                let hole = random.random_range(same..=self.bytes.len());
                let end = random.random_range(hole..=self.bytes.len());
                self.bytes[hole..end].fill(0);
            }
            _ => {}
        }
        self.synced = self.bytes.clone();
    }
}

impl Disk for SimulatedDisk {
    fn create(&self, path: &str) -> io::Result<Arc<dyn File>> {
        self.atomic_change(|state| {
            state.names.insert(path.into(), state.inodes.len());
            state.inodes.push(Inode::default());
            Ok(())
        })?;
        self.open(path)
    }

    fn open(&self, path: &str) -> io::Result<Arc<dyn File>> {
        let inode = *self.state.lock().names.get(path).ok_or(io::ErrorKind::NotFound)?;
        Ok(Arc::new(SimulatedFile { disk: self.clone(), path: path.into(), inode }))
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        Ok(self.state.lock().names.keys().filter(|path| path.starts_with(&format!("{folder}/"))).cloned().collect())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.atomic_change(|state| {
            let inode = state.names.remove(from).ok_or(io::ErrorKind::NotFound)?;
            state.names.insert(to.into(), inode);
            Ok(())
        })
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        self.atomic_change(|state| state.names.remove(path).map(drop).ok_or(io::ErrorKind::NotFound.into()))
    }

    fn sync_name(&self, path: &str) -> io::Result<()> {
        self.atomic_change(|state| {
            if !matches!(state.removed_sync, Some(RemovedSync::Name(start)) if path.starts_with(start)) {
                state.synced_names.extend(state.names.get(path).map(|&inode| (path.into(), inode)));
            }
            Ok(())
        })
    }

    fn locate(&self, path: &str) -> String {
        path.into()
    }
}

#[derive(Debug)]
struct SimulatedFile {
    disk: SimulatedDisk,
    path: String,
    inode: usize,
}

impl File for SimulatedFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.disk.state.lock().inodes[self.inode].bytes.len() as u64)
    }

    fn read(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let (state, offset) = (self.disk.state.lock(), offset as usize);
        Ok(state.inodes[self.inode].bytes.get(offset..offset + length).ok_or(io::ErrorKind::UnexpectedEof)?.to_vec())
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.disk.change(|state, fails| {
            let length = if fails { state.random.random_range(0..=bytes.len()) } else { bytes.len() };
            let (file, range) = (&mut state.inodes[self.inode].bytes, offset as usize..offset as usize + length);
            file.resize(file.len().max(range.end), 0);
            file[range].copy_from_slice(&bytes[..length]);
            Ok(())
        })
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.disk.atomic_change(|state| {
            state.inodes[self.inode].bytes.resize(size as usize, 0);
            Ok(())
        })
    }

    fn sync(&self) -> io::Result<()> {
        self.disk.atomic_change(|state| {
            if !matches!(state.removed_sync, Some(RemovedSync::Data(start)) if self.path.starts_with(start)) {
                state.inodes[self.inode].synced = state.inodes[self.inode].bytes.clone();
            }
            Ok(())
        })
    }
}
