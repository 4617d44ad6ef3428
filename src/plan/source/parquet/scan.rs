//! Plans the scan of Parquet files.
//!
//! For ordinary SQL, DataFusion may read them in several partitions. For a pattern or a window, they are read in
//! parallel and yet in order. That scan first reads the time column alone, to find out whether the rows need sorting.

use std::fmt;
use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DFSchema, Result, Statistics};
use datafusion::datasource::source::{DataSource, DataSourceExec};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder};
use datafusion::physical_plan::{DisplayFormatType, Partitioning};
use futures::{StreamExt, TryStreamExt};
use tokio::task::spawn_blocking;

use super::rounds::Selection;
use super::sorted::SortedColumn;
use super::statistics::pruner;
use super::table::ParquetTable;
use crate::error::Error;
use crate::operator::{PACK_ROWS, Resources};
use crate::plan::exec::{ExprVisitor, Plan, into_output};
use crate::plan::source::scan::{decode_ahead, ordered_scan};

impl ParquetTable {
    /// Plans a scan of some of the table's `columns`.
    pub async fn scan(self, state: &dyn Session, columns: &[usize], filters: &[Expr], has_limit: bool) -> Result<Plan> {
        let (schema, columns) = (Arc::new(self.schema.project(columns)?), columns.to_vec());
        let pruner = pruner(filters, &DFSchema::try_from(self.schema.clone())?, state);
        let batch_rows = if self.keeps_order { PACK_ROWS } else { state.config().batch_size() };
        let selection = Selection { table: self.clone(), step: 1, pruner, columns, schema: schema.clone(), batch_rows };
        if !self.keeps_order {
            let (partitions, metrics) = (if has_limit { 1 } else { self.partitions(state) }, Default::default());
            return Ok(DataSourceExec::from_data_source(ParquetScan { selection, partitions, metrics }));
        }
        let mut sorted = None;
        // Reading the whole time column is not worth it for a few rows.
        if !has_limit && let Some(column) = self.wanted_number() {
            let (groups, resources) = (selection.groups(), Resources::new(state.task_ctx()));
            let checking = spawn_blocking(move || SortedColumn::of(groups, column, resources));
            sorted = checking.await.map_err(Error::from)??.map(Arc::new);
        }
        let rising = selection.columns.iter().position(|&column| sorted.is_some() && Some(column) == self.wanted);
        let start = move || Ok(selection.clone().read(rayon::current_num_threads(), sorted.clone()));
        Ok(ordered_scan(schema, rising, start)?)
    }

    /// Chooses the number of partitions. Small files get only one.
    fn partitions(&self, state: &dyn Session) -> usize {
        let bytes: u64 = self.files.iter().map(|file| file.size).sum();
        let groups = self.files.iter().map(|file| file.groups).sum();
        let is_small = bytes < state.config_options().optimizer.repartition_file_min_size as u64;
        if is_small { 1 } else { state.config().target_partitions().min(groups).max(1) }
    }
}

/// A DataFusion source that deals the row groups out to its partitions in turn. With one partition, rows come in the
/// order of the files.
#[derive(Debug)]
struct ParquetScan {
    selection: Selection,
    partitions: usize,
    metrics: ExecutionPlanMetricsSet,
}

impl DataSource for ParquetScan {
    fn open(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (mut own, threads) = (self.selection.clone(), (rayon::current_num_threads() / self.partitions).max(1));
        (own.table.groups.start, own.step) = (own.table.groups.start + partition, self.partitions);
        let (schema, count) = (own.schema.clone(), MetricBuilder::new(&self.metrics).output_rows(partition));
        let batches = decode_ahead(own.read(threads, None), &context)?;
        Ok(into_output(schema, batches.inspect_ok(move |batch| count.add(batch.num_rows())).boxed()))
    }

    fn metrics(&self) -> ExecutionPlanMetricsSet {
        self.metrics.clone()
    }

    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = Vec::from_iter(self.selection.schema.fields().iter().map(|field| field.name().as_str()));
        let (files, partitions) = (self.selection.table.files.len(), self.partitions);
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
        let rows = self.selection.table.files.iter().fold(0_u64, |sum, file| sum.saturating_add(file.rows)) as usize;
        let rows = match partition {
            Some(_) if self.partitions > 1 => Precision::Inexact(rows / self.partitions),
            _ if self.selection.pruner.is_none() => Precision::Exact(rows),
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
