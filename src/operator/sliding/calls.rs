//! The calls of window functions that one operator runs: what their rows wait for, and what evaluates each.

use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, ExprSchemable};
use serde::{Deserialize, Serialize};

use super::buffered::{Buffered, Folder, Picker};
use super::frame::{Bound, Frame};
use super::function::{Ranking, WindowFunction};
use crate::error::{Error, Result};
use crate::expr::portable;
use crate::operator::aggregate::{self, Method, Operands};
use crate::operator::expression::Compiler;
use crate::operator::runtime::{Resources, mismatch};
use crate::operator::spec::refuse;
use crate::store::format::snapshot;

/// Calls that share their partitions and their order. Each adds a column.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SlidingSpec {
    #[serde(with = "portable")]
    pub partition_by: Vec<Expr>,
    /// What peers share, unless that is just the time at which they are known.
    #[serde(with = "portable")]
    pub peers: Option<Vec<Expr>>,
    /// Whether that time also partitions the rows, as the end of a window does.
    pub is_closed_by_time: bool,
    /// Whether a row that waits for later ones keeps its own time, and holds the watermark back to that.
    pub holds_watermark: bool,
    pub calls: Vec<SlidingCall>,
}

impl SlidingSpec {
    /// How many later rows of its partition a row must wait for.
    pub fn rows_ahead(&self) -> u64 {
        let rows = self.calls.iter().map(|call| match call.frame.end {
            Bound::Unbounded => u64::MAX,
            Bound::Rows(offset) => offset.try_into().unwrap_or(0),
            Bound::Range(_) => 0,
        });
        rows.max().unwrap_or(0)
    }

    /// How far past a row's position the input must have come, if it has to pass it at all.
    pub fn range_ahead(&self) -> Option<i64> {
        let ends = self.calls.iter().map(|call| call.frame.end);
        ends.filter_map(|end| if let Bound::Range(offset @ 0..) = end { Some(offset) } else { None }).max()
    }

    /// For how long after its last row a partition can matter, unless that is for ever.
    pub fn memory(&self) -> Option<i64> {
        let longest = self.calls.iter().try_fold(0_i64, |longest, call| match (&call.function, call.frame.start) {
            (SlidingFunction::Rank { .. }, _) | (_, Bound::Unbounded | Bound::Rows(_)) => None,
            (_, Bound::Range(offset)) => Some(longest.max(-offset.min(0))),
        });
        longest.filter(|_| self.peers.is_none())
    }

    /// What peers share, if a frame depends on that.
    pub(super) fn needed_peers(&self) -> Option<&[Expr]> {
        self.peers.as_deref().filter(|_| self.calls.iter().any(|call| call.frame.has_range()))
    }
}

pub(crate) fn never_ends() -> Error {
    refuse(
        "have a window function whose frame ends only with the stream",
        "Write OVER (… ORDER BY the event time), with a frame that ends at CURRENT ROW or n FOLLOWING, or PARTITION BY window_end.",
    )
}

/// One call of a window function.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SlidingCall {
    pub function: SlidingFunction,
    pub frame: Frame,
}

/// The three forms that every window function is reduced to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum SlidingFunction {
    /// A call of an aggregate, on the rows of the frame.
    Aggregate(#[serde(with = "portable")] Expr),
    /// `lag`, `lead`, `first_value` and their like: the `nth` value of the frame, from 1.
    Pick {
        #[serde(with = "portable")]
        value: Expr,
        nth: usize,
        from_end: bool,
        skips_nulls: bool,
        #[serde(with = "portable")]
        default: Option<Expr>,
    },
    /// Its frame starts at the first row that has the same rank.
    Rank { is_dense: bool },
}

impl SlidingCall {
    /// With `Rows(0)` for `peers` it is `row_number`.
    pub fn rank(peers: Bound, is_dense: bool) -> Self {
        Self { function: SlidingFunction::Rank { is_dense }, frame: Frame { start: peers, end: Bound::Rows(0) } }
    }

    pub fn expressions(&self) -> Vec<&Expr> {
        match &self.function {
            SlidingFunction::Aggregate(call) => vec![call],
            SlidingFunction::Pick { value, default, .. } => [value].into_iter().chain(default).collect(),
            SlidingFunction::Rank { .. } => Vec::new(),
        }
    }

    /// Whether it adds floats, so that the last digits of a result depend on where its frames began to overlap.
    pub(super) fn adds_floats(&self, input: &DFSchema) -> bool {
        let SlidingFunction::Aggregate(call) = &self.function else { return false };
        let Expr::AggregateFunction(call) = call.clone().unalias() else { return false };
        let is_float = |value: &Expr| value.get_type(input).is_ok_and(|of| of.is_floating());
        !matches!(call.func.name(), "count" | "min" | "max") && call.params.args.iter().any(is_float)
    }

    /// `index` is its place among the calls of its operator.
    pub(super) fn compile(&self, index: usize, input: &Compiler<'_>, resources: &Resources) -> Result<Call> {
        let mut is_wide = false;
        let (function, operands, table) = match &self.function {
            SlidingFunction::Rank { is_dense } => {
                let ranking: Box<dyn WindowFunction> = Box::new(Ranking { is_dense: *is_dense, last: Vec::new() });
                (ranking, Operands::new(input, &[])?, snapshot::call(index, snapshot::RANKS))
            }
            SlidingFunction::Pick { value, nth, from_end, skips_nulls, default } => {
                let default = default.as_ref().map(|default| input.compile(default)).transpose()?;
                let mut operands = Operands::new(input, std::slice::from_ref(value))?;
                operands.skips_nulls = *skips_nulls;
                let picker = Picker { nth: *nth, from_end: *from_end, default };
                (Buffered::boxed(&operands.schema, picker)?, operands, snapshot::call(index, snapshot::ROWS))
            }
            SlidingFunction::Aggregate(call) => {
                let (operands, method) = aggregate::compile(input, call)?;
                is_wide = matches!(&method, Method::Foreign(function) if !function.has_fixed_size());
                let (table, schema) = (method.table(index), &operands.schema);
                let function = match method {
                    Method::Summed(wanted) => wanted.make::<Box<dyn WindowFunction>>().ok_or_else(mismatch),
                    Method::Edge { is_last } => {
                        Buffered::boxed(schema, Picker { nth: 1, from_end: is_last, default: None })
                    }
                    Method::Foreign(function) => Buffered::boxed(schema, Folder::new(function, resources)),
                };
                (function?, operands, table)
            }
        };
        Ok(Call { operands, function, table, is_wide })
    }
}

/// A call that has been compiled, with its state.
pub(super) struct Call {
    pub operands: Operands,
    pub function: Box<dyn WindowFunction>,
    /// The name of its state in a snapshot.
    pub table: String,
    /// Whether one result can be as large as its whole frame, as that of `array_agg` is.
    pub is_wide: bool,
}
