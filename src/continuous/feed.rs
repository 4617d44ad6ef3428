//! One input of a pipeline: how far it has read its stream, and the rows that come next.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};

use crate::error::Result;
use crate::operator::Delta;
use crate::store::{Input, Key, Progress, Scan, Selection, Stream, Target};

/// Enough that a backfill runs at the speed of a backtest.
const STEP_ROWS: usize = 262_144;

pub(super) struct Feed {
    pub source: Target,
    input: Input,
    columns: Vec<String>,
    pub progress: Progress,
    /// A scan that takes several steps, and where it ends.
    reading: Option<(Scan, Progress)>,
}

impl Feed {
    pub fn new(source: Target, input: Input, columns: Vec<String>) -> Self {
        Self { source, input, columns, progress: Progress::default(), reading: None }
    }

    pub fn nothing_new(&self) -> Delta {
        Delta { rows: Vec::new(), watermark: self.progress.watermark(), finished: self.progress.finished }
    }

    /// Reads some of the rows up to `goal`.
    pub fn read(&mut self, stream: &Stream, goal: Progress) -> Result<Delta> {
        let (mut scan, goal) = match self.reading.take() {
            Some(reading) => reading,
            None => (self.scan(stream, goal.through)?, goal),
        };
        let (mut rows, mut count) = (Vec::new(), 0);
        self.progress = loop {
            let Some(chunk) = scan.next().transpose()? else { break goal };
            let known: ArrayRef = Arc::new(Int64Array::new(chunk.times.clone(), None));
            let columns = self.columns.iter().map(String::as_str).zip(chunk.rows.columns().iter().cloned());
            rows.push(RecordBatch::try_from_iter_with_nullable(
                columns.chain([("known", known)]).map(|(name, column)| (name, column, true)),
            )?);
            count += chunk.len();
            if count >= STEP_ROWS {
                self.reading = Some((scan, goal));
                break Progress { through: chunk.last_key(), finished: false };
            }
        };
        Ok(Delta { rows, ..self.nothing_new() })
    }

    fn scan(&self, stream: &Stream, through: Key) -> Result<Scan> {
        let Input { known_through, first_position, first_time, .. } = self.input;
        let schema = stream.stored_schema();
        stream.scan(&Selection {
            columns: self.columns.iter().map(|name| schema.index_of(name)).collect::<Result<_, _>>()?,
            after: self.progress.through.max(Key::before(first_time)),
            through,
            on_time: first_position..i64::MAX,
            late: first_position..known_through + 1,
        })
    }
}
