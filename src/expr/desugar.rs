//! Rewrites the expressions of a syntax tree into [`Unbound`] nodes, and marks the root of each for the binder.

use std::mem::replace;
use std::ops::ControlFlow;

use sqlparser::ast::{
    self, BinaryOperator, Expr, Function, GroupByExpr, JoinOperator, OrderByKind, Query, Select, SelectItem,
    TableFactor, Value, VisitMut, VisitorMut, WindowFrame, WindowType,
};
use sqlparser::tokenizer::Span;

use super::registry::Registry;
use super::rewrite::{rewrite, rewrite_literal, start_of};
use super::syntax::{self, Unbound, text};
use super::whole_row::{Relation, Unmatched, relations};
use crate::error::{Error, Result};
use crate::sql::compose::binary;
use crate::sql::{Lateral, Name, TableCall, is_named, recency_of};

/// The operator that marks the root of an expression. An operator is used because DataFusion calls an extension's
/// planner for each operator, and for no other kind of node.
pub(super) const ROOT: &str = "\0root";
/// Like [`ROOT`], for a result column that has no `AS`.
pub(super) const UNNAMED_ROOT: &str = "\0unnamed";

/// A visitor that rewrites all expressions of a statement. It skips those that the planner of a relation takes apart
/// first, such as a pattern's. That planner calls [`desugared`] on the parts.
pub(crate) struct Desugar<'a> {
    functions: &'a dyn Registry,
    /// A scope for each query and each relation around the node that is being visited.
    scopes: Vec<Scope>,
    /// The names in every `WITH` so far.
    common_tables: Vec<String>,
}

/// The state of the visitor inside one query or relation.
#[derive(Default)]
struct Scope {
    /// Whether the expressions directly in this scope are left as they are.
    is_skipped: bool,
    /// An entry for each expression around the node that is being visited.
    nodes: Vec<Node>,
    /// The numbers in `ORDER BY` and `GROUP BY` that stand for columns.
    ordinals: Vec<Span>,
    /// Whether each remaining item of the select list lacks an `AS`, with the last item first.
    unnamed: Vec<bool>,
    relations: Vec<Relation>,
}

/// The state of the visitor inside one expression.
#[derive(Default)]
struct Node {
    /// Whether its operands are roots, as those of `ROLLUP` are.
    is_list: bool,
    is_skipped: bool,
    /// DataFusion reads the bounds of a frame from the syntax tree, so they are kept from the rewrite.
    frame: Option<WindowFrame>,
}

/// Rewrites one expression whose subqueries have been rewritten already.
pub(crate) fn desugared(mut expr: Expr, functions: &dyn Registry) -> Result<Expr> {
    expr.visit(&mut Desugar::new(functions)).break_value().map_or(Ok(expr), Err)
}

fn is_marked(expr: &Expr) -> bool {
    matches!(expr, Expr::BinaryOp { op: BinaryOperator::Custom(mark), .. } if mark == ROOT || mark == UNNAMED_ROOT)
}

fn ordinals<'e>(keys: impl IntoIterator<Item = &'e Expr>) -> impl Iterator<Item = Span> {
    keys.into_iter().filter_map(|key| match key {
        Expr::Value(number) if matches!(number.value, Value::Number(..)) => Some(number.span),
        _ => None,
    })
}

impl<'a> Desugar<'a> {
    pub fn new(functions: &'a dyn Registry) -> Self {
        Self { functions, scopes: vec![Scope::default()], common_tables: Vec::new() }
    }

    fn scope(&mut self) -> &mut Scope {
        let innermost = self.scopes.len() - 1;
        &mut self.scopes[innermost]
    }

    /// If `expr` is the name of a relation, returns the node for that relation's whole row.
    fn whole_row(&self, expr: &Expr) -> Option<Expr> {
        let Expr::Identifier(ident) = expr else { return None };
        let name = Name::from(ident).value;
        let Relation { unmatched, table, .. } = self.scopes.last()?.relations.iter().find(|it| it.name == name)?;
        let is_stored = table.as_ref().is_some_and(|table| !self.common_tables.contains(table));
        let flags = [is_stored, *unmatched != Unmatched::Never, *unmatched != Unmatched::Unknown];
        let flags = flags.map(|flag| Expr::value(Value::Boolean(flag)));
        let operands = [expr.clone(), text(name)].into_iter().chain(flags).collect();
        Some(Unbound::write(syntax::WHOLE_ROW, ident.span, operands))
    }
}

impl VisitorMut for Desugar<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        let common_tables = query.with.iter().flat_map(|with| &with.cte_tables);
        self.common_tables.extend(common_tables.map(|table| Name::from(&table.alias.name).value));
        let order = query.order_by.as_ref().map(|order| &order.kind);
        let keys = if let Some(OrderByKind::Expressions(keys)) = order { &keys[..] } else { &[] };
        self.scopes.push(Scope { ordinals: ordinals(keys.iter().map(|key| &key.expr)).collect(), ..Scope::default() });
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Error> {
        self.scopes.pop();
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        let scope = self.scope();
        scope.relations = select.from.iter().flat_map(relations).collect();
        if let GroupByExpr::Expressions(keys, _) = &select.group_by {
            scope.ordinals.extend(ordinals(keys));
        }
        let on = if let Some(ast::Distinct::On(keys)) = &select.distinct { &keys[..] } else { &[] };
        scope.ordinals.extend(ordinals(on));
        let items = select.projection.iter().flat_map(|item| match item {
            SelectItem::UnnamedExpr(_) => vec![true],
            SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) => {
                vec![false; options.opt_replace.as_ref().map_or(0, |replaced| replaced.items.len())]
            }
            _ => vec![false],
        });
        scope.unnamed = on.iter().map(|_| false).chain(items).rev().collect();
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        let is_skipped = match factor {
            TableFactor::MatchRecognize { .. } | TableFactor::Unpivot { .. } => true,
            TableFactor::Table { name, .. } => is_named(name, "read_csv"),
            TableFactor::NestedJoin { table_with_joins, .. } => table_with_joins.joins.iter().any(|join| {
                let is_as_of = matches!(join.join_operator, JoinOperator::AsOf { .. });
                is_as_of || recency_of(join).is_some() || Lateral::of(join).is_some()
            }),
            _ => false,
        };
        self.scopes.push(Scope { is_skipped: is_skipped || TableCall::of(factor).is_some(), ..Scope::default() });
        ControlFlow::Continue(())
    }

    fn post_visit_table_factor(&mut self, _: &mut TableFactor) -> ControlFlow<Error> {
        self.scopes.pop();
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        let scope = self.scope();
        let is_skipped = scope.is_skipped || is_marked(expr) || scope.nodes.last().is_some_and(|node| node.is_skipped);
        let mut node = Node { is_skipped, ..Node::default() };
        match expr {
            _ if is_skipped => {}
            Expr::Rollup(_) | Expr::Cube(_) | Expr::GroupingSets(_) => node.is_list = true,
            Expr::Function(Function { over: Some(WindowType::WindowSpec(window)), .. }) => {
                node.frame = window.window_frame.take()
            }
            _ => rewrite_literal(expr).map_or_else(ControlFlow::Break, ControlFlow::Continue)?,
        }
        scope.nodes.push(node);
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        let scope = self.scope();
        let node = scope.nodes.pop().unwrap_or_default();
        let is_root = scope.nodes.last().is_none_or(|parent| parent.is_list);
        let is_unnamed = is_root && scope.unnamed.pop().unwrap_or(false);
        let is_plain = match expr {
            Expr::Value(number) => is_root && scope.ordinals.contains(&number.span),
            Expr::Identifier(_) | Expr::CompoundIdentifier(_) | Expr::Wildcard(_) | Expr::QualifiedWildcard(..) => true,
            _ => node.is_list,
        };
        if !node.is_skipped && !is_root {
            self.whole_row(expr).into_iter().for_each(|row| *expr = row);
        }
        if node.is_skipped || is_plain {
            return ControlFlow::Continue(());
        }
        if let Expr::Function(Function { over: Some(WindowType::WindowSpec(window)), .. }) = expr {
            window.window_frame = node.frame;
        }
        let span = start_of(expr);
        let rewritten = rewrite(replace(expr, Expr::value(Value::Null)), self.functions);
        let rewritten = rewritten.map_or_else(ControlFlow::Break, ControlFlow::Continue)?;
        let mark = || BinaryOperator::Custom(if is_unnamed { UNNAMED_ROOT } else { ROOT }.into());
        *expr = if is_root { binary(rewritten, mark(), Unbound::write("", span, Vec::new())) } else { rewritten };
        ControlFlow::Continue(())
    }
}
