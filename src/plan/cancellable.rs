//! Makes DataFusion's planning stop when its statement is cancelled.
//!
//! Planning never awaits. So the token is checked before each rule of the optimizers, and for each node that a logical
//! rule visits. Expressions check it themselves, when they are bound and when they are asked for their types.

use std::fmt;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion::physical_optimizer::optimizer::PhysicalOptimizerRule;

use super::exec::Plan;
use crate::kernels::cancellation;

/// A logical rule that first checks for cancellation.
#[derive(Debug)]
pub(super) struct LogicalRule {
    pub rule: Arc<dyn OptimizerRule + Send + Sync>,
    /// Whether the rule may be given a node.
    pub is_safe: fn(&LogicalPlan) -> bool,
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

/// A physical rule that first checks for cancellation.
pub(super) struct PhysicalRule<F> {
    pub name: String,
    pub keeps_schema: bool,
    pub rewrite: F,
}

impl<F> fmt::Debug for PhysicalRule<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl<F: Fn(Plan, &ConfigOptions) -> Result<Plan> + 'static> PhysicalOptimizerRule for PhysicalRule<F> {
    fn name(&self) -> &str {
        &self.name
    }

    fn schema_check(&self) -> bool {
        self.keeps_schema
    }

    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        cancellation::check()?;
        (self.rewrite)(plan, config)
    }
}
