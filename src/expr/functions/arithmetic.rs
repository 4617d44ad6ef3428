//! Arithmetic and bitwise operators. A result that its type cannot hold is an error.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Datum, Scalar};
use arrow::compute::kernels::numeric as kernels;
use arrow::datatypes::{DataType, Decimal128Type, Field, Float64Type, i256};
use arrow::error::ArrowError;
use bigdecimal::Zero;

use crate::error::{Error, Result};
use crate::expr::function::{Args, Argument, ResultRule, Table};
use crate::types::Type::{Float4, Float8, Int2, Int4, Int8, Numeric};
use crate::types::rows::out_of_range;
use crate::types::{float, numeric};

type ArrowKernel = fn(&dyn Datum, &dyn Datum) -> Result<ArrayRef, ArrowError>;
type FloatRule = fn(f64, f64) -> Result<f64>;

pub(super) fn register(table: &mut Table) {
    for integer in [Int2, Int4, Int8] {
        let both = &[integer; 2];
        table.add("+", both, integer, |args| integers(args, kernels::add));
        table.add("-", both, integer, |args| integers(args, kernels::sub));
        table.add("*", both, integer, |args| integers(args, kernels::mul));
        table.add("/", both, integer, |args| integers(args, kernels::div));
        table.add("%, mod", both, integer, |args| args.map2(|a: i64, b| Ok(a.wrapping_rem(divisor(b)?))));
        table.add("&", both, integer, |args| args.map2(|a: i64, b: i64| Ok(a & b)));
        table.add("|", both, integer, |args| args.map2(|a: i64, b: i64| Ok(a | b)));
        table.add("#", both, integer, |args| args.map2(|a: i64, b: i64| Ok(a ^ b)));
        table.add("<<", &[integer, Int4], integer, |args| shift(args, i64::wrapping_shl));
        table.add(">>", &[integer, Int4], integer, |args| shift(args, i64::wrapping_shr));
        table.add("~", &[integer], integer, |args| args.map1(|value: i64| Ok(!value)));
        table.add("abs, @", &[integer], integer, |args| {
            args.map1(|value: i64| value.checked_abs().ok_or_else(|| out_of_range(&DataType::Int64)))
        });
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
    table.add("%, mod", &[Float8; 2], Float8, |args| args.map2(|a: f64, b: f64| Ok(a % divisor(b)?))).extension();
    for number in [Float4, Float8] {
        table.add("-", &[number], number, |args| args.map1(|value: f64| Ok(-value)));
        table.add("abs, @", &[number], number, |args| args.map1(|value: f64| Ok(value.abs())));
    }
    for number in [Int2, Int4, Int8, Numeric, Float4, Float8] {
        table.add("+", &[number], number, |args| Ok(args.columns[0].clone())).returning(AS_ARGUMENT);
    }
    table.add("-", &[Numeric], Numeric, |args| args.map1(|x: i256| Ok(x.wrapping_neg()))).returning(AS_ARGUMENT);
    table.add("abs, @", &[Numeric], Numeric, |args| args.map1(|x: i256| Ok(x.wrapping_abs()))).returning(AS_ARGUMENT);
    let both = &[Numeric; 2];
    table.add("+", both, Numeric, |args| decimal_sum(args, kernels::add, i256::checked_add)).returning(SUM_TYPE);
    table.add("-", both, Numeric, |args| decimal_sum(args, kernels::sub, i256::checked_sub)).returning(SUM_TYPE);
    table.add("*", both, Numeric, decimal_product).returning(product_type);
    table.add("/", both, Numeric, decimal_quotient).returning(|_| Ok(Field::new("", numeric::QUOTIENT, true)));
    table.add("%, mod", both, Numeric, decimal_remainder).returning(|operands| aligned_type(operands, 0));
}

/// The result rule of a function whose result has the precision and scale of its first argument.
const AS_ARGUMENT: ResultRule = |arguments| Ok(Field::new("", arguments[0].field.data_type().clone(), true));

const SUM_TYPE: ResultRule = |operands| aligned_type(operands, 1);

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

/// Fails for zero, which nothing can be divided by.
pub(super) fn divisor<T: Zero>(value: T) -> Result<T> {
    if value.is_zero() { Err(Error::division_by_zero()) } else { Ok(value) }
}

/// Shifts integers. As in PostgreSQL, bits that are shifted out are lost, and the count wraps around at 32 or 64.
fn shift(args: &Args<'_>, rule: impl Fn(i64, u32) -> i64) -> Result<ArrayRef> {
    args.map2(|value: i64, count: i64| {
        Ok(match args.result.data_type() {
            DataType::Int16 => i64::from(rule(value, count as u32 % 32) as i16),
            DataType::Int32 => i64::from(rule(value, count as u32 % 32) as i32),
            _ => rule(value, count as u32),
        })
    })
}

/// Applies an operator to floats. Doubles go through Arrow's `kernel` first. Only if some result is not `ordinary` are
/// the rows computed again by `rule`, which decides whether that is an error.
fn floats(args: &Args<'_>, kernel: ArrowKernel, rule: FloatRule, ordinary: impl Fn(f64) -> bool) -> Result<ArrayRef> {
    if args.columns.iter().all(|column| *column.data_type() == DataType::Float64) {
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
    let types = operands.iter().map(|operand| operand.field.data_type());
    Ok(Field::new("", numeric::result_type(types, whole, scale), true))
}

/// The type that holds either operand, with `carry` more digits before the point.
fn aligned_type(operands: &[Argument], carry: u8) -> Result<Field> {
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
    let results = by_column(args, kernel).ok()?;
    let results = results.as_primitive_opt::<Decimal128Type>()?.clone().with_data_type(args.result.data_type().clone());
    let fits = precision < numeric::MAX_DIGITS || results.validate_decimal_precision(precision).is_ok();
    fits.then(|| Arc::new(results) as _)
}

/// Applies `rule` to the digits of the operands, after it has brought both to the scale of the result.
fn map_aligned(args: &Args<'_>, rule: impl Fn(i256, i256) -> Result<i256>) -> Result<ArrayRef> {
    let [a_scale, b_scale, scale] = scales(args);
    let factors = [a_scale, b_scale].map(|own| numeric::power_of_ten(scale - own).unwrap_or(i256::ONE));
    let aligned = |digits: i256, factor| digits.checked_mul(factor).ok_or_else(numeric::overflow);
    args.map2(|a, b| rule(aligned(a, factors[0])?, aligned(b, factors[1])?))
}

fn decimal_sum(args: &Args<'_>, kernel: ArrowKernel, rule: impl Fn(i256, i256) -> Option<i256>) -> Result<ArrayRef> {
    narrow_decimals(args, kernel).map_or_else(|| map_aligned(args, |a, b| rule(a, b).ok_or_else(numeric::overflow)), Ok)
}

fn decimal_remainder(args: &Args<'_>) -> Result<ArrayRef> {
    map_aligned(args, |a, b| a.checked_rem(b).ok_or_else(Error::division_by_zero))
}

fn decimal_product(args: &Args<'_>) -> Result<ArrayRef> {
    let [a_scale, b_scale, scale] = scales(args);
    let padding = scale.checked_sub(a_scale + b_scale).and_then(numeric::power_of_ten);
    let value = |digits, index: usize| numeric::value_of(digits, args.fields[index].data_type());
    let multiply = |a: i256, b: i256| match padding.and_then(|padding| a.checked_mul(b)?.checked_mul(padding)) {
        Some(digits) => Ok(digits),
        None if a == i256::ZERO || b == i256::ZERO => Ok(i256::ZERO),
        None => numeric::digits_in(&(value(a, 0) * value(b, 1)), args.result.data_type()),
    };
    narrow_decimals(args, kernels::mul).map_or_else(|| args.map2(multiply), Ok)
}

fn decimal_quotient(args: &Args<'_>) -> Result<ArrayRef> {
    args.map2(|a, b| numeric::divide_digits([(a, args.fields[0].data_type()), (b, args.fields[1].data_type())]))
}
