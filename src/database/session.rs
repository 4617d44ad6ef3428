//! One client's connection to the database, and which code runs each statement.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::ScalarValue;
use sqlparser::ast;

use super::Database;
use super::compute::Canceller;
use super::copy::CopyIn;
use super::describe::Prepared;
use super::destination::Destination;
use super::rows::Rows;
use super::settings::Settings;
use super::system::SystemViews;
use super::transaction::{Transaction, TransactionState};
use crate::error::{Code, Error, Result};
use crate::plan::Planner;
use crate::render::CopyEncoder;
use crate::sql::{self, Name, Statement};
use crate::store::Catalog;

/// The values of `$1`, `$2` and so on. One is `None` only while its type is being worked out.
pub(super) type Parameters = [Option<ScalarValue>];

pub(crate) enum Outcome {
    /// With PostgreSQL's completion tag.
    Done(String),
    Rows(Rows),
    /// The client is to send data, and then call [`Session::finish_copy`].
    CopyIn(Box<CopyIn>),
    CopyOut(Rows, Box<CopyEncoder>),
}

#[derive(Clone, Debug)]
pub(crate) struct Notice {
    pub is_warning: bool,
    pub message: String,
    pub hint: Option<String>,
}

pub(super) struct Cursor {
    pub rows: Rows,
    pub outlives_transaction: bool,
}

/// Writes outside `BEGIN` wait in the session until the caller calls [`Session::settle`].
pub(crate) struct Session {
    pub(super) database: Arc<Database>,
    pub canceller: Canceller,
    /// For the caller to take, and pass on.
    pub notices: Vec<Notice>,
    /// Whether a query with no `ORDER BY` gives its rows in the order of their source, at some cost in speed.
    pub keeps_order: bool,
    pub(super) settings: Settings,
    pub(super) transaction: Transaction,
    pub(super) prepared: HashMap<String, Arc<Prepared>>,
    pub(super) cursors: HashMap<String, Cursor>,
}

impl Session {
    pub fn new(database: Arc<Database>) -> Self {
        Self {
            database,
            canceller: Canceller::default(),
            notices: Vec::new(),
            keeps_order: false,
            settings: Settings::default(),
            transaction: Transaction::default(),
            prepared: HashMap::new(),
            cursors: HashMap::new(),
        }
    }

    /// After any error, also one from the rows of the outcome, the caller calls [`Session::abort`].
    pub async fn execute(&mut self, statement: &Statement, parameters: &Parameters) -> Result<Outcome> {
        self.check_usable(statement)?;
        let done = |tag: &str| Ok(Outcome::Done(tag.into()));
        match statement {
            Statement::Query(query) => match query.as_statement() {
                Some(ast::Statement::Insert(insert)) => self.insert(query, insert, parameters).await.map(Outcome::Done),
                Some(ast::Statement::Update(_) | ast::Statement::Delete(_)) => {
                    self.update(query, parameters).await.map(Outcome::Done)
                }
                _ => self.query(query, parameters).await,
            },
            Statement::Subscribe(_) => self.rows_of(statement, parameters).await.map(Outcome::Rows),
            Statement::CopyFrom { relation, columns, file, options } => {
                self.copy_from(relation, columns, file.as_deref(), options).await
            }
            Statement::CopyTo { source, file, options } => {
                let rows = self.rows_of(source, parameters).await?;
                self.copy_to(rows, file.as_deref(), options).await
            }
            Statement::Define(definition) => self.define(definition, parameters).await.map(Outcome::Done),
            Statement::Flush => {
                self.commit_early("FLUSH").await?;
                self.canceller.guard(self.database.queries.flush()).await?;
                done("FLUSH")
            }
            Statement::Checkpoint => {
                self.commit_early("CHECKPOINT").await?;
                self.canceller.guard(self.database.checkpoint()).await?;
                done("CHECKPOINT")
            }
            Statement::Backup(folder) => {
                self.commit_early("BACKUP").await?;
                self.canceller.guard(self.database.back_up(folder)).await?;
                done("BACKUP")
            }
            Statement::Begin => done(self.begin()),
            Statement::Commit => done(self.end(true).await?),
            Statement::Rollback => done(self.end(false).await?),
            Statement::Set(name, value) => {
                self.set(name, value.as_deref()).map_err(|error| error.at(name.place))?;
                done(if value.is_some() { "SET" } else { "RESET" })
            }
            Statement::Show(name) => {
                let value = self.show(name)?;
                Ok(Outcome::Rows(Rows::of_batches("SHOW", value.schema(), vec![value])))
            }
            Statement::Prepare { name, types, statement } => {
                self.prepare_by_name(name, types, statement).await.and(done("PREPARE"))
            }
            Statement::Execute { name, arguments } => self.execute_by_name(name, arguments, parameters).await,
            Statement::Deallocate(Some(name)) => {
                self.find_prepared(&name.value)?;
                self.forget_prepared(&name.value);
                done("DEALLOCATE")
            }
            Statement::Deallocate(None) => {
                self.prepared.retain(|name, _| name.is_empty());
                done("DEALLOCATE ALL")
            }
            Statement::Declare { name, outlives_transaction, source } => {
                self.declare(name, *outlives_transaction, source, parameters).await.and(done("DECLARE CURSOR"))
            }
            Statement::Fetch { name, rows, timeout } => {
                self.fetch(name, *rows, timeout.as_deref()).await.map(Outcome::Rows)
            }
            Statement::CloseCursor(Some(name)) => {
                self.cursors.remove(&name.value).map_or(Err(no_cursor(name)), |_| done("CLOSE CURSOR"))
            }
            Statement::CloseCursor(None) => {
                self.cursors.clear();
                done("CLOSE CURSOR ALL")
            }
        }
    }

    /// Adds rows to a stream or table, as an `INSERT` that lists their columns would.
    pub fn append(&mut self, relation: &str, rows: &RecordBatch) -> Result<()> {
        self.check_usable(&Statement::Flush)?;
        self.begin_write();
        let name = |name: &str| Name::from(&ast::Ident::with_quote('"', name));
        let columns = Vec::from_iter(rows.schema_ref().fields().iter().map(|field| name(field.name())));
        let destination = Destination::new(&self.planner(self.database.store.catalog()), &name(relation), &columns)?;
        let mut writer = self.writer(destination);
        writer.add_listed(rows)?;
        self.finish_writing(writer);
        Ok(())
    }

    /// Runs each statement of `text` as a write of its own, and returns the rows of the last one, if it has any.
    pub async fn run_script(&mut self, text: &str) -> Result<Option<Rows>> {
        let mut last: Option<Rows> = None;
        for parsed in sql::parse(text)? {
            // Nobody reads these, but their errors count.
            if let Some(mut earlier) = last.take().filter(|earlier| !earlier.is_subscription()) {
                while earlier.next(usize::MAX).await?.is_some() {}
            }
            match self.execute(parsed.without_parameters()?, &[]).await? {
                Outcome::Rows(rows) => last = Some(rows),
                Outcome::Done(_) => self.settle().await?,
                Outcome::CopyIn(_) | Outcome::CopyOut(..) => {
                    return Err(Code::Unsupported.error("COPY can use only a file here, not STDIN or STDOUT"));
                }
            }
        }
        Ok(last)
    }

    pub(super) fn check_usable(&self, statement: &Statement) -> Result<()> {
        match (self.transaction_state(), statement) {
            (TransactionState::Failed, Statement::Commit | Statement::Rollback) => Ok(()),
            (TransactionState::Failed, _) => Err(Code::FailedTransaction
                .error("current transaction is aborted, commands ignored until end of transaction block")),
            _ => Ok(()),
        }
    }

    pub(super) fn planner(&self, catalog: Arc<Catalog>) -> Planner {
        let mut planner = self.database.planner.with_catalog(catalog.clone());
        (planner.engine, planner.correlation) = (self.settings.engine, self.settings.correlation);
        // Rows that may be rolled back must leave no trace in the cache.
        planner.correlation.uses_cache &= !catalog.is_preview;
        planner.system = Some(Arc::new(SystemViews {
            catalog,
            queries: self.database.queries.clone(),
            cache: planner.result_cache(),
        }));
        planner
    }

    /// Runs `work` on the database's threads, until it ends or is cancelled.
    pub(super) fn compute<T, F>(&self, work: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.canceller.guard(self.database.compute.run(work))
    }

    pub(super) fn notify(&mut self, message: String) {
        self.notices.push(Notice { is_warning: false, message, hint: None });
    }
}

pub(super) fn no_cursor(name: &Name) -> Error {
    Code::UndefinedPortal.error(format!("cursor \"{}\" does not exist", name.value)).at(name.place)
}
