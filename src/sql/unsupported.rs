//! Refuses each clause that sqlparser reads and that nothing after it would honour.
//!
//! The nodes are taken apart field by field, so a field that a new sqlparser adds does not compile until it is judged.

use std::ops::ControlFlow;

use sqlparser::ast::{
    Cte, Delete, Expr, Function, FunctionArgumentClause, FunctionArguments, GroupByExpr, Insert, Join, ObjectName,
    OrderByExpr, OrderByKind, Query, Select, SelectFlavor, SelectItem, SetExpr, Spanned, Statement, TableAlias,
    TableFactor, TableWithJoins, Update, VisitorMut, WindowType, visit_expressions, visit_relations,
};
use sqlparser::tokenizer::Span;

use super::name::Name;
use super::relations::merges_columns;
use super::table_call::TableCall;
use crate::error::{Code, Error};

/// The visitor that refuses these clauses.
pub(super) struct Unsupported;

/// Fails for the first of the clauses that is present. Finding a place walks the node, so it is done only then.
fn refuse(clauses: &[(bool, &str)], place: impl FnOnce() -> Span) -> ControlFlow<Error> {
    match clauses.iter().find(|(is_present, _)| *is_present) {
        Some((_, name)) => ControlFlow::Break(Code::Unsupported.error(format!("{name} is not supported")).at(place())),
        None => ControlFlow::Continue(()),
    }
}

fn check_order<'a>(keys: impl IntoIterator<Item = &'a OrderByExpr>) -> ControlFlow<Error> {
    keys.into_iter().try_for_each(|OrderByExpr { expr, options: _, with_fill }| {
        refuse(&[(with_fill.is_some(), "WITH FILL")], || expr.span())
    })
}

fn check_alias(alias: Option<&TableAlias>) -> ControlFlow<Error> {
    let Some(TableAlias { explicit: _, name, columns, at }) = alias else { return ControlFlow::Continue(()) };
    let has_types = columns.iter().any(|column| column.data_type.is_some());
    refuse(&[(has_types, "a column definition list"), (at.is_some(), "AT after an alias")], || name.span)
}

fn check_joins(from: &TableWithJoins) -> ControlFlow<Error> {
    from.joins.iter().try_for_each(|join @ Join { relation, global, join_operator: _ }| {
        let is_lateral = matches!(relation, TableFactor::Derived { lateral: true, .. });
        refuse(
            &[(*global, "GLOBAL JOIN"), (merges_columns(join) && is_lateral, "LATERAL with USING or NATURAL")],
            || relation.span(),
        )
    })
}

/// Whether a `WITH` query has random values and is used more than once. PostgreSQL runs it once, and here each use runs
/// it, so the results would differ.
fn is_random_and_shared(table: &Cte, query: &Query) -> bool {
    let is_named = |name: &ObjectName, wanted: &[&str]| {
        name.0.last().and_then(|part| part.as_ident()).is_some_and(|name| wanted.contains(&&*Name::from(name).value))
    };
    let found = visit_expressions(&table.query, |expr| match expr {
        Expr::Function(call) if is_named(&call.name, &["random", "rand", "uuid", "gen_random_uuid"]) => {
            ControlFlow::Break(())
        }
        _ => ControlFlow::Continue(()),
    });
    let (name, mut uses) = (Name::from(&table.alias.name).value, 0);
    if found.is_break() {
        for (part, sign) in [(query, 1), (&table.query, -1)] {
            _ = visit_relations(part, |relation| {
                uses += sign * i32::from(is_named(relation, &[&name]));
                ControlFlow::<()>::Continue(())
            });
        }
    }
    uses > 1
}

impl VisitorMut for Unsupported {
    type Break = Error;

    fn pre_visit_statement(&mut self, statement: &mut Statement) -> ControlFlow<Error> {
        match &*statement {
            // The clauses that are not listed here are refused when the statement is run.
            Statement::Insert(
                insert @ Insert { after_columns, priority, insert_alias, settings, format_clause, .. },
            ) => {
                let clauses = [
                    (!after_columns.is_empty(), "a second list of columns"),
                    (priority.is_some(), "a priority of INSERT"),
                    (insert_alias.is_some(), "an alias of VALUES"),
                    (settings.is_some(), "SETTINGS"),
                    (format_clause.is_some(), "FORMAT"),
                    (insert.multi_table_insert_type.is_some(), "INSERT into several tables"),
                ];
                refuse(&clauses, || insert.insert_token.0.span)
            }
            Statement::Update(Update { update_token, output, or, order_by, .. }) => {
                let clauses = [
                    (output.is_some(), "OUTPUT"),
                    (or.is_some(), "UPDATE OR"),
                    (!order_by.is_empty(), "UPDATE with ORDER BY"),
                ];
                refuse(&clauses, || update_token.0.span)
            }
            Statement::Delete(Delete { delete_token, tables, output, order_by, .. }) => {
                let clauses = [
                    (!tables.is_empty(), "DELETE from several tables"),
                    (output.is_some(), "OUTPUT"),
                    (!order_by.is_empty(), "DELETE with ORDER BY"),
                ];
                refuse(&clauses, || delete_token.0.span)
            }
            _ => ControlFlow::Continue(()),
        }
    }

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        let Query {
            with,
            body,
            order_by,
            limit_clause: _,
            fetch,
            locks,
            for_clause,
            settings,
            format_clause,
            pipe_operators: _,
        } = &*query;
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
        refuse(&clauses, || query.span())?;
        for table in with.iter().flat_map(|with| &with.cte_tables) {
            let Cte { alias, query: _, from, materialized: _, closing_paren_token: _ } = table;
            check_alias(Some(alias))?;
            let clauses = [
                (from.is_some(), "FROM after a WITH query"),
                (is_random_and_shared(table, query), "a second use of a WITH query that has random values"),
            ];
            refuse(&clauses, || alias.name.span)?;
        }
        if let Some(OrderByKind::Expressions(keys)) = order { check_order(keys) } else { ControlFlow::Continue(()) }
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        let Select {
            select_token,
            optimizer_hints: _,
            distinct: _,
            select_modifiers,
            top,
            top_before_distinct: _,
            projection,
            exclude,
            into,
            from,
            lateral_views,
            prewhere,
            selection: _,
            connect_by,
            group_by: GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers),
            cluster_by,
            distribute_by,
            sort_by,
            having: _,
            named_window: _,
            qualify: _,
            window_before_qualify: _,
            value_table_mode,
            flavor,
        } = &*select;
        let filters_names = projection.iter().any(|item| {
            matches!(item, SelectItem::Wildcard(it) | SelectItem::QualifiedWildcard(_, it) if it.opt_ilike.is_some())
        });
        let clauses = [
            (select_modifiers.is_some(), "a modifier of SELECT"),
            (top.is_some(), "TOP"),
            (filters_names, "* ILIKE"),
            (exclude.is_some(), "EXCLUDE after a select list"),
            (into.is_some(), "INTO anywhere but in the outermost SELECT"),
            (!lateral_views.is_empty(), "LATERAL VIEW"),
            (prewhere.is_some(), "PREWHERE"),
            (!connect_by.is_empty(), "CONNECT BY"),
            (!modifiers.is_empty(), "WITH ROLLUP, WITH CUBE, WITH TOTALS or GROUPING SETS after the keys of GROUP BY"),
            (!cluster_by.is_empty(), "CLUSTER BY"),
            (!distribute_by.is_empty(), "DISTRIBUTE BY"),
            (!sort_by.is_empty(), "SORT BY"),
            (value_table_mode.is_some(), "SELECT AS STRUCT or AS VALUE"),
            (*flavor == SelectFlavor::FromFirstNoSelect, "FROM without SELECT"),
        ];
        refuse(&clauses, || select_token.0.span)?;
        from.iter().try_for_each(check_joins)
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        let counts_rows = |with_ordinality: &bool| *with_ordinality && TableCall::of(factor).is_none();
        let (clauses, alias) = match &*factor {
            TableFactor::Table {
                name: _,
                alias,
                args,
                with_hints,
                version,
                with_ordinality,
                partitions,
                json_path,
                sample,
                index_hints,
            } => {
                let clauses = vec![
                    (sample.is_some(), "TABLESAMPLE"),
                    (counts_rows(with_ordinality), "WITH ORDINALITY on this relation"),
                    (args.as_ref().is_some_and(|args| args.settings.is_some()), "SETTINGS"),
                    (!with_hints.is_empty() || !index_hints.is_empty(), "a table hint"),
                    (version.is_some(), "AS OF"),
                    (!partitions.is_empty(), "PARTITION after a table"),
                    (json_path.is_some(), "a path after a table"),
                ];
                (clauses, alias)
            }
            TableFactor::Derived { lateral: _, subquery: _, alias, sample } => {
                (vec![(sample.is_some(), "TABLESAMPLE")], alias)
            }
            TableFactor::Function { lateral: _, name: _, args: _, with_ordinality, alias } => {
                (vec![(counts_rows(with_ordinality), "WITH ORDINALITY on this relation")], alias)
            }
            TableFactor::UNNEST { alias, with_offset, .. } => (vec![(*with_offset, "WITH OFFSET")], alias),
            TableFactor::NestedJoin { table_with_joins, alias } => {
                check_joins(table_with_joins)?;
                (Vec::new(), alias)
            }
            TableFactor::MatchRecognize { order_by, alias, .. } => {
                check_order(order_by)?;
                (Vec::new(), alias)
            }
            TableFactor::Unpivot { alias, .. } => (Vec::new(), alias),
            TableFactor::Pivot { alias, .. } => (vec![(true, "PIVOT")], alias),
            TableFactor::TableFunction { alias, .. } => (vec![(true, "TABLE(…)")], alias),
            TableFactor::JsonTable { alias, .. } => (vec![(true, "JSON_TABLE")], alias),
            TableFactor::OpenJsonTable { alias, .. } => (vec![(true, "OPENJSON")], alias),
            TableFactor::XmlTable { alias, .. } => (vec![(true, "XMLTABLE")], alias),
            TableFactor::SemanticView { alias, .. } => (vec![(true, "SEMANTIC_VIEW")], alias),
        };
        refuse(&clauses, || factor.span())?;
        check_alias(alias.as_ref())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        match &*expr {
            Expr::Collate { collation, .. } => refuse(&[(true, "COLLATE")], || collation.span()),
            Expr::Function(Function { name, parameters, args, over, within_group, .. }) => {
                refuse(&[(*parameters != FunctionArguments::None, "a second list of arguments")], || name.span())?;
                let clauses = if let FunctionArguments::List(list) = args { &list.clauses[..] } else { &[] };
                let of_arguments = clauses.iter().flat_map(|clause| match clause {
                    FunctionArgumentClause::OrderBy(keys) => &keys[..],
                    _ => &[],
                });
                let of_window =
                    if let Some(WindowType::WindowSpec(window)) = over { &window.order_by[..] } else { &[] };
                check_order(of_arguments.chain(of_window).chain(within_group))
            }
            _ => ControlFlow::Continue(()),
        }
    }
}
