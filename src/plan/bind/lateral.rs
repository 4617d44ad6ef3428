//! Binds `… CROSS JOIN unnest(…)`, which gives each row once for each element of its arrays.

use arrow::datatypes::DataType;
use datafusion::common::{Column, UnnestOptions};
use datafusion::functions_nested::expr_fn::{cardinality, gen_series};
use datafusion::logical_expr::planner::RelationPlannerContext;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, cast, lit, when};
use sqlparser::ast::Spanned;

use super::order::only;
use super::plan_expression;
use crate::error::{Code, Result};
use crate::render::type_name;
use crate::sql::{Lateral, Name};

pub(super) fn bind(
    input: LogicalPlan,
    unnest: Lateral,
    context: &mut dyn RelationPlannerContext,
) -> Result<LogicalPlan> {
    let schema = input.schema().clone();
    let mut arrays = Vec::new();
    for written in unnest.arrays {
        let (place, array) = (written.span(), plan_expression(written, &schema, context)?);
        match array.get_type(&schema)? {
            DataType::List(_) | DataType::LargeList(_) | DataType::FixedSizeList(..) => arrays.push(array),
            other => {
                let error = Code::TypeMismatch.error(format!("unnest needs an array, not {}", type_name(&other)));
                return Err(error.with_hint("For a JSON array, write unnest(json_elements(…)).").at(place));
            }
        }
    }
    let table = unnest.alias.as_ref().map_or("unnest".into(), |alias| Name::from(&alias.name).value);
    let mut names = vec![if arrays.len() == 1 { table.clone() } else { "unnest".into() }; arrays.len()];
    if unnest.has_ordinality {
        let lengths = arrays.iter().map(|array| datafusion::functions_nested::expr_fn::array_length(array.clone()));
        let longest = cast(datafusion::functions::expr_fn::greatest(lengths.collect()), DataType::Int64);
        arrays.push(gen_series(lit(1_i64), longest, lit(1_i64)));
        names.push("ordinality".into());
    }
    let given = unnest.alias.iter().flat_map(|alias| &alias.columns);
    names.iter_mut().zip(given).for_each(|(name, given)| *name = Name::from(&given.name).value);

    let columns = Vec::from_iter((0..arrays.len()).map(|index| Column::from_name(format!("__reprise_unnest_{index}"))));
    let own = || schema.columns().into_iter().map(Expr::Column);
    let arrays = arrays.into_iter().zip(&columns).map(|(array, column)| {
        // DataFusion keeps a row whose array is NULL, if asked to, but never one whose array is empty.
        let array = if unnest.is_outer { when(cardinality(array.clone()).gt(lit(0_u64)), array).end()? } else { array };
        Ok(array.alias(column.name()))
    });
    let input = only(input, own().chain(arrays.collect::<Result<Vec<_>>>()?))?;
    let options = UnnestOptions::new().with_preserve_nulls(unnest.is_outer);
    let rows = LogicalPlanBuilder::new(input).unnest_columns_with_options(columns.clone(), options)?.build()?;
    let elements = columns.into_iter().zip(names).map(|(column, name)| {
        Expr::Column(column).alias_qualified(Some(datafusion::common::TableReference::bare(table.clone())), name)
    });
    let rows = only(rows, own().chain(elements))?;
    match unnest.condition {
        None => Ok(rows),
        Some(condition) if unnest.is_outer => Err(Code::Unsupported
            .error("LEFT JOIN unnest(…) takes only ON true")
            .with_hint("Filter the array first, or the rows in WHERE.")
            .at(condition.span())),
        Some(condition) => {
            let condition = plan_expression(condition, rows.schema(), context)?;
            Ok(LogicalPlanBuilder::new(rows).filter(condition)?.build()?)
        }
    }
}
