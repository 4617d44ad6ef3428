//! Opens a data folder: reads the manifest, applies the log, and deletes what a crash left behind.

use std::collections::HashSet;
use std::sync::Arc;

use super::archive::Archive;
use super::chunk::Chunk;
use super::disk::{Disk, InFile};
use super::file::{ARCHIVE, Files, SNAPSHOTS, SPILLS, StoredFile};
use super::format::Batch;
use super::limits::BufferLimits;
use super::log::Log;
use super::manifest::Manifest;
use super::segment;
use super::shared::Store;
use super::state::State;
use super::stream::Stream;
use crate::error::Result;

impl Store {
    pub fn open(disk: Arc<dyn Disk>, limits: BufferLimits) -> Result<Self> {
        let Manifest { mut catalog, first_segment, next_file, last_record } = Manifest::open(&*disk)?;
        let files = Files { disk: disk.clone(), next_number: next_file.into() };
        let mut listed = Vec::from_iter(catalog.files().cloned());
        listed.iter().try_for_each(|file| files.adopt(file))?;
        catalog.update_streams(fill_buffers)?;
        // Snapshots in files are checked now. The manifest's checksum has covered those that are inline.
        let states = catalog.streams().filter_map(|(_, stream)| Some(&stream.snapshot()?.state));
        states.filter(|state| state.file().is_some()).flat_map(State::frames).try_for_each(|frame| frame.map(drop))?;
        let log = Log::recover(&disk, first_segment, last_record, |change| {
            change.files().try_for_each(|file| files.adopt(file))?;
            listed.extend(change.files().cloned());
            catalog.apply(&change).map(drop)
        })?;
        catalog.log_bytes = log.bytes();

        // Only now that all has proved whole is anything deleted.
        delete_unlisted(&*disk, &listed)?;
        segment::trim(&*disk, first_segment)?;
        let store = Self::new(files, limits, catalog, log, listed);
        // A full disk must not keep the database from opening, or nothing could be dropped.
        _ = store.keep_reserve();
        Ok(store)
    }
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

/// Deletes the files of the store that neither the manifest nor the log names.
fn delete_unlisted(disk: &dyn Disk, listed: &[Arc<StoredFile>]) -> Result<()> {
    let listed: HashSet<_> = listed.iter().map(|file| file.path.as_str()).collect();
    for folder in [ARCHIVE, SNAPSHOTS, SPILLS] {
        for path in disk.list(folder).in_file(disk, folder)? {
            if !listed.contains(path.as_str()) && Files::could_have_made(&path) {
                disk.remove(&path).in_file(disk, &path)?;
            }
        }
    }
    Ok(())
}
