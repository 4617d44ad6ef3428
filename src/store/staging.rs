//! Writes and results that are too large for memory.
//!
//! Their rows wait in a spill file. Only at the commit is it known which positions they get, and which of
//! them are late. So the stream is then held still while they are sorted into archive files, and the log
//! records just those files.

use std::sync::Arc;

use arrow::array::RecordBatch;

use super::archiver::Archiver;
use super::catalog::Catalog;
use super::change::{Change, Receipt};
use super::chunk::bytes_of;
use super::file::Kind;
use super::scan::in_order;
use super::shared::Store;
use super::stream::{Buffers, Stream};
use super::write::{Edit, NewRows, Target};
use crate::error::{Code, Result};
use crate::types::time::Time;

impl Store {
    /// Adds a batch to the rows for a stream, or to the results of a query, and spills them if they have grown too large.
    ///
    /// If the disk fails, the batch has been added all the same, and no row is lost.
    pub fn stage_rows(&self, stream: &Target, rows: &mut NewRows, batch: RecordBatch) -> Result<()> {
        rows.push(batch, &self.staged)?;
        self.spill_if_large(stream, rows)
    }

    /// The second half of [`Self::stage_rows`], which can be tried again after the disk has failed.
    pub fn spill_if_large(&self, stream: &Target, rows: &mut NewRows) -> Result<()> {
        if self.limits.must_spill(rows.bytes_in_memory(), self.staged.reserved()) {
            rows.spill(|| self.files.create(Kind::SPILL, stream.id))?;
        }
        Ok(())
    }

    /// Adds a batch to the edit of a table or a stream. A write must have only one edit of each stream.
    pub fn stage(&self, edit: &mut Edit, batch: RecordBatch, is_to_table: bool) -> Result<()> {
        if !is_to_table {
            return self.stage_rows(&edit.target, &mut edit.rows, batch);
        }
        edit.rows.push(batch, &self.staged)?;
        self.check_table_size(&edit.target.name, edit.rows.bytes_in_memory())
    }

    /// Tables stay in memory. `more` is what a write would add to one.
    pub fn check_table_size(&self, name: &str, more: usize) -> Result<()> {
        if self.catalog().table_bytes() + more <= self.limits.table_bytes {
            return Ok(());
        }
        let message = format!("with \"{name}\", tables would take more than a quarter of --memory-limit");
        let hint = match self.catalog().table_log.bytes() > self.limits.table_bytes / 4 {
            true => "Much of that is changes that a paused or failed query has yet to see. Resume it or drop it.",
            false => "Tables are for small reference data. Use a stream, or raise the limit.",
        };
        Err(Code::OutOfMemory.error(message).with_hint(hint))
    }

    /// The catalog as it would be with `change`. For that, the rows that have spilled go to archive files.
    pub fn preview(&self, change: &mut Change) -> Result<Catalog> {
        let mut catalog = Catalog::clone(&self.catalog());
        catalog.is_preview = true;
        self.try_out(&mut catalog, change).map(|()| catalog)
    }

    fn try_out(&self, catalog: &mut Catalog, change: &mut Change) -> Result<()> {
        match change {
            Change::Transaction { id: Some(id), .. } if catalog.has_committed(id) => Ok(()),
            Change::Transaction { changes, .. } => changes.iter_mut().try_for_each(|it| self.try_out(catalog, it)),
            Change::Writes { writes } => writes.iter_mut().try_for_each(|write| {
                for edit in write.edits.iter_mut().filter(|edit| edit.rows.has_spilled()) {
                    edit.rows = self.archive(catalog.stream(&edit.target)?, &edit.rows, write.time)?;
                }
                catalog.write(write, &mut Receipt::default())
            }),
            Change::Results { query, revision, rows, watermark, .. } if rows.has_spilled() => {
                catalog.check_running(query, *revision)?;
                *rows = self.archive(catalog.stream(query)?, rows, *watermark)?;
                catalog.apply(change).map(drop)
            }
            other => catalog.apply(other).map(drop),
        }
    }

    /// Gives `rows` the next positions of `stream`, and sorts them into archive files, a unit at a time.
    fn archive(&self, stream: &Stream, rows: &NewRows, now: Time) -> Result<NewRows> {
        let archiver = Archiver { files: &self.files, stream, limits: self.limits };
        let (mut draft, mut files, mut bytes) =
            (Stream { buffers: Buffers::default(), ..stream.clone() }, Vec::new(), 0);
        let mut batches = rows.read().peekable();
        while let Some(batch) = batches.next().transpose()? {
            draft.add_batch(&batch, now)?;
            bytes += bytes_of(&batch);
            if bytes >= self.limits.unit || batches.peek().is_none() {
                let Buffers { live, late, .. } = std::mem::take(&mut draft.buffers);
                for (chunks, is_late) in [(live, false), (late, true)] {
                    files.extend(archiver.write(in_order(chunks.into_iter().map(Arc::unwrap_or_clone)), is_late)?);
                }
                bytes = 0;
            }
        }
        archiver.merge_unordered(files).map(NewRows::in_files)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::disk::{Disk, MemoryDisk};
    use crate::store::fixtures::{create_query, create_stream, results, rows, write};
    use crate::store::limits::BufferLimits;
    use crate::store::scan::Selection;

    #[test]
    fn results_that_outgrow_memory_are_committed_whole_and_in_order() -> Result<()> {
        const ROWS: i64 = 50_000;
        let (disk, limits) = (Arc::new(MemoryDisk::default()), BufferLimits::within(1 << 20));
        let store = Store::open(disk.clone(), limits)?;
        store.commit(create_stream("s"))?;
        store.commit(create_query("q", "s", 0, &[]))?;
        store.commit(write(&store.catalog(), "s", &[ROWS]))?;
        let (query, mut staged) = (store.catalog().target("q")?, NewRows::default());
        for first in (0..ROWS).step_by(500) {
            store.stage_rows(&query, &mut staged, rows((first..first + 500).map(|row| row / 7)))?;
            assert!(staged.bytes_in_memory() <= limits.unit / 2);
        }
        let change = results(&store.catalog(), "q", staged);

        // A commit that fails leaves nothing, and can be tried again.
        store.commit(Change::Pause(query.clone()))?;
        assert_eq!(store.commit(change.clone()).unwrap_err().code(), Code::Cancelled);
        assert!(disk.list("archive")?.is_empty());
        store.commit(Change::Resume(query.clone()))?;
        store.commit_all(vec![change]).remove(0)?;
        assert!(disk.list("spill")?.is_empty() && store.catalog().log_bytes < limits.unit as u64);

        drop(store);
        let (catalog, mut keys) = (Store::open(disk, limits)?.catalog(), Vec::new());
        for chunk in catalog.stream(&query)?.scan(&Selection::all(Vec::new()))? {
            let chunk = chunk?;
            keys.extend(chunk.times.iter().copied().zip(chunk.positions.iter().copied()));
        }
        assert!(keys.into_iter().eq((0..ROWS).map(|row| (row / 7, row + 1))));
        assert_eq!(catalog.stream(&query)?.progress(), [catalog.stream_named("s").unwrap().released()]);
        Ok(())
    }
}
