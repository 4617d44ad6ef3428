//! The matches of a correlation's right side, indexed by key and by when they start.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::Fields;
use foldhash::HashMap;
use itertools::Itertools;

use super::packed::{Matches, Packing};
use crate::error::Result;
use crate::kernels::keys::Key;
use crate::operator::join::JoinKeys;
use crate::operator::runtime::SECTION_ROWS;
use crate::types::time::{END, Time};

/// One right match in the index.
#[derive(Clone, Copy)]
pub(super) struct Precedent {
    pub start: Time,
    pub decided: Time,
    /// Among the matches.
    pub row: u64,
}

/// The right matches that are at hand. It finds those of a key that start in a range of times.
pub(super) struct Precedents {
    packing: Packing,
    matches: Matches,
    by_key: HashMap<Key, List>,
}

struct List {
    /// In the order of first rows.
    all: Vec<Precedent>,
    /// Where the last search ended. Left matches come nearly in order, so the next one ends close by.
    last_found: AtomicUsize,
}

/// How many of `all` start before `time`, searched for in growing steps from `near`.
#[inline]
fn starting_before(all: &[Precedent], time: Time, near: usize) -> usize {
    let (mut low, mut high, mut step) = (near.min(all.len()), near.min(all.len()), 4);
    while low > 0 && all[low - 1].start >= time {
        (low, high, step) = (low.saturating_sub(step), low - 1, 4 * step);
    }
    while high < all.len() && all[high].start < time {
        (low, high, step) = (high + 1, all.len().min(high + step), 4 * step);
    }
    low + all[low..high].partition_point(|past| past.start < time)
}

impl Precedents {
    pub fn new(fields: &Fields) -> Result<Self> {
        let packing = Packing::new(fields)?;
        Ok(Self { matches: packing.none(), packing, by_key: HashMap::default() })
    }

    pub fn len(&self) -> u64 {
        self.matches.len()
    }

    pub fn bytes(&self) -> usize {
        let index = self.len() as usize * size_of::<Precedent>() + self.by_key.capacity() * size_of::<(Key, List)>();
        self.matches.bytes() + index
    }

    /// Adds the stamped matches that can pair.
    pub fn add(&mut self, batch: &RecordBatch, keys: &JoinKeys) -> Result<()> {
        let packed = self.packing.pack(batch)?;
        for (row, key) in (0..packed.len()).filter_map(|row| Some((row, keys.get(row as usize)?))) {
            let new = Precedent { start: packed.start(row), decided: packed.decided(row), row: self.len() };
            if new.start == END || new.decided == END {
                continue;
            }
            self.packing.copy(&packed, row, &mut self.matches);
            let Some(List { all: list, .. }) = self.by_key.get_mut(key) else {
                self.by_key.insert(Key::from_slice(key), List { all: vec![new], last_found: 0.into() });
                continue;
            };
            let is_earlier = |old: &Precedent| {
                old.start < new.start || old.start == new.start && self.matches.ordinal(old.row) <= packed.ordinal(row)
            };
            let place = if list.last().is_none_or(is_earlier) { list.len() } else { list.partition_point(is_earlier) };
            list.insert(place, new);
        }
        Ok(())
    }

    /// Appends the rows of those that start in `starts` and were decided before `end`.
    pub fn find(&self, key: &[u8], starts: Range<Time>, end: Time, rows: &mut Vec<u64>) {
        let Some(List { all, last_found }) = self.by_key.get(key) else { return };
        let to = starting_before(all, starts.end, last_found.load(Ordering::Relaxed));
        last_found.store(to, Ordering::Relaxed);
        let near = &all[starting_before(&all[..to], starts.start, to)..to];
        rows.extend(near.iter().filter(|past| past.decided < end).map(|past| past.row));
    }

    pub fn column(&self, column: usize, rows: &[u64]) -> Result<ArrayRef> {
        self.packing.column(&self.matches, column, rows)
    }

    /// Those that start before `until`, as [`Self::add`] takes them.
    pub fn batches(&self, until: Time) -> impl Iterator<Item = Result<RecordBatch>> {
        let all = self.by_key.values().flat_map(|list| &list.all).filter(move |past| past.start < until);
        all.map(|past| past.row).batching(|rest| {
            let rows = Vec::from_iter(rest.take(SECTION_ROWS));
            (!rows.is_empty()).then(|| self.packing.unpack(&self.matches, &rows))
        })
    }

    pub fn retain(&mut self, keep: impl Fn(&Precedent) -> bool) {
        let old = std::mem::replace(&mut self.matches, self.packing.none());
        self.by_key.retain(|_, List { all: list, .. }| {
            list.retain(&keep);
            list.shrink_to(2 * list.len());
            for precedent in list.iter_mut() {
                self.packing.copy(&old, precedent.row, &mut self.matches);
                precedent.row = self.matches.len() - 1;
            }
            !list.is_empty()
        });
    }
}
