//! Merges files, so that they stay few, and so that a scan never has many of them open at once.

use std::sync::Arc;

use itertools::Itertools;

use super::write::Archiver;
use crate::error::{Code, Result};
use crate::store::archive::ArchiveFile;

const FEWEST_TO_MERGE: usize = 4;
/// A scan holds a block or two of each file that covers the time that it has reached.
const MAX_OVERLAP: usize = 6;

type Files = Vec<Arc<ArchiveFile>>;

impl Archiver<'_> {
    /// Merges the newest of `files`, if they are small, and not much smaller than the one before them. So each row
    /// is copied only a few times, and the small files are about the logarithm of the checkpoints that made them.
    pub fn merge_newest(&self, mut files: Files) -> Result<Files> {
        // Retention deletes whole files, so none may span much of it.
        let longest_span = self.stream.options.retention.map_or(i64::MAX, |retention| retention / 4);
        let (mut rows, mut first, mut last) = (0, i64::MAX, i64::MIN);
        let newest = files.iter().rev().take_while(|file| {
            let is_comparable = rows == 0 || file.rows() <= 2 * rows;
            (rows, first, last) = (rows + file.rows(), first.min(file.first().time), last.max(file.last().time));
            is_comparable
                && file.stored.size < self.limits.small_file_bytes()
                && last.saturating_sub(first) <= longest_span
        });
        // If a damaged file is in the way, those after it are still merged.
        for count in (FEWEST_TO_MERGE..=newest.count()).rev() {
            if let Some(merged) = self.merge(&files[files.len() - count..])? {
                files.splice(files.len() - count.., [merged]);
                break;
            }
        }
        Ok(files)
    }

    /// Merges the small ones among files that are outside the released sequence, and those that overlap too deeply.
    pub fn merge_unordered(&self, files: Files) -> Result<Files> {
        let (late, on_time) = files.into_iter().partition(|file| file.is_late);
        Ok([self.limit_overlap(self.merge_newest(on_time)?)?, self.limit_overlap(self.merge_newest(late)?)?].concat())
    }

    fn limit_overlap(&self, mut files: Files) -> Result<Files> {
        loop {
            let covering =
                |key| files.iter().filter(|file| (file.first()..=file.last()).contains(&key)).cloned().collect_vec();
            let deep = files.iter().map(|file| covering(file.first())).find(|deep| deep.len() > MAX_OVERLAP);
            let Some(deep) = deep else { return Ok(files) };
            let smallest = deep.into_iter().sorted_by_key(|file| file.rows()).collect_vec();
            // Of the larger ones, only those that are worth copying again.
            let count =
                (2..MAX_OVERLAP).take_while(|&next| smallest[next].rows() <= 2 * smallest[next - 1].rows()).count() + 2;
            let Some(merged) = self.merge(&smallest[..count])? else { return Ok(files) };
            files.retain(|file| !smallest[..count].iter().any(|merged| Arc::ptr_eq(merged, file)));
            files.push(merged);
        }
    }

    /// They are all late, or all on time. `None` if one is damaged: that must fail its readers, but no checkpoint.
    fn merge(&self, files: &[Arc<ArchiveFile>]) -> Result<Option<Arc<ArchiveFile>>> {
        match self.write(self.stream.scan_files(files)?, files.iter().any(|file| file.is_late)) {
            Err(error) if matches!(error.code(), Code::Corrupt | Code::UndefinedFile) => {
                tracing::warn!("some files are left unmerged: {error}");
                Ok(None)
            }
            merged => merged,
        }
    }
}
