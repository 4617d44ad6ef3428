//! A session's writes, from the statement that makes them until they are committed.
//!
//! They wait in the session, and reach the store as one change. So there is nothing to undo.

use std::sync::Arc;

use tokio::sync::OwnedMutexGuard;
use tokio::task::spawn_blocking;

use super::session::Session;
use super::settings::Scope;
use crate::error::{Code, Result};
use crate::sql::Name;
use crate::store::{Catalog, Change, Edit, Receipt, Relation, Target, Write};
use crate::time;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum TransactionState {
    #[default]
    Idle,
    /// After `BEGIN`.
    Open,
    Failed,
}

#[derive(Default)]
pub(super) struct Transaction {
    state: TransactionState,
    /// Those that have ended, and will be committed together.
    writes: Vec<Write>,
    /// The write that is being made.
    edits: Vec<Edit>,
    /// Whether a statement has begun that write, if only to fail.
    is_writing: bool,
    /// Whether it has set the write id, which then goes if it is rolled back.
    has_named_write: bool,
    table_lock: Option<OwnedMutexGuard<()>>,
    /// The oldest first.
    savepoints: Vec<Savepoint>,
}

/// A copy of the write that is being made. It shares the rows.
#[derive(Clone, Default)]
struct Savepoint {
    name: String,
    writes: Vec<Write>,
    edits: Vec<Edit>,
    is_writing: bool,
    has_named_write: bool,
    write_id: Option<(String, u64)>,
}

const MAX_SAVEPOINTS: usize = 10_000;

impl Session {
    pub fn transaction_state(&self) -> TransactionState {
        self.transaction.state
    }

    /// Outside `BEGIN`, makes the next statement a new write.
    pub fn end_write(&mut self) {
        if self.transaction.state == TransactionState::Idle {
            self.seal();
        }
    }

    /// Outside `BEGIN`, commits the writes so far.
    pub async fn settle(&mut self) -> Result<()> {
        match self.transaction.state {
            TransactionState::Idle => {
                self.presence.settings.clear(Scope::Transaction);
                self.commit().await
            }
            _ => Ok(()),
        }
    }

    /// Drops the writes so far, after an error.
    pub fn abort(&mut self) {
        let was_idle = self.transaction.state == TransactionState::Idle;
        self.seal();
        self.write_id.take_if(|_| self.transaction.has_named_write);
        let savepoints = std::mem::take(&mut self.transaction.savepoints);
        self.transaction = Transaction::default();
        match was_idle {
            true => self.presence.settings.clear(Scope::Transaction),
            false => (self.transaction.state, self.transaction.savepoints) = (TransactionState::Failed, savepoints),
        }
    }

    pub(super) fn save(&mut self, name: &Name) -> Result<()> {
        let Transaction { state, writes, edits, is_writing, has_named_write, savepoints, .. } = &mut self.transaction;
        if *state == TransactionState::Idle {
            return Err(Code::NoTransaction.error("SAVEPOINT can only be used in transaction blocks"));
        }
        if savepoints.len() == MAX_SAVEPOINTS {
            let error =
                Code::LimitExceeded.error(format!("a transaction can hold at most {MAX_SAVEPOINTS} savepoints"));
            return Err(error.with_hint("RELEASE those that are no longer needed."));
        }
        savepoints.push(Savepoint {
            name: name.value.clone(),
            writes: writes.clone(),
            edits: edits.clone(),
            is_writing: *is_writing,
            has_named_write: *has_named_write,
            write_id: self.write_id.clone(),
        });
        Ok(())
    }

    fn find_savepoint(&self, name: &Name) -> Result<usize> {
        let unknown =
            || Code::UndefinedSavepoint.error(format!("savepoint \"{}\" does not exist", name.value)).at(name.place);
        self.transaction.savepoints.iter().rposition(|savepoint| savepoint.name == name.value).ok_or_else(unknown)
    }

    pub(super) fn release(&mut self, name: &Name) -> Result<()> {
        self.find_savepoint(name).map(|index| self.transaction.savepoints.truncate(index))
    }

    pub(super) fn roll_back_to(&mut self, name: &Name) -> Result<()> {
        let (index, mut savepoints) = (self.find_savepoint(name)?, std::mem::take(&mut self.transaction.savepoints));
        savepoints.truncate(index + 1);
        let Savepoint { writes, edits, is_writing, has_named_write, write_id, .. } = savepoints[index].clone();
        let state = TransactionState::Open;
        self.transaction =
            Transaction { state, writes, edits, is_writing, has_named_write, table_lock: None, savepoints };
        self.write_id = write_id;
        Ok(())
    }

    pub(super) fn begin(&mut self) -> &'static str {
        if self.transaction.state == TransactionState::Open {
            self.warn("there is already a transaction in progress".into(), None);
        }
        // A transaction can last for ever, so it locks nothing until it commits. A conflict fails it then.
        (self.transaction.state, self.transaction.table_lock) = (TransactionState::Open, None);
        "BEGIN"
    }

    pub(super) async fn end(&mut self, commits: bool) -> Result<&'static str> {
        let state = std::mem::take(&mut self.transaction.state);
        if state == TransactionState::Idle {
            self.warn("there is no transaction in progress".into(), None);
        }
        self.cursors.retain(|_, cursor| cursor.outlives_transaction);
        self.transaction.savepoints.clear();
        self.presence.settings.clear(Scope::Transaction);
        if !commits || state == TransactionState::Failed {
            self.abort();
            return Ok("ROLLBACK");
        }
        self.commit().await.map(|()| "COMMIT")
    }

    /// For a statement that cannot be rolled back.
    pub(super) async fn commit_early(&mut self, statement: &str) -> Result<()> {
        if self.transaction.state == TransactionState::Open && self.has_pending_writes() {
            self.notify(format!("{statement} commits the transaction's writes so far, and cannot be rolled back"));
        }
        self.commit().await?;
        for savepoint in &mut self.transaction.savepoints {
            let (name, write_id) = (std::mem::take(&mut savepoint.name), self.write_id.clone());
            *savepoint = Savepoint { name, write_id, ..Savepoint::default() };
        }
        Ok(())
    }

    pub(super) fn name_write(&mut self, id: Option<(String, u64)>) -> Result<()> {
        self.end_write();
        if self.transaction.is_writing && self.write_id.is_some() && self.write_id != id {
            let error = Code::WrongState.error("a transaction is one write, and this one has its write_id already");
            return Err(error.with_hint("COMMIT before setting the next."));
        }
        (self.write_id, self.transaction.has_named_write) = (id, true);
        Ok(())
    }

    /// From here on, an error uses up the write's id.
    pub(super) fn begin_write(&mut self) {
        self.transaction.is_writing = true;
    }

    /// Outside `BEGIN`, keeps other sessions from changing a table until this one has committed.
    pub(super) async fn lock_tables(&mut self) -> Result<()> {
        if self.transaction.state == TransactionState::Idle { self.take_table_lock().await } else { Ok(()) }
    }

    async fn take_table_lock(&mut self) -> Result<()> {
        if self.transaction.table_lock.is_none() {
            let tables = self.database.tables.clone();
            self.transaction.table_lock = Some(self.canceller.guard(async { Ok(tables.lock_owned().await) }).await?);
        }
        Ok(())
    }

    /// The write's edit of a stream, to add rows to and give back, or else a new edit.
    pub(super) fn take_edit(&mut self, target: &Target) -> Edit {
        let (edits, is_stream) = (&mut self.transaction.edits, self.database.store.catalog().stream(target).is_ok());
        match edits.iter().position(|edit| is_stream && edit.target == *target) {
            Some(index) => edits.remove(index),
            None => Edit::new(target.clone()),
        }
    }

    pub(super) fn add_edit(&mut self, edit: Edit) {
        self.transaction.edits.push(edit);
    }

    fn has_pending_writes(&self) -> bool {
        !self.transaction.writes.is_empty() || !self.transaction.edits.is_empty()
    }

    /// All that is committed, and the session's own writes.
    pub(super) fn visible_catalog(&self) -> impl Future<Output = Result<Arc<Catalog>>> + use<> {
        let (store, transaction) = (self.database.store.clone(), &self.transaction);
        let writes = self.has_pending_writes().then(|| {
            let open = Write { edits: transaction.edits.clone(), id: self.write_id.clone(), time: 0 };
            stamped(transaction.writes.iter().cloned().chain([open]))
        });
        self.canceller.guard(async move {
            match writes {
                Some(mut writes) => spawn_blocking(move || store.preview(&mut writes).map(Arc::new)).await?,
                None => Ok(store.catalog()),
            }
        })
    }

    fn seal(&mut self) {
        let (transaction, write_id) = (&mut self.transaction, &mut self.write_id);
        if std::mem::take(&mut transaction.is_writing) {
            transaction.writes.push(Write {
                edits: std::mem::take(&mut transaction.edits),
                id: write_id.take(),
                time: 0,
            });
        }
    }

    async fn commit(&mut self) -> Result<()> {
        self.seal();
        self.transaction.has_named_write = false;
        let writes = std::mem::take(&mut self.transaction.writes);
        if writes.is_empty() {
            return Ok(());
        }
        let catalog = self.database.store.catalog();
        let is_to_table = |edit: &Edit| matches!(catalog.get(&edit.target.name), Some(Relation::Table(_)));
        if writes.iter().flat_map(|write| &write.edits).any(is_to_table) {
            self.take_table_lock().await?;
        }
        let _table_lock = self.transaction.table_lock.take();
        let receipt = self.database.writes.commit(Change::Writes(stamped(writes))).await?;
        self.report(receipt);
        Ok(())
    }

    fn report(&mut self, receipt: Receipt) {
        for (producer, number) in receipt.repeats {
            self.notify(format!(
                "producer \"{producer}\" has already committed write {number} or a later one, so nothing was stored"
            ));
        }
        for (stream, count, watermark) in receipt.late {
            let rows = if count == 1 { "1 late row was".into() } else { format!("{count} late rows were") };
            let message =
                format!("{rows} stored in \"{stream}\", before its watermark of {}", time::describe(watermark));
            let hint = format!("Continuous queries that exist skip late rows. late_rows('{stream}') lists them.");
            self.warn(message, Some(hint));
        }
    }
}

fn stamped(writes: impl IntoIterator<Item = Write>) -> Vec<Write> {
    let time = time::now();
    writes.into_iter().map(|write| Write { time, ..write }).collect()
}
