//! What is stored of a continuous query: its definition, how far it has read, and the state that it saved.

use std::sync::Arc;

use super::chunk::Key;
use super::format::{Batch, record, stored_enum, stored_struct};
use super::scan::Selection;
use super::state::State;
use crate::error::Code;
use crate::pattern::Engine;
use crate::pattern::strategy::CorrelationSettings;
use crate::types::Zone;
use crate::types::time::Time;

/// All that the catalog keeps of a continuous query beside its results, whose `Stream` holds this.
///
/// `progress` is committed together with the results, so each result is stored exactly once. After a restart the query
/// goes on from `snapshot`, and discards its output until it has come to `progress` again.
#[derive(Clone, Debug)]
pub(crate) struct ContinuousQuery {
    pub definition: Arc<QueryDefinition>,
    pub status: Status,
    /// By input: how much of it the stored results cover.
    pub progress: Vec<Progress>,
    pub snapshot: Option<Snapshot>,
    /// In order. The first is in force at the snapshot.
    pub lookups: Vec<Arc<Lookups>>,
    /// Added to the late rows of its inputs, this gives how many it has skipped. See `Catalog::rows_skipped`.
    pub(super) skipped_offset: i64,
}

stored_struct!(ContinuousQuery { definition, status, progress, snapshot, lookups, skipped_offset });

impl ContinuousQuery {
    /// A query that has read nothing.
    pub(super) fn new(definition: QueryDefinition) -> Self {
        let progress = vec![Progress::default(); definition.inputs.len()];
        let definition = Arc::new(definition);
        Self { definition, status: Status::Active, progress, snapshot: None, lookups: Vec::new(), skipped_offset: 0 }
    }

    /// Keeps `offered` if it is newer than the present snapshot, and forgets the lookups that no replay then needs.
    pub(super) fn offer_snapshot(&mut self, offered: &Snapshot) {
        let is_newer = self.snapshot.iter().all(|old| Progress::all_cover(&offered.progress, &old.progress));
        if offered.revision == self.definition.revision && is_newer {
            let passed = self.lookups.iter().take_while(|it| Progress::all_cover(&offered.progress, &it.from));
            self.lookups.drain(..passed.count().saturating_sub(1));
            self.snapshot = Some(offered.clone());
        }
    }
}

/// The definition of a continuous query: all that is needed to plan it again in the same way.
#[derive(Clone, Debug)]
pub(crate) struct QueryDefinition {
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
    pub correlation: CorrelationSettings,
    /// The time zone of the session that created it.
    pub zone: Zone,
    pub start: Start,
    /// The number of the last change to a table before it was created.
    pub tables_as_of: u64,
    /// Whether a result can depend on rows that are later than its `_time`.
    pub looks_ahead: bool,
    pub handover: Option<Handover>,
}

stored_struct!(QueryDefinition {
    sql,
    reads,
    engine,
    inputs,
    constants,
    time_columns,
    revision,
    replaced_at,
    correlation,
    zone,
    start,
    tables_as_of,
    looks_ahead,
    handover
});

/// Where the results ended when a query was replaced by one that reads some of its streams, but not just those.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Handover {
    pub watermark: Time,
    pub last_position: i64,
}

stored_struct!(Handover { watermark, last_position });

/// The `FROM` of `CREATE CONTINUOUS QUERY`. What it means for each [`Input`] is settled when the query is committed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Start {
    /// Format 5 settled that while planning.
    #[default]
    Settled,
    /// At the start of the input, or at its `first_time`.
    Beginning,
    Now,
    NowWithoutHistory,
}

stored_enum!(Start, StartKind { Settled, Beginning, Now, NowWithoutHistory });

/// Which of the rows that a query has read already can matter to its later results.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Reach {
    #[default]
    All,
    /// Those up to so long before the earliest watermark of its inputs.
    Within(i64),
    None,
}

stored_enum!(Reach, ReachKind { All, Within(time), None });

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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TimeColumn {
    pub column: usize,
    /// Whether it can differ from `_time`.
    pub is_loose: bool,
    /// With `offset` added it is NULL, or at most `lag` before `_time`.
    pub offset: i64,
    pub lag: i64,
}

stored_struct!(TimeColumn { column, is_loose, offset, lag });

/// The rows of the tables that a query of format 5 joined with, from some point of its input on. A replay must see the
/// same ones. The last has no tables, and marks where the query went over to the table log.
#[derive(Clone, Debug)]
pub(crate) struct Lookups {
    /// By input.
    pub from: Vec<Progress>,
    /// By join: the rows that its tables gave.
    pub tables: Vec<Batch>,
}

stored_struct!(Lookups { from, tables });

/// The state of a continuous query's operators, once they had read so far.
#[derive(Clone, Debug)]
pub(crate) struct Snapshot {
    pub state: State,
    pub revision: u64,
    /// By input.
    pub progress: Vec<Progress>,
    pub watermark: Time,
    pub rows_in: u64,
    /// The inputs whose rows it may probe, each with the earliest time of those.
    pub probed: Vec<(usize, Time)>,
    /// The format that its state was saved in. A checkpoint passes it on as it is.
    pub format: u32,
}

stored_struct!(Snapshot { state, revision, progress, watermark, rows_in, probed, format });

impl Snapshot {
    /// A query that goes on from here needs no row of `input` at or before this.
    pub fn done_with(&self, input: usize) -> Key {
        let probed = self.probed.iter().filter(|(index, _)| *index == input);
        probed.map(|(_, time)| Key::before(*time)).fold(self.progress[input].through, Key::min)
    }
}

/// Which rows of a stream a continuous query reads.
#[derive(Clone, Debug)]
pub(crate) struct Input {
    pub stream: String,
    /// How many columns the stream had.
    pub width: usize,
    /// The last position when the query was created. Late rows after it are skipped.
    pub known_through: i64,
    pub first_position: i64,
    pub first_time: Time,
    pub reach: Reach,
    /// Whether it feeds the precedents of a correlation, which are read whatever the query's start.
    pub is_history: bool,
    /// No row up to here can matter to a result that is stored.
    pub skipped_through: Key,
    /// Up to here the query only warms up: it builds its state, and stores no result.
    pub warm_up: Progress,
}

stored_struct!(Input {
    stream,
    width,
    known_through,
    first_position,
    first_time,
    reach,
    is_history,
    skipped_through,
    warm_up
});

impl Input {
    /// The rows that come after `read`, with no columns.
    pub fn unread(&self, read: Key) -> Selection {
        let after = read.max(Key::before(self.first_time)).max(self.skipped_through);
        let late = self.first_position..self.known_through + 1;
        Selection { after, late, ..Selection::positions(Vec::new(), self.first_position..i64::MAX) }
    }
}

/// How much of one input the stored results cover.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Progress {
    pub through: Key,
    pub finished: bool,
}

stored_struct!(Progress { through, finished });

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

/// Whether a query is meant to run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Status {
    #[default]
    Active,
    Paused,
    Failed(Failure),
}

stored_enum!(Status, StatusKind { Active, Paused, Failed(failure) });

/// The error that stopped a query.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Failure {
    pub message: String,
    /// Format 5 did not keep it.
    pub code: Option<Code>,
}

stored_struct!(Failure { message, code });
