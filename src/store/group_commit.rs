//! Commits all the changes that wait for the log with one sync. Each succeeds or fails by itself.

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use arrow::compute::concat_batches;
use itertools::Itertools;

use super::catalog::Catalog;
use super::change::{Change, Receipt};
use super::format::Batch;
use super::log::Log;
use super::shared::{Request, Store};
use super::write::{Edit, NewRows, Write};
use crate::error::{Error, Result};
use crate::types::time::{self, END};

/// A write of more rows than this is not coalesced with others.
const FEW_ROWS: usize = 256;

impl Store {
    pub(super) fn enqueue(&self, change: Change) -> Result<Receipt> {
        self.enqueue_all(vec![change]).remove(0)
    }

    /// Whichever thread gets the log first commits the changes of all the others too.
    pub(super) fn enqueue_all(&self, changes: Vec<Change>) -> Vec<Result<Receipt>> {
        let replies = changes.iter().map(|_| Arc::new(OnceLock::new())).collect_vec();
        let requests = changes.into_iter().zip(replies.clone()).map(|(change, reply)| Request { change, reply });
        self.queue.lock().extend(requests);
        let mut log = self.log.lock();
        if replies.iter().any(|reply| reply.get().is_none()) {
            let group = std::mem::take(&mut *self.queue.lock());
            self.commit_group(&mut log, group);
        }
        let abandoned = || Err(Error::internal("a commit was abandoned"));
        replies.iter().map(|reply| reply.get().cloned().unwrap_or_else(abandoned)).collect()
    }

    fn commit_group(&self, log: &mut Log, group: Vec<Request>) {
        let (mut catalog, mut logged, mut outcomes) = (Catalog::clone(&self.catalog()), Vec::new(), Vec::new());
        // A change that fails spoils its copy. That is rare, so the group shares one copy until it happens.
        let mut has_failed = false;
        while let Some(Request { change, .. }) = group.get(outcomes.len()) {
            let before = has_failed.then(|| catalog.clone());
            let coalesced = if has_failed { None } else { coalesce_writes(&catalog, &group[outcomes.len()..]) };
            let (change, count) = coalesced.unwrap_or_else(|| (change.clone(), 1));
            match (catalog.record(change), before) {
                (Ok((receipt, records)), _) => {
                    logged.extend(records);
                    outcomes.extend(std::iter::repeat_n(Ok(receipt), count));
                }
                (Err(error), Some(before)) => {
                    catalog = before;
                    outcomes.push(Err(error));
                }
                (Err(_), None) => {
                    (catalog, logged, outcomes, has_failed) = (Catalog::clone(&self.catalog()), vec![], vec![], true)
                }
            }
        }
        let written = log.append(&logged);
        if !logged.is_empty() {
            self.log_is_failing.store(written.is_err(), Ordering::Relaxed);
        }
        if written.is_ok() {
            catalog.log_bytes = log.bytes();
            self.publish(catalog);
        }
        for (Request { reply, .. }, outcome) in group.into_iter().zip(outcomes) {
            _ = reply.set(written.clone().and(outcome));
        }
    }
}

/// One change that does what the first of `requests` do, and how many those are. None of their rows is late.
///
/// Storing and logging a write costs about the same for one row as for a hundred. So small writes that are committed
/// together are made one, where nobody could tell.
fn coalesce_writes<'a>(catalog: &Catalog, requests: &'a [Request]) -> Option<(Change, usize)> {
    let changes = requests.iter().map(|request| &request.change);
    let changes = changes.map_while(|change| if let Change::Writes { writes } = change { Some(writes) } else { None });
    let first = changes.clone().next()?.first()?.edits.first()?;
    let now = changes.clone().filter_map(|writes| Some(writes.last()?.time)).max()?;
    let (stream, schema) = (catalog.stream(&first.target).ok()?, first.rows.batches.first()?.0.schema_ref());
    let mut watermark = stream.watermark;
    let mut plain_rows = |write: &'a Write| {
        let [Edit { target, rows: NewRows { batches, files, .. }, .. }] = &write.edits[..] else { return None };
        let [Batch(rows)] = &batches[..] else { return None };
        if *target != first.target || !files.is_empty() || rows.num_rows() > FEW_ROWS || rows.schema_ref() != schema {
            return None;
        }
        let times = time::times(rows.column(stream.time_column)).ok()?;
        let times = times.iter().map(|&time| if time == END { now } else { time });
        let (earliest, latest) = (times.clone().min()?, times.max()?);
        let is_on_time = earliest >= watermark;
        watermark = watermark.max(latest.saturating_sub(stream.options.delay));
        is_on_time.then_some(rows)
    };
    let plain = changes.map_while(|writes| writes.iter().map(&mut plain_rows).collect());
    let batches: Vec<Vec<_>> = plain.collect();
    if batches.iter().map(Vec::len).sum::<usize>() < 2 {
        return None;
    }
    let rows = concat_batches(schema, batches.iter().flatten().copied()).ok()?;
    let write = Write { edits: vec![Edit::new(first.target.clone(), rows.into())], time: now };
    Some((Change::Writes { writes: vec![write] }, batches.len()))
}
