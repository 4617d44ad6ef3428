//! Counts the readers of each stream that wait for its watermark, so that an idle stream moves only if one does.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

/// Says whether one reader of a stream has results that only a later watermark can decide.
pub(crate) struct TimeWaiter {
    waits: AtomicBool,
    /// How many readers of the stream wait.
    waiting: Arc<AtomicUsize>,
}

impl TimeWaiter {
    pub fn set(&self, waits: bool) {
        match (self.waits.swap(waits, Ordering::Relaxed), waits) {
            (false, true) => _ = self.waiting.fetch_add(1, Ordering::Relaxed),
            (true, false) => _ = self.waiting.fetch_sub(1, Ordering::Relaxed),
            _ => {}
        }
    }
}

impl Drop for TimeWaiter {
    fn drop(&mut self) {
        self.set(false);
    }
}

/// The count of each stream that has readers, by its id.
#[derive(Default)]
pub(super) struct TimeWaiters(Mutex<HashMap<u64, Weak<AtomicUsize>>>);

impl TimeWaiters {
    pub fn register(&self, stream: u64) -> TimeWaiter {
        let all = &mut *self.0.lock();
        if all.len() == all.capacity() {
            all.retain(|_, waiting| waiting.strong_count() > 0);
            all.reserve(all.len());
        }
        let waiting = all.get(&stream).and_then(Weak::upgrade).unwrap_or_default();
        all.insert(stream, Arc::downgrade(&waiting));
        TimeWaiter { waits: false.into(), waiting }
    }

    /// The id of each stream that has readers, and whether any of them waits.
    pub fn streams(&self) -> Vec<(u64, bool)> {
        let all = self.0.lock();
        all.iter().filter_map(|(id, waiting)| Some((*id, waiting.upgrade()?.load(Ordering::Relaxed) > 0))).collect()
    }
}
