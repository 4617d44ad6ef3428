//! One version of a stream: where each of its rows is, and how a write or a watermark moves them.
//!
//! A row that is on time waits in the *live store* until the watermark reaches it, and is then
//! *released* into the *recent buffer*. Every later row that is on time sorts after it, so released
//! rows form one ordered sequence: the archive holds its front, and the buffer its end. Late rows do
//! not fit that sequence, and neither do rows that went straight to a file for want of memory. They are
//! kept apart, and merged in by whoever reads them.

use std::ops::{AddAssign, Range};
use std::sync::Arc;

use arrow::array::{Array, Int64Array, RecordBatch, Scalar};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{cast, is_null};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::common::utils::quote_identifier;
use parking_lot::RwLock;

use super::archive::{Archive, ArchiveFile};
use super::chunk::{Chunk, Key, POSITION, conform, push_compacting};
use super::columns::Columns;
use super::format::{Batch, record, stored_struct};
use super::options::StreamOptions;
use super::query::{ContinuousQuery, Progress, QueryDefinition, Snapshot, Start, Status};
use super::topic::Topic;
use super::write::NewRows;
use crate::error::{Code, Error, Result};
use crate::types::time::{self, DAY, END, MIN_TIME, SECOND, Time};

/// An append-only sequence of rows with an event time. They come from clients, from a [`Topic`] or from a
/// [`ContinuousQuery`].
///
/// A commit changes a copy, so whoever holds one version sees each of its rows exactly once, wherever a checkpoint moves
/// it meanwhile. A copy is cheap, and shares the rows. `Stream::scan` reads them.
#[derive(Clone, Debug)]
pub(crate) struct Stream {
    pub id: u64,
    /// For the results of a query, the last is `_time`.
    pub columns: Arc<Columns>,
    pub time_column: usize,
    pub options: StreamOptions,
    pub watermark: Time,
    /// The latest event time stored.
    pub latest: Time,
    pub last_position: i64,
    pub late_count: u64,
    pub closed: bool,
    /// The query whose results these are.
    pub query: Option<ContinuousQuery>,
    pub topic: Option<Arc<Topic>>,
    pub(super) archive: Arc<Archive>,
    pub(super) buffers: Buffers,
    /// Whether every row of the last write took its time from the clock.
    pub(super) was_stamped: bool,
    /// The positions that each restore from a backup has passed over, in order.
    pub lost_positions: Vec<Range<i64>>,
    /// Shared by each commit to the stream, but held alone while a very large write is put in files.
    pub(super) write_lock: Arc<RwLock<()>>,
}

stored_struct!(Stream {
    id, columns, time_column, options, watermark, latest, last_position, late_count, closed, query, topic, archive,
    was_stamped, lost_positions; buffers, write_lock
});

/// The rows that are in memory.
#[derive(Clone, Debug, Default)]
pub(super) struct Buffers {
    /// The live store. Each chunk is in order, but they overlap.
    pub live: Vec<Arc<Chunk>>,
    /// The recent buffer: every released row after `recent_after`, in order.
    pub recent: Vec<Arc<Chunk>>,
    pub recent_after: Key,
    /// Late rows that are in no file yet.
    pub late: Vec<Arc<Chunk>>,
}

impl Buffers {
    /// Takes the rows up to `through` out of the recent buffer, and those that retention has deleted from `archive`.
    pub fn forget_archived(&mut self, archive: &Archive, through: Key) {
        let expired = archive.released.first().map_or(archive.released_through, |file| file.first().just_before());
        self.recent_after = self.recent_after.max(expired).max(through);
        self.recent.retain(|chunk| chunk.last_key() > self.recent_after);
    }
}

/// How many rows of one write are late in one stream, and the range of their times.
#[derive(Clone, Copy, Debug)]
pub(super) struct LateRows {
    pub count: u64,
    pub earliest: Time,
    pub latest: Time,
}

impl LateRows {
    pub const NONE: Self = Self { count: 0, earliest: END, latest: MIN_TIME };
}

impl AddAssign for LateRows {
    fn add_assign(&mut self, more: Self) {
        self.count += more.count;
        (self.earliest, self.latest) = (self.earliest.min(more.earliest), self.latest.max(more.latest));
    }
}

impl Stream {
    pub fn new(columns: Columns, time_column: usize, options: StreamOptions, query: Option<QueryDefinition>) -> Self {
        Self {
            id: 0,
            columns: Arc::new(columns),
            time_column,
            options,
            watermark: MIN_TIME,
            latest: MIN_TIME,
            last_position: 0,
            late_count: 0,
            closed: false,
            query: query.map(ContinuousQuery::new),
            topic: None,
            archive: Arc::default(),
            buffers: Buffers::default(),
            was_stamped: false,
            lost_positions: Vec::new(),
            write_lock: Arc::default(),
        }
    }

    /// The columns, and then `_position`.
    pub fn stored_schema(&self) -> SchemaRef {
        let position = Arc::new(Field::new(POSITION, DataType::Int64, false));
        Arc::new(Schema::new(self.columns.schema().fields().iter().cloned().chain([position]).collect::<Vec<_>>()))
    }

    /// Where the named columns are in the stored schema.
    pub fn columns_named<'a>(&self, names: impl IntoIterator<Item = &'a String>) -> Result<Vec<usize>> {
        let schema = self.stored_schema();
        names.into_iter().map(|name| Ok(schema.index_of(name)?)).collect()
    }

    /// How many columns `SELECT *` gives. The rest of the stored ones are hidden.
    pub fn width(&self) -> usize {
        self.columns.schema().fields().len() - usize::from(self.query.is_some())
    }

    pub fn time_field(&self) -> &FieldRef {
        &self.columns.schema().fields()[self.time_column]
    }

    /// Up to where a one-time query takes deadlines to have passed.
    pub fn horizon(&self) -> Time {
        if self.closed { time::MAX_TIME } else { self.watermark.max(self.latest) }
    }

    /// A time far ahead of the clock is most likely a mistake, and would make all later rows late.
    pub fn check_not_ahead(&self, name: &str, time: Time, now: Time) -> Result<()> {
        let slack = if *self.time_field().data_type() == DataType::Date32 { DAY } else { 5 * SECOND };
        let most = self.options.max_future.unwrap_or(self.options.delay.saturating_add(slack));
        if time <= now.saturating_add(most) {
            return Ok(());
        }
        let [ahead, most] = [time.saturating_sub(now), most].map(time::describe_length);
        let time = time::describe(time);
        let message =
            format!("{time} is {ahead} ahead of the clock, and max_future of stream \"{name}\" allows {most}");
        Err(Code::OutOfRange.error(message).with_hint(format!(
            "Check the writer's clock and time zone: a TIMESTAMP counts as UTC. If such times are meant, run \
             ALTER STREAM {} SET (max_future = '…').",
            quote_identifier(name)
        )))
    }

    /// How far a continuous query can read: all that the watermark has released.
    pub fn released(&self) -> Progress {
        // Rows can still come at the watermark itself, but they will have later positions.
        let through = Key { time: self.watermark, position: self.last_position };
        Progress { through, finished: self.closed }
    }

    pub fn files(&self) -> impl Iterator<Item = &Arc<ArchiveFile>> {
        self.archive.released.iter().chain(&self.archive.unordered).chain(&self.archive.live)
    }

    /// Whether any file has a row at or after this position.
    pub fn has_archived(&self, position: i64) -> bool {
        position <= self.last_position && self.files().any(|file| file.positions().end > position)
    }

    /// Whether the two versions have the same files.
    pub fn has_archive_of(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.archive, &other.archive)
    }

    /// With the rows that retention has deleted.
    pub fn rows_written(&self) -> u64 {
        (self.last_position - self.lost_positions.iter().map(|lost| lost.end - lost.start).sum::<i64>()) as u64
    }

    pub fn row_count(&self) -> u64 {
        self.rows_written() - self.archive.expired_rows
    }

    /// Every row after this position is still there.
    pub fn expired_position(&self) -> i64 {
        self.archive.expired_position
    }

    /// Retention has deleted no row that came on time and is after this.
    pub fn first_kept_time(&self) -> Time {
        self.archive.released.first().map_or(self.archive.released_through, |file| file.first()).time
    }

    /// Whether retention may have deleted a row at or after `time`.
    pub fn has_expired_rows_from(&self, time: Time) -> bool {
        self.expired_position() > 0 && self.first_kept_time() >= time
    }

    /// No row that is still there is before this position.
    pub fn lowest_position(&self) -> i64 {
        let Buffers { live, recent, late, .. } = &self.buffers;
        let in_memory = live.iter().chain(recent).chain(late).flat_map(|chunk| chunk.positions.iter().copied());
        match self.expired_position() {
            0 => 1,
            expired => self.files().map(|file| file.positions().start).chain(in_memory).fold(expired + 1, i64::min),
        }
    }

    pub fn definition(&self) -> Option<&Arc<QueryDefinition>> {
        self.query.as_ref().map(|query| &query.definition)
    }

    /// That of its query. A stream that has none is active.
    pub fn status(&self) -> &Status {
        self.query.as_ref().map_or(&Status::Active, |query| &query.status)
    }

    /// By input of its query: how much of that its rows cover.
    pub fn progress(&self) -> &[Progress] {
        self.query.as_ref().map_or(&[], |query| &query.progress)
    }

    pub fn snapshot(&self) -> Option<&Snapshot> {
        self.query.as_ref()?.snapshot.as_ref()
    }

    /// Whether its query should be running.
    pub fn is_due(&self) -> bool {
        *self.status() == Status::Active && !self.closed
    }

    /// How many times its query has been replaced.
    pub fn revision(&self) -> u64 {
        self.definition().map_or(0, |definition| definition.revision)
    }

    pub(super) fn query_mut(&mut self) -> Result<&mut ContinuousQuery> {
        self.query.as_mut().ok_or_else(|| Error::internal("a stream has no query"))
    }

    /// Stores rows that are committed at `now` without moving the watermark, and returns those that are late.
    pub(super) fn add(&mut self, rows: &NewRows, now: Time) -> Result<LateRows> {
        // Rows in files have their positions already, and those must be the next.
        let files = &rows.files;
        if files.iter().map(|file| file.positions().start).min().is_some_and(|first| first != self.last_position + 1) {
            let error = Code::Conflict.error("the stream changed while a large write was stored");
            return Err(error.with_hint("Run it again."));
        }
        let mut late = LateRows::NONE;
        for file in files {
            (self.last_position, self.was_stamped) = (self.last_position + file.rows() as i64, false);
            if file.is_late {
                late += LateRows { count: file.rows(), earliest: file.first().time, latest: file.last().time };
            }
            self.latest = self.latest.max(file.last().time);
            Arc::make_mut(&mut self.archive).unordered.push(file.clone());
        }
        self.late_count += late.count;
        for Batch(rows) in &rows.batches {
            late += self.add_batch(rows, now)?;
        }
        Ok(late)
    }

    /// Like [`Self::add`], for one batch.
    pub(super) fn add_batch(&mut self, rows: &RecordBatch, now: Time) -> Result<LateRows> {
        self.was_stamped = rows.column(self.time_column).null_count() == rows.num_rows();
        let rows = self.stamp(rows, now)?;
        let positions = Int64Array::from_iter_values((self.last_position + 1..).take(rows.num_rows()));
        let mut columns = conform(&rows, self.columns.schema(), self.columns.older_values.as_ref())?.columns().to_vec();
        let times = time::times(&columns[self.time_column])?;
        columns.push(Arc::new(positions.clone()));
        let rows = RecordBatch::try_new(self.stored_schema(), columns)?;
        let chunk = Chunk::new(rows, times, positions.values().clone())?;
        let (late, on_time) = chunk.split(Key::before(self.watermark));
        let late_rows = match late.len() {
            0 => LateRows::NONE,
            count => LateRows { count: count as u64, earliest: late.key(0).time, latest: late.last_key().time },
        };
        self.last_position += chunk.len() as i64;
        self.latest = self.latest.max(chunk.last_key().time);
        self.late_count += late_rows.count;
        push_compacting(&mut self.buffers.late, late)?;
        push_compacting(&mut self.buffers.live, on_time)?;
        Ok(late_rows)
    }

    /// Gives the rows that have no event time the time of their commit, but none before the watermark.
    fn stamp(&self, rows: &RecordBatch, now: Time) -> Result<RecordBatch> {
        let times = rows.column(self.time_column);
        let (Some(tick), true) = (time::tick(times.data_type()), times.null_count() > 0) else {
            return Ok(rows.clone());
        };
        let first_on_time = self.watermark.div_euclid(tick) + i64::from(self.watermark.rem_euclid(tick) > 0);
        let now = cast(&Int64Array::from(vec![now.div_euclid(tick).max(first_on_time)]), times.data_type())?;
        let mut columns = rows.columns().to_vec();
        columns[self.time_column] = zip(&is_null(times)?, &Scalar::new(now), times)?;
        Ok(RecordBatch::try_new(rows.schema(), columns)?)
    }

    /// Results can be late only after a replacement, if the new query decides a row later than the old one could.
    pub(super) fn add_results(&mut self, rows: &NewRows, progress: &[Progress], watermark: Time) -> Result<LateRows> {
        let late = self.add(rows, watermark)?;
        if late.count > 0 && self.revision() == 0 {
            return Err(Error::internal("a result is older than its query's watermark"));
        }
        self.query_mut()?.progress = progress.to_vec();
        self.advance(watermark)?;
        if progress.iter().all(|input| input.finished) {
            self.close()?;
        }
        Ok(late)
    }

    /// For the results of a query and those of its replacement.
    pub fn check_same_columns(&self, new: &Self) -> Result<()> {
        if new.columns.schema() == self.columns.schema() {
            return Ok(());
        }
        let error = Code::Invalid.error("OR REPLACE needs the same columns, with the same names and types");
        Err(error.with_hint("Cast and rename them to fit, or DROP the query first."))
    }

    pub(super) fn set_options(&mut self, old: &StreamOptions, options: &StreamOptions) -> Result<()> {
        if self.options != *old {
            let error = Code::Conflict.error("the options were changed by another connection in the meantime");
            return Err(error.with_hint("Run the transaction again."));
        }
        let is_shortened = options.delay < self.options.delay && self.topic.is_none() && self.latest != MIN_TIME;
        self.options = options.clone();
        if is_shortened { self.advance(self.latest.saturating_sub(options.delay)) } else { Ok(()) }
    }

    /// These results, with the query of `new` to add to them.
    pub(super) fn with_query_of(&self, new: &Self) -> Result<Self> {
        self.check_same_columns(new)?;
        let (Some(old), Some(definition)) = (self.definition(), new.definition()) else {
            return Err(Error::internal("a replacement has no query"));
        };
        let replaced_at = (definition.start == Start::Settled).then_some(self.watermark);
        let mut definition = QueryDefinition { revision: old.revision + 1, replaced_at, ..(**definition).clone() };
        // A column tells the time of a result only if it does so for the old ones too.
        definition.time_columns.retain(|column| old.time_columns.contains(column));
        Ok(Self { query: Some(ContinuousQuery::new(definition)), options: new.options.clone(), ..self.clone() })
    }

    /// Moves the watermark up to `to`, and releases the rows at or before it.
    pub(super) fn advance(&mut self, to: Time) -> Result<()> {
        self.watermark = self.watermark.max(to);
        let (through, mut released) = (Key::after(self.watermark), Vec::new());
        for chunk in self.buffers.live.iter_mut().filter(|chunk| chunk.key(0) <= through) {
            let (due, rest) = chunk.split(through);
            released.push(due);
            *chunk = Arc::new(rest);
        }
        self.buffers.live.retain(|chunk| !chunk.is_empty());
        for chunk in super::scan::in_order(released) {
            push_compacting(&mut self.buffers.recent, chunk?)?;
        }
        Ok(())
    }

    pub(super) fn close(&mut self) -> Result<()> {
        self.closed = true;
        self.advance(self.latest)
    }

    pub(super) fn add_columns(&mut self, more: &Columns) -> Result<()> {
        let stored = self.stored_schema();
        if let Some(field) = more.schema().fields().iter().find(|field| stored.index_of(field.name()).is_ok()) {
            return Err(Code::DuplicateColumn.error(format!("column \"{}\" already exists", field.name())));
        }
        self.columns = Arc::new(self.columns.followed_by(more)?);
        let schema = self.stored_schema();
        let Buffers { live, recent, late, .. } = &mut self.buffers;
        for chunk in live.iter_mut().chain(recent).chain(late) {
            Arc::make_mut(chunk).rows = conform(&chunk.rows, &schema, more.older_values.as_ref())?;
        }
        Ok(())
    }
}
