//! Decimals for the engines, which see only their digits. Each rule gives what Arrow's kernel does by column.

use arrow::datatypes::{DECIMAL128_MAX_SCALE, DataType};
use datafusion::logical_expr::Operator;

use crate::pattern::{Arithmetic, Fold, Scalar, Value};

/// The digits of any 64-bit integer.
const INTEGER_DIGITS: i16 = 19;
/// A quotient has so many more places than its dividend.
const QUOTIENT_PLACES: i8 = 4;

/// The digits before the point, and after it.
fn shape(data_type: &DataType) -> Option<(i16, i8)> {
    match *data_type {
        DataType::Decimal128(digits, places @ 0..) => Some((i16::from(digits) - i16::from(places), places)),
        _ => None,
    }
}

fn power_of_ten(places: i8) -> Option<i128> {
    10_i128.checked_pow(places.try_into().ok()?)
}

fn times(factor: i128, digits: Scalar) -> Scalar {
    match factor {
        1 => digits,
        _ => Scalar::Exact(Arithmetic::Multiply, Box::new([digits, Scalar::Constant(Value::Wide(factor))])),
    }
}

/// The casts that can neither round nor overflow, and that to a double.
pub(super) fn cast(from: &DataType, to: &DataType) -> Option<Box<dyn FnOnce(Scalar) -> Scalar>> {
    match (shape(from), shape(to)) {
        (Some((_, places)), None) if *to == DataType::Float64 => Some(Box::new(move |digits| {
            let divisor = Scalar::Constant(Value::Float(10_f64.powi(places.into())));
            Scalar::Arithmetic(Arithmetic::Divide, Box::new([Scalar::ToFloat(Box::new(digits)), divisor]))
        })),
        (None, Some((INTEGER_DIGITS.., places))) if from.is_signed_integer() => {
            power_of_ten(places).map(|factor| Box::new(move |int| times(factor, Scalar::IntToWide(Box::new(int)))) as _)
        }
        (Some(from), Some(to)) if from.0 <= to.0 => {
            power_of_ten(to.1 - from.1).map(|factor| Box::new(move |digits| times(factor, digits)) as _)
        }
        _ => None,
    }
}

pub(super) fn arithmetic(
    left: &DataType,
    operator: Operator,
    right: &DataType,
) -> Option<impl FnOnce(Scalar, Scalar) -> Scalar + use<>> {
    let ((_, a), (_, b)) = shape(left).zip(shape(right))?;
    let (operation, a_shift, b_shift) = match operator {
        Operator::Plus => (Arithmetic::Add, a.max(b) - a, a.max(b) - b),
        Operator::Minus => (Arithmetic::Subtract, a.max(b) - a, a.max(b) - b),
        Operator::Multiply if a + b <= DECIMAL128_MAX_SCALE => (Arithmetic::Multiply, 0, 0),
        Operator::Divide if a + QUOTIENT_PLACES <= DECIMAL128_MAX_SCALE => (Arithmetic::Divide, QUOTIENT_PLACES + b, 0),
        _ => return None,
    };
    let factors = power_of_ten(a_shift).zip(power_of_ten(b_shift))?;
    Some(move |a, b| Scalar::Exact(operation, Box::new([times(factors.0, a), times(factors.1, b)])))
}

/// An average of so many whole digits cannot overflow a result that has as many.
pub(super) fn average(values: &DataType, result: &DataType) -> Option<Fold> {
    let (values, result) = shape(values).zip(shape(result)).filter(|(values, result)| values.0 <= result.0)?;
    power_of_ten(result.1 - values.1)?.try_into().ok().map(Fold::DecimalAverage)
}
