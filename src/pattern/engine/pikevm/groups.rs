//! A queue of thread groups that knows its own size.

use std::collections::VecDeque;
use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::HashMap;

use super::threads::{Group, Thread};

/// Groups in order of their earliest starts, and so of their deadlines.
///
/// The Pike VM works through one queue and moves the surviving groups to another, so it can stop after any of them.
#[derive(Default)]
pub(super) struct GroupQueue {
    groups: VecDeque<Group>,
    /// How many threads the groups have, and how many they have room for.
    pub threads: usize,
    thread_capacity: usize,
}

impl GroupQueue {
    pub fn iter(&self) -> impl Iterator<Item = &Group> {
        self.groups.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.groups.capacity() * size_of::<Group>() + self.thread_capacity * size_of::<Thread>()
    }

    #[inline]
    fn count(&mut self, group: &Group) {
        self.threads += group.threads.len();
        self.thread_capacity += group.threads.capacity();
    }

    #[inline]
    pub fn push_back(&mut self, group: Group) {
        self.count(&group);
        self.groups.push_back(group);
    }

    pub fn push_front(&mut self, group: Group) {
        self.count(&group);
        self.groups.push_front(group);
    }

    #[inline]
    pub fn pop_front_if(&mut self, is_wanted: impl FnOnce(&Group) -> bool) -> Option<Group> {
        let group = self.groups.pop_front_if(|group| is_wanted(group))?;
        self.threads -= group.threads.len();
        self.thread_capacity -= group.threads.capacity();
        Some(group)
    }

    /// Finds a group that has the same future as `group`. If there is none, the caller must add `group` at the back.
    /// `index` has the place of each group that has been added in this way, by the hash of its future.
    pub fn twin_of(&mut self, group: &Group, index: &mut HashMap<u64, usize>) -> Option<&mut Group> {
        let mut hasher = index.hasher().build_hasher();
        group.deadline.hash(&mut hasher);
        group.future().for_each(|thread| thread.hash(&mut hasher));
        let place = *index.entry(hasher.finish()).or_insert(self.groups.len());
        self.groups.get_mut(place).filter(|twin| twin.deadline == group.deadline && twin.future().eq(group.future()))
    }

    /// Moves all the groups of `earlier` in front of these.
    pub fn prepend(&mut self, earlier: &mut Self) {
        if self.is_empty() {
            return std::mem::swap(self, earlier);
        }
        while let Some(group) = earlier.groups.pop_back() {
            self.push_front(group);
        }
        earlier.clear();
    }

    pub fn clear(&mut self) {
        self.groups.clear();
        (self.threads, self.thread_capacity) = (0, 0);
    }

    pub fn shrink(&mut self) {
        self.groups.shrink_to(4 * self.groups.len());
    }
}
