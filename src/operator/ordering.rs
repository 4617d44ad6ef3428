//! Readies live rows for an operator that needs them in order.

use arrow::array::{ArrayRef, UInt64Array};
use arrow::buffer::ScalarBuffer;
use arrow::compute::SortOptions;
use arrow::datatypes::{Schema, SchemaRef};
use std::sync::Arc;

use super::snapshot::{Restore, Save, restore_part, save_part};
use super::stage::{Operator, Purpose, exactly, known, known_at, own_columns, with_known};
use super::{Delta, Load, Reorder, Resources, Stage};
use crate::error::Result;
use crate::types::time::{self, Time};

const PURPOSE: Purpose = Purpose("putting rows in order", "Advance the watermark of the stream that is furthest back");

/// The column that an operator takes for its input's time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Clock {
    pub column: usize,
    /// Is added to it, as a window's size is to its start.
    pub offset: i64,
}

impl Clock {
    pub fn read(self, columns: &[ArrayRef]) -> Result<ScalarBuffer<Time>> {
        let times = time::positions(&columns[self.column])?;
        Ok(if self.offset == 0 { times } else { times.iter().map(|&time| time::shifted(time, self.offset)).collect() })
    }
}

/// Its output is known at the time on a clock, and has that clock's watermark.
pub(crate) struct Ordering {
    clock: Clock,
    /// How far the clock can be behind the input's watermark.
    lag: i64,
    reorder: Option<Reorder>,
    schema: SchemaRef,
}

impl Ordering {
    /// `keys` are `None` for rows that need no sorting. Otherwise the first is the clock's column.
    pub fn stage(
        input: &Schema,
        (clock, lag): (Clock, i64),
        keys: Option<&[(usize, SortOptions)]>,
        resources: &Resources,
    ) -> Result<Stage> {
        let reorder = keys.map(|keys| Reorder::new(input, keys)).transpose()?;
        Ok(Stage::new(Self { clock, lag, reorder, schema: with_known(input.fields()) }, PURPOSE, resources))
    }
}

impl Operator for Ordering {
    fn push(&mut self, inputs: Vec<Delta>) -> Result<Delta> {
        let [Delta { mut rows, watermark, finished }] = exactly(inputs)?;
        let watermark = time::shifted(watermark, -self.lag);
        if let Some(reorder) = &mut self.reorder {
            rows = reorder.push(rows, (!finished).then(|| time::shifted(watermark, -self.clock.offset)))?;
        }
        let rows =
            rows.iter().map(|batch| known_at(&self.schema, own_columns(batch), self.clock.read(batch.columns())?));
        Ok(Delta { rows: rows.collect::<Result<_>>()?, watermark, finished })
    }

    fn add_to(&self, load: &mut Load) {
        self.reorder.iter().for_each(|reorder| reorder.add_to(load));
    }

    fn save(&self, save: Save<'_>) -> Result<()> {
        self.reorder.iter().try_for_each(|reorder| reorder.save(save))
    }

    fn restore(&mut self, next: Restore<'_>) -> Result<()> {
        self.reorder.iter_mut().try_for_each(|reorder| reorder.restore(next, &self.schema))
    }
}

/// Numbers rows as they come, to keep the order of those that nothing else tells apart.
pub(crate) struct Numbering {
    count: u64,
    schema: SchemaRef,
}

impl Numbering {
    pub fn stage(output: &Schema, resources: &Resources) -> Stage {
        Stage::new(Self { count: 0, schema: with_known(output.fields()) }, PURPOSE, resources)
    }
}

impl Operator for Numbering {
    fn push(&mut self, inputs: Vec<Delta>) -> Result<Delta> {
        let [input] = exactly(inputs)?;
        let rows = input.rows.iter().map(|batch| {
            let numbers: ArrayRef = Arc::new(UInt64Array::from_iter_values((self.count + 1..).take(batch.num_rows())));
            self.count += batch.num_rows() as u64;
            known_at(&self.schema, own_columns(batch).chain([numbers]), known(batch).to_vec())
        });
        Ok(Delta { rows: rows.collect::<Result<_>>()?, ..input })
    }

    fn save(&self, save: Save<'_>) -> Result<()> {
        save_part(save, &self.count, [])
    }

    fn restore(&mut self, next: Restore<'_>) -> Result<()> {
        (self.count, []) = restore_part(next)?;
        Ok(())
    }
}
