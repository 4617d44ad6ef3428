//! The rules of DataFusion's optimizers, with this database's changes to them.
//!
//! Planning never awaits. So cancellation is checked before each rule, and for each node that a logical rule visits.
//! Expressions check it themselves, when they are bound and when they are asked for their types.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::execution::memory_pool::MemoryPool;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::{FilterExec, FilterExecBuilder};
use datafusion::physical_plan::projection::{ProjectionExec, remove_unnecessary_projections};

use super::cooperative::{cooperative, in_place_of, map_columns};
use super::exec::Plan;
use super::optimizer::logical_rules;
use super::source::exact_copy;
use super::subquery_order::keep_sorts;
use crate::kernels::cancellation;
use crate::operator::guarded;

pub(super) fn build_with_rules(builder: SessionStateBuilder, pool: Arc<dyn MemoryPool>) -> SessionState {
    let mut rules = vec![Rule::Own("keep_sorts", keep_sorts)];
    rules.extend(PhysicalOptimizer::new().rules.into_iter().map(|rule| match rule.name() {
        "ProjectionPushdown" => Rule::Own("column_pushdown", push_columns_down),
        _ => Rule::DataFusion(rule),
    }));
    rules.push(Rule::Own("exact_copy", |plan, _| exact_copy(plan)));
    rules.extend([Rule::Own("guarded", guard_expressions), Rule::Cooperative(pool)]);
    let physical = rules.into_iter().map(|rule| Arc::new(rule) as _).collect();
    builder.with_optimizer_rules(logical_rules()).with_physical_optimizer_rules(physical).build()
}

/// A rule for physical plans, which first checks for cancellation.
#[derive(Debug)]
enum Rule {
    DataFusion(Arc<dyn PhysicalOptimizerRule + Send + Sync>),
    /// A name, and a function that keeps the schema of the plan.
    Own(&'static str, fn(Plan, &ConfigOptions) -> Result<Transformed<Plan>>),
    Cooperative(Arc<dyn MemoryPool>),
}

impl PhysicalOptimizerRule for Rule {
    fn name(&self) -> &str {
        match self {
            Self::DataFusion(rule) => rule.name(),
            Self::Own(name, _) => name,
            Self::Cooperative(_) => "cooperative",
        }
    }

    fn schema_check(&self) -> bool {
        if let Self::DataFusion(rule) = self { rule.schema_check() } else { true }
    }

    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        cancellation::check()?;
        match self {
            Self::DataFusion(rule) => rule.optimize(plan, config),
            Self::Own(_, rewrite) => rewrite(plan, config).data(),
            Self::Cooperative(pool) => cooperative(plan, pool).data(),
        }
    }
}

/// Moves a projection down only if it just picks columns. DataFusion's own rule also moves `a / b` below the filter or
/// the join that leaves out the rows in which `b` is zero.
fn push_columns_down(plan: Plan, _: &ConfigOptions) -> Result<Transformed<Plan>> {
    let computes = |plan: &dyn ExecutionPlan| {
        let columns = plan.downcast_ref::<ProjectionExec>().map_or(&[][..], ProjectionExec::expr);
        columns.iter().any(|column| !column.expr.children().is_empty())
    };
    plan.transform_down(|plan| {
        // Projections that follow one another would be merged, and then moved as one.
        let mut chain = std::iter::successors(Some(&plan), |it| Some(it.downcast_ref::<ProjectionExec>()?.input()));
        if chain.any(|it| computes(&**it)) { Ok(Transformed::no(plan)) } else { remove_unnecessary_projections(plan) }
    })
}

/// Gives filters and projections the operators' rule that a term of `AND` or `OR` fails only rows which it decides.
fn guard_expressions(plan: Plan, _: &ConfigOptions) -> Result<Transformed<Plan>> {
    plan.transform_up(|plan| {
        let plan = if let Some(filter) = plan.downcast_ref::<FilterExec>() {
            let rebuilt = FilterExecBuilder::from(filter).with_predicate(guarded(filter.predicate().clone())?);
            in_place_of(filter, Arc::new(rebuilt.build()?))
        } else if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
            map_columns(projection, guarded)?
        } else {
            return Ok(Transformed::no(plan));
        };
        Ok(Transformed::yes(plan))
    })
}
