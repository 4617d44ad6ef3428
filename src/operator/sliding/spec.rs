//! The window functions of one `PARTITION BY` and `ORDER BY`, as the planner sees them.

use datafusion::common::Column;
use datafusion::logical_expr::{Expr, ExprSchemable};
use serde::{Deserialize, Serialize};

use super::calls::{SlidingCall, SlidingFunction};
use super::window::{Sliding, Waits};
use crate::error::{Error, Result};
use crate::expr::portable;
use crate::operator::expression::Compiler;
use crate::operator::runtime::Operator;
use crate::operator::spec::{BuildContext, ColumnTime, OperatorSpec, Origin, Timing, refuse};
use crate::operator::time_role::Reader;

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
    pub fn rows_ahead(&self) -> u64 {
        self.calls.iter().map(|call| call.frame.rows_ahead()).max().unwrap_or(0)
    }

    pub fn range_ahead(&self) -> Option<i64> {
        self.calls.iter().filter_map(|call| call.frame.range_ahead()).max()
    }

    /// For how long after its last row a partition can matter, unless that is for ever.
    pub fn memory(&self) -> Option<i64> {
        let longest = self.calls.iter().try_fold(0, |longest, call| Some(call.memory()?.max(longest)));
        longest.filter(|_| self.peers.is_none())
    }

    /// What peers share, if a frame depends on that.
    fn needed_peers(&self) -> Option<&[Expr]> {
        self.peers.as_deref().filter(|_| self.calls.iter().any(|call| call.frame.has_range()))
    }
}

impl OperatorSpec for SlidingSpec {
    fn name(&self) -> &'static str {
        "SlidingWindow"
    }

    fn build(&self, context: &BuildContext<'_>) -> Result<Box<dyn Operator>> {
        let waits = Waits {
            rows_ahead: self.rows_ahead(),
            range_ahead: self.range_ahead(),
            memory: self.memory(),
            is_closed_by_time: self.is_closed_by_time,
            holds_watermark: self.holds_watermark,
        };
        Ok(Box::new(Sliding::new(&self.partition_by, self.needed_peers(), &self.calls, waits, context)?))
    }

    fn expressions(&self) -> Vec<&Expr> {
        self.partition_by.iter().chain(self.calls.iter().flat_map(SlidingCall::expressions)).collect()
    }

    /// Only the next row of any partition tells that a run of peers is over, so then one shard must see them all.
    fn key(&self, _: usize) -> Option<Vec<Expr>> {
        Some(if self.needed_peers().is_some() { Vec::new() } else { self.partition_by.clone() })
    }

    fn lets_filter_pass(&self, column: &Column, _: Origin) -> bool {
        self.partition_by.iter().any(|key| key.try_as_col() == Some(column))
    }

    fn column_time(&self, origin: Origin, reader: Reader) -> ColumnTime {
        match (origin, self.rows_ahead(), self.range_ahead().unwrap_or(0)) {
            (Origin::Own(_) | Origin::Above, ..) => ColumnTime::Computed,
            (_, 0, 0) => ColumnTime::Passed,
            (_, 1.., _) if reader == Reader::Results && !self.is_closed_by_time => ColumnTime::Unbounded,
            (_, _, wait) => ColumnTime::Delayed(wait),
        }
    }

    fn rising_column(&self, clock: Option<(&Column, usize)>) -> Option<Origin> {
        clock.filter(|_| self.rows_ahead() == 0).map(|(_, column)| Origin::Input(0, column))
    }

    fn timing(&self, _: usize, input: &Compiler<'_>) -> Result<Timing> {
        if self.is_closed_by_time {
            return Ok(Timing::prompt(Some(0)));
        }
        // The last digits of a sliding sum of floats depend on where its frames began to overlap.
        let adds_floats = |call: &SlidingCall| match &call.function {
            SlidingFunction::Aggregate(call) if let Expr::AggregateFunction(call) = call.clone().unalias() => {
                let is_float = |value: &Expr| value.get_type(input.schema()).is_ok_and(|of| of.is_floating());
                !matches!(call.func.name(), "count" | "min" | "max") && call.params.args.iter().any(is_float)
            }
            _ => false,
        };
        let lag = (self.rows_ahead() == 0).then(|| self.range_ahead().unwrap_or(0));
        let reach = lag.filter(|_| !self.calls.iter().any(adds_floats)).and_then(|lag| self.memory()?.checked_add(lag));
        Ok(Timing { reach, lag, awaits_silence: false })
    }

    fn go_live(&mut self, reader: Reader) -> Result<()> {
        self.holds_watermark = reader == Reader::Operator && !self.is_closed_by_time;
        if self.rows_ahead() == u64::MAX && !self.is_closed_by_time { Err(never_ends()) } else { Ok(()) }
    }
}

pub(crate) fn never_ends() -> Error {
    refuse(
        "have a window function whose frame ends only with the stream",
        "Write OVER (… ORDER BY the event time), with a frame that ends at CURRENT ROW or n FOLLOWING, or PARTITION BY window_end.",
    )
}
