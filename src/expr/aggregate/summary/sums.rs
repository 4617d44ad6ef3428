//! `count`, `sum` and `avg`.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, IntervalMonthDayNanoArray};
use arrow::datatypes::{DataType, IntervalMonthDayNano, i256};
use serde::{Deserialize, Serialize};

use super::{Summary, Wanted, Wide};
use crate::error::Result;
use crate::types::rows::{Output, out_of_range};
use crate::types::temporal::interval;
use crate::types::{float, numeric};

/// In the place of a count, this says that the sum has overflowed. Adding to it leaves it as it is.
const OVERFLOWED: u64 = u64::MAX;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Count(pub i64);

impl Summary for Count {
    type Value = ();

    fn of((): ()) -> Self {
        Self(1)
    }

    fn then(self, later: Self) -> Self {
        Self(self.0 + later.0)
    }

    fn results(summaries: &[Self], _: &Wanted) -> Result<ArrayRef> {
        Ok(Arc::new(Int64Array::from_iter_values(summaries.iter().map(|count| count.0))))
    }
}

/// A sum of floats. One that `IS_REAL` is rounded to a `REAL` at each step, as PostgreSQL's is.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct FloatSum<const IS_REAL: bool> {
    pub sum: f64,
    pub count: u64,
}

impl<const IS_REAL: bool> Default for FloatSum<IS_REAL> {
    /// Adding this zero changes no number, not even the other zero.
    fn default() -> Self {
        Self { sum: -0.0, count: 0 }
    }
}

impl<const IS_REAL: bool> Summary for FloatSum<IS_REAL> {
    type Value = f64;

    fn of(value: f64) -> Self {
        Self { sum: value, count: 1 }
    }

    #[inline]
    fn then(self, later: Self) -> Self {
        let sum = if IS_REAL { f64::from(self.sum as f32 + later.sum as f32) } else { self.sum + later.sum };
        let has_overflowed = sum.is_infinite() && self.sum.is_finite() && later.sum.is_finite();
        Self { sum, count: if has_overflowed { OVERFLOWED } else { self.count.saturating_add(later.count) } }
    }

    fn results(summaries: &[Self], wanted: &Wanted) -> Result<ArrayRef> {
        if summaries.iter().any(|total| total.count == OVERFLOWED) {
            return Err(float::overflow());
        }
        let is_mean = wanted.function == "avg";
        let result =
            |&Self { sum, count }: &Self| (count > 0).then(|| if is_mean { (sum + 0.0) / count as f64 } else { sum });
        f64::column(summaries.iter().map(result).collect(), &wanted.output)
    }
}

/// A sum of integers, or of the digits of a `NUMERIC` that has at most 38. It cannot overflow on the way.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct ExactSum {
    pub sum: i128,
    pub count: u64,
    /// How often the sum has wrapped around, upwards.
    pub wraps: i64,
}

impl ExactSum {
    pub(super) fn total(&self) -> i256 {
        i256::from_parts(0, self.wraps.into()).wrapping_add(i256::from_i128(self.sum))
    }
}

impl Summary for ExactSum {
    type Value = i128;

    fn of(value: i128) -> Self {
        Self { sum: value, count: 1, wraps: 0 }
    }

    #[inline]
    fn then(self, later: Self) -> Self {
        let (sum, has_wrapped) = self.sum.overflowing_add(later.sum);
        let wraps = self.wraps + later.wraps + if has_wrapped { later.sum.signum() as i64 } else { 0 };
        Self { sum, count: self.count + later.count, wraps }
    }

    fn results(summaries: &[Self], wanted: &Wanted) -> Result<ArrayRef> {
        exact_results(summaries.iter().map(|it| (it.total(), it.count)), wanted)
    }
}

/// A sum of the digits of a wide `NUMERIC`.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct WideSum {
    pub sum: Wide,
    pub count: u64,
}

impl WideSum {
    pub(super) fn has_overflowed(&self) -> bool {
        self.count == OVERFLOWED
    }
}

impl Summary for WideSum {
    type Value = Wide;

    fn of(value: Wide) -> Self {
        Self { sum: value, count: 1 }
    }

    #[inline]
    fn then(self, later: Self) -> Self {
        match i256::from(self.sum).checked_add(later.sum.into()) {
            Some(sum) => Self { sum: sum.into(), count: self.count.saturating_add(later.count) },
            None => Self { count: OVERFLOWED, ..self },
        }
    }

    fn results(summaries: &[Self], wanted: &Wanted) -> Result<ArrayRef> {
        if summaries.iter().any(Self::has_overflowed) {
            return Err(numeric::overflow());
        }
        exact_results(summaries.iter().map(|total| (total.sum.into(), total.count)), wanted)
    }
}

/// `totals` has the digits of each sum, at the scale of the input, and its count.
fn exact_results(totals: impl Iterator<Item = (i256, u64)>, wanted: &Wanted) -> Result<ArrayRef> {
    let Wanted { function, input, output } = wanted;
    let totals = totals.map(|total| Some(total).filter(|&(_, count)| count > 0));
    if function == "avg" {
        let divisor = |count: u64| (i256::from_i128(count.into()), &DataType::Int64);
        let mean = |(sum, count)| numeric::divide_digits([(sum, input), divisor(count)]);
        return numeric::digits_column(totals.map(|total| total.map(mean).transpose()), output);
    }
    let sums = totals.map(|total| total.map(|(sum, _)| sum));
    if *output == DataType::Int64 {
        let as_bigint = |sum: i256| i64::try_from(sum.to_i128()?).ok();
        let narrow = |sum| as_bigint(sum).ok_or_else(|| out_of_range(output));
        return Ok(Arc::new(sums.map(|sum| sum.map(narrow).transpose()).collect::<Result<Int64Array>>()?));
    }
    let [from, to] = [input, output].map(numeric::scale_of);
    let factor = to.checked_sub(from).and_then(numeric::power_of_ten).ok_or_else(numeric::overflow)?;
    let rescaled = |sum: i256| if from == to { Ok(sum) } else { sum.checked_mul(factor).ok_or_else(numeric::overflow) };
    numeric::digits_column(sums.map(|sum| sum.map(rescaled).transpose()), output)
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct IntervalSum {
    months: i128,
    days: i128,
    nanoseconds: i128,
    count: u64,
}

impl IntervalSum {
    fn mean(&self) -> Result<IntervalMonthDayNano> {
        // Hours that are too many for an interval are divided on their own, in whole microseconds.
        let count = i128::from(self.count);
        let share =
            if i64::try_from(self.nanoseconds).is_ok() { 0 } else { self.nanoseconds / (count * 1_000) * 1_000 };
        let rest = interval::new(self.months, self.days, self.nanoseconds - share * count)?;
        let mean = interval::scaled(rest, |part| part / self.count as f64)?;
        interval::new(mean.months, mean.days, i128::from(mean.nanoseconds) + share)
    }
}

impl Summary for IntervalSum {
    type Value = IntervalMonthDayNano;

    fn of(IntervalMonthDayNano { months, days, nanoseconds }: IntervalMonthDayNano) -> Self {
        Self { months: months.into(), days: days.into(), nanoseconds: nanoseconds.into(), count: 1 }
    }

    fn then(self, later: Self) -> Self {
        let (months, days) = (self.months + later.months, self.days + later.days);
        Self { months, days, nanoseconds: self.nanoseconds + later.nanoseconds, count: self.count + later.count }
    }

    fn results(summaries: &[Self], wanted: &Wanted) -> Result<ArrayRef> {
        let result = |total: &Self| match total.count {
            0 => Ok(None),
            _ if wanted.function == "avg" => total.mean().map(Some),
            _ => interval::new(total.months, total.days, total.nanoseconds).map(Some),
        };
        Ok(Arc::new(summaries.iter().map(result).collect::<Result<IntervalMonthDayNanoArray>>()?))
    }
}
