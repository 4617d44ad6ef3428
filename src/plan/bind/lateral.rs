//! Binds a function in `FROM`. Each row of the relations before it is repeated for each value that the function returns.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, TableReference, UnnestOptions};
use datafusion::functions::expr_fn::{get_field, greatest};
use datafusion::functions_nested::expr_fn::{array_length, gen_series};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, cast, lit, when};
use itertools::Itertools;
use sqlparser::ast::Spanned;

use super::context::{Context, numbered_repeats, only, too_many_names};
use super::series;
use crate::error::{Code, Result};
use crate::expr::Binder;
use crate::sql::{Lateral, Name, call_with};

/// PostgreSQL names the column of these `value`, whatever the alias is.
const WITH_VALUE: [&str; 4] =
    ["json_array_elements", "json_array_elements_text", "jsonb_array_elements", "jsonb_array_elements_text"];

/// With no `input`, the function is joined with nothing.
pub(super) fn bind(context: &mut Context<'_>, input: Option<LogicalPlan>, join: Lateral) -> Result<LogicalPlan> {
    let (Lateral { call, is_outer, condition }, is_alone) = (join, input.is_none());
    let input = input.map_or_else(|| LogicalPlanBuilder::empty(true).build(), Ok)?;
    let (schema, function) = (input.schema().clone(), call.function());
    let table = call.alias.as_ref().map_or(function.clone(), |alias| Name::from(&alias.name).value);
    let given = call.alias.iter().flat_map(|alias| &alias.columns).map(|it| Name::from(&it.name).value).collect_vec();
    // A series has had a `BIGINT` column `value`, and a statement that asks for it still gets it.
    let is_missing = |name: &str| context.missing.iter().any(|missing| missing == name);
    let is_old_series = function == "generate_series" && given.is_empty() && is_missing("value");
    let has_value = is_old_series || WITH_VALUE.contains(&&*function) && !is_missing(&table);

    let lists = match function == "unnest" {
        true => call.arguments.into_iter().map(|array| vec![array]).collect(),
        false => vec![call.arguments],
    };
    let (mut arrays, mut values) = (Vec::new(), Vec::new());
    for arguments in lists {
        let value = context.expression(call_with(call.name.clone(), arguments), &schema)?;
        values.push(take_arrays(value, &mut arrays)?);
    }
    let streamed = match &arrays[..] {
        [array] if is_alone && !call.has_ordinality => series::scan(context, array, &element(0).name)?,
        _ => None,
    };
    let mut ordinality = lit(1_i64);
    if call.has_ordinality && !arrays.is_empty() {
        let longest = greatest(arrays.iter().map(|array| cast(array_length(array.clone()), DataType::Int64)).collect());
        ordinality = Expr::Column(element(arrays.len()));
        arrays.push(gen_series(lit(1_i64), longest, lit(1_i64)));
    }
    let rows = streamed.map_or_else(|| unnested(input, arrays, is_outer), Ok)?;

    let mut columns = Vec::new();
    match &values[..] {
        [record]
            if function != "unnest"
                && let DataType::Struct(members) = record.get_type(rows.schema())? =>
        {
            for member in &members {
                let value = get_field(record.clone(), member.name().as_str());
                let value = Binder::new(rows.schema(), &context.planner.zone).labelled(value, member)?;
                columns.push((value.expr, member.name().clone()));
            }
        }
        [value] if is_old_series && value.get_type(rows.schema())?.is_integer() => {
            columns.push((cast(value.clone(), DataType::Int64), "value".into()));
        }
        [value] => columns.push((value.clone(), if has_value { "value".into() } else { table.clone() })),
        _ => columns.extend(values.into_iter().map(|value| (value, function.clone()))),
    }
    columns.extend(call.has_ordinality.then(|| (ordinality, "ordinality".into())));
    if given.len() > columns.len() {
        return Err(too_many_names(&table, columns.len(), given.len()).at(call.name.span));
    }
    columns.iter_mut().zip(given).for_each(|((_, name), given)| *name = given);
    let names = numbered_repeats(columns.iter().map(|(_, name)| name.clone()));
    let named = columns.into_iter().zip(names);
    let named = named.map(|((value, _), name)| value.alias_qualified(Some(TableReference::bare(&*table)), name));
    let rows = only(rows, schema.columns().into_iter().map(Expr::Column).chain(named))?;
    let Some(condition) = condition else { return Ok(rows) };
    if is_outer {
        let error = Code::Unsupported.error(format!("LEFT JOIN {function}(…) takes only ON true"));
        return Err(error.with_hint("Filter the array first, or the rows in WHERE.").at(condition.span()));
    }
    let condition = context.expression(condition, rows.schema())?;
    Ok(LogicalPlanBuilder::new(rows).filter(condition)?.build()?)
}

/// The column that has the elements of the array at `index`.
fn element(index: usize) -> Column {
    Column::from_name(format!("__reprise_unnest_{index}"))
}

/// Moves the array of a set-returning call to `arrays`, and puts the column of its elements in its place.
fn take_arrays(value: Expr, arrays: &mut Vec<Expr>) -> Result<Expr> {
    let known = arrays.len();
    let taken = value.transform_up(|expr| match expr {
        Expr::Unnest(unnest) => {
            arrays.push(*unnest.expr);
            Ok(Transformed::yes(Expr::Column(element(arrays.len() - 1))))
        }
        other => Ok(Transformed::no(other)),
    })?;
    if arrays.len() > known + 1 {
        return Err(Code::Unsupported.error("set-returning functions must appear at top level of FROM"));
    }
    Ok(taken.data)
}

fn unnested(input: LogicalPlan, arrays: Vec<Expr>, is_outer: bool) -> Result<LogicalPlan> {
    if arrays.is_empty() {
        return Ok(input);
    }
    let (own, columns) = (input.schema().columns(), (0..arrays.len()).map(element).collect_vec());
    let arrays = arrays.into_iter().zip(&columns).map(|(array, column)| {
        // DataFusion keeps a row whose array is NULL, if asked to, but never one whose array is empty.
        let array = if is_outer { when(array_length(array.clone()).gt(lit(0_u64)), array).end()? } else { array };
        Ok(array.alias(column.name()))
    });
    let input = only(input, own.into_iter().map(Expr::Column).chain(arrays.collect::<Result<Vec<_>>>()?))?;
    let options = UnnestOptions::new().with_preserve_nulls(is_outer);
    Ok(LogicalPlanBuilder::new(input).unnest_columns_with_options(columns, options)?.build()?)
}
