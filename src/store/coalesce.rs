//! Makes one write of small ones that are committed together, where nobody could tell.
//!
//! Storing and logging a write costs about the same for one row as for a hundred.

use arrow::compute::concat_batches;

use super::catalog::Catalog;
use super::change::Change;
use super::format::Batch;
use super::write::{Edit, NewRows, Write};
use crate::types::time::{self, END};

const FEW_ROWS: usize = 256;

/// One change that does what the first of `changes` do, and how many those are. None of their rows is late.
pub(super) fn coalesce_writes<'a>(
    catalog: &Catalog,
    changes: impl Iterator<Item = &'a Change> + Clone,
) -> Option<(Change, usize)> {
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
    let write = Write::new(vec![Edit::new(first.target.clone(), rows.into())], now);
    Some((Change::Writes { writes: vec![write] }, batches.len()))
}
