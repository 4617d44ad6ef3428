//! Merges sorted runs of rows, in memory and in files, into the stream's order.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use rayon::prelude::*;

use super::archive::{ArchiveFile, Block, OpenFile, Projection};
use super::chunk::{Chunk, Key};
use super::probes::Probes;
use crate::error::Result;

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
        Self::positions(columns, 0..i64::MAX)
    }

    /// The rows that have these positions.
    pub fn positions(columns: Vec<usize>, positions: Range<i64>) -> Self {
        let (after, through) = (Key::MIN, Key::MAX);
        Self { columns, after, through, on_time: positions.clone(), late: positions, wanted: Vec::new(), probes: None }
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

    /// The run of the selected blocks of `files`, which must be in order and apart.
    pub(super) fn run_of(&self, files: &[Arc<ArchiveFile>]) -> Run {
        let blocks = files.iter().flat_map(|file| self.blocks_of(file).map(|block| Piece::Block(file.clone(), block)));
        Run { pieces: blocks.collect(), through: self.through, open: None }
    }
}

/// Part of an ordered run of rows.
enum Piece {
    /// At least one row.
    Memory(Chunk),
    Block(Arc<ArchiveFile>, usize),
}

/// Rows in order, which other runs may interleave with.
pub(super) struct Run {
    pieces: VecDeque<Piece>,
    /// The rows of its blocks that come after this are left out.
    through: Key,
    /// The file that was read last, so that its footer is decoded once.
    open: Option<OpenFile>,
}

/// Decodes the selected rows and columns of blocks.
pub(super) struct BlockReader {
    pub projection: Projection,
    pub selection: Selection,
}

impl BlockReader {
    fn read(&self, open: &OpenFile, block: usize, through: Key) -> Result<Option<Chunk>> {
        let Selection { after, wanted, probes, .. } = &self.selection;
        let Block { first, last, .. } = &open.file.blocks[block];
        let (mut wanted, mut bounds) = (wanted.clone(), (Key::MIN, Key::MAX));
        if let Some(probes) = probes {
            wanted.extend(probes.values(first.time, last.time)?);
            bounds = probes.bounds(first.time, last.time).unwrap_or(bounds);
        }
        let chunk = open.read(block, &self.projection, &wanted)?;
        let chunk = chunk.map(|chunk| chunk.between(bounds.0.max(*after), bounds.1.min(through)));
        chunk.map(|chunk| chunk.with_positions(self.selection.positions_in(&open.file))).transpose()
    }
}

/// Gives chunks in the stream's order, by merging runs. It holds its files, so no checkpoint can disturb it.
///
/// It decodes blocks on the current thread pool, and blocks while it does.
pub(crate) struct Scan {
    /// Not yet begun, the earliest last.
    waiting: Vec<Run>,
    /// Each with the rest of its current chunk.
    begun: Vec<(Chunk, Run)>,
    reader: Option<BlockReader>,
    /// Merged, but not yet given.
    rest: Option<Chunk>,
}

/// Merges chunks, each of which is in order.
pub(super) fn in_order(chunks: impl IntoIterator<Item = Chunk>) -> Scan {
    Scan::new(chunks.into_iter().map(|chunk| Run::in_memory([chunk])).collect(), None)
}

impl Run {
    pub fn in_memory(chunks: impl IntoIterator<Item = Chunk>) -> Self {
        let pieces = chunks.into_iter().filter(|chunk| !chunk.is_empty()).map(Piece::Memory);
        Self { pieces: pieces.collect(), through: Key::MAX, open: None }
    }

    /// No row of the run is before this.
    fn first(&self) -> Key {
        match self.pieces.front() {
            Some(Piece::Memory(chunk)) => chunk.key(0),
            Some(Piece::Block(file, block)) => file.blocks[*block].first,
            None => Key::MAX,
        }
    }

    fn next(&mut self, reader: Option<&BlockReader>) -> Result<Option<Chunk>> {
        while let (Some(Piece::Block(..)), Some(reader)) = (self.pieces.front(), reader) {
            self.decode_ahead(reader)?;
        }
        Ok(if let Some(Piece::Memory(chunk)) = self.pieces.pop_front() { Some(chunk) } else { None })
    }

    /// Replaces the first blocks, one for each thread, by the rows that are wanted of them.
    fn decode_ahead(&mut self, reader: &BlockReader) -> Result<()> {
        const MAX_AHEAD: usize = 8;
        let mut jobs = Vec::new();
        for piece in self.pieces.iter().take(rayon::current_num_threads().min(MAX_AHEAD)) {
            let Piece::Block(file, block) = piece else { break };
            let known = self.open.take().filter(|open| Arc::ptr_eq(&open.file, file));
            let open = known.map_or_else(|| OpenFile::new(file), Ok)?;
            jobs.push((self.open.insert(open).clone(), *block));
        }
        let decoding = jobs.par_iter().map(|(open, block)| reader.read(open, *block, self.through));
        let chunks: Vec<_> = decoding.collect::<Result<_>>()?;
        self.pieces.drain(..jobs.len());
        for chunk in chunks.into_iter().flatten().filter(|chunk| !chunk.is_empty()).rev() {
            self.pieces.push_front(Piece::Memory(chunk));
        }
        Ok(())
    }
}

impl Scan {
    pub(super) fn new(mut waiting: Vec<Run>, reader: Option<BlockReader>) -> Self {
        waiting.retain(|run| !run.pieces.is_empty());
        waiting.sort_by_key(|run| Reverse(run.first()));
        Self { waiting, begun: Vec::new(), reader, rest: None }
    }

    /// The next chunk, with no more than `most` rows.
    fn next_rows(&mut self, most: usize) -> Result<Option<Chunk>> {
        let next = self.rest.take().map_or_else(|| self.next_chunk(), |rest| Ok(Some(rest)))?;
        let Some(chunk) = next else { return Ok(None) };
        let count = chunk.len().min(most);
        self.rest = (count < chunk.len()).then(|| chunk.slice(count..chunk.len()));
        Ok(Some(chunk.slice(0..count)))
    }

    /// The next chunks, up to so many rows or about so many bytes, and whether they are the last.
    pub fn next_round(&mut self, mut rows: usize, mut bytes: usize) -> Result<(Vec<Chunk>, bool)> {
        let mut chunks = Vec::new();
        while rows > 0 && bytes > 0 {
            let Some(chunk) = self.next_rows(rows)? else { return Ok((chunks, true)) };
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
        while let Some(mut run) = self.waiting.pop_if(|run| run.first() <= bound) {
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
        self.next_rows(usize::MAX).transpose()
    }
}
