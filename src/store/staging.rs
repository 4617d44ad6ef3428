//! Writes that are too large for memory.
//!
//! Their rows wait in a spill file. Only at the commit is it known which positions they get, and which of
//! them are late. So the stream is then held still while they are sorted into archive files, and the log
//! records just those files.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use parking_lot::Mutex;

use super::Store;
use super::archive::{ArchiveFile, Archiver};
use super::catalog::Catalog;
use super::change::{Change, Edit, Receipt};
use super::encoding::Batch;
use super::file::{Kind, NewFile};
use super::scan::in_order;
use super::stream::{Buffers, Stream};
use crate::error::{Code, Result};
use crate::types::time::Time;

/// So many small batches are made into one.
const MANY_BATCHES: usize = 256;

/// What an edit has beside its rows, until it is committed.
#[derive(Clone, Debug, Default)]
pub(super) struct Staging {
    /// The rows before those in memory.
    spill: Option<Arc<Mutex<NewFile>>>,
    /// Where they are in it. After a rollback to a savepoint, it has other rows too.
    frames: Vec<u64>,
    claims: Vec<Arc<Claim>>,
    bytes: usize,
    /// How many of the last batches are small.
    small_batches: usize,
}

/// Part of the memory that all uncommitted rows take.
#[derive(Debug)]
struct Claim {
    bytes: usize,
    total: Arc<AtomicUsize>,
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

impl Change {
    pub(super) fn has_spilled(&self) -> bool {
        self.edits().any(|edit| edit.staging.spill.is_some())
    }
}

impl Store {
    /// Adds rows to an edit. A write must have only one edit of each stream.
    pub fn stage(&self, edit: &mut Edit, rows: RecordBatch, is_to_table: bool) -> Result<()> {
        if rows.num_rows() == 0 {
            return Ok(());
        }
        let (bytes, staging) = (super::chunk::bytes_of(&rows), &mut edit.staging);
        let total = self.staged_bytes.fetch_add(bytes, Ordering::Relaxed) + bytes;
        staging.claims.push(Arc::new(Claim { bytes, total: self.staged_bytes.clone() }));
        staging.bytes += bytes;
        let continues = rows.num_rows() < MANY_BATCHES
            && edit.rows.last().is_some_and(|Batch(last)| last.schema() == rows.schema());
        staging.small_batches = if continues { staging.small_batches + 1 } else { 0 };
        let schema = rows.schema();
        edit.rows.push(Batch(rows));
        if staging.small_batches == MANY_BATCHES {
            let small = edit.rows.split_off(edit.rows.len() - std::mem::take(&mut staging.small_batches));
            edit.rows.push(Batch(concat_batches(&schema, small.iter().map(|Batch(rows)| rows))?));
        }
        if is_to_table {
            return self.check_table_size(&edit.target.name, staging.bytes);
        }
        if self.budget.must_spill(staging.bytes, total) { self.spill(edit) } else { Ok(()) }
    }

    /// Tables stay in memory. `more` is what a write would add to one.
    pub fn check_table_size(&self, name: &str, more: usize) -> Result<()> {
        if self.catalog().table_bytes() + more <= self.budget.table_bytes {
            return Ok(());
        }
        let message = format!("with \"{name}\", tables would take more than a quarter of --memory-limit");
        let hint = match self.catalog().table_log.bytes() > self.budget.table_bytes / 4 {
            true => "Much of that is changes that a paused or failed query has yet to see. Resume it or drop it.",
            false => "Tables are for small reference data. Use a stream, or raise the limit.",
        };
        Err(Code::OutOfMemory.error(message).with_hint(hint))
    }

    fn spill(&self, edit: &mut Edit) -> Result<()> {
        let spill = match edit.staging.spill.take() {
            Some(spill) => spill,
            None => Arc::new(self.files.create(Kind::SPILL, edit.target.id)?.into()),
        };
        let mut frames = std::mem::take(&mut edit.staging.frames);
        for rows in edit.rows.drain(..) {
            let mut file = spill.lock();
            frames.push(file.size);
            file.write_frame(&rows)?;
        }
        edit.staging = Staging { spill: Some(spill), frames, ..Staging::default() };
        Ok(())
    }

    /// The catalog as it would be with `changes`. For that, the rows of each edit that has spilled go to archive files.
    pub fn preview(&self, changes: &mut [Change]) -> Result<Catalog> {
        let mut catalog = Catalog::clone(&self.catalog());
        catalog.is_preview = true;
        changes.iter_mut().try_for_each(|change| self.try_out(&mut catalog, change))?;
        Ok(catalog)
    }

    fn try_out(&self, catalog: &mut Catalog, change: &mut Change) -> Result<()> {
        match change {
            Change::Transaction { id: Some(id), .. } if catalog.has_committed(id) => Ok(()),
            Change::Transaction { changes, .. } => changes.iter_mut().try_for_each(|it| self.try_out(catalog, it)),
            Change::Writes(writes) => writes.iter_mut().try_for_each(|write| {
                for edit in &mut write.edits {
                    if let Staging { spill: Some(spill), frames, .. } = std::mem::take(&mut edit.staging) {
                        let spilled = frames.into_iter().map(|mut offset| spill.lock().stored.read_frame(&mut offset));
                        let rows = spilled.chain(edit.rows.drain(..).map(Ok));
                        edit.files = self.file(catalog.stream(&edit.target)?, rows, write.time)?;
                    }
                }
                catalog.write(write, &mut Receipt::default())
            }),
            other => catalog.apply(other).map(drop),
        }
    }

    fn file(
        &self,
        stream: &Stream,
        batches: impl Iterator<Item = Result<Batch>>,
        now: Time,
    ) -> Result<Vec<Arc<ArchiveFile>>> {
        let archiver = Archiver { files: &self.files, stream, budget: self.budget };
        let (mut draft, mut files, mut bytes) =
            (Stream { buffers: Buffers::default(), ..stream.clone() }, Vec::new(), 0);
        let mut batches = batches.peekable();
        while let Some(Batch(rows)) = batches.next().transpose()? {
            draft.store(&rows, now)?;
            bytes += super::chunk::bytes_of(&rows);
            if bytes >= self.budget.unit || batches.peek().is_none() {
                let Buffers { live, late, .. } = std::mem::take(&mut draft.buffers);
                for (chunks, is_late) in [(live, false), (late, true)] {
                    files.extend(archiver.write(in_order(chunks.into_iter().map(Arc::unwrap_or_clone)), is_late)?);
                }
                bytes = 0;
            }
        }
        archiver.tidy(files)
    }
}
