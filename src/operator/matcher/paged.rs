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
    pages: Vec<Vec<Partition>>,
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
        match self.pages.last_mut() {
            Some(last) if last.len() < PAGE => last.push(item),
            Some(_) => {
                let mut page = Vec::with_capacity(PAGE);
                page.push(item);
                self.pages.push(page);
            }
            // Most queries of one key never have a second item.
            None => self.pages.push(vec![item]),
        }
    }

    pub fn into_items(self) -> impl Iterator<Item = Partition> {
        self.pages.into_iter().flatten()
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
