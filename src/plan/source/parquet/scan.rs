//! The scan of Parquet files for ordinary SQL, which DataFusion may read in several partitions.

use std::fmt;
use std::sync::Arc;

use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::datasource::source::DataSource;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder};
use datafusion::physical_plan::{DisplayFormatType, Partitioning};
use futures::{StreamExt, TryStreamExt};

use super::rounds::Selection;
use crate::plan::exec::{ExprVisitor, into_output};
use crate::plan::source::scan::decode_ahead;

/// A DataFusion source that deals the row groups out to its partitions in turn. With one partition, rows come in the
/// order of the files.
#[derive(Debug)]
pub(super) struct ParquetScan {
    pub selection: Selection,
    pub partitions: usize,
    pub metrics: ExecutionPlanMetricsSet,
}

impl DataSource for ParquetScan {
    fn open(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (mut own, threads) = (self.selection.clone(), (rayon::current_num_threads() / self.partitions).max(1));
        (own.groups.start, own.step) = (own.groups.start + partition, self.partitions);
        let (schema, count) = (own.schema.clone(), MetricBuilder::new(&self.metrics).output_rows(partition));
        let batches = decode_ahead(own.read(threads, None), &context)?;
        Ok(into_output(schema, batches.inspect_ok(move |batch| count.add(batch.num_rows())).boxed()))
    }

    fn metrics(&self) -> ExecutionPlanMetricsSet {
        self.metrics.clone()
    }

    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = Vec::from_iter(self.selection.schema.fields().iter().map(|field| field.name().as_str()));
        let (files, partitions) = (self.selection.files.len(), self.partitions);
        write!(f, "parquet_files={files}, partitions={partitions}, projection=[{}]", names.join(", "))
    }

    fn output_partitioning(&self) -> Partitioning {
        Partitioning::UnknownPartitioning(self.partitions)
    }

    /// The scan promises no order, since a footer's `sorting_columns` holds only within each row group.
    fn eq_properties(&self) -> EquivalenceProperties {
        EquivalenceProperties::new(self.selection.schema.clone())
    }

    /// DataFusion uses the number of rows to answer `count(*)`, and to pick the smaller side of a join.
    fn partition_statistics(&self, partition: Option<usize>) -> Result<Arc<Statistics>> {
        let rows = self.selection.files.iter().fold(0_u64, |sum, file| sum.saturating_add(file.rows)) as usize;
        let rows = match partition {
            Some(_) if self.partitions > 1 => Precision::Inexact(rows / self.partitions),
            _ if self.selection.pruner.keeps_all() => Precision::Exact(rows),
            _ => Precision::Inexact(rows),
        };
        Ok(Arc::new(Statistics::new_unknown(&self.selection.schema).with_num_rows(rows)))
    }

    fn with_fetch(&self, _: Option<usize>) -> Option<Arc<dyn DataSource>> {
        None
    }

    fn fetch(&self) -> Option<usize> {
        None
    }

    fn try_swapping_with_projection(&self, _: &ProjectionExprs) -> Result<Option<Arc<dyn DataSource>>> {
        Ok(None)
    }

    fn apply_expressions(&self, _: ExprVisitor<'_>) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }
}
