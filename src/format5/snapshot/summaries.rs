//! Converts the summaries of an old snapshot, which were of floats, or exact in 128 bits.
//!
//! They do not say which, so their kind is told from their bytes. Where that is not sure, the state is rebuilt.

use arrow::datatypes::{DataType, i256};
use bigdecimal::num_bigint::BigInt;
use bigdecimal::{BigDecimal, RoundingMode};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::expr::summary::{Durable, ExactMoments, ExactSum, Extreme, FloatSum, Moments, Wanted, Wide, WideSum};
use crate::store::format::snapshot::{Stacks, Summary};
use crate::types::numeric;

type OldFloatSum = (f64, u64);
type OldExactSum = (i128, u64, i64);
type OldMoments = (f64, f64, f64);

/// The summaries of one call, for all its groups or partitions.
pub(super) struct Saved<'a> {
    pub bytes: &'a [u8],
    /// Otherwise each has a single summary, which is returned as the `back` of empty stacks.
    pub has_stacks: bool,
}

/// `None` unless `bytes` is just what saving a `T` gives.
fn exactly<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    postcard::from_bytes(bytes).ok().filter(|value: &T| postcard::to_stdvec(value).is_ok_and(|again| again == bytes))
}

impl Saved<'_> {
    fn map<Old: Serialize + DeserializeOwned>(&self, convert: impl Fn(Old) -> Option<Summary>) -> Option<Vec<Stacks>> {
        let stacks = |(summaries, first, split, back, end): (Vec<Old>, u64, u64, Old, u64)| {
            let summaries = summaries.into_iter().map(&convert).collect::<Option<_>>()?;
            Some(Stacks { summaries, first, split, back: convert(back)?, end })
        };
        match self.has_stacks {
            true => exactly::<Vec<_>>(self.bytes)?.into_iter().map(stacks).collect(),
            false => exactly::<Vec<_>>(self.bytes)?.into_iter().map(|it| stacks((Vec::new(), 0, 0, it, 0))).collect(),
        }
    }

    fn holds<Old: Serialize + DeserializeOwned>(&self, is_possible: impl Fn(Old) -> bool) -> bool {
        self.map(|summary| is_possible(summary).then(Summary::default)).is_some()
    }

    /// The summaries that give `wanted` now. `changed_types` are those of the arguments that may have had another
    /// scale, or were floats where they are not, or the reverse.
    pub fn convert(&self, wanted: &Wanted, changed_types: &[DataType]) -> Option<Vec<Stacks>> {
        // With no summaries there is nothing to convert, and nothing to tell their kind by.
        if self.holds(|_: i64| false) {
            return Some(Vec::new());
        }
        let (input, is_sum) = (&wanted.input, matches!(&*wanted.function, "sum" | "avg"));
        let (is_float, is_wide) = (input.is_floating(), matches!(input, DataType::Decimal256(..)));
        let moments = |(count, mean, squares): OldMoments| Moments { count, mean, squares };
        let (may_be_floats, may_be_exact) = match is_sum {
            _ if wanted.function == "count" => {
                return self.map(|count: i64| Some(Summary { count: count as u64, ..Summary::default() }));
            }
            _ if wanted.is_variance() && is_float => return self.map(|old| Some(moments(old).to_record())),
            _ if wanted.is_variance() => return self.map(|old| Some(exact_moments(moments(old), input)?.to_record())),
            true => (
                self.holds(|(sum, count): OldFloatSum| count > 0 || sum == 0.0),
                self.holds(|(sum, count, wraps): OldExactSum| count > 0 || (sum, wraps) == (0, 0)),
            ),
            false => (self.holds(|_: Option<f64>| true), self.holds(|_: Option<i128>| true)),
        };
        let were_floats = match (may_be_floats, may_be_exact) {
            (true, false) => true,
            // An average of integers was one of doubles.
            (_, true) if !changed_types.contains(input) && !is_wide => {
                is_float || wanted.function == "avg" && input.is_integer()
            }
            _ => return None,
        };
        // Exact numbers have the same record whatever their width, and a maximum has that of a minimum.
        match (is_sum, were_floats) {
            (true, true) if is_float => self.map(|(sum, count)| Some(FloatSum::<false> { sum, count }.to_record())),
            (true, true) => {
                self.map(|(sum, count)| Some(WideSum { sum: digits(sum, input)?.into(), count }.to_record()))
            }
            (true, false) => self.map(|(sum, count, wraps)| Some(ExactSum { sum, count, wraps }.to_record())),
            (false, true) if is_float => self.map(|value| Some(Extreme::<f64, false>(value).to_record())),
            (false, true) => self.map(|value: Option<f64>| {
                let value = value.map_or(Some(None), |value| digits(value, input).map(Some))?;
                Some(Extreme::<Wide, false>(value.map(Wide::from)).to_record())
            }),
            (false, false) => self.map(|value| Some(Extreme::<i128, false>(value).to_record())),
        }
    }
}

/// The digits that a float stands for in a column of the exact type `of`.
fn digits(value: f64, of: &DataType) -> Option<i256> {
    let (_, scale) = numeric::shape(of)?;
    let value = match of {
        DataType::Decimal256(..) => numeric::from_float(value, 15).ok()?,
        _ => numeric::parse(&format!("{value:e}"))?,
    };
    numeric::digits_in(
        &numeric::round(&value, scale.into(), RoundingMode::HalfUp),
        &DataType::Decimal256(76, scale as i8),
    )
    .ok()
}

fn exact_moments(Moments { count, mean, squares }: Moments, of: &DataType) -> Option<ExactMoments> {
    let (sum, count, (_, scale)) = (digits(mean * count, of)?, count as u64, numeric::shape(of)?);
    let scatter = numeric::parse(&format!("{squares:e}"))? * BigDecimal::new(count.into(), -2 * i64::from(scale));
    let scatter = scatter.with_scale_round(0, RoundingMode::HalfUp).into_bigint_and_exponent().0;
    let sum_of_squares = (scatter + BigInt::from_signed_bytes_le(&sum.to_le_bytes()).pow(2) + count / 2) / count.max(1);
    ExactMoments::new(WideSum { sum: sum.into(), count }, sum_of_squares.magnitude())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sum_of_cents(old: impl Serialize) -> Option<(i128, u64)> {
        let cents = DataType::Decimal128(12, 2);
        let wanted = Wanted { function: "sum".into(), input: cents.clone(), output: cents.clone() };
        let new =
            Saved { bytes: &postcard::to_stdvec(&vec![old]).unwrap(), has_stacks: false }.convert(&wanted, &[cents])?;
        ExactSum::from_record(&new[0].back).map(|total| (total.sum, total.count))
    }

    #[test]
    fn a_sum_of_floats_becomes_exact_but_digits_of_an_unknown_scale_are_refused() {
        assert_eq!(sum_of_cents((0.1 + 0.2, 2_u64)), Some((30, 2)));
        assert_eq!(sum_of_cents((30_i128, 2_u64, 0_i64)), None);
    }
}
