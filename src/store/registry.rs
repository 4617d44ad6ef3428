//! Registrations that end when they are dropped, such as a lease on rows or a query's interest in a stream.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use parking_lot::Mutex;

/// Values by key, each for as long as its [`Registration`] lasts. A key can have many.
#[derive(Debug)]
pub(crate) struct Registry<K, T>(Mutex<BTreeMap<(K, u64), Arc<T>>>);

/// Keeps a value in a [`Registry`]. Its owner can use the value without locking the registry.
pub(crate) struct Registration<K: Ord + Copy, T> {
    pub registry: Arc<Registry<K, T>>,
    pub key: K,
    /// Tells it from the others of that key.
    number: u64,
    pub value: Arc<T>,
}

impl<K, T> Default for Registry<K, T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Ord + Copy, T> Registry<K, T> {
    pub fn add(self: &Arc<Self>, key: K, value: T) -> Registration<K, T> {
        let (value, mut entries) = (Arc::new(value), self.0.lock());
        let number = entries.range((key, 0)..(key, u64::MAX)).next_back().map_or(0, |((_, last), _)| last + 1);
        entries.insert((key, number), value.clone());
        Registration { registry: self.clone(), key, number, value }
    }

    pub fn contains(&self, key: K) -> bool {
        self.0.lock().range((key, 0)..(key, u64::MAX)).next().is_some()
    }

    /// The values of a key, oldest first. The lock is released before they are used, since that may end a registration.
    pub fn get(&self, key: K) -> Vec<Arc<T>> {
        self.0.lock().range((key, 0)..(key, u64::MAX)).map(|(_, value)| value.clone()).collect()
    }

    /// Each key once. The time that this takes hardly grows with the number of values.
    pub fn keys(&self) -> Vec<K> {
        let entries = self.0.lock();
        let next = |&key: &K| entries.range((Excluded((key, u64::MAX)), Unbounded)).next().map(|((next, _), _)| *next);
        std::iter::successors(entries.keys().next().map(|(first, _)| *first), next).collect()
    }
}

impl<K: Ord + Copy, T> Drop for Registration<K, T> {
    fn drop(&mut self) {
        self.registry.0.lock().remove(&(self.key, self.number));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_registered_until_its_registration_is_dropped() {
        let registry = Arc::<Registry<u64, char>>::default();
        let [a, b, c] = [(7, 'a'), (7, 'b'), (3, 'c')].map(|(key, value)| registry.add(key, value));
        assert_eq!((registry.keys(), registry.get(7)), (vec![3, 7], vec![a.value.clone(), b.value.clone()]));
        drop((a, c));
        let _d = registry.add(7, 'd');
        assert_eq!((registry.keys(), registry.get(7)), (vec![7], vec![Arc::new('b'), Arc::new('d')]));
        assert!(registry.contains(7) && !registry.contains(3));
    }
}
