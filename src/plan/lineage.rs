//! Follows a column down a plan, to where its values come from.

use datafusion::common::DFSchema;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::node::{Operation, PatternNode};
use super::source::StreamTable;
use crate::error::Result;
use crate::time::{FOREVER, Time};

/// What a column says about the time at which its rows were known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TimeRole {
    /// It is a stream's event time, so the rows come in its order.
    Event,
    /// It is the time at which a derived row was decided, or NULL if the end of input decided it.
    Decided,
    /// It is another column of a derived row, such as the start of a match.
    BeforeKnown,
    Other,
}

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
    match plan {
        LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Projection(_) => {
            source_of(plan.inputs()[0])
        }
        _ => plan,
    }
}

fn index_of(expr: &Expr, schema: &DFSchema) -> Option<usize> {
    match expr {
        Expr::Alias(alias) => index_of(&alias.expr, schema),
        Expr::Column(column) => schema.index_of_column(column).ok(),
        _ => None,
    }
}

/// The plan must not have been optimized, which renumbers the columns of scans.
pub(super) fn time_role(plan: &LogicalPlan, column: usize) -> TimeRole {
    let (plan, column) = origin(plan, column);
    if let Some(table) = StreamTable::of(plan) {
        return table.time_role(column);
    }
    let Some(node) = PatternNode::of(plan) else { return TimeRole::Other };
    let is_decided = column.is_some_and(|column| match &node.operation {
        Operation::Match(recognition) => recognition.spec.is_decision_time(column),
        Operation::Correlate(spec) => {
            let of_pairs = spec
                .grouping
                .as_ref()
                .map_or(Some(column), |grouping| index_of(grouping.keys.get(column)?, &spec.pairs));
            of_pairs.is_some_and(|column| {
                column < spec.left_width && time_role(&node.inputs[0], column) == TimeRole::Decided
            })
        }
    });
    if is_decided { TimeRole::Decided } else { TimeRole::BeforeKnown }
}

/// Up to where deadlines have passed on every stream that `plan` reads.
pub(super) fn horizon(plan: &LogicalPlan) -> Result<Time> {
    let mut horizon = FOREVER;
    plan.apply(|plan| {
        horizon = horizon.min(StreamTable::of(plan).map_or(FOREVER, |table| table.stream.horizon()));
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(horizon)
}
