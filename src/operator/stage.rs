//! What windows, joins and unions have in common: each takes what is new on its inputs, and gives what follows.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Fields, Int64Type, Schema, SchemaRef};
use datafusion::execution::memory_pool::MemoryReservation;

use super::snapshot::{Restore, Save};
use super::{Delta, Load, Resources, batch_of};
use crate::error::{Code, Error, Result};
use crate::types::time::Time;

/// The name of the last column of a [`Delta`].
pub(super) const KNOWN: &str = "known";

/// What it has given, once its inputs have come so far, must not depend on how they were cut into steps.
pub(super) trait Operator: Send {
    /// There is a delta for each input.
    fn push(&mut self, inputs: Vec<Delta>) -> Result<Delta>;

    /// Adds what it holds.
    fn add_to(&self, _: &mut Load) {}

    /// How many rows an input should have in the next step, at most.
    fn appetite(&self) -> usize {
        usize::MAX
    }

    fn save(&self, _: Save<'_>) -> Result<()> {
        Ok(())
    }

    fn restore(&mut self, _: Restore<'_>) -> Result<()> {
        Ok(())
    }
}

/// An operator, and its share of the memory.
pub(crate) struct Stage {
    pub(super) operator: Box<dyn Operator>,
    memory: MemoryReservation,
    purpose: Purpose,
}

/// For when memory runs out: what the stage is, and how it could need less.
#[derive(Clone, Copy)]
pub(super) struct Purpose(pub &'static str, pub &'static str);

impl Purpose {
    pub fn out_of_memory(self) -> Error {
        Code::OutOfMemory
            .error(format!("{} needs more memory than --memory-limit allows", self.0))
            .with_hint(format!("{}, or raise the limit.", self.1))
    }
}

impl Stage {
    pub(super) fn new(operator: impl Operator + 'static, purpose: Purpose, resources: &Resources) -> Self {
        Self { operator: Box::new(operator), memory: resources.reserve(purpose.0), purpose }
    }

    pub fn push(&mut self, inputs: Vec<Delta>) -> Result<Delta> {
        let (mut output, mut load) = (self.operator.push(inputs)?, Load::default());
        output.rows.retain(|batch| batch.num_rows() > 0);
        self.operator.add_to(&mut load);
        self.memory.try_resize(load.bytes).map_err(|_| self.purpose.out_of_memory())?;
        Ok(output)
    }

    pub fn appetite(&self) -> usize {
        self.operator.appetite()
    }
}

/// The deltas of an operator that has `N` inputs.
pub(super) fn exactly<const N: usize>(inputs: Vec<Delta>) -> Result<[Delta; N]> {
    inputs.try_into().map_err(|_| Error::internal("an operator has the wrong number of inputs"))
}

/// The schema of a [`Delta`] whose own columns are `fields`.
pub(crate) fn with_known(fields: &Fields) -> SchemaRef {
    let own = fields.iter().map(|field| Field::clone(field).with_nullable(true));
    Arc::new(Schema::new(Vec::from_iter(own.chain([Field::new(KNOWN, DataType::Int64, true)]))))
}

/// When each row of a delta's batch was known.
pub(super) fn known(batch: &RecordBatch) -> &[Time] {
    batch.column(batch.num_columns() - 1).as_primitive::<Int64Type>().values()
}

/// All columns of a delta's batch but that one.
pub(super) fn own_columns(batch: &RecordBatch) -> impl Iterator<Item = ArrayRef> {
    batch.columns()[..batch.num_columns() - 1].iter().cloned()
}

/// A batch for a delta.
pub(crate) fn known_at(
    schema: &SchemaRef,
    columns: impl IntoIterator<Item = ArrayRef>,
    times: impl Into<arrow::buffer::ScalarBuffer<Time>>,
) -> Result<RecordBatch> {
    let times = Int64Array::new(times.into(), None);
    let rows = times.len();
    batch_of(schema, columns.into_iter().chain([Arc::new(times) as ArrayRef]), rows)
}
