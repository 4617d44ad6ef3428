//! `BEGIN`, `COMMIT`, `ROLLBACK` and savepoints.
//!
//! A transaction's changes wait in the session, and reach the store as one. So there is nothing to undo.

use std::sync::Arc;

use tokio::task::spawn_blocking;

use super::destination::{Destination, Writer};
use super::session::{Savepoint, Session, Transaction, TransactionState};
use crate::error::{Code, Result};
use crate::plan::Planner;
use crate::sql::Name;
use crate::store::{Catalog, Receipt, Relation, WriteId};
use crate::types::time;

const MAX_SAVEPOINTS: usize = 10_000;

impl Session {
    pub fn transaction_state(&self) -> TransactionState {
        self.transaction.state
    }

    /// Whether [`Self::settle`] would store something.
    pub fn has_unsettled_changes(&self) -> bool {
        self.transaction.state == TransactionState::Idle && !self.transaction.pending.is_empty()
    }

    /// Outside `BEGIN`, makes the next statement a new write.
    pub fn end_write(&mut self) {
        if self.transaction.state == TransactionState::Idle {
            self.transaction.pending.end_write();
        }
    }

    /// Outside `BEGIN`, commits the statements so far.
    pub async fn settle(&mut self) -> Result<()> {
        self.settle_after(String::new()).await.map(drop)
    }

    /// Likewise, before the last of them is acknowledged with `tag`. That counts no rows if it turns out to be a repeat.
    pub async fn settle_after(&mut self, tag: String) -> Result<String> {
        if self.transaction.state != TransactionState::Idle {
            return Ok(tag);
        }
        let id = self.transaction.pending.write_id().cloned();
        let is_repeat = self.commit().await?.iter().any(|repeat| Some(repeat) == id.as_ref());
        Ok(match tag.rsplit_once(' ') {
            Some((command @ ("INSERT 0" | "UPDATE" | "DELETE" | "COPY"), _)) if is_repeat => format!("{command} 0"),
            _ => tag,
        })
    }

    /// Drops the changes so far, after an error.
    pub fn abort(&mut self) {
        let Transaction { state, pending, table_lock, .. } = &mut self.transaction;
        pending.discard();
        *table_lock = None;
        self.presence.settings.end_transaction(false);
        if *state == TransactionState::Open {
            *state = TransactionState::Failed;
        }
    }

    pub(super) fn save(&mut self, name: &Name) -> Result<()> {
        let Transaction { state, pending, savepoints, .. } = &mut self.transaction;
        if *state == TransactionState::Idle {
            return Err(Code::NoTransaction.error("SAVEPOINT can only be used in transaction blocks"));
        }
        if savepoints.len() == MAX_SAVEPOINTS {
            let message = format!("a transaction can hold at most {MAX_SAVEPOINTS} savepoints");
            return Err(Code::LimitExceeded.error(message).with_hint("RELEASE those that are no longer needed."));
        }
        let settings = self.presence.settings.save();
        savepoints.push(Savepoint { name: name.value.clone(), pending: pending.clone(), settings });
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
        let (index, transaction) = (self.find_savepoint(name)?, &mut self.transaction);
        transaction.savepoints.truncate(index + 1);
        let Savepoint { pending, settings, .. } = transaction.savepoints[index].clone();
        (transaction.state, transaction.pending) = (TransactionState::Open, pending);
        self.presence.settings.restore(settings);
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
        if !commits || state == TransactionState::Failed {
            self.abort();
            return Ok("ROLLBACK");
        }
        self.commit().await.map(|_| "COMMIT")
    }

    /// For a statement that writes rows. Returns false if it need not run, since its transaction is a repeat.
    pub(super) fn begin_write(&mut self) -> bool {
        self.transaction.pending.begin_write();
        !self.is_repeat()
    }

    pub(super) fn writer(&mut self, destination: Destination) -> Writer {
        let on_late = self.presence.settings.on_late();
        let edit = self.transaction.pending.take_edit(&destination.target, destination.stream.is_some(), on_late);
        Writer { edit, destination, store: self.database.store.clone(), rows: 0 }
    }

    /// Returns how many rows the statement has added.
    pub(super) fn finish_writing(&mut self, writer: Writer) -> usize {
        if self.is_repeat() {
            return 0;
        }
        self.transaction.pending.edits.push(writer.edit);
        writer.rows
    }

    /// Whether the transaction has a `write_id` that its producer has committed before.
    pub(super) fn is_repeat(&self) -> bool {
        self.transaction.pending.write_id().is_some_and(|id| self.database.store.catalog().has_committed(id))
    }

    /// Keeps other sessions from changing a table until this one has committed.
    pub(super) async fn lock_tables(&mut self) -> Result<()> {
        if self.transaction.table_lock.is_none() {
            let tables = self.database.tables.clone();
            self.transaction.table_lock = Some(self.canceller.guard(async { Ok(tables.lock_owned().await) }).await?);
        }
        Ok(())
    }

    /// All that is committed, and the session's own definitions.
    pub(super) fn defined_catalog(&mut self) -> Result<Arc<Catalog>> {
        self.transaction.pending.definitions_on(self.database.store.catalog())
    }

    /// For a statement that needs the relations, but none of their rows.
    pub(super) fn defining_planner(&mut self) -> Result<Planner> {
        self.defined_catalog().map(|catalog| self.planner(catalog))
    }

    /// Like [`Self::defined_catalog`], with the session's own rows, which takes time.
    pub(super) fn visible_catalog(&self) -> impl Future<Output = Result<Arc<Catalog>>> + use<> {
        let (store, pending) = (self.database.store.clone(), &self.transaction.pending);
        let change = (!pending.is_empty()).then(|| pending.clone().take()).flatten();
        self.canceller.guard(async move {
            match change {
                Some(mut change) => spawn_blocking(move || store.preview(&mut change).map(Arc::new)).await?,
                None => Ok(store.catalog()),
            }
        })
    }

    /// Tells the client of repeats and late rows. Returns the ids that had been committed before.
    async fn commit(&mut self) -> Result<Vec<WriteId>> {
        let mut receipt = Receipt::default();
        if let Some(change) = self.transaction.pending.take() {
            let catalog = self.database.store.catalog();
            if change.edits().any(|edit| matches!(catalog.get(&edit.target.name), Some(Relation::Table(_)))) {
                self.lock_tables().await?;
            }
            let _table_lock = self.transaction.table_lock.take();
            receipt = self.database.commit(change).await?;
        }
        self.presence.settings.end_transaction(true);
        for (producer, number) in &receipt.repeats {
            self.notify(format!(
                "producer \"{producer}\" has already committed write {number} or a later one, so nothing was stored"
            ));
        }
        for (stream, count, watermark) in &receipt.late {
            let rows = if *count == 1 { "1 late row was".into() } else { format!("{count} late rows were") };
            let message =
                format!("{rows} stored in \"{stream}\", before its watermark of {}", time::describe(*watermark));
            let hint = format!("Continuous queries that exist skip late rows. late_rows('{stream}') lists them.");
            self.warn(message, Some(hint));
        }
        Ok(receipt.repeats)
    }
}
