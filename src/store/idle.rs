//! `idle_timeout`: moves the watermarks of quiet streams on at the clock's pace.

use std::collections::HashMap;

use super::catalog::Catalog;
use super::change::{Change, Target};
use super::stream::Stream;
use crate::time::{self, DAWN, SECOND};

/// It lives only as long as the process, so downtime does not count.
#[derive(Default)]
pub(crate) struct IdleClock {
    /// By stream id: its last position, and the moment up to which its silence has been accounted for.
    streams: HashMap<u64, (i64, i64)>,
}

impl IdleClock {
    /// The moves that are due at `now`, which is in nanoseconds on a clock that never goes back. Whether a topic is
    /// quiet is for its reader to say.
    pub fn moves(&mut self, catalog: &Catalog, now: i64) -> Vec<Change> {
        let (known, mut moves) = (std::mem::take(&mut self.streams), Vec::new());
        let can_move = |stream: &Stream| !stream.closed && stream.watermark != DAWN && stream.topic.is_none();
        for (name, stream) in catalog.streams().filter(|(_, stream)| can_move(stream)) {
            let (Some(timeout), last_position) = (stream.options.idle_timeout, stream.last_position) else { continue };
            let known = known.get(&stream.id).filter(|(position, _)| *position == last_position);
            let mut counted = known.map_or(now.saturating_add(timeout), |(_, counted)| *counted);
            if let Some(by) = stream.drift_in(now - counted) {
                moves.push(Change::Drift { target: Target { name: name.into(), id: stream.id }, last_position, by });
                counted += by;
            }
            self.streams.insert(stream.id, (last_position, counted));
        }
        moves
    }
}

impl Stream {
    /// How much of some idle time its watermark should move by now, if any.
    pub(crate) fn drift_in(&self, idle: i64) -> Option<i64> {
        // A part of a tick would make the current one late: today, in a `DATE` column.
        let tick = time::tick(self.time_field().data_type()).unwrap_or(1);
        // Each move costs a sync, so they come no more often than the timeout calls for.
        let least = (self.options.idle_timeout? / 4).clamp(1, SECOND);
        Some(idle / tick * tick).filter(|&by| by >= least)
    }
}
