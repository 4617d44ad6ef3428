//! The partitions of some key groups, and the search in them.
//!
//! A partition keeps only the rows that it still needs. Its new rows are appended just before it is searched, and
//! partitions are visited in the order in which they lie in memory.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::hash::BuildHasher;
use std::ops::{Index, IndexMut, Range};

use arrow::array::RecordBatch;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::columns::{Collector, GROUP_ROWS};
use super::packing::PackedBatch;
use super::plan::MatchPlan;
use super::timers::Timers;
use crate::error::Result;
use crate::kernels::budget::Budget;
use crate::kernels::counting_sort::by_bucket;
use crate::kernels::keys::{Key, is_same};
use crate::operator::runtime::{Rank, RowErrors, shard_of};
use crate::pattern::{Frontier, Limits, Partition, Scratch};
use crate::types::time::MIN_TIME;

/// A partition takes about as much of the cache as so many rows.
const PARTITION_ROWS: u64 = 8;
/// A larger spare buffer is not kept, since it is not counted.
const MOST_SPARE_WORDS: usize = 1 << 18;

/// The partitions that one thread searches at a time.
#[derive(Default)]
pub(super) struct Shard {
    hasher: RandomState,
    ids: HashTable<u32>,
    /// These two are by id. Those whose ids are in `free` are blank.
    keys: Vec<Key>,
    partitions: Paged,
    free: Vec<u32>,
    pub timers: Timers,
    /// Of the partitions that are at rest.
    partition_bytes: usize,
    pub open_attempts: usize,
    /// Present while it has work left in the current round.
    search: Option<Search>,
}

/// How far a shard has come in a round.
#[derive(Default)]
struct Search {
    /// The shard's place among the matcher's.
    index: usize,
    /// The visits that are still to be made, once they have been listed.
    visits: Option<std::vec::IntoIter<Visit>>,
    /// The partitions that have run out of budget, by the lowest rank that each can still emit.
    suspended: BinaryHeap<Reverse<(Rank, u32)>>,
}

/// What the shards of a matcher are given at once.
pub(super) struct Round<'a> {
    pub plan: &'a MatchPlan,
    pub batches: &'a [PackedBatch],
    pub frontier: Frontier,
    pub limits: &'a Limits,
    pub errors: &'a RowErrors,
    /// For one call of one shard.
    pub budget: Budget,
    /// Whether partitions are searched even if nothing has come for them.
    pub wakes_all: bool,
    /// Whether matches are ranked by when they were decided, and not only by their first rows.
    pub is_by_time: bool,
}

/// What one thread uses for one shard after another.
#[derive(Default)]
pub(super) struct Workspace {
    pub scratch: Scratch,
    /// Lent to one tape after another, so that new rows go to memory that is in cache.
    spare: Vec<u64>,
}

/// A reason to search a partition: rows of a batch, or none.
#[derive(Clone, Copy, Default)]
struct Visit {
    id: u32,
    batch: u32,
    first: u32,
    end: u32,
}

impl Shard {
    /// Changes the partition that has `key` outside a search. If `may_forget`, it is dropped if that leaves it spent.
    pub fn change(&mut self, plan: &MatchPlan, key: &[u8], may_forget: bool, change: impl FnOnce(&mut Partition)) {
        let id = self.find_or_add(plan, key);
        change(self.check_out(plan, id));
        self.check_in(plan, id, may_forget);
    }

    pub fn partition(&self, key: &[u8]) -> Option<&Partition> {
        self.find(key).map(|id| &self.partitions[id])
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
        self.check_in(plan, id, false);
    }

    fn add(&mut self, key: Key, partition: Partition) -> u32 {
        let hash = self.hasher.hash_one(&key[..]);
        let id = self.free.pop().unwrap_or(self.partitions.len() as u32);
        if id as usize == self.partitions.len() {
            self.keys.push(key);
            self.partitions.push(partition);
        } else {
            (self.keys[id as usize], self.partitions[id]) = (key, partition);
        }
        self.ids.insert_unique(hash, id, |&id| self.hasher.hash_one(&self.keys[id as usize][..]));
        id
    }

    /// The reasons to search, as the shard `index`. Those of one partition are together, in order.
    fn visits(&mut self, round: &Round<'_>, index: usize) -> Vec<Visit> {
        let mut visits = Vec::with_capacity(round.batches.iter().map(|batch| batch.runs.of(index).len()).sum());
        if self.keys.len() < visits.capacity() {
            // Reading the keys in order brings them into cache sooner than the look-ups would.
            std::hint::black_box(self.keys.iter().step_by(2).fold(0, |all, key| all | key.len()));
        }
        for (number, batch) in (0..).zip(round.batches) {
            // Single rows will be read out of order.
            if let Some(rows) = batch.runs.single_rows(index) {
                batch.tape.warm(rows.start.into()..rows.end.into());
            }
            let visit = |id, rows: Range<u32>| Visit { id, batch: number, first: rows.start, end: rows.end };
            visits.extend(batch.runs.of(index).map(|(key, rows)| visit(self.find_or_add(round.plan, key), rows)));
        }
        self.timers.fire(round.frontier.horizon, |id| visits.push(Visit { id, ..Visit::default() }));
        if round.wakes_all {
            visits.extend(self.ids.iter().map(|&id| Visit { id, ..Visit::default() }));
        }
        if self.partitions.len() > 8 * visits.len() {
            visits.sort_by_key(|visit| visit.id);
        } else {
            (visits, _) = by_bucket(self.partitions.len(), visits.iter().map(|&visit| (visit.id as usize, visit)));
        }
        for own in visits.chunk_by(|a, b| a.id == b.id) {
            let tape = &self.partitions[own[0].id].tape;
            tape.warm(tape.first()..tape.end().min(tape.first() + PARTITION_ROWS));
        }
        visits
    }

    pub fn begin_round(&mut self, index: usize) {
        self.search = Some(Search { index, ..Search::default() });
    }

    /// The lowest rank that it can still emit in this round, unless it is done with that.
    pub fn bound(&self) -> Option<Rank> {
        match self.search.as_ref()? {
            Search { visits: Some(visits), suspended, .. } if visits.len() == 0 => suspended.peek().map(|it| it.0.0),
            _ => Some((MIN_TIME, i64::MIN)),
        }
    }

    /// Goes on with the round, and returns the matches that it finds within the budget.
    ///
    /// Each partition is first searched once. Those that were suspended then go on a little at a time, the one that is
    /// furthest behind first, so that their matches can be merged without holding them all.
    pub fn search(&mut self, round: &Round<'_>, workspace: &mut Workspace) -> Result<Option<RecordBatch>> {
        let Some(Search { index, visits, mut suspended }) = self.search.take() else { return Ok(None) };
        let mut visits = visits.unwrap_or_else(|| self.visits(round, index).into_iter());
        if visits.len() == 0 && suspended.is_empty() {
            return Ok(None);
        }
        let (&Round { plan, frontier, budget, .. }, Workspace { scratch, spare }) = (round, workspace);
        // The count of accepted rows includes rows that no attempt tests, and their `PREV` may reach further back.
        let (may_forget, is_alone) = (scratch.accepted.is_none(), plan.by_neighbours.terms.is_empty());
        let (mut found, mut group) = (Collector::new(plan, round.limits, round.errors, scratch), Vec::new());
        while visits.len() > 0 || !suspended.is_empty() {
            let (is_resumed, mut turn) = (visits.len() == 0, budget);
            if !is_resumed {
                // A group has as many partitions as have their conditions evaluated together.
                let mut rows = 0;
                while rows < if is_alone { 1 } else { GROUP_ROWS }
                    && let Some(own) = visits.as_slice().chunk_by(|a, b| a.id == b.id).next()
                {
                    rows += self.append(round, own, Some(&mut *spare).filter(|_| is_alone)) + PARTITION_ROWS;
                    group.push(own[0].id);
                    visits.nth(own.len() - 1);
                }
                found.test(group.iter().map(|&id| &self.partitions[id]), frontier)?;
            } else if let Some(Reverse((_, id))) = suspended.pop() {
                turn = budget.with_bytes(found.output.bytes() + budget.bytes / (suspended.len() + 1));
                self.check_out(plan, id);
                group.push(id);
            }
            for id in group.drain(..) {
                let partition = &mut self.partitions[id];
                if found.search(&self.keys[id as usize], partition, frontier, turn)? {
                    let rank = match partition.next_output_bound() {
                        (time, _) if round.is_by_time => (time, i64::MAX),
                        (_, ordinal) => (0, ordinal.try_into().unwrap_or(i64::MAX)),
                    };
                    suspended.push(Reverse((rank, id)));
                }
                partition.tape.give_back(spare);
                self.check_in(plan, id, may_forget);
            }
            if is_resumed && found.output.bytes() >= budget.bytes || found.scratch.is_out_of_time(budget) {
                break;
            }
        }
        if spare.capacity() > MOST_SPARE_WORDS {
            *spare = Vec::new();
        }
        if visits.len() > 0 || !suspended.is_empty() {
            self.search = Some(Search { index, visits: Some(visits), suspended });
        } else if self.free.len() > 3 * self.ids.len() + 1_024 {
            // That gives back the room of the partitions that have been forgotten.
            *self = self.split(plan, 1, 1).remove(0);
        }
        Ok(found.finish()?.0)
    }

    /// Gives a partition the rows of its visits, and returns how many those are.
    #[inline]
    fn append(&mut self, round: &Round<'_>, visits: &[Visit], spare: Option<&mut Vec<u64>>) -> u64 {
        let rows: u64 = visits.iter().map(|visit| u64::from(visit.end - visit.first)).sum();
        let (tape, layout) = (&mut self.check_out(round.plan, visits[0].id).tape, &round.plan.engines.clause.layout);
        tape.reserve(rows, spare);
        for visit in visits.iter().filter(|visit| visit.first < visit.end) {
            tape.extend(layout, &round.batches[visit.batch as usize].tape, visit.first.into()..visit.end.into());
        }
        rows
    }

    /// Takes a partition out of the totals, since it is about to change.
    #[inline]
    fn check_out(&mut self, plan: &MatchPlan, id: u32) -> &mut Partition {
        let partition = &mut self.partitions[id];
        self.partition_bytes -= partition.bytes();
        self.open_attempts -= partition.open_attempts(&plan.engines);
        partition
    }

    /// Counts the partition and sets its timer, or forgets it if nothing depends on it.
    #[inline]
    fn check_in(&mut self, plan: &MatchPlan, id: u32, may_forget: bool) {
        let partition = &mut self.partitions[id];
        self.timers.set(id, partition.alarm);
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
        let mut shards = Vec::from_iter((0..parts).map(|_| Self::default()));
        let Self { keys, partitions, mut free, .. } = std::mem::take(self);
        free.sort_unstable();
        let all = (0..).zip(keys.into_iter().zip(partitions.pages.into_iter().flatten()));
        for (_, (key, partition)) in all.filter(|(id, _)| free.binary_search(id).is_err()) {
            shards[shard_of(&key, total) % parts].adopt(plan, key, partition);
        }
        shards
    }

    pub fn len(&self) -> usize {
        self.ids.len()
    }

    pub fn bytes(&self) -> usize {
        let lists = self.partitions.capacity() * size_of::<Partition>() + self.keys.capacity() * size_of::<Key>();
        self.partition_bytes + lists + self.timers.bytes()
    }

    pub fn partitions(&self) -> impl Iterator<Item = (&Key, &Partition)> {
        self.ids.iter().map(|&id| (&self.keys[id as usize], &self.partitions[id]))
    }
}

const PAGE: usize = 64;

/// The partitions of a shard, by id, in a list that grows by small pages.
///
/// A `Vec` would be up to half empty, and would leave as much again to the allocator each time it grew.
#[derive(Default)]
struct Paged {
    /// All but the last are full.
    pages: Vec<Vec<Partition>>,
}

impl Paged {
    #[inline]
    fn len(&self) -> usize {
        self.pages.last().map_or(0, |last| (self.pages.len() - 1) * PAGE + last.len())
    }

    fn capacity(&self) -> usize {
        self.len() + self.pages.last().map_or(0, |last| last.capacity() - last.len())
    }

    fn push(&mut self, item: Partition) {
        let page = self.len() / PAGE;
        if page == self.pages.len() {
            // Most queries of one key never have a second item.
            self.pages.push(Vec::with_capacity(if page == 0 { 1 } else { PAGE }));
        }
        self.pages[page].push(item);
    }
}

impl Index<u32> for Paged {
    type Output = Partition;

    #[inline]
    fn index(&self, id: u32) -> &Partition {
        &self.pages[id as usize / PAGE][id as usize % PAGE]
    }
}

impl IndexMut<u32> for Paged {
    #[inline]
    fn index_mut(&mut self, id: u32) -> &mut Partition {
        &mut self.pages[id as usize / PAGE][id as usize % PAGE]
    }
}
