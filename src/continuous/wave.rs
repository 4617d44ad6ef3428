//! Reads the next rows of a stream for the members of a cohort, with as few scans as will do.

use itertools::Itertools;
use rayon::prelude::*;

use super::runner::Runner;
use crate::error::Result;
use crate::kernels::parallel::grain;
use crate::store::{Catalog, Key, Progress, RowsByKey, Selection, Store, Stream, bytes_of};

/// Fewer members than this are served on the caller's thread.
pub(super) const PARALLEL_MEMBERS: usize = 16;

/// The members that share a scan. It starts at the last of them, and takes each along as it gets there.
#[derive(PartialEq, Eq, Hash)]
struct Wave {
    /// These two keep a backfill from holding up the members that want only new rows.
    is_in_front: bool,
    is_from_now: bool,
    /// They want the late rows before this position. A chunk does not say which of its rows were late.
    late_end: i64,
}

/// Offers rows to those of `runners` that are behind `stream`.
pub(super) fn offer(
    store: &Store,
    catalog: &Catalog,
    stream: &Stream,
    column: &str,
    runners: Vec<&mut Runner>,
) -> Result<()> {
    let goal = stream.released();
    let behind = runners.into_iter().filter_map(|runner| {
        let wants_late_rows = stream.late_count > 0 && !runner.has_been_level();
        let feed = runner.keyed_feed().filter(|feed| !feed.progress.covers(goal))?;
        let Selection { late, .. } = feed.unread();
        let late_end = if wants_late_rows && !late.is_empty() { late.end } else { 0 };
        Some((feed.progress.through, Wave { is_in_front: false, is_from_now: feed.is_from_now(), late_end }, runner))
    });
    let behind = behind.collect_vec();
    let front = behind.iter().map(|(through, ..)| *through).max();
    let waves = behind
        .into_iter()
        .map(|(through, wave, runner)| (Wave { is_in_front: Some(through) == front, ..wave }, runner));
    let waves = waves.into_group_map();
    let bytes = store.limits.unit / waves.len().max(1);
    for (Wave { late_end, .. }, mut runners) in waves {
        let selection = Selection { late: 0..late_end, through: goal.through, ..union(stream, &mut runners)? };
        let (mut chunks, mut held, mut reached) = (Vec::new(), 0, goal);
        for chunk in stream.scan(&selection)? {
            let chunk = chunk?;
            let last = chunk.last_key();
            held += bytes_of(&chunk.rows);
            chunks.push(chunk);
            if held >= bytes {
                reached = Progress { through: last, finished: false };
                break;
            }
        }
        let (rows, grain) = (RowsByKey::new(chunks, column)?, grain(runners.len() >= PARALLEL_MEMBERS));
        runners.par_iter_mut().with_min_len(grain).try_for_each(|runner| runner.offer(catalog, &rows, reached))?;
    }
    Ok(())
}

/// The columns, and the rows that were on time, that any of `runners` has yet to read.
fn union(stream: &Stream, runners: &mut [&mut Runner]) -> Result<Selection> {
    let (mut names, mut after, mut first_position) = (Vec::new(), Key::MAX, i64::MAX);
    for feed in runners.iter_mut().filter_map(|runner| runner.keyed_feed()) {
        let unread = feed.unread();
        (after, first_position) = (after.min(unread.after), first_position.min(unread.on_time.start));
        for name in &feed.columns {
            names.extend((!names.contains(&name)).then_some(name));
        }
    }
    let schema = stream.stored_schema();
    let columns = names.into_iter().map(|name| schema.index_of(name)).try_collect()?;
    Ok(Selection { after, on_time: first_position..i64::MAX, ..Selection::all(columns) })
}
