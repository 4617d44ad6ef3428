//! The parts of a continuous query that read only tables: a side of a join, or a subquery. Each is run again whenever
//! one of its tables has changed.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use datafusion::common::tree_node::Transformed;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{LogicalPlan, TableScan};
use futures::TryStreamExt;
use tokio::runtime::Handle;

use crate::error::{Error, Result};
use crate::kernels::cancellation;
use crate::operator::{Evaluator, Handoff, refuse, retype};
use crate::plan::Planner;
use crate::plan::apply::Apply;
use crate::plan::source::{StreamTable, table_provider};
use crate::store::{Catalog, Relation, Table};

/// One version of some tables, by name.
pub(crate) type Tables = BTreeMap<String, Arc<Table>>;

/// A plan over tables, and the operator that is given what it makes of them.
pub(crate) struct TableRead {
    pub names: Vec<String>,
    plan: LogicalPlan,
    consumer: Consumer,
    planner: Planner,
    runtime: Handle,
}

pub(super) enum Consumer {
    Join(Handoff<RecordBatch>),
    Subquery(Box<Apply>, Handoff<Evaluator>),
}

impl TableRead {
    pub(super) fn new(planner: &Planner, plan: &LogicalPlan, consumer: Consumer) -> Result<Self> {
        let mut names = Vec::new();
        map_scans(plan.clone(), &mut |scan| {
            if StreamTable::of(&LogicalPlan::TableScan(scan.clone())).is_some() {
                return Err(subquery_of_a_stream());
            }
            if !is_of_a_table(&planner.catalog, &scan) {
                let hint = "Load the rows into a table first, with CREATE TABLE … AS SELECT.";
                return Err(refuse("join with anything but streams and tables", hint));
            }
            names.push(scan.table_name.table().into());
            Ok(scan)
        })?;
        // Its catalog would keep that version of every stream in memory.
        let planner = Planner { system: None, ..planner.with_catalog(Arc::default()) };
        Ok(Self { names, plan: plan.clone(), consumer, planner, runtime: Handle::current() })
    }

    /// Has the operator use these versions from now on. It blocks.
    pub fn refresh(&self, tables: &Tables) -> Result<()> {
        let plan = map_scans(self.plan.clone(), &mut |scan| {
            let table = tables.get(scan.table_name.table()).ok_or_else(|| Error::internal("a table is missing"))?;
            Ok(TableScan { source: provider_as_source(table_provider(table)?), ..scan })
        })?;
        match &self.consumer {
            Consumer::Join(cell) => {
                let rows = self.runtime.block_on(cancellation::scope(cancellation::current(), async {
                    let batches = self.planner.execute_in_order(plan).await?;
                    Ok::<_, Error>(concat_batches(&batches.schema(), &batches.try_collect::<Vec<_>>().await?)?)
                }));
                *cell.lock() = Some(rows?);
            }
            Consumer::Subquery(apply, cell) => {
                *cell.lock() = Some(apply.evaluator(plan, &self.planner.state, self.runtime.clone())?);
            }
        }
        Ok(())
    }

    pub fn is_join(&self) -> bool {
        matches!(self.consumer, Consumer::Join(_))
    }

    /// Has a join use the rows that format 5 logged for it, which may have had other types.
    pub fn adopt(&self, rows: &RecordBatch) {
        if let Consumer::Join(cell) = &self.consumer {
            *cell.lock() = Some(retype::rows(rows, self.plan.schema().inner()).unwrap_or_else(|| rows.clone()));
        }
    }
}

pub(super) fn subquery_of_a_stream() -> Error {
    refuse("have a subquery that reads a stream", "Its result would keep changing. Store the value in a table first.")
}

pub(super) fn is_of_a_table(catalog: &Catalog, scan: &TableScan) -> bool {
    matches!(catalog.get(scan.table_name.table()), Some(Relation::Table(_)))
}

/// Also those in subqueries.
fn map_scans(plan: LogicalPlan, change: &mut dyn FnMut(TableScan) -> Result<TableScan>) -> Result<LogicalPlan> {
    let mapped = plan.transform_up_with_subqueries(|plan| match plan {
        LogicalPlan::TableScan(scan) => Ok(Transformed::yes(LogicalPlan::TableScan(change(scan)?))),
        _ if let Some(apply) = Apply::of(&plan) => {
            Ok(Transformed::yes(apply.with_subquery(map_scans((*apply.subquery).clone(), change)?).into()))
        }
        other => Ok(Transformed::no(other)),
    });
    Ok(mapped?.data)
}
