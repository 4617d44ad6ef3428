//! Finds the steps of a plan that give a row something from after its own time.
//!
//! A pattern counts a row from that time. On such input, the time at which a match was decided would be too early, and
//! a backtest that acts then would use the future.

use std::collections::HashSet;
use std::iter::zip;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DFSchema, ResolvedTableReference, ScalarValue};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, Join, LogicalPlan, Operator, Window, WindowFrameBound,
};

use super::constant::whole_number;
use super::join::{Difference, differences};
use super::lineage::{WINDOW_BOUNDS, index_of, index_of_time, nodes_of, reads_stream};
use super::node::OperatorNode;
use super::planner::CATALOG;
use super::source::StreamTable;
use super::time_role::time_role;
use crate::error::{Code, Result};
use crate::operator::{Bound, Kind, Order, SlidingCall, SlidingSpec, TimeRole};
use crate::store::POSITION;
use crate::types::time;

/// Fails if the rows of `plan`, in the order of the column `time`, look ahead. `what` is that which must not.
pub(super) fn check(plan: &LogicalPlan, time: Option<usize>, what: &str) -> Result<()> {
    let Some(step) = find(plan, time, &[]) else { return Ok(()) };
    let message = format!("{what} would see the future, because the pattern's input looks ahead through {step}");
    Err(Code::Invalid.error(message).with_hint(
        "Look ahead inside the pattern, with NEXT or further variables, which count from when their rows came. Or join \
         what followed to the matches, outside the pattern.",
    ))
}

/// Whether the time at which a result of `plan` counts as known can be before some row that it depends on.
pub(super) fn is_in_results(plan: &LogicalPlan) -> bool {
    let takes_own_time = OperatorNode::of(plan).is_some_and(|it| {
        matches!(*it.kind, Kind::Match(_) | Kind::Correlate(_) | Kind::Windows(_) | Kind::Sessions(_))
    });
    match takes_own_time || StreamTable::of(plan).is_some() {
        true => find(plan, None, &[]).is_some(),
        false => plan.inputs().into_iter().any(is_in_results),
    }
}

/// `time` is `None` if the rows' time is computed from several columns. `above` are the filters straight above a join.
fn find(plan: &LogicalPlan, time: Option<usize>, above: &[Expr]) -> Option<String> {
    let source_in = |exprs: &[Expr], input: &LogicalPlan| index_of_time(exprs.get(time?)?, input.schema());
    let passed_by = |input: &LogicalPlan| time.filter(|&time| time < input.schema().fields().len());
    let clock_of = |input: &LogicalPlan, order: &Order| order.clock(input.schema()).map(|clock| clock.column);
    match plan {
        _ if has_later_subquery(plan) => Some("a subquery of a stream".into()),
        LogicalPlan::Filter(filter) => {
            let terms = above.iter().chain(split_conjunction(&filter.predicate)).cloned();
            find(&filter.input, time, &Vec::from_iter(terms))
        }
        LogicalPlan::Projection(it) => find(&it.input, source_in(&it.expr, &it.input), &[]),
        LogicalPlan::Aggregate(it) => find(&it.input, source_in(&it.group_expr, &it.input), &[]),
        LogicalPlan::Window(Window { input, window_expr: calls, .. }) => {
            let time = passed_by(input);
            calls.iter().find_map(|call| in_window(call, input, time)).or_else(|| find(input, time, &[]))
        }
        LogicalPlan::Join(join) => in_join(join, time, above),
        LogicalPlan::Unnest(unnest) => find(&unnest.input, time.map(|time| unnest.dependency_indices[time]), &[]),
        _ if let Some(table) = StreamTable::of(plan) => {
            table.stream.definition()?.looks_ahead.then(|| format!("continuous query \"{}\"", table.name))
        }
        _ if let Some(OperatorNode { kind, inputs, orders, .. }) = OperatorNode::of(plan) => match &**kind {
            Kind::Match(it) => find(&inputs[0], it.spec.order_by.first().map(|(column, _)| *column), &[]),
            Kind::Correlate(_) => find(&inputs[0], None, &[]),
            Kind::AsOf(it) if it.nearest.is_forward || it.nearest.offset > 0 => Some("an ASOF JOIN".into()),
            // A window is known only at its end, and a match after its start.
            Kind::AsOf(_) if is_ordered_before_known(&inputs[1], &orders[1]) => Some("an ASOF JOIN".into()),
            Kind::Sliding(spec) if in_sliding(spec, &orders[0], &inputs[0], passed_by(&inputs[0])) => {
                Some("a window function".into())
            }
            Kind::Sliding(_) => find(&inputs[0], passed_by(&inputs[0]), &[]),
            _ => zip(inputs, orders).find_map(|(input, order)| find(input, clock_of(input, order), &[])),
        },
        _ => plan.inputs().into_iter().find_map(|input| find(input, time, &[])),
    }
}

fn is_ordered_before_known(plan: &LogicalPlan, order: &Order) -> bool {
    let role = order.clock(plan.schema()).map(|clock| (time_role(plan, clock.column), clock.offset));
    matches!(role, Some((TimeRole::BeforeKnown, _) | (TimeRole::WindowStart { .. }, 0)))
}

/// Whether all rows of a partition by `key` are known at once. A window's bound must have its name both here and where
/// it is made or stored, so an alias cannot make one.
fn is_at_once(key: &Expr, input: &LogicalPlan, time: Option<usize>) -> bool {
    let is_bound = |column| is_named_as_bound(input, column) && comes_from_bounds(input, column);
    index_of(key, input.schema()).is_some_and(|column| Some(column) == time || is_bound(column))
}

fn is_named_as_bound(plan: &LogicalPlan, column: usize) -> bool {
    WINDOW_BOUNDS.contains(&plan.schema().field(column).name().as_str())
}

/// A bound may be computed from another, as a window's start can be from its end.
fn comes_from_bounds(plan: &LogicalPlan, column: usize) -> bool {
    match plan {
        LogicalPlan::Projection(it) => {
            let read = it.expr[column].column_refs().into_iter().map(|read| it.input.schema().index_of_column(read));
            let read = Vec::from_iter(read.flatten());
            !read.is_empty() && read.into_iter().all(|read| comes_from_bounds(&it.input, read))
        }
        LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) => comes_from_bounds(plan.inputs()[0], column),
        _ => is_named_as_bound(plan, column),
    }
}

/// Whether `key` rises with time.
fn is_time(key: &Expr, input: &DFSchema) -> bool {
    key.get_type(input).is_ok_and(|of| time::tick(&of).is_some())
        || key.try_as_col().is_some_and(|it| it.name == POSITION)
}

fn in_sliding(spec: &SlidingSpec, order: &Order, input: &LogicalPlan, time: Option<usize>) -> bool {
    let runs_backwards =
        order.keys.iter().any(|(key, options)| options.descending && is_time(&key.clone().into(), input.schema()));
    let reads_later = |call: &SlidingCall| match runs_backwards {
        true => !matches!(call.frame.start, Bound::Rows(0..) | Bound::Range(0..)),
        false => !matches!(call.frame.end, Bound::Rows(..=0) | Bound::Range(..=0)),
    };
    !spec.is_closed_by_time
        && spec.calls.iter().any(reads_later)
        && !spec.partition_by.iter().any(|key| is_at_once(key, input, time))
}

/// For a window function that DataFusion runs.
fn in_window(call: &Expr, input: &LogicalPlan, time: Option<usize>) -> Option<String> {
    let Expr::WindowFunction(call) = call.clone().unalias_nested().data else { return None };
    let WindowFunction { fun, params } = *call;
    let runs_backwards = params.order_by.iter().any(|key| !key.asc && is_time(&key.expr, input.schema()));
    let offset = params.args.get(1).map_or(Some(1), |offset| whole_number(offset.as_literal()?));
    let is_zero = |length: &ScalarValue| ScalarValue::new_zero(&length.data_type()).is_ok_and(|zero| zero == *length);
    let (reads_earlier, reads_later) = match fun.name() {
        "lead" => (offset.is_none_or(|offset| offset < 0), offset.is_none_or(|offset| offset > 0)),
        "lag" => (offset.is_none_or(|offset| offset > 0), offset.is_none_or(|offset| offset < 0)),
        "row_number" | "rank" | "dense_rank" => (true, false),
        "ntile" | "percent_rank" | "cume_dist" => (true, true),
        _ => (
            matches!(&params.window_frame.start_bound, WindowFrameBound::Preceding(length) if !is_zero(length)),
            matches!(&params.window_frame.end_bound, WindowFrameBound::Following(length) if !is_zero(length)),
        ),
    };
    let looks_ahead = if runs_backwards { reads_earlier } else { reads_later };
    (looks_ahead && !params.partition_by.iter().any(|key| is_at_once(key, input, time)))
        .then(|| format!("{}() OVER (…)", fun.name()))
}

/// The side that does not have the rows' time looks ahead, unless it is reference data or is known no later than that.
fn in_join(join: &Join, time: Option<usize>, above: &[Expr]) -> Option<String> {
    let (sides, width) = ([&*join.left, &*join.right], join.left.schema().fields().len());
    let Some((side, column)) = time.map(|time| if time < width { (0, time) } else { (1, time - width) }) else {
        let is_data = |input: &&LogicalPlan| reads_stream(input) || !sides.into_iter().any(reads_stream);
        return sides.into_iter().filter(is_data).find_map(|input| find(input, None, &[]));
    };
    let (own, other) = (sides[side], sides[1 - side]);
    // For each comparison of times, by how much the other side can be known after this one, if that has a bound.
    let leads = differences(join, above).into_iter().filter_map(|Difference { columns, op, limit }| {
        let (op, limit) = if side == 0 { (op, limit) } else { (op.swap()?, -limit) };
        let offset_of = |plan, column| time_role(plan, column).offset_and_lag().map(|(offset, _)| offset);
        let own_offset =
            if columns[side] == column { 0 } else { offset_of(own, columns[side])? - offset_of(own, column)? };
        let other_offset = offset_of(other, columns[1 - side])
            .or((time_role(other, columns[1 - side]) == TimeRole::Other).then_some(0));
        let lead = other_offset.map(|offset| limit.saturating_add(offset - own_offset));
        Some((columns[1 - side], lead.filter(|_| matches!(op, Operator::Eq | Operator::Lt | Operator::LtEq))))
    });
    let leads = Vec::from_iter(leads);
    let is_events = reads_stream(other) || !scanned(own).is_disjoint(&scanned(other));
    let least = leads.iter().filter_map(|(column, lead)| Some((lead.as_ref()?, *column))).min();
    match least {
        Some((..=0, their_time)) if is_events => {
            find(own, Some(column), &[]).or_else(|| find(other, Some(their_time), &[]))
        }
        // A file or a table can have events too, and then the join has a bound in the future.
        Some((1.., _)) if !reads_stream(own) => Some("a join with later rows".into()),
        _ if reads_stream(other) || is_events && !leads.is_empty() => Some("a join with later rows".into()),
        _ => find(own, Some(column), &[]),
    }
}

fn scanned(plan: &LogicalPlan) -> HashSet<ResolvedTableReference> {
    let scans = nodes_of(plan).filter_map(|it| if let LogicalPlan::TableScan(scan) = it { Some(scan) } else { None });
    scans.map(|scan| scan.table_name.clone().resolve(CATALOG, "public")).collect()
}

/// Whether `plan` has a subquery of a stream that does not keep to rows up to a time of the outer one.
fn has_later_subquery(plan: &LogicalPlan) -> bool {
    let is_outer =
        |expr: &Expr| matches!(expr, Expr::OuterReferenceColumn(field, _) if time::tick(field.data_type()).is_some());
    let is_bound = |term: &&Expr| match term {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            Operator::Lt | Operator::LtEq => is_outer(right),
            Operator::Gt | Operator::GtEq => is_outer(left),
            _ => *op == Operator::Eq && (is_outer(left) || is_outer(right)),
        },
        _ => false,
    };
    let has_bound =
        |plan: &_| matches!(plan, LogicalPlan::Filter(it) if split_conjunction(&it.predicate).iter().any(is_bound));
    let mut is_found = false;
    _ = plan.apply_subqueries(|subquery| {
        is_found |= reads_stream(subquery) && !nodes_of(subquery).any(has_bound);
        Ok(TreeNodeRecursion::Continue)
    });
    is_found
}
