//! The state of an aggregate that has a [`Summary`].
//!
//! A partial state is either a serialised summary, or the arguments of one row. DataFusion asks for the second form
//! when nearly every row is a group of its own, and it costs no copy.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, LargeBinaryBuilder, new_null_array};
use arrow::buffer::NullBuffer;
use arrow::compute::nullif;
use arrow::datatypes::{DataType, Field, FieldRef};

use super::state::{AggregateState, GroupIndices};
use super::summary::{Bits, Deviations, Durable, DurableMaker, IntervalSum, Regression, Summary, Value, Wanted};
use crate::error::{Error, Result};

pub(super) const SUMMARY_TYPE: DataType = DataType::LargeBinary;

/// Returns the state for a call of the aggregate `name`, or `None` if that has no summary for these `inputs`. A state
/// that `slides` has one group, whose oldest rows can be removed.
pub(super) fn state(name: &str, inputs: &[FieldRef], result: &Field, slides: bool) -> Option<Box<dyn AggregateState>> {
    let (input, output) = (inputs[0].data_type(), result.data_type().clone());
    let wanted = Wanted { function: name.into(), input: input.clone(), output };
    let new = match name {
        "sum" | "avg" if matches!(input, DataType::Interval(_)) => boxed::<IntervalSum>,
        "bit_and" | "bool_and" => boxed::<Bits<'&'>>,
        "bit_or" | "bool_or" => boxed::<Bits<'|'>>,
        "bit_xor" => boxed::<Bits<'^'>>,
        _ if ["corr", "covar_", "regr_"].iter().any(|family| name.starts_with(family)) => boxed::<Regression>,
        _ if wanted.is_variance() && input.is_floating() => boxed::<Deviations>,
        // The rest are the summaries that windows keep too.
        _ => wanted.clone().make::<Constructors>()?,
    };
    Some(new(wanted, inputs.len(), slides))
}

fn boxed<S: Summary>(wanted: Wanted, width: usize, slides: bool) -> Box<dyn AggregateState> {
    Box::new(SummarizedState::<S> { summaries: Vec::new(), frame: slides.then(Frame::default), wanted, width })
}

/// Picks the instance of [`boxed`] for a kind of summary.
struct Constructors;

impl DurableMaker for Constructors {
    type Made = fn(Wanted, usize, bool) -> Box<dyn AggregateState>;

    fn make<S: Durable>(_: Wanted) -> Self::Made {
        boxed::<S>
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
