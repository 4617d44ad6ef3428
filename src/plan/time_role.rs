//! Finds the [`TimeRole`] of a column of a plan, from the streams up.

use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Projection, Window};

use super::apply::Apply;
use super::join::{TimeBound, keeps_unpaired, time_bounds};
use super::lineage::{ORDER_PREFIX, index_of_time, reads_stream};
use super::node::OperatorNode;
use super::source::StreamTable;
use crate::operator::{Clock, ColumnTime, Order, Origin, Reader, TimeRole};

/// For an operator that reads `plan`.
pub(super) fn time_role(plan: &LogicalPlan, column: usize) -> TimeRole {
    role(plan, Some(column), Reader::Operator, &[])
}

pub(super) fn role_in_results(plan: &LogicalPlan, column: usize) -> TimeRole {
    role(plan, Some(column), Reader::Results, &[])
}

/// Whether it only numbers rows, to keep their order.
pub(super) fn is_numbering(window: &Window) -> bool {
    matches!(&window.window_expr[..], [Expr::Alias(alias)] if alias.name.starts_with(ORDER_PREFIX))
}

/// `None` is a column that is computed from others. `above` are the terms of the filters straight above a join.
fn role(plan: &LogicalPlan, column: Option<usize>, reader: Reader, above: &[Expr]) -> TimeRole {
    let below = |input, column| role(input, column, reader, &[]);
    match plan {
        LogicalPlan::Filter(filter) => {
            let terms = above.iter().chain(split_conjunction(&filter.predicate)).cloned();
            role(&filter.input, column, reader, &Vec::from_iter(terms))
        }
        LogicalPlan::SubqueryAlias(alias) => below(&alias.input, column),
        LogicalPlan::Projection(Projection { expr, input, .. }) => {
            below(input, column.and_then(|column| index_of_time(&expr[column], input.schema())))
        }
        LogicalPlan::Window(window) if is_numbering(window) => {
            below(&window.input, column.filter(|&column| column < window.input.schema().fields().len()))
        }
        LogicalPlan::Unnest(unnest) => {
            let source = column.map(|column| unnest.dependency_indices[column]);
            let is_list = |source: &usize| unnest.list_type_columns.iter().any(|(list, _)| list == source);
            let is_passed = |source: &usize| !is_list(source) && !unnest.struct_type_columns.contains(source);
            below(&unnest.input, source.filter(is_passed))
        }
        LogicalPlan::Union(union) => {
            let roles = union.inputs.iter().map(|branch| below(branch, column).delayed(0));
            roles.reduce(TimeRole::in_union_with).unwrap_or(TimeRole::Other)
        }
        LogicalPlan::Join(join) => column.map_or(TimeRole::Other, |column| in_join(join, column, reader, above)),
        _ if Apply::of(plan).is_some_and(Apply::adds_one_column) => {
            role(plan.inputs()[0], column.filter(|&column| column + 1 < plan.schema().fields().len()), reader, above)
        }
        _ if let Some(table) = StreamTable::of(plan) => {
            table.time_role(column.map(|column| plan.schema().field(column).name().as_str()))
        }
        _ if let Some(node) = OperatorNode::of(plan) => in_operator(node, column, reader),
        _ => TimeRole::Other,
    }
}

/// The bound by which two streams can be joined live.
pub(super) fn live_bound(join: &Join, above: &[Expr]) -> Option<TimeBound> {
    let is_clock = |side: &LogicalPlan, column| {
        matches!(role(side, Some(column), Reader::Operator, above).offset_and_lag(), Some((0, _)))
    };
    let mut bounds = time_bounds(join, above).into_iter();
    bounds.find(|bound| is_clock(&join.left, bound.columns[0]) && is_clock(&join.right, bound.columns[1]))
}

fn in_join(join: &Join, column: usize, reader: Reader, above: &[Expr]) -> TimeRole {
    let (sides, left_width) = ([&*join.left, &*join.right], join.left.schema().fields().len());
    let (side, column) = if column < left_width { (0, column) } else { (1, column - left_width) };
    match [side, 1 - side].map(|side| reads_stream(sides[side])) {
        _ if keeps_unpaired(join).is_none() => TimeRole::Other,
        [_, false] if side == 0 => role(sides[side], Some(column), reader, above),
        // Tied rows are in the order of the table first.
        [_, false] => role(sides[side], Some(column), reader, above).delayed(0),
        [true, true] if let Some(TimeBound { columns, reach }) = live_bound(join, above) => {
            let wait = if side == 0 { *reach.end() } else { -reach.start() };
            let roles = [columns[side], column].map(|column| role(sides[side], Some(column), Reader::Operator, above));
            once_ordered(roles, column == columns[side]).delayed(wait.max(0))
        }
        _ => TimeRole::Other,
    }
}

/// The role of a column once its rows are put in the order of a clock, and taken to be known at that clock's time.
fn once_ordered([clock, own]: [TimeRole; 2], is_clock: bool) -> TimeRole {
    match clock.offset_and_lag() {
        _ if clock == TimeRole::Event => own,
        Some(_) if is_clock => own.with_lag(|_| 0),
        Some((_, 0)) | None => own.delayed(0),
        Some(_) => own.forgotten(),
    }
}

fn in_operator(node: &OperatorNode, column: Option<usize>, reader: Reader) -> TimeRole {
    let (origin, first) = (column.map_or(Origin::Above, |column| node.origin(column)), &node.inputs[0]);
    let passed = || match origin {
        Origin::Input(side, column) => in_order(&node.inputs[side], &node.orders[side], column),
        _ => TimeRole::Other,
    };
    match node.kind.column_time(origin, reader) {
        ColumnTime::Passed => passed(),
        ColumnTime::Delayed(wait) => passed().delayed(wait),
        ColumnTime::Unbounded => passed().forgotten(),
        ColumnTime::Computed => role(first, None, reader, &[]),
        ColumnTime::Closing(column) => {
            let index = first.schema().maybe_index_of_column(&column);
            index.map_or(TimeRole::BeforeKnown, |index| time_role(first, index).with_lag(|_| 0))
        }
        ColumnTime::KnownWith(column) if time_role(first, column) == TimeRole::KNOWN => TimeRole::KNOWN,
        ColumnTime::KnownWith(_) => TimeRole::BeforeKnown,
        ColumnTime::Fixed(role) => role,
    }
}

/// The role of a column of `input`, once its rows have been put in `order`.
fn in_order(input: &LogicalPlan, order: &Order, column: usize) -> TimeRole {
    let Some(Clock { column: clock, .. }) = order.clock(input.schema()) else {
        return time_role(input, column).delayed(0);
    };
    let role = once_ordered([clock, column].map(|column| time_role(input, column)), column == clock);
    if order.asked == 1 { role } else { role.delayed(0) }
}
