//! Delimited text and JSON, in the forms in which people save them.
//!
//! Files are read twice. A survey of all rows first settles how each column is to be read: a sample would miss the one
//! value that does not fit. Where it finds two readings, the column is an error to any query that reads it.
//!
//! Bytes go through [`unpack`] and [`decode`], and then to [`delimited`] or [`json`]. Both show their cells to
//! [`guess`], and later to [`cells`].

mod cells;
mod decode;
mod delimited;
mod guess;
mod json;
mod layout;
mod numbers;
mod shape;
mod split;
mod times;
mod unpack;

use std::num::NonZeroUsize;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use arrow::array::timezone::Tz;
use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Schema, SchemaRef};
use encoding_rs::Encoding;
use itertools::Itertools;
use lru::LruCache;
use parking_lot::Mutex;

use crate::error::{Code, Error, Result};
use crate::portable;
use cells::Column;
pub(super) use guess::likely_time;
use layout::Layout;
use serde::{Deserialize, Serialize};
pub(crate) use unpack::inner_extension;

const MAX_ROW_BYTES: usize = 64 << 20;
const MAX_COLUMNS: usize = 10_000;

/// Each item is what one round of reading gave.
type Rounds = Box<dyn Iterator<Item = Result<Vec<RecordBatch>>> + Send>;

/// Fails once nobody waits for the survey any more.
type Patience<'a> = &'a dyn Fn() -> Result<()>;

/// What is `None` or empty is found out from the file.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct FileOptions {
    pub is_json: bool,
    pub header: Option<bool>,
    pub delimiter: Option<u8>,
    pub names: Vec<String>,
    /// Their names do not count.
    #[serde(with = "portable")]
    pub types: Vec<Field>,
    pub timestamp_format: Option<String>,
    #[serde(with = "portable")]
    pub timezone: Option<Tz>,
    pub epoch_unit: EpochUnit,
    #[serde(with = "portable")]
    pub encoding: Option<&'static Encoding>,
    pub skip: Option<u64>,
    pub decimal: Option<char>,
    pub thousands: Option<char>,
    pub null_values: Option<Vec<String>>,
}

/// Which numbers are times.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum EpochUnit {
    /// Those in a column whose name says so.
    #[default]
    Unknown,
    Nanoseconds(i64),
    None,
}

/// Files that have the same columns.
#[derive(Debug)]
pub(crate) struct TextFiles {
    pub schema: SchemaRef,
    /// What has been taken for what, unless it goes without saying.
    pub notes: Vec<String>,
    columns: Vec<Column>,
    /// JSON has no layout.
    files: Vec<(PathBuf, Option<Layout>)>,
    options: FileOptions,
}

impl TextFiles {
    fn new(
        files: Vec<(PathBuf, Option<Layout>)>,
        columns: Vec<Column>,
        mut notes: Vec<String>,
        options: FileOptions,
    ) -> Result<Self> {
        if columns.is_empty() {
            return Err(Code::BadData.error("it is empty, so it has no columns"));
        }
        notes.extend(columns.iter().filter_map(|column| column.note.clone()));
        let schema = Arc::new(Schema::new(columns.iter().map(|column| column.field.clone()).collect_vec()));
        Ok(Self { schema, notes, columns, files, options })
    }

    /// What it was opened with.
    pub fn origin(&self) -> (Vec<PathBuf>, FileOptions) {
        (self.files.iter().map(|(path, _)| path.clone()).collect(), self.options.clone())
    }

    /// These columns of all rows, in order.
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

    fn batch(&self, wanted: &[usize], values: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(Arc::new(self.schema.project(wanted)?), values, &options)?)
    }
}

fn too_long() -> Error {
    Code::LimitExceeded.error(format!("a row of a file can have at most {} MB", MAX_ROW_BYTES >> 20))
}

fn check_width(columns: usize) -> Result<()> {
    match columns > MAX_COLUMNS {
        true => Err(Code::LimitExceeded.error(format!("a file can have at most {MAX_COLUMNS} columns"))),
        false => Ok(()),
    }
}

/// The latest surveys. One statement may be planned several times.
pub(crate) struct Surveys(Mutex<LruCache<String, Arc<TextFiles>>>);

impl Default for Surveys {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(NonZeroUsize::MIN.saturating_add(63))))
    }
}

impl Surveys {
    /// There is a path at least.
    pub fn open(&self, paths: Vec<PathBuf>, options: FileOptions, patience: Patience<'_>) -> Result<Arc<TextFiles>> {
        /// A file that was written within this could be written again, and keep its time.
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
        let files = Arc::new(survey(paths, options, patience)?);
        if is_settled {
            self.0.lock().put(key, files.clone());
        }
        Ok(files)
    }
}
