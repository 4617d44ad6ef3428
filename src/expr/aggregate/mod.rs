//! Aggregates and window functions.
//!
//! The binder picks a signature from [`table`], and [`udaf`] or [`udwf`] presents the function to DataFusion. An
//! aggregate either keeps a constant-size [`summary`] of each group, in [`summarized`], or keeps its rows, in
//! [`buffered`]. DataFusion's own implementations remain for `count`, `grouping`, the ranks, and the functions whose
//! names PostgreSQL lacks.

mod buffered;
mod finish;
mod normalize;
mod state;
mod summarized;
pub(crate) mod summary;
mod table;
mod udaf;
mod udwf;

use std::sync::Arc;

use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::{Expr, WindowUDF};
use itertools::Itertools;

use super::function::Function;
use crate::error::Result;
pub(crate) use buffered::gathering_accumulator;
pub(super) use normalize::normalize_call;
pub(super) use table::{AGGREGATES, WINDOW_FUNCTIONS, canonical};
pub(super) use udaf::Aggregate;
pub(crate) use udaf::in_row_order;
pub(super) use udwf::WindowFunction;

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

/// Lists the signatures, each with its kind: `aggregate` or `window`.
pub(super) fn signatures() -> impl Iterator<Item = (&'static Function, &'static str)> {
    let aggregates = AGGREGATES.all().map(|function| (function, "aggregate"));
    aggregates.chain(WINDOW_FUNCTIONS.all().map(|function| (function, "window")))
}

/// `min(value)`, for a plan that no statement has spelled out.
pub(crate) fn minimum(value: Expr) -> Expr {
    Aggregate::named("min").call(vec![value])
}
