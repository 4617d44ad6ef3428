//! Statements, writes and subscriptions, as calls that block.

use std::fmt;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use super::{Database, Error, Notice};
use crate::continuous::Ready;
use crate::database::{self, Rows};
use crate::error::Code;
use crate::operator::batch_of;

/// Has settings, cursors and a transaction of its own. Give each thread one.
pub struct Session {
    inner: database::Session,
    notices: Vec<Notice>,
    /// Last, so that it is dropped after all that uses it.
    database: Database,
}

impl Session {
    pub(super) fn new(database: Database) -> Self {
        Self { inner: database::Session::new(database.engine().clone()), notices: Vec::new(), database }
    }

    /// Runs statements up to the first that fails. Outside `BEGIN`, each is committed before the next.
    ///
    /// If the last one is a query, returns its rows, in one batch at least.
    pub fn execute(&mut self, sql: &str) -> Result<Vec<RecordBatch>, Error> {
        let result = self.database.engine().wait_for(async {
            match self.inner.run_script(sql).await? {
                Some(rows) if rows.is_subscription() => {
                    Err(Code::Unsupported.error("SUBSCRIBE may never end").with_hint("Call subscribe, not execute."))
                }
                Some(rows) => {
                    let none = RecordBatch::new_empty(rows.schema.clone());
                    let batches = self.inner.canceller.guard(rows.all()).await?;
                    Ok(if batches.is_empty() { vec![none] } else { batches })
                }
                None => Ok(Vec::new()),
            }
        });
        self.conclude(result.map_err(|error| error.quoting(sql)))
    }

    /// Adds rows to a stream or a table, as one write. Columns go by name, and those left out get their defaults.
    pub fn append(&mut self, relation: &str, rows: &RecordBatch) -> Result<(), Error> {
        let result = self.database.engine().wait_for(async {
            self.inner.append(relation, rows)?;
            self.inner.settle().await
        });
        self.conclude(result)
    }

    /// Starts a `SUBSCRIBE` statement, such as `SUBSCRIBE falls AFTER 1200`.
    ///
    /// It also takes a query, whose rows then need not fit in memory together.
    pub fn subscribe(&mut self, sql: &str) -> Result<Subscription, Error> {
        let rows = self.database.engine().wait_for(self.inner.run_script(sql)).and_then(|rows| {
            rows.ok_or_else(|| Code::InvalidParameter.error("subscribe needs a SUBSCRIBE statement or a query"))
        });
        let rows = self.conclude(rows.map_err(|error| error.quoting(sql)))?;
        Ok(Subscription { rows, has_failed: false, database: self.database.clone() })
    }

    /// Those of the last call.
    pub fn notices(&self) -> &[Notice] {
        &self.notices
    }

    fn conclude<T>(&mut self, result: crate::error::Result<T>) -> Result<T, Error> {
        self.inner.end_statement();
        self.notices = self.inner.take_notices().into_iter().map(Notice).collect();
        result.inspect_err(|_| self.inner.abort()).map_err(Error)
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").finish_non_exhaustive()
    }
}

/// Rows as they are decided. As an iterator it waits for each batch, and ends when its source closes or fails.
pub struct Subscription {
    rows: Rows,
    has_failed: bool,
    /// Last, so that it is dropped after all that uses it.
    database: Database,
}

impl Subscription {
    /// For `SUBSCRIBE`, `_position` and then the columns.
    pub fn schema(&self) -> SchemaRef {
        self.rows.schema.clone()
    }

    /// Like `next`, but if no row has been written within `timeout`, it gives a batch that has none.
    pub fn next_within(&mut self, timeout: Duration) -> Option<Result<RecordBatch, Error>> {
        if self.has_failed {
            return None;
        }
        let schema = self.schema();
        let rows = match self.database.engine().wait_for(self.rows.next_within(usize::MAX, timeout)) {
            Ok(Ready::Rows(rows)) => batch_of(&schema, rows.columns().iter().cloned(), rows.num_rows()),
            Ok(Ready::Nothing) => Ok(RecordBatch::new_empty(schema)),
            Ok(Ready::Ended) => return None,
            Err(error) => Err(error),
        };
        self.has_failed = rows.is_err();
        Some(rows.map_err(Error))
    }
}

impl Iterator for Subscription {
    type Item = Result<RecordBatch, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_within(Duration::MAX)
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").field("schema", &self.rows.schema).finish_non_exhaustive()
    }
}
