//! A list of partitions that grows by small pages.
//!
//! A `Vec` would be up to half empty, and would leave as much again to the allocator each time it grew.

use std::ops::{Index, IndexMut};

use crate::pattern::Partition;

const PAGE: usize = 64;

/// The partitions of a shard, by id.
#[derive(Default)]
pub(super) struct Paged {
    /// All but the last are full.
    pub pages: Vec<Vec<Partition>>,
}

impl Paged {
    #[inline]
    pub fn len(&self) -> usize {
        self.pages.last().map_or(0, |last| (self.pages.len() - 1) * PAGE + last.len())
    }

    pub fn capacity(&self) -> usize {
        self.len() + self.pages.last().map_or(0, |last| last.capacity() - last.len())
    }

    pub fn push(&mut self, item: Partition) {
        let page = self.len() / PAGE;
        if page == self.pages.len() {
            // Most queries of one key never have a second item.
            self.pages.push(Vec::with_capacity(if page == 0 { 1 } else { PAGE }));
        }
        self.pages[page].push(item);
    }
}

impl Index<u32> for Paged {
    type Output = Partition;

    #[inline]
    fn index(&self, id: u32) -> &Partition {
        &self.pages[id as usize / PAGE][id as usize % PAGE]
    }
}

impl IndexMut<u32> for Paged {
    #[inline]
    fn index_mut(&mut self, id: u32) -> &mut Partition {
        &mut self.pages[id as usize / PAGE][id as usize % PAGE]
    }
}
