//! Binds `ASOF JOIN`.

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator};
use sqlparser::ast::{self, JoinConstraint, Spanned};

use super::context::{Context, only};
use super::order::Numbering;
use crate::error::{Code, Error, Result};
use crate::operator::{AsOfSpec, Compiler, JoinSpec, Kind, Nearest, Order, RISING};
use crate::plan::join::{self, Difference};
use crate::plan::node::OperatorNode;

pub(super) fn bind(
    context: &mut Context<'_>,
    sides: [LogicalPlan; 2],
    condition: &ast::Expr,
    on: &JoinConstraint,
) -> Result<LogicalPlan> {
    let (place, schemas) = (condition.span(), sides.each_ref().map(|side| side.schema().clone()));
    let both = schemas[0].join(&schemas[1]).and_then(|both| both.check_names().map(|()| Arc::new(both)));
    let both = both.map_err(|error| Error::from(error).with_hint("Give the two sides different aliases.").at(place))?;
    let compiler = Compiler::new(&context.planner.state, &both);
    let condition = compiler.coerce(context.expression(condition.clone(), &both)?)?;
    let Some((columns, nearest)) = nearest(&condition, &both, schemas[0].fields().len()) else {
        let error = Code::Unsupported.error("MATCH_CONDITION must compare a time of each side, with >=, >, <= or <");
        let hint = "Write MATCH_CONDITION (a.ts >= b.ts), or (a.ts + INTERVAL '5' MINUTE >= b.ts), with an interval of days or less.";
        return Err(error.with_hint(hint).at(place));
    };
    let not_equalities = || {
        let error = Code::Unsupported.error("an ASOF JOIN takes only ON, with equalities between its two sides");
        error.with_hint("Write ON a.key = b.key, and filter a side in a subquery, or the result in WHERE.")
    };
    let (terms, on_place) = match on {
        JoinConstraint::None => (Vec::new(), place),
        JoinConstraint::On(on) => {
            (split_conjunction_owned(compiler.coerce(context.expression(on.clone(), &both)?)?), on.span())
        }
        _ => return Err(not_equalities().at(place)),
    };
    let spec = JoinSpec::new(terms, [&schemas[0], &schemas[1]], [true, false]);
    if spec.residual.is_some() {
        return Err(not_equalities().at(on_place));
    }
    let (mut numbering, mut inputs, mut orders) = (Numbering::after(&sides), Vec::new(), Vec::new());
    for (side, column) in sides.into_iter().zip(columns) {
        let (input, order) = numbering.sorted(side, &[(column, RISING)])?;
        inputs.push(input);
        orders.push(Order { place: Some(place.into()), ..order });
    }
    let kind = Kind::AsOf(AsOfSpec { join: spec, nearest });
    let plan = OperatorNode::plan(kind, inputs, orders, Arc::new(DFSchema::empty()))?;
    only(plan, both.columns().into_iter().map(Expr::Column))
}

fn nearest(condition: &Expr, both: &DFSchema, left_width: usize) -> Option<([usize; 2], Nearest)> {
    let Expr::BinaryExpr(comparison) = condition else { return None };
    let of_times = join::difference(condition, both, left_width);
    let Difference { columns, op, limit } = of_times.or_else(|| of_numbers(comparison, both, left_width))?;
    let is_forward = match op {
        Operator::Gt | Operator::GtEq => true,
        Operator::Lt | Operator::LtEq => false,
        _ => return None,
    };
    Some((columns, Nearest { offset: limit, is_forward, is_strict: matches!(op, Operator::Gt | Operator::Lt) }))
}

/// For two columns of whole numbers, such as milliseconds since midnight.
fn of_numbers(BinaryExpr { left, op, right }: &BinaryExpr, both: &DFSchema, left_width: usize) -> Option<Difference> {
    let index = |operand: &Expr| {
        let plain = match operand {
            Expr::Cast(cast) if *cast.field.data_type() == arrow::datatypes::DataType::Int64 => &cast.expr,
            other => other,
        };
        let index = both.maybe_index_of_column(plain.try_as_col()?)?;
        both.field(index).data_type().is_signed_integer().then_some(index)
    };
    let (first, second) = (index(left)?, index(right)?);
    let (left, right, op) = if first < second { (first, second, op.swap()?) } else { (second, first, *op) };
    Some(Difference { columns: [left, right.checked_sub(left_width).filter(|_| left < left_width)?], op, limit: 0 })
}
