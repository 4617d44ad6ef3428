//! The standard's own search: try the readings of one attempt in order of preference.

use std::ops::Range;

use super::compiled::{Mark, Memory};
use super::progress::Open;
use super::search::{Next, Search};
use crate::error::Result;
use crate::pattern::program::{Instruction, Label, Pc};
use crate::pattern::reading::{Reading, Run};
use crate::pattern::tape::{FLAGS, Row, UNSURE};
use crate::time::Time;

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

/// A branch not yet tried.
struct Choice {
    pc: Pc,
    runs: u32,
    row: Row,
    memory: Mark,
}

#[derive(Default)]
pub(super) struct Scratch {
    pub runs: Vec<Run>,
    choices: Vec<Choice>,
    memory: Memory,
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
    fn remember(&mut self, pc: Pc, row: Row) {
        self.choices.push(Choice { pc, runs: self.runs.len() as u32, row, memory: self.memory.mark() });
    }

    #[inline]
    fn label(&mut self, label: Label, row: Row) {
        if self.runs.last().is_none_or(|run| run.label != label) {
            self.runs.push(Run { label, start: row });
        }
    }
}

pub(super) fn attempt(
    search: &Search<'_>,
    open: Open,
    match_number: i64,
    credit: &mut i64,
    scratch: &mut Scratch,
) -> Result<Outcome> {
    let (clause, tape, start) = (search.clause, search.tape, open.start);
    let deadline = search.deadline(start);
    let latest = search.latest_before(deadline);
    let (mut pc, mut row) = (0, start);
    // The rows before `tested` have been tested; `clock` covers all else that the search learned.
    let (mut tested, mut clock, mut waiting) = (start, search.tape.time(start), false);
    scratch.runs.clear();
    scratch.choices.clear();
    scratch.memory.reset(&search.engines.compiled);
    scratch.grown.clear();
    scratch.grown_runs.clear();
    let end = loop {
        let holds = match clause.program.at(pc) {
            Instruction::Take(label) => {
                // A greedy loop over one variable stays here, since most steps are in such loops.
                let loops = clause.program.at(pc + 1) == Instruction::Split(pc, pc + 2);
                let (code, mut rows, first) =
                    (search.engines.compiled.of(label.variable), tape.few_rows(row..search.ready.max(row)), row);
                let holds = loop {
                    let Some(words) = rows.next().filter(|words| tape.time_in(words) <= latest) else {
                        let Next::Nothing(time) = search.next(row, deadline) else { break None };
                        clock = clock.max(time);
                        break Some(false);
                    };
                    row += 1;
                    if words[FLAGS] & code.flag != code.flag {
                        break Some(false);
                    }
                    if row == first + 1 {
                        scratch.label(label, first);
                    }
                    let reading = || Reading { start, end: row, runs: &scratch.runs };
                    match code.take(tape, words, reading, &mut scratch.memory) {
                        Some(false) => break Some(false),
                        Some(true) if words[FLAGS] & UNSURE == 0 => search.count(label.variable, row - 1),
                        _ if test_by_row(search, label, reading(), match_number, credit)? => {}
                        _ => break Some(false),
                    }
                    if !loops {
                        break Some(true);
                    }
                    scratch.remember(pc + 2, row);
                };
                if row > first {
                    tested = tested.max(row);
                    *credit -= ((row - first) * (1 + scratch.runs.len() as u64 / 8)) as i64;
                }
                holds
            }
            Instruction::Split(first, second) => {
                scratch.remember(second, row);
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
                *credit -= scratch.runs.len() as i64 / 8;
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
            // Shorter incremental matches do not depend on what is missing.
            None if clause.incremental => waiting = true,
            None if *credit < 0 => return Ok(Outcome::OutOfCredit),
            None => return Ok(Outcome::Waiting),
        }
        *credit -= 1;
        if *credit < 0 {
            return Ok(Outcome::OutOfCredit);
        }
        let Some(choice) = scratch.choices.pop() else { break None };
        search.limits.interrupt.check()?;
        scratch.runs.truncate(choice.runs as usize);
        scratch.memory.go_back(choice.memory);
        (pc, row) = (choice.pc, choice.row);
    };
    Ok(match (waiting, *credit < 0) {
        (_, true) => Outcome::OutOfCredit,
        (true, _) => Outcome::Waiting,
        _ => Outcome::Over { end, at: if tested > start { clock.max(search.tested_at(tested - 1)) } else { clock } },
    })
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
