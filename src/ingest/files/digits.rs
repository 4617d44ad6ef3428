//! Finds the type that holds a column's numbers without losing a digit.

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType};

/// A double keeps any number of this many significant digits.
const DOUBLE_DIGITS: usize = 15;

/// How many digits the numbers of a column need. The numbers must be plain: a decimal point, and no other marks.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Digits {
    /// The most digits before the point.
    whole: i64,
    /// The most digits after the point.
    scale: i64,
    exceeds_bigint: bool,
    /// Whether a double would change some whole number.
    has_long_integer: bool,
    /// Whether a double would change some number that has a fraction or an exponent.
    has_long_fraction: bool,
}

impl Digits {
    /// Takes a number into account, and returns whether it is the first of its kind that a double would change.
    #[inline]
    pub fn observe(&mut self, number: &str) -> bool {
        let size = if number.starts_with(['+', '-']) { &number[1..] } else { number };
        let leading_digits = |text: &str| text.bytes().position(|byte| !byte.is_ascii_digit()).unwrap_or(text.len());
        let (whole, rest) = size.split_at(leading_digits(size));
        if rest.is_empty() {
            self.whole = self.whole.max(whole.len() as i64);
            return whole.len() > DOUBLE_DIGITS && self.observe_long_integer(number);
        }
        let rest = rest.strip_prefix('.').unwrap_or(rest);
        let (fraction, exponent) = rest.split_at(leading_digits(rest));
        // `Infinity` also gets here. It is given an exponent that is too large for any decimal type.
        let exponent = exponent.get(1..).map_or(0, |power| power.parse().unwrap_or(i32::MAX));
        self.whole = self.whole.max(whole.len() as i64 + i64::from(exponent));
        self.scale = self.scale.max(fraction.len() as i64 - i64::from(exponent));
        let is_safe = whole.len() + fraction.len() <= DOUBLE_DIGITS && exponent.unsigned_abs() < 290;
        let is_first = !is_safe && !self.has_long_fraction && !survives_double(size, whole, fraction, exponent);
        self.has_long_fraction |= is_first;
        is_first
    }

    fn observe_long_integer(&mut self, number: &str) -> bool {
        let value = number.parse::<i64>();
        self.exceeds_bigint |= value.is_err();
        let is_long = !value.is_ok_and(|value| value.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS);
        is_long && !std::mem::replace(&mut self.has_long_integer, true)
    }

    pub fn merge(&mut self, other: Self) {
        (self.whole, self.scale) = (self.whole.max(other.whole), self.scale.max(other.scale));
        self.exceeds_bigint |= other.exceeds_bigint;
        self.has_long_integer |= other.has_long_integer;
        self.has_long_fraction |= other.has_long_fraction;
    }

    /// The narrowest decimal that holds all the numbers, if there is one.
    pub fn decimal(self) -> Option<DataType> {
        let precision = (self.whole + self.scale).max(1);
        (precision <= DECIMAL128_MAX_PRECISION.into())
            .then_some(DataType::Decimal128(precision as u8, self.scale as i8))
    }

    /// Returns the type for the numbers. Whole numbers that are too long for it are mostly identifiers, so their column
    /// stays text.
    pub fn data_type(self, has_fractions: bool) -> DataType {
        match has_fractions {
            false if self.exceeds_bigint => DataType::Utf8,
            false => DataType::Int64,
            true if self.has_long_fraction => self.decimal().unwrap_or(DataType::Utf8),
            true if self.has_long_integer => DataType::Utf8,
            true => DataType::Float64,
        }
    }
}

/// Whether the nearest double, printed to as many digits, gives the number back. That holds for what programs print
/// from doubles, such as `0.10000000000000001`.
fn survives_double(size: &str, whole: &str, fraction: &str, exponent: i32) -> bool {
    let Ok(double) = size.parse::<f64>() else { return false };
    if exponent == 0 && is_within_half_a_digit(double, whole, fraction) == Some(true) {
        return true;
    }
    let significant = |digits: &str| digits.replace('.', "").trim_matches('0').to_owned();
    let own = significant(&[whole, fraction].concat());
    let is_same = |printed: String| printed.split_once('e').is_some_and(|(digits, _)| significant(digits) == own);
    own.is_empty() || is_same(format!("{double:e}")) || is_same(format!("{double:.*e}", own.len().min(800) - 1))
}

/// The test of [`survives_double`] in integer arithmetic, which is much faster than printing. Returns `None` if the
/// integers would overflow.
fn is_within_half_a_digit(double: f64, whole: &str, fraction: &str) -> Option<bool> {
    const FRACTION_BITS: u32 = f64::MANTISSA_DIGITS - 1;
    const EXPONENT_BIAS: u32 = 1_023;
    let mut digits = whole.bytes().chain(fraction.bytes());
    let written = digits.try_fold(0_u64, |value, digit| value.checked_mul(10)?.checked_add((digit - b'0').into()))?;
    // The double is `mantissa / binary`, and the number is `written / decimal`.
    let mantissa = double.to_bits() & ((1 << FRACTION_BITS) - 1) | 1 << FRACTION_BITS;
    let shift = (EXPONENT_BIAS + FRACTION_BITS).checked_sub((double.to_bits() >> FRACTION_BITS) as u32)?;
    let (binary, decimal) = (1_u128.checked_shl(shift)?, 10_u128.checked_pow(fraction.len() as u32)?);
    let error = decimal.checked_mul(mantissa.into())?.abs_diff(binary.checked_mul(written.into())?);
    Some(error <= binary / 2)
}
