//! Moves the threads of an attempt over one row, keeping them in order of preference.

use foldhash::{HashMap, HashSet};

use super::history::{Census, Ending, Members, Trail};
use super::registers::{self, Memory};
use crate::error::Result;
use crate::pattern::aggregate::Partial;
use crate::pattern::engine::search::{Next, Search};
use crate::pattern::program::{Instruction, Label, Pc};
use crate::pattern::syntax::Anchor;
use crate::pattern::tape::Row;
use crate::types::time::Time;

/// A reading in progress. It rests at a `Take`, a `$` or a `TIMEOUT`.
#[derive(Clone)]
pub(super) struct Thread {
    pub pc: Pc,
    /// Equal for threads of one step whose memories are equal.
    pub memory_id: u32,
    /// `None` while blank.
    memory: Option<Memory>,
    pub trail: Trail,
}

/// The threads of one attempt, or of several that have the same future.
pub(super) struct Group {
    pub members: Members,
    pub latest_start: Row,
    /// Each is preferred to `ending`, unless the clause is incremental.
    pub threads: Vec<Thread>,
    pub ending: Option<Ending>,
    pub deadline: Time,
    /// The time of the latest thing that the search has learned.
    pub clock: Time,
}

#[derive(Default)]
pub(in crate::pattern::engine) struct Scratch {
    /// A thread that comes to a point where another has been is dropped: it is less preferred, and
    /// has the same future. A visit counts only in the scope in which it was made.
    scope: u64,
    visits_without_memory: Vec<u64>,
    visits: HashSet<(u64, Pc, u32)>,
    memories: HashMap<Memory, u32>,
    /// What the threads of this step hold.
    pub(super) bytes: usize,
    draft: Vec<Partial>,
    stack: Vec<Pc>,
    spare: Vec<Thread>,
}

impl Scratch {
    pub(super) fn begin_step(&mut self, search: &Search<'_>) {
        self.visits_without_memory.resize(search.clause.program.instructions.len(), 0);
        self.bytes = 0;
        // Clearing costs as much as the table's room, so room that one hard row needed is given back.
        let (visits, memories) = (self.visits.len(), self.memories.len());
        self.visits.clear();
        self.visits.shrink_to(4 * visits);
        self.memories.clear();
        self.memories.shrink_to(4 * memories);
    }

    pub(super) fn begin_scope(&mut self) {
        self.scope += 1;
    }

    fn first_visit(&mut self, pc: Pc, memory_id: u32) -> bool {
        if memory_id == 0 {
            return std::mem::replace(&mut self.visits_without_memory[pc as usize], self.scope) != self.scope;
        }
        self.bytes += 2 * size_of::<(u64, Pc, u32)>();
        self.visits.insert((self.scope, pc, memory_id))
    }

    fn intern_draft(&mut self) -> (Option<Memory>, u32) {
        if let Some((memory, &id)) = self.memories.get_key_value(&self.draft[..]) {
            return (Some(memory.clone()), id);
        }
        let (memory, id) = (Memory::from(&self.draft[..]), self.memories.len() as u32 + 1);
        self.bytes += 2 * registers::bytes(&memory);
        self.memories.insert(memory.clone(), id);
        (Some(memory), id)
    }

    /// Follows `thread` through branches, in front of `row`, and adds it to `threads` wherever it comes
    /// to rest. Returns whether it reached the end of the pattern.
    fn spread(&mut self, search: &Search<'_>, thread: &Thread, row: Row, threads: &mut Vec<Thread>) -> bool {
        let mut accepted = false;
        self.stack.clear();
        self.stack.push(thread.pc);
        while let Some(pc) = self.stack.pop() {
            if !self.first_visit(pc, thread.memory_id) {
                continue;
            }
            match search.clause.program.at(pc) {
                Instruction::Split(first, second) => self.stack.extend([second, first]),
                Instruction::Jump(target) => self.stack.push(target),
                Instruction::Assert(Anchor::Start) => self.stack.extend((row == 0).then_some(pc + 1)),
                Instruction::Take(_) | Instruction::Assert(_) => {
                    self.bytes += 2 * size_of::<Thread>();
                    threads.push(Thread { pc, ..thread.clone() });
                }
                Instruction::Accept if search.clause.incremental => accepted = true,
                Instruction::Accept => return true,
            }
        }
        accepted
    }
}

impl Group {
    pub fn start(search: &Search<'_>, row: Row, scratch: &mut Scratch) -> Self {
        let first = Thread { pc: 0, memory_id: 0, memory: None, trail: Trail::Origin(0) };
        let mut threads = Vec::new();
        scratch.begin_scope();
        let empty_match = scratch.spread(search, &first, row, &mut threads) && !search.clause.incremental;
        Self {
            members: Members::One(row),
            latest_start: row,
            threads,
            ending: empty_match.then_some(Ending::Match { end: row, trail: first.trail }),
            deadline: search.deadline(row),
            clock: search.tape.time(row),
        }
    }

    pub fn wants_row(&self, search: &Search<'_>) -> bool {
        self.threads.iter().any(|thread| matches!(search.clause.program.at(thread.pc), Instruction::Take(_)))
    }

    /// Offers `row` to each thread. Returns the preferred ending that this leads to, if any.
    pub fn step(
        &mut self,
        search: &Search<'_>,
        row: Row,
        match_number: i64,
        census: &Census,
        scratch: &mut Scratch,
    ) -> Result<Option<Ending>> {
        let mut before = std::mem::replace(&mut self.threads, std::mem::take(&mut scratch.spare));
        let mut ending = None;
        self.clock = self.clock.max(search.tape.time(row));
        for thread in before.drain(..) {
            // The row itself makes `$` and `TIMEOUT` fail.
            let Instruction::Take(label) = search.clause.program.at(thread.pc) else { continue };
            self.clock = self.clock.max(search.tested_at(row));
            search.limits.check(scratch.bytes)?;
            let mut thread = match thread.take(search, label, row, match_number, scratch) {
                Ok(Some(thread)) => thread,
                Ok(None) => continue,
                Err(error) => {
                    ending = Some(Ending::Fault(error));
                    break;
                }
            };
            if search.engines.reads_labels {
                thread.trail = thread.trail.labelled(label, row, census);
            }
            if scratch.spread(search, &thread, row + 1, &mut self.threads) {
                ending.get_or_insert(Ending::Match { end: row + 1, trail: thread.trail });
                if !search.clause.incremental {
                    break;
                }
            }
        }
        scratch.spare = before;
        Ok(ending)
    }

    /// Ends every thread, given that none takes `row`. Returns whether that made a new match, or `None`,
    /// and changes nothing, if the result depends on input that has not come.
    pub fn settle(&mut self, search: &Search<'_>, row: Row, scratch: &mut Scratch) -> Option<bool> {
        let (mut clock, mut ending) = (self.clock, None);
        scratch.begin_scope();
        'threads: for thread in &self.threads {
            scratch.stack.clear();
            scratch.stack.push(thread.pc);
            while let Some(pc) = scratch.stack.pop() {
                if !scratch.first_visit(pc, 0) {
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
                        ending = Some(Ending::Match { end: row, trail: thread.trail.clone() });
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
}

impl Thread {
    /// The thread after `row`, if the row meets the condition.
    #[inline]
    fn take(
        self,
        search: &Search<'_>,
        label: Label,
        row: Row,
        number: i64,
        scratch: &mut Scratch,
    ) -> Result<Option<Self>> {
        let (clause, registers, pc) = (search.clause, &search.engines.registers, self.pc + 1);
        let by_flags = search.test_flags(label.variable, row);
        if by_flags == Some(false) {
            return Ok(None);
        }
        if !clause.recalls.is_empty() {
            scratch.draft.clear();
            scratch.draft.extend_from_slice(self.memory.as_ref().unwrap_or(&registers.blank));
            registers::record(search, &mut scratch.draft, row, label.variable, number);
        }
        let recall = |index| registers::read(clause, &scratch.draft, index);
        if by_flags.is_none() && !search.test_by_row(label.variable, row, number, &recall)? {
            return Ok(None);
        }
        if clause.recalls.is_empty() {
            return Ok(Some(Self { pc, ..self }));
        }
        registers.forget_dead(pc, &mut scratch.draft);
        let (memory, memory_id) = scratch.intern_draft();
        Ok(Some(Self { pc, memory_id, memory, trail: self.trail }))
    }
}
