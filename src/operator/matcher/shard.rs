//! The partitions whose keys hash to one share of the work.
//!
//! A partition keeps only the rows that it still needs. Its new rows are appended just before it is searched, and
//! partitions are visited in the order in which they lie in memory.

use std::hash::BuildHasher;

use arrow::array::RecordBatch;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::alarms::Alarms;
use super::columns::{GROUP_ROWS, limits_for, measure, name_partition, record_condition_errors, test_neighbours};
use super::grouping::share_of;
use super::paged::Paged;
use super::parcel::Parcel;
use super::plan::MatchPlan;
use crate::error::{Error, Result};
use crate::kernels::budget::Budget;
use crate::kernels::counting_sort::by_bucket;
use crate::kernels::keys::{Key, is_same};
use crate::operator::RowErrors;
use crate::pattern::{AcceptedRows, Frontier, Limits, Output, Partition, Scratch};
use crate::types::time::Time;

/// A partition takes about as much of the cache as so many rows.
const PARTITION_ROWS: u64 = 8;
/// In words. More is not kept, since it is not counted.
const MOST_ROOM: usize = 1 << 18;

pub(super) struct Shard {
    hasher: RandomState,
    ids: HashTable<u32>,
    /// These two are by id. Those whose ids are in `free` are blank.
    keys: Vec<Key>,
    partitions: Paged<Partition>,
    free: Vec<u32>,
    alarms: Alarms,
    /// Of the partitions that are at rest.
    partition_bytes: usize,
    open_attempts: usize,
}

/// What the shards of a matcher are given at once.
pub(super) struct Round<'a> {
    pub plan: &'a MatchPlan,
    pub parcels: &'a [Parcel],
    pub frontier: Frontier,
    pub limits: &'a Limits,
    pub errors: &'a RowErrors,
    /// Whether partitions are searched even if nothing has come for them.
    pub wakes_all: bool,
}

/// What one thread uses for one shard after another.
pub(super) struct Workspace {
    scratch: Scratch,
    /// Lent to one tape after another, so that new rows go to memory that is in cache.
    room: Vec<u64>,
    pub tally: Option<AcceptedRows>,
}

/// A reason to search a partition: rows of a parcel, or none.
#[derive(Clone, Copy, Default)]
struct Visit {
    id: u32,
    parcel: u32,
    first: u32,
    end: u32,
}

impl Workspace {
    pub fn new(tallies: bool) -> Self {
        Self { scratch: Scratch::default(), room: Vec::new(), tally: tallies.then(AcceptedRows::default) }
    }
}

impl Shard {
    pub fn new(hasher: &RandomState) -> Self {
        Self {
            hasher: hasher.clone(),
            ids: HashTable::new(),
            keys: Vec::new(),
            partitions: Paged::new(),
            free: Vec::new(),
            alarms: Alarms::new(),
            partition_bytes: 0,
            open_attempts: 0,
        }
    }

    /// Ends a partition's open attempts, with no match. Then it takes `rows`, which are only for `PREV` to read.
    pub fn pass_over(&mut self, plan: &MatchPlan, key: &[u8], rows: Option<(&Parcel, std::ops::Range<u32>)>) {
        let id = self.find_or_add(plan, key);
        let partition = self.wake(plan, id);
        if let Some((parcel, rows)) = rows {
            partition.tape.extend(&plan.engines.clause.layout, &parcel.tape, rows.start.into()..rows.end.into());
        }
        partition.pass_over(&plan.engines);
        self.put_to_rest(plan, id, true);
    }

    pub fn partition(&self, key: &[u8]) -> Option<&Partition> {
        self.find(key).map(|id| &self.partitions[id as usize])
    }

    #[inline]
    fn find(&self, key: &[u8]) -> Option<u32> {
        self.ids.find(self.hasher.hash_one(key), |&id| is_same(&self.keys[id as usize], key)).copied()
    }

    #[inline]
    fn find_or_add(&mut self, plan: &MatchPlan, key: &[u8]) -> u32 {
        self.find(key).unwrap_or_else(|| self.add(Key::from_slice(key), Partition::new(&plan.engines)))
    }

    /// Takes a partition from a snapshot, or from another shard.
    pub fn adopt(&mut self, plan: &MatchPlan, key: Key, partition: Partition) {
        let id = self.add(key, partition);
        self.put_to_rest(plan, id, false);
    }

    fn add(&mut self, key: Key, partition: Partition) -> u32 {
        let hash = self.hasher.hash_one(&key[..]);
        let id = self.free.pop().unwrap_or(self.partitions.len() as u32);
        if id as usize == self.partitions.len() {
            self.keys.push(key);
            self.partitions.push(partition);
        } else {
            (self.keys[id as usize], self.partitions[id as usize]) = (key, partition);
        }
        self.ids.insert_unique(hash, id, |&id| self.hasher.hash_one(&self.keys[id as usize][..]));
        id
    }

    /// The reasons to search, as the shard `index`. Those of one partition are together, in order.
    fn visits(&mut self, round: &Round<'_>, index: usize) -> Vec<Visit> {
        let mut visits = Vec::with_capacity(round.parcels.iter().map(|parcel| parcel.runs.of(index).len()).sum());
        if self.keys.len() < visits.capacity() {
            // Reading the keys in order brings them into cache sooner than the look-ups would.
            std::hint::black_box(self.keys.iter().step_by(2).fold(0, |all, key| all | key.len()));
        }
        for (number, parcel) in (0..).zip(round.parcels) {
            // Single rows will be read out of order.
            if let Some(rows) = parcel.runs.single_rows(index) {
                parcel.tape.warm(rows.start.into()..rows.end.into());
            }
            visits.extend(parcel.runs.of(index).map(|(key, rows)| Visit {
                id: self.find_or_add(round.plan, key),
                parcel: number,
                first: rows.start,
                end: rows.end,
            }));
        }
        self.alarms.ring(round.frontier.horizon, |id| visits.push(Visit { id, ..Visit::default() }));
        if round.wakes_all {
            visits.extend(self.ids.iter().map(|&id| Visit { id, ..Visit::default() }));
        }
        if self.partitions.len() > 8 * visits.len() {
            visits.sort_by_key(|visit| visit.id);
            return visits;
        }
        by_bucket(self.partitions.len(), visits.iter().map(|&visit| (visit.id as usize, visit))).0
    }

    /// Returns the matches that the round decides, as the shard `index`.
    pub fn search(
        &mut self,
        round: &Round<'_>,
        index: usize,
        workspace: &mut Workspace,
    ) -> Result<Option<RecordBatch>> {
        let (&Round { plan, frontier, errors, .. }, visits) = (round, self.visits(round, index));
        if visits.is_empty() {
            return Ok(None);
        }
        let limits = &limits_for(round.limits, errors);
        let (mut output, mut keys, mut group) = (Output::new(&plan.measured_codecs, limits), Vec::new(), Vec::new());
        for visits in visits.chunk_by(|a, b| a.id == b.id) {
            let tape = &self.partitions[visits[0].id as usize].tape;
            tape.warm(tape.first()..tape.end().min(tape.first() + PARTITION_ROWS));
        }
        let mut by_partition = visits.chunk_by(|a, b| a.id == b.id).peekable();
        let (Workspace { scratch, room, tally }, is_alone) = (workspace, plan.by_neighbours.terms.is_empty());
        while by_partition.peek().is_some() {
            let mut rows = 0;
            while let Some(visits) = by_partition.next_if(|_| rows < if is_alone { 1 } else { GROUP_ROWS }) {
                rows += self.append(round, visits, Some(&mut *room).filter(|_| is_alone)) + PARTITION_ROWS;
                group.push(visits[0].id);
            }
            let mut verdicts = test_neighbours(plan, group.iter().map(|&id| &self.partitions[id as usize]), frontier)?;
            for id in group.drain(..) {
                let (partition, before) = (&mut self.partitions[id as usize], output.rows());
                verdicts.apply_to(partition);
                _ = partition
                    .search(&plan.engines, frontier, limits, Budget::UNLIMITED, tally.as_ref(), scratch, &mut output)
                    .map_err(|error| name_partition(plan, &self.keys[id as usize], error))?;
                record_condition_errors(plan, &self.keys[id as usize], limits, errors)?;
                partition.tape.give_back(room);
                if output.rows() > before {
                    keys.push((Key::from_slice(&self.keys[id as usize]), output.rows() - before));
                }
                // A tally also counts rows that no attempt tests, and their `PREV` may reach further back.
                self.put_to_rest(plan, id, tally.is_none());
            }
        }
        if room.capacity() > MOST_ROOM {
            *room = Vec::new();
        }
        if self.free.len() > 3 * self.ids.len() + 1_024 {
            // That gives back the room of the partitions that have been forgotten.
            *self = self.split(plan, 1, 1).remove(0);
        }
        (output.rows() > 0).then(|| measure(plan, output, &mut keys, errors)).transpose()
    }

    /// Gives a partition the rows of its visits, and returns how many those are.
    #[inline]
    fn append(&mut self, round: &Round<'_>, visits: &[Visit], room: Option<&mut Vec<u64>>) -> u64 {
        let rows: u64 = visits.iter().map(|visit| u64::from(visit.end - visit.first)).sum();
        let (tape, layout) = (&mut self.wake(round.plan, visits[0].id).tape, &round.plan.engines.clause.layout);
        tape.reserve(rows, room);
        for visit in visits.iter().filter(|visit| visit.first < visit.end) {
            tape.extend(layout, &round.parcels[visit.parcel as usize].tape, visit.first.into()..visit.end.into());
        }
        rows
    }

    /// Takes a partition out of the totals, since it is about to change.
    #[inline]
    fn wake(&mut self, plan: &MatchPlan, id: u32) -> &mut Partition {
        let partition = &mut self.partitions[id as usize];
        self.partition_bytes -= partition.bytes();
        self.open_attempts -= partition.open_attempts(&plan.engines);
        partition
    }

    /// Counts the partition and sets its alarm, or forgets it if nothing depends on it.
    #[inline]
    fn put_to_rest(&mut self, plan: &MatchPlan, id: u32, may_forget: bool) {
        let partition = &mut self.partitions[id as usize];
        self.alarms.set(id, partition.alarm());
        if may_forget && partition.is_spent(&plan.engines) {
            let hash = self.hasher.hash_one(&std::mem::take(&mut self.keys[id as usize])[..]);
            _ = self.ids.find_entry(hash, |&known| known == id).map(|found| found.remove());
            *partition = Partition::new(&plan.engines);
            return self.free.push(id);
        }
        self.partition_bytes += partition.bytes();
        self.open_attempts += partition.open_attempts(&plan.engines);
    }

    /// Moves its partitions to `parts` new shards, which are its own share of `total`.
    pub fn split(&mut self, plan: &MatchPlan, parts: usize, total: usize) -> Vec<Self> {
        let mut shards = Vec::from_iter((0..parts).map(|_| Self::new(&self.hasher)));
        let Self { keys, partitions, mut free, hasher, .. } = std::mem::replace(self, Self::new(&shards[0].hasher));
        free.sort_unstable();
        for (_, (key, partition)) in
            (0..).zip(keys.into_iter().zip(partitions.into_items())).filter(|(id, _)| free.binary_search(id).is_err())
        {
            shards[share_of(hasher.hash_one(&key[..]), total) % parts].adopt(plan, key, partition);
        }
        shards
    }

    pub fn len(&self) -> usize {
        self.ids.len()
    }

    pub fn bytes(&self) -> usize {
        self.partition_bytes
            + self.partitions.capacity() * size_of::<Partition>()
            + self.keys.capacity() * size_of::<Key>()
            + self.alarms.bytes()
    }

    pub fn open_attempts(&self) -> usize {
        self.open_attempts
    }

    /// No deadline is before this.
    pub fn next_alarm(&self) -> Option<Time> {
        self.alarms.earliest()
    }

    pub fn partitions(&self) -> impl Iterator<Item = (&Key, &Partition)> {
        self.ids.iter().map(|&id| (&self.keys[id as usize], &self.partitions[id as usize]))
    }

    /// The size of the largest partition, and `error` as its fault.
    pub fn blame_largest(&self, plan: &MatchPlan, error: Error) -> Option<(usize, Error)> {
        let sizes = self.partitions().map(|(key, partition)| (partition.bytes(), key));
        sizes.max().filter(|(bytes, _)| *bytes > 0).map(|(bytes, key)| (bytes, name_partition(plan, key, error)))
    }
}
