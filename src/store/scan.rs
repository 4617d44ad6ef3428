//! Reads a stream in order, from wherever its rows are.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::SchemaRef;
use rayon::prelude::*;

use super::archive::{ArchiveFile, Block, OpenFile};
use super::chunk::{Chunk, Key, bytes_of};
use super::encoding::Batch;
use super::probes::Probes;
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
    /// Columns by name, each with all the values that are wanted of it. Other rows may or may not be left out.
    pub wanted: Vec<(String, ArrayRef)>,
    /// Likewise, the rows that none of these wants may be left out.
    pub probes: Option<Arc<Probes>>,
}

impl Selection {
    pub fn all(columns: Vec<usize>) -> Self {
        Self {
            columns,
            after: Key::MIN,
            through: Key::MAX,
            on_time: ALL_POSITIONS,
            late: ALL_POSITIONS,
            wanted: Vec::new(),
            probes: None,
        }
    }

    /// The rows that have these positions.
    pub fn positions(columns: Vec<usize>, positions: Range<i64>) -> Self {
        Self { on_time: positions.clone(), late: positions, ..Self::all(columns) }
    }

    fn positions_in(&self, file: &ArchiveFile) -> &Range<i64> {
        if file.is_late { &self.late } else { &self.on_time }
    }

    /// The blocks that may have any of the rows.
    pub(super) fn blocks_of(&self, file: &ArchiveFile) -> impl Iterator<Item = usize> {
        let (positions, first) =
            (self.positions_in(file), file.blocks.partition_point(|block| block.last <= self.after));
        let in_time = (first..file.blocks.len())
            .take_while(|&block| file.blocks[block].first <= self.through && self.after < self.through);
        in_time.filter(move |&block| {
            let Block { first, last, positions: held, .. } = &file.blocks[block];
            held.start.max(positions.start) < held.end.min(positions.end)
                && self.probes.iter().all(|probes| probes.bounds(first.time, last.time).is_some())
        })
    }

    fn run_of<'a>(&self, files: impl IntoIterator<Item = &'a Arc<ArchiveFile>>) -> Run {
        let (mut pieces, mut positions) = (Vec::new(), &self.on_time);
        for file in files {
            pieces.extend(self.blocks_of(file).map(|block| Piece::Block(file.clone(), block)));
            positions = self.positions_in(file);
        }
        Run::new(pieces, self.through, positions.clone())
    }
}

/// Part of an ordered run of rows.
enum Piece {
    Memory(Chunk),
    Block(Arc<ArchiveFile>, usize),
}

/// Rows in order, which other runs may interleave with.
struct Run {
    pieces: VecDeque<Piece>,
    /// No row of the run is before this.
    first: Key,
    through: Key,
    positions: Range<i64>,
    /// The file that was read last, so that its footer is decoded once.
    open: Option<OpenFile>,
}

struct Reader {
    schema: SchemaRef,
    older_values: Option<Batch>,
    time_column: String,
    selection: Selection,
}

impl Reader {
    fn read(&self, open: &OpenFile, block: usize, through: Key) -> Result<Option<Chunk>> {
        let (Selection { after, wanted, probes, .. }, Block { first, last, .. }) =
            (&self.selection, &open.file.blocks[block]);
        let (mut wanted, mut bounds) = (wanted.clone(), (Key::MIN, Key::MAX));
        if let Some(probes) = probes {
            wanted.extend(probes.values(first.time, last.time)?);
            bounds = probes.bounds(first.time, last.time).unwrap_or(bounds);
        }
        let chunk = open.read(block, (&self.schema, self.older_values.as_ref()), &self.time_column, &wanted)?;
        Ok(chunk.map(|chunk| chunk.between(bounds.0.max(*after), bounds.1.min(through))))
    }
}

/// Merges runs. It decodes blocks on the current thread pool, and blocks while it does.
pub(crate) struct Scan {
    /// Not yet begun, the earliest last.
    waiting: Vec<Run>,
    /// Each with the rest of its current chunk.
    begun: Vec<(Chunk, Run)>,
    reader: Option<Reader>,
    /// Merged, but not yet given.
    rest: Option<Chunk>,
}

/// Merges chunks, each of which is in order.
pub(crate) fn in_order(chunks: impl IntoIterator<Item = Chunk>) -> Scan {
    Scan::new(chunks.into_iter().map(|chunk| Run::new([Piece::Memory(chunk)], Key::MAX, ALL_POSITIONS)).collect(), None)
}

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
            Some(chunk.and_then(|chunk| chunk.between(after, *through).with_positions(positions)).map(Piece::Memory))
        };
        let archived = Selection { through: buffers.recent_after.min(*through), ..selection.clone() };
        let recent =
            buffers.recent.iter().filter_map(|chunk| in_memory(chunk, buffers.recent_after.max(*after), on_time));
        let mut runs = vec![
            archived.run_of(&self.archive.released),
            Run::new(recent.collect::<Result<Vec<_>>>()?, *through, ALL_POSITIONS),
        ];
        runs.extend(self.archive.strays.iter().map(|file| selection.run_of([file])));
        let live = buffers.live.iter().filter_map(|chunk| in_memory(chunk, *after, on_time));
        for piece in live.chain(buffers.late.iter().filter_map(|chunk| in_memory(chunk, *after, late))) {
            runs.push(Run::new([piece?], *through, ALL_POSITIONS));
        }
        self.scan_runs(runs, selection)
    }

    /// All rows and columns of some of its files.
    pub(super) fn scan_files(&self, files: &[Arc<ArchiveFile>]) -> Result<Scan> {
        let all = Selection::all((0..self.stored_schema().fields().len()).collect());
        self.scan_runs(files.iter().map(|file| all.run_of([file])).collect(), &all)
    }

    fn scan_runs(&self, runs: Vec<Run>, selection: &Selection) -> Result<Scan> {
        let (schema, time_column) =
            (Arc::new(self.stored_schema().project(&selection.columns)?), self.time_field().name().clone());
        let older_values = self.columns.older_values.clone();
        Ok(Scan::new(runs, Some(Reader { schema, older_values, time_column, selection: selection.clone() })))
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

impl Run {
    fn new(pieces: impl IntoIterator<Item = Piece>, through: Key, positions: Range<i64>) -> Self {
        let has_rows = |piece: &Piece| !matches!(piece, Piece::Memory(chunk) if chunk.is_empty());
        let pieces: VecDeque<_> = pieces.into_iter().filter(has_rows).collect();
        let first = match pieces.front() {
            Some(Piece::Memory(chunk)) => chunk.key(0),
            Some(Piece::Block(file, block)) => file.blocks[*block].first,
            None => Key::MAX,
        };
        Self { pieces, first, through, positions, open: None }
    }

    fn next(&mut self, reader: Option<&Reader>) -> Result<Option<Chunk>> {
        while let (Some(Piece::Block(..)), Some(reader)) = (self.pieces.front(), reader) {
            self.decode_ahead(reader)?;
        }
        Ok(if let Some(Piece::Memory(chunk)) = self.pieces.pop_front() { Some(chunk) } else { None })
    }

    /// Replaces the first blocks, one for each thread, by the rows that are wanted of them.
    fn decode_ahead(&mut self, reader: &Reader) -> Result<()> {
        const MAX_AHEAD: usize = 8;
        let mut jobs = Vec::new();
        for piece in self.pieces.iter().take(rayon::current_num_threads().min(MAX_AHEAD)) {
            let Piece::Block(file, block) = piece else { break };
            let open = self
                .open
                .take()
                .filter(|open| Arc::ptr_eq(&open.file, file))
                .map_or_else(|| OpenFile::new(file), Ok)?;
            jobs.push((self.open.insert(open).clone(), *block));
        }
        let decoding = jobs.par_iter().map(|(open, block)| {
            reader.read(open, *block, self.through)?.map(|chunk| chunk.with_positions(&self.positions)).transpose()
        });
        let chunks: Vec<_> = decoding.collect::<Result<_>>()?;
        self.pieces.drain(..jobs.len());
        chunks
            .into_iter()
            .flatten()
            .filter(|chunk| !chunk.is_empty())
            .rev()
            .for_each(|chunk| self.pieces.push_front(Piece::Memory(chunk)));
        Ok(())
    }
}

impl Scan {
    fn new(mut waiting: Vec<Run>, reader: Option<Reader>) -> Self {
        waiting.retain(|run| !run.pieces.is_empty());
        waiting.sort_by_key(|run| Reverse(run.first));
        Self { waiting, begun: Vec::new(), reader, rest: None }
    }

    /// The next chunk, with no more than `most` rows. It is empty if the next row is after `through`.
    pub fn next_rows(&mut self, most: usize, through: Key) -> Result<Option<Chunk>> {
        let Some(chunk) = self.rest.take().map_or_else(|| self.next_chunk(), |rest| Ok(Some(rest)))? else {
            return Ok(None);
        };
        let count = chunk.rank(through).min(most);
        self.rest = (count < chunk.len()).then(|| chunk.slice(count..chunk.len()));
        Ok(Some(chunk.slice(0..count)))
    }

    /// The next chunks, up to so many rows or about so many bytes, and whether they are the last.
    pub fn next_round(&mut self, mut rows: usize, mut bytes: usize) -> Result<(Vec<Chunk>, bool)> {
        let mut chunks = Vec::new();
        while rows > 0 && bytes > 0 {
            let Some(chunk) = self.next_rows(rows, Key::MAX)? else { return Ok((chunks, true)) };
            (rows, bytes) = (rows - chunk.len(), bytes.saturating_sub(chunk.bytes()));
            chunks.push(chunk);
        }
        Ok((chunks, false))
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
        self.next_rows(usize::MAX, Key::MAX).transpose()
    }
}
