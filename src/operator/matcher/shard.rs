//! The partitions whose keys hash to one share of the work.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use arrow::array::RecordBatch;
use hashbrown::HashTable;
use itertools::Itertools;

use super::columns::{blame, group_length, measure, test_neighbours};
use super::parcel::Parcel;
use super::plan::MatchPlan;
use crate::error::{Error, Result};
use crate::keys::{Key, is_same};
use crate::pattern::{Frontier, Limits, Output, Partition, Scratch, Tally};
use crate::time::{END, Time};

struct Entry {
    key: Key,
    hash: u64,
    partition: Partition,
    /// What the shard's totals count for it.
    bytes: usize,
    open_attempts: u32,
    /// The time of its newest entry in the shard's alarms.
    alarm: Time,
    is_touched: bool,
}

#[derive(Default)]
pub(super) struct Shard {
    ids: HashTable<u32>,
    /// By id. Those whose ids are in `free` are blank.
    entries: Vec<Entry>,
    free: Vec<u32>,
    /// The partitions to search, because a row came or a deadline passed.
    touched: Vec<u32>,
    /// Deadlines, so that the watermark wakes only the partitions that wait for it. Some are stale.
    alarms: BinaryHeap<Reverse<(Time, u32)>>,
    scratch: Scratch,
    partition_bytes: usize,
    open_attempts: usize,
    pub tally: Option<Tally>,
}

impl Shard {
    /// Takes its own rows, as the shard `index` of so many.
    pub fn append(&mut self, plan: &MatchPlan, parcel: &Parcel, index: usize, shards: usize) {
        for (hash, key, rows) in parcel.runs(index, shards) {
            let id = self.find_or_add(plan, hash, key);
            self.touch(id).partition.tape.extend(&plan.engines.clause.layout, &parcel.tape, rows);
        }
    }

    /// Likewise for rows that are only for `PREV` to read. Their partitions have no open attempt.
    pub fn pass_over(&mut self, plan: &MatchPlan, parcel: &Parcel, index: usize, shards: usize) {
        for (hash, key, rows) in parcel.runs(index, shards) {
            let id = self.find_or_add(plan, hash, key);
            self.entries[id as usize].partition.tape.extend(&plan.engines.clause.layout, &parcel.tape, rows);
            self.give_up(plan, hash, key);
        }
    }

    /// Ends a partition's open attempts, with no match.
    pub fn give_up(&mut self, plan: &MatchPlan, hash: u64, key: &[u8]) {
        if let Some(id) = self.find(hash, key) {
            self.entries[id as usize].partition.pass_over(&plan.engines);
            self.put_to_rest(plan, id);
        }
    }

    pub fn partition(&self, hash: u64, key: &[u8]) -> Option<&Partition> {
        self.find(hash, key).map(|id| &self.entries[id as usize].partition)
    }

    #[inline]
    fn find(&self, hash: u64, key: &[u8]) -> Option<u32> {
        self.ids.find(hash, |&id| is_same(&self.entries[id as usize].key, key)).copied()
    }

    #[inline]
    fn find_or_add(&mut self, plan: &MatchPlan, hash: u64, key: &[u8]) -> u32 {
        self.find(hash, key)
            .unwrap_or_else(|| self.add(Entry::new(Key::from_slice(key), hash, Partition::new(&plan.engines))))
    }

    /// Takes a restored partition, to be searched.
    pub fn adopt(&mut self, key: &[u8], hash: u64, partition: Partition) {
        let id = self.add(Entry::new(Key::from_slice(key), hash, partition));
        self.touch(id);
    }

    fn add(&mut self, entry: Entry) -> u32 {
        let hash = entry.hash;
        let id = self.free.pop().unwrap_or(self.entries.len() as u32);
        match self.entries.get_mut(id as usize) {
            Some(blank) => *blank = entry,
            None => self.entries.push(entry),
        }
        self.ids.insert_unique(hash, id, |&id| self.entries[id as usize].hash);
        id
    }

    #[inline]
    fn touch(&mut self, id: u32) -> &mut Entry {
        let entry = &mut self.entries[id as usize];
        if !std::mem::replace(&mut entry.is_touched, true) {
            self.touched.push(id);
        }
        entry
    }

    /// Returns the matches that the appended rows and `frontier` decide.
    pub fn search(&mut self, plan: &MatchPlan, frontier: Frontier, limits: &Limits) -> Result<Option<RecordBatch>> {
        while let Some(&Reverse((time, id))) = self.alarms.peek().filter(|Reverse((time, _))| *time <= frontier.horizon)
        {
            self.alarms.pop();
            if self.entries[id as usize].alarm == time {
                self.touch(id).alarm = END;
            }
        }
        if frontier.ended {
            self.ids.iter().copied().collect_vec().into_iter().for_each(|id| _ = self.touch(id));
        }
        if self.touched.is_empty() {
            return Ok(None);
        }
        let touched = std::mem::take(&mut self.touched);
        let (mut output, mut keys) = (Output::new(&plan.measured_codecs, limits), Vec::new());
        let mut rest = &touched[..];
        while !rest.is_empty() {
            let partition = |id: &u32| &self.entries[*id as usize].partition;
            let (group, later) = rest.split_at(group_length(plan, rest.iter().map(partition), frontier));
            rest = later;
            let mut verdicts = test_neighbours(plan, group.iter().map(partition), frontier)?;
            for &id in group {
                let (entry, before) = (&mut self.entries[id as usize], output.rows());
                verdicts.mark(&mut entry.partition);
                let searched = entry.partition.search(
                    &plan.engines,
                    frontier,
                    limits,
                    self.tally.as_ref(),
                    &mut self.scratch,
                    &mut output,
                );
                searched.map_err(|error| blame(plan, &entry.key, error))?;
                if output.rows() > before {
                    keys.push((entry.key.clone(), output.rows() - before));
                }
                self.put_to_rest(plan, id);
            }
        }
        if self.free.len() > 3 * self.ids.len() {
            self.shrink();
        }
        (output.rows() > 0).then(|| measure(plan, output, &keys)).transpose()
    }

    /// After a search: forgets the partition if nothing depends on it, or else sets its alarm.
    fn put_to_rest(&mut self, plan: &MatchPlan, id: u32) {
        let entry = &mut self.entries[id as usize];
        entry.is_touched = false;
        self.partition_bytes -= entry.bytes;
        self.open_attempts -= entry.open_attempts as usize;
        // A tally also counts rows that no attempt tests, and their `PREV` may reach further back.
        if entry.partition.is_spent(&plan.engines) && self.tally.is_none() {
            _ = self.ids.find_entry(entry.hash, |&known| known == id).map(|found| found.remove());
            *entry = Entry::new(Key::new(), 0, Partition::new(&plan.engines));
            return self.free.push(id);
        }
        entry.bytes = entry.partition.bytes();
        entry.open_attempts = entry.partition.open_attempts(&plan.engines) as u32;
        self.partition_bytes += entry.bytes;
        self.open_attempts += entry.open_attempts as usize;
        if entry.partition.alarm() < entry.alarm {
            entry.alarm = entry.partition.alarm();
            self.alarms.push(Reverse((entry.alarm, id)));
        }
    }

    /// Gives back the room of the partitions that have been forgotten.
    fn shrink(&mut self) {
        let mut old: Vec<_> = std::mem::take(&mut self.entries).into_iter().map(Some).collect();
        (self.free, self.alarms, self.entries) = (Vec::new(), BinaryHeap::new(), Vec::with_capacity(self.ids.len()));
        for entry in std::mem::take(&mut self.ids).into_iter().filter_map(|id| old[id as usize].take()) {
            let (alarm, id) = (entry.alarm, self.add(entry));
            self.alarms.extend((alarm != END).then_some(Reverse((alarm, id))));
        }
    }

    pub fn bytes(&self) -> usize {
        self.partition_bytes
            + self.entries.capacity() * size_of::<Entry>()
            + self.alarms.capacity() * size_of::<(Time, u32)>()
    }

    pub fn open_attempts(&self) -> usize {
        self.open_attempts
    }

    /// No deadline is before this.
    pub fn next_alarm(&self) -> Option<Time> {
        self.alarms.peek().map(|Reverse((time, _))| *time)
    }

    pub fn partitions(&self) -> impl Iterator<Item = (&Key, &Partition)> {
        self.ids.iter().map(|&id| &self.entries[id as usize]).map(|entry| (&entry.key, &entry.partition))
    }

    /// The size of the largest partition, and `error` as its fault.
    pub fn blame_largest(&self, plan: &MatchPlan, error: Error) -> Option<(usize, Error)> {
        self.entries
            .iter()
            .max_by_key(|entry| entry.bytes)
            .filter(|entry| entry.bytes > 0)
            .map(|entry| (entry.bytes, blame(plan, &entry.key, error)))
    }
}

impl Entry {
    fn new(key: Key, hash: u64, partition: Partition) -> Self {
        Self { key, hash, partition, bytes: 0, open_attempts: 0, alarm: END, is_touched: false }
    }
}
