//! The changes that can be made to a catalog. These are also the records of the log.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::archive::ArchiveFile;
use super::encoding::{Batch, since_4};
use super::file::StoredFile;
use super::relation::{Columns, Lookups, Progress, Relation};
use super::staging::Staging;
use super::topic::Consumed;
use crate::time::Time;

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
        /// Present if they are the first since a table that it joins with has changed.
        #[serde(deserialize_with = "since_4")]
        lookups: Option<Arc<Lookups>>,
    },
    Pause(Target),
    Resume(Target),
    Fail {
        query: Target,
        revision: u64,
        error: String,
    },
    Consumed(Consumed),
}

/// One statement or one transaction. It is stored whole or not at all.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Write {
    pub edits: Vec<Edit>,
    /// The producer and its number, for safe retries.
    pub id: Option<(String, u64)>,
    /// What `DEFAULT now()` gives.
    pub time: Time,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Edit {
    pub target: Target,
    pub rows: Vec<Batch>,
    /// For `UPDATE` and `DELETE`: the version of the table whose rows these replace.
    pub replaces: Option<u64>,
    /// In place of `rows`, if they were too many for memory.
    pub(super) files: Vec<Arc<ArchiveFile>>,
    #[serde(skip)]
    pub(super) staging: Staging,
}

impl Edit {
    pub fn new(target: Target) -> Self {
        Self { target, rows: Vec::new(), replaces: None, files: Vec::new(), staging: Staging::default() }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Receipt {
    /// By stream: how many rows were late, and the watermark that they were before.
    pub late: Vec<(String, u64, Time)>,
    /// The ids of writes that had been committed before, and so stored nothing.
    pub repeats: Vec<(String, u64)>,
    /// What `CASCADE` dropped.
    pub dropped: Vec<String>,
}

impl Change {
    pub(super) fn edits(&self) -> impl Iterator<Item = &Edit> {
        let writes = if let Self::Writes(writes) = self { &writes[..] } else { &[] };
        writes.iter().flat_map(|write| &write.edits)
    }

    /// What it writes to, or otherwise changes in a way that matters to a write.
    pub(super) fn targets(&self) -> Vec<&Target> {
        match self {
            Self::Advance(target, _)
            | Self::Drift { target, .. }
            | Self::Close(target)
            | Self::AddColumns(target, _) => vec![target],
            _ => self.edits().map(|edit| &edit.target).collect(),
        }
    }

    pub(super) fn files(&self) -> impl Iterator<Item = &Arc<StoredFile>> {
        self.edits().flat_map(|edit| &edit.files).map(|file| &file.stored)
    }

    /// A query that moved on and found nothing can do so again after a restart. That saves a sync for each write.
    pub(super) fn must_be_logged(&self) -> bool {
        match self {
            Self::Results { rows, progress, lookups: None, .. } => {
                !rows.is_empty() || progress.iter().all(|input| input.finished)
            }
            _ => true,
        }
    }

    /// Whether its effect can depend on how far a query has come. If so, that is logged before it.
    pub(super) fn can_rest_on_progress(&self) -> bool {
        !matches!(self, Self::Writes(_) | Self::Advance(..) | Self::Drift { .. } | Self::Consumed(_))
    }
}
