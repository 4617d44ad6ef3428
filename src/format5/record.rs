//! The records of format 5. They are in postcard, which stores fields and variants by position, so this file is frozen.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Deserializer};

/// Arrow IPC, or the frames of a snapshot. Neither has changed, so neither is decoded here.
pub struct Blob(pub Bytes);

impl<'de> Deserialize<'de> for Blob {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&[u8]>::deserialize(deserializer).map(|bytes| Self(Bytes::copy_from_slice(bytes)))
    }
}

#[derive(Deserialize)]
pub struct Manifest {
    pub catalog: Catalog,
    pub first_segment: u64,
    pub next_file: u64,
}

#[derive(Deserialize)]
pub struct Catalog {
    pub relations: BTreeMap<String, Relation>,
    pub last_id: u64,
    pub producers: BTreeMap<String, u64>,
}

#[derive(Deserialize)]
pub enum Relation {
    Stream(Box<Stream>),
    Table(Table),
    View(View),
}

#[derive(Deserialize)]
pub struct Columns {
    pub shape: Blob,
    pub defaults: BTreeMap<String, String>,
}

#[derive(Deserialize)]
pub struct Table {
    pub id: u64,
    pub columns: Columns,
    pub rows: Vec<Blob>,
    pub version: u64,
}

#[derive(Deserialize)]
pub struct View {
    pub id: u64,
    pub sql: String,
    pub is_external_table: bool,
    pub column_names: Vec<String>,
    pub reads: Vec<String>,
    pub widths: BTreeMap<String, u64>,
}

#[derive(Deserialize)]
pub struct Stream {
    pub id: u64,
    pub columns: Columns,
    pub time_column: u64,
    pub options: StreamOptions,
    pub watermark: i64,
    pub latest: i64,
    pub last_position: i64,
    pub late_count: u64,
    pub closed: bool,
    pub query: Option<Continuous>,
    pub status: Status,
    pub progress: Vec<Progress>,
    pub snapshot: Option<Snapshot>,
    pub lookups: Vec<Lookups>,
    pub topic: Option<Topic>,
    pub archive: Archive,
}

#[derive(Deserialize)]
pub struct StreamOptions {
    pub delay: i64,
    pub refuses_late_rows: bool,
    pub max_future: i64,
    pub stamps_rows: bool,
    pub cluster_by: Option<u64>,
    pub retention: Option<i64>,
    pub idle_timeout: Option<i64>,
}

#[derive(Clone, Deserialize)]
pub struct Key {
    pub time: i64,
    pub position: i64,
}

#[derive(Deserialize)]
pub struct Archive {
    pub released: Vec<ArchiveFile>,
    pub released_through: Key,
    pub strays: Vec<ArchiveFile>,
    pub live: Option<ArchiveFile>,
    pub expired_rows: u64,
    pub expired_position: i64,
    pub inline: Option<Blob>,
}

#[derive(Deserialize)]
pub struct ArchiveFile {
    pub stored: StoredFile,
    pub is_late: bool,
    pub blocks: Vec<Block>,
    pub checksums: Vec<u32>,
    pub tail: u64,
}

#[derive(Deserialize)]
pub struct Block {
    pub first: Key,
    pub last: Key,
    pub positions: Range<i64>,
    pub rows: u64,
    pub groups: Range<u64>,
}

#[derive(Deserialize)]
pub struct StoredFile {
    pub number: u64,
    pub path: String,
    pub size: u64,
}

#[derive(Deserialize)]
pub struct Continuous {
    pub sql: String,
    pub reads: Vec<String>,
    pub engine: Engine,
    pub inputs: Vec<Input>,
    pub constants: Vec<Blob>,
    pub time_columns: Vec<TimeColumn>,
    pub revision: u64,
    pub replaced_at: Option<i64>,
    pub correlation: CorrelationSettings,
}

#[derive(Deserialize)]
pub enum Engine {
    General,
    Backtrack,
    Table,
}

#[derive(Deserialize)]
pub struct CorrelationSettings {
    pub strategy: Option<Strategy>,
    pub uses_cache: bool,
}

#[derive(Deserialize)]
pub enum Strategy {
    Eager,
    LiveFirst,
    ArchiveFirst,
}

#[derive(Deserialize)]
pub struct Input {
    pub stream: String,
    pub width: u64,
    pub known_through: i64,
    pub first_position: i64,
    pub first_time: i64,
}

#[derive(Deserialize)]
pub struct TimeColumn {
    pub column: u64,
    pub is_loose: bool,
    pub offset: i64,
    pub lag: i64,
}

#[derive(Deserialize)]
pub enum Status {
    Active,
    Paused,
    Failed(String),
}

#[derive(Clone, Deserialize)]
pub struct Progress {
    pub through: Key,
    pub finished: bool,
}

#[derive(Deserialize)]
pub struct Snapshot {
    pub state: State,
    pub revision: u64,
    pub progress: Vec<Progress>,
    pub watermark: i64,
    pub rows_in: u64,
    pub probed: Vec<(u64, i64)>,
}

#[derive(Deserialize)]
pub enum State {
    File(StoredFile),
    Inline(Blob),
}

#[derive(Deserialize)]
pub struct Lookups {
    pub from: Vec<Progress>,
    pub tables: Vec<(Vec<u64>, Blob)>,
}

#[derive(Deserialize)]
pub struct Topic {
    pub brokers: Vec<String>,
    pub name: String,
    pub rejects: String,
    pub cursors: BTreeMap<i32, Cursor>,
}

#[derive(Deserialize)]
pub struct Cursor {
    pub next: i64,
    pub latest: i64,
}

#[derive(Deserialize)]
pub enum Change {
    Writes(Vec<Write>),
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
    Advance(Target, i64),
    Drift {
        target: Target,
        last_position: i64,
        by: i64,
    },
    Close(Target),
    AddColumns(Target, Columns),
    Results {
        query: Target,
        revision: u64,
        rows: Vec<Blob>,
        progress: Vec<Progress>,
        watermark: i64,
        lookups: Option<Lookups>,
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

#[derive(Deserialize)]
pub struct Target {
    pub name: String,
    pub id: u64,
}

#[derive(Deserialize)]
pub struct Write {
    pub edits: Vec<Edit>,
    pub id: Option<(String, u64)>,
    pub time: i64,
}

#[derive(Deserialize)]
pub struct Edit {
    pub target: Target,
    pub rows: Vec<Blob>,
    pub replaces: Option<u64>,
    pub files: Vec<ArchiveFile>,
}

#[derive(Deserialize)]
pub struct Consumed {
    pub stream: Target,
    pub from: BTreeMap<i32, Cursor>,
    pub to: BTreeMap<i32, Cursor>,
    pub rows: Vec<Blob>,
    pub rejects: Vec<Reject>,
    pub watermark: i64,
    pub time: i64,
}

#[derive(Deserialize)]
pub struct Reject {
    pub partition: i32,
    pub offset: i64,
    pub reason: String,
    pub payload: Option<Vec<u8>>,
}
