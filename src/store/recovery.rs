//! Opens a data folder: reads the manifest, applies the log, and deletes what a crash left behind.

use std::collections::HashSet;
use std::sync::Arc;

use super::archive::Archive;
use super::catalog::Catalog;
use super::chunk::Chunk;
use super::disk::{Disk, InFile};
use super::encoding::Batch;
use super::file::{ARCHIVE, Files, SNAPSHOTS, SPILLS, StoredFile};
use super::log::{self, Log};
use super::manifest::Manifest;
use super::query::Lookups;
use super::stream::Stream;
use crate::error::Result;

pub(super) struct Recovered {
    pub catalog: Catalog,
    pub log: Log,
    pub files: Files,
    /// The files that the manifest and the log name.
    pub listed: Vec<Arc<StoredFile>>,
    /// Of the format that those two have.
    pub version: u32,
}

pub(super) fn recover(disk: Arc<dyn Disk>) -> Result<Recovered> {
    let (Manifest { mut catalog, first_segment, next_file }, version) = Manifest::open(&*disk)?;
    let (files, mut listed) = (Files::new(disk.clone(), next_file), Vec::from_iter(catalog.files().cloned()));
    listed.iter().try_for_each(|file| files.adopt(file))?;
    catalog.streams_mut().try_for_each(fill_buffers)?;
    catalog
        .streams()
        .flat_map(|(_, stream)| &stream.snapshot)
        .filter_map(|snapshot| snapshot.state.file())
        .try_for_each(|file| check_frames(file))?;
    let log = Log::recover(&disk, first_segment, version, |changes| {
        for change in &changes {
            change.files().try_for_each(|file| files.adopt(file))?;
            listed.extend(change.files().cloned());
            catalog.apply(change)?;
        }
        Ok(())
    })?;
    catalog.log_bytes = log.bytes();
    if version < 6 {
        for results in catalog.streams_mut().filter(|results| !results.lookups.is_empty()) {
            results.lookups.push(Arc::new(Lookups { from: results.progress.clone(), tables: Vec::new() }));
        }
    }

    // Only now that all has proved whole is anything deleted.
    let kept: HashSet<_> = listed.iter().map(|file| file.path.as_str()).collect();
    for folder in [ARCHIVE, SNAPSHOTS, SPILLS] {
        let strangers =
            disk.list(folder).in_file(&*disk, folder)?.into_iter().filter(|path| !kept.contains(path.as_str()));
        strangers
            .filter(|path| Files::could_have_made(path))
            .try_for_each(|path| disk.remove(&path).in_file(&*disk, &path))?;
    }
    log::trim(&*disk, first_segment)?;
    Ok(Recovered { catalog, log, files, listed, version })
}

fn fill_buffers(stream: &mut Stream) -> Result<()> {
    let Archive { live, released_through, inline, .. } = &*stream.archive;
    stream.buffers.live =
        stream.scan_files(live.as_slice())?.map(|chunk| chunk.map(Arc::new)).collect::<Result<_>>()?;
    stream.buffers.recent_after = *released_through;
    if let Some(Batch(rows)) = inline {
        stream.buffers.recent = vec![Arc::new(Chunk::of_stored(rows.clone(), stream.time_field().name())?)];
    }
    Ok(())
}

fn check_frames(file: &StoredFile) -> Result<()> {
    let mut offset = 0;
    while offset < file.size {
        file.read_frame::<()>(&mut offset)?;
    }
    Ok(())
}
