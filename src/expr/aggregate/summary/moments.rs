//! The variance and the standard deviation, from summaries that can be joined without a loss of digits.

use arrow::array::ArrayRef;
use arrow::datatypes::i256;
use bigdecimal::num_bigint::{BigInt, BigUint};
use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive};
use serde::{Deserialize, Serialize};

use super::{Summary, Wanted, Wide, WideSum};
use crate::error::Result;
use crate::types::rows::Output;
use crate::types::{float, numeric};

/// The summary of floats in a window. It is joined by the formula of Chan, Golub and LeVeque, which subtracts no sums
/// of squares.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Moments {
    pub count: f64,
    pub mean: f64,
    /// The sum of the squared distances from the mean. It is infinite once it has overflowed.
    pub squares: f64,
}

impl Summary for Moments {
    type Value = f64;

    fn of(value: f64) -> Self {
        Self { count: 1.0, mean: value, squares: if value.is_finite() { 0.0 } else { f64::NAN } }
    }

    fn then(self, later: Self) -> Self {
        if later.count == 0.0 || self.squares.is_infinite() {
            return self;
        }
        if self.count == 0.0 || later.squares.is_infinite() {
            return later;
        }
        let (count, distance) = (self.count + later.count, later.mean - self.mean);
        let shift = distance * later.count / count;
        Self { count, mean: self.mean + shift, squares: self.squares + later.squares + distance * shift * self.count }
    }

    fn results(summaries: &[Self], wanted: &Wanted) -> Result<ArrayRef> {
        if summaries.iter().any(|moments| moments.squares.is_infinite()) {
            return Err(float::overflow());
        }
        let results = summaries.iter().map(|moments| wanted.spread(moments.count, moments.squares));
        f64::column(results.collect(), &wanted.output)
    }
}

/// The square of any digits has eight words, and one more holds the carries of any number of rows.
const WORDS: usize = 9;

/// The summary of integers or `NUMERIC`s. It is exact, so large values with a small spread lose nothing.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct ExactMoments {
    pub(super) total: WideSum,
    /// The sum of the squares of the digits, with its lowest word first.
    pub(super) squares: [u64; WORDS],
}

impl ExactMoments {
    /// `None` if no digits have squares that large.
    pub fn new(total: WideSum, sum_of_squares: &BigUint) -> Option<Self> {
        let (words, mut squares) = (sum_of_squares.to_u64_digits(), [0; WORDS]);
        squares.get_mut(..words.len())?.copy_from_slice(&words);
        Some(Self { total, squares })
    }

    /// The count times the sum of the squared distances of the digits from their mean. It is rounded only once.
    fn scatter(&self) -> f64 {
        let (sum, count) = (i256::from(self.total.sum), self.total.count);
        let quickly = || {
            let [low, high, 0, 0, 0, 0, 0, 0, 0] = self.squares else { return None };
            let (squares, sum) = (u128::from(high) << 64 | u128::from(low), sum.to_i128()?.unsigned_abs());
            Some(squares.checked_mul(count.into())?.saturating_sub(sum.checked_mul(sum)?) as f64)
        };
        quickly().unwrap_or_else(|| self.exact_scatter().to_f64().unwrap_or(f64::NAN).max(0.0))
    }

    fn exact_scatter(&self) -> BigInt {
        let squares = BigUint::from_bytes_le(self.squares.map(u64::to_le_bytes).as_flattened());
        let sum = BigInt::from_signed_bytes_le(&i256::from(self.total.sum).to_le_bytes());
        BigInt::from(squares * self.total.count) - &sum * &sum
    }

    /// PostgreSQL gives a standard deviation only the places of its variance, which are few if that is large.
    fn rounded_root(&self, wanted: &Wanted) -> Option<f64> {
        let (count, scale) = (self.total.count, i64::from(numeric::scale_of(&wanted.input)));
        // The type of a bare `NUMERIC` says no places, so those of the sum stand for those of the values.
        let own = numeric::value_of(self.total.sum.into(), &wanted.input).fractional_digit_count();
        let scatter = BigDecimal::new(self.exact_scatter(), 2 * scale).normalized();
        let scatter = scatter.with_scale(scatter.fractional_digit_count().max(2 * own));
        let pairs = BigDecimal::from(count) * BigDecimal::from(count - u64::from(wanted.function.ends_with("_samp")));
        let variance = numeric::divide(&scatter, &pairs).ok()?;
        let root = numeric::round(&variance.sqrt()?, variance.fractional_digit_count(), RoundingMode::HalfUp);
        Some(numeric::nearest_double(&root))
    }
}

impl Summary for ExactMoments {
    type Value = Wide;

    #[inline]
    fn of(value: Wide) -> Self {
        let (low, high) = i256::from(value).wrapping_abs().to_parts();
        let (words, mut squares) = ([low as u64, (low >> 64) as u64, high as u64, (high >> 64) as u64], [0; WORDS]);
        for (first, &a) in words.iter().enumerate().filter(|&(_, &word)| word != 0) {
            let mut carry = 0;
            for (second, &b) in words.iter().enumerate() {
                (squares[first + second], carry) = a.carrying_mul_add(b, squares[first + second], carry);
            }
            squares[first + words.len()] = carry;
        }
        Self { total: WideSum::of(value), squares }
    }

    #[inline]
    fn then(mut self, later: Self) -> Self {
        let mut carry = false;
        for (word, other) in self.squares.iter_mut().zip(later.squares) {
            (*word, carry) = word.carrying_add(other, carry);
        }
        Self { total: self.total.then(later.total), ..self }
    }

    fn results(summaries: &[Self], wanted: &Wanted) -> Result<ArrayRef> {
        if summaries.iter().any(|moments| moments.total.has_overflowed()) {
            return Err(numeric::overflow());
        }
        let scale = numeric::scale_of(&wanted.input);
        let unit = BigUint::from(100_u8).pow(scale.into()).to_f64().unwrap_or(f64::NAN);
        let result = |moments: &Self| {
            let count = moments.total.count as f64;
            let spread = wanted.spread(count, moments.scatter() / (count * unit))?;
            // PostgreSQL's rounding leaves 15 digits of a smaller standard deviation.
            let is_rounded = spread >= 1_000.0 && wanted.function.starts_with("stddev");
            Some(if is_rounded { moments.rounded_root(wanted).unwrap_or(spread) } else { spread })
        };
        f64::column(summaries.iter().map(result).collect(), &wanted.output)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_widest_digits_with_a_small_spread_lose_nothing() {
        let large = numeric::power_of_ten(75).unwrap().wrapping_neg();
        let mut moments = ExactMoments::default();
        [1, 2, 6].into_iter().for_each(|offset| moments.add(large.wrapping_add(i256::from(offset)).into()));
        assert_eq!(moments.scatter(), 3.0 * (4.0 + 1.0 + 9.0));
    }
}
