//! Functions that keep a number exact: rounding, signs, whole quotients and buckets.

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, i256};
use bigdecimal::num_bigint::BigInt;
use bigdecimal::{BigDecimal, RoundingMode, Signed, ToPrimitive, Zero};
use datafusion::common::ScalarValue;

use super::arithmetic::AS_ARGUMENT;
use crate::error::{Code, Error, Result};
use crate::expr::function::{Args, Argument, Kernel, Table};
use crate::types::Type::{Float4, Float8, Int2, Int4, Int8, Numeric};
use crate::types::rows::out_of_range;
use crate::types::{float, numeric};

pub(super) fn register(table: &mut Table) {
    let roundings: [(&str, Kernel, Kernel); 5] = [
        (
            "round",
            |args| round_decimals(args, RoundingMode::HalfUp),
            |args| args.map1(|value: f64| Ok(value.round_ties_even())),
        ),
        ("trunc", |args| round_decimals(args, RoundingMode::Down), |args| args.map1(|value: f64| Ok(value.trunc()))),
        ("floor", |args| round_decimals(args, RoundingMode::Floor), |args| args.map1(|value: f64| Ok(value.floor()))),
        ("ceil", |args| round_decimals(args, RoundingMode::Ceiling), |args| args.map1(|value: f64| Ok(value.ceil()))),
        (
            "ceiling",
            |args| round_decimals(args, RoundingMode::Ceiling),
            |args| args.map1(|value: f64| Ok(value.ceil())),
        ),
    ];
    for (name, of_decimal, of_double) in roundings {
        table.add(name, &[Numeric], Numeric, of_decimal).returning(rounded_type);
        table.add(name, &[Float8], Float8, of_double);
    }
    for (name, of_decimal, _) in &roundings[..2] {
        table.add(name, &[Numeric, Int4], Numeric, *of_decimal).returning(rounded_type);
    }
    table
        .add("round", &[Float8, Int4], Float8, |args| {
            args.map2(|value, places| round_double(value, places, RoundingMode::HalfUp))
        })
        .extension();
    table
        .add("trunc", &[Float8, Int4], Float8, |args| {
            args.map2(|value, places| round_double(value, places, RoundingMode::Down))
        })
        .extension();
    for name in ["abs", "@"] {
        for integer in [Int2, Int4, Int8] {
            table.add(name, &[integer], integer, |args| {
                args.map1(|value: i64| value.checked_abs().ok_or_else(|| out_of_range(&DataType::Int64)))
            });
        }
        for number in [Float4, Float8] {
            table.add(name, &[number], number, |args| args.map1(|value: f64| Ok(value.abs())));
        }
        table
            .add(name, &[Numeric], Numeric, |args| args.map1(|digits: i256| Ok(digits.wrapping_abs())))
            .returning(AS_ARGUMENT);
    }
    table.add("sign", &[Float8], Float8, |args| {
        args.map1(|value: f64| Ok(f64::from(i8::from(value > 0.0) - i8::from(value < 0.0))))
    });
    table
        .add("sign", &[Numeric], Numeric, |args| args.map1(|digits: i256| Ok(digits.signum())))
        .returning(|_| Ok(whole_field(1)));
    table
        .add("div", &[Numeric, Numeric], Numeric, |args| args.map2(|a, b| whole_quotient(&a, &b).map(BigDecimal::from)))
        .returning(|_| Ok(whole_field(38)));
    table.add("trim_scale", &[Numeric], Numeric, |args| args.map1(|value: BigDecimal| Ok(value)));
    table.add("min_scale", &[Numeric], Int4, |args| {
        args.map1(|value: BigDecimal| Ok(value.normalized().fractional_digit_count().max(0)))
    });
    table.add("factorial", &[Int8], Numeric, |args| args.map1(factorial)).returning(|_| Ok(whole_field(38)));
    for number in [Int4, Int8, Numeric] {
        for (name, kernel) in [("gcd", (|args| divisors(args, false)) as Kernel), ("lcm", |args| divisors(args, true))]
        {
            table.add(name, &[number, number], number, kernel);
        }
    }
    table.add("width_bucket", &[Numeric, Numeric, Numeric, Int4], Int4, |args| args.map4(decimal_bucket));
    table.add("width_bucket", &[Float8, Float8, Float8, Int4], Int4, |args| args.map4(double_bucket));
}

fn whole_field(digits: u8) -> Field {
    Field::new("", DataType::Decimal128(digits, 0), true)
}

/// The result rule of `round` and its like. A number that is rounded to a constant place is exact, even if it was a
/// quotient.
fn rounded_type(arguments: &[Argument]) -> Result<Field> {
    let (digits, scale) = numeric::shape(arguments[0].field.data_type()).unwrap_or_default();
    let places = match arguments.get(1).map(|places| &places.constant) {
        None => 0,
        Some(Some(ScalarValue::Int32(Some(places @ ..=38)))) => {
            places.unsigned_abs().min(38) as u8 * u8::from(*places > 0)
        }
        Some(_) => return Ok(Numeric.field()),
    };
    let carries =
        matches!(arguments.get(1).and_then(|places| places.constant.as_ref()), Some(ScalarValue::Int32(Some(..0))))
            || places < scale;
    Ok(Field::new("", numeric::result_type([], digits - scale + u8::from(carries), places), true))
}

fn round_decimals(args: &Args<'_>, mode: RoundingMode) -> Result<ArrayRef> {
    let (digits, places) = (args.get::<i256>(0)?, args.get_or::<i64>(1, 0)?);
    let [from, to] = [args.fields[0].data_type(), args.result.data_type()]
        .map(|of| numeric::shape(of).map_or(0, |(_, scale)| i64::from(scale)));
    let power = |exponent: i64| numeric::power_of_ten(exponent.try_into().ok()?);
    let round = |(digits, places): (i256, i64)| {
        let places = places.min(from);
        let Some(unit) = power(from - places) else { return Ok(i256::ZERO) };
        let rest = || digits.wrapping_rem(unit).signum();
        let units = match mode {
            RoundingMode::HalfUp => numeric::divide_rounding(digits, unit),
            RoundingMode::Floor => digits.wrapping_div(unit) + rest().min(i256::ZERO),
            RoundingMode::Ceiling => digits.wrapping_div(unit) + rest().max(i256::ZERO),
            _ => digits.wrapping_div(unit),
        };
        if units == i256::ZERO {
            Ok(units)
        } else {
            power(to - places).and_then(|unit| units.checked_mul(unit)).ok_or_else(numeric::overflow)
        }
    };
    args.each_row(|row| digits(row).zip(places(row)).map(round).transpose())
}

/// Rounds the digits that the double is shown with, so that `1.005` rounds up although its double is a little less.
fn round_double(value: f64, places: i64, mode: RoundingMode) -> Result<f64> {
    if let Some(scale) =
        u8::try_from(places).ok().filter(|&places| places <= 15).map(|places| 10_f64.powi(places.into()))
    {
        let (scaled, edge) = (value * scale, if mode == RoundingMode::HalfUp { 0.5 } else { 0.0 });
        let distance = (scaled.abs().fract() - edge).abs();
        if scaled.abs() < 1e11 && (1e-3..0.999).contains(&distance) {
            return Ok(if mode == RoundingMode::HalfUp { scaled.round() } else { scaled.trunc() } / scale + 0.0);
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

fn whole_quotient(a: &BigDecimal, b: &BigDecimal) -> Result<BigInt> {
    let (a, b, _) = aligned(a, b);
    if b.is_zero() { Err(Error::division_by_zero()) } else { Ok(a / b) }
}

fn factorial(count: i64) -> Result<i256> {
    match count {
        ..0 => Err(Code::OutOfRange.error("factorial of a negative number is undefined")),
        _ => (1..=count)
            .try_fold(i256::ONE, |product, next| product.checked_mul(next.into()))
            .ok_or_else(numeric::overflow),
    }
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

/// Computes `width_bucket`. `position` returns how many whole buckets lie before the value, and is called only for a
/// value within the bounds.
fn bucket<T: PartialOrd>(
    [value, first, last]: [&T; 3],
    count: i64,
    position: impl FnOnce() -> Result<i64>,
) -> Result<i64> {
    let invalid = |message: &str| Err(Code::InvalidBucketArgument.error(message));
    match first < last {
        _ if count <= 0 => invalid("count must be greater than zero"),
        _ if first == last => invalid("lower bound cannot equal upper bound"),
        rises if if rises { value < first } else { value > first } => Ok(0),
        rises if if rises { value >= last } else { value <= last } => Ok(count + 1),
        _ => Ok(position()?.min(count - 1) + 1),
    }
}

fn decimal_bucket(value: BigDecimal, first: BigDecimal, last: BigDecimal, count: i64) -> Result<i64> {
    bucket([&value, &first, &last], count, || {
        Ok(whole_quotient(&((&value - &first) * BigDecimal::from(count)), &(&last - &first))?
            .abs()
            .to_i64()
            .unwrap_or(count))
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
