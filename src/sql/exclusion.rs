//! `EXCLUDE` in the frame of a window, which neither sqlparser nor DataFusion has.
//!
//! An aggregate over `ROWS … EXCLUDE CURRENT ROW` is made from those over the rows before and after the current one.

use sqlparser::ast::{
    BinaryOperator, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, Spanned, WindowFrame,
    WindowFrameBound, WindowFrameUnits, WindowType,
};
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::compose::{call_with, number};
use super::name::function_name;
use super::tokens::{is_any_word, is_word};
use crate::error::{Code, Error, Result};

/// The window name that marks `EXCLUDE CURRENT ROW`. No statement can hold a NUL, so no user's window has this name.
const MARK: &str = "\0exclude";

fn unsupported() -> Error {
    let hint = "EXCLUDE CURRENT ROW works for sum, count, avg, min and max, in OVER (… ROWS …) around the current row.";
    Code::Unsupported.error("this EXCLUDE in a frame is not supported").with_hint(hint)
}

/// Replaces each `EXCLUDE CURRENT ROW` by a mark at the start of its window.
pub(super) fn mark(tokens: &mut Vec<TokenWithSpan>) -> Result<()> {
    let is_clause = |last: &TokenWithSpan, next: &TokenWithSpan| {
        is_word(next, "EXCLUDE") && is_any_word(last, &["PRECEDING", "FOLLOWING", "ROW"])
    };
    if !tokens.windows(2).any(|pair| is_clause(&pair[0], &pair[1])) {
        return Ok(());
    }
    let (mut rest, mut openings) = (std::mem::take(tokens).into_iter(), Vec::new());
    while let Some(token) = rest.next() {
        match token.token {
            Token::LParen => openings.push(tokens.len()),
            Token::RParen => _ = openings.pop(),
            _ => {}
        }
        let Some(&opening) = openings.last().filter(|_| tokens.last().is_some_and(|last| is_clause(last, &token)))
        else {
            tokens.push(token);
            continue;
        };
        let follows_over = tokens[..opening].last().is_some_and(|before| is_word(before, "OVER"));
        match (rest.next(), rest.next()) {
            (Some(no), Some(others)) if is_word(&no, "NO") && is_word(&others, "OTHERS") => {}
            (Some(current), Some(row)) if is_word(&current, "CURRENT") && is_word(&row, "ROW") && follows_over => {
                tokens.insert(opening + 1, TokenWithSpan::new(Token::make_word(MARK, Some('"')), token.span));
            }
            _ => return Err(unsupported().at(token.span)),
        }
    }
    Ok(())
}

/// Rewrites `expr`, if it is a call whose window has the mark.
pub(super) fn rewrite(expr: &mut Expr) -> Result<()> {
    let Expr::Function(call) = expr else { return Ok(()) };
    let Some(WindowType::WindowSpec(window)) = &mut call.over else { return Ok(()) };
    if window.window_name.take_if(|name| name.value == MARK).is_some() {
        let frames = window.window_frame.as_ref().and_then(frames_around);
        *expr = frames.and_then(|frames| combined(call, &frames)).ok_or_else(|| unsupported().at(call.name.span()))?;
    }
    Ok(())
}

fn frames_around(frame: &WindowFrame) -> Option<Vec<WindowFrame>> {
    use WindowFrameBound::{CurrentRow, Following, Preceding};
    let (one, units) = (|| Some(Box::new(number("1"))), WindowFrameUnits::Rows);
    let part = |start_bound, end| Some(WindowFrame { units, start_bound, end_bound: Some(end) });
    let before = match &frame.start_bound {
        CurrentRow => None,
        start @ Preceding(_) => part(start.clone(), Preceding(one())),
        Following(_) => return None,
    };
    let after = match &frame.end_bound {
        None | Some(CurrentRow) => None,
        Some(end @ Following(_)) => part(Following(one()), end.clone()),
        Some(Preceding(_)) => return None,
    };
    (frame.units == units).then(|| before.into_iter().chain(after).collect())
}

fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::Nested(Box::new(Expr::BinaryOp { left: Box::new(left), op, right: Box::new(right) }))
}

fn combined(call: &Function, frames: &[WindowFrame]) -> Option<Expr> {
    let function = |name: &str, arguments| call_with(Ident::with_span(call.name.span(), name), arguments);
    let parts = |name: &str, call: &Function| {
        let part = |frame: &WindowFrame| {
            let mut part = Function { name: Ident::with_span(call.name.span(), name).into(), ..call.clone() };
            if let Some(WindowType::WindowSpec(window)) = &mut part.over {
                window.window_frame = Some(frame.clone());
            }
            Expr::Function(part)
        };
        frames.iter().map(part).collect::<Vec<_>>()
    };
    let total = |parts: Vec<Expr>| {
        let both = parts.iter().cloned().reduce(|a, b| binary(a, BinaryOperator::Plus, b))?;
        Some(function("coalesce", [both].into_iter().chain(parts).collect()))
    };
    let FunctionArguments::List(list) = &call.args else { return None };
    match function_name(&call.name)?.as_str() {
        _ if frames.is_empty() || list.duplicate_treatment.is_some() => None,
        name @ ("sum" | "count") => total(parts(name, call)),
        "min" => Some(function("least", parts("min", call))),
        "max" => Some(function("greatest", parts("max", call))),
        "avg" if let [FunctionArg::Unnamed(FunctionArgExpr::Expr(value))] = &list.args[..] => {
            // Multiplying by 1.0 gives the sum the type in which an average is computed.
            let widened = function("sum", vec![binary(value.clone(), BinaryOperator::Multiply, number("1.0"))]);
            let Expr::Function(Function { args, .. }) = widened else { return None };
            let sum = total(parts("sum", &Function { args, ..call.clone() }))?;
            Some(binary(sum, BinaryOperator::Divide, total(parts("count", call))?))
        }
        _ => None,
    }
}
