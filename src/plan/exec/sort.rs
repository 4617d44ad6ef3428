//! Puts an operator's input in order, unless it turns out to be in order already.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, UInt32Array};
use arrow::compute::{SortOptions, take_record_batch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::execution::TaskContext;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::{StreamExt, TryStreamExt, stream};

use super::batches::{Batches, Plan, narrowed, numbered, read_in_order, sort_keys};
use super::capped_pool::CappedPool;
use super::given::given;
use crate::error::{Error, Result};
use crate::operator::{OrderCheck, Resources};
use crate::store::bytes_of;

/// The memory limit has room for so many of the batches that are sorted and merged.
const PIECES: usize = 512;
const PIECE_ROWS: usize = 8_192;

/// Whether `input` is known to come in this order.
pub(super) fn is_sorted(input: &Plan, order: &[(usize, SortOptions)]) -> bool {
    let (keys, is_whole) = (sort_keys(&input.schema(), order), input.output_partitioning().partition_count() == 1);
    keys.is_empty() || is_whole && input.equivalence_properties().ordering_satisfy(keys).unwrap_or(false)
}

/// Returns the rows of `input` in this order. Rows that tie keep the order that they had.
pub(in crate::plan) fn sorted(input: &Plan, order: &[(usize, SortOptions)], context: &Arc<TaskContext>) -> Batches {
    if is_sorted(input, order) {
        return read_in_order(input, context);
    }
    stream::once(in_order(input.clone(), order.into(), context.clone())).try_flatten().boxed()
}

/// Holds the input for as long as it is in order and fits in memory. Otherwise it is sorted, on disk if need be.
async fn in_order(plan: Plan, order: Vec<(usize, SortOptions)>, context: Arc<TaskContext>) -> Result<Batches> {
    let (mut input, schema) = (read_in_order(&plan, &context), plan.schema());
    let resources = Resources::new(context.clone());
    let (mut check, memory) = (OrderCheck::new(&schema, &order)?, resources.reserve("ordered input"));
    let (mut held, mut row_bytes) = (Vec::new(), 0);
    let is_ordered = loop {
        let Some(batch) = input.try_next().await? else { break true };
        let bytes = batch.get_array_memory_size();
        row_bytes = row_bytes.max(width_of(&batch));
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
    if is_ordered { Ok(held.boxed()) } else { sort(held.chain(input).boxed(), schema, order, &context, row_bytes) }
}

/// DataFusion's sort is not stable, so rows are numbered first. It counts its memory in whole batches and buffers, so
/// it is given small ones that share nothing. `row_bytes` is about how wide the rows are.
fn sort(
    input: Batches,
    schema: SchemaRef,
    mut order: Vec<(usize, SortOptions)>,
    context: &Arc<TaskContext>,
    row_bytes: usize,
) -> Result<Batches> {
    order.push((schema.fields().len(), SortOptions::default()));
    let limit = Resources::new(context.clone()).memory_limit();
    let rows_for = move |row_bytes: usize| (limit / PIECES / (row_bytes + size_of::<i64>())).clamp(1, PIECE_ROWS);
    let number = Field::new("__reprise_row", DataType::Int64, false);
    let fields = schema.fields().iter().map(|field| without_views(field)).chain([number]);
    let piece_schema = Arc::new(Schema::new(Vec::from_iter(fields)));
    let pieces = numbered(input, piece_schema.clone(), 0).map_ok(move |batch| {
        let (count, step) = (batch.num_rows(), rows_for(width_of(&batch)));
        stream::iter((0..count).step_by(step)).map(move |start| {
            let indices = UInt32Array::from_iter_values(start as u32..count.min(start + step) as u32);
            take_record_batch(&batch, &indices).map_err(Error::from)
        })
    });
    let ordering = LexOrdering::new(sort_keys(&piece_schema, &order));
    let ordering = ordering.ok_or_else(|| Error::internal("a sort has no keys"))?;
    let scan = given(piece_schema, pieces.try_flatten().boxed(), &[])?;
    let runtime = RuntimeEnvBuilder::from_runtime_env(&context.runtime_env())
        .with_memory_pool(Arc::new(CappedPool { pool: context.memory_pool().clone(), cap: limit / 3 }));
    let context = TaskContext::default()
        .with_session_config(context.session_config().clone().with_batch_size(rows_for(row_bytes)))
        .with_runtime(runtime.build_arc()?);
    let sorted = SortExec::new(ordering, scan).execute(0, Arc::new(context))?.map_err(Error::from);
    Ok(narrowed(sorted.boxed(), schema))
}

fn width_of(batch: &RecordBatch) -> usize {
    let outside_views = batch.columns().iter().filter_map(|column| match column.data_type() {
        DataType::Utf8View => Some(column.as_string_view().total_buffer_bytes_used()),
        DataType::BinaryView => Some(column.as_binary_view().total_buffer_bytes_used()),
        _ => None,
    });
    (bytes_of(batch) + outside_views.sum::<usize>()) / batch.num_rows().max(1)
}

/// A view keeps alive the whole buffer that it points into.
fn without_views(field: &Field) -> Field {
    field.clone().with_data_type(match field.data_type() {
        DataType::Utf8View => DataType::LargeUtf8,
        DataType::BinaryView => DataType::LargeBinary,
        other => other.clone(),
    })
}
