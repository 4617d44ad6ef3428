//! Picks a signature for the types of some arguments, by the rules in the chapter "Type Conversion" of PostgreSQL's
//! manual.

use itertools::Itertools;

use super::function::Function;
use super::syntax::is_operator;
use crate::error::{Code, Error, Result};
use crate::types::{CastKind, Type, can_cast};

/// Returns the type that stands for the category of `sql_type`. Types of one category can stand together, as in the
/// branches of a `CASE`.
fn category(sql_type: Type) -> Type {
    match sql_type {
        _ if sql_type.is_number() => Type::Float8,
        Type::Text | Type::Char => Type::Text,
        Type::Date | Type::Time | Type::Timestamp | Type::TimestampTz => Type::TimestampTz,
        Type::Array(_) => Type::AnyArray,
        Type::Any | Type::AnyElement | Type::AnyArray => Type::Any,
        other => other,
    }
}

/// Whether a type is the preferred one of its category, which is chosen when nothing else decides.
fn is_preferred(sql_type: Type) -> bool {
    matches!(sql_type, Type::Float8 | Type::Text | Type::TimestampTz | Type::Interval | Type::Bool)
}

fn is_implicit(from: Type, to: Type) -> bool {
    can_cast(from, to, CastKind::Implicit)
}

/// The type that values of all `types` are cast to where they stand together. The error has two that do not match.
pub(super) fn common_type(types: impl IntoIterator<Item = Type>) -> Result<Type, [Type; 2]> {
    types.into_iter().try_fold(Type::Unknown, |common, next| match (common, next) {
        (_, Type::Unknown) => Ok(common),
        (Type::Unknown, _) => Ok(next),
        _ if category(common) != category(next) => Err([common, next]),
        _ if is_implicit(next, common) => Ok(common),
        _ if is_implicit(common, next) => Ok(next),
        _ => Err([common, next]),
    })
}

/// Whether `arguments` can be cast to the parameters of `function`.
fn accepts(function: &Function, arguments: &[Type], may_narrow: bool) -> bool {
    let mut elements = Vec::new();
    let fits = |(index, &argument): (usize, &Type)| match (function.parameter(index), argument) {
        (Type::Any, _) | (_, Type::Unknown) => true,
        (Type::AnyElement, element) | (Type::AnyArray, Type::Array(&element)) => {
            // An array can be an element only of an array of arrays, whose element type is `Other`.
            let is_inner = matches!(element, Type::Array(_)) && function.parameters.contains(&Type::AnyArray);
            elements.push(if is_inner { Type::Other } else { element });
            true
        }
        (Type::Int4, Type::Int8) => may_narrow,
        (parameter, _) => is_implicit(argument, parameter),
    };
    function.takes(arguments.len()) && arguments.iter().enumerate().all(fits) && common_type(elements).is_ok()
}

/// Picks the signature for a call. PostgreSQL's own signatures are tried first, and then the extensions. As a last
/// resort a `BIGINT` may stand for an `INTEGER`, because every whole number in a file is a `BIGINT`.
pub(super) fn resolve<'f>(name: &str, known: &'f [Function], arguments: &[Type]) -> Result<&'f Function> {
    let rounds = [(false, false), (true, false), (false, true), (true, true)];
    let mut rounds = rounds.into_iter().map(|(is_extension, may_narrow)| {
        let offered = known.iter().filter(|function| function.is_extension == is_extension);
        offered.filter(|function| accepts(function, arguments, may_narrow)).collect_vec()
    });
    let candidates = rounds.find(|candidates| !candidates.is_empty()).ok_or_else(|| no_such(name, arguments))?;
    best(candidates, arguments, is_operator(name)).ok_or_else(|| {
        let error = Code::AmbiguousFunction.error(message(name, arguments, "is not unique"));
        error.with_hint("Cast an argument, to say which one is meant.")
    })
}

fn best<'f>(mut candidates: Vec<&'f Function>, arguments: &[Type], is_operator: bool) -> Option<&'f Function> {
    let known = || arguments.iter().copied().enumerate().filter(|&(_, argument)| argument != Type::Unknown);
    let only_type = known().map(|(_, argument)| argument).all_equal_value().ok();
    // The quoted operand of an operator is first taken to have the type of the other.
    let is_exact = |function: &&&Function| only_type.is_some_and(|only| function.parameters == [only; 2]);
    if let Some(exact) = candidates.iter().find(is_exact).filter(|_| is_operator) {
        return Some(exact);
    }
    candidates = candidates.into_iter().max_set_by_key(|function| {
        let pairs = || known().map(|(index, argument)| (function.parameter(index), argument));
        let is_favoured = |&(to, from): &(Type, Type)| to == from || is_preferred(to) && category(to) == category(from);
        (pairs().filter(|(to, from)| to == from).count(), pairs().filter(is_favoured).count())
    });
    candidates = by_unknown_arguments(&candidates, arguments).unwrap_or(candidates);
    if candidates.len() > 1
        && let Some(only) = only_type
    {
        let assumed =
            candidates.iter().copied().filter(|function| accepts(function, &vec![only; arguments.len()], false));
        candidates = Some(assumed.collect_vec()).filter(|assumed| !assumed.is_empty()).unwrap_or(candidates);
    }
    // `Any` also stands for PostgreSQL's `anynonarray`, so a signature with fewer of them is the more specific.
    let vague = |function: &&Function| function.parameters.iter().filter(|&&parameter| parameter == Type::Any).count();
    candidates.into_iter().min_set_by_key(vague).into_iter().exactly_one().ok()
}

/// Narrows the candidates by the untyped arguments. Such an argument is taken for text if any candidate accepts text
/// there, and otherwise for the one category that all accept.
fn by_unknown_arguments<'f>(candidates: &[&'f Function], arguments: &[Type]) -> Option<Vec<&'f Function>> {
    let mut kept = candidates.to_vec();
    for index in arguments.iter().positions(|&argument| argument == Type::Unknown) {
        let taken = || candidates.iter().map(|function| function.parameter(index));
        let chosen =
            if taken().any(Type::is_text) { Type::Text } else { taken().map(category).all_equal_value().ok()? };
        let has_preferred = taken().any(|parameter| category(parameter) == chosen && is_preferred(parameter));
        kept.retain(|function| {
            category(function.parameter(index)) == chosen && (!has_preferred || is_preferred(function.parameter(index)))
        });
    }
    Some(kept).filter(|kept| !kept.is_empty())
}

/// Says of a call of `name` that it has a `problem`, in PostgreSQL's words.
fn message(name: &str, arguments: &[Type], problem: &str) -> String {
    let call = format!("{}({})", name.trim_start_matches('\\'), arguments.iter().join(", "));
    match arguments {
        _ if !is_operator(name) => format!("function {call} {problem}"),
        [operand] => format!("operator {problem}: {name} {operand}"),
        [left, right] => format!("operator {problem}: {left} {name} {right}"),
        _ => format!("operator {problem}: {call}"),
    }
}

pub(super) fn no_such(name: &str, arguments: &[Type]) -> Error {
    let error = Code::UndefinedFunction.error(message(name, arguments, "does not exist"));
    error.with_hint("Cast an argument to a type that it takes. The view reprise.functions lists them.")
}
