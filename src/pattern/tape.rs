//! The rows of one partition that a search may still read.
//!
//! Rows are packed into words, one after another, so that appending a row to any of a million keys
//! is one short copy. Keeping Arrow batches instead would make a write cost as much as the rows that
//! its keys already hold.

use std::ops::Range;

use arrow::array::{Array, BinaryViewArray};
use arrow::datatypes::ToByteSlice;

use super::value::{Kind, Value};
use crate::types::time::Time;

/// A row's number in its partition, from 0.
pub(crate) type Row = u64;

/// Stands for a row that is not there, and so has NULL in every column.
pub(crate) const NO_ROW: Row = Row::MAX;

/// How many of a row's flags can stand for conditions. Those above them say which of the first columns are NULL.
pub(crate) const CONDITION_BITS: usize = 47;
/// Set on a row whose conditions could not be evaluated by column, so that each test must do it.
pub(crate) const UNEVALUATED: u64 = 1 << 63;
const NULL_FLAGS: usize = 63 - CONDITION_BITS;

pub(super) const FLAGS: usize = 0;
const ORDINAL: usize = 1;

/// A text of up to so many bytes lies in its two words, behind a 32-bit length, as in an Arrow view. A longer one has
/// that length in its first word, and its place in the heap in the second.
pub(super) const SHORT_TEXT: usize = 12;

/// Where a column lies in a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cell {
    pub(super) kind: Kind,
    pub(super) word: usize,
    pub(super) null_word: usize,
    pub(super) null_bit: u64,
}

/// The words of a row: flags, ordinal, time, any further null bits, then one or two for each column.
#[derive(Debug)]
pub(crate) struct Layout {
    pub(super) cells: Vec<Cell>,
    /// The first words of the cells that have texts.
    text_words: Vec<usize>,
    /// Where times are not kept, ordinals stand in for them.
    pub(super) time_word: usize,
    pub(super) width: usize,
}

impl Layout {
    pub fn new(kinds: &[Kind], has_times: bool) -> Self {
        let time_word = ORDINAL + usize::from(has_times);
        let mut width = time_word + 1 + kinds.len().saturating_sub(NULL_FLAGS).div_ceil(64);
        let mut cells = Vec::new();
        for (column, &kind) in kinds.iter().enumerate() {
            let (null_word, null_bit) = match column.checked_sub(NULL_FLAGS) {
                None => (FLAGS, 1 << (CONDITION_BITS + column)),
                Some(further) => (time_word + 1 + further / 64, 1 << (further % 64)),
            };
            cells.push(Cell { kind, word: width, null_word, null_bit });
            width += if matches!(kind, Kind::Int | Kind::Float) { 1 } else { 2 };
        }
        let text_words = cells.iter().filter(|cell| cell.kind == Kind::Bytes).map(|cell| cell.word).collect();
        Self { cells, text_words, time_word, width }
    }

    pub fn cell(&self, column: usize) -> Cell {
        self.cells[column]
    }

    /// The first words of the cells of a row that point into the heap.
    #[inline]
    fn long_texts(&self, row: &[u64]) -> impl Iterator<Item = usize> {
        self.text_words.iter().copied().filter(|&word| text_length(row, word) > SHORT_TEXT)
    }
}

#[inline]
fn text_length(row: &[u64], word: usize) -> usize {
    row[word] as u32 as usize
}

impl Cell {
    #[inline]
    pub(super) fn is_null(self, row: &[u64]) -> bool {
        row[self.null_word] & self.null_bit != 0
    }

    #[inline]
    pub(super) fn wide(self, row: &[u64]) -> i128 {
        i128::from(row[self.word]) | i128::from(row[self.word + 1]) << 64
    }
}

/// A buffer of rows in row-major form: they are appended at the back, read by number, and dropped from the front.
///
/// A row keeps its number when earlier rows are dropped. Its [`Layout`] gives it a fixed width, with its columns, its
/// ordinal, its time, and *flags*: a bit for each variable whose condition, as far as it was evaluated by column, the
/// row meets. Only texts of over 12 bytes lie apart, in a heap.
///
/// Each partition has a tape of the rows that it still needs, and a batch is packed into one before its rows are copied
/// to their partitions.
#[derive(Debug)]
pub(crate) struct Tape {
    words: Vec<u64>,
    heap: Option<Box<Heap>>,
    /// The rows held.
    first: Row,
    end: Row,
    width: u32,
    time_word: u16,
    /// Whether `words` is a buffer that [`Self::reserve`] has borrowed.
    is_borrowing: bool,
}

/// A tape as machine code sees it.
pub(super) struct RawTape {
    /// Where row 0, and the start of the heap, would be if nothing had been dropped.
    pub origin: *const u64,
    pub heap_origin: *const u8,
    pub first: Row,
    pub held: u64,
}

/// The bytes of the texts that are too long to lie in their rows.
#[derive(Debug, Default)]
struct Heap {
    bytes: Vec<u8>,
    /// How many have been dropped from the front. Cells count from before them.
    dropped: u64,
}

impl Heap {
    /// Returns where the value starts.
    #[inline]
    fn push(&mut self, value: &[u8]) -> u64 {
        self.bytes.extend_from_slice(value);
        self.dropped + (self.bytes.len() - value.len()) as u64
    }
}

impl Tape {
    pub fn new(layout: &Layout) -> Self {
        Self::starting_at(layout, 0)
    }

    pub(super) fn starting_at(layout: &Layout, row: Row) -> Self {
        let (width, time_word) = (layout.width as u32, layout.time_word as u16);
        Self { words: Vec::new(), heap: None, first: row, end: row, width, time_word, is_borrowing: false }
    }

    /// Rows that have no values yet. Each is given as its ordinal, its time and the conditions that it fails.
    #[inline]
    pub fn blank(layout: &Layout, rows: impl ExactSizeIterator<Item = (u64, Time, u64)>) -> Self {
        let (end, mut words) = (rows.len() as Row, vec![0; rows.len() * layout.width]);
        for (words, (ordinal, time, rejected)) in words.chunks_exact_mut(layout.width).zip(rows) {
            words[layout.time_word] = time as u64;
            words[ORDINAL] = ordinal;
            words[FLAGS] = !rejected & ((1 << CONDITION_BITS) - 1);
        }
        Self { words, end, ..Self::new(layout) }
    }

    #[inline]
    pub(super) fn raw(&self) -> RawTape {
        let heap_origin = |heap: &Heap| heap.bytes.as_ptr().wrapping_sub(heap.dropped as usize);
        RawTape {
            origin: self.words.as_ptr().wrapping_sub(self.first as usize * self.width()),
            heap_origin: self.heap.as_deref().map_or(std::ptr::null(), heap_origin),
            first: self.first,
            held: self.end - self.first,
        }
    }

    /// The first row that it holds.
    #[inline]
    pub fn first(&self) -> Row {
        self.first
    }

    /// The number of rows ever appended.
    #[inline]
    pub fn end(&self) -> Row {
        self.end
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.words.capacity() * size_of::<u64>() + self.heap.as_ref().map_or(0, |heap| heap.bytes.capacity())
    }

    /// How many bytes of long texts a row has, on average.
    #[inline]
    pub(super) fn text_bytes_per_row(&self) -> u64 {
        self.heap.as_ref().map_or(0, |heap| heap.bytes.len() as u64 / (self.end - self.first).max(1))
    }

    /// Makes room for so many more rows. If they are most of its rows, it may borrow `room` until [`Self::give_back`].
    #[inline]
    pub fn reserve(&mut self, rows: Row, room: Option<&mut Vec<u64>>) {
        if let Some(room) = room.filter(|_| self.end - self.first < 4 * rows) {
            self.move_to(room);
            self.is_borrowing = true;
        }
        self.words.reserve(rows as usize * self.width());
    }

    /// Returns the buffer that [`Self::reserve`] borrowed, if it did. The tape's own is reused if it is about the right
    /// size.
    #[inline]
    pub fn give_back(&mut self, room: &mut Vec<u64>) {
        if std::mem::take(&mut self.is_borrowing) {
            let needed = self.words.len();
            if !(needed..=2 * needed + 4 * self.width()).contains(&room.capacity()) {
                *room = Vec::with_capacity(needed);
            }
            self.move_to(room);
        }
    }

    /// Copies the rows into `room`, and swaps that with the buffer that they were in.
    #[inline]
    fn move_to(&mut self, room: &mut Vec<u64>) {
        self.words.clone_into(room);
        std::mem::swap(&mut self.words, room);
    }

    pub fn shrink_to_fit(&mut self) {
        self.words.shrink_to_fit();
        self.heap.iter_mut().for_each(|heap| heap.bytes.shrink_to_fit());
    }

    #[inline]
    fn width(&self) -> usize {
        self.width as usize
    }

    #[inline]
    fn offset(&self, row: Row) -> usize {
        (row - self.first) as usize * self.width()
    }

    #[inline]
    pub(super) fn flags(&self, row: Row) -> u64 {
        self.words[self.offset(row) + FLAGS]
    }

    #[inline]
    pub fn time(&self, row: Row) -> Time {
        self.words[self.offset(row) + self.time_word as usize] as Time
    }

    /// The row's number in the whole input, across partitions.
    #[inline]
    pub fn ordinal(&self, row: Row) -> u64 {
        self.words[self.offset(row) + ORDINAL]
    }

    /// Makes the ordinal of each row from `from` on its rank among the rows that have its time. `last` has the time
    /// and rank of the row before.
    pub fn rank_ties(&mut self, from: Row, last: &mut (Time, u64)) {
        let time_word = self.time_word as usize;
        for words in self.rows_mut(from..self.end) {
            let time = words[time_word] as Time;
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
        &self.words[self.offset(row)..][..self.width()]
    }

    #[inline]
    pub(super) fn time_in(&self, row: &[u64]) -> Time {
        row[self.time_word as usize] as Time
    }

    /// As [`Self::rows`], but quicker to start, since it does not divide. That matters for a few rows.
    #[inline]
    pub(super) fn few_rows(&self, rows: Range<Row>) -> impl Iterator<Item = &[u64]> {
        let (mut rest, width) = (&self.words[self.offset(rows.start)..self.offset(rows.end)], self.width());
        std::iter::from_fn(move || rest.split_off(..width))
    }

    /// Prefetches `rows`, by reading a word of each cache line. Unlike the reads of a search, these overlap.
    #[inline]
    pub fn warm(&self, rows: Range<Row>) {
        let words = self.words[self.offset(rows.start)..self.offset(rows.end)].iter().step_by(8);
        std::hint::black_box(words.fold(0, |all, word| all | word));
    }

    #[inline]
    pub(super) fn rows(&self, rows: Range<Row>) -> impl ExactSizeIterator<Item = &[u64]> {
        self.words[self.offset(rows.start)..self.offset(rows.end)].chunks_exact(self.width())
    }

    #[inline]
    pub(super) fn rows_mut(&mut self, rows: Range<Row>) -> impl Iterator<Item = &mut [u64]> {
        let (words, width) = (self.offset(rows.start)..self.offset(rows.end), self.width());
        self.words[words].chunks_exact_mut(width)
    }

    #[inline]
    pub fn flags_mut(&mut self, rows: Range<Row>) -> impl Iterator<Item = &mut u64> {
        self.rows_mut(rows).map(|words| &mut words[FLAGS])
    }

    /// The text in the cell that starts at `word` of a row.
    #[inline]
    pub(super) fn text<'a>(&'a self, words: &'a [u64], word: usize) -> &'a [u8] {
        let length = text_length(words, word);
        match &self.heap {
            Some(heap) if length > SHORT_TEXT => &heap.bytes[(words[word + 1] - heap.dropped) as usize..][..length],
            _ => &words[word..word + 2].to_byte_slice()[size_of::<u32>()..][..length],
        }
    }

    /// Gives each row of a blank tape the text that `column` has at one of `rows`.
    pub(super) fn fill_texts(&mut self, cell: Cell, column: &BinaryViewArray, rows: impl Iterator<Item = usize>) {
        let views = &column.views()[..];
        for (words, row) in self.words.chunks_exact_mut(self.width as usize).zip(rows) {
            let view = if column.is_valid(row) { views[row] } else { 0 };
            words[cell.word] = view as u64;
            words[cell.word + 1] = match view as u32 as usize {
                ..=SHORT_TEXT => (view >> 64) as u64,
                _ => self.heap.get_or_insert_default().push(column.value(row)),
            };
        }
    }

    #[inline]
    pub(super) fn value(&self, row: Row, cell: Cell) -> Value {
        let words = self.words(row);
        match cell.kind {
            _ if cell.is_null(words) => Value::Null,
            Kind::Int => Value::Int(words[cell.word] as i64),
            Kind::Float => Value::Float(f64::from_bits(words[cell.word])),
            Kind::Wide => Value::Wide(cell.wide(words)),
            Kind::Bytes => Value::Bytes(self.text(words, cell.word).into()),
        }
    }

    /// Appends a row of another tape with the same layout.
    #[inline]
    pub fn push(&mut self, layout: &Layout, source: &Tape, row: Row) {
        let (words, at) = (source.words(row), self.words.len());
        self.words.extend_from_slice(words);
        for word in layout.long_texts(words) {
            self.words[at + word + 1] = self.heap.get_or_insert_default().push(source.text(words, word));
        }
        self.end += 1;
    }

    /// Appends rows of another tape with the same layout.
    #[inline]
    pub fn extend(&mut self, layout: &Layout, source: &Tape, rows: Range<Row>) {
        if source.heap.is_some() {
            return rows.for_each(|row| self.push(layout, source, row));
        }
        // A call to copy one row would take longer than the copy.
        match source.words[source.offset(rows.start)..source.offset(rows.end)] {
            [a, b, c] => self.words.extend([a, b, c]),
            [a, b, c, d] => self.words.extend([a, b, c, d]),
            [a, b, c, d, e] => self.words.extend([a, b, c, d, e]),
            [a, b, c, d, e, f] => self.words.extend([a, b, c, d, e, f]),
            ref words => self.words.extend_from_slice(words),
        }
        self.end += rows.end - rows.start;
    }

    /// Lets go of the rows before `row`. It waits until they are half of the tape, so that each row is
    /// moved only a few times.
    pub(super) fn forget_before(&mut self, layout: &Layout, row: Row) {
        if row <= self.first || row - self.first < self.end - row && !self.is_borrowing {
            return;
        }
        match self.is_borrowing {
            true => _ = self.words.drain(..self.offset(row)),
            false => self.words = self.words[self.offset(row)..].to_vec(),
        }
        self.first = row;
        if let Some(heap) = self.heap.take() {
            let mut rows = self.words.chunks_exact(self.width());
            let first_kept = rows.find_map(|words| layout.long_texts(words).next().map(|word| words[word + 1]));
            let from = |dropped| Heap { bytes: heap.bytes[(dropped - heap.dropped) as usize..].to_vec(), dropped };
            self.heap = first_kept.map(|start| Box::new(from(start)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXTS: [&str; 4] = ["short", "the first text that is long", "", "another that does not fit in a row"];

    fn tape_of_texts(layout: &Layout) -> Tape {
        let mut tape = Tape::blank(layout, (0..4_u32).map(|row| (100 + u64::from(row), 10 * Time::from(row), 0)));
        tape.fill_texts(layout.cell(0), &BinaryViewArray::from_iter_values(TEXTS), 0..4);
        tape
    }

    fn assert_holds(tape: &Tape, layout: &Layout, rows: Range<Row>) {
        assert_eq!(tape.first()..tape.end(), rows);
        for row in rows {
            assert_eq!((tape.ordinal(row), tape.time(row)), (100 + row, 10 * row as Time));
            assert_eq!(tape.value(row, layout.cell(0)), Value::Bytes(TEXTS[row as usize].as_bytes().into()));
        }
    }

    #[test]
    fn rows_keep_their_numbers_and_texts_when_earlier_ones_are_dropped() {
        let layout = Layout::new(&[Kind::Bytes], true);
        let mut tape = Tape::new(&layout);
        tape.extend(&layout, &tape_of_texts(&layout), 0..4);
        // One row in four is not worth moving the others for.
        tape.forget_before(&layout, 1);
        assert_holds(&tape, &layout, 0..4);
        tape.forget_before(&layout, 2);
        assert_holds(&tape, &layout, 2..4);
        tape.forget_before(&layout, 4);
        assert_eq!(tape.bytes(), 0);
    }

    #[test]
    fn a_borrowed_buffer_is_given_back_without_the_rows_that_are_still_needed() {
        let layout = Layout::new(&[Kind::Bytes], true);
        let (mut tape, mut room) = (Tape::new(&layout), Vec::with_capacity(1_000));
        tape.reserve(4, Some(&mut room));
        tape.extend(&layout, &tape_of_texts(&layout), 0..4);
        tape.forget_before(&layout, 1);
        tape.give_back(&mut room);
        assert_holds(&tape, &layout, 1..4);
        assert_eq!((room.capacity(), tape.words.capacity()), (1_000, 3 * layout.width));
    }

    #[test]
    fn every_column_has_a_null_bit_of_its_own() {
        let layout = Layout::new(&[Kind::Int; 100], false);
        let bits = std::collections::BTreeSet::from_iter(layout.cells.iter().map(|it| (it.null_word, it.null_bit)));
        assert_eq!(bits.len(), 100);
        for (word, bit) in bits {
            assert!(word != ORDINAL && word < layout.cell(0).word);
            assert!(word != FLAGS || (1 << CONDITION_BITS..UNEVALUATED).contains(&bit));
        }
    }
}
