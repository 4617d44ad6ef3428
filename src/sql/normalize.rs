//! Rewrites the forms of a query that DataFusion lacks into those that it has, where the syntax alone says how.

use std::mem::{replace, take};
use std::ops::ControlFlow;

use sqlparser::ast::{
    BinaryOperator, CastKind, DataType, Distinct, Expr, FunctionArguments, GroupByExpr, Ident, LimitClause, OrderBy,
    OrderByExpr, OrderByKind, Query, Select, SelectItem, SetExpr, Value, VisitorMut,
};

use super::compose::{alias_of, binary, call, call_with, derived, no_rows, number, query_of, select};
use super::name::is_named;
use super::relations::plain;
use crate::error::{Code, Error, Result};

/// The visitor that applies these rewrites to a statement.
pub(crate) struct Normalize;

/// `FETCH FIRST` becomes `LIMIT`, and a count becomes a `BIGINT`.
fn normalize_limit(query: &mut Query) -> Result<()> {
    if let Some(fetch) = query.fetch.take() {
        let none = LimitClause::LimitOffset { limit: None, offset: None, limit_by: Vec::new() };
        let LimitClause::LimitOffset { limit: limit @ None, .. } = query.limit_clause.get_or_insert(none) else {
            return Err(Code::Syntax.error("a query cannot have both LIMIT and FETCH"));
        };
        *limit = Some(fetch.quantity.unwrap_or_else(|| number(1)));
    }
    if let Some(LimitClause::LimitOffset { limit, offset, .. }) = &mut query.limit_clause {
        for count in limit.iter_mut().chain(offset.iter_mut().map(|offset| &mut offset.value)) {
            let (expr, data_type) = (Box::new(replace(count, number(1))), DataType::BigInt(None));
            *count = Expr::Cast { kind: CastKind::Cast, expr, data_type, array: false, format: None };
        }
    }
    Ok(())
}

/// The expressions of a select list up to its first wildcard, after which their positions are not known.
pub(crate) fn leading_exprs(items: &[SelectItem]) -> impl Iterator<Item = &Expr> {
    items.iter().map_while(|item| match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
        _ => None,
    })
}

/// The item of a select list that `key` gives the number of.
fn numbered<'a>(key: &Expr, items: &'a [SelectItem]) -> Option<&'a Expr> {
    let Expr::Value(number) = key else { return None };
    let Value::Number(digits, _) = &number.value else { return None };
    leading_exprs(items).nth(digits.parse::<usize>().ok()?.checked_sub(1)?)
}

/// Rewrites `DISTINCT ON`. DataFusion accepts no positions among its keys, and needs `ORDER BY` to start with all of
/// them, in their order.
fn normalize_distinct_on(select: &mut Select, order: Option<&mut OrderBy>) -> Result<()> {
    let Some(Distinct::On(keys)) = &mut select.distinct else { return Ok(()) };
    // Without an `ORDER BY`, what is added to this list has no effect.
    let sorts =
        if let Some(OrderBy { kind: OrderByKind::Expressions(sorts), .. }) = order { sorts } else { &mut vec![] };
    for key in keys.iter_mut().chain(sorts.iter_mut().map(|sort| &mut sort.expr)) {
        match numbered(key, &select.projection) {
            Some(expr) => *key = expr.clone(),
            None if matches!(key, Expr::Value(number) if matches!(number.value, Value::Number(..))) => {
                let message = format!("with DISTINCT ON, position {key} must be an expression in the select list");
                return Err(Code::Unsupported.error(message));
            }
            None => {}
        }
    }
    keys.sort_by_key(|key| sorts.iter().position(|sort| sort.expr == *key).unwrap_or(usize::MAX));
    if sorts.iter().all(|sort| keys.contains(&sort.expr)) {
        let missing = keys.iter().skip(sorts.len()).cloned();
        sorts.extend(missing.map(|expr| OrderByExpr { expr, options: Default::default(), with_fill: None }));
    }
    Ok(())
}

/// Replaces the sort keys that are also selected by their positions. Under `DISTINCT`, DataFusion finds a sort key
/// among the columns only by its name, which binding changes.
fn order_by_positions(order: &mut OrderBy, items: &[SelectItem]) {
    let OrderByKind::Expressions(keys) = &mut order.kind else { return };
    for key in keys.iter_mut().filter(|key| !matches!(key.expr, Expr::Identifier(_) | Expr::Value(_))) {
        if let Some(index) = leading_exprs(items).position(|expr| *expr == key.expr) {
            key.expr = number(index + 1);
        }
    }
}

/// Flattens a key of `GROUP BY`, where parentheses make a list of keys and not a row.
fn flattened(key: Expr) -> Vec<Expr> {
    match key {
        Expr::Tuple(keys) => keys.into_iter().flat_map(flattened).collect(),
        other => vec![other],
    }
}

fn normalize_grouping(select: &mut Select) {
    let GroupByExpr::Expressions(keys, _) = &mut select.group_by else { return };
    let is_grouped = !keys.is_empty() || select.having.is_some();
    *keys = take(keys).into_iter().flat_map(flattened).collect();
    for key in keys.iter_mut() {
        if let Expr::Rollup(sets) | Expr::Cube(sets) | Expr::GroupingSets(sets) = key {
            for key in sets.iter_mut().flatten() {
                numbered(key, &select.projection).into_iter().for_each(|expr| *key = expr.clone());
            }
        }
        if let Expr::Rollup(lists) = key
            && lists.iter().any(|list| list.len() > 1)
        {
            *key = Expr::GroupingSets((0..=lists.len()).rev().map(|length| lists[..length].concat()).collect());
        }
    }
    // With no keys, all rows are one group. DataFusion groups them only if it sees an aggregate, so one is added.
    if is_grouped && keys.is_empty() {
        let counts = Expr::IsNotNull(Box::new(call("count", number(1))));
        let having = select.having.take().into_iter().chain([counts]);
        select.having = having.reduce(|left, right| binary(left, BinaryOperator::And, right));
    }
}

/// Rewrites `ARRAY(query)` as an `array_agg` of the query's rows, in their order.
fn array_of(query: Query) -> Expr {
    let element = Ident::new("element");
    let elements = call("array_agg", Expr::Identifier(element.clone()));
    let expr = call_with(Ident::new("coalesce"), vec![elements, Expr::value(Value::SingleQuotedString("{}".into()))]);
    let rows = derived(query, Some(alias_of(ONE_COLUMN, [element])));
    Expr::Subquery(Box::new(query_of(select(SelectItem::ExprWithAlias { expr, alias: Ident::new("array") }, rows))))
}

/// The alias of a subquery that must have exactly one column.
pub(crate) const ONE_COLUMN: &str = "#column";

/// Wraps a subquery in a projection of one column, since DataFusion compares only with such a subquery. The binder
/// finds the real columns below it.
fn hide_columns(subquery: &mut Query) {
    let rows = derived(replace(subquery, query_of(no_rows())), None);
    *subquery.body = select(SelectItem::UnnamedExpr(number(1)), rows);
}

fn is_row(expr: &Expr) -> bool {
    match expr {
        Expr::Nested(inner) => is_row(inner),
        Expr::Function(call) => is_named(&call.name, "row"),
        other => matches!(other, Expr::Tuple(_)),
    }
}

impl VisitorMut for Normalize {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        let distinct_on = match &mut *query.body {
            SetExpr::Select(select) if select.distinct == Some(Distinct::Distinct) => {
                query.order_by.iter_mut().for_each(|order| order_by_positions(order, &select.projection));
                Ok(())
            }
            SetExpr::Select(select) => normalize_distinct_on(select, query.order_by.as_mut()),
            _ => Ok(()),
        };
        distinct_on.and(normalize_limit(query)).map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        normalize_grouping(select);
        // A branch of a set operation is no query of its own.
        normalize_distinct_on(select, None).map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        match expr {
            Expr::Function(call) if is_named(&call.name, "array") => {
                if let FunctionArguments::Subquery(query) = &mut call.args {
                    *expr = array_of(replace(query, query_of(no_rows())));
                }
            }
            Expr::InSubquery { expr: row, subquery, .. } if is_row(row) => hide_columns(subquery),
            Expr::AnyOp { left, right, .. } | Expr::AllOp { left, right, .. } if is_row(left) => {
                if let Expr::Subquery(subquery) = &mut **right {
                    hide_columns(subquery);
                }
            }
            // sqlparser takes the first row of `IN (VALUES (1), (2))` for a call.
            Expr::InList { list, .. } => {
                if let Some(Expr::Function(first)) = list.first()
                    && let (true, FunctionArguments::List(row)) = (is_named(&first.name, "values"), &first.args)
                    && let Some(mut row) = plain(&row.args)
                {
                    list[0] = if row.len() == 1 { row.remove(0) } else { Expr::Tuple(row) };
                }
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}
