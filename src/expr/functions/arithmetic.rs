//! Arithmetic and bitwise operators. A result that its type cannot hold is an error.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Datum, Scalar};
use arrow::compute::kernels::numeric as kernels;
use arrow::datatypes::{DataType, Decimal128Type, Field, Float64Type, i256};
use arrow::error::ArrowError;
use bigdecimal::Zero;

use crate::error::{Error, Result};
use crate::expr::function::{Args, Argument, Kernel, ResultRule, Table};
use crate::types::Type::{Float4, Float8, Int2, Int4, Int8, Numeric};
use crate::types::rows::out_of_range;
use crate::types::{float, numeric};

type ArrowKernel = fn(&dyn Datum, &dyn Datum) -> Result<ArrayRef, ArrowError>;

pub(super) fn register(table: &mut Table) {
    for integer in [Int2, Int4, Int8] {
        let operators: [(&str, Kernel); 9] = [
            ("+", |args| integers(args, kernels::add)),
            ("-", |args| integers(args, kernels::sub)),
            ("*", |args| integers(args, kernels::mul)),
            ("/", |args| integers(args, kernels::div)),
            ("%", integer_remainder),
            ("mod", integer_remainder),
            ("&", |args| args.map2(|a: i64, b: i64| Ok(a & b))),
            ("|", |args| args.map2(|a: i64, b: i64| Ok(a | b))),
            ("#", |args| args.map2(|a: i64, b: i64| Ok(a ^ b))),
        ];
        for (name, kernel) in operators {
            table.add(name, &[integer, integer], integer, kernel);
        }
        table.add("<<", &[integer, Int4], integer, |args| shift(args, true));
        table.add(">>", &[integer, Int4], integer, |args| shift(args, false));
        table.add("~", &[integer], integer, |args| args.map1(|value: i64| Ok(!value)));
        table.add("-", &[integer], integer, |args| {
            kernels::neg(&args.columns[0]).map_err(|_| out_of_range(args.result.data_type()))
        });
    }
    for [left, right, result] in [[Float4; 3], [Float8; 3], [Float4, Float8, Float8], [Float8, Float4, Float8]] {
        table.add("+", &[left, right], result, |args| floats(args, kernels::add, float::add, f64::is_finite));
        table.add("-", &[left, right], result, |args| floats(args, kernels::sub, float::subtract, f64::is_finite));
        table.add("*", &[left, right], result, |args| floats(args, kernels::mul, float::multiply, f64::is_normal));
        table.add("/", &[left, right], result, |args| floats(args, kernels::div, float::divide, f64::is_normal));
    }
    for name in ["%", "mod"] {
        table
            .add(name, &[Float8, Float8], Float8, |args| {
                args.map2(|a: f64, b: f64| if b == 0.0 { Err(Error::division_by_zero()) } else { Ok(a % b) })
            })
            .extension();
        table.add(name, &[Numeric, Numeric], Numeric, decimal_remainder).returning(|operands| sum_type(operands, 0));
    }
    for number in [Float4, Float8] {
        table.add("-", &[number], number, |args| args.map1(|value: f64| Ok(-value)));
    }
    for number in [Int2, Int4, Int8, Numeric, Float4, Float8] {
        table.add("+", &[number], number, |args| Ok(args.columns[0].clone())).returning(AS_ARGUMENT);
    }
    table
        .add("-", &[Numeric], Numeric, |args| args.map1(|digits: i256| Ok(digits.wrapping_neg())))
        .returning(AS_ARGUMENT);
    table
        .add("+", &[Numeric, Numeric], Numeric, |args| decimal_sum(args, false))
        .returning(|operands| sum_type(operands, 1));
    table
        .add("-", &[Numeric, Numeric], Numeric, |args| decimal_sum(args, true))
        .returning(|operands| sum_type(operands, 1));
    table.add("*", &[Numeric, Numeric], Numeric, decimal_product).returning(product_type);
    table
        .add("/", &[Numeric, Numeric], Numeric, decimal_quotient)
        .returning(|_| Ok(Field::new("", numeric::QUOTIENT, true)));
}

/// The result rule of a function whose result has the precision and scale of its first argument.
pub(super) const AS_ARGUMENT: ResultRule = |arguments| Ok(Field::new("", arguments[0].field.data_type().clone(), true));

/// Applies one of Arrow's kernels, which takes a constant as a scalar.
fn by_column(args: &Args<'_>, kernel: ArrowKernel) -> Result<ArrayRef, ArrowError> {
    let operand = |column: &ArrayRef| -> Box<dyn Datum> {
        if column.len() == args.rows { Box::new(column.clone()) } else { Box::new(Scalar::new(column.clone())) }
    };
    kernel(&*operand(&args.columns[0]), &*operand(&args.columns[1]))
}

fn integers(args: &Args<'_>, kernel: ArrowKernel) -> Result<ArrayRef> {
    by_column(args, kernel).map_err(|error| match error {
        ArrowError::ArithmeticOverflow(_) => out_of_range(args.result.data_type()),
        other => other.into(),
    })
}

fn integer_remainder(args: &Args<'_>) -> Result<ArrayRef> {
    args.map2(|a: i64, b: i64| if b == 0 { Err(Error::division_by_zero()) } else { Ok(a.wrapping_rem(b)) })
}

/// Shifts integers. As in PostgreSQL, bits that are shifted out are lost, and the count wraps around at 32 or 64.
fn shift(args: &Args<'_>, is_left: bool) -> Result<ArrayRef> {
    args.map2(|value: i64, count: i64| {
        let in_32_bits = || {
            if is_left { (value as i32).wrapping_shl(count as u32) } else { (value as i32).wrapping_shr(count as u32) }
        };
        Ok(match args.result.data_type() {
            DataType::Int16 => i64::from(in_32_bits() as i16),
            DataType::Int32 => i64::from(in_32_bits()),
            _ if is_left => value.wrapping_shl(count as u32),
            _ => value.wrapping_shr(count as u32),
        })
    })
}

/// Applies an operator to floats. Doubles go through Arrow's `kernel` first. Only if some result is not `ordinary` are
/// the rows computed again by `rule`, which decides whether that is an error.
fn floats(
    args: &Args<'_>,
    kernel: ArrowKernel,
    rule: fn(f64, f64) -> Result<f64>,
    ordinary: impl Fn(f64) -> bool,
) -> Result<ArrayRef> {
    let are_doubles = args.columns.iter().all(|column| *column.data_type() == DataType::Float64);
    if are_doubles {
        let results = by_column(args, kernel)?;
        if results.as_primitive::<Float64Type>().values().iter().fold(true, |all, &result| all & ordinary(result)) {
            return Ok(results);
        }
    }
    // Two `REAL`s are computed as doubles. A double is precise enough that rounding the result gives the exact `REAL`
    // one.
    args.map2(rule)
}

fn shapes(operands: &[Argument]) -> [(u8, u8); 2] {
    [0, 1].map(|index| numeric::shape(operands[index].field.data_type()).unwrap_or_default())
}

fn decimal_field(operands: &[Argument], whole: u8, scale: u8) -> Result<Field> {
    Ok(Field::new(
        "",
        numeric::result_type(operands.iter().map(|operand| operand.field.data_type()), whole, scale),
        true,
    ))
}

fn sum_type(operands: &[Argument], carry: u8) -> Result<Field> {
    let [(a, a_scale), (b, b_scale)] = shapes(operands);
    decimal_field(operands, (a - a_scale).max(b - b_scale) + carry, a_scale.max(b_scale))
}

fn product_type(operands: &[Argument]) -> Result<Field> {
    let [(a, a_scale), (b, b_scale)] = shapes(operands);
    decimal_field(operands, (a - a_scale) + (b - b_scale), a_scale + b_scale)
}

/// The scales of the two operands and of the result.
fn scales(args: &Args<'_>) -> [u8; 3] {
    [args.fields[0].data_type(), args.fields[1].data_type(), args.result.data_type()].map(numeric::scale_of)
}

/// The fast path for 128-bit decimals, with Arrow's kernel. That checks only that the digits fit in 128 bits, so the
/// precision is checked here. Returns `None` if the slow path is needed.
fn narrow_decimals(args: &Args<'_>, kernel: ArrowKernel) -> Option<ArrayRef> {
    let &DataType::Decimal128(precision, _) = args.result.data_type() else { return None };
    let results = by_column(args, kernel)
        .ok()?
        .as_primitive_opt::<Decimal128Type>()?
        .clone()
        .with_data_type(args.result.data_type().clone());
    (precision < numeric::MAX_DIGITS || results.validate_decimal_precision(precision).is_ok())
        .then(|| Arc::new(results) as _)
}

/// Returns a rule that brings the digits of both operands to the scale of the result.
fn aligner(args: &Args<'_>) -> impl Fn(i256, i256) -> Result<(i256, i256)> {
    let [a_scale, b_scale, scale] = scales(args);
    let factors = [a_scale, b_scale].map(|own| numeric::power_of_ten(scale - own).unwrap_or(i256::ONE));
    move |a, b| a.checked_mul(factors[0]).zip(b.checked_mul(factors[1])).ok_or_else(numeric::overflow)
}

fn decimal_sum(args: &Args<'_>, subtracts: bool) -> Result<ArrayRef> {
    let align = aligner(args);
    let by_row = || {
        args.map2(|a, b| {
            align(a, b).and_then(|(a, b)| {
                if subtracts { a.checked_sub(b) } else { a.checked_add(b) }.ok_or_else(numeric::overflow)
            })
        })
    };
    narrow_decimals(args, if subtracts { kernels::sub } else { kernels::add }).map_or_else(by_row, Ok)
}

fn decimal_remainder(args: &Args<'_>) -> Result<ArrayRef> {
    let align = aligner(args);
    args.map2(|a, b| align(a, b).and_then(|(a, b)| a.checked_rem(b).ok_or_else(Error::division_by_zero)))
}

fn decimal_product(args: &Args<'_>) -> Result<ArrayRef> {
    let [a_scale, b_scale, scale] = scales(args);
    let padding = scale.checked_sub(a_scale + b_scale).and_then(numeric::power_of_ten);
    let by_row = || {
        args.map2(|a: i256, b: i256| match padding.and_then(|padding| a.checked_mul(b)?.checked_mul(padding)) {
            Some(digits) => Ok(digits),
            None => {
                let product =
                    numeric::value_of(a, args.fields[0].data_type()) * numeric::value_of(b, args.fields[1].data_type());
                if product.is_zero() { Ok(i256::ZERO) } else { numeric::digits_in(&product, args.result.data_type()) }
            }
        })
    };
    narrow_decimals(args, kernels::mul).map_or_else(by_row, Ok)
}

fn decimal_quotient(args: &Args<'_>) -> Result<ArrayRef> {
    args.map2(|a, b| numeric::divide_digits([(a, args.fields[0].data_type()), (b, args.fields[1].data_type())]))
}
