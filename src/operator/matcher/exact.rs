//! Lowers arithmetic on integers, decimals and times to arithmetic on their digits.
//!
//! The engines hold no quotient. They compare one by multiplying it out, which tells how the rounded quotient compares
//! unless the two sides agree in about 14 digits. Such a test is left to the kernels, which alone define the result.

use arrow::datatypes::{DataType, i256};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Expr;

use super::lower::{Lowering, operation_of};
use crate::error::Result;
use crate::expr::{Call, SORT_KEY};
use crate::pattern::{Arithmetic, Scalar, Value};
use crate::types::numeric;
use crate::types::rows::out_of_range;
use crate::types::temporal::interval::without_months;
use crate::types::time;

/// The number `digits / divisor / 10^scale`.
#[derive(Clone)]
struct Fraction {
    digits: Scalar,
    scale: i32,
    quotient: Option<Quotient>,
}

/// The part of a [`Fraction`] that the kernels would have rounded.
#[derive(Clone)]
struct Quotient {
    divisor: Scalar,
    /// How much of the fraction's digits comes from the quotient. The rounding error is in proportion to it.
    share: Scalar,
    /// Whether nothing has been added to the quotient.
    is_alone: bool,
    /// Whether the fraction can equal a number only if the quotient needed no rounding. `1.0 / 3 * 3` is not 1.
    is_tie_exact: bool,
}

fn exact(operation: Arithmetic, a: Scalar, b: Scalar) -> Scalar {
    Scalar::Exact(operation, Box::new([a, b]))
}

fn times(factor: i128, digits: Scalar) -> Option<Scalar> {
    Some(match digits {
        _ if factor == 1 => digits,
        Scalar::Constant(constant) if let Some(digits) = constant.digits() => {
            Scalar::Constant(Value::exact(digits.checked_mul(factor)?))
        }
        _ => exact(Arithmetic::Multiply, digits, Scalar::Constant(Value::exact(factor))),
    })
}

fn scale_of(data_type: &DataType) -> Option<i32> {
    numeric::shape(data_type).map(|(_, scale)| scale.into())
}

impl Fraction {
    fn whole(digits: Scalar, scale: i32) -> Self {
        Self { digits, scale, quotient: None }
    }

    /// Changes the digits, and the quotient's share of them alike.
    fn map(mut self, change: impl Fn(Scalar) -> Option<Scalar>) -> Option<Self> {
        self.digits = change(self.digits)?;
        if let Some(quotient) = &mut self.quotient {
            quotient.share = change(quotient.share.clone())?;
        }
        Some(self)
    }

    fn at_scale(self, scale: i32) -> Option<Self> {
        let factor = 10_i128.checked_pow((scale - self.scale).try_into().ok()?)?;
        Some(Self { scale, ..self.map(|digits| times(factor, digits))? })
    }

    /// Brings the digits over the divisor of another fraction.
    fn over(self, other: &Option<Quotient>) -> Option<Self> {
        match other {
            Some(other) => self.map(|digits| Some(exact(Arithmetic::Multiply, digits, other.divisor.clone()))),
            None => Some(self),
        }
    }

    fn add(self, operation: Arithmetic, other: Self) -> Option<Self> {
        let (scale, quotients) = (self.scale.max(other.scale), [self.quotient.clone(), other.quotient.clone()]);
        let (a, b) = (self.at_scale(scale)?.over(&quotients[1])?, other.at_scale(scale)?.over(&quotients[0])?);
        let quotient = match (a.quotient, b.quotient) {
            (Some(_), Some(_)) => return None,
            (a, b) => a.or(b).map(|quotient| Quotient { is_alone: false, ..quotient }),
        };
        Some(Self { digits: exact(operation, a.digits, b.digits), scale, quotient })
    }

    fn multiply(self, other: Self) -> Option<Self> {
        let (mut product, factor) = if other.quotient.is_some() { (other, self) } else { (self, other) };
        product = product.map(|digits| Some(exact(Arithmetic::Multiply, digits, factor.digits.clone())))?;
        product.quotient.iter_mut().for_each(|quotient| quotient.is_tie_exact = false);
        factor.quotient.is_none().then(|| Self { scale: product.scale + factor.scale, ..product })
    }

    fn divide(self, other: Self) -> Option<Self> {
        let (share, is_plain) = (self.digits.clone(), self.quotient.is_none() && other.quotient.is_none());
        let quotient = Some(Quotient { divisor: other.digits, share, is_alone: true, is_tie_exact: true });
        is_plain.then(|| Self { digits: self.digits, scale: self.scale - other.scale, quotient })
    }

    /// Two numbers that compare as the two fractions do.
    fn compared_with(self, other: Self) -> Option<[Scalar; 2]> {
        let scale = self.scale.max(other.scale);
        let difference = match (self.quotient.clone(), other.quotient.clone()) {
            (None, None) => return Some([self.at_scale(scale)?.digits, other.at_scale(scale)?.digits]),
            // Two quotients that are near each other have about the same error, so the first stands for both.
            (Some(own), Some(theirs)) if own.is_alone && theirs.is_alone => {
                let divisor = exact(Arithmetic::Multiply, own.divisor.clone(), theirs.divisor.clone());
                let (mut this, other) = (self.over(&Some(theirs))?.at_scale(scale)?, other.over(&Some(own))?);
                let quotient = Some(Quotient { divisor, is_tie_exact: false, ..this.quotient.take()? });
                Self { quotient, ..this.add(Arithmetic::Subtract, Self { quotient: None, ..other })? }
            }
            _ => self.add(Arithmetic::Subtract, other)?,
        };
        let Quotient { divisor, share, is_tie_exact, .. } = difference.quotient?;
        let sign = Scalar::Sign { operands: Box::new([difference.digits, divisor, share]), is_tie_exact };
        Some([sign, Scalar::Constant(Value::Int(0))])
    }

    /// The digits at the scale of `to`, unless it is a quotient or has more places.
    fn digits_in(self, to: &DataType) -> Option<Scalar> {
        self.at_scale(scale_of(to)?).filter(|value| value.quotient.is_none()).map(|value| value.digits)
    }
}

/// Makes a value that its type cannot hold an error.
fn within(digits: Scalar, data_type: &DataType) -> Scalar {
    let highest = match *data_type {
        DataType::Int16 => i16::MAX.into(),
        DataType::Int32 => i32::MAX.into(),
        DataType::Decimal128(precision, _) => 10_i128.pow(precision.into()) - 1,
        _ => i64::MAX.into(),
    };
    let lowest = if data_type.is_decimal() { -highest } else { -highest - 1 };
    Scalar::Within { value: Box::new(digits), range: lowest..=highest, error: out_of_range(data_type) }
}

impl Lowering<'_> {
    /// The operands of a comparison of two numbers or lengths of time, if the engines can compute them.
    pub fn exact_operands(&mut self, left: &Expr, right: &Expr) -> Result<Option<[Scalar; 2]>> {
        Ok(self.fraction(left)?.zip(self.fraction(right)?).and_then(|(left, right)| left.compared_with(right)))
    }

    /// A call that gives an integer, a decimal of up to 38 digits, a time or a double, from exact operands.
    pub fn exact_call(&mut self, call: &Call, operands: &[Expr]) -> Result<Option<Scalar>> {
        let to = call.result().data_type();
        let digits = match (to, operands) {
            (DataType::Float64, [value]) if call.is_cast() => return self.as_double(value),
            (DataType::Timestamp(..), [time, Expr::Literal(interval, _)]) => self.shifted(call, time, interval)?,
            (DataType::Decimal256(..), _) => None,
            _ if scale_of(to).is_some() => self.computed(call, operands)?.and_then(|value| value.digits_in(to)),
            _ => None,
        };
        Ok(digits.map(|digits| within(digits, to)))
    }

    /// The digits of an exact number at the scale of `to`, which holds every value that it can have.
    pub fn digits_in(&mut self, value: &Expr, to: &DataType) -> Result<Option<Scalar>> {
        Ok(self.fraction(value)?.and_then(|value| value.digits_in(to)))
    }

    /// One division gives the nearest double, as long as the digits and the power of ten are doubles themselves.
    fn as_double(&mut self, value: &Expr) -> Result<Option<Scalar>> {
        const EXACT: i128 = 1 << f64::MANTISSA_DIGITS;
        let Some(Fraction { digits, scale: scale @ 0..=22, quotient: None }) = self.fraction(value)? else {
            return Ok(None);
        };
        let digits = Scalar::Within { value: Box::new(digits), range: -EXACT..=EXACT, error: numeric::overflow() };
        let digits = Scalar::ToFloat(Box::new(digits));
        let unit = Scalar::Constant(Value::Float(10_i128.pow(scale.unsigned_abs()) as f64));
        Ok(Some(Scalar::Floating(Arithmetic::Divide, Box::new([digits, unit]))))
    }

    /// A time plus or minus an interval whose length does not depend on the calendar.
    fn shifted(&mut self, call: &Call, time: &Expr, interval: &ScalarValue) -> Result<Option<Scalar>> {
        let to = call.result().data_type();
        let ScalarValue::IntervalMonthDayNano(Some(interval)) = interval else { return Ok(None) };
        let Some(operation) = operation_of(call) else { return Ok(None) };
        let has_plain_days = interval.days == 0 || call.zone().is_fixed() || matches!(to, DataType::Timestamp(_, None));
        let is_plain = interval.months == 0 && has_plain_days && call.argument(0).data_type() == to;
        let length = without_months(*interval);
        let Some(tick) = time::tick(to).map(i128::from).filter(|tick| is_plain && length % tick == 0) else {
            return Ok(None);
        };
        Ok(Some(exact(operation, self.scalar(time)?, Scalar::Constant(Value::exact(length / tick)))))
    }

    /// `None` unless `expr` is an exact number, or the length of the interval between two times.
    fn fraction(&mut self, expr: &Expr) -> Result<Option<Fraction>> {
        let data_type = self.type_of(expr)?;
        let Some(scale) = scale_of(&data_type) else { return Ok(None) };
        let is_long = matches!(data_type, DataType::Decimal256(..));
        Ok(match (expr, Call::of(expr)) {
            (Expr::Literal(ScalarValue::Decimal256(Some(digits), ..), _), _) => constant(*digits, &data_type),
            (Expr::Literal(ScalarValue::Decimal128(Some(it), ..), _), _) => constant(i256::from_i128(*it), &data_type),
            (Expr::Cast(cast), _) if scale_of(&self.type_of(&cast.expr)?).is_some() => self.fraction(&cast.expr)?,
            (_, Some((call, [interval]))) if call.function() == SORT_KEY => self.time_between(interval)?,
            (_, Some((call, operands))) if is_long => self.computed(call, operands)?,
            _ if is_long => None,
            _ => Some(Fraction::whole(self.scalar(expr)?, scale)),
        })
    }

    fn computed(&mut self, call: &Call, operands: &[Expr]) -> Result<Option<Fraction>> {
        let to = call.result().data_type();
        Ok(match (operation_of(call), operands) {
            (_, [value]) if call.is_cast() => {
                let keeps_places = scale_of(call.argument(0).data_type()) <= scale_of(to);
                self.fraction(value)?.filter(|_| keeps_places)
            }
            (Some(Arithmetic::Subtract), [a]) => self.fraction(a)?.and_then(|a| a.map(|digits| times(-1, digits))),
            (Some(operation), [a, b]) => self.fraction(a)?.zip(self.fraction(b)?).and_then(|(a, b)| match operation {
                Arithmetic::Divide if to.is_integer() => Some(Fraction::whole(exact(operation, a.digits, b.digits), 0)),
                Arithmetic::Divide => a.divide(b),
                Arithmetic::Multiply => a.multiply(b),
                Arithmetic::Add | Arithmetic::Subtract => a.add(operation, b),
            }),
            _ => None,
        })
    }

    /// In nanoseconds, as the sort key of an interval is.
    fn time_between(&mut self, interval: &Expr) -> Result<Option<Fraction>> {
        let Some((call, [later, earlier])) = Call::of(interval).filter(|(call, _)| call.function() == "-") else {
            return Ok(None);
        };
        let [from, to] = [0, 1].map(|index| call.argument(index).data_type());
        let Some(tick) = time::tick(from).filter(|_| from == to) else { return Ok(None) };
        let ticks = exact(Arithmetic::Subtract, self.scalar(later)?, self.scalar(earlier)?);
        Ok(times(tick.into(), ticks).map(|nanoseconds| Fraction::whole(nanoseconds, 0)))
    }
}

/// A constant without the zeros that only fill the scale of its type.
fn constant(digits: i256, data_type: &DataType) -> Option<Fraction> {
    let value = numeric::value_of(digits, data_type).normalized();
    let (digits, scale) = value.with_scale(value.fractional_digit_count().max(0)).into_bigint_and_exponent();
    Some(Fraction::whole(Scalar::Constant(Value::exact(digits.try_into().ok()?)), scale.try_into().ok()?))
}
