//! Aggregates and window functions.
//!
//! [`bind`] picks a signature from [`table`], and gives the call its function. An aggregate either keeps a
//! [`summary`] of each group, or is [`gathering`] its rows. Of DataFusion's own, `count`, `grouping`, the ranks, and
//! those whose names PostgreSQL lacks stay.

mod bind;
mod finish;
mod fold;
mod frame;
mod gathering;
mod spelling;
pub(crate) mod summary;
mod summing;
mod table;
mod udaf;
mod udwf;

use std::sync::Arc;

use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::{AggregateUDF, Expr, WindowUDF};
use itertools::Itertools;

use super::function::Function;
use crate::error::Result;
pub(super) use bind::{bind_aggregate, bind_window};
pub(super) use spelling::respell;
use table::{AGGREGATES, WINDOW_FUNCTIONS};
use udaf::Aggregate;

/// Lets statements, and workers, find the functions by name.
pub(super) fn register(state: &mut SessionState) -> Result<()> {
    for name in AGGREGATES.all().map(|signature| signature.name).filter(|&name| name != "count").unique() {
        state.register_udaf(Aggregate::named(name))?;
    }
    for (name, alias) in [("first_value", "first"), ("last_value", "last")] {
        let function = WindowUDF::clone(&*state.udwf(name)?).with_aliases([alias]);
        state.register_udwf(Arc::new(function))?;
    }
    Ok(())
}

/// Each with its kind.
pub(super) fn signatures() -> impl Iterator<Item = (&'static Function, &'static str)> {
    AGGREGATES
        .all()
        .map(|function| (function, "aggregate"))
        .chain(WINDOW_FUNCTIONS.all().map(|function| (function, "window")))
}

/// `min(value)`, for a plan that no statement has spelled out.
pub(crate) fn minimum(value: Expr) -> Expr {
    Aggregate::named("min").call(vec![value])
}

/// The same function for a pattern, a time window or a correlation, where `DISTINCT` keeps the order of the rows.
/// `None` for one of DataFusion's, whose `DISTINCT` has no certain order.
pub(crate) fn in_row_order(function: &AggregateUDF) -> Option<Arc<AggregateUDF>> {
    Aggregate::of(function).map(Aggregate::in_row_order)
}
