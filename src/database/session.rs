//! One client's connection to the database, and which code runs each statement.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::ScalarValue;
use sqlparser::ast;

use super::Database;
use super::activity::{Client, Notice, Presence, fit_to_show};
use super::cancel::Canceller;
use super::copy::CopyIn;
use super::describe::Prepared;
use super::destination::Destination;
use super::rows::Rows;
use super::system::SessionSystem;
use super::transaction::{Transaction, TransactionState};
use crate::error::{Code, Error, Result};
use crate::plan::Planner;
use crate::render::CopyEncoder;
use crate::sql::{self, Name, Statement};
use crate::store::Catalog;
use crate::types::time;

/// The name of the one database, and of the role that owns all in it.
pub(super) const OWNER: &str = "reprise";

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

pub(super) struct Cursor {
    pub rows: Rows,
    pub outlives_transaction: bool,
}

/// Writes outside `BEGIN` wait in the session until the caller calls [`Session::settle`].
pub(crate) struct Session {
    pub(super) database: Arc<Database>,
    pub canceller: Canceller,
    pub(super) presence: Arc<Presence>,
    /// Whether a query with no `ORDER BY` gives its rows in the order of their source, at some cost in speed.
    pub keeps_order: bool,
    pub(super) transaction: Transaction,
    pub(super) prepared: HashMap<String, Arc<Prepared>>,
    pub(super) cursors: HashMap<String, Cursor>,
}

impl Drop for Session {
    fn drop(&mut self) {
        self.database.sessions.leave(self.presence.id);
    }
}

impl Session {
    pub fn new(database: Arc<Database>) -> Self {
        Self::of_client(database, Client { user: OWNER.into(), address: None })
    }

    pub fn of_client(database: Arc<Database>, client: Client) -> Self {
        let presence = database.sessions.enter(client);
        Self {
            database,
            canceller: presence.canceller.clone(),
            presence,
            keeps_order: false,
            transaction: Transaction::default(),
            prepared: HashMap::new(),
            cursors: HashMap::new(),
        }
    }

    /// Its id, and the secret that cancels it.
    pub fn key(&self) -> (i32, i32) {
        (self.presence.id, self.presence.secret)
    }

    /// From here until [`Self::end_statement`], `statement_timeout` runs, and `text` is listed as running.
    pub fn begin_statement(&mut self, text: &Arc<str>) {
        tracing::debug!(session = self.presence.id, statement = fit_to_show(text), "running");
        self.canceller.set_timeout(self.presence.settings.timeout());
        *self.presence.statement.lock() = Some((text.clone(), time::now()));
    }

    pub fn end_statement(&mut self) {
        self.canceller.set_timeout(None);
        *self.presence.statement.lock() = None;
    }

    /// After any error, also one from the rows of the outcome, the caller calls [`Session::abort`].
    pub async fn execute(&mut self, statement: &Statement, parameters: &Parameters) -> Result<Outcome> {
        self.check_usable(statement)?;
        if statement.writes() {
            self.check_writable()?;
        }
        let mut outcome = self.dispatch(statement, parameters).await?;
        if let Outcome::Rows(rows) | Outcome::CopyOut(rows, _) = &mut outcome {
            rows.zone = self.zone();
        }
        Ok(outcome)
    }

    async fn dispatch(&mut self, statement: &Statement, parameters: &Parameters) -> Result<Outcome> {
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
                self.settle_for("FLUSH").await?;
                self.canceller.guard(self.database.queries.flush()).await?;
                done("FLUSH")
            }
            Statement::Checkpoint => {
                self.settle_for("CHECKPOINT").await?;
                self.canceller.guard(self.database.checkpoint()).await?;
                done("CHECKPOINT")
            }
            Statement::Backup(folder) => {
                self.settle_for("BACKUP").await?;
                self.canceller.guard(self.database.back_up(folder)).await?;
                done("BACKUP")
            }
            Statement::Begin(modes) => self.set(modes, true).and_then(|()| done(self.begin())),
            Statement::Commit => done(self.end(true).await?),
            Statement::Rollback => done(self.end(false).await?),
            Statement::Savepoint(name) => self.save(name).and(done("SAVEPOINT")),
            Statement::Release(name) => self.release(name).and(done("RELEASE")),
            Statement::RollbackTo(name) => self.roll_back_to(name).and(done("ROLLBACK")),
            Statement::Set { assignments, is_local } => self.set(assignments, *is_local).and(done("SET")),
            Statement::Reset(name) => self.set(&[(name.clone(), None)], false).and(done("RESET")),
            Statement::DiscardAll => self.discard_all().and(done("DISCARD ALL")),
            Statement::Vacuous(tag) => done(tag),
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
        self.check_writable()?;
        if !self.begin_write() {
            return Ok(());
        }
        let name = |name: &str| Name::from(&ast::Ident::with_quote('"', name));
        let columns = Vec::from_iter(rows.schema_ref().fields().iter().map(|field| name(field.name())));
        let destination = Destination::new(&self.defining_planner()?, &name(relation), &columns)?;
        let mut writer = self.writer(destination);
        writer.add_listed(rows, rows.schema_ref())?;
        self.finish_writing(writer);
        Ok(())
    }

    /// Runs each statement of `text` as a write of its own, and returns the rows of the last one, if it has any.
    pub async fn run_script(&mut self, text: &str) -> Result<Option<Rows>> {
        let (mut last, shown): (Option<Rows>, _) = (None, text.into());
        for parsed in sql::parse(text)? {
            // Nobody reads these, but their errors count.
            if let Some(mut earlier) = last.take().filter(|earlier| !earlier.is_subscription()) {
                while self.canceller.guard(earlier.next(usize::MAX)).await?.is_some() {}
            }
            self.begin_statement(&shown);
            match self.execute(parsed.without_parameters()?, &[]).await? {
                Outcome::Rows(rows) => last = Some(rows),
                Outcome::Done(_) => {}
                Outcome::CopyIn(_) | Outcome::CopyOut(..) => {
                    return Err(Code::Unsupported.error("COPY can use only a file here, not STDIN or STDOUT"));
                }
            }
            self.settle().await?;
        }
        Ok(last)
    }

    pub(super) fn check_usable(&self, statement: &Statement) -> Result<()> {
        match (self.transaction_state(), statement) {
            (TransactionState::Failed, Statement::Commit | Statement::Rollback | Statement::RollbackTo(_)) => Ok(()),
            (TransactionState::Failed, _) => Err(Code::FailedTransaction
                .error("current transaction is aborted, commands ignored until end of transaction block")),
            _ => Ok(()),
        }
    }

    fn check_writable(&self) -> Result<()> {
        match self.presence.settings.is_read_only() {
            true => Err(Code::ReadOnly.error("nothing can be changed in a read-only transaction")),
            false => Ok(()),
        }
    }

    pub(super) fn planner(&self, catalog: Arc<Catalog>) -> Planner {
        let mut planner = self.database.planner.with_catalog(catalog.clone());
        (planner.engine, planner.correlation) = (self.presence.settings.engine(), self.presence.settings.correlation());
        planner.zone = self.zone();
        // Rows that may be rolled back must leave no trace in the cache.
        planner.correlation.uses_cache &= !catalog.is_preview;
        planner.system = Some(Arc::new(SessionSystem::new(self, catalog)));
        planner
    }

    /// For a statement that needs the relations, but none of their rows.
    pub(super) fn defining_planner(&mut self) -> Result<Planner> {
        self.defined_catalog().map(|catalog| self.planner(catalog))
    }

    /// Runs `work` on the database's threads, until it ends or is cancelled.
    pub(super) fn compute<T, F>(&self, work: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.canceller.guard(self.database.compute.run(work))
    }

    pub fn notify(&mut self, message: String) {
        self.presence.notices.lock().push(Notice::new(message));
    }

    pub(super) fn warn(&mut self, message: String, hint: Option<String>) {
        self.presence.notices.lock().push(Notice { is_warning: true, message, hint });
    }

    /// For the caller to pass on.
    pub fn take_notices(&mut self) -> Vec<Notice> {
        let mut notices = std::mem::take(&mut *self.presence.notices.lock());
        notices.retain(|notice| self.presence.settings.wants_notice(notice.is_warning));
        notices
    }
}

pub(super) fn no_cursor(name: &Name) -> Error {
    Code::UndefinedPortal.error(format!("cursor \"{}\" does not exist", name.value)).at(name.place)
}
