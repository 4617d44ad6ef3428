//! Gives the operators the window functions that they can run. The others go to [`super::leftover`].

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::expr::{AggregateFunction, NullTreatment, Sort, WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, Window, WindowFrame, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition,
};
use itertools::Itertools;

use super::context::only;
use super::grouping::closing_column;
use super::leftover;
use super::order::Numbering;
use crate::error::{Error, Result};
use crate::operator::{
    Bound, Frame, Kind, RISING, SlidingCall, SlidingFunction, SlidingSpec, TimeRole, never_ends, refuse,
};
use crate::plan::constant::{interval_nanoseconds, whole_number};
use crate::plan::lineage::index_of;
use crate::plan::time_role::time_role;
use crate::plan::{OperatorNode, subqueries};
use crate::types::time;

/// `None` if DataFusion can run it as it is.
pub(super) fn bind(window: &Window) -> Result<Option<LogicalPlan>> {
    let (mut functions, mut plan) = (functions_of(window)?, LogicalPlan::clone(&window.input));
    let input = &*window.input;
    if functions.iter().all(|(function, _)| leftover::is_indifferent_to_order(function) && !is_closed(function, input))
    {
        return Ok(None);
    }
    let others = Vec::from_iter(functions.extract_if(.., |(function, _)| sliding_call(function, input).is_err()));
    while let Some((first, _)) = functions.first().cloned() {
        let is_alike = |(other, _): &mut (WindowFunction, _)| {
            other.params.partition_by == first.params.partition_by && other.params.order_by == first.params.order_by
        };
        let (alike, columns): (Vec<_>, Vec<_>) = functions.extract_if(.., is_alike).unzip();
        let calls = alike.iter().map(|function| sliding_call(function, input)).try_collect()?;
        let own = columns.into_iter().map(|column| window.schema.qualified_field(column));
        let own = own.map(|(table, field)| (table.cloned(), field.clone())).collect();
        plan = over(plan, &first, calls, DFSchema::new_with_metadata(own, Default::default())?)?;
    }
    for (function, column) in others {
        plan = leftover::bind(plan, function, window.schema.field(column).name())?;
    }
    only(plan, window.schema.columns().into_iter().map(Expr::Column)).map(Some)
}

/// For a window that [`bind`] has left to DataFusion.
pub(in crate::plan) fn why_not_live(window: &Window) -> Error {
    let calls = functions_of(window).and_then(|functions| {
        functions.iter().try_for_each(|(function, _)| sliding_call(function, &window.input).map(drop))
    });
    calls.err().unwrap_or_else(not_by_time)
}

/// Each with its column.
fn functions_of(window: &Window) -> Result<Vec<(WindowFunction, usize)>> {
    let function = |(expr, column): (&Expr, usize)| match expr.clone().unalias_nested().data {
        Expr::WindowFunction(function) => Ok((*function, column)),
        _ => Err(Error::internal("a window function is not one")),
    };
    window.window_expr.iter().zip(window.input.schema().fields().len()..).map(function).collect()
}

/// Whether time ends its partitions.
fn is_closed(function: &WindowFunction, input: &LogicalPlan) -> bool {
    closing_column(input, &function.params.partition_by).is_some()
}

/// The type of the key that rows rise by, if it is a time or a whole number.
fn rising_type(key: &Sort, input: &DFSchema) -> Option<DataType> {
    let rises = key.asc && !(key.nulls_first && key.expr.nullable(input).ok()?);
    key.expr.get_type(input).ok().filter(|of| rises && (time::tick(of).is_some() || of.is_signed_integer()))
}

/// The error is why no continuous query can have it.
fn sliding_call(function: &WindowFunction, input: &LogicalPlan) -> Result<SlidingCall> {
    if subqueries::is_in(&function.clone().into()) {
        return Err(refuse("have a subquery in a window function", "Join with a table instead."));
    }
    let is_closed = is_closed(function, input);
    let only_key = function.params.order_by.iter().exactly_one().ok().filter(|_| !is_closed);
    let call = call(function, only_key.and_then(|key| rising_type(key, input.schema())).as_ref())?;
    // DataFusion finds one result for the whole partition.
    let is_whole = (call.frame.start, call.frame.end) == (Bound::Unbounded, Bound::Unbounded);
    if is_whole && !is_closed { Err(never_ends()) } else { Ok(call) }
}

/// For calls that have the partitions and the order of `first`.
fn over(input: LogicalPlan, first: &WindowFunction, calls: Vec<SlidingCall>, own: DFSchema) -> Result<LogicalPlan> {
    let params = &first.params;
    let shown = input.schema().columns().into_iter().chain(own.columns()).map(Expr::Column).collect_vec();
    let closing = closing_column(&input, &params.partition_by);
    let (input, asked) = with_sort_columns(input, &params.order_by)?;
    let schema = input.schema().clone();
    let keys = closing.iter().map(|&(column, _)| (column, RISING)).chain(asked).collect_vec();
    let measures = |call: &SlidingCall| {
        [call.frame.start, call.frame.end].iter().any(|it| matches!(it, Bound::Range(offset) if *offset != 0))
    };
    // A clock has no room for the year 9999, so a column is taken for one only where that is needed, or safe.
    let is_fit = |column: usize| {
        matches!(schema.field(column).data_type(), DataType::Timestamp(TimeUnit::Nanosecond, _))
            || time_role(&input, column) != TimeRole::Other
            || calls.iter().any(measures)
    };
    let rises = closing.is_some() || params.order_by.first().is_some_and(|key| rising_type(key, &schema).is_some());
    let clock =
        keys.first().map(|&(column, _)| column).filter(|&column| rises && (closing.is_some() || is_fit(column)));
    let is_clock = |key: &&Expr| closing.is_some_and(|(column, _)| index_of(key, &schema) == Some(column));
    let sort_columns = keys.iter().map(|&(column, _)| Expr::Column(schema.qualified_field(column).into()));
    let spec = SlidingSpec {
        partition_by: params.partition_by.iter().filter(|key| !is_clock(key)).cloned().collect(),
        peers: (clock.is_none() || keys.len() > 1).then(|| sort_columns.collect()),
        is_closed_by_time: closing.is_some(),
        holds_watermark: false,
        calls,
    };
    let offset = clock.map(|column| time_role(&input, column).offset_and_lag().map_or(0, |(offset, _)| offset));
    let (input, mut order) = Numbering::after([&input]).sorted(input, &keys)?;
    order.offset = offset;
    only(OperatorNode::plan(Kind::Sliding(spec), vec![input], vec![order], Arc::new(own))?, shown)
}

pub(in crate::plan) fn not_by_time() -> Error {
    refuse(
        "have a window function in any order but that of time",
        "Start its ORDER BY with the event time, ascending. To rank the results of a window, PARTITION BY window_end.",
    )
}

/// Gives each `ORDER BY` expression a column.
fn with_sort_columns(input: LogicalPlan, order: &[Sort]) -> Result<(LogicalPlan, Vec<(usize, SortOptions)>)> {
    let (schema, mut added) = (input.schema().clone(), Vec::new());
    let keys = order.iter().map(|key| {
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
        let (value, default) = (args[0].clone(), args.get(2).cloned());
        let function = SlidingFunction::Pick { value, nth: nth as usize, from_end, skips_nulls, default };
        SlidingCall { function, frame }
    };
    let number = args.get(1).map_or(Some(1), |number| whole_number(number.as_literal()?));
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

fn frame(frame: &WindowFrame, position: Option<&DataType>) -> Result<Frame> {
    let unsupported = || {
        let hint = "Write ROWS, or RANGE with an interval of days or less and the event time alone in ORDER BY.";
        refuse(&format!("have this {} frame", frame.units), hint)
    };
    let bound = |bound: &WindowFrameBound| {
        let (sign, length) = match bound {
            _ if bound.is_unbounded() => return Ok(Bound::Unbounded),
            WindowFrameBound::CurrentRow => (0, None),
            WindowFrameBound::Preceding(length) => (-1, Some(length)),
            WindowFrameBound::Following(length) => (1, Some(length)),
        };
        let measure = |length: &ScalarValue| match position? {
            of if of.is_integer() => whole_number(length),
            _ => interval_nanoseconds(length, "RANGE").ok(),
        };
        let bound = match frame.units {
            WindowFrameUnits::Rows => length.map_or(Some(0), whole_number).map(|rows| Bound::Rows(sign * rows)),
            WindowFrameUnits::Range => length.map_or(Some(0), measure).map(|length| Bound::Range(sign * length)),
            WindowFrameUnits::Groups => length.is_none().then_some(Bound::Range(0)),
        };
        bound.ok_or_else(unsupported)
    };
    Ok(Frame { start: bound(&frame.start_bound)?, end: bound(&frame.end_bound)? })
}
