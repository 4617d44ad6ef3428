//! What flows between operators: rows, the time at which each was known, and a watermark.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{DataType, Field, Fields, Int64Type, Schema, SchemaRef};

use crate::error::Result;
use crate::kernels::budget::Budget;
use crate::operator::expression::batch_of;
use crate::store::bytes_of;
use crate::types::time::{END, MIN_TIME, Time, shifted};

/// The name of the last column of every batch in a [`Delta`].
pub(in crate::operator) const KNOWN: &str = "known";
const SEQUENCE: &str = "__reprise_sequence";

/// How many rows an operator works on between two looks at its budget. So many also stay in the cache.
pub(in crate::operator) const BLOCK_ROWS: usize = 16_384;

/// How far a flow of rows has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Watermark {
    /// No later row is known before this time.
    pub time: Time,
    /// Whether the flow has ended, so that there are no later rows at all.
    pub finished: bool,
}

impl Default for Watermark {
    fn default() -> Self {
        Self { time: MIN_TIME, finished: false }
    }
}

impl Watermark {
    /// The time before which all rows have come. That is [`END`] once the flow has ended.
    pub fn complete_before(self) -> Time {
        if self.finished { END } else { self.time }
    }

    /// Whether all rows that are known at `time` have come.
    pub fn is_past(self, time: Time) -> bool {
        self.finished || time < self.time
    }

    /// How far all of `inputs` have come. One that has ended holds nothing back.
    pub fn of_all(inputs: &[Self]) -> Self {
        let open = inputs.iter().filter(|input| !input.finished).map(|input| input.time).min();
        let last = inputs.iter().map(|input| input.time).fold(MIN_TIME, Time::max);
        Self { time: open.unwrap_or(last), finished: open.is_none() }
    }
}

/// One piece of an operator's input or output.
#[derive(Clone, Debug, Default)]
pub(crate) struct Delta {
    /// After its own columns, each batch has one more: the time at which each row was known.
    pub rows: Vec<RecordBatch>,
    pub watermark: Watermark,
    /// Whether another piece follows at once. Until the last one, a receiver may put off its work.
    pub has_more: bool,
}

impl Delta {
    /// `pending` is present if more output is ready to follow, and no row of that is known before it. The watermark
    /// then stays just below it, since a window counts as whole once the watermark is at its end.
    pub fn new(rows: Vec<RecordBatch>, watermark: Watermark, pending: Option<Time>) -> Self {
        let held_back = pending.map(|time| Watermark { time: shifted(time, -1).min(watermark.time), finished: false });
        Self { rows, watermark: held_back.unwrap_or(watermark), has_more: pending.is_some() }
    }

    /// Adds the piece that follows.
    pub fn append(&mut self, next: Self) {
        self.rows.extend(next.rows);
        (self.watermark, self.has_more) = (next.watermark, next.has_more);
    }

    /// With only these columns.
    pub fn project(self, columns: &[usize]) -> Result<Self> {
        Ok(Self { rows: self.rows.iter().map(|batch| batch.project(columns)).collect::<Result<_, _>>()?, ..self })
    }

    pub fn row_count(&self) -> usize {
        self.rows.iter().map(RecordBatch::num_rows).sum()
    }

    pub fn bytes(&self) -> usize {
        self.rows.iter().map(bytes_of).sum()
    }
}

/// The input that an operator has been pushed, and has not processed yet.
#[derive(Default)]
pub(in crate::operator) struct Inbox {
    batches: VecDeque<RecordBatch>,
    /// It applies once the inbox is empty.
    pub watermark: Watermark,
}

impl Inbox {
    pub fn push(&mut self, delta: Delta) {
        self.batches.extend(delta.rows.into_iter().filter(|batch| batch.num_rows() > 0));
        self.watermark = delta.watermark;
    }

    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    /// The rows that are next, which stay in the inbox.
    pub fn peek(&self) -> Option<&RecordBatch> {
        self.batches.front()
    }

    /// Likewise, the next `most` rows.
    pub fn first_rows(&self, mut most: usize) -> Vec<RecordBatch> {
        let parts = self.batches.iter().map(|batch| {
            let count = batch.num_rows().min(most);
            most -= count;
            batch.slice(0, count)
        });
        parts.take_while(|batch| batch.num_rows() > 0).collect()
    }

    /// Removes the next rows, at most `most` of them.
    pub fn take(&mut self, most: usize) -> Option<RecordBatch> {
        let batch = self.batches.pop_front()?;
        if batch.num_rows() <= most {
            return Some(batch);
        }
        self.batches.push_front(batch.slice(most, batch.num_rows() - most));
        Some(batch.slice(0, most))
    }

    /// The earliest time at which one of its rows was known, unless it is empty.
    pub fn earliest(&self) -> Option<Time> {
        self.batches.iter().map(|batch| known(batch).iter().copied().fold(END, Time::min)).min()
    }

    pub fn bytes(&self) -> usize {
        self.batches.iter().map(bytes_of).sum()
    }
}

/// Collects the output of one poll, and says when its budget is spent.
pub(in crate::operator) struct Output {
    pub rows: Vec<RecordBatch>,
    bytes: usize,
    budget: Budget,
    has_begun: bool,
}

impl Output {
    pub fn new(budget: Budget) -> Self {
        Self { rows: Vec::new(), bytes: 0, budget, has_begun: false }
    }

    /// Whether to do another unit of work. The first is always allowed, so that every poll makes progress.
    pub fn has_room(&mut self) -> bool {
        !std::mem::replace(&mut self.has_begun, true) || self.bytes < self.budget.bytes && !self.budget.is_out_of_time()
    }

    /// How many output rows of this size one unit of work may make: at least one, and at most `most`.
    pub fn rows_that_fit(&self, row_bytes: usize, most: usize) -> usize {
        (self.budget.bytes / row_bytes.max(1)).clamp(1, most)
    }

    pub fn push(&mut self, batch: RecordBatch) {
        if batch.num_rows() > 0 {
            self.bytes += bytes_of(&batch);
            self.rows.push(batch);
        }
    }
}

/// The mean size of a row.
pub(in crate::operator) fn row_bytes(batch: &RecordBatch) -> usize {
    bytes_of(batch) / batch.num_rows().max(1)
}

/// Cuts batches into slices of at most `rows` rows, with no copy.
pub(crate) fn slices_of(batches: &[RecordBatch], rows: usize) -> impl Iterator<Item = RecordBatch> {
    batches.iter().flat_map(move |batch| {
        (0..batch.num_rows()).step_by(rows).map(move |start| batch.slice(start, rows.min(batch.num_rows() - start)))
    })
}

/// The schema of a [`Delta`] whose own columns are `fields`.
pub(crate) fn with_known(fields: &Fields) -> SchemaRef {
    with_integers(fields, &[KNOWN])
}

/// The schema that a keyed operator receives and emits. See [`super::Sharded`] for the column that it adds.
pub(crate) fn with_sequence(fields: &Fields) -> SchemaRef {
    with_integers(fields, &[SEQUENCE, KNOWN])
}

fn with_integers(fields: &Fields, names: &[&str]) -> SchemaRef {
    let own = fields.iter().map(|field| Field::clone(field).with_nullable(true));
    Arc::new(Schema::new(Vec::from_iter(own.chain(names.iter().map(|name| Field::new(*name, DataType::Int64, true))))))
}

/// When each row was known.
pub(crate) fn known(batch: &RecordBatch) -> &[Time] {
    batch.column(batch.num_columns() - 1).as_primitive::<Int64Type>().values()
}

/// All columns but [`known`].
pub(crate) fn own_columns(batch: &RecordBatch) -> impl Iterator<Item = ArrayRef> {
    batch.columns()[..batch.num_columns() - 1].iter().cloned()
}

/// Makes a batch for a delta.
pub(crate) fn known_at(
    schema: &SchemaRef,
    columns: impl IntoIterator<Item = ArrayRef>,
    times: impl Into<ScalarBuffer<Time>>,
) -> Result<RecordBatch> {
    let times = Int64Array::new(times.into(), None);
    let rows = times.len();
    batch_of(schema, columns.into_iter().chain([Arc::new(times) as ArrayRef]), rows)
}

/// The sequence number of each row in a batch of a keyed operator.
pub(in crate::operator) fn sequence(batch: &RecordBatch) -> &[i64] {
    batch.column(batch.num_columns() - 2).as_primitive::<Int64Type>().values()
}

/// All columns of such a batch but [`sequence`] and [`known`].
pub(in crate::operator) fn payload(batch: &RecordBatch) -> impl Iterator<Item = ArrayRef> {
    batch.columns()[..batch.num_columns() - 2].iter().cloned()
}

/// Makes an output batch of a keyed operator. Each row has the sequence number of the input row that it sorts by.
pub(in crate::operator) fn ranked(
    schema: &SchemaRef,
    columns: impl IntoIterator<Item = ArrayRef>,
    sequence: Vec<i64>,
    times: Vec<Time>,
) -> Result<RecordBatch> {
    known_at(schema, columns.into_iter().chain([Arc::new(Int64Array::from(sequence)) as ArrayRef]), times)
}
