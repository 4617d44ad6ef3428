//! The records of a snapshot, which is a sequence of [`Section`]s, each in a frame of its own.
//!
//! This file is laid out as a schema, with a line for each field. The constants name the tables of the operators, and
//! say what their entries have. A keyed operator's rows end in their sequence number and the time they were known.

use bytes::Bytes;
use prost::Message;

/// Some entries of one table of one operator. A section with no name starts the operator's state.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Section {
    /// The kind of operator and its place among those in the query's text, such as `Session#2`.
    #[prost(tag = 1, string)]                    pub operator: String,
    #[prost(tag = 2, uint32)]                    pub version: u32,
    #[prost(tag = 3, string)]                    pub name: String,
    /// Arrow IPC, with a row for each entry.
    #[prost(tag = 4, bytes = "bytes", optional)] pub keys: Option<Bytes>,
    #[prost(tag = 5, sint64, repeated)]          pub tags: Vec<i64>,
    /// One of the messages below for each entry.
    #[prost(tag = 6, bytes = "bytes", repeated)] pub records: Vec<Bytes>,
    /// Arrow IPC, with a row for each entry.
    #[prost(tag = 7, bytes = "bytes", optional)] pub rows: Option<Bytes>,
}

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

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Counter {
    #[prost(tag = 1, sint64)] pub value: i64,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Sharding {
    #[prost(tag = 1, int64)] pub next_sequence: i64,
    #[prost(tag = 2, bool)]  pub is_split: bool,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Group {
    /// The sequence number of its first row.
    #[prost(tag = 1, int64)] pub sequence: i64,
}

/// What an aggregate keeps of some rows. Each kind of summary uses a few of the fields.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Summary {
    #[prost(tag = 1, uint64)]            pub count: u64,
    /// A sum, an extreme or a mean of floats. It is optional so that a negative zero is kept.
    #[prost(tag = 2, double, optional)]  pub float: Option<f64>,
    /// A sum or an extreme of exact numbers, as a little-endian integer of 256 bits with no redundant sign bytes.
    #[prost(tag = 3, bytes, optional)]   pub exact: Option<Vec<u8>>,
    /// The sum of the squared distances from the mean.
    #[prost(tag = 4, double)]            pub float_squares: f64,
    /// The sum of the squares, with its lowest word first.
    #[prost(tag = 5, uint64, repeated)]  pub exact_squares: Vec<u64>,
    #[prost(tag = 6, bool, optional)]    pub truth: Option<bool>,
}

/// The two stacks of one partition of a sliding aggregate.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Stacks {
    #[prost(tag = 1, message, repeated)] pub summaries: Vec<Summary>,
    #[prost(tag = 2, uint64)]            pub first: u64,
    #[prost(tag = 3, uint64)]            pub split: u64,
    #[prost(tag = 4, message, required)] pub back: Summary,
    #[prost(tag = 5, uint64)]            pub end: u64,
}

/// The last ranks that `dense_rank` has given in one partition.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Rank {
    #[prost(tag = 1, uint64)] pub plain: u64,
    #[prost(tag = 2, uint64)] pub dense: u64,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct WindowPartition {
    #[prost(tag = 1, uint64)]           pub rows: u64,
    #[prost(tag = 2, uint64)]           pub done: u64,
    #[prost(tag = 3, sint64, repeated)] pub positions: Vec<i64>,
    #[prost(tag = 4, sint64)]           pub last_position: i64,
    /// The start and the end of each frame in turn.
    #[prost(tag = 5, uint64, repeated)] pub frame_ends: Vec<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct JoinRow {
    #[prost(tag = 1, bool)] pub is_paired: bool,
}

/// Where the search in one partition stands. Its rows follow, each with its ordinal and its time in front.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Bookmark {
    #[prost(tag = 1, uint64)]            pub first_row: u64,
    #[prost(tag = 2, uint64)]            pub untested: u64,
    #[prost(tag = 3, message, repeated)] pub open: Vec<Attempt>,
    #[prost(tag = 4, uint64)]            pub next: u64,
    #[prost(tag = 5, int64)]             pub matches: i64,
    #[prost(tag = 6, sint64)]            pub floor: i64,
    #[prost(tag = 7, uint64)]            pub covered: u64,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Attempt {
    #[prost(tag = 1, uint64)] pub start: u64,
    #[prost(tag = 2, uint64)] pub reported: u64,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Matcher {
    #[prost(tag = 1, uint64)] pub rows_in: u64,
    #[prost(tag = 2, sint64)] pub latest: i64,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Correlation {
    /// How many left matches have been numbered.
    #[prost(tag = 1, int64)]  pub paired: i64,
    /// As the setting `reprise.correlation` spells it.
    #[prost(tag = 2, string)] pub strategy: String,
    #[prost(tag = 3, string)] pub reason: String,
    #[prost(tag = 4, sint64)] pub floor: i64,
}
