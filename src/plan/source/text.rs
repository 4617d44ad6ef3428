//! Delimited files and JSON files, as a table.

use std::path::PathBuf;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use tokio::task::block_in_place;

use super::scan::ordered_scan;
use crate::error::Result;
use crate::ingest::{FileOptions, Surveys, TextFiles};
use crate::plan::Planner;

/// Surveyed text files, which a scan reads in the order of their lines.
#[derive(Debug)]
pub(super) struct TextTable(pub Arc<TextFiles>);

/// Surveys the files, and sends the notices about them. `name` is what the statement calls them.
pub(super) fn open(
    planner: &Planner,
    name: &str,
    paths: Vec<PathBuf>,
    options: FileOptions,
) -> Result<Arc<dyn TableProvider>> {
    let surveys = planner.state.config().get_extension::<Surveys>().unwrap_or_default();
    let check_cancelled = || planner.system.iter().try_for_each(|system| system.check_cancelled());
    let files = block_in_place(|| surveys.open(paths, options, &check_cancelled))?;
    if let Some(system) = &planner.system {
        files.notes.iter().for_each(|note| system.notify(format!("{name}: {note}")));
    }
    Ok(Arc::new(TextTable(files)))
}

#[async_trait]
impl TableProvider for TextTable {
    fn schema(&self) -> SchemaRef {
        self.0.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> datafusion::common::Result<Arc<dyn ExecutionPlan>> {
        let (files, columns) =
            (self.0.clone(), projection.cloned().unwrap_or_else(|| (0..self.schema().fields().len()).collect()));
        ordered_scan(Arc::new(files.schema.project(&columns)?), None, move || files.clone().read(columns.clone()))
    }
}
