//! What planning needs from a session, such as the tables of the system schemas.

use std::fmt::Debug;

use arrow::array::RecordBatch;
use datafusion::logical_expr::ScalarUDF;
use futures::future::BoxFuture;

use crate::error::Result;
use crate::plan::Planner;
use crate::sql::Query;

/// What planning can ask of the session that runs a statement. A continuous query is planned without one.
pub(crate) trait System: Debug + Send + Sync {
    /// The rows of a table in one of the system schemas, such as `pg_catalog`.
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
}
