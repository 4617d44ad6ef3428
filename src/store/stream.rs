//! One version of a stream: where each of its rows is, and how a write or a watermark moves them.
//!
//! A row that is on time waits in the *live store* until the watermark reaches it, and is then
//! *released* into the *recent buffer*. Every later row that is on time sorts after it, so released
//! rows form one ordered sequence: the archive holds its front, and the buffer its end. Late rows do
//! not fit that sequence. They are kept apart, and merged in by whoever reads them.

use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use super::archive::ArchiveFile;
use super::chunk::{Chunk, Key, POSITION, conform, push_compacting};
use super::relation::{Columns, Continuous, Progress, Status};
use crate::error::{Code, Error, Result};
use crate::time::{self, DAWN, DAY, Time};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StreamOptions {
    /// How far the watermark trails the latest row, in nanoseconds.
    pub delay: i64,
    pub refuses_late_rows: bool,
    pub max_future: i64,
    /// Whether the event time is `DEFAULT now()`.
    pub stamps_rows: bool,
}

impl Default for StreamOptions {
    fn default() -> Self {
        Self { delay: 0, refuses_late_rows: false, max_future: DAY, stamps_rows: false }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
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
    /// The query whose results these are, with its state.
    pub query: Option<Arc<Continuous>>,
    pub status: Status,
    pub progress: Vec<Progress>,
    #[serde(skip)]
    pub(super) rows: Rows,
}

#[derive(Clone, Debug)]
pub(super) struct Rows {
    /// The live store. Each chunk is in order, but they overlap.
    pub live: Vec<Arc<Chunk>>,
    /// The recent buffer: every released row after `recent_after`, in order.
    pub recent: Vec<Arc<Chunk>>,
    pub recent_after: Key,
    /// Late rows that are in no file yet.
    pub late: Vec<Arc<Chunk>>,
    pub archive: Arc<Archive>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Archive {
    /// The front of the released rows, in order.
    pub released: Vec<Arc<ArchiveFile>>,
    pub late: Vec<Arc<ArchiveFile>>,
    /// The live store as it was at the last checkpoint. Only recovery and other tools read it.
    pub live: Option<Arc<ArchiveFile>>,
}

impl Default for Rows {
    fn default() -> Self {
        Self { live: Vec::new(), recent: Vec::new(), recent_after: Key::MIN, late: Vec::new(), archive: Arc::default() }
    }
}

impl Archive {
    pub fn files(&self) -> impl Iterator<Item = &Arc<ArchiveFile>> {
        self.released.iter().chain(&self.late).chain(&self.live)
    }

    pub fn released_through(&self) -> Key {
        self.released.last().map_or(Key::MIN, |file| file.last())
    }
}

impl Stream {
    pub fn new(columns: Columns, time_column: usize, options: StreamOptions, query: Option<Continuous>) -> Self {
        Self {
            id: 0,
            columns: Arc::new(columns),
            time_column,
            options,
            watermark: DAWN,
            latest: DAWN,
            last_position: 0,
            late_count: 0,
            closed: false,
            progress: vec![Progress::default(); query.as_ref().map_or(0, |query| query.inputs.len())],
            query: query.map(Arc::new),
            status: Status::Active,
            rows: Rows::default(),
        }
    }

    /// The columns, and then `_position`.
    pub fn stored_schema(&self) -> SchemaRef {
        let position = Arc::new(Field::new(POSITION, DataType::Int64, false));
        Arc::new(Schema::new(self.columns.schema().fields().iter().cloned().chain([position]).collect::<Vec<_>>()))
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
        if self.closed { time::FOREVER } else { self.watermark.max(self.latest) }
    }

    /// A time far ahead of the clock is most likely a mistake, and would make all later rows late.
    pub fn check_not_ahead(&self, name: &str, time: Time, now: Time) -> Result<()> {
        if time <= now.saturating_add(self.options.max_future) {
            return Ok(());
        }
        let message = format!(
            "{} is further ahead of the clock than max_future of stream \"{name}\" allows",
            time::describe(time)
        );
        Err(Code::OutOfRange
            .error(message)
            .with_hint("If such times are meant, create the stream WITH (max_future = '…')."))
    }

    /// How far a continuous query can read: all that the watermark has released.
    pub fn released(&self) -> Progress {
        // Rows can still come at the watermark itself, but they will have later positions.
        let through = Key { time: self.watermark, position: self.last_position };
        Progress { through, finished: self.closed }
    }

    /// How many rows wait for the watermark, and the time of the first.
    pub fn unreleased(&self) -> Option<(usize, Time)> {
        let first = self.rows.live.iter().map(|chunk| chunk.key(0).time).min()?;
        Some((self.rows.live.iter().map(|chunk| chunk.len()).sum(), first))
    }

    pub fn files(&self) -> impl Iterator<Item = &Arc<ArchiveFile>> {
        self.rows.archive.files()
    }

    /// Stores rows without moving the watermark, and returns how many are late.
    pub(super) fn append(&mut self, rows: &RecordBatch) -> Result<u64> {
        let positions = Int64Array::from_iter_values((self.last_position + 1..).take(rows.num_rows()));
        let mut columns = conform(rows, self.columns.schema())?.columns().to_vec();
        let times = time::times(&columns[self.time_column])?;
        columns.push(Arc::new(positions.clone()));
        let rows = RecordBatch::try_new(self.stored_schema(), columns)?;
        let chunk = Chunk::merged(&[Chunk { rows, times, positions: positions.values().clone() }])?;
        let (late, on_time) = chunk.split(Key::before(self.watermark));
        let late_count = late.len() as u64;
        self.last_position += chunk.len() as i64;
        self.latest = self.latest.max(chunk.last_key().time);
        self.late_count += late_count;
        push_compacting(&mut self.rows.late, late)?;
        push_compacting(&mut self.rows.live, on_time)?;
        Ok(late_count)
    }

    /// Moves the watermark up to `to`, and releases the rows at or before it.
    pub(super) fn advance(&mut self, to: Time) -> Result<()> {
        self.watermark = self.watermark.max(to);
        let (through, mut released) = (Key::after(self.watermark), Vec::new());
        for chunk in self.rows.live.iter_mut().filter(|chunk| chunk.key(0) <= through) {
            let (due, rest) = chunk.split(through);
            released.push(due);
            *chunk = Arc::new(rest);
        }
        self.rows.live.retain(|chunk| !chunk.is_empty());
        for chunk in super::scan::in_order(released) {
            push_compacting(&mut self.rows.recent, chunk?)?;
        }
        Ok(())
    }

    pub(super) fn close(&mut self) -> Result<()> {
        self.closed = true;
        self.advance(self.latest)
    }

    pub(super) fn add_columns(&mut self, more: &Columns) -> Result<()> {
        self.columns = Arc::new(self.columns.followed_by(more));
        let schema = self.stored_schema();
        let Rows { live, recent, late, .. } = &mut self.rows;
        live.iter_mut().chain(recent).chain(late).try_for_each(|chunk| {
            Arc::make_mut(chunk).rows = conform(&chunk.rows, &schema)?;
            Ok::<_, Error>(())
        })
    }
}
