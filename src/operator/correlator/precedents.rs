//! The matches of a correlation's right side, indexed by key and by when they start.

use std::ops::Range;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::Fields;
use foldhash::HashMap;

use super::join_keys::JoinKeys;
use super::packed::{Matches, Packing};
use crate::error::Result;
use crate::keys::Key;
use crate::time::{END, Time};

#[derive(Clone, Copy)]
pub(super) struct Precedent {
    pub start: Time,
    pub decided: Time,
    /// Among the matches.
    pub row: u64,
}

pub(super) struct Precedents {
    packing: Packing,
    matches: Matches,
    /// Each list is in the order of first rows.
    by_key: HashMap<Key, Vec<Precedent>>,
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
        self.matches.bytes()
            + self.len() as usize * size_of::<Precedent>()
            + self.by_key.capacity() * size_of::<(Key, Vec<Precedent>)>()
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
            let Some(list) = self.by_key.get_mut(key) else {
                self.by_key.insert(Key::from_slice(key), vec![new]);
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
        let list = self.by_key.get(key).map_or(&[][..], |list| list);
        let list = &list[list.partition_point(|past| past.start < starts.start)..];
        let (list, mut kept) = (&list[..list.partition_point(|past| past.start < starts.end)], rows.len());
        rows.resize(kept + list.len(), 0);
        for past in list {
            rows[kept] = past.row;
            kept += usize::from(past.decided < end);
        }
        rows.truncate(kept);
    }

    pub fn column(&self, column: usize, rows: &[u64]) -> Result<ArrayRef> {
        self.packing.column(&self.matches, column, rows)
    }

    /// Those that start before `until`, as [`Self::add`] takes them.
    pub fn batches(&self, until: Time, rows: usize) -> impl Iterator<Item = Result<RecordBatch>> {
        let mut all = self.by_key.values().flatten().filter(move |past| past.start < until).map(|past| past.row);
        let parts =
            std::iter::from_fn(move || Some(Vec::from_iter(all.by_ref().take(rows))).filter(|part| !part.is_empty()));
        parts.map(|part| self.packing.unpack(&self.matches, &part))
    }

    pub fn retain(&mut self, keep: impl Fn(&Precedent) -> bool) {
        let old = std::mem::replace(&mut self.matches, self.packing.none());
        self.by_key.retain(|_, list| {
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
