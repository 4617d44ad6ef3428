//! Finds the window functions that can run as a stream goes by. The others are left to DataFusion.

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::expr::{AggregateFunction, NullTreatment, WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, Window, WindowFrame, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition,
};
use itertools::Itertools;

use super::grouping::closing_column;
use super::order::{Numbering, only};
use crate::error::{Error, Result};
use crate::operator::{Bound, Frame, SlidingCall, SlidingFunction, SlidingSpec};
use crate::plan::lineage::index_of;
use crate::plan::stage::{Kind, RISING, StageNode};
use crate::plan::time_role::time_role;
use crate::plan::{interval_nanoseconds, refuse, subqueries};
use crate::time;

/// The error is why no continuous query can have it.
pub(in crate::plan) fn bind(window: &Window) -> Result<LogicalPlan> {
    let first = window.input.schema().fields().len();
    let functions =
        window.window_expr.iter().zip(first..).map(|(expr, column)| match expr.clone().unalias_nested().data {
            Expr::WindowFunction(function) if !subqueries::is_in(expr) => Ok((*function, column)),
            _ => Err(refuse("have a subquery in a window function", "Join with a table instead.")),
        });
    let (mut functions, mut plan): (Vec<_>, _) = (functions.try_collect()?, LogicalPlan::clone(&window.input));
    while let Some((WindowFunction { params, .. }, _)) = functions.first().cloned() {
        let is_alike = |(other, _): &mut (WindowFunction, _)| {
            (&other.params.partition_by, &other.params.order_by) == (&params.partition_by, &params.order_by)
        };
        let (alike, columns): (Vec<_>, Vec<_>) = functions.extract_if(.., is_alike).unzip();
        let own = columns.into_iter().map(|column| window.schema.qualified_field(column));
        let own = own.map(|(table, field)| (table.cloned(), field.clone())).collect();
        plan = over(plan, &params, &alike, DFSchema::new_with_metadata(own, Default::default())?)?;
    }
    only(plan, window.schema.columns().into_iter().map(Expr::Column))
}

/// For functions that have the partitions and the order of `params`.
fn over(
    input: LogicalPlan,
    params: &WindowFunctionParams,
    functions: &[WindowFunction],
    own: DFSchema,
) -> Result<LogicalPlan> {
    let shown = input.schema().columns().into_iter().chain(own.columns()).map(Expr::Column).collect_vec();
    let closing = closing_column(&input, &params.partition_by);
    let (input, asked) = with_sort_columns(input, params)?;
    let schema = input.schema().clone();
    let keys = closing.iter().map(|&(column, _)| (column, RISING)).chain(asked).collect_vec();
    let rising = keys.first().filter(|(column, options)| {
        !(options.descending || options.nulls_first && schema.field(*column).is_nullable())
    });
    let rising_type = rising.map(|(column, _)| schema.field(*column).data_type());
    let is_by_time = rising_type.is_some_and(|data_type| time::tick(data_type).is_some());
    let position = rising_type.filter(|of| keys.len() == 1 && (is_by_time || of.is_signed_integer()));
    let calls: Vec<_> =
        functions.iter().map(|function| call(function, position.filter(|_| closing.is_none()))).try_collect()?;

    let reaches_end = calls.iter().any(|call| call.frame.end == Bound::Unbounded);
    // DataFusion subtracts the rows that leave a frame, which is not exact for floats.
    let slides = |call: &SlidingCall| {
        matches!(call.function, SlidingFunction::Aggregate(_)) && call.frame.start != Bound::Unbounded
    };
    if closing.is_none() && (reaches_end || !(is_by_time || calls.iter().any(slides))) {
        return Err(match is_by_time || keys.is_empty() && reaches_end {
            true => refuse(
                "have a window function whose frame ends only with the stream",
                "Write OVER (… ORDER BY the event time), with a frame that ends at CURRENT ROW or n FOLLOWING, or PARTITION BY window_end.",
            ),
            false => not_by_time(),
        });
    }
    let is_clock = |key: &&Expr| closing.is_some_and(|(column, _)| index_of(key, &schema) == Some(column));
    let sort_columns = keys.iter().map(|&(column, _)| Expr::Column(schema.qualified_field(column).into()));
    let spec = SlidingSpec {
        partition_by: params.partition_by.iter().filter(|key| !is_clock(key)).cloned().collect(),
        peers: position.is_none().then(|| sort_columns.collect()),
        is_closed_by_time: closing.is_some(),
        holds_watermark: false,
        calls,
    };
    let offset = rising.filter(|_| is_by_time || position.is_some());
    let offset = offset.map(|&(column, _)| time_role(&input, column).offset_and_lag().map_or(0, |(offset, _)| offset));
    let (input, mut order) = Numbering::after([&input]).sorted(input, &keys)?;
    order.offset = offset;
    only(StageNode::plan(Kind::Sliding(spec), vec![(input, order)], Arc::new(own))?, shown)
}

pub(in crate::plan) fn not_by_time() -> Error {
    refuse(
        "have a window function in any order but that of time",
        "Start its ORDER BY with the event time, ascending. To rank the results of a window, PARTITION BY window_end.",
    )
}

/// Gives each `ORDER BY` expression a column.
fn with_sort_columns(
    input: LogicalPlan,
    params: &WindowFunctionParams,
) -> Result<(LogicalPlan, Vec<(usize, SortOptions)>)> {
    let (schema, mut added) = (input.schema().clone(), Vec::new());
    let keys = params.order_by.iter().map(|key| {
        let column = index_of(&key.expr, &schema).unwrap_or_else(|| {
            added.push(key.expr.clone().alias(format!("__reprise_sort_{}", added.len())));
            schema.fields().len() + added.len() - 1
        });
        (column, SortOptions { descending: !key.asc, nulls_first: key.nulls_first })
    });
    let keys = keys.collect();
    let columns = schema.columns().into_iter().map(Expr::Column);
    Ok((if added.is_empty() { input } else { only(input, columns.chain(added))? }, keys))
}

/// `position` is the type of the one column that rows rise by, if a `RANGE` can be measured in it.
fn call(WindowFunction { fun, params }: &WindowFunction, position: Option<&DataType>) -> Result<SlidingCall> {
    let WindowFunctionParams { args, window_frame, filter, null_treatment, distinct, .. } = params.clone();
    if let WindowFunctionDefinition::AggregateUDF(function) = fun {
        let call = AggregateFunction::new_udf(function.clone(), args, distinct, filter, Vec::new(), null_treatment);
        let function = SlidingFunction::Aggregate(Expr::AggregateFunction(call));
        return Ok(SlidingCall { function, frame: frame(&window_frame, position)? });
    }
    let skips_nulls = null_treatment == Some(NullTreatment::IgnoreNulls);
    let pick = |nth: i64, from_end, frame| {
        let (value, default) = (args[0].clone(), args.get(2).cloned().map(Box::new));
        let function = SlidingFunction::Pick { value, nth: nth as usize, from_end, skips_nulls, default };
        SlidingCall { function, frame }
    };
    let number = args.get(1).map_or(Some(1), whole_number);
    Ok(match (fun.name(), number) {
        ("row_number", _) => SlidingCall::rank(Bound::Rows(0), false),
        ("rank", _) => SlidingCall::rank(Bound::Range(0), false),
        ("dense_rank", _) => SlidingCall::rank(Bound::Range(0), true),
        ("first_value" | "nth_value", Some(nth @ 1..)) => pick(nth, false, frame(&window_frame, position)?),
        ("last_value", _) => pick(1, true, frame(&window_frame, position)?),
        ("lag", Some(rows @ 1..)) if skips_nulls => {
            pick(rows, true, Frame { start: Bound::Unbounded, end: Bound::Rows(-1) })
        }
        (name @ ("lag" | "lead"), Some(rows)) if !skips_nulls => {
            let row = Bound::Rows(if name == "lag" { rows.saturating_neg() } else { rows });
            pick(1, false, Frame { start: row, end: row })
        }
        (name, _) => {
            let hint = "It takes aggregates, row_number, rank, dense_rank, first_value, last_value, and lag, lead and nth_value with a constant offset.";
            return Err(refuse(&format!("have this call of {name}"), hint));
        }
    })
}

fn whole_number(expr: &Expr) -> Option<i64> {
    match expr {
        Expr::Cast(cast) if expr.get_type(&DFSchema::empty()).is_ok_and(|to| to.is_integer()) => {
            whole_number(&cast.expr)
        }
        Expr::Literal(value, _) => whole(value),
        _ => None,
    }
}

fn whole(value: &ScalarValue) -> Option<i64> {
    match value.cast_to(&DataType::Int64) {
        Ok(ScalarValue::Int64(number)) if value.data_type().is_integer() => number,
        _ => None,
    }
}

fn frame(frame: &WindowFrame, position: Option<&DataType>) -> Result<Frame> {
    let unsupported = || {
        let hint = "Write ROWS, or RANGE with an interval of days or less and the event time alone in ORDER BY.";
        refuse(&format!("have the frame {frame}"), hint)
    };
    let bound = |bound: &WindowFrameBound| {
        let (sign, length) = match bound {
            _ if bound.is_unbounded() => return Ok(Bound::Unbounded),
            WindowFrameBound::CurrentRow => (0, None),
            WindowFrameBound::Preceding(length) => (-1, Some(length)),
            WindowFrameBound::Following(length) => (1, Some(length)),
        };
        let measure = |length: &ScalarValue| match position? {
            of if of.is_integer() => whole(length),
            _ => interval_nanoseconds(length, "RANGE").ok(),
        };
        let bound = match frame.units {
            WindowFrameUnits::Rows => length.map_or(Some(0), whole).map(|rows| Bound::Rows(sign * rows)),
            WindowFrameUnits::Range => length.map_or(Some(0), measure).map(|length| Bound::Range(sign * length)),
            WindowFrameUnits::Groups => None,
        };
        bound.ok_or_else(unsupported)
    };
    Ok(Frame { start: bound(&frame.start_bound)?, end: bound(&frame.end_bound)? })
}
