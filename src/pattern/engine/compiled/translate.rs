//! Translates conditions into [`Code`].

use super::Code;
use super::op::{Action, Op, Orders, Place, Slot};
use crate::pattern::aggregate::{Aggregate, Fold};
use crate::pattern::clause::{Clause, Recall};
use crate::pattern::reading::{Edge, Field, Navigation, VariableSet};
use crate::pattern::scalar::{Arithmetic, Comparison, Scalar};
use crate::pattern::syntax::Variable;
use crate::pattern::tape::{Cell, FLAGS};
use crate::pattern::value::{Kind, Value};

/// The slots from here on hold values for one row only. Those below keep theirs.
const FIRST_TEMPORARY: usize = 128;

/// With whether it has a double.
type Typed = (Slot, bool);

/// The slots of a recall that is kept up to date.
#[derive(Clone, Copy)]
struct Register {
    value: Typed,
    count: Option<Slot>,
}

/// Its methods give `None` for what has no compiled form.
pub(super) struct Translator<'a> {
    clause: &'a Clause,
    pub start: Vec<u64>,
    /// By recall.
    registers: Vec<Option<Register>>,
    code: Code,
    temporaries: usize,
}

impl<'a> Translator<'a> {
    pub fn new(clause: &'a Clause) -> Self {
        let mut translator =
            Self { clause, start: Vec::new(), registers: Vec::new(), code: Code::default(), temporaries: 0 };
        for recall in clause.recalls.iter().take(u32::BITS as usize) {
            let register = translator.register(recall);
            translator.registers.push(register);
        }
        translator
    }

    fn register(&mut self, recall: &Recall) -> Option<Register> {
        let (_, is_double) = self.argument(recall)?;
        // Any double is at most the first of these in the order of `float_rank`, and at least the second.
        let [highest, lowest] =
            if is_double { [i64::MAX as u64, u64::MAX] } else { [i64::MAX as u64, i64::MIN as u64] };
        let nothing = if is_double { (-0.0_f64).to_bits() } else { 0 };
        let (start, is_double, counts) = match recall {
            Recall::Row(_) => (0, is_double, false),
            Recall::Aggregate(aggregate) => match aggregate.fold {
                Fold::Count => (0, false, false),
                Fold::Sum => (nothing, is_double, false),
                Fold::Average | Fold::DecimalAverage(_) => (nothing, is_double, true),
                Fold::Min => (highest, is_double, false),
                Fold::Max => (lowest, is_double, false),
                _ => return None,
            },
        };
        Some(Register { value: (self.keep(start)?, is_double), count: if counts { Some(self.keep(0)?) } else { None } })
    }

    /// `None` if the slots run out before the recalls are up to date.
    pub fn code(&mut self, variable: Variable) -> Option<Code> {
        let (clause, condition) = (self.clause, &self.clause.conditions[usize::from(variable)]);
        (self.code, self.temporaries) = (Code { flag: condition.flag, ..Code::default() }, 0);
        for (index, recall) in clause.recalls.iter().enumerate() {
            let rows = match recall {
                Recall::Row(Navigation { rows, .. }) | Recall::Aggregate(Aggregate { rows, .. }) => rows,
            };
            if let Some(&Some(register)) = self.registers.get(index).filter(|_| rows.contains(variable)) {
                self.code.fills |= 1 << index;
                self.update(recall, register)?;
            }
        }
        self.code.updates = self.code.ops.len();
        for term in &condition.by_row {
            let (before, needs) = (self.code.ops.len(), self.code.needs);
            if self.require(term).is_none() {
                self.code.ops.truncate(before);
                (self.code.needs, self.code.is_partial) = (needs, true);
            }
        }
        Some(std::mem::take(&mut self.code))
    }

    /// What a row gives to a recall that can be kept up to date.
    fn argument(&mut self, recall: &Recall) -> Option<Typed> {
        match *recall {
            Recall::Row(Navigation { from: Edge::Last, skip: 0, offset, field: Field::Column(column), .. }) => {
                self.cell(self.clause.layout.cell(column), offset)
            }
            Recall::Aggregate(Aggregate { ref arguments, filter: None, .. }) => match &arguments[..] {
                [] => Some((self.keep(0)?, false)),
                [only] => self.scalar(only),
                _ => None,
            },
            _ => None,
        }
    }

    fn update(&mut self, recall: &Recall, Register { value: (slot, _), count }: Register) -> Option<()> {
        let (argument, is_double) = self.argument(recall)?;
        let (action, a, b) = match recall {
            Recall::Row(_) => (Action::Copy, argument, argument),
            Recall::Aggregate(Aggregate { fold: Fold::Count, .. }) => (Action::Add, slot, self.keep(1)?),
            Recall::Aggregate(Aggregate { fold: fold @ (Fold::Min | Fold::Max), .. }) => {
                let better = if let Fold::Min = fold { Comparison::Less } else { Comparison::Greater };
                (Action::CopyIf, argument, self.compare(better, (argument, is_double), (slot, is_double))?.0)
            }
            Recall::Aggregate(_) => (if is_double { Action::AddDoubles } else { Action::Add }, slot, argument),
        };
        self.emit_to(slot, action, a, b);
        if let Some(count) = count {
            let one = self.keep(1)?;
            self.emit_to(count, Action::Add, count, one);
        }
        self.code.saves.extend([slot].into_iter().chain(count));
        Some(())
    }

    fn require(&mut self, term: &Scalar) -> Option<()> {
        let (before, (slot, _)) = (self.code.ops.len(), self.scalar(term)?);
        if self.code.ops[before..].last().is_none_or(|last| last.to != slot) {
            self.emit(Action::Copy, slot, slot)?;
        }
        self.code.ops.last_mut().map(|last| last.is_required = true)
    }

    /// A slot that has this word at the start of each attempt.
    fn keep(&mut self, word: u64) -> Option<Slot> {
        let slot = Some(self.start.len()).filter(|&slot| slot < FIRST_TEMPORARY)?;
        self.start.push(word);
        Some(slot as Slot)
    }

    fn temporary(&mut self) -> Option<Slot> {
        self.temporaries += 1;
        (FIRST_TEMPORARY + self.temporaries - 1).try_into().ok()
    }

    fn emit_to(&mut self, to: Slot, action: Action, a: Slot, b: Slot) {
        self.code.ops.push(Op { action, to, a, b, is_required: false });
    }

    fn emit(&mut self, action: Action, a: Slot, b: Slot) -> Option<Slot> {
        self.temporary().inspect(|&to| self.emit_to(to, action, a, b))
    }

    fn load(&mut self, word: usize) -> Option<Slot> {
        let known = self.code.loads.iter().find(|(known, _)| *known == word).map(|(_, slot)| *slot);
        known.or_else(|| self.temporary().inspect(|&slot| self.code.loads.push((word, slot))))
    }

    fn cell(&mut self, cell: Cell, offset: i64) -> Option<Typed> {
        if offset != 0 || cell.null_word != FLAGS || cell.kind == Kind::Bytes {
            return self.read(self.place(&Scalar::Cell { cell, offset })?);
        }
        self.code.null_flags |= cell.null_bit;
        let (low, high) = (self.load(cell.word)?, (cell.kind == Kind::Wide).then(|| self.load(cell.word + 1)));
        Some((high.map_or(Some(low), |high| self.emit(Action::Narrow, low, high?))?, cell.kind == Kind::Float))
    }

    fn place(&self, scalar: &Scalar) -> Option<Place> {
        match *scalar {
            Scalar::Cell { cell, offset } => {
                Some(Place { rows: VariableSet::All, from: Edge::Last, skip: 0, offset, cell })
            }
            Scalar::Recall(index) => match &self.clause.recalls[index] {
                &Recall::Row(Navigation { ref rows, from, skip, offset, field: Field::Column(column) }) => {
                    Some(Place { rows: rows.clone(), from, skip, offset, cell: self.clause.layout.cell(column) })
                }
                _ => None,
            },
            _ => None,
        }
    }

    fn read(&mut self, place: Place) -> Option<Typed> {
        let kind = Some(place.cell.kind).filter(|&kind| kind != Kind::Bytes)?;
        Some((self.emit(Action::Read(Box::new(place)), 0, 0)?, kind == Kind::Float))
    }

    fn compare(&mut self, comparison: Comparison, (a, is_double): Typed, (b, _): Typed) -> Option<Typed> {
        let action = if is_double { Action::CompareDoubles } else { Action::Compare };
        Some((self.emit(action(Orders::of(comparison)), a, b)?, false))
    }

    fn scalar(&mut self, scalar: &Scalar) -> Option<Typed> {
        let mut binary = |[a, b]: &[Scalar; 2], for_integers, for_doubles| {
            let ((a, is_double), (b, _)) = (self.scalar(a)?, self.scalar(b)?);
            Some((self.emit(if is_double { for_doubles } else { for_integers }, a, b)?, is_double))
        };
        match scalar {
            Scalar::Arithmetic(operation, pair) | Scalar::Exact(operation, pair) => match operation {
                Arithmetic::Add => binary(pair, Action::Add, Action::AddDoubles),
                Arithmetic::Subtract => binary(pair, Action::Subtract, Action::SubtractDoubles),
                Arithmetic::Multiply => binary(pair, Action::Multiply, Action::MultiplyDoubles),
                Arithmetic::Divide => binary(pair, Action::Divide, Action::DivideDoubles),
            },
            Scalar::And(pair) => binary(pair, Action::And, Action::And),
            Scalar::Or(pair) => binary(pair, Action::Or, Action::Or),
            Scalar::Constant(Value::Int(int)) => Some((self.keep(*int as u64)?, false)),
            Scalar::Constant(Value::Wide(wide)) => Some((self.keep(i64::try_from(*wide).ok()? as u64)?, false)),
            Scalar::Constant(Value::Float(float)) => Some((self.keep(float.to_bits())?, true)),
            Scalar::Cell { cell, offset } => self.cell(*cell, *offset),
            Scalar::Recall(index) => match self.registers.get(*index) {
                Some(&Some(register)) => self.recall(*index, register),
                _ => self.read(self.place(scalar)?),
            },
            Scalar::Compare(comparison, pair) => match self.place(&pair[0]).zip(self.place(&pair[1])) {
                Some((a, b)) if a.cell.kind == Kind::Bytes => {
                    Some((self.emit(Action::CompareTexts(Orders::of(*comparison), Box::new([a, b])), 0, 0)?, false))
                }
                _ => {
                    self.scalar(&pair[0]).zip(self.scalar(&pair[1])).and_then(|(a, b)| self.compare(*comparison, a, b))
                }
            },
            Scalar::Not(operand) => self
                .scalar(operand)
                .zip(self.keep(0))
                .and_then(|(truth, no)| self.compare(Comparison::Equal, truth, (no, false))),
            // The code stops at a NULL.
            Scalar::IsNull(operand) => self.scalar(operand).and_then(|_| Some((self.keep(0)?, false))),
            Scalar::ToFloat(operand) => {
                self.scalar(operand).and_then(|(int, _)| Some((self.emit(Action::ToDouble, int, int)?, true)))
            }
            Scalar::IntToWide(operand) => self.scalar(operand),
            Scalar::Case { branches, otherwise } => {
                let (otherwise, is_double) = self.scalar(otherwise)?;
                let result = self.emit(Action::Copy, otherwise, otherwise)?;
                for [when, then] in branches.iter().rev() {
                    let ((when, _), (then, _)) = (self.scalar(when)?, self.scalar(then)?);
                    self.emit_to(result, Action::CopyIf, then, when);
                }
                Some((result, is_double))
            }
            _ => None,
        }
    }

    fn recall(&mut self, index: usize, Register { value: (slot, is_double), count }: Register) -> Option<Typed> {
        self.code.needs |= 1 << index;
        let result = match (&self.clause.recalls[index], count) {
            (&Recall::Aggregate(Aggregate { fold: Fold::DecimalAverage(factor), .. }), Some(count)) => {
                let scaled = self.keep(factor as u64).and_then(|factor| self.emit(Action::Multiply, slot, factor))?;
                self.emit(Action::Divide, scaled, count)?
            }
            (_, Some(count)) => self
                .emit(Action::ToDouble, count, count)
                .and_then(|count| self.emit(Action::DivideDoubles, slot, count))?,
            (_, None) => slot,
        };
        Some((result, is_double))
    }
}
