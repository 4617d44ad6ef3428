//! The `ORDER BY` of a subquery, a view or a `WITH` query. It is kept where an answer depends on it, as that of
//! `array_agg` does, and is dropped elsewhere.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan};
use datafusion::physical_expr::{Distribution, OrderingRequirements};
use datafusion::physical_optimizer::output_requirements::OutputRequirementExec;
use datafusion::physical_plan::sorts::sort::SortExec;

use super::exec::Plan;

/// Who sees the order of a node's rows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Observer {
    Nobody,
    /// The client or a `LIMIT`, through nodes that DataFusion knows to keep the order.
    Direct,
    /// Someone for whom the plan must run in one partition.
    Indirect,
}

/// Drops each sort that nobody sees. Also returns whether one is left whose observer is [`Observer::Indirect`].
pub(super) fn without_unseen_sorts(plan: LogicalPlan, observer: Observer) -> Result<(LogicalPlan, bool)> {
    let mut is_serial = false;
    let plan = walk(plan, observer, &mut is_serial)?.data;
    Ok((plan, is_serial))
}

fn walk(plan: LogicalPlan, observer: Observer, is_serial: &mut bool) -> Result<Transformed<LogicalPlan>> {
    use Observer::{Direct, Indirect, Nobody};
    let plan = match plan {
        LogicalPlan::Sort(sort) if observer == Nobody && sort.fetch.is_none() => {
            return Ok(Transformed::yes(walk(Arc::unwrap_or_clone(sort.input), Nobody, is_serial)?.data));
        }
        other => other,
    };
    *is_serial |= observer == Indirect && matches!(plan, LogicalPlan::Sort(_));
    let mut has_subquery = false;
    let plan = plan.map_subqueries(|subquery| {
        has_subquery = true;
        walk(subquery, Nobody, is_serial)
    })?;
    let passed_on = if observer == Nobody { Nobody } else { Indirect };
    let of_inputs = match &plan.data {
        LogicalPlan::Limit(_) if observer != Indirect => Direct,
        LogicalPlan::Projection(_) if !has_subquery => observer,
        LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Subquery(_)
        | LogicalPlan::Explain(_)
        | LogicalPlan::Analyze(_)
        | LogicalPlan::Copy(_) => observer,
        LogicalPlan::Limit(_)
        | LogicalPlan::Projection(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::Unnest(_)
        | LogicalPlan::Union(_) => passed_on,
        LogicalPlan::Aggregate(node) if node.aggr_expr.iter().any(follows_rows) => Indirect,
        LogicalPlan::Window(node) if node.window_expr.iter().any(follows_rows) => Indirect,
        LogicalPlan::Distinct(Distinct::On(on)) if on.sort_expr.is_none() => Indirect,
        _ => Nobody,
    };
    plan.transform_data(|plan| plan.map_children(|input| walk(input, of_inputs, is_serial)))
}

/// Whether a call takes its rows in the order in which they come, and that order may show in its result.
fn follows_rows(call: &Expr) -> bool {
    const INDIFFERENT: [&str; 9] = ["count", "sum", "avg", "min", "max", "bool_and", "bool_or", "every", "grouping"];
    match call {
        Expr::Alias(alias) => follows_rows(&alias.expr),
        Expr::AggregateFunction(call) => call.params.order_by.is_empty() && !INDIFFERENT.contains(&call.func.name()),
        Expr::WindowFunction(call) => call.params.order_by.iter().all(|key| !key.expr.any_column_refs()),
        _ => false,
    }
}

/// Keeps DataFusion from dropping a sort whose parent asks for no order. It must come before DataFusion's own rules.
pub(super) fn keep_sorts(plan: Plan, config: &ConfigOptions) -> Result<Transformed<Plan>> {
    plan.transform_up(|plan| match plan.downcast_ref::<SortExec>() {
        Some(sort) if config.execution.target_partitions == 1 => {
            let (order, fetch) = (OrderingRequirements::from(sort.expr().clone()), sort.fetch());
            let required = OutputRequirementExec::new(plan, Some(order), Distribution::SinglePartition, fetch);
            Ok(Transformed::yes(Arc::new(required) as Plan))
        }
        _ => Ok(Transformed::no(plan)),
    })
}
