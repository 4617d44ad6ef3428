//! Lets a continuous query leave out the rows that raise a data error, and keeps those for its stream of errors.

use std::hash::{BuildHasher, Hash};
use std::num::NonZeroUsize;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StructArray, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::Field;
use lru::LruCache;
use parking_lot::Mutex;

use super::delta::KNOWN;
use crate::error::{Error, Result};
use crate::types::{Type, Zone, in_engine_type, to_json_texts};

/// So many rows of patterns are remembered, so that an error is kept once however many attempts meet it.
const REMEMBERED: NonZeroUsize = NonZeroUsize::new(65_536).unwrap();

/// What becomes of a row that raises a data error.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum OnError {
    #[default]
    Fail,
    /// It is left out in silence, as befits input whose results are not wanted.
    Discard,
    Record,
}

#[derive(Debug)]
pub(crate) struct RowError {
    pub error: Error,
    /// A JSON object.
    pub row: String,
}

/// The rows of a batch that have failed, by their index.
pub(in crate::operator) type Failures = Vec<(usize, Error)>;

/// Shared by the operators of one query, whose driver sets the mode before each step.
#[derive(Clone, Debug, Default)]
pub(crate) struct RowErrors(Arc<Mutex<Shared>>);

#[derive(Debug, Default)]
struct Shared {
    mode: OnError,
    /// Also counts those that were discarded.
    count: u64,
    recorded: Vec<RowError>,
    seen: Option<LruCache<u64, ()>>,
}

impl RowErrors {
    pub fn set_mode(&self, mode: OnError) {
        self.0.lock().mode = mode;
    }

    pub fn is_tolerant(&self) -> bool {
        self.0.lock().mode != OnError::Fail
    }

    /// Whether a row that raises this error is left out.
    fn tolerates(&self, error: &Error) -> bool {
        error.code().is_in_the_data() && self.is_tolerant()
    }

    /// How many rows have been left out so far.
    pub fn count(&self) -> u64 {
        self.0.lock().count
    }

    pub fn take(&self) -> Vec<RowError> {
        std::mem::take(&mut self.0.lock().recorded)
    }

    /// Applies `work`, which keeps no state, to the runs of rows that it does not fail on. It finds them by halving.
    pub fn split<T>(
        &self,
        batch: &RecordBatch,
        mut work: impl FnMut(&RecordBatch) -> Result<T>,
    ) -> Result<(Vec<T>, Failures)> {
        let (mut results, mut failures, mut pending) = (Vec::new(), Vec::new(), vec![(0, batch.clone())]);
        while let Some((first, rows)) = pending.pop() {
            match (work(&rows), rows.num_rows()) {
                (Ok(result), _) => results.push(result),
                (Err(error), count) if count == 0 || !self.tolerates(&error) => return Err(error),
                (Err(error), 1) => failures.push((first, error)),
                (Err(_), count) => {
                    let half = count / 2;
                    pending.extend([(first + half, rows.slice(half, count - half)), (first, rows.slice(0, half))]);
                }
            }
        }
        Ok((results, failures))
    }

    /// For `work` that takes only some first rows of a batch, and returns how many. Halving finds the rows before a bad
    /// one. If that is the first, it is recorded and counts as taken, with no result.
    pub fn on_first_rows<T>(
        &self,
        mut batch: RecordBatch,
        work: impl Fn(&RecordBatch) -> Result<(T, usize)>,
    ) -> Result<(Option<T>, usize)> {
        loop {
            match work(&batch) {
                Ok((result, count)) => return Ok((Some(result), count)),
                Err(error) if !self.tolerates(&error) => return Err(error),
                Err(_) if batch.num_rows() > 1 => batch = batch.slice(0, batch.num_rows() / 2),
                Err(error) => return self.record(vec![(0, error)], |_| Ok(batch)).map(|()| (None, 1)),
            }
        }
    }

    /// Like [`Self::split`], and it records the other rows.
    pub fn sift<T>(&self, batch: &RecordBatch, work: impl FnMut(&RecordBatch) -> Result<T>) -> Result<Vec<T>> {
        let (results, failures) = self.split(batch, work)?;
        self.record(failures, |rows| pick(batch, rows)).map(|()| results)
    }

    /// `describe` returns the rows that have these indexes.
    pub fn record(&self, failures: Failures, describe: impl FnOnce(&[usize]) -> Result<RecordBatch>) -> Result<()> {
        if failures.is_empty() {
            return Ok(());
        }
        self.0.lock().count += failures.len() as u64;
        if self.0.lock().mode == OnError::Record {
            let (indexes, errors): (Vec<_>, Vec<_>) = failures.into_iter().unzip();
            let rows = as_json(&describe(&indexes)?)?;
            self.0.lock().recorded.extend(errors.into_iter().zip(rows).map(|(error, row)| RowError { error, row }));
        }
        Ok(())
    }

    /// Records an error of one row, unless that has been done lately for the same `key`.
    pub fn record_once(&self, key: impl Hash, error: Error, row: impl FnOnce() -> Result<RecordBatch>) -> Result<()> {
        let (hash, mut shared) = (foldhash::fast::FixedState::default().hash_one((key, &error)), self.0.lock());
        if shared.seen.get_or_insert_with(|| LruCache::new(REMEMBERED)).put(hash, ()).is_some() {
            shared.count += 1;
            return Ok(());
        }
        drop(shared);
        self.record(vec![(0, error)], |_| row())
    }
}

pub(in crate::operator) fn pick(batch: &RecordBatch, rows: &[usize]) -> Result<RecordBatch> {
    Ok(take_record_batch(batch, &UInt32Array::from_iter_values(rows.iter().map(|&row| row as u32)))?)
}

/// Without the columns that the operators have added.
fn as_json(rows: &RecordBatch) -> Result<Vec<String>> {
    let (mut fields, mut columns) = (Vec::new(), Vec::new());
    for (index, (field, values)) in rows.schema_ref().fields().iter().zip(rows.columns()).enumerate() {
        if !field.name().starts_with("__reprise_") && (field.name() != KNOWN || index + 1 < rows.num_columns()) {
            let values = in_engine_type(values)?;
            // The two sides of a join can have the same names.
            let numbered = (2..).map(|nth| format!("{}_{nth}", field.name()));
            let mut names = std::iter::once(field.name().clone()).chain(numbered);
            let name = names.find(|name| fields.iter().all(|taken: &Field| taken.name() != name)).unwrap_or_default();
            fields.push(Field::new(name, values.data_type().clone(), true).with_metadata(field.metadata().clone()));
            columns.push(values);
        }
    }
    let objects: ArrayRef = Arc::new(StructArray::try_new_with_length(fields.into(), columns, None, rows.num_rows())?);
    let field = Type::Other.field().with_data_type(objects.data_type().clone());
    let texts = to_json_texts(&objects, &field, &Zone::default())?;
    Ok(texts.as_string::<i32>().iter().map(|text| text.unwrap_or_default().to_owned()).collect())
}
