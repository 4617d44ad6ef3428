//! Why a step of a plan cannot be part of a continuous query, and what to write instead.

use datafusion::logical_expr::LogicalPlan;

use crate::error::{Error, Result};
use crate::operator::{Clock, Kind, Order, Recognition, TimeRole, refuse};
use crate::plan::apply::Apply;
use crate::plan::bind::{not_by_time, sees_the_future, why_not_live};
use crate::plan::time_role::time_role;

const LATER: &str = "Leave that out, and do it in a SELECT from the query's results.";

/// For a step that no live operator can stand for.
pub(super) fn why_not(plan: &LogicalPlan) -> Error {
    match plan {
        _ if Apply::of(plan).is_some() => {
            refuse("have a LATERAL subquery", "JOIN the table, or write a subquery that gives one value.")
        }
        LogicalPlan::Window(window) => why_not_live(window),
        LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(_) => {
            let hint = "Later rows would change a row that it had given. GROUP BY window_start, window_end of TUMBLE, HOP or SESSION (both, and with no ROLLUP), keep a running value with OVER (… ORDER BY the event time), or SELECT from the results.";
            refuse("aggregate or deduplicate a stream, except by a window", hint)
        }
        LogicalPlan::Sort(_) => refuse("have an ORDER BY of its own", LATER),
        LogicalPlan::Limit(_) => {
            let hint =
                "Use SUBSCRIBE … LIMIT, or for each window's top rows, row_number() OVER (PARTITION BY window_end …).";
            refuse("have a LIMIT", hint)
        }
        other => refuse(&format!("have this step: {}", other.display()), LATER),
    }
}

/// The clock of an operator's input, if a watermark applies to it.
pub(super) fn clock_of(kind: &Kind, input: &LogicalPlan, order: &Order) -> Result<(Clock, TimeRole)> {
    let clock = order.clock(input.schema()).map(|clock| (clock, time_role(input, clock.column)));
    let error = match clock {
        Some((clock, role)) if role.offset_and_lag().is_some_and(|(offset, _)| offset == clock.offset) => {
            return Ok((clock, role));
        }
        _ if matches!(kind, Kind::Sliding(_)) && clock.is_none_or(|(_, role)| role == TimeRole::Other) => not_by_time(),
        Some((_, TimeRole::Other)) | None => refuse(
            "have a window or an ASOF JOIN on any time but the event time",
            "Use the column of the stream's WATERMARK, or the time at which a derived row was known.",
        ),
        Some(_) => sees_the_future("a continuous query"),
    };
    Err(order.place.into_iter().fold(error, Error::at))
}

/// Likewise for the input of a pattern.
pub(super) fn clock_of_pattern(recognition: &Recognition, input: &LogicalPlan) -> Result<(Clock, TimeRole)> {
    let Recognition { spec, order_place, .. } = recognition;
    let column = spec.order_by.first().filter(|_| spec.is_ordered_by_time).map(|(column, _)| *column);
    let hint = "Start ORDER BY with the stream's event time, ascending.";
    let error = match column.map(|column| (column, time_role(input, column))) {
        Some((column, role @ (TimeRole::Event | TimeRole::Decided { .. }))) => {
            return Ok((Clock { column, offset: 0 }, role));
        }
        Some((_, TimeRole::BeforeKnown | TimeRole::WindowStart { .. })) => sees_the_future("a continuous query"),
        Some((_, TimeRole::Other)) | None => refuse("match rows in any order but that of time", hint),
    };
    Err(error.at(*order_place))
}
