//! Key groups, and the shards that own them.

use std::hash::BuildHasher;

/// Keyed state is divided in units of *key groups*, which are a fixed number of hash ranges.
///
/// A shard owns a run of whole groups. Halving each run doubles the number of shards, and moves no key between the
/// descendants of different shards.
pub(in crate::operator) const KEY_GROUPS: usize = 512;

/// Which of `shards` shards owns an encoded key. A snapshot holds keys and not their groups, so this hash is no stored
/// format.
#[inline]
pub(in crate::operator) fn shard_of(key: &[u8], shards: usize) -> usize {
    let group = (foldhash::fast::FixedState::default().hash_one(key) >> 24) as usize % KEY_GROUPS;
    group * shards / KEY_GROUPS
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn doubling_the_shards_splits_each_of_them_evenly() {
        let keys = Vec::from_iter((0..16_000_u64).map(u64::to_ne_bytes));
        assert!(keys.iter().all(|key| shard_of(key, 16) / 2 == shard_of(key, 8)));
        let sizes = keys.iter().counts_by(|key| shard_of(key, 16));
        assert!(sizes.len() == 16 && sizes.values().all(|size| (700..1_300).contains(size)), "{sizes:?}");
    }
}
