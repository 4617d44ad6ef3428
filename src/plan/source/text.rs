//! Delimited files and JSON files, as a table.

use std::path::PathBuf;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use futures::future::BoxFuture;
use tokio::task::block_in_place;

use super::scan::ordered_scan;
use crate::error::Result;
use crate::ingest::{FileOptions, Surveys, TextFiles};
use crate::plan::Planner;
use crate::plan::async_method::async_method;
use crate::types::Type;

/// Surveyed text files, which a scan reads in the order of their lines.
#[derive(Debug)]
pub(super) struct TextTable(pub Arc<TextFiles>);

/// Surveys the files, and sends the notices about them. `name` is what the statement calls them.
pub(super) fn open(
    planner: &Planner,
    name: &str,
    paths: Vec<PathBuf>,
    mut options: FileOptions,
) -> Result<Arc<dyn TableProvider>> {
    if options.types.iter().any(|field| Type::of(field) == Type::TimestampTz) {
        options.session_zone = planner.zone.clone();
    }
    let surveys = planner.state.config().get_extension::<Surveys>().unwrap_or_default();
    let check_cancelled = || planner.system.iter().try_for_each(|system| system.check_cancelled());
    let files = block_in_place(|| surveys.open(paths, options, &check_cancelled))?;
    if let Some(system) = &planner.system {
        files.notes.iter().for_each(|note| system.notify(format!("{name}: {note}")));
    }
    Ok(Arc::new(TextTable(files)))
}

impl TableProvider for TextTable {
    fn schema(&self) -> SchemaRef {
        self.0.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async_method! {
        fn scan<'a, 'b, 'c>(
            session: &'a dyn Session,
            projection: Option<&'b Vec<usize>>,
            filters: &'c [Expr],
            limit: Option<usize>,
        ) -> datafusion::common::Result<Arc<dyn ExecutionPlan>> => plan_scan
    }
}

impl TextTable {
    fn plan_scan<'a>(
        &'a self,
        _: &'a dyn Session,
        projection: Option<&'a Vec<usize>>,
        _: &'a [Expr],
        _: Option<usize>,
    ) -> BoxFuture<'a, datafusion::common::Result<Arc<dyn ExecutionPlan>>> {
        Box::pin(async move {
            let (files, columns) =
                (self.0.clone(), projection.cloned().unwrap_or_else(|| (0..self.schema().fields().len()).collect()));
            ordered_scan(Arc::new(files.schema.project(&columns)?), None, move || files.clone().read(columns.clone()))
        })
    }
}
