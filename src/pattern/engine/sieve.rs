//! Passes over the rows at which no match can start, judged by the flags of the next few rows alone.
//!
//! An attempt that fails costs a mispredicted branch or two. The sieve has no branch for a row.

use std::collections::HashSet;

use super::search::Search;
use crate::pattern::clause::{Clause, RowsPerMatch};
use crate::pattern::program::Instruction;
use crate::pattern::tape::{FLAGS, Row, UNSURE};

const WINDOW_BITS: u32 = 12;
/// Only the flags of the first few variables are looked at.
const MAX_ROW_BITS: u32 = 6;
const MAX_PATHS: usize = 20_000;

#[derive(Debug)]
pub(super) struct Sieve {
    row_bits: u32,
    rows: u32,
    /// By window, which is the flags of so many rows, the first one highest: whether an attempt can get past them.
    passes: Box<[bool; 1 << WINDOW_BITS]>,
}

impl Sieve {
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
        (!passes[0] && clause.rows_per_match != RowsPerMatch::AllWithUnmatched).then_some(Self {
            row_bits,
            rows,
            passes,
        })
    }

    /// A bit for each of the 64 rows from `first` on, which is clear if no match can start there.
    #[inline]
    fn sift(&self, search: &Search<'_>, first: Row) -> u64 {
        let lead = Row::from(self.rows - 1);
        let judged = search.ready.saturating_sub(first + lead).min(64);
        if judged == 0 {
            return u64::MAX;
        }
        let (mut window, mut all_flags, mut fails) = (0, 0, 0_u64);
        let row_mask = (1 << self.row_bits) - 1;
        for words in search.tape.few_rows(first..first + lead + judged) {
            all_flags |= words[FLAGS];
            window = window << self.row_bits | words[FLAGS] as usize & row_mask;
            fails = fails << 1 | u64::from(!self.passes[window % (1 << WINDOW_BITS)]);
        }
        if all_flags & UNSURE == 0 { !(fails.reverse_bits() >> (64 - judged)) } else { u64::MAX }
    }
}

/// The rows at which attempts are worth making.
#[derive(Default)]
pub(super) struct Starts {
    /// `passing` is of the 64 rows before this.
    end: Row,
    passing: u64,
}

impl Starts {
    /// The first at or after `row`, which never goes back.
    #[inline]
    pub fn next(&mut self, sieve: &Sieve, search: &Search<'_>, mut row: Row) -> Row {
        loop {
            if row >= self.end {
                *self = Self { end: row + 64, passing: sieve.sift(search, row) };
            }
            match self.passing >> (row + 64 - self.end) {
                0 => row = self.end,
                ahead => return row + Row::from(ahead.trailing_zeros()),
            }
        }
    }
}
