//! Refuses each clause that sqlparser reads and that nothing after it would honour.

use std::ops::ControlFlow;

use sqlparser::ast::{
    Cte, Expr, Function, FunctionArgumentClause, FunctionArguments, GroupByExpr, Join, ObjectName, OrderByExpr,
    OrderByKind, Query, Select, SelectFlavor, SelectItem, SetExpr, Spanned, Statement, TableAlias, TableFactor,
    TableWithJoins, VisitorMut, WindowType, visit_relations,
};
use sqlparser::tokenizer::Span;

use super::name::Name;
use super::relations::{TableCall, has_expression, merges_columns};
use crate::error::{Code, Error};

const RANDOM_FUNCTIONS: [&str; 4] = ["random", "rand", "uuid", "gen_random_uuid"];

/// The visitor that refuses these clauses.
pub(super) struct Unsupported;

fn refuse(clause: &str, place: Span) -> ControlFlow<Error> {
    ControlFlow::Break(Code::Unsupported.error(format!("{clause} is not supported")).at(place))
}

/// Fails for the first of the clauses that is present. Finding a place walks the node, so it is done only then.
fn refuse_any(clauses: &[(bool, &str)], place: impl Fn() -> Span) -> ControlFlow<Error> {
    clauses.iter().filter(|(is_present, _)| *is_present).try_for_each(|(_, clause)| refuse(clause, place()))
}

fn check_order<'a>(keys: impl IntoIterator<Item = &'a OrderByExpr>) -> ControlFlow<Error> {
    keys.into_iter().try_for_each(|key| refuse_any(&[(key.with_fill.is_some(), "WITH FILL")], || key.expr.span()))
}

fn check_alias(alias: Option<&TableAlias>) -> ControlFlow<Error> {
    let Some(TableAlias { explicit: _, name, columns, at }) = alias else { return ControlFlow::Continue(()) };
    let has_types = columns.iter().any(|column| column.data_type.is_some());
    refuse_any(&[(has_types, "a column definition list"), (at.is_some(), "AT after an alias")], || name.span)
}

fn check_joins(from: &TableWithJoins) -> ControlFlow<Error> {
    from.joins.iter().try_for_each(|join @ Join { relation, global, join_operator: _ }| {
        let is_lateral = matches!(relation, TableFactor::Derived { lateral: true, .. });
        let clauses = [(*global, "GLOBAL JOIN"), (merges_columns(join) && is_lateral, "LATERAL with USING or NATURAL")];
        refuse_any(&clauses, || relation.span())
    })
}

/// Whether a `WITH` query has random values and is used more than once. PostgreSQL runs it once, and here each use runs
/// it, so the results would differ.
fn is_random_and_shared(table: &Cte, query: &Query) -> bool {
    let is_named = |name: &ObjectName, wanted: &[&str]| {
        name.0.last().and_then(|part| part.as_ident()).is_some_and(|name| wanted.contains(&&*Name::from(name).value))
    };
    let is_random = |expr: &Expr| matches!(expr, Expr::Function(call) if is_named(&call.name, &RANDOM_FUNCTIONS));
    let name = Name::from(&table.alias.name).value;
    let uses_in = |part: &Query| {
        let mut uses = 0;
        _ = visit_relations(part, |relation| {
            uses += usize::from(is_named(relation, &[&name]));
            ControlFlow::<()>::Continue(())
        });
        uses
    };
    has_expression(&table.query, is_random) && uses_in(query) > uses_in(&table.query) + 1
}

impl VisitorMut for Unsupported {
    type Break = Error;

    fn pre_visit_statement(&mut self, statement: &mut Statement) -> ControlFlow<Error> {
        use Statement::{Delete, Insert, Update};
        // The clauses that are not listed here are refused when the statement is run.
        let (clause, verb) = match &*statement {
            Insert(it) if !it.after_columns.is_empty() => ("a second list of columns", &it.insert_token),
            Insert(it) if it.priority.is_some() => ("a priority of INSERT", &it.insert_token),
            Insert(it) if it.insert_alias.is_some() => ("an alias of VALUES", &it.insert_token),
            Insert(it) if it.settings.is_some() => ("SETTINGS", &it.insert_token),
            Insert(it) if it.format_clause.is_some() => ("FORMAT", &it.insert_token),
            Insert(it) if it.multi_table_insert_type.is_some() => ("INSERT into several tables", &it.insert_token),
            Update(it) if it.output.is_some() => ("OUTPUT", &it.update_token),
            Update(it) if it.or.is_some() => ("UPDATE OR", &it.update_token),
            Update(it) if !it.order_by.is_empty() => ("UPDATE with ORDER BY", &it.update_token),
            Delete(it) if !it.tables.is_empty() => ("DELETE from several tables", &it.delete_token),
            Delete(it) if it.output.is_some() => ("OUTPUT", &it.delete_token),
            Delete(it) if !it.order_by.is_empty() => ("DELETE with ORDER BY", &it.delete_token),
            _ => return ControlFlow::Continue(()),
        };
        refuse(clause, verb.0.span)
    }

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        let Query { with, body, order_by, fetch, locks, for_clause, settings, format_clause, .. } = &*query;
        let (order, is_select) = (order_by.as_ref().map(|order| &order.kind), matches!(**body, SetExpr::Select(_)));
        let writes = matches!(**body, SetExpr::Insert(_) | SetExpr::Update(_) | SetExpr::Delete(_) | SetExpr::Merge(_));
        let clauses = [
            (writes, "INSERT, UPDATE, DELETE or MERGE together with WITH"),
            (!locks.is_empty(), "FOR UPDATE or FOR SHARE"),
            (fetch.as_ref().is_some_and(|fetch| fetch.with_ties), "FETCH … WITH TIES"),
            (fetch.as_ref().is_some_and(|fetch| fetch.percent), "FETCH … PERCENT"),
            (for_clause.is_some(), "FOR XML, FOR JSON or FOR BROWSE"),
            (settings.is_some(), "SETTINGS"),
            (format_clause.is_some(), "FORMAT"),
            (matches!(order, Some(OrderByKind::All(_))) && !is_select, "ORDER BY ALL after a set operation"),
        ];
        refuse_any(&clauses, || query.span())?;
        for table in with.iter().flat_map(|with| &with.cte_tables) {
            let Cte { alias, query: _, from, materialized: _, closing_paren_token: _ } = table;
            check_alias(Some(alias))?;
            let clauses = [
                (from.is_some(), "FROM after a WITH query"),
                (is_random_and_shared(table, query), "a second use of a WITH query that has random values"),
            ];
            refuse_any(&clauses, || alias.name.span)?;
        }
        if let Some(OrderByKind::Expressions(keys)) = order { check_order(keys) } else { ControlFlow::Continue(()) }
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) = &select.group_by;
        let filters_names = select.projection.iter().any(|item| {
            matches!(item, SelectItem::Wildcard(it) | SelectItem::QualifiedWildcard(_, it) if it.opt_ilike.is_some())
        });
        let clauses = [
            (select.select_modifiers.is_some(), "a modifier of SELECT"),
            (select.top.is_some(), "TOP"),
            (filters_names, "* ILIKE"),
            (select.exclude.is_some(), "EXCLUDE after a select list"),
            (select.into.is_some(), "INTO anywhere but in the outermost SELECT"),
            (!select.lateral_views.is_empty(), "LATERAL VIEW"),
            (select.prewhere.is_some(), "PREWHERE"),
            (!select.connect_by.is_empty(), "CONNECT BY"),
            (!modifiers.is_empty(), "WITH ROLLUP, WITH CUBE, WITH TOTALS or GROUPING SETS after the keys of GROUP BY"),
            (!select.cluster_by.is_empty(), "CLUSTER BY"),
            (!select.distribute_by.is_empty(), "DISTRIBUTE BY"),
            (!select.sort_by.is_empty(), "SORT BY"),
            (select.value_table_mode.is_some(), "SELECT AS STRUCT or AS VALUE"),
            (select.flavor == SelectFlavor::FromFirstNoSelect, "FROM without SELECT"),
        ];
        refuse_any(&clauses, || select.select_token.0.span)?;
        select.from.iter().try_for_each(check_joins)
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        use TableFactor::{Derived, Function, Table, UNNEST};
        let is_call = || TableCall::of(factor).is_some();
        let clause = match &*factor {
            Table { sample: Some(_), .. } | Derived { sample: Some(_), .. } => "TABLESAMPLE",
            Table { with_ordinality: true, .. } | Function { with_ordinality: true, .. } if !is_call() => {
                "WITH ORDINALITY on this relation"
            }
            Table { args: Some(args), .. } if args.settings.is_some() => "SETTINGS",
            Table { with_hints, index_hints, .. } if !with_hints.is_empty() || !index_hints.is_empty() => {
                "a table hint"
            }
            Table { version: Some(_), .. } => "AS OF",
            Table { partitions, .. } if !partitions.is_empty() => "PARTITION after a table",
            Table { json_path: Some(_), .. } => "a path after a table",
            UNNEST { with_offset: true, .. } => "WITH OFFSET",
            TableFactor::Pivot { .. } => "PIVOT",
            TableFactor::TableFunction { .. } => "TABLE(…)",
            TableFactor::JsonTable { .. } => "JSON_TABLE",
            TableFactor::OpenJsonTable { .. } => "OPENJSON",
            TableFactor::XmlTable { .. } => "XMLTABLE",
            TableFactor::SemanticView { .. } => "SEMANTIC_VIEW",
            TableFactor::NestedJoin { table_with_joins, alias } => {
                check_joins(table_with_joins)?;
                return check_alias(alias.as_ref());
            }
            TableFactor::MatchRecognize { order_by, alias, .. } => {
                check_order(order_by)?;
                return check_alias(alias.as_ref());
            }
            Table { alias, .. } | Derived { alias, .. } | Function { alias, .. } => return check_alias(alias.as_ref()),
            UNNEST { alias, .. } | TableFactor::Unpivot { alias, .. } => return check_alias(alias.as_ref()),
        };
        refuse(clause, factor.span())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        match &*expr {
            Expr::Collate { collation, .. } => refuse("COLLATE", collation.span()),
            Expr::Function(Function { name, parameters, args, over, within_group, .. }) => {
                refuse_any(&[(*parameters != FunctionArguments::None, "a second list of arguments")], || name.span())?;
                let clauses = if let FunctionArguments::List(list) = args { &list.clauses[..] } else { &[] };
                let of_arguments = clauses.iter().flat_map(|clause| match clause {
                    FunctionArgumentClause::OrderBy(keys) => &keys[..],
                    _ => &[],
                });
                let of_window = if let Some(WindowType::WindowSpec(spec)) = over { &spec.order_by[..] } else { &[] };
                check_order(of_arguments.chain(of_window).chain(within_group))
            }
            _ => ControlFlow::Continue(()),
        }
    }
}
