//! The operations of compiled conditions. A slot holds an integer, the digits of a decimal, or the bits of a double.

use std::cmp::Ordering;

use crate::pattern::reading::{Edge, Reading, VariableSet};
use crate::pattern::scalar::Comparison;
use crate::pattern::tape::{Cell, Tape};
use crate::pattern::value::{Kind, float_rank};

/// Any byte is a slot, so that reading one needs no check.
pub(super) type Slot = u8;
pub(super) type Slots = [u64; 1 << Slot::BITS];

/// It reads the slots `a` and `b`, and sets the slot `to`.
#[derive(Debug)]
pub(super) struct Op {
    pub action: Action,
    pub to: Slot,
    pub a: Slot,
    pub b: Slot,
    /// For a term: a result of 0 rejects the row.
    pub is_required: bool,
}

#[derive(Debug)]
#[repr(u8)]
pub(super) enum Action {
    Copy,
    /// `b` has the high word of the decimal `a`.
    Narrow,
    ToDouble,
    Add,
    Subtract,
    Multiply,
    Divide,
    AddDoubles,
    SubtractDoubles,
    MultiplyDoubles,
    DivideDoubles,
    Compare(Orders),
    CompareDoubles(Orders),
    And,
    Or,
    /// Copies `a` if `b` is true.
    CopyIf,
    /// A cell of another row.
    Read(Box<Place>),
    CompareTexts(Orders, Box<[Place; 2]>),
}

/// As in a [`Navigation`](crate::pattern::Navigation).
#[derive(Debug)]
pub(super) struct Place {
    pub rows: VariableSet,
    pub from: Edge,
    pub skip: u64,
    pub offset: i64,
    pub cell: Cell,
}

/// Bit 0, 1 or 2 is set if a comparison holds for less, equal or greater.
#[derive(Clone, Copy, Debug)]
pub(super) struct Orders(u8);

pub(super) enum Stop {
    Rejection,
    /// A NULL, an overflow, or a decimal with too many digits.
    Doubt,
}

impl Orders {
    pub fn of(comparison: Comparison) -> Self {
        let bit = |order: Ordering| u8::from(comparison.holds(order)) << (order as i8 + 1);
        Self(bit(Ordering::Less) | bit(Ordering::Equal) | bit(Ordering::Greater))
    }

    #[inline]
    fn truth(self, order: Ordering) -> u64 {
        u64::from(self.0 >> (order as i8 + 1) & 1)
    }
}

impl Place {
    fn row<'a>(&self, tape: &'a Tape, reading: Reading<'_>) -> Option<&'a [u64]> {
        let Self { rows, from, skip, offset, cell } = self;
        Some(tape.words(tape.neighbour(reading.find(rows, *from, *skip)?, *offset)?)).filter(|row| !cell.is_null(row))
    }

    #[inline(never)]
    fn word(&self, tape: &Tape, reading: Reading<'_>) -> Option<u64> {
        let (row, cell) = (self.row(tape, reading)?, self.cell);
        (cell.kind != Kind::Wide || i64::try_from(cell.wide(row)).is_ok()).then(|| row[cell.word])
    }

    #[inline(never)]
    fn text<'a>(&self, tape: &'a Tape, reading: Reading<'_>) -> Option<&'a [u8]> {
        self.row(tape, reading).map(|row| tape.heap_slice(row, self.cell.word))
    }
}

#[inline(always)]
pub(super) fn run<'a>(
    ops: &[Op],
    slots: &mut Slots,
    tape: &Tape,
    reading: impl Fn() -> Reading<'a>,
) -> Result<(), Stop> {
    for op in ops {
        let (a, b) = (slots[usize::from(op.a)], slots[usize::from(op.b)]);
        let exact =
            |apply: fn(i64, i64) -> Option<i64>| apply(a as i64, b as i64).map(|int| int as u64).ok_or(Stop::Doubt);
        let (x, y) = (f64::from_bits(a), f64::from_bits(b));
        let result = match &op.action {
            Action::Copy => a,
            Action::Narrow => exact(|low, high| (low >> 63 == high).then_some(low))?,
            Action::ToDouble => (a as i64 as f64).to_bits(),
            Action::Add => exact(i64::checked_add)?,
            Action::Subtract => exact(i64::checked_sub)?,
            Action::Multiply => exact(i64::checked_mul)?,
            Action::Divide => exact(i64::checked_div)?,
            Action::AddDoubles => (x + y).to_bits(),
            Action::SubtractDoubles => (x - y).to_bits(),
            Action::MultiplyDoubles => (x * y).to_bits(),
            Action::DivideDoubles => (x / y).to_bits(),
            Action::Compare(orders) => orders.truth((a as i64).cmp(&(b as i64))),
            Action::CompareDoubles(orders) => orders.truth(float_rank(a).cmp(&float_rank(b))),
            Action::And => a & b,
            Action::Or => a | b,
            Action::CopyIf => std::hint::select_unpredictable(b != 0, a, slots[usize::from(op.to)]),
            Action::Read(place) => place.word(tape, reading()).ok_or(Stop::Doubt)?,
            Action::CompareTexts(orders, places) => {
                let texts = places[0].text(tape, reading()).zip(places[1].text(tape, reading()));
                orders.truth(texts.map(|(a, b)| a.cmp(b)).ok_or(Stop::Doubt)?)
            }
        };
        slots[usize::from(op.to)] = result;
        if op.is_required && result == 0 {
            return Err(Stop::Rejection);
        }
    }
    Ok(())
}
