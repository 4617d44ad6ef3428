//! What a name in the catalog can stand for.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema, SchemaRef};
use serde::{Deserialize, Deserializer, Serialize};

use super::chunk::Key;
use super::encoding::{Batch, since, since_4};
use super::scan::Selection;
use super::state::State;
use super::stream::Stream;
use crate::pattern::Engine;
use crate::strategy::{CorrelationSettings, Strategy};
use crate::time::Time;
use crate::types::Zone;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Relation {
    /// Also the results of a continuous query.
    Stream(Arc<Stream>),
    Table(Arc<Table>),
    View(Arc<View>),
}

impl Relation {
    pub fn id(&self) -> u64 {
        match self {
            Self::Stream(stream) => stream.id,
            Self::Table(table) => table.id,
            Self::View(view) => view.id,
        }
    }

    /// What a user calls it.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Stream(stream) if stream.query.is_some() => "continuous query",
            Self::Stream(_) => "stream",
            Self::View(view) if !view.is_external_table => "view",
            Self::Table(_) | Self::View(_) => "table",
        }
    }

    /// The relations that its definition names.
    pub fn reads(&self) -> &[String] {
        match self {
            Self::Stream(stream) => stream.query.as_ref().map_or(&[], |query| &query.reads),
            Self::View(view) => &view.reads,
            Self::Table(_) => &[],
        }
    }
}

/// The columns that a user declared.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Columns {
    /// No rows, for the sake of its schema.
    shape: Batch,
    /// The SQL of each default, by column name.
    pub defaults: BTreeMap<String, String>,
}

impl Columns {
    pub fn new(fields: Vec<Field>, defaults: BTreeMap<String, String>) -> Self {
        Self { shape: Batch(RecordBatch::new_empty(Arc::new(Schema::new(fields)))), defaults }
    }

    pub fn schema(&self) -> &SchemaRef {
        self.shape.0.schema_ref()
    }

    pub(super) fn followed_by(&self, more: &Self) -> Self {
        let fields = self.schema().fields().iter().chain(more.schema().fields()).map(|field| Field::clone(field));
        Self::new(fields.collect(), self.defaults.clone().into_iter().chain(more.defaults.clone()).collect())
    }
}

/// Small reference data. It lives in memory and in the manifest.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Table {
    pub id: u64,
    pub columns: Columns,
    pub rows: Vec<Batch>,
    /// Counts its writes.
    pub version: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct View {
    pub id: u64,
    /// A query, or the statement that defines an external table.
    pub sql: String,
    pub is_external_table: bool,
    /// New names for the query's columns, if any.
    pub column_names: Vec<String>,
    pub reads: Vec<String>,
    /// How many columns each stream among those had.
    pub widths: BTreeMap<String, usize>,
    /// The time zone of the session that created it.
    #[serde(deserialize_with = "creators_zone")]
    pub zone: Zone,
}

/// The definition of a continuous query: all that is needed to plan it again in the same way.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Continuous {
    pub sql: String,
    pub reads: Vec<String>,
    pub engine: Engine,
    /// One for each time that it reads a stream, in the order of its plan.
    pub inputs: Vec<Input>,
    /// What its patterns' subqueries gave when it was created.
    pub constants: Vec<Batch>,
    pub time_columns: Vec<TimeColumn>,
    /// How many times the query has been replaced.
    pub revision: u64,
    /// The watermark of the query that this one replaced. Only rows that are decided after it are added.
    pub replaced_at: Option<Time>,
    #[serde(deserialize_with = "correlation_settings")]
    pub correlation: CorrelationSettings,
    /// The time zone of the session that created it.
    #[serde(deserialize_with = "creators_zone")]
    pub zone: Zone,
}

/// Before format 6, every query computed in UTC.
fn creators_zone<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Zone, D::Error> {
    since(6, Zone::default(), deserializer)
}

/// A result column that the query's watermark applies to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TimeColumn {
    pub column: usize,
    /// Unless it is, it equals `_time`.
    pub is_loose: bool,
    /// With `offset` added it is NULL, or at most `lag` before `_time`.
    #[serde(deserialize_with = "since_4")]
    pub offset: i64,
    #[serde(deserialize_with = "since_4")]
    pub lag: i64,
}

/// The rows of the tables that a query joined with, from some point of its input on. A replay must see the same ones.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Lookups {
    /// By input.
    pub from: Vec<Progress>,
    /// By join: the versions of its tables, and the rows that they gave.
    pub tables: Vec<(Vec<u64>, Batch)>,
}

/// A query of format 1 has kept no rows from retention for probes, so it cannot turn lazy.
fn correlation_settings<'de, D: Deserializer<'de>>(deserializer: D) -> Result<CorrelationSettings, D::Error> {
    since(2, CorrelationSettings { strategy: Some(Strategy::Eager), uses_cache: false }, deserializer)
}

/// The state of a continuous query's operators, once they had read so far.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    #[serde(deserialize_with = "State::of_any_format")]
    pub state: State,
    pub revision: u64,
    /// By input.
    pub progress: Vec<Progress>,
    pub watermark: Time,
    pub rows_in: u64,
    /// The inputs whose rows it may probe, each with the earliest time of those.
    #[serde(deserialize_with = "probed_inputs")]
    pub probed: Vec<(usize, Time)>,
    /// The format that it was saved in, or 5 for any before 6. A checkpoint passes it on as it is.
    #[serde(deserialize_with = "format_of_state")]
    pub format: u32,
}

fn format_of_state<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    since(6, 5, deserializer)
}

fn probed_inputs<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<(usize, Time)>, D::Error> {
    since(2, Vec::new(), deserializer)
}

impl Snapshot {
    /// Whether its values have the types that expressions had before they took PostgreSQL's.
    pub fn has_old_types(&self) -> bool {
        self.format < 6
    }

    /// A query that goes on from here needs no row of `input` at or before this.
    pub fn done_with(&self, input: usize) -> Key {
        let probed = self.probed.iter().filter(|(index, _)| *index == input);
        probed.map(|(_, time)| Key::before(*time)).fold(self.progress[input].through, Key::min)
    }
}

/// Which rows of a stream a continuous query reads.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Input {
    pub stream: String,
    /// How many columns the stream had.
    pub width: usize,
    /// The last position when the query was created. Late rows after it are skipped.
    pub known_through: i64,
    pub first_position: i64,
    pub first_time: Time,
}

impl Input {
    /// The rows that come after `read`, with no columns.
    pub fn unread(&self, read: Key) -> Selection {
        Selection {
            after: read.max(Key::before(self.first_time)),
            on_time: self.first_position..i64::MAX,
            late: self.first_position..self.known_through + 1,
            ..Selection::all(Vec::new())
        }
    }
}

/// How much of one input the stored results cover.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub through: Key,
    pub finished: bool,
}

impl Progress {
    /// No unread row is before this. Otherwise a timeout could fire before the row that prevents it.
    pub fn watermark(self) -> Time {
        self.through.time
    }

    /// Whether each input has come as far as its goal.
    pub fn all_cover(inputs: &[Self], goals: &[Self]) -> bool {
        inputs.iter().zip(goals).all(|(progress, goal)| progress.covers(*goal))
    }

    pub fn covers(self, other: Self) -> bool {
        self.through >= other.through && self.finished >= other.finished
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Status {
    #[default]
    Active,
    Paused,
    Failed(String),
}
