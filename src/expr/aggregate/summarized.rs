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
use super::summary::{Bits, Deviations, Durable, ForSummary, IntervalSum, Regression, Stacks, Summary, Value, Wanted};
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
        _ => wanted.clone().make::<Constructor>()?,
    };
    Some(new(wanted, inputs.len(), slides))
}

fn boxed<S: Summary>(wanted: Wanted, width: usize, slides: bool) -> Box<dyn AggregateState> {
    Box::new(SummarizedState::<S> { summaries: Vec::new(), frame: slides.then(Stacks::default), wanted, width })
}

/// The instance of [`boxed`] for a kind of summary.
type Constructor = fn(Wanted, usize, bool) -> Box<dyn AggregateState>;

impl ForSummary for Constructor {
    fn make<S: Durable>(_: Wanted) -> Self {
        boxed::<S>
    }
}

/// An [`AggregateState`] that keeps one summary of constant size for each group.
struct SummarizedState<S> {
    summaries: Vec<S>,
    /// The rows of a sliding frame. A state that has these uses them instead of `summaries`.
    frame: Option<Stacks<S>>,
    wanted: Wanted,
    /// The number of arguments, which all have one type.
    width: usize,
}

impl<S: Summary> AggregateState for SummarizedState<S> {
    fn update(&mut self, columns: &[ArrayRef], selected: Option<NullBuffer>, indices: GroupIndices<'_>) -> Result<()> {
        self.summaries.resize(indices.count, S::default());
        let counted =
            columns.iter().fold(selected, |counted, column| NullBuffer::union(counted.as_ref(), column.nulls()));
        let counts = |row| counted.as_ref().is_none_or(|counted| counted.is_valid(row));
        if let Some(Stacks { summaries, .. }) = &mut self.frame {
            let of_row = |row, value| if counts(row) { S::of(value) } else { S::default() };
            return S::Value::each(columns, |row, value| summaries.push_back(of_row(row, value)));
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
        self.summaries.resize(self.summaries.len().max(count), S::default());
        match &mut self.frame {
            Some(frame) => S::results(&[frame.skip(0)], &self.wanted),
            None => S::results(&self.summaries[..count], &self.wanted),
        }
    }

    fn states(&mut self, count: usize) -> Result<Vec<ArrayRef>> {
        // A variable-length integer is at most a quarter longer than it is in memory, so twice the size is enough room.
        let (mut states, mut room) = (LargeBinaryBuilder::with_capacity(count, 0), vec![0; 2 * size_of::<S>()]);
        self.summaries.resize(self.summaries.len().max(count), S::default());
        for summary in &self.summaries[..count] {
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
        let framed = self.frame.as_ref().map_or(0, |frame| frame.summaries.capacity());
        (self.summaries.capacity() + framed) * size_of::<S>()
    }

    fn retract(&mut self, rows: usize) -> Result<()> {
        self.frame.as_mut().ok_or_else(|| Error::internal("a summary has no frame"))?.skip(rows);
        Ok(())
    }
}
