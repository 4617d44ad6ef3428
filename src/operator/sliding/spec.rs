//! The window functions of one `PARTITION BY` and `ORDER BY`, and what their rows wait for.

use datafusion::logical_expr::Expr;
use serde::{Deserialize, Serialize};

use super::calls::SlidingCall;
use crate::error::Error;
use crate::expr::portable;
use crate::operator::spec::refuse;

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
        self.calls.iter().map(|call| call.frame.rows_ahead()).max().unwrap_or(0)
    }

    /// How far past a row's position the input must have come, if it has to pass it at all.
    pub fn range_ahead(&self) -> Option<i64> {
        self.calls.iter().filter_map(|call| call.frame.range_ahead()).max()
    }

    /// For how long after its last row a partition can matter, unless that is for ever.
    pub fn memory(&self) -> Option<i64> {
        let longest = self.calls.iter().try_fold(0, |longest, call| Some(call.memory()?.max(longest)));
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
