//! Aggregates that are defined wholly by a summary, each in a file of its own.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::Expr;

use super::stored::Durable;
use crate::types::Type;

/// An aggregate, and so a window function too. Once it is in the list of the parent module, it can be called in every
/// kind of query, runs in parallel, and is saved in snapshots. It is given its rows in order.
pub(super) trait SummaryFunction: Durable {
    const DEFINITION: Definition;
}

/// What the binder has to know of a [`SummaryFunction`].
pub(crate) struct Definition {
    pub name: &'static str,
    /// They all have one type.
    pub parameters: &'static [Type],
    pub result: Type,
    /// The result for no rows.
    pub empty: fn() -> ScalarValue,
    /// What the summary is given in the place of each argument. A row is left out if one of those is NULL.
    pub operand: fn(Expr) -> Expr,
}
