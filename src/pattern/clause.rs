//! A `MATCH_RECOGNIZE` clause, ready to run.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::aggregate::{Aggregate, Partial};
use super::mapping::{Edge, Field, Mapping, Navigation, VariableSet};
use super::neighbours::NeighbourComparisons;
use super::program::Program;
use super::scalar::{Scalar, Scope};
use super::syntax::Variable;
use super::tape::{Layout, Row, Tape};
use super::value::Value;

/// Where the next attempt starts after a match.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Skip {
    PastLastRow,
    ToNextRow,
    ToVariable { edge: Edge, rows: VariableSet, name: String },
}

/// `ONE ROW PER MATCH`, or one of the forms of `ALL ROWS PER MATCH`.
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
    /// Those of these terms that can fail. The engines evaluate them for rows that are
    /// [`UNEVALUATED`](super::UNEVALUATED).
    pub by_column: Vec<Scalar>,
    /// The terms that read the match so far.
    pub by_row: Vec<Scalar>,
}

/// A value that an expression reads from a mapping, such as `FIRST(A.price)` or `sum(B.size)`.
#[derive(Debug)]
pub(crate) enum Accessor {
    Row(Navigation),
    Aggregate(Aggregate),
}

/// One value of each output row. The clause's expressions are evaluated on these, by column.
#[derive(Debug)]
pub(crate) enum Measure {
    /// A column of the output row itself, with `ALL ROWS PER MATCH`.
    Column(usize),
    /// The number of the match in its partition, from 1.
    MatchNumber,
    /// When the match was decided, in units of `tick` nanoseconds.
    DecidedAt { tick: i64 },
    /// A `running` accessor sees the match only as far as the output row.
    Accessor { accessor: Accessor, running: bool },
}

/// A `MATCH_RECOGNIZE` clause in the form that the engines run: a program, a condition for each variable, and the
/// measures. Its columns are those of its `layout`. It never changes, and any number of partitions share it.
#[derive(Debug)]
pub(crate) struct Clause {
    pub program: Program,
    pub layout: Layout,
    /// By variable: its name, as `CLASSIFIER()` gives it.
    pub names: Vec<Value>,
    /// By variable.
    pub conditions: Vec<Condition>,
    /// The terms that are evaluated on the tape, before a search.
    pub comparisons: NeighbourComparisons,
    /// What the conditions read.
    pub accessors: Vec<Accessor>,
    pub measures: Vec<Measure>,
    pub rows_per_match: RowsPerMatch,
    pub skip: Skip,
    pub incremental: bool,
    /// The length of `WITHIN`, in nanoseconds.
    pub within: Option<i64>,
    /// The largest offsets of `PREV` and `NEXT`.
    pub look_behind: u64,
    pub look_ahead: u64,
    /// Whether some `PREV` can reach a row before the first of the match.
    pub reads_before_match: bool,
    /// Whether a measure or a condition reads `MATCH_NUMBER()`, and whether a condition does.
    pub reads_match_number: bool,
    pub conditions_read_match_number: bool,
}

impl Clause {
    /// The accessors that a variable's condition reads.
    pub(super) fn accessors_of(&self, variable: Variable) -> BTreeSet<usize> {
        let nodes = Scalar::nodes(&self.conditions[usize::from(variable)].by_row);
        nodes.filter_map(|node| if let Scalar::Accessor(index) = node { Some(*index) } else { None }).collect()
    }

    /// Whether testing a row by the terms that read the match can give an error.
    pub(super) fn can_fail(&self, variable: Variable) -> bool {
        Scalar::nodes(&self.conditions[usize::from(variable)].by_row).any(|node| match node {
            Scalar::Accessor(index) => matches!(&self.accessors[*index], Accessor::Aggregate(it) if !it.counts_rows()),
            Scalar::Call(..) | Scalar::Floating(..) | Scalar::Exact(..) => true,
            _ => matches!(node, Scalar::Within { .. } | Scalar::Sign { .. }),
        })
    }

    /// What the arguments of an aggregate see at one row of a match.
    #[inline]
    pub(super) fn scope<'a>(&'a self, tape: &'a Tape, row: Row, variable: Variable, match_number: i64) -> Scope<'a> {
        Scope { tape, row, classifier: &self.names[usize::from(variable)], match_number, access: &|_| Value::Null }
    }

    /// A field of the row at which a navigation arrived, if it arrived.
    #[inline]
    pub(super) fn read(&self, tape: &Tape, mapping: Mapping<'_>, row: Option<Row>, field: Field) -> Value {
        match (row, field) {
            (None, _) => Value::Null,
            (Some(row), Field::Column(column)) => tape.value(row, self.layout.cell(column)),
            (Some(row), Field::Classifier) => {
                mapping.label(row).map_or(Value::Null, |label| self.names[usize::from(label.variable)].clone())
            }
        }
    }

    /// Works out an accessor from the whole of a mapping.
    #[inline]
    pub(super) fn access(&self, accessor: &Accessor, tape: &Tape, mapping: Mapping<'_>, match_number: i64) -> Value {
        match accessor {
            Accessor::Row(to) => self.read(tape, mapping, mapping.navigate(tape, to), to.field),
            Accessor::Aggregate(it) if it.counts_rows() => Value::Int(mapping.count(&it.rows) as i64),
            Accessor::Aggregate(aggregate) if let Some(value) = aggregate.of_plain_column(tape, mapping) => value,
            Accessor::Aggregate(aggregate) => {
                let mut partial = Partial::default();
                for (label, span) in mapping.spans().filter(|(label, _)| aggregate.rows.contains(label.variable)) {
                    let scope = |row| self.scope(tape, row, label.variable, match_number);
                    span.for_each(|row| aggregate.add(&mut partial, &scope(row)));
                }
                aggregate.result(&partial)
            }
        }
    }
}
