//! Rules for names that DataFusion does not have: hidden columns, `GROUP BY` a match, and letter case.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::common::{DataFusionError, Location, SchemaError, TableReference};
use datafusion::logical_expr::{Expr as Logical, LogicalPlan, Projection};
use itertools::Itertools;
use sqlparser::ast::{
    self, ExceptSelectItem, Expr, GroupByExpr, Ident, JoinConstraint, Select, SelectItem,
    SelectItemQualifiedWildcardKind, TableFactor, TableWithJoins, VisitorMut, WildcardAdditionalOptions,
};
use sqlparser::tokenizer::Span;

use crate::error::{Code, Error, Place, Result};
use crate::sql::{Name, Query, function_name, join_constraint, recency_of};
use crate::store::{Catalog, POSITION, Relation, TIME};

/// Whether a statement may name `_position` or `_time`. Streams show those hidden columns only to such a statement.
pub(super) fn mentions_hidden_column(text: &str) -> bool {
    let mut words = text.split(|next: char| !next.is_alphanumeric() && next != '_');
    words.any(|word| word.eq_ignore_ascii_case(POSITION) || word.eq_ignore_ascii_case(TIME))
}

/// Calls `visit` on each expression of `query`, the inner ones first.
pub(super) fn for_each_expression(query: &mut Query, visit: impl FnMut(&mut Expr)) {
    struct Each<F>(F);
    impl<F: FnMut(&mut Expr)> VisitorMut for Each<F> {
        type Break = Error;

        fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
            self.0(expr);
            ControlFlow::Continue(())
        }
    }
    _ = query.visit(&mut Each(visit));
}

/// The parts of the name that `expr` is. There are none if it is not a name.
pub(super) fn path_of(expr: &Expr) -> &[Ident] {
    match expr {
        Expr::Identifier(name) => std::slice::from_ref(name),
        Expr::CompoundIdentifier(path) => path,
        _ => &[],
    }
}

/// The name without its table, if `expr` is a column that is written at `place`.
pub(super) fn column_at(expr: &Expr, place: Place) -> Option<&Ident> {
    path_of(expr).last().filter(|_| path_of(expr).iter().any(|part| Place::from(part.span) == place))
}

/// The hidden column that tells apart the left matches of the correlation whose `RECENCY` is at `span`.
pub(super) fn match_column(span: Span) -> String {
    format!("__reprise_match_{}_{}", span.start.line, span.start.column)
}

/// Keeps hidden columns out of `*`, and turns `GROUP BY live` into a grouping by one of them.
pub(super) struct Wildcards<'a> {
    catalog: &'a Catalog,
    shows_hidden: bool,
    /// Whether an earlier planning has failed as it does for two columns of one name.
    has_clashed: bool,
    /// For each query around this point: the names in its `WITH`, and how many are in scope by now.
    common_tables: Vec<(Vec<String>, usize)>,
}

/// The relations of one `FROM`.
#[derive(Default)]
struct Scope {
    /// Each relation's name, if it has one, and its hidden columns.
    relations: Vec<(Option<Ident>, Vec<&'static str>)>,
    /// The name of each correlation's left side, and its [`match_column`].
    correlations: Vec<(Option<Ident>, String)>,
    merges_columns: bool,
    is_natural: bool,
}

impl<'a> Wildcards<'a> {
    pub fn new(catalog: &'a Catalog, shows_hidden: bool, missing: &[String]) -> Self {
        let has_clashed = missing.iter().any(|name| name == UNNAMED);
        Self { catalog, shows_hidden, has_clashed, common_tables: Vec::new() }
    }

    fn survey(&self, from: &TableWithJoins, scope: &mut Scope) {
        for factor in [&from.relation].into_iter().chain(from.joins.iter().map(|join| &join.relation)) {
            match factor {
                TableFactor::NestedJoin { table_with_joins, alias: None } => self.survey(table_with_joins, scope),
                _ => scope.relations.push((name_of(factor), self.hidden_columns(factor))),
            }
        }
        for join in &from.joins {
            scope.correlations.extend(recency_of(join).map(|(.., span)| (name_of(&from.relation), match_column(span))));
            scope.is_natural |= matches!(join_constraint(join), Some(JoinConstraint::Natural));
            scope.merges_columns |= matches!(join_constraint(join), Some(JoinConstraint::Using(_)));
        }
    }

    fn hidden_columns(&self, factor: &TableFactor) -> Vec<&'static str> {
        if let TableFactor::Unpivot { table: windowed, .. } = factor {
            return self.hidden_columns(windowed);
        }
        let (true, TableFactor::Table { name, args, .. }) = (self.shows_hidden, factor) else { return Vec::new() };
        let parts: Vec<_> = name.0.iter().filter_map(|part| Some(Name::from(part.as_ident()?).value)).collect();
        let is_common = |name| self.common_tables.iter().any(|(names, known)| names.iter().take(*known).contains(name));
        let relation = match &parts[..] {
            [function] if args.is_some() => return if function == "late_rows" { vec![POSITION] } else { Vec::new() },
            [name] if !is_common(name) => self.catalog.get(name),
            [.., schema, name] if schema == "public" => self.catalog.get(name),
            _ => None,
        };
        match relation {
            Some(Relation::Stream(stream)) if stream.query.is_some() => vec![TIME, POSITION],
            Some(Relation::Stream(_)) => vec![POSITION],
            _ => Vec::new(),
        }
    }
}

/// Ends the shown part of a hidden name. Unlike a NUL, this control character can be sent in an error or a plan.
const SEPARATOR: char = '\u{1f}';

/// A name for a column that no other has. [`with_shown_names`] gives it back its own.
pub(super) fn hidden_name(name: &str, number: usize) -> Ident {
    Ident::with_quote('"', format!("{name}{SEPARATOR}{number}"))
}

pub(super) fn shown_name(name: &str) -> &str {
    name.split_once(SEPARATOR).map_or(name, |(shown, _)| shown)
}

/// Undoes [`hidden_name`]. Columns that then share a name get different tables, without which DataFusion refuses them.
pub(super) fn with_shown_names(plan: LogicalPlan) -> Result<LogicalPlan> {
    let columns = plan.schema().columns();
    if columns.iter().all(|column| shown_name(&column.name) == column.name) {
        return Ok(plan);
    }
    let counts = columns.iter().map(|column| shown_name(&column.name)).counts();
    let shown = columns.iter().enumerate().map(|(index, column)| {
        let name = shown_name(&column.name);
        let table = (counts[name] > 1).then(|| TableReference::bare(format!("#{index}")));
        Logical::Column(column.clone()).alias_qualified(table, name)
    });
    Ok(LogicalPlan::Projection(Projection::try_new(shown.collect(), Arc::new(plan))?))
}

/// Whether a `*` has no `EXCEPT` or other clause.
fn is_plain(options: &WildcardAdditionalOptions) -> bool {
    *options == WildcardAdditionalOptions::default()
}

/// DataFusion refuses `SELECT a, a`, `SELECT *, a` and `SELECT a, b AS a`, so the later column has a hidden name.
fn hide_repeats(items: &mut [SelectItem], scope: &Scope) {
    let has_all = items.iter().any(|item| match item {
        SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) => is_plain(options),
        _ => false,
    });
    let mut earlier: HashMap<String, Vec<Option<String>>> = HashMap::new();
    for (index, item) in items.iter_mut().enumerate() {
        let (expr, path, is_column) = match &*item {
            SelectItem::UnnamedExpr(expr) => (expr, path_of(expr), true),
            SelectItem::ExprWithAlias { expr, alias } => (expr, std::slice::from_ref(alias), false),
            _ => continue,
        };
        let [tables @ .., ident] = path else { continue };
        let (name, table) = (Name::from(ident).value, tables.first().map(|table| Name::from(table).value));
        let tables = earlier.entry(name.clone()).or_default();
        let is_repeated = tables.iter().any(|other| other.is_none() || table.is_none() || *other == table);
        tables.push(table);
        if is_repeated || has_all && is_column && !scope.hides(ident) {
            *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias: hidden_name(&name, index + 2) };
        }
    }
}

/// DataFusion refuses `SELECT 0, 0` and `SELECT a, a::TEXT`, since both columns would have one name. The later one gets
/// a number. Another column can have that name too, so after a clash it is hidden.
fn name_repeats(items: &mut [SelectItem], scope: &Scope, has_clashed: bool) {
    let has_all = |item: &SelectItem| matches!(item, SelectItem::Wildcard(options) if is_plain(options));
    let (is_alone, has_wildcard, mut counts) = (items.len() == 1, items.iter().any(has_all), HashMap::new());
    // A plain column is the one that keeps its name.
    let is_column = |item: &SelectItem| matches!(item, SelectItem::UnnamedExpr(Expr::Identifier(_)));
    for (index, item) in items.iter_mut().enumerate().sorted_by_key(|(_, item)| !is_column(item)) {
        let SelectItem::UnnamedExpr(expr) = item else { continue };
        let name = match expr {
            _ if has_clause_on_alias(expr) => expr.to_string(),
            _ if is_alone => continue,
            Expr::Subquery(_) => "subquery".into(),
            _ => without_casts(expr).to_string(),
        };
        let is_in_wildcard = has_wildcard && matches!(without_casts(expr), Expr::Identifier(it) if !scope.hides(it));
        let count = counts.entry(name.clone()).or_insert(usize::from(is_in_wildcard));
        *count += 1;
        let alias = match *count {
            1 if has_clause_on_alias(expr) => Ident::with_quote('"', name),
            1 => continue,
            count if has_clashed => hidden_name(&format!("{name}_{count}"), index + 2),
            count => Ident::with_quote('"', format!("{name}_{count}")),
        };
        *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias };
    }
}

fn without_casts(expr: &Expr) -> &Expr {
    if let Expr::Cast { expr, .. } | Expr::Nested(expr) = expr { without_casts(expr) } else { expr }
}

/// DataFusion leaves `OVER` and `FILTER` out of the name of such a call.
fn has_clause_on_alias(expr: &Expr) -> bool {
    let Expr::Function(call) = expr else { return false };
    let is_alias = matches!(function_name(&call.name).as_deref(), Some("first" | "last" | "variance"));
    is_alias && (call.over.is_some() || call.filter.is_some())
}

fn name_of(factor: &TableFactor) -> Option<Ident> {
    match factor {
        TableFactor::Table { alias: Some(alias), .. }
        | TableFactor::Derived { alias: Some(alias), .. }
        | TableFactor::Unpivot { alias: Some(alias), .. }
        | TableFactor::UNNEST { alias: Some(alias), .. }
        | TableFactor::Function { alias: Some(alias), .. }
        | TableFactor::MatchRecognize { alias: Some(alias), .. } => Some(alias.name.clone()),
        TableFactor::Unpivot { table: windowed, .. } => name_of(windowed),
        TableFactor::Table { name, args: None, .. } => name.0.last()?.as_ident().cloned(),
        _ => None,
    }
}

fn is_named(name: &Option<Ident>, ident: &Ident) -> bool {
    name.as_ref().is_some_and(|name| Name::from(name).value == Name::from(ident).value)
}

fn exclude<'n>(options: &mut WildcardAdditionalOptions, names: impl IntoIterator<Item = &'n str>) {
    for name in names.into_iter().map(Ident::new) {
        match &mut options.opt_except {
            Some(except) => except.additional_elements.push(name),
            None => options.opt_except = Some(ExceptSelectItem { first_element: name, additional_elements: vec![] }),
        }
    }
}

impl Scope {
    /// Whether `column` is one that `*` leaves out.
    fn hides(&self, column: &Ident) -> bool {
        self.relations.iter().any(|(_, hidden)| hidden.contains(&Name::from(column).value.as_str()))
    }

    fn expand(&self, mut item: SelectItem) -> Result<Vec<SelectItem>> {
        let hidden = || self.relations.iter().flat_map(|(_, hidden)| hidden.iter().copied());
        match &mut item {
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), options) => {
                let ident = name.0.last().and_then(|part| part.as_ident());
                let named = self.relations.iter().filter(|(name, _)| ident.is_some_and(|ident| is_named(name, ident)));
                exclude(options, named.flat_map(|(_, hidden)| hidden.iter().copied()));
            }
            SelectItem::Wildcard(options) if hidden().all_unique() => {
                exclude(options, hidden().chain(self.correlations.iter().map(|(_, column)| column.as_str())));
            }
            // An exclusion must name one column, so `*` becomes `a.*, b.*`.
            SelectItem::Wildcard(options) => {
                let can_split = is_plain(options) && !self.merges_columns;
                let each = self.relations.iter().map(|(name, hidden)| {
                    let (name, mut options) = (name.clone().filter(|_| can_split)?.into(), options.clone());
                    exclude(&mut options, hidden.iter().copied());
                    Some(SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), options))
                });
                let message = "* cannot be used on this join of streams together with their hidden columns";
                let unsupported = || Code::Unsupported.error(message).with_hint("List the columns.");
                return each.collect::<Option<_>>().ok_or_else(|| unsupported().at(options.wildcard_token.0.span));
            }
            _ => {}
        }
        Ok(vec![item])
    }
}

impl VisitorMut for Wildcards<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<Error> {
        let tables = query.with.iter().flat_map(|with| &with.cte_tables);
        let names = tables.map(|table| Name::from(&table.alias.name).value).collect_vec();
        let known = if query.with.as_ref().is_some_and(|with| with.recursive) { names.len() } else { 0 };
        self.common_tables.push((names, known));
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut ast::Query) -> ControlFlow<Error> {
        self.common_tables.pop();
        // The first queries inside another are those of its `WITH`, in order.
        self.common_tables.last_mut().into_iter().for_each(|(_, known)| *known += 1);
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        let mut scope = Scope::default();
        select.from.iter().for_each(|from| self.survey(from, &mut scope));
        hide_repeats(&mut select.projection, &scope);
        name_repeats(&mut select.projection, &scope, self.has_clashed);
        if scope.is_natural && scope.relations.iter().any(|(_, hidden)| !hidden.is_empty()) {
            let error =
                Code::Unsupported.error("NATURAL JOIN of a stream cannot be used together with its hidden columns");
            return ControlFlow::Break(error.with_hint("Join with USING or ON.").at(select.select_token.0.span));
        }
        if let GroupByExpr::Expressions(keys, _) = &mut select.group_by {
            for key in keys {
                if let Expr::Identifier(ident) = key
                    && let Some((_, column)) = scope.correlations.iter().find(|(left, _)| is_named(left, ident))
                {
                    ident.value.clone_from(column);
                }
            }
        }
        let items = std::mem::take(&mut select.projection).into_iter().map(|item| scope.expand(item));
        select.projection = items.flatten_ok().try_collect().map_or_else(ControlFlow::Break, ControlFlow::Continue)?;
        ControlFlow::Continue(())
    }
}

/// If `error` is that an unquoted name finds no column, and just one column differs from it only in
/// letter case and spaces, as those of files do, spells it that way. Returns whether the query changed.
pub(super) fn adopt_spelling(query: &mut Query, error: &DataFusionError) -> bool {
    let DataFusionError::SchemaError(error, _) = error.find_root() else { return false };
    let SchemaError::FieldNotFound { field, valid_fields } = &**error else { return false };
    let in_reach = valid_fields.iter().filter(|column| field.relation.is_none() || column.relation == field.relation);
    let alike = in_reach.map(|column| column.name()).filter(|name| loosely(name) == loosely(&field.name));
    let Ok(spelling) = alike.unique().exactly_one() else { return false };
    let place = |Location { line, column }| Place { line, column };
    let (span, mut is_changed) = (field.spans().first().map(|span| place(span.start)..place(span.end)), false);
    let mut respell = |ident: &mut Ident| {
        let is_there = span.as_ref().is_none_or(|span| span.contains(&Place::from(ident.span)));
        if is_there && ident.quote_style.is_none() && loosely(&ident.value) == loosely(spelling) {
            (ident.value, ident.quote_style, is_changed) = (spelling.into(), Some('"'), true);
        }
    };
    for_each_expression(query, |expr| match expr {
        Expr::Identifier(ident) => respell(ident),
        Expr::CompoundIdentifier(parts) => parts.iter_mut().skip(1).for_each(&mut respell),
        _ => {}
    });
    is_changed
}

/// A name without the differences that [`adopt_spelling`] overlooks. MetaTrader writes its names as `<DATE>`.
pub(super) fn loosely(name: &str) -> String {
    name.trim_matches(['<', '>']).to_lowercase().replace([' ', '-'], "_")
}

/// What PostgreSQL calls a computed column. It is "missing" when DataFusion has given two of them one name.
pub(super) const UNNAMED: &str = "?column?";

/// The name that may need its second meaning for `query` to be planned: that of the column which `error` points at, or
/// [`UNNAMED`] if the error is of a kind that DataFusion gives for two columns of one name.
pub(super) fn missing_column(query: &Query, error: &Error) -> Option<String> {
    match error.code() {
        Code::Invalid | Code::DuplicateColumn | Code::AmbiguousColumn => Some(UNNAMED.into()),
        Code::UndefinedColumn => {
            let (place, mut found) = (error.place()?, None);
            for_each_expression(&mut query.clone(), |expr| found = column_at(expr, place).cloned().or(found.take()));
            found.map(|name| Name::from(&name).value)
        }
        _ => None,
    }
}
