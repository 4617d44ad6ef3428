//! Constructors for the syntax that rewrites put into a statement.
//!
//! They name every field, so a clause that a new sqlparser adds does not compile here. It must then be honoured, or be
//! refused in `unsupported.rs`.

use sqlparser::ast::helpers::attached_token::AttachedToken;
use sqlparser::ast::{
    BinaryOperator, Expr, Function, FunctionArg, FunctionArgumentList, FunctionArguments, GroupByExpr, Ident, Query,
    Select, SelectFlavor, SelectItem, SetExpr, TableAlias, TableAliasColumnDef, TableFactor, TableWithJoins, Value,
    Values, WildcardAdditionalOptions,
};

/// A query with no clause but its body.
pub(crate) fn query_of(body: SetExpr) -> Query {
    Query {
        with: None,
        body: Box::new(body),
        order_by: None,
        limit_clause: None,
        fetch: None,
        locks: Vec::new(),
        for_clause: None,
        settings: None,
        format_clause: None,
        pipe_operators: Vec::new(),
    }
}

/// Returns an empty body, to leave in the place of one that has been moved out.
pub(crate) fn no_rows() -> SetExpr {
    SetExpr::Values(Values { explicit_row: false, value_keyword: false, rows: Vec::new() })
}

pub(crate) fn alias_of(name: &str, columns: impl IntoIterator<Item = Ident>) -> TableAlias {
    let columns = columns.into_iter().map(|name| TableAliasColumnDef { name, data_type: None }).collect();
    TableAlias { explicit: true, name: Ident::with_quote('"', name), columns, at: None }
}

pub(crate) fn derived(query: Query, alias: Option<TableAlias>) -> TableFactor {
    TableFactor::Derived { lateral: false, subquery: Box::new(query), alias, sample: None }
}

/// `SELECT * FROM relation`.
pub(crate) fn select_all(relation: TableFactor) -> SetExpr {
    select(SelectItem::Wildcard(WildcardAdditionalOptions::default()), relation)
}

/// `SELECT item FROM relation`.
pub(super) fn select(item: SelectItem, relation: TableFactor) -> SetExpr {
    SetExpr::Select(Box::new(select_from(vec![item], vec![TableWithJoins { relation, joins: Vec::new() }])))
}

/// `SELECT projection FROM from`, with no other clause.
pub(super) fn select_from(projection: Vec<SelectItem>, from: Vec<TableWithJoins>) -> Select {
    Select {
        select_token: AttachedToken::empty(),
        optimizer_hints: Vec::new(),
        distinct: None,
        select_modifiers: None,
        top: None,
        top_before_distinct: false,
        projection,
        exclude: None,
        into: None,
        from,
        lateral_views: Vec::new(),
        prewhere: None,
        selection: None,
        connect_by: Vec::new(),
        group_by: GroupByExpr::Expressions(Vec::new(), Vec::new()),
        cluster_by: Vec::new(),
        distribute_by: Vec::new(),
        sort_by: Vec::new(),
        having: None,
        named_window: Vec::new(),
        qualify: None,
        window_before_qualify: false,
        value_table_mode: None,
        flavor: SelectFlavor::Standard,
    }
}

/// `function(value)`.
pub(crate) fn call(function: &str, value: Expr) -> Expr {
    call_with(Ident::new(function), vec![value])
}

/// `function(values…)`.
pub(crate) fn call_with(function: Ident, values: Vec<Expr>) -> Expr {
    let args = values.into_iter().map(|value| FunctionArg::Unnamed(value.into())).collect();
    Expr::Function(Function {
        name: function.into(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList { duplicate_treatment: None, args, clauses: Vec::new() }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

pub(crate) fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp { left: Box::new(left), op, right: Box::new(right) }
}

pub(crate) fn number(value: impl ToString) -> Expr {
    Expr::value(Value::Number(value.to_string(), false))
}
