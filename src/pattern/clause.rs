//! A `MATCH_RECOGNIZE` clause, ready to run.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::aggregate::{Aggregate, Partial};
use super::output::Measure;
use super::program::Program;
use super::ranking::Rankings;
use super::reading::{Edge, Field, Navigation, Reading, VariableSet};
use super::scalar::{Scalar, Scope, recall_nothing};
use super::syntax::{Anchor, Variable};
use super::tape::{Layout, Row, Tape};
use super::value::Value;

/// Where the next attempt starts after a match.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Skip {
    PastLastRow,
    ToNextRow,
    ToVariable { edge: Edge, rows: VariableSet, name: String },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum RowsPerMatch {
    One,
    AllShowEmpty,
    AllOmitEmpty,
    AllWithUnmatched,
}

/// The condition of a variable, as terms that must all hold.
#[derive(Debug, Default)]
pub(crate) struct Condition {
    /// The flag that a row has if it passed the terms evaluated by column, or 0 if there are none.
    pub flag: u64,
    /// Those of them that can fail, for rows that are [`super::UNSURE`].
    pub by_column: Vec<Scalar>,
    /// The terms that read the match so far.
    pub by_row: Vec<Scalar>,
}

/// Something that an expression reads from the match.
#[derive(Debug)]
pub(crate) enum Recall {
    Row(Navigation),
    Aggregate(Aggregate),
}

#[derive(Debug)]
pub(crate) struct Clause {
    pub program: Program,
    pub layout: Layout,
    /// By variable: its name, as `CLASSIFIER()` gives it.
    pub names: Vec<Value>,
    /// By variable.
    pub conditions: Vec<Condition>,
    /// The terms that are evaluated on the tape, before a search.
    pub rankings: Rankings,
    /// What the conditions read.
    pub recalls: Vec<Recall>,
    pub measures: Vec<Measure>,
    pub rows_per_match: RowsPerMatch,
    pub skip: Skip,
    pub incremental: bool,
    /// In nanoseconds.
    pub within: Option<i64>,
    /// The largest offsets of `PREV` and `NEXT`.
    pub look_behind: u64,
    pub look_ahead: u64,
    /// Whether some `PREV` can reach a row before the first of the match.
    pub reads_before_match: bool,
    pub measures_read_match_number: bool,
    pub conditions_read_match_number: bool,
}

impl Clause {
    pub(super) fn numbers_matches(&self) -> bool {
        self.measures_read_match_number || self.conditions_read_match_number
    }

    /// Whether an attempt's match is decided without waiting for earlier attempts.
    pub(super) fn has_independent_attempts(&self) -> bool {
        self.skip == Skip::ToNextRow && !self.numbers_matches() && self.rows_per_match != RowsPerMatch::AllWithUnmatched
    }

    /// Whether a partition with no open attempt and no match still differs from a new one.
    pub(super) fn remembers_partitions(&self) -> bool {
        self.reads_before_match || self.program.asserts(Anchor::Start)
    }

    /// Whether the output depends on more than where a match starts and ends.
    pub(super) fn reads_labels(&self) -> bool {
        self.rows_per_match != RowsPerMatch::One
            || matches!(self.skip, Skip::ToVariable { .. })
            || self.measures.iter().any(Measure::reads_labels)
    }

    /// The recalls that a variable's condition reads.
    pub(super) fn recalls_of(&self, variable: Variable) -> BTreeSet<usize> {
        let mut recalls = BTreeSet::new();
        for term in &self.conditions[usize::from(variable)].by_row {
            term.walk(&mut |node| {
                if let Scalar::Recall(index) = node {
                    recalls.insert(*index);
                }
            });
        }
        recalls
    }

    /// Whether testing a row by the terms that read the match can give an error.
    pub(super) fn can_fail(&self, variable: Variable) -> bool {
        let mut can_fail = false;
        for term in &self.conditions[usize::from(variable)].by_row {
            term.walk(&mut |node| {
                can_fail |= match node {
                    Scalar::Recall(index) => {
                        matches!(&self.recalls[*index], Recall::Aggregate(all) if !all.counts_rows())
                    }
                    _ => {
                        matches!(
                            node,
                            Scalar::Call(..)
                                | Scalar::Floating(..)
                                | Scalar::Exact(..)
                                | Scalar::Within { .. }
                                | Scalar::Sign { .. }
                        )
                    }
                }
            });
        }
        can_fail
    }

    /// What the arguments of an aggregate see at one row of a match.
    #[inline]
    pub(super) fn scope<'a>(&'a self, tape: &'a Tape, row: Row, variable: Variable, match_number: i64) -> Scope<'a> {
        Scope { tape, row, classifier: &self.names[usize::from(variable)], match_number, recall: &recall_nothing }
    }

    /// A field of the row at which a navigation arrived, if it arrived.
    #[inline]
    pub(super) fn read(&self, tape: &Tape, reading: Reading<'_>, row: Option<Row>, field: Field) -> Value {
        match (row, field) {
            (None, _) => Value::Null,
            (Some(row), Field::Column(column)) => tape.value(row, self.layout.cell(column)),
            (Some(row), Field::Classifier) => {
                reading.label(row).map_or(Value::Null, |label| self.names[usize::from(label.variable)].clone())
            }
        }
    }

    /// Works out a recall from the whole of a reading.
    #[inline]
    pub(super) fn recall(&self, recall: &Recall, tape: &Tape, reading: Reading<'_>, match_number: i64) -> Value {
        match recall {
            Recall::Row(navigation) => {
                let row = reading.find(&navigation.rows, navigation.from, navigation.skip);
                self.read(tape, reading, row.and_then(|row| tape.neighbour(row, navigation.offset)), navigation.field)
            }
            Recall::Aggregate(aggregate) if aggregate.counts_rows() => {
                Value::Int(reading.count(&aggregate.rows) as i64)
            }
            Recall::Aggregate(aggregate) if let Some(value) = aggregate.of_plain_column(tape, reading) => value,
            Recall::Aggregate(aggregate) => {
                let mut partial = Partial::default();
                for (label, span) in reading.spans().filter(|(label, _)| aggregate.rows.contains(label.variable)) {
                    span.for_each(|row| {
                        aggregate.add(&mut partial, &self.scope(tape, row, label.variable, match_number))
                    });
                }
                aggregate.result(&partial)
            }
        }
    }
}
