//! The records of the manifest and the log. Each field means what it does in the run-time type of the same name.
//!
//! This file is laid out as a schema, with a line for each field. Rows are Arrow IPC, and times are nanoseconds.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;

/// Declares an enumeration, as a message that has one of some variants. Its `kind` is `None` if the tag is unknown.
macro_rules! oneof {
    ($(#[$doc:meta])* $name:ident, $kind:ident { $($tag:tt => $variant:ident($payload:ty),)* }) => {
        $(#[$doc])*
        #[derive(Clone, PartialEq, prost::Message)]
        pub(crate) struct $name {
            #[prost(oneof($kind), tags($($tag),*))] pub kind: Option<$kind>,
        }

        #[derive(Clone, PartialEq, prost::Oneof)]
        #[allow(clippy::large_enum_variant, reason = "a record lives only while it is converted")]
        pub(crate) enum $kind {
            $(#[prost(message, tag = $tag)] $variant($payload),)*
        }

        impl From<$kind> for $name {
            fn from(kind: $kind) -> Self {
                Self { kind: Some(kind) }
            }
        }
    };
}

// The payloads of frames.

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Manifest {
    #[prost(tag = 1, message, required)] pub catalog: Catalog,
    #[prost(tag = 2, uint64)]            pub first_segment: u64,
    #[prost(tag = 3, uint64)]            pub next_file: u64,
    #[prost(tag = 4, message, required)] pub last_record: LogPosition,
}

/// The changes that one sync of the log has committed.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct LogRecord {
    #[prost(tag = 1, message, required)] pub position: LogPosition,
    #[prost(tag = 2, message, repeated)] pub changes: Vec<Change>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct LogPosition {
    #[prost(tag = 1, uint64)] pub sequence: u64,
    #[prost(tag = 2, uint64)] pub epoch: u64,
}


// The catalog and its relations.

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Catalog {
    #[prost(tag = 1, btree_map = "string, message")] pub relations: BTreeMap<String, Relation>,
    #[prost(tag = 2, uint64)]                        pub last_id: u64,
    #[prost(tag = 3, btree_map = "string, uint64")]  pub producers: BTreeMap<String, u64>,
    #[prost(tag = 4, message, required)]             pub table_log: TableLog,
    #[prost(tag = 5, bool)]                          pub is_backup: bool,
}

oneof!(Relation, RelationKind {
    1 => Stream(Stream),
    2 => Table(Table),
    3 => View(View),
});

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Columns {
    /// A batch of no rows.
    #[prost(tag = 1, bytes = "bytes")]              pub schema: Bytes,
    #[prost(tag = 2, btree_map = "string, string")] pub defaults: BTreeMap<String, String>,
    #[prost(tag = 3, bytes = "bytes", optional)]    pub older_values: Option<Bytes>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct View {
    #[prost(tag = 1, uint64)]                       pub id: u64,
    #[prost(tag = 2, string)]                       pub sql: String,
    #[prost(tag = 3, bool)]                         pub is_external_table: bool,
    #[prost(tag = 4, string, repeated)]             pub column_names: Vec<String>,
    #[prost(tag = 5, string, repeated)]             pub reads: Vec<String>,
    #[prost(tag = 6, btree_map = "string, uint64")] pub widths: BTreeMap<String, u64>,
    #[prost(tag = 7, string)]                       pub zone: String,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Table {
    #[prost(tag = 1, uint64)]                    pub id: u64,
    #[prost(tag = 2, message, required)]         pub columns: Columns,
    #[prost(tag = 3, bytes = "bytes", repeated)] pub rows: Vec<Bytes>,
    #[prost(tag = 4, uint64)]                    pub version: u64,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct TableLog {
    #[prost(tag = 1, uint64)]                        pub last_number: u64,
    #[prost(tag = 2, btree_map = "uint64, message")] pub histories: BTreeMap<u64, TableHistory>,
    #[prost(tag = 3, btree_map = "uint64, message")] pub places: BTreeMap<u64, Place>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct TableHistory {
    #[prost(tag = 1, message, required)]             pub base: Table,
    #[prost(tag = 2, btree_map = "uint64, message")] pub edits: BTreeMap<u64, LoggedEdit>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct LoggedEdit {
    #[prost(tag = 1, uint64)]            pub version: u64,
    #[prost(tag = 2, message, required)] pub edit: Edit,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Place {
    #[prost(tag = 1, uint64)]                        pub table: u64,
    #[prost(tag = 2, btree_map = "uint64, message")] pub released: BTreeMap<u64, Progress>,
    #[prost(tag = 3, uint64, repeated)]              pub awaited: Vec<u64>,
}

// Streams and their files.

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Stream {
    #[prost(tag = 1, uint64)]             pub id: u64,
    #[prost(tag = 2, message, required)]  pub columns: Columns,
    #[prost(tag = 3, uint64)]             pub time_column: u64,
    #[prost(tag = 4, message, required)]  pub options: StreamOptions,
    #[prost(tag = 5, sint64)]             pub watermark: i64,
    #[prost(tag = 6, sint64)]             pub latest: i64,
    #[prost(tag = 7, sint64)]             pub last_position: i64,
    #[prost(tag = 8, uint64)]             pub late_count: u64,
    #[prost(tag = 9, bool)]               pub closed: bool,
    #[prost(tag = 10, message, optional)] pub query: Option<ContinuousQuery>,
    #[prost(tag = 11, message, optional)] pub topic: Option<Topic>,
    #[prost(tag = 12, message, required)] pub archive: Archive,
    #[prost(tag = 13, bool)]              pub was_stamped: bool,
    #[prost(tag = 14, message, repeated)] pub lost_positions: Vec<Range>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct StreamOptions {
    #[prost(tag = 1, sint64)]            pub delay: i64,
    #[prost(tag = 2, message, required)] pub on_late: OnLate,
    #[prost(tag = 3, sint64, optional)]  pub max_future: Option<i64>,
    #[prost(tag = 4, bool)]              pub stamps_rows: bool,
    #[prost(tag = 5, uint64, optional)]  pub cluster_by: Option<u64>,
    #[prost(tag = 6, sint64, optional)]  pub retention: Option<i64>,
    #[prost(tag = 7, message, required)] pub idle_timeout: IdleTimeout,
    #[prost(tag = 8, bool)]              pub skips_errors: bool,
    #[prost(tag = 9, string, optional)]  pub error_stream: Option<String>,
}

oneof!(OnLate, OnLateKind {
    1 => Auto(()),
    2 => Warn(()),
    3 => Error(()),
});

oneof!(IdleTimeout, IdleTimeoutKind {
    1 => Auto(()),
    2 => Off(()),
    3 => After(i64),
});

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Key {
    #[prost(tag = 1, sint64)] pub time: i64,
    #[prost(tag = 2, sint64)] pub position: i64,
}

/// From `start` up to, but not including, `end`.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Range {
    #[prost(tag = 1, sint64)] pub start: i64,
    #[prost(tag = 2, sint64)] pub end: i64,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Archive {
    #[prost(tag = 1, message, repeated)]         pub released: Vec<ArchiveFile>,
    #[prost(tag = 2, message, required)]         pub released_through: Key,
    #[prost(tag = 3, message, repeated)]         pub unordered: Vec<ArchiveFile>,
    #[prost(tag = 4, message, optional)]         pub live: Option<ArchiveFile>,
    #[prost(tag = 5, uint64)]                    pub expired_rows: u64,
    #[prost(tag = 6, sint64)]                    pub expired_position: i64,
    #[prost(tag = 7, bytes = "bytes", optional)] pub inline: Option<Bytes>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct ArchiveFile {
    #[prost(tag = 1, message, required)] pub stored: StoredFile,
    #[prost(tag = 2, bool)]              pub is_late: bool,
    #[prost(tag = 3, message, repeated)] pub blocks: Vec<Block>,
    #[prost(tag = 4, fixed32, repeated)] pub checksums: Vec<u32>,
    #[prost(tag = 5, uint64)]            pub tail: u64,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Block {
    #[prost(tag = 1, message, required)] pub first: Key,
    #[prost(tag = 2, message, required)] pub last: Key,
    #[prost(tag = 3, message, required)] pub positions: Range,
    #[prost(tag = 4, uint64)]            pub rows: u64,
    #[prost(tag = 5, message, required)] pub groups: Range,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct StoredFile {
    #[prost(tag = 1, uint64)] pub number: u64,
    #[prost(tag = 2, string)] pub path: String,
    #[prost(tag = 3, uint64)] pub size: u64,
}

// Kafka topics.

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Topic {
    #[prost(tag = 1, string, repeated)]             pub brokers: Vec<String>,
    #[prost(tag = 2, string)]                       pub name: String,
    #[prost(tag = 3, string)]                       pub rejects: String,
    #[prost(tag = 4, btree_map = "int32, message")] pub cursors: BTreeMap<i32, Cursor>,
    #[prost(tag = 5, message, required)]            pub epoch_units: EpochUnits,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct EpochUnits {
    #[prost(tag = 1, sint64, optional)]             pub given: Option<i64>,
    #[prost(tag = 2, btree_map = "string, sint64")] pub by_column: BTreeMap<String, i64>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Cursor {
    #[prost(tag = 1, sint64)]            pub next: i64,
    #[prost(tag = 2, sint64)]            pub latest: i64,
    #[prost(tag = 3, message, optional)] pub last: Option<Mark>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Mark {
    #[prost(tag = 1, sint64)]  pub offset: i64,
    #[prost(tag = 2, fixed32)] pub checksum: u32,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Consumed {
    #[prost(tag = 1, message, required)]            pub stream: Target,
    #[prost(tag = 2, btree_map = "int32, message")] pub from: BTreeMap<i32, Cursor>,
    #[prost(tag = 3, btree_map = "int32, message")] pub to: BTreeMap<i32, Cursor>,
    #[prost(tag = 4, bytes = "bytes", repeated)]    pub rows: Vec<Bytes>,
    #[prost(tag = 5, message, repeated)]            pub rejects: Vec<Reject>,
    #[prost(tag = 6, sint64)]                       pub watermark: i64,
    #[prost(tag = 7, sint64)]                       pub time: i64,
    #[prost(tag = 8, btree_map = "string, sint64")] pub epoch_units: BTreeMap<String, i64>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Reject {
    #[prost(tag = 1, int32)]                   pub partition: i32,
    #[prost(tag = 2, sint64)]                  pub offset: i64,
    #[prost(tag = 3, string)]                  pub reason: String,
    #[prost(tag = 4, bytes = "vec", optional)] pub payload: Option<Vec<u8>>,
}

// Continuous queries.

#[derive(Clone, PartialEq, Message)]
pub(crate) struct ContinuousQuery {
    #[prost(tag = 1, message, required)] pub definition: QueryDefinition,
    #[prost(tag = 2, message, required)] pub status: Status,
    #[prost(tag = 3, message, repeated)] pub progress: Vec<Progress>,
    #[prost(tag = 4, message, optional)] pub snapshot: Option<Snapshot>,
    #[prost(tag = 5, message, repeated)] pub lookups: Vec<Lookups>,
    #[prost(tag = 6, sint64)]            pub skipped_offset: i64,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct QueryDefinition {
    #[prost(tag = 1, string)]                    pub sql: String,
    #[prost(tag = 2, string, repeated)]          pub reads: Vec<String>,
    #[prost(tag = 3, message, required)]         pub engine: Engine,
    #[prost(tag = 4, message, repeated)]         pub inputs: Vec<Input>,
    #[prost(tag = 5, bytes = "bytes", repeated)] pub constants: Vec<Bytes>,
    #[prost(tag = 6, message, repeated)]         pub time_columns: Vec<TimeColumn>,
    #[prost(tag = 7, uint64)]                    pub revision: u64,
    #[prost(tag = 8, sint64, optional)]          pub replaced_at: Option<i64>,
    #[prost(tag = 9, message, required)]         pub correlation: CorrelationSettings,
    #[prost(tag = 10, string)]                   pub zone: String,
    #[prost(tag = 11, message, required)]        pub start: Start,
    #[prost(tag = 12, uint64)]                   pub tables_as_of: u64,
    #[prost(tag = 13, bool)]                     pub looks_ahead: bool,
    #[prost(tag = 14, message, optional)]        pub handover: Option<Handover>,
}

oneof!(Engine, EngineKind {
    1 => General(()),
    2 => Backtrack(()),
    3 => Table(()),
});

#[derive(Clone, PartialEq, Message)]
pub(crate) struct CorrelationSettings {
    #[prost(tag = 1, message, optional)] pub strategy: Option<Strategy>,
    #[prost(tag = 2, bool)]              pub uses_cache: bool,
}

oneof!(Strategy, StrategyKind {
    1 => Eager(()),
    2 => LiveFirst(()),
    3 => ArchiveFirst(()),
});

oneof!(Start, StartKind {
    1 => Settled(()),
    2 => Beginning(()),
    3 => Now(()),
    4 => NowWithoutHistory(()),
});

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Handover {
    #[prost(tag = 1, sint64)] pub watermark: i64,
    #[prost(tag = 2, sint64)] pub last_position: i64,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct TimeColumn {
    #[prost(tag = 1, uint64)] pub column: u64,
    #[prost(tag = 2, bool)]   pub is_loose: bool,
    #[prost(tag = 3, sint64)] pub offset: i64,
    #[prost(tag = 4, sint64)] pub lag: i64,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Input {
    #[prost(tag = 1, string)]            pub stream: String,
    #[prost(tag = 2, uint64)]            pub width: u64,
    #[prost(tag = 3, sint64)]            pub known_through: i64,
    #[prost(tag = 4, sint64)]            pub first_position: i64,
    #[prost(tag = 5, sint64)]            pub first_time: i64,
    #[prost(tag = 6, message, required)] pub reach: Reach,
    #[prost(tag = 7, bool)]              pub is_history: bool,
    #[prost(tag = 8, message, required)] pub skipped_through: Key,
    #[prost(tag = 9, message, required)] pub warm_up: Progress,
}

oneof!(Reach, ReachKind {
    1 => All(()),
    2 => Within(i64),
    3 => None(()),
});

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Progress {
    #[prost(tag = 1, message, required)] pub through: Key,
    #[prost(tag = 2, bool)]              pub finished: bool,
}

oneof!(Status, StatusKind {
    1 => Active(()),
    2 => Paused(()),
    3 => Failed(Failure),
});

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Failure {
    #[prost(tag = 1, string)]           pub message: String,
    /// A SQLSTATE.
    #[prost(tag = 2, string, optional)] pub code: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Snapshot {
    #[prost(tag = 1, message, required)] pub state: State,
    #[prost(tag = 2, uint64)]            pub revision: u64,
    #[prost(tag = 3, message, repeated)] pub progress: Vec<Progress>,
    #[prost(tag = 4, sint64)]            pub watermark: i64,
    #[prost(tag = 5, uint64)]            pub rows_in: u64,
    #[prost(tag = 6, message, repeated)] pub probed: Vec<ProbedInput>,
    #[prost(tag = 7, uint32)]            pub format: u32,
}

oneof!(State, StateKind {
    1 => File(StoredFile),
    2 => Inline(Bytes),
});

#[derive(Clone, PartialEq, Message)]
pub(crate) struct ProbedInput {
    #[prost(tag = 1, uint64)] pub input: u64,
    #[prost(tag = 2, sint64)] pub from: i64,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Lookups {
    #[prost(tag = 1, message, repeated)]         pub from: Vec<Progress>,
    #[prost(tag = 2, bytes = "bytes", repeated)] pub tables: Vec<Bytes>,
}

// Changes.

oneof!(Change, ChangeKind {
    1 => Writes(Writes),
    2 => Results(Results),
    3 => Consumed(Consumed),
    4 => Transaction(Transaction),
    5 => Create(Create),
    6 => Drop(Drop),
    7 => AddColumns(AddColumns),
    8 => SetOptions(SetOptions),
    9 => Advance(Advance),
    10 => AdvanceIdle(AdvanceIdle),
    11 => Close(Target),
    12 => Pause(Target),
    13 => Resume(Target),
    14 => Fail(Fail),
    15 => Restore(i64),
    16 => AddLookups(AddLookups),
    17 => EndLookups(()),
});

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Target {
    #[prost(tag = 1, string)] pub name: String,
    #[prost(tag = 2, uint64)] pub id: u64,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Writes {
    #[prost(tag = 1, message, repeated)] pub writes: Vec<Write>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Write {
    #[prost(tag = 1, message, repeated)] pub edits: Vec<Edit>,
    #[prost(tag = 2, sint64)]            pub time: i64,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Edit {
    #[prost(tag = 1, message, required)] pub target: Target,
    #[prost(tag = 2, message, required)] pub rows: NewRows,
    #[prost(tag = 3, uint64, optional)]  pub replaces: Option<u64>,
    #[prost(tag = 4, uint64, repeated)]  pub changed_rows: Vec<u64>,
    #[prost(tag = 5, bool)]              pub truncates: bool,
    #[prost(tag = 6, message, optional)] pub on_late: Option<OnLate>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct NewRows {
    #[prost(tag = 1, bytes = "bytes", repeated)] pub batches: Vec<Bytes>,
    #[prost(tag = 2, message, repeated)]         pub files: Vec<ArchiveFile>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Results {
    #[prost(tag = 1, message, required)] pub query: Target,
    #[prost(tag = 2, uint64)]            pub revision: u64,
    #[prost(tag = 3, message, required)] pub rows: NewRows,
    #[prost(tag = 4, message, repeated)] pub progress: Vec<Progress>,
    #[prost(tag = 5, sint64)]            pub watermark: i64,
    #[prost(tag = 6, message, optional)] pub errors: Option<Write>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Transaction {
    #[prost(tag = 1, message, optional)] pub id: Option<WriteId>,
    #[prost(tag = 2, message, repeated)] pub changes: Vec<Change>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct WriteId {
    #[prost(tag = 1, string)] pub producer: String,
    #[prost(tag = 2, uint64)] pub number: u64,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Create {
    #[prost(tag = 1, string)]            pub name: String,
    #[prost(tag = 2, message, required)] pub relation: Relation,
    #[prost(tag = 3, bool)]              pub replaces: bool,
    #[prost(tag = 4, message, repeated)] pub reads: Vec<Target>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Drop {
    #[prost(tag = 1, message, repeated)] pub targets: Vec<Target>,
    #[prost(tag = 2, bool)]              pub cascade: bool,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct AddColumns {
    #[prost(tag = 1, message, required)] pub target: Target,
    #[prost(tag = 2, message, required)] pub columns: Columns,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct SetOptions {
    #[prost(tag = 1, message, required)] pub target: Target,
    #[prost(tag = 2, message, required)] pub old: StreamOptions,
    #[prost(tag = 3, message, required)] pub new: StreamOptions,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Advance {
    #[prost(tag = 1, message, required)] pub target: Target,
    #[prost(tag = 2, sint64)]            pub to: i64,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct AdvanceIdle {
    #[prost(tag = 1, message, required)] pub target: Target,
    #[prost(tag = 2, sint64)]            pub last_position: i64,
    #[prost(tag = 3, sint64)]            pub by: i64,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Fail {
    #[prost(tag = 1, message, required)] pub query: Target,
    #[prost(tag = 2, uint64)]            pub revision: u64,
    #[prost(tag = 3, message, required)] pub error: Failure,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct AddLookups {
    #[prost(tag = 1, message, required)] pub query: Target,
    #[prost(tag = 2, message, required)] pub lookups: Lookups,
}
