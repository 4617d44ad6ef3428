//! What a statement can ask about the database and its own session: the schemas `reprise`, `pg_catalog` and
//! `information_schema`, and functions such as `current_setting`.

mod functions;
mod information_schema;
mod objects;
mod pg_catalog;
mod rewrite;
mod views;

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::logical_expr::ScalarUDF;
use futures::future::BoxFuture;

use super::Database;
use super::activity::{Notice, Presence, Sessions};
use super::kafka::Readers;
use crate::continuous::Supervisor;
use crate::error::Result;
use crate::operator::ResultCache;
use crate::plan::{Planner, System};
use crate::sql::Query;
use crate::store::Catalog;
pub(super) use rewrite::equivalent_of;

/// What one statement sees of the database and of its session.
#[derive(Clone)]
pub(super) struct SessionSystem {
    catalog: Arc<Catalog>,
    queries: Arc<Supervisor>,
    readers: Arc<Readers>,
    cache: Option<Arc<ResultCache>>,
    sessions: Arc<Sessions>,
    presence: Arc<Presence>,
    cursors: Vec<String>,
    /// Whether a view is being planned only to list its columns.
    is_describing: bool,
}

impl SessionSystem {
    pub fn new(database: &Database, presence: Arc<Presence>, cursors: Vec<String>, catalog: Arc<Catalog>) -> Self {
        Self {
            catalog,
            queries: database.queries.clone(),
            readers: database.readers.clone(),
            cache: database.planner.result_cache(),
            sessions: database.sessions.clone(),
            presence,
            cursors,
            is_describing: false,
        }
    }
}

impl fmt::Debug for SessionSystem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SessionSystem")
    }
}

impl System for SessionSystem {
    fn table<'a>(
        &'a self,
        planner: &'a Planner,
        schema: &'a str,
        name: &'a str,
    ) -> BoxFuture<'a, Result<Option<RecordBatch>>> {
        Box::pin(async move {
            match schema {
                "pg_catalog" => pg_catalog::table(self, planner, name).await,
                "information_schema" => information_schema::table(self, planner, name).await,
                _ => self.view(name),
            }
        })
    }

    fn functions(&self) -> Vec<ScalarUDF> {
        functions::all(self)
    }

    fn rewrite(&self, query: &mut Query) -> Result<()> {
        query.visit(&mut rewrite::Rewriter(&self.catalog))
    }

    fn notify(&self, message: String) {
        let (notice, mut notices) = (Notice::new(message), self.presence.notices.lock());
        if !self.is_describing && !notices.contains(&notice) {
            notices.push(notice);
        }
    }
}
