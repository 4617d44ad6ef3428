//! Small clauses and rows for unit tests, built without SQL.
//!
//! The variables are `A`, `B` and `C`, and the one column is an integer `v`.

use std::iter::Peekable;
use std::str::Chars;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use arrow::datatypes::DataType;

use super::clause::{Clause, Condition, RowsPerMatch, Skip};
use super::column::Codec;
use super::limits::{Interrupt, Limits};
use super::neighbours::NeighbourComparisons;
use super::program::Program;
use super::syntax::{Anchor, Pattern, Quantifier};
use super::tape::{Layout, Tape};
use super::value::{Kind, Value};

/// Parses letters, `$`, `(`, `)`, `|`, and the quantifiers `*`, `+` and `?`, which a further `?` makes reluctant.
pub fn pattern(text: &str) -> Pattern {
    alternatives(&mut text.replace(' ', "").chars().peekable())
}

fn alternatives(text: &mut Peekable<Chars<'_>>) -> Pattern {
    let mut branches = vec![Vec::new()];
    while let Some(next) = text.next().filter(|&next| next != ')') {
        let terms = branches.last_mut().unwrap();
        match next {
            '|' => branches.push(Vec::new()),
            '(' => terms.push(alternatives(text)),
            '$' => terms.push(Pattern::Anchor(Anchor::End)),
            '*' | '+' | '?' => {
                let (min, max, greedy) =
                    ((next == '+').into(), (next == '?').then_some(1), text.next_if_eq(&'?').is_none());
                let body = Box::new(terms.pop().unwrap());
                terms.push(Pattern::Repeat(body, Quantifier { min, max, greedy }));
            }
            letter => terms.push(Pattern::Variable(letter as u16 - 'A' as u16)),
        }
    }
    Pattern::Alternatives(branches.into_iter().map(Pattern::Sequence).collect())
}

/// A clause with the default options and no measures, whose conditions are only the flags of the rows.
pub fn clause(pattern: &Pattern) -> Clause {
    Clause {
        program: Program::compile(pattern).unwrap(),
        layout: Layout::new(&[Kind::Int], true),
        names: ["A", "B", "C"].map(|name| Value::Bytes(name.as_bytes().into())).into(),
        conditions: [1, 2, 4].map(|flag| Condition { flag, ..Condition::default() }).into(),
        comparisons: NeighbourComparisons::default(),
        accessors: Vec::new(),
        measures: Vec::new(),
        rows_per_match: RowsPerMatch::One,
        skip: Skip::PastLastRow,
        incremental: false,
        within: None,
        look_behind: 0,
        look_ahead: 0,
        reads_before_match: false,
        reads_match_number: false,
        conditions_read_match_number: false,
    }
}

/// The flags of a row for each word of `text`, which lists the variables that the row meets.
pub fn flags(text: &str) -> Vec<u64> {
    let flag = |letter: u8| if letter.is_ascii_uppercase() { 1 << (letter - b'A') } else { 0 };
    text.split(' ').map(|word| word.bytes().map(flag).sum()).collect()
}

/// Rows with these flags. The ordinal, the time and `v` of each are its number.
pub fn tape(clause: &Clause, flags: &[u64]) -> Tape {
    let mut tape = Tape::blank(&clause.layout, flags.iter().enumerate().map(|(row, it)| (row as u64, row as i64, !it)));
    let values: ArrayRef = Arc::new(Int64Array::from_iter_values(0..flags.len() as i64));
    Codec::new(&DataType::Int64).unwrap().fill(&mut tape, clause.layout.cell(0), &values, 0..flags.len()).unwrap();
    tape
}

pub fn limits(memory: usize) -> Limits {
    Limits { interrupt: Interrupt::default(), memory, condition_errors: None }
}
