//! Moves buffered rows to the archive and trims the log, while writes and queries go on.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::archive::{Archive, ArchiveFile};
use super::archiver::Archiver;
use super::catalog::Catalog;
use super::chunk::{Chunk, Key, bytes_of};
use super::file::FileList;
use super::format::{Batch, Stored};
use super::manifest::{self, Manifest};
use super::query::Snapshot;
use super::scan::in_order;
use super::segment;
use super::shared::Store;
use super::state::NewState;
use super::stream::{Buffers, Stream};
use crate::error::{Code, Error, Result};

/// The most that a stream's recent buffer keeps of its archived rows, unless it is probed.
const KEPT_BYTES: usize = 8 << 20;

/// New snapshots, by the id of their query.
pub(crate) type Snapshots = HashMap<u64, Snapshot>;

/// Which released rows a checkpoint moves to the archive.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Extent {
    All,
    /// The few results of each of many queries stay in the manifest.
    WorthAFile,
}

impl Store {
    /// Begins the state of a query's next snapshot.
    pub fn new_state(&self, query: u64) -> NewState {
        let most_inline_bytes = self.limits.inline_bytes(self.catalog().relation_count());
        NewState { files: self.files.clone(), query, most_inline_bytes, inline: Vec::new(), file: None }
    }

    /// Takes a checkpoint, and saves `snapshots` with it. None may cover more than its query's committed results do.
    pub fn checkpoint_to(&self, extent: Extent, snapshots: &Snapshots) -> Result<()> {
        self.attempt(&mut self.listed.lock(), extent, snapshots)?;
        self.collect_garbage();
        Ok(())
    }

    /// Has the disk make the deletions that it has put off. If it cannot, it will next time.
    pub fn collect_garbage(&self) {
        let (_no_checkpoint, catalog) = (self.listed.lock(), self.catalog());
        let live = catalog.streams().filter_map(|(_, stream)| Some(stream.archive.live.as_ref()?.stored.path.as_str()));
        let deleted = self.files.disk.collect_garbage(&live.collect());
        // It is tried every few seconds, so only the first failure of a run is a warning.
        match (self.deletion_is_failing.swap(deleted.is_err(), Ordering::Relaxed), deleted) {
            (_, Ok(())) => {}
            (true, Err(error)) => tracing::info!("files that are no longer needed are still not deleted: {error}"),
            (false, Err(error)) => tracing::warn!("files that are no longer needed cannot be deleted for now: {error}"),
        }
    }

    /// Makes a writer that has outrun the checkpoints wait for one.
    pub(super) fn apply_backpressure(&self) -> Result<()> {
        let is_ahead = || self.catalog().log_bytes > self.limits.most_log_bytes();
        let last_failure = || self.last_failure.lock().clone();
        if is_ahead()
            && let earlier = last_failure().map(|(number, _)| number)
            && let listed = &mut self.listed.lock()
            && is_ahead()
        {
            // Writers that have waited for one attempt share its failure. Each could take as long to fail.
            let shared = last_failure().filter(|(number, _)| Some(*number) != earlier);
            let outcome = shared
                .map_or_else(|| self.attempt(listed, Extent::WorthAFile, &Snapshots::new()), |(_, error)| Err(error));
            let bound = self.limits.most_log_bytes() as f64 / f64::from(1 << 20);
            let context = format!("the log has reached its bound of {bound:.0} MB, and cannot be archived");
            return outcome.map_err(|error| error.within(context));
        }
        Ok(())
    }

    /// Takes a checkpoint, and a second one if the disk was full and room could be made. A failure is kept for writers.
    fn attempt(&self, listed: &mut FileList, extent: Extent, snapshots: &Snapshots) -> Result<()> {
        let mut outcome = self.checkpoint_with(listed, extent, snapshots);
        let is_full = outcome.as_ref().is_err_and(|error| error.code() == Code::DiskFull);
        if is_full && self.delete_needless_files(listed) == Ok(true) {
            outcome = self.checkpoint_with(listed, extent, snapshots);
        }
        _ = self.keep_reserve();
        outcome.map(drop).inspect_err(|error| {
            let last = &mut *self.last_failure.lock();
            *last = Some((last.as_ref().map_or(0, |(number, _)| number + 1), error.clone()));
        })
    }

    /// `listed` has every file that a manifest on disk, or a segment before this checkpoint, may name.
    pub(super) fn checkpoint_with(
        &self,
        listed: &mut FileList,
        extent: Extent,
        snapshots: &Snapshots,
    ) -> Result<Manifest> {
        let mut log = self.log.lock();
        let first_segment = log.rotate()?;
        listed.append(&mut log.files);
        let (last_record, frozen) = (log.last_record, self.catalog());
        drop(log);

        self.files.disk.begin_changes();
        let (mut saved, share) = (Catalog::clone(&frozen), self.limits.unit / frozen.streams().count().max(1));
        let inline_bytes = if extent == Extent::All { 0 } else { self.limits.inline_bytes(frozen.relation_count()) };
        saved.update_streams(|stream| {
            stream.archive = Arc::new(self.extend_archive(stream, share, inline_bytes)?);
            stream.buffers = Buffers::default();
            match (&mut stream.query, snapshots.get(&stream.id)) {
                (Some(query), _) if stream.closed => query.snapshot = None,
                (Some(query), Some(snapshot)) => query.offer_snapshot(snapshot),
                _ => {}
            }
            Ok(())
        })?;
        saved.trim_table_log(self.limits.unit)?;

        let mut readers = self.readers.lock();
        let has_expired = readers.expire(&mut saved, &self.catalog())?;
        let next_file = self.files.next_number.load(Ordering::Relaxed);
        let manifest = Manifest { catalog: saved, first_segment, next_file, last_record };
        manifest::draft(&*self.files.disk, &manifest.to_record()?)?;
        // Until the rename is known to have happened or not, both manifests' files must stay.
        listed.extend(manifest.catalog.files().inspect(|file| file.set_listed(true)).cloned());
        readers.is_in_doubt |= has_expired;
        manifest::publish(&*self.files.disk)?;
        self.adopt_checkpoint(&frozen, &manifest.catalog, share)?;
        readers.is_in_doubt = false;
        drop(readers);

        let kept: HashSet<_> = manifest.catalog.files().map(Arc::as_ptr).collect();
        let superseded = std::mem::replace(listed, manifest.catalog.files().cloned().collect());
        superseded.iter().filter(|file| !kept.contains(&Arc::as_ptr(file))).for_each(|file| file.set_listed(false));
        segment::trim(&*self.files.disk, first_segment).map(|()| manifest)
    }

    /// A live store of more than `live_bytes` leaves memory for good.
    fn extend_archive(&self, stream: &Stream, live_bytes: usize, inline_bytes: usize) -> Result<Archive> {
        let (archiver, buffers) = (Archiver { files: &self.files, stream, limits: self.limits }, &stream.buffers);
        let write = |chunks: &[Arc<Chunk>], after: Key, is_late| {
            archiver.write(in_order(chunks.iter().map(|chunk| chunk.split(after).1)), is_late)
        };
        let mut archive = Archive::clone(&stream.archive);
        archive.inline = few_results(stream, inline_bytes)?;
        if archive.inline.is_none()
            && let Some(file) = write(&buffers.recent, archive.released_through, false)?
        {
            archive.released_through = file.last();
            archive.released.push(file);
            archive.released = archiver.merge_newest(archive.released)?;
        }
        archive.unordered.extend(write(&buffers.late, Key::MIN, true)?);
        if !archive.live.as_ref().is_some_and(|file| holds_just(file, &buffers.live, stream.last_position)) {
            archive.live = write(&buffers.live, Key::MIN, false)?;
        }
        if buffers.live.iter().map(|chunk| chunk.bytes()).sum::<usize>() > live_bytes {
            archive.unordered.extend(archive.live.take());
        }
        archive.unordered = archiver.merge_unordered(archive.unordered)?;
        Ok(archive)
    }

    /// Gives the current catalog the files of `saved`, and frees the memory that they make needless.
    fn adopt_checkpoint(&self, frozen: &Catalog, saved: &Catalog, share: usize) -> Result<()> {
        let mut log = self.log.lock();
        let mut catalog = Catalog::clone(&self.catalog());
        catalog.update_streams(|stream| {
            let versions = frozen.stream_by_id(stream.id).zip(saved.stream_by_id(stream.id));
            let Some(((_, frozen), (_, saved))) = versions else { return Ok(()) };
            let mut archive = Archive { inline: None, ..Archive::clone(&saved.archive) };
            archive.unordered.extend_from_slice(&stream.archive.unordered[frozen.archive.unordered.len()..]);
            stream.archive = Arc::new(archive);
            match (&mut stream.query, saved.snapshot()) {
                (Some(query), Some(snapshot)) => query.offer_snapshot(snapshot),
                (Some(query), None) => query.snapshot = None,
                (None, _) => {}
            }
            let is_probed = stream.buffers.recent.iter().any(|chunk| chunk.indexes.are_built());
            let kept_bytes = if is_probed { share } else { share.min(KEPT_BYTES) };
            free_buffers(&mut stream.buffers, frozen, &saved.archive, kept_bytes)
        })?;
        catalog.trim_table_log_as(saved);
        log.earlier_bytes = 0;
        catalog.log_bytes = log.bytes();
        self.publish(catalog);
        Ok(())
    }
}

/// The results of a query that are in no file yet, if there are some and they fit in `bytes`.
fn few_results(stream: &Stream, bytes: usize) -> Result<Option<Batch>> {
    // Retention deletes only files, and a live store that spills takes the recent rows with it.
    if stream.query.is_none() || stream.options.retention.is_some() || !stream.buffers.live.is_empty() || bytes == 0 {
        return Ok(None);
    }
    let new = stream.buffers.recent.iter().map(|chunk| chunk.split(stream.archive.released_through).1);
    let new = Vec::from_iter(new.filter(|chunk| !chunk.is_empty()));
    let fits = !new.is_empty() && new.iter().map(|chunk| bytes_of(&chunk.rows)).sum::<usize>() <= bytes;
    fits.then(|| Ok(Batch(Chunk::merged(&new)?.rows))).transpose()
}

/// Whether the live store is what it was when `file` was written.
fn holds_just(file: &ArchiveFile, live: &[Arc<Chunk>], last_position: i64) -> bool {
    let newer = file.positions().end..last_position + 1;
    live.iter().map(|chunk| chunk.len() as u64).sum::<u64>() == file.rows()
        && live.iter().all(|chunk| !chunk.positions.iter().any(|position| newer.contains(position)))
}

/// `archive` has the rows of `frozen`, which is an earlier version of the stream that has `buffers`.
fn free_buffers(buffers: &mut Buffers, frozen: &Stream, archive: &Archive, kept_bytes: usize) -> Result<()> {
    let only_newer = |chunks: &mut Vec<Arc<Chunk>>, after: Key| {
        for chunk in chunks.iter_mut().filter(|chunk| chunk.last_key() > after) {
            let (older, rest) = chunk.split(after);
            *chunk = Arc::new(Chunk::merged(&[older, rest.with_positions(&(frozen.last_position + 1..i64::MAX))?])?);
        }
        chunks.retain(|chunk| !chunk.is_empty());
        Ok::<_, Error>(())
    };
    only_newer(&mut buffers.late, Key::MIN)?;
    if archive.live.is_none() && !frozen.buffers.live.is_empty() {
        only_newer(&mut buffers.live, Key::MIN)?;
        only_newer(&mut buffers.recent, archive.released_through)?;
    }
    let archived = buffers.recent.partition_point(|chunk| chunk.last_key() <= archive.released_through);
    let mut bytes = 0;
    let too_old = buffers.recent[..archived].iter().rfind(|chunk| {
        bytes += chunk.bytes();
        bytes > kept_bytes
    });
    buffers.forget_archived(archive, too_old.map_or(Key::MIN, |chunk| chunk.last_key()));
    Ok(())
}
