//! The SQL functions that DataFusion does not have, and those of a program that embeds the database.

mod bounded;
mod gathering;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array};
use arrow::datatypes::{DataType, Float64Type};
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::{AggregateUDF, ColumnarValue, Volatility, create_udf};

use crate::error::{Code, Error, Result};
use crate::expr::summary::definition;
use crate::types::float::with_one_nan;
pub(crate) use gathering::refolding;
use gathering::{Gathering, gathering};

/// From a column for each argument to a column of results.
pub(crate) type Body =
    Arc<dyn Fn(&[ArrayRef]) -> Result<ArrayRef, Box<dyn std::error::Error + Send + Sync>> + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Function {
    pub name: String,
    pub arguments: Vec<DataType>,
    pub result: DataType,
    /// An aggregate gives one result for all its rows, and any other function one for each.
    pub is_aggregate: bool,
    pub body: Body,
}

impl Function {
    fn call(&self, arguments: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let failure = |what: String| Code::BadData.error(format!("function {} {what}", self.name));
        let called =
            catch_unwind(AssertUnwindSafe(|| (self.body)(arguments))).map_err(|_| failure("panicked".into()))?;
        match called.map_err(|error| failure(format!("failed: {error}")))? {
            results if results.len() != rows => Err(failure(format!("gave {} values, not {rows}", results.len()))),
            results if *results.data_type() != self.result => {
                Err(failure(format!("gave the type {}, not {}", results.data_type(), self.result)))
            }
            results => Ok(results),
        }
    }

    fn register(mut self, state: &mut SessionState) -> Result<()> {
        const OF_PATTERNS: [&str; 5] = ["prev", "next", "classifier", "match_number", "match_decided_at"];
        self.name.make_ascii_lowercase();
        let name = self.name.as_str();
        let is_registered = state.udf(name).is_ok() || state.udaf(name).is_ok() || state.udwf(name).is_ok();
        if is_registered || OF_PATTERNS.contains(&name) {
            return Err(Code::InvalidParameter.error(format!("there is a function named {name} already")));
        }
        if self.arguments.is_empty() {
            return Err(Code::InvalidParameter.error(format!("function {name} must take an argument")));
        }
        if self.is_aggregate {
            state.register_udaf(gathering(self))?;
            return Ok(());
        }
        let own = self.clone();
        let call = Arc::new(move |arguments: &[ColumnarValue]| {
            let columns = ColumnarValue::values_to_arrays(arguments)?;
            Ok(ColumnarValue::Array(own.call(&columns, columns[0].len())?))
        });
        state.register_udf(Arc::new(create_udf(name, self.arguments, self.result, Volatility::Immutable, call)))?;
        Ok(())
    }
}

pub(crate) fn register_functions(state: &mut SessionState, own: &[Function]) -> Result<()> {
    // A session has its own.
    state.deregister_udf("version")?;
    crate::expr::register(state)?;
    bounded::register(state)?;
    let avedev = Function {
        name: "avedev".into(),
        arguments: vec![DataType::Float64],
        result: DataType::Float64,
        is_aggregate: true,
        body: Arc::new(|columns| Ok(mean_absolute_deviation(&columns[0])?)),
    };
    [avedev].into_iter().chain(own.iter().cloned()).try_for_each(|function| function.register(state))
}

/// Whether its result can depend on the order in which it gets its rows. `is_sorted` says that the call has an `ORDER BY`.
pub(crate) fn follows_row_order(function: &AggregateUDF, is_sorted: bool) -> bool {
    let is_ordered = function.name().ends_with("_agg")
        || function.inner().is::<Gathering>()
        || definition(function.name()).is_some();
    // Of rows that tie, these two take the first and the last.
    matches!(function.name(), "first_value" | "last_value") || is_ordered && !is_sorted
}

fn mean_absolute_deviation(column: &ArrayRef) -> Result<ArrayRef> {
    let column = column.as_primitive_opt::<Float64Type>().ok_or_else(|| Error::internal("no doubles"))?;
    let (values, count) = (|| column.iter().flatten(), column.iter().flatten().count() as f64);
    let mean = values().sum::<f64>() / count;
    let deviation = values().map(|value| (value - mean).abs()).sum::<f64>() / count;
    Ok(Arc::new(Float64Array::from(vec![(count > 0.0).then(|| with_one_nan(deviation))])))
}
