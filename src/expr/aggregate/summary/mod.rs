//! The aggregates whose rows can be summed up in a few numbers.
//!
//! Plain queries, patterns and windows all keep these summaries. Those that windows keep can also be saved in a
//! snapshot.

mod extremes;
mod function;
mod moments;
mod regression;
mod stored;
mod sums;
mod until;
mod values;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::Result;
use crate::types::{numeric, time};
use extremes::Bits;
pub(crate) use extremes::Extreme;
use function::{Definition, SummaryFunction};
pub(crate) use moments::{ExactMoments, Moments};
use regression::{Deviations, Regression};
pub(crate) use stored::Durable;
use sums::{Count, IntervalSum};
pub(crate) use sums::{ExactSum, FloatSum, WideSum};
pub(crate) use values::{Value, Wide};

macro_rules! summary_functions {
    ($($function:ty),*) => {
        pub(crate) const DEFINITIONS: &[Definition] = &[$(<$function>::DEFINITION),*];

        fn maker_of<M: DurableMaker>(name: &str) -> Option<fn(Wanted) -> M::Made> {
            $(if name == <$function>::DEFINITION.name {
                return Some(M::make::<$function>);
            })*
            None
        }
    };
}

summary_functions!(until::Until);

/// Present if `name` is that of a [`SummaryFunction`].
pub(crate) fn definition(name: &str) -> Option<&'static Definition> {
    DEFINITIONS.iter().find(|definition| definition.name == name)
}

/// What an aggregate keeps of some consecutive rows. The default is the summary of no rows.
pub(crate) trait Summary: Copy + Default + Send + Sync + Serialize + DeserializeOwned + 'static {
    type Value: Value;

    fn of(value: Self::Value) -> Self;
    /// Joins it with the summary of the rows that follow.
    fn then(self, later: Self) -> Self;
    /// Returns a column of the type [`Wanted::output`].
    fn results(summaries: &[Self], wanted: &Wanted) -> Result<ArrayRef>;

    #[inline]
    fn add(&mut self, value: Self::Value) {
        *self = self.then(Self::of(value));
    }
}

/// Which result of a summary is wanted.
#[derive(Clone, Debug)]
pub(crate) struct Wanted {
    /// The name of the function.
    pub function: String,
    /// The type of its first argument.
    pub input: DataType,
    pub output: DataType,
}

/// Makes something for a kind of summary, which is known only when a statement is planned.
pub(crate) trait Maker {
    type Made;

    fn make<S: Summary>(wanted: Wanted) -> Self::Made;
}

/// Like [`Maker`], for the summaries that windows keep.
pub(crate) trait DurableMaker {
    type Made;

    fn make<S: Durable>(wanted: Wanted) -> Self::Made;
}

impl<M: Maker> DurableMaker for M {
    type Made = M::Made;

    fn make<S: Durable>(wanted: Wanted) -> M::Made {
        M::make::<S>(wanted)
    }
}

impl Maker for () {
    type Made = ();

    fn make<S: Summary>(_: Wanted) {}
}

impl Wanted {
    /// Whether a window can keep a summary for a call that has so many operands, with those of its `ORDER BY`.
    pub fn has_summary(&self, operands: usize) -> bool {
        operands == definition(&self.function).map_or(1, |it| it.parameters.len())
            && self.clone().make::<()>().is_some()
    }

    /// Tells its summaries from those of another function, kind of number or scale, in a snapshot.
    pub fn state_name(&self) -> String {
        let scale = numeric::shape(&self.input).map_or(0, |(_, scale)| scale);
        let unit = time::tick(&self.input).unwrap_or(1);
        format!(
            "{} of {} at {scale}, {unit}",
            self.function,
            if self.input.is_floating() { "floats" } else { "digits" }
        )
    }

    pub fn is_variance(&self) -> bool {
        matches!(self.function.as_str(), "var_samp" | "var_pop" | "stddev_samp" | "stddev_pop")
    }

    /// For the summaries that windows keep. `None` if none of those gives the result.
    pub fn make<M: DurableMaker>(self) -> Option<M::Made> {
        use DataType::{Date32, Decimal128, Decimal256, Float32, Timestamp};
        let (is_float, is_wide) = (self.input.is_floating(), matches!(self.input, Decimal256(..)));
        let is_exact = self.input.is_integer() || matches!(self.input, Decimal128(..) | Timestamp(..) | Date32);
        let make = match self.function.as_str() {
            "count" => M::make::<Count>,
            "sum" if self.input == Float32 => M::make::<FloatSum<true>>,
            "sum" | "avg" if is_float => M::make::<FloatSum<false>>,
            "sum" | "avg" if is_exact => M::make::<ExactSum>,
            "sum" | "avg" if is_wide => M::make::<WideSum>,
            "min" if is_float => M::make::<Extreme<f64, false>>,
            "max" if is_float => M::make::<Extreme<f64, true>>,
            "min" if is_exact => M::make::<Extreme<i128, false>>,
            "max" if is_exact => M::make::<Extreme<i128, true>>,
            "min" if is_wide => M::make::<Extreme<Wide, false>>,
            "max" if is_wide => M::make::<Extreme<Wide, true>>,
            _ if self.is_variance() && is_float => M::make::<Moments>,
            _ if self.is_variance() => M::make::<ExactMoments>,
            name => maker_of::<M>(name)?,
        };
        Some(make(self))
    }

    /// For the summaries that accumulators keep, which are more.
    pub(super) fn make_any<M: Maker>(self) -> Option<M::Made> {
        let make = match self.function.as_str() {
            "sum" | "avg" if matches!(self.input, DataType::Interval(_)) => M::make::<IntervalSum>,
            "bit_and" | "bool_and" => M::make::<Bits<'&'>>,
            "bit_or" | "bool_or" => M::make::<Bits<'|'>>,
            "bit_xor" => M::make::<Bits<'^'>>,
            name if ["corr", "covar_", "regr_"].iter().any(|family| name.starts_with(family)) => M::make::<Regression>,
            _ if self.is_variance() && self.input.is_floating() => M::make::<Deviations>,
            _ => return self.make::<M>(),
        };
        Some(make(self))
    }

    /// The variance or the standard deviation of `count` values, whose squared distances from their mean add up to `squares`.
    fn spread(&self, count: f64, squares: f64) -> Option<f64> {
        let freedom = count - f64::from(self.function.ends_with("_samp"));
        let variance = (freedom > 0.0).then(|| squares / freedom)?;
        Some(if self.function.starts_with("stddev") { variance.sqrt() } else { variance })
    }
}
