//! The system schemas, and everything else that planning needs from a session.

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::catalog::information_schema::InformationSchemaProvider;
use datafusion::catalog::{MemoryCatalogProviderList, SchemaProvider, TableProvider};
use datafusion::datasource::MemTable;
use datafusion::logical_expr::ScalarUDF;
use futures::future::BoxFuture;

use crate::error::Result;
use crate::plan::Planner;
use crate::plan::async_method::async_method;
use crate::sql::Query;

pub(super) const SCHEMAS: [&str; 3] = ["reprise", "pg_catalog", "information_schema"];

/// What planning can ask of the session that runs a statement. A continuous query is planned without one.
pub(crate) trait System: Debug + Send + Sync {
    /// The rows of a table in one of [`SCHEMAS`].
    fn table<'a>(
        &'a self,
        planner: &'a Planner,
        schema: &'a str,
        name: &'a str,
    ) -> BoxFuture<'a, Result<Option<RecordBatch>>>;
    fn functions(&self) -> Vec<ScalarUDF>;
    /// Rewrites the parts of a query on the catalog that DataFusion could not plan.
    fn rewrite(&self, query: &mut Query) -> Result<()>;
    fn notify(&self, message: String);
    /// Fails once the statement is cancelled. Work that blocks its thread calls this now and then.
    fn check_cancelled(&self) -> Result<()>;
}

/// One of [`SCHEMAS`], whose tables the session computes when they are named.
#[derive(Debug)]
pub(super) struct SystemSchema {
    pub planner: Planner,
    pub name: &'static str,
}

impl SchemaProvider for SystemSchema {
    fn table_names(&self) -> Vec<String> {
        Vec::new()
    }

    async_method! {
        fn table<'a>(
            name: &'a str,
        ) -> datafusion::common::Result<Option<Arc<dyn TableProvider>>> => provide
    }

    fn table_exist(&self, _: &str) -> bool {
        false
    }
}

impl SystemSchema {
    fn provide<'a>(
        &'a self,
        name: &'a str,
    ) -> BoxFuture<'a, datafusion::common::Result<Option<Arc<dyn TableProvider>>>> {
        Box::pin(async move {
            let Some(system) = &self.planner.system else { return Ok(None) };
            match system.table(&self.planner, self.name, name).await? {
                Some(rows) => {
                    Ok(Some(Arc::new(MemTable::try_new(rows.schema(), vec![vec![rows]])?) as Arc<dyn TableProvider>))
                }
                // DataFusion lists its functions.
                None if self.name == "information_schema" => {
                    InformationSchemaProvider::new(Arc::new(MemoryCatalogProviderList::new())).table(name).await
                }
                None => Ok(None),
            }
        })
    }
}
