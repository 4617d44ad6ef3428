//! Narrows the scan of a stream by the filters above it. The filters are still applied to the rows that it returns.

use arrow::datatypes::Schema;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};

use crate::plan::same_time::same_time;
use crate::store::{Key, POSITION, Selection, Stream, has_exact_statistics};
use crate::types::time;

/// Restricts `selection` to the times, positions or values that `filter` allows.
pub(super) fn narrow(selection: &mut Selection, stream: &Stream, filter: &Expr) {
    let Some((column, lowest, highest)) = bounds(filter, stream) else {
        let Some((column, values)) = equalities(filter) else { return };
        selection.wanted.extend(ScalarValue::iter_to_array(values).ok().map(|values| (column, values)));
        return;
    };
    if column == *stream.time_field().name() {
        selection.after = selection.after.max(Key::before(lowest));
        selection.through = selection.through.min(Key::after(highest));
    } else if column == POSITION {
        for positions in [&mut selection.on_time, &mut selection.late] {
            *positions = positions.start.max(lowest)..positions.end.min(highest.saturating_add(1));
        }
    }
}

/// If `filter` compares the event time or the position with a constant, returns that column and the inclusive range
/// that it must lie in.
fn bounds(filter: &Expr, stream: &Stream) -> Option<(String, i64, i64)> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = filter else { return None };
    // A date or a coarser timestamp is cast before it is compared. Such a cast keeps the time, so it is looked through.
    let schema = DFSchema::try_from(Schema::new(vec![stream.time_field().clone()])).ok()?;
    let unqualified = unnormalize_col(Expr::clone(left));
    let column =
        std::iter::successors(Some(&unqualified), |expr| same_time(expr, &schema)).last()?.try_as_col()?.clone();
    let value = match right.as_literal()? {
        ScalarValue::Int64(position) if column.name == POSITION => (*position)?,
        other => *time::times(&other.to_array().ok()?).ok()?.first()?,
    };
    match op {
        Operator::Eq => Some((column.name, value, value)),
        Operator::Lt | Operator::LtEq => Some((column.name, i64::MIN, value)),
        Operator::Gt | Operator::GtEq => Some((column.name, value, i64::MAX)),
        _ => None,
    }
}

/// If `filter` requires a column to equal one of some constants, returns the column and the constants.
pub(in crate::plan) fn equalities(filter: &Expr) -> Option<(String, Vec<ScalarValue>)> {
    let value = |expr: &Expr| {
        expr.as_literal().filter(|value| !value.is_null() && has_exact_statistics(&value.data_type())).cloned()
    };
    match filter {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => {
            Some((left.try_as_col()?.name.clone(), vec![value(right)?]))
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            let ((column, some), (other, more)) = (equalities(left)?, equalities(right)?);
            (column == other).then(|| (column, [some, more].concat()))
        }
        Expr::InList(list) if !list.negated => {
            Some((list.expr.try_as_col()?.name.clone(), list.list.iter().map(value).collect::<Option<_>>()?))
        }
        _ => None,
    }
}
