//! Subqueries in expressions, and lateral relations.
//!
//! DataFusion turns these into joins, but refuses many forms and mistakes NULLs in others. So it keeps only the forms
//! in [`suits_datafusion`], and each other becomes an [`Apply`] node. That takes a round of its input's rows, finds the
//! distinct values that the subquery reads from them, and runs the subquery once for all of those if [`decorrelate`]
//! can rewrite it so, or else once for each.

mod decorrelate;
mod exec;
mod members;
mod node;
mod outer;
mod results;

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, DFSchemaRef, Result};
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison, SetQuantifier};
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{
    Expr, Join, JoinType, LogicalPlan, LogicalPlanBuilder, Operator, Projection, Subquery, lit,
};
use itertools::Itertools;

use super::identity::opaque;
use super::stateless::{columns_of, filter, project};
use crate::error::{Code, Error};
pub(super) use exec::{ApplyExec, Runner};
pub(super) use node::Apply;
use node::Kind;
use outer::{is_correlated, map_named, outer_columns};

/// Replaces the subqueries that DataFusion cannot run rightly. `plan` itself must read no outer row.
pub(super) fn with_applies(plan: LogicalPlan) -> Result<LogicalPlan> {
    Ok(Rewriter { added: 0, leaves_some: true }.rewrite(plan)?.data)
}

/// Replaces every subquery. This is for a continuous query, whose rows DataFusion does not see.
pub(super) fn with_only_applies(plan: LogicalPlan) -> Result<LogicalPlan> {
    Ok(Rewriter { added: 0, leaves_some: false }.rewrite(plan)?.data)
}

/// Replaces the subqueries of a plan by [`Apply`] nodes, from the leaves up.
struct Rewriter {
    /// How many columns it has named.
    added: usize,
    /// Whether DataFusion keeps the forms that suit it.
    leaves_some: bool,
}

pub(super) fn subquery_of(expr: &Expr) -> Option<&Subquery> {
    match expr {
        Expr::ScalarSubquery(subquery)
        | Expr::Exists(Exists { subquery, .. })
        | Expr::InSubquery(InSubquery { subquery, .. })
        | Expr::SetComparison(SetComparison { subquery, .. }) => Some(subquery),
        _ => None,
    }
}

fn has_subquery(expr: &Expr) -> bool {
    expr.exists(|expr| Ok(subquery_of(expr).is_some())).unwrap_or(true)
}

/// The members of a row such as `(a, b)`, which the binder has put into a struct. Any other struct is a sort key by now.
pub(super) fn members_of(row: &Expr) -> Option<&[Expr]> {
    match row {
        Expr::Alias(alias) => members_of(&alias.expr),
        Expr::ScalarFunction(call) if call.name() == "struct" => Some(&call.args),
        _ => None,
    }
}

/// Whether a term of `WHERE` is a plain semi-join.
fn suits_datafusion(term: &Expr) -> Result<bool> {
    let Expr::InSubquery(InSubquery { expr, subquery, negated: false }) = term else { return Ok(false) };
    let is_plain_value = members_of(expr).is_none() && expr.any_column_refs() && !has_subquery(expr);
    Ok(is_plain_value && !is_correlated(&subquery.subquery)?)
}

fn unsupported<T>(what: &str) -> Result<T> {
    Err(Code::Unsupported.error(format!("{what} is not supported")).into())
}

impl Rewriter {
    fn rewrite(&mut self, plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        let plan = match plan {
            LogicalPlan::Subquery(lateral) => {
                return Ok(Transformed::yes(self.rewrite(Arc::unwrap_or_clone(lateral.subquery))?.data));
            }
            LogicalPlan::Join(join) if is_correlated(&join.right)? => return self.lateral(join).map(Transformed::yes),
            other => other.map_children(|input| self.rewrite(input))?,
        };
        let is_plain = plan.data.apply_subqueries(|_| Ok(TreeNodeRecursion::Stop))? != TreeNodeRecursion::Stop;
        Ok(Transformed::yes(match plan.data {
            node if is_plain && !plan.transformed => return Ok(Transformed::no(node)),
            node if is_plain => node.recompute_schema()?,
            LogicalPlan::Filter(node) => self.filter(Arc::unwrap_or_clone(node.input), node.predicate)?,
            LogicalPlan::Join(join) => self.join(join)?,
            node => self.unary(node)?,
        }))
    }

    /// The terms that have no subquery come first, so that a subquery runs only for the rows that they leave.
    fn filter(&mut self, input: LogicalPlan, predicate: Expr) -> Result<LogicalPlan> {
        let (terms, plain): (Vec<_>, Vec<_>) = split_conjunction_owned(predicate).into_iter().partition(has_subquery);
        let (schema, mut rows) = (input.schema().clone(), filter(input, plain)?);
        for term in terms {
            let term = match (self.leaves_some && suits_datafusion(&term)?, term) {
                (true, Expr::InSubquery(member)) => {
                    Expr::InSubquery(InSubquery { subquery: self.uncorrelated(member.subquery)?, ..member })
                }
                (_, term) => self.extract(term, &mut rows)?.data,
            };
            rows = filter(rows, [term])?;
        }
        project(rows, columns_of(&schema))
    }

    fn unary(&mut self, node: LogicalPlan) -> Result<LogicalPlan> {
        let (schema, [input]) = (node.schema().clone(), &node.inputs()[..]) else {
            return unsupported("a subquery here");
        };
        if matches!(node, LogicalPlan::Limit(_)) {
            return unsupported("a subquery in LIMIT or OFFSET");
        }
        let mut rows = LogicalPlan::clone(input);
        if let (LogicalPlan::Sort(_), LogicalPlan::Projection(selected)) = (&node, input) {
            rows = with_outer_columns(selected, &node)?;
        }
        let node = map_named(node, |expr| self.extract(expr, &mut rows))?.data;
        let node = node.map_children(|_| Ok(Transformed::yes(rows.clone())))?.data.recompute_schema()?;
        let has_added = node.schema().fields().len() != schema.fields().len();
        if has_added { project(node, columns_of(&schema)) } else { Ok(node) }
    }

    /// In an outer join, a subquery runs for the rows of the side that it reads.
    fn join(&mut self, mut join: Join) -> Result<LogicalPlan> {
        let (schema, predicate) = (join.schema.clone(), join.filter.take().unwrap_or(lit(true)));
        if join.join_type == JoinType::Inner {
            return self.filter(LogicalPlan::Join(join).recompute_schema()?, predicate);
        }
        let extracted = predicate.transform_down(|expr| {
            let Some(subquery) = subquery_of(&expr) else { return Ok(Transformed::no(expr)) };
            let outer = outer_columns(&subquery.subquery)?;
            let has_all = |side: &&mut Arc<LogicalPlan>| {
                outer.iter().map(|(_, column)| column).chain(expr.column_refs()).all(|it| side.schema().has_column(it))
            };
            let Some(side) = [&mut join.left, &mut join.right].into_iter().find(has_all) else {
                return unsupported("a subquery that reads both sides of an outer join");
            };
            Ok(Transformed::new(self.extract(expr, Arc::make_mut(side))?.data, true, TreeNodeRecursion::Jump))
        })?;
        join.filter = Some(extracted.data);
        project(LogicalPlan::Join(join).recompute_schema()?, columns_of(&schema))
    }

    fn lateral(&mut self, join: Join) -> Result<LogicalPlan> {
        let left = self.rewrite(Arc::unwrap_or_clone(join.left))?.data;
        let added = join.schema.iter().skip(left.schema().fields().len());
        let added = added.map(|(table, field)| (table.cloned(), Arc::new(Field::clone(field).with_nullable(true))));
        let added = Arc::new(DFSchema::new_with_metadata(added.collect(), Default::default())?);
        match (join.join_type, join.filter) {
            (JoinType::Inner, condition) => {
                let rows = apply(left, Kind::Lateral { keeps_unpaired: false }, join.right, Vec::new(), added)?;
                condition.into_iter().try_fold(rows, |rows, condition| self.filter(rows, condition))
            }
            (JoinType::Left, condition) => {
                let condition = condition.filter(|condition| *condition != lit(true));
                let condition = condition.map(|condition| seen_from_right(condition, left.schema())).transpose()?;
                let pairs = filter(Arc::unwrap_or_clone(join.right), condition)?;
                apply(left, Kind::Lateral { keeps_unpaired: true }, Arc::new(pairs), Vec::new(), added)
            }
            _ => unsupported("LATERAL in a RIGHT or FULL JOIN"),
        }
    }

    fn uncorrelated(&mut self, subquery: Subquery) -> Result<Subquery> {
        let plan = self.rewrite(Arc::unwrap_or_clone(subquery.subquery))?.data;
        Ok(Subquery { subquery: Arc::new(plan), outer_ref_columns: Vec::new(), ..subquery })
    }

    /// Replaces each subquery of `expr` by a column that it adds to `rows`.
    fn extract(&mut self, expr: Expr, rows: &mut LogicalPlan) -> Result<Transformed<Expr>> {
        expr.transform_up(|expr| {
            let (kind, is_negated, subquery, operand) = match expr {
                Expr::ScalarSubquery(scalar) if self.leaves_some && !is_correlated(&scalar.subquery)? => {
                    let scalar = self.uncorrelated(scalar)?;
                    let subquery = nullable(scalar.subquery)?;
                    return Ok(Transformed::yes(Expr::ScalarSubquery(Subquery { subquery, ..scalar })));
                }
                Expr::ScalarSubquery(subquery) => (Kind::Scalar, false, subquery, None),
                Expr::Exists(Exists { subquery, negated }) => (Kind::Exists, negated, subquery, None),
                Expr::InSubquery(InSubquery { expr, subquery, negated }) => {
                    (Kind::Any(Operator::Eq), negated, subquery, Some(expr))
                }
                Expr::SetComparison(SetComparison { expr, subquery, op, quantifier }) => {
                    use Operator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
                    let (Some(opposite), Eq | NotEq | Lt | LtEq | Gt | GtEq) = (op.negate(), op) else {
                        return unsupported(&format!("{op} with ANY or ALL of a subquery"));
                    };
                    let is_all = quantifier == SetQuantifier::All;
                    (Kind::Any(if is_all { opposite } else { op }), is_all, subquery, Some(expr))
                }
                other => return Ok(Transformed::no(other)),
            };
            let mut subquery = subquery.subquery;
            let operands = match operand.as_deref().and_then(members_of) {
                Some(members) => {
                    subquery = with_members_as_columns(&subquery)?;
                    members.to_vec()
                }
                None => operand.into_iter().map(|operand| *operand).collect(),
            };
            self.added += 1;
            let field = match (kind, subquery.schema().fields().first()) {
                (Kind::Scalar, Some(field)) => Field::clone(field),
                _ => Field::new("", DataType::Boolean, true),
            };
            let field = field.with_name(format!("__reprise_subquery_{}", self.added)).with_nullable(true);
            let column = Expr::Column(Column::from_name(field.name()));
            let added = Arc::new(DFSchema::from_unqualified_fields(vec![field].into(), Default::default())?);
            *rows = apply(std::mem::take(rows), kind, subquery, operands, added)?;
            Ok(Transformed::yes(if is_negated { !column } else { column }))
        })
    }
}

/// A select list, with the further columns that the subqueries of its `ORDER BY` read.
fn with_outer_columns(selected: &Projection, sort: &LogicalPlan) -> Result<LogicalPlan> {
    let mut read = Vec::new();
    sort.apply_subqueries(|subquery| {
        read.extend(outer_columns(subquery)?.into_iter().map(|(_, column)| column));
        Ok(TreeNodeRecursion::Continue)
    })?;
    let is_left_out =
        |column: &Column| !selected.schema.has_column(column) && selected.input.schema().has_column(column);
    let exprs = selected.expr.iter().cloned().chain(read.into_iter().unique().filter(is_left_out).map(Expr::Column));
    Projection::try_new(exprs.collect(), selected.input.clone()).map(LogicalPlan::Projection)
}

/// The condition of a join as a filter of its right side, to which the columns of `left` are outer ones.
fn seen_from_right(condition: Expr, left: &DFSchema) -> Result<Expr> {
    let seen = condition.transform_up(|expr| match expr {
        Expr::Column(column) if let Ok((_, field)) = left.qualified_field_from_column(&column) => {
            Ok(Transformed::yes(Expr::OuterReferenceColumn(field.clone(), column)))
        }
        other => Ok(Transformed::no(other)),
    });
    Ok(seen?.data)
}

fn with_members_as_columns(subquery: &LogicalPlan) -> Result<Arc<LogicalPlan>> {
    let LogicalPlan::Projection(Projection { expr, input, .. }) = subquery else {
        return unsupported("this comparison of rows");
    };
    let members = expr.first().and_then(members_of).ok_or_else(|| Error::internal("a row has no members"))?;
    let named =
        members.iter().enumerate().map(|(index, member)| member.clone().alias(format!("__reprise_member_{index}")));
    Ok(Arc::new(LogicalPlan::Projection(Projection::try_new(named.collect(), input.clone())?)))
}

/// A subquery with no row is NULL, but DataFusion believes its column if that says that it never is.
fn nullable(subquery: Arc<LogicalPlan>) -> Result<Arc<LogicalPlan>> {
    let schema = subquery.schema().clone();
    let Some((table, field)) = schema.iter().next().filter(|(_, field)| !field.is_nullable()) else {
        return Ok(subquery);
    };
    let value = opaque(Expr::Column((table, field).into())).alias_qualified(table.cloned(), field.name());
    Ok(Arc::new(LogicalPlanBuilder::new_from_arc(subquery).project([value])?.build()?))
}

/// Returns an [`Apply`] node over `input`, unless the subquery reads the outer rows in a way that is not supported.
fn apply(
    input: LogicalPlan,
    kind: Kind,
    subquery: Arc<LogicalPlan>,
    operands: Vec<Expr>,
    added: DFSchemaRef,
) -> Result<LogicalPlan> {
    let outer = outer_columns(&subquery)?;
    if let Some((_, column)) = outer.iter().find(|(_, column)| !input.schema().has_column(column)) {
        let message = format!("subquery uses column \"{column}\", which the outer query does not have at that point");
        return Err(Code::Invalid.error(message).with_hint("Add it to GROUP BY, or to the select list.").into());
    }
    // PostgreSQL computes such an aggregate over the rows of the outer query.
    let is_outer = |call: &Expr| call.contains_outer() && !call.any_column_refs();
    subquery.apply_with_subqueries(|plan| match plan {
        LogicalPlan::Aggregate(node) if node.aggr_expr.iter().any(is_outer) => {
            unsupported("an aggregate of only the outer query's columns in a subquery")
        }
        _ => Ok(TreeNodeRecursion::Continue),
    })?;
    let arguments = outer.iter().map(|(_, column)| Expr::Column(column.clone())).chain(operands).collect_vec();
    let apply = Apply { input: LogicalPlan::default(), kind, subquery, outer, arguments, schema: added.clone(), added };
    Ok(apply.over(input)?.into())
}
