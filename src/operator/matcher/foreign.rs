//! Lets the engines call any SQL function or aggregate, through DataFusion, on a batch of one row.
//!
//! That takes a microsecond or two, so [`super::lower`] keeps it for what has no native form.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::Accumulator;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;

use crate::error::Result;
use crate::operator::expression::{AggregateCall, Compiler, Expression, batch_of};
use crate::pattern::{Codec, Folder, Folding, Function, Value};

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

#[derive(Debug)]
pub(super) struct ForeignFunction {
    pub signature: Signature,
    pub expression: Expression,
}

impl Function for ForeignFunction {
    fn call(&self, arguments: &[Value]) -> Result<Value> {
        self.signature.result.value(&self.expression.evaluate(&self.signature.batch(arguments, 1)?)?)
    }
}

#[derive(Clone, Debug)]
pub(super) struct ForeignAggregate {
    signature: Arc<Signature>,
    function: Arc<AggregateFunctionExpr>,
    inputs: Arc<[Expression]>,
}

impl ForeignAggregate {
    /// The signature has one argument at least, so that the rows can be counted.
    pub fn new(signature: Signature, call: AggregateCall) -> Self {
        Self { signature: Arc::new(signature), function: call.function, inputs: call.inputs.into() }
    }
}

impl Folder for ForeignAggregate {
    fn start(&self) -> Result<Box<dyn Folding>> {
        Ok(Box::new((self.clone(), self.function.create_accumulator()?)))
    }
}

impl Folding for (ForeignAggregate, Box<dyn Accumulator>) {
    fn extend(&mut self, arguments: &[Value]) -> Result<Value> {
        let (ForeignAggregate { signature, inputs, .. }, accumulator) = self;
        if !arguments.is_empty() {
            let batch = signature.batch(arguments, arguments.len() / signature.arguments.len())?;
            accumulator
                .update_batch(&inputs.iter().map(|input| input.evaluate(&batch)).collect::<Result<Vec<_>>>()?)?;
        }
        signature.result.value(&accumulator.evaluate()?.to_array()?)
    }
}
