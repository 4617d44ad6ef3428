//! The state of an aggregate that has a [`Summary`].
//!
//! A partial state is either a serialised summary, or the arguments of one row. DataFusion asks for the second form
//! when nearly every row is a group of its own, and it costs no copy.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, LargeBinaryBuilder, new_null_array};
use arrow::buffer::NullBuffer;
use arrow::compute::nullif;
use arrow::datatypes::DataType;

use super::state::{AggregateState, GroupIndices};
use super::summary::{Maker, Summary, Value, Wanted};
use crate::error::{Error, Result};

pub(super) const SUMMARY_TYPE: DataType = DataType::LargeBinary;

/// Makes the [`SummarizedState`] for a kind of summary.
pub(super) struct SummarizedMaker;

impl Maker for SummarizedMaker {
    /// A constructor, which takes the number of arguments.
    type Made = Box<dyn FnOnce(usize) -> Box<dyn AggregateState>>;

    fn make<S: Summary>(wanted: Wanted) -> Self::Made {
        Box::new(|width| Box::new(SummarizedState::<S> { summaries: Vec::new(), frame: None, wanted, width }))
    }
}

/// Like [`SummarizedMaker`], for one group whose oldest rows can be removed.
pub(super) struct SlidingMaker;

impl Maker for SlidingMaker {
    type Made = <SummarizedMaker as Maker>::Made;

    fn make<S: Summary>(wanted: Wanted) -> Self::Made {
        Box::new(|width| {
            Box::new(SummarizedState::<S> { summaries: Vec::new(), frame: Some(Frame::default()), wanted, width })
        })
    }
}

/// An [`AggregateState`] that keeps one summary of constant size for each group.
struct SummarizedState<S> {
    /// The summary of each group. With a frame there is only one, which covers the frame's newer rows.
    summaries: Vec<S>,
    frame: Option<Frame<S>>,
    wanted: Wanted,
    /// The number of arguments, which all have one type.
    width: usize,
}

/// The rows of a sliding frame, as two stacks. Removing the oldest row is then a pop, so nothing is ever subtracted,
/// and floats do not drift.
#[derive(Default)]
struct Frame<S> {
    /// For each older row, the summary of it and of the older rows that follow it. The oldest row is last.
    older: Vec<S>,
    /// The summary of each newer row alone.
    newer: Vec<S>,
}

impl<S: Summary> SummarizedState<S> {
    fn first(&mut self, count: usize) -> &[S] {
        self.summaries.resize(self.summaries.len().max(count), S::default());
        &self.summaries[..count]
    }
}

impl<S: Summary> AggregateState for SummarizedState<S> {
    fn update(&mut self, columns: &[ArrayRef], selected: Option<NullBuffer>, indices: GroupIndices<'_>) -> Result<()> {
        self.summaries.resize(indices.count, S::default());
        let counted =
            columns.iter().fold(selected, |counted, column| NullBuffer::union(counted.as_ref(), column.nulls()));
        let counts = |row| counted.as_ref().is_none_or(|counted| counted.is_valid(row));
        if let Some(Frame { newer, .. }) = &mut self.frame {
            S::Value::each(columns, |row, value| newer.push(if counts(row) { S::of(value) } else { S::default() }))?;
        }
        let summaries = &mut self.summaries[..];
        match (indices.groups, &counted) {
            (Some(groups), None) => S::Value::each(columns, |row, value| summaries[groups[row]].add(value)),
            (Some(groups), Some(counted)) => S::Value::each(columns, |row, value| {
                if counted.is_valid(row) {
                    summaries[groups[row]].add(value);
                }
            }),
            // The summary is copied out, so that it can stay in registers during the loop.
            (None, _) => {
                let mut only = summaries[0];
                S::Value::each(columns, |row, value| {
                    if counts(row) {
                        only.add(value);
                    }
                })?;
                summaries[0] = only;
                Ok(())
            }
        }
    }

    fn merge(&mut self, states: &[ArrayRef], indices: GroupIndices<'_>) -> Result<()> {
        self.summaries.resize(indices.count, S::default());
        if states[1].null_count() < states[1].len() {
            self.update(&states[1..], None, indices)?;
        }
        for (row, bytes) in states[0].as_binary::<i64>().iter().enumerate() {
            if let Some(bytes) = bytes {
                let summary = &mut self.summaries[indices.group(row)];
                *summary = summary.then(postcard::from_bytes(bytes).map_err(Error::internal)?);
            }
        }
        Ok(())
    }

    fn results(&mut self, count: usize) -> Result<ArrayRef> {
        self.first(count);
        match self.frame.as_ref().and_then(|frame| frame.older.last()) {
            Some(older) => S::results(&[older.then(self.summaries[0])], &self.wanted),
            None => S::results(&self.summaries[..count], &self.wanted),
        }
    }

    fn states(&mut self, count: usize) -> Result<Vec<ArrayRef>> {
        // A variable-length integer is at most a quarter longer than it is in memory, so twice the size is enough room.
        let (mut states, mut room) = (LargeBinaryBuilder::with_capacity(count, 0), vec![0; 2 * size_of::<S>()]);
        for summary in self.first(count) {
            states.append_value(postcard::to_slice(summary, &mut room).map_err(Error::internal)?);
        }
        let arguments = std::iter::repeat_n(new_null_array(&self.wanted.input, count), self.width);
        Ok([Arc::new(states.finish()) as ArrayRef].into_iter().chain(arguments).collect())
    }

    fn rows_as_states(&self, columns: &[ArrayRef], selected: Option<NullBuffer>) -> Result<Vec<ArrayRef>> {
        let mut states = [&[new_null_array(&SUMMARY_TYPE, columns[0].len())], columns].concat();
        if let Some(selected) = selected {
            states[1] = nullif(&states[1], &BooleanArray::new(!selected.inner(), None))?;
        }
        Ok(states)
    }

    fn forget(&mut self, count: usize) -> Result<()> {
        self.summaries = self.summaries[count..].to_vec();
        Ok(())
    }

    fn bytes(&self) -> usize {
        let framed = self.frame.as_ref().map_or(0, |frame| frame.older.capacity() + frame.newer.capacity());
        (self.summaries.capacity() + framed) * size_of::<S>()
    }

    fn retract(&mut self, rows: usize) -> Result<()> {
        let Frame { older, newer } = self.frame.as_mut().ok_or_else(|| Error::internal("a summary has no frame"))?;
        for _ in 0..rows {
            if older.is_empty() {
                older.extend(newer.drain(..).rev().scan(S::default(), |later, row| {
                    *later = row.then(*later);
                    Some(*later)
                }));
                self.summaries.clear();
            }
            older.pop();
        }
        Ok(())
    }
}
