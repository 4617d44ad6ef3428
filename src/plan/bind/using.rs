//! Binds `JOIN … USING` and `NATURAL JOIN`, which merge a column of each side into one.
//!
//! The join keeps both columns, and adds the merged one under the table name [`MERGED`]. DataFusion's planner reads the
//! pairs in `on` to learn that these are one column: it lets their name mean the first in the schema, and has `*` list
//! the first in the alphabet. So `on` holds such pairs until the query is planned, and then [`settle`] removes them.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, NullEquality};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, Join, JoinConstraint, JoinType, LogicalPlan, Operator, when};
use itertools::Itertools;
use sqlparser::ast::{self, JoinOperator};

use super::context::{Context, only};
use crate::error::{Code, Result};
use crate::expr::{Binder, MERGED};
use crate::sql::{Name, join_constraint};
use crate::types::CastKind;

fn is_merged(column: &Column) -> bool {
    column.relation.as_ref().is_some_and(|table| table.table() == MERGED)
}

/// The columns that a name or a `*` can mean. A merged column hides those that it stands for.
fn visible_columns(schema: &DFSchema) -> Vec<Column> {
    let (merged, mut others): (Vec<_>, Vec<_>) = schema.columns().into_iter().partition(is_merged);
    others.retain(|column| merged.iter().all(|merged| merged.name != column.name));
    merged.into_iter().chain(others).collect()
}

fn find(schema: &DFSchema, name: &str, side: &str) -> Result<Column> {
    let found = visible_columns(schema).into_iter().filter(|column| column.name == name).at_most_one();
    let (code, problem) = match found {
        Ok(Some(column)) => return Ok(column),
        Ok(None) => (Code::UndefinedColumn, format!("column \"{name}\" specified in USING clause does not exist")),
        Err(_) => (Code::AmbiguousColumn, format!("common column name \"{name}\" appears more than once")),
    };
    Err(code.error(format!("{problem} in {side} table")))
}

fn names_of(join: &ast::Join, sides: &[LogicalPlan; 2]) -> Result<Vec<String>> {
    let Some(ast::JoinConstraint::Using(names)) = join_constraint(join) else {
        let names = visible_columns(sides[0].schema()).into_iter().map(|column| column.name);
        return Ok(names.filter(|name| sides[1].schema().has_column_with_unqualified_name(name)).collect());
    };
    let name = |name: &ast::ObjectName| match &name.0[..] {
        [ast::ObjectNamePart::Identifier(name)] => Ok(Name::from(name).value),
        _ => Err(Code::Syntax.error(format!("USING takes the name of a column, not {name}"))),
    };
    let names: Vec<_> = names.iter().map(name).try_collect()?;
    if let Some(name) = names.iter().duplicates().next() {
        let message = format!("column name \"{name}\" appears more than once in USING clause");
        return Err(Code::DuplicateColumn.error(message));
    }
    Ok(names)
}

/// A key with no table of its own could not stand beside the other side's, so it gets a name that nothing else has.
fn with_named_keys(side: LogicalPlan, keys: &mut [Column], table: &str) -> Result<LogicalPlan> {
    let is_nameless = |key: &Column| key.relation.is_none() || is_merged(key);
    if !keys.iter().any(is_nameless) {
        return Ok(side);
    }
    let rename = |column: Column| match keys.iter_mut().find(|key| **key == column && is_nameless(key)) {
        Some(key) => {
            *key = Column::new(Some(table), &key.name);
            Expr::Column(column).alias_qualified(Some(table), &key.name)
        }
        None => Expr::Column(column),
    };
    let exprs = side.schema().columns().into_iter().map(rename).collect_vec();
    only(side, exprs)
}

/// DataFusion would take the name of a merged column for that of an outer query's. Only for `USING` are the names known
/// in time to prevent that.
fn check_not_outer(context: &mut Context<'_>, name: &str) -> Result<()> {
    let column = ast::Expr::Identifier(ast::Ident::with_quote('"', name));
    let Ok(Expr::OuterReferenceColumn(..)) = context.sql.sql_to_expr(column, &DFSchema::empty()) else { return Ok(()) };
    let message = format!("a NATURAL JOIN cannot merge \"{name}\" in a subquery whose outer query has that column");
    Err(Code::Unsupported.error(message).with_hint("Join with USING."))
}

pub(super) fn bind(context: &mut Context<'_>, sides: [LogicalPlan; 2], join: &ast::Join) -> Result<LogicalPlan> {
    const TABLES: [&str; 2] = ["__reprise_left", "__reprise_right"];
    let join_type = match join.join_operator {
        JoinOperator::Left(_) | JoinOperator::LeftOuter(_) => JoinType::Left,
        JoinOperator::Right(_) | JoinOperator::RightOuter(_) => JoinType::Right,
        JoinOperator::FullOuter(_) => JoinType::Full,
        _ => JoinType::Inner,
    };
    let (names, [left, right]) = (names_of(join, &sides)?, sides);
    if matches!(join_constraint(join), Some(ast::JoinConstraint::Natural)) {
        names.iter().try_for_each(|name| check_not_outer(context, name))?;
    }
    let mut left_keys: Vec<_> = names.iter().map(|name| find(left.schema(), name, "left")).try_collect()?;
    let mut right_keys: Vec<_> = names.iter().map(|name| find(right.schema(), name, "right")).try_collect()?;
    let left = Arc::new(with_named_keys(left, &mut left_keys, TABLES[0])?);
    let right = Arc::new(with_named_keys(right, &mut right_keys, TABLES[1])?);
    let (constraint, nulls) = (JoinConstraint::Using, NullEquality::NullEqualsNothing);
    let mut joined = Join::try_new(left, right, Vec::new(), None, join_type, constraint, nulls, false)?;
    let (schema, mut terms, mut first, mut last) = (joined.schema.clone(), Vec::new(), Vec::new(), Vec::new());
    let (binder, columns) = (Binder::new(&schema, &context.planner.zone), schema.columns());
    for (name, (left, right)) in names.iter().zip(left_keys.into_iter().zip(right_keys)) {
        let pair = [binder.typed(left.into())?, binder.typed(right.into())?];
        let common = binder.common_field(&pair, "JOIN/USING")?;
        terms.push(binder.compare(pair[0].clone(), Operator::Eq, pair[1].clone())?.expr);
        let [left, right] = pair.map(|value| binder.cast(value, &common, CastKind::Implicit).map(|cast| cast.expr));
        let value = match (join_type, left?, right?) {
            (JoinType::Full, left, right) => {
                binder.labelled(when(left.clone().is_not_null(), left).otherwise(right)?, &common)?.expr
            }
            (JoinType::Right, _, value) | (_, value, _) => value,
        };
        // Where it can, the name means the left column itself, so that `GROUP BY` knows the two for one.
        let is_first_anyway = value.try_as_col() == columns.iter().find(|column| column.name == *name);
        let is_named = value.try_as_col().is_some_and(|column| column.relation != Some(TABLES[0].into()));
        let list = if is_first_anyway && is_named && !join.global { &mut last } else { &mut first };
        list.push(value.alias_qualified(Some(MERGED), name));
        let alike = columns.iter().filter(|column| column.name == *name);
        joined.on.extend(alike.map(|column| (Column::new(Some(MERGED), name).into(), column.clone().into())));
    }
    joined.filter = conjunction(terms);
    let is_kept = |column: &Column| column.relation.as_ref().is_none_or(|table| !TABLES.contains(&table.table()));
    let kept = columns.into_iter().filter(is_kept).map(Expr::Column);
    only(LogicalPlan::Join(joined), first.into_iter().chain(kept).chain(last))
}

/// The join as one relation, in which the columns that were merged can no longer be named.
pub(super) fn closed(plan: LogicalPlan) -> Result<LogicalPlan> {
    let columns = visible_columns(plan.schema());
    if columns.iter().any(is_merged) { only(settle(plan)?, columns.into_iter().map(Expr::Column)) } else { Ok(plan) }
}

/// Makes each join that [`bind`] has made an ordinary one.
pub(super) fn settle(plan: LogicalPlan) -> Result<LogicalPlan> {
    let is_ours = |join: &Join| join.on.iter().all(|(left, _)| left.try_as_col().is_some_and(is_merged));
    let settled = plan.transform_up(|plan| match plan {
        LogicalPlan::Join(join) if join.join_constraint == JoinConstraint::Using && is_ours(&join) => {
            let ordinary = Join { on: Vec::new(), join_constraint: JoinConstraint::On, ..join };
            Ok(Transformed::yes(LogicalPlan::Join(ordinary)))
        }
        other => Ok(Transformed::no(other)),
    });
    Ok(settled?.data)
}
