//! What is stored of a continuous query: its definition, how far it has read, and the state that it saved.

use serde::{Deserialize, Deserializer, Serialize};

use super::chunk::Key;
use super::encoding::{Batch, since, since_4, since_6};
use super::relation::creators_zone;
use super::scan::Selection;
use super::state::State;
use crate::error::{Code, Error};
use crate::pattern::Engine;
use crate::pattern::strategy::{CorrelationSettings, Strategy};
use crate::types::Zone;
use crate::types::time::Time;

/// The definition of a continuous query: all that is needed to plan it again in the same way.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Continuous {
    pub sql: String,
    pub reads: Vec<String>,
    pub engine: Engine,
    /// One for each time that it reads a stream, in the order of its plan.
    pub inputs: Vec<Input>,
    /// What its patterns' subqueries gave when it was created. One that reads a table is run anew, and has no rows here.
    pub constants: Vec<Batch>,
    pub time_columns: Vec<TimeColumn>,
    /// How many times the query has been replaced.
    pub revision: u64,
    /// In format 5, the watermark of the query that this one replaced. Only rows that are decided after it are added.
    pub replaced_at: Option<Time>,
    #[serde(deserialize_with = "correlation_settings")]
    pub correlation: CorrelationSettings,
    /// The time zone of the session that created it.
    #[serde(deserialize_with = "creators_zone")]
    pub zone: Zone,
    #[serde(deserialize_with = "since_6")]
    pub start: Start,
    /// The number of the last change to a table before it was created.
    #[serde(deserialize_with = "since_6")]
    pub tables_as_of: u64,
    /// Whether a result can depend on rows that are later than its `_time`.
    #[serde(deserialize_with = "since_6")]
    pub looks_ahead: bool,
    #[serde(deserialize_with = "since_6")]
    pub handover: Option<Handover>,
}

/// Where the results ended when a query was replaced by one that reads some of its streams, but not just those.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Handover {
    pub watermark: Time,
    pub last_position: i64,
}

/// The `FROM` of `CREATE CONTINUOUS QUERY`. What it means for each [`Input`] is settled when the query is committed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Start {
    /// Format 5 settled that while planning.
    #[default]
    Settled,
    /// At the start of the input, or at its `first_time`.
    Beginning,
    Now,
    NowWithoutHistory,
}

/// Which of the rows that a query has read already can matter to its later results.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Reach {
    #[default]
    All,
    /// Those up to so long before the earliest watermark of its inputs.
    Within(i64),
    None,
}

impl Reach {
    /// Below a further step, which has the reach `own` unless that has no bound.
    pub fn and(self, own: Option<i64>) -> Self {
        let total = match self {
            Self::All => None,
            Self::Within(above) => own.and_then(|own| own.checked_add(above)),
            Self::None => own,
        };
        total.map_or(Self::All, Self::Within)
    }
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

/// The rows of the tables that a query of format 5 joined with, from some point of its input on. A replay must see the
/// same ones. The last has no tables, and marks where the query went over to the table log.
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
    #[serde(deserialize_with = "since_6")]
    pub reach: Reach,
    /// Whether it feeds the precedents of a correlation, which are read whatever the query's start.
    #[serde(deserialize_with = "since_6")]
    pub is_history: bool,
    /// No row up to here can matter to a result that is stored.
    #[serde(deserialize_with = "since_6")]
    pub skipped_through: Key,
    /// Up to here the query only warms up: it builds its state, and stores no result.
    #[serde(deserialize_with = "since_6")]
    pub warm_up: Progress,
}

impl Input {
    /// The rows that come after `read`, with no columns.
    pub fn unread(&self, read: Key) -> Selection {
        Selection {
            after: read.max(Key::before(self.first_time)).max(self.skipped_through),
            on_time: self.first_position..i64::MAX,
            late: self.first_position..self.known_through + 1,
            ..Selection::all(Vec::new())
        }
    }
}

/// How much of one input the stored results cover.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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
    Failed(Failure),
}

/// The error that stopped a query.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Failure {
    pub message: String,
    /// Format 5 did not keep it.
    #[serde(deserialize_with = "since_6")]
    pub code: Option<Code>,
}

impl From<&Error> for Failure {
    fn from(error: &Error) -> Self {
        Self { message: error.in_one_line(), code: Some(error.code()) }
    }
}
