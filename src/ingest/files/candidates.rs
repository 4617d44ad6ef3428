//! Narrows down the ways in which a column can be read.

use itertools::Itertools;

use crate::error::abbreviate;

/// The ways to read a column that fit all its values so far.
#[derive(Clone)]
pub(super) struct Candidates<T> {
    /// Once no way fits, these are the last that did. Reading with one of them finds the value that is at fault.
    pub ways: Vec<T>,
    /// Whether any way still fits.
    pub is_open: bool,
    /// A value that two of the ways read differently.
    witness: Option<String>,
}

impl<T: Copy + PartialEq> Candidates<T> {
    pub fn new(ways: Vec<T>) -> Self {
        Self { is_open: !ways.is_empty(), ways, witness: None }
    }

    /// Keeps the ways that can read `text`, and returns what the first of them makes of it.
    pub fn narrow<V: PartialEq>(&mut self, text: &str, mut read: impl FnMut(T, Option<&V>) -> Option<V>) -> Option<V> {
        let (mut first, mut fitting) = (None, 0_u32);
        for (index, &way) in self.ways.iter().enumerate().filter(|_| self.is_open) {
            let Some(value) = read(way, first.as_ref()) else { continue };
            fitting |= 1 << index;
            match &first {
                Some(first) if *first != value => _ = self.witness.get_or_insert_with(|| abbreviate(text)),
                Some(_) => {}
                None => first = Some(value),
            }
        }
        self.is_open = fitting != 0;
        if self.is_open && fitting.count_ones() as usize != self.ways.len() {
            self.ways =
                self.ways.iter().enumerate().filter(|(index, _)| fitting >> index & 1 == 1).map(|it| *it.1).collect();
        }
        first
    }

    pub fn merge(&mut self, later: Self) {
        let common = self.ways.iter().copied().filter(|way| later.ways.contains(way)).collect_vec();
        let was_open = std::mem::replace(&mut self.is_open, false);
        if was_open && !common.is_empty() {
            (self.ways, self.is_open, self.witness) = (common, later.is_open, self.witness.take().or(later.witness));
        }
    }

    /// A value that the remaining ways disagree on.
    pub fn doubt(&self) -> Option<&str> {
        self.witness.as_deref().filter(|_| self.ways.len() > 1)
    }
}
