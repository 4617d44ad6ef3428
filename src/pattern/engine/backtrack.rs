//! The backtracker: the standard's own search, which tries the mappings of one attempt in order of preference.
//!
//! It is used for clauses that the DFA cannot run, above all those whose conditions read the match so far, and to label
//! the rows of matches that the DFA has found. It is fast because it follows one mapping at a time and reuses its
//! stacks, but it can take exponential time, so it gives up when its fuel runs out.
//!
//! The loop here interprets the program. Once [`Jit`] has compiled the clause, the same loop runs the machine code,
//! and interprets only the instructions at which that stops.

use std::collections::VecDeque;
use std::ops::Range;

use super::jit::{BACKTRACK, BAIL_OUT, Code, EXHAUSTED, Jit, STACK_FULL, State};
use super::progress::Open;
use super::search::{Next, Search};
use crate::error::Result;
use crate::pattern::mapping::{Mapping, Run};
use crate::pattern::program::{Instruction, Label, Pc};
use crate::pattern::tape::Row;
use crate::types::time::Time;

/// One test cannot be suspended, and folds its aggregates from the first row. An attempt whose test would take more
/// steps than this is left to the Pike VM, which keeps aggregates up to date row by row.
const MAX_TEST_STEPS: u64 = 1 << 20;

/// What the DFA or the backtracker is asked to try.
#[derive(Clone, Copy)]
pub(super) struct Attempt<'a> {
    pub search: &'a Search<'a>,
    pub open: Open,
    pub match_number: i64,
    /// Where the match ends, if the DFA has found that out, so that no later row need be tried. Otherwise `NO_ROW`.
    pub known_end: Row,
    pub jit: &'a Jit,
}

/// What became of an [`Attempt`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    /// It was certain at the time `at`. If there is a match, its labels are in [`Backtracker::runs`].
    Over { end: Option<Row>, at: Time },
    /// It wants a row that has not come.
    Waiting,
    /// The budget ran out. The same call, with the same backtracker, goes on from there.
    Suspended,
    /// It is too hard for this engine, in steps or in memory.
    OutOfFuel,
}

/// How one try at an attempt ends. Only machine code asks for another try.
enum Exploration {
    Finished(Outcome),
    StackFull,
    BailedOut,
}

/// A branch not yet tried.
struct Choice {
    pc: Pc,
    runs: u32,
    row: Row,
}

/// The variables of the main loop.
#[derive(Clone, Copy)]
struct Position {
    pc: Pc,
    /// The time of the latest thing that the search has learned other than by testing a row.
    clock: Time,
    is_waiting: bool,
    uses_code: bool,
}

/// The stacks and registers of one attempt. Their memory is reused from one attempt to the next.
#[derive(Default)]
pub(super) struct Backtracker {
    /// The labels of the mapping that is being tried.
    pub runs: Vec<Run>,
    choices: Vec<Choice>,
    /// The stack of choices of the machine code.
    code_choices: Vec<u64>,
    /// For an incremental attempt, by rows past those reported: the end of the first mapping to end there, and where
    /// its labels lie in `incremental_runs`.
    incremental: VecDeque<Option<(Row, Range<usize>)>>,
    incremental_runs: Vec<Run>,
    /// It has one slice of the fuel at a time, so that machine code stops regularly.
    state: State,
    /// The rest of the fuel.
    reserve: i64,
    /// How much fuel there was when the meter was last charged.
    metered: i64,
    suspended_at: Option<Position>,
}

impl Backtracker {
    pub fn bytes(&self) -> usize {
        (self.runs.capacity() + self.incremental_runs.capacity()) * size_of::<Run>()
            + self.choices.capacity() * size_of::<Choice>()
            + self.code_choices.capacity() * size_of::<u64>()
            + self.incremental.capacity() * size_of::<Option<(Row, Range<usize>)>>()
    }

    pub fn is_suspended(&self) -> bool {
        self.suspended_at.is_some()
    }

    /// Makes an attempt, or goes on with the one that was suspended. `fuel` is charged only when the attempt ends.
    #[inline]
    pub fn attempt(&mut self, attempt: Attempt<'_>, fuel: &mut i64) -> Result<Outcome> {
        let (search, mut uses_code) = (attempt.search, true);
        loop {
            let position = self.suspended_at.take().unwrap_or_else(|| self.start(attempt, *fuel, uses_code));
            let exploration = self.explore(attempt, position)?;
            self.charge_meter(search);
            match exploration {
                Exploration::Finished(Outcome::Suspended) => return Ok(Outcome::Suspended),
                Exploration::Finished(outcome) => {
                    *fuel = self.fuel();
                    return Ok(outcome);
                }
                Exploration::StackFull => {
                    let room = (2 * self.code_choices.len()).max(1_024);
                    if room * size_of::<u64>() > search.limits.memory / 2 {
                        return Ok(Outcome::OutOfFuel);
                    }
                    self.code_choices = vec![0; room];
                }
                Exploration::BailedOut => uses_code = false,
            }
        }
    }

    /// Removes and returns the shortest of the new matches that the last incremental attempt found.
    pub fn next_incremental_match(&mut self, start: Row) -> Option<Mapping<'_>> {
        let (end, runs) = std::iter::from_fn(|| self.incremental.pop_front()).flatten().next()?;
        Some(Mapping { start, end, runs: &self.incremental_runs[runs] })
    }

    #[inline]
    fn start(&mut self, attempt: Attempt<'_>, fuel: i64, may_use_code: bool) -> Position {
        let Attempt { search, open: Open { start, .. }, match_number, jit, .. } = attempt;
        let slice = fuel.min(search.meter.slice() as i64);
        self.runs.clear();
        self.choices.clear();
        self.incremental.clear();
        self.incremental_runs.clear();
        let latest = search.latest_before(search.deadline(start));
        self.state = State { row: start, tested: start, fuel: slice, start, latest, match_number, ..State::default() };
        (self.reserve, self.metered) = (fuel - slice, fuel);
        Position { pc: 0, clock: search.tape.time(start), is_waiting: false, uses_code: may_use_code && jit.is_due() }
    }

    #[inline]
    fn fuel(&self) -> i64 {
        self.reserve + self.state.fuel
    }

    #[inline]
    fn charge_meter(&mut self, search: &Search<'_>) {
        search.meter.spend(1 + (self.metered - self.fuel()) as u64);
        self.metered = self.fuel();
    }

    /// Takes the next slice of fuel. Returns false if there is none, or if the stacks could outgrow the memory limit
    /// when they next double.
    #[cold]
    fn refuel(&mut self, search: &Search<'_>) -> bool {
        self.charge_meter(search);
        let fuel = self.fuel();
        self.state.fuel = fuel.min(search.meter.slice() as i64);
        self.reserve = fuel - self.state.fuel;
        fuel >= 0 && self.bytes() <= search.limits.memory / 2
    }

    /// Runs the attempt from `position`.
    #[inline]
    fn explore(&mut self, attempt: Attempt<'_>, position: Position) -> Result<Exploration> {
        let (search @ &Search { clause, tape, .. }, start) = (attempt.search, attempt.open.start);
        let (deadline, ready) = (search.deadline(start), search.ready.min(attempt.known_end));
        let Position { mut pc, mut clock, mut is_waiting, uses_code } = position;
        let code: Option<&Code> = if uses_code { attempt.jit.code(search) } else { None };
        let mut is_first_step = true;
        let end = loop {
            if self.state.fuel < 0 && !self.refuel(search) {
                return Ok(Exploration::Finished(Outcome::OutOfFuel));
            }
            if !std::mem::take(&mut is_first_step) && search.meter.is_out_of_time()? {
                self.suspended_at = Some(Position { pc, clock, is_waiting, uses_code });
                return Ok(Exploration::Finished(Outcome::Suspended));
            }
            if let Some(code) = code {
                // SAFETY: `start` makes the state new. Each turn of this loop takes at most one step, and sets `pc` by
                // it. A suspended attempt keeps this backtracker, and its tape keeps its rows.
                pc = unsafe { code.run(search, ready, pc, &mut self.state, &mut self.runs, &mut self.code_choices) };
                match pc {
                    EXHAUSTED => break None,
                    BAIL_OUT => return Ok(Exploration::BailedOut),
                    STACK_FULL => return Ok(Exploration::StackFull),
                    BACKTRACK => continue,
                    _ => {}
                }
            }
            let row = self.state.row;
            let holds = match clause.program.at(pc) {
                Instruction::Take(label) if row < ready && tape.time(row) <= self.state.latest => {
                    Some(self.take(search, label)?)
                }
                Instruction::Take(_) if row >= attempt.known_end => Some(false),
                Instruction::Take(_) => match search.next(row, deadline) {
                    Next::Nothing(time) => {
                        clock = clock.max(time);
                        Some(false)
                    }
                    _ => None,
                },
                // Machine code stops at a branch only to be refuelled.
                Instruction::Split(..) if code.is_some() => continue,
                Instruction::Split(first, second) => {
                    self.choices.push(Choice { pc: second, runs: self.runs.len() as u32, row });
                    self.state.fuel -= 1;
                    pc = first;
                    continue;
                }
                Instruction::Jump(target) => {
                    pc = target;
                    continue;
                }
                Instruction::Assert(anchor) => search.anchor(anchor, row, deadline).map(|(holds, time)| {
                    clock = clock.max(time);
                    holds
                }),
                Instruction::Accept if clause.incremental => {
                    self.note_incremental_match(attempt.open, row);
                    Some(false)
                }
                Instruction::Accept => break Some(row),
            };
            if holds == Some(true) {
                pc += 1;
                continue;
            }
            self.state.fuel -= 1;
            is_waiting |= holds.is_none();
            // Shorter incremental matches do not depend on what is missing.
            if is_waiting && !clause.incremental {
                break None;
            }
            if code.is_some() {
                pc = BACKTRACK;
            } else {
                let Some(choice) = self.choices.pop() else { break None };
                self.runs.truncate(choice.runs as usize);
                (pc, self.state.row) = (choice.pc, choice.row);
            }
        };
        Ok(Exploration::Finished(match self.state.tested {
            _ if self.fuel() < 0 => Outcome::OutOfFuel,
            _ if is_waiting => Outcome::Waiting,
            tested if tested > start => Outcome::Over { end, at: clock.max(search.tested_at(tested - 1)) },
            _ => Outcome::Over { end, at: clock },
        }))
    }

    /// Labels the next row, and returns whether it meets the label's condition.
    #[inline]
    fn take(&mut self, search: &Search<'_>, label: Label) -> Result<bool> {
        let (row, state) = (self.state.row, &mut self.state);
        (state.row, state.tested) = (row + 1, state.tested.max(row + 1));
        state.fuel -= 1 + self.runs.len() as i64 / 8;
        if self.runs.last().is_none_or(|run| run.label != label) {
            self.runs.push(Run { label, start: row });
        }
        search.test_flags(label.variable, row).map_or_else(|| self.test_by_row(search, label), Ok)
    }

    /// Tests the row just taken by the expression trees. With no fuel left it says no, which ends the attempt at once.
    #[inline(never)]
    fn test_by_row(&mut self, search: &Search<'_>, label: Label) -> Result<bool> {
        let (clause, number) = (search.clause, self.state.match_number);
        let mapping = Mapping { start: self.state.start, end: self.state.row, runs: &self.runs };
        let (rows, fold_cost) = (mapping.end - mapping.start, search.analysis.fold_cost[usize::from(label.variable)]);
        self.state.fuel -= if fold_cost > 0 { rows as i64 } else { mapping.runs.len() as i64 / 4 };
        if self.fuel() >= 0 && rows * fold_cost <= MAX_TEST_STEPS {
            search.meter.spend(rows * fold_cost);
            let access = |index: usize| clause.access(&clause.accessors[index], search.tape, mapping, number);
            match search.test_by_row(label.variable, mapping.end - 1, number, &access) {
                // Matches that end before an error are still reported, in an order that only the Pike VM keeps.
                Err(_) if clause.incremental => {}
                result => return result,
            }
        }
        (self.state.fuel, self.reserve, self.metered) = (-1, 0, 0);
        Ok(false)
    }

    /// Keeps the current mapping, unless a preferred one has ended at the same row.
    fn note_incremental_match(&mut self, open: Open, end: Row) {
        self.state.fuel -= self.runs.len() as i64 / 8;
        let Some(index) = end.checked_sub(open.reported + 1) else { return };
        if self.incremental.len() <= index as usize {
            self.incremental.resize(index as usize + 1, None);
        }
        self.incremental[index as usize].get_or_insert_with(|| {
            let first = self.incremental_runs.len();
            self.incremental_runs.extend_from_slice(&self.runs);
            (end, first..self.incremental_runs.len())
        });
    }
}
