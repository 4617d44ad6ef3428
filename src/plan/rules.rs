//! The rules of DataFusion's optimizers, with this database's changes to them.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::execution::memory_pool::MemoryPool;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::{FilterExec, FilterExecBuilder};
use datafusion::physical_plan::projection::{ProjectionExec, remove_unnecessary_projections};

use super::cancellable::Cancellable;
use super::cooperative::Cooperative;
use super::optimizer::logical_rules;
use super::source::ExactCopy;
use super::subquery_order::keep_sorts;
use crate::operator::guarded;

type PhysicalRule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;
type Node = Arc<dyn ExecutionPlan>;

pub(super) fn build_with_rules(builder: SessionStateBuilder, pool: Arc<dyn MemoryPool>) -> SessionState {
    let own = |name, rewrite: fn(_, &_) -> _| Arc::new(Rewrite { name, rewrite }) as PhysicalRule;
    let mut physical = PhysicalOptimizer::new().rules;
    for rule in physical.iter_mut().filter(|rule| rule.name() == "ProjectionPushdown") {
        *rule = own("column_pushdown", push_columns_down);
    }
    physical.insert(0, own("keep_sorts", keep_sorts));
    physical.extend([
        Arc::new(ExactCopy) as PhysicalRule,
        own("guarded", guard_expressions),
        Arc::new(Cooperative(pool)),
    ]);
    builder
        .with_optimizer_rules(logical_rules().into_iter().map(|rule| Arc::new(Cancellable(rule)) as _).collect())
        .with_physical_optimizer_rules(physical.into_iter().map(|rule| Arc::new(Cancellable(rule)) as _).collect())
        .build()
}

/// A physical rule that is one function, and keeps the schema of the plan.
#[derive(Debug)]
struct Rewrite {
    name: &'static str,
    rewrite: fn(Node, &ConfigOptions) -> Result<Transformed<Node>>,
}

impl PhysicalOptimizerRule for Rewrite {
    fn name(&self) -> &str {
        self.name
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Node, config: &ConfigOptions) -> Result<Node> {
        Ok((self.rewrite)(plan, config)?.data)
    }
}

/// Moves a projection down only if it just picks columns. DataFusion's own rule also moves `a / b` below the filter or
/// the join that leaves out the rows in which `b` is zero.
fn push_columns_down(plan: Node, _: &ConfigOptions) -> Result<Transformed<Node>> {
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
fn guard_expressions(plan: Node, _: &ConfigOptions) -> Result<Transformed<Node>> {
    plan.transform_up(|plan| {
        let plan: Node = if let Some(filter) = plan.downcast_ref::<FilterExec>() {
            Arc::new(FilterExecBuilder::from(filter).with_predicate(guarded(filter.predicate().clone())?).build()?)
        } else if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
            let columns = projection.expr().iter().map(|it| Ok((guarded(it.expr.clone())?, it.alias.clone())));
            let (columns, input) = (columns.collect::<Result<Vec<_>>>()?, projection.input().clone());
            Arc::new(ProjectionExec::try_new_with_schema_metadata(columns, input, &plan.schema())?)
        } else {
            return Ok(Transformed::no(plan));
        };
        Ok(Transformed::yes(plan))
    })
}
