//! Orders the rows of a batch by shard and, if keys recur, by key.
//!
//! That is done while the batch is in cache. A shard then finds and extends a partition once for a run of its rows.

use std::hash::BuildHasher;
use std::ops::Range;

use crate::kernels::counting_sort::by_bucket;
use crate::kernels::keys::Keys;
use crate::operator::runtime::shard_of;

/// With fewer rows than this for each key, finding them costs more than it saves.
const LEAST_RUN: usize = 4;

/// The runs of rows that a batch has for each shard. All rows of a run have one key.
pub(super) struct Runs {
    /// By run.
    keys: Keys,
    /// Where each run ends. If there are none, each row is a run.
    ends: Vec<u32>,
    /// By shard, where its runs end.
    shard_ends: Vec<u32>,
}

impl Runs {
    /// Also returns the rows in their new order.
    pub fn new(keys: &Keys, rows: usize, hasher: &impl BuildHasher, shards: usize) -> (Self, Vec<u32>) {
        // Arrays are hashed and compared without a call or a branch.
        match keys {
            Keys::Fixed { bytes, width: 8 } => group(keys, &bytes.as_chunks::<8>().0[..rows], hasher, shards),
            Keys::Fixed { bytes, width: 16 } => group(keys, &bytes.as_chunks::<16>().0[..rows], hasher, shards),
            _ => group(keys, &Vec::from_iter((0..rows).map(|row| keys.get(row))), hasher, shards),
        }
    }

    /// The rows of one shard, if each is a run.
    pub fn single_rows(&self, shard: usize) -> Option<Range<u32>> {
        self.ends.is_empty().then(|| span(&self.shard_ends, shard))
    }

    /// The key and the rows of each run of one shard. Those of one key are in order.
    #[inline]
    pub fn of(&self, shard: usize) -> impl ExactSizeIterator<Item = (&[u8], Range<u32>)> {
        let rows = |run: u32| if self.ends.is_empty() { run..run + 1 } else { span(&self.ends, run as usize) };
        span(&self.shard_ends, shard).map(move |run| (self.keys.get(run as usize), rows(run)))
    }
}

#[inline]
fn span(ends: &[u32], index: usize) -> Range<u32> {
    index.checked_sub(1).map_or(0, |before| ends[before])..ends[index]
}

fn group<K: AsRef<[u8]> + Copy + Eq>(
    encoded: &Keys,
    keys: &[K],
    hasher: &impl BuildHasher,
    shards: usize,
) -> (Runs, Vec<u32>) {
    let by_shard = |shard_of: Vec<u16>| by_bucket(shards, shard_of.iter().map(|&shard| shard.into()).zip(0_u32..));
    let shard_of = |key: &K| shard_of(key.as_ref(), shards) as u16;
    let Some((distinct, id_of_row)) = number(keys, hasher) else {
        let (order, shard_ends) = by_shard(keys.iter().map(shard_of).collect());
        return (Runs { keys: encoded.take(&order), ends: Vec::new(), shard_ends }, order);
    };
    let (ids, shard_ends) = by_shard(distinct.iter().map(shard_of).collect());
    let mut run_of_id = vec![0_u16; ids.len()];
    (0..).zip(&ids).for_each(|(run, &id)| run_of_id[id as usize] = run);
    let runs = id_of_row.iter().map(|&id| usize::from(run_of_id[usize::from(id)]));
    let (order, ends) = by_bucket(ids.len(), runs.zip(0_u32..));
    let keys = encoded.take(&Vec::from_iter(ends.iter().map(|&end| order[end as usize - 1])));
    (Runs { keys, ends, shard_ends }, order)
}

/// The distinct keys, and which of them each row has, unless there are too many.
fn number<K: AsRef<[u8]> + Copy + Eq>(keys: &[K], hasher: &impl BuildHasher) -> Option<(Vec<K>, Vec<u16>)> {
    const VACANT: u16 = u16::MAX;
    // The table is at most a quarter full, so nearly every key is in its first slot.
    let (mut slots, mut distinct) = (vec![VACANT; keys.len().next_power_of_two()], Vec::new());
    let (mut id_of_row, mask) = (vec![0; keys.len()], slots.len() - 1);
    for (key, id) in keys.iter().zip(&mut id_of_row) {
        let mut slot = hasher.hash_one(key.as_ref()) as usize & mask;
        while distinct.get(usize::from(slots[slot])).is_some_and(|known| known != key) {
            slot = (slot + 1) & mask;
        }
        if slots[slot] == VACANT {
            if distinct.len() >= (keys.len() / LEAST_RUN).min(VACANT.into()) {
                return None;
            }
            slots[slot] = distinct.len() as u16;
            distinct.push(*key);
        }
        *id = slots[slot];
    }
    Some((distinct, id_of_row))
}
