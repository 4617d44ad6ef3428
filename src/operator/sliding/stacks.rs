//! The sliding aggregates that have a summary.

use arrow::array::{ArrayRef, RecordBatch};

use super::frame::Span;
use super::function::WindowFunction;
use crate::error::Result;
use crate::expr::summary::{Durable, ForSummary, Stacks, Value, Wanted};
use crate::operator::aggregate::Arguments;
use crate::operator::buffers::{Id, Keyed};
use crate::operator::runtime::{Save, Section, mismatch};
use crate::store::format::snapshot;

impl ForSummary for Box<dyn WindowFunction> {
    fn make<S: Durable>(wanted: Wanted) -> Self {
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
            let summary = if is_anchored { stacks.grow(span.end) } else { stacks.slide(span.start, span.end) };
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
        for (&id, record) in partitions.iter().zip(section.records()?) {
            let snapshot::Stacks { summaries, first, split, back, end } = record;
            self.held += summaries.len();
            let summaries = summaries.iter().map(read).collect::<Result<_>>()?;
            self.partitions[id as usize] = Stacks { summaries, first, split, back: read(&back)?, end };
        }
        Ok(())
    }
}
