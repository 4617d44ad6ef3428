//! Lets the engines call any SQL function or aggregate, through DataFusion, on a batch of one row.
//!
//! That takes a microsecond or two, so [`super::lower`] keeps it for what has no native form.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::logical_expr::{Accumulator, Expr};

use crate::error::Result;
use crate::kernels::keys::with_one_zero;
use crate::operator::expression::{AggregateCall, Compiler, Expression, batch_of};
use crate::pattern::{Codec, ExternalAccumulator, ExternalAggregate, ExternalFunction, Value};

/// The columns of the batches that some expressions are evaluated on, with the codecs that build them.
#[derive(Debug)]
pub(super) struct Shape {
    pub schema: SchemaRef,
    pub codecs: Vec<Codec>,
}

impl Shape {
    pub fn of(compiler: &Compiler<'_>) -> Result<Self> {
        let codecs = compiler.schema().fields().iter().map(|field| Codec::new(field.data_type()));
        Ok(Self { schema: compiler.schema().inner().clone(), codecs: codecs.collect::<Result<_>>()? })
    }

    /// `values` has the arguments of each row in turn.
    fn batch(&self, values: &[Value], rows: usize) -> Result<RecordBatch> {
        let values_of = |column| values.iter().skip(column).step_by(self.codecs.len());
        let columns = self.codecs.iter().enumerate().map(|(column, codec)| codec.column(values_of(column)));
        batch_of(&self.schema, columns.collect::<Result<Vec<_>>>()?, rows)
    }
}

/// A scalar expression that DataFusion evaluates.
#[derive(Debug)]
pub(super) struct ForeignFunction {
    pub arguments: Shape,
    pub result: Codec,
    pub expression: Expression,
}

impl ExternalFunction for ForeignFunction {
    fn call(&self, arguments: &[Value]) -> Result<Value> {
        self.result.value(&self.expression.evaluate(&self.arguments.batch(arguments, 1)?)?)
    }
}

/// An aggregate that one of DataFusion's accumulators computes.
#[derive(Debug)]
pub(super) struct ForeignAggregate {
    arguments: Shape,
    result: Codec,
    call: AggregateCall,
    /// The codecs of the function's state, if the matcher can hold that.
    pub state: Option<Vec<Codec>>,
}

impl ForeignAggregate {
    /// `compiler` has one column at least, so that the rows can be counted.
    pub fn new(compiler: &Compiler<'_>, call: &Expr, result: &DataType) -> Result<Arc<Self>> {
        let (result, arguments, call) = (Codec::new(result)?, Shape::of(compiler)?, compiler.aggregate(call)?);
        let fields = call.function.state_fields().ok();
        let state = fields.and_then(|fields| fields.iter().map(|field| Codec::new(field.data_type()).ok()).collect());
        Ok(Arc::new(Self { arguments, result, call, state }))
    }

    fn resume(&self, state: &[Value]) -> Result<Box<dyn Accumulator>> {
        let mut accumulator = self.call.function.create_accumulator()?;
        if let (Some(codecs), false) = (&self.state, state.is_empty()) {
            let columns = codecs.iter().zip(state).map(|(codec, value)| codec.column([value]));
            accumulator.merge_batch(&columns.collect::<Result<Vec<_>>>()?)?;
        }
        Ok(accumulator)
    }

    fn update(&self, accumulator: &mut dyn Accumulator, arguments: &[Value]) -> Result<()> {
        if arguments.is_empty() {
            return Ok(());
        }
        let batch = self.arguments.batch(arguments, arguments.len() / self.arguments.codecs.len())?;
        let mut inputs = self.call.inputs.iter().map(|input| input.evaluate(&batch)).collect::<Result<Vec<_>>>()?;
        if self.call.function.is_distinct() {
            inputs.iter_mut().for_each(|values| *values = with_one_zero(values));
        }
        Ok(accumulator.update_batch(&inputs)?)
    }
}

impl ExternalAggregate for ForeignAggregate {
    fn start(&self) -> Result<ExternalAccumulator<'_>> {
        let mut accumulator = self.resume(&[])?;
        Ok(Box::new(move |arguments| {
            self.update(&mut *accumulator, arguments)?;
            self.result.value(&accumulator.evaluate()?.to_array()?)
        }))
    }

    fn step(&self, state: &[Value], arguments: &[Value]) -> Result<Vec<Value>> {
        let mut accumulator = self.resume(state)?;
        self.update(&mut *accumulator, arguments)?;
        let parts = accumulator.state()?.into_iter().zip(self.state.iter().flatten());
        parts.map(|(part, codec)| codec.value(&part.to_array()?)).collect()
    }

    fn result(&self, state: &[Value]) -> Result<Value> {
        self.result.value(&self.resume(state)?.evaluate()?.to_array()?)
    }
}
