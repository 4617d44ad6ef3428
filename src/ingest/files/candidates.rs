//! Narrows down the formats in which a column can be read.

use itertools::Itertools;

use crate::error::abbreviate;

/// The formats that fit every value of a column so far, in order of preference.
///
/// Each value eliminates the formats that cannot read it. If several are left at the end, and they disagree on some
/// value, the column is ambiguous. There can be at most 32 formats.
#[derive(Clone, Default)]
pub(super) struct Candidates<T> {
    /// The formats that still fit. Once none does, these are the last that did, so that reading the column with one of
    /// them fails at the value that is at fault.
    pub remaining: Vec<T>,
    /// Whether any format still fits.
    pub is_open: bool,
    /// The first value that two of the formats read differently.
    ambiguous_value: Option<String>,
}

impl<T: Copy + PartialEq> Candidates<T> {
    pub fn new(remaining: Vec<T>) -> Self {
        Self { is_open: !remaining.is_empty(), remaining, ambiguous_value: None }
    }

    /// Keeps the formats that can read `text`, and returns the value in the first of them. `read` is also given that
    /// first value, once there is one.
    pub fn narrow<V: PartialEq>(&mut self, text: &str, mut read: impl FnMut(T, Option<&V>) -> Option<V>) -> Option<V> {
        let (mut first, mut fitting) = (None, 0_u32);
        for (index, &way) in self.remaining.iter().enumerate().filter(|_| self.is_open) {
            let Some(value) = read(way, first.as_ref()) else { continue };
            fitting |= 1 << index;
            match &first {
                Some(first) if *first != value => _ = self.ambiguous_value.get_or_insert_with(|| abbreviate(text)),
                Some(_) => {}
                None => first = Some(value),
            }
        }
        self.is_open = fitting != 0;
        if self.is_open && fitting.count_ones() as usize != self.remaining.len() {
            let fits = |&index: &usize| fitting >> index & 1 == 1;
            self.remaining = (0..self.remaining.len()).filter(fits).map(|index| self.remaining[index]).collect();
        }
        first
    }

    /// Keeps the formats that also fit the later values that `later` has seen.
    pub fn merge(&mut self, later: Self) {
        let common = self.remaining.iter().copied().filter(|way| later.remaining.contains(way)).collect_vec();
        let was_open = std::mem::replace(&mut self.is_open, false);
        if was_open && !common.is_empty() {
            (self.remaining, self.is_open, self.ambiguous_value) =
                (common, later.is_open, self.ambiguous_value.take().or(later.ambiguous_value));
        }
    }

    /// Returns a value on which two formats disagreed, if more than one format is left.
    pub fn ambiguity(&self) -> Option<&str> {
        self.ambiguous_value.as_deref().filter(|_| self.remaining.len() > 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Candidates for the radix in which some numbers are written.
    fn radixes(texts: &[&str]) -> Candidates<u32> {
        let mut candidates = Candidates::new(vec![8, 10, 16]);
        for text in texts {
            candidates.narrow(text, |radix, _| u32::from_str_radix(text, radix).ok());
        }
        candidates
    }

    #[test]
    fn a_column_is_ambiguous_only_if_the_remaining_formats_disagree() {
        assert_eq!(radixes(&["7"]).ambiguity(), None);
        assert_eq!(radixes(&["7", "19"]).ambiguity(), Some("19"));
        let mut merged = radixes(&["19"]);
        merged.merge(radixes(&["f"]));
        assert_eq!((merged.ambiguity(), &merged.remaining[..]), (None, &[16][..]));
    }

    #[test]
    fn the_last_formats_that_fitted_are_kept() {
        let failed = radixes(&["9", "z"]);
        assert_eq!((failed.is_open, failed.remaining), (false, vec![10, 16]));
    }
}
