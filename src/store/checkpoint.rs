//! Moves buffered rows to the archive and trims the log, while writes and queries go on.

use std::collections::HashSet;
use std::sync::Arc;

use super::archive::{self, ArchiveFile};
use super::catalog::Catalog;
use super::change::Target;
use super::chunk::{Chunk, Key};
use super::scan::in_order;
use super::stream::{Archive, Stream};
use super::{Store, log, manifest};
use crate::error::Result;

/// How much of its archived rows a stream's recent buffer keeps.
const KEPT_BYTES: usize = 8 << 20;

/// What only one checkpoint at a time may touch.
pub(super) struct Checkpoints {
    pub next_file: u64,
    /// Every file that a manifest on disk may name.
    pub listed: Vec<Arc<ArchiveFile>>,
}

pub(super) fn files_of(catalog: &Catalog) -> Vec<Arc<ArchiveFile>> {
    catalog.streams().flat_map(|(_, stream)| stream.files()).cloned().collect()
}

impl Store {
    pub fn checkpoint(&self) -> Result<()> {
        let mut checkpoints = self.checkpoints.lock();
        let (first_segment, frozen) = {
            let mut log = self.log.lock();
            (log.rotate()?, self.catalog())
        };
        let mut saved = Catalog::clone(&frozen);
        for (name, stream) in frozen.streams() {
            let archive = self.extend_archive(stream, &mut checkpoints.next_file)?;
            saved.stream_mut(&Target { name: name.into(), id: stream.id })?.rows.archive = Arc::new(archive);
        }
        manifest::draft(&*self.disk, &saved, first_segment, checkpoints.next_file)?;
        // Until the rename is known to have happened or not, both manifests' files must stay.
        let files = files_of(&saved);
        files.iter().for_each(|file| file.set_listed(true));
        checkpoints.listed.extend(files.iter().cloned());
        manifest::publish(&*self.disk)?;

        let kept: HashSet<_> = files.iter().map(Arc::as_ptr).collect();
        let superseded = std::mem::replace(&mut checkpoints.listed, files);
        superseded.iter().filter(|file| !kept.contains(&Arc::as_ptr(file))).for_each(|file| file.set_listed(false));
        self.take_up_archives(&saved)?;
        log::trim(&*self.disk, first_segment)
    }

    fn extend_archive(&self, stream: &Stream, next_file: &mut u64) -> Result<Archive> {
        let mut write = |kind: &str, chunks: &[Arc<Chunk>], after: Key| {
            let chunks: Vec<_> =
                chunks.iter().map(|chunk| chunk.split(after).1).filter(|rest| !rest.is_empty()).collect();
            if chunks.is_empty() {
                return Ok(None);
            }
            // Named by id, since a user's name may hold anything.
            let path = format!("{}/{}/{:08}{kind}.parquet", archive::FOLDER, stream.id, *next_file);
            *next_file += 1;
            ArchiveFile::write(&self.disk, path, &stream.stored_schema(), stream.time_field().name(), in_order(chunks))
                .map(Some)
        };
        let mut archive = Archive::clone(&stream.rows.archive);
        archive.released.extend(write("", &stream.rows.recent, stream.rows.archive.released_through())?);
        archive.late.extend(write("-late", &stream.rows.late, Key::MIN)?);
        archive.live = write("-live", &stream.rows.live, Key::MIN)?;
        Ok(archive)
    }

    /// Gives the current catalog the files of `saved`, and frees the memory that they make needless.
    fn take_up_archives(&self, saved: &Catalog) -> Result<()> {
        let mut log = self.log.lock();
        let mut catalog = Catalog::clone(&self.catalog());
        for (name, old) in saved.streams() {
            let Ok(stream) = catalog.stream_mut(&Target { name: name.into(), id: old.id }) else { continue };
            let rows = &mut stream.rows;
            rows.archive = old.rows.archive.clone();
            for chunk in &mut rows.late {
                *chunk = Arc::new(Chunk::clone(chunk).with_positions(&(old.last_position + 1..i64::MAX))?);
            }
            rows.late.retain(|chunk| !chunk.is_empty());
            let archived = rows.recent.partition_point(|chunk| chunk.last_key() <= rows.archive.released_through());
            let mut kept_bytes = 0;
            let evicted = rows.recent[..archived].iter().rposition(|chunk| {
                kept_bytes += chunk.bytes();
                kept_bytes > KEPT_BYTES
            });
            if let Some(last) = evicted.and_then(|last| rows.recent.drain(..=last).next_back()) {
                rows.recent_after = last.last_key();
            }
        }
        log.forget_earlier_segments();
        catalog.log_bytes = log.bytes();
        self.current.send_replace(Arc::new(catalog));
        Ok(())
    }
}
