//! Mends sqlparser's reading of `a IS DISTINCT FROM b AND c`, in which the right operand takes all that follows.

use std::convert::Infallible;
use std::ops::ControlFlow;

use sqlparser::ast::{BinaryOperator, Expr, UnaryOperator, Value, VisitMut, visit_expressions_mut};

pub(super) fn mend(tree: &mut impl VisitMut) {
    let ControlFlow::<Infallible>::Continue(()) = visit_expressions_mut(tree, |expr| {
        mend_node(expr);
        ControlFlow::Continue(())
    });
}

/// Lifts each looser operator out of the node's last operand, which has been mended. Parentheses are nodes of their own.
pub(super) fn mend_node(expr: &mut Expr) {
    let (operand, binds_tighter_than_and) = match expr {
        Expr::IsDistinctFrom(_, last) | Expr::IsNotDistinctFrom(_, last) => (last, true),
        Expr::UnaryOp { op: UnaryOperator::Not, expr: last } => (last, true),
        Expr::BinaryOp { op: BinaryOperator::And, right: last, .. } => (last, false),
        _ => return,
    };
    let take = |expr: &mut Expr| std::mem::replace(expr, Expr::value(Value::Null));
    match take(operand) {
        Expr::BinaryOp { left, op, right }
            if op == BinaryOperator::Or || op == BinaryOperator::And && binds_tighter_than_and =>
        {
            *operand = left;
            mend_node(expr);
            *expr = Expr::BinaryOp { left: Box::new(take(expr)), op, right };
        }
        other => **operand = other,
    }
}
