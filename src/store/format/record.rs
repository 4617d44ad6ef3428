//! The records of the manifest and the log. Each field means what it does in the run-time type of the same name.
//!
//! This file is laid out as a schema, with a line for each field. Rows are Arrow IPC, and times are nanoseconds.

use std::collections::BTreeMap;

use bytes::Bytes;

/// Declares messages. As in a `.proto` file, a field is followed by its tag. The brackets have its encoding for `prost`.
macro_rules! messages {
    ($($(#[$doc:meta])* $name:ident {
        $($(#[$field_doc:meta])* $field:ident: $type:ty = $tag:tt [$($encoding:tt)*],)*
    })*) => {$(
        $(#[$doc])*
        #[derive(Clone, PartialEq, prost::Message)]
        pub(crate) struct $name {
            $($(#[$field_doc])* #[prost(tag = $tag, $($encoding)*)] pub $field: $type,)*
        }
    )*};
}
pub(super) use messages;

/// Declares an enumeration, as a message that has one of some variants. Its `kind` is `None` if the tag is unknown.
macro_rules! oneof {
    ($name:ident, $kind:ident { $($tag:tt => $variant:ident($payload:ty),)* }) => {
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

messages! {
    Manifest {
        catalog: Catalog = 1 [message, required],
        first_segment: u64 = 2 [uint64],
        next_file: u64 = 3 [uint64],
        last_record: LogPosition = 4 [message, required],
    }

    /// The changes that one sync of the log has committed.
    LogRecord {
        position: LogPosition = 1 [message, required],
        changes: Vec<Change> = 2 [message, repeated],
    }

    LogPosition {
        sequence: u64 = 1 [uint64],
        epoch: u64 = 2 [uint64],
    }
}

// The catalog and its relations.

messages! {
    Catalog {
        relations: BTreeMap<String, Relation> = 1 [btree_map = "string, message"],
        last_id: u64 = 2 [uint64],
        producers: BTreeMap<String, u64> = 3 [btree_map = "string, uint64"],
        table_log: TableLog = 4 [message, required],
        is_backup: bool = 5 [bool],
    }

    Columns {
        /// A batch of no rows.
        schema: Bytes = 1 [bytes = "bytes"],
        defaults: BTreeMap<String, String> = 2 [btree_map = "string, string"],
        older_values: Option<Bytes> = 3 [bytes = "bytes", optional],
    }

    View {
        id: u64 = 1 [uint64],
        sql: String = 2 [string],
        is_external_table: bool = 3 [bool],
        column_names: Vec<String> = 4 [string, repeated],
        reads: Vec<String> = 5 [string, repeated],
        widths: BTreeMap<String, u64> = 6 [btree_map = "string, uint64"],
        zone: String = 7 [string],
    }

    Table {
        id: u64 = 1 [uint64],
        columns: Columns = 2 [message, required],
        rows: Vec<Bytes> = 3 [bytes = "bytes", repeated],
        version: u64 = 4 [uint64],
    }

    TableLog {
        last_number: u64 = 1 [uint64],
        histories: BTreeMap<u64, TableHistory> = 2 [btree_map = "uint64, message"],
        places: BTreeMap<u64, Place> = 3 [btree_map = "uint64, message"],
    }

    TableHistory {
        base: Table = 1 [message, required],
        edits: BTreeMap<u64, LoggedEdit> = 2 [btree_map = "uint64, message"],
    }

    LoggedEdit {
        version: u64 = 1 [uint64],
        edit: Edit = 2 [message, required],
    }

    Place {
        table: u64 = 1 [uint64],
        released: BTreeMap<u64, Progress> = 2 [btree_map = "uint64, message"],
        awaited: Vec<u64> = 3 [uint64, repeated],
    }
}

oneof!(Relation, RelationKind {
    1 => Stream(Stream),
    2 => Table(Table),
    3 => View(View),
});

// Streams and their files.

messages! {
    Stream {
        id: u64 = 1 [uint64],
        columns: Columns = 2 [message, required],
        time_column: u64 = 3 [uint64],
        options: StreamOptions = 4 [message, required],
        watermark: i64 = 5 [sint64],
        latest: i64 = 6 [sint64],
        last_position: i64 = 7 [sint64],
        late_count: u64 = 8 [uint64],
        closed: bool = 9 [bool],
        query: Option<ContinuousQuery> = 10 [message, optional],
        topic: Option<Topic> = 11 [message, optional],
        archive: Archive = 12 [message, required],
        was_stamped: bool = 13 [bool],
        lost_positions: Vec<Range> = 14 [message, repeated],
    }

    StreamOptions {
        delay: i64 = 1 [sint64],
        on_late: OnLate = 2 [message, required],
        max_future: Option<i64> = 3 [sint64, optional],
        stamps_rows: bool = 4 [bool],
        cluster_by: Option<u64> = 5 [uint64, optional],
        retention: Option<i64> = 6 [sint64, optional],
        idle_timeout: IdleTimeout = 7 [message, required],
        skips_errors: bool = 8 [bool],
        error_stream: Option<String> = 9 [string, optional],
    }

    Key {
        time: i64 = 1 [sint64],
        position: i64 = 2 [sint64],
    }

    /// From `start` up to, but not including, `end`.
    Range {
        start: i64 = 1 [sint64],
        end: i64 = 2 [sint64],
    }

    Archive {
        released: Vec<ArchiveFile> = 1 [message, repeated],
        released_through: Key = 2 [message, required],
        unordered: Vec<ArchiveFile> = 3 [message, repeated],
        live: Option<ArchiveFile> = 4 [message, optional],
        expired_rows: u64 = 5 [uint64],
        expired_position: i64 = 6 [sint64],
        inline: Option<Bytes> = 7 [bytes = "bytes", optional],
    }

    ArchiveFile {
        stored: StoredFile = 1 [message, required],
        is_late: bool = 2 [bool],
        blocks: Vec<Block> = 3 [message, repeated],
        checksums: Vec<u32> = 4 [fixed32, repeated],
        tail: u64 = 5 [uint64],
    }

    Block {
        first: Key = 1 [message, required],
        last: Key = 2 [message, required],
        positions: Range = 3 [message, required],
        rows: u64 = 4 [uint64],
        groups: Range = 5 [message, required],
    }

    StoredFile {
        number: u64 = 1 [uint64],
        path: String = 2 [string],
        size: u64 = 3 [uint64],
    }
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

// Kafka topics.

messages! {
    Topic {
        brokers: Vec<String> = 1 [string, repeated],
        name: String = 2 [string],
        rejects: String = 3 [string],
        cursors: BTreeMap<i32, Cursor> = 4 [btree_map = "int32, message"],
        epoch_units: EpochUnits = 5 [message, required],
    }

    EpochUnits {
        given: Option<i64> = 1 [sint64, optional],
        by_column: BTreeMap<String, i64> = 2 [btree_map = "string, sint64"],
    }

    Cursor {
        next: i64 = 1 [sint64],
        latest: i64 = 2 [sint64],
        last: Option<Mark> = 3 [message, optional],
    }

    Mark {
        offset: i64 = 1 [sint64],
        checksum: u32 = 2 [fixed32],
    }

    Consumed {
        stream: Target = 1 [message, required],
        from: BTreeMap<i32, Cursor> = 2 [btree_map = "int32, message"],
        to: BTreeMap<i32, Cursor> = 3 [btree_map = "int32, message"],
        rows: Vec<Bytes> = 4 [bytes = "bytes", repeated],
        rejects: Vec<Reject> = 5 [message, repeated],
        watermark: i64 = 6 [sint64],
        time: i64 = 7 [sint64],
        epoch_units: BTreeMap<String, i64> = 8 [btree_map = "string, sint64"],
    }

    Reject {
        partition: i32 = 1 [int32],
        offset: i64 = 2 [sint64],
        reason: String = 3 [string],
        payload: Option<Vec<u8>> = 4 [bytes = "vec", optional],
    }
}

// Continuous queries.

messages! {
    ContinuousQuery {
        definition: QueryDefinition = 1 [message, required],
        status: Status = 2 [message, required],
        progress: Vec<Progress> = 3 [message, repeated],
        snapshot: Option<Snapshot> = 4 [message, optional],
        lookups: Vec<Lookups> = 5 [message, repeated],
        skipped_offset: i64 = 6 [sint64],
    }

    QueryDefinition {
        sql: String = 1 [string],
        reads: Vec<String> = 2 [string, repeated],
        engine: Engine = 3 [message, required],
        inputs: Vec<Input> = 4 [message, repeated],
        constants: Vec<Bytes> = 5 [bytes = "bytes", repeated],
        time_columns: Vec<TimeColumn> = 6 [message, repeated],
        revision: u64 = 7 [uint64],
        replaced_at: Option<i64> = 8 [sint64, optional],
        correlation: CorrelationSettings = 9 [message, required],
        zone: String = 10 [string],
        start: Start = 11 [message, required],
        tables_as_of: u64 = 12 [uint64],
        looks_ahead: bool = 13 [bool],
        handover: Option<Handover> = 14 [message, optional],
    }

    CorrelationSettings {
        strategy: Option<Strategy> = 1 [message, optional],
        uses_cache: bool = 2 [bool],
    }

    Handover {
        watermark: i64 = 1 [sint64],
        last_position: i64 = 2 [sint64],
    }

    TimeColumn {
        column: u64 = 1 [uint64],
        is_loose: bool = 2 [bool],
        offset: i64 = 3 [sint64],
        lag: i64 = 4 [sint64],
    }

    Input {
        stream: String = 1 [string],
        width: u64 = 2 [uint64],
        known_through: i64 = 3 [sint64],
        first_position: i64 = 4 [sint64],
        first_time: i64 = 5 [sint64],
        reach: Reach = 6 [message, required],
        is_history: bool = 7 [bool],
        skipped_through: Key = 8 [message, required],
        warm_up: Progress = 9 [message, required],
    }

    Progress {
        through: Key = 1 [message, required],
        finished: bool = 2 [bool],
    }

    Failure {
        message: String = 1 [string],
        /// A SQLSTATE.
        code: Option<String> = 2 [string, optional],
    }

    Snapshot {
        state: State = 1 [message, required],
        revision: u64 = 2 [uint64],
        progress: Vec<Progress> = 3 [message, repeated],
        watermark: i64 = 4 [sint64],
        rows_in: u64 = 5 [uint64],
        probed: Vec<ProbedInput> = 6 [message, repeated],
        format: u32 = 7 [uint32],
    }

    ProbedInput {
        input: u64 = 1 [uint64],
        from: i64 = 2 [sint64],
    }

    Lookups {
        from: Vec<Progress> = 1 [message, repeated],
        tables: Vec<Bytes> = 2 [bytes = "bytes", repeated],
    }
}

oneof!(Engine, EngineKind {
    1 => General(()),
    2 => Backtrack(()),
    3 => Table(()),
});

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

oneof!(Reach, ReachKind {
    1 => All(()),
    2 => Within(i64),
    3 => None(()),
});

oneof!(Status, StatusKind {
    1 => Active(()),
    2 => Paused(()),
    3 => Failed(Failure),
});

oneof!(State, StateKind {
    1 => File(StoredFile),
    2 => Inline(Bytes),
});

// Changes.

messages! {
    Target {
        name: String = 1 [string],
        id: u64 = 2 [uint64],
    }

    Writes {
        writes: Vec<Write> = 1 [message, repeated],
    }

    Write {
        edits: Vec<Edit> = 1 [message, repeated],
        time: i64 = 2 [sint64],
    }

    Edit {
        target: Target = 1 [message, required],
        rows: NewRows = 2 [message, required],
        replaces: Option<u64> = 3 [uint64, optional],
        changed_rows: Vec<u64> = 4 [uint64, repeated],
        truncates: bool = 5 [bool],
        on_late: Option<OnLate> = 6 [message, optional],
    }

    NewRows {
        batches: Vec<Bytes> = 1 [bytes = "bytes", repeated],
        files: Vec<ArchiveFile> = 2 [message, repeated],
    }

    Results {
        query: Target = 1 [message, required],
        revision: u64 = 2 [uint64],
        rows: NewRows = 3 [message, required],
        progress: Vec<Progress> = 4 [message, repeated],
        watermark: i64 = 5 [sint64],
        errors: Option<Write> = 6 [message, optional],
    }

    Transaction {
        id: Option<WriteId> = 1 [message, optional],
        changes: Vec<Change> = 2 [message, repeated],
    }

    WriteId {
        producer: String = 1 [string],
        number: u64 = 2 [uint64],
    }

    Create {
        name: String = 1 [string],
        relation: Relation = 2 [message, required],
        replaces: bool = 3 [bool],
        reads: Vec<Target> = 4 [message, repeated],
    }

    Drop {
        targets: Vec<Target> = 1 [message, repeated],
        cascade: bool = 2 [bool],
    }

    AddColumns {
        target: Target = 1 [message, required],
        columns: Columns = 2 [message, required],
    }

    SetOptions {
        target: Target = 1 [message, required],
        old: StreamOptions = 2 [message, required],
        new: StreamOptions = 3 [message, required],
    }

    Advance {
        target: Target = 1 [message, required],
        to: i64 = 2 [sint64],
    }

    AdvanceIdle {
        target: Target = 1 [message, required],
        last_position: i64 = 2 [sint64],
        by: i64 = 3 [sint64],
    }

    Fail {
        query: Target = 1 [message, required],
        revision: u64 = 2 [uint64],
        error: Failure = 3 [message, required],
    }

    AddLookups {
        query: Target = 1 [message, required],
        lookups: Lookups = 2 [message, required],
    }
}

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
});
