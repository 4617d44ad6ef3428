//! The records of a snapshot, which is a sequence of [`Section`]s, each in a frame of its own.
//!
//! This file is laid out as a schema, with a line for each field. The constants name the tables of the operators, and
//! say what their entries have. A keyed operator's rows end in their sequence number and the time they were known.

use bytes::Bytes;

use super::record::messages;

/// Rows that the operator holds. A sliding window's wait for later rows of their partition.
pub(crate) const ROWS: &str = "rows";
/// By input: rows that wait for a watermark. A sliding window's have a [`Counter`], which is their position.
pub(crate) const QUEUED: [&str; 2] = ["queued 0", "queued 1"];
/// By input: the rows that a join can still pair. A time join's have a [`JoinRow`].
pub(crate) const INDEXED: [&str; 2] = ["indexed 0", "indexed 1"];
/// A record for each key: a [`Group`], a [`WindowPartition`] or a [`Bookmark`].
pub(crate) const KEYS: &str = "keys";
/// One record: a [`Counter`], a [`Matcher`] or a [`Correlation`].
pub(crate) const TOTALS: &str = "totals";
/// One [`Sharding`], which comes first in every keyed operator.
pub(crate) const SHARDING: &str = "sharding";
/// A correlation's matches: those of the right side, and those of the left that wait for it.
pub(crate) const PRECEDENTS: &str = "precedents";
pub(crate) const WAITING: &str = "waiting";
pub(crate) const RANKS: &str = "ranks";
/// What precedes the names of the tables of a correlation's two patterns.
pub(crate) const SIDES: [&str; 2] = ["left ", "right "];

/// The table of one call of an aggregate or a window function. `kind` says what it keeps, and so what its entries
/// have: rows for [`ROWS`], a [`Rank`] for [`RANKS`], and otherwise a [`Summary`] or a [`Stacks`]. A window function's
/// rows have a [`Counter`], which is their number in their partition.
pub(crate) fn call(index: usize, kind: &str) -> String {
    format!("call {index}: {kind}")
}

messages! {
    /// Some entries of one table of one operator. A section with no name starts the operator's state.
    Section {
        /// The kind of operator and its place among those in the query's text, such as `Session#2`.
        operator: String = 1 [string],
        version: u32 = 2 [uint32],
        name: String = 3 [string],
        /// Arrow IPC, with a row for each entry.
        keys: Option<Bytes> = 4 [bytes = "bytes", optional],
        tags: Vec<i64> = 5 [sint64, repeated],
        /// One of the messages below for each entry.
        records: Vec<Bytes> = 6 [bytes = "bytes", repeated],
        /// Arrow IPC, with a row for each entry.
        rows: Option<Bytes> = 7 [bytes = "bytes", optional],
    }

    Counter {
        value: i64 = 1 [sint64],
    }

    Sharding {
        next_sequence: i64 = 1 [int64],
        is_split: bool = 2 [bool],
    }

    Group {
        /// The sequence number of its first row.
        sequence: i64 = 1 [int64],
    }

    /// What an aggregate keeps of some rows. Each kind of summary uses a few of the fields.
    Summary {
        count: u64 = 1 [uint64],
        /// A sum, an extreme or a mean of floats. It is optional so that a negative zero is kept.
        float: Option<f64> = 2 [double, optional],
        /// A sum or an extreme of exact numbers, as a little-endian integer of 256 bits with no redundant sign bytes.
        exact: Option<Vec<u8>> = 3 [bytes, optional],
        /// The sum of the squared distances from the mean.
        float_squares: f64 = 4 [double],
        /// The sum of the squares, with its lowest word first.
        exact_squares: Vec<u64> = 5 [uint64, repeated],
        truth: Option<bool> = 6 [bool, optional],
    }

    /// The two stacks of one partition of a sliding aggregate.
    Stacks {
        summaries: Vec<Summary> = 1 [message, repeated],
        first: u64 = 2 [uint64],
        split: u64 = 3 [uint64],
        back: Summary = 4 [message, required],
        end: u64 = 5 [uint64],
    }

    /// The last ranks that `dense_rank` has given in one partition.
    Rank {
        plain: u64 = 1 [uint64],
        dense: u64 = 2 [uint64],
    }

    WindowPartition {
        rows: u64 = 1 [uint64],
        done: u64 = 2 [uint64],
        positions: Vec<i64> = 3 [sint64, repeated],
        last_position: i64 = 4 [sint64],
        /// The start and the end of each frame in turn.
        frame_ends: Vec<u64> = 5 [uint64, repeated],
    }

    JoinRow {
        is_paired: bool = 1 [bool],
    }

    /// Where the search in one partition stands. Its rows follow, each with its ordinal and its time in front.
    Bookmark {
        first_row: u64 = 1 [uint64],
        untested: u64 = 2 [uint64],
        open: Vec<Attempt> = 3 [message, repeated],
        next: u64 = 4 [uint64],
        matches: i64 = 5 [int64],
        floor: i64 = 6 [sint64],
        covered: u64 = 7 [uint64],
    }

    Attempt {
        start: u64 = 1 [uint64],
        reported: u64 = 2 [uint64],
    }

    Matcher {
        rows_in: u64 = 1 [uint64],
        latest: i64 = 2 [sint64],
    }

    Correlation {
        /// How many left matches have been numbered.
        paired: i64 = 1 [int64],
        /// As the setting `reprise.correlation` spells it.
        strategy: String = 2 [string],
        reason: String = 3 [string],
        floor: i64 = 4 [sint64],
    }
}
