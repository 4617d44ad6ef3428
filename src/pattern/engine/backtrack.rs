//! The standard's own search: try the readings of one attempt in order of preference.

use std::ops::Range;

use super::native::{BACK, EXHAUSTED, FULL, IN_DOUBT, Machine, State};
use super::progress::Open;
use super::search::{Next, Search};
use crate::error::Result;
use crate::pattern::program::{Instruction, Label, Pc};
use crate::pattern::reading::{Reading, Run};
use crate::pattern::tape::Row;
use crate::types::time::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    /// Certain at the time `at`. If there is a match, its labels are in [`Scratch::runs`].
    Over {
        end: Option<Row>,
        at: Time,
    },
    /// It wants a row that has not come.
    Waiting,
    OutOfCredit,
}

/// How one go at an attempt ends. Only machine code gives up.
enum Exploration {
    Finished(Outcome),
    NoRoomForChoices,
    InDoubt,
}

/// A branch not yet tried.
struct Choice {
    pc: Pc,
    runs: u32,
    row: Row,
}

#[derive(Default)]
pub(super) struct Scratch {
    pub runs: Vec<Run>,
    choices: Vec<Choice>,
    /// Room for those of machine code.
    native_choices: Vec<u64>,
    /// For an incremental attempt, by rows past those reported: where the first reading to end there
    /// lies in `grown_runs`.
    grown: Vec<Option<(Row, Range<usize>)>>,
    grown_runs: Vec<Run>,
}

impl Scratch {
    /// The new matches of the last incremental attempt, shortest first.
    pub fn growth(&self, start: Row) -> impl Iterator<Item = Reading<'_>> {
        self.grown.iter().flatten().map(move |(end, runs)| Reading {
            start,
            end: *end,
            runs: &self.grown_runs[runs.clone()],
        })
    }

    fn note_growth(&mut self, open: Open, end: Row) {
        let Some(index) = end.checked_sub(open.reported + 1) else { return };
        if self.grown.len() <= index as usize {
            self.grown.resize(index as usize + 1, None);
        }
        self.grown[index as usize].get_or_insert_with(|| {
            self.grown_runs.extend_from_slice(&self.runs);
            (end, self.grown_runs.len() - self.runs.len()..self.grown_runs.len())
        });
    }

    #[inline]
    fn label(&mut self, label: Label, row: Row) {
        if self.runs.last().is_none_or(|run| run.label != label) {
            self.runs.push(Run { label, start: row });
        }
    }
}

#[inline]
pub(super) fn attempt(
    search: &Search<'_>,
    open: Open,
    match_number: i64,
    credit: &mut i64,
    scratch: &mut Scratch,
) -> Result<Outcome> {
    let (mut machine, latest) =
        (search.engines.native.machine(search), search.latest_before(search.deadline(open.start)));
    loop {
        let mut state = State::new(open.start, latest, match_number, *credit);
        match explore(search, open, machine, &mut state, scratch)? {
            Exploration::Finished(outcome) => {
                *credit = state.credit;
                return Ok(outcome);
            }
            Exploration::NoRoomForChoices => {
                let room = (2 * scratch.native_choices.len()).max(1_024);
                if room * size_of::<u64>() > search.limits.memory {
                    return Ok(Outcome::OutOfCredit);
                }
                scratch.native_choices = vec![0; room];
            }
            Exploration::InDoubt => machine = None,
        }
    }
}

/// With a `machine`, it takes only the steps that that stops at.
#[inline]
fn explore(
    search: &Search<'_>,
    open: Open,
    machine: Option<&Machine>,
    state: &mut State,
    scratch: &mut Scratch,
) -> Result<Exploration> {
    let (clause, tape, start, deadline) = (search.clause, search.tape, open.start, search.deadline(open.start));
    // `clock` covers all that the search learned other than by testing rows.
    let (mut pc, mut clock, mut waiting) = (0, tape.time(start), false);
    scratch.runs.clear();
    scratch.choices.clear();
    scratch.grown.clear();
    scratch.grown_runs.clear();
    let end = loop {
        if let Some(machine) = machine {
            // SAFETY: each attempt starts afresh above. Each turn of this loop takes one step, and sets `pc` by it.
            pc = unsafe { machine.run(search, pc, state, &mut scratch.runs, &mut scratch.native_choices) };
            match pc {
                EXHAUSTED => break None,
                IN_DOUBT => return Ok(Exploration::InDoubt),
                FULL => return Ok(Exploration::NoRoomForChoices),
                _ => {}
            }
        }
        let row = state.row;
        let holds = match clause.program.at(pc) {
            Instruction::Take(label) if row < search.ready && tape.time(row) <= state.latest => {
                (state.row, state.tested) = (row + 1, state.tested.max(row + 1));
                state.credit -= 1 + scratch.runs.len() as i64 / 8;
                scratch.label(label, row);
                Some(match search.test_flags(label.variable, row) {
                    Some(true) => {
                        search.count(label.variable, row);
                        true
                    }
                    Some(false) => false,
                    None => {
                        let reading = Reading { start, end: row + 1, runs: &scratch.runs };
                        test_by_row(search, label, reading, state.match_number, &mut state.credit)?
                    }
                })
            }
            Instruction::Take(_) => match search.next(row, deadline) {
                Next::Nothing(time) => {
                    clock = clock.max(time);
                    Some(false)
                }
                _ => None,
            },
            Instruction::Split(first, second) => {
                scratch.choices.push(Choice { pc: second, runs: scratch.runs.len() as u32, row });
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
                state.credit -= scratch.runs.len() as i64 / 8;
                scratch.note_growth(open, row);
                Some(false)
            }
            Instruction::Accept => break Some(row),
        };
        match holds {
            Some(true) => {
                pc += 1;
                continue;
            }
            Some(false) => {}
            None => waiting = true,
        }
        state.credit -= 1;
        // Shorter incremental matches do not depend on what is missing.
        if state.credit < 0 || waiting && !clause.incremental {
            break None;
        }
        search.limits.interrupt.check()?;
        if machine.is_some() {
            pc = BACK;
        } else {
            let Some(choice) = scratch.choices.pop() else { break None };
            scratch.runs.truncate(choice.runs as usize);
            (pc, state.row) = (choice.pc, choice.row);
        }
    };
    search.limits.interrupt.check()?;
    Ok(Exploration::Finished(match (waiting, state.credit < 0) {
        (_, true) => Outcome::OutOfCredit,
        (true, _) => Outcome::Waiting,
        _ if state.tested > start => Outcome::Over { end, at: clock.max(search.tested_at(state.tested - 1)) },
        _ => Outcome::Over { end, at: clock },
    }))
}

/// Tests the last row of `reading` the exact way. With no credit left it says no, which ends the attempt at once.
#[inline(never)]
fn test_by_row(search: &Search<'_>, label: Label, reading: Reading<'_>, number: i64, credit: &mut i64) -> Result<bool> {
    let (clause, whole) = (search.clause, search.engines.reads_whole_match[usize::from(label.variable)]);
    *credit -= if whole { (reading.end - reading.start) as i64 } else { reading.runs.len() as i64 / 4 };
    if *credit < 0 {
        return Ok(false);
    }
    search.limits.interrupt.check()?;
    let recall = |index: usize| clause.recall(&clause.recalls[index], search.tape, reading, number);
    match search.test_by_row(label.variable, reading.end - 1, number, &recall) {
        // Matches that end before a fault are still reported, in an order that only the general engine keeps.
        Err(_) if clause.incremental => {
            *credit = -1;
            Ok(false)
        }
        verdict => verdict,
    }
}
