//! Comparisons of a row with its neighbours, such as `price < PREV(price)`, evaluated on the tape itself.
//!
//! Most patterns compare the same two values in several ways. Each such pair is compared once, and the result says
//! which conditions the row fails.

use std::cmp::Ordering;
use std::ops::Range;

use super::scalar::Scalar;
use super::tape::{Cell, Row, Tape};
use super::value::{Kind, float_rank};

/// A column, and how many rows away it is read.
type Operand = (Cell, i64);

/// Two operands, and what each result of comparing them means for the flags of a row.
#[derive(Debug)]
struct OperandPair {
    operands: [Operand; 2],
    /// The flags that a row loses if the first operand is less than, equal to, or greater than the second.
    rejected: [u64; 3],
    /// The flags that a row loses if either operand is NULL.
    unknown: u64,
}

/// All the terms of a clause that only compare two cells of nearby rows. A search applies them to its fresh rows.
#[derive(Debug, Default)]
pub(crate) struct NeighbourComparisons(Vec<OperandPair>);

impl NeighbourComparisons {
    /// Takes on a term of the condition that has `flag`, if it is such a comparison.
    pub fn adopt(&mut self, term: &Scalar, flag: u64) -> bool {
        let Scalar::Compare(comparison, pair) = term else { return false };
        let [Scalar::Cell { cell: a, offset: a_offset }, Scalar::Cell { cell: b, offset: b_offset }] = **pair else {
            return false;
        };
        let (mut operands, mut orders) =
            ([(a, a_offset), (b, b_offset)], [Ordering::Less, Ordering::Equal, Ordering::Greater]);
        if (a.word, a_offset) > (b.word, b_offset) {
            operands.reverse();
            orders.reverse();
        }
        let known = self.0.iter().position(|pair| pair.operands == operands).unwrap_or_else(|| {
            self.0.push(OperandPair { operands, rejected: [0; 3], unknown: 0 });
            self.0.len() - 1
        });
        for (rejected, order) in self.0[known].rejected.iter_mut().zip(orders) {
            *rejected |= if comparison.holds(order) { 0 } else { flag };
        }
        self.0[known].unknown |= flag;
        true
    }

    /// Clears the flags of the conditions that `rows` fail.
    #[inline]
    pub(super) fn mark(&self, tape: &mut Tape, rows: Range<Row>) {
        for pair in &self.0 {
            let ([(a, _), (b, _)], rows) = (pair.operands, rows.clone());
            match a.kind {
                Kind::Int => pair.mark(tape, rows, |_, x, y| (x[a.word] as i64).cmp(&(y[b.word] as i64))),
                Kind::Float => pair.mark(tape, rows, |_, x, y| float_rank(x[a.word]).cmp(&float_rank(y[b.word]))),
                Kind::Wide => pair.mark(tape, rows, |_, x, y| a.wide(x).cmp(&b.wide(y))),
                Kind::Bytes => pair.mark(tape, rows, |tape, x, y| tape.text(x, a.word).cmp(tape.text(y, b.word))),
            }
        }
    }
}

impl OperandPair {
    #[inline]
    fn mark(&self, tape: &mut Tape, rows: Range<Row>, compare: impl Fn(&Tape, &[u64], &[u64]) -> Ordering) {
        const BLOCK: usize = 256;
        let [(a, a_offset), (b, b_offset)] = self.operands;
        let first = rows.start.max(a_offset.min(b_offset).min(0).unsigned_abs()).min(rows.end);
        let end = rows.end.min(tape.end().saturating_sub(a_offset.max(b_offset).max(0) as u64)).max(first);
        for edge in [rows.start..first, end..rows.end] {
            tape.flags_mut(edge).for_each(|flags| *flags &= !self.unknown);
        }
        // Results are computed a block ahead of their use, so that no row waits for the flags of the one before it.
        let (mut results, [less, equal, greater]) = ([0_u8; BLOCK], self.rejected);
        let kept = [!less, !equal, !greater, !self.unknown];
        for start in (first..end).step_by(BLOCK) {
            let end = end.min(start + BLOCK as Row);
            let shifted = |offset| tape.rows(start.wrapping_add_signed(offset)..end.wrapping_add_signed(offset));
            for (result, (x, y)) in results.iter_mut().zip(shifted(a_offset).zip(shifted(b_offset))) {
                *result = (compare(tape, x, y) as i8 + 1) as u8 | (3 * u8::from(a.is_null(x) | b.is_null(y)));
            }
            let rows = tape.flags_mut(start..end).zip(&results);
            rows.for_each(|(flags, result)| *flags &= kept[usize::from(result & 3)]);
        }
    }
}
