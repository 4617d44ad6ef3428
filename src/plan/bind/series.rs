//! Has `FROM generate_series(…)` make its rows a batch at a time, so that a series can have any length.

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, cast, lit};
use itertools::Itertools;
use sqlparser::ast::{FunctionArg, FunctionArgExpr};

use super::context::{Context, only};
use crate::error::{Code, Result};
use crate::expr::Call;
use crate::types::element_of;
use crate::types::time::{self, DAY};

/// The elements of `array` as the column `name`, if it is a series of integers or times in constant steps.
pub(super) fn scan(context: &Context<'_>, array: &Expr, name: &str) -> Result<Option<LogicalPlan>> {
    let Some((data_type, bounds)) = in_integers(array) else { return Ok(None) };
    let source = context.sql.context_provider().get_table_function_source("generate_series", bounds.map(lit).into())?;
    let scan = LogicalPlanBuilder::scan("generate_series", source, None)?.build()?;
    let values =
        scan.schema().columns().into_iter().map(|value| cast(Expr::Column(value), data_type.clone()).alias(name));
    only(scan, values).map(Some)
}

/// `range` is DataFusion's own series, which takes no integer but a `BIGINT`.
pub(super) fn range(context: &mut Context<'_>, arguments: Vec<FunctionArg>) -> Result<LogicalPlan> {
    let (nothing, mut bounds) = (DFSchema::empty(), Vec::new());
    for argument in arguments {
        let FunctionArg::Unnamed(FunctionArgExpr::Expr(argument)) = argument else {
            return Err(Code::Syntax.error(format!("range does not take {argument}")));
        };
        let bound = context.sql.sql_to_expr(argument, &nothing)?;
        bounds.push(if bound.get_type(&nothing)?.is_integer() { cast(bound, DataType::Int64) } else { bound });
    }
    let source = context.sql.context_provider().get_table_function_source("range", bounds)?;
    Ok(LogicalPlanBuilder::scan("range()", source, None)?.build()?)
}

/// The type of a series, and its start, end and step as Arrow holds values of that type.
fn in_integers(array: &Expr) -> Option<(DataType, [i64; 3])> {
    let (call, arguments) = Call::of(array).filter(|(call, _)| call.function() == "generate_series")?;
    let data_type = element_of(call.result())?.data_type();
    let arguments: Vec<_> = arguments.iter().map(constant).collect::<Option<_>>()?;
    let integer =
        |value: &ScalarValue| i64::try_from(value.cast_to(data_type).ok()?.cast_to(&DataType::Int64).ok()?).ok();
    let step = match (data_type, arguments.get(2..)?) {
        (DataType::Int32 | DataType::Int64, []) => 1,
        (DataType::Int32 | DataType::Int64, [step]) => integer(step)?,
        (DataType::Timestamp(_, zone), [ScalarValue::IntervalMonthDayNano(Some(step))])
            if step.months == 0 && (step.days == 0 || zone.is_none() || call.zone().is_fixed()) =>
        {
            let length = i64::from(step.days).checked_mul(DAY)?.checked_add(step.nanoseconds)?;
            let tick = time::tick(data_type)?;
            (length % tick == 0).then_some(length / tick)?
        }
        _ => return None,
    };
    let (start, end) = arguments.iter().take(2).map(integer).collect_tuple()?;
    let bounds = [start?, end?, step];
    // The kernel has the error for a step of zero, and DataFusion's series would overflow after its last value.
    (step != 0 && bounds[1].checked_add(step).is_some()).then(|| (data_type.clone(), bounds))
}

fn constant(expr: &Expr) -> Option<ScalarValue> {
    match expr {
        Expr::Literal(value, _) => Some(value.clone()),
        Expr::Cast(cast) => constant(&cast.expr)?.cast_to(cast.field.data_type()).ok(),
        other => {
            let (call, arguments) = Call::of(other)?;
            call.fold(&arguments.iter().map(|argument| constant(argument).map(lit)).collect::<Option<Vec<_>>>()?)
        }
    }
}
