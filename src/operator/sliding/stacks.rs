//! Slides a summary over a partition at a constant cost per row, without ever subtracting.
//!
//! A frame is split in two. Each row of its front holds the summary from itself to the split, and one summary covers
//! its back. When the front runs out, the back becomes it. So a value leaves no trace once it has left the frame.

use std::collections::VecDeque;

use arrow::array::{ArrayRef, RecordBatch};

use super::frame::Span;
use super::function::WindowFunction;
use crate::error::Result;
use crate::expr::summary::{Durable, DurableMaker, Summary, Value, Wanted};
use crate::operator::aggregate::Arguments;
use crate::operator::buffers::{Id, Keyed};
use crate::operator::runtime::{Save, Section, mismatch};
use crate::store::format::snapshot;

/// Of one partition. Rows are counted from its first.
#[derive(Default)]
struct Stacks<S> {
    /// From `first` on. Those from `split` on are each of their own row alone.
    summaries: VecDeque<S>,
    first: u64,
    split: u64,
    /// Of the rows from `split` to `end`.
    back: S,
    end: u64,
}

impl<S: Summary> Stacks<S> {
    #[inline]
    fn slide(&mut self, Span { start, end, .. }: Span) -> S {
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

    /// For a frame that starts at the partition's first row, and so needs none of its rows again.
    #[inline]
    fn grow(&mut self, end: u64) -> S {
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

pub(super) struct Stackings;

impl DurableMaker for Stackings {
    type Made = Box<dyn WindowFunction>;

    fn make<S: Durable>(wanted: Wanted) -> Box<dyn WindowFunction> {
        Box::new(Stacking::<S> { partitions: Vec::new(), held: 0, wanted })
    }
}

/// A sliding aggregate that has a summary.
struct Stacking<S> {
    partitions: Vec<Stacks<S>>,
    /// How many summaries they have.
    held: usize,
    wanted: Wanted,
}

impl<S: Durable> WindowFunction for Stacking<S> {
    fn grow(&mut self, capacity: usize) {
        self.partitions.resize_with(capacity, Stacks::default);
    }

    fn append(&mut self, rows: &Arguments, places: &[(Id, u64)]) -> Result<()> {
        self.held += places.len();
        S::Value::each(rows.values.columns(), |row, value| {
            let summary = if rows.counts(row) { S::of(value) } else { S::default() };
            self.partitions[places[row].0 as usize].summaries.push_back(summary);
        })
    }

    fn evaluate(&mut self, spans: &[Span], is_anchored: bool, _: &RecordBatch) -> Result<ArrayRef> {
        let summaries = Vec::from_iter(spans.iter().map(|&span| {
            let stacks = &mut self.partitions[span.partition as usize];
            let first = stacks.first;
            let summary = if is_anchored { stacks.grow(span.end) } else { stacks.slide(span) };
            self.held -= (stacks.first - first) as usize;
            summary
        }));
        S::results(&summaries, &self.wanted)
    }

    fn clear(&mut self, partition: Id) {
        self.held -= std::mem::take(&mut self.partitions[partition as usize]).summaries.len();
    }

    fn bytes(&self) -> usize {
        self.held * size_of::<S>() + size_of_val(&self.partitions[..])
    }

    fn save(&self, partitions: &[Id], keyed: Keyed<'_, Id>, save: Save<'_>) -> Result<()> {
        save(keyed(partitions)?.with_records(partitions.iter().map(|&id| {
            let Stacks { ref summaries, first, split, back, end } = self.partitions[id as usize];
            let summaries = summaries.iter().map(|summary| summary.to_record()).collect();
            snapshot::Stacks { summaries, first, split, back: back.to_record(), end }
        })))
    }

    fn restore(&mut self, section: &Section, partitions: &[Id]) -> Result<()> {
        let read = |record: &_| S::from_record(record).ok_or_else(mismatch);
        for (&id, snapshot::Stacks { summaries, first, split, back, end }) in partitions.iter().zip(section.records()?)
        {
            self.held += summaries.len();
            let summaries = summaries.iter().map(read).collect::<Result<_>>()?;
            self.partitions[id as usize] = Stacks { summaries, first, split, back: read(&back)?, end };
        }
        Ok(())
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
        let sums =
            [(0, 2), (1, 3), (1, 4), (3, 4)].map(|(start, end)| stacks.slide(Span { partition: 0, start, end }).sum);
        assert_eq!(sums, [1e300, 3.0, 7.0, 4.0]);
    }
}
