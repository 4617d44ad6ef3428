//! What all binders work with.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::logical_expr::expr_rewriter::normalize_col_with_schemas_and_ambiguity_check;
use datafusion::logical_expr::planner::RelationPlannerContext;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};
use sqlparser::ast;

use crate::error::{Code, Error, Place, Result};
use crate::expr::desugared;
use crate::plan::Planner;

/// The surroundings of the relation that is being bound.
pub(super) struct Context<'a> {
    pub planner: &'a Planner,
    /// The columns that an earlier planning of the statement did not find.
    pub missing: &'a [String],
    /// DataFusion's planner, at this point of the statement.
    pub sql: &'a mut dyn RelationPlannerContext,
}

impl Context<'_> {
    /// Plans an expression over `schema`, with its columns named in full.
    pub fn expression(&mut self, expr: ast::Expr, schema: &DFSchema) -> Result<Expr> {
        let expr = desugared(expr, &self.sql.context_provider())?;
        Ok(normalize_col_with_schemas_and_ambiguity_check(self.sql.sql_to_expr(expr, schema)?, &[&[schema]], &[])?)
    }
}

/// A projection, with its expressions as they are.
pub(super) fn only(plan: LogicalPlan, exprs: impl IntoIterator<Item = Expr>) -> Result<LogicalPlan> {
    Ok(LogicalPlan::Projection(Projection::try_new(exprs.into_iter().collect(), Arc::new(plan))?))
}

/// The columns of one table need different names. A repeated one gets a number, as it does in DataFusion's subqueries.
pub(super) fn numbered_repeats(names: impl Iterator<Item = String>) -> Vec<String> {
    let mut counts = HashMap::new();
    let numbered = names.map(|name| match *counts.entry(name.clone()).and_modify(|count| *count += 1).or_insert(0) {
        0 => name,
        count => format!("{name}:{count}"),
    });
    numbered.collect()
}

pub(super) fn too_many_names(table: &str, available: usize, given: usize) -> Error {
    Code::Invalid.error(format!("table \"{table}\" has {available} columns available but {given} columns specified"))
}

/// Fails with a syntax error.
pub(super) fn invalid<T>(message: impl Into<String>, hint: impl Into<String>, at: impl Into<Place>) -> Result<T> {
    Err(Code::Syntax.error(message).with_hint(hint).at(at))
}
