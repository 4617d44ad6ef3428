//! Questions for the rows of one key in a range of time, and the indexes that answer them in memory.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanBufferBuilder};
use arrow::datatypes::DataType;
use foldhash::HashMap;
use itertools::Itertools;

use super::chunk::{self, Chunk};
use crate::error::Result;
use crate::kernels::keys::{Key, KeyCodec, KeyIndex};
use crate::types::time::Time;

/// A request for the rows of one key in a range of time.
#[derive(Clone, Debug)]
pub(crate) struct Probe {
    pub key: Key,
    pub times: Range<Time>,
}

/// Many probes that one scan answers. The scan uses them to pass over blocks, row groups and rows in memory.
#[derive(Debug)]
pub(crate) struct Probes {
    /// The columns of the key.
    columns: Arc<[String]>,
    codec: Arc<KeyCodec>,
    all: Vec<Probe>,
    by_key: HashMap<Key, Range<usize>>,
    /// The times that any of them wants, in order and apart.
    times: Vec<Range<Time>>,
}

impl Probes {
    /// The probes of one key must be together, and in the order of both their ends.
    pub fn new(columns: Arc<[String]>, codec: Arc<KeyCodec>, all: Vec<Probe>) -> Self {
        let mut by_key = HashMap::default();
        all.chunk_by(|a, b| a.key == b.key).fold(0, |start, probes| {
            by_key.insert(probes[0].key.clone(), start..start + probes.len());
            start + probes.len()
        });
        let times = all.iter().map(|probe| probe.times.clone()).sorted_unstable_by_key(|times| times.start);
        let times = times.coalesce(|a, b| if b.start <= a.end { Ok(a.start..a.end.max(b.end)) } else { Err((a, b)) });
        Self { columns, codec, by_key, times: times.collect(), all }
    }

    pub fn all(&self) -> &[Probe] {
        &self.all
    }

    /// The number of each probe that wants some of these rows, and those rows. `times` must be in order.
    pub fn rows_in<'a>(&self, index: &'a KeyIndex, times: &[Time]) -> Vec<(usize, &'a [u32])> {
        let mut found = Vec::new();
        let mut look_in = |probes: &Range<usize>, rows: &'a [u32]| {
            let (Some(&first), Some(&last)) = (rows.first(), rows.last()) else { return };
            let skipped = self.all[probes.clone()].partition_point(|probe| probe.times.end <= times[first as usize]);
            for number in probes.start + skipped..probes.end {
                let Range { start, end } = self.all[number].times;
                if start > times[last as usize] {
                    return;
                }
                let [start, end] = [start, end].map(|time| rows.partition_point(|&row| times[row as usize] < time));
                found.extend((start < end).then(|| (number, &rows[start..end])));
            }
        };
        if self.by_key.len() < index.groups().len() {
            self.by_key.iter().for_each(|(key, probes)| look_in(probes, index.rows_of(key)));
        } else {
            let wanted = index.groups().filter_map(|(key, rows)| Some((self.by_key.get(key)?, rows)));
            wanted.for_each(|(probes, rows)| look_in(probes, rows));
        }
        found
    }

    /// Where the wanted rows lie, among those from `first` to `last`, if any can.
    pub(super) fn bounds(&self, first: Time, last: Time) -> Option<(chunk::Key, chunk::Key)> {
        let rest = &self.times[self.times.partition_point(|times| times.end <= first)..];
        let near = &rest[..rest.partition_point(|times| times.start <= last)];
        Some((chunk::Key::before(near.first()?.start), chunk::Key::before(near.last()?.end)))
    }

    /// For each column of the key, the values that are wanted from `first` to `last`, unless they are too many to
    /// rule out a row group.
    pub(super) fn values(&self, first: Time, last: Time) -> Result<Vec<(String, ArrayRef)>> {
        const MANY: usize = 1_024;
        let near = self.all.iter().filter(|probe| probe.times.start <= last && probe.times.end > first);
        let keys = near.map(|probe| &probe.key).dedup().take(MANY).collect_vec();
        let columns = if keys.len() < MANY { self.codec.decode(keys.into_iter())? } else { Vec::new() };
        let named = self.columns.iter().cloned().zip(columns);
        Ok(named.filter(|(_, values)| has_exact_statistics(values.data_type())).collect())
    }

    /// Some columns of the wanted rows of a chunk. Other rows are left in if they are few.
    pub(super) fn select(&self, chunk: &Chunk, columns: &[usize]) -> Result<Chunk> {
        let Some((after, through)) = self.bounds(chunk.key(0).time, chunk.last_key().time) else {
            return chunk.slice(0..0).project(columns);
        };
        let (index, near) = (self.index_of(chunk)?, chunk.rank(after)..chunk.rank(through));
        let (found, rows) = (self.rows_in(&index, &chunk.times), chunk.slice(near.clone()).project(columns)?);
        if 2 * found.iter().map(|(_, rows)| rows.len()).sum::<usize>() >= near.len() {
            return Ok(rows);
        }
        let mut keep = BooleanBufferBuilder::new(near.len());
        keep.append_n(near.len(), false);
        found.into_iter().flat_map(|(_, rows)| rows).for_each(|&row| keep.set_bit(row as usize - near.start, true));
        rows.filter(keep.finish())
    }

    fn index_of(&self, chunk: &Chunk) -> Result<Arc<KeyIndex>> {
        let mut indexes = chunk.indexes.0.lock();
        if let Some((_, index)) = indexes.iter().find(|(columns, _)| *columns == self.columns) {
            return Ok(index.clone());
        }
        let columns = self.columns.iter().filter_map(|name| chunk.rows.column_by_name(name));
        let index = Arc::new(KeyIndex::new(&self.codec.encode(columns)?, chunk.len()));
        indexes.push((self.columns.clone(), index.clone()));
        Ok(index)
    }
}

/// Parquet's statistics do not order NaN and the two zeros as SQL does.
pub(crate) fn has_exact_statistics(data_type: &DataType) -> bool {
    !data_type.is_floating() && !data_type.is_nested()
}
