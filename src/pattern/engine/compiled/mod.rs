//! The backtracker's quick way to test the terms that read the match so far.
//!
//! Each variable has straight-line code over 64-bit slots. Aggregates and captured values stay in slots from row to
//! row, instead of being worked out for each test. The code knows neither NULL nor errors. Where it meets one it gives
//! no verdict, and the test is left to the exact [`Scalar`](crate::pattern::Scalar)s.

mod op;
mod translate;

use crate::pattern::clause::{Clause, Condition};
use crate::pattern::reading::Reading;
use crate::pattern::syntax::Variable;
use crate::pattern::tape::{FLAGS, Tape};
use op::{Op, Slot, Slots, Stop};
use translate::Translator;

#[derive(Debug)]
pub(super) struct Compiled {
    /// By variable.
    code: Vec<Code>,
    /// What the slots hold before the first row: constants, and aggregates of nothing.
    start: Vec<u64>,
}

/// What is done for a row that is given one variable's label.
#[derive(Debug, Default)]
pub(super) struct Code {
    /// The flag of the terms that were evaluated by column.
    pub flag: u64,
    /// The words of the row that go into slots, and the flags that say if one of those is NULL.
    loads: Vec<(usize, Slot)>,
    null_flags: u64,
    /// The slots that it changes for good.
    saves: Vec<Slot>,
    /// The first so many bring the recalls up to date. The rest are the terms.
    ops: Vec<Op>,
    updates: usize,
    /// Bits of recalls: those that it updates, and those that its terms need a value of.
    fills: u32,
    needs: u32,
    /// Whether the condition has further terms, which could not be compiled.
    is_partial: bool,
}

/// The slots of one attempt.
pub(super) struct Memory {
    slots: Box<Slots>,
    /// What they held before each change, so that a search can go back.
    trail: Vec<(Slot, u64)>,
    /// Bits of recalls: those that have had a row, and those that have missed one and so are of no more use.
    filled: u32,
    spoilt: u32,
}

/// A point that a [`Memory`] can go back to.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    trail: usize,
    filled: u32,
    spoilt: u32,
}

impl Compiled {
    pub fn new(clause: &Clause) -> Self {
        let mut translator = Translator::new(clause);
        let code: Option<_> =
            (0..clause.conditions.len()).map(|variable| translator.code(variable as Variable)).collect();
        let exact_only = |condition: &Condition| Code {
            flag: condition.flag,
            is_partial: !condition.by_row.is_empty(),
            ..Code::default()
        };
        Self {
            code: code.unwrap_or_else(|| clause.conditions.iter().map(exact_only).collect()),
            start: translator.start,
        }
    }

    #[inline]
    pub fn of(&self, variable: Variable) -> &Code {
        &self.code[usize::from(variable)]
    }
}

impl Code {
    /// Takes in the last row of the reading, which has the words `row`, and says whether it meets the terms, if that
    /// is certain.
    #[inline(always)]
    pub fn take<'a>(
        &self,
        tape: &Tape,
        row: &[u64],
        reading: impl Fn() -> Reading<'a>,
        memory: &mut Memory,
    ) -> Option<bool> {
        if self.ops.is_empty() {
            return (!self.is_partial).then_some(true);
        }
        let slots = &mut *memory.slots;
        self.loads.iter().for_each(|&(word, slot)| slots[usize::from(slot)] = row[word]);
        self.saves.iter().for_each(|&slot| memory.trail.push((slot, slots[usize::from(slot)])));
        memory.filled |= self.fills;
        let can_test = memory.filled & !memory.spoilt & self.needs == self.needs;
        let ops = if can_test { &self.ops[..] } else { &self.ops[..self.updates] };
        match if row[FLAGS] & self.null_flags == 0 { op::run(ops, slots, tape, reading) } else { Err(Stop::Doubt) } {
            Ok(()) => (can_test && !self.is_partial).then_some(true),
            Err(Stop::Rejection) => Some(false),
            Err(Stop::Doubt) => {
                memory.spoilt |= self.fills;
                None
            }
        }
    }
}

impl Default for Memory {
    fn default() -> Self {
        Self { slots: Box::new([0; _]), trail: Vec::new(), filled: 0, spoilt: 0 }
    }
}

impl Memory {
    #[inline]
    pub fn reset(&mut self, compiled: &Compiled) {
        self.slots[..compiled.start.len()].copy_from_slice(&compiled.start);
        self.trail.clear();
        (self.filled, self.spoilt) = (0, 0);
    }

    #[inline]
    pub fn mark(&self) -> Mark {
        Mark { trail: self.trail.len(), filled: self.filled, spoilt: self.spoilt }
    }

    #[inline]
    pub fn go_back(&mut self, mark: Mark) {
        while self.trail.len() > mark.trail
            && let Some((slot, old)) = self.trail.pop()
        {
            self.slots[usize::from(slot)] = old;
        }
        (self.filled, self.spoilt) = (mark.filled, mark.spoilt);
    }
}
