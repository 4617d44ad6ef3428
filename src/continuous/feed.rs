//! One input of a pipeline: how far it has read its stream, and the rows that come next.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field};

use super::shared_scan::{Demand, Offer};
use crate::error::{Error, Result};
use crate::operator::{Delta, Handoff, Probed, SourceView, Watermark, known_at, with_known};
use crate::plan::{RowCondition, StreamRead, copy_of_first};
use crate::store::{
    Chunk, History, Input, Key, Lease, POSITION, Progress, Registration, Scan, Selection, Store, Stream, Target,
    bytes_of,
};
use crate::types::time::{END, Time};

/// How much of its input a step may take.
#[derive(Clone, Copy)]
pub(super) struct StepSize {
    pub rows: usize,
    pub bytes: usize,
}

/// Reads one stream in order of time, from the archive or from memory, for one leaf of a dataflow.
pub(super) struct Feed {
    pub source: Target,
    pub input: Input,
    columns: Vec<String>,
    condition: Option<Arc<RowCondition>>,
    /// How far its rows have been given to the dataflow.
    pub progress: Progress,
    /// The watermark that was given with those.
    given: Watermark,
    /// Present if a correlation may ask for rows that have gone by.
    probed: Option<Probed>,
    /// Whether its rows could only pile up in an operator that waits for another input. They stay in the stream then.
    pub is_stalled: bool,
    reading: Option<Reading>,
    view: Handoff<SourceView>,
    lease: Lease,
    /// Its entry in [`Store::time_waiters`].
    time_waiter: Registration<(u64, bool), ()>,
}

/// The rows up to `goal`, which can take several steps.
struct Reading {
    /// Those that have been read and not given.
    chunks: VecDeque<Chunk>,
    /// Present until it has ended, with the version of the stream that it reads.
    scan: Option<(Scan, Arc<Stream>)>,
    goal: Progress,
}

impl Feed {
    /// It has come to `progress`, and will need no row up to `done`.
    pub fn new(store: &Store, read: StreamRead, input: Input, progress: Progress, done: Key) -> Self {
        let StreamRead { name, stream, columns, condition, view, .. } = read;
        Self {
            source: Target { name, id: stream.id },
            lease: store.lease(stream.id, input.unread(done)),
            time_waiter: store.time_waiters.add((stream.id, false), ()),
            input,
            columns,
            condition,
            progress,
            given: Watermark::default(),
            probed: None,
            is_stalled: false,
            reading: None,
            view,
        }
    }

    /// Present if an index can find the rows that it wants.
    pub fn demand(&self) -> Option<Demand> {
        let (source, input, columns) = (self.source.clone(), self.input.clone(), self.columns.clone());
        Some(Demand { source, input, columns, condition: self.condition.clone()? })
    }

    /// Takes its rows up to `goal` from an offer, to give those next.
    pub fn accept(&mut self, offer: &Offer, goal: Progress) -> Result<()> {
        let condition = self.condition.as_ref().ok_or_else(|| Error::internal("a feed has no condition"))?;
        let selection = Selection { through: goal.through, ..self.input.unread(self.progress.through) };
        let own = offer.wave.as_ref().map(|wave| wave.rows.select(&condition.test, &selection, &self.columns));
        self.reading = Some(Reading { chunks: own.transpose()?.into_iter().flatten().collect(), scan: None, goal });
        Ok(())
    }

    /// Tells the store which rows the operators may still probe, and whether they wait for the watermark. Retention can
    /// have the other rows that are behind it.
    pub fn declare_needs(&mut self, probed: Option<Probed>, waits_on_time: bool) {
        self.probed = probed;
        let probed_from = probed.map_or(Key::MAX, |probed| Key::before(probed.from));
        *self.lease.value.lock() = self.input.unread(self.progress.through.min(probed_from));
        if self.time_waiter.key.1 != waits_on_time {
            self.time_waiter = self.time_waiter.registry.add((self.source.id, waits_on_time), ());
        }
    }

    /// Whether only its watermark is wanted, and none of its rows.
    pub fn is_lazy(&self) -> bool {
        self.probed.is_some_and(|probed| probed.is_lazy)
    }

    /// Lets go of the rows that it has read ahead. It will find them again, in the archive if need be.
    pub fn rest(&mut self) {
        self.reading = None;
    }

    /// Shows the operators this version of the stream, or with `None` lets go of it.
    pub fn show(&self, stream: Option<&Arc<Stream>>) {
        let history = stream.map(|stream| History { stream: stream.clone(), late_through: self.input.known_through });
        *self.view.lock() = history.map(|history| SourceView { history, through: self.progress.through });
    }

    /// Reads ahead towards `goal`. Returns the time of the last row that it then has, or [`END`] if it has all.
    pub fn read_ahead(&mut self, stream: &Arc<Stream>, goal: Progress, size: StepSize) -> Result<Time> {
        // After a checkpoint, an old scan would keep rows in memory that are now in a file.
        let is_current = |it: &Reading| it.scan.iter().all(|(_, read)| read.has_archive_of(stream));
        let reading = match self.reading.take().filter(is_current) {
            Some(reading) => reading,
            None => Reading { chunks: VecDeque::new(), scan: Some((self.scan(stream, goal)?, stream.clone())), goal },
        };
        let Reading { chunks, scan, .. } = self.reading.insert(reading);
        if let Some((rest, _)) = scan {
            let (rows, bytes) = chunks.iter().fold((0, 0), |(rows, bytes), it| (rows + it.len(), bytes + it.bytes()));
            let (more, is_last) = rest.next_round(size.rows.saturating_sub(rows), size.bytes.saturating_sub(bytes))?;
            chunks.extend(more.into_iter().filter(|chunk| !chunk.is_empty()));
            scan.take_if(|_| is_last);
        }
        Ok(chunks.back().filter(|_| scan.is_some()).map_or(END, |last| last.last_key().time))
    }

    fn scan(&self, stream: &Stream, goal: Progress) -> Result<Scan> {
        let columns = stream.columns_named(&self.columns)?;
        stream.scan(&Selection { columns, through: goal.through, ..self.input.unread(self.progress.through) })
    }

    /// Moves past the rows that it has read ahead, up to the time `horizon`, and returns them.
    pub fn take(&mut self, horizon: Time) -> Vec<Chunk> {
        let (Some(Reading { chunks, scan, goal }), bound) = (&mut self.reading, Key::after(horizon)) else {
            return Vec::new();
        };
        let mut taken = Vec::from_iter(std::iter::from_fn(|| chunks.pop_front_if(|chunk| chunk.last_key() <= bound)));
        let through = match chunks.front_mut() {
            Some(next) => {
                let count = next.rank(bound);
                taken.extend((count > 0).then(|| next.slice(0..count)));
                *next = next.slice(count..next.len());
                bound
            }
            None if scan.is_some() => taken.last().map_or(Key::MIN, Chunk::last_key),
            None => {
                (self.progress, self.reading) = (*goal, None);
                return taken;
            }
        };
        self.progress.through = self.progress.through.max(through);
        taken
    }

    /// Moves on towards `goal` without reading, but not past the time `horizon`.
    pub fn skip(&mut self, goal: Progress, horizon: Time) {
        let reached =
            if horizon < goal.watermark() { Progress { through: Key::after(horizon), finished: false } } else { goal };
        if reached.covers(self.progress) {
            (self.progress, self.reading) = (reached, None);
        }
    }

    /// The input of its leaf, whose batches start with the rows' positions. `None` if there is nothing new.
    pub fn delta(&mut self, chunks: Vec<Chunk>) -> Result<Option<Delta>> {
        let watermark = Watermark { time: self.progress.watermark(), finished: self.progress.finished };
        if std::mem::replace(&mut self.given, watermark) == watermark && chunks.is_empty() {
            return Ok(None);
        }
        let batch = |Chunk { rows, times, positions, .. }: Chunk| -> Result<RecordBatch> {
            let positions: ArrayRef = Arc::new(Int64Array::new(positions, None));
            let position = Field::new(POSITION, DataType::Int64, true);
            let fields = [position.into()].into_iter().chain(rows.schema_ref().fields().iter().cloned()).collect();
            let rows =
                known_at(&with_known(&fields), [positions].into_iter().chain(rows.columns().iter().cloned()), times)?;
            // A step can be long, and a small slice would keep its whole block in memory meanwhile, uncounted.
            let pins_more = rows.get_array_memory_size() > 4 * bytes_of(&rows) + (64 << 10);
            if pins_more { copy_of_first(&rows, bytes_of(&rows).max(1)) } else { Ok(rows) }
        };
        Ok(Some(Delta { rows: chunks.into_iter().map(batch).collect::<Result<_>>()?, watermark, has_more: false }))
    }
}
