//! The statistics of one or two columns of floats, by the method of Youngs and Cramer.
//!
//! PostgreSQL uses that method too, so rows that come in the same order give the same last digits.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use serde::{Deserialize, Serialize};

use super::{Summary, Wanted};
use crate::error::Result;
use crate::types::float;
use crate::types::rows::Output;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Deviations {
    count: f64,
    sum: f64,
    /// The sum of the squared distances from the mean.
    squares: f64,
    /// Whether a value was infinite or NaN before anything overflowed. Otherwise a number that is not finite has.
    is_undefined: bool,
}

impl Deviations {
    /// Adds a value but for its square. Returns its distance from the new mean, times the new count.
    fn count_in(&mut self, value: f64) -> f64 {
        self.is_undefined |= !value.is_finite() && self.is_finite();
        (self.count, self.sum) = (self.count + 1.0, self.sum + value);
        value * self.count - self.sum
    }

    fn is_finite(&self) -> bool {
        self.sum.is_finite() && self.squares.is_finite()
    }

    /// How far its mean is above that of `other`.
    fn lead(&self, other: &Self) -> f64 {
        self.sum / self.count - other.sum / other.count
    }

    fn checked_squares(&self) -> Result<f64> {
        match self.is_finite() {
            _ if self.is_undefined => Ok(f64::NAN),
            true => Ok(self.squares),
            false => Err(float::overflow()),
        }
    }
}

impl Summary for Deviations {
    type Value = f64;

    fn of(value: f64) -> Self {
        Self { count: 1.0, sum: value + 0.0, squares: 0.0, is_undefined: !value.is_finite() }
    }

    #[inline]
    fn add(&mut self, value: f64) {
        let distance = self.count_in(value);
        if self.count > 1.0 {
            self.squares += distance * distance / (self.count * (self.count - 1.0));
        }
    }

    fn then(self, later: Self) -> Self {
        if self.count == 0.0 || later.count == 0.0 {
            return if self.count == 0.0 { later } else { self };
        }
        let (count, lead) = (self.count + later.count, self.lead(&later));
        let squares = self.squares + later.squares + self.count * later.count * lead * lead / count;
        let is_undefined = self.is_undefined || later.is_undefined && self.is_finite();
        Self { count, sum: self.sum + later.sum, squares, is_undefined }
    }

    fn results(summaries: &[Self], wanted: &Wanted) -> Result<ArrayRef> {
        let results = summaries.iter().map(|it| Ok(wanted.spread(it.count, it.checked_squares()?)));
        f64::column(results.collect::<Result<_>>()?, &wanted.output)
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Regression {
    x: Deviations,
    y: Deviations,
    /// The sum of the products of the distances from the two means.
    products: f64,
}

impl Regression {
    fn result(&self, function: &str) -> Result<Option<f64>> {
        let (Self { x, y, .. }, count) = (self, self.x.count);
        let (xx, yy) = (x.checked_squares()?, y.checked_squares()?);
        let xy = if x.is_undefined || y.is_undefined { f64::NAN } else { self.products };
        Ok(match function {
            _ if count == 0.0 => None,
            "regr_avgx" => Some(x.sum / count),
            "regr_avgy" => Some(y.sum / count),
            "regr_sxx" => Some(xx),
            "regr_syy" => Some(yy),
            "regr_sxy" => Some(xy),
            "covar_pop" => Some(xy / count),
            "covar_samp" => (count > 1.0).then(|| xy / (count - 1.0)),
            _ if xx == 0.0 => None,
            "regr_slope" => Some(xy / xx),
            "regr_intercept" => Some((y.sum - x.sum * xy / xx) / count),
            "regr_r2" => Some(if yy == 0.0 { 1.0 } else { xy * xy / (xx * yy) }),
            _ => (yy != 0.0).then(|| xy / (xx * yy).sqrt()),
        })
    }
}

impl Summary for Regression {
    /// As in SQL, `y` comes first.
    type Value = [f64; 2];

    fn of([y, x]: [f64; 2]) -> Self {
        Self { x: Deviations::of(x), y: Deviations::of(y), products: 0.0 }
    }

    #[inline]
    fn add(&mut self, [y, x]: [f64; 2]) {
        let (x, y, count) = (self.x.count_in(x), self.y.count_in(y), self.x.count);
        if count > 1.0 {
            let weight = 1.0 / (count * (count - 1.0));
            self.x.squares += x * x * weight;
            self.y.squares += y * y * weight;
            self.products += x * y * weight;
        }
    }

    fn then(self, later: Self) -> Self {
        let (first, second) = (self.x.count, later.x.count);
        if first == 0.0 || second == 0.0 {
            return if first == 0.0 { later } else { self };
        }
        let between = first * second * self.x.lead(&later.x) * self.y.lead(&later.y) / (first + second);
        Self { x: self.x.then(later.x), y: self.y.then(later.y), products: self.products + later.products + between }
    }

    fn results(summaries: &[Self], wanted: &Wanted) -> Result<ArrayRef> {
        if wanted.function == "regr_count" {
            return Ok(Arc::new(Int64Array::from_iter_values(summaries.iter().map(|it| it.x.count as i64))));
        }
        f64::column(summaries.iter().map(|it| it.result(&wanted.function)).collect::<Result<_>>()?, &wanted.output)
    }
}
