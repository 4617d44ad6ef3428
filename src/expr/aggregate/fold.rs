//! The state of an aggregate, and the two forms in which DataFusion drives it.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::buffer::NullBuffer;
use datafusion::common::{Result as DataFusionResult, ScalarValue};
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};

use crate::error::{Error, Result};

/// Where the rows of a batch belong.
#[derive(Clone, Copy)]
pub(super) struct Target<'a> {
    /// The group of each row, or `None` if there is only one.
    pub groups: Option<&'a [usize]>,
    /// How many groups there are by now.
    pub count: usize,
}

impl Target<'_> {
    pub const ONLY_GROUP: Self = Self { groups: None, count: 1 };

    pub fn group(&self, row: usize) -> usize {
        self.groups.map_or(0, |groups| groups[row])
    }
}

/// What one call of an aggregate keeps of each group.
pub(super) trait Fold: Send + Sync {
    /// `columns` has the arguments, and then the keys of the call's `ORDER BY`. Only the `selected` rows count.
    fn update(&mut self, columns: &[ArrayRef], selected: Option<NullBuffer>, target: Target<'_>) -> Result<()>;
    /// Adds what [`Self::states`] or [`Self::rows_as_states`] has returned elsewhere.
    fn merge(&mut self, states: &[ArrayRef], target: Target<'_>) -> Result<()>;
    /// The results of the first `count` groups, which can then take more rows.
    fn results(&mut self, count: usize) -> Result<ArrayRef>;
    fn states(&mut self, count: usize) -> Result<Vec<ArrayRef>>;
    /// The states that the rows would have if each were a group.
    fn rows_as_states(&self, columns: &[ArrayRef], selected: Option<NullBuffer>) -> Result<Vec<ArrayRef>>;
    /// Drops the first `count` groups. The others move up.
    fn forget(&mut self, count: usize) -> Result<()>;
    fn bytes(&self) -> usize;

    /// Takes back the oldest rows of the only group, if it was made for a frame that slides.
    fn retract(&mut self, _: usize) -> Result<()> {
        Err(Error::internal("an aggregate cannot take back rows"))
    }
}

/// A fold of one group.
pub(super) struct Single {
    fold: Box<dyn Fold>,
    slides: bool,
}

impl Single {
    pub fn boxed(fold: Box<dyn Fold>, slides: bool) -> Box<dyn Accumulator> {
        Box::new(Self { fold, slides })
    }
}

impl fmt::Debug for Single {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Accumulator")
    }
}

impl Accumulator for Single {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> DataFusionResult<()> {
        Ok(self.fold.update(columns, None, Target::ONLY_GROUP)?)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> DataFusionResult<()> {
        Ok(self.fold.merge(states, Target::ONLY_GROUP)?)
    }

    fn evaluate(&mut self) -> DataFusionResult<ScalarValue> {
        let result = self.fold.results(1)?;
        match result.as_list_opt::<i32>() {
            // DataFusion's conversion would drop the metadata of the elements, which is part of their type.
            Some(list) => Ok(ScalarValue::List(Arc::new(list.clone()))),
            None => ScalarValue::try_from_array(&result, 0),
        }
    }

    fn state(&mut self) -> DataFusionResult<Vec<ScalarValue>> {
        self.fold.states(1)?.iter().map(|state| ScalarValue::try_from_array(state, 0)).collect()
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.fold.bytes()
    }

    fn supports_retract_batch(&self) -> bool {
        self.slides
    }

    fn retract_batch(&mut self, columns: &[ArrayRef]) -> DataFusionResult<()> {
        Ok(self.fold.retract(columns[0].len())?)
    }
}

/// A fold of the groups of a `GROUP BY`.
pub(super) struct Grouped {
    fold: Box<dyn Fold>,
    count: usize,
}

impl Grouped {
    pub fn boxed(fold: Box<dyn Fold>) -> Box<dyn GroupsAccumulator> {
        Box::new(Self { fold, count: 0 })
    }

    fn emit<T>(&mut self, which: EmitTo, read: impl FnOnce(&mut dyn Fold, usize) -> Result<T>) -> DataFusionResult<T> {
        let count = if let EmitTo::First(count) = which { count } else { self.count };
        let emitted = read(&mut *self.fold, count)?;
        self.fold.forget(count)?;
        self.count -= count;
        Ok(emitted)
    }
}

fn selected(filter: Option<&BooleanArray>) -> Option<NullBuffer> {
    NullBuffer::union(Some(&NullBuffer::new(filter?.values().clone())), filter?.nulls())
}

impl GroupsAccumulator for Grouped {
    fn update_batch(
        &mut self,
        columns: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        count: usize,
    ) -> DataFusionResult<()> {
        self.count = count;
        Ok(self.fold.update(columns, selected(filter), Target { groups: Some(groups), count })?)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> DataFusionResult<()> {
        self.count = count;
        Ok(self.fold.merge(states, Target { groups: Some(groups), count })?)
    }

    fn evaluate(&mut self, which: EmitTo) -> DataFusionResult<ArrayRef> {
        self.emit(which, |fold, count| fold.results(count))
    }

    fn state(&mut self, which: EmitTo) -> DataFusionResult<Vec<ArrayRef>> {
        self.emit(which, |fold, count| fold.states(count))
    }

    fn convert_to_state(&self, columns: &[ArrayRef], filter: Option<&BooleanArray>) -> DataFusionResult<Vec<ArrayRef>> {
        Ok(self.fold.rows_as_states(columns, selected(filter))?)
    }

    fn size(&self) -> usize {
        self.fold.bytes()
    }
}
