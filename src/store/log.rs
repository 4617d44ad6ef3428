//! The write-ahead log: every change since the last checkpoint, in commit order.

use std::sync::Arc;

use super::change::Change;
use super::disk::{Disk, File, InFile};
use super::file::FileList;
use super::format::{Stored, damaged, decode, frame, record, stored_struct};
use super::segment::{self, path_of};
use crate::error::Result;

const MOST_ZEROS: u64 = 1 << 20;

/// Identifies a record of the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LogPosition {
    /// Counts the records from 1, without a gap, for as long as the database lives.
    pub sequence: u64,
    /// Tells the records of one writer from those of a writer that took over from it. It never goes back.
    pub epoch: u64,
}

stored_struct!(LogPosition { sequence, epoch });

impl LogPosition {
    /// Before the first record.
    pub const START: Self = Self { sequence: 0, epoch: 1 };

    pub fn next(self) -> Self {
        Self { sequence: self.sequence + 1, ..self }
    }

    fn check_follows(self, last: Self) -> Result<()> {
        let Self { sequence, epoch } = self;
        if sequence != last.next().sequence {
            Err(damaged(format!("record {sequence} comes after record {}", last.sequence)))
        } else if epoch < last.epoch {
            Err(damaged(format!("record {sequence} is of epoch {epoch}, and comes after epoch {}", last.epoch)))
        } else {
            Ok(())
        }
    }
}

/// Appends records to the newest segment. A record survives any crash once [`Log::append`] has succeeded.
pub(super) struct Log {
    disk: Arc<dyn Disk>,
    segment: u64,
    file: Arc<dyn File>,
    /// The synced length of the segment.
    length: u64,
    /// Zeros may have been written up to here.
    padded_length: u64,
    /// Of the segments before it that a restart would replay.
    pub earlier_bytes: u64,
    /// Set while there may be bytes past `length` that must be cut off: of a failed append, or zeros at a rotation.
    needs_truncation: bool,
    pub last_record: LogPosition,
    /// The files that its changes name, since they were last taken.
    pub files: FileList,
}

impl Log {
    /// Gives `replay` each change from the segment `first` on. The first record there must follow `last_record`.
    pub fn recover(
        disk: &Arc<dyn Disk>,
        first: u64,
        mut last_record: LogPosition,
        mut replay: impl FnMut(Change) -> Result<()>,
    ) -> Result<Self> {
        let segment = segment::list(&**disk)?.into_iter().fold(first, u64::max);
        let bytes = segment::replay(&**disk, first, segment, |payload| {
            let record::LogRecord { position, changes } = decode(payload)?;
            let position = LogPosition::from_record(position)?;
            position.check_follows(std::mem::replace(&mut last_record, position))?;
            changes.into_iter().try_for_each(|change| replay(Change::from_record(change)?))
        })?;
        let path = path_of(segment);
        let file = disk.sync_name(&path).and_then(|()| disk.open(&path)).in_file(&**disk, &path)?;
        let length = file.size().in_file(&**disk, &path)?;
        Ok(Self {
            disk: disk.clone(),
            segment,
            file,
            length,
            padded_length: 0,
            earlier_bytes: bytes - length,
            needs_truncation: false,
            last_record,
            files: Vec::new(),
        })
    }

    /// What a restart would have to replay.
    pub fn bytes(&self) -> u64 {
        self.earlier_bytes + self.length
    }

    /// Writes and syncs one record, unless there are no changes.
    pub fn append(&mut self, changes: &[Change]) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        let position = self.last_record.next();
        let frame = frame::encode(&record::LogRecord {
            position: position.to_record()?,
            changes: changes.iter().map(Change::to_record).collect::<Result<_>>()?,
        })?;
        self.truncate_if_needed()?;
        self.pad_after(frame.len() as u64);
        let written = self.file.write(self.length, &frame).and_then(|()| self.file.sync());
        match written {
            Ok(()) => (self.length, self.last_record) = (self.length + frame.len() as u64, position),
            // A refused write must not come back at the next start. If this fails too, the next append retries it.
            Err(_) => {
                self.needs_truncation = true;
                _ = self.truncate_if_needed();
            }
        }
        if written.is_ok() || self.needs_truncation {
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
        self.needs_truncation |= self.padded_length > self.length;
        self.truncate_if_needed()?;
        if self.length > 0 {
            self.file = segment::create(&*self.disk, self.segment + 1)?;
            (self.segment, self.earlier_bytes, self.length) = (self.segment + 1, self.bytes(), 0);
            self.padded_length = 0;
        }
        Ok(self.segment)
    }

    fn truncate_if_needed(&mut self) -> Result<()> {
        if self.needs_truncation {
            let truncated = self.file.truncate(self.length).and_then(|()| self.file.sync());
            truncated.in_file(&*self.disk, &path_of(self.segment))?;
            (self.needs_truncation, self.padded_length) = (false, 0);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::disk::MemoryDisk;

    /// The position of the last record and the numbers of the changes, after a recovery.
    fn recover(disk: &Arc<dyn Disk>, first: u64, after: LogPosition) -> Result<(LogPosition, Vec<i64>)> {
        let mut numbers = Vec::new();
        let log = Log::recover(disk, first, after, |change| {
            numbers.extend(if let Change::Restore(number) = change { Some(number) } else { None });
            Ok(())
        })?;
        Ok((log.last_record, numbers))
    }

    /// A log with a segment for each of the epochs, and one record in each.
    fn log_of(epochs: &[u64]) -> Result<Arc<dyn Disk>> {
        let disk: Arc<dyn Disk> = Arc::new(MemoryDisk::default());
        segment::create(&*disk, 1)?;
        let mut log = Log::recover(&disk, 1, LogPosition::START, |_| Ok(()))?;
        for (number, &epoch) in (1..).zip(epochs) {
            log.rotate()?;
            log.last_record.epoch = epoch;
            log.append(&[Change::Restore(number), Change::Restore(-number)])?;
        }
        Ok(disk)
    }

    #[test]
    fn recovery_goes_on_from_the_position_of_a_checkpoint() -> Result<()> {
        let (disk, last) = (log_of(&[1, 1, 2])?, LogPosition { sequence: 3, epoch: 2 });
        assert_eq!(recover(&disk, 1, LogPosition::START)?, (last, vec![1, -1, 2, -2, 3, -3]));
        assert_eq!(recover(&disk, 3, LogPosition { sequence: 2, epoch: 1 })?, (last, vec![3, -3]));
        Ok(())
    }

    #[test]
    fn a_missing_or_repeated_record_is_damage() -> Result<()> {
        let disk = log_of(&[1, 1, 1])?;
        let error = recover(&disk, 1, LogPosition::START.next()).unwrap_err();
        assert!(error.message().ends_with("record 1 comes after record 1"), "{error}");
        segment::create(&*disk, 2)?;
        let error = recover(&disk, 1, LogPosition::START).unwrap_err();
        assert_eq!(error.message(), "log/000000000003.log: the file is damaged: record 3 comes after record 1");
        Ok(())
    }

    #[test]
    fn an_epoch_that_goes_back_is_damage() -> Result<()> {
        let error = recover(&log_of(&[2, 1])?, 1, LogPosition::START).unwrap_err();
        assert!(error.message().ends_with("record 2 is of epoch 1, and comes after epoch 2"), "{error}");
        Ok(())
    }
}
