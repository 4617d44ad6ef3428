//! Takes from DataFusion the queries that it would give other types or names than PostgreSQL does.
//!
//! DataFusion asks a planner only about relations. So such a query becomes `SELECT * FROM (query) AS marker`.

use std::mem::replace;
use std::ops::ControlFlow;

use sqlparser::ast::{
    Cte, Distinct, Expr, Ident, JoinConstraint, OrderBy, OrderByKind, Query, Select, SelectItem, SetExpr, SetOperator,
    TableAlias, TableFactor, TableWithJoins, VisitorMut, visit_expressions, visit_relations,
};

use super::names::{UNNAMED, hidden_name, path_of, shown_name};
use crate::error::{Code, Error, Result};
use crate::expr::MERGED;
use crate::sql::compose::{alias_of, derived, no_rows, query_of, select_all};
use crate::sql::{Name, has_subquery, is_named, join_constraint};

// The markers, which tell the planner what to do with a subquery. No statement can hold a NUL, so no user's alias is
// one of these.
const QUERY: &str = "\0query";
/// The term that a recursive query starts with.
pub(super) const FIRST_TERM: &str = "\0first";
/// The term that reads a recursive query. The one column of its alias is the name of that query.
pub(super) const RECURSIVE_TERM: &str = "\0recursive";

pub(super) fn is_marker(alias: &TableAlias) -> bool {
    [QUERY, FIRST_TERM, RECURSIVE_TERM].contains(&alias.name.value.as_str())
}

/// Turns `body` into `SELECT * FROM (body) AS alias`.
fn wrap_body(body: &mut SetExpr, alias: TableAlias) {
    *body = select_all(derived(query_of(replace(body, no_rows())), Some(alias)));
}

/// Like [`wrap_body`], with the clauses of `query` inside the parentheses too.
fn wrap_query(query: &mut Query, alias: TableAlias) {
    *query = query_of(select_all(derived(replace(query, query_of(no_rows())), Some(alias))));
}

/// The visitor that wraps such queries in their markers, and hides the names that DataFusion would confuse.
pub(super) struct Reshape<'a> {
    /// The columns that an earlier planning did not find.
    missing: &'a [String],
    /// One for each query around this point.
    scopes: Vec<Scope>,
    /// How many expressions and lateral relations are around this point. Inside one, outer columns are in reach.
    correlations: usize,
}

#[derive(Default)]
struct Scope {
    has_using: bool,
    /// The columns of `USING` in the current `SELECT`.
    merged: Vec<String>,
}

impl<'a> Reshape<'a> {
    pub fn new(missing: &'a [String]) -> Self {
        Self { missing, scopes: vec![Scope::default()], correlations: 0 }
    }

    /// DataFusion cannot sort by a column of the input if the result has another of that name, as in
    /// `SELECT -n AS n … ORDER BY n + 1`. So the result's column has a hidden name until the rows are sorted.
    fn hide_shadowing_aliases(&self, select: &mut Select, order: &mut OrderBy) {
        let OrderByKind::Expressions(keys) = &mut order.kind else { return };
        let mut read = Vec::new();
        for key in keys.iter().filter(|key| !matches!(key.expr, Expr::Identifier(_))) {
            _ = visit_expressions(&key.expr, |expr| {
                read.extend(path_of(expr).last().map(|name| Name::from(name).value));
                ControlFlow::<()>::Continue(())
            });
        }
        let on = if let Some(Distinct::On(on)) = &mut select.distinct { &mut on[..] } else { &mut [] };
        for item in &mut select.projection {
            let SelectItem::ExprWithAlias { alias, .. } = item else { continue };
            let name = Name::from(&*alias).value;
            if read.contains(&name) && !self.missing.contains(&name) {
                *alias = hidden_name(&name, 1);
                for key in keys.iter_mut().map(|key| &mut key.expr).chain(on.iter_mut()) {
                    if matches!(&*key, Expr::Identifier(ident) if Name::from(ident).value == name) {
                        *key = Expr::Identifier(alias.clone());
                    }
                }
            }
        }
    }
}

fn reads_itself(table: &Cte) -> bool {
    let name = Name::from(&table.alias.name).value;
    let stop_at_it =
        |relation: &_| if is_named(relation, &name) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
    visit_relations(&table.query, stop_at_it).is_break()
}

/// The query of `table` has been reshaped already. DataFusion must see the `UNION` of a recursive one.
fn reshape_common_table(table: &mut Cte, may_recurse: bool) -> Result<()> {
    let (is_recursive, query) = (may_recurse && reads_itself(table), &mut *table.query);
    let is_bare = query.with.is_none() && query.order_by.is_none() && query.limit_clause.is_none();
    if is_recursive
        && let SetExpr::Select(wrapper) = &mut *query.body
        && let [TableWithJoins { relation: TableFactor::Derived { subquery, alias: Some(alias), .. }, .. }] =
            &mut wrapper.from[..]
        && is_marker(alias)
        && let SetExpr::SetOperation { op: SetOperator::Union, left, right, .. } = &mut *subquery.body
    {
        if !is_bare {
            let error = Code::Unsupported.error("WITH, ORDER BY or LIMIT in a recursive query is not supported");
            return Err(error.at(table.alias.name.span));
        }
        wrap_body(left, alias_of(FIRST_TERM, []));
        wrap_body(right, alias_of(RECURSIVE_TERM, [table.alias.name.clone()]));
        *query.body = replace(&mut *subquery.body, no_rows());
    } else if !table.alias.columns.is_empty() {
        // As the alias of a relation, the list may be shorter than the query is wide.
        wrap_query(query, table.alias.clone());
        table.alias.columns.clear();
    }
    Ok(())
}

/// Finds the joins that merge columns. Their flag `global` tells the planner whether a `*` will list those.
fn note_merges(from: &mut TableWithJoins, has_wildcard: bool, scope: &mut Scope) {
    for join in &mut from.joins {
        match join_constraint(join) {
            Some(JoinConstraint::Using(names)) => {
                let names = names.iter().filter_map(|name| name.0.last()?.as_ident());
                scope.merged.extend(names.map(|name| Name::from(name).value));
            }
            Some(JoinConstraint::Natural) => {}
            _ => continue,
        }
        (join.global, scope.has_using) = (has_wildcard, true);
    }
    for factor in [&mut from.relation].into_iter().chain(from.joins.iter_mut().map(|join| &mut join.relation)) {
        if let TableFactor::NestedJoin { table_with_joins, alias } = factor {
            let known = scope.merged.len();
            note_merges(table_with_joins, has_wildcard || alias.is_some(), scope);
            scope.merged.truncate(if alias.is_some() { known } else { usize::MAX });
        }
    }
}

fn has_hidden_names(select: &Select) -> bool {
    let is_hidden = |alias: &Ident| shown_name(&alias.value) != alias.value;
    select.projection.iter().any(|item| matches!(item, SelectItem::ExprWithAlias { alias, .. } if is_hidden(alias)))
}

impl VisitorMut for Reshape<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        if let (SetExpr::Select(select), Some(order)) = (&mut *query.body, &mut query.order_by) {
            self.hide_shadowing_aliases(select, order);
        }
        self.scopes.push(Scope::default());
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        let has_using = self.scopes.pop().is_some_and(|scope| scope.has_using);
        if let Some(with) = &mut query.with {
            let reshaped = with.cte_tables.iter_mut().try_for_each(|table| reshape_common_table(table, with.recursive));
            reshaped.map_or_else(ControlFlow::Break, ControlFlow::Continue)?;
        }
        match &*query.body {
            SetExpr::SetOperation { .. } | SetExpr::Values(_) => wrap_body(&mut query.body, alias_of(QUERY, [])),
            SetExpr::Select(select) if has_using || has_hidden_names(select) => wrap_query(query, alias_of(QUERY, [])),
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        if self.missing.iter().any(|name| name == UNNAMED) {
            for (index, item) in select.projection.iter_mut().enumerate() {
                if let SelectItem::UnnamedExpr(expr) = item
                    && path_of(expr).is_empty()
                {
                    *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias: hidden_name(UNNAMED, index) };
                }
            }
        }
        let has_wildcard = select.projection.iter().any(|item| matches!(item, SelectItem::Wildcard(_)));
        if let Some(scope) = self.scopes.last_mut() {
            scope.merged.clear();
            select.from.iter_mut().for_each(|from| note_merges(from, has_wildcard, scope));
        }
        ControlFlow::Continue(())
    }

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        // In the `ORDER BY` that follows, a name means the result's column first.
        for item in &select.projection {
            if let (SelectItem::ExprWithAlias { alias, .. }, Some(scope)) = (item, self.scopes.last_mut()) {
                scope.merged.retain(|name| *name != Name::from(alias).value);
            }
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        self.correlations += usize::from(matches!(factor, TableFactor::Derived { lateral: true, .. }));
        ControlFlow::Continue(())
    }

    fn post_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        self.correlations -= usize::from(matches!(factor, TableFactor::Derived { lateral: true, .. }));
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        self.correlations += usize::from(has_subquery(expr));
        // To DataFusion a merged column is ambiguous, so it would take an outer column of that name instead.
        if let (Expr::Identifier(name), Some(scope), 1..) = (&*expr, self.scopes.last(), self.correlations)
            && scope.merged.contains(&Name::from(name).value)
        {
            *expr = Expr::CompoundIdentifier(vec![Ident::with_quote_and_span('"', name.span, MERGED), name.clone()]);
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        self.correlations -= usize::from(has_subquery(expr));
        ControlFlow::Continue(())
    }
}
