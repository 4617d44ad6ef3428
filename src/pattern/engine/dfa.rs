//! The DFA: it steps through an attempt with one table look-up for each row.
//!
//! It is used when every condition was evaluated by column, and is then the fastest engine. A row's flags are one byte,
//! and the program is a regular expression over bytes. `regex-automata` makes that deterministic, keeping the order of
//! preference. A DFA knows where a match ends but not its labels: those come from the backtracker, once for each
//! distinct sequence of bytes.

use std::collections::HashMap;
use std::hint::select_unpredictable;

use regex_automata::dfa::{Automaton, StartKind, dense};
use regex_automata::nfa::thompson::{self, NFA, Transition};
use regex_automata::util::primitives::StateID;
use regex_automata::util::start;
use regex_automata::{Anchored, MatchKind};

use super::backtrack::{Attempt, Backtracker, Outcome};
use super::search::{Next, Search};
use crate::error::Result;
use crate::pattern::clause::Clause;
use crate::pattern::mapping::Run;
use crate::pattern::program::Instruction;
use crate::pattern::tape::{FLAGS, NO_ROW, Row, UNEVALUATED};
use crate::types::time::Time;

const MAX_INSTRUCTIONS: usize = 5_000;
const MAX_DFA_BYTES: usize = 1 << 20;
/// The backtracker labels a match on fuel of its own: as much as the match's rows, and so many more, would earn.
const SPARE_LABELLING_ROWS: i64 = 32;

/// A state is the offset of its transitions, above two flags.
type State = u32;
/// A match ends here.
const ACCEPTS: State = 1;
/// A mapping that is preferred to any match so far wants another row.
const WANTS_ROW: State = 2;
const FLAG_BITS: u32 = 2;

/// The transition table of a clause, anchored at the first row of an attempt.
#[derive(Debug)]
pub(super) struct Dfa {
    start: State,
    transitions: Vec<State>,
    /// How many of a row's flags are conditions.
    bits: u32,
}

/// How far the DFA has come in one attempt.
#[derive(Clone, Copy)]
pub(super) struct Scan {
    state: State,
    row: Row,
    /// The bytes read, behind a leading 1, for as long as they fit.
    bytes: u64,
    /// The union of the flags of the rows read.
    all_flags: u64,
    /// The end of the preferred match so far, or [`NO_ROW`], and what `bytes` was there.
    found: (Row, u64),
}

/// The buffers of the DFA and of the backtracker, which it calls for labels.
#[derive(Default)]
pub(in crate::pattern) struct Scratch {
    pub(super) backtracker: Backtracker,
    /// Present only after an attempt of the DFA has been suspended.
    pub(super) scan: Option<Scan>,
    labels: LabelCache,
}

impl Scratch {
    pub fn trim(&mut self, max_bytes: usize) {
        if self.backtracker.bytes() > max_bytes {
            self.backtracker = Backtracker::default();
        }
    }
}

impl Dfa {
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
            // This table has no byte classes, so it can be larger than the one that it is made from.
            if size_of_val(&transitions[..]) > 4 * MAX_DFA_BYTES {
                return None;
            }
        }
        Some(Self { start, transitions, bits })
    }

    pub fn bytes(&self) -> usize {
        self.transitions.capacity() * size_of::<State>()
    }

    /// Makes an attempt, or goes on with the one that was suspended with this scratch.
    #[inline]
    pub fn attempt(&self, attempt: Attempt<'_>, fuel: &mut i64, scratch: &mut Scratch) -> Result<Outcome> {
        let (search, start) = (attempt.search, attempt.open.start);
        let (deadline, mut scan) = (search.deadline(start), scratch.scan.take().unwrap_or_else(|| self.start(start)));
        let outcome = loop {
            let (from, limit) = (scan.row, scan.row + search.meter.slice());
            scan = self.advance(search, scan, search.ready.clamp(from, limit), search.latest_before(deadline));
            *fuel -= (scan.row - from) as i64;
            search.meter.spend(1 + scan.row - from);
            match () {
                () if *fuel < 0 => break Outcome::OutOfFuel,
                () if scan.row == limit && search.meter.is_out_of_time()? => break Outcome::Suspended,
                () if scan.row == limit => {}
                () if scan.all_flags & UNEVALUATED != 0 => break scratch.backtracker.attempt(attempt, fuel)?,
                () => break self.finish(attempt, scan, deadline, scratch)?,
            }
        };
        if outcome == Outcome::Suspended {
            scratch.scan = Some(scan);
        }
        Ok(outcome)
    }

    #[inline]
    fn start(&self, row: Row) -> Scan {
        let found = (if self.start & ACCEPTS != 0 { row } else { NO_ROW }, 1);
        Scan { state: self.start, row, bytes: 1, all_flags: 0, found }
    }

    /// Reads rows while the automaton wants them, up to `end` and no later than `latest`.
    #[inline]
    fn advance(&self, search: &Search<'_>, mut scan: Scan, end: Row, latest: Time) -> Scan {
        let (mut rows, byte_mask) = (search.tape.few_rows(scan.row..end), (1 << self.bits) - 1);
        while scan.state & WANTS_ROW != 0 {
            let Some(words) = rows.next().filter(|words| search.tape.time_in(words) <= latest) else { break };
            let flags = words[FLAGS];
            scan.all_flags |= flags;
            scan.bytes = scan.bytes << self.bits.max(1) | flags & byte_mask;
            scan.state = self.transitions[(scan.state >> FLAG_BITS) as usize + (flags & byte_mask) as usize];
            scan.row += 1;
            scan.found = select_unpredictable(scan.state & ACCEPTS != 0, (scan.row, scan.bytes), scan.found);
        }
        scan
    }

    /// Works out the outcome of a scan that can go no further, and labels its match if the clause reads labels.
    #[inline]
    fn finish(&self, attempt: Attempt<'_>, scan: Scan, deadline: Time, scratch: &mut Scratch) -> Result<Outcome> {
        let (search, start) = (attempt.search, attempt.open.start);
        let (Scan { state, row, found: (end, bytes), .. }, Scratch { backtracker, labels, .. }) = (scan, scratch);
        let mut at = if row > start { search.tested_at(row - 1) } else { search.tape.time(start) };
        if state & WANTS_ROW != 0 {
            let Next::Nothing(time) = search.next(row, deadline) else { return Ok(Outcome::Waiting) };
            at = at.max(time);
        }
        if end == NO_ROW || !search.analysis.reads_labels {
            backtracker.runs.clear();
            return Ok(Outcome::Over { end: (end != NO_ROW).then_some(end), at });
        }
        let key = ((end - start) * u64::from(self.bits.max(1)) < 64).then_some(bytes);
        if backtracker.is_suspended() || !key.is_some_and(|key| labels.get(key, start, &mut backtracker.runs)) {
            // The partition's fuel is left alone, so that what a thread's cache holds has no say in the engine.
            let mut fuel = ((end - start) as i64 + SPARE_LABELLING_ROWS) * search.analysis.fuel_per_row;
            match backtracker.attempt(Attempt { known_end: end, ..attempt }, &mut fuel)? {
                Outcome::Over { .. } => key.into_iter().for_each(|key| labels.insert(key, start, &backtracker.runs)),
                unfinished => return Ok(unfinished),
            }
        }
        Ok(Outcome::Over { end: Some(end), at })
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

/// The labels of short matches, by their bytes. Equal bytes have the same preferred mapping.
///
/// It is a direct-mapped cache of 1,024 matches with fewer than 64 rows each, so it never takes much over a megabyte.
#[derive(Default)]
struct LabelCache(Vec<(u64, Vec<Run>)>);

impl LabelCache {
    const SLOT_BITS: u32 = 10;

    fn slot(key: u64) -> usize {
        (key.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (u64::BITS - Self::SLOT_BITS)) as usize
    }

    /// Puts in `runs` the labels of a match at `start` that has these bytes. Returns false if they are not known.
    #[inline]
    fn get(&self, key: u64, start: Row, runs: &mut Vec<Run>) -> bool {
        let Some((_, known)) = self.0.get(Self::slot(key)).filter(|(held, _)| *held == key) else { return false };
        runs.clear();
        runs.extend(known.iter().map(|run| Run { start: start + run.start, ..*run }));
        true
    }

    fn insert(&mut self, key: u64, start: Row, runs: &[Run]) {
        self.0.resize(1 << Self::SLOT_BITS, (0, Vec::new()));
        let from_zero = runs.iter().map(|run| Run { start: run.start - start, ..*run });
        self.0[Self::slot(key)] = (key, from_zero.collect());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pattern::fixtures::{clause, flags, pattern};
    use crate::pattern::program::Label;

    /// How many rows the DFA reads before it wants no more, and the length of its match.
    fn run(text: &str, rows: &str) -> (usize, Option<usize>) {
        let dfa = Dfa::build(&clause(&pattern(text))).unwrap();
        let mut states = vec![dfa.start];
        for flags in flags(rows) {
            let Some(&state) = states.last().filter(|&state| state & WANTS_ROW != 0) else { break };
            states.push(dfa.transitions[(state >> FLAG_BITS) as usize + flags as usize]);
        }
        (states.len() - 1, states.iter().rposition(|state| state & ACCEPTS != 0))
    }

    #[test]
    fn it_finds_the_preferred_match_and_reads_no_row_too_many() {
        assert_eq!(run("A B", "A B B"), (2, Some(2)));
        assert_eq!(run("A B+", "A B B C B"), (4, Some(3)));
        assert_eq!(run("A B+?", "A B B C B"), (2, Some(2)));
        assert_eq!(run("A | A B", "A B"), (1, Some(1)));
        assert_eq!(run("A+ B", "A AB A C"), (4, Some(2)));
        assert_eq!(run("A B", "A C B"), (2, None));
    }

    #[test]
    fn it_declines_anchors_and_tables_that_would_be_too_large() {
        assert!(Dfa::build(&clause(&pattern("A $"))).is_none());
        assert!(Dfa::build(&clause(&pattern(&format!("A* B {}", "A".repeat(20))))).is_none());
    }

    #[test]
    fn cached_labels_move_to_where_the_match_starts() {
        let run = |variable, start| Run { label: Label { variable, excluded: false }, start };
        let (mut cache, mut runs) = (LabelCache::default(), Vec::new());
        cache.insert(0b1101, 10, &[run(0, 10), run(1, 12)]);
        assert!(!cache.get(0b1100, 50, &mut runs) && cache.get(0b1101, 50, &mut runs));
        assert_eq!(runs, [run(0, 50), run(1, 52)]);
    }
}
