//! Keeps DataFusion's optimizer from the rewrites that would change an answer.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{FunctionalDependencies, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator};
use datafusion::optimizer::single_distinct_to_groupby::SingleDistinctToGroupBy;
use datafusion::optimizer::{ApplyOrder, Optimizer, OptimizerConfig, OptimizerRule};

use super::identity::opaque;
use crate::kernels::cancellation;

/// DataFusion's rules for logical plans, with the guards of this module.
pub(super) fn logical_rules() -> Vec<Arc<dyn OptimizerRule + Send + Sync>> {
    let mut rules = Optimizer::new().rules;
    rules.insert(0, Arc::new(Safeguards));
    let guarded = rules.into_iter().map(|rule| match rule.name() == SingleDistinctToGroupBy::new().name() {
        true => LogicalRule { rule, is_safe: can_group_by_distinct },
        false => LogicalRule { rule, is_safe: |_| true },
    });
    guarded.map(|rule| Arc::new(rule) as _).collect()
}

/// A rule that first checks for cancellation. Planning never awaits, so this is how it stops with its statement.
#[derive(Debug)]
struct LogicalRule {
    rule: Arc<dyn OptimizerRule + Send + Sync>,
    /// Whether the rule may be given a node.
    is_safe: fn(&LogicalPlan) -> bool,
}

impl OptimizerRule for LogicalRule {
    fn name(&self) -> &str {
        self.rule.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.rule.apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        cancellation::check()?;
        if (self.is_safe)(&plan) { self.rule.rewrite(plan, config) } else { Ok(Transformed::no(plan)) }
    }
}

/// The first rule of each of the optimizer's passes. It hides from the later rules what they would get wrong.
#[derive(Debug)]
struct Safeguards;

impl OptimizerRule for Safeguards {
    fn name(&self) -> &str {
        "safeguards"
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let plan = plan.transform_up_with_subqueries(|plan| {
            let names = NamePreserver::new(&plan);
            plan.map_expressions(|expr| {
                if !expr.exists(|expr| Ok(merges_lists(expr)))? {
                    return Ok(Transformed::no(expr));
                }
                let name = names.save(&expr);
                Ok(expr.transform_up(keep_lists_apart)?.update_data(|expr| name.restore(expr)))
            })
        })?;
        plan.transform_data(without_false_keys)
    }
}

/// The value that `expr` looks for in a list, or will once it is simplified, and whether the test is negated.
fn sought(expr: &Expr) -> Option<(&Expr, bool)> {
    match expr {
        Expr::InList(list) => Some((&list.expr, list.negated)),
        Expr::Not(inner) => sought(inner).map(|(value, is_negated)| (value, !is_negated)),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, .. }) => match &**left {
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => {
                Some((if left.any_column_refs() { left } else { right }, false))
            }
            other => sought(other),
        },
        _ => None,
    }
}

/// Whether DataFusion would take the difference or the intersection of two lists, in which it forgets about NULL.
fn merges_lists(expr: &Expr) -> bool {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = expr else { return false };
    let lists = sought(right).filter(|_| op.is_logic_operator()).and_then(|right| Some((sought(left)?, right)));
    lists.is_some_and(|(a, b)| a.0 == b.0 && (*op == Operator::And || a.1 || b.1))
}

fn keep_lists_apart(expr: Expr) -> Result<Transformed<Expr>> {
    Ok(match (merges_lists(&expr), expr) {
        (true, Expr::BinaryExpr(both)) => {
            Transformed::yes(Expr::BinaryExpr(BinaryExpr { right: Box::new(opaque(*both.right)), ..both }))
        }
        (_, other) => Transformed::no(other),
    })
}

/// DataFusion believes that columns which were unique before an `unnest` still are, and drops steps because of that.
fn without_false_keys(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let plan = plan.map_subqueries(without_false_keys)?.transform_data(|plan| plan.map_children(without_false_keys))?;
    let is_changed = plan.transformed;
    match if is_changed { plan.data.recompute_schema()? } else { plan.data } {
        LogicalPlan::Unnest(mut unnest) if !unnest.schema.functional_dependencies().is_empty() => {
            let schema = Arc::unwrap_or_clone(unnest.schema);
            unnest.schema = Arc::new(schema.with_functional_dependencies(FunctionalDependencies::empty())?);
            Ok(Transformed::yes(LogicalPlan::Unnest(unnest)))
        }
        other => Ok(Transformed::new_transformed(other, is_changed)),
    }
}

/// Whether DataFusion's rule for an aggregate with `DISTINCT` would change no result of this node.
///
/// The rule groups by the distinct values first, and takes the other aggregates in two steps. That loses the order and
/// the sort keys of the values, and a sum of sums of integers has another type.
fn can_group_by_distinct(plan: &LogicalPlan) -> bool {
    let LogicalPlan::Aggregate(aggregate) = plan else { return false };
    let mut calls = aggregate.aggr_expr.iter().rev().zip(aggregate.schema.fields().iter().rev());
    calls.all(|(call, result)| match call {
        Expr::AggregateFunction(call) if call.func.name() == "sum" => result.data_type().is_floating(),
        // The binder has given `count` sort keys, and DataFusion's other aggregates have no rules of ours.
        Expr::AggregateFunction(call) => {
            matches!(call.func.name(), "min" | "max") || crate::expr::in_row_order(&call.func).is_none()
        }
        _ => false,
    })
}
