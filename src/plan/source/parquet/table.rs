//! Parquet files as a table.
//!
//! For a pattern or a window, the table is read in parallel and yet in order. It first reads the time column alone, to
//! find out whether the rows need sorting.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::DFSchema;
use datafusion::datasource::source::DataSourceExec;
use datafusion::logical_expr::{Expr, LogicalPlan, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use futures::future::BoxFuture;

use super::reader::TableFile;
use super::rounds::Selection;
use super::scan::ParquetScan;
use super::sorted::SortedColumn;
use super::statistics::Pruner;
use crate::error::{Error, Result};
use crate::operator::{PACK_ROWS, Resources};
use crate::plan::async_method::async_method;
use crate::plan::source::scan::ordered_scan;
use crate::plan::source::{provider_of, rescan};
use crate::types::time;

/// A table provider for some Parquet files that share a schema, or for a range of their row groups.
#[derive(Clone, Debug)]
pub(in crate::plan) struct ParquetTable {
    pub(in crate::plan::source) schema: SchemaRef,
    pub(in crate::plan::source) files: Arc<[TableFile]>,
    /// The row groups that belong to the table, numbered through all files.
    pub(in crate::plan::source) groups: Range<usize>,
    /// Whether an operator needs the rows in the order of the files.
    pub(in crate::plan::source) keeps_order: bool,
    /// The column by which that operator needs the rows sorted.
    pub(in crate::plan::source) wanted: Option<usize>,
}

impl ParquetTable {
    /// If `scan` reads Parquet files, returns a scan of them that keeps their order.
    pub fn in_place_of(scan: &LogicalPlan, wanted: Option<usize>) -> Result<Option<LogicalPlan>> {
        let table = provider_of(scan).and_then(|table| table.downcast_ref::<Self>().cloned());
        table.map(|table| rescan(scan, Self { keeps_order: true, wanted, ..table })).transpose()
    }

    /// Returns the column that should be sorted, if it has times or whole numbers, whose order can be checked.
    pub(in crate::plan::source) fn wanted_number(&self) -> Option<usize> {
        let data_type = self.schema.field(self.wanted?).data_type();
        self.wanted.filter(|_| time::tick(data_type).is_some() || data_type.is_signed_integer())
    }

    /// Checks the order of the column that should be sorted. Returns `None` if it is not sorted.
    async fn sorted(&self, selection: &Selection, resources: Resources) -> Result<Option<SortedColumn>> {
        let Some(column) = self.wanted_number() else { return Ok(None) };
        let (groups, most_bytes) = (selection.groups(), (resources.memory_limit() / 8).min(256 << 20));
        let checking = move || SortedColumn::of(groups, column, resources.reserve("event times"), most_bytes);
        tokio::task::spawn_blocking(checking).await.map_err(Error::from)?
    }

    /// Chooses the number of partitions. Small files, and scans with a limit, get only one.
    fn partitions(&self, state: &dyn Session, limit: Option<usize>) -> usize {
        let (bytes, groups) = (
            self.files.iter().map(|file| file.size).sum::<u64>(),
            self.files.iter().map(|file| file.groups).sum::<usize>(),
        );
        match limit.is_some() || bytes < state.config_options().optimizer.repartition_file_min_size as u64 {
            true => 1,
            false => state.config().target_partitions().min(groups).max(1),
        }
    }
}

impl TableProvider for ParquetTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> datafusion::common::Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async_method! {
        fn scan<'a, 'b, 'c>(
            state: &'a dyn Session,
            projection: Option<&'b Vec<usize>>,
            filters: &'c [Expr],
            limit: Option<usize>,
        ) -> datafusion::common::Result<Arc<dyn ExecutionPlan>> => plan_scan
    }
}

impl ParquetTable {
    fn plan_scan<'a>(
        &'a self,
        state: &'a dyn Session,
        projection: Option<&'a Vec<usize>>,
        filters: &'a [Expr],
        limit: Option<usize>,
    ) -> BoxFuture<'a, datafusion::common::Result<Arc<dyn ExecutionPlan>>> {
        Box::pin(async move {
            let selection = Selection {
                table_schema: self.schema(),
                files: self.files.clone(),
                groups: self.groups.clone(),
                step: 1,
                pruner: Pruner::new(filters, &DFSchema::try_from(self.schema())?, state),
                columns: projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect()),
                batch_rows: if self.keeps_order { PACK_ROWS } else { state.config().batch_size() },
            };
            let schema = selection.schema()?;
            if !self.keeps_order {
                let (partitions, metrics) = (self.partitions(state, limit), Default::default());
                return Ok(DataSourceExec::from_data_source(ParquetScan { selection, schema, partitions, metrics })
                    as Arc<dyn ExecutionPlan>);
            }
            // Reading the whole time column is not worth it for a few rows.
            let sorted = match limit {
                None => self.sorted(&selection, Resources::new(state.task_ctx())).await?.map(Arc::new),
                Some(_) => None,
            };
            let rising = selection.columns.iter().position(|&column| sorted.is_some() && Some(column) == self.wanted);
            ordered_scan(schema, rising, move || {
                Ok(selection.clone().read(rayon::current_num_threads(), sorted.clone()))
            })
        })
    }
}
