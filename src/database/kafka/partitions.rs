//! Whether each partition still has what the stream has read of it, so that reading can go on after that.
//!
//! An offset does not tell. A partition that is truncated grows again, and a topic that is created anew counts from zero.
//! So the last message that was read is read once more, and must be the same.

use std::collections::{BTreeMap, BTreeSet};

use super::message::Message;
use crate::error::{Code, Error};
use crate::store::{Cursor, Cursors, Mark};

/// Why a partition cannot be read on.
#[derive(Clone, Copy, Debug)]
pub(super) struct Gap {
    /// Where the stream was to go on.
    pub next: i64,
    /// Where it can.
    pub nearest: i64,
    is_rewritten: bool,
}

impl Gap {
    pub fn error(&self, stream: &str, partition: i32) -> Error {
        let Self { next, nearest, is_rewritten } = self;
        let (which, edge) = if next < nearest { ("were not read", "starts") } else { ("were read", "ended") };
        let (message, remedy) = if *is_rewritten {
            let message = format!(
                "the topic has been created anew or truncated: partition {partition} has other messages before \
                 offset {next} than those that were read"
            );
            (message, format!("reads all that it has, from offset {nearest}"))
        } else {
            let message = format!(
                "the broker has deleted messages that {which}: partition {partition} was to go on at offset {next}, \
                 but {edge} at {nearest}"
            );
            (message, "goes on from there".into())
        };
        Code::WrongState.error(message).with_hint(format!("ALTER STREAM {stream} SKIP DELETED MESSAGES {remedy}."))
    }
}

/// The partitions that one client has been given.
#[derive(Default)]
pub(super) struct Partitions {
    joined: BTreeSet<i32>,
    /// Those whose last message has yet to come again, each with its first offset.
    unconfirmed: BTreeMap<i32, (Mark, i64)>,
}

impl Partitions {
    pub fn has(&self, partition: i32) -> bool {
        self.joined.contains(&partition)
    }

    /// Returns the offset to read from, of a partition that has those from `start` to `end`.
    pub fn join(&mut self, partition: i32, cursor: &Cursor, start: i64, end: i64) -> Result<i64, Gap> {
        let nearest = cursor.next.min(end).max(start);
        if nearest != cursor.next {
            return Err(Gap { next: cursor.next, nearest, is_rewritten: false });
        }
        self.joined.insert(partition);
        let last = cursor.last.filter(|last| last.offset >= start);
        self.unconfirmed.extend(last.map(|last| (partition, (last, start))));
        Ok(last.map_or(cursor.next, |last| last.offset))
    }

    /// Takes out the messages that have been read before. Compaction may have removed the one that is looked for.
    pub fn confirm(&mut self, messages: &mut Vec<Message>, cursors: &Cursors) -> Result<(), (i32, Gap)> {
        let next = |partition| cursors.get(&partition).map_or(0, |cursor| cursor.next);
        for Message { partition, mark, .. } in messages.iter() {
            if let Some((last, start)) = self.unconfirmed.remove(partition)
                && *mark != last
                && mark.offset < next(*partition)
            {
                return Err((*partition, Gap { next: next(*partition), nearest: start, is_rewritten: true }));
            }
        }
        messages.retain(|message| message.mark.offset >= next(message.partition));
        Ok(())
    }
}
