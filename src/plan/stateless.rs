//! Builds and finds the filters and projections at the top of a plan.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::{self, DFSchema};
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, Filter, LogicalPlan, Projection};

use crate::error::Result;
use crate::operator::{Compiler, RowErrors, Step, Steps, with_known};

pub(super) fn columns_of(schema: &DFSchema) -> Vec<Expr> {
    schema.columns().into_iter().map(Expr::Column).collect()
}

/// Unlike `LogicalPlanBuilder`, this and [`filter`] leave the expressions as they are.
pub(super) fn project(input: LogicalPlan, exprs: impl IntoIterator<Item = Expr>) -> common::Result<LogicalPlan> {
    Projection::try_new(exprs.into_iter().collect(), Arc::new(input)).map(LogicalPlan::Projection)
}

/// Keeps the rows that meet all `terms`. With no terms, it adds no node.
pub(super) fn filter(input: LogicalPlan, terms: impl IntoIterator<Item = Expr>) -> common::Result<LogicalPlan> {
    let Some(predicate) = conjunction(terms) else { return Ok(input) };
    Filter::try_new(predicate, Arc::new(input)).map(LogicalPlan::Filter)
}

/// A run of filters and projections.
pub(super) struct Stateless<'a> {
    /// In the order in which they are applied.
    pub steps: Vec<&'a LogicalPlan>,
    /// What lies below them.
    pub source: &'a LogicalPlan,
}

impl<'a> Stateless<'a> {
    pub fn of(plan: &'a LogicalPlan) -> Self {
        match plan {
            LogicalPlan::SubqueryAlias(alias) => Self::of(&alias.input),
            LogicalPlan::Filter(_) | LogicalPlan::Projection(_) => {
                let mut below = Self::of(plan.inputs()[0]);
                below.steps.push(plan);
                below
            }
            source => Self { steps: Vec::new(), source },
        }
    }

    /// With `carries_time`, they are for the batches of a dataflow, which end in the time at which a row was known.
    pub fn compile(&self, state: &SessionState, carries_time: bool, errors: &RowErrors) -> Result<Steps> {
        let steps = self.steps.iter().map(|step| {
            let compiler = Compiler::new(state, step.inputs()[0].schema());
            if let LogicalPlan::Filter(filter) = step {
                return Ok(Step::Filter(compiler.compile(&filter.predicate)?));
            }
            let expressions = compiler.compile_all(&step.expressions())?;
            let (schema, width) = (with_known(step.schema().fields()), step.schema().fields().len());
            Ok(Step::Project(expressions, Arc::new(Schema::new(&schema.fields()[..width + usize::from(carries_time)]))))
        });
        Ok(Steps { steps: steps.collect::<Result<_>>()?, errors: errors.clone() })
    }
}
