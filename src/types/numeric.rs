//! `NUMERIC`. A column has a fixed scale, and one of three forms:
//!
//! - `Decimal128(p, s)` for declared columns, literals, and sums and products whose digits are known to fit.
//! - [`WIDE`] for exact results whose scale depends on the values, such as a text that is cast to `NUMERIC`.
//! - [`QUOTIENT`] for quotients, averages and what is computed from them. Only this form is ever rounded unasked.
//!
//! Rules that have no fast path compute on one [`BigDecimal`] at a time.

use std::fmt::Write;
use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, Decimal256Array};
use arrow::datatypes::DataType::{self, Decimal128, Decimal256};
use arrow::datatypes::{Decimal128Type, Decimal256Type, i256};
use bigdecimal::num_bigint::BigInt;
use bigdecimal::{BigDecimal, RoundingMode, Signed, ToPrimitive, Zero};

use super::rows::{Input, Output, Reader, primitive};
use super::sql_type::BARE_NUMERIC;
pub(crate) use super::sql_type::WIDE;
use crate::error::{Code, Error, Result};

pub(crate) const MAX_DIGITS: u8 = 38;
/// The type of quotients. It has one digit of precision fewer than [`WIDE`], only so that the two can be told apart:
/// the Arrow type is all that every plan node keeps.
pub(crate) const QUOTIENT: DataType = Decimal256(75, 38);

/// A rounded result has at least so many digits right, or is an error.
const ACCURATE_DIGITS: u64 = 15;
/// PostgreSQL gives a quotient at least so many significant digits.
const QUOTIENT_DIGITS: i64 = 16;

/// The precision and the scale of a type that holds exact numbers.
pub(crate) fn shape(data_type: &DataType) -> Option<(u8, u8)> {
    match *data_type {
        DataType::Int16 => Some((5, 0)),
        DataType::Int32 => Some((10, 0)),
        DataType::Int64 => Some((19, 0)),
        Decimal128(digits, scale @ 0..) | Decimal256(digits, scale @ 0..) => Some((digits, scale as u8)),
        _ => None,
    }
}

/// The places after the point. A type that holds no exact numbers has none.
pub(crate) fn scale_of(data_type: &DataType) -> u8 {
    shape(data_type).map_or(0, |(_, scale)| scale)
}

/// The type for an exact result of `operands` that can have so many digits before and after the point.
pub(crate) fn result_type<'a>(operands: impl IntoIterator<Item = &'a DataType>, whole: u8, scale: u8) -> DataType {
    let wide = operands.into_iter().filter(|operand| matches!(operand, Decimal256(..)));
    match wide.max_by_key(|&operand| *operand == QUOTIENT) {
        Some(&QUOTIENT) => QUOTIENT,
        None if whole + scale <= MAX_DIGITS => Decimal128((whole + scale).max(1), scale as i8),
        // Twenty digits before the point are room enough for sums of sums.
        None if scale <= 18 => Decimal128(MAX_DIGITS, scale as i8),
        _ => WIDE,
    }
}

/// The narrowest type that holds every value of each of `types`.
pub(crate) fn common_type(types: &[&DataType]) -> DataType {
    let shapes = || types.iter().filter_map(|data_type| shape(data_type));
    let whole = shapes().map(|(digits, scale)| digits.saturating_sub(scale)).max().unwrap_or(0);
    let scale = shapes().map(|(_, scale)| scale).max().unwrap_or(0);
    let is_sure_to_fit = whole + scale <= MAX_DIGITS;
    result_type(types.iter().copied().chain((!is_sure_to_fit).then_some(&WIDE)), whole, scale)
}

/// The narrowest type that holds `value` with the places that it is written with, if there is one.
pub(crate) fn type_of(value: &BigDecimal) -> Option<DataType> {
    let (whole, scale) = (whole_digits(value), value.fractional_digit_count().max(0));
    match whole + scale {
        digits @ ..=38 => Some(Decimal128(digits.max(1) as u8, scale as i8)),
        _ => digits_in(value, &WIDE).ok().map(|_| WIDE),
    }
}

fn whole_digits(value: &BigDecimal) -> i64 {
    if value.is_zero() { 0 } else { (value.digits() as i64).saturating_sub(value.fractional_digit_count()).max(0) }
}

/// Whether the scale of a type is only the most that it can hold, so that trailing zeros are not shown.
fn hides_trailing_zeros(data_type: &DataType) -> bool {
    matches!(shape(data_type), Some((MAX_DIGITS.., scale)) if scale >= scale_of(&BARE_NUMERIC))
}

/// Returns ten to the power `exponent`, or `None` if that does not fit in 256 bits.
pub(crate) fn power_of_ten(exponent: u8) -> Option<i256> {
    static POWERS: LazyLock<Vec<i256>> = LazyLock::new(|| {
        std::iter::successors(Some(i256::ONE), |power| power.checked_mul(i256::from_i128(10))).collect()
    });
    POWERS.get(usize::from(exponent)).copied()
}

pub(crate) fn overflow() -> Error {
    Code::OutOfRange
        .error(format!("numeric value out of range: it needs more than {MAX_DIGITS} digits"))
        .with_hint("Cast an operand to DOUBLE PRECISION, or round it to fewer places.")
}

/// Makes a column of digits that are at the scale of `to`.
pub(crate) fn digits_column(digits: impl Iterator<Item = Result<Option<i256>>>, to: &DataType) -> Result<ArrayRef> {
    let limit = shape(to).and_then(|(precision, _)| power_of_ten(precision)).ok_or_else(overflow)?;
    let digits = digits.map(|digits| match digits? {
        Some(digits) if digits >= limit || digits <= limit.wrapping_neg() => Err(overflow()),
        digits => Ok(digits),
    });
    Ok(match to {
        Decimal128(..) => {
            let narrow = digits.map(|digits| Ok(digits?.map(i256::as_i128)));
            Arc::new(narrow.collect::<Result<Decimal128Array>>()?.with_data_type(to.clone()))
        }
        _ => Arc::new(digits.collect::<Result<Decimal256Array>>()?.with_data_type(to.clone())),
    })
}

/// The value of `digits` in a column of `data_type`, with the places that PostgreSQL would show.
pub(crate) fn value_of(digits: i256, data_type: &DataType) -> BigDecimal {
    let (digits, scale) = as_shown(digits, data_type);
    let digits = digits.to_i128().map_or_else(|| BigInt::from_signed_bytes_le(&digits.to_le_bytes()), BigInt::from);
    BigDecimal::new(digits, scale.into())
}

/// Returns the digits of a value of `data_type` and their scale, without the zeros that are not shown.
fn as_shown(digits: i256, data_type: &DataType) -> (i256, u8) {
    let scale = scale_of(data_type);
    if hides_trailing_zeros(data_type) { without_trailing_zeros(digits, scale) } else { (digits, scale) }
}

/// Drops the trailing zeros of a fraction, and returns the remaining digits and their scale.
fn without_trailing_zeros(mut digits: i256, mut scale: u8) -> (i256, u8) {
    for step in [32, 16, 8, 4, 2, 1] {
        // A multiple of 10 to some power is also one of 2 to that power, which is quicker to see.
        if let Some(power) = power_of_ten(step).filter(|_| step <= scale && digits.trailing_zeros() >= step.into())
            && let quotient = digits.wrapping_div(power)
            && quotient.wrapping_mul(power) == digits
        {
            (digits, scale) = (quotient, scale - step);
        }
    }
    (digits, scale)
}

/// The digits of `value` at the scale of `to`. Only a [`QUOTIENT`] is rounded to get there.
pub(crate) fn digits_in(value: &BigDecimal, to: &DataType) -> Result<i256> {
    let (precision, scale) = shape(to).ok_or_else(overflow)?;
    if whole_digits(value) > i64::from(precision - scale) {
        return Err(overflow());
    }
    let rounded = round(value, scale.into(), RoundingMode::HalfUp);
    if rounded != *value && !(*to == QUOTIENT && is_accurate(&rounded)) {
        return Err(Code::OutOfRange
            .error(format!("numeric value out of range: it needs more than {scale} decimal places"))
            .with_hint("Round it, or cast it to a NUMERIC(precision, scale) or to DOUBLE PRECISION."));
    }
    let digits = rounded.with_scale(scale.into()).into_bigint_and_exponent().0;
    if let Some(narrow) = digits.to_i128() {
        return Ok(i256::from_i128(narrow));
    }
    let (bytes, mut wide) = (digits.to_signed_bytes_le(), [if digits.is_negative() { 0xff } else { 0 }; 32]);
    wide.get_mut(..bytes.len()).ok_or_else(overflow)?.copy_from_slice(&bytes);
    Ok(i256::from_le_bytes(wide))
}

/// Whether a value that has been rounded still has the digits that a quotient must have.
pub(super) fn is_accurate(rounded: &BigDecimal) -> bool {
    rounded.digits() > ACCURATE_DIGITS
}

/// Rounds to `places` places, which may be negative. A value that has no more places is returned as it is.
pub(crate) fn round(value: &BigDecimal, places: i64, mode: RoundingMode) -> BigDecimal {
    match value.fractional_digit_count().saturating_sub(places) {
        ..=0 => value.clone(),
        // The library would write out every zero between the last digit and the place.
        dropped if dropped > value.digits() as i64 + 1 => {
            BigDecimal::new(value.as_bigint_and_scale().0.signum(), places + 2).with_scale_round(places, mode)
        }
        _ => value.with_scale_round(places, mode),
    }
}

/// Divides, and rounds a tie away from zero.
pub(crate) fn divide_rounding(dividend: i256, divisor: i256) -> i256 {
    let half = (divisor.wrapping_abs() >> 1_u8) * dividend.signum();
    match dividend.wrapping_add(half).to_i128().zip(divisor.to_i128()).and_then(|(a, b)| a.checked_div(b)) {
        Some(quotient) => i256::from_i128(quotient),
        None => dividend.wrapping_add(half).wrapping_div(divisor),
    }
}

/// The facts about a number from which PostgreSQL chooses the scale of a quotient. It counts in base 10,000.
struct Magnitude {
    /// The power of 10,000 of the first digit in that base, and that digit.
    weight: i64,
    first: u32,
    scale: i64,
}

impl Magnitude {
    /// `leading(n)` returns the first `n` of the `length` decimal digits, filled up with zeros.
    fn new(length: u64, scale: i64, leading: impl FnOnce(u32) -> u32) -> Self {
        let exponent = length as i64 - 1 - scale;
        let first = leading(exponent.rem_euclid(4) as u32 + 1);
        Self { weight: if first == 0 { 0 } else { exponent.div_euclid(4) }, first, scale }
    }

    fn of_digits(digits: i128, scale: u8) -> Self {
        let (digits, length) = (digits.unsigned_abs(), digits.unsigned_abs().checked_ilog10().unwrap_or(0) + 1);
        Self::new(length.into(), scale.into(), |wanted| match length.checked_sub(wanted) {
            Some(dropped) => (digits / 10_u128.pow(dropped)) as u32,
            None => digits as u32 * 10_u32.pow(wanted - length),
        })
    }

    fn of(value: &BigDecimal) -> Self {
        let digits = value.as_bigint_and_scale().0.magnitude().to_string();
        Self::new(digits.len() as u64, value.fractional_digit_count(), |wanted| {
            let padded = digits.bytes().chain(std::iter::repeat(b'0')).take(wanted as usize);
            padded.fold(0, |first, digit| first * 10 + u32::from(digit - b'0'))
        })
    }

    fn scale_of_quotient(&self, divisor: &Self) -> i64 {
        let weight = self.weight - divisor.weight - i64::from(self.first <= divisor.first);
        (QUOTIENT_DIGITS - 4 * weight).max(self.scale).max(divisor.scale).max(0)
    }
}

/// The quotient, rounded where PostgreSQL rounds it.
pub(crate) fn divide(dividend: &BigDecimal, divisor: &BigDecimal) -> Result<BigDecimal> {
    if divisor.is_zero() {
        return Err(Error::division_by_zero());
    }
    let scale = Magnitude::of(dividend).scale_of_quotient(&Magnitude::of(divisor));
    let (divisor, divisor_scale) = divisor.as_bigint_and_scale();
    // One extra digit is computed, which decides the rounding.
    let dividend = dividend.with_scale(scale + 1 + divisor_scale).into_bigint_and_exponent().0;
    Ok(BigDecimal::new(dividend / &*divisor, scale + 1).with_scale_round(scale, RoundingMode::HalfUp))
}

/// Like [`divide`], for the digits of two columns of the given types. Returns the digits of a [`QUOTIENT`]. Small
/// numbers need no allocation.
pub(crate) fn divide_digits([dividend, divisor]: [(i256, &DataType); 2]) -> Result<i256> {
    let small = |(digits, data_type): (i256, &DataType)| {
        let (digits, scale) = as_shown(digits, data_type);
        Some((digits.to_i128()?, scale))
    };
    let quickly = || {
        let ((a, a_scale), (b, b_scale)) = (small(dividend)?, small(divisor).filter(|&(digits, _)| digits != 0)?);
        let scale = Magnitude::of_digits(a, a_scale).scale_of_quotient(&Magnitude::of_digits(b, b_scale));
        let padding = power_of_ten(MAX_DIGITS.checked_sub(scale.try_into().ok()?)?)?;
        let shifted = power_of_ten(scale as u8 + b_scale - a_scale)?.checked_mul(i256::from_i128(a))?;
        divide_rounding(shifted, i256::from_i128(b)).checked_mul(padding)
    };
    match quickly() {
        Some(digits) => Ok(digits),
        None => digits_in(&divide(&value_of(dividend.0, dividend.1), &value_of(divisor.0, divisor.1))?, &QUOTIENT),
    }
}

/// Returns the double that is nearest to `digits` at `scale`.
pub(crate) fn to_double(digits: i256, scale: u8) -> f64 {
    /// Integers below this, and powers of ten up to the 22nd, are doubles. So one division rounds correctly.
    const EXACT: i128 = 1 << f64::MANTISSA_DIGITS;
    let quickly = |(digits, scale): (i256, u8)| {
        let digits = digits.to_i128().filter(|digits| digits.abs() <= EXACT && scale <= 22)?;
        Some(digits as i64 as f64 / power_of_ten(scale)?.as_i128() as f64)
    };
    quickly((digits, scale)).unwrap_or_else(|| {
        let (digits, scale) = without_trailing_zeros(digits, scale);
        quickly((digits, scale)).unwrap_or_else(|| match digits.to_i128() {
            Some(narrow) => format!("{narrow}e-{scale}").parse().unwrap_or(f64::NAN),
            None => format!("{digits}e-{scale}").parse().unwrap_or(f64::NAN),
        })
    })
}

/// The nearest double, or infinity.
pub(crate) fn nearest_double(value: &BigDecimal) -> f64 {
    let (digits, scale) = value.as_bigint_and_scale();
    format!("{digits}e{}", -scale).parse().unwrap_or(f64::NAN)
}

/// Converts a float, rounded to `digits` significant digits. PostgreSQL keeps 15 of a double and 6 of a `REAL`.
pub(crate) fn from_float(value: f64, digits: usize) -> Result<BigDecimal> {
    let not_a_number = || Code::Unsupported.error("a numeric cannot be NaN or infinite");
    let value = parse(&format!("{value:.*e}", digits - 1)).ok_or_else(not_a_number)?.normalized();
    Ok(if value.fractional_digit_count() < 0 { value.with_scale(0) } else { value })
}

/// Reads digits with an optional point and exponent. `None` for any other text.
pub(crate) fn parse(text: &str) -> Option<BigDecimal> {
    /// The library's time grows with the square of a number's length, so the length is limited.
    const MAX_LENGTH: usize = 16_384;
    // The library also takes underscores, and a sign after the point. Rust's reader of floats has the right grammar.
    let is_number = text.len() <= MAX_LENGTH && text.parse::<f64>().is_ok();
    let value: BigDecimal = is_number.then(|| text.parse().ok())??;
    (value.fractional_digit_count().unsigned_abs() <= MAX_LENGTH as u64).then_some(value)
}

/// The fast path for a plain text such as `-12.50`, which returns its digits at `scale`. If it returns `None`, the
/// caller uses [`parse`].
pub(super) fn parse_plain(text: &str, scale: u8) -> Option<i256> {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let padding = power_of_ten(scale.checked_sub(fraction.len().try_into().ok()?)?)?;
    let mut digits = whole.bytes().chain(fraction.bytes());
    let append = |digits: i128, next: u8| next.is_ascii_digit().then(|| digits * 10 + i128::from(next - b'0'));
    let digits = (1..=38).contains(&(whole.len() + fraction.len())).then(|| digits.try_fold(0, append))??;
    i256::from_i128(if unsigned.len() < text.len() { -digits } else { digits }).checked_mul(padding)
}

pub(super) fn write(column: &dyn Array, row: usize, out: &mut String) {
    let (start, scale) = (out.len(), usize::from(scale_of(column.data_type())));
    let (is_negative, digits) = match column.as_primitive_opt::<Decimal128Type>().map(|column| column.value(row)) {
        Some(digits) => (digits < 0, digits.unsigned_abs().to_string()),
        None => {
            let digits = column.as_primitive::<Decimal256Type>().value(row);
            (digits.is_negative(), digits.wrapping_abs().to_string())
        }
    };
    _ = write!(out, "{}{digits:0>width$}", if is_negative { "-" } else { "" }, width = scale + 1);
    if scale > 0 {
        out.insert(out.len() - scale, '.');
        if hides_trailing_zeros(column.data_type()) {
            out.truncate(start + out[start..].trim_end_matches('0').trim_end_matches('.').len());
        }
    }
}

/// Reads a `NUMERIC` or an integer.
impl<'a> Input<'a> for BigDecimal {
    fn reader(column: &'a dyn Array) -> Option<Reader<'a, Self>> {
        let digits = i256::reader(column)?;
        Some(Box::new(move |row| value_of(digits(row), column.data_type())))
    }
}

impl Output for BigDecimal {
    fn column(values: Vec<Option<Self>>, to: &DataType) -> Result<ArrayRef> {
        digits_column(values.iter().map(|value| value.as_ref().map(|value| digits_in(value, to)).transpose()), to)
    }
}

/// Reads the digits of a `NUMERIC` or an integer, without the point.
impl<'a> Input<'a> for i256 {
    fn reader(column: &'a dyn Array) -> Option<Reader<'a, Self>> {
        primitive::<Decimal128Type, _>(column, Self::from_i128)
            .or_else(|| primitive::<Decimal256Type, _>(column, |digits| digits))
            .or_else(|| i64::reader(column).map(|value| Box::new(move |row| Self::from(value(row))) as _))
    }
}

/// The digits must already be at the scale of the column.
impl Output for i256 {
    fn column(values: Vec<Option<Self>>, to: &DataType) -> Result<ArrayRef> {
        digits_column(values.into_iter().map(Ok), to)
    }
}
