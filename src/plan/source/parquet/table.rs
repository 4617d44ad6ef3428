//! Parquet files as a table.
//!
//! For a pattern or a window, the table is read in parallel and yet in order. It first reads the time column alone, to
//! find out whether the rows need sorting.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::DFSchema;
use datafusion::datasource::source::DataSourceExec;
use datafusion::logical_expr::Expr;

use super::reader::TableFile;
use super::rounds::Selection;
use super::scan::ParquetScan;
use super::sorted::SortedColumn;
use super::statistics::Pruner;
use crate::error::Result;
use crate::operator::{PACK_ROWS, Resources};
use crate::plan::exec::Plan;
use crate::plan::source::scan::ordered_scan;
use crate::types::time;

/// Some Parquet files that share a schema, or a range of their row groups.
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
        tokio::task::spawn_blocking(checking).await?
    }

    /// Chooses the number of partitions. Small files, and scans with a limit, get only one.
    fn partitions(&self, state: &dyn Session, limit: Option<usize>) -> usize {
        let bytes: u64 = self.files.iter().map(|file| file.size).sum();
        let groups = self.files.iter().map(|file| file.groups).sum();
        match limit.is_some() || bytes < state.config_options().optimizer.repartition_file_min_size as u64 {
            true => 1,
            false => state.config().target_partitions().min(groups).max(1),
        }
    }

    /// Plans a scan of some of the table's `columns`, whose fields are in `schema`.
    pub(in crate::plan::source) async fn scan(
        &self,
        state: &dyn Session,
        columns: Vec<usize>,
        schema: SchemaRef,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Plan> {
        let selection = Selection {
            table_schema: self.schema.clone(),
            files: self.files.clone(),
            groups: self.groups.clone(),
            step: 1,
            pruner: Pruner::new(filters, &DFSchema::try_from(self.schema.clone())?, state),
            columns,
            schema: schema.clone(),
            batch_rows: if self.keeps_order { PACK_ROWS } else { state.config().batch_size() },
        };
        if !self.keeps_order {
            let (partitions, metrics) = (self.partitions(state, limit), Default::default());
            return Ok(DataSourceExec::from_data_source(ParquetScan { selection, partitions, metrics }));
        }
        // Reading the whole time column is not worth it for a few rows.
        let sorted = match limit {
            None => self.sorted(&selection, Resources::new(state.task_ctx())).await?.map(Arc::new),
            Some(_) => None,
        };
        let rising = selection.columns.iter().position(|&column| sorted.is_some() && Some(column) == self.wanted);
        ordered_scan(schema, rising, move || Ok(selection.clone().read(rayon::current_num_threads(), sorted.clone())))
    }
}
