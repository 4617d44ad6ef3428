//! Reads a stream in order, from wherever its rows are.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use rayon::prelude::*;

use super::archive::ArchiveFile;
use super::chunk::{Chunk, Key};
use super::parquet::ParquetFile;
use super::stream::Stream;
use crate::error::Result;

const ALL_POSITIONS: Range<i64> = 0..i64::MAX;

/// Which rows and columns to read.
#[derive(Clone, Debug)]
pub(crate) struct Selection {
    /// Of the stored schema.
    pub columns: Vec<usize>,
    pub after: Key,
    pub through: Key,
    /// The positions wanted of the rows that were on time, and of those that were late.
    pub on_time: Range<i64>,
    pub late: Range<i64>,
}

impl Selection {
    pub fn all(columns: Vec<usize>) -> Self {
        Self { columns, after: Key::MIN, through: Key::MAX, on_time: ALL_POSITIONS, late: ALL_POSITIONS }
    }
}

/// Part of an ordered run of rows.
enum Piece {
    Memory(Chunk),
    Group(Arc<ArchiveFile>, usize),
}

/// Rows in order, which other runs may interleave with.
struct Run {
    pieces: VecDeque<Piece>,
    /// No row of the run is before this.
    first: Key,
    through: Key,
    positions: Range<i64>,
    /// The file that was read last, so that its footer is decoded once.
    open: Option<(Arc<ArchiveFile>, ParquetFile)>,
}

struct Reader {
    schema: SchemaRef,
    time_column: String,
    after: Key,
}

/// Merges runs. It decodes row groups on the current thread pool, and blocks while it does.
pub(crate) struct Scan {
    /// Not yet begun, the earliest last.
    waiting: Vec<Run>,
    /// Each with the rest of its current chunk.
    begun: Vec<(Chunk, Run)>,
    reader: Option<Reader>,
}

/// Merges chunks, each of which is in order.
pub(super) fn in_order(chunks: impl IntoIterator<Item = Chunk>) -> Scan {
    Scan::new(chunks.into_iter().map(|chunk| Run::new([Piece::Memory(chunk)], Key::MAX, ALL_POSITIONS)).collect(), None)
}

impl Stream {
    pub fn scan(&self, selection: &Selection) -> Result<Scan> {
        let Selection { columns, after, through, on_time, late } = selection;
        let rows = &self.rows;
        let in_memory = |chunk: &Arc<Chunk>, after: Key, positions: &Range<i64>| {
            if positions.is_empty() || chunk.last_key() <= after || chunk.key(0) > *through {
                return None;
            }
            let chunk = chunk.between(after, *through).project(columns);
            Some(chunk.and_then(|chunk| chunk.with_positions(positions)).map(Piece::Memory))
        };
        let in_file = |file: &Arc<ArchiveFile>, through: Key, positions: &Range<i64>| {
            let groups = file.entry.groups.iter().enumerate().filter(|(_, group)| {
                let has_keys = group.last > *after && group.first <= through && *after < through;
                has_keys && group.max_position >= positions.start && group.min_position < positions.end
            });
            groups.map(|(group, _)| Piece::Group(file.clone(), group)).collect::<Vec<_>>()
        };
        let archived_through = rows.recent_after.min(*through);
        let archived = rows.archive.released.iter().flat_map(|file| in_file(file, archived_through, on_time));
        let recent = rows.recent.iter().filter_map(|chunk| in_memory(chunk, rows.recent_after.max(*after), on_time));
        let mut runs = vec![
            Run::new(archived, archived_through, on_time.clone()),
            Run::new(recent.collect::<Result<Vec<_>>>()?, *through, ALL_POSITIONS),
        ];
        runs.extend(
            rows.archive.late.iter().map(|file| Run::new(in_file(file, *through, late), *through, late.clone())),
        );
        let live = rows.live.iter().filter_map(|chunk| in_memory(chunk, *after, on_time));
        for piece in live.chain(rows.late.iter().filter_map(|chunk| in_memory(chunk, *after, late))) {
            runs.push(Run::new([piece?], *through, ALL_POSITIONS));
        }
        let schema = Arc::new(self.stored_schema().project(columns)?);
        Ok(Scan::new(runs, Some(Reader { schema, time_column: self.time_field().name().clone(), after: *after })))
    }

    /// The rows that have these positions, in order of arrival.
    pub fn arrivals(&self, columns: Vec<usize>, positions: Range<i64>) -> Result<Option<Chunk>> {
        let selection = Selection { on_time: positions.clone(), late: positions, ..Selection::all(columns) };
        let chunks: Vec<_> = self.scan(&selection)?.collect::<Result<_>>()?;
        (!chunks.is_empty()).then(|| Chunk::sorted_by(&chunks, |key| key.position)).transpose()
    }
}

impl Run {
    fn new(pieces: impl IntoIterator<Item = Piece>, through: Key, positions: Range<i64>) -> Self {
        let has_rows = |piece: &Piece| !matches!(piece, Piece::Memory(chunk) if chunk.is_empty());
        let pieces: VecDeque<_> = pieces.into_iter().filter(has_rows).collect();
        let first = match pieces.front() {
            Some(Piece::Memory(chunk)) => chunk.key(0),
            Some(Piece::Group(file, group)) => file.entry.groups[*group].first,
            None => Key::MAX,
        };
        Self { pieces, first, through, positions, open: None }
    }

    fn next(&mut self, reader: Option<&Reader>) -> Result<Option<Chunk>> {
        loop {
            if let (Some(Piece::Group(..)), Some(reader)) = (self.pieces.front(), reader) {
                self.decode_ahead(reader)?;
            }
            match self.pieces.pop_front() {
                Some(Piece::Memory(chunk)) if chunk.is_empty() => {}
                Some(Piece::Memory(chunk)) => return Ok(Some(chunk)),
                _ => return Ok(None),
            }
        }
    }

    /// Decodes one row group for each thread.
    fn decode_ahead(&mut self, reader: &Reader) -> Result<()> {
        let mut jobs = Vec::new();
        for piece in self.pieces.iter_mut().take(rayon::current_num_threads()) {
            let Piece::Group(file, group) = piece else { break };
            let (file, parquet) = match self.open.take() {
                Some((open, parquet)) if Arc::ptr_eq(&open, file) => (open, parquet),
                _ => (file.clone(), file.open()?),
            };
            self.open = Some((file.clone(), parquet.clone()));
            jobs.push((file, parquet, *group, piece));
        }
        jobs.into_par_iter().try_for_each(|(file, parquet, group, piece)| {
            let chunk = file.read(&parquet, group, &reader.schema, &reader.time_column)?;
            *piece = Piece::Memory(chunk.between(reader.after, self.through).with_positions(&self.positions)?);
            Ok(())
        })
    }
}

impl Scan {
    fn new(mut waiting: Vec<Run>, reader: Option<Reader>) -> Self {
        waiting.retain(|run| !run.pieces.is_empty());
        waiting.sort_by_key(|run| Reverse(run.first));
        Self { waiting, begun: Vec::new(), reader }
    }

    fn next_chunk(&mut self) -> Result<Option<Chunk>> {
        for (chunk, run) in self.begun.iter_mut().filter(|(chunk, _)| chunk.is_empty()) {
            if let Some(next) = run.next(self.reader.as_ref())? {
                *chunk = next;
            }
        }
        self.begun.retain(|(chunk, _)| !chunk.is_empty());
        // Up to the end of the chunk that ends first, all rows are at hand.
        let mut bound = self.begun.iter().map(|(chunk, _)| chunk.last_key()).min().unwrap_or(Key::MAX);
        while let Some(mut run) = self.waiting.pop_if(|run| run.first <= bound) {
            if let Some(chunk) = run.next(self.reader.as_ref())? {
                bound = bound.min(chunk.last_key());
                self.begun.push((chunk, run));
            }
        }
        let mut parts = Vec::new();
        for (chunk, _) in self.begun.iter_mut().filter(|(chunk, _)| chunk.key(0) <= bound) {
            let (due, rest) = chunk.split(bound);
            parts.push(due);
            *chunk = rest;
        }
        (!parts.is_empty()).then(|| Chunk::merged(&parts)).transpose()
    }
}

impl Iterator for Scan {
    type Item = Result<Chunk>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_chunk().transpose()
    }
}
