//! Code for a program: a block for each instruction, and a stack of the choices not yet tried.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::offset_of;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, InstBuilder, Value as Word};
use cranelift_frontend::{FunctionBuilder, Variable};

use super::abi::{BACKTRACK, BAIL_OUT, EXHAUSTED, Frame, STACK_FULL, State, count_accepted};
use super::assembler::{Assembler, WORD};
use super::expression::{Invariants, RowTest};
use super::registers::Registers;
use crate::pattern::clause::{Accessor, Clause};
use crate::pattern::mapping::Run;
use crate::pattern::program::{Instruction, Label, Pc};
use crate::pattern::scalar::Scalar;
use crate::pattern::tape::{FLAGS, UNEVALUATED};

/// Writes the code of one program.
struct Emitter<'a, 'f> {
    code: Assembler<'f>,
    clause: &'a Clause,
    plan: &'a Registers,
    counts_accepted: bool,
    frame: Word,
    state: Word,
    invariants: Invariants,
    attempt: Variables,
    blocks: Blocks,
}

/// The counters and the registers of the attempt, as Cranelift's variables.
struct Variables {
    row: Variable,
    tested: Variable,
    fuel: Variable,
    run_count: Variable,
    choices_used: Variable,
    registers: Vec<Variable>,
}

/// The blocks that the code so far refers to.
#[derive(Default)]
struct Blocks {
    /// By instruction, or [`BACKTRACK`]. Those in `unwritten` have no code yet.
    at: BTreeMap<Pc, Block>,
    unwritten: Vec<Pc>,
    /// By what the function returns.
    stops: BTreeMap<Pc, Block>,
    /// Where a call can start, and where a choice can lead.
    entries: BTreeSet<Pc>,
    choices: Vec<Pc>,
}

/// About how much code a clause needs.
pub(super) fn size(clause: &Clause) -> usize {
    let nodes = |scalars: &[Scalar]| Scalar::nodes(scalars).count();
    let of_accessor = |accessor: &Accessor| match accessor {
        Accessor::Row(_) => 1,
        Accessor::Aggregate(aggregate) => 2 + nodes(&aggregate.arguments) + nodes(aggregate.filter.as_slice()),
    };
    let each = 16 + clause.accessors.iter().map(of_accessor).sum::<usize>();
    let terms = Vec::from_iter(clause.conditions.iter().map(|condition| nodes(&condition.by_row)));
    let of_instruction = |instruction: &Instruction| match instruction {
        Instruction::Take(label) => each + terms[usize::from(label.variable)],
        _ => each,
    };
    clause.program.instructions.iter().map(of_instruction).sum()
}

/// Writes the function of a [`Code`](super::Code).
pub(super) fn emit<'f>(builder: FunctionBuilder<'f>, clause: &Clause, counts_accepted: bool) -> FunctionBuilder<'f> {
    let (mut code, plan) = (Assembler { builder }, &Registers::plan(clause));
    let (start, dispatch) = (code.block(), code.block());
    code.builder.append_block_params_for_function_params(start);
    code.enter(start);
    let (frame, pc) = (code.builder.block_params(start)[0], code.builder.block_params(start)[1]);
    let state = code.read(frame, offset_of!(Frame, state));
    let invariants = Invariants {
        origin: code.read(frame, offset_of!(Frame, tape.origin)),
        heap_origin: code.read(frame, offset_of!(Frame, tape.heap_origin)),
        first: code.read(frame, offset_of!(Frame, tape.first)),
        held: code.read(frame, offset_of!(Frame, tape.held)),
        match_number: code.read(state, offset_of!(State, match_number)),
    };
    let [row, tested, fuel, run_count, choices_used] = [(); 5].map(|()| code.variable());
    let registers = (0..plan.count).map(|_| code.variable()).collect();
    let attempt = Variables { row, tested, fuel, run_count, choices_used, registers };
    let blocks = Blocks { entries: [0, BACKTRACK].into(), ..Blocks::default() };
    let mut emitter = Emitter { code, clause, plan, counts_accepted, frame, state, invariants, attempt, blocks };
    for (variable, address, offset) in emitter.homes() {
        let value = emitter.code.load(address, offset);
        emitter.code.set(variable, value);
    }
    emitter.code.jump(dispatch);
    emitter.instructions();
    emitter.backtrack();
    emitter.code.enter(dispatch);
    emitter.switch(pc, &Vec::from_iter(emitter.blocks.entries.iter().copied()));
    emitter.stop();
    emitter.code.builder.seal_all_blocks();
    emitter.code.builder
}

impl Emitter<'_, '_> {
    /// Where each variable is kept between calls.
    fn homes(&self) -> Vec<(Variable, Word, usize)> {
        let Variables { row, tested, fuel, run_count, choices_used, ref registers } = self.attempt;
        let registers = registers.iter().zip((offset_of!(State, registers)..).step_by(WORD));
        let counters = [
            (row, self.state, offset_of!(State, row)),
            (tested, self.state, offset_of!(State, tested)),
            (fuel, self.state, offset_of!(State, fuel)),
            (choices_used, self.state, offset_of!(State, choices_used)),
            (run_count, self.frame, offset_of!(Frame, run_count)),
        ];
        registers.map(|(&register, offset)| (register, self.state, offset)).chain(counters).collect()
    }

    fn block(&mut self, pc: Pc) -> Block {
        *self.blocks.at.entry(pc).or_insert_with(|| {
            self.blocks.unwritten.extend((pc != BACKTRACK).then_some(pc));
            self.code.block()
        })
    }

    fn jump(&mut self, pc: Pc) {
        let block = self.block(pc);
        self.code.jump(block);
    }

    fn switch(&mut self, pc: Word, targets: &[Pc]) {
        let blocks = Vec::from_iter(targets.iter().map(|&target| (target, self.block(target))));
        self.code.switch(pc, &blocks);
    }

    fn stop_with(&mut self, result: Pc) -> Block {
        *self.blocks.stops.entry(result).or_insert_with(|| self.code.cold_block())
    }

    /// Leaves the rest of an instruction to the interpreter, which calls again if that holds.
    fn hand_over(&mut self, pc: Pc) {
        let stop = self.stop_with(pc);
        self.code.jump(stop);
        if self.clause.program.at(pc) != Instruction::Accept {
            self.blocks.entries.insert(pc + 1);
            self.block(pc + 1);
        }
    }

    /// Every loop in the code has this check, so that the code cannot run for long. The next call goes on from `pc`.
    fn stop_if_out_of_fuel(&mut self, pc: Pc) {
        let (stop, is_spent) = (self.stop_with(pc), self.code.is(self.attempt.fuel, IntCC::SignedLessThan, 0));
        self.code.leave_if(is_spent, stop);
    }

    fn instructions(&mut self) {
        self.block(0);
        while let Some(pc) = self.blocks.unwritten.pop() {
            self.code.enter(self.blocks.at[&pc]);
            if self.clause.program.successors(pc).any(|next| next <= pc) {
                self.stop_if_out_of_fuel(pc);
                self.blocks.entries.insert(pc);
            }
            match self.clause.program.at(pc) {
                Instruction::Take(label) => self.take(pc, label, None),
                Instruction::Split(first, second) => match self.clause.program.at(first) {
                    Instruction::Take(label) => self.take(first, label, Some((pc, second))),
                    _ => {
                        self.push_choice(second);
                        self.jump(first);
                    }
                },
                Instruction::Jump(target) => self.jump(target),
                Instruction::Assert(_) | Instruction::Accept => self.hand_over(pc),
            }
        }
    }

    /// If a `split` leads here, its other branch is remembered only once the row has passed. Most are never needed.
    fn take(&mut self, pc: Pc, label: Label, split: Option<(Pc, Pc)>) {
        let (clause, plan, other) = (self.clause, self.plan, split.map(|(_, other)| other));
        let condition = &clause.conditions[usize::from(label.variable)];
        let (rejected, bail_out, no_row) =
            (self.block(other.unwrap_or(BACKTRACK)), self.stop_with(BAIL_OUT), self.code.cold_block());
        let (code, invariants) = (&mut self.code, self.invariants);
        let (row, ready) = (code.word(self.attempt.row), code.read(self.frame, offset_of!(Frame, ready)));
        let is_ready = code.is(row, IntCC::UnsignedLessThan, ready);
        code.leave_unless(is_ready, no_row);
        let registers = self.attempt.registers.iter().map(|&register| code.word(register)).collect();
        let mut test = RowTest { code, clause, plan, invariants, bail_out, row, registers };
        let address = test.address(row);
        if clause.within.is_some() {
            let time = test.code.read(address, clause.layout.time_word * WORD);
            let latest = test.code.read(self.state, offset_of!(State, latest));
            let is_late = test.code.is(time, IntCC::SignedGreaterThan, latest);
            test.code.leave_if(is_late, no_row);
        }
        let next = test.code.add(row, 1);
        let tested = test.code.larger(self.attempt.tested, next);
        test.code.set(self.attempt.tested, tested);
        test.code.increase(self.attempt.fuel, -1);

        let flags = test.code.read(address, FLAGS * WORD);
        if condition.flag != 0 {
            let flag = test.code.and(flags, condition.flag as i64);
            test.code.leave_unless(flag, rejected);
        }
        if !condition.by_column.is_empty() {
            let unevaluated = test.code.and(flags, UNEVALUATED as i64);
            test.code.leave_if(unevaluated, bail_out);
        }
        test.record_row(label.variable);
        for term in condition.by_row.iter().filter(|term| plan.can_compute(term)) {
            let truth = test.scalar(term);
            test.code.leave_unless(truth.word, rejected);
            test.code.leave_if(truth.is_null, rejected);
        }

        let updated = test.registers;
        if let Some(other) = other {
            self.push_choice(other);
        }
        self.attempt.registers.iter().zip(updated).for_each(|(&register, value)| self.code.set(register, value));
        if condition.by_row.iter().all(|term| plan.can_compute(term)) {
            // Only the instruction itself leads to the end of a loop over one variable, so its run goes on.
            self.accept_row(label, split.is_some_and(|(split, _)| split == pc + 1));
            self.jump(pc + 1);
        } else {
            self.hand_over(pc);
        }
        self.code.enter(no_row);
        if let Some(other) = other {
            self.push_choice(other);
        }
        let stop = self.stop_with(pc);
        self.code.jump(stop);
    }

    fn accept_row(&mut self, label: Label, continues_run: bool) {
        let code = &mut self.code;
        if self.counts_accepted {
            let (search, variable) = (code.read(self.frame, offset_of!(Frame, search)), i64::from(label.variable));
            let arguments = [search, code.word(variable), code.word(self.attempt.row)];
            code.call(count_accepted as _, &arguments);
        }
        if !continues_run {
            // A run is written in any case, and counted if its label differs from the last one's.
            let (runs, run_count) = (code.read(self.frame, offset_of!(Frame, runs)), code.word(self.attempt.run_count));
            let offset = code.multiply(run_count, size_of::<Run>() as i64);
            let new = code.add(runs, offset);
            let before = code.subtract(new, size_of::<Run>() as i64);
            let last = code.select(run_count, before, new);
            let (bits, mask) = (label_bits(label.variable, label.excluded.into()), label_bits(!0, !0));
            let last_word = code.load(last, offset_of!(Run, label));
            let last_label = code.and(last_word, mask);
            let differs = code.is(last_label, IntCC::NotEqual, bits);
            let is_new = code.select(run_count, differs, 1);
            code.store(new, offset_of!(Run, label), bits);
            code.store(new, offset_of!(Run, start), self.attempt.row);
            code.increase(self.attempt.run_count, is_new);
        }
        code.increase(self.attempt.row, 1);
    }

    /// What a choice saves after the instruction to go on at, each with its offset.
    fn saved(&self) -> Vec<(usize, Variable)> {
        let Variables { row, run_count, ref registers, .. } = self.attempt;
        (WORD..).step_by(WORD).zip([row, run_count].into_iter().chain(registers.clone())).collect()
    }

    fn choice_bytes(&self) -> i64 {
        (WORD * (1 + self.saved().len())) as i64
    }

    fn top_of_choices(&mut self) -> Word {
        let choices = self.code.read(self.frame, offset_of!(Frame, choices));
        self.code.add(choices, self.attempt.choices_used)
    }

    /// Pushes a choice that goes on at `pc`.
    fn push_choice(&mut self, pc: Pc) {
        if !self.blocks.choices.contains(&pc) {
            self.blocks.choices.push(pc);
            self.block(pc);
        }
        let (full, room) = (self.stop_with(STACK_FULL), self.code.read(self.frame, offset_of!(Frame, choices_room)));
        let used = self.code.add(self.attempt.choices_used, self.choice_bytes());
        let (overflows, top) = (self.code.is(used, IntCC::UnsignedGreaterThan, room), self.top_of_choices());
        self.code.leave_if(overflows, full);
        self.code.store(top, 0, i64::from(pc));
        self.saved().into_iter().for_each(|(offset, variable)| self.code.store(top, offset, variable));
        self.code.set(self.attempt.choices_used, used);
    }

    /// Writes the block that pops a choice and goes on from it.
    fn backtrack(&mut self) {
        let (back, exhausted) = (self.block(BACKTRACK), self.stop_with(EXHAUSTED));
        self.code.enter(back);
        if self.blocks.choices.is_empty() {
            return self.code.jump(exhausted);
        }
        let used = self.code.word(self.attempt.choices_used);
        self.code.leave_unless(used, exhausted);
        self.stop_if_out_of_fuel(BACKTRACK);
        self.code.increase(self.attempt.fuel, -1);
        self.code.increase(self.attempt.choices_used, -self.choice_bytes());
        let top = self.top_of_choices();
        for (offset, variable) in self.saved() {
            let value = self.code.load(top, offset);
            self.code.set(variable, value);
        }
        let pc = self.code.load(top, 0);
        self.switch(pc, &self.blocks.choices.clone());
    }

    /// Writes the blocks that store the variables and return.
    fn stop(&mut self) {
        let (exit, result) = (self.code.block(), self.code.variable());
        for (&pc, &block) in &self.blocks.stops {
            self.code.enter(block);
            self.code.set(result, i64::from(pc));
            self.code.jump(exit);
        }
        self.code.enter(exit);
        self.homes().into_iter().for_each(|(variable, address, offset)| self.code.store(address, offset, variable));
        let result = self.code.word(result);
        self.code.builder.ins().return_(&[result]);
    }
}

/// The first word of a [`Run`].
fn label_bits(variable: u16, excluded: u8) -> i64 {
    const { assert!(size_of::<Label>() <= WORD && offset_of!(Run, label) + WORD <= offset_of!(Run, start)) };
    let mut bytes = [0; WORD];
    bytes[offset_of!(Label, variable)..][..size_of::<u16>()].copy_from_slice(&variable.to_ne_bytes());
    bytes[offset_of!(Label, excluded)] = excluded;
    i64::from_ne_bytes(bytes)
}
