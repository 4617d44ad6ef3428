//! The Kafka topic that a stream reads, and how far it has read. That is committed with the rows.

use std::collections::BTreeMap;

use super::format::{Batch, record, stored_struct};
use super::write::Target;
use crate::types::time::{MIN_TIME, Time};

/// The source of a stream whose rows come from Kafka.
#[derive(Clone, Debug)]
pub(crate) struct Topic {
    pub brokers: Vec<String>,
    pub name: String,
    /// The stream that keeps the messages which cannot be rows. It is created and dropped with this one.
    pub rejects: String,
    pub cursors: Cursors,
    pub epoch_units: EpochUnits,
}

stored_struct!(Topic { brokers, name, rejects, cursors, epoch_units });

/// What a number in a column of times counts, in nanoseconds.
#[derive(Clone, Debug, Default)]
pub(crate) struct EpochUnits {
    /// The option `epoch_unit`.
    pub given: Option<i64>,
    /// Otherwise the first number of each column settles it.
    pub by_column: BTreeMap<String, i64>,
}

stored_struct!(EpochUnits { given, by_column });

/// By partition.
pub(crate) type Cursors = BTreeMap<i32, Cursor>;

/// How far one partition has been read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cursor {
    /// The first offset that has not been stored.
    pub next: i64,
    /// The latest event time of those that have.
    pub latest: Time,
    pub last: Option<Mark>,
}

stored_struct!(Cursor { next, latest, last });

impl Cursor {
    pub fn at(next: i64) -> Self {
        Self { next, latest: MIN_TIME, last: None }
    }
}

/// The fingerprint of a message, which tells it from another that has taken its offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Mark {
    pub offset: i64,
    pub checksum: u32,
}

stored_struct!(Mark { offset, checksum });

/// All that became of the messages between two sets of cursors.
#[derive(Clone, Debug)]
pub(crate) struct Consumed {
    pub stream: Target,
    pub from: Cursors,
    pub to: Cursors,
    pub rows: Vec<Batch>,
    pub rejects: Vec<Reject>,
    pub watermark: Time,
    /// What `DEFAULT now()` gives.
    pub time: Time,
    /// The columns whose unit these messages have settled.
    pub epoch_units: BTreeMap<String, i64>,
}

stored_struct!(Consumed { stream, from, to, rows, rejects, watermark, time, epoch_units });

/// A message that cannot be a row.
#[derive(Clone, Debug)]
pub(crate) struct Reject {
    pub partition: i32,
    pub offset: i64,
    pub reason: String,
    pub payload: Option<Vec<u8>>,
}

stored_struct!(Reject { partition, offset, reason, payload });
