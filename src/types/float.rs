//! `REAL` and `DOUBLE PRECISION`. Infinity and NaN can be stored and passed on, but finite operands never make them.

use std::fmt::{Display, LowerExp, Write};
use std::str::FromStr;

use crate::error::{Code, Error, Result, abbreviate};

/// Replaces any NaN by the positive one. The sign of a computed NaN depends on the processor and on the order of the
/// operands, and a comparison would show it.
#[inline]
pub(crate) fn with_one_nan(value: f64) -> f64 {
    if value.is_nan() { f64::NAN } else { value }
}

pub(crate) fn overflow() -> Error {
    Code::OutOfRange.error("value out of range: overflow")
}

pub(crate) fn underflow() -> Error {
    Code::OutOfRange.error("value out of range: underflow")
}

/// Fails if `result` is infinite or zero although the operands do not account for that.
#[inline]
pub(crate) fn checked(result: f64, may_be_infinite: bool, may_be_zero: bool) -> Result<f64> {
    match result {
        _ if result.is_infinite() && !may_be_infinite => Err(overflow()),
        0.0 if !may_be_zero => Err(underflow()),
        _ => Ok(with_one_nan(result)),
    }
}

#[inline]
pub(crate) fn add(a: f64, b: f64) -> Result<f64> {
    checked(a + b, a.is_infinite() || b.is_infinite(), true)
}

#[inline]
pub(crate) fn subtract(a: f64, b: f64) -> Result<f64> {
    add(a, -b)
}

#[inline]
pub(crate) fn multiply(a: f64, b: f64) -> Result<f64> {
    checked(a * b, a.is_infinite() || b.is_infinite(), a == 0.0 || b == 0.0)
}

#[inline]
pub(crate) fn divide(a: f64, b: f64) -> Result<f64> {
    if b == 0.0 && !a.is_nan() {
        return Err(Error::division_by_zero());
    }
    checked(a / b, a.is_infinite(), a == 0.0 || b.is_infinite())
}

/// Rounds a double to a `REAL`.
pub(crate) fn narrow(value: f64) -> Result<f32> {
    checked(f64::from(value as f32), value.is_infinite(), value == 0.0).map(|narrow| narrow as f32)
}

/// Rounds to the nearest integer, and a tie to the even one. `None` if no `BIGINT` is that near.
pub(crate) fn to_integer(value: f64) -> Option<i64> {
    let rounded = value.round_ties_even();
    (rounded >= i64::MIN as f64 && rounded < -(i64::MIN as f64)).then_some(rounded as i64)
}

/// Parses a float. Returns `None` if the text is no number, and fails if the number is too large or too small for `T`.
pub(super) fn parse<T: FromStr + Into<f64> + Copy>(text: &str, type_name: &str) -> Result<Option<f64>> {
    let Ok(value) = text.parse::<T>().map(Into::into) else { return Ok(None) };
    let has_nonzero_digit =
        || text.bytes().take_while(|byte| !matches!(byte, b'e' | b'E')).any(|byte| matches!(byte, b'1'..=b'9'));
    match (value == 0.0 || value.is_infinite()) && has_nonzero_digit() {
        true => Err(Code::OutOfRange.error(format!("\"{}\" is out of range for type {type_name}", abbreviate(text)))),
        false => Ok(Some(value)),
    }
}

/// Writes the shortest digits that read back the same, with an exponent from `large` up.
pub(super) fn write(value: impl Display + LowerExp + Into<f64> + Copy, large: f64, out: &mut String) {
    let wide: f64 = value.into();
    if wide.is_infinite() {
        out.push_str(if wide > 0.0 { "Infinity" } else { "-Infinity" });
    } else if wide.is_nan() || wide == 0.0 || (0.001..large).contains(&wide.abs()) {
        _ = write!(out, "{value}");
    } else if let Some((digits, exponent)) = format!("{value:e}").split_once('e') {
        _ = match exponent.parse::<i32>().unwrap_or_default() {
            -4..=-1 => write!(out, "{value}"),
            exponent => write!(out, "{digits}e{exponent:+03}"),
        };
    }
}
