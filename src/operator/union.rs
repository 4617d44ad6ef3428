//! `UNION ALL` of live inputs.

use arrow::compute::SortOptions;
use arrow::datatypes::{Schema, SchemaRef};

use super::snapshot::{Restore, Save};
use super::stage::{Operator, Purpose, known, known_at, own_columns, with_known};
use super::{Delta, Load, Reorder, Resources, Stage};
use crate::error::Result;
use crate::types::time::END;

const PURPOSE: Purpose = Purpose("a UNION ALL", "Advance the watermark of the stream that is furthest back");

/// Gives rows in the order in which they were known, and those that tie by branch.
pub(crate) struct Union {
    branches: Vec<Reorder>,
    /// It holds nothing between steps.
    merge: Reorder,
    schema: SchemaRef,
}

impl Union {
    pub fn stage(branches: usize, output: &Schema, resources: &Resources) -> Result<Stage> {
        let schema = with_known(output.fields());
        let by_time = || Reorder::new(&schema, &[(output.fields().len(), SortOptions::default())]);
        let (branches, merge) = ((0..branches).map(|_| by_time()).collect::<Result<_>>()?, by_time()?);
        Ok(Stage::new(Self { branches, merge, schema }, PURPOSE, resources))
    }
}

impl Operator for Union {
    fn push(&mut self, inputs: Vec<Delta>) -> Result<Delta> {
        let (output, mut due) = (Delta::after_all(&inputs), Vec::new());
        for (branch, input) in self.branches.iter_mut().zip(inputs) {
            // What the end of one input decides does not wait for the end of the others.
            let rows = input.rows.iter().map(|batch| {
                let times = known(batch).iter().map(|&time| if time == END { input.watermark } else { time });
                known_at(&self.schema, own_columns(batch), Vec::from_iter(times))
            });
            due.extend(branch.push(rows.collect::<Result<_>>()?, (!output.finished).then_some(output.watermark))?);
        }
        Ok(Delta { rows: self.merge.push(due, None)?, ..output })
    }

    fn add_to(&self, load: &mut Load) {
        self.branches.iter().for_each(|branch| branch.add_to(load));
    }

    fn save(&self, save: Save<'_>) -> Result<()> {
        self.branches.iter().try_for_each(|branch| branch.save(save))
    }

    fn restore(&mut self, next: Restore<'_>) -> Result<()> {
        self.branches.iter_mut().try_for_each(|branch| branch.restore(next, &self.schema))
    }
}
