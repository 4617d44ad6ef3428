//! The changes that can be made to a catalog. These are also the records of the log.

use serde::{Deserialize, Serialize};

use super::encoding::Batch;
use super::relation::{Columns, Progress, Relation, Status};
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
    Close(Target),
    AddColumns(Target, Columns),
    /// New rows of a continuous query, with how much of its input all its rows now cover.
    Results {
        query: Target,
        rows: Vec<Batch>,
        progress: Vec<Progress>,
        watermark: Time,
    },
    SetStatus(Target, Status),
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
    /// A query that moved on and found nothing can do so again after a restart. That saves a sync for each write.
    pub(super) fn must_be_logged(&self) -> bool {
        match self {
            Self::Results { rows, progress, .. } => !rows.is_empty() || progress.iter().all(|input| input.finished),
            _ => true,
        }
    }
}
