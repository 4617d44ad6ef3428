//! Keeps DataFusion from rewriting an aggregate with `DISTINCT` where that would change a result.
//!
//! Its rule groups by the distinct values first, and takes the other aggregates in two steps. That loses the order and
//! the sort keys of the values, and a sum of sums of integers has another type.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::single_distinct_to_groupby::SingleDistinctToGroupBy;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

/// DataFusion's rule, applied only to the aggregates for which it is right.
#[derive(Debug)]
struct Guarded(SingleDistinctToGroupBy);

/// Wraps DataFusion's rule for `DISTINCT`, and returns any other rule as it is.
pub(super) fn guarded(rule: Arc<dyn OptimizerRule + Send + Sync>) -> Arc<dyn OptimizerRule + Send + Sync> {
    let own = Guarded(SingleDistinctToGroupBy::new());
    if rule.name() == own.name() { Arc::new(own) } else { rule }
}

impl OptimizerRule for Guarded {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Aggregate(aggregate) = &plan else { return Ok(Transformed::no(plan)) };
        let mut calls = aggregate.aggr_expr.iter().rev().zip(aggregate.schema.fields().iter().rev());
        let is_safe = calls.all(|(call, result)| match call {
            Expr::AggregateFunction(call) if call.func.name() == "sum" => result.data_type().is_floating(),
            // The binder has given `count` sort keys, and DataFusion's other aggregates have no rules of ours.
            Expr::AggregateFunction(call) => {
                matches!(call.func.name(), "min" | "max") || crate::expr::in_row_order(&call.func).is_none()
            }
            _ => false,
        });
        if is_safe { self.0.rewrite(plan, config) } else { Ok(Transformed::no(plan)) }
    }
}
