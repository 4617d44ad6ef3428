//! Refuses a statement that planning would make huge.
//!
//! DataFusion copies a `WITH` query for each use, writes out the groupings of a `CUBE`, and repeats the operands of a
//! few expressions, and it goes through a subquery twice. Nested, each of these doubles the work at every level.

use std::collections::HashMap;
use std::ops::ControlFlow;

use sqlparser::ast::{Expr, ObjectName, Query, VisitorMut};

use super::dialect::BETWEEN_SYMMETRIC;
use super::name::function_name;
use crate::error::{Code, Error};

const MAX_READS: usize = 5_000;
const MAX_COPIES: usize = 100_000;
/// PostgreSQL's limit on the keys of a `CUBE`.
const MAX_CUBE: usize = 12;
const MAX_SUBQUERIES: usize = 10;

/// A visitor that estimates how large a statement becomes when it is planned, and fails at a limit.
#[derive(Default)]
pub(super) struct Expansion {
    /// For each enclosing query: how many relations it reads so far, and the names of its `WITH` queries that have not
    /// been visited yet.
    queries: Vec<(usize, Vec<String>)>,
    reads_of: HashMap<String, usize>,
    /// For each enclosing expression: the size of its first operand, of its latest, and of all so far.
    operands: Vec<[usize; 3]>,
    copies: usize,
    /// How many of the enclosing subqueries stand in expressions.
    subqueries: usize,
}

fn check(fits: bool, message: impl ToString) -> ControlFlow<Error> {
    if fits { ControlFlow::Continue(()) } else { ControlFlow::Break(Code::LimitExceeded.error(message.to_string())) }
}

/// Whether `expr` itself, and not one of its operands, holds a subquery.
pub(crate) fn has_subquery(expr: &Expr) -> bool {
    matches!(expr, Expr::Subquery(_) | Expr::Exists { .. } | Expr::InSubquery { .. })
}

impl Expansion {
    fn read(&mut self, count: usize) -> ControlFlow<Error> {
        let Some((reads, _)) = self.queries.last_mut() else { return ControlFlow::Continue(()) };
        *reads += count;
        let message = format_args!("a query can read at most {MAX_READS} relations, with its WITH queries written out");
        check(*reads <= MAX_READS, message)
    }
}

impl VisitorMut for Expansion {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        let names = query.with.iter().flat_map(|with| with.cte_tables.iter().rev());
        self.queries.push((0, names.map(|table| table.alias.name.value.to_lowercase()).collect()));
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Error> {
        let reads = self.queries.pop().map_or(0, |(reads, _)| reads);
        // The first queries inside another are those of its `WITH`, in order.
        match self.queries.last_mut().and_then(|(_, names)| names.pop()) {
            Some(name) => _ = self.reads_of.insert(name, reads.max(1)),
            None => self.read(reads)?,
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_relation(&mut self, name: &mut ObjectName) -> ControlFlow<Error> {
        let name = name.0.last().and_then(|part| part.as_ident()).map(|name| name.value.to_lowercase());
        self.read(name.and_then(|name| self.reads_of.get(&name).copied()).unwrap_or(1))
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        self.operands.push([0; 3]);
        self.subqueries += usize::from(has_subquery(expr));
        let message = format_args!("subqueries in expressions can be nested at most {MAX_SUBQUERIES} deep");
        check(self.subqueries <= MAX_SUBQUERIES, message)
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        let [first, last, all] = self.operands.pop().unwrap_or_default();
        self.subqueries -= usize::from(has_subquery(expr));
        let copies = match expr {
            Expr::Cube(keys) => {
                return check(keys.len() <= MAX_CUBE, format_args!("CUBE can have at most {MAX_CUBE} keys"));
            }
            Expr::Between { .. } => first,
            Expr::Case { operand: Some(_), conditions, .. } => first * conditions.len().saturating_sub(1),
            Expr::Function(call) => match function_name(&call.name).as_deref() {
                Some(BETWEEN_SYMMETRIC) => all + 2 * first,
                Some("nullif") => first,
                Some("coalesce" | "nvl" | "ifnull") => all - last,
                _ => 0,
            },
            Expr::InList { list, .. } if list.len() <= 3 => first * list.len().saturating_sub(1),
            Expr::AnyOp { .. } | Expr::AllOp { .. } => 2 * first,
            _ => 0,
        };
        let size = 1 + all + copies;
        if let Some([first, last, all]) = self.operands.last_mut() {
            (*first, *last, *all) = (if *all == 0 { size } else { *first }, size, *all + size);
        }
        // Small copies cost no more than the text that asks for them, so only large ones count.
        self.copies += if copies > 100 { copies } else { 0 };
        check(self.copies <= MAX_COPIES, "the statement is nested too deeply in coalesce, BETWEEN, IN, ANY or ALL")
    }
}
