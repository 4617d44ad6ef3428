//! Tests of whole searches that SQL cannot steer: where they are suspended, and how much work and memory they take.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Int64Type};
use itertools::Itertools;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::fixtures::{clause, limits, pattern, tape};
use super::*;
use crate::error::{Code, Result};
use crate::kernels::budget::Budget;
use crate::types::time::{END, MIN_TIME, Time};

const ENGINES: [Engine; 3] = [Engine::General, Engine::Backtrack, Engine::Table];
const MORE_TO_COME: Frontier = Frontier { horizon: MIN_TIME, ended: false };
const ENDED: Frontier = Frontier { horizon: END, ended: true };

/// An output row: its ordinal, when it was decided, and its measures.
type Line = (u64, Time, Vec<Option<i64>>);

/// One partition, which is given the rows of a tape in turn.
struct Run<'a> {
    engines: &'a Engines,
    input: &'a Tape,
    partition: Partition,
    limits: Limits,
    scratch: Scratch,
}

impl<'a> Run<'a> {
    fn new(engines: &'a Engines, input: &'a Tape) -> Self {
        Self {
            engines,
            input,
            partition: Partition::new(engines),
            limits: limits(1 << 30),
            scratch: Scratch::default(),
        }
    }

    fn append_until(&mut self, end: u64) {
        let rows = self.partition.tape.end()..end;
        self.partition.tape.extend(&self.engines.clause.layout, self.input, rows);
    }

    /// One call, with an output of its own.
    fn call(&mut self, frontier: Frontier, budget: Budget) -> Result<(Searched, Vec<Line>)> {
        let Self { engines, limits, scratch, .. } = self;
        let codecs = vec![Codec::new(&DataType::Int64)?; engines.clause.measures.len()];
        let mut output = Output::new(&codecs, limits);
        let searched = self.partition.search(engines, frontier, limits, budget, scratch, &mut output)?;
        let (columns, stamps) = output.finish()?;
        let columns =
            columns.iter().map(|column| column.as_primitive::<Int64Type>().iter().collect_vec()).collect_vec();
        let line = |(row, it): (usize, &Stamp)| (it.ordinal, it.decided, columns.iter().map(|all| all[row]).collect());
        Ok((searched, stamps.iter().enumerate().map(line).collect()))
    }

    fn search(&mut self, frontier: Frontier) -> Vec<Line> {
        let (searched, lines) = self.call(frontier, Budget::UNLIMITED).unwrap();
        assert_eq!(searched, Searched::Done);
        lines
    }

    /// Searches on the least budget there is, and checks each output bound. Also returns the number of suspensions.
    fn search_in_pieces(&mut self, frontier: Frontier) -> (Vec<Line>, usize) {
        let (mut all, mut bound) = (Vec::new(), (MIN_TIME, 0));
        for suspensions in 0.. {
            let (searched, lines) = self.call(frontier, Budget::new(0, Duration::ZERO)).unwrap();
            assert!(lines.iter().all(|line| line.1 >= bound.0 && line.0 >= bound.1), "{lines:?} is below {bound:?}");
            all.extend(lines);
            if searched == Searched::Done {
                return (all, suspensions);
            }
            bound = self.partition.next_output_bound();
            if suspensions % 3 == 0 {
                self.scratch = Scratch::default();
            }
        }
        unreachable!()
    }

    fn restart(&mut self) {
        let (bookmark, end) = (self.partition.bookmark(self.engines), self.partition.tape.end());
        self.partition = Partition::resume(self.engines, bookmark);
        self.append_until(end);
    }
}

fn value_of(clause: &Clause) -> Scalar {
    Scalar::Cell { cell: clause.layout.cell(0), offset: 0 }
}

fn first_value(rows: VariableSet) -> Accessor {
    Accessor::Row(Navigation { rows, from: Edge::First, skip: 0, offset: 0, field: Field::Column(0) })
}

fn sum_of(clause: &Clause, variable: Variable) -> Accessor {
    let rows = VariableSet::Of(vec![variable]);
    Accessor::Aggregate(Aggregate { rows, fold: Fold::Sum, arguments: vec![value_of(clause)], filter: None })
}

fn random_pattern(random: &mut StdRng, depth: u32) -> String {
    let term = match if depth == 0 { 0 } else { random.random_range(0..6) } {
        0 => ["A", "A", "A", "B", "B", "B", "C", "C", "$"].choose(random).unwrap().to_string(),
        1 => format!("({}|{})", random_pattern(random, depth - 1), random_pattern(random, depth - 1)),
        _ => format!("({}{})", random_pattern(random, depth - 1), random_pattern(random, depth - 1)),
    };
    term + ["", "", "", "", "+", "+", "*", "?", "+?", "*?"].choose(random).unwrap()
}

/// A random clause, and rows with long runs of equal flags, which make searches hard.
fn random_case(seed: u64, engine: Engine) -> (Engines, Tape) {
    let random = &mut StdRng::seed_from_u64(seed);
    let text = random_pattern(random, 2);
    let mut clause = clause(&pattern(&text));
    clause.skip = if random.random() { Skip::PastLastRow } else { Skip::ToNextRow };
    clause.within = random.random_bool(0.3).then(|| random.random_range(1..40));
    clause.look_ahead = random.random_bool(0.2).into();
    match random.random_range(0..5) {
        0 => clause.rows_per_match = RowsPerMatch::AllShowEmpty,
        1 => clause.rows_per_match = RowsPerMatch::AllWithUnmatched,
        2 => clause.incremental = !text.contains('$'),
        _ => {}
    }
    if random.random_bool(0.7) {
        clause.measures.push(Measure::Accessor { accessor: sum_of(&clause, 1), running: true });
    }
    if random.random_bool(0.2) {
        clause.measures.push(Measure::MatchNumber);
        clause.reads_match_number = true;
    }
    if random.random_bool(0.4) {
        let distance = Scalar::Exact(Arithmetic::Subtract, Box::new([value_of(&clause), Scalar::Accessor(0)]));
        let least = Scalar::Constant(Value::Int(random.random_range(0..30)));
        clause.accessors.push(first_value(VariableSet::All));
        let is_greater = Comparison::Is(std::cmp::Ordering::Greater);
        clause.conditions[2].by_row.push(Scalar::Compare(is_greater, Box::new([distance, least])));
    }
    let runs = (0..8).flat_map(|_| vec![random.random_range(0..8); random.random_range(1..25)]);
    let rows = tape(&clause, &runs.collect_vec());
    let mut engines = Engines::new(clause, engine);
    // This has the meter ask every few steps, so that a search is cut almost everywhere that it can be.
    engines.analysis.steps_per_test = 1 << random.random_range(8..=12);
    (engines, rows)
}

#[test]
fn a_search_gives_the_same_rows_wherever_it_is_suspended() {
    let mut suspensions = [0; ENGINES.len()];
    for seed in 0..150 {
        let answers = ENGINES.map(|engine| {
            let (engines, rows) = random_case(seed, engine);
            let (mut whole, mut cut, mut answer) = (Run::new(&engines, &rows), Run::new(&engines, &rows), Vec::new());
            for (end, frontier) in
                [(rows.end() / 2, MORE_TO_COME), (rows.end() / 2 + 1, MORE_TO_COME), (rows.end(), ENDED)]
            {
                whole.append_until(end);
                cut.append_until(end);
                let (expected, (lines, count)) = (whole.search(frontier), cut.search_in_pieces(frontier));
                assert_eq!(lines, expected, "seed {seed}, {engine}");
                assert_eq!(
                    cut.partition.bookmark(&engines),
                    whole.partition.bookmark(&engines),
                    "seed {seed}, {engine}"
                );
                suspensions[engines.chosen as usize] += count;
                answer.push(lines.into_iter().sorted().collect_vec());
            }
            answer
        });
        assert!(answers.iter().all_equal(), "the engines differ on seed {seed}");
    }
    assert!(suspensions.iter().all(|&count| count > 1_000), "{suspensions:?}");
}

#[test]
fn the_bookmark_of_a_suspended_search_leads_to_the_rest_of_its_rows() {
    for (seed, engine) in (200..260).cartesian_product(ENGINES) {
        let (engines, rows) = random_case(seed, engine);
        let (mut whole, mut cut, mut lines) = (Run::new(&engines, &rows), Run::new(&engines, &rows), Vec::new());
        whole.append_until(rows.end());
        cut.append_until(rows.end());
        for _ in 0..seed % 50 {
            lines.extend(cut.call(ENDED, Budget::new(0, Duration::ZERO)).unwrap().1);
        }
        cut.restart();
        lines.extend(cut.search(ENDED));
        let expected = whole.search(ENDED).into_iter().sorted().collect_vec();
        assert_eq!(lines.into_iter().sorted().collect_vec(), expected, "seed {seed}, {engine}");
    }
}

#[test]
fn one_long_attempt_is_suspended_by_every_engine() {
    for engine in ENGINES {
        let engines = Engines::new(clause(&pattern("A+ B")), engine);
        let rows = tape(&engines.clause, &[vec![1; 100_000], vec![2]].concat());
        let mut run = Run::new(&engines, &rows);
        run.append_until(rows.end());
        let (lines, suspensions) = run.search_in_pieces(ENDED);
        assert_eq!(lines, [(0, 100_000, vec![])]);
        assert!(suspensions >= 10, "{engine} was suspended {suspensions} times");
    }
}

#[test]
fn the_output_bound_moves_on_while_many_matches_are_released_at_once() {
    let engines = Engines::new(Clause { skip: Skip::ToNextRow, ..clause(&pattern("A+")) }, Engine::General);
    let rows = tape(&engines.clause, &[1; 1_000]);
    let mut run = Run::new(&engines, &rows);
    run.append_until(rows.end());
    for start in 0..1_000 {
        let (searched, lines) = run.call(ENDED, Budget::UNLIMITED.with_bytes(1)).unwrap();
        assert_eq!((searched, lines), (Searched::Suspended, vec![(start, END, vec![])]));
        assert_eq!(run.partition.next_output_bound(), (END, start));
    }
}

/// A condition that no row meets, and that counts how often it is tested.
#[derive(Debug, Default)]
struct Never(AtomicUsize);

impl ExternalFunction for Never {
    fn call(&self, _: &[Value]) -> Result<Value> {
        self.0.fetch_add(1, Ordering::Relaxed);
        Ok(Value::from_bool(false))
    }
}

#[test]
fn one_open_attempt_takes_linear_work_however_its_rows_come() {
    const ROWS: u64 = 3_000;
    for (engine, batch) in ENGINES.into_iter().cartesian_product([1, 100, ROWS]) {
        let (mut clause, never) = (clause(&pattern("A B*? C")), Arc::new(Never::default()));
        clause.accessors.push(first_value(VariableSet::Of(vec![0])));
        clause.conditions[2].by_row.push(Scalar::Call(never.clone(), vec![Scalar::Accessor(0)]));
        let (rows, engines) = (tape(&clause, &[7; ROWS as usize + 1]), Engines::new(clause, engine));
        let mut run = Run::new(&engines, &rows);
        for end in (batch..=ROWS).step_by(batch as usize) {
            run.append_until(end);
            assert_eq!(run.search(MORE_TO_COME), []);
        }
        let live = never.0.swap(0, Ordering::Relaxed) as u64;
        run.restart();
        assert_eq!(run.search(MORE_TO_COME), []);
        run.append_until(ROWS + 1);
        assert_eq!(run.search(MORE_TO_COME), []);
        let restored = never.0.load(Ordering::Relaxed) as u64;
        assert!(live < 40 * ROWS && restored < 10 * ROWS, "{engine}, batches of {batch}: {live} and {restored} tests");
    }
}

#[test]
fn many_attempts_with_few_threads_each_take_little_memory() {
    let bounded = |body| Pattern::Repeat(Box::new(body), Quantifier { min: 1, max: Some(30), greedy: true });
    let nested = Pattern::Sequence(vec![bounded(bounded(pattern("A"))), pattern("B")]);
    let engines = Engines::new(clause(&nested), Engine::General);
    let rows = tape(&engines.clause, &[1; 1_200]);
    let mut run = Run { limits: limits(1 << 20), ..Run::new(&engines, &rows) };
    run.append_until(rows.end());
    assert_eq!(run.search(ENDED), []);
}

#[test]
fn threads_that_multiply_reach_the_memory_limit_within_a_step() {
    for engine in ENGINES {
        let (mut clause, never) = (clause(&pattern("(A | B)+ C")), Arc::new(Never::default()));
        let skip = 40;
        let history =
            Navigation { rows: VariableSet::All, from: Edge::Last, skip, offset: 0, field: Field::Classifier };
        clause.accessors.push(Accessor::Row(history));
        clause.conditions[2].by_row.push(Scalar::Call(never, vec![Scalar::Accessor(0)]));
        let (rows, engines) = (tape(&clause, &[7; 100]), Engines::new(clause, engine));
        let mut run = Run { limits: limits(4 << 20), ..Run::new(&engines, &rows) };
        run.append_until(rows.end());
        assert_eq!(run.call(ENDED, Budget::UNLIMITED).unwrap_err().code(), Code::OutOfMemory);
        assert!(run.partition.bytes() < 5 << 20);
    }
}
