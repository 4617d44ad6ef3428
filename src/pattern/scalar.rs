//! The part of a condition that cannot be evaluated by column, because it reads the match so far.

use std::cmp::Ordering;
use std::fmt::Debug;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::tape::{Cell, Row, Tape};
use super::value::Value;
use crate::error::{Code, Error, Result};
use crate::types::float;

/// Any SQL expression that [`Scalar`] has no node for.
pub(crate) trait ExternalFunction: Debug + Send + Sync {
    fn call(&self, arguments: &[Value]) -> Result<Value>;
}

/// A test of the order of two values. `a <= b` is "not greater", and `a <> b` is "not equal".
#[derive(Clone, Copy, Debug)]
pub(crate) enum Comparison {
    Is(Ordering),
    IsNot(Ordering),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
}

/// PostgreSQL gives a quotient 16 digits, so its error is less than its value shifted right by so many bits.
pub(super) const QUOTIENT_BITS: u32 = 46;

/// An expression tree that the engines evaluate for one row. It defines what a condition means: machine code must agree
/// with it, or bail out. A failure gives a [`Value::Error`], so evaluation itself never fails.
#[derive(Clone, Debug)]
pub(crate) enum Scalar {
    /// A literal, or what DataFusion has folded into one.
    Constant(Value),
    /// A column of the current row, or of the row `offset` away from it.
    Cell { cell: Cell, offset: i64 },
    /// The name of the variable of the current row.
    Classifier,
    /// The number that the match will have if the attempt succeeds.
    MatchNumber,
    /// One of the clause's [`super::Accessor`]s.
    Accessor(usize),
    /// A comparison of two values of one type.
    Compare(Comparison, Box<[Scalar; 2]>),
    /// Arithmetic on two doubles.
    Floating(Arithmetic, Box<[Scalar; 2]>),
    /// Arithmetic on integers, or on the digits of decimals. A quotient is truncated.
    Exact(Arithmetic, Box<[Scalar; 2]>),
    /// Fails if the digits are out of range.
    Within { value: Box<Scalar>, range: RangeInclusive<i128>, error: Error },
    /// The sign of the first operand divided by the second. Fails if rounding a quotient as large as the third could
    /// change it.
    Sign { operands: Box<[Scalar; 3]>, is_tie_exact: bool },
    /// `general` has the same value as `fast`, and is evaluated only where that fails.
    Fallback { fast: Box<Scalar>, general: Box<Scalar> },
    /// `AND` if `decisive` is 0, and `OR` if it is 1. An operand that equals it settles the result, even if the other
    /// is NULL or fails.
    Connect { operands: Box<[Scalar; 2]>, decisive: i64 },
    /// `NOT`, which leaves NULL as it is.
    Not(Box<Scalar>),
    /// `IS NULL`, which fails if its operand does.
    IsNull(Box<Scalar>),
    /// Converts an integer, or the digits of a decimal.
    ToFloat(Box<Scalar>),
    /// A searched `CASE`. Each branch has its `WHEN` and its `THEN`.
    Case { branches: Vec<[Scalar; 2]>, otherwise: Box<Scalar> },
    /// Any other expression, with the values that it reads.
    Call(Arc<dyn ExternalFunction>, Vec<Scalar>),
}

/// Gives the value of the accessor that has an index.
pub(super) type Access<'a> = &'a dyn Fn(usize) -> Value;

/// What an expression can see.
#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    pub tape: &'a Tape,
    pub row: Row,
    pub classifier: &'a Value,
    pub match_number: i64,
    pub access: Access<'a>,
}

impl Scalar {
    #[inline]
    pub(super) fn evaluate(&self, scope: &Scope<'_>) -> Value {
        // Leaves are most of the work, so they are read without a call.
        match self {
            Self::Cell { cell, offset } => {
                scope.tape.neighbour(scope.row, *offset).map_or(Value::Null, |row| scope.tape.value(row, *cell))
            }
            Self::Accessor(index) => (scope.access)(*index),
            _ => self.compute(scope),
        }
    }

    fn compute(&self, scope: &Scope<'_>) -> Value {
        match self {
            Self::Cell { .. } | Self::Accessor(_) => self.evaluate(scope),
            Self::Constant(value) => value.clone(),
            Self::Classifier => scope.classifier.clone(),
            Self::MatchNumber => Value::Int(scope.match_number),
            Self::Compare(comparison, operands) => {
                let (a, b) = (operands[0].evaluate(scope), operands[1].evaluate(scope));
                match a.compare(&b) {
                    Some(order) => Value::from_bool(comparison.holds(order)),
                    None => Value::unknown(a, b),
                }
            }
            Self::Within { value, range, error } => match value.evaluate(scope) {
                value if value.digits().is_some_and(|digits| !range.contains(&digits)) => Value::Error(error.clone()),
                value => value,
            },
            Self::Sign { operands, is_tie_exact } => {
                sign(operands.each_ref().map(|operand| operand.evaluate(scope)), *is_tie_exact)
            }
            Self::Fallback { fast, general } => match fast.evaluate(scope) {
                Value::Error(_) => general.evaluate(scope),
                value => value,
            },
            Self::Floating(operation, pair) => operation.apply(pair[0].evaluate(scope), pair[1].evaluate(scope)),
            Self::Exact(operation, pair) => operation.apply_exactly(pair[0].evaluate(scope), pair[1].evaluate(scope)),
            Self::Connect { operands, decisive } => connect(operands, scope, *decisive),
            Self::Not(operand) => match operand.evaluate(scope) {
                Value::Int(truth) => Value::Int(1 - truth),
                unknown => unknown,
            },
            Self::IsNull(operand) => match operand.evaluate(scope) {
                error @ Value::Error(_) => error,
                value => Value::from_bool(matches!(value, Value::Null)),
            },
            Self::ToFloat(operand) => match operand.evaluate(scope) {
                Value::Int(int) => Value::Float(int as f64),
                Value::Wide(wide) => Value::Float(wide as f64),
                unknown => unknown,
            },
            Self::Case { branches, otherwise } => {
                for [when, then] in branches {
                    match when.evaluate(scope) {
                        Value::Int(1) => return then.evaluate(scope),
                        error @ Value::Error(_) => return error,
                        _ => {}
                    }
                }
                otherwise.evaluate(scope)
            }
            Self::Call(function, arguments) => {
                let arguments: Vec<_> = arguments.iter().map(|argument| argument.evaluate(scope)).collect();
                function.call(&arguments).unwrap_or_else(Value::Error)
            }
        }
    }

    /// All nodes of `scalars`, in no order. A fallback reads what its fast form does, so its general one is left out.
    pub(super) fn nodes<'a>(scalars: impl IntoIterator<Item = &'a Self>) -> impl Iterator<Item = &'a Self> {
        let mut pending = Vec::from_iter(scalars);
        std::iter::from_fn(move || {
            let node = pending.pop()?;
            match node {
                Self::Compare(_, pair) | Self::Floating(_, pair) | Self::Exact(_, pair) => pending.extend(&**pair),
                Self::Connect { operands, .. } => pending.extend(&**operands),
                Self::Sign { operands, .. } => pending.extend(&**operands),
                Self::Not(operand) | Self::IsNull(operand) | Self::ToFloat(operand) => pending.push(operand),
                Self::Within { value, .. } | Self::Fallback { fast: value, .. } => pending.push(value),
                Self::Case { branches, otherwise } => pending.extend(branches.iter().flatten().chain([&**otherwise])),
                Self::Call(_, arguments) => pending.extend(arguments),
                Self::Constant(_) | Self::Cell { .. } | Self::Classifier | Self::MatchNumber | Self::Accessor(_) => {}
            }
            Some(node)
        })
    }
}

fn connect(operands: &[Scalar; 2], scope: &Scope<'_>, decisive: i64) -> Value {
    let a = operands[0].evaluate(scope);
    if matches!(a, Value::Int(truth) if truth == decisive) {
        return a;
    }
    match (a, operands[1].evaluate(scope)) {
        (_, Value::Int(truth)) if truth == decisive => Value::Int(truth),
        (Value::Int(_), b) => b,
        (a, b) => Value::unknown(a, b),
    }
}

impl Comparison {
    #[inline]
    pub(super) fn holds(self, order: Ordering) -> bool {
        match self {
            Self::Is(wanted) => order == wanted,
            Self::IsNot(unwanted) => order != unwanted,
        }
    }
}

fn out_of_range() -> Value {
    Value::Error(Code::OutOfRange.error("numeric value out of range"))
}

fn sign([difference, divisor, share]: [Value; 3], is_tie_exact: bool) -> Value {
    match (difference.digits(), divisor.digits(), share.digits()) {
        (Some(_), Some(0), _) => Value::Error(Error::division_by_zero()),
        (Some(difference), Some(divisor), Some(share)) => {
            let is_sure = share.unsigned_abs() >> QUOTIENT_BITS < difference.unsigned_abs().max(is_tie_exact.into());
            if is_sure { Value::exact(difference.signum() * divisor.signum()) } else { out_of_range() }
        }
        _ => Value::unknown(Value::unknown(difference, divisor), share),
    }
}

impl Arithmetic {
    #[inline]
    pub(super) fn apply(self, a: Value, b: Value) -> Value {
        let (&Value::Float(x), &Value::Float(y)) = (&a, &b) else { return Value::unknown(a, b) };
        let result = match self {
            Self::Add => float::add(x, y),
            Self::Subtract => float::subtract(x, y),
            Self::Multiply => float::multiply(x, y),
            Self::Divide => float::divide(x, y),
        };
        result.map_or_else(Value::Error, Value::Float)
    }

    #[inline]
    pub(super) fn apply_exactly(self, a: Value, b: Value) -> Value {
        let (Some(x), Some(y)) = (a.digits(), b.digits()) else { return Value::unknown(a, b) };
        let result = match self {
            Self::Add => x.checked_add(y),
            Self::Subtract => x.checked_sub(y),
            Self::Multiply => x.checked_mul(y),
            Self::Divide if y == 0 => return Value::Error(Error::division_by_zero()),
            Self::Divide => x.checked_div(y),
        };
        result.map_or_else(out_of_range, Value::exact)
    }
}
