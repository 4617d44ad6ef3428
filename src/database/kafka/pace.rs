//! Which partitions hold the watermark back.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::store::{Cursors, StreamOptions};
use crate::time::{self, DAWN, Time};

/// It lasts for one connection, so the time without one is no silence.
#[derive(Default)]
pub(super) struct Pace {
    /// By partition: when it last had a message, or was first read.
    heard: BTreeMap<i32, Instant>,
}

impl Pace {
    pub fn hear(&mut self, partitions: impl Iterator<Item = i32>) {
        let now = Instant::now();
        self.heard.extend(partitions.map(|partition| (partition, now)));
    }

    pub fn knows(&self, partition: i32) -> bool {
        self.heard.contains_key(&partition)
    }

    /// Those that have been silent for `idle_timeout`.
    pub fn silent(&self, options: &StreamOptions) -> impl Iterator<Item = i32> {
        let timeout = options.idle_timeout.map_or(Duration::MAX, |timeout| Duration::from_nanos(timeout as u64));
        self.heard.iter().filter(move |(_, heard)| heard.elapsed() >= timeout).map(|(&partition, _)| partition)
    }
}

/// That of the slowest partition which is not idle. If they all are, that of the fastest.
pub(super) fn watermark(cursors: &Cursors, idle: &[i32], options: &StreamOptions) -> Time {
    let active = cursors.iter().filter(|(partition, _)| !idle.contains(partition)).map(|(_, cursor)| cursor.latest);
    let latest = active.min().or_else(|| cursors.values().map(|cursor| cursor.latest).max());
    time::shifted(latest.unwrap_or(DAWN), -options.delay)
}
