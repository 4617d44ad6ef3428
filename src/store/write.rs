//! The rows that a transaction or a query adds, until they are committed.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation};
use parking_lot::Mutex;

use super::archive::ArchiveFile;
use super::chunk::bytes_of;
use super::file::NewFile;
use super::format::{Batch, decode_batch, encode_batch, record, stored_struct};
use super::options::OnLate;
use crate::error::Result;
use crate::types::time::Time;

/// So many small batches are concatenated into one.
const MANY_BATCHES: usize = 256;

/// A producer and its number for a transaction, which make a retry safe.
pub(crate) type WriteId = (String, u64);

/// A relation as it was when a statement was planned. The id tells it from a later one of that name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Target {
    pub name: String,
    pub id: u64,
}

stored_struct!(Target { name, id });

/// Edits whose rows may come in any order, since watermarks move only after them all.
#[derive(Clone, Debug, Default)]
pub(crate) struct Write {
    pub edits: Vec<Edit>,
    /// What `DEFAULT now()` gives.
    pub time: Time,
}

stored_struct!(Write { edits, time });

/// What a write does to one stream or table.
#[derive(Clone, Debug)]
pub(crate) struct Edit {
    pub target: Target,
    pub rows: NewRows,
    /// For `UPDATE` and `DELETE`: the version of the table that the statement has read.
    pub replaces: Option<u64>,
    /// For `UPDATE` and `DELETE`: the numbers of the rows, rising. The one batch of `rows` has their new values.
    pub changed_rows: Vec<u64>,
    /// Whether the table loses all its rows first. Format 5 logged an `UPDATE` or a `DELETE` as the rows that were left.
    pub(super) truncates: bool,
    /// The session's setting, which overrules that of the stream.
    pub on_late: Option<OnLate>,
}

stored_struct!(Edit { target, rows, replaces, changed_rows, truncates, on_late });

impl Edit {
    pub fn new(target: Target, rows: NewRows) -> Self {
        Self { target, rows, replaces: None, changed_rows: Vec::new(), truncates: false, on_late: None }
    }
}

/// Rows that are to be added to one relation, in the order in which they get their positions.
///
/// `Store::stage_rows` adds to them, and moves them to a spill file when they outgrow their share of
/// memory. A commit then sorts them into archive files. A clone shares the rows and the spill file, so a commit that
/// has failed can be tried again.
#[derive(Clone, Debug, Default)]
pub(crate) struct NewRows {
    /// The rows before those in `batches`.
    spill: Option<Spill>,
    pub(super) batches: Vec<Batch>,
    /// All the rows, if they have spilled and the commit has archived them.
    pub(super) files: Vec<Arc<ArchiveFile>>,
    reservations: Vec<Arc<MemoryReservation>>,
    /// Of `batches`.
    bytes: usize,
    /// How many of the last batches are small.
    small_batches: usize,
}

stored_struct!(NewRows { batches, files; spill, reservations, bytes, small_batches });

#[derive(Clone, Debug)]
struct Spill {
    file: Arc<Mutex<NewFile>>,
    /// Where each batch starts. After a rollback to a savepoint, the file has other batches too.
    offsets: Vec<u64>,
}

impl From<RecordBatch> for NewRows {
    /// For rows that are known to be few. They do not count towards any limit.
    fn from(rows: RecordBatch) -> Self {
        let batches = Vec::from_iter((rows.num_rows() > 0).then(|| Batch(rows.clone())));
        Self { batches, bytes: bytes_of(&rows), ..Self::default() }
    }
}

impl NewRows {
    pub fn is_empty(&self) -> bool {
        self.batches.is_empty() && self.files.is_empty() && !self.has_spilled()
    }

    pub fn bytes_in_memory(&self) -> usize {
        self.bytes
    }

    pub fn has_spilled(&self) -> bool {
        self.spill.is_some()
    }

    /// Adds rows in memory, and counts them in `pool` for as long as they are there.
    pub(super) fn push(&mut self, rows: RecordBatch, pool: &Arc<dyn MemoryPool>) -> Result<()> {
        if rows.num_rows() == 0 {
            return Ok(());
        }
        let (bytes, schema) = (bytes_of(&rows), rows.schema());
        let reservation = MemoryConsumer::new("uncommitted rows").register(pool);
        reservation.grow(bytes);
        self.reservations.push(Arc::new(reservation));
        self.bytes += bytes;
        let is_small = rows.num_rows() < MANY_BATCHES && self.batches.last().is_some_and(|it| it.0.schema() == schema);
        self.small_batches = if is_small { self.small_batches + 1 } else { 0 };
        self.batches.push(Batch(rows));
        if self.small_batches == MANY_BATCHES {
            let small = self.batches.split_off(self.batches.len() - std::mem::take(&mut self.small_batches));
            self.batches.push(Batch(concat_batches(&schema, small.iter().map(|Batch(rows)| rows))?));
        }
        Ok(())
    }

    /// Moves the rows in memory to the spill file, which `create` makes at first need. After an error they are still here.
    pub(super) fn spill(&mut self, create: impl FnOnce() -> Result<NewFile>) -> Result<()> {
        let spill = match &mut self.spill {
            Some(spill) => spill,
            none => none.insert(Spill { file: Arc::new(create()?.into()), offsets: Vec::new() }),
        };
        let write = |Batch(rows): &Batch| spill.file.lock().write_frame(&encode_batch(rows)?);
        spill.offsets.append(&mut self.batches.iter().map(write).collect::<Result<_>>()?);
        *self = Self { spill: self.spill.take(), ..Self::default() };
        Ok(())
    }

    /// Reads back the rows that have spilled, a batch at a time, and then gives those in memory.
    pub(super) fn read(&self) -> impl Iterator<Item = Result<RecordBatch>> {
        let spilled = self.spill.iter().flat_map(|Spill { file, offsets }| {
            offsets.iter().copied().map(|mut offset| decode_batch(&file.lock().stored.read_frame(&mut offset)?))
        });
        spilled.chain(self.batches.iter().map(|Batch(rows)| Ok(rows.clone())))
    }

    pub(super) fn in_files(files: Vec<Arc<ArchiveFile>>) -> Self {
        Self { files, ..Self::default() }
    }
}
