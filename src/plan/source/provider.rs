//! The one table provider through which DataFusion reads streams, files and ready-made plans.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchemaRef, Result, TableReference};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::{
    Expr, LogicalPlan, LogicalPlanBuilder, TableProviderFilterPushDown, TableScan, TableType,
};
use futures::future::BoxFuture;

use super::parquet::ParquetTable;
use super::scan::ordered_scan;
use super::stream::StreamTable;
use crate::error::{self, Error};
use crate::ingest::TextFiles;
use crate::plan::async_method::async_method;
use crate::plan::exec::Plan;

/// Any table that DataFusion can scan.
pub(super) type AnyTable = Arc<dyn TableProvider>;

/// A source that this database scans with its own code.
#[derive(Clone, Debug)]
pub(super) enum Provider {
    Stream(StreamTable),
    Parquet(ParquetTable),
    /// Surveyed delimited files or JSON files, which a scan reads in the order of their lines.
    Text(Arc<TextFiles>),
    /// A physical plan that is made already. See [`ready_scan`].
    Ready(Plan),
}

/// Returns a leaf for an optimized logical plan, whose physical plan is `exec`.
///
/// DataFusion compares scans by name, and runs equal subqueries only once. So each leaf in a subquery needs a `name` of
/// its own.
pub(in crate::plan) fn ready_scan(name: &str, projected_schema: DFSchemaRef, exec: Plan) -> LogicalPlan {
    let (table_name, source) = (TableReference::bare(name), provider_as_source(Arc::new(Provider::Ready(exec))));
    let (projection, filters, fetch, statistics_requests) = Default::default();
    let scan = TableScan { table_name, source, projected_schema, projection, filters, fetch, statistics_requests };
    LogicalPlan::TableScan(scan)
}

impl Provider {
    /// Returns the provider that `plan` reads, if it is a scan of one.
    pub fn of(plan: &LogicalPlan) -> Option<Self> {
        let LogicalPlan::TableScan(scan) = plan else { return None };
        source_as_provider(&scan.source).ok()?.downcast_ref().cloned()
    }

    /// Returns a scan of this provider that has the table name of `scan`.
    fn in_place_of(self, scan: &LogicalPlan) -> error::Result<LogicalPlan> {
        let LogicalPlan::TableScan(scan) = scan else { return Err(Error::internal("a provider without a scan")) };
        Ok(LogicalPlanBuilder::scan(scan.table_name.clone(), provider_as_source(Arc::new(self)), None)?.build()?)
    }

    fn plan_scan<'a>(
        &'a self,
        session: &'a dyn Session,
        projection: Option<&'a Vec<usize>>,
        filters: &'a [Expr],
        limit: Option<usize>,
    ) -> BoxFuture<'a, Result<Plan>> {
        Box::pin(async move {
            let columns = projection.cloned().unwrap_or_else(|| (0..self.schema().fields().len()).collect());
            match self.clone() {
                Self::Stream(table) => Ok(table.scan(session, &columns, filters)?),
                Self::Parquet(table) => table.scan(session, &columns, filters, limit.is_some()).await,
                Self::Ready(exec) => Ok(exec),
                Self::Text(files) => {
                    let schema = Arc::new(files.schema.project(&columns)?);
                    Ok(ordered_scan(schema, None, move || files.clone().read(columns.clone()))?)
                }
            }
        })
    }
}

impl TableProvider for Provider {
    fn schema(&self) -> SchemaRef {
        match self {
            Self::Stream(table) => table.schema.clone(),
            Self::Parquet(table) => table.schema.clone(),
            Self::Text(files) => files.schema.clone(),
            Self::Ready(exec) => exec.schema(),
        }
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        use TableProviderFilterPushDown::{Inexact, Unsupported};
        Ok(vec![if matches!(self, Self::Text(_)) { Unsupported } else { Inexact }; filters.len()])
    }

    async_method! {
        fn scan<'a, 'b, 'c>(
            session: &'a dyn Session,
            projection: Option<&'b Vec<usize>>,
            filters: &'c [Expr],
            limit: Option<usize>,
        ) -> Result<Plan> => plan_scan
    }
}

impl StreamTable {
    /// Returns the stream that `plan` reads, if it is a scan of one.
    pub fn of(plan: &LogicalPlan) -> Option<Self> {
        if let Provider::Stream(table) = Provider::of(plan)? { Some(table) } else { None }
    }

    pub fn scan_with_hidden_columns(self, scan: &LogicalPlan) -> error::Result<LogicalPlan> {
        Provider::Stream(self.with_hidden_columns()?).in_place_of(scan)
    }
}

impl ParquetTable {
    /// If `scan` reads Parquet files, returns a scan of them that keeps their order.
    pub fn in_place_of(scan: &LogicalPlan, wanted: Option<usize>) -> error::Result<Option<LogicalPlan>> {
        let Some(Provider::Parquet(table)) = Provider::of(scan) else { return Ok(None) };
        Provider::Parquet(Self { keeps_order: true, wanted, ..table }).in_place_of(scan).map(Some)
    }
}
