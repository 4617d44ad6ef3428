//! The log: every change since the last checkpoint, in commit order.
//!
//! Each sync covers exactly one frame. So only the last frame can be torn by a crash, and a bad frame
//! anywhere else is damage. The segment in use may end in zeros: a sync is a third quicker if the file need not grow.

use std::sync::Arc;

use super::change::Change;
use super::disk::{Disk, File, InFile};
use super::encoding::{HEADER_BYTES, damaged, decode, encode_frame, frame_length, frame_payload};
use super::file::StoredFile;
use crate::error::Result;

pub(super) const FOLDER: &str = "log";
const MOST_ZEROS: u64 = 1 << 20;

pub(super) struct Log {
    disk: Arc<dyn Disk>,
    segment: u64,
    file: Arc<dyn File>,
    /// The synced length of the segment.
    length: u64,
    /// Zeros may have been written up to here.
    padded_length: u64,
    /// Of the segments before it that were replayed.
    earlier_bytes: u64,
    /// Set while there may be bytes past `length` that must be cut off: of a failed append, or zeros at a rotation.
    has_debris: bool,
    /// The files that its changes name, since they were last taken.
    pub files: Vec<Arc<StoredFile>>,
}

fn path_of(segment: u64) -> String {
    format!("{FOLDER}/{segment:012}.log")
}

fn segments(disk: &dyn Disk) -> Result<Vec<u64>> {
    let number = |path: &String| path.strip_prefix(FOLDER)?.strip_prefix('/')?.strip_suffix(".log")?.parse().ok();
    Ok(disk.list(FOLDER).in_file(disk, FOLDER)?.iter().filter_map(number).collect())
}

pub(super) fn create_segment(disk: &dyn Disk, segment: u64) -> Result<Arc<dyn File>> {
    let path = path_of(segment);
    let file = disk.create(&path).in_file(disk, &path)?;
    file.sync().and_then(|()| disk.sync_name(&path)).in_file(disk, &path)?;
    Ok(file)
}

/// Whether any change has ever been logged.
pub(super) fn has_history(disk: &dyn Disk) -> Result<bool> {
    Ok(match segments(disk)?[..] {
        [] => false,
        [1] => disk.open(&path_of(1)).and_then(|file| file.size()).in_file(disk, FOLDER)? > 0,
        _ => true,
    })
}

/// Deletes the segments that a checkpoint has made needless.
pub(super) fn trim(disk: &dyn Disk, first_segment: u64) -> Result<()> {
    let old = segments(disk)?.into_iter().filter(|&segment| segment < first_segment).map(path_of);
    old.into_iter().try_for_each(|path| disk.remove(&path).in_file(disk, &path))
}

impl Log {
    /// Gives `replay` each group of changes, and cuts off a torn tail.
    pub fn recover(
        disk: &Arc<dyn Disk>,
        first: u64,
        version: u32,
        mut replay: impl FnMut(Vec<Change>) -> Result<()>,
    ) -> Result<Self> {
        let mut replay = |payload: &[u8]| replay(decode(payload, version)?);
        let last = segments(&**disk)?.last().map_or(first, |&last| last.max(first));
        let mut earlier_bytes = 0;
        for segment in first..last {
            earlier_bytes += replay_segment(&**disk, segment, false, &mut replay)?.1;
        }
        let (file, length) = replay_segment(&**disk, last, true, &mut replay)?;
        disk.sync_name(&path_of(last)).in_file(&**disk, FOLDER)?;
        Ok(Self {
            disk: disk.clone(),
            segment: last,
            file,
            length,
            padded_length: 0,
            earlier_bytes,
            has_debris: false,
            files: Vec::new(),
        })
    }

    /// What a restart would have to replay.
    pub fn bytes(&self) -> u64 {
        self.earlier_bytes + self.length
    }

    pub fn append(&mut self, changes: &[Change]) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        let frame = encode_frame(changes)?;
        self.clear_debris()?;
        self.pad_after(frame.len() as u64);
        let written = self.file.write(self.length, &frame).and_then(|()| self.file.sync());
        match written {
            Ok(()) => self.length += frame.len() as u64,
            // A refused write must not come back at the next start. If this fails too, the next append retries it.
            Err(_) => {
                self.has_debris = true;
                _ = self.clear_debris();
            }
        }
        if written.is_ok() || self.has_debris {
            self.files.extend(changes.iter().flat_map(Change::files).inspect(|file| file.set_listed(true)).cloned());
        }
        written.in_file(&*self.disk, &path_of(self.segment))
    }

    /// Writes zeros after the next frame, if they have run out and many frames of that size would fit in them.
    fn pad_after(&mut self, frame_bytes: u64) {
        let (end, zeros) = (self.length + frame_bytes, (self.length / 4).min(MOST_ZEROS));
        if end > self.padded_length && 16 * frame_bytes <= zeros {
            self.padded_length = end + zeros;
            // The frame may fit on a disk that has no room for these.
            _ = self.file.write(end, &vec![0; zeros as usize]);
        }
    }

    /// Goes on in a new segment, and returns its number.
    pub fn rotate(&mut self) -> Result<u64> {
        self.has_debris |= self.padded_length > self.length;
        self.clear_debris()?;
        if self.length > 0 {
            self.file = create_segment(&*self.disk, self.segment + 1)?;
            (self.segment, self.earlier_bytes, self.length) = (self.segment + 1, self.bytes(), 0);
            self.padded_length = 0;
        }
        Ok(self.segment)
    }

    pub fn forget_earlier_segments(&mut self) {
        self.earlier_bytes = 0;
    }

    fn clear_debris(&mut self) -> Result<()> {
        if self.has_debris {
            self.file
                .truncate(self.length)
                .and_then(|()| self.file.sync())
                .in_file(&*self.disk, &path_of(self.segment))?;
            (self.has_debris, self.padded_length) = (false, 0);
        }
        Ok(())
    }
}

/// Returns the file, and the length of its whole frames.
fn replay_segment(
    disk: &dyn Disk,
    segment: u64,
    is_last: bool,
    replay: &mut impl FnMut(&[u8]) -> Result<()>,
) -> Result<(Arc<dyn File>, u64)> {
    let path = path_of(segment);
    let file = disk.open(&path).in_file(disk, &path)?;
    let bytes = file.size().and_then(|size| file.read(0, size as usize)).in_file(disk, &path)?;
    let mut rest = &bytes[..];
    while let Some(payload) = frame_payload(rest) {
        replay(payload).in_file(disk, &path)?;
        rest = &rest[HEADER_BYTES + payload.len()..];
    }
    let length = bytes.len() - rest.len();
    // A rotation that failed half-way leaves an empty segment after the one that was still in use.
    let is_tail = is_last || disk.open(&path_of(segment + 1)).and_then(|next| next.size()).is_ok_and(|size| size == 0);
    let unpadded = &rest[..rest.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)];
    let is_sound = rest.is_empty() || is_tail && is_torn(rest, unpadded.len());
    if !is_sound {
        return Err(damaged(format!("the record at byte {length} fails its checksum"))).in_file(disk, &path);
    }
    if !unpadded.is_empty() {
        // Damage to the last record looks the same, and then these bytes are all that is left of a write.
        let (copy, count) = (format!("{path}.cut-{length}-{:08x}", crc32fast::hash(unpadded)), unpadded.len());
        let kept = disk.create(&copy).and_then(|file| file.write(0, unpadded).and_then(|()| file.sync()));
        match kept.and_then(|()| disk.sync_name(&copy)) {
            Ok(()) => tracing::warn!("{path} ends in an unfinished record. Its {count} bytes are moved to {copy}"),
            Err(error) if error.kind() == std::io::ErrorKind::StorageFull => {
                tracing::warn!("{path} ends in an unfinished record. There is no room to keep its {count} bytes")
            }
            Err(error) => return Err(error).in_file(disk, &copy),
        }
    }
    // The last frame may have been written but never synced, and it is about to become visible.
    file.truncate(length as u64).and_then(|()| file.sync()).in_file(disk, &path)?;
    Ok((file, length as u64))
}

/// Whether `tail`, which starts with a bad frame and has only zeros from `end` on, can be the remains of one unfinished
/// append.
fn is_torn(tail: &[u8], end: usize) -> bool {
    match frame_length(tail) {
        Some(length) => length >= end,
        None => (1..end).all(|offset| frame_payload(&tail[offset..]).is_none()),
    }
}
