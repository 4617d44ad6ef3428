//! `idle_timeout`: moves the watermarks of quiet streams on at the clock's pace.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::Store;
use super::change::{Change, Target};
use super::options::IdleTimeout;
use super::stream::Stream;
use crate::types::time::{self, MIN_TIME, SECOND};

/// Says whether one reader of a stream has results that only a later watermark can decide.
pub(crate) struct TimeWaiter(Arc<AtomicBool>);

impl TimeWaiter {
    pub fn set(&self, waits: bool) {
        self.0.store(waits, Ordering::Relaxed);
    }
}

/// Each with the id of its stream.
#[derive(Default)]
pub(super) struct TimeWaiters(Mutex<Vec<(u64, Weak<AtomicBool>)>>);

impl Store {
    pub fn time_waiter(&self, stream: u64) -> TimeWaiter {
        let (waiter, all) = (TimeWaiter(Arc::default()), &mut self.time_waiters.0.lock());
        if all.len() == all.capacity() {
            all.retain(|(_, waiter)| waiter.strong_count() > 0);
        }
        all.push((stream, Arc::downgrade(&waiter.0)));
        waiter
    }

    /// The ids of the streams whose watermark some query waits for, at any remove.
    fn awaited_streams(&self) -> HashSet<u64> {
        let catalog = self.catalog();
        let by_id = HashMap::<_, _>::from_iter(catalog.streams().map(|(_, stream)| (stream.id, stream)));
        let waits = |(id, waiter): &(u64, Weak<AtomicBool>)| {
            let (stream, waits) = (by_id.get(id)?, waiter.upgrade()?.load(Ordering::Relaxed));
            (waits || stream.latest > stream.watermark).then_some(*stream)
        };
        let (mut pending, mut awaited) =
            (Vec::from_iter(self.time_waiters.0.lock().iter().filter_map(waits)), HashSet::new());
        while let Some(stream) = pending.pop() {
            if awaited.insert(stream.id) {
                pending.extend(catalog.inputs_of(stream).map(|(_, input)| input));
            }
        }
        awaited
    }

    /// How long a stream must be quiet before its watermark follows the clock, if it is to do so now.
    pub fn idle_timeout_of(&self, stream: &Stream) -> Option<i64> {
        stream.idle_timeout().filter(|_| !stream.idles_on_demand() || self.awaited_streams().contains(&stream.id))
    }
}

/// It lives only as long as the process, so downtime does not count.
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
        let can_move = |stream: &Stream| !stream.closed && stream.watermark != MIN_TIME && stream.topic.is_none();
        for (name, stream) in store.catalog().streams().filter(|(_, stream)| can_move(stream)) {
            let (Some(timeout), last_position) = (stream.idle_timeout(), stream.last_position) else { continue };
            let known = known.get(&stream.id).filter(|(position, _)| *position == last_position);
            let mut counted = known.map_or(now.saturating_add(timeout), |(_, counted)| *counted);
            if let Some(by) = stream.drift_in(now - counted)
                && (!stream.idles_on_demand()
                    || awaited.get_or_insert_with(|| store.awaited_streams()).contains(&stream.id))
            {
                moves.push(Change::Drift { target: Target { name: name.into(), id: stream.id }, last_position, by });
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
    pub(crate) fn drift_in(&self, idle: i64) -> Option<i64> {
        // A part of a tick would make the current one late: today, in a `DATE` column.
        let tick = time::tick(self.time_field().data_type()).unwrap_or(1);
        // Each move costs a sync, so they come no more often than the timeout calls for.
        let least = (self.idle_timeout()? / 4).clamp(1, SECOND);
        Some(idle / tick * tick).filter(|&by| by >= least)
    }
}
