//! An aggregate that is a function of all its rows at once. Those rows are its state, so it has none to save.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::{Result, not_impl_err, plan_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::ptr_eq::PtrEq;
use datafusion::logical_expr::type_coercion::binary::type_union_resolution;
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility};
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_expr::expressions::Column;

use super::{Body, Function};
use crate::expr::gathering_accumulator;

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
        let lists = args.input_fields.iter().map(|input| DataType::new_list(input.data_type().clone(), true));
        let field = |(index, list)| Arc::new(Field::new(format!("{}[{index}]", args.name), list, true));
        Ok(lists.enumerate().map(field).collect())
    }

    fn accumulator(&self, args: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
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
