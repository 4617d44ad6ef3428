//! Subqueries inside `DEFINE` and `MEASURES`. They read no row of the match, so each is run once,
//! before the query, and its result takes its place. A continuous query does that only with those that read no table.

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::compute::{concat_batches, sort_to_indices};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::expr::{InSubquery, SetComparison, SetQuantifier};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Operator, Subquery, binary_expr, lit};

use super::apply::{members_of, subquery_of};
use super::node::OperatorNode;
use super::planner::Planner;
use crate::error::{Code, Error, Result};
use crate::operator::{Kind, Recognition};

/// Says whether a subquery gives the same rows for as long as its query runs.
type IsConstant<'a> = &'a dyn Fn(&LogicalPlan) -> bool;

impl Planner {
    /// The result of each subquery, in the order in which [`inline`] takes them. One that is not constant has no rows.
    pub(super) async fn run_subqueries(
        &self,
        plan: &LogicalPlan,
        is_constant: impl Fn(&LogicalPlan) -> bool,
    ) -> Result<Vec<RecordBatch>> {
        let mut results = Vec::new();
        for subquery in find(plan)? {
            let schema = subquery.schema().inner().clone();
            let batches = if is_constant(&subquery) { Box::pin(self.collect(subquery)).await? } else { Vec::new() };
            results.push(match batches.first() {
                Some(first) => concat_batches(first.schema_ref(), &batches)?,
                None => RecordBatch::new_empty(schema),
            });
        }
        Ok(results)
    }
}

/// The subqueries in the patterns of `plan`, each limited to the rows that can matter.
pub(super) fn find(plan: &LogicalPlan) -> Result<Vec<LogicalPlan>> {
    let mut found = Vec::new();
    replace(plan.clone(), |expr| {
        let rows = |subquery: &Subquery| LogicalPlanBuilder::new_from_arc(subquery.subquery.clone());
        found.push(match &expr {
            Expr::InSubquery(InSubquery { expr, .. }) | Expr::SetComparison(SetComparison { expr, .. })
                if members_of(expr).is_some() =>
            {
                return Err(Code::Unsupported.error("a pattern cannot compare a row with a subquery"));
            }
            Expr::ScalarSubquery(scalar) => rows(scalar).limit(0, Some(2))?.build()?,
            Expr::Exists(exists) => rows(&exists.subquery).limit(0, Some(1))?.build()?,
            other if let Some(members) = subquery_of(other) => rows(members).distinct()?.build()?,
            _ => return Err(Error::internal("an unknown kind of subquery")),
        });
        Ok(expr)
    })?;
    Ok(found)
}

/// Replaces the constant subqueries in the patterns of `plan` by their `results`.
pub(super) fn inline(plan: LogicalPlan, results: &[RecordBatch], is_constant: IsConstant<'_>) -> Result<LogicalPlan> {
    if results.is_empty() {
        return Ok(plan);
    }
    let mut results = results.iter();
    replace(plan, |expr| {
        let result = results.next().ok_or_else(|| Error::internal("a subquery has no result"))?;
        let is_known = subquery_of(&expr).is_some_and(|it| is_constant(&it.subquery));
        if is_known { value_of(expr, result) } else { Ok(expr) }
    })
}

/// The constant expression that replaces a subquery whose rows are `result`.
pub(super) fn value_of(expr: Expr, result: &RecordBatch) -> Result<Expr> {
    let value = |row| ScalarValue::try_from_array(result.column(0), row).map(lit);
    Ok(match (expr, result.num_rows()) {
        (Expr::Exists(exists), rows) => lit((rows > 0) != exists.negated),
        (Expr::InSubquery(member), 0) => lit(member.negated),
        (Expr::InSubquery(member), rows) => {
            member.expr.in_list((0..rows).map(value).collect::<Result<_, _>>()?, member.negated)
        }
        (Expr::SetComparison(comparison), _) => compare_with_all(comparison, result.column(0))?,
        (_, 0) => lit(ScalarValue::try_from(result.column(0).data_type())?),
        (_, 1) => value(0)?,
        _ => return Err(Code::CardinalityViolation.error("a subquery that is used as a value gives more than one row")),
    })
}

/// `ANY` and `ALL`. Unless it is a test for membership, only the lowest value, the highest and NULL can matter.
fn compare_with_all(SetComparison { expr, op, quantifier, .. }: SetComparison, values: &ArrayRef) -> Result<Expr> {
    let (is_all, value) = (quantifier == SetQuantifier::All, |row| ScalarValue::try_from_array(values, row).map(lit));
    if !values.is_empty() && op == if is_all { Operator::NotEq } else { Operator::Eq } {
        return Ok(expr.in_list((0..values.len()).map(value).collect::<Result<_, _>>()?, is_all));
    }
    let (order, mut result) = (sort_to_indices(values, None, None)?, lit(is_all));
    let ends = [0, values.logical_null_count(), values.len().saturating_sub(1)];
    for &row in ends.into_iter().filter_map(|end| order.values().get(end)) {
        let comparison = binary_expr(Expr::clone(&expr), op, value(row as usize)?);
        result = if is_all { result.and(comparison) } else { result.or(comparison) };
    }
    Ok(result)
}

fn replace(plan: LogicalPlan, mut replacement: impl FnMut(Expr) -> Result<Expr>) -> Result<LogicalPlan> {
    let replaced = plan.transform_up_with_subqueries(|plan| {
        let Some((node, recognition)) = OperatorNode::of_match(&plan) else { return Ok(Transformed::no(plan)) };
        let (mut recognition, place) = (Recognition::clone(recognition), recognition.place);
        for expr in recognition.spec.expressions_mut() {
            replace_in(expr, &mut replacement).map_err(|error| place.into_iter().fold(error, Error::at))?;
        }
        let kind = Kind::Match(recognition);
        Ok(Transformed::yes(OperatorNode::plan(kind, node.inputs.clone(), Vec::new(), node.own.clone())?))
    });
    Ok(replaced?.data)
}

/// Replaces each subquery in `expr`.
pub(super) fn replace_in(expr: &mut Expr, mut replacement: impl FnMut(Expr) -> Result<Expr>) -> Result<()> {
    let replace = |it| Ok(if is_one(&it) { Transformed::yes(replacement(it)?) } else { Transformed::no(it) });
    *expr = std::mem::take(expr).transform_up(replace)?.data;
    Ok(())
}

pub(super) fn is_one(expr: &Expr) -> bool {
    subquery_of(expr).is_some()
}

/// Whether `expr` has a subquery, or reads the row of an outer one.
pub(super) fn is_in(expr: &Expr) -> bool {
    expr.exists(|expr| Ok(is_one(expr) || matches!(expr, Expr::OuterReferenceColumn(..)))).unwrap_or(true)
}
