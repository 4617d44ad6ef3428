//! Functions that keep a number exact: rounding, signs, whole quotients and buckets.

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, i256};
use bigdecimal::RoundingMode::{self, Ceiling, Down, Floor, HalfUp};
use bigdecimal::num_bigint::BigInt;
use bigdecimal::{BigDecimal, ToPrimitive, Zero};
use datafusion::common::ScalarValue;

use super::arithmetic::divisor;
use crate::error::{Code, Result};
use crate::expr::function::{Args, Argument, Table};
use crate::types::Type::{Float8, Int4, Int8, Numeric};
use crate::types::rows::out_of_range;
use crate::types::{float, numeric};

pub(super) fn register(table: &mut Table) {
    table.add("round", &[Numeric, Int4], Numeric, |args| decimals(args, HalfUp)).optional(1).returning(rounded_type);
    table.add("trunc", &[Numeric, Int4], Numeric, |args| decimals(args, Down)).optional(1).returning(rounded_type);
    table.add("floor", &[Numeric], Numeric, |args| decimals(args, Floor)).returning(rounded_type);
    table.add("ceil, ceiling", &[Numeric], Numeric, |args| decimals(args, Ceiling)).returning(rounded_type);
    table.add("round", &[Float8], Float8, |args| args.map1(|x: f64| Ok(x.round_ties_even())));
    table.add("trunc", &[Float8], Float8, |args| args.map1(|x: f64| Ok(x.trunc())));
    table.add("floor", &[Float8], Float8, |args| args.map1(|x: f64| Ok(x.floor())));
    table.add("ceil, ceiling", &[Float8], Float8, |args| args.map1(|x: f64| Ok(x.ceil())));
    let parameters = &[Float8, Int4];
    table.add("round", parameters, Float8, |args| args.map2(|x, places| round_double(x, places, HalfUp))).extension();
    table.add("trunc", parameters, Float8, |args| args.map2(|x, places| round_double(x, places, Down))).extension();

    table.add("sign", &[Float8], Float8, |args| args.map1(|x: f64| Ok(f64::from(x > 0.0) - f64::from(x < 0.0))));
    table.add("sign", &[Numeric], Numeric, |args| args.map1(|x: i256| Ok(x.signum()))).returning(whole_type::<1>);
    table.add("div", &[Numeric; 2], Numeric, |args| args.map2(whole_quotient)).returning(whole_type::<38>);
    table.add("trim_scale", &[Numeric], Numeric, |args| args.map1(|value: BigDecimal| Ok(value)));
    table.add("min_scale", &[Numeric], Int4, |args| {
        args.map1(|value: BigDecimal| Ok(value.normalized().fractional_digit_count().max(0)))
    });
    table.add("factorial", &[Int8], Numeric, |args| args.map1(factorial)).returning(whole_type::<38>);
    for number in [Int4, Int8, Numeric] {
        table.add("gcd", &[number; 2], number, |args| divisors(args, false));
        table.add("lcm", &[number; 2], number, |args| divisors(args, true));
    }
    table.add("width_bucket", &[Numeric, Numeric, Numeric, Int4], Int4, |args| args.map4(decimal_bucket));
    table.add("width_bucket", &[Float8, Float8, Float8, Int4], Int4, |args| args.map4(double_bucket));
}

/// The result rule of a function that returns a whole `NUMERIC` of so many digits.
fn whole_type<const DIGITS: u8>(_: &[Argument]) -> Result<Field> {
    Ok(Field::new("", DataType::Decimal128(DIGITS, 0), true))
}

/// The result rule of `round` and its like. A number that is rounded to a constant place is exact, even if it was a
/// quotient.
fn rounded_type(arguments: &[Argument]) -> Result<Field> {
    let (digits, scale) = numeric::shape(arguments[0].field.data_type()).unwrap_or_default();
    let places = match arguments.get(1).map(|places| &places.constant) {
        None => 0,
        Some(&Some(ScalarValue::Int32(Some(places @ ..=38)))) => places,
        Some(_) => return Ok(Numeric.field()),
    };
    let carries = places < i32::from(scale);
    Ok(Field::new("", numeric::result_type([], digits - scale + u8::from(carries), places.max(0) as u8), true))
}

/// Rounds `NUMERIC`s to the place that the second argument gives, or to whole numbers.
fn decimals(args: &Args<'_>, mode: RoundingMode) -> Result<ArrayRef> {
    let (digits, places) = (args.get::<i256>(0)?, args.get_or::<i64>(1, 0)?);
    let [from, to] = [args.fields[0].data_type(), args.result.data_type()].map(numeric::scale_of).map(i64::from);
    let power = |exponent: i64| numeric::power_of_ten(exponent.try_into().ok()?);
    let round = |(digits, places): (i256, i64)| {
        let places = places.min(from);
        let Some(unit) = power(from - places) else { return Ok(i256::ZERO) };
        let rest = || digits.wrapping_rem(unit).signum();
        let units = match mode {
            HalfUp => numeric::divide_rounding(digits, unit),
            Floor => digits.wrapping_div(unit) + rest().min(i256::ZERO),
            Ceiling => digits.wrapping_div(unit) + rest().max(i256::ZERO),
            _ => digits.wrapping_div(unit),
        };
        match units {
            i256::ZERO => Ok(units),
            _ => power(to - places).and_then(|unit| units.checked_mul(unit)).ok_or_else(numeric::overflow),
        }
    };
    args.each_row(|row| digits(row).zip(places(row)).map(round).transpose())
}

/// Rounds the digits that the double is shown with, so that `1.005` rounds up although its double is a little less.
fn round_double(value: f64, places: i64, mode: RoundingMode) -> Result<f64> {
    if (0..=15).contains(&places) {
        let scale = 10_f64.powi(places as i32);
        let (scaled, edge) = (value * scale, if mode == HalfUp { 0.5 } else { 0.0 });
        let distance = (scaled.abs().fract() - edge).abs();
        if scaled.abs() < 1e11 && (1e-3..0.999).contains(&distance) {
            return Ok(if mode == HalfUp { scaled.round() } else { scaled.trunc() } / scale + 0.0);
        }
    }
    let Some(shown) = numeric::parse(&format!("{value:e}")) else { return Ok(value) };
    float::checked(numeric::nearest_double(&numeric::round(&shown, places.clamp(-400, 400), mode)), false, true)
}

/// The digits of both numbers at one scale, and that scale.
fn aligned(a: &BigDecimal, b: &BigDecimal) -> (BigInt, BigInt, i64) {
    let scale = a.fractional_digit_count().max(b.fractional_digit_count());
    (a.with_scale(scale).into_bigint_and_exponent().0, b.with_scale(scale).into_bigint_and_exponent().0, scale)
}

fn whole_quotient(a: BigDecimal, b: BigDecimal) -> Result<BigDecimal> {
    let (a, b, _) = aligned(&a, &b);
    Ok((a / divisor(b)?).into())
}

fn factorial(count: i64) -> Result<i256> {
    if count < 0 {
        return Err(Code::OutOfRange.error("factorial of a negative number is undefined"));
    }
    (1..=count).try_fold(i256::ONE, |product, next| product.checked_mul(next.into())).ok_or_else(numeric::overflow)
}

/// The greatest common divisor, or the least common multiple.
fn divisors(args: &Args<'_>, wants_multiple: bool) -> Result<ArrayRef> {
    let find = |a: BigDecimal, b: BigDecimal| {
        let (a, b, scale) = aligned(&a.abs(), &b.abs());
        let (mut divisor, mut rest) = (a.clone(), b.clone());
        while !rest.is_zero() {
            (divisor, rest) = (rest.clone(), divisor % rest);
        }
        BigDecimal::new(if wants_multiple && !divisor.is_zero() { a / divisor * b } else { divisor }, scale)
    };
    match args.result.data_type() {
        integer if integer.is_integer() => args.map2(|a, b| find(a, b).to_i64().ok_or_else(|| out_of_range(integer))),
        _ => args.map2(|a, b| Ok(find(a, b))),
    }
}

/// Computes `width_bucket`. `before` returns how many whole buckets lie before the value, and is called only for a
/// value within the bounds.
fn bucket<T: PartialOrd>([value, first, last]: [&T; 3], count: i64, before: impl Fn() -> Result<i64>) -> Result<i64> {
    let invalid = |message: &str| Err(Code::InvalidBucketArgument.error(message));
    match first < last {
        _ if count <= 0 => invalid("count must be greater than zero"),
        _ if first == last => invalid("lower bound cannot equal upper bound"),
        rises if if rises { value < first } else { value > first } => Ok(0),
        rises if if rises { value >= last } else { value <= last } => Ok(count + 1),
        _ => Ok(before()?.min(count - 1) + 1),
    }
}

fn decimal_bucket(value: BigDecimal, first: BigDecimal, last: BigDecimal, count: i64) -> Result<i64> {
    bucket([&value, &first, &last], count, || {
        let before = whole_quotient((&value - &first) * BigDecimal::from(count), &last - &first)?;
        Ok(before.abs().to_i64().unwrap_or(count))
    })
}

fn double_bucket(value: f64, first: f64, last: f64, count: i64) -> Result<i64> {
    if value.is_nan() || !first.is_finite() || !last.is_finite() {
        return Err(Code::InvalidBucketArgument.error("the operand cannot be NaN, and the bounds must be finite"));
    }
    bucket([&value, &first, &last], count, || {
        let share = float::multiply(count as f64, float::subtract(value, first)?)? / float::subtract(last, first)?;
        Ok(share as i64)
    })
}
