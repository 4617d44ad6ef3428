//! Finds each `GROUP BY` or `DISTINCT` whose groups are closed by time.

use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan};

use super::order::Numbering;
use crate::error::Result;
use crate::operator::{GroupSpec, Kind, Order, RISING};
use crate::plan::lineage::{index_of, origin};
use crate::plan::sort_keys::keyed;
use crate::plan::time_role::time_role;
use crate::plan::{OperatorNode, subqueries};

/// Of the columns that `keys` are, the one that closes a group soonest, and what must be added to it.
pub(super) fn closing_column(input: &LogicalPlan, keys: &[Expr]) -> Option<(usize, i64)> {
    let columns = keys.iter().filter_map(|key| index_of(key, input.schema()));
    let clocks = columns.filter_map(|column| Some((time_role(input, column).offset_and_lag()?, column)));
    clocks.min().map(|((offset, _), column)| (column, offset))
}

/// `None` if DataFusion is to run it.
pub(super) fn bind(aggregate: &Aggregate) -> Result<Option<LogicalPlan>> {
    let Aggregate { input, group_expr, aggr_expr: aggregates, schema, .. } = aggregate;
    let keys = Vec::from_iter(group_expr.iter().cloned().map(Expr::unalias));
    let is_plain =
        !keys.iter().chain(aggregates).any(|expr| subqueries::is_in(expr) || matches!(expr, Expr::GroupingSet(_)));
    let Some((column, offset)) = closing_column(input, &keys).filter(|_| is_plain) else { return Ok(None) };

    let source = origin(input, column).0;
    let is_bound = |column: usize| {
        let (from, index) = origin(input, column);
        std::ptr::eq(from, source) && index.is_some_and(|index| index + 2 >= source.schema().fields().len())
    };
    let windows = OperatorNode::of(source).filter(|_| is_bound(column)).map(|node| &*node.kind);
    let disorder = match windows {
        Some(Kind::Windows(grid)) => Some(if grid.overlap() > 1 { grid.size } else { 0 }),
        Some(Kind::Sessions(_)) => Some(0),
        _ => None,
    };
    let size = |key: usize| time_role(input, key).offset_and_lag().map(|(offset, _)| offset);
    let follows_from_clock = |key: usize| match windows {
        Some(Kind::Windows(_)) => is_bound(key),
        // The start of a window that has been aggregated before.
        None => {
            key == column || std::ptr::eq(origin(input, key).0, source) && is_grouped(source) && size(key).is_some()
        }
        Some(_) => key == column,
    };
    let own_keys = keys.iter().filter(|key| !index_of(key, input.schema()).is_some_and(follows_from_clock));
    let own_keys = own_keys.map(|key| keyed(key.clone(), input.schema())).collect::<Result<_>>()?;
    let spec = GroupSpec { own_keys, keys: keys.clone(), aggregates: aggregates.clone() };
    let (input, order) = match disorder {
        Some(_) => (LogicalPlan::clone(input), Order::by_time(input.schema().qualified_field(column).into())),
        None => Numbering::after([&**input]).sorted(LogicalPlan::clone(input), &[(column, RISING)])?,
    };
    let order = Order { offset: Some(offset), disorder, ..order };
    OperatorNode::plan(Kind::Groups(spec), vec![input], vec![order], schema.clone()).map(Some)
}

fn is_grouped(plan: &LogicalPlan) -> bool {
    OperatorNode::of(plan).is_some_and(|node| matches!(*node.kind, Kind::Groups(_)))
}
