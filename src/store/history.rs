//! The rows of a stream as one query sees them, to be read in any order.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;

use super::chunk::Key;
use super::probes::Probes;
use super::scan::{Scan, Selection};
use super::stream::{Buffers, Stream};
use crate::error::Result;
use crate::types::time::{END, MIN_TIME, Time};

/// One version of a stream without the late rows that a query skips. A correlation probes it for old rows.
#[derive(Clone, Debug)]
pub(crate) struct History {
    pub stream: Arc<Stream>,
    /// Late rows after this position are left out.
    pub late_through: i64,
}

/// Identifies the late rows and the deletions that a history has seen. Two histories that have the same version have
/// the same rows, up to where both are final.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct DataVersion {
    pub stream: u64,
    expired_rows: u64,
    late_rows: LateRows,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum LateRows {
    First(u64),
    Through(i64),
}

impl History {
    pub fn whole(stream: Arc<Stream>) -> Self {
        Self { late_through: stream.last_position, stream }
    }

    pub fn data_version(&self) -> DataVersion {
        let Stream { id, archive, buffers, late_count, .. } = &*self.stream;
        let filed = archive.unordered.iter().filter(|file| file.is_late).map(|file| file.positions().end);
        let sees_all =
            filed.chain(buffers.late.iter().map(|chunk| chunk.span.end)).all(|end| end - 1 <= self.late_through);
        let late_rows = if sees_all { LateRows::First(*late_count) } else { LateRows::Through(self.late_through) };
        DataVersion { stream: *id, expired_rows: archive.expired_rows, late_rows }
    }

    /// Only a late row or retention can change the rows before this.
    pub fn final_before(&self) -> Time {
        if self.stream.closed { END } else { self.stream.watermark }
    }

    /// No row is before this.
    pub fn first_time(&self) -> Time {
        let Buffers { live, recent, late, .. } = &self.stream.buffers;
        let in_memory = live.iter().chain(recent.first()).chain(late).map(|chunk| chunk.key(0));
        self.stream.files().map(|file| file.first()).chain(in_memory).map(|key| key.time).min().unwrap_or(END)
    }

    /// An estimate, from the blocks' bounds. It leaves out late rows and the live store.
    pub fn rows_within(&self, times: Range<Time>) -> u64 {
        let (Stream { archive, buffers, .. }, after) = (&*self.stream, Key::before(times.start));
        let files = archive.released.iter().chain(&archive.unordered);
        let filed =
            files.filter(|file| !file.is_late && file.last() > after).flat_map(|file| &file.blocks).map(|block| {
                let [first, last, start, end] =
                    [block.first.time, block.last.time, times.start, times.end].map(i128::from);
                let overlap = (end.min(last + 1) - start.max(first)).max(0);
                (overlap * i128::from(block.rows) / (last + 1 - first)) as u64
            });
        let (after, through) = (after.max(archive.released_through), Key::before(times.end));
        let recent = buffers.recent.iter().rev().take_while(|chunk| chunk.last_key() > after);
        filed.chain(recent.map(|chunk| chunk.rank(through).saturating_sub(chunk.rank(after)) as u64)).sum()
    }

    pub fn between(&self, columns: &[String], after: Key, through: Key) -> Result<Scan> {
        self.stream.scan(&Selection { after, through, ..self.selection(columns)? })
    }

    /// The rows that have these keys, which rise, with all their columns.
    pub fn rows_at(&self, keys: &[Key]) -> Result<RecordBatch> {
        let (schema, mut found) = (self.stream.stored_schema(), Vec::new());
        let names = Vec::from_iter(schema.fields().iter().map(|field| field.name().clone()));
        if let Some((first, last)) = keys.first().zip(keys.last()) {
            for chunk in self.between(&names, first.just_before(), *last)? {
                let chunk = chunk?;
                let is_wanted = (0..chunk.len()).map(|row| keys.binary_search(&chunk.key(row)).is_ok()).collect();
                found.push(chunk.filter(is_wanted)?.rows);
            }
        }
        Ok(concat_batches(&schema, &found)?)
    }

    /// The rows that `probes` want, and perhaps others.
    pub fn probe(&self, columns: &[String], probes: &Arc<Probes>) -> Result<Scan> {
        let (after, through) = probes.bounds(MIN_TIME, END).unwrap_or_default();
        self.stream.scan(&Selection { after, through, probes: Some(probes.clone()), ..self.selection(columns)? })
    }

    fn selection(&self, columns: &[String]) -> Result<Selection> {
        Ok(Selection { late: 0..self.late_through + 1, ..Selection::all(self.stream.columns_named(columns)?) })
    }
}
