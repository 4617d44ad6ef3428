//! Subqueries inside `DEFINE` and `MEASURES`. They read no row of the match, so each is run once,
//! before the query, and its result takes its place.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};

use super::Planner;
use super::node::{Operation, PatternNode, Recognition};
use crate::error::{Code, Error, Result};

impl Planner {
    /// The result of each subquery, in the order in which [`inline`] takes them.
    pub(super) async fn run_subqueries(&self, plan: &LogicalPlan) -> Result<Vec<RecordBatch>> {
        let mut results = Vec::new();
        for subquery in find(plan)? {
            let schema = subquery.schema().inner().clone();
            let batches = Box::pin(self.collect(subquery)).await?;
            results.push(match batches.first() {
                Some(first) => concat_batches(first.schema_ref(), &batches)?,
                None => RecordBatch::new_empty(schema),
            });
        }
        Ok(results)
    }
}

/// Each is cut to the rows that can matter.
pub(super) fn find(plan: &LogicalPlan) -> Result<Vec<LogicalPlan>> {
    let mut found = Vec::new();
    replace(plan.clone(), |expr| {
        let first = |plan: &Arc<LogicalPlan>, rows| {
            LogicalPlanBuilder::new_from_arc(plan.clone()).limit(0, Some(rows))?.build()
        };
        found.push(match &expr {
            Expr::ScalarSubquery(scalar) => first(&scalar.subquery, 2)?,
            Expr::Exists(exists) => first(&exists.subquery.subquery, 1)?,
            Expr::InSubquery(member) => {
                LogicalPlanBuilder::new_from_arc(member.subquery.subquery.clone()).distinct()?.build()?
            }
            _ => return Err(Error::internal("an unknown kind of subquery")),
        });
        Ok(expr)
    })?;
    Ok(found)
}

pub(super) fn inline(plan: LogicalPlan, results: &[RecordBatch]) -> Result<LogicalPlan> {
    if results.is_empty() {
        return Ok(plan);
    }
    let mut results = results.iter();
    replace(plan, |expr| {
        let result = results.next().ok_or_else(|| Error::internal("a subquery has no result"))?;
        let value = |row| ScalarValue::try_from_array(result.column(0), row).map(lit);
        Ok(match (expr, result.num_rows()) {
            (Expr::Exists(exists), rows) => lit((rows > 0) != exists.negated),
            (Expr::InSubquery(member), 0) => lit(member.negated),
            (Expr::InSubquery(member), rows) => {
                member.expr.in_list((0..rows).map(value).collect::<Result<_, _>>()?, member.negated)
            }
            (_, 0) => lit(ScalarValue::try_from(result.column(0).data_type())?),
            (_, 1) => value(0)?,
            _ => return Err(Code::BadData.error("a subquery that is used as a value gives more than one row")),
        })
    })
}

fn replace(plan: LogicalPlan, mut replacement: impl FnMut(Expr) -> Result<Expr>) -> Result<LogicalPlan> {
    let replaced = plan.transform_up_with_subqueries(|plan| {
        let Some(node @ PatternNode { operation: Operation::Match(recognition), .. }) = PatternNode::of(&plan) else {
            return Ok(Transformed::no(plan));
        };
        let mut recognition = Recognition::clone(recognition);
        for expr in recognition.spec.expressions_mut() {
            let replaced = std::mem::take(expr).transform_up(|expr| match expr {
                Expr::ScalarSubquery(_) | Expr::Exists(_) | Expr::InSubquery(_) => {
                    Ok(Transformed::yes(replacement(expr)?))
                }
                _ => Ok(Transformed::no(expr)),
            });
            *expr = replaced?.data;
        }
        let operation = Operation::Match(Arc::new(recognition));
        Ok(Transformed::yes(PatternNode::plan(operation, node.inputs.clone(), node.keeps_stamps)?))
    });
    Ok(replaced?.data)
}
