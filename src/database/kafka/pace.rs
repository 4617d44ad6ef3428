//! Which partitions hold the watermark back.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::store::{Cursors, Stream, StreamOptions};
use crate::time::{self, DAWN, Time};

/// Answers that are further apart than this were held up, and so may the producers have been.
const LONGEST_GAP: Duration = Duration::from_secs(2);

/// It lasts for one connection, so the time without one is no silence.
#[derive(Default)]
pub(super) struct Pace {
    /// By partition: when it last had a message, or was first read.
    heard: BTreeMap<i32, Instant>,
    /// When the brokers last said where the partitions end.
    surveyed: Option<Instant>,
    /// While all partitions are idle: the nanoseconds of that which the watermark has not moved by.
    idle_time: Option<i64>,
}

impl Pace {
    pub fn hear(&mut self, partitions: impl Iterator<Item = i32>) {
        let now = Instant::now();
        for partition in partitions {
            self.heard.insert(partition, now);
            self.idle_time = None;
        }
    }

    pub fn knows(&self, partition: i32) -> bool {
        self.heard.contains_key(&partition)
    }

    /// Those that have been silent for `idle_timeout`.
    pub fn silent(&self, options: &StreamOptions) -> impl Iterator<Item = i32> {
        let timeout = options.idle_timeout.map_or(Duration::MAX, |timeout| Duration::from_nanos(timeout as u64));
        self.heard.iter().filter(move |(_, heard)| heard.elapsed() >= timeout).map(|(&partition, _)| partition)
    }

    /// Takes the news of which partitions are read to their ends, and returns those that are idle.
    pub fn survey(&mut self, is_read: impl Fn(&i32) -> bool, options: &StreamOptions) -> Vec<i32> {
        let now = Instant::now();
        let mut gap = self.surveyed.replace(now).map_or(Duration::ZERO, |last| now - last);
        if gap > LONGEST_GAP {
            self.heard.values_mut().for_each(|heard| *heard = now.min(*heard + gap));
            gap = Duration::ZERO;
        }
        let idle = Vec::from_iter(self.silent(options).filter(is_read));
        let longer = self.idle_time.map_or(0, |time| time + gap.as_nanos() as i64);
        self.idle_time = (idle.len() == self.heard.len()).then_some(longer);
        idle
    }

    /// How far the watermark is to move on with the clock.
    pub fn take_drift(&mut self, stream: &Stream) -> Option<i64> {
        self.idle_time.take_if(|_| stream.watermark == DAWN);
        let idle_time = self.idle_time.as_mut()?;
        stream.drift_in(*idle_time).inspect(|by| *idle_time -= by)
    }
}

/// That of the slowest partition which is not idle. If they all are, that of the fastest.
pub(super) fn watermark(cursors: &Cursors, idle: &[i32], options: &StreamOptions) -> Time {
    let active = cursors.iter().filter(|(partition, _)| !idle.contains(partition)).map(|(_, cursor)| cursor.latest);
    let latest = active.min().or_else(|| cursors.values().map(|cursor| cursor.latest).max());
    time::shifted(latest.unwrap_or(DAWN), -options.delay)
}
