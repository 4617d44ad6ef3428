//! Makes DataFusion's planning stop when its statement is cancelled.
//!
//! Planning never awaits. So the token is checked for each expression that is bound, before each rule of the
//! optimizers, and for each node that a logical rule visits.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::LogicalPlan;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion::physical_optimizer::optimizer::{PhysicalOptimizerContext, PhysicalOptimizerRule};

use super::exec::Plan;
use crate::kernels::cancellation;

/// A rule that first checks for cancellation.
#[derive(Debug)]
pub(super) struct Cancellable<Rule>(pub Rule);

impl OptimizerRule for Cancellable<Arc<dyn OptimizerRule + Send + Sync>> {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        cancellation::check()?;
        self.0.rewrite(plan, config)
    }
}

impl PhysicalOptimizerRule for Cancellable<Arc<dyn PhysicalOptimizerRule + Send + Sync>> {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        self.0.schema_check()
    }

    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        cancellation::check()?;
        self.0.optimize(plan, config)
    }

    fn optimize_with_context(&self, plan: Plan, context: &dyn PhysicalOptimizerContext) -> Result<Plan> {
        cancellation::check()?;
        self.0.optimize_with_context(plan, context)
    }
}

/// Checks for cancellation at the root of each expression, and leaves the expression to the next planner.
#[derive(Debug)]
pub(super) struct CheckEachExpression;

impl ExprPlanner for CheckEachExpression {
    fn plan_binary_op(&self, expr: RawBinaryExpr, _: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        cancellation::check()?;
        Ok(PlannerResult::Original(expr))
    }
}
