//! An aggregate that is a function of all its rows at once. Those rows are its state, so it has none to save.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, new_empty_array};
use arrow::compute::{cast, concat};
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::common::{Result, ScalarValue, not_impl_err, plan_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::ptr_eq::PtrEq;
use datafusion::logical_expr::type_coercion::binary::type_union_resolution;
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility};
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_expr::expressions::Column;

use super::{Body, Function};
use crate::kernels::cancellation;

/// A [`Function`] as an aggregate of DataFusion's.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Gathering {
    function: PtrEq<Arc<Function>>,
    signature: Signature,
}

pub(super) fn gathering(function: Function) -> Arc<AggregateUDF> {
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

    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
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

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.function.result.clone())
    }

    fn state_fields(&self, args: StateFieldsArgs<'_>) -> Result<Vec<FieldRef>> {
        let field = |(index, of): (usize, &DataType)| {
            Arc::new(Field::new(format!("{}[{index}]", args.name), DataType::new_list(of.clone(), true), true))
        };
        Ok(self.function.arguments.iter().enumerate().map(field).collect())
    }

    fn accumulator(&self, args: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        if args.is_distinct {
            return not_impl_err!("{} takes DISTINCT only in a window", self.name());
        }
        let columns = self.function.arguments.iter().map(|of| vec![new_empty_array(of)]).collect();
        Ok(Box::new(Rows { function: Arc::clone(&self.function), columns, bytes: 0 }))
    }
}

/// The rows of one group or frame.
#[derive(Debug)]
struct Rows {
    function: Arc<Function>,
    /// By argument: its parts.
    columns: Vec<Vec<ArrayRef>>,
    bytes: usize,
}

impl Rows {
    fn whole(&mut self) -> Result<Vec<ArrayRef>> {
        let join = |parts: &mut Vec<ArrayRef>| {
            *parts = vec![concat(&Vec::from_iter(parts.iter().map(AsRef::as_ref)))?];
            Ok(parts[0].clone())
        };
        let columns: Vec<_> = self.columns.iter_mut().map(join).collect::<Result<_>>()?;
        self.bytes = columns.iter().map(bytes_of).sum();
        Ok(columns)
    }
}

fn bytes_of(column: &ArrayRef) -> usize {
    column.to_data().get_slice_memory_size().unwrap_or(0)
}

impl Accumulator for Rows {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for ((parts, values), data_type) in self.columns.iter_mut().zip(values).zip(&self.function.arguments) {
            self.bytes += bytes_of(values);
            parts.push(cast(values, data_type)?);
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let (count, whole) = (values[0].len(), self.whole()?);
        self.columns = whole.iter().map(|column| vec![column.slice(count, column.len() - count)]).collect();
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        cancellation::check()?;
        let columns = self.whole()?;
        match columns[0].is_empty() {
            true => ScalarValue::try_from(&self.function.result),
            false => ScalarValue::try_from_array(&self.function.call(&columns, 1)?, 0),
        }
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.bytes
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(self.whole()?.into_iter().map(|column| SingleRowListArrayBuilder::new(column).build_list_scalar()).collect())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        (0..states[0].len()).try_for_each(|row| {
            self.update_batch(&Vec::from_iter(states.iter().map(|lists| lists.as_list::<i32>().value(row))))
        })
    }
}

/// Like `function` on these types, but it folds each frame anew, so that a row leaves no trace once it has left.
pub(crate) fn refolding(function: &Arc<AggregateUDF>, arguments: Vec<DataType>) -> Result<Arc<AggregateUDF>> {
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
