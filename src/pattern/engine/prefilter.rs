//! The prefilter: it passes over the rows at which no match can start, judged by the flags of the next few rows alone.
//!
//! It is used in front of the DFA and the backtracker. Most attempts fail within a row or two, and each costs a
//! mispredicted branch or two. The prefilter rejects those with one table look-up for each row, and no branch.

use std::collections::HashSet;

use crate::pattern::clause::{Clause, RowsPerMatch};
use crate::pattern::program::Instruction;
use crate::pattern::tape::{FLAGS, Row, Tape, UNEVALUATED};

const WINDOW_BITS: u32 = 12;
/// Only the flags of the first few variables are looked at.
const MAX_ROW_BITS: u32 = 6;
const MAX_PATHS: usize = 20_000;

/// A table of the short sequences of rows that can begin a match. It may pass a row at which no match starts, but never
/// rejects one at which a match does.
#[derive(Debug)]
pub(super) struct Prefilter {
    /// How many flags of each row are looked at, and in how many rows.
    row_bits: u32,
    rows: u32,
    /// By window, which is the flags of so many rows, the first one highest: whether an attempt can get past them.
    passes: Box<[bool; 1 << WINDOW_BITS]>,
}

impl Prefilter {
    /// `None` if it would pass every row, or if failed attempts show in the output.
    pub fn build(clause: &Clause) -> Option<Self> {
        let flags = clause.conditions.iter().fold(0, |flags, condition| flags | condition.flag);
        let row_bits = (u64::BITS - flags.leading_zeros()).min(MAX_ROW_BITS);
        // A match is not decided until the attempts before it are over. One that fails within this many rows has read
        // no further than any later match does, so leaving it out changes no time.
        let rows = clause.program.least_rows().saturating_add(1).min(WINDOW_BITS.checked_div(row_bits)?.into()) as u32;
        let mut passes = Box::new([false; 1 << WINDOW_BITS]);
        let (mut seen, mut paths) = (HashSet::new(), vec![(0, rows, 0)]);
        while let Some(path @ (pc, rows_left, needed)) = paths.pop() {
            match clause.program.at(pc) {
                _ if seen.len() > MAX_PATHS => return None,
                _ if !seen.insert(path) => {}
                Instruction::Take(label) => {
                    let flag = clause.conditions[usize::from(label.variable)].flag % (1 << row_bits);
                    let needed = needed | (flag as usize) << (row_bits * (rows_left - 1));
                    match rows_left == 1 || clause.can_fail(label.variable) {
                        true => passes[needed] = true,
                        false => paths.push((pc + 1, rows_left - 1, needed)),
                    }
                }
                Instruction::Accept => passes[needed] = true,
                _ => paths.extend(clause.program.successors(pc).map(|next| (next, rows_left, needed))),
            }
        }
        // More flags than a path needs do no harm.
        for bit in 0..WINDOW_BITS {
            (0..passes.len()).for_each(|window| passes[window] |= passes[window & !(1 << bit)]);
        }
        let may_skip = !passes[0] && clause.rows_per_match != RowsPerMatch::AllWithUnmatched;
        may_skip.then_some(Self { row_bits, rows, passes })
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.passes)
    }

    /// A bit for each of the 64 rows from `first` on, which is clear if no match can start there.
    #[inline]
    fn candidate_bits(&self, tape: &Tape, ready: Row, first: Row) -> u64 {
        let lead = Row::from(self.rows - 1);
        let judged = ready.saturating_sub(first + lead).min(64);
        if judged == 0 {
            return u64::MAX;
        }
        let (mut window, mut all_flags, mut fails) = (0, 0, 0_u64);
        let row_mask = (1 << self.row_bits) - 1;
        for words in tape.few_rows(first..first + lead + judged) {
            all_flags |= words[FLAGS];
            window = window << self.row_bits | words[FLAGS] as usize & row_mask;
            fails = fails << 1 | u64::from(!self.passes[window % (1 << WINDOW_BITS)]);
        }
        if all_flags & UNEVALUATED == 0 { !(fails.reverse_bits() >> (64 - judged)) } else { u64::MAX }
    }
}

/// A cursor over the rows that a [`Prefilter`] passes, at which attempts are worth making.
#[derive(Default)]
pub(super) struct Candidates {
    /// `passing` has a bit for each of the 64 rows before this.
    end: Row,
    passing: u64,
}

impl Candidates {
    /// The first candidate at or after `row`, judged by the rows before `ready`. Each call must have a `row` no lower
    /// than the call before.
    #[inline]
    pub fn next(&mut self, prefilter: &Prefilter, tape: &Tape, ready: Row, mut row: Row) -> Row {
        loop {
            if row >= self.end {
                *self = Self { end: row + 64, passing: prefilter.candidate_bits(tape, ready, row) };
            }
            match self.passing >> (row + 64 - self.end) {
                0 => row = self.end,
                ahead => return row + Row::from(ahead.trailing_zeros()),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pattern::fixtures::{clause, flags, pattern, tape};

    fn candidates(text: &str, flags: &[u64]) -> Vec<Row> {
        let clause = clause(&pattern(text));
        let (prefilter, tape, mut cursor) =
            (Prefilter::build(&clause).unwrap(), tape(&clause, flags), Candidates::default());
        let mut next = |row| Some(cursor.next(&prefilter, &tape, tape.end(), row)).filter(|&row| row < tape.end());
        std::iter::successors(next(0), |row| next(row + 1)).collect()
    }

    #[test]
    fn it_passes_the_rows_that_can_start_a_match_and_those_too_late_to_judge() {
        assert_eq!(candidates("A B", &flags("A A B C AB B - - A")), [1, 4, 7, 8]);
        assert_eq!(candidates("A+ C", &flags("A A B A A A C - -")), [3, 4, 5, 7, 8]);
    }

    #[test]
    fn it_finds_a_candidate_on_either_side_of_a_block_boundary() {
        for start in 60..70 {
            let mut flags = vec![0; 200];
            flags[start..start + 2].copy_from_slice(&[1, 2]);
            assert_eq!(candidates("A B", &flags), [start as Row, 198, 199]);
        }
    }

    #[test]
    fn there_is_none_if_every_row_starts_a_match() {
        assert!(Prefilter::build(&clause(&pattern("A*"))).is_none());
    }
}
