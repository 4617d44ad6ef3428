//! The partitions whose keys hash to one share of the work.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use arrow::array::{BooleanArray, RecordBatch};
use hashbrown::HashTable;
use itertools::Itertools;

use super::parcel::{Parcel, Toggles};
use super::plan::{MatchPlan, OutputColumn};
use crate::error::{Code, Error, Result};
use crate::operator::expression::batch_of;
use crate::operator::keys::{Key, is_same};
use crate::operator::stamps::stamp_columns;
use crate::pattern::{Frontier, Limits, Output, Partition, Scratch, Tally, UNSURE};
use crate::render::ColumnText;
use crate::time::{END, Time};

/// Partitions are searched in groups of about this many rows, so that their tapes stay in cache between
/// the conditions and the search.
const GROUP_ROWS: u64 = 8_192;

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
            let id = match self.ids.find(hash, |&id| is_same(&self.entries[id as usize].key, key)) {
                Some(&id) => id,
                None => self.add(Entry::new(Key::from_slice(key), hash, Partition::new(&plan.engines))),
            };
            self.touch(id).partition.tape.extend(&plan.engines.clause.layout, &parcel.tape, rows);
        }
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
            let mut rows = 0;
            let more = rest.iter().take_while(|&&id| {
                let fresh = self.entries[id as usize].partition.fresh_rows(&plan.engines, frontier);
                let has_room = rows < GROUP_ROWS;
                rows += fresh.end - fresh.start;
                has_room
            });
            let (group, later) = rest.split_at(more.count());
            rest = later;
            self.test_neighbours(plan, group, frontier)?;
            for &id in group {
                let (entry, before) = (&mut self.entries[id as usize], output.rows());
                let searched = entry.partition.search(
                    &plan.engines,
                    frontier,
                    limits,
                    self.tally.as_ref(),
                    &mut self.scratch,
                    &mut output,
                );
                searched.map_err(|error| entry.blame(plan, error))?;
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

    /// Evaluates, for the fresh rows of these partitions, the terms that read neighbouring rows.
    fn test_neighbours(&mut self, plan: &MatchPlan, ids: &[u32], frontier: Frontier) -> Result<()> {
        let (terms, engines) = (&plan.by_neighbours, &plan.engines);
        if terms.terms.is_empty() {
            return Ok(());
        }
        let partitions = || ids.iter().map(|&id| &self.entries[id as usize].partition);
        let rows = partitions().map(|partition| partition.fresh_rows(engines, frontier).count()).sum();
        let columns = terms.reads.iter().zip(&terms.codecs).map(|(&(column, offset), codec)| {
            let (mut builder, cell) = (codec.builder(), engines.clause.layout.cell(column));
            partitions().for_each(|partition| {
                builder.push_neighbours(&partition.tape, partition.fresh_rows(engines, frontier), offset, cell)
            });
            builder.finish()
        });
        let batch = batch_of(&terms.schema, columns.collect::<Result<Vec<_>>>()?, rows)?;
        let mut toggles = Toggles::new(rows);
        for (flag, term) in &terms.terms {
            match term.test(&batch) {
                Ok(passed) => toggles.reject(*flag, &passed),
                // It may have failed on a row that no attempt will ask it about.
                Err(_) => toggles.is_unsure = true,
            }
        }
        let (unsure, mut rejected) = (if toggles.is_unsure { UNSURE } else { 0 }, toggles.rejected.iter());
        for &id in ids {
            let partition = &mut self.entries[id as usize].partition;
            let fresh = partition.fresh_rows(engines, frontier);
            partition
                .tape
                .flags_mut(fresh)
                .zip(&mut rejected)
                .for_each(|(flags, rejected)| *flags = *flags & !rejected | unsure);
        }
        Ok(())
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
            .map(|entry| (entry.bytes, entry.blame(plan, error)))
    }
}

impl Entry {
    fn new(key: Key, hash: u64, partition: Partition) -> Self {
        Self { key, hash, partition, bytes: 0, open_attempts: 0, alarm: END, is_touched: false }
    }

    /// Names the key in `error`.
    fn blame(&self, plan: &MatchPlan, error: Error) -> Error {
        let describe = || {
            let names = plan.spec.partition_by.iter().map(|&column| plan.spec.input.field(column).name());
            let pairs = names.zip(plan.keys.decode([&self.key].into_iter())?).map(|(name, column)| {
                Ok(format!("{name} = {}", ColumnText::new(&column)?.get(0)?.as_deref().unwrap_or("NULL")))
            });
            pairs.collect::<Result<Vec<_>>>()
        };
        match describe() {
            Ok(pairs) if !pairs.is_empty() && error.code() != Code::Cancelled => {
                error.within(format!("in the partition {}", pairs.join(", ")))
            }
            _ => error,
        }
    }
}

/// Evaluates the output columns. `keys` has each partition's key and its number of rows.
fn measure(plan: &MatchPlan, output: Output, keys: &[(Key, usize)]) -> Result<RecordBatch> {
    let (columns, stamps) = output.finish()?;
    let measured = batch_of(&plan.measured_schema, columns, stamps.len())?;
    let key_of_row: arrow::array::UInt32Array =
        (0..).zip(keys).flat_map(|(index, (_, rows))| std::iter::repeat_n(index, *rows)).collect::<Vec<u32>>().into();
    let keys = plan.keys.decode(keys.iter().map(|(key, _)| key))?;
    let matched = stamps
        .iter()
        .any(|stamp| !stamp.matched)
        .then(|| stamps.iter().map(|stamp| stamp.matched).collect::<BooleanArray>());
    let columns = plan.outputs.iter().map(|output| match (output, &matched) {
        (OutputColumn::Key(index), _) => Ok(arrow::compute::take(&keys[*index], &key_of_row, None)?),
        (OutputColumn::Input(index), _) => Ok(measured.column(*index).clone()),
        (OutputColumn::Measure(expression), None) => expression.evaluate(&measured),
        (OutputColumn::Measure(expression), Some(matched)) => expression.evaluate_where(&measured, matched),
    });
    let columns: Vec<_> = columns.collect::<Result<_>>()?;
    batch_of(&plan.schema, columns.into_iter().chain(stamp_columns(&stamps)), stamps.len())
}
