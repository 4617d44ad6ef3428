//! The changes that can be made to a catalog. These are also the records of the log.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};

use super::archive::ArchiveFile;
use super::encoding::{Batch, since_4, since_6};
use super::file::StoredFile;
use super::options::{OnLate, StreamOptions};
use super::query::{Failure, Lookups, Progress};
use super::relation::{Columns, Relation};
use super::staging::Staging;
use super::topic::Consumed;
use crate::types::time::Time;

/// A relation as it was when a statement was planned. The id tells it from a later one of that name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Target {
    pub name: String,
    pub id: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Change {
    /// Stored together, though the watermark moves after each.
    Writes(Vec<Write>),
    /// `reads` are the relations that the definition was planned against.
    Create {
        name: String,
        relation: Relation,
        replaces: bool,
        reads: Vec<Target>,
    },
    Drop {
        targets: Vec<Target>,
        cascade: bool,
    },
    Advance(Target, Time),
    /// Moves a quiet stream's watermark on by some time, unless it has had rows after this position.
    Drift {
        target: Target,
        last_position: i64,
        by: i64,
    },
    Close(Target),
    AddColumns(Target, Columns),
    /// New rows of a continuous query, with how much of its input all its rows now cover.
    Results {
        query: Target,
        revision: u64,
        rows: Vec<Batch>,
        progress: Vec<Progress>,
        watermark: Time,
        /// In format 5, present if they are the first since a table that it joins with has changed.
        #[serde(deserialize_with = "since_4")]
        lookups: Option<Arc<Lookups>>,
        /// To its stream of errors, for the rows that it has left out.
        #[serde(deserialize_with = "since_6")]
        errors: Option<Write>,
    },
    Pause(Target),
    Resume(Target),
    Fail {
        query: Target,
        revision: u64,
        error: Failure,
    },
    Consumed(Consumed),
    /// `old` are those that the statement has seen.
    SetOptions {
        target: Target,
        old: StreamOptions,
        new: StreamOptions,
    },
    /// They are made in order, and all or none. None is if the producer has committed that number or a higher one.
    Transaction {
        id: Option<WriteId>,
        changes: Vec<Change>,
    },
    /// Makes a backup a database of its own, whose streams go on from this position.
    Restore(i64),
}

/// A producer and its number for a transaction, which make a retry safe.
pub(crate) type WriteId = (String, u64);

/// Rows that may come in any order, since watermarks move only after them all.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Write {
    pub edits: Vec<Edit>,
    /// Format 5 named each write by itself, and not a [`Change::Transaction`].
    pub(super) id: Option<WriteId>,
    /// What `DEFAULT now()` gives.
    pub time: Time,
}

impl Write {
    pub fn new(edits: Vec<Edit>, time: Time) -> Self {
        Self { edits, time, ..Self::default() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Edit {
    pub target: Target,
    pub rows: Vec<Batch>,
    /// For `UPDATE` and `DELETE`: the version of the table that the statement has read.
    pub replaces: Option<u64>,
    /// In place of `rows`, if they were too many for memory.
    pub(super) files: Vec<Arc<ArchiveFile>>,
    /// For `UPDATE` and `DELETE`: the numbers of the rows, rising. The one batch of `rows` has their new values.
    #[serde(deserialize_with = "since_6")]
    pub changed_rows: Option<Vec<u64>>,
    /// The session's, which overrules that of the stream.
    #[serde(deserialize_with = "since_6")]
    pub on_late: Option<OnLate>,
    #[serde(skip)]
    pub(super) staging: Staging,
}

impl Edit {
    pub fn new(target: Target) -> Self {
        Self {
            target,
            rows: Vec::new(),
            replaces: None,
            files: Vec::new(),
            changed_rows: None,
            on_late: None,
            staging: Staging::default(),
        }
    }
}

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
            Self::Writes(writes) => writes.iter_mut().collect(),
            _ => Vec::new(),
        }
    }

    pub fn has_only_writes(&self) -> bool {
        self.parts().iter().all(|part| matches!(part, Self::Writes(_)))
    }

    pub fn edits(&self) -> impl Iterator<Item = &Edit> {
        let writes =
            self.parts().into_iter().flat_map(|part| if let Self::Writes(all) = part { &all[..] } else { &[] });
        writes.flat_map(|write| &write.edits)
    }

    /// What it writes to, or otherwise changes in a way that matters to a write.
    pub fn targets(&self) -> Vec<&Target> {
        match self {
            Self::Advance(target, _)
            | Self::Drift { target, .. }
            | Self::Close(target)
            | Self::AddColumns(target, _)
            | Self::SetOptions { target, .. } => vec![target],
            Self::Transaction { changes, .. } => changes.iter().flat_map(Self::targets).collect(),
            _ => self.edits().map(|edit| &edit.target).collect(),
        }
    }

    /// Whether it stores new rows, and so takes room.
    pub(super) fn adds_rows(&self) -> bool {
        let adds = |part: &&Self| matches!(part, Self::Writes(_) | Self::Results { .. } | Self::Consumed(_));
        self.parts().iter().any(adds) && self.must_be_logged()
    }

    pub(super) fn creates_query(&self) -> bool {
        let creates =
            |part: &&Self| matches!(part, Self::Create { relation: Relation::Stream(it), .. } if it.query.is_some());
        self.parts().iter().any(creates)
    }

    pub(super) fn files(&self) -> impl Iterator<Item = &Arc<StoredFile>> {
        self.edits().flat_map(|edit| &edit.files).map(|file| &file.stored)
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

    /// Whether its effect can depend on how far a query has come. If so, that is logged before it.
    pub(super) fn can_rest_on_progress(&self) -> bool {
        let is_apart =
            |part: &&Self| matches!(part, Self::Writes(_) | Self::Advance(..) | Self::Drift { .. } | Self::Consumed(_));
        !self.parts().iter().all(is_apart)
    }
}
