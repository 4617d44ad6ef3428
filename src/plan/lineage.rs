//! Follows a column down a plan, to where its values come from.

use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::same_time::same_time;
use super::source::StreamTable;
use crate::error::Result;
use crate::types::time::{MAX_TIME, Time};

/// Starts the name of each column that is added to keep rows in order.
pub(super) const ORDER_PREFIX: &str = "__reprise_order_";

/// The columns that `TUMBLE`, `HOP` and `SESSION` add.
pub(super) const WINDOW_BOUNDS: [&str; 2] = ["window_start", "window_end"];

/// The node that a column is made in, and its index there.
pub(super) fn origin(plan: &LogicalPlan, column: usize) -> (&LogicalPlan, Option<usize>) {
    match plan {
        LogicalPlan::Filter(filter) => origin(&filter.input, column),
        LogicalPlan::SubqueryAlias(alias) => origin(&alias.input, column),
        LogicalPlan::Projection(projection) => match index_of(&projection.expr[column], projection.input.schema()) {
            Some(column) => origin(&projection.input, column),
            None => (source_of(plan), None),
        },
        _ => (plan, Some(column)),
    }
}

/// The first node below `plan` that is not a filter or a projection.
pub(super) fn source_of(plan: &LogicalPlan) -> &LogicalPlan {
    let is_step = matches!(plan, LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Projection(_));
    if is_step { source_of(plan.inputs()[0]) } else { plan }
}

pub(super) fn index_of(expr: &Expr, schema: &DFSchema) -> Option<usize> {
    match expr {
        Expr::Alias(alias) => index_of(&alias.expr, schema),
        Expr::Column(column) => schema.index_of_column(column).ok(),
        _ => None,
    }
}

/// Like [`index_of`], and it also sees through what only gives a time another type.
pub(super) fn index_of_time(expr: &Expr, schema: &DFSchema) -> Option<usize> {
    same_time(expr, schema).map_or_else(|| index_of(expr, schema), |inner| index_of_time(inner, schema))
}

pub(super) fn reads_stream(plan: &LogicalPlan) -> bool {
    nodes_of(plan).any(|node| StreamTable::of(node).is_some())
}

/// Up to where deadlines have passed on every stream that `plan` reads.
pub(super) fn horizon(plan: &LogicalPlan) -> Result<Time> {
    Ok(nodes_of(plan).filter_map(StreamTable::of).map(|table| table.stream.horizon()).fold(MAX_TIME, Time::min))
}

/// Returns `plan` and every node below it, except those in subqueries.
pub(super) fn nodes_of(plan: &LogicalPlan) -> impl Iterator<Item = &LogicalPlan> {
    let mut unvisited = vec![plan];
    std::iter::from_fn(move || unvisited.pop().inspect(|node| unvisited.extend(node.inputs())))
}
