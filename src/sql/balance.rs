//! Makes a long chain of `AND`, `OR` or `UNION ALL` a shallow tree. DataFusion's time grows with the square of the depth.

use std::ops::ControlFlow;

use sqlparser::ast::{BinaryOperator, Expr, Query, SetExpr, SetOperator, SetQuantifier, Value, Values, VisitorMut};

use super::graft::is_recency;
use crate::error::Error;

/// A shorter one is left as it was written.
const LONG: usize = 32;

pub(super) struct Balance;

/// Joins neighbours, round after round, and so keeps their order.
fn balanced<T>(mut links: Vec<T>, join: impl Fn(T, T) -> T) -> Option<T> {
    while links.len() > 1 {
        let mut rest = links.into_iter();
        let pair = || rest.next().map(|left| rest.next().into_iter().fold(left, &join));
        links = std::iter::from_fn(pair).collect();
    }
    links.pop()
}

fn left_of<'a>(expr: &'a Expr, operator: &BinaryOperator) -> Option<&'a Expr> {
    match expr {
        Expr::BinaryOp { left, op, right } if op == operator && !is_recency(right) => Some(left),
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
            links.reverse();
            let join = |left, right| Expr::BinaryOp { left: Box::new(left), op: op.clone(), right: Box::new(right) };
            balanced(links, join).into_iter().for_each(|tree| *expr = tree);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        if let length @ LONG.. = std::iter::successors(Some(&*query.body), |body| left_branch(body)).count() {
            let nothing = SetExpr::Values(Values { explicit_row: false, value_keyword: false, rows: Vec::new() });
            let mut links = vec![std::mem::replace(&mut query.body, Box::new(nothing))];
            while links.len() < length
                && let Some(SetExpr::SetOperation { left, right, .. }) = links.pop().map(|link| *link)
            {
                links.extend([right, left]);
            }
            links.reverse();
            let (op, set_quantifier) = (SetOperator::Union, SetQuantifier::All);
            let join = |left, right| Box::new(SetExpr::SetOperation { op, set_quantifier, left, right });
            balanced(links, join).into_iter().for_each(|tree| query.body = tree);
        }
        ControlFlow::Continue(())
    }
}
