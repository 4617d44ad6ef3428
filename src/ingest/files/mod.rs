//! Reads delimited text and JSON, in the forms in which people save them.
//!
//! Files are read twice. The first pass, the *survey*, infers the schema. It looks at every row, since a sample would
//! miss the one value that does not fit. If it finds that a column can be read in two ways, as `01/02/2026` can, any
//! query that reads that column fails. The second pass converts the cells to Arrow arrays.
//!
//! In both passes, the bytes go through [`unpack`] and [`decode`], and are split into cells by [`delimited`] or
//! [`json`]. The survey collects a [`profile`] of each column, from which [`columns`] chooses its type. The second pass
//! hands the cells to [`cells`].

mod candidates;
mod cells;
mod columns;
mod decode;
mod delimited;
mod digits;
mod footer;
mod formats;
mod header;
mod json;
mod layout;
mod limits;
mod notes;
mod numbers;
mod objects;
mod options;
mod profile;
mod rules;
mod split;
mod tally;
mod times;
mod unpack;

use std::num::NonZeroUsize;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use lru::LruCache;
use parking_lot::Mutex;

use crate::error::{Code, Result};
pub(crate) use cells::Rounds;
pub(crate) use delimited::NULL_PARTITION;
pub(crate) use layout::TextFiles;
pub(crate) use options::{EpochUnit, FileOptions};
pub(crate) use rules::Epoch;
pub(crate) use unpack::inner_extension;

impl TextFiles {
    /// The paths and options with which another process can open the same table.
    pub fn origin(&self) -> (Vec<PathBuf>, FileOptions) {
        (self.files.iter().map(|(path, _)| path.clone()).collect(), self.options.clone())
    }

    /// Reads the columns with the indexes `wanted`, in the order of the files and of their rows.
    pub fn read(self: Arc<Self>, wanted: Vec<usize>) -> Result<Rounds> {
        wanted.iter().try_for_each(|&column| self.columns[column].check())?;
        Ok(Box::new(self.files.clone().into_iter().flat_map(move |(path, layout)| {
            let rounds = match layout {
                Some(layout) => delimited::read(self.clone(), &path, layout, wanted.clone()),
                None => json::read(self.clone(), &path, wanted.clone()),
            };
            let rounds = rounds.unwrap_or_else(|error| Box::new(std::iter::once(Err(error))));
            rounds.map(move |round| round.map_err(|error| error.within(path.display())))
        })))
    }
}

/// A cache of the latest surveys. One statement may be planned several times, and should not read its files each time.
pub(crate) struct Surveys(Mutex<LruCache<String, Arc<TextFiles>>>);

impl Default for Surveys {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(NonZeroUsize::MIN.saturating_add(63))))
    }
}

impl Surveys {
    /// Surveys `paths`, which must not be empty. If the files have not changed since an earlier survey with the same
    /// options, that survey is returned.
    pub fn open(&self, paths: Vec<PathBuf>, options: FileOptions) -> Result<Arc<TextFiles>> {
        /// The resolution of a file's timestamps. A file that was written more recently could be written again without
        /// a change of its timestamp, so its survey is not cached.
        const CLOCK_TICK: Duration = Duration::from_millis(20);
        let (mut key, mut is_settled) = (format!("{options:?}"), true);
        for path in &paths {
            let file = path.metadata()?;
            key += &format!("{:?}", (path, file.ino(), file.len(), file.ctime(), file.ctime_nsec()));
            is_settled &= file.modified()? + CLOCK_TICK < SystemTime::now();
        }
        if let Some(known) = self.0.lock().get(&key) {
            return Ok(known.clone());
        }
        let survey = if options.is_json { json::survey } else { delimited::survey };
        let files = Arc::new(survey(&paths, &options)?);
        if files.columns.is_empty() {
            return Err(Code::BadData.error("it is empty, so it has no columns").within(paths[0].display()));
        }
        if is_settled {
            self.0.lock().put(key, files.clone());
        }
        Ok(files)
    }
}
