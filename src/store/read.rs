//! Reads a stream in order, from wherever its rows are.

use std::ops::Range;
use std::slice;
use std::sync::Arc;

use super::archive::{ArchiveFile, Projection};
use super::chunk::{Chunk, Key, bytes_of};
use super::scan::{BlockReader, Run, Scan, Selection};
use super::stream::Stream;
use crate::error::Result;

impl Stream {
    pub fn scan(&self, selection: &Selection) -> Result<Scan> {
        let (Selection { columns, after, through, on_time, late, probes, .. }, buffers) = (selection, &self.buffers);
        let in_memory = |chunk: &Arc<Chunk>, after: Key, positions: &Range<i64>| {
            if positions.is_empty() || chunk.last_key() <= after || chunk.key(0) > *through {
                return None;
            }
            let chunk = match probes {
                Some(probes) => probes.select(chunk, columns),
                None => Chunk::clone(chunk).project(columns),
            };
            Some(chunk.and_then(|chunk| chunk.between(after, *through).with_positions(positions)))
        };
        let archived = Selection { through: buffers.recent_after.min(*through), ..selection.clone() };
        let recent =
            buffers.recent.iter().filter_map(|chunk| in_memory(chunk, buffers.recent_after.max(*after), on_time));
        let mut runs =
            vec![archived.run_of(&self.archive.released), Run::in_memory(recent.collect::<Result<Vec<_>>>()?)];
        runs.extend(self.archive.unordered.iter().map(|file| selection.run_of(slice::from_ref(file))));
        let live = buffers.live.iter().filter_map(|chunk| in_memory(chunk, *after, on_time));
        for chunk in live.chain(buffers.late.iter().filter_map(|chunk| in_memory(chunk, *after, late))) {
            runs.push(Run::in_memory([chunk?]));
        }
        self.scan_runs(runs, selection)
    }

    /// Selects all its rows, with all the stored columns.
    pub(super) fn everything(&self) -> Selection {
        Selection::all((0..self.stored_schema().fields().len()).collect())
    }

    /// All rows and columns of some of its files.
    pub(super) fn scan_files(&self, files: &[Arc<ArchiveFile>]) -> Result<Scan> {
        let all = self.everything();
        self.scan_runs(files.iter().map(|file| all.run_of(slice::from_ref(file))).collect(), &all)
    }

    fn scan_runs(&self, runs: Vec<Run>, selection: &Selection) -> Result<Scan> {
        let schema = Arc::new(self.stored_schema().project(&selection.columns)?);
        let (time_column, older_values) = (self.time_field().name().clone(), self.columns.older_values.clone());
        let projection = Projection { schema, older_values, time_column };
        Ok(Scan::new(runs, Some(BlockReader { projection, selection: selection.clone() })))
    }

    /// The rows that have these positions, in order of arrival. If they are over `most_bytes`, the range is cut short.
    pub fn arrivals(&self, columns: &[usize], positions: &mut Range<i64>, most_bytes: usize) -> Result<Option<Chunk>> {
        'narrower: loop {
            let (mut chunks, mut bytes) = (Vec::new(), 0);
            for chunk in self.scan(&Selection::positions(columns.to_vec(), positions.clone()))? {
                let (chunk, count) = (chunk?, positions.end - positions.start);
                bytes += bytes_of(&chunk.rows);
                if bytes > most_bytes && count > 1 {
                    positions.end = positions.start + (count / 4).max(1);
                    continue 'narrower;
                }
                chunks.push(chunk);
            }
            return (!chunks.is_empty()).then(|| Chunk::sorted_by(&chunks, |key| key.position)).transpose();
        }
    }
}
