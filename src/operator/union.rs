//! `UNION ALL` in a continuous query.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use arrow::datatypes::{Schema, SchemaRef};
use itertools::Itertools;

use super::buffers::Reorder;
use super::ordering::PURPOSE;
use super::runtime::{
    Delta, Operator, Save, Section, Stats, Watermark, known, known_at, out_of_memory, own_columns, with_sequence,
};
use super::spec::RISING;
use crate::error::{Error, Result};
use crate::kernels::budget::Budget;
use crate::store::format::snapshot;
use crate::types::time::END;

/// `UNION ALL` of live inputs. It emits rows in the order in which they were known, and those that tie by branch.
pub(crate) struct Union {
    /// Its rows have their branch in the place of a sequence number.
    held: Reorder,
    schema: SchemaRef,
    /// By branch.
    watermarks: Vec<Watermark>,
    /// That of all branches together.
    watermark: Watermark,
}

impl Union {
    pub fn new(branches: usize, output: &Schema) -> Result<Self> {
        let (schema, width) = (with_sequence(output.fields()), output.fields().len());
        let held = Reorder::new(&schema, &[(width + 1, RISING), (width, RISING)])?;
        Ok(Self { held, schema, watermarks: vec![Watermark::default(); branches], watermark: Watermark::default() })
    }
}

impl Operator for Union {
    fn push(&mut self, branch: usize, Delta { rows, watermark, .. }: Delta) -> Result<()> {
        self.watermarks[branch] = watermark;
        self.watermark = Watermark::of_all(&self.watermarks);
        rows.iter().try_for_each(|batch| {
            // What the end of one input decides does not wait for the end of the others.
            let times = known(batch).iter().map(|&time| if time == END { watermark.time } else { time }).collect_vec();
            let branches: ArrayRef = Arc::new(Int64Array::from_value(branch as i64, times.len()));
            self.held.add(known_at(&self.schema, own_columns(batch).chain([branches]), times)?)
        })
    }

    fn poll(&mut self, budget: Budget) -> Result<Delta> {
        let (watermark, width) = (self.watermark, self.schema.fields().len() - 2);
        let rows = self.held.release((!watermark.finished).then_some(watermark.time), budget.bytes)?;
        let pending = self.held.first_time().filter(|&time| watermark.is_past(time));
        Delta::new(Vec::from_iter(rows), watermark, pending).project(&(0..width).chain([width + 1]).collect_vec())
    }

    fn is_ahead(&self, branch: usize) -> bool {
        self.watermarks[branch].time > self.watermark.time
    }

    fn add_to(&self, stats: &mut Stats) {
        self.held.add_to(stats);
    }

    fn out_of_memory(&self) -> Error {
        out_of_memory("a UNION ALL", PURPOSE.1)
    }

    fn save(&self, save: Save<'_>) -> Result<()> {
        self.held.batches().try_for_each(|rows| save(Section::new(snapshot::ROWS).with_rows(rows.clone())))
    }

    fn restore(&mut self, section: Section) -> Result<()> {
        self.held.add(section.rows(&self.schema)?)
    }
}
