//! The changes that can be made to a catalog.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::columns::Columns;
use super::file::StoredFile;
use super::format::{record, stored_enum};
use super::options::StreamOptions;
use super::query::{Failure, Lookups, Progress};
use super::relation::Relation;
use super::topic::Consumed;
use super::write::{Edit, NewRows, Target, Write, WriteId};
use crate::types::time::Time;

/// One atomic change to the catalog, which is made by `Store::commit` and recorded in the log.
///
/// Its effect depends only on the catalog that it is applied to, and not on the clock or on any setting. So a replay of
/// the log comes to the same catalog.
#[derive(Clone, Debug)]
pub(crate) enum Change {
    /// Writes that are stored together, though the watermarks move after each.
    Writes { writes: Vec<Write> },
    /// New rows of a continuous query, with how much of its input all its rows now cover.
    Results {
        query: Target,
        revision: u64,
        rows: NewRows,
        progress: Vec<Progress>,
        watermark: Time,
        /// The write to its stream of errors, for the rows that it has left out.
        errors: Option<Write>,
    },
    /// Messages of a Kafka topic.
    Consumed(Consumed),
    /// Makes all of `changes` in order, or none. It makes none if the producer has committed that number or a higher one.
    Transaction { id: Option<WriteId>, changes: Vec<Change> },
    /// Adds a relation, or replaces one. `reads` are the relations that the definition was planned against.
    Create { name: String, relation: Relation, replaces: bool, reads: Vec<Target> },
    /// Removes relations, and with `cascade` all that depend on them.
    Drop { targets: Vec<Target>, cascade: bool },
    /// Adds columns to a stream.
    AddColumns { target: Target, columns: Columns },
    /// Changes the options of a stream or a query. `old` are those that the statement has seen.
    SetOptions { target: Target, old: StreamOptions, new: StreamOptions },
    /// Moves a stream's watermark up to a time.
    Advance { target: Target, to: Time },
    /// Moves an idle stream's watermark on by some time, unless it has had rows after this position.
    AdvanceIdle { target: Target, last_position: i64, by: i64 },
    /// Ends a stream.
    Close(Target),
    /// Stops a query until it is resumed.
    Pause(Target),
    /// Lets a query that was paused, or has failed, run again.
    Resume(Target),
    /// Records the error that has stopped this revision of a query.
    Fail { query: Target, revision: u64, error: Failure },
    /// Makes a backup a database of its own, whose streams go on from this position.
    Restore(i64),
    /// Records the rows of the tables that a query of format 5 went on to join with, unless it has been dropped.
    AddLookups { query: Target, lookups: Arc<Lookups> },
}

stored_enum!(Change, ChangeKind {
    Writes { writes },
    Results { query, revision, rows, progress, watermark, errors },
    Consumed(consumed),
    Transaction { id, changes },
    Create { name, relation, replaces, reads },
    Drop { targets, cascade },
    AddColumns { target, columns },
    SetOptions { target, old, new },
    Advance { target, to },
    AdvanceIdle { target, last_position, by },
    Close(stream),
    Pause(query),
    Resume(query),
    Fail { query, revision, error },
    Restore(position),
    AddLookups { query, lookups },
});

/// What a client is told about a change that has been applied.
#[derive(Clone, Debug, Default)]
pub(crate) struct Receipt {
    /// By stream: how many rows were late, and the watermark that they were before.
    pub late: Vec<(String, u64, Time)>,
    /// The ids of writes that had been committed before, and so stored nothing.
    pub repeats: Vec<WriteId>,
    /// What `CASCADE` dropped.
    pub dropped: Vec<String>,
}

impl Change {
    /// The changes that it is made of, in order. None is a transaction.
    pub fn parts(&self) -> SmallVec<[&Self; 2]> {
        match self {
            Self::Transaction { changes, .. } => changes.iter().flat_map(Self::parts).collect(),
            other => smallvec![other],
        }
    }

    pub fn writes_mut(&mut self) -> Vec<&mut Write> {
        match self {
            Self::Transaction { changes, .. } => changes.iter_mut().flat_map(Self::writes_mut).collect(),
            Self::Writes { writes } => writes.iter_mut().collect(),
            _ => Vec::new(),
        }
    }

    pub fn has_only_writes(&self) -> bool {
        self.parts().iter().all(|part| matches!(part, Self::Writes { .. }))
    }

    pub fn edits(&self) -> impl Iterator<Item = &Edit> {
        let parts = self.parts().into_iter();
        let writes = parts.flat_map(|part| if let Self::Writes { writes } = part { &writes[..] } else { &[] });
        writes.flat_map(|write| &write.edits)
    }

    /// What it writes to, or otherwise changes in a way that matters to a write.
    pub fn targets(&self) -> Vec<&Target> {
        match self {
            Self::Advance { target, .. }
            | Self::AdvanceIdle { target, .. }
            | Self::Close(target)
            | Self::AddColumns { target, .. }
            | Self::SetOptions { target, .. } => vec![target],
            Self::Transaction { changes, .. } => changes.iter().flat_map(Self::targets).collect(),
            _ => self.edits().map(|edit| &edit.target).collect(),
        }
    }

    fn new_rows(&self) -> impl Iterator<Item = &NewRows> {
        let results = if let Self::Results { rows, .. } = self { Some(rows) } else { None };
        self.edits().map(|edit| &edit.rows).chain(results)
    }

    pub(super) fn has_spilled(&self) -> bool {
        self.new_rows().any(NewRows::has_spilled)
    }

    /// The archive files that hold its rows.
    pub(super) fn files(&self) -> impl Iterator<Item = &Arc<StoredFile>> {
        self.new_rows().flat_map(|rows| &rows.files).map(|file| &file.stored)
    }

    /// Whether it stores new rows, and so takes space on the disk.
    pub(super) fn adds_rows(&self) -> bool {
        let adds = |part: &&Self| matches!(part, Self::Writes { .. } | Self::Results { .. } | Self::Consumed(_));
        self.parts().iter().any(adds) && self.must_be_logged()
    }

    pub(super) fn creates_query(&self) -> bool {
        let creates =
            |part: &&Self| matches!(part, Self::Create { relation: Relation::Stream(it), .. } if it.query.is_some());
        self.parts().iter().any(creates)
    }

    /// A query that moved on and found nothing can do so again after a restart. That saves a sync for each write.
    pub(super) fn must_be_logged(&self) -> bool {
        match self {
            Self::Results { rows, progress, errors: None, .. } => {
                !rows.is_empty() || progress.iter().all(|input| input.finished)
            }
            _ => true,
        }
    }

    /// Whether its effect can depend on how far a query has come. If so, that progress is logged before it.
    pub(super) fn can_depend_on_progress(&self) -> bool {
        self.parts().iter().any(|part| {
            !matches!(part, Self::Writes { .. } | Self::Advance { .. } | Self::AdvanceIdle { .. } | Self::Consumed(_))
        })
    }
}
