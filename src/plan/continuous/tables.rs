//! The side of a live join that reads no stream. It is run again whenever one of its tables has changed.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{LogicalPlan, TableScan};
use futures::TryStreamExt;
use tokio::runtime::Handle;

use crate::error::{Error, Result};
use crate::operator::TableCell;
use crate::plan::source::table_provider;
use crate::plan::{Planner, refuse};
use crate::store::{Catalog, Relation, Table};

pub(crate) struct TableRead {
    /// Where the join looks for the rows.
    pub cell: TableCell,
    names: Vec<String>,
    plan: LogicalPlan,
    planner: Planner,
    runtime: Handle,
}

impl TableRead {
    pub(super) fn new(planner: &Planner, plan: &LogicalPlan) -> Result<Self> {
        let mut names = Vec::new();
        plan.apply(|plan| {
            if let LogicalPlan::TableScan(scan) = plan {
                let hint = "Load the rows into a table first, with CREATE TABLE … AS SELECT.";
                table_of(&planner.catalog, scan.table_name.table())
                    .map_err(|_| refuse("join with anything but streams and tables", hint))?;
                names.push(scan.table_name.table().into());
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        // Its catalog would keep that version of every stream in memory.
        let planner = Planner { system: None, ..planner.with_catalog(Arc::default()) };
        Ok(Self { cell: TableCell::default(), names, plan: plan.clone(), planner, runtime: Handle::current() })
    }

    pub fn schema(&self) -> &SchemaRef {
        self.plan.schema().inner()
    }

    /// Those of its tables.
    pub fn versions(&self, catalog: &Catalog) -> Result<Vec<u64>> {
        self.names.iter().map(|name| Ok(table_of(catalog, name)?.version)).collect()
    }

    /// It blocks.
    pub fn rows(&self, catalog: &Catalog) -> Result<RecordBatch> {
        let plan = self.plan.clone().transform_up(|plan| {
            let LogicalPlan::TableScan(scan) = plan else { return Ok(Transformed::no(plan)) };
            let source = provider_as_source(table_provider(table_of(catalog, scan.table_name.table())?)?);
            Ok(Transformed::yes(LogicalPlan::TableScan(TableScan { source, ..scan })))
        });
        self.runtime.block_on(async {
            let batches = self.planner.execute_in_order(plan?.data).await?;
            Ok(concat_batches(&batches.schema(), &batches.try_collect::<Vec<_>>().await?)?)
        })
    }
}

fn table_of<'a>(catalog: &'a Catalog, name: &str) -> Result<&'a Table> {
    match catalog.require(name)? {
        Relation::Table(table) => Ok(table),
        _ => Err(Error::internal("a table has become something else")),
    }
}
