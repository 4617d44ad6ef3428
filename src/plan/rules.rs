//! The rules of DataFusion's optimizers, with this database's changes to them.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::execution::memory_pool::MemoryPool;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::optimizer::Optimizer;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::{FilterExec, FilterExecBuilder};
use datafusion::physical_plan::projection::{ProjectionExec, remove_unnecessary_projections};

use super::cancellable::Cancellable;
use super::cooperative::Cooperative;
use super::distinct;
use super::optimizer::Safeguards;
use super::source::ExactCopy;
use super::subquery_order::KeepSorts;
use crate::operator::guarded;

type PhysicalRule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

pub(super) fn build_with_rules(builder: SessionStateBuilder, pool: Arc<dyn MemoryPool>) -> SessionState {
    let mut logical: Vec<_> = Optimizer::new().rules.into_iter().map(distinct::guarded).collect();
    let mut physical = PhysicalOptimizer::new().rules;
    for rule in physical.iter_mut().filter(|rule| rule.name() == "ProjectionPushdown") {
        *rule = Arc::new(ColumnPushdown);
    }
    logical.insert(0, Arc::new(Safeguards));
    physical.insert(0, Arc::new(KeepSorts));
    physical.extend([Arc::new(ExactCopy) as PhysicalRule, Arc::new(GuardExpressions), Arc::new(Cooperative(pool))]);
    builder
        .with_optimizer_rules(logical.into_iter().map(|rule| Arc::new(Cancellable(rule)) as _).collect())
        .with_physical_optimizer_rules(physical.into_iter().map(|rule| Arc::new(Cancellable(rule)) as _).collect())
        .build()
}

/// Moves a projection down only if it just picks columns. DataFusion's own rule also moves `a / b` below the filter or
/// the join that leaves out the rows in which `b` is zero.
#[derive(Debug)]
struct ColumnPushdown;

impl PhysicalOptimizerRule for ColumnPushdown {
    fn name(&self) -> &str {
        "column_pushdown"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let computes = |plan: &dyn ExecutionPlan| {
            let columns = plan.downcast_ref::<ProjectionExec>().map_or(&[][..], ProjectionExec::expr);
            columns.iter().any(|column| !column.expr.children().is_empty())
        };
        let moved = plan.transform_down(|plan| {
            // Projections that follow one another would be merged, and then moved as one.
            let mut chain = std::iter::successors(Some(&plan), |it| Some(it.downcast_ref::<ProjectionExec>()?.input()));
            if chain.any(|it| computes(&**it)) {
                Ok(Transformed::no(plan))
            } else {
                remove_unnecessary_projections(plan)
            }
        });
        Ok(moved?.data)
    }
}

/// Gives filters and projections the operators' rule that a term of `AND` or `OR` fails only rows which it decides.
#[derive(Debug)]
struct GuardExpressions;

impl PhysicalOptimizerRule for GuardExpressions {
    fn name(&self) -> &str {
        "guarded"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let rewritten = plan.transform_up(|plan| {
            let plan: Arc<dyn ExecutionPlan> = if let Some(filter) = plan.downcast_ref::<FilterExec>() {
                Arc::new(FilterExecBuilder::from(filter).with_predicate(guarded(filter.predicate().clone())?).build()?)
            } else if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
                let columns =
                    projection.expr().iter().map(|column| Ok((guarded(column.expr.clone())?, column.alias.clone())));
                let columns = columns.collect::<Result<Vec<_>>>()?;
                Arc::new(ProjectionExec::try_new_with_schema_metadata(
                    columns,
                    projection.input().clone(),
                    &plan.schema(),
                )?)
            } else {
                return Ok(Transformed::no(plan));
            };
            Ok(Transformed::yes(plan))
        });
        Ok(rewritten?.data)
    }
}
