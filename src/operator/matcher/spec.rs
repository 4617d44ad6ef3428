//! A `MATCH_RECOGNIZE` clause with its names resolved, before any choice of how to run it.

use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::DFSchemaRef;
use datafusion::logical_expr::Expr;
use serde::{Deserialize, Serialize};

use crate::expr::portable;
use crate::pattern::{Anchor, Field, Navigation, Pattern, RowsPerMatch, Skip, VariableSet};

/// Something that an expression of the clause reads. Each is a column of [`MatchSpec::slot_schema`],
/// which makes the rest of the expression ordinary SQL.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Slot {
    /// An input column of the current row, or of the row `offset` away from it.
    Row { column: usize, offset: i64 },
    /// The variable of the current row.
    Classifier,
    /// `MATCH_NUMBER()`
    MatchNumber,
    /// `MATCH_DECIDED_AT()`
    DecidedAt,
    /// A value of another row of the match, or of one near that.
    Navigate { to: Navigation, running: bool },
    /// The arguments of `call` read the slots of each of `rows` in turn.
    Aggregate {
        #[serde(with = "portable")]
        call: Expr,
        rows: VariableSet,
        running: bool,
    },
}

impl Slot {
    /// The input column that it reads, if any, and how far `PREV` or `NEXT` moves it.
    pub fn reach(&self) -> (Option<usize>, i64) {
        match *self {
            Self::Row { column, offset } => (Some(column), offset),
            Self::Navigate { ref to, .. } if let Field::Column(column) = to.field => (Some(column), to.offset),
            Self::Navigate { ref to, .. } => (None, to.offset),
            _ => (None, 0),
        }
    }

    pub(super) fn aggregate_call(&self) -> Option<&Expr> {
        if let Self::Aggregate { call, .. } = self { Some(call) } else { None }
    }
}

/// Where an output column comes from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Source {
    /// A column of `PARTITION BY`.
    Key(usize),
    /// The slot that has an input column of the output row.
    Input(usize),
    Measure(#[serde(with = "portable")] Expr),
}

/// A `MATCH_RECOGNIZE` clause as the binder leaves it: columns and variables are numbers, and conditions and measures
/// are ordinary expressions over [`Slot`]s. It can be serialized, to be sent to a worker.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct MatchSpec {
    #[serde(with = "portable")]
    pub input: SchemaRef,
    pub partition_by: Vec<usize>,
    /// Those of `ORDER BY`, and then any that break its ties.
    #[serde(with = "portable")]
    pub order_by: Vec<(usize, SortOptions)>,
    /// Whether the first of those is a rising time.
    pub is_ordered_by_time: bool,
    pub pattern: Pattern,
    pub variables: Vec<String>,
    /// By variable.
    #[serde(with = "portable")]
    pub conditions: Vec<Option<Expr>>,
    pub slots: Vec<Slot>,
    #[serde(with = "portable")]
    pub slot_schema: DFSchemaRef,
    pub sources: Vec<Source>,
    #[serde(with = "portable")]
    pub output: SchemaRef,
    pub rows_per_match: RowsPerMatch,
    pub skip: Skip,
    pub incremental: bool,
    pub within: Option<i64>,
    /// The input column that has the ordinals of the rows, if the matcher sees only some keys and cannot count them.
    pub ordinals: Option<usize>,
}

impl MatchSpec {
    /// Whether the clause itself depends on the times of rows, and not only on their order.
    pub fn reads_time(&self) -> bool {
        self.within.is_some() || self.slots.contains(&Slot::DecidedAt)
    }

    pub fn key_types(&self) -> impl Iterator<Item = DataType> {
        self.partition_by.iter().map(|&column| self.input.field(column).data_type().clone())
    }

    /// What makes an attempt depend on all the rows before it, if anything does.
    pub fn dependence(&self) -> Option<&'static str> {
        match () {
            () if self.skip != Skip::ToNextRow => Some("does not have AFTER MATCH SKIP TO NEXT ROW"),
            () if self.slots.contains(&Slot::MatchNumber) => Some("uses MATCH_NUMBER()"),
            () if self.pattern.has_anchor(Anchor::Start) => Some("uses ^"),
            () => None,
        }
    }

    /// Whether an output column is `MATCH_DECIDED_AT()`.
    pub fn is_decision_time(&self, column: usize) -> bool {
        let Some(Source::Measure(Expr::Column(slot))) = self.sources.get(column) else { return false };
        self.slot_schema.index_of_column(slot).is_ok_and(|slot| self.slots[slot] == Slot::DecidedAt)
    }

    pub fn measures(&self) -> impl Iterator<Item = &Expr> {
        self.sources.iter().filter_map(|source| if let Source::Measure(expr) = source { Some(expr) } else { None })
    }

    pub fn expressions_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        let (sources, slots) = (self.sources.iter_mut(), self.slots.iter_mut());
        let measures = sources.filter_map(|source| if let Source::Measure(expr) = source { Some(expr) } else { None });
        let calls = slots.filter_map(|slot| if let Slot::Aggregate { call, .. } = slot { Some(call) } else { None });
        self.conditions.iter_mut().flatten().chain(measures).chain(calls)
    }
}
