//! Code for the test of one row: it brings the accessors up to date, and computes the terms.

use std::cmp::Ordering;
use std::ops::RangeInclusive;

use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{Block, Value as Word};

use super::abi::compare_texts;
use super::assembler::{Assembler, WORD};
use super::registers::{Registers, common_kind};
use crate::pattern::aggregate::{Aggregate, Fold};
use crate::pattern::clause::{Accessor, Clause};
use crate::pattern::mapping::{Edge, Field, Navigation};
use crate::pattern::scalar::{Arithmetic, Comparison, QUOTIENT_BITS, Scalar};
use crate::pattern::syntax::Variable;
use crate::pattern::tape::{Cell, SHORT_TEXT};
use crate::pattern::value::{Kind, Value};

/// What stays the same during a call. Those of the tape are as in [`RawTape`](crate::pattern::tape::RawTape).
#[derive(Clone, Copy)]
pub(super) struct Invariants {
    pub origin: Word,
    pub heap_origin: Word,
    pub first: Word,
    pub held: Word,
    pub match_number: Word,
}

/// A value in SQL. If it is NULL, its word is anything. A text has its address there.
#[derive(Clone, Copy)]
pub(super) struct Datum {
    pub word: Word,
    pub is_null: Word,
    length: Word,
}

/// Writes the code that tests one row. It works on a copy of the registers, which is kept only if the row passes.
pub(super) struct RowTest<'a, 'f> {
    pub code: &'a mut Assembler<'f>,
    pub clause: &'a Clause,
    pub plan: &'a Registers,
    pub invariants: Invariants,
    /// Where to go if a result would be wrong.
    pub bail_out: Block,
    pub row: Word,
    pub registers: Vec<Word>,
}

impl<'f> RowTest<'_, 'f> {
    pub fn address(&mut self, row: Word) -> Word {
        let offset = self.code.multiply(row, (self.clause.layout.width * WORD) as i64);
        self.code.add(self.invariants.origin, offset)
    }

    /// Brings the registers up to date with the row, labelled `variable`.
    pub fn record_row(&mut self, variable: Variable) {
        let (clause, plan, number) = (self.clause, self.plan, self.code.add(self.row, 1));
        for (accessor, kept) in clause.accessors.iter().zip(&plan.kept) {
            let Some(kept) = kept.clone() else { continue };
            match accessor {
                Accessor::Row(Navigation { rows, from: Edge::Last, .. }) if rows.contains(variable) => {
                    self.registers[kept.clone()].rotate_right(1);
                    self.registers[kept.start] = number;
                }
                Accessor::Row(Navigation { rows, skip, .. }) if rows.contains(variable) => {
                    let (row, count) = (self.registers[kept.start], self.registers[kept.start + 1]);
                    let is_wanted = self.code.is(count, IntCC::Equal, *skip as i64);
                    let updated = [self.code.select(is_wanted, number, row), self.code.add(count, 1)];
                    self.registers[kept].copy_from_slice(&updated);
                }
                Accessor::Aggregate(aggregate) if aggregate.rows.contains(variable) => self.fold(aggregate, kept.start),
                _ => {}
            }
        }
    }

    fn fold(&mut self, Aggregate { fold, arguments, filter, .. }: &Aggregate, register: usize) {
        let argument = self.scalar(arguments.first().unwrap_or(&Scalar::Constant(Value::Int(1))));
        let (value, mut counts) = (argument.word, self.code.not(argument.is_null));
        if let Some(filter) = filter {
            let passes = self.is_known_as(filter, 1);
            counts = self.code.and(counts, passes);
        }
        let count = self.registers[register];
        self.registers[register] = self.code.add(count, counts);
        if let Fold::Count = fold {
            return;
        }
        let (kind, gathered) = (common_kind(self.clause, arguments), self.registers[register + 1]);
        let folded = match (fold, kind) {
            (Fold::Min | Fold::Max, _) => {
                let better = if let Fold::Min = fold { IntCC::SignedLessThan } else { IntCC::SignedGreaterThan };
                let (rank, best) = (self.rank(value, kind), self.rank(gathered, kind));
                let is_better = self.code.is(rank, better, best);
                self.code.select(is_better, value, gathered)
            }
            (_, Kind::Float) => {
                let is_left_out = self.code.not(counts);
                self.floating(Arithmetic::Add, gathered, value, is_left_out)
            }
            _ => {
                let (term, never) = (self.code.select(counts, value, 0), self.code.word(0));
                return self.registers[register + 1] = self.exactly(Arithmetic::Add, gathered, term, never);
            }
        };
        let folded = self.code.select(count, folded, value);
        self.registers[register + 1] = self.code.select(counts, folded, gathered);
    }

    /// [`Registers::can_compute`] must hold for it.
    pub fn scalar(&mut self, scalar: &Scalar) -> Datum {
        let zero = self.code.word(0);
        let known = |word| Datum { word, is_null: zero, length: zero };
        match scalar {
            Scalar::Constant(Value::Int(int)) => known(self.code.word(*int)),
            Scalar::Constant(Value::Wide(digits)) => known(self.code.word(*digits as i64)),
            Scalar::Constant(Value::Float(float)) => known(self.code.word(float.to_bits() as i64)),
            Scalar::Constant(Value::Bytes(text)) => {
                Datum { length: self.code.word(text.len() as i64), ..known(self.code.word(text.as_ptr() as i64)) }
            }
            Scalar::Constant(_) | Scalar::Classifier | Scalar::Call(..) => {
                Datum { is_null: self.code.word(1), ..known(zero) }
            }
            Scalar::MatchNumber => known(self.invariants.match_number),
            Scalar::Cell { cell, offset: 0 } => self.cell(*cell, self.row, zero),
            Scalar::Cell { cell, offset } => self.neighbour(*cell, self.row, *offset, zero),
            Scalar::Accessor(index) => self.access(*index).unwrap_or(known(zero)),
            Scalar::Compare(comparison, operands) => self.binary(operands, |test, kind, [a, b], _| {
                let (a, b) = match kind {
                    Kind::Bytes => (test.code.call(compare_texts as _, &[a.word, a.length, b.word, b.length]), zero),
                    _ => (test.rank(a.word, kind), test.rank(b.word, kind)),
                };
                test.code.is(a, condition_code(*comparison), b)
            }),
            Scalar::Floating(operation, operands) => {
                self.binary(operands, |test, _, [a, b], is_null| test.floating(*operation, a.word, b.word, is_null))
            }
            Scalar::Within { value, range, .. } => self.within(value, range),
            Scalar::Sign { operands, is_tie_exact } => self.sign(operands, *is_tie_exact),
            Scalar::Fallback { fast, .. } => self.scalar(fast),
            Scalar::Exact(operation, operands) => {
                self.binary(operands, |test, _, [a, b], is_null| test.exactly(*operation, a.word, b.word, is_null))
            }
            Scalar::Connect { operands, decisive } => self.connect(operands, *decisive),
            Scalar::Not(operand) => self.unary(operand, Assembler::not),
            Scalar::ToFloat(operand) => self.unary(operand, Assembler::double_of),
            Scalar::IsNull(operand) => known(self.scalar(operand).is_null),
            Scalar::Case { branches, otherwise } => {
                let otherwise = self.scalar(otherwise);
                branches.iter().rev().fold(otherwise, |otherwise, [when, then]| {
                    let (holds, then) = (self.is_known_as(when, 1), self.scalar(then));
                    let word = self.code.select(holds, then.word, otherwise.word);
                    let is_null = self.code.select(holds, then.is_null, otherwise.is_null);
                    Datum { word, is_null, length: self.code.select(holds, then.length, otherwise.length) }
                })
            }
        }
    }

    fn unary(&mut self, operand: &Scalar, compute: fn(&mut Assembler<'f>, Word) -> Word) -> Datum {
        let operand = self.scalar(operand);
        Datum { word: compute(self.code, operand.word), ..operand }
    }

    /// `compute` is also told whether the result is NULL, which it is if an operand is.
    fn binary(&mut self, operands: &[Scalar; 2], compute: impl Fn(&mut Self, Kind, [Datum; 2], Word) -> Word) -> Datum {
        let (kind, [a, b]) = (common_kind(self.clause, operands), operands.each_ref().map(|each| self.scalar(each)));
        let is_null = self.code.or(a.is_null, b.is_null);
        Datum { word: compute(self, kind, [a, b], is_null), is_null, length: self.code.word(0) }
    }

    fn connect(&mut self, operands: &[Scalar; 2], decisive: i64) -> Datum {
        let [a, b] = operands.each_ref().map(|operand| self.scalar(operand));
        let settles = [a, b].map(|operand| self.equals(operand, decisive));
        let (is_settled, has_null) = (self.code.or(settles[0], settles[1]), self.code.or(a.is_null, b.is_null));
        Datum { word: self.code.xor(is_settled, 1 - decisive), is_null: self.code.select(is_settled, 0, has_null), ..a }
    }

    fn is_known_as(&mut self, scalar: &Scalar, truth: i64) -> Word {
        let datum = self.scalar(scalar);
        self.equals(datum, truth)
    }

    fn equals(&mut self, datum: Datum, truth: i64) -> Word {
        let is_equal = self.code.is(datum.word, IntCC::Equal, truth);
        self.code.select(datum.is_null, 0, is_equal)
    }

    fn exactly(&mut self, operation: Arithmetic, a: Word, b: Word, is_null: Word) -> Word {
        let (result, is_wrong) = self.code.checked(operation, a, b);
        self.bail_out_if(is_wrong, is_null);
        result
    }

    /// Bails out on an infinity, a NaN or an underflow to zero, since only the expression trees know which are errors.
    fn floating(&mut self, operation: Arithmetic, a: Word, b: Word, is_null: Word) -> Word {
        let result = self.code.floating(operation, a, b);
        let [a, b, size] = [a, b, result].map(|bits| self.code.and(bits, i64::MAX));
        let mut is_odd = self.code.is(size, IntCC::SignedGreaterThan, f64::MAX.to_bits() as i64);
        if let Arithmetic::Multiply | Arithmetic::Divide = operation {
            let is_zero = self.code.not(size);
            let is_zero = self.code.select(a, is_zero, 0);
            let has_underflowed = self.code.select(b, is_zero, 0);
            is_odd = self.code.or(is_odd, has_underflowed);
        }
        self.bail_out_if(is_odd, is_null);
        result
    }

    fn within(&mut self, value: &Scalar, range: &RangeInclusive<i128>) -> Datum {
        let datum = self.scalar(value);
        // The code has only 64 bits, and has checked that they suffice.
        if let (Ok(lowest), Ok(highest)) = (i64::try_from(*range.start()), i64::try_from(*range.end()))
            && highest < i64::MAX
        {
            let above_lowest = self.code.subtract(datum.word, lowest);
            let is_outside = self.code.is(above_lowest, IntCC::UnsignedGreaterThan, highest.wrapping_sub(lowest));
            self.bail_out_if(is_outside, datum.is_null);
        }
        datum
    }

    /// Returns a number that has the sign, which is only ever compared with zero.
    fn sign(&mut self, operands: &[Scalar; 3], is_tie_exact: bool) -> Datum {
        let [difference, divisor, share] = operands.each_ref().map(|operand| self.scalar(operand));
        let is_null = self.code.or(difference.is_null, divisor.is_null);
        let [distance, size] = [difference.word, share.word].map(|word| self.code.absolute(word));
        let error = self.code.shift_right(size, i64::from(QUOTIENT_BITS));
        let margin = self.code.larger(distance, i64::from(is_tie_exact));
        let is_unsure = self.code.is(error, IntCC::UnsignedGreaterThanOrEqual, margin);
        // A negative divisor is rare, so the trees get it along with a zero.
        let is_odd = self.code.is(divisor.word, IntCC::SignedLessThanOrEqual, 0);
        let is_wrong = self.code.or(is_unsure, is_odd);
        self.bail_out_if(is_wrong, is_null);
        Datum { is_null, ..difference }
    }

    /// Leaves the attempt to the interpreter if a result is wrong, unless that result is NULL anyway.
    fn bail_out_if(&mut self, is_wrong: Word, is_null: Word) {
        let matters = self.code.select(is_null, 0, is_wrong);
        self.code.leave_if(matters, self.bail_out);
    }

    /// As [`float_rank`](crate::pattern::value::float_rank), for a double.
    fn rank(&mut self, word: Word, kind: Kind) -> Word {
        if kind != Kind::Float {
            return word;
        }
        let (magnitude, sign) = (self.code.and(word, i64::MAX), self.code.shift_right(word, 63));
        let flipped = self.code.xor(magnitude, sign);
        self.code.subtract(flipped, sign)
    }

    /// The tape must have `row`, even if the value is to be NULL because another row `is_missing`.
    fn cell(&mut self, cell: Cell, row: Word, is_missing: Word) -> Datum {
        let address = self.address(row);
        let (word, nulls) = (self.code.read(address, cell.word * WORD), self.code.read(address, cell.null_word * WORD));
        let null_bit = self.code.and(nulls, cell.null_bit as i64);
        let is_null = self.code.is(null_bit, IntCC::NotEqual, 0);
        let datum = Datum { word, is_null: self.code.or(is_null, is_missing), length: self.code.word(0) };
        if let Kind::Int | Kind::Float = cell.kind {
            return datum;
        }
        let second = self.code.read(address, (cell.word + 1) * WORD);
        if cell.kind == Kind::Bytes {
            let length = self.code.and(word, i64::from(u32::MAX));
            let is_short = self.code.is(length, IntCC::UnsignedLessThanOrEqual, SHORT_TEXT as i64);
            let in_row = self.code.add(address, (cell.word * WORD + size_of::<u32>()) as i64);
            let in_heap = self.code.add(self.invariants.heap_origin, second);
            return Datum { word: self.code.select(is_short, in_row, in_heap), length, ..datum };
        }
        let sign = self.code.shift_right(word, 63);
        let is_too_long = self.code.is(second, IntCC::NotEqual, sign);
        self.bail_out_if(is_too_long, datum.is_null);
        datum
    }

    fn neighbour(&mut self, cell: Cell, row: Word, offset: i64, is_missing: Word) -> Datum {
        let row = self.code.add(row, offset);
        let index = self.code.subtract(row, self.invariants.first);
        let is_outside = self.code.is(index, IntCC::UnsignedGreaterThanOrEqual, self.invariants.held);
        let (row, is_missing) = (self.code.select(is_outside, self.row, row), self.code.or(is_outside, is_missing));
        self.cell(cell, row, is_missing)
    }

    fn access(&mut self, index: usize) -> Option<Datum> {
        let (clause, registers) = (self.clause, self.registers[self.plan.kept[index].clone()?].to_vec());
        let (first, last, zero) = (*registers.first()?, *registers.last()?, self.code.word(0));
        let fold = match &clause.accessors[index] {
            Accessor::Aggregate(aggregate) => &aggregate.fold,
            Accessor::Row(Navigation { field: Field::Classifier, .. }) => return None,
            Accessor::Row(Navigation { from, offset, field: Field::Column(column), .. }) => {
                let number = if *from == Edge::First { first } else { last };
                let (row, is_missing) = (self.code.add(number, -1), self.code.not(number));
                return Some(self.neighbour(clause.layout.cell(*column), row, *offset, is_missing));
            }
        };
        let (count, gathered, is_null) = (first, last, self.code.not(first));
        let word = match fold {
            Fold::Count => return Some(Datum { word: count, is_null: zero, length: zero }),
            Fold::Average => {
                let count = self.code.double_of(count);
                self.code.floating(Arithmetic::Divide, gathered, count)
            }
            _ => gathered,
        };
        Some(Datum { word, is_null, length: zero })
    }
}

fn condition_code(comparison: Comparison) -> IntCC {
    match comparison {
        Comparison::Is(Ordering::Less) => IntCC::SignedLessThan,
        Comparison::Is(Ordering::Equal) => IntCC::Equal,
        Comparison::Is(Ordering::Greater) => IntCC::SignedGreaterThan,
        Comparison::IsNot(order) => condition_code(Comparison::Is(order)).complement(),
    }
}
