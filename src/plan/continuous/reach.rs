//! For how long a row can matter to what an operator gives, so that a query that starts now reads no more history.

use datafusion::logical_expr::{Expr, ExprSchemable};

use super::StreamRead;
use crate::operator::{MatchPlan, SlidingFunction, Slot};
use crate::pattern::{Anchor, RowsPerMatch};
use crate::plan::stage::{Kind, StageNode};

/// What an operator makes of one of its inputs. `None` is no bound.
#[derive(Clone, Copy)]
pub(super) struct Span {
    /// For how long a row can matter.
    pub reach: Option<i64>,
    /// How far the operator's watermark can trail that of the input.
    pub lag: Option<i64>,
}

impl Span {
    pub const NONE: Self = Self { reach: Some(0), lag: Some(0) };

    /// `held_for` is how long a row can wait to be put in order, before the operator gets it.
    pub fn of_stage(node: &StageNode, side: usize, held_for: i64) -> Self {
        let reach = of_stage(node, side);
        let lag = match &*node.kind {
            Kind::Sliding(spec) if !spec.is_closed_by_time => {
                (spec.rows_ahead() == 0).then(|| spec.range_ahead().unwrap_or(0))
            }
            Kind::Join(..) => reach,
            Kind::AsOf(_, nearest) => nearest.offset.checked_abs(),
            _ => Some(0),
        };
        let [reach, lag] = [reach, lag].map(|own| own?.checked_add(held_for));
        Self { reach, lag }
    }

    pub fn of_pattern(plan: &MatchPlan, held_for: i64) -> Self {
        Self { reach: of_pattern(plan).and_then(|own| own.checked_add(held_for)), lag: Some(held_for) }
    }
}

/// Where inputs meet, the rows of each wait for the one that trails most, and so matter for that much longer.
pub(super) fn add_waiting(reads: &mut [StreamRead]) {
    let longest = reads.iter().try_fold(0, |longest, read| Some(read.route.lag?.max(longest)));
    if reads.len() > 1 {
        reads.iter_mut().for_each(|read| read.route.reach = read.route.reach.and(longest));
    }
}

fn of_stage(node: &StageNode, side: usize) -> Option<i64> {
    // The last digits of a sliding sum of floats depend on where its frames began to overlap.
    let adds_floats = |function: &SlidingFunction| match function {
        SlidingFunction::Aggregate(call) if let Expr::AggregateFunction(call) = call.clone().unalias() => {
            let is_float = |value: &Expr| value.get_type(node.inputs[0].schema()).is_ok_and(|of| of.is_floating());
            !matches!(call.func.name(), "count" | "min" | "max") && call.params.args.iter().any(is_float)
        }
        _ => false,
    };
    match &*node.kind {
        Kind::Windows(grid) => Some(grid.size),
        Kind::Groups(_) => Some(0),
        Kind::Sliding(spec) if spec.is_closed_by_time => Some(0),
        Kind::Sliding(spec) if spec.rows_ahead() == 0 && !spec.calls.iter().any(|it| adds_floats(&it.function)) => {
            spec.memory()?.checked_add(spec.range_ahead().unwrap_or(0))
        }
        // A row can wait for its partners, and those can be earlier than it is.
        Kind::Join(_, times) => times.start().checked_abs()?.checked_add(times.end().checked_abs()?),
        Kind::AsOf(_, nearest) if side == 0 => Some(nearest.offset.max(0)),
        Kind::Sliding(_) | Kind::Sessions { .. } | Kind::AsOf(..) => None,
    }
}

/// `WITHIN` bounds a pattern whose attempts depend on no earlier one, and wait for no row after their deadline.
fn of_pattern(plan: &MatchPlan) -> Option<i64> {
    let spec = plan.spec();
    let reads_next = spec.slots.iter().any(|slot| match slot {
        Slot::Row { offset, .. } => *offset > 0,
        Slot::Navigate { to, .. } => to.offset > 0,
        _ => false,
    });
    let is_independent = spec.dependence().is_none() && spec.rows_per_match != RowsPerMatch::AllWithUnmatched;
    spec.within
        .filter(|_| is_independent && plan.context_rows() == 0 && !reads_next && !spec.pattern.has_anchor(Anchor::End))
}
