//! Which jobs to wake when a stream changes.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::scheduler::Waker;

/// The wakers of the jobs that read each stream. With it, a write costs nothing for the queries of other streams.
#[derive(Default)]
pub(super) struct Listeners {
    /// By the id of the stream, and a number of the listener's own.
    wakers: Mutex<BTreeMap<(u64, u64), Waker>>,
    next_number: AtomicU64,
}

/// Keeps a job among the listeners of one stream.
pub(super) struct Listener(Arc<Listeners>, (u64, u64));

fn of_stream(stream: u64) -> RangeInclusive<(u64, u64)> {
    (stream, 0)..=(stream, u64::MAX)
}

impl Listeners {
    pub fn add(self: &Arc<Self>, stream: u64, waker: Waker) -> Listener {
        let key = (stream, self.next_number.fetch_add(1, Ordering::Relaxed));
        self.wakers.lock().insert(key, waker);
        Listener(self.clone(), key)
    }

    pub fn has_any(&self, stream: u64) -> bool {
        self.wakers.lock().range(of_stream(stream)).next().is_some()
    }

    pub fn wake(&self, stream: u64) {
        // A wake-up can drop a job that has just ended, and with it its listener.
        let wakers = Vec::from_iter(self.wakers.lock().range(of_stream(stream)).map(|(_, waker)| waker.clone()));
        wakers.iter().for_each(Waker::wake);
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.0.wakers.lock().remove(&self.1);
    }
}
