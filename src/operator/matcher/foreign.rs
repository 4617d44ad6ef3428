//! Lets the engines call any SQL function or aggregate, through DataFusion, on a batch of one row.
//!
//! That takes a microsecond or two, so [`super::lower`] keeps it for what has no native form.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::Accumulator;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;

use crate::error::Result;
use crate::kernels::keys::with_one_zero;
use crate::operator::expression::{AggregateCall, Compiler, Expression, batch_of};
use crate::pattern::{Codec, ExternalAccumulator, ExternalAggregate, ExternalFunction, Value};

/// The types of what a call reads, and of what it gives.
#[derive(Debug)]
pub(super) struct Signature {
    schema: SchemaRef,
    arguments: Vec<Codec>,
    result: Codec,
}

impl Signature {
    pub fn new(compiler: &Compiler<'_>, result: Codec) -> Result<Self> {
        let schema = compiler.schema().inner().clone();
        let arguments = schema.fields().iter().map(|field| Codec::new(field.data_type())).collect::<Result<_>>()?;
        Ok(Self { schema, arguments, result })
    }

    /// `values` has the arguments of each row in turn.
    fn batch(&self, values: &[Value], rows: usize) -> Result<RecordBatch> {
        let width = self.arguments.len();
        let columns =
            self.arguments.iter().enumerate().map(|(at, codec)| codec.column(values.iter().skip(at).step_by(width)));
        batch_of(&self.schema, columns.collect::<Result<Vec<_>>>()?, rows)
    }
}

/// A scalar expression that DataFusion evaluates.
#[derive(Debug)]
pub(super) struct ForeignFunction {
    pub signature: Signature,
    pub expression: Expression,
}

impl ExternalFunction for ForeignFunction {
    fn call(&self, arguments: &[Value]) -> Result<Value> {
        self.signature.result.value(&self.expression.evaluate(&self.signature.batch(arguments, 1)?)?)
    }
}

/// An aggregate that one of DataFusion's accumulators computes.
#[derive(Clone, Debug)]
pub(super) struct ForeignAggregate {
    signature: Arc<Signature>,
    function: Arc<AggregateFunctionExpr>,
    inputs: Arc<[Expression]>,
    /// The codecs of the function's state, if the matcher can hold that.
    state: Option<Arc<[Codec]>>,
}

impl ForeignAggregate {
    /// The signature has one argument at least, so that the rows can be counted.
    pub fn new(signature: Signature, call: AggregateCall) -> Self {
        let state = call
            .function
            .state_fields()
            .ok()
            .and_then(|fields| fields.iter().map(|field| Codec::new(field.data_type()).ok()).collect());
        Self { signature: Arc::new(signature), function: call.function, inputs: call.inputs.into(), state }
    }

    pub fn can_step(&self) -> bool {
        self.state.is_some()
    }

    fn resume(&self, state: &[Value]) -> Result<Box<dyn Accumulator>> {
        let mut accumulator = self.function.create_accumulator()?;
        if let (Some(codecs), false) = (&self.state, state.is_empty()) {
            accumulator.merge_batch(
                &codecs.iter().zip(state).map(|(codec, value)| codec.column([value])).collect::<Result<Vec<_>>>()?,
            )?;
        }
        Ok(accumulator)
    }

    fn update(&self, accumulator: &mut dyn Accumulator, arguments: &[Value]) -> Result<()> {
        if arguments.is_empty() {
            return Ok(());
        }
        let batch = self.signature.batch(arguments, arguments.len() / self.signature.arguments.len())?;
        let input = |input: &Expression| {
            input
                .evaluate(&batch)
                .map(|values| if self.function.is_distinct() { with_one_zero(&values) } else { values })
        };
        Ok(accumulator.update_batch(&self.inputs.iter().map(input).collect::<Result<Vec<_>>>()?)?)
    }
}

impl ExternalAggregate for ForeignAggregate {
    fn start(&self) -> Result<Box<dyn ExternalAccumulator>> {
        Ok(Box::new((self.clone(), self.resume(&[])?)))
    }

    fn step(&self, state: &[Value], arguments: &[Value]) -> Result<Vec<Value>> {
        let mut accumulator = self.resume(state)?;
        self.update(&mut *accumulator, arguments)?;
        let parts = accumulator.state()?.into_iter().zip(self.state.as_deref().unwrap_or_default());
        parts.map(|(part, codec)| codec.value(&part.to_array()?)).collect()
    }

    fn result(&self, state: &[Value]) -> Result<Value> {
        self.signature.result.value(&self.resume(state)?.evaluate()?.to_array()?)
    }
}

impl ExternalAccumulator for (ForeignAggregate, Box<dyn Accumulator>) {
    fn extend(&mut self, arguments: &[Value]) -> Result<Value> {
        let (aggregate, accumulator) = self;
        aggregate.update(&mut **accumulator, arguments)?;
        aggregate.signature.result.value(&accumulator.evaluate()?.to_array()?)
    }
}
