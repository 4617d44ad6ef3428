//! Makes the syntax tree of a function's call.

use sqlparser::ast::{Expr, Function, FunctionArg, FunctionArgumentList, FunctionArguments, Ident};

pub(crate) fn call(function: &str, value: Expr) -> Expr {
    call_with(Ident::new(function), vec![value])
}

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
