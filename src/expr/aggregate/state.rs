//! The state of an aggregate, and its adapter to DataFusion's two accumulator traits.

use std::fmt;

use arrow::array::{Array, ArrayRef, BooleanArray};
use arrow::buffer::NullBuffer;
use datafusion::common::{Result as DataFusionResult, ScalarValue};
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};

use crate::error::Result;
use crate::expr::typed::constant_of;
use crate::kernels::cancellation;

/// The group that each row of a batch belongs to.
#[derive(Clone, Copy)]
pub(super) struct GroupIndices<'a> {
    /// The group of each row, or `None` if there is only one.
    pub groups: Option<&'a [usize]>,
    /// How many groups there are by now.
    pub count: usize,
}

const ONLY_GROUP: GroupIndices<'_> = GroupIndices { groups: None, count: 1 };

impl GroupIndices<'_> {
    pub fn group(&self, row: usize) -> usize {
        self.groups.map_or(0, |groups| groups[row])
    }
}

/// The state of one aggregate call, for any number of groups.
///
/// Each aggregate implements this once. [`StateAccumulator`] adapts it to DataFusion.
pub(super) trait AggregateState: Send + Sync {
    /// Adds the `selected` rows. `columns` has the arguments, followed by the keys of the call's `ORDER BY`.
    fn update(&mut self, columns: &[ArrayRef], selected: Option<NullBuffer>, indices: GroupIndices<'_>) -> Result<()>;
    /// Adds partial states that [`Self::states`] or [`Self::rows_as_states`] has returned in another partition.
    fn merge(&mut self, states: &[ArrayRef], indices: GroupIndices<'_>) -> Result<()>;
    /// Returns the results of the first `count` groups. The groups can still take more rows afterwards.
    fn results(&mut self, count: usize) -> Result<ArrayRef>;
    fn states(&mut self, count: usize) -> Result<Vec<ArrayRef>>;
    /// Returns the partial states that the rows would have if each were a group of its own.
    fn rows_as_states(&self, columns: &[ArrayRef], selected: Option<NullBuffer>) -> Result<Vec<ArrayRef>>;
    /// Drops the first `count` groups, and renumbers the others from zero.
    fn forget(&mut self, count: usize) -> Result<()>;
    fn bytes(&self) -> usize;
    /// Removes this many of the oldest rows of the only group. Only a state for a sliding frame supports this.
    fn retract(&mut self, rows: usize) -> Result<()>;
}

/// Adapts an [`AggregateState`] to DataFusion's accumulator for a single group, or to the one for all groups of a
/// `GROUP BY`.
pub(super) struct StateAccumulator {
    state: Box<dyn AggregateState>,
    slides: bool,
    /// How many groups of a `GROUP BY` there are.
    count: usize,
}

impl StateAccumulator {
    pub fn boxed(state: Box<dyn AggregateState>, slides: bool) -> Box<Self> {
        Box::new(Self { state, slides, count: 0 })
    }

    fn emit<T>(&mut self, which: EmitTo, read: impl FnOnce(&mut dyn AggregateState, usize) -> Result<T>) -> Result<T> {
        let count = if let EmitTo::First(count) = which { count } else { self.count };
        let emitted = read(&mut *self.state, count)?;
        self.state.forget(count)?;
        self.count -= count;
        Ok(emitted)
    }
}

impl fmt::Debug for StateAccumulator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Accumulator")
    }
}

impl Accumulator for StateAccumulator {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> DataFusionResult<()> {
        Ok(self.state.update(columns, None, ONLY_GROUP)?)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> DataFusionResult<()> {
        Ok(self.state.merge(states, ONLY_GROUP)?)
    }

    /// DataFusion calls this for every frame of a partition without yielding, so it has to notice a cancel.
    fn evaluate(&mut self) -> DataFusionResult<ScalarValue> {
        cancellation::check()?;
        Ok(constant_of(&self.state.results(1)?)?)
    }

    fn state(&mut self) -> DataFusionResult<Vec<ScalarValue>> {
        self.state.states(1)?.iter().map(|state| ScalarValue::try_from_array(state, 0)).collect()
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.state.bytes()
    }

    fn supports_retract_batch(&self) -> bool {
        self.slides
    }

    fn retract_batch(&mut self, columns: &[ArrayRef]) -> DataFusionResult<()> {
        Ok(self.state.retract(columns[0].len())?)
    }
}

fn selected(filter: Option<&BooleanArray>) -> Option<NullBuffer> {
    NullBuffer::union(Some(&NullBuffer::new(filter?.values().clone())), filter?.nulls())
}

impl GroupsAccumulator for StateAccumulator {
    fn update_batch(
        &mut self,
        columns: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        count: usize,
    ) -> DataFusionResult<()> {
        self.count = count;
        Ok(self.state.update(columns, selected(filter), GroupIndices { groups: Some(groups), count })?)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> DataFusionResult<()> {
        self.count = count;
        Ok(self.state.merge(states, GroupIndices { groups: Some(groups), count })?)
    }

    fn evaluate(&mut self, which: EmitTo) -> DataFusionResult<ArrayRef> {
        Ok(self.emit(which, |state, count| state.results(count))?)
    }

    fn state(&mut self, which: EmitTo) -> DataFusionResult<Vec<ArrayRef>> {
        Ok(self.emit(which, |state, count| state.states(count))?)
    }

    fn convert_to_state(&self, columns: &[ArrayRef], filter: Option<&BooleanArray>) -> DataFusionResult<Vec<ArrayRef>> {
        Ok(self.state.rows_as_states(columns, selected(filter))?)
    }

    fn size(&self) -> usize {
        self.state.bytes()
    }
}
