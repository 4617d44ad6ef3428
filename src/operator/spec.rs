//! What the planner has to know about a kind of operator, and the terms in which it reasons about time.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::buffer::ScalarBuffer;
use arrow::compute::SortOptions;
use arrow::datatypes::Schema;
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::Expr;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::expression::Compiler;
use super::runtime::{Handoff, Operator, Resources};
use super::spans::KeySpans;
use crate::error::{Code, Error, Place, Result};
use crate::expr::portable;
use crate::types::time::{self, Time};

pub(crate) const RISING: SortOptions = SortOptions { descending: false, nulls_first: false };

/// The description of one operator in a plan: what it computes, and how it treats time.
///
/// The planners of one-time queries, continuous queries and workers ask only this, so an operator that implements it
/// and is listed in [`super::Kind`] runs in all of them. The defaults are those of an operator that adds columns to its
/// input's rows, and promises nothing about their order or their delay.
pub(crate) trait OperatorSpec {
    /// Its name in `EXPLAIN`. It is also part of its id in a snapshot, so it must not change.
    fn name(&self) -> &'static str;

    /// Makes one instance, with no state.
    fn build(&self, context: &BuildContext<'_>) -> Result<Box<dyn Operator>>;

    /// The expressions that it evaluates on its inputs' columns.
    fn expressions(&self) -> Vec<&Expr>;

    /// Present for a keyed operator: the key of an input, such that rows of different keys never meet. Its instances
    /// then run inside a [`super::runtime::Sharded`].
    fn key(&self, _input: usize) -> Option<Vec<Expr>> {
        None
    }

    /// What `EXPLAIN` says of it, if that is not its order and its expressions.
    fn describe(&self) -> Option<String> {
        None
    }

    fn layout(&self) -> Layout {
        Layout::Extends { nullable: [false; 2] }
    }

    /// Whether a filter on this output column gives the same answer if it is applied to the input instead.
    fn lets_filter_pass(&self, _: &Column, _: Origin) -> bool {
        false
    }

    /// How an output column relates to the time at which its row is known.
    fn column_time(&self, origin: Origin, _: Reader) -> ColumnTime {
        if let Origin::Input(..) = origin { ColumnTime::Unbounded } else { ColumnTime::Computed }
    }

    /// The output column that its rows rise by. `clock` is the column that its first input rises by, with its index.
    fn rising_column(&self, _clock: Option<(&Column, usize)>) -> Option<Origin> {
        None
    }

    /// For how long it keeps and delays the rows of one input, whose columns are `compiler`'s.
    fn timing(&self, _input: usize, _compiler: &Compiler<'_>) -> Result<Timing> {
        Ok(Timing::default())
    }

    /// Adapts it to a continuous query, or returns why it cannot be part of one.
    fn go_live(&mut self, _: Reader) -> Result<()> {
        Ok(())
    }

    /// Whether it evaluates its expressions on a row as soon as that comes, and so fails at once on a bad one.
    fn takes_rows_at_once(&self) -> bool {
        false
    }
}

/// Says why a query cannot be continuous, and what to write instead.
pub(crate) fn refuse(what: &str, hint: &str) -> Error {
    Code::Unsupported.error(format!("a continuous query cannot {what}")).with_hint(hint)
}

/// What an operator is built from, beside its spec.
pub(crate) struct BuildContext<'a> {
    pub inputs: &'a [Compiler<'a>],
    pub output: &'a Schema,
    pub resources: &'a Resources,
    pub mode: &'a Mode,
}

/// How an operator is run.
#[derive(Clone, Default)]
pub(crate) struct Mode {
    pub is_live: bool,
    /// How far the watermark of its input is ahead of the query's.
    pub lead: i64,
    /// Present under `EXPLAIN ANALYZE`.
    pub counts: Option<Arc<Mutex<Counts>>>,
    /// A one-time correlation can leave here the only starts that it needs of a pattern's matches.
    pub wanted: Handoff<KeySpans>,
}

/// What a pattern or a correlation reports to `EXPLAIN ANALYZE`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Counts {
    /// The rows that were matched. A correlation counts those of its probes.
    pub rows_in: u64,
    pub rows_out: usize,
    /// By variable.
    pub accepted: Vec<usize>,
    pub cache_hits: u64,
    pub cache_misses: u64,
}

impl Counts {
    /// Adds what the same pattern has counted on another worker.
    pub fn add(&mut self, other: &Self) {
        (self.rows_in, self.rows_out) = (self.rows_in + other.rows_in, self.rows_out + other.rows_out);
        self.accepted.resize(other.accepted.len().max(self.accepted.len()), 0);
        self.accepted.iter_mut().zip(&other.accepted).for_each(|(own, other)| *own += other);
    }
}

/// How an operator's output columns relate to those of its inputs.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Layout {
    /// It passes on all of them, and then adds its own. By input: whether it can put NULLs in their place.
    Extends { nullable: [bool; 2] },
    /// It has only its own.
    Replaces,
    /// It has only its own, and reads its inputs by position. So the optimizer must keep every column of theirs.
    Opaque,
}

/// Where an output column comes from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Origin {
    /// An input, and the column's index there.
    Input(usize, usize),
    /// Its index among the operator's own columns.
    Own(usize),
    /// It is computed above the operator, from several of its columns.
    Above,
}

/// What an operator does to the [`TimeRole`] of a column.
pub(crate) enum ColumnTime {
    /// The column is passed on from the first input, and its rows keep their order.
    Passed,
    /// Likewise, but they lose their order, and can be held back for so long.
    Delayed(i64),
    /// It is passed on, and its rows can be held back for any time.
    Unbounded,
    /// It is no time of its own, but belongs to a row of the first input.
    Computed,
    /// It is this column of the first input, and its time is when the row is known.
    Closing(Column),
    /// It is the time at which the row is known, if that holds of this column of the first input.
    KnownWith(usize),
    Fixed(TimeRole),
}

/// What an operator makes of the rows of one input. `None` is no bound.
#[derive(Clone, Copy, Default)]
pub(crate) struct Timing {
    /// For how long a row can matter to later results. A query that starts now reads no more history than that.
    pub reach: Option<i64>,
    /// How far the operator's watermark can trail that of the input.
    pub lag: Option<i64>,
    /// Whether some result says that no row came, and so needs time to pass while the stream is quiet.
    pub awaits_silence: bool,
}

impl Timing {
    /// For an operator that passes its input's watermark on as it is.
    pub fn prompt(reach: Option<i64>) -> Self {
        Self { reach, lag: Some(0), awaits_silence: false }
    }
}

/// The order in which an operator needs one of its inputs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Order {
    #[serde(with = "portable")]
    pub keys: Vec<(Column, SortOptions)>,
    /// How many of them the query asks for. The rest keep ties in their source order.
    pub asked: usize,
    /// If the first key rises and is a time or a whole number: what is added to it to give a row's time.
    pub offset: Option<i64>,
    /// Present if the rows come straight from their windows, and must not be sorted: how far back their times can go.
    pub disorder: Option<i64>,
    pub place: Option<Place>,
}

impl Order {
    /// By one column of times, whatever becomes of ties.
    pub fn by_time(column: Column) -> Self {
        Self { keys: vec![(column, RISING)], asked: 1, offset: Some(0), disorder: None, place: None }
    }

    pub fn indices(&self, input: &DFSchema) -> Result<Vec<(usize, SortOptions)>> {
        self.keys.iter().map(|(column, options)| Ok((input.index_of_column(column)?, *options))).collect()
    }

    pub fn clock(&self, input: &DFSchema) -> Option<Clock> {
        Some(Clock { column: input.maybe_index_of_column(&self.keys.first()?.0)?, offset: self.offset? })
    }
}

/// The column that an operator takes for its input's time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Clock {
    pub column: usize,
    /// Is added to it, as a window's size is to its start.
    pub offset: i64,
}

impl Clock {
    pub fn read(self, columns: &[ArrayRef]) -> Result<ScalarBuffer<Time>> {
        let times = time::positions(&columns[self.column])?;
        Ok(if self.offset == 0 { times } else { times.iter().map(|&time| time::shifted(time, self.offset)).collect() })
    }
}

/// How a column relates to the watermark. This decides what a continuous query refuses, and how long an operator waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum TimeRole {
    /// It is a stream's event time, and the rows come in its order.
    Event,
    /// No later row has a time before the watermark minus `lag`. With no lag it is the time at which the row was known,
    /// or NULL. With [`TimeRole::AHEAD`] it is after that, as the end of a row's window is.
    Decided { lag: i64 },
    /// With `size` added, it is [`TimeRole::Decided`].
    WindowStart { size: i64, lag: i64 },
    /// It is another column of a derived row, such as the start of a match.
    BeforeKnown,
    /// It says nothing about when its row was known.
    Other,
}

impl TimeRole {
    pub const AHEAD: i64 = -1;
    pub const KNOWN: Self = Self::Decided { lag: 0 };

    /// What must be added to the column for a watermark to apply to it, and the lag of that.
    pub fn offset_and_lag(self) -> Option<(i64, i64)> {
        match self {
            Self::Event => Some((0, 0)),
            Self::Decided { lag } => Some((0, lag)),
            Self::WindowStart { size, lag } => Some((size, lag)),
            Self::BeforeKnown | Self::Other => None,
        }
    }

    pub fn with_lag(self, change: impl Fn(i64) -> i64) -> Self {
        match self {
            Self::Event => Self::Decided { lag: change(0) },
            Self::Decided { lag } => Self::Decided { lag: change(lag) },
            Self::WindowStart { size, lag } => Self::WindowStart { size, lag: change(lag) },
            Self::BeforeKnown | Self::Other => self,
        }
    }

    /// After a step that can hold a row back by so much, and changes the order of rows.
    pub fn delayed(self, by: i64) -> Self {
        self.with_lag(|lag| lag.abs().saturating_add(by))
    }

    /// After a step that can hold a row back for any time.
    pub fn forgotten(self) -> Self {
        if self == Self::Other { self } else { Self::BeforeKnown }
    }

    pub fn in_union_with(self, other: Self) -> Self {
        match (self.offset_and_lag(), other.offset_and_lag()) {
            (Some((offset, own)), Some((same, lag))) if offset == same => self.with_lag(|_| own.max(lag)),
            _ if self == Self::Other || other == Self::Other => Self::Other,
            _ => Self::BeforeKnown,
        }
    }
}

/// Who takes a plan's rows. That matters where a row waits for later ones, as for `lead`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reader {
    /// The query's results, which take each row as soon as it is decided.
    Results,
    /// An operator that needs rows in order of time. The watermark is held back for it.
    Operator,
}
