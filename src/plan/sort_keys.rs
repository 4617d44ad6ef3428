//! Puts a value's sort key in its place wherever DataFusion sorts, groups or partitions rows by it.

use std::iter::zip;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema};
use datafusion::functions_aggregate::expr_fn::first_value;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{
    Aggregate, Distinct, DistinctOn, Expr, ExprSchemable, LogicalPlan, Projection, Window, WindowFrameBound,
    WindowFrameUnits, cast, when,
};
use itertools::Itertools;

use super::identity::float_key;
use crate::error::{Code, Result};
use crate::expr::{Binder, Typed};
use crate::types::order::check_comparable;
use crate::types::{Type, Zone};

/// What stands in for `value` where it is compared, if anything must. DataFusion's hashing knows that zeros are equal.
pub(super) fn key_of(value: &Expr, schema: &DFSchema) -> Result<Option<Expr>> {
    let zone = Zone::default();
    let binder = Binder::new(schema, &zone);
    let value = binder.typed(value.clone().unalias())?;
    Ok(Some(binder.sort_key(value.clone())?.expr).filter(|key| *key != value.expr))
}

/// The key of `value`, or else the value itself.
pub(super) fn keyed(value: Expr, schema: &DFSchema) -> Result<Expr> {
    Ok(key_of(&value, schema)?.unwrap_or(value))
}

/// Replaces `value` by its key for sorting.
fn make_sortable(value: &mut Expr, schema: &DFSchema) -> Result<()> {
    check_comparable(&value.to_field(schema)?.1)?;
    match key_of(value, schema)? {
        Some(key) => *value = key,
        None if value.get_type(schema)?.is_floating() => *value = float_key(std::mem::take(value)),
        None => {}
    }
    Ok(())
}

/// Puts keys into the `PARTITION BY` and `ORDER BY` of a call. The operators tell floats apart rightly by themselves.
fn key_window(call: &mut WindowFunction, schema: &DFSchema) -> Result<()> {
    let (params, zone) = (&mut call.params, Zone::default());
    let (binder, frame) = (Binder::new(schema, &zone), &params.window_frame);
    let has_offset = |bound: &WindowFrameBound| !bound.is_unbounded() && *bound != WindowFrameBound::CurrentRow;
    let has_offset = has_offset(&frame.start_bound) || has_offset(&frame.end_bound);
    let measures = frame.units == WindowFrameUnits::Range && has_offset;
    for value in &mut params.partition_by {
        key_of(value, schema)?.into_iter().for_each(|key| *value = key);
    }
    for sort in &mut params.order_by {
        match key_of(&sort.expr, schema)? {
            Some(_) if measures => {
                let message = "RANGE with an offset needs rows in the order of a number or a time";
                return Err(Code::Unsupported.error(message));
            }
            key => key.into_iter().for_each(|key| sort.expr = key),
        }
        // DataFusion has no `RANGE` frame over these types, not even the one that a window has by default.
        match sort.expr.get_type(schema)? {
            DataType::Time64(_) if !measures => sort.expr = cast(sort.expr.clone(), DataType::Int64),
            bytes if bytes.is_binary() => {
                let arguments = vec![binder.typed(sort.expr.clone())?, Typed::literal("hex".into())];
                sort.expr = binder.call("encode", arguments)?.expr;
            }
            _ => {}
        }
    }
    Ok(())
}

/// Windows get their keys before a plan is analyzed, since the types of a frame's bounds follow from the first key.
pub(super) fn with_window_keys(plan: LogicalPlan) -> Result<LogicalPlan> {
    let keyed = plan.transform_up_with_subqueries(|plan| match plan {
        LogicalPlan::Window(window) => Ok(Transformed::yes(map_calls(window, key_window)?)),
        other => Ok(Transformed::no(other)),
    });
    Ok(keyed?.data)
}

fn map_calls(mut window: Window, change: impl Fn(&mut WindowFunction, &DFSchema) -> Result<()>) -> Result<LogicalPlan> {
    for expr in &mut window.window_expr {
        let Expr::WindowFunction(mut call) = expr.clone().unalias_nested().data else { continue };
        change(&mut call, window.input.schema())?;
        *expr = NamePreserver::new_for_projection().save(expr).restore(Expr::WindowFunction(call));
    }
    Ok(LogicalPlan::Window(window))
}

pub(super) fn with_sort_keys(plan: LogicalPlan) -> Result<LogicalPlan> {
    Ok(plan.transform_up_with_subqueries(|plan| Ok(rewrite(plan)?))?.data)
}

fn rewrite(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    Ok(Transformed::yes(match plan {
        LogicalPlan::Sort(mut sort) => {
            for key in &sort.expr {
                Binder::new(sort.input.schema(), &Zone::default()).typed(key.expr.clone())?.check_order_is_meant()?;
            }
            sort.expr.iter_mut().try_for_each(|key| make_sortable(&mut key.expr, sort.input.schema()))?;
            LogicalPlan::Sort(sort)
        }
        LogicalPlan::Window(window) => map_calls(window, |call, schema| {
            let sorts = call.params.order_by.iter_mut().map(|sort| &mut sort.expr);
            call.params.partition_by.iter_mut().chain(sorts).try_for_each(|value| make_sortable(value, schema))
        })?,
        LogicalPlan::Distinct(Distinct::On(mut on)) => {
            let DistinctOn { on_expr, sort_expr, input, .. } = &mut on;
            let sorts = sort_expr.iter_mut().flatten().map(|sort| &mut sort.expr);
            on_expr.iter_mut().chain(sorts).try_for_each(|value| make_sortable(value, input.schema()))?;
            LogicalPlan::Distinct(Distinct::On(on))
        }
        LogicalPlan::Distinct(Distinct::All(input)) if !input.schema().fields().is_empty() => {
            let columns = input.schema().columns().into_iter().map(Expr::Column).collect();
            grouped_by_keys(Aggregate::try_new(input, columns, Vec::new())?)?
        }
        LogicalPlan::Aggregate(aggregate) => grouped_by_keys(aggregate)?,
        LogicalPlan::RecursiveQuery(query) if query.is_distinct => {
            use Type::{Array, Interval, Json};
            let mut types = query.static_term.schema().fields().iter().map(|field| Type::of(field));
            if let Some(sql_type) = types.find(|it| matches!(it, Interval | Json | Array(Interval | Json))) {
                let error =
                    Code::Unsupported.error(format!("a recursive UNION cannot have a column of type {sql_type}"));
                return Err(error.with_hint("Write UNION ALL."));
            }
            LogicalPlan::RecursiveQuery(query)
        }
        other => return Ok(Transformed::no(other)),
    }))
}

/// A group that has a key in place of a value shows the value of its first row.
fn grouped_by_keys(aggregate: Aggregate) -> Result<LogicalPlan> {
    let schema = aggregate.input.schema().clone();
    let values = grouping_set_to_exprlist(&aggregate.group_expr)?.into_iter().cloned().collect_vec();
    values.iter().try_for_each(|value| check_comparable(&value.to_field(&schema)?.1))?;
    let keys: Vec<_> = values.iter().map(|value| key_of(value, &schema)).try_collect()?;
    if keys.iter().all(Option::is_none) {
        return Ok(LogicalPlan::Aggregate(aggregate));
    }
    let key_for = |value: &Expr| values.iter().position(|known| known == value).and_then(|index| keys[index].clone());
    let replace = |value: Expr| Ok(key_for(&value).map_or(Transformed::no(value), Transformed::yes));
    let keyed_group = |group: Expr| match group {
        Expr::GroupingSet(_) => group.map_children(replace).data(),
        _ => replace(group).data(),
    };
    let groups = aggregate.group_expr.into_iter().map(keyed_group).try_collect()?;
    let (mut calls, mut has_grouping) = (aggregate.aggr_expr, false);
    for call in &mut calls {
        let unaliased = call.clone().unalias();
        if matches!(&unaliased, Expr::AggregateFunction(it) if it.func.name() == "grouping") {
            (*call, has_grouping) = (unaliased.map_children(replace)?.data.alias(call.schema_name().to_string()), true);
        }
    }
    let first = |index: usize| format!("__reprise_first_{index}");
    for index in keys.iter().positions(Option::is_some) {
        calls.push(first_value(values[index].clone().unalias(), Vec::new()).alias(first(index)));
    }
    let (grouped, mut outputs) = (Aggregate::try_new(aggregate.input, groups, calls)?, Vec::new());
    for (index, (column, (table, field))) in zip(grouped.schema.columns(), aggregate.schema.iter()).enumerate() {
        let mut value = Expr::Column(column);
        if matches!(keys.get(index), Some(Some(_))) {
            // The key is also NULL in a grouping set that does not have it.
            let shown = when(value.is_not_null(), Expr::Column(Column::from_name(first(index)))).end()?;
            value = Binder::new(&grouped.schema, &Zone::default()).labelled(shown, field)?.expr;
        }
        outputs.push(value.alias_qualified(table.cloned(), field.name()));
    }
    // The analyzer drops this column when it computes `grouping` from it.
    outputs.retain(|output| !has_grouping || output.qualified_name().1 != Aggregate::INTERNAL_GROUPING_ID);
    Ok(LogicalPlan::Projection(Projection::try_new(outputs, Arc::new(LogicalPlan::Aggregate(grouped)))?))
}
