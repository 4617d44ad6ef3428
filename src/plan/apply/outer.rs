//! Finds and replaces the columns that a subquery reads from the rows around it.
//!
//! DataFusion notes only the name of such a column. It belongs to the nearest query around it that has that name.

use std::sync::Arc;

use arrow::datatypes::FieldRef;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchemaRef, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan};

type Replacement<'a> = &'a mut dyn FnMut(&FieldRef, &Column) -> Option<Expr>;

/// The columns that `plan` reads and none of its nodes has, also those that its own subqueries read.
pub(super) fn outer_columns(plan: &LogicalPlan) -> Result<Vec<(FieldRef, Column)>> {
    let mut found: Vec<(FieldRef, Column)> = Vec::new();
    replace_outer(plan.clone(), &mut |field, column| {
        if found.iter().all(|(_, known)| known != column) {
            found.push((field.clone(), column.clone()));
        }
        None
    })?;
    Ok(found)
}

pub(super) fn is_correlated(plan: &LogicalPlan) -> Result<bool> {
    Ok(!outer_columns(plan)?.is_empty())
}

pub(super) fn replace_outer(plan: LogicalPlan, replacement: Replacement<'_>) -> Result<LogicalPlan> {
    Ok(walk(plan, &[], &[], replacement)?.data)
}

/// `inner` has the rows that are in reach without leaving the plan. `beside` has the left sides of the joins just
/// above, which come in reach inside a lateral relation.
fn walk(
    plan: LogicalPlan,
    inner: &[DFSchemaRef],
    beside: &[DFSchemaRef],
    replacement: Replacement<'_>,
) -> Result<Transformed<LogicalPlan>> {
    let (inner, mut beside) = match &plan {
        LogicalPlan::Subquery(_) => ([inner, beside].concat(), Vec::new()),
        LogicalPlan::Join(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Projection(_) => {
            (inner.to_vec(), beside.to_vec())
        }
        _ => (inner.to_vec(), Vec::new()),
    };
    let is_join = matches!(plan, LogicalPlan::Join(_));
    let plan = plan.map_children(|input| {
        let input = walk(input, &inner, &beside, replacement)?;
        beside.extend(is_join.then(|| input.data.schema().clone()));
        Ok(input)
    })?;
    let plan = plan.transform_data(|plan| {
        let rows = Arc::new(merge_schema(&plan.inputs()));
        plan.map_subqueries(|subquery| walk(subquery, &inner, std::slice::from_ref(&rows), replacement))
    })?;
    plan.transform_data(|plan| {
        if !plan.contains_outer_reference() {
            return Ok(Transformed::no(plan));
        }
        map_named(plan, |expr| {
            expr.transform_up(|expr| match &expr {
                Expr::OuterReferenceColumn(field, column) if !inner.iter().any(|rows| rows.has_column(column)) => {
                    Ok(replacement(field, column).map_or(Transformed::no(expr), Transformed::yes))
                }
                _ => Ok(Transformed::no(expr)),
            })
        })
    })
}

/// Rewrites the expressions of one node. Those that make its columns keep their names.
pub(super) fn map_named(
    plan: LogicalPlan,
    mut rewrite: impl FnMut(Expr) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    let names = NamePreserver::new(&plan);
    plan.map_expressions(|expr| {
        let name = names.save(&expr);
        Ok(rewrite(expr)?.update_data(|expr| name.restore(expr)))
    })
}
