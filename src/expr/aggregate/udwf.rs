//! The window functions whose arguments DataFusion's own take only as constants.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, new_null_array};
use arrow::compute::{cast, interleave};
use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Result as DataFusionResult, ScalarValue};
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{PartitionEvaluator, Signature, WindowUDF, WindowUDFImpl};

use crate::error::{Code, Error, Result};
use crate::expr::syntax::any_arguments;
use crate::kernels::cancellation;
use crate::types::rows::{self, Output};
use crate::types::type_only;

/// `lag`, `lead`, `ntile` or `nth_value`. It evaluates one whole partition, with its rows in order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(in crate::expr) struct WindowFunction {
    name: &'static str,
    /// How many rows have had their frames evaluated.
    done: usize,
}

impl WindowFunction {
    pub fn named(name: &'static str) -> Arc<WindowUDF> {
        Arc::new(WindowUDF::new_from_impl(Self { name, done: 0 }))
    }

    fn positive(&self, number: i64) -> Result<usize> {
        let error = || Code::InvalidParameter.error(format!("argument of {} must be greater than zero", self.name));
        usize::try_from(number).ok().filter(|&number| number > 0).ok_or_else(error)
    }

    /// Computes `ntile`. The first row whose argument is not NULL starts the first bucket, and the earlier buckets get
    /// the rows that are left over.
    fn tiles(&self, buckets: &ArrayRef, count: usize) -> Result<ArrayRef> {
        let buckets = rows::read::<i64>(buckets)?;
        let mut tiles = Vec::from_iter((0..count).map_while(|row| buckets(row).is_none().then_some(None)));
        if let Some(buckets) = (tiles.len() < count).then(|| buckets(tiles.len())).flatten() {
            let buckets = self.positive(buckets)?;
            let tile =
                |tile| std::iter::repeat_n(Some(tile as i64), count / buckets + usize::from(tile <= count % buckets));
            tiles.extend((1..=buckets.min(count)).flat_map(tile).take(count - tiles.len()));
        }
        i64::column(tiles, &DataType::Int32)
    }

    fn shifted(&self, arguments: &[ArrayRef], count: usize) -> Result<ArrayRef> {
        let (values, null) = (&arguments[0], new_null_array(arguments[0].data_type(), 1));
        let offsets = arguments.get(1).map(|offsets| rows::read::<i64>(offsets)).transpose()?;
        let defaults = arguments.get(2).map(|defaults| cast(defaults, values.data_type())).transpose()?;
        let source = |row: usize| {
            let offset = offsets.as_ref().map_or(Some(1), |offset| offset(row))?;
            let other = row.checked_add_signed(if self.name == "lag" { -offset } else { offset } as isize);
            other.filter(|&other| other < count).map(|other| (1, other)).or(defaults.as_ref().map(|_| (2, row)))
        };
        let sources = Vec::from_iter((0..count).map(|row| source(row).unwrap_or((0, 0))));
        Ok(interleave(&[&null, values, defaults.as_ref().unwrap_or(&null)], &sources)?)
    }
}

impl WindowUDFImpl for WindowFunction {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        any_arguments()
    }

    fn field(&self, call: WindowUDFFieldArgs<'_>) -> DataFusionResult<FieldRef> {
        let first = call.get_input_field(0).ok_or_else(|| Error::internal("a window function was not bound"))?;
        Ok(Arc::new(type_only(&first).with_name(call.name())))
    }

    fn partition_evaluator(&self, _: PartitionEvaluatorArgs<'_>) -> DataFusionResult<Box<dyn PartitionEvaluator>> {
        Ok(Box::new(self.clone()))
    }
}

impl PartitionEvaluator for WindowFunction {
    fn uses_window_frame(&self) -> bool {
        self.name == "nth_value"
    }

    fn evaluate_all(&mut self, arguments: &[ArrayRef], count: usize) -> DataFusionResult<ArrayRef> {
        Ok(if self.name == "ntile" { self.tiles(&arguments[0], count) } else { self.shifted(arguments, count) }?)
    }

    fn evaluate(&mut self, arguments: &[ArrayRef], frame: &Range<usize>) -> DataFusionResult<ScalarValue> {
        cancellation::check()?;
        let nth = rows::read::<i64>(&arguments[1])?(self.done).map(|nth| self.positive(nth)).transpose()?;
        self.done += 1;
        match nth.and_then(|nth| frame.clone().nth(nth - 1)) {
            Some(row) => ScalarValue::try_from_array(&arguments[0], row),
            None => arguments[0].data_type().try_into(),
        }
    }
}
