//! `idle_timeout`: moves the watermarks of quiet streams on at the clock's pace.

use std::collections::{BTreeSet, HashMap};

use super::catalog::reachable;
use super::change::Change;
use super::options::IdleTimeout;
use super::shared::Store;
use super::stream::Stream;
use super::write::Target;
use crate::types::time::{self, MIN_TIME, SECOND};

impl Store {
    /// The ids of the streams whose watermark some query waits for, directly or not.
    fn awaited_streams(&self) -> BTreeSet<u64> {
        let catalog = self.catalog();
        let stream = |id: u64| catalog.stream_by_id(id).map(|(_, stream)| stream);
        let is_awaited = |&(id, waits): &(u64, bool)| stream(id).is_some_and(|it| waits || it.latest > it.watermark);
        let awaited = self.time_waiters.keys().into_iter().filter(is_awaited).map(|(id, _)| id).collect();
        reachable(awaited, |id| stream(id).into_iter().flat_map(|it| catalog.inputs_of(it)).map(|(_, input)| input.id))
    }

    /// How long a stream must be quiet before its watermark follows the clock, if it is to do so now.
    pub fn idle_timeout_of(&self, stream: &Stream) -> Option<i64> {
        stream.idle_timeout().filter(|_| !stream.idles_on_demand() || self.awaited_streams().contains(&stream.id))
    }
}

/// Measures how long each stream has been quiet. It lives only as long as the process, so downtime does not count.
#[derive(Default)]
pub(crate) struct IdleClock {
    /// By stream id: its last position, and the moment up to which its silence has been accounted for.
    streams: HashMap<u64, (i64, i64)>,
}

impl IdleClock {
    /// The moves that are due at `now`, which is in nanoseconds on a clock that never goes back. Whether a topic is
    /// quiet is for its reader to say.
    pub fn moves(&mut self, store: &Store, now: i64) -> Vec<Change> {
        let (known, mut moves, mut awaited) = (std::mem::take(&mut self.streams), Vec::new(), None);
        let can_move = |stream: &Stream| !stream.closed && stream.watermark != MIN_TIME;
        for (name, stream) in store.catalog().written_streams().filter(|(_, stream)| can_move(stream)) {
            let (Some(timeout), last_position) = (stream.idle_timeout(), stream.last_position) else { continue };
            let known = known.get(&stream.id).filter(|(position, _)| *position == last_position);
            let mut counted = known.map_or(now.saturating_add(timeout), |(_, counted)| *counted);
            if let Some(by) = stream.idle_advance(now - counted)
                && (!stream.idles_on_demand()
                    || awaited.get_or_insert_with(|| store.awaited_streams()).contains(&stream.id))
            {
                let target = Target { name: name.into(), id: stream.id };
                moves.push(Change::AdvanceIdle { target, last_position, by });
                counted += by;
            }
            self.streams.insert(stream.id, (last_position, counted));
        }
        moves
    }
}

impl Stream {
    /// By default only a stream whose rows take their times from the clock has one, since those are never late.
    fn idle_timeout(&self) -> Option<i64> {
        match self.options.idle_timeout {
            IdleTimeout::Off => None,
            IdleTimeout::After(timeout) => Some(timeout),
            IdleTimeout::Auto => self.was_stamped.then_some(SECOND),
        }
    }

    /// Each move costs a sync, so by default none is made unless a query waits for it.
    fn idles_on_demand(&self) -> bool {
        self.options.idle_timeout == IdleTimeout::Auto
    }

    /// How much of some idle time its watermark should move by now, if any.
    pub(crate) fn idle_advance(&self, idle: i64) -> Option<i64> {
        // A part of a tick would make the current one late: today, in a `DATE` column.
        let tick = time::tick(self.time_field().data_type()).unwrap_or(1);
        // Each move costs a sync, so they come no more often than the timeout calls for.
        let least = (self.idle_timeout()? / 4).clamp(1, SECOND);
        Some(idle / tick * tick).filter(|&by| by >= least)
    }
}
