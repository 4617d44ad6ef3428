//! The files of the log, each of which is a sequence of frames.
//!
//! Each sync covers exactly one frame. So only the last frame can be torn by a crash, and a bad frame anywhere else is
//! damage. The segment in use may end in zeros: a sync is a third quicker if the file need not grow.

use std::io::ErrorKind;
use std::sync::Arc;

use bytes::Bytes;

use super::disk::{Disk, File, InFile};
use super::format::{damaged, frame};
use crate::error::Result;

pub(super) const FOLDER: &str = "log";

pub(crate) fn path_of(segment: u64) -> String {
    format!("{FOLDER}/{segment:012}.log")
}

/// The numbers of the segments that exist, in order.
pub(crate) fn list(disk: &dyn Disk) -> Result<Vec<u64>> {
    let number = |path: &String| path.strip_prefix(FOLDER)?.strip_prefix('/')?.strip_suffix(".log")?.parse().ok();
    Ok(disk.list(FOLDER).in_file(disk, FOLDER)?.iter().filter_map(number).collect())
}

pub(crate) fn create(disk: &dyn Disk, segment: u64) -> Result<Arc<dyn File>> {
    let path = path_of(segment);
    let file = disk.create(&path).in_file(disk, &path)?;
    file.sync().and_then(|()| disk.sync_name(&path)).in_file(disk, &path)?;
    Ok(file)
}

/// Whether any change has ever been logged.
pub(super) fn has_history(disk: &dyn Disk) -> Result<bool> {
    Ok(match list(disk)?[..] {
        [] => false,
        [1] => disk.open(&path_of(1)).and_then(|file| file.size()).in_file(disk, FOLDER)? > 0,
        _ => true,
    })
}

/// Deletes the segments before `first`, which a checkpoint has made needless.
pub(super) fn trim(disk: &dyn Disk, first: u64) -> Result<()> {
    let mut old = list(disk)?.into_iter().filter(|&segment| segment < first).map(path_of);
    old.try_for_each(|path| disk.remove(&path).in_file(disk, &path))
}

/// Gives `visit` the payload of each frame in the segments `from..=to`, cuts off a torn tail, and returns the length of
/// all frames.
pub(crate) fn replay(disk: &dyn Disk, from: u64, to: u64, mut visit: impl FnMut(Bytes) -> Result<()>) -> Result<u64> {
    (from..=to).map(|segment| replay_one(disk, segment, segment == to, &mut visit)).sum()
}

fn replay_one(disk: &dyn Disk, segment: u64, is_last: bool, mut visit: impl FnMut(Bytes) -> Result<()>) -> Result<u64> {
    let path = path_of(segment);
    let file = disk.open(&path).in_file(disk, &path)?;
    let bytes = Bytes::from(file.size().and_then(|size| file.read(0, size as usize)).in_file(disk, &path)?);
    let mut rest = &bytes[..];
    while let Some(payload) = frame::payload(rest) {
        visit(bytes.slice_ref(payload)).in_file(disk, &path)?;
        rest = &rest[frame::HEADER_BYTES + payload.len()..];
    }
    let length = (bytes.len() - rest.len()) as u64;
    // A rotation that failed half-way leaves an empty segment after the one that was still in use.
    let is_tail = is_last || disk.open(&path_of(segment + 1)).and_then(|next| next.size()).is_ok_and(|size| size == 0);
    let unpadded = &rest[..rest.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)];
    let is_sound = rest.is_empty() || is_tail && is_torn(rest, unpadded.len());
    if !is_sound {
        return Err(damaged(format!("the record at byte {length} fails its checksum"))).in_file(disk, &path);
    }
    if !unpadded.is_empty() {
        keep_torn_frame(disk, &path, length, unpadded)?;
    }
    // The last frame may have been written but never synced, and it is about to become visible.
    file.truncate(length).and_then(|()| file.sync()).in_file(disk, &path)?;
    Ok(length)
}

/// Damage to the last frame looks like a torn one, and then these bytes are all that is left of a write.
fn keep_torn_frame(disk: &dyn Disk, path: &str, offset: u64, bytes: &[u8]) -> Result<()> {
    let (copy, count) = (format!("{path}.cut-{offset}-{:08x}", crc32fast::hash(bytes)), bytes.len());
    let kept = disk.create(&copy).and_then(|file| file.write(0, bytes).and_then(|()| file.sync()));
    match kept.and_then(|()| disk.sync_name(&copy)) {
        Ok(()) => tracing::warn!("{path} ends in an unfinished record. Its {count} bytes are moved to {copy}"),
        Err(error) if error.kind() == ErrorKind::StorageFull => {
            tracing::warn!("{path} ends in an unfinished record. There is no room to keep its {count} bytes")
        }
        Err(error) => return Err(error).in_file(disk, &copy),
    }
    Ok(())
}

/// Whether `tail`, which starts with a bad frame and has only zeros from `end` on, can be the remains of one unfinished
/// append.
fn is_torn(tail: &[u8], end: usize) -> bool {
    match frame::length(tail) {
        Some(length) => length >= end,
        None => (1..end).all(|offset| frame::payload(&tail[offset..]).is_none()),
    }
}
