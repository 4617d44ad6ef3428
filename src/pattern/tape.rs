//! The rows of one partition that a search may still read.
//!
//! Rows are packed into words, one after another, so that appending a row to any of a million keys
//! is one short copy. Keeping Arrow batches instead would make a write cost as much as the rows that
//! its keys already hold.

use std::ops::Range;

use super::value::{Kind, Value};
use crate::time::Time;

/// A row's number in its partition, from 0.
pub(crate) type Row = u64;

/// Stands for a row that is not there, and so has NULL in every column.
pub(crate) const NO_ROW: Row = Row::MAX;

/// How many of a row's flags can stand for conditions.
pub(crate) const CONDITION_BITS: usize = 63;
/// Set on a row whose conditions could not be evaluated by column, so that each test must do it.
pub(crate) const UNSURE: u64 = 1 << CONDITION_BITS;

const FLAGS: usize = 0;
const TIME: usize = 1;
const ORDINAL: usize = 2;
const NULLS: usize = 3;

/// Where a column lies in a row.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cell {
    pub(super) kind: Kind,
    pub(super) word: usize,
    pub(super) null_word: usize,
    pub(super) null_bit: u64,
}

/// The words of a row: flags, time, ordinal, null bits, then one or two for each column.
#[derive(Debug)]
pub(crate) struct Layout {
    cells: Vec<Cell>,
    /// The first words of the cells that point into the heap.
    heap_words: Vec<usize>,
    width: usize,
}

impl Layout {
    pub fn new(kinds: &[Kind]) -> Self {
        let mut width = NULLS + kinds.len().div_ceil(64);
        let mut cells = Vec::new();
        for (column, &kind) in kinds.iter().enumerate() {
            cells.push(Cell { kind, word: width, null_word: NULLS + column / 64, null_bit: 1 << (column % 64) });
            width += if matches!(kind, Kind::Int | Kind::Float) { 1 } else { 2 };
        }
        let heap_words = cells.iter().filter(|cell| cell.kind == Kind::Bytes).map(|cell| cell.word).collect();
        Self { cells, heap_words, width }
    }

    pub fn cell(&self, column: usize) -> Cell {
        self.cells[column]
    }
}

#[derive(Debug)]
pub(crate) struct Tape {
    words: Vec<u64>,
    heap: Vec<u8>,
    width: usize,
    /// The rows held.
    first: Row,
    end: Row,
    /// The bytes dropped from the front of the heap. Cells count from before them.
    heap_dropped: u64,
}

impl Tape {
    pub fn new(layout: &Layout) -> Self {
        Self { words: Vec::new(), heap: Vec::new(), width: layout.width, first: 0, end: 0, heap_dropped: 0 }
    }

    pub(super) fn starting_at(layout: &Layout, row: Row) -> Self {
        Self { first: row, end: row, ..Self::new(layout) }
    }

    /// Rows that pass every condition and have no values yet.
    pub fn blank(layout: &Layout, rows: usize, ordinals: impl Iterator<Item = u64>, times: Option<&[Time]>) -> Self {
        let mut words = vec![0; rows * layout.width];
        for ((row, words), ordinal) in words.chunks_exact_mut(layout.width).enumerate().zip(ordinals) {
            words[FLAGS] = !UNSURE;
            words[TIME] = times.map_or(0, |times| times[row] as u64);
            words[ORDINAL] = ordinal;
        }
        Self { words, end: rows as Row, ..Self::new(layout) }
    }

    /// The number of rows ever appended.
    pub fn end(&self) -> Row {
        self.end
    }

    pub fn bytes(&self) -> usize {
        self.words.capacity() * size_of::<u64>() + self.heap.capacity()
    }

    pub fn shrink_to_fit(&mut self) {
        self.words.shrink_to_fit();
        self.heap.shrink_to_fit();
    }

    #[inline]
    fn offset(&self, row: Row) -> usize {
        (row - self.first) as usize * self.width
    }

    #[inline]
    pub(super) fn flags(&self, row: Row) -> u64 {
        self.words[self.offset(row) + FLAGS]
    }

    #[inline]
    pub fn time(&self, row: Row) -> Time {
        self.words[self.offset(row) + TIME] as Time
    }

    /// The row's number in the whole input, across partitions.
    #[inline]
    pub fn ordinal(&self, row: Row) -> u64 {
        self.words[self.offset(row) + ORDINAL]
    }

    /// Makes the ordinal of each row from `from` on its rank among the rows that have its time. `last` has the time
    /// and rank of the row before.
    pub fn rank_ties(&mut self, from: Row, last: &mut (Time, u64)) {
        let start = self.offset(from);
        for words in self.words[start..].chunks_exact_mut(self.width) {
            let time = words[TIME] as Time;
            *last = (time, if time == last.0 { last.1 + 1 } else { 0 });
            words[ORDINAL] = last.1;
        }
    }

    /// The row `offset` away from `row`, if the partition has one.
    #[inline]
    pub(super) fn neighbour(&self, row: Row, offset: i64) -> Option<Row> {
        row.checked_add_signed(offset).filter(|&row| row < self.end)
    }

    #[inline]
    pub(super) fn words(&self, row: Row) -> &[u64] {
        &self.words[self.offset(row)..][..self.width]
    }

    pub(super) fn rows(&self, rows: Range<Row>) -> impl ExactSizeIterator<Item = &[u64]> {
        self.words[self.offset(rows.start)..self.offset(rows.end)].chunks_exact(self.width)
    }

    pub(super) fn rows_mut(&mut self) -> impl Iterator<Item = &mut [u64]> {
        self.words.chunks_exact_mut(self.width)
    }

    pub fn flags_mut(&mut self, rows: Range<Row>) -> impl Iterator<Item = &mut u64> {
        let words = self.offset(rows.start)..self.offset(rows.end);
        self.words[words].chunks_exact_mut(self.width).map(|words| &mut words[FLAGS])
    }

    #[inline]
    pub(super) fn heap_slice(&self, words: &[u64], word: usize) -> &[u8] {
        &self.heap[(words[word] - self.heap_dropped) as usize..][..words[word + 1] as usize]
    }

    /// Gives each row of a blank tape its value in `cell`.
    pub(super) fn fill_bytes<'a>(&mut self, cell: Cell, values: impl Iterator<Item = &'a [u8]>) {
        for (words, value) in self.words.chunks_exact_mut(self.width).zip(values) {
            words[cell.word] = self.heap.len() as u64;
            words[cell.word + 1] = value.len() as u64;
            self.heap.extend_from_slice(value);
        }
    }

    #[inline]
    pub(super) fn value(&self, row: Row, cell: Cell) -> Value {
        let words = self.words(row);
        if words[cell.null_word] & cell.null_bit != 0 {
            return Value::Null;
        }
        let word = words[cell.word];
        match cell.kind {
            Kind::Int => Value::Int(word as i64),
            Kind::Float => Value::Float(f64::from_bits(word)),
            Kind::Wide => Value::Wide(i128::from(word) | i128::from(words[cell.word + 1]) << 64),
            Kind::Bytes => Value::Bytes(self.heap_slice(words, cell.word).into()),
        }
    }

    /// Appends a row of another tape with the same layout.
    #[inline]
    pub fn push(&mut self, layout: &Layout, source: &Tape, row: Row) {
        let (words, at) = (source.words(row), self.words.len());
        self.words.extend_from_slice(words);
        for &word in &layout.heap_words {
            self.words[at + word] = self.heap_dropped + self.heap.len() as u64;
            self.heap.extend_from_slice(source.heap_slice(words, word));
        }
        self.end += 1;
    }

    /// Likewise for several rows.
    #[inline]
    pub fn extend(&mut self, layout: &Layout, source: &Tape, rows: Range<Row>) {
        if !layout.heap_words.is_empty() {
            return rows.for_each(|row| self.push(layout, source, row));
        }
        self.words.extend_from_slice(&source.words[source.offset(rows.start)..source.offset(rows.end)]);
        self.end += rows.end - rows.start;
    }

    /// Lets go of the rows before `row`. It waits until they are half of the tape, so that each row is
    /// moved only a few times.
    pub(super) fn forget_before(&mut self, layout: &Layout, row: Row) {
        if row <= self.first || row - self.first < self.end - row {
            return;
        }
        let held = self.words.len();
        self.words.drain(..self.offset(row));
        self.first = row;
        if let Some(&word) = layout.heap_words.first() {
            let unused = self.words.get(word).map_or(self.heap.len(), |start| (start - self.heap_dropped) as usize);
            self.heap.drain(..unused);
            self.heap_dropped += unused as u64;
        }
        // A busy key fills its room again at once. One that has gone quiet gives it back.
        if self.words.capacity() > 4 * held {
            self.words.shrink_to(held);
            self.heap.shrink_to_fit();
        }
    }
}
