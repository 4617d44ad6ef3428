//! Rewrites a subquery so that one run of it gives its rows for many outer rows.
//!
//! The outer values are a table, the *domain*. It is joined in below the lowest node that reads them, and each node
//! above passes its columns on. The optimizer then turns an equality with an outer value into a hash join.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, EmptyRelation, Expr, Join, JoinType, LogicalPlan, LogicalPlanBuilder, Operator, Union, col,
    when,
};
use itertools::Itertools;

use super::outer::{is_correlated, map_named};
use crate::plan::lineage::nodes_of;
use crate::plan::stateless::{columns_of, project};

/// The domain's first column, which numbers its rows.
pub(super) const ID: &str = "__reprise_outer";

/// The columns of `plan` and then [`ID`], or `None` if it has a node that must run for each outer row by itself.
/// `plan` refers to outer values by the names that they have in `domain`.
pub(super) fn for_all(plan: &LogicalPlan, domain: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    let columns = columns_of(plan.schema()).into_iter().chain([col(ID)]);
    join_in(domain, plan)?.map(|rows| project(rows, columns)).transpose()
}

/// Whether all conditions of `plan` on outer values are equalities. Otherwise each outer row may meet most of its rows.
pub(super) fn has_only_equalities(plan: &LogicalPlan) -> bool {
    let is_fine =
        |term: &Expr| !term.contains_outer() || matches!(term, Expr::BinaryExpr(BinaryExpr { op: Operator::Eq, .. }));
    let mut filters = nodes_of(plan).filter_map(|it| if let LogicalPlan::Filter(it) = it { Some(it) } else { None });
    filters.all(|filter| split_conjunction(&filter.predicate).into_iter().all(is_fine))
}

/// The columns of `input` under the names that `plan` gives them.
fn renamed(input: &LogicalPlan, plan: &LogicalPlan) -> Vec<Expr> {
    let columns = columns_of(input.schema()).into_iter().zip(plan.schema().iter());
    columns.map(|(column, (table, field))| column.alias_qualified(table.cloned(), field.name())).collect()
}

/// The node, with its outer values read from the columns of its input.
fn reading_columns(plan: &LogicalPlan) -> Result<LogicalPlan> {
    let plan = map_named(plan.clone(), |expr| {
        expr.transform_up(|expr| match expr {
            Expr::OuterReferenceColumn(_, column) => Ok(Transformed::yes(Expr::Column(column))),
            other => Ok(Transformed::no(other)),
        })
    });
    Ok(plan?.data)
}

/// The columns of `plan` and those of the domain, in any order.
fn join_in(domain: &LogicalPlan, plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    if !is_correlated(plan)? {
        return LogicalPlanBuilder::new(domain.clone()).cross_join(plan.clone())?.build().map(Some);
    }
    let (plan, outer) = (reading_columns(plan)?, || columns_of(domain.schema()));
    let input = match (&plan, &plan.inputs()[..]) {
        (LogicalPlan::Join(join), _) => return into_join(domain, join),
        (LogicalPlan::Union(union), _) => return into_union(domain, &plan, union),
        (_, [input]) => LogicalPlan::clone(input),
        _ => return Ok(None),
    };
    let Some(rows) = join_in(domain, &input)? else { return Ok(None) };
    Ok(Some(match plan {
        LogicalPlan::Subquery(_) => rows,
        LogicalPlan::SubqueryAlias(_) => project(rows, renamed(&input, &plan).into_iter().chain(outer()))?,
        LogicalPlan::Projection(node) => project(rows, node.expr.into_iter().chain(outer()))?,
        LogicalPlan::Filter(_) | LogicalPlan::Sort(_) | LogicalPlan::Unnest(_) => {
            plan.map_children(|_| Ok(Transformed::yes(rows.clone())))?.data.recompute_schema()?
        }
        LogicalPlan::Aggregate(node) if node.group_expr.is_empty() => one_group(domain, &node, rows)?,
        LogicalPlan::Aggregate(node) if !matches!(node.group_expr[0], Expr::GroupingSet(_)) => {
            let keys = node.group_expr.into_iter().chain(outer()).collect();
            LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(rows), keys, node.aggr_expr)?)
        }
        _ => return Ok(None),
    }))
}

/// The domain joins the one side that reads it.
fn into_join(domain: &LogicalPlan, join: &Join) -> Result<Option<LogicalPlan>> {
    let mut join = join.clone();
    let is_lateral = |plan: &LogicalPlan| Ok(matches!(plan, LogicalPlan::Subquery(_)));
    let side = match (join.join_type, is_correlated(&join.left)?, is_correlated(&join.right)?) {
        (JoinType::Inner | JoinType::Left, _, false) => &mut join.left,
        (JoinType::Inner, false, true) if !join.right.exists(is_lateral)? => &mut join.right,
        _ => return Ok(None),
    };
    let Some(rows) = join_in(domain, side)? else { return Ok(None) };
    *side = Arc::new(rows);
    LogicalPlan::Join(join).recompute_schema().map(Some)
}

fn into_union(domain: &LogicalPlan, plan: &LogicalPlan, union: &Union) -> Result<Option<LogicalPlan>> {
    let mut branches = Vec::new();
    for branch in &union.inputs {
        let Some(rows) = join_in(domain, branch)? else { return Ok(None) };
        branches.push(Arc::new(project(rows, renamed(branch, plan).into_iter().chain(columns_of(domain.schema())))?));
    }
    Ok(Some(LogicalPlan::Union(Union::try_new_with_loose_types(branches)?)))
}

/// With no `GROUP BY`, an outer row that has no rows still gets a result: that of the aggregates over nothing.
fn one_group(domain: &LogicalPlan, node: &Aggregate, rows: LogicalPlan) -> Result<LogicalPlan> {
    const GROUP: &str = "__reprise_group";
    let name = |kind: &str, index: usize| format!("__reprise_{kind}_{index}");
    let calls = |kind| {
        let calls = node.aggr_expr.iter().enumerate();
        calls.map(|(index, call)| call.clone().unalias().alias(name(kind, index))).collect_vec()
    };
    let nothing = LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: false, schema: rows.schema().clone() });
    let of_nothing = Aggregate::try_new(Arc::new(nothing), Vec::new(), calls("empty"))?;
    let groups = Aggregate::try_new(Arc::new(rows), vec![col(ID).alias(GROUP)], calls("value"))?;
    let joined = LogicalPlanBuilder::new(domain.clone())
        .join_on(LogicalPlan::Aggregate(groups), JoinType::Left, [col(ID).eq(col(GROUP))])?
        .cross_join(LogicalPlan::Aggregate(of_nothing))?;
    let results = node.schema.iter().enumerate().map(|(index, (table, field))| {
        let [value, empty] = ["value", "empty"].map(|kind| Expr::Column(Column::from_name(name(kind, index))));
        Ok(when(col(GROUP).is_not_null(), value).otherwise(empty)?.alias_qualified(table.cloned(), field.name()))
    });
    project(joined.build()?, results.collect::<Result<Vec<_>>>()?.into_iter().chain(columns_of(domain.schema())))
}
