//! Puts a pattern's input in order, unless it turns out to be in order already.

use std::fmt;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt64Array};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::{EmptyRecordBatchStream, RecordBatchStreamAdapter};
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::Batches;
use crate::error::{Error, Result};
use crate::operator::{OrderCheck, Resources, batch_of};

pub(super) fn sort_keys(schema: &Schema, order: &[(usize, SortOptions)]) -> Vec<PhysicalSortExpr> {
    let key = |&(column, options): &(usize, _)| {
        PhysicalSortExpr::new(Arc::new(Column::new(schema.field(column).name(), column)), options)
    };
    order.iter().map(key).collect()
}

/// Holds the input for as long as it is in order and fits in memory. Otherwise it is sorted, on disk if need be.
pub(super) async fn in_order(
    mut input: Batches,
    schema: SchemaRef,
    order: Vec<(usize, SortOptions)>,
    context: Arc<TaskContext>,
) -> Result<Batches> {
    let resources = Resources::new(context.clone());
    let (mut check, mut held, memory) =
        (OrderCheck::new(&schema, &order)?, Vec::new(), resources.reserve("ordered input"));
    let is_ordered = loop {
        let Some(batch) = input.try_next().await? else { break true };
        let bytes = batch.get_array_memory_size();
        let goes_on =
            check.continues(&batch)? && memory.size() < resources.memory_limit() / 4 && memory.try_grow(bytes).is_ok();
        held.push((batch, if goes_on { bytes } else { 0 }));
        if !goes_on {
            break false;
        }
    };
    let held = stream::iter(held).map(move |(batch, bytes)| {
        memory.shrink(bytes);
        Ok(batch)
    });
    if is_ordered { Ok(held.boxed()) } else { sort(held.chain(input).boxed(), &schema, order, context) }
}

/// DataFusion's sort is not stable, so rows are numbered first.
fn sort(
    input: Batches,
    schema: &Schema,
    mut order: Vec<(usize, SortOptions)>,
    context: Arc<TaskContext>,
) -> Result<Batches> {
    order.push((schema.fields().len(), SortOptions::default()));
    let number = Arc::new(Field::new("__reprise_row", DataType::UInt64, false));
    let schema = Arc::new(Schema::new(schema.fields().iter().cloned().chain([number]).collect::<Vec<_>>()));
    let (numbered_schema, mut rows) = (schema.clone(), 0);
    let numbered = input.map(move |batch| {
        let batch: RecordBatch = batch?;
        let numbers = Arc::new(UInt64Array::from_iter_values((rows..).take(batch.num_rows())));
        rows += batch.num_rows() as u64;
        Ok(batch_of(&numbered_schema, batch.columns().iter().cloned().chain([numbers as _]), batch.num_rows())?)
    });
    let rows = Box::pin(RecordBatchStreamAdapter::new(schema.clone(), numbered));
    let source = Arc::new(Once { schema: schema.clone(), rows: Mutex::new(Some(rows)) });
    let ordering = LexOrdering::new(sort_keys(&schema, &order)).ok_or_else(|| Error::internal("a sort has no keys"))?;
    let scan = StreamingTableExec::try_new(schema, vec![source], None, None, false, None)?;
    Ok(SortExec::new(ordering, Arc::new(scan)).execute(0, context)?.map_err(Error::from).boxed())
}

/// A running stream, as the input of a plan.
struct Once {
    schema: SchemaRef,
    rows: Mutex<Option<SendableRecordBatchStream>>,
}

impl fmt::Debug for Once {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Once")
    }
}

impl PartitionStream for Once {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        self.rows.lock().take().unwrap_or_else(|| Box::pin(EmptyRecordBatchStream::new(self.schema.clone())))
    }
}
