//! What the operator asks of each window function, and the functions that keep no rows: ranks and summaries.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};

use super::frame::Span;
use crate::error::Result;
use crate::expr::summary::{Durable, ForSummary, Stacks, Value, Wanted};
use crate::operator::aggregate::Arguments;
use crate::operator::buffers::{Id, Keyed};
use crate::operator::runtime::{Save, Section, mismatch};
use crate::store::format::snapshot;

/// The state of one call, for all partitions. A partition is named by its id.
pub(super) trait WindowFunction: Send {
    /// Makes room for the ids below `capacity`.
    fn grow(&mut self, capacity: usize);
    /// `places` has the partition of each row, and its number there.
    fn append(&mut self, rows: &Arguments, places: &[(Id, u64)]) -> Result<()>;
    /// The results for `rows`, whose frames are `spans`. One that `is_anchored` starts at its partition's first row.
    fn evaluate(&mut self, spans: &[Span], is_anchored: bool, rows: &RecordBatch) -> Result<ArrayRef>;
    /// Forgets a partition, so that its id can be used again.
    fn clear(&mut self, partition: Id);
    fn bytes(&self) -> usize;
    /// Saves the state of `partitions`. `keyed` starts a section whose entries are of the given partitions.
    fn save(&self, partitions: &[Id], keyed: Keyed<'_, Id>, save: Save<'_>) -> Result<()>;
    /// `partitions` has that of each entry.
    fn restore(&mut self, section: &Section, partitions: &[Id]) -> Result<()>;
}

/// `row_number`, `rank` and `dense_rank`.
pub(super) struct Ranking {
    pub is_dense: bool,
    /// By partition, for a dense rank: the last plain one, and the last dense one.
    pub last: Vec<(u64, u64)>,
}

impl WindowFunction for Ranking {
    fn grow(&mut self, capacity: usize) {
        self.last.resize(if self.is_dense { capacity } else { 0 }, (0, 0));
    }

    fn append(&mut self, _: &Arguments, _: &[(Id, u64)]) -> Result<()> {
        Ok(())
    }

    fn evaluate(&mut self, spans: &[Span], _: bool, _: &RecordBatch) -> Result<ArrayRef> {
        let ranks = spans.iter().map(|span| {
            let rank = span.start + 1;
            let Some(last) = self.last.get_mut(span.partition as usize) else { return rank };
            *last = (rank, last.1 + u64::from(last.0 != rank));
            last.1
        });
        Ok(Arc::new(UInt64Array::from_iter_values(ranks)))
    }

    fn clear(&mut self, partition: Id) {
        self.last.get_mut(partition as usize).map(std::mem::take);
    }

    fn bytes(&self) -> usize {
        size_of_val(&self.last[..])
    }

    fn save(&self, partitions: &[Id], keyed: Keyed<'_, Id>, save: Save<'_>) -> Result<()> {
        let ranks =
            partitions.iter().map(|&id| self.last[id as usize]).map(|(plain, dense)| snapshot::Rank { plain, dense });
        if self.is_dense { save(keyed(partitions)?.with_records(ranks)) } else { Ok(()) }
    }

    fn restore(&mut self, section: &Section, partitions: &[Id]) -> Result<()> {
        for (&id, snapshot::Rank { plain, dense }) in partitions.iter().zip(section.records()?) {
            *self.last.get_mut(id as usize).ok_or_else(mismatch)? = (plain, dense);
        }
        Ok(())
    }
}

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
