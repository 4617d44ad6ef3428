//! A disk that has no free byte.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::model::Row;
use super::world::{create_relations, write_of};
use crate::error::{Code, Result};
use crate::store::{BufferLimits, Change, Disk, Extent, File, MemoryDisk, Snapshots, Store, StreamOptions};

#[derive(Clone, Debug)]
struct SmallDisk {
    files: Arc<MemoryDisk>,
    free_bytes: Arc<AtomicU64>,
}

#[derive(Debug)]
struct SmallFile(Arc<dyn File>, Arc<AtomicU64>);

impl SmallDisk {
    fn give_back(&self, path: &str) {
        self.free_bytes.fetch_add(self.files.open(path).and_then(|file| file.size()).unwrap_or(0), Ordering::Relaxed);
    }
}

impl Disk for SmallDisk {
    fn create(&self, path: &str) -> io::Result<Arc<dyn File>> {
        self.give_back(path);
        self.files.create(path).and_then(|_| self.open(path))
    }

    fn open(&self, path: &str) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(SmallFile(self.files.open(path)?, self.free_bytes.clone())))
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        self.files.list(folder)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.give_back(to);
        self.files.rename(from, to)
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        self.give_back(path);
        self.files.remove(path)
    }

    fn sync_name(&self, _: &str) -> io::Result<()> {
        Ok(())
    }

    fn locate(&self, path: &str) -> String {
        path.into()
    }
}

impl File for SmallFile {
    fn size(&self) -> io::Result<u64> {
        self.0.size()
    }

    fn read(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        self.0.read(offset, length)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let growth = (offset + bytes.len() as u64).saturating_sub(self.size()?);
        let taken = self.1.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |free| free.checked_sub(growth));
        taken.map_err(|_| io::ErrorKind::StorageFull.into()).and_then(|_| self.0.write(offset, bytes))
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.1.fetch_add(self.size()?.saturating_sub(size), Ordering::Relaxed);
        self.0.truncate(size)
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn drop_and_retention_make_room() -> Result<()> {
    let rows = |first: i64| {
        Vec::from_iter((first..first + 5_000).map(|time| Row { time, position: 0, key: 0, value: time * time }))
    };
    for way in ["drop", "shorter retention", "retention"] {
        let disk = SmallDisk { files: Arc::default(), free_bytes: Arc::new((1 << 30).into()) };
        let open = || Store::open(Arc::new(disk.clone()), BufferLimits::within(1 << 30));
        let (store, retention) = (open()?, (way == "retention").then_some(100));
        create_relations(&store, StreamOptions { retention, ..StreamOptions::default() })?;
        store.commit(write_of(&store, None, &rows(0))?)?;
        store.checkpoint_to(Extent::WorthAFile, &Snapshots::new())?;
        store.commit(write_of(&store, None, &rows(10_000))?)?;
        drop(store);

        disk.free_bytes.store(0, Ordering::Relaxed);
        let (store, archived) = (open()?, disk.list("archive")?);
        let (stream, write) = (store.catalog().target("s")?, write_of(&store, None, &rows(20_000))?);
        assert_eq!(store.commit(write).err().map(|error| error.code()), Some(Code::DiskFull));
        match way {
            "drop" => _ = store.commit(Change::Drop { targets: vec![stream], cascade: false })?,
            "retention" => _ = store.checkpoint_to(Extent::WorthAFile, &Snapshots::new()),
            _ => {
                _ = store.commit(Change::SetOptions {
                    target: stream,
                    old: StreamOptions::default(),
                    new: StreamOptions { retention: Some(100), ..StreamOptions::default() },
                })?
            }
        }
        assert!(disk.list("archive")?.iter().all(|path| !archived.contains(path)), "{way} has deleted nothing");
        drop(store);
        let rows = open()?.catalog().streams().map(|(_, stream)| stream.row_count()).sum::<u64>();
        assert_eq!(rows, if way == "drop" { 0 } else { 5_000 });
    }
    Ok(())
}
