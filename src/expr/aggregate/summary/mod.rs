//! The aggregates whose rows can be summed up in a few numbers.
//!
//! Plain queries, patterns and windows all keep these summaries. Those that windows keep can also be saved in a
//! snapshot.

mod extremes;
mod moments;
mod regression;
mod stacks;
mod stored;
mod sums;
mod until;
mod values;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Expr;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::Result;
use crate::types::{Type, numeric, time};
pub(crate) use extremes::{Bits, Extreme};
pub(crate) use moments::{ExactMoments, Moments};
pub(crate) use regression::{Deviations, Regression};
pub(crate) use stacks::Stacks;
pub(crate) use stored::Durable;
use sums::Count;
pub(crate) use sums::{ExactSum, FloatSum, IntervalSum, WideSum};
pub(crate) use values::{Value, Wide};

/// An aggregate that is defined wholly by a summary, in a file of its own. Once it is in the list below, it can be
/// called in every kind of query, also as a window function, runs in parallel, and is saved in snapshots. It is given
/// its rows in order.
trait SummaryFunction: Durable {
    const DEFINITION: Definition;
}

/// What the binder has to know of a [`SummaryFunction`].
pub(crate) struct Definition {
    pub name: &'static str,
    /// They all have one type.
    pub parameters: &'static [Type],
    pub result: Type,
    /// The result for no rows.
    pub empty: fn() -> ScalarValue,
    /// What the summary is given in the place of each argument. A row is left out if one of those is NULL.
    pub operand: fn(Expr) -> Expr,
}

macro_rules! summary_functions {
    ($($function:ty),*) => {
        pub(crate) const DEFINITIONS: &[Definition] = &[$(<$function>::DEFINITION),*];

        fn maker_of<M: ForSummary>(name: &str) -> Option<fn(Wanted) -> M> {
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

/// Something that can be made for each kind of summary that windows keep. The kind is known only when a statement is
/// planned.
pub(crate) trait ForSummary {
    fn make<S: Durable>(wanted: Wanted) -> Self;
}

impl ForSummary for () {
    fn make<S: Durable>(_: Wanted) {}
}

impl Wanted {
    /// Whether a window can keep a summary for a call that has so many operands, with those of its `ORDER BY`.
    pub fn has_summary(&self, operands: usize) -> bool {
        operands == definition(&self.function).map_or(1, |it| it.parameters.len())
            && self.clone().make::<()>().is_some()
    }

    /// Tells its summaries from those of another function, kind of number or scale, in a snapshot.
    pub fn state_name(&self) -> String {
        let (scale, unit) = (numeric::scale_of(&self.input), time::tick(&self.input).unwrap_or(1));
        let kind = if self.input.is_floating() { "floats" } else { "digits" };
        format!("{} of {kind} at {scale}, {unit}", self.function)
    }

    pub fn is_variance(&self) -> bool {
        matches!(self.function.as_str(), "var_samp" | "var_pop" | "stddev_samp" | "stddev_pop")
    }

    /// For the summaries that windows keep. `None` if none of those gives the result.
    pub fn make<M: ForSummary>(self) -> Option<M> {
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

    /// The variance or the standard deviation of `count` values, whose squared distances from their mean add up to `squares`.
    fn spread(&self, count: f64, squares: f64) -> Option<f64> {
        let freedom = count - f64::from(self.function.ends_with("_samp"));
        let variance = (freedom > 0.0).then(|| squares / freedom)?;
        Some(if self.function.starts_with("stddev") { variance.sqrt() } else { variance })
    }
}
