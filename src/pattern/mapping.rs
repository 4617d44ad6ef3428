//! A mapping is one way to label rows with the pattern's variables. Navigations find a row in one.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::program::Label;
use super::syntax::Variable;
use super::tape::{Row, Tape};

/// Rows with the same label, from `start` until the next run or the end of the mapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub(super) struct Run {
    pub label: Label,
    pub start: Row,
}

/// The rows that an expression speaks of: a variable's, a subset's, or all of the match.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum VariableSet {
    All,
    Of(Vec<Variable>),
}

impl VariableSet {
    #[inline]
    pub fn contains(&self, variable: Variable) -> bool {
        match self {
            Self::All => true,
            Self::Of(variables) => match variables[..] {
                [only] => only == variable,
                _ => variables.contains(&variable),
            },
        }
    }
}

/// The end of a mapping from which `FIRST` or `LAST` counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Edge {
    First,
    Last,
}

/// What a navigation reads from the row at which it arrives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Field {
    Column(usize),
    Classifier,
}

/// `PREV(LAST(A.price, 1), 2)` counts `skip` = 1 of A's rows from the last, and then moves `offset` = -2
/// rows in the partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Navigation {
    pub rows: VariableSet,
    pub from: Edge,
    pub skip: u64,
    pub offset: i64,
    pub field: Field,
}

/// The rows from `start` to `end`, each with its label. Equal labels in a row are held as one [`Run`].
#[derive(Clone, Copy, Debug)]
pub(super) struct Mapping<'a> {
    pub start: Row,
    pub end: Row,
    /// Empty if nothing in the clause reads labels.
    pub runs: &'a [Run],
}

impl<'a> Mapping<'a> {
    #[inline]
    pub fn spans(self) -> impl DoubleEndedIterator<Item = (Label, Range<Row>)> + 'a {
        (0..self.runs.len()).map(move |index| {
            let end = self.runs.get(index + 1).map_or(self.end, |next| next.start);
            (self.runs[index].label, self.runs[index].start..end)
        })
    }

    pub fn label(self, row: Row) -> Option<Label> {
        let run = self.runs.partition_point(|run| run.start <= row).checked_sub(1)?;
        (row < self.end).then(|| self.runs[run].label)
    }

    pub fn count(self, rows: &VariableSet) -> u64 {
        match rows {
            VariableSet::All => self.end - self.start,
            _ => self.spans_of(rows).map(|span| span.end - span.start).sum(),
        }
    }

    #[inline]
    pub fn spans_of(self, rows: &VariableSet) -> impl DoubleEndedIterator<Item = Range<Row>> {
        self.spans().filter(|(label, _)| rows.contains(label.variable)).map(|(_, span)| span)
    }

    /// The row of `rows` that comes `skip` after the first, or `skip` before the last.
    #[inline]
    pub fn find(self, rows: &VariableSet, from: Edge, mut skip: u64) -> Option<Row> {
        let mut look_in = |span: Range<Row>| {
            let length = span.end - span.start;
            if skip >= length {
                skip -= length;
                return None;
            }
            Some(if from == Edge::First { span.start + skip } else { span.end - 1 - skip })
        };
        match (rows, from) {
            (VariableSet::All, _) => look_in(self.start..self.end),
            (_, Edge::First) => self.spans_of(rows).find_map(look_in),
            (_, Edge::Last) => self.spans_of(rows).rev().find_map(look_in),
        }
    }

    /// The row at which a navigation arrives, if the partition has it.
    #[inline]
    pub fn navigate(self, tape: &Tape, to: &Navigation) -> Option<Row> {
        tape.neighbour(self.find(&to.rows, to.from, to.skip)?, to.offset)
    }
}
