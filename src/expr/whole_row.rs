//! Finds the relations of a `FROM` whose names can stand for their whole rows, as in `row_to_json(t)`.

use sqlparser::ast::{BinaryOperator, Expr, JoinConstraint, JoinOperator, TableFactor, TableWithJoins};

use crate::sql::{Name, function_name};

const RETURN_RECORDS: [&str; 5] = ["read_csv", "json_each", "json_each_text", "jsonb_each", "jsonb_each_text"];

/// How to tell that an outer join found no match for a relation. Its whole row is then NULL, which differs from a row
/// of NULLs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Unmatched {
    Never,
    /// There was no match if all columns are NULL. The join compares one of them, so a row that matched has a value.
    IfAllNull,
    Unknown,
}

/// A relation in a `FROM`, by the name that expressions can use for its whole row.
pub(super) struct Relation {
    pub name: String,
    pub unmatched: Unmatched,
    /// The name of the table or stream, if it is no subquery or function.
    pub table: Option<String>,
}

pub(super) fn relations(from: &TableWithJoins) -> Vec<Relation> {
    let mut found = Vec::from_iter(relation(&from.relation));
    for join in &from.joins {
        use JoinConstraint::{On, Using};
        use JoinOperator::*;
        if matches!(join.join_operator, Right(_) | RightOuter(_) | FullOuter(_)) {
            found.iter_mut().for_each(|earlier| earlier.unmatched = Unmatched::Unknown);
        }
        let Some(mut joined) = relation(&join.relation) else { continue };
        joined.unmatched = match &join.join_operator {
            Join(_) | Inner(_) | CrossJoin(_) | Right(_) | RightOuter(_) => Unmatched::Never,
            Left(Using(_)) | LeftOuter(Using(_)) => Unmatched::IfAllNull,
            Left(On(on)) | LeftOuter(On(on)) if compares_column(on, &joined.name) => Unmatched::IfAllNull,
            _ => Unmatched::Unknown,
        };
        found.push(joined);
    }
    found
}

fn relation(factor: &TableFactor) -> Option<Relation> {
    let (alias, table) = match factor {
        // The name of a function that returns one column stands for that column.
        TableFactor::Table { name, args: Some(_), .. } | TableFactor::Function { name, .. }
            if !function_name(name).is_some_and(|name| RETURN_RECORDS.contains(&&*name)) =>
        {
            return None;
        }
        TableFactor::Table { alias, name, .. } => (alias, name.0.last()?.as_ident().map(|it| Name::from(it).value)),
        TableFactor::Derived { alias, .. }
        | TableFactor::Function { alias, .. }
        | TableFactor::MatchRecognize { alias, .. } => (alias, None),
        _ => return None,
    };
    let name = alias.as_ref().map(|alias| Name::from(&alias.name).value).or(table.clone())?;
    Some(Relation { name, unmatched: Unmatched::Never, table })
}

fn compares_column(condition: &Expr, relation: &str) -> bool {
    let is_column =
        |operand: &Expr| matches!(operand, Expr::CompoundIdentifier(path) if Name::from(&path[0]).value == relation);
    match condition {
        Expr::Nested(inner) => compares_column(inner, relation),
        Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
            compares_column(left, relation) || compares_column(right, relation)
        }
        Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => is_column(left) || is_column(right),
        _ => false,
    }
}
