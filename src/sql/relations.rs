//! The relations that DataFusion cannot plan: `TUMBLE`, `HOP`, `SESSION`, `ASOF JOIN`, `USING` and a join with a
//! function.
//!
//! Each is reshaped into one table factor, which the planner is asked about.

use std::ops::ControlFlow::{Break, Continue};

use sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, Join, JoinConstraint, JoinOperator,
    Spanned, TableAlias, TableFactor, TableFunctionArgs, TableWithJoins, Value, Visit, visit_expressions,
};

use super::compose::{derived, no_rows, query_of};
use super::name::{Name, only_part};
use crate::error::{Code, Error, Place, Result};

/// A table function that assigns rows to time windows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WindowFunction {
    Tumble,
    Hop,
    Session,
}

impl WindowFunction {
    fn named(name: &str) -> Option<Self> {
        [Self::Tumble, Self::Hop, Self::Session].into_iter().find(|function| function.name().eq_ignore_ascii_case(name))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Tumble => "TUMBLE",
            Self::Hop => "HOP",
            Self::Session => "SESSION",
        }
    }

    pub fn misused(self) -> Error {
        let rest = match self {
            Self::Tumble => "size [, offset]",
            Self::Hop => "slide, size [, offset]",
            Self::Session => "gap [, key…]",
        };
        let name = self.name();
        let usage = format!("Write {name}(stream, time_column, {rest})");
        let hint = format!("{usage}, with a name or a (SELECT …) first, and lengths such as INTERVAL '1' MINUTE.");
        Code::Syntax.error(format!("{name} has the wrong arguments")).with_hint(hint)
    }
}

/// A call of a time window, without the relation that it reads.
pub(crate) struct WindowCall {
    pub function: WindowFunction,
    pub time: Expr,
    /// The arguments after the time column.
    pub arguments: Vec<Expr>,
    pub place: Place,
}

impl WindowCall {
    /// Returns the call that `factor` stands for, if it is the `UNPIVOT` that [`reshape_window`] has made.
    pub fn of(factor: &TableFactor) -> Option<Self> {
        let TableFactor::Unpivot { value: Expr::Tuple(arguments), name, .. } = factor else { return None };
        let function = WindowFunction::named(name.value.strip_prefix('\0')?)?;
        let (time, rest) = arguments.split_first()?;
        Some(Self { function, time: time.clone(), arguments: rest.into(), place: name.span.into() })
    }
}

/// Makes the first argument of a window a relation, so that it is looked up like any other.
pub(super) fn reshape_window(factor: &mut TableFactor) -> Result<()> {
    let TableFactor::Table { name, args: Some(args), alias, .. } = factor else { return Ok(()) };
    let Some(ident) = only_part(name) else { return Ok(()) };
    let Some(function) = WindowFunction::named(&ident.value) else { return Ok(()) };
    let misused = || function.misused().at(ident.span);
    let mut arguments = plain(&args.args).filter(|arguments| arguments.len() >= 3).ok_or_else(misused)?;
    let table = Box::new(relation(arguments.remove(0)).ok_or_else(misused)?);
    let (value, name) = (Expr::Tuple(arguments), Ident::with_span(ident.span, format!("\0{}", function.name())));
    *factor =
        TableFactor::Unpivot { table, value, name, columns: Vec::new(), null_inclusion: None, alias: alias.take() };
    Ok(())
}

/// The relation that the argument of a function names.
pub(crate) fn relation(argument: Expr) -> Option<TableFactor> {
    let (name, args) = match argument {
        Expr::Identifier(name) => (vec![name].into(), None),
        Expr::CompoundIdentifier(parts) => (parts.into(), None),
        Expr::Value(ref file) if let Value::SingleQuotedString(name) = &file.value => {
            (vec![Ident::with_quote_and_span('\'', file.span, name)].into(), None)
        }
        Expr::Function(Function { name, args: FunctionArguments::List(list), .. }) => {
            (name, Some(TableFunctionArgs { args: list.args, settings: None }))
        }
        Expr::Subquery(subquery) => return Some(derived(*subquery, None)),
        _ => return None,
    };
    // Every field is named, so that one which a new sqlparser adds is noticed, and judged in `unsupported.rs`.
    Some(TableFactor::Table {
        name,
        alias: None,
        args,
        with_hints: Vec::new(),
        version: None,
        with_ordinality: false,
        partitions: Vec::new(),
        json_path: None,
        sample: None,
        index_hints: Vec::new(),
    })
}

/// The table functions that are planned as relations of their own, and cannot stand in an expression.
const RELATIONS: [&str; 6] = ["read_csv", "late_rows", "range", "tumble", "hop", "session"];

/// A function in `FROM` that could also stand in a select list, in any of the three forms that sqlparser has for it.
/// Its arguments may be columns of the relations before it.
pub(crate) struct TableCall {
    pub name: Ident,
    pub arguments: Vec<Expr>,
    pub alias: Option<TableAlias>,
    pub has_ordinality: bool,
}

impl TableCall {
    pub fn of(factor: &TableFactor) -> Option<Self> {
        let (name, arguments, alias, has_ordinality) = match factor {
            TableFactor::UNNEST { array_exprs, alias, with_ordinality, .. } => {
                (Ident::with_span(array_exprs.first()?.span(), "unnest"), array_exprs.clone(), alias, with_ordinality)
            }
            TableFactor::Function { name, args, alias, with_ordinality, .. } => {
                (only_part(name)?.clone(), plain(args)?, alias, with_ordinality)
            }
            TableFactor::Table { name, args: Some(call), alias, with_ordinality, .. } => {
                (only_part(name)?.clone(), plain(&call.args)?, alias, with_ordinality)
            }
            _ => return None,
        };
        let call = Self { name, arguments, alias: alias.clone(), has_ordinality: *has_ordinality };
        (!RELATIONS.contains(&&*call.function())).then_some(call)
    }

    pub fn function(&self) -> String {
        Name::from(&self.name).value
    }
}

/// Whether some expression in `node`, at any depth, passes `test`.
pub(crate) fn has_expression(node: &impl Visit, test: impl Fn(&Expr) -> bool) -> bool {
    visit_expressions(node, |expr| if test(expr) { Break(()) } else { Continue(()) }).is_break()
}

/// Returns the argument as an expression, or `None` if it has a name or is no expression.
pub(crate) fn plain_argument(argument: &FunctionArg) -> Option<Expr> {
    if let FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) = argument { Some(expr.clone()) } else { None }
}

/// Returns the arguments as expressions, if all of them are plain.
pub(super) fn plain(arguments: &[FunctionArg]) -> Option<Vec<Expr>> {
    arguments.iter().map(plain_argument).collect()
}

/// A join with a function, whose arguments may be columns of the relations before it.
pub(crate) struct Lateral {
    pub call: TableCall,
    /// Whether a row is kept for which the function returns nothing.
    pub is_outer: bool,
    /// The `ON` condition, unless that is just `true`.
    pub condition: Option<Expr>,
}

impl Lateral {
    pub fn of(join: &Join) -> Option<Self> {
        use JoinOperator as J;
        let (is_outer, on) = match &join.join_operator {
            J::CrossJoin(_) => (false, None),
            J::Join(JoinConstraint::On(on)) | J::Inner(JoinConstraint::On(on)) => (false, Some(on)),
            J::Left(JoinConstraint::On(on)) | J::LeftOuter(JoinConstraint::On(on)) => (true, Some(on)),
            _ => return None,
        };
        let call = TableCall::of(&join.relation)?;
        let condition = on.filter(|on| **on != Expr::value(Value::Boolean(true))).cloned();
        // A function with constant arguments is a relation like any other.
        let is_column = |expr: &Expr| matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_));
        let is_lateral =
            has_expression(&call.arguments, is_column) || call.function() == "unnest" && condition.is_none();
        is_lateral.then_some(Self { call, is_outer, condition })
    }
}

fn in_parentheses(relation: TableFactor, joins: Vec<Join>) -> TableFactor {
    if joins.is_empty() {
        return relation;
    }
    TableFactor::NestedJoin { table_with_joins: Box::new(TableWithJoins { relation, joins }), alias: None }
}

fn cross_join(relation: TableFactor) -> Join {
    Join { relation, global: false, join_operator: JoinOperator::CrossJoin(JoinConstraint::None) }
}

/// Turns `a, b, unnest(…)` into `a CROSS JOIN b CROSS JOIN unnest(…)`.
pub(super) fn join_listed_unnests(from: &mut Vec<TableWithJoins>) {
    let is_lateral = |item: &TableWithJoins| Lateral::of(&cross_join(item.relation.clone())).is_some();
    let Some(last @ 1..) = from.iter().rposition(is_lateral) else { return };
    for TableWithJoins { relation, joins } in Vec::from_iter(from.drain(1..=last)) {
        from[0].joins.extend([cross_join(relation)].into_iter().chain(joins));
    }
}

/// Puts each `ASOF JOIN`, each `USING` and each join with a function in parentheses, with all that is before it as its
/// left side.
pub(super) fn nest_joins(from: &mut TableWithJoins) {
    let is_own = |join: &Join| {
        matches!(join.join_operator, JoinOperator::AsOf { .. }) || Lateral::of(join).is_some() || merges_columns(join)
    };
    while let Some(index) = from.joins.iter().position(is_own) {
        nest_join(from, index);
    }
}

/// Puts the join at `index` in parentheses, with all that is before it as its left side.
pub(super) fn nest_join(from: &mut TableWithJoins, index: usize) {
    let first = std::mem::replace(&mut from.relation, derived(query_of(no_rows()), None));
    let left = in_parentheses(first, from.joins.drain(..index).collect());
    from.relation = in_parentheses(left, vec![from.joins.remove(0)]);
}

/// Returns the `ON`, `USING` or `NATURAL` of an inner or outer join.
pub(crate) fn join_constraint(join: &Join) -> Option<&JoinConstraint> {
    use JoinOperator as J;
    match &join.join_operator {
        J::Join(constraint) | J::Inner(constraint) | J::FullOuter(constraint) => Some(constraint),
        J::Left(constraint) | J::LeftOuter(constraint) => Some(constraint),
        J::Right(constraint) | J::RightOuter(constraint) => Some(constraint),
        _ => None,
    }
}

/// Whether a join has `USING`, or is `NATURAL`.
pub(crate) fn merges_columns(join: &Join) -> bool {
    matches!(join_constraint(join), Some(JoinConstraint::Using(_) | JoinConstraint::Natural))
}
