//! Roots, powers, logarithms and trigonometry.
//!
//! A whole power of a `NUMERIC` is a product, so it is a `NUMERIC`. The other results are doubles that have 15 digits
//! right.

use std::f64::consts::{LN_10, PI};

use arrow::array::ArrayRef;
use arrow::datatypes::Field;
use bigdecimal::{BigDecimal, One, RoundingMode, Signed, ToPrimitive, Zero};
use datafusion::common::ScalarValue;

use crate::error::{Code, Result};
use crate::expr::function::{Args, Argument, Kernel, Table};
use crate::types::Type::{Float8, Numeric};
use crate::types::float::{checked, divide, multiply};
use crate::types::numeric::{self, nearest_double};
use crate::types::rows::{self, Input};

const RADIANS_PER_DEGREE: f64 = 0.017_453_292_519_943_295;

pub(super) fn register(table: &mut Table) {
    let mut of_double = |names, kernel: Kernel| _ = table.add(names, &[Float8], Float8, kernel);
    of_double("sqrt, |/", |args| args.map1(root));
    of_double("cbrt, ||/", |args| defined(args, f64::cbrt));
    of_double("exp", |args| args.map1(|x: f64| checked(x.exp(), x.is_infinite(), x.is_infinite())));
    of_double("ln", |args| args.map1(|x| positive(x).map(f64::ln)));
    of_double("log, log10", |args| args.map1(|x| positive(x).map(f64::log10)));
    of_double("degrees", |args| args.map1(|x| divide(x, RADIANS_PER_DEGREE)));
    of_double("radians", |args| args.map1(|x| multiply(x, RADIANS_PER_DEGREE)));
    of_double("sin", |args| defined(args, f64::sin));
    of_double("cos", |args| defined(args, f64::cos));
    of_double("tan", |args| defined(args, f64::tan));
    of_double("cot", |args| defined(args, |x| 1.0 / x.tan()));
    of_double("asin", |args| defined(args, f64::asin));
    of_double("acos", |args| defined(args, f64::acos));
    of_double("atan", |args| defined(args, f64::atan));
    of_double("sinh", |args| defined(args, f64::sinh));
    of_double("cosh", |args| defined(args, f64::cosh));
    of_double("tanh", |args| defined(args, f64::tanh));
    of_double("asinh", |args| defined(args, inverse_sinh));
    of_double("acosh", |args| defined(args, inverse_cosh));
    of_double("atanh", |args| defined(args, |x| ((x.abs().ln_1p() - (-x.abs()).ln_1p()) / 2.0).copysign(x)));
    table.add("atan2", &[Float8, Float8], Float8, |args| args.map2(|y: f64, x: f64| Ok(y.atan2(x))));
    table.add("log2", &[Float8], Float8, |args| args.map1(|x| positive(x).map(f64::log2))).extension();
    table.add("pi", &[], Float8, |args| args.each_row(|_| Ok(Some(PI))));
    table.declare("random", &[], Float8);
    table.add("log", &[Float8; 2], Float8, |args| logarithms(args, |x| positive(x).map(f64::ln))).extension();
    table.add("power, pow, ^", &[Float8; 2], Float8, |args| args.map2(power));

    table.add("sqrt", &[Numeric], Float8, |args| args.map1(|x| root(nearest_double(&x)).map(snapped)));
    table.add("exp", &[Numeric], Float8, |args| args.map1(|x| decimal_exp(&x)));
    table.add("ln", &[Numeric], Float8, |args| args.map1(|x| decimal_ln(&x)));
    table.add("log", &[Numeric; 2], Float8, |args| logarithms(args, |x| decimal_ln(&x)));
    table.add("log, log10", &[Numeric], Float8, |args| args.map1(|x| Ok(snapped(decimal_ln(&x)? / LN_10))));
    table.add("power, pow, ^", &[Numeric; 2], Numeric, decimal_powers).returning(power_type);
}

/// Computes `log(base, x)` from the natural logarithm `ln`.
fn logarithms<'a, T: Input<'a>>(args: &Args<'a>, ln: impl Fn(T) -> Result<f64>) -> Result<ArrayRef> {
    args.map2(|base, x| divide(ln(x)?, ln(base)?).map(snapped))
}

/// Applies a function, and fails outside its domain, where it returns NaN.
fn defined(args: &Args<'_>, function: fn(f64) -> f64) -> Result<ArrayRef> {
    args.map1(|x: f64| match function(x) {
        result if result.is_nan() && !x.is_nan() => Err(Code::OutOfRange.error("input is out of range")),
        result => Ok(result),
    })
}

/// Computes `asinh`. The standard library's formula overflows for the largest doubles.
fn inverse_sinh(x: f64) -> f64 {
    if x.abs() > 1e150 { (x.abs().ln() + 2_f64.ln()).copysign(x) } else { x.asinh() }
}

/// Computes `acosh`. The standard library's formula loses digits near 1, and overflows for the largest doubles.
fn inverse_cosh(x: f64) -> f64 {
    match x - 1.0 {
        ..0.0 => f64::NAN,
        above @ ..1.0 => (above + (above * (above + 2.0)).sqrt()).ln_1p(),
        _ if x > 1e150 => x.ln() + 2_f64.ln(),
        _ => x.acosh(),
    }
}

fn root(x: f64) -> Result<f64> {
    let negative = || Code::InvalidPowerArgument.error("cannot take square root of a negative number");
    if x < 0.0 { Err(negative()) } else { Ok(x.sqrt()) }
}

fn positive(x: f64) -> Result<f64> {
    match x {
        0.0 => Err(Code::InvalidLogArgument.error("cannot take logarithm of zero")),
        ..0.0 => Err(Code::InvalidLogArgument.error("cannot take logarithm of a negative number")),
        _ => Ok(x),
    }
}

fn check_power(is_zero: bool, is_negative: bool, exponent_is_negative: bool, exponent_is_whole: bool) -> Result<()> {
    let invalid = |message: &str| Err(Code::InvalidPowerArgument.error(message));
    let is_complex = is_negative && !exponent_is_whole;
    match () {
        () if is_zero && exponent_is_negative => invalid("zero raised to a negative power is undefined"),
        () if is_complex => invalid("a negative number raised to a non-integer power yields a complex result"),
        () => Ok(()),
    }
}

fn power(base: f64, exponent: f64) -> Result<f64> {
    check_power(base == 0.0, base < 0.0, exponent < 0.0, exponent.floor() == exponent || exponent.is_nan())?;
    let has_infinity = base.is_infinite() || exponent.is_infinite();
    checked(base.powf(exponent), has_infinity, has_infinity || base == 0.0)
}

/// Rounds a result to a short decimal, if it is within rounding error of one. So `log(10, 1000)` is exactly 3.
fn snapped(value: f64) -> f64 {
    let short: f64 = format!("{value:.10e}").parse().unwrap_or(value);
    if (short - value).abs() <= 4.0 * f64::EPSILON * value.abs() { short } else { value }
}

/// Splits a number into the nearest double, and the remainder.
fn in_two_parts(number: &BigDecimal) -> (f64, f64) {
    let nearest = nearest_double(number);
    (nearest, BigDecimal::try_from(nearest).map_or(0.0, |exact| nearest_double(&(number - exact))))
}

fn decimal_ln(x: &BigDecimal) -> Result<f64> {
    // Near 1, a double would lose the digits that matter, so 1 is subtracted exactly first.
    match positive(nearest_double(x))? {
        0.5..2.0 => Ok(nearest_double(&(x - BigDecimal::one())).ln_1p()),
        far => Ok(far.ln()),
    }
}

fn decimal_exp(x: &BigDecimal) -> Result<f64> {
    let (nearest, rest) = in_two_parts(x);
    with_all_digits(nearest.exp() * rest.exp())
}

/// Fails for a result that is not zero, but too small or too large for a double to hold 15 of its digits.
fn with_all_digits(result: f64) -> Result<f64> {
    checked(if result.is_normal() || result.is_infinite() { result } else { 0.0 }, false, false)
}

fn power_type(operands: &[Argument]) -> Result<Field> {
    let exponent = &operands[1];
    let constant = exponent.constant.as_ref().map(ScalarValue::to_array).transpose()?;
    let is_whole = match constant.as_ref().and_then(|constant| rows::read::<BigDecimal>(constant).ok()?(0)) {
        Some(constant) => constant.is_integer(),
        None => numeric::scale_of(exponent.field.data_type()) == 0,
    };
    Ok(if is_whole { Field::new("", numeric::QUOTIENT, true) } else { Float8.field() })
}

fn decimal_powers(args: &Args<'_>) -> Result<ArrayRef> {
    match *args.result.data_type() == numeric::QUOTIENT {
        true => args.map2(|base, exponent| whole_power(&base, &exponent)),
        false => args.map2(|base, exponent| approximate_power(&base, &exponent)),
    }
}

/// The power, rounded where PostgreSQL rounds it: after 16 places, or after those of the base.
fn whole_power(base: &BigDecimal, exponent: &BigDecimal) -> Result<BigDecimal> {
    check_power(base.is_zero(), base.is_negative(), exponent.is_negative(), true)?;
    if exponent.is_zero() || base.is_zero() {
        return Ok(u8::from(exponent.is_zero()).into());
    }
    // The size of the result is estimated first, since multiplying out a power that no column can hold could take long.
    match decimal_ln(&base.abs())? / LN_10 * nearest_double(exponent) {
        40.0.. => Err(numeric::overflow()),
        ..-40.0 => Ok(BigDecimal::zero()),
        _ => {
            let power = base.powi(exponent.to_i64().ok_or_else(numeric::overflow)?);
            Ok(numeric::round(&power, base.fractional_digit_count().max(16), RoundingMode::HalfUp))
        }
    }
}

fn approximate_power(base: &BigDecimal, exponent: &BigDecimal) -> Result<f64> {
    check_power(base.is_zero(), base.is_negative(), exponent.is_negative(), exponent.is_integer())?;
    if (exponent.is_integer() || base.is_zero())
        && let Ok(exact) = whole_power(base, exponent)
    {
        return Ok(nearest_double(&exact));
    }
    let ((x, x_rest), (y, y_rest)) = (in_two_parts(base), in_two_parts(exponent));
    with_all_digits(snapped(x.powf(y) * (y * x_rest / x + y_rest * x.abs().ln()).exp()))
}
