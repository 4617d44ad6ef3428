//! The rules of DataFusion's optimizers, with this database's changes to them.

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

use super::cancellable::PhysicalRule;
use super::cooperative::{cooperative, map_columns};
use super::exec::Plan;
use super::optimizer::logical_rules;
use super::source::exact_copy;
use super::subquery_order::keep_sorts;
use crate::operator::guarded;

type Rule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

pub(super) fn build_with_rules(builder: SessionStateBuilder, pool: Arc<dyn MemoryPool>) -> SessionState {
    let mut physical = vec![own("keep_sorts", keep_sorts)];
    physical.extend(PhysicalOptimizer::new().rules.into_iter().map(|rule| match rule.name() {
        "ProjectionPushdown" => own("column_pushdown", push_columns_down),
        _ => cancellable(rule),
    }));
    physical.extend([own("exact_copy", |plan, _| exact_copy(plan)), own("guarded", guard_expressions)]);
    physical.push(own("cooperative", move |plan, _| cooperative(plan, &pool)));
    builder.with_optimizer_rules(logical_rules()).with_physical_optimizer_rules(physical).build()
}

fn cancellable(rule: Rule) -> Rule {
    let (name, keeps_schema) = (rule.name().into(), rule.schema_check());
    let rewrite = move |plan, config: &ConfigOptions| rule.optimize(plan, config);
    Arc::new(PhysicalRule { name, keeps_schema, rewrite })
}

/// A physical rule that is one function, and keeps the schema of the plan.
fn own(name: &str, rule: impl Fn(Plan, &ConfigOptions) -> Result<Transformed<Plan>> + Send + Sync + 'static) -> Rule {
    let rewrite = move |plan, config: &ConfigOptions| rule(plan, config).data();
    Arc::new(PhysicalRule { name: name.into(), keeps_schema: true, rewrite })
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
        let plan: Plan = if let Some(filter) = plan.downcast_ref::<FilterExec>() {
            Arc::new(FilterExecBuilder::from(filter).with_predicate(guarded(filter.predicate().clone())?).build()?)
        } else if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
            map_columns(projection, guarded)?
        } else {
            return Ok(Transformed::no(plan));
        };
        Ok(Transformed::yes(plan))
    })
}
