//! Merges rows from several workers by their numbers.

use std::ops::Range;

use arrow::array::{AsArray, RecordBatch};
use arrow::buffer::ScalarBuffer;
use arrow::compute::interleave_record_batch;
use arrow::datatypes::Int64Type;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};

use crate::error::{Error, Result};
use crate::plan::exec::Batches;
use crate::types::time::{self, Time};

/// Runs that are shorter than this on average are copied together.
const LONG_RUN: usize = 1_024;

/// The rows of one worker.
struct Source {
    batches: Batches,
    /// The batch that is being merged, which is `None` once the source is used up.
    head: Option<Head>,
}

/// A batch with its sort keys, and the index of its first row that has not been taken.
struct Head {
    rows: RecordBatch,
    times: ScalarBuffer<Time>,
    numbers: ScalarBuffer<i64>,
    next: usize,
}

impl Head {
    fn key(&self, row: usize) -> (Time, i64) {
        (self.times.get(row).copied().unwrap_or(0), self.numbers[row])
    }
}

/// Merges by the column `time`, if there is one, and then by `number`. No batch is empty. Sources that are only nearly
/// in that order, as matches are, lose no row.
pub(super) fn merged(sources: Vec<Batches>, time: Option<usize>, number: usize) -> Batches {
    let sources = Vec::from_iter(sources.into_iter().map(|batches| Source { batches, head: None }));
    let rounds = stream::try_unfold(sources, move |mut sources| async move {
        try_join_all(sources.iter_mut().map(|source| source.fill(time, number))).await?;
        sources.retain(|source| source.head.is_some());
        let round = take_due(sources.iter_mut().filter_map(|source| source.head.as_mut()).collect())?;
        Ok::<_, Error>((!sources.is_empty()).then(|| (stream::iter(round.into_iter().map(Ok)), sources)))
    });
    rounds.try_flatten().boxed()
}

impl Source {
    async fn fill(&mut self, time: Option<usize>, number: usize) -> Result<()> {
        while self.head.as_ref().is_none_or(|head| head.next == head.numbers.len()) {
            self.head = None;
            let Some(rows) = self.batches.try_next().await? else { break };
            let times = time.map(|time| time::times(rows.column(time))).transpose()?.unwrap_or_default();
            let numbers = rows.column(number).as_primitive::<Int64Type>().values().clone();
            self.head = Some(Head { rows, times, numbers, next: 0 });
        }
        Ok(())
    }
}

/// Takes rows until one of the heads has no more.
fn take_due(mut heads: Vec<&mut Head>) -> Result<Vec<RecordBatch>> {
    let mut runs = Vec::<(usize, Range<usize>)>::new();
    while let Some(first) = (0..heads.len()).min_by_key(|&index| heads[index].key(heads[index].next)) {
        let rival =
            heads.iter().enumerate().filter(|(index, _)| *index != first).map(|(_, head)| head.key(head.next)).min();
        let head = &mut *heads[first];
        let (start, length) = (head.next, head.numbers.len());
        head.next = rival.and_then(|rival| (start + 1..length).find(|&row| head.key(row) > rival)).unwrap_or(length);
        runs.push((first, start..head.next));
        if head.next == length {
            break;
        }
    }
    if runs.len() <= 1 || runs.len() * LONG_RUN <= runs.iter().map(|(_, rows)| rows.len()).sum() {
        return Ok(runs.into_iter().map(|(index, rows)| heads[index].rows.slice(rows.start, rows.len())).collect());
    }
    let places = Vec::from_iter(runs.into_iter().flat_map(|(index, rows)| rows.map(move |row| (index, row))));
    Ok(vec![interleave_record_batch(&Vec::from_iter(heads.iter().map(|head| &head.rows)), &places)?])
}
