//! The state of one client's session. The modules above this one add the methods that run its statements.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use postgres_types::Type;
use tokio::sync::OwnedMutexGuard;

use super::Database;
use super::activity::{Client, Notice, OWNER, Presence, fit_to_show};
use super::cancel::Canceller;
use super::pending::Pending;
use super::rows::Rows;
use super::settings::SavedSettings;
use super::system::SessionSystem;
use crate::error::{Code, Error, Result};
use crate::plan::{Planner, Reservation, statement_bytes};
use crate::sql::{self, Name, Parsed, Statement};
use crate::store::Catalog;
use crate::types::time;

/// A text up to this length is parsed and copied too quickly to hold up the other connections of a thread.
pub(crate) const LONG_TEXT_BYTES: usize = 64 << 10;

/// As `ReadyForQuery` reports it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum TransactionState {
    #[default]
    Idle,
    /// After `BEGIN`.
    Open,
    Failed,
}

/// The changes that a session has not committed. Outside `BEGIN`, they are those of the statements that a client has sent together.
#[derive(Default)]
pub(super) struct Transaction {
    pub state: TransactionState,
    pub pending: Pending,
    pub table_lock: Option<OwnedMutexGuard<()>>,
    /// The oldest first.
    pub savepoints: Vec<Savepoint>,
}

/// A transaction as it was at a `SAVEPOINT`. The two share their rows.
#[derive(Clone)]
pub(super) struct Savepoint {
    pub name: String,
    pub pending: Pending,
    pub settings: SavedSettings,
}

/// A statement that has been parsed and described, and can be run many times.
pub(crate) struct Prepared {
    /// What the places in its errors refer to.
    pub text: Arc<str>,
    /// `None` if the text has no statement.
    pub statement: Option<Statement>,
    pub parameter_types: Vec<Type>,
    /// What it takes while it runs, beside its plan.
    pub running_bytes: usize,
    /// For its syntax tree.
    pub(super) _memory: Reservation,
    /// `None` if it returns no rows.
    pub schema: Option<SchemaRef>,
}

/// What `DECLARE` makes.
pub(super) struct Cursor {
    pub rows: Rows,
    pub outlives_transaction: bool,
}

/// One client's settings, transaction, prepared statements and cursors. It runs one statement at a time.
///
/// A caller brackets each statement with [`Self::begin_statement`] and [`Self::end_statement`], and runs it with
/// [`Self::execute`]. Outside `BEGIN`, writes wait in the session until the caller commits them with [`Self::settle`].
pub(crate) struct Session {
    pub(super) database: Arc<Database>,
    pub canceller: Canceller,
    pub(super) presence: Arc<Presence>,
    /// Whether a query with no `ORDER BY` gives its rows in the order of their source, at some cost in speed.
    pub keeps_order: bool,
    pub(super) transaction: Transaction,
    pub(super) prepared: HashMap<String, Arc<Prepared>>,
    pub(super) cursors: HashMap<String, Cursor>,
    /// For the text and the syntax trees of the current statement.
    pub(super) statement_memory: Option<Arc<Reservation>>,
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
            statement_memory: None,
        }
    }

    /// The session's id, and the secret with which a client cancels its statement.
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
        self.statement_memory = None;
    }

    /// Parses a text that a client has sent, and counts its memory until [`Self::end_statement`].
    pub async fn parse(&mut self, text: &Arc<str>) -> Result<Vec<Parsed>> {
        self.reserve_for_statement(statement_bytes(text)?)?;
        if text.len() <= LONG_TEXT_BYTES {
            return sql::parse(text);
        }
        let text = text.clone();
        self.compute(async move { sql::parse(&text) }).await
    }

    /// Counts so many bytes until [`Self::end_statement`].
    pub fn reserve_for_statement(&mut self, bytes: usize) -> Result<()> {
        let buffers = &self.database.buffers;
        self.statement_memory.get_or_insert_with(|| buffers.reservation("the statement").into()).grow_to(bytes)
    }

    /// Reserves what a cursor or a portal takes beside its rows and its plan.
    pub fn reserve_for_cursor(&self) -> Result<Reservation> {
        const CURSOR_BYTES: usize = 64 << 10;
        self.database.buffers.reserve("another cursor", CURSOR_BYTES)
    }

    pub(super) fn check_usable(&self, statement: &Statement) -> Result<()> {
        match (self.transaction.state, statement) {
            (TransactionState::Failed, Statement::Commit | Statement::Rollback | Statement::RollbackTo(_)) => Ok(()),
            (TransactionState::Failed, _) => Err(Code::FailedTransaction
                .error("current transaction is aborted, commands ignored until end of transaction block")),
            _ => Ok(()),
        }
    }

    pub(super) fn planner(&self, catalog: Arc<Catalog>) -> Planner {
        let mut planner = self.database.planner.with_catalog(catalog.clone());
        (planner.engine, planner.correlation) = (self.presence.settings.engine(), self.presence.settings.correlation());
        planner.memory = Some(self.database.buffers.reservation("the plan").into());
        planner.zone = self.presence.settings.zone();
        // Rows that may be rolled back must leave no trace in the cache.
        planner.correlation.uses_cache &= !catalog.is_preview;
        let cursors = self.cursors.keys().cloned().collect();
        planner.system = Some(Arc::new(SessionSystem::new(&self.database, self.presence.clone(), cursors, catalog)));
        planner
    }

    /// Runs `work` on the database's threads, until it ends or is cancelled.
    pub(super) fn compute<T, F>(&self, work: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        // Cancelled work can take a moment to let go of its statement.
        let memory = self.statement_memory.clone();
        self.canceller.guard(self.database.compute.run(async move {
            let _held = memory;
            work.await
        }))
    }

    pub fn notify(&mut self, message: String) {
        self.presence.notices.lock().push(Notice::new(message));
    }

    pub(super) fn warn(&mut self, message: String, hint: Option<String>) {
        self.presence.notices.lock().push(Notice { is_warning: true, message, hint });
    }

    /// The notices since the last call, for the caller to pass on to the client.
    pub fn take_notices(&mut self) -> Vec<Notice> {
        let mut notices = std::mem::take(&mut *self.presence.notices.lock());
        notices.retain(|notice| self.presence.settings.wants_notice(notice.is_warning));
        notices
    }
}

pub(super) fn no_cursor(name: &Name) -> Error {
    Code::UndefinedPortal.error(format!("cursor \"{}\" does not exist", name.value)).at(name.place)
}
