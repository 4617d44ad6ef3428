//! Matches ranges of keys' rows, each on its own. The attempts must be independent.
//!
//! A match's ordinal here is the rank of its first row among those of its key and time. So it is the same
//! whichever range the match is found in.

use std::ops::Range;

use arrow::array::RecordBatch;
use datafusion::execution::memory_pool::MemoryReservation;
use rayon::prelude::*;

use super::columns::{Collector, GROUP_ROWS};
use super::packing::{PACK_ROWS, PARALLEL_ROWS, SHARDS_PER_THREAD, tape_of};
use super::plan::MatchPlan;
use crate::error::Result;
use crate::kernels::budget::Budget;
use crate::kernels::parallel::grain;
use crate::operator::runtime::{Resources, RowErrors, slices_of};
use crate::pattern::{Frontier, Limits, Partition, Scratch, Tape};
use crate::store::Probes;
use crate::types::time::{self, MIN_TIME, Time};

/// No range is known to have no more rows.
const MORE_TO_COME: Frontier = Frontier { horizon: MIN_TIME, ended: false };

/// Matches the rows that some probes have found, with a partition for each probe.
pub(in crate::operator) struct RangeMatcher<'a> {
    plan: &'a MatchPlan,
    probes: &'a Probes,
    /// By probe.
    lanes: Vec<Lane>,
    limits: Limits,
    errors: RowErrors,
    memory: MemoryReservation,
}

/// The search in the rows of one probe.
struct Lane {
    partition: Partition,
    /// The rows before this are there only for `PREV`.
    from: Time,
    /// How many of those there must be.
    context_rows: u64,
    lacks_context: bool,
    last_tie: (Time, u64),
    rows_in: u64,
}

/// The rows that a slice has for each lane.
struct PackedSlice {
    tape: Tape,
    /// In order of lane, each with how many of its rows are context.
    runs: Vec<(usize, Range<u64>, u64)>,
}

/// Stamped matches, with the probes that they are of and how many each has.
pub(in crate::operator) type Found = (RecordBatch, Vec<(usize, usize)>);

impl<'a> RangeMatcher<'a> {
    /// Attempts start at `starts`, by probe. The input has no row before `first_time`.
    pub fn new(
        plan: &'a MatchPlan,
        probes: &'a Probes,
        starts: impl Iterator<Item = Time>,
        first_time: Time,
        resources: &Resources,
    ) -> Self {
        let lanes = probes.all().iter().zip(starts).map(|(probe, from)| Lane {
            partition: Partition::new(&plan.engines),
            from,
            context_rows: if probe.times.start > first_time { plan.context_rows() } else { 0 },
            lacks_context: false,
            last_tie: (MIN_TIME, 0),
            rows_in: 0,
        });
        let (limits, memory) = (resources.limits(), resources.reserve("MATCH_RECOGNIZE"));
        Self { plan, probes, lanes: lanes.collect(), limits, errors: resources.errors.clone(), memory }
    }

    pub fn rows_in(&self) -> u64 {
        self.lanes.iter().map(|lane| lane.rows_in).sum()
    }

    /// After the last push: the time before which every attempt of a probe is over. `None` if the probe did not
    /// reach back far enough for `PREV`, and so was not matched.
    pub fn over_before(&self, probe: usize) -> Option<Time> {
        let (lane, end) = (&self.lanes[probe], self.probes.all()[probe].times.end);
        (!lane.lacks_context).then(|| lane.partition.undecided().map_or(end, |(first, _)| first))
    }

    /// Takes rows in order, wanted or not. The last push has a `horizon`, up to which deadlines have passed.
    pub fn push(&mut self, batches: &[RecordBatch], horizon: Option<Time>) -> Result<Vec<Found>> {
        let rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
        let is_large = rows >= PARALLEL_ROWS;
        let slices: Vec<_> = slices_of(batches, PACK_ROWS).collect();
        let slices: Vec<_> =
            slices.par_iter().with_min_len(grain(is_large)).map(|slice| self.pack(slice)).collect::<Result<_>>()?;

        let shares = if is_large { SHARDS_PER_THREAD * rayon::current_num_threads() } else { 1 };
        let mut lanes = std::mem::take(&mut self.lanes);
        let share = lanes.len().div_ceil(shares).max(1);
        let shares = lanes.par_chunks_mut(share).enumerate().with_min_len(grain(is_large)).with_max_len(1);
        let searching = shares.map(|(index, lanes)| {
            self.append(lanes, index * share, &slices);
            self.search(lanes, index * share, horizon)
        });
        let found: Result<_> = searching.filter_map(Result::transpose).collect();
        self.lanes = lanes;
        let found = found?;
        let held = self.lanes.iter().map(|lane| size_of::<Lane>() + lane.partition.bytes()).sum();
        self.memory.try_resize(held).map_err(|_| Limits::exceeded())?;
        Ok(found)
    }

    fn pack(&self, slice: &RecordBatch) -> Result<PackedSlice> {
        let (plan, rows) = (self.plan, self.plan.conform(slice)?);
        let (index, times) = (plan.index(&rows)?, time::times(rows.column(plan.spec.order_by[0].0))?);
        let mut wanted = self.probes.rows_in(&index, &times);
        wanted.sort_unstable_by_key(|(lane, _)| *lane);
        let (mut order, mut runs) = (Vec::new(), Vec::new());
        for (lane, rows) in wanted {
            let before = rows.partition_point(|&row| times[row as usize] < self.lanes[lane].from);
            let (start, context) = (order.len() as u64, plan.context_rows().min(before as u64));
            order.extend_from_slice(&rows[before - context as usize..]);
            runs.push((lane, start..order.len() as u64, context));
        }
        let input = |column| Ok(rows.column(column).clone());
        Ok(PackedSlice { tape: tape_of(plan, rows.num_rows(), input, &order, |row| (0, times[row]))?, runs })
    }

    /// Gives their rows to the lanes of one thread, which are those of the probes from `first` on.
    fn append(&self, lanes: &mut [Lane], first: usize, slices: &[PackedSlice]) {
        let (engines, own) = (&self.plan.engines, first..first + lanes.len());
        for PackedSlice { tape, runs } in slices {
            let runs = runs[runs.partition_point(|(lane, ..)| *lane < own.start)..].iter();
            for (lane, rows, context) in runs.take_while(|(lane, ..)| own.contains(lane)) {
                let (lane, first) = (&mut lanes[lane - own.start], rows.start + context);
                if *context > 0 {
                    lane.partition.tape.extend(&engines.clause.layout, tape, rows.start..first);
                    lane.partition.pass_over(engines);
                    lane.rows_in += context;
                }
                let held = lane.partition.tape.end();
                lane.lacks_context |= first < rows.end && held < lane.context_rows;
                if !lane.lacks_context {
                    lane.partition.tape.extend(&engines.clause.layout, tape, first..rows.end);
                    lane.partition.tape.rank_ties(held, &mut lane.last_tie);
                    lane.rows_in += rows.end - first;
                }
            }
        }
    }

    fn search(&self, lanes: &mut [Lane], first: usize, horizon: Option<Time>) -> Result<Option<Found>> {
        let (mut scratch, mut numbers, mut rows) = (Scratch::default(), Vec::new(), 0);
        let mut found = Collector::new(self.plan, &self.limits, &self.errors, &mut scratch);
        let fresh_rows = |partition: &Partition| partition.fresh_rows(&self.plan.engines, MORE_TO_COME).count() as u64;
        let is_due = |it: &Partition| if horizon.is_some() { it.undecided().is_some() } else { fresh_rows(it) > 0 };
        let partitions = (first..).zip(lanes.iter_mut().map(|lane| &mut lane.partition));
        let mut due: Vec<_> = partitions.filter(|(_, partition)| is_due(partition)).collect();
        // A group ends with the partition that fills it.
        let groups = due.chunk_by_mut(|(_, last), _| {
            rows = fresh_rows(last) + if rows < GROUP_ROWS { rows } else { 0 };
            rows < GROUP_ROWS
        });
        for group in groups {
            found.test(group.iter().map(|(_, partition)| &**partition), MORE_TO_COME)?;
            for (number, partition) in group {
                let probe = &self.probes.all()[*number];
                let horizon = horizon.map_or(MIN_TIME, |horizon| horizon.min(probe.times.end - 1));
                // Only the interrupt stops this search, so it is never suspended.
                found.search(&probe.key, partition, Frontier { horizon, ended: false }, Budget::UNLIMITED)?;
                numbers.resize(found.keys.len(), *number);
            }
        }
        let (matches, keys) = found.finish()?;
        Ok(matches.map(|matches| (matches, numbers.into_iter().zip(keys.iter().map(|(_, rows)| *rows)).collect())))
    }
}
