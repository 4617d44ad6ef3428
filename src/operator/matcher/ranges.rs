//! Matches ranges of keys' rows, each on its own. The attempts must be independent.
//!
//! A match's ordinal here is the rank of its first row among those of its key and time. So it is the same
//! whichever range the match is found in.

use std::ops::Range;

use arrow::array::RecordBatch;
use datafusion::execution::memory_pool::MemoryReservation;
use rayon::prelude::*;

use super::columns::{group_length, limits_for, measure, name_partition, record_condition_errors, test_neighbours};
use super::packing::{PACK_ROWS, PARALLEL_ROWS, SHARDS_PER_THREAD, tape_of};
use super::plan::MatchPlan;
use crate::error::Result;
use crate::kernels::budget::Budget;
use crate::kernels::parallel::grain;
use crate::operator::runtime::{Resources, RowErrors, slices_of};
use crate::pattern::{Frontier, Limits, Output, Partition, Scratch, Tape};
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
        let (plan, probes, limits, share) =
            (self.plan, self.probes, &self.limits, self.lanes.len().div_ceil(shares).max(1));
        let searching = self.lanes.par_chunks_mut(share).enumerate().with_min_len(grain(is_large)).with_max_len(1).map(
            |(index, lanes)| {
                let mut share = Share { plan, probes, first: index * share, lanes };
                share.append(&slices);
                share.search(horizon, &limits_for(limits, &self.errors), &self.errors)
            },
        );
        let found: Vec<_> = searching.filter_map(Result::transpose).collect::<Result<_>>()?;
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
}

/// The lanes that one thread has.
struct Share<'a> {
    plan: &'a MatchPlan,
    probes: &'a Probes,
    first: usize,
    lanes: &'a mut [Lane],
}

impl Share<'_> {
    fn append(&mut self, slices: &[PackedSlice]) {
        let (engines, own) = (&self.plan.engines, self.first..self.first + self.lanes.len());
        for PackedSlice { tape, runs } in slices {
            let runs = runs[runs.partition_point(|(lane, ..)| *lane < own.start)..].iter();
            for (lane, rows, context) in runs.take_while(|(lane, ..)| own.contains(lane)) {
                let (lane, first) = (&mut self.lanes[lane - own.start], rows.start + context);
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

    fn search(&mut self, horizon: Option<Time>, limits: &Limits, errors: &RowErrors) -> Result<Option<Found>> {
        let (plan, mut scratch) = (self.plan, Scratch::default());
        let (mut output, mut keys, mut numbers) = (Output::new(&plan.measured_codecs, limits), Vec::new(), Vec::new());
        let is_due = |partition: &Partition| match horizon {
            Some(_) => partition.undecided().is_some(),
            None => !partition.fresh_rows(&plan.engines, MORE_TO_COME).is_empty(),
        };
        let partitions = (self.first..).zip(self.lanes.iter_mut().map(|lane| &mut lane.partition));
        let mut due: Vec<_> = partitions.filter(|(_, partition)| is_due(partition)).collect();
        let mut rest = &mut due[..];
        while !rest.is_empty() {
            let group;
            (group, rest) =
                rest.split_at_mut(group_length(plan, rest.iter().map(|(_, partition)| &**partition), MORE_TO_COME));
            let mut flags = test_neighbours(plan, group.iter().map(|(_, partition)| &**partition), MORE_TO_COME)?;
            for (number, partition) in group {
                let (probe, before) = (&self.probes.all()[*number], output.rows());
                let horizon = horizon.map_or(MIN_TIME, |horizon| horizon.min(probe.times.end - 1));
                flags.apply_to(partition);
                let frontier = Frontier { horizon, ended: false };
                // Only the interrupt stops this search, so it is never suspended.
                _ = partition
                    .search(&plan.engines, frontier, limits, Budget::UNLIMITED, None, &mut scratch, &mut output)
                    .map_err(|error| name_partition(plan, &probe.key, error))?;
                record_condition_errors(plan, &probe.key, limits, errors)?;
                if output.rows() > before {
                    keys.push((probe.key.clone(), output.rows() - before));
                    numbers.push(*number);
                }
            }
        }
        let matches = (output.rows() > 0).then(|| measure(plan, output, &mut keys, errors)).transpose()?;
        Ok(matches.map(|matches| (matches, numbers.into_iter().zip(keys.iter().map(|(_, rows)| *rows)).collect())))
    }
}
