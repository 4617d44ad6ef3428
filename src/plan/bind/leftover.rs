//! The window functions that DataFusion runs. Its sort loses the order of ties, and it subtracts the rows that leave a
//! frame, which is not exact for floats. Both are mended here.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, WindowFrame, WindowFrameUnits, WindowFunctionDefinition,
    cast, ident,
};

use super::order::Numbering;
use crate::error::Result;
use crate::operator::{follows_row_order, refolding};
use crate::plan::lineage::ORDER_PREFIX;

/// Whether it is one aggregate of a whole partition, or has had its ties broken already.
pub(super) fn is_indifferent_to_order(function: &WindowFunction) -> bool {
    match function.params.order_by.last() {
        Some(key) => key.expr.try_as_col().is_some_and(|column| column.name.starts_with(ORDER_PREFIX)),
        None => {
            matches!(&function.fun, WindowFunctionDefinition::AggregateUDF(it) if !follows_row_order(it, false))
                && is_whole(&function.params.window_frame)
        }
    }
}

fn is_whole(frame: &WindowFrame) -> bool {
    frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded()
}

/// Adds the function to the columns of `input`.
pub(super) fn bind(mut input: LogicalPlan, mut function: WindowFunction, name: &str) -> Result<LogicalPlan> {
    let frame = &mut function.params.window_frame;
    if let WindowFunctionDefinition::AggregateUDF(aggregate) = &mut function.fun {
        let types = function.params.args.iter().map(|argument| argument.get_type(input.schema()));
        let types = types.collect::<Result<Vec<_>, _>>()?;
        let is_inexact = !matches!(aggregate.name(), "count" | "min" | "max") && !function.params.distinct;
        if !frame.start_bound.is_unbounded() && is_inexact && types.iter().any(DataType::is_floating) {
            *aggregate = refolding(aggregate, types)?;
        }
    }
    // It would cut the offset of a `RANGE` down to the unit of the key.
    if let ([key], WindowFrameUnits::Range, false) = (&mut function.params.order_by[..], frame.units, is_whole(frame)) {
        let in_microseconds = |zone| cast(key.expr.clone(), DataType::Timestamp(TimeUnit::Microsecond, zone));
        match key.expr.get_type(input.schema())? {
            DataType::Date32 => key.expr = in_microseconds(None),
            DataType::Timestamp(TimeUnit::Second | TimeUnit::Millisecond, zone) => key.expr = in_microseconds(zone),
            _ => {}
        }
    }
    // Where peers count, a further key would split them.
    let ignores_peers = match function.fun.name() {
        "ntile" | "lag" | "lead" | "row_number" => true,
        "rank" | "dense_rank" | "percent_rank" | "cume_dist" => false,
        _ => frame.units == WindowFrameUnits::Rows || is_whole(frame),
    };
    if ignores_peers {
        if frame.units != WindowFrameUnits::Rows {
            *frame = WindowFrame::new(None);
        }
        let ties;
        (input, ties) = Numbering::after([&input]).always(&input)?;
        function.params.order_by.extend(ties.into_iter().map(|name| ident(name).sort(true, false)));
    }
    Ok(LogicalPlanBuilder::new(input).window([Expr::from(function).alias(name)])?.build()?)
}
