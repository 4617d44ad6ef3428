//! Gives a matcher only the rows that some wanted attempts need, out of an input that is read in full.
//!
//! A partition is *awake*, and gets all its rows, from a wanted start for as long as a wanted attempt is open.
//! Otherwise it gets none, but for the few that `PREV` can read. So it never sees a gap that an attempt could
//! span, and whatever it finds is a true match. The attempts must be independent.

use arrow::array::RecordBatch;
use arrow::buffer::ScalarBuffer;
use arrow::compute::interleave_record_batch;
use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::packing::PARALLEL_ROWS;
use super::plan::MatchPlan;
use super::shards::Shards;
use crate::error::Result;
use crate::kernels::keys::{Key, KeyIndex};
use crate::operator::runtime::{Delta, Watermark, slices_of};
use crate::operator::spans::KeySpans;
use crate::types::time::{self, END, MIN_TIME, Time};

/// A partition sleeps or wakes at most once in so many rows.
const SLICE_ROWS: usize = 4_096;

/// The attempts whose matches could pair.
pub(in crate::operator) struct Wanted<'a> {
    pub starts: &'a KeySpans,
    /// Present if more starts will be wanted.
    pub unsettled: Option<Unsettled<'a>>,
}

/// The other side of a live correlation, whose matches to come will want more starts.
pub(in crate::operator) struct Unsettled<'a> {
    /// Its keys are encoded alike.
    pub shards: &'a Shards,
    pub watermark: Time,
    pub recency: i64,
}

impl Wanted<'_> {
    /// The first wanted start at or after `time`, or [`END`].
    fn next(&self, key: &[u8], time: Time) -> Time {
        let mut next = self.starts.get(key).near(&(time..END)).first().map_or(END, |span| span.from);
        if let Some(Unsettled { shards, watermark, recency }) = self.unsettled {
            let open = shards.undecided_of(key).filter(|(_, last)| time <= last.saturating_add(recency));
            next = next.min(open.map_or(watermark, |(first, _)| first.min(watermark)).saturating_add(1));
        }
        next.max(time)
    }
}

struct Slice {
    rows: RecordBatch,
    index: KeyIndex,
    times: ScalarBuffer<Time>,
}

/// A slice, and a row of it.
type Place = (usize, usize);

/// One piece of input, which is let through in several rounds.
pub(super) struct Gate {
    slices: Vec<Slice>,
    /// The first slice that has not been looked at.
    next: usize,
    /// By key: the last rows that have not been let through, as many as `PREV` can read.
    passed: HashMap<Key, Vec<Place>>,
    watermark: Watermark,
}

impl Gate {
    pub fn new(plan: &MatchPlan, input: Delta) -> Result<Self> {
        let slices = Vec::from_iter(slices_of(&input.rows, SLICE_ROWS));
        let indexing = slices.into_par_iter().with_min_len(PARALLEL_ROWS / SLICE_ROWS).map(|rows| {
            let rows = plan.conform(&rows)?;
            Ok(Slice { index: plan.index(&rows)?, times: time::times(rows.column(plan.spec.order_by[0].0))?, rows })
        });
        let slices = indexing.collect::<Result<_>>()?;
        Ok(Self { slices, next: 0, passed: HashMap::default(), watermark: input.watermark })
    }

    /// Gives `shards` the rows of their next round. Returns the watermark of the piece, if those are its last.
    ///
    /// Whether a key that has been given rows may sleep again is not known until they have been searched. So a round
    /// ends once too many rows are given only for that reason.
    pub fn let_through(&mut self, shards: &mut Shards, wanted: &Wanted<'_>) -> Result<Option<Watermark>> {
        let (mut given, mut context, mut awake, mut needless) =
            (Vec::new(), Vec::new(), HashSet::<&[u8]>::default(), 0);
        let look_behind = shards.plan.context_rows() as usize;
        while let Some(Slice { index, times, .. }) = self.slices.get(self.next) {
            let (number, next_wanted) = (self.next, |key, rows: &[u32]| wanted.next(key, times[rows[0] as usize]));
            let is_unwanted = |key, rows: &[u32]| next_wanted(key, rows) > times[rows[0] as usize];
            let unwanted = index.groups().filter(|(key, rows)| awake.contains(key) && is_unwanted(key, rows));
            needless += unwanted.map(|(_, rows)| rows.len()).sum::<usize>();
            if 16 * needless > given.len() {
                break;
            }
            let given_before = given.len();
            for (key, rows) in index.groups() {
                let is_awake = awake.contains(key) || stays_awake(shards, key, wanted);
                let wake_at = if is_awake { MIN_TIME } else { next_wanted(key, rows) };
                let (before, after) =
                    rows.split_at(rows.partition_point(|&row| wake_at == END || times[row as usize] < wake_at));
                let place = |&row: &u32| (number, row as usize);
                if look_behind > 0 && !before.is_empty() {
                    let last = self.passed.entry(Key::from_slice(key)).or_default();
                    last.extend(before[before.len().saturating_sub(look_behind)..].iter().map(place));
                    last.drain(..last.len().saturating_sub(look_behind));
                }
                if !after.is_empty() {
                    context.extend(self.passed.remove(key).into_iter().flatten());
                    given.extend(after.iter().map(place));
                    awake.insert(key);
                }
            }
            given[given_before..].sort_unstable();
            self.next += 1;
        }
        let is_last = self.next == self.slices.len();
        if is_last {
            context.extend(self.passed.drain().flat_map(|(_, rows)| rows));
            // A deadline passes by the time of any row, given or not.
            let latest = self.slices.iter().rev().find_map(|slice| slice.times.iter().rfind(|&&time| time != END));
            shards.latest = shards.latest.max(latest.copied().unwrap_or(MIN_TIME));
        }
        self.gather(&context)?.iter().try_for_each(|rows| shards.add_context(rows))?;
        shards.pack(self.gather(&given)?.as_slice())?;
        Ok(is_last.then_some(self.watermark))
    }

    fn gather(&self, places: &[Place]) -> Result<Option<RecordBatch>> {
        let batches = Vec::from_iter(self.slices.iter().map(|slice| &slice.rows));
        Ok((!places.is_empty()).then(|| interleave_record_batch(&batches, places)).transpose()?)
    }
}

/// Puts the partition to sleep, unless it has a wanted attempt open.
fn stays_awake(shards: &mut Shards, key: &[u8], wanted: &Wanted<'_>) -> bool {
    let Some((first, last)) = shards.undecided_of(key) else { return false };
    let is_wanted = wanted.next(key, first) <= last;
    if !is_wanted {
        shards.abandon(key);
    }
    is_wanted
}
