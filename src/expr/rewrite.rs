//! Rewrites one node of a syntax tree into the [`Unbound`] node that stands for it.

use sqlparser::ast::{
    self, AccessExpr, BinaryOperator, CastKind, CeilFloorKind, DateTimeField, Expr, Function, FunctionArg,
    FunctionArgExpr, FunctionArgumentList, FunctionArguments, Spanned, Subscript, TrimWhereField, UnaryOperator, Value,
};
use sqlparser::tokenizer::Span;

use super::aggregate::normalize_call;
use super::functions::FUNCTIONS;
use super::registry::{Registry, is_callable};
use super::syntax::{self, CARRIER, Unbound, is_special_form, text};
use crate::error::{Code, Result};
use crate::sql::compose::number;
use crate::sql::{Name, is_named, print_type};

/// The form of `ceil` and `floor` that has neither a `TO` nor a scale.
const TO_INTEGER: CeilFloorKind = CeilFloorKind::DateTimeField(DateTimeField::NoDateTime);
/// The functions that only a pattern has. Its binder replaces them, so one that is still there stands outside a pattern.
const OF_A_PATTERN: [&str; 5] = ["classifier", "match_number", "match_decided_at", "prev", "next"];

/// Returns the position for an error in `expr`. Asking sqlparser for the span of each node would take quadratic time.
pub(super) fn start_of(expr: &Expr) -> Span {
    match expr {
        Expr::BinaryOp { left, .. } => start_of(left),
        Expr::UnaryOp { expr, .. } | Expr::Nested(expr) | Expr::Cast { expr, .. } => start_of(expr),
        Expr::Function(call) => call.name.span(),
        Expr::Case { case_token, .. } => case_token.0.span,
        other => other.span(),
    }
}

/// Rewrites `expr`, whose operands have already been rewritten.
pub(super) fn rewrite(expr: Expr, functions: &dyn Registry) -> Result<Expr> {
    let (span, ignores_case) = (start_of(&expr), matches!(expr, Expr::ILike { .. }));
    let unbound = |name: &str, operands: Vec<Expr>| Ok(Unbound::write(name, span, operands));
    let unsupported = |what: &str| Err(Code::Unsupported.error(format!("{what} is not supported")).at(span));
    match expr {
        Expr::Value(literal) => match literal.value {
            Value::Number(digits, _) if digits.parse::<i64>().is_err() => unbound(syntax::NUMBER, vec![text(digits)]),
            Value::Placeholder(name) => unbound(syntax::PARAMETER, vec![text(name)]),
            Value::UnicodeStringLiteral(value) => Ok(text(value)),
            Value::NationalStringLiteral(value) => unbound(syntax::CAST, vec![text(value), text("bpchar")]),
            Value::HexStringLiteral(_) | Value::SingleQuotedByteStringLiteral(_) => {
                unsupported("a bit string").map_err(|error| error.with_hint("Write bytes as '\\x1f'::BYTEA."))
            }
            _ => Ok(Expr::Value(literal)),
        },
        Expr::TypedString(typed) => {
            // Unlike a cast to `CHAR`, such a literal is not cut to one character.
            let is_any_length = matches!(typed.data_type, ast::DataType::Char(None) | ast::DataType::Character(None));
            let to = if is_any_length { text("bpchar") } else { text(print_type(typed.data_type)) };
            unbound(syntax::CAST, vec![rewrite(Expr::Value(typed.value), functions)?, to])
        }
        Expr::Cast { kind, expr, data_type, array: false, format: None } => {
            let may_fail = matches!(kind, CastKind::Cast | CastKind::DoubleColon);
            unbound(if may_fail { syntax::CAST } else { syntax::TRY_CAST }, vec![*expr, text(print_type(data_type))])
        }
        Expr::UnaryOp { op: UnaryOperator::Not, expr } => unbound(syntax::NOT, vec![*expr]),
        Expr::UnaryOp { op, expr } => unbound(&op.to_string(), vec![*expr]),
        Expr::BinaryOp { op: BinaryOperator::And | BinaryOperator::Or, .. } => Ok(expr),
        Expr::BinaryOp { left, op: BinaryOperator::Spaceship, right } => Ok(Expr::IsNotDistinctFrom(left, right)),
        Expr::BinaryOp { left, op: BinaryOperator::Overlaps, right } => match (members(*left), members(*right)) {
            (Some(first), Some(second)) => unbound("overlaps", [first, second].concat()),
            _ => unsupported("OVERLAPS on anything but two pairs"),
        },
        Expr::BinaryOp { left, op: BinaryOperator::Xor, right } => unbound("#", vec![*left, *right]),
        Expr::BinaryOp { left, op, right } => unbound(&op.to_string(), vec![*left, *right]),
        Expr::AnyOp { left, compare_op, right, .. } if !matches!(*right, Expr::Subquery(_)) => {
            unbound(syntax::ANY, vec![*left, *right, text(compare_op)])
        }
        Expr::AllOp { left, compare_op, right } if !matches!(*right, Expr::Subquery(_)) => {
            unbound(syntax::ALL, vec![*left, *right, text(compare_op)])
        }
        Expr::Like { negated, any, expr, pattern, escape_char }
        | Expr::ILike { negated, any, expr, pattern, escape_char }
            if !any || escape_char.is_none() =>
        {
            let symbol = format!("{}~~{}", if negated { "!" } else { "" }, if ignores_case { "*" } else { "" });
            match escape_char.map(Expr::Value) {
                Some(escape) => unbound(&symbol, vec![*expr, unbound("like_escape", vec![*pattern, escape])?]),
                None if any => unbound(syntax::ANY, vec![*expr, *pattern, text(symbol)]),
                None => unbound(&symbol, vec![*expr, *pattern]),
            }
        }
        Expr::SimilarTo { negated, expr, pattern, escape_char } => {
            let operands = [*pattern].into_iter().chain(escape_char.map(Expr::Value)).collect();
            unbound(if negated { "!~" } else { "~" }, vec![*expr, unbound("similar_to_escape", operands)?])
        }
        Expr::AtTimeZone { timestamp, time_zone } => unbound("timezone", vec![*time_zone, *timestamp]),
        Expr::Extract { field, expr, .. } => {
            unbound("extract", vec![text(field.to_string().trim_matches('\'').to_lowercase()), *expr])
        }
        Expr::Ceil { expr, field: TO_INTEGER } => unbound("ceil", vec![*expr]),
        Expr::Floor { expr, field: TO_INTEGER } => unbound("floor", vec![*expr]),
        Expr::Position { expr, r#in } => unbound("position", vec![*r#in, *expr]),
        Expr::Substring { expr, substring_from, substring_for, shorthand, .. } => {
            let from = substring_from.map_or_else(|| number(1), |from| *from);
            let operands = [*expr, from].into_iter().chain(substring_for.map(|length| *length));
            unbound(if shorthand { "substr" } else { "substring" }, operands.collect())
        }
        Expr::Trim { expr, trim_where, trim_what, trim_characters } => {
            let name = match trim_where {
                Some(TrimWhereField::Leading) => "ltrim",
                Some(TrimWhereField::Trailing) => "rtrim",
                Some(TrimWhereField::Both) | None => "btrim",
            };
            let characters = trim_what.map(|what| *what).into_iter().chain(trim_characters.unwrap_or_default());
            unbound(name, [*expr].into_iter().chain(characters).collect())
        }
        Expr::Overlay { expr, overlay_what, overlay_from, overlay_for } => {
            let operands = [expr, overlay_what, overlay_from].into_iter().chain(overlay_for);
            unbound("overlay", operands.map(|operand| *operand).collect())
        }
        Expr::Array(array) => unbound(if array.named { syntax::ARRAY } else { syntax::LIST }, array.elem),
        Expr::Tuple(members) => unbound(syntax::ROW, members),
        Expr::CompoundFieldAccess { root, access_chain } => accesses(*root, access_chain, span),
        Expr::Function(call) => function(call, functions),
        other => Ok(other),
    }
}

/// Rewrites a call. An aggregate, or a function that the table does not have, is left to DataFusion.
fn function(mut call: Function, functions: &dyn Registry) -> Result<Expr> {
    let [ast::ObjectNamePart::Identifier(ident)] = &call.name.0[..] else { return Ok(Expr::Function(call)) };
    let Name { value: name, place } = Name::from(ident);
    let (span, (is_scalar, is_aggregate)) = (ident.span, functions.find(&name));
    if OF_A_PATTERN.contains(&name.as_str()) && !is_scalar && !is_aggregate {
        let name = name.to_uppercase();
        let message = format!("{name} can be used only in the MEASURES or DEFINE of MATCH_RECOGNIZE");
        let hint = format!("Make {name}(…) a measure, and use that measure's name here.");
        return Err(Code::UndefinedFunction.error(message).with_hint(hint).at(place));
    }
    let is_built_in = is_special_form(&name) || !FUNCTIONS.get(&name).is_empty();
    let is_ours = !is_aggregate && if is_scalar { !is_callable(&name) } else { is_built_in };
    let has_clauses = has_aggregate_clauses(&call);
    let arguments = match call.args {
        FunctionArguments::List(list) if is_ours && !has_clauses => list.args,
        FunctionArguments::None if is_ours && !has_clauses => Vec::new(),
        // DataFusion would ignore such clauses on a scalar function of its own.
        _ if is_ours || is_scalar && has_clauses => {
            let message =
                format!("{name} is not an aggregate, so it takes no DISTINCT, ORDER BY, FILTER, WITHIN GROUP or OVER");
            return Err(Code::WrongObjectType.error(message).at(place));
        }
        _ => return normalize_call(&name, &mut call).map(|()| Expr::Function(call)).map_err(|error| error.at(place)),
    };
    let name = if name == "row" { syntax::ROW } else { &name };
    Ok(Unbound::write(name, span, positional(name, arguments).map_err(|error| error.at(place))?))
}

fn has_aggregate_clauses(call: &Function) -> bool {
    let in_list = |list: &FunctionArgumentList| list.duplicate_treatment.is_some() || !list.clauses.is_empty();
    let after_list = call.over.is_some() || call.filter.is_some() || call.null_treatment.is_some();
    after_list || !call.within_group.is_empty() || matches!(&call.args, FunctionArguments::List(list) if in_list(list))
}

/// Puts the arguments of a call in order. Only `make_interval` has named parameters, and those that are left out are
/// zero.
fn positional(function: &str, arguments: Vec<FunctionArg>) -> Result<Vec<Expr>> {
    let names: &[&str] =
        if function == "make_interval" { &["years", "months", "weeks", "days", "hours", "mins", "secs"] } else { &[] };
    let mut values = vec![None; names.len().max(arguments.len())];
    for (position, argument) in arguments.into_iter().enumerate() {
        let (index, value) = match argument {
            FunctionArg::Unnamed(value) => (Some(position), value),
            FunctionArg::Named { name, arg, .. } | FunctionArg::ExprNamed { name: Expr::Identifier(name), arg, .. } => {
                (names.iter().position(|known| *known == Name::from(&name).value), arg)
            }
            FunctionArg::ExprNamed { arg, .. } => (None, arg),
        };
        match (index.filter(|&index| values[index].is_none()), value) {
            (Some(index), FunctionArgExpr::Expr(value)) => values[index] = Some(value),
            (Some(_), star) => return Err(Code::Syntax.error(format!("{function} does not take {star}"))),
            (None, _) => {
                let message = format!("{function} has no such parameter, or it is given twice");
                return Err(Code::UndefinedFunction.error(message));
            }
        }
    }
    Ok(values.into_iter().map(|value| value.unwrap_or_else(|| number(0))).collect())
}

/// The members of a row that has been rewritten.
fn members(row: Expr) -> Option<Vec<Expr>> {
    let Expr::Function(Function { name, args: FunctionArguments::List(list), .. }) = row else { return None };
    let mut operands = positional("", list.args).ok().filter(|_| is_named(&name, CARRIER))?;
    (operands.first() == Some(&text(syntax::ROW))).then(|| operands.split_off(2))
}

/// Rewrites a chain such as `t.a[1].b`. The names before the first subscript are left to DataFusion, which knows which
/// of them is a table.
fn accesses(root: Expr, chain: Vec<AccessExpr>, span: Span) -> Result<Expr> {
    let is_position = |access: &AccessExpr| match access {
        AccessExpr::Subscript(Subscript::Index { index: Expr::Value(key) }) => key.clone().into_string().is_none(),
        other => matches!(other, AccessExpr::Subscript(_)),
    };
    chain.chunk_by(|a, b| is_position(a) && is_position(b)).try_fold(root, |value, run| match (value, run) {
        (Expr::Identifier(first), [AccessExpr::Dot(Expr::Identifier(next))]) => {
            Ok(Expr::CompoundIdentifier(vec![first, next.clone()]))
        }
        (Expr::CompoundIdentifier(path), [AccessExpr::Dot(Expr::Identifier(next))]) => {
            Ok(Expr::CompoundIdentifier([path, vec![next.clone()]].concat()))
        }
        (value, run) => subscripts(value, run, span),
    })
}

/// Rewrites consecutive subscripts, which index the dimensions of one array. If any is a slice, `[n]` means `[1:n]`.
fn subscripts(value: Expr, run: &[AccessExpr], span: Span) -> Result<Expr> {
    let is_slice = run.iter().any(|access| matches!(access, AccessExpr::Subscript(Subscript::Slice { .. })));
    let mut operands = vec![value];
    for access in run.iter().cloned() {
        match access {
            AccessExpr::Dot(Expr::Identifier(member)) => operands.push(text(Name::from(&member).value)),
            AccessExpr::Dot(index) | AccessExpr::Subscript(Subscript::Index { index }) => {
                operands.extend(is_slice.then(|| number(1)).into_iter().chain([index]));
            }
            AccessExpr::Subscript(Subscript::Slice { stride: Some(_), .. }) if run.len() > 1 => {
                return Err(Code::Unsupported.error("a slice with a step can have only one dimension").at(span));
            }
            AccessExpr::Subscript(Subscript::Slice { lower_bound, upper_bound, stride }) => {
                operands.push(lower_bound.unwrap_or_else(|| number(i32::MIN)));
                operands.push(upper_bound.unwrap_or_else(|| number(i32::MAX)));
                operands.extend(stride);
            }
        }
    }
    Ok(Unbound::write(if is_slice { syntax::SLICE } else { syntax::SUBSCRIPT }, span, operands))
}

/// Rewrites a negative number or an interval literal. These must be seen whole, before their parts are rewritten.
pub(super) fn rewrite_literal(expr: &mut Expr) -> Result<()> {
    if let Expr::UnaryOp { op: UnaryOperator::Minus, expr: operand } = expr
        && let Expr::Value(ast::ValueWithSpan { value: Value::Number(digits, _), span }) = &**operand
    {
        let negated = digits.strip_prefix('-').map_or_else(|| format!("-{digits}"), Into::into);
        *expr = Expr::Value(Value::Number(negated, false).with_span(*span));
    }
    let Expr::Interval(interval) = &*expr else { return Ok(()) };
    let (span, mut value) = (expr.span(), Expr::clone(&interval.value));
    rewrite_literal(&mut value)?;
    let value = match value {
        Expr::Value(ast::ValueWithSpan { value: Value::Number(digits, _), .. }) => digits,
        Expr::Value(quoted) if let Some(text) = quoted.clone().into_string() => text,
        _ => {
            let error = Code::Syntax.error("INTERVAL must be followed by a quoted text or a number");
            return Err(error.with_hint("To compute one, multiply: n * INTERVAL '1' DAY.").at(span));
        }
    };
    *expr = Unbound::write(syntax::INTERVAL, span, vec![text(value), text(syntax::fields_of(interval))]);
    Ok(())
}
