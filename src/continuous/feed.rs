//! One input of a pipeline: how far it has read its stream, and the rows that come next.

use std::sync::Arc;

use crate::error::{Error, Result};
use crate::operator::{Arrival, Probed};
use crate::plan::StreamRead;
use crate::store::{
    Chunk, History, Input, Key, KeyCondition, Lease, Progress, RowsByKey, Scan, Selection, Store, Stream, Target,
    TimeWaiter, bytes_of, in_order,
};
use crate::types::time::Time;

pub(super) struct Feed {
    pub source: Target,
    input: Input,
    pub columns: Vec<String>,
    pub condition: Option<Arc<KeyCondition>>,
    pub progress: Progress,
    /// Present if a correlation may ask for rows that have gone by.
    pub probed: Option<Probed>,
    reading: Option<Reading>,
    lease: Lease,
    pub time_waiter: TimeWaiter,
    step_bytes: usize,
}

/// A scan that takes several steps.
struct Reading {
    scan: Scan,
    goal: Progress,
    /// What it reads, unless it was offered its rows.
    stream: Option<Arc<Stream>>,
}

impl Feed {
    /// It will need no row up to `done`.
    pub fn new(store: &Store, read: StreamRead, input: Input, done: Key) -> Self {
        let StreamRead { name, stream, columns, condition, .. } = read;
        let (source, lease, step_bytes) =
            (Target { name, id: stream.id }, store.lease(stream.id, input.unread(done)), store.limits.unit);
        let (progress, time_waiter) = (Progress::default(), store.time_waiter(stream.id));
        Self {
            source,
            input,
            columns,
            condition,
            progress,
            probed: None,
            reading: None,
            lease,
            time_waiter,
            step_bytes,
        }
    }

    /// Up to here its rows give no results.
    pub fn warm_up(&self) -> Progress {
        self.input.warm_up
    }

    /// Whether it has started at the end of its stream, or near that.
    pub fn is_from_now(&self) -> bool {
        self.input.first_position > 1 || self.input.skipped_through > Key::MIN
    }

    /// With no columns.
    pub fn unread(&self) -> Selection {
        self.input.unread(self.progress.through)
    }

    /// Takes its share of `rows`, which are all that it has not read up to `goal`. It reads those next.
    pub fn offer(&mut self, rows: &RowsByKey, goal: Progress) -> Result<()> {
        let condition = self.condition.as_ref().ok_or_else(|| Error::internal("a feed has no share"))?;
        let own = rows.select(condition, &Selection { through: goal.through, ..self.unread() }, &self.columns)?;
        self.reading = Some(Reading { scan: in_order(own), goal, stream: None });
        Ok(())
    }

    pub fn has_offer(&self) -> bool {
        self.reading.as_ref().is_some_and(|reading| reading.stream.is_none())
    }

    /// Lets retention have the rows that are behind it.
    pub fn release(&self) {
        let probed_from = self.probed.map_or(Key::MAX, |probed| Key::before(probed.from));
        self.lease.narrow(self.input.unread(self.progress.through.min(probed_from)));
    }

    /// Whether only its watermark is wanted, and none of its rows.
    pub fn is_lazy(&self) -> bool {
        self.probed.is_some_and(|probed| probed.is_lazy)
    }

    /// Lets go of the rows that it has in hand. It will find them again, in the archive if need be.
    pub fn rest(&mut self) {
        self.reading = None;
    }

    pub fn arrival(&self, stream: &Arc<Stream>, new: Vec<Chunk>) -> Result<Arrival> {
        let history = History { stream: stream.clone(), late_through: self.input.known_through };
        Arrival::new(new, self.progress, history)
    }

    /// Moves on towards `goal` without reading, but not past the time `limit`.
    pub fn skip(&mut self, goal: Progress, limit: Time) {
        let reached =
            if limit < goal.watermark() { Progress { through: Key::after(limit), finished: false } } else { goal };
        if reached.covers(self.progress) {
            (self.progress, self.reading) = (reached, None);
        }
    }

    /// Reads at most `most` of the rows up to `goal`, and none after the time `limit`.
    pub fn read(&mut self, stream: &Arc<Stream>, goal: Progress, limit: Time, most: usize) -> Result<Vec<Chunk>> {
        // After a checkpoint, an old scan would keep rows in memory that are now in a file.
        let mut reading =
            match self.reading.take().filter(|reading| reading.stream.iter().all(|read| read.has_archive_of(stream))) {
                Some(reading) => reading,
                None => Reading { scan: self.scan(stream, goal)?, goal, stream: Some(stream.clone()) },
            };
        let (mut chunks, mut count, mut bytes) = (Vec::new(), 0, 0);
        let through = loop {
            let Some(chunk) = reading.scan.next_rows(most - count, Key::after(limit))? else {
                self.progress = reading.goal;
                return Ok(chunks);
            };
            if chunk.is_empty() {
                break Key::after(limit);
            }
            let last = chunk.last_key();
            (count, bytes) = (count + chunk.len(), bytes + bytes_of(&chunk.rows));
            chunks.push(chunk);
            if count >= most || bytes >= self.step_bytes {
                break last;
            }
        };
        (self.progress, self.reading) = (Progress { through, finished: false }, Some(reading));
        Ok(chunks)
    }

    fn scan(&self, stream: &Stream, goal: Progress) -> Result<Scan> {
        let schema = stream.stored_schema();
        let columns = self.columns.iter().map(|name| schema.index_of(name)).collect::<Result<_, _>>()?;
        stream.scan(&Selection { columns, through: goal.through, ..self.unread() })
    }
}
