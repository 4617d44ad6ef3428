//! Slides a summary over a partition at a constant cost per row, without ever subtracting.
//!
//! A frame is split in two. Each row of its front holds the summary from itself to the split, and one summary covers
//! its back. When the front runs out, the back becomes it. So a value leaves no trace once it has left the frame.

use std::collections::VecDeque;

use arrow::array::{ArrayRef, RecordBatch};
use serde::{Deserialize, Serialize};

use super::Slider;
use super::frame::Span;
use crate::error::Result;
use crate::expr::summary::{Maker, Summary, Value, Wanted};
use crate::operator::aggregate::Arguments;
use crate::operator::key_table::Id;
use crate::operator::snapshot::{Restore, Save, save_part};
use crate::operator::upgrade::Layout;

/// Of one partition. Rows are counted from its first.
#[derive(Default, Serialize, Deserialize)]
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
            let mut later = S::default();
            for summary in
                self.summaries.range_mut((start - self.first) as usize..(self.end - self.first) as usize).rev()
            {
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

pub(super) struct Sliders;

impl Maker for Sliders {
    type Made = Box<dyn Slider>;

    fn make<S: Summary>(wanted: Wanted) -> Box<dyn Slider> {
        Box::new(Stacking::<S> { partitions: Vec::new(), held: 0, wanted })
    }
}

struct Stacking<S> {
    partitions: Vec<Stacks<S>>,
    /// How many summaries they have.
    held: usize,
    wanted: Wanted,
}

impl<S: Summary> Slider for Stacking<S> {
    fn append(&mut self, rows: &Arguments, partitions: &[Id], capacity: usize) -> Result<()> {
        self.partitions.resize_with(capacity, Stacks::default);
        self.held += partitions.len();
        S::Value::each(rows.values.columns(), |row, value| {
            let summary = if rows.counts(row) { S::of(value) } else { S::default() };
            self.partitions[partitions[row] as usize].summaries.push_back(summary);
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

    fn save(&self, save: Save<'_>) -> Result<()> {
        save_part(save, &self.partitions, [])
    }

    fn restore(&mut self, next: Restore<'_>) -> Result<()> {
        self.partitions = next.summaries(Layout::Stacks, &self.wanted)?;
        self.held = self.partitions.iter().map(|stacks| stacks.summaries.len()).sum();
        Ok(())
    }
}
