//! What a reader tells others about its topic.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;

use super::partitions::Gap;
use crate::error::Error;
use crate::store::Topic;

/// What a reader has last heard from the brokers.
#[derive(Clone, Debug, Default)]
pub(crate) struct Status {
    /// By partition, the offset after its last message.
    pub ends: BTreeMap<i32, i64>,
    pub idle: Vec<i32>,
    /// Why it is not reading.
    pub error: Option<Error>,
    /// By partition. One stays until it is skipped, since a partition that grows again would hide it.
    pub(super) gaps: BTreeMap<i32, Gap>,
}

impl Status {
    /// How many offsets are yet to be read, once that is known.
    pub fn lag(&self, topic: &Topic) -> Option<i64> {
        let behind = |(partition, end): (_, &i64)| (end - topic.cursors.get(partition).map_or(0, |at| at.next)).max(0);
        (!self.ends.is_empty()).then(|| self.ends.iter().map(behind).sum())
    }
}

/// What the thread of a reader shares with the rest of the database.
#[derive(Default)]
pub(super) struct Shared {
    pub status: Mutex<Status>,
    pub must_stop: AtomicBool,
}
