//! The SQL functions that DataFusion does not have, and those of a program that embeds the database.

mod bounded;

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef, Float64Type, Schema};
use datafusion::common::{DataFusionError, not_impl_err, plan_err};
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::ptr_eq::PtrEq;
use datafusion::logical_expr::type_coercion::binary::type_union_resolution;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, ColumnarValue, Signature, Volatility, create_udf,
};
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_expr::expressions::Column;

use crate::error::{Code, Error, Result};
use crate::expr::gathering_accumulator;
use crate::expr::summary::definition;
use crate::types::float::with_one_nan;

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

/// A [`Function`] as an aggregate of DataFusion's. Its rows are its state, so it has none to save.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Gathering {
    function: PtrEq<Arc<Function>>,
    signature: Signature,
}

fn gathering(function: Function) -> Arc<AggregateUDF> {
    let signature = Signature::user_defined(Volatility::Immutable);
    Arc::new(Gathering { function: Arc::new(function).into(), signature }.into())
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl AggregateUDFImpl for Gathering {
    fn name(&self) -> &str {
        &self.function.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>, DataFusionError> {
        let wanted = &self.function.arguments;
        let fits = |(given, wanted): (&DataType, &DataType)| {
            let is_alike = given.is_numeric() && wanted.is_floating() || given.is_string() && wanted.is_string();
            type_union_resolution(&[given.clone(), wanted.clone()]).is_some_and(|common| common == *wanted || is_alike)
        };
        match given.len() == wanted.len() && given.iter().zip(wanted).all(fits) {
            true => Ok(wanted.clone()),
            false => plan_err!("{} takes the types {wanted:?}", self.name()),
        }
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType, DataFusionError> {
        Ok(self.function.result.clone())
    }

    fn state_fields(&self, args: StateFieldsArgs<'_>) -> Result<Vec<FieldRef>, DataFusionError> {
        let lists = args.input_fields.iter().map(|input| DataType::new_list(input.data_type().clone(), true));
        let field = |(index, list)| Arc::new(Field::new(format!("{}[{index}]", args.name), list, true));
        Ok(lists.enumerate().map(field).collect())
    }

    fn accumulator(&self, args: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>, DataFusionError> {
        if args.is_distinct {
            return not_impl_err!("{} takes DISTINCT only in a window", self.name());
        }
        let function = Arc::clone(&self.function);
        Ok(gathering_accumulator(&args, move |columns| {
            if columns[0].is_empty() {
                return Ok(new_null_array(&function.result, 1));
            }
            let arguments = columns.iter().zip(&function.arguments).map(|(column, to)| cast(column, to));
            function.call(&arguments.collect::<Result<Vec<_>, _>>()?, 1)
        }))
    }
}

/// Like `function` on these types, but it folds each frame anew, so that a row leaves no trace once it has left.
pub(crate) fn refolding(
    function: &Arc<AggregateUDF>,
    arguments: Vec<DataType>,
) -> Result<Arc<AggregateUDF>, DataFusionError> {
    let schema = Schema::new(Vec::from_iter(arguments.iter().map(|of| Field::new("argument", of.clone(), true))));
    let columns = (0..arguments.len()).map(|index| Arc::new(Column::new("argument", index)) as _).collect();
    let call =
        AggregateExprBuilder::new(function.clone(), columns).schema(Arc::new(schema)).alias("refolded").build()?;
    let (name, result) = (function.name().into(), call.field().data_type().clone());
    let body: Body = Arc::new(move |columns| {
        let mut accumulator = call.create_accumulator()?;
        accumulator.update_batch(columns)?;
        Ok(accumulator.evaluate()?.to_array()?)
    });
    Ok(gathering(Function { name, arguments, result, is_aggregate: true, body }))
}
