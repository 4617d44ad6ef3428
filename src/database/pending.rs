//! The changes that a session has made and not committed, and the `write_id` that they will have.

use std::sync::Arc;

use crate::error::{Code, Result};
use crate::store::{Catalog, Change, Edit, NewRows, OnLate, Receipt, Relation, Target, Write, WriteId};
use crate::types::time;

/// The uncommitted changes of one session. A copy shares the rows, so a savepoint is cheap.
#[derive(Clone, Default)]
pub(super) struct Pending {
    /// Statements that are sent together can be several named transactions. These have ended.
    named: Vec<Change>,
    /// The definitions and the writes that have ended since.
    changes: Vec<Change>,
    /// The write that is being made.
    pub edits: Vec<Edit>,
    /// Whether a statement among `changes` and `edits` has written rows, or tried to.
    is_writing: bool,
    /// The `write_id` as it was set, whether or not a write has used it.
    pub id: Option<WriteId>,
    /// Whether `id` names these changes. If not, it is for the next transaction that writes.
    is_id_used: bool,
    /// Whether `id` was set in this transaction, and so goes with its rollback.
    is_id_new: bool,
    /// Whether it was set by `SET LOCAL`, and so goes with its commit too.
    is_id_local: bool,
    /// The committed catalog that was last asked for, and that catalog with the definitions applied.
    defined: Option<(Arc<Catalog>, Arc<Catalog>)>,
}

impl Pending {
    pub fn is_empty(&self) -> bool {
        !self.is_writing && self.changes.is_empty() && self.named.is_empty()
    }

    pub fn has_definitions(&self) -> bool {
        self.defined.is_some()
    }

    pub fn write_id(&self) -> Option<&WriteId> {
        self.id.as_ref().filter(|_| self.is_id_used)
    }

    /// In a block, the id also names the writes before it, and cannot be changed after them.
    pub fn name(&mut self, id: Option<WriteId>, is_in_block: bool, is_local: bool) -> Result<()> {
        match self.write_id() {
            Some(own) if Some(own) == id.as_ref() && is_in_block => return Ok(()),
            Some(_) if is_in_block => {
                let error = Code::WrongState.error("a transaction is one write, and this one has its write_id already");
                return Err(error.with_hint("COMMIT before setting the next."));
            }
            Some(_) => self.end_named(),
            None => {}
        }
        (self.is_id_used, self.is_id_new) = (is_in_block && self.is_writing, true);
        (self.id, self.is_id_local) = (id, is_local);
        Ok(())
    }

    /// From here on, an error uses up the id.
    pub fn begin_write(&mut self) {
        (self.is_writing, self.is_id_used) = (true, true);
    }

    /// The write's edit of a stream, to add rows to and give back, or else a new edit. Where its statements differ in
    /// `on_late`, the strictest counts.
    pub fn take_edit(&mut self, target: &Target, is_stream: bool, on_late: Option<OnLate>) -> Edit {
        let earlier = self.edits.extract_if(.., |edit| is_stream && edit.target == *target).next();
        let strictness = |choice: &Option<OnLate>| (*choice == Some(OnLate::Error), *choice != Some(OnLate::Warn));
        let on_late = earlier.iter().map(|edit| edit.on_late).chain([on_late]).max_by_key(strictness).flatten();
        let mut edit = earlier.unwrap_or_else(|| Edit::new(target.clone(), NewRows::default()));
        edit.on_late = on_late;
        edit
    }

    /// The watermarks will move here, before any further rows.
    pub fn end_write(&mut self) {
        if self.edits.is_empty() {
            return;
        }
        let write = Write { edits: std::mem::take(&mut self.edits), time: 0 };
        match self.changes.last_mut() {
            Some(Change::Writes { writes }) => writes.push(write),
            _ => self.changes.push(Change::Writes { writes: vec![write] }),
        }
    }

    fn end_named(&mut self) {
        self.end_write();
        let (id, changes) = (self.id.take(), std::mem::take(&mut self.changes));
        self.named.push(Change::Transaction { id, changes });
        self.is_writing = false;
    }

    /// `committed` with the definitions, but not the rows.
    pub fn definitions_on(&mut self, committed: Arc<Catalog>) -> Result<Arc<Catalog>> {
        let Some((base, defined)) = &mut self.defined else { return Ok(committed) };
        if !Arc::ptr_eq(base, &committed) {
            let apply_all = || -> Result<_> {
                let mut catalog = Catalog::clone(&committed);
                let parts = self.named.iter().chain(&self.changes).flat_map(Change::parts);
                parts.filter(|part| !part.has_only_writes()).try_for_each(|part| catalog.apply(part).map(drop))?;
                Ok(catalog)
            };
            // Applying them all at each statement would be quadratic, in a long transaction beside a busy writer.
            *defined = Arc::new(defined.rebased(base, &committed).map_or_else(apply_all, Ok)?);
            *base = committed;
        }
        Ok(defined.clone())
    }

    /// Tries a definition out, so that its own statement has its errors, and keeps it.
    pub fn define(&mut self, change: Change, committed: Arc<Catalog>) -> Result<Receipt> {
        let (base, mut defined) = (committed.clone(), self.definitions_on(committed)?);
        self.defined = None;
        let receipt = Arc::make_mut(&mut defined).apply(&change)?;
        self.defined = Some((base, defined));
        if !is_apart_from_writes(&change) {
            self.end_write();
        }
        self.changes.push(change);
        Ok(receipt)
    }

    /// All of it as one change, to be committed now. An id that no write has used stays.
    pub fn take(&mut self) -> Option<Change> {
        match self.write_id() {
            Some(_) => self.end_named(),
            None => self.end_write(),
        }
        let Self { named: mut changes, changes: unnamed, id, is_id_local, .. } = std::mem::take(self);
        self.id = id.filter(|_| !is_id_local);
        changes.extend(unnamed);
        let mut change = if changes.len() > 1 { Change::Transaction { id: None, changes } } else { changes.pop()? };
        let now = time::now();
        change.writes_mut().into_iter().for_each(|write| write.time = now);
        Some(change)
    }

    pub fn discard(&mut self) {
        let id = self.id.take().filter(|_| !self.is_id_used && !self.is_id_new);
        *self = Self { id, ..Self::default() };
    }
}

/// Whether it makes no difference that the rows of the open write are stored after this, and not before.
fn is_apart_from_writes(change: &Change) -> bool {
    match change {
        Change::Create { relation: Relation::Stream(results), .. } if results.query.is_some() => false,
        Change::Create { replaces, .. } => !replaces,
        other => matches!(other, Change::Pause(_) | Change::Resume(_)),
    }
}
