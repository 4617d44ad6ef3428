//! One version of a stream, as a table.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::logical_expr::{Expr, LogicalPlan, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use futures::future::BoxFuture;

use super::scan::ordered_scan;
use super::{provider_of, pruning, rescan};
use crate::error::Result;
use crate::operator::{PACK_ROWS, TimeRole, slices_of};
use crate::plan::Planner;
use crate::plan::async_method::async_method;
use crate::store::{KeyRange, Selection, Stream, TimeColumn};

#[derive(Clone, Debug)]
pub(in crate::plan) struct StreamTable {
    pub name: String,
    pub stream: Arc<Stream>,
    /// How many columns are not hidden. They come first.
    pub width: usize,
    pub has_only_late_rows: bool,
    pub(super) stretch: KeyRange,
    /// Of the stored schema.
    pub(super) columns: Vec<usize>,
    schema: SchemaRef,
}

impl StreamTable {
    pub fn new(planner: &Planner, name: &str, stream: &Arc<Stream>, shows_hidden: bool) -> Result<Self> {
        let width = planner.widths.get(name).copied().unwrap_or(stream.width());
        let columns = shown_columns(stream, width, shows_hidden);
        Ok(Self { name: name.into(), width, ..Self::of_columns(stream.clone(), columns, KeyRange::ALL)? })
    }

    pub(super) fn of_columns(stream: Arc<Stream>, columns: Vec<usize>, stretch: KeyRange) -> Result<Self> {
        let (width, schema) = (columns.len(), Arc::new(stream.stored_schema().project(&columns)?));
        Ok(Self { name: String::new(), stream, width, has_only_late_rows: false, stretch, columns, schema })
    }

    pub fn late_rows(self) -> Self {
        Self { has_only_late_rows: true, ..self }
    }

    pub fn of(plan: &LogicalPlan) -> Option<Self> {
        provider_of(plan)?.downcast_ref().cloned()
    }

    pub fn scan_with_hidden_columns(self, scan: &LogicalPlan) -> Result<LogicalPlan> {
        let columns = shown_columns(&self.stream, self.width, true);
        let schema = Arc::new(self.stream.stored_schema().project(&columns)?);
        rescan(scan, Self { columns, schema, ..self })
    }

    /// `None` is a column that is computed from others.
    pub fn time_role(&self, name: Option<&str>) -> TimeRole {
        let column = name.and_then(|name| self.stream.columns.schema().index_of(name).ok());
        match self.stream.definition() {
            _ if column == Some(self.stream.time_column) => TimeRole::Event,
            None => TimeRole::Other,
            Some(query) => match query.time_columns.iter().find(|time| Some(time.column) == column) {
                Some(&TimeColumn { is_loose: false, .. }) => TimeRole::Event,
                Some(&TimeColumn { lag, offset: 0, .. }) => TimeRole::Decided { lag },
                Some(&TimeColumn { lag, offset: size, .. }) => TimeRole::WindowStart { size, lag },
                None => TimeRole::BeforeKnown,
            },
        }
    }
}

fn shown_columns(stream: &Stream, width: usize, shows_hidden: bool) -> Vec<usize> {
    (0..width).chain((stream.width()..stream.stored_schema().fields().len()).filter(|_| shows_hidden)).collect()
}

impl TableProvider for StreamTable {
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
            session: &'a dyn Session,
            projection: Option<&'b Vec<usize>>,
            filters: &'c [Expr],
            limit: Option<usize>,
        ) -> datafusion::common::Result<Arc<dyn ExecutionPlan>> => plan_scan
    }
}

impl StreamTable {
    fn plan_scan<'a>(
        &'a self,
        _: &'a dyn Session,
        projection: Option<&'a Vec<usize>>,
        filters: &'a [Expr],
        _: Option<usize>,
    ) -> BoxFuture<'a, datafusion::common::Result<Arc<dyn ExecutionPlan>>> {
        Box::pin(async move {
            let projection = projection.cloned().unwrap_or_else(|| (0..self.columns.len()).collect());
            let is_event_time =
                |&column: &usize| self.time_role(Some(self.schema.field(column).name())) == TimeRole::Event;
            let rising = projection.iter().position(is_event_time);
            let mut selection = Selection::all(projection.iter().map(|&column| self.columns[column]).collect());
            (selection.after, selection.through) = (self.stretch.after, self.stretch.through);
            if self.has_only_late_rows {
                selection.on_time = 0..0;
            }
            filters.iter().for_each(|filter| pruning::narrow(&mut selection, &self.stream, filter));
            let stream = self.stream.clone();
            ordered_scan(Arc::new(self.schema.project(&projection)?), rising, move || {
                Ok(Box::new(stream.scan(&selection)?.map(|chunk| Ok(slices_of(&[chunk?.rows], PACK_ROWS).collect()))))
            })
        })
    }
}
