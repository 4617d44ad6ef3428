//! What the condition of a join says about its keys, and about how far apart the times of a pair can be.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, NullEquality, ScalarValue};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Join, JoinType, LogicalPlan, Operator};
use itertools::Itertools;

use super::constant::signed_nanoseconds;
use super::lineage::reads_stream;
use super::node::OperatorNode;
use super::same_time::{has_zone, same_time};
use crate::error::Result;
use crate::expr::{Call, SORT_KEY};
use crate::operator::{JoinSpec, Kind, Order, TimeJoinSpec};
use crate::types::time::{self, DAY};

/// In every pair, the right column minus the left one is within `reach`.
#[derive(Clone, Debug)]
pub(super) struct TimeBound {
    /// Each in its own side.
    pub columns: [usize; 2],
    pub reach: RangeInclusive<i64>,
}

/// By side: whether a row with no partner is kept. `None` for the joins that give only one side's columns.
pub(super) fn keeps_unpaired(join: &Join) -> Option<[bool; 2]> {
    match join.join_type {
        _ if join.null_equality == NullEquality::NullEqualsNull => None,
        JoinType::Inner => Some([false, false]),
        JoinType::Left => Some([true, false]),
        JoinType::Right => Some([false, true]),
        JoinType::Full => Some([true, true]),
        _ => None,
    }
}

fn terms_of(join: &Join) -> Vec<Expr> {
    let equalities = join.on.iter().map(|(left, right)| left.clone().eq(right.clone()));
    equalities.chain(join.filter.iter().flat_map(split_conjunction).cloned()).collect()
}

/// For a join whose operands have been coerced.
pub(super) fn spec(join: &Join, keeps_unpaired: [bool; 2]) -> JoinSpec {
    JoinSpec::new(terms_of(join), [join.left.schema(), join.right.schema()], keeps_unpaired)
}

/// The node for a join within a bound.
pub(super) fn timed(join: &Join, bound: TimeBound, keeps_unpaired: [bool; 2]) -> Result<LogicalPlan> {
    let sides = [&*join.left, &*join.right];
    let orders = [0, 1].map(|side| Order::by_time(sides[side].schema().qualified_field(bound.columns[side]).into()));
    let kind = Kind::TimeJoin(TimeJoinSpec { join: spec(join, keeps_unpaired), reach: bound.reach });
    OperatorNode::plan(kind, sides.map(Clone::clone).into(), orders.into(), Arc::new(DFSchema::empty()))
}

/// For an optimized one-time query. DataFusion would test every two rows that have the same key.
pub(super) fn with_timed_joins(plan: LogicalPlan) -> Result<LogicalPlan> {
    let replaced = plan.transform_up(|plan| {
        if let LogicalPlan::Join(join) = &plan
            && let (Some(keeps_unpaired), bounds) = (keeps_unpaired(join), time_bounds(join, &[]))
            && bounds.iter().all(|bound| bound.reach.start() < bound.reach.end())
            && let Some(bound) = bounds.into_iter().next()
            && ![&join.left, &join.right].into_iter().zip(bound.columns).any(|(side, column)| is_any_date(side, column))
            && !terms_of(join).iter().any(super::subqueries::is_in)
        {
            return Ok(Transformed::yes(timed(join, bound, keeps_unpaired)?));
        }
        Ok(Transformed::no(plan))
    });
    Ok(replaced?.data)
}

/// Such a column may have the year 9999, for which the operator has no room.
fn is_any_date(side: &LogicalPlan, column: usize) -> bool {
    *side.schema().field(column).data_type() == DataType::Date32 && !reads_stream(side)
}

/// The narrowest comes first. `above` are the terms of the filters that all pairs go through.
pub(super) fn time_bounds(join: &Join, above: &[Expr]) -> Vec<TimeBound> {
    let mut limits = BTreeMap::<_, (Option<i64>, Option<i64>)>::new();
    for Difference { columns, op, limit } in differences(join, above) {
        let (low, high) = limits.entry(columns).or_default();
        if matches!(op, Operator::Eq | Operator::Gt | Operator::GtEq) {
            *low = (*low).max(Some(limit));
        }
        if matches!(op, Operator::Eq | Operator::Lt | Operator::LtEq) {
            *high = Some(high.map_or(limit, |high| high.min(limit)));
        }
    }
    let bounds =
        limits.into_iter().filter_map(|(columns, (low, high))| Some(TimeBound { columns, reach: low?..=high? }));
    bounds.sorted_by_key(|bound| bound.reach.end().saturating_sub(*bound.reach.start())).collect()
}

/// The comparisons of a time of each side that all pairs pass.
pub(super) fn differences(join: &Join, above: &[Expr]) -> Vec<Difference> {
    let Ok(both) = join.left.schema().join(join.right.schema()) else { return Vec::new() };
    let terms = terms_of(join).into_iter().chain(above.iter().filter(|_| join.join_type == JoinType::Inner).cloned());
    terms.filter_map(|term| difference(&term, &both, join.left.schema().fields().len())).collect()
}

/// The right column minus the left one, compared with a constant.
pub(super) struct Difference {
    pub columns: [usize; 2],
    pub op: Operator,
    pub limit: i64,
}

/// What `term` says of two times, of which one is among the first `left_width` columns of `both`.
pub(super) fn difference(term: &Expr, both: &DFSchema, left_width: usize) -> Option<Difference> {
    let Expr::BinaryExpr(BinaryExpr { left: a, op, right: b }) = term else { return None };
    let are_keys =
        [a, b].into_iter().any(|operand| Call::of(operand).is_some_and(|(call, _)| call.function() == SORT_KEY));
    let sum = |operand: &Expr| if are_keys { Sum::of_key(operand, both) } else { Sum::of(operand, both) };
    let Sum { mut columns, constant } = sum(a)?.plus(sum(b)?, -1)?;
    columns.sort_unstable();
    let (columns, op, limit) = match columns[..] {
        [(left, -1), (right, 1)] => ([left, right], *op, constant.checked_neg()?),
        [(left, 1), (right, -1)] => ([left, right], op.swap()?, constant),
        _ => return None,
    };
    let columns = [Some(columns[0]).filter(|&left| left < left_width)?, columns[1].checked_sub(left_width)?];
    Some(Difference { columns, op, limit: limit.max(-i64::MAX) })
}

/// Columns of time, each with its sign, and nanoseconds.
struct Sum {
    columns: Vec<(usize, i64)>,
    constant: i64,
}

impl Sum {
    fn constant(constant: i64) -> Self {
        Self { columns: Vec::new(), constant }
    }

    /// For the sort key of an interval, which is its length.
    fn of_key(key: &Expr, schema: &DFSchema) -> Option<Self> {
        match (key.as_literal(), Call::of(key)) {
            (Some(ScalarValue::Decimal128(length, ..)), _) => Some(Self::constant((*length)?.try_into().ok()?)),
            (_, Some((_, [interval]))) => Self::of(interval, schema),
            _ => None,
        }
    }

    fn of(expr: &Expr, schema: &DFSchema) -> Option<Self> {
        let data_type = expr.get_type(schema).ok()?;
        let (tick, is_span) = (time::tick(&data_type), matches!(data_type, DataType::Interval(_)));
        match (expr, Call::of(expr)) {
            _ if tick.is_none() && !is_span => None,
            (Expr::Column(column), _) if !is_span => {
                Some(Self { columns: vec![(schema.maybe_index_of_column(column)?, 1)], constant: 0 })
            }
            (Expr::Literal(value, _), _) if is_span => signed_nanoseconds(value, "").ok().map(Self::constant),
            (_, Some((call, [inner]))) if call.function() == "-" => {
                Self::constant(0).plus(Self::of(inner, schema)?, -1)
            }
            (_, Some((call, [left, right]))) if matches!(call.function(), "+" | "-") => {
                let [left, right] = [left, right].map(|operand| Self::of(operand, schema));
                let sum = left?.plus(right?, if call.function() == "+" { 1 } else { -1 })?;
                // Otherwise it would be cut to a whole unit, or a day could have 23 hours.
                let has_plain_days = !has_zone(&data_type) || call.zone().is_fixed() || sum.constant.abs() < DAY;
                (sum.constant % tick.unwrap_or(1) == 0 && has_plain_days).then_some(sum)
            }
            _ => Self::of(same_time(expr, schema)?, schema),
        }
    }

    fn plus(mut self, other: Self, sign: i64) -> Option<Self> {
        self.columns.extend(other.columns.into_iter().map(|(column, own)| (column, own * sign)));
        Some(Self { constant: self.constant.checked_add(other.constant.checked_mul(sign)?)?, ..self })
    }
}
