//! All partitions of a matcher, divided into shards, and the rows that wait to be searched in them.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use itertools::Itertools;
use rayon::prelude::*;

use super::packing::{PACK_ROWS, PARALLEL_ROWS, PackedBatch, SHARDS_PER_THREAD, pack, tape_of};
use super::plan::MatchPlan;
use super::shard::Shard;
use crate::error::Result;
use crate::kernels::keys::Key;
use crate::kernels::parallel::grain;
use crate::operator::expression::batch_of;
use crate::operator::runtime::{KEY_GROUPS, SECTION_ROWS, Save, Section, mismatch, shard_of, slices_of};
use crate::pattern::{Bookmark, Open, Partition, Progress, Tape};
use crate::store::format::snapshot::{self, Attempt, KEYS, ROWS, TOTALS};
use crate::types::time::{MIN_TIME, Time};

/// With more partitions than this, a shard's would not stay in cache while it is searched.
const SHARD_PARTITIONS: usize = 1_024;

/// The state of a matcher. It routes rows by key group itself, since it packs them in the same pass.
pub(in crate::operator) struct Shards {
    pub(super) plan: Arc<MatchPlan>,
    /// A power of two of them. They are split as the work grows.
    pub(super) all: Vec<Shard>,
    /// The rows that have come since the last round began.
    pub(super) packed: Vec<PackedBatch>,
    pub rows_in: u64,
    /// The time of the last row that has one.
    pub(super) latest: Time,
}

impl Shards {
    pub(super) fn new(plan: Arc<MatchPlan>) -> Self {
        Self { plan, all: vec![Shard::default()], packed: Vec::new(), rows_in: 0, latest: MIN_TIME }
    }

    pub(super) fn partition_count(&self) -> usize {
        self.all.iter().map(Shard::len).sum()
    }

    /// For each partition that has open attempts, the times of the first and last rows that they span.
    pub fn undecided(&self) -> impl Iterator<Item = (&Key, (Time, Time))> {
        self.all.iter().flat_map(Shard::partitions).filter_map(|(key, partition)| Some((key, partition.undecided()?)))
    }

    pub(super) fn undecided_of(&self, key: &[u8]) -> Option<(Time, Time)> {
        self.all[shard_of(key, self.all.len())].partition(key)?.undecided()
    }

    /// Ends the open attempts of one partition, with no match.
    pub(super) fn abandon(&mut self, key: &[u8]) {
        let shard = shard_of(key, self.all.len());
        self.all[shard].change(&self.plan, key, true, |partition| partition.pass_over(&self.plan.engines));
    }

    /// Gives partitions rows that start no attempt, and are there only for `PREV` to read.
    pub(super) fn add_context(&mut self, rows: &RecordBatch) -> Result<()> {
        let (batch, engines) = (pack(&self.plan, rows, self.rows_in, self.all.len())?, &self.plan.engines);
        for (index, shard) in self.all.iter_mut().enumerate() {
            for (key, rows) in batch.runs.of(index) {
                shard.change(&self.plan, key, true, |partition| {
                    partition.tape.extend(&engines.clause.layout, &batch.tape, rows.start.into()..rows.end.into());
                    partition.pass_over(engines);
                });
            }
        }
        self.rows_in += rows.num_rows() as u64;
        Ok(())
    }

    /// Packs rows for the next round. They then take less room than their batches, and those are still in cache.
    pub(super) fn pack(&mut self, batches: &[RecordBatch]) -> Result<()> {
        let (first_ordinal, mut slices) = (self.rows_in, Vec::new());
        for slice in slices_of(batches, PACK_ROWS) {
            let ordinal = self.rows_in;
            self.rows_in += slice.num_rows() as u64;
            slices.push((slice, ordinal));
        }
        let is_large = self.rows_in - first_ordinal >= PARALLEL_ROWS as u64;
        self.split(is_large);
        let (plan, shards) = (&*self.plan, self.all.len());
        let packing = slices.par_iter().with_min_len(grain(is_large)).with_max_len(1);
        let packing = packing.map(|(batch, ordinal)| pack(plan, batch, *ordinal, shards));
        self.packed.append(&mut packing.collect::<Result<_>>()?);
        Ok(())
    }

    /// A query that gets a few rows at a time keeps one shard, since each has a cost in every round.
    pub(super) fn split(&mut self, is_parallel: bool) {
        let for_threads = if is_parallel { SHARDS_PER_THREAD * rayon::current_num_threads() } else { 1 };
        let wanted = for_threads.max(self.partition_count() / SHARD_PARTITIONS).next_power_of_two().min(KEY_GROUPS);
        if wanted > self.all.len() && self.packed.is_empty() && !self.plan.spec.partition_by.is_empty() {
            let parts = wanted / self.all.len();
            self.all = self.all.par_iter_mut().flat_map_iter(|shard| shard.split(&self.plan, parts, wanted)).collect();
        }
    }

    /// Saves each key's bookmark and pending rows. A restart runs its open attempts again on those.
    pub fn save(&self, save: Save<'_>) -> Result<()> {
        for part in &self.all.iter().flat_map(Shard::partitions).chunks(SECTION_ROWS) {
            let part = part.map(|(key, it)| (key, &it.tape, it.bookmark(&self.plan.engines))).collect_vec();
            let records = part.iter().map(|(.., bookmark)| to_record(bookmark));
            save(self.section(KEYS, part.iter().map(|(key, ..)| *key))?.with_records(records))?;
            let rows = part.iter().flat_map(|&(key, tape, ref it)| it.rows.clone().map(move |row| (key, tape, row)));
            for rows in &rows.chunks(SECTION_ROWS) {
                let rows = rows.collect_vec();
                save(self.section(ROWS, rows.iter().map(|(key, ..)| *key))?.with_rows(self.columns_of(&rows)?))?;
            }
        }
        save(Section::new(TOTALS).with_records([snapshot::Matcher { rows_in: self.rows_in, latest: self.latest }]))
    }

    fn section<'a>(&self, name: &str, keys: impl ExactSizeIterator<Item = &'a Key>) -> Result<Section> {
        let tags = vec![0; keys.len()];
        Section::new(name).with_keys(self.plan.keys.decode(keys)?, tags)
    }

    /// That of the saved rows: the ordinal, the time, and the input columns that tapes have.
    fn saved_schema(&self) -> SchemaRef {
        let stamps = ["__reprise_ordinal", "__reprise_time"].map(|name| Field::new(name, DataType::Int64, true));
        let stored = self.plan.stored.iter().map(|(it, _)| self.plan.spec.input.field(*it).clone().with_nullable(true));
        Arc::new(Schema::new(stamps.into_iter().chain(stored).collect_vec()))
    }

    fn columns_of(&self, rows: &[(&Key, &Tape, u64)]) -> Result<RecordBatch> {
        let integers = |of: fn(&Tape, u64) -> i64| {
            Ok(Arc::new(Int64Array::from_iter_values(rows.iter().map(|&(_, tape, row)| of(tape, row)))) as ArrayRef)
        };
        let stored = self.plan.stored.iter().enumerate().map(|(index, (_, codec))| {
            let (mut builder, cell) = (codec.builder(), self.plan.engines.clause.layout.cell(index));
            rows.iter().for_each(|&(_, tape, row)| builder.push_cell(tape, Some(row), cell));
            builder.finish()
        });
        let stamps = [integers(|tape, row| tape.ordinal(row) as i64), integers(Tape::time)];
        batch_of(&self.saved_schema(), stamps.into_iter().chain(stored).collect::<Result<Vec<_>>>()?, rows.len())
    }

    pub fn restore(&mut self, section: &Section) -> Result<()> {
        if section.name == TOTALS {
            let totals: snapshot::Matcher = section.record()?;
            (self.rows_in, self.latest) = (totals.rows_in, totals.latest);
            return Ok(());
        }
        self.split(false);
        let (plan, count, shards) = (&*self.plan, section.tags.len(), self.all.len());
        let schema = Schema::new(plan.spec.key_types().map(|it| Field::new("key", it, true)).collect_vec());
        let keys = plan.keys.encode(section.keys(&schema.into())?.columns())?;
        if section.name == KEYS {
            for (key, record) in (0..count).map(|entry| keys.get(entry)).zip(section.records()?) {
                let partition = Partition::resume(&plan.engines, from_record(record));
                self.all[shard_of(key, shards)].adopt(plan, Key::from_slice(key), partition);
            }
            return Ok(());
        }
        let rows = section.rows(&self.saved_schema())?;
        let [ordinals, times] = [0, 1].map(|column| rows.column(column).as_primitive::<Int64Type>().values());
        let place_of = |column| plan.stored.iter().position(|(it, _)| *it == column).ok_or_else(mismatch);
        let input = |column| Ok(rows.column(2 + place_of(column)?).clone());
        let all = Vec::from_iter(0..count as u32);
        let tape = tape_of(plan, count, input, &all, |row| (ordinals[row] as u64, times[row]))?;
        for run in all.chunk_by(|&a, &b| keys.get(a as usize) == keys.get(b as usize)) {
            let (key, first) = (keys.get(run[0] as usize), u64::from(run[0]));
            let (layout, rows) = (&plan.engines.clause.layout, first..first + run.len() as u64);
            self.all[shard_of(key, shards)].change(plan, key, false, |it| it.tape.extend(layout, &tape, rows));
        }
        Ok(())
    }
}

fn to_record(Bookmark { rows, untested, progress }: &Bookmark) -> snapshot::Bookmark {
    let Progress { ref open, next, matches, floor, covered } = *progress;
    let open = open.iter().map(|&Open { start, reported }| Attempt { start, reported }).collect();
    snapshot::Bookmark { first_row: rows.start, untested: *untested, open, next, matches, floor, covered }
}

/// Its rows are appended afterwards.
fn from_record(record: snapshot::Bookmark) -> Bookmark {
    let snapshot::Bookmark { first_row, untested, open, next, matches, floor, covered } = record;
    let open = open.into_iter().map(|Attempt { start, reported }| Open { start, reported }).collect();
    Bookmark { rows: first_row..first_row, untested, progress: Progress { open, next, matches, floor, covered } }
}
