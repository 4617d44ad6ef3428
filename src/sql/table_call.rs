//! A function that stands in `FROM`, in any of the three forms that sqlparser has for it.

use std::ops::ControlFlow::{Break, Continue};

use sqlparser::ast::{Expr, FunctionArg, FunctionArgExpr, Ident, Spanned, TableAlias, TableFactor};
use sqlparser::ast::{Visit, visit_expressions};

use super::name::{Name, only_part};

/// The table functions that are planned as relations of their own, and cannot stand in an expression.
const RELATIONS: [&str; 6] = ["read_csv", "late_rows", "range", "tumble", "hop", "session"];

/// A call that could also stand in a select list. Its arguments may be columns of the relations before it.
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

    pub(super) fn reads_columns(&self) -> bool {
        has_expression(&self.arguments, |expr| matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_)))
    }
}

/// Whether some expression in `node`, at any depth, passes `test`.
pub(super) fn has_expression(node: &impl Visit, test: impl Fn(&Expr) -> bool) -> bool {
    visit_expressions(node, |expr| if test(expr) { Break(()) } else { Continue(()) }).is_break()
}

/// Returns the arguments as expressions, or `None` if one has a name or is no expression.
pub(super) fn plain(arguments: &[FunctionArg]) -> Option<Vec<Expr>> {
    let expr = |argument: &_| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr.clone()),
        _ => None,
    };
    arguments.iter().map(expr).collect()
}
