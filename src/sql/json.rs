//! Makes `->` and its like bind as tightly as in PostgreSQL, and casts to JSON check their text.
//!
//! sqlparser reads `a ->> 'b' = 'c'` as `a ->> ('b' = 'c')`. So each arrow goes through it as `/ marker /`.

use sqlparser::ast::{
    BinaryOperator, DataType, Expr, Function, FunctionArg, FunctionArgumentList, FunctionArguments, Ident, TypedString,
};
use sqlparser::tokenizer::Token;

const ARROWS: [(Token, BinaryOperator); 4] = [
    (Token::Arrow, BinaryOperator::Arrow),
    (Token::LongArrow, BinaryOperator::LongArrow),
    (Token::HashArrow, BinaryOperator::HashArrow),
    (Token::HashLongArrow, BinaryOperator::HashLongArrow),
];

/// The tokens to put in place of an arrow.
pub(super) fn stand_in(token: &Token) -> Option<Vec<Token>> {
    let is_arrow = matches!(token, Token::Arrow | Token::LongArrow | Token::HashArrow | Token::HashLongArrow);
    is_arrow.then(|| vec![Token::Div, Token::make_word(&format!("\0{token}"), Some('"')), Token::Div])
}

/// For a node whose operands have been mended.
pub(super) fn mend(expr: &mut Expr) {
    *expr = match expr {
        Expr::BinaryOp { left: marked, op: BinaryOperator::Divide, right }
            if let Expr::BinaryOp { left, right: marker, .. } = &**marked
                && let Expr::Identifier(Ident { value, .. }) = &**marker
                && let Some(arrow) = value.strip_prefix('\0')
                && let Some((_, op)) = ARROWS.into_iter().find(|(token, _)| token.to_string() == arrow) =>
        {
            Expr::BinaryOp { left: left.clone(), op, right: right.clone() }
        }
        Expr::Cast { expr, data_type: to @ (DataType::JSON | DataType::JSONB), .. } => {
            call(&to.to_string(), Expr::clone(expr))
        }
        Expr::TypedString(TypedString { data_type: to @ (DataType::JSON | DataType::JSONB), value, .. }) => {
            call(&to.to_string(), Expr::Value(value.clone()))
        }
        _ => return,
    };
}

pub(crate) fn call(function: &str, value: Expr) -> Expr {
    let args = vec![FunctionArg::Unnamed(value.into())];
    Expr::Function(Function {
        name: Ident::new(function).into(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList { duplicate_treatment: None, args, clauses: Vec::new() }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}
