//! Rebuilds a long chain of `AND`, `OR` or `UNION ALL` as a balanced tree. DataFusion's planning time grows with the
//! square of a tree's depth.

use std::ops::ControlFlow;

use itertools::Itertools;
use sqlparser::ast::{BinaryOperator, Expr, Query, SetExpr, SetOperator, SetQuantifier, Value, VisitorMut};

use super::compose::{binary, no_rows};
use super::stand_in::as_recency;
use crate::error::Error;

/// The shortest chain that is balanced. A shorter one is left as it was written.
const LONG: usize = 32;

/// The visitor that balances each long chain.
pub(super) struct Balance;

fn left_of<'a>(expr: &'a Expr, operator: &BinaryOperator) -> Option<&'a Expr> {
    match expr {
        Expr::BinaryOp { left, op, right } if op == operator && as_recency(right).is_none() => Some(left),
        _ => None,
    }
}

fn left_branch(body: &SetExpr) -> Option<&SetExpr> {
    match body {
        SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier: SetQuantifier::All, .. } => Some(left),
        _ => None,
    }
}

impl VisitorMut for Balance {
    type Break = Error;

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        if let Expr::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } = &*expr
            && let length @ LONG.. = std::iter::successors(Some(&*expr), |expr| left_of(expr, op)).count()
        {
            let (op, mut links) = (op.clone(), vec![std::mem::replace(expr, Expr::value(Value::Null))]);
            while links.len() < length
                && let Some(Expr::BinaryOp { left, right, .. }) = links.pop()
            {
                links.extend([*right, *left]);
            }
            let join = |left, right| binary(left, op.clone(), right);
            links.into_iter().rev().tree_reduce(join).into_iter().for_each(|tree| *expr = tree);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        if let length @ LONG.. = std::iter::successors(Some(&*query.body), |body| left_branch(body)).count() {
            let mut links = vec![std::mem::replace(&mut query.body, Box::new(no_rows()))];
            while links.len() < length
                && let Some(SetExpr::SetOperation { left, right, .. }) = links.pop().map(|link| *link)
            {
                links.extend([right, left]);
            }
            let (op, set_quantifier) = (SetOperator::Union, SetQuantifier::All);
            let join = |left, right| Box::new(SetExpr::SetOperation { op, set_quantifier, left, right });
            links.into_iter().rev().tree_reduce(join).into_iter().for_each(|tree| query.body = tree);
        }
        ControlFlow::Continue(())
    }
}
