//! Guards the functions that can make a huge value of small ones. They would allocate it without asking.

use std::sync::Arc;

use arrow::array::{Array, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef, Int64Type, IntervalMonthDayNanoType};
use datafusion::common::Result;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};

use crate::types::order::interval_length;
use crate::types::size::{byte_size, check_column_size, check_value_size};
use crate::types::time;

const LEAST_ELEMENT_BYTES: usize = 8;

/// From the [`magnitudes`] of one row's arguments to the number of elements in its result, roughly.
type Estimate = fn(&[f64]) -> f64;

/// Each function, with the argument that it repeats, if any.
const ESTIMATES: [(&str, Estimate, Option<usize>); 4] = [
    ("array_repeat", |it| it[1], Some(0)),
    ("array_resize", |it| it[1], Some(2)),
    ("range", series, None),
    ("generate_series", series, None),
];

fn series(arguments: &[f64]) -> f64 {
    match *arguments {
        [start, end, step] if step != 0.0 => (end - start) / step,
        [start, end] => end - start,
        [end] => end,
        _ => 0.0,
    }
}

pub(super) fn register(state: &mut SessionState) -> Result<()> {
    for (index, (name, ..)) in ESTIMATES.iter().enumerate() {
        let inner = state.udf(name)?;
        state.register_udf(Arc::new(ScalarUDF::new_from_impl(Bounded { inner, index })))?;
    }
    Ok(())
}

/// A number itself, and a time or an interval in nanoseconds.
fn magnitudes(values: &dyn Array) -> Result<Vec<f64>> {
    let scaled = |values: &dyn Array, scale: i64| {
        let integers = cast(values, &DataType::Int64)?;
        Ok(integers.as_primitive::<Int64Type>().iter().map(|it| it.unwrap_or(0) as f64 * scale as f64).collect())
    };
    match values.data_type() {
        of if of.is_integer() => scaled(values, 1),
        of if let Some(tick) = time::tick(of) => scaled(values, tick),
        _ if let Some(intervals) = values.as_primitive_opt::<IntervalMonthDayNanoType>() => {
            Ok(intervals.iter().map(|interval| interval.map_or(0, interval_length) as f64).collect())
        }
        _ => Ok(vec![0.0; values.len()]),
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Bounded {
    inner: Arc<ScalarUDF>,
    /// In [`ESTIMATES`].
    index: usize,
}

impl ScalarUDFImpl for Bounded {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn aliases(&self) -> &[String] {
        self.inner.aliases()
    }

    fn signature(&self) -> &Signature {
        self.inner.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.inner.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.inner.return_type(types)
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        self.inner.return_field_from_args(arguments)
    }

    fn invoke_with_args(&self, input: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arguments = input.args.iter().map(|argument| argument.to_array(1)).collect::<Result<Vec<_>>>()?;
        let (_, estimate, repeated) = ESTIMATES[self.index];
        let columns = arguments.iter().map(|values| magnitudes(values)).collect::<Result<Vec<_>>>()?;
        let (repeated, mut row, mut total) = (repeated.and_then(|it| arguments.get(it)), Vec::new(), 0.0);
        for index in 0..columns.iter().map(Vec::len).max().filter(|_| input.number_rows > 0).unwrap_or(0) {
            row.clear();
            row.extend(columns.iter().map(|column| column[index.min(column.len() - 1)]));
            let element = repeated.map_or(0, |it| byte_size(it, index.min(it.len() - 1)..it.len().min(index + 1)));
            let bytes = estimate(&row).max(0.0) * element.max(LEAST_ELEMENT_BYTES) as f64;
            total += bytes;
            check_value_size(bytes as usize).and_then(|()| check_column_size(total as usize))?;
        }
        self.inner.invoke_with_args(input)
    }
}
