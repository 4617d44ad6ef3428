//! Steps through an attempt with one table look-up for each row.
//!
//! When every condition was evaluated by column, a row's flags are one byte, and the program is a
//! regular expression over bytes. `regex-automata` makes that deterministic, keeping the order of
//! preference. A DFA knows where a match ends but not its labels: those come from the backtracker,
//! once for each distinct sequence of bytes.

use std::collections::HashMap;
use std::hint::select_unpredictable;

use regex_automata::dfa::{Automaton, StartKind, dense};
use regex_automata::nfa::thompson::{self, NFA, Transition};
use regex_automata::util::primitives::StateID;
use regex_automata::util::start;
use regex_automata::{Anchored, MatchKind};

use super::backtrack::{self, Outcome};
use super::progress::Open;
use super::search::{Next, Search};
use crate::error::Result;
use crate::pattern::clause::Clause;
use crate::pattern::program::Instruction;
use crate::pattern::reading::Run;
use crate::pattern::tape::{FLAGS, NO_ROW, Row, UNSURE};

const MAX_INSTRUCTIONS: usize = 5_000;
const MAX_DFA_BYTES: usize = 1 << 20;

/// A state is the offset of its transitions, above two flags.
type State = u32;
/// A match ends here.
const ACCEPTS: State = 1;
/// A reading that is preferred to any match so far wants another row.
const WANTS_ROW: State = 2;
const FLAG_BITS: u32 = 2;

#[derive(Debug)]
pub(super) struct Table {
    start: State,
    transitions: Vec<State>,
    /// How many of a row's flags are conditions.
    bits: u32,
}

impl Table {
    /// Declines a clause that it cannot run, or whose table would be too large.
    pub fn build(clause: &Clause) -> Option<Self> {
        let flags = clause.conditions.iter().fold(0, |flags, condition| flags | condition.flag);
        let all = u8::try_from(flags).ok()?;
        let by_column = clause.conditions.iter().all(|condition| condition.by_row.is_empty());
        if !by_column || clause.incremental || clause.program.instructions.len() > MAX_INSTRUCTIONS {
            return None;
        }
        let config = dense::Config::new()
            .match_kind(MatchKind::LeftmostFirst)
            .start_kind(StartKind::Anchored)
            .accelerate(false)
            .dfa_size_limit(Some(MAX_DFA_BYTES))
            .determinize_size_limit(Some(8 * MAX_DFA_BYTES));
        let dfa = dense::Builder::new().configure(config).build_from_nfa(&byte_automaton(clause, all)?).ok()?;
        Self::tabulate(&dfa, all)
    }

    /// The DFA reports a match one byte late. A live query cannot wait for that row, so each state is
    /// marked with what the DFA would say next.
    fn tabulate(dfa: &dense::DFA<Vec<u32>>, all: u8) -> Option<Self> {
        let bits = u8::BITS - all.leading_zeros();
        let first = dfa.start_state(&start::Config::new().anchored(Anchored::Yes)).ok()?;
        let (mut found, mut numbers) = (Vec::new(), HashMap::new());
        let mut state_of = |id: StateID, found: &mut Vec<StateID>| {
            *numbers.entry(id).or_insert_with(|| {
                let accepts = dfa.is_match_state(dfa.next_eoi_state(id));
                let wants_row = !dfa.is_dead_state(dfa.next_state(dfa.next_state(id, all), all));
                found.push(id);
                let flags = (State::from(accepts) * ACCEPTS) | (State::from(wants_row) * WANTS_ROW);
                ((found.len() as State - 1) << (bits + FLAG_BITS)) | flags
            })
        };
        let start = state_of(first, &mut found);
        let mut transitions = Vec::new();
        while let Some(&id) = found.get(transitions.len() >> bits) {
            transitions.extend((0..=all).map(|byte| state_of(dfa.next_state(id, byte), &mut found)));
        }
        Some(Self { start, transitions, bits })
    }

    #[inline]
    pub fn attempt(
        &self,
        search: &Search<'_>,
        start: Row,
        credit: &mut i64,
        scratch: &mut backtrack::Scratch,
        labels: &mut LabelCache,
    ) -> Result<Outcome> {
        let (deadline, byte_mask) = (search.deadline(start), (1 << self.bits) - 1);
        let (mut state, mut row, mut clock) = (self.start, start, search.tape.time(start));
        // The bytes read, behind a leading 1, for as long as they fit.
        let (mut bytes, mut all_flags) = (1_u64, 0);
        let mut found = (if state & ACCEPTS != 0 { start } else { NO_ROW }, bytes);
        let (mut waiting, latest) = (false, search.latest_before(deadline));
        let mut rows = search.tape.few_rows(start..search.ready.max(start));
        while state & WANTS_ROW != 0 {
            let Some(words) = rows.next().filter(|words| search.tape.time_in(words) <= latest) else {
                match search.next(row, deadline) {
                    Next::Nothing(time) => clock = clock.max(time),
                    _ => waiting = true,
                }
                break;
            };
            let flags = words[FLAGS];
            all_flags |= flags;
            bytes = bytes << self.bits.max(1) | flags & byte_mask;
            state = self.transitions[(state >> FLAG_BITS) as usize + (flags & byte_mask) as usize];
            row += 1;
            found = select_unpredictable(state & ACCEPTS != 0, (row, bytes), found);
        }
        *credit -= (row - start) as i64;
        if *credit < 0 {
            return Ok(Outcome::OutOfCredit);
        }
        search.limits.interrupt.check()?;
        let mut backtrack = |scratch: &mut _| backtrack::attempt(search, Open::at(start), 0, credit, scratch);
        if all_flags & UNSURE != 0 {
            return backtrack(scratch);
        }
        if waiting {
            return Ok(Outcome::Waiting);
        }
        scratch.runs.clear();
        let found = Some(found).filter(|(end, _)| *end != NO_ROW);
        if let Some((end, bytes)) = found.filter(|_| search.engines.reads_labels) {
            let key = ((end - start) * u64::from(self.bits.max(1)) < 64).then_some(bytes);
            if !key.is_some_and(|key| labels.recall(key, start, &mut scratch.runs)) {
                let outcome = backtrack(scratch)?;
                if let (Some(key), Outcome::Over { .. }) = (key, outcome) {
                    labels.remember(key, start, &scratch.runs);
                }
                return Ok(outcome);
            }
        }
        let at = if row > start { clock.max(search.tested_at(row - 1)) } else { clock };
        Ok(Outcome::Over { end: found.map(|(end, _)| end), at })
    }
}

/// The program as an automaton over the bytes up to `all`, state for instruction.
fn byte_automaton(clause: &Clause, all: u8) -> Option<NFA> {
    let state = |pc: u32| StateID::new(pc as usize).ok();
    let mut builder = thompson::Builder::new();
    builder.start_pattern().ok()?;
    for (pc, instruction) in (0..).zip(&clause.program.instructions) {
        let added = match *instruction {
            Instruction::Take(label) => {
                let (flag, next) = (clause.conditions[usize::from(label.variable)].flag as u8, state(pc + 1)?);
                let passing = (0..=all).filter(|byte| byte & flag == flag);
                builder.add_sparse(passing.map(|byte| Transition { start: byte, end: byte, next }).collect())
            }
            Instruction::Split(first, second) => builder.add_union(vec![state(first)?, state(second)?]),
            Instruction::Jump(target) => builder.add_union(vec![state(target)?]),
            Instruction::Accept => builder.add_match(),
            Instruction::Assert(_) => return None,
        };
        added.ok()?;
    }
    builder.finish_pattern(StateID::ZERO).ok()?;
    builder.build(StateID::ZERO, StateID::ZERO).ok()
}

/// The labels of short matches, by their bytes. Equal bytes have the same preferred reading.
#[derive(Default)]
pub(super) struct LabelCache {
    entries: Vec<(u64, Vec<Run>)>,
}

impl LabelCache {
    const SLOT_BITS: u32 = 10;

    fn slot(key: u64) -> usize {
        (key.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (u64::BITS - Self::SLOT_BITS)) as usize
    }

    #[inline]
    fn recall(&self, key: u64, start: Row, runs: &mut Vec<Run>) -> bool {
        let Some((_, known)) = self.entries.get(Self::slot(key)).filter(|(held, _)| *held == key) else { return false };
        runs.extend(known.iter().map(|run| Run { start: start + run.start, ..*run }));
        true
    }

    fn remember(&mut self, key: u64, start: Row, runs: &[Run]) {
        self.entries.resize(1 << Self::SLOT_BITS, (0, Vec::new()));
        self.entries[Self::slot(key)] =
            (key, runs.iter().map(|run| Run { start: run.start - start, ..*run }).collect());
    }
}
