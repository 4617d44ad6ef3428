//! A list that grows by small pages.
//!
//! A `Vec` of partitions would be up to half empty, and would leave as much again to the allocator each time it grew.

use std::ops::{Index, IndexMut};

const PAGE: usize = 64;

pub(super) struct Paged<T> {
    /// All but the last are full.
    pages: Vec<Vec<T>>,
}

impl<T> Paged<T> {
    pub fn new() -> Self {
        Self { pages: Vec::new() }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.pages.last().map_or(0, |last| (self.pages.len() - 1) * PAGE + last.len())
    }

    pub fn capacity(&self) -> usize {
        self.len() + self.pages.last().map_or(0, |last| last.capacity() - last.len())
    }

    pub fn push(&mut self, item: T) {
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

    pub fn into_items(self) -> impl Iterator<Item = T> {
        self.pages.into_iter().flatten()
    }
}

impl<T> Index<usize> for Paged<T> {
    type Output = T;

    #[inline]
    fn index(&self, index: usize) -> &T {
        &self.pages[index / PAGE][index % PAGE]
    }
}

impl<T> IndexMut<usize> for Paged<T> {
    #[inline]
    fn index_mut(&mut self, index: usize) -> &mut T {
        &mut self.pages[index / PAGE][index % PAGE]
    }
}
