//! `LIKE … ESCAPE`. DataFusion knows only the backslash.

use sqlparser::ast::{Expr, FunctionArg, FunctionArguments, Value};

use super::call;

pub(crate) const LIKE_ESCAPE: &str = "like_escape";

/// As PostgreSQL does, has a function put the pattern in the usual form.
pub(super) fn mend(expr: &mut Expr) {
    let (Expr::Like { pattern, escape_char, .. } | Expr::ILike { pattern, escape_char, .. }) = expr else { return };
    let Some(escape) = escape_char.take() else { return };
    **pattern = call(LIKE_ESCAPE, std::mem::replace(pattern, Expr::value(Value::Null)));
    if let Expr::Function(function) = &mut **pattern
        && let FunctionArguments::List(list) = &mut function.args
    {
        list.args.push(FunctionArg::Unnamed(Expr::value(escape).into()));
    }
}
