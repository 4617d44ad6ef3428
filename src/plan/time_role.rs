//! What a column says about the time at which its rows were known, and so how a watermark applies to it.

use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Window};
use serde::{Deserialize, Serialize};

use super::apply::Apply;
use super::join::{TimeBound, keeps_unpaired, same_time, time_bounds};
use super::lineage::{ORDER_PREFIX, index_of, reads_stream};
use super::node::{Operation, PatternNode};
use super::source::StreamTable;
use super::stage::{Kind, StageNode};
use crate::operator::Clock;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum TimeRole {
    /// It is a stream's event time, and the rows come in its order.
    Event,
    /// No later row has a time before the watermark minus `lag`. With no lag it is the time at which the row was known,
    /// or NULL. With [`TimeRole::AHEAD`] it is after that, as the end of a row's window is.
    Decided {
        lag: i64,
    },
    /// With `size` added, it is [`TimeRole::Decided`].
    WindowStart {
        size: i64,
        lag: i64,
    },
    /// It is another column of a derived row, such as the start of a match.
    BeforeKnown,
    Other,
}

impl TimeRole {
    pub const AHEAD: i64 = -1;
    const KNOWN: Self = Self::Decided { lag: 0 };

    /// What must be added to the column for a watermark to apply to it, and the lag of that.
    pub fn offset_and_lag(self) -> Option<(i64, i64)> {
        match self {
            Self::Event => Some((0, 0)),
            Self::Decided { lag } => Some((0, lag)),
            Self::WindowStart { size, lag } => Some((size, lag)),
            Self::BeforeKnown | Self::Other => None,
        }
    }

    fn with_lag(self, change: impl Fn(i64) -> i64) -> Self {
        match self {
            Self::Event => Self::Decided { lag: change(0) },
            Self::Decided { lag } => Self::Decided { lag: change(lag) },
            Self::WindowStart { size, lag } => Self::WindowStart { size, lag: change(lag) },
            Self::BeforeKnown | Self::Other => self,
        }
    }

    /// After a step that can hold a row back by so much, and changes the order of rows.
    pub fn delayed(self, by: i64) -> Self {
        self.with_lag(|lag| lag.abs().saturating_add(by))
    }

    /// After a step that can hold a row back for any time.
    fn forgotten(self) -> Self {
        if self == Self::Other { self } else { Self::BeforeKnown }
    }

    fn in_union_with(self, other: Self) -> Self {
        match (self.offset_and_lag(), other.offset_and_lag()) {
            (Some((offset, own)), Some((same, lag))) if offset == same => self.with_lag(|_| own.max(lag)),
            _ if self == Self::Other || other == Self::Other => Self::Other,
            _ => Self::BeforeKnown,
        }
    }
}

/// Who takes a plan's rows. That matters where a row waits for later ones, as for `lead`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reader {
    /// The query's results, which take each row as soon as it is decided.
    Results,
    /// An operator that needs rows in order of time. The watermark is held back for it.
    Operator,
}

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
        LogicalPlan::Projection(projection) => {
            let (expr, schema) = (column.map(|column| &projection.expr[column]), projection.input.schema());
            let inner = std::iter::successors(expr, |expr| same_time(expr, schema)).last();
            below(&projection.input, inner.and_then(|expr| index_of(expr, schema)))
        }
        LogicalPlan::Window(window) if is_numbering(window) => {
            below(&window.input, column.filter(|&column| column < window.input.schema().fields().len()))
        }
        LogicalPlan::Unnest(unnest) => {
            let source = column.map(|column| unnest.dependency_indices[column]);
            let is_list = |source: &usize| unnest.list_type_columns.iter().any(|(list, _)| list == source);
            below(
                &unnest.input,
                source.filter(|source| !is_list(source) && !unnest.struct_type_columns.contains(source)),
            )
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
        _ if let Some(node) = StageNode::of(plan) => in_stage(node, plan, column, reader),
        _ if let Some(node) = PatternNode::of(plan) => in_pattern(node, column),
        _ => TimeRole::Other,
    }
}

fn in_pattern(node: &PatternNode, column: Option<usize>) -> TimeRole {
    let is_decided = column.is_some_and(|column| match &node.operation {
        Operation::Match(recognition) => recognition.spec.is_decision_time(column),
        Operation::Correlate(spec) => {
            let grouping = spec.grouping.as_ref();
            let of_pairs = grouping.map_or(Some(column), |grouping| index_of(grouping.keys.get(column)?, &spec.pairs));
            of_pairs
                .is_some_and(|column| column < spec.left_width && time_role(&node.inputs[0], column) == TimeRole::KNOWN)
        }
    });
    if is_decided { TimeRole::KNOWN } else { TimeRole::BeforeKnown }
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

fn in_stage(node: &StageNode, plan: &LogicalPlan, column: Option<usize>, reader: Reader) -> TimeRole {
    let (input, order, width) = (&node.inputs[0], &node.orders[0], plan.schema().fields().len());
    let passed = |column: usize| match order.clock(input.schema()) {
        Some(Clock { column: clock, .. }) => {
            let role = once_ordered([clock, column].map(|column| time_role(input, column)), column == clock);
            if order.asked == 1 { role } else { role.delayed(0) }
        }
        None => time_role(input, column).delayed(0),
    };
    match (&*node.kind, column.and_then(|column| node.source_of(column))) {
        (Kind::Groups(spec), _) => match column.and_then(|column| spec.keys.get(column)) {
            // It is the clock, or follows from it.
            Some(key) if let Some(source) = index_of(key, input.schema()).filter(|_| !spec.own_keys.contains(key)) => {
                time_role(input, source).with_lag(|_| 0)
            }
            _ => TimeRole::BeforeKnown,
        },
        (Kind::Windows(_), None) if column == Some(width - 1) => TimeRole::Decided { lag: TimeRole::AHEAD },
        (Kind::Windows(grid), None) if column.is_some() => {
            TimeRole::WindowStart { size: grid.size, lag: TimeRole::AHEAD }
        }
        (Kind::Sessions { .. }, None) if column == Some(width - 1) => TimeRole::KNOWN,
        (Kind::Sessions { .. }, _) => TimeRole::BeforeKnown,
        (_, None) => role(input, None, reader, &[]),
        (Kind::Windows(_), Some((_, column))) => passed(column),
        (Kind::Sliding(spec), Some((_, column))) => match (spec.rows_ahead(), spec.range_ahead().unwrap_or(0)) {
            (0, 0) => passed(column),
            (1.., _) if reader == Reader::Results && !spec.is_closed_by_time => passed(column).forgotten(),
            (_, wait) => passed(column).delayed(wait),
        },
        (Kind::AsOf(_, nearest), Some((0, column))) => match nearest.offset {
            ..=0 => passed(column),
            wait => passed(column).delayed(wait),
        },
        (Kind::AsOf(..) | Kind::Join(..), Some((side, column))) => time_role(&node.inputs[side], column).forgotten(),
    }
}
