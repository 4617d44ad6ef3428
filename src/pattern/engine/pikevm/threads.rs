//! Moves the threads of an attempt over one row, keeping them in order of preference.

use std::collections::VecDeque;

use foldhash::{HashMap, HashSet};

use super::history::{ARC_HEADER, ByteCounter, Ending, History, Members, Part};
use super::registers::{self, Registers};
use crate::error::Result;
use crate::pattern::aggregate::Partial;
use crate::pattern::engine::search::{Next, Search};
use crate::pattern::program::{Instruction, Label, Pc};
use crate::pattern::syntax::Anchor;
use crate::pattern::tape::Row;
use crate::pattern::value::Value;
use crate::types::time::Time;

/// A mapping in progress. Between rows it rests at a `Take`, a `$` or a `TIMEOUT`.
#[derive(Clone)]
pub(super) struct Thread {
    pc: Pc,
    /// Equal for threads of one step whose registers are equal. 0 stands for blank ones.
    registers_id: u32,
    /// `None` while blank.
    registers: Option<Registers>,
    history: History,
}

/// The threads of one attempt, or of several that have the same future.
pub(super) struct Group {
    pub members: Members,
    pub latest_start: Row,
    /// In order of preference. Each is preferred to `ending`, unless the clause is incremental.
    pub threads: VecDeque<Thread>,
    pub ending: Option<Ending>,
    pub deadline: Time,
    /// The time of the latest thing that the search has learned.
    pub clock: Time,
}

/// What all threads need to step over one row.
#[derive(Clone, Copy)]
pub(super) struct Step<'a> {
    pub search: &'a Search<'a>,
    pub counter: &'a ByteCounter,
    pub row: Row,
    pub match_number: i64,
}

/// The state of one step, above all the tables that tell whether two threads have the same future. A search that is
/// suspended within a step takes it along.
#[derive(Default)]
pub(in crate::pattern) struct Scratch {
    /// A thread that comes to a point where another has been is dropped: it is less preferred, and has the same future.
    /// A visit counts only in the scope in which it was made.
    scope: u64,
    /// By instruction: the last scope in which a thread with blank registers came there.
    blank_visits: Vec<u64>,
    visits: HashSet<(u64, Pc, u32)>,
    interned: HashMap<Registers, u32>,
    /// The memory of the registers in `interned`.
    pub register_bytes: usize,
    /// The registers of the thread that is being stepped.
    draft: Vec<Partial>,
    stack: Vec<Pc>,
    /// For merging: the places of the groups that have been stepped, by the hashes of their futures.
    pub futures: HashMap<u64, usize>,
    /// The deadline of the groups whose threads shadow those of the next one.
    pub scope_deadline: Option<Time>,
    /// How many threads of the first group have yet to see the row, and what those before them have led to.
    pub unstepped: usize,
    pub(super) ending: Option<Ending>,
}

impl Scratch {
    pub fn begin_step(&mut self) {
        // Clearing costs as much as the table's capacity, so what one hard row needed is given back.
        let (visits, interned, futures) = (self.visits.len(), self.interned.len(), self.futures.len());
        self.visits.clear();
        self.visits.shrink_to(4 * visits);
        self.interned.clear();
        self.interned.shrink_to(4 * interned);
        self.futures.clear();
        self.futures.shrink_to(4 * futures);
        (self.register_bytes, self.scope_deadline, self.unstepped, self.ending) = (0, None, 0, None);
    }

    pub fn begin_scope(&mut self, search: &Search<'_>) {
        self.blank_visits.resize(search.clause.program.instructions.len(), 0);
        self.scope += 1;
    }

    /// The memory that can grow with the rows.
    fn growing_bytes(&self) -> usize {
        // A hash table has spare buckets, and while it grows it is there twice.
        let tables = self.visits.capacity() * size_of::<(u64, Pc, u32)>()
            + self.interned.capacity() * size_of::<(Registers, u32)>()
            + self.futures.capacity() * size_of::<(u64, usize)>();
        2 * tables + self.register_bytes
    }

    pub fn bytes(&self) -> usize {
        self.growing_bytes() + self.blank_visits.capacity() * size_of::<u64>() + self.stack.capacity() * size_of::<Pc>()
    }

    pub fn trim(&mut self, max_bytes: usize) {
        if self.growing_bytes() > max_bytes {
            *self = Self::default();
        }
    }

    fn is_first_visit(&mut self, pc: Pc, registers_id: u32) -> bool {
        if registers_id == 0 {
            return std::mem::replace(&mut self.blank_visits[pc as usize], self.scope) != self.scope;
        }
        self.visits.insert((self.scope, pc, registers_id))
    }

    /// The shared copy of the draft, and its id.
    fn intern_draft(&mut self, search: &Search<'_>) -> (Registers, u32) {
        let bytes = ARC_HEADER + Value::bytes_of(self.draft.as_flattened());
        search.meter.spend(bytes as u64 / 16);
        if let Some((registers, &id)) = self.interned.get_key_value(&self.draft[..]) {
            return (registers.clone(), id);
        }
        let (registers, id) = (Registers::from(&self.draft[..]), self.interned.len() as u32 + 1);
        self.register_bytes += bytes;
        self.interned.insert(registers.clone(), id);
        (registers, id)
    }

    /// The epsilon closure: follows `thread` through branches, in front of `row`, and adds it to `threads` wherever it
    /// comes to rest. Returns whether it reached the end of the pattern.
    fn follow(&mut self, search: &Search<'_>, thread: &Thread, row: Row, threads: &mut VecDeque<Thread>) -> bool {
        let mut accepted = false;
        self.stack.clear();
        self.stack.push(thread.pc);
        while let Some(pc) = self.stack.pop() {
            search.meter.spend(1);
            if !self.is_first_visit(pc, thread.registers_id) {
                continue;
            }
            match search.clause.program.at(pc) {
                Instruction::Split(first, second) => self.stack.extend([second, first]),
                Instruction::Jump(target) => self.stack.push(target),
                Instruction::Assert(Anchor::Start) => self.stack.extend((row == 0).then_some(pc + 1)),
                Instruction::Take(_) | Instruction::Assert(_) => threads.push_back(Thread { pc, ..thread.clone() }),
                Instruction::Accept if search.clause.incremental => accepted = true,
                Instruction::Accept => return true,
            }
        }
        accepted
    }
}

impl Group {
    /// The group of the attempt that starts at `row`.
    pub fn start(search: &Search<'_>, row: Row, scratch: &mut Scratch) -> Self {
        let first = Thread { pc: 0, registers_id: 0, registers: None, history: History::Origin(0) };
        let mut threads = VecDeque::new();
        scratch.begin_scope(search);
        let is_empty_match = scratch.follow(search, &first, row, &mut threads) && !search.clause.incremental;
        Self {
            members: Members::One(row),
            latest_start: row,
            threads,
            ending: is_empty_match.then_some(Ending::Match { end: row, history: first.history }),
            deadline: search.deadline(row),
            clock: search.tape.time(row),
        }
    }

    pub fn wants_row(&self, search: &Search<'_>) -> bool {
        self.threads.iter().any(|thread| matches!(search.clause.program.at(thread.pc), Instruction::Take(_)))
    }

    /// Offers the row to as many threads as `scratch` counts as unstepped, and puts their successors at the back. It
    /// stops early when the meter is due. `scratch` gets the preferred ending that the row leads to.
    pub fn step(&mut self, step: Step<'_>, scratch: &mut Scratch) {
        let Step { search, row, .. } = step;
        self.clock = self.clock.max(search.tape.time(row));
        while let Some(thread) = self.threads.pop_front_if(|_| scratch.unstepped > 0) {
            scratch.unstepped -= 1;
            search.meter.spend(2);
            // The row itself makes `$` and `TIMEOUT` fail.
            let Instruction::Take(label) = search.clause.program.at(thread.pc) else { continue };
            self.clock = self.clock.max(search.tested_at(row));
            let cuts_off_the_rest = match thread.take(step, label, scratch) {
                Ok(Some(thread)) if scratch.follow(search, &thread, row + 1, &mut self.threads) => {
                    scratch.ending.get_or_insert(Ending::Match { end: row + 1, history: thread.history });
                    !search.clause.incremental
                }
                Ok(_) => false,
                Err(error) => {
                    scratch.ending = Some(Ending::Error(error));
                    true
                }
            };
            if cuts_off_the_rest {
                self.threads.drain(..std::mem::take(&mut scratch.unstepped));
            }
            if search.meter.is_due() {
                break;
            }
        }
        if self.threads.capacity() > 4 * (self.threads.len() + 2) {
            self.threads.shrink_to(2 * self.threads.len());
        }
    }

    /// Ends every thread, given that none takes `row`. Returns whether that made a new match. If the result depends on
    /// input that has not come, it returns `None` and changes nothing.
    pub fn settle(&mut self, search: &Search<'_>, row: Row, scratch: &mut Scratch) -> Option<bool> {
        let (mut clock, mut ending) = (self.clock, None);
        scratch.begin_scope(search);
        'threads: for thread in &self.threads {
            scratch.stack.clear();
            scratch.stack.push(thread.pc);
            while let Some(pc) = scratch.stack.pop() {
                search.meter.spend(1);
                if !scratch.is_first_visit(pc, 0) {
                    continue;
                }
                match search.clause.program.at(pc) {
                    Instruction::Split(first, second) => scratch.stack.extend([second, first]),
                    Instruction::Jump(target) => scratch.stack.push(target),
                    Instruction::Take(_) => match search.next(row, self.deadline) {
                        Next::Nothing(time) => clock = clock.max(time),
                        _ => return None,
                    },
                    Instruction::Assert(anchor) => {
                        let (holds, time) = search.anchor(anchor, row, self.deadline)?;
                        clock = clock.max(time);
                        scratch.stack.extend(holds.then_some(pc + 1));
                    }
                    Instruction::Accept => {
                        ending = Some(Ending::Match { end: row, history: thread.history.clone() });
                        break 'threads;
                    }
                }
            }
        }
        let matched = ending.is_some();
        self.threads.clear();
        self.clock = clock;
        self.ending = ending.or(self.ending.take());
        Some(matched)
    }

    /// All that decides what the threads will do. It can be compared only between groups that took the same step.
    pub fn future(&self) -> impl Iterator<Item = (Pc, u32)> {
        self.threads.iter().map(|thread| (thread.pc, thread.registers_id))
    }

    /// Takes in the attempts of a later group that has the same deadline and the same future.
    pub fn absorb(&mut self, mut later: Self, keeps_labels: bool, counter: &ByteCounter) {
        self.members = Members::merge([self.set_aside(keeps_labels), later.set_aside(keeps_labels)], counter);
        self.latest_start = self.latest_start.max(later.latest_start);
    }

    /// Takes from the group all in which it can differ from another with the same future.
    fn set_aside(&mut self, keeps_labels: bool) -> Part {
        let threads = self.threads.iter_mut().take(if keeps_labels { usize::MAX } else { 0 }).zip(0..);
        Part {
            histories: threads.map(|(it, index)| std::mem::replace(&mut it.history, History::Origin(index))).collect(),
            members: std::mem::replace(&mut self.members, Members::One(0)),
            ending: self.ending.take(),
        }
    }
}

impl Thread {
    /// The thread after the row, if the row meets the condition.
    #[inline]
    fn take(mut self, step: Step<'_>, label: Label, scratch: &mut Scratch) -> Result<Option<Self>> {
        let Step { search, counter, row, match_number } = step;
        let (clause, by_flags) = (search.clause, search.test_flags(label.variable, row));
        if by_flags == Some(false) {
            return Ok(None);
        }
        let has_registers = !clause.accessors.is_empty();
        if has_registers {
            scratch.draft.clear();
            scratch.draft.extend_from_slice(self.registers.as_deref().unwrap_or_default());
            scratch.draft.resize(clause.accessors.len(), Partial::default());
            registers::record(search, &mut scratch.draft, row, label.variable, match_number);
        }
        let access = |index| registers::read(clause, &scratch.draft, index);
        if by_flags.is_none() && !search.test_by_row(label.variable, row, match_number, &access)? {
            return Ok(None);
        }
        self.pc += 1;
        if has_registers {
            registers::clear_dead(search, &mut scratch.draft, self.pc);
            let (registers, id) = scratch.intern_draft(search);
            (self.registers, self.registers_id) = (Some(registers), id);
        }
        if search.analysis.reads_labels {
            self.history = self.history.labelled(label, row, counter);
        }
        Ok(Some(self))
    }
}
