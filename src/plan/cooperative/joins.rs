//! Bounds the time and the memory that one batch of a join can take.
//!
//! The only code of ours that DataFusion calls from the inner loop of a join is its filter, which is given the
//! candidate pairs before they are copied into the output. So that is where both are checked.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{JoinType, Result};
use datafusion::execution::memory_pool::MemoryPool;
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec, NestedLoopJoinExecBuilder};
use itertools::Itertools;

use super::adapter::{in_slices, inspect, map_inputs, off_workers};
use super::backlog::Backlog;
use super::watched::watched;
use crate::plan::exec::Plan;
use crate::store::bytes_of;

/// About how much a cross join may copy of its left side for one batch.
const CROSS_BATCH_BYTES: usize = 4 << 20;

/// Returns any node but a join as it is.
pub(super) fn bounded(node: Plan, pool: &Arc<dyn MemoryPool>) -> Result<Plan> {
    if node.is::<CrossJoinExec>() {
        return bounded_cross_join(node);
    }
    let (hash, nested) = (node.downcast_ref::<HashJoinExec>(), node.downcast_ref::<NestedLoopJoinExec>());
    let (join_type, filter) = match (hash, nested) {
        (Some(join), _) => (*join.join_type(), join.filter()),
        (_, Some(join)) => (*join.join_type(), join.filter()),
        _ => return Ok(node),
    };
    let (widths, backlog) = (Arc::new(Widths::default()), Backlog::new("join", pool));
    let emits_pairs = join_type == JoinType::Inner || join_type.is_outer();
    let copies_wide_rows = emits_pairs && node.schema().fields().iter().any(|field| has_any_size(field));
    if emits_pairs && filter.is_none() && !copies_wide_rows {
        // It emits a small batch for each batch of pairs, and yields then.
        return Ok(off_workers(node));
    }
    let always = JoinFilter::new(lit(true), Vec::new(), Arc::new(Schema::empty()));
    let filter = filter.unwrap_or(&always);
    let (of_pairs, pending) = (widths.clone(), backlog.clone());
    let checked = watched(filter.expression().clone(), move |passes| {
        let count = passes.as_boolean_opt().filter(|_| copies_wide_rows).map_or(0, |passes| passes.true_count());
        // The pairs are copied once more when they are gathered into a batch.
        pending.add(count, 2 * count * of_pairs.of_pair()).map(|()| passes)
    });
    let filter = Some(JoinFilter::new(checked, filter.column_indices().into(), filter.schema().clone()));
    let mut join = match (hash, nested) {
        (Some(join), _) => join.builder().with_filter(filter).build_exec()?,
        (_, Some(join)) => Arc::new(NestedLoopJoinExecBuilder::from(join).with_filter(filter).build()?),
        _ => node,
    };
    if copies_wide_rows {
        let output = join.schema();
        join = backlog.drained_by(map_inputs(join, |side, input| widths.measure(side, input, &output))?);
    }
    Ok(off_workers(join))
}

/// A cross join emits one left row beside a whole batch of the right side, and has read all left rows by then. So
/// the wider those are, the smaller the batches that it is given.
fn bounded_cross_join(join: Plan) -> Result<Plan> {
    let (widths, output) = (Arc::new(Widths::default()), join.schema());
    map_inputs(join, |side, input| {
        if side == 0 {
            return widths.measure(side, input, &output);
        }
        let widths = widths.clone();
        in_slices(input, move || (CROSS_BATCH_BYTES / widths.of_pair().max(1)).max(1))
    })
}

/// Whether a copy of one value can be large. A view shares its bytes with its copies.
pub(super) fn has_any_size(field: &Field) -> bool {
    let data_type = field.data_type();
    !data_type.is_primitive() && !matches!(data_type, DataType::Boolean | DataType::Utf8View | DataType::BinaryView)
}

/// For each side of a join, how many rows it has had, and their bytes in the columns that can have any size.
#[derive(Debug, Default)]
struct Widths([[AtomicUsize; 2]; 2]);

impl Widths {
    /// Only the columns that are also in `output` count.
    fn measure(self: &Arc<Self>, side: usize, input: Plan, output: &Schema) -> Plan {
        let is_copied = |field: &Arc<Field>| has_any_size(field) && output.fields().find(field.name()).is_some();
        let (widths, columns) = (self.clone(), input.schema().fields().iter().positions(is_copied).collect_vec());
        inspect(input, move |batch| {
            let [rows, bytes] = &widths.0[side];
            rows.fetch_add(batch.num_rows(), Relaxed);
            bytes.fetch_add(bytes_of(&batch.project(&columns)?), Relaxed);
            Ok(())
        })
    }

    /// The bytes of an average row of each side.
    fn of_pair(&self) -> usize {
        self.0.iter().map(|[rows, bytes]| bytes.load(Relaxed) / rows.load(Relaxed).max(1)).sum()
    }
}
