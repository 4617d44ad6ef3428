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

use super::parcel::pack;
use super::{Matcher, PARALLEL_ROWS, ROUND_ROWS, slices_of};
use crate::error::Result;
use crate::kernels::keys::KeyIndex;
use crate::operator::spans::KeySpans;
use crate::pattern::Frontier;
use crate::types::time::{self, END, MIN_TIME, Time};

/// A partition sleeps or wakes at most once in so many rows.
const SLICE_ROWS: usize = 4_096;

/// The attempts whose matches could pair.
pub(crate) struct Wanted<'a> {
    starts: &'a KeySpans,
    unsettled: Option<Unsettled<'a>>,
}

/// The other side of a live correlation, whose matches to come will want more starts.
pub(in crate::operator) struct Unsettled<'a> {
    /// Its keys are encoded alike.
    pub matcher: &'a Matcher,
    pub watermark: Time,
    pub recency: i64,
}

impl<'a> Wanted<'a> {
    pub fn only(starts: &'a KeySpans) -> Self {
        Self { starts, unsettled: None }
    }

    pub(in crate::operator) fn so_far(starts: &'a KeySpans, unsettled: Unsettled<'a>) -> Self {
        Self { starts, unsettled: Some(unsettled) }
    }

    /// The first wanted start at or after `time`, or [`END`].
    fn next(&self, key: &[u8], time: Time) -> Time {
        let mut next = self.starts.get(key).near(&(time..END)).first().map_or(END, |span| span.from);
        if let Some(Unsettled { matcher, watermark, recency }) = self.unsettled {
            let open = matcher.undecided_of(key).filter(|(_, last)| time <= last.saturating_add(recency));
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

/// The rows that have been chosen since the matcher last searched.
#[derive(Default)]
struct Choice<'a> {
    given: Vec<Place>,
    /// Their keys. Whether these may sleep again is not known until the search.
    awake: HashSet<&'a [u8]>,
    /// How many rows were given only for that reason.
    needless: usize,
    /// Rows that are given only for `PREV`.
    context: Vec<Place>,
}

impl Matcher {
    /// As [`Self::push`], but it may leave out the matches that are not `wanted`. `None` wants all.
    pub fn push_only(
        &mut self,
        batches: &[RecordBatch],
        frontier: Frontier,
        wanted: Option<&Wanted<'_>>,
    ) -> Result<Vec<RecordBatch>> {
        let Some(wanted) = wanted else { return self.push(batches, frontier).map(Vec::from_iter) };
        let (slices, appetite) = (self.index(batches)?, self.appetite);
        let (mut choice, mut matches) = (Choice::default(), Vec::new());
        let (mut passed, look_behind) = (HashMap::<_, Vec<Place>>::default(), self.plan.context_rows() as usize);
        for (number, Slice { index, times, .. }) in slices.iter().enumerate() {
            let next_wanted = |key, rows: &[u32]| wanted.next(key, times[rows[0] as usize]);
            let needless = index
                .groups()
                .filter(|(key, rows)| choice.awake.contains(key) && next_wanted(key, rows) > times[rows[0] as usize]);
            choice.needless += needless.map(|(_, rows)| rows.len()).sum::<usize>();
            if 16 * choice.needless > choice.given.len() || choice.given.len() >= self.appetite {
                matches.extend(self.give(
                    &slices,
                    std::mem::take(&mut choice),
                    Frontier { horizon: MIN_TIME, ended: false },
                )?);
            }
            let given_before = choice.given.len();
            for (key, rows) in index.groups() {
                let wake_at = if choice.awake.contains(key) || self.stays_awake(key, wanted) {
                    MIN_TIME
                } else {
                    next_wanted(key, rows)
                };
                let (asleep, awake) =
                    rows.split_at(rows.partition_point(|&row| wake_at == END || times[row as usize] < wake_at));
                let places = |rows: &[u32]| Vec::from_iter(rows.iter().map(|&row| (number, row as usize)));
                if look_behind > 0 && !asleep.is_empty() {
                    let last = passed.entry(key).or_default();
                    last.extend(places(&asleep[asleep.len().saturating_sub(look_behind)..]));
                    last.drain(..last.len().saturating_sub(look_behind));
                }
                if !awake.is_empty() {
                    choice.context.extend(passed.remove(key).into_iter().flatten());
                    choice.given.extend(awake.iter().map(|&row| (number, row as usize)));
                    choice.awake.insert(key);
                }
            }
            choice.given[given_before..].sort_unstable();
        }
        choice.context.extend(passed.into_values().flatten());
        // A deadline passes by the time of any row, given or not.
        let latest = slices.iter().rev().find_map(|slice| slice.times.iter().rfind(|&&time| time != END));
        self.latest = self.latest.max(latest.copied().unwrap_or(MIN_TIME));
        matches.extend(self.give(&slices, choice, frontier)?);
        if matches.is_empty() {
            self.appetite = (8 * appetite).min(ROUND_ROWS);
        }
        Ok(matches)
    }

    fn index(&self, batches: &[RecordBatch]) -> Result<Vec<Slice>> {
        let (slices, plan) = (slices_of(batches, SLICE_ROWS).collect::<Vec<_>>(), &self.plan);
        let indexing = slices.into_par_iter().with_min_len(PARALLEL_ROWS / SLICE_ROWS).map(|rows| {
            let rows = plan.conform(&rows)?;
            Ok(Slice { index: plan.index(&rows)?, times: time::times(rows.column(plan.spec.order_by[0].0))?, rows })
        });
        indexing.collect()
    }

    /// Puts the partition to sleep, unless it has a wanted attempt open.
    fn stays_awake(&mut self, key: &[u8], wanted: &Wanted<'_>) -> bool {
        let Some((first, last)) = self.undecided_of(key) else { return false };
        let is_wanted = wanted.next(key, first) <= last;
        if !is_wanted {
            let shard = self.shard_of(key);
            self.shards[shard].pass_over(&self.plan, key, None);
        }
        is_wanted
    }

    fn give(&mut self, slices: &[Slice], choice: Choice<'_>, frontier: Frontier) -> Result<Option<RecordBatch>> {
        let batches: Vec<_> = slices.iter().map(|slice| &slice.rows).collect();
        let gather =
            |places: &[Place]| (!places.is_empty()).then(|| interleave_record_batch(&batches, places)).transpose();
        if let Some(context) = gather(&choice.context)? {
            let parcel = pack(&self.plan, &context, self.rows_in, &self.hasher, self.shards.len())?;
            for (index, shard) in self.shards.iter_mut().enumerate() {
                parcel.runs.of(index).for_each(|(key, rows)| shard.pass_over(&self.plan, key, Some((&parcel, rows))));
            }
            self.rows_in += context.num_rows() as u64;
        }
        self.push(gather(&choice.given)?.as_slice(), frontier)
    }
}
