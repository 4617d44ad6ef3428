//! Which partitions hold the watermark back.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::store::{Cursors, Stream, StreamOptions};
use crate::types::time::{self, MIN_TIME, Time};

/// Answers that are further apart than this were held up, and so may the producers have been.
const LONGEST_GAP: Duration = Duration::from_secs(2);

/// Tracks which partitions of a topic are idle. It lasts for one connection, so time without one does not count.
#[derive(Default)]
pub(super) struct Idleness {
    /// By partition: when it last had a message, or was first read.
    last_active: BTreeMap<i32, Instant>,
    /// The partitions that have had no message since the client came to their end: that end, and since when it is known.
    drained: BTreeMap<i32, Option<(i64, Instant)>>,
    /// When the brokers last said where the partitions end.
    ends_checked: Option<Instant>,
    /// While all partitions are idle: the nanoseconds of that which the watermark has not moved by.
    idle_time: Option<i64>,
}

impl Idleness {
    pub fn note_messages(&mut self, partitions: impl Iterator<Item = i32>) {
        let now = Instant::now();
        for partition in partitions {
            self.last_active.insert(partition, now);
            self.drained.remove(&partition);
            self.idle_time = None;
        }
    }

    /// For partitions that are read for the first time.
    pub fn note_partitions(&mut self, partitions: impl Iterator<Item = i32>) {
        let new = Vec::from_iter(partitions.filter(|partition| !self.last_active.contains_key(partition)));
        self.note_messages(new.into_iter());
    }

    /// Takes the client's word that it has come to the end of some partitions.
    pub fn note_drained(&mut self, partitions: impl IntoIterator<Item = i32>) {
        self.drained.extend(partitions.into_iter().map(|partition| (partition, None)));
    }

    /// Whether nothing is left to read of a partition that ends at `end`, though its cursor is before that. The client's
    /// word may be older than a new message, so it counts once the end has stood still for a while and none has come.
    pub fn is_drained(&mut self, partition: i32, end: i64) -> bool {
        self.drained.get_mut(&partition).is_some_and(|seen| {
            seen.take_if(|(seen, _)| *seen != end);
            seen.get_or_insert((end, Instant::now())).1.elapsed() > LONGEST_GAP
        })
    }

    /// Those that have been silent for `idle_timeout`.
    pub fn silent(&self, idle_timeout: Option<i64>) -> impl Iterator<Item = i32> {
        let timeout = idle_timeout.map_or(Duration::MAX, |timeout| Duration::from_nanos(timeout as u64));
        self.last_active.iter().filter(move |(_, last)| last.elapsed() >= timeout).map(|(&partition, _)| partition)
    }

    /// Takes the news of which partitions are read to their ends, and returns those that are idle.
    pub fn find_idle(&mut self, is_read: impl Fn(&i32) -> bool, idle_timeout: Option<i64>) -> Vec<i32> {
        let now = Instant::now();
        let mut gap = self.ends_checked.replace(now).map_or(Duration::ZERO, |last| now - last);
        if gap > LONGEST_GAP {
            self.last_active.values_mut().for_each(|last| *last = now.min(*last + gap));
            gap = Duration::ZERO;
        }
        let idle = Vec::from_iter(self.silent(idle_timeout).filter(is_read));
        let longer = self.idle_time.map_or(0, |time| time + gap.as_nanos() as i64);
        self.idle_time = (idle.len() == self.last_active.len()).then_some(longer);
        idle
    }

    /// How far the watermark is to move on with the clock.
    pub fn take_idle_advance(&mut self, stream: &Stream) -> Option<i64> {
        self.idle_time.take_if(|_| stream.watermark == MIN_TIME);
        let idle_time = self.idle_time.as_mut()?;
        stream.idle_advance(*idle_time).inspect(|by| *idle_time -= by)
    }
}

/// That of the slowest partition which is not idle. If they all are, that of the fastest.
pub(super) fn watermark(cursors: &Cursors, idle: &[i32], options: &StreamOptions) -> Time {
    let active = cursors.iter().filter(|(partition, _)| !idle.contains(partition)).map(|(_, cursor)| cursor.latest);
    let latest = active.min().or_else(|| cursors.values().map(|cursor| cursor.latest).max());
    time::shifted(latest.unwrap_or(MIN_TIME), -options.delay)
}

#[cfg(test)]
mod tests {
    use super::{Idleness, LONGEST_GAP};

    /// librdkafka's test cluster cannot compact, so this stands for a partition that ends in an empty batch.
    #[test]
    fn a_partition_is_read_once_the_client_has_come_to_an_end_that_stands_still() {
        let mut idleness = Idleness::default();
        idleness.note_drained([0, 1, 2]);
        assert_eq!([0, 1, 2, 3].map(|partition| idleness.is_drained(partition, 10)), [false; 4]);
        std::thread::sleep(LONGEST_GAP);
        idleness.note_messages([1].into_iter());
        assert_eq!(
            [(0, 10), (1, 10), (2, 11), (3, 10)].map(|(it, end)| idleness.is_drained(it, end)),
            [true, false, false, false]
        );
    }
}
