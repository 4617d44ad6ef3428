//! One input of a pipeline: how far it has read its stream, and the rows that come next.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};

use crate::error::Result;
use crate::operator::Delta;
use crate::store::{Input, Lease, Progress, Scan, Selection, Store, Stream, Target, bytes_of};

pub(super) struct Feed {
    pub source: Target,
    input: Input,
    columns: Vec<String>,
    pub progress: Progress,
    reading: Option<Reading>,
    lease: Lease,
    step_bytes: usize,
}

/// A scan that takes several steps.
struct Reading {
    scan: Scan,
    goal: Progress,
    /// What it reads.
    stream: Arc<Stream>,
}

impl Feed {
    pub fn new(store: &Store, source: Target, input: Input, columns: Vec<String>) -> Self {
        let (lease, step_bytes) = (store.lease(source.id), store.budget.unit);
        lease.narrow(input.unread(Default::default()));
        Self { source, input, columns, progress: Progress::default(), reading: None, lease, step_bytes }
    }

    pub fn move_to(&mut self, progress: Progress) {
        self.progress = progress;
        self.lease.narrow(self.input.unread(progress.through));
    }

    /// Lets go of the rows that it has in hand. It will find them again, in the archive if need be.
    pub fn rest(&mut self) {
        self.reading = None;
    }

    pub fn nothing_new(&self) -> Delta {
        Delta { rows: Vec::new(), watermark: self.progress.watermark(), finished: self.progress.finished }
    }

    /// Reads at most `most` of the rows up to `goal`.
    pub fn read(&mut self, stream: &Arc<Stream>, goal: Progress, most: usize) -> Result<Delta> {
        // After a checkpoint, an old scan would keep rows in memory that are now in a file.
        let mut reading = match self.reading.take().filter(|reading| reading.stream.has_archive_of(stream)) {
            Some(reading) => reading,
            None => Reading { scan: self.scan(stream, goal)?, goal, stream: stream.clone() },
        };
        let (mut rows, mut count, mut bytes) = (Vec::new(), 0, 0);
        let progress = loop {
            let Some(chunk) = reading.scan.next_rows(most - count)? else { break reading.goal };
            let known: ArrayRef = Arc::new(Int64Array::new(chunk.times.clone(), None));
            let columns = self
                .columns
                .iter()
                .map(String::as_str)
                .zip(chunk.rows.columns().iter().cloned())
                .chain([("known", known)]);
            let batch = RecordBatch::try_from_iter_with_nullable(columns.map(|(name, column)| (name, column, true)))?;
            (count, bytes) = (count + chunk.len(), bytes + bytes_of(&batch));
            rows.push(batch);
            if count >= most || bytes >= self.step_bytes {
                self.reading = Some(reading);
                break Progress { through: chunk.last_key(), finished: false };
            }
        };
        self.move_to(progress);
        Ok(Delta { rows, ..self.nothing_new() })
    }

    fn scan(&self, stream: &Stream, goal: Progress) -> Result<Scan> {
        let schema = stream.stored_schema();
        let columns = self.columns.iter().map(|name| schema.index_of(name)).collect::<Result<_, _>>()?;
        stream.scan(&Selection { columns, through: goal.through, ..self.input.unread(self.progress.through) })
    }
}
