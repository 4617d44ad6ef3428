//! Parquet files as a table.
//!
//! For a pattern or a window it is read both in order and in parallel, and finds out from the time column alone
//! whether the rows need sorting.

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
use super::statistics::Pruner;
use super::survey::Survey;
use crate::error::{Error, Result};
use crate::operator::{PACK_ROWS, Resources};
use crate::plan::async_method::async_method;
use crate::plan::source::scan::ordered_scan;
use crate::plan::source::{provider_of, rescan};
use crate::types::time;

/// Some files with the schema that they have in common, or a range of their row groups.
#[derive(Clone, Debug)]
pub(in crate::plan) struct ParquetTable {
    pub(in crate::plan::source) schema: SchemaRef,
    pub(in crate::plan::source) files: Arc<[TableFile]>,
    /// Which of their row groups it has, counted through all of them.
    pub(in crate::plan::source) groups: Range<usize>,
    /// Whether an operator needs the rows in the order of the files.
    pub(in crate::plan::source) keeps_order: bool,
    /// The column that the operator wants rising.
    pub(in crate::plan::source) wanted: Option<usize>,
}

impl ParquetTable {
    /// The ordered scan that should replace `scan`, if that is of Parquet files.
    pub fn in_place_of(scan: &LogicalPlan, wanted: Option<usize>) -> Result<Option<LogicalPlan>> {
        let table = provider_of(scan).and_then(|table| table.downcast_ref::<Self>().cloned());
        table.map(|table| rescan(scan, Self { keeps_order: true, wanted, ..table })).transpose()
    }

    /// The column that is wanted, if it has times or whole numbers.
    pub(in crate::plan::source) fn wanted_number(&self) -> Option<usize> {
        let data_type = self.schema.field(self.wanted?).data_type();
        self.wanted.filter(|_| time::tick(data_type).is_some() || data_type.is_signed_integer())
    }

    /// `None` unless the column that is wanted rises.
    async fn survey(&self, selection: &Selection, resources: Resources) -> Result<Option<Survey>> {
        let Some(column) = self.wanted_number() else { return Ok(None) };
        let (groups, most_bytes) = (selection.groups(), (resources.memory_limit() / 8).min(256 << 20));
        let surveying = move || Survey::of(groups, column, resources.reserve("event times"), most_bytes);
        tokio::task::spawn_blocking(surveying).await.map_err(Error::from)?
    }

    /// Small files, and the first rows of any, are read as one partition.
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
            let survey = match limit {
                None => self.survey(&selection, Resources::new(state.task_ctx())).await?.map(Arc::new),
                Some(_) => None,
            };
            let rising = selection.columns.iter().position(|&column| survey.is_some() && Some(column) == self.wanted);
            ordered_scan(schema, rising, move || {
                Ok(selection.clone().read(rayon::current_num_threads(), survey.clone()))
            })
        })
    }
}
