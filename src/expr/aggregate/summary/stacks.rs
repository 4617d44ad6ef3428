//! Slides a summary over a partition at a constant cost per row, without ever subtracting.
//!
//! A frame is split in two. Each row of its front holds the summary from itself to the split, and one summary covers
//! its back. When the front runs out, the back becomes it. So a value leaves no trace once it has left the frame.

use std::collections::VecDeque;

use super::Summary;

/// The summaries of one partition that a frame may still need. Rows are counted from the partition's first.
#[derive(Default)]
pub(crate) struct Stacks<S> {
    /// From `first` on. Those from `split` on are each of their own row alone.
    pub summaries: VecDeque<S>,
    pub first: u64,
    pub split: u64,
    /// Of the rows from `split` to `end`.
    pub back: S,
    pub end: u64,
}

impl<S: Summary> Stacks<S> {
    /// Returns the summary of the rows from `start` up to `end`. Neither may ever move back.
    #[inline]
    pub fn slide(&mut self, start: u64, end: u64) -> S {
        if start >= self.end {
            (self.split, self.end, self.back) = (start, start, S::default());
        } else if start > self.split {
            let (mut later, rows) = (S::default(), (start - self.first) as usize..(self.end - self.first) as usize);
            for summary in self.summaries.range_mut(rows).rev() {
                later = summary.then(later);
                *summary = later;
            }
            (self.split, self.back) = (self.end, S::default());
        }
        self.forget_before(start);
        self.extend_to(end);
        if start < self.split { self.summaries[0].then(self.back) } else { self.back }
    }

    /// Drops this many of the oldest rows, and returns the summary of all the others.
    pub fn skip(&mut self, rows: usize) -> S {
        let end = self.first + self.summaries.len() as u64;
        self.slide(end.min(self.first + rows as u64), end)
    }

    /// For a frame that starts at the partition's first row, and so needs none of its rows again.
    #[inline]
    pub fn grow(&mut self, end: u64) -> S {
        self.extend_to(end);
        self.forget_before(end);
        self.back
    }

    #[inline]
    fn extend_to(&mut self, end: u64) {
        for row in self.end..end {
            self.back = self.back.then(self.summaries[(row - self.first) as usize]);
        }
        self.end = end;
    }

    #[inline]
    fn forget_before(&mut self, row: u64) {
        for _ in self.first..row {
            self.summaries.pop_front();
        }
        self.first = row;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::expr::summary::FloatSum;

    #[test]
    fn a_huge_value_leaves_no_trace_once_it_has_left_the_frame() {
        let summaries = [1e300, 1.0, 2.0, 4.0].map(FloatSum::<false>::of).into();
        let mut stacks = Stacks { summaries, ..Stacks::default() };
        let sums = [(0, 2), (1, 3), (1, 4), (3, 4)].map(|(start, end)| stacks.slide(start, end).sum);
        assert_eq!(sums, [1e300, 3.0, 7.0, 4.0]);
    }

    #[test]
    fn rows_can_be_skipped_between_additions() {
        let mut stacks = Stacks::default();
        let sums = [(1.0, 0), (2.0, 0), (4.0, 1), (8.0, 1), (16.0, 3), (32.0, 0)].map(|(value, rows)| {
            stacks.summaries.push_back(FloatSum::<false>::of(value));
            stacks.skip(rows).sum
        });
        assert_eq!(sums, [1.0, 3.0, 6.0, 12.0, 0.0, 32.0]);
    }
}
