//! Makes the catalog queries of PostgreSQL's tools into ones that DataFusion can plan, with the same answers.
//!
//! Their hardest parts ask about indexes, policies and much else that does not exist here. A `SELECT` that needs a
//! row of such a table has no rows, whatever else it says, so the rest of it need not be understood.

use std::ops::ControlFlow;

use postgres_types::Type;
use sqlparser::ast::BinaryOperator::And;
use sqlparser::ast::helpers::attached_token::AttachedToken;
use sqlparser::ast::{
    ArrayElemTypeDef, CaseWhen, CharacterLength, DataType, Expr, FunctionArguments, GroupByExpr, Ident, JoinOperator,
    ObjectName, Query, Select, SelectItem, SetExpr, TableFactor, Value, Visit, Visitor, VisitorMut, visit_expressions,
};

use super::pg_catalog;
use crate::error::{Error, Result};
use crate::sql::compose::binary;
use crate::sql::{self, Name, Parsed, call};
use crate::store::Catalog;

/// asyncpg asks what the elements of an array type are with a recursive query, which also covers domains, ranges and rows.
const ELEMENT_TYPES: &str = "
SELECT t.oid, 'pg_catalog' AS ns, t.typname AS name, CAST(t.typtype AS BYTEA) AS kind, CAST(NULL AS INT) AS basetype,
       t.typelem AS elemtype, CAST(t.typdelim AS BYTEA) AS elemdelim, CAST(NULL AS INT) AS range_subtype,
       NULL AS attrtypoids, NULL AS attrnames, CASE WHEN t.typelem = 0 THEN 1 ELSE 0 END AS depth,
       NULL AS basetype_name, format_type(t.typelem) AS elemtype_name, NULL AS range_subtype_name
FROM pg_type t WHERE t.oid = ANY ($1) OR t.typarray = ANY ($1) ORDER BY depth DESC";

/// A statement to prepare in place of `text`, with the types of its parameters.
pub(in crate::database) fn equivalent_of(text: &str) -> Result<Option<(Parsed, Vec<Option<Type>>)>> {
    match text.trim_start().starts_with("WITH RECURSIVE typeinfo_tree(") {
        true => Ok(sql::parse(ELEMENT_TYPES)?.pop().map(|parsed| (parsed, vec![Some(Type::OID_ARRAY)]))),
        false => Ok(None),
    }
}

pub(super) struct Rewriter<'a>(pub &'a Catalog);

fn last_of(name: &ObjectName) -> String {
    name.0.last().and_then(|part| part.as_ident()).map_or(String::new(), |ident| Name::from(ident).value)
}

fn null() -> Expr {
    Expr::value(Value::Null)
}

fn never() -> Expr {
    Expr::value(Value::Boolean(false))
}

fn select_of(query: &Query) -> Option<&Select> {
    query.body.as_select().filter(|_| query.with.is_none())
}

/// Whether it is what [`Rewriter::prune`] leaves of a query that has no rows.
fn is_void(query: &Query) -> bool {
    let is_pruned = |select: &Select| select.select_token.0.span.start.line == 0;
    select_of(query).is_some_and(|it| it.from.is_empty() && it.selection == Some(never()) && is_pruned(it))
}

/// Whether a column that `expr` reads passes the test.
fn reads(expr: &Expr, test: impl Fn(&[Ident]) -> bool) -> bool {
    let found = visit_expressions(expr, |expr| match expr {
        Expr::Identifier(name) if test(std::slice::from_ref(name)) => ControlFlow::Break(()),
        Expr::CompoundIdentifier(parts) if test(parts) => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    });
    found.is_break()
}

fn conjuncts(expr: Expr) -> Vec<Expr> {
    match expr {
        Expr::BinaryOp { left, op: And, right } => [conjuncts(*left), conjuncts(*right)].concat(),
        other => vec![other],
    }
}

/// Whether it has an aggregate outside its subqueries.
fn aggregates(expr: &Expr) -> bool {
    const AGGREGATES: [&str; 10] =
        ["count", "sum", "avg", "min", "max", "array_agg", "string_agg", "bool_and", "bool_or", "json_agg"];
    struct Depth(usize);
    impl Visitor for Depth {
        type Break = ();

        fn pre_visit_query(&mut self, _: &Query) -> ControlFlow<()> {
            self.0 += 1;
            ControlFlow::Continue(())
        }

        fn post_visit_query(&mut self, _: &Query) -> ControlFlow<()> {
            self.0 -= 1;
            ControlFlow::Continue(())
        }

        fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
            let is_aggregate = matches!(expr, Expr::Function(call) if AGGREGATES.contains(&&*last_of(&call.name)));
            if is_aggregate && self.0 == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        }
    }
    expr.visit(&mut Depth(0)).is_break()
}

impl Rewriter<'_> {
    /// The name of a table of `pg_catalog`, and what the query calls it.
    fn catalog_table(&self, factor: &TableFactor) -> Option<(String, String)> {
        let TableFactor::Table { name, alias, args: None, .. } = factor else { return None };
        let table = Some(last_of(name)).filter(|name| pg_catalog::exists(name) && self.0.get(name).is_none())?;
        Some((table.clone(), alias.as_ref().map_or(table, |alias| Name::from(&alias.name).value)))
    }

    fn has_no_rows(&self, factor: &TableFactor) -> bool {
        match factor {
            TableFactor::Derived { subquery, .. } => is_void(subquery),
            _ => self.catalog_table(factor).is_some_and(|(name, _)| pg_catalog::is_always_empty(&name)),
        }
    }

    /// Leaves only the names of its columns.
    fn prune(&self, select: &Select) -> Option<Select> {
        let is_empty = select.from.iter().any(|from| {
            from.joins.iter().fold(self.has_no_rows(&from.relation), |is_empty, join| match join.join_operator {
                JoinOperator::Join(_) | JoinOperator::Inner(_) | JoinOperator::CrossJoin(_) => {
                    is_empty || self.has_no_rows(&join.relation)
                }
                JoinOperator::Left(_) | JoinOperator::LeftOuter(_) => is_empty,
                _ => false,
            })
        });
        let is_grouped = !matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty());
        let mut projection = Vec::new();
        for item in is_empty.then_some(&select.projection)? {
            let (expr, alias) = match item {
                SelectItem::ExprWithAlias { expr, alias } => (expr, Some(alias)),
                SelectItem::UnnamedExpr(expr @ Expr::Identifier(name)) => (expr, Some(name)),
                SelectItem::UnnamedExpr(expr @ Expr::CompoundIdentifier(parts)) => (expr, parts.last()),
                SelectItem::UnnamedExpr(expr) => (expr, None),
                _ => return None,
            };
            // That makes one row of none.
            if !is_grouped && aggregates(expr) {
                return None;
            }
            let is_taken = |name: &&Ident| {
                projection.iter().any(|item| matches!(item, SelectItem::ExprWithAlias { alias, .. } if alias == *name))
            };
            let unnamed = || Ident::new(format!("column{}", projection.len() + 1));
            let alias = alias.filter(|name| !is_taken(name)).cloned().unwrap_or_else(unnamed);
            projection.push(SelectItem::ExprWithAlias { expr: null(), alias });
        }
        Some(Select {
            select_token: AttachedToken::empty(),
            projection,
            from: Vec::new(),
            selection: Some(never()),
            group_by: GroupByExpr::Expressions(Vec::new(), Vec::new()),
            having: None,
            distinct: None,
            ..select.clone()
        })
    }

    /// DataFusion takes a subquery that looks up a row only if it is an aggregate, with conditions on its own table.
    fn as_lookup(&self, query: &Query) -> Option<Expr> {
        let select = select_of(query).filter(|_| query.limit_clause.is_none() && query.order_by.is_none())?;
        let ([from], [SelectItem::UnnamedExpr(value) | SelectItem::ExprWithAlias { expr: value, .. }]) =
            (&select.from[..], &select.projection[..])
        else {
            return None;
        };
        let (_, own) = self.catalog_table(&from.relation).filter(|_| from.joins.is_empty() && !aggregates(value))?;
        let is_own = |parts: &[Ident]| parts.len() == 1 || Name::from(&parts[0]).value == own;
        let (inner, outer) = conjuncts(select.selection.clone()?).into_iter().partition(|term| reads(term, is_own));
        let all_of = |terms: Vec<Expr>| terms.into_iter().reduce(|left, right| binary(left, And, right));
        let projection = vec![SelectItem::UnnamedExpr(call("max", value.clone()))];
        let body =
            Box::new(SetExpr::Select(Box::new(Select { projection, selection: all_of(inner), ..select.clone() })));
        let result = Expr::Subquery(Box::new(Query { body, ..query.clone() }));
        let Some(condition) = all_of(outer) else { return Some(result) };
        let (case_token, end_token) = (AttachedToken::empty(), AttachedToken::empty());
        let conditions = vec![CaseWhen { condition, result }];
        Some(Expr::Case { case_token, end_token, operand: None, conditions, else_result: None })
    }
}

/// The types that only the catalog has.
fn plain_type(data_type: &mut DataType) {
    match data_type {
        DataType::Custom(name, _) => match last_of(name).as_str() {
            "oid" => *data_type = DataType::BigInt(None),
            "name" => *data_type = DataType::Text,
            "char" => *data_type = DataType::Varchar(Some(CharacterLength::IntegerLength { length: 1, unit: None })),
            _ => {}
        },
        DataType::Array(ArrayElemTypeDef::SquareBracket(element, _)) => plain_type(element),
        _ => {}
    }
}

/// A cast such as `::regclass` gives the oid of a name, and the name of an oid.
fn reference(value: &Expr, to: &DataType) -> Option<Expr> {
    let kind = match to {
        DataType::Regclass => "regclass".into(),
        DataType::Custom(name, _) if matches!(last_of(name).as_str(), "regtype" | "regnamespace") => last_of(name),
        _ => return None,
    };
    let is_column = reads(value, |_| true);
    Some(call(&if is_column { kind } else { format!("to_{kind}") }, value.clone()))
}

impl VisitorMut for Rewriter<'_> {
    type Break = Error;

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        self.prune(select).into_iter().for_each(|pruned| *select = pruned);
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        if is_void(query) {
            query.order_by = None;
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        const ALWAYS_NULL: [&str; 7] =
            ["reloptions", "relacl", "datacl", "nspacl", "attacl", "typacl", "attfdwoptions"];
        let is_null = |parts: &[Ident]| parts.last().is_some_and(|name| ALWAYS_NULL.contains(&name.value.as_str()));
        let replacement = match &mut *expr {
            Expr::Subquery(query) if is_void(query) => Some(null()),
            Expr::Subquery(query) => self.as_lookup(query),
            Expr::Exists { subquery, negated } if is_void(subquery) => Some(Expr::value(Value::Boolean(*negated))),
            Expr::Cast { expr: value, data_type, .. } => {
                plain_type(data_type);
                reference(value, data_type)
            }
            Expr::Function(call) => match (&call.args, last_of(&call.name).as_str()) {
                (FunctionArguments::Subquery(query), "array") if is_void(query) => sql::parse_expression("[]").ok(),
                (_, "array_to_string" | "array_length" | "cardinality") => reads(expr, is_null).then(null),
                _ => None,
            },
            _ => None,
        };
        replacement.into_iter().for_each(|replacement| *expr = replacement);
        ControlFlow::Continue(())
    }
}
