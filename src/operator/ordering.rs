//! Puts live rows in the order that an operator needs.

use std::sync::Arc;

use arrow::array::{ArrayRef, UInt64Array};
use arrow::compute::SortOptions;
use arrow::datatypes::{Schema, SchemaRef};

use super::buffers::Reorder;
use super::runtime::{
    Delta, Inbox, Operator, Output, Save, Section, Stats, Streaming, Transform, Watermark, known, known_at, mismatch,
    out_of_memory, own_columns, with_known,
};
use super::spec::Clock;
use crate::error::{Error, Result};
use crate::kernels::budget::Budget;
use crate::store::format::snapshot::{self, Counter};
use crate::types::time;

pub(super) const PURPOSE: (&str, &str) =
    ("putting rows in order", "Advance the watermark of the stream that is furthest back");

/// Makes the time on a clock the time at which each row is known, and emits that clock's watermark.
///
/// If it has sort keys, it holds each row until no other can come with the same time, and then emits them sorted.
pub(crate) struct Ordering {
    clock: Clock,
    /// How far the clock can be behind the input's watermark.
    lag: i64,
    reorder: Option<Reorder>,
    /// The last piece, on the clock. Its rows are in `reorder` instead, if there is one.
    input: Delta,
    schema: SchemaRef,
}

impl Ordering {
    /// `keys` are `None` for rows that need no sorting. Otherwise the first is the clock's column.
    pub fn new(input: &Schema, clock: Clock, lag: i64, keys: Option<&[(usize, SortOptions)]>) -> Result<Self> {
        let reorder = keys.map(|keys| Reorder::new(input, keys)).transpose()?;
        Ok(Self { clock, lag, reorder, input: Delta::default(), schema: with_known(input.fields()) })
    }

    pub fn sorts(&self) -> bool {
        self.reorder.is_some()
    }

    /// Forgets the rows that it holds.
    pub(super) fn clear(&mut self) {
        self.reorder.iter_mut().for_each(Reorder::clear);
    }
}

impl Operator for Ordering {
    fn push(&mut self, _: usize, Delta { rows, watermark, .. }: Delta) -> Result<()> {
        self.input.watermark = Watermark { time: time::shifted(watermark.time, -self.lag), ..watermark };
        for batch in rows {
            let batch = known_at(&self.schema, own_columns(&batch), self.clock.read(batch.columns())?)?;
            match &mut self.reorder {
                Some(reorder) => reorder.add(batch)?,
                None => self.input.rows.push(batch),
            }
        }
        Ok(())
    }

    fn poll(&mut self, budget: Budget) -> Result<Delta> {
        let watermark = self.input.watermark;
        let Some(reorder) = &mut self.reorder else {
            return Ok(Delta::new(std::mem::take(&mut self.input.rows), watermark, None));
        };
        let before = (!watermark.finished).then(|| time::shifted(watermark.time, -self.clock.offset));
        let rows = Vec::from_iter(reorder.release(before, budget.bytes)?);
        let next = reorder.first_time().filter(|&first| before.is_none_or(|before| first < before));
        Ok(Delta::new(rows, watermark, next.map(|time| time::shifted(time, self.clock.offset))))
    }

    fn add_to(&self, stats: &mut Stats) {
        self.reorder.iter().for_each(|reorder| reorder.add_to(stats));
    }

    fn out_of_memory(&self) -> Error {
        out_of_memory(PURPOSE.0, PURPOSE.1)
    }

    fn save(&self, save: Save<'_>) -> Result<()> {
        let mut held = self.reorder.iter().flat_map(Reorder::batches);
        held.try_for_each(|rows| save(Section::new(snapshot::QUEUED[0]).with_rows(rows.clone())))
    }

    fn restore(&mut self, section: Section) -> Result<()> {
        let rows = section.rows(&self.schema)?;
        let rows = known_at(&self.schema, own_columns(&rows), self.clock.read(rows.columns())?)?;
        self.reorder.as_mut().ok_or_else(mismatch)?.add(rows)
    }
}

/// Numbers rows as they come, to keep the order of those that nothing else tells apart.
pub(crate) struct Numbering {
    count: u64,
    schema: SchemaRef,
}

impl Numbering {
    pub fn boxed(output: &Schema) -> Box<dyn Operator> {
        Streaming::boxed(Self { count: 0, schema: with_known(output.fields()) })
    }
}

impl Transform for Numbering {
    const PURPOSE: (&str, &str) = PURPOSE;

    fn step(&mut self, inbox: &mut Inbox, output: &mut Output) -> Result<()> {
        let Some(batch) = inbox.take(usize::MAX) else { return Ok(()) };
        let numbers: ArrayRef = Arc::new(UInt64Array::from_iter_values((self.count + 1..).take(batch.num_rows())));
        self.count += batch.num_rows() as u64;
        known_at(&self.schema, own_columns(&batch).chain([numbers]), known(&batch).to_vec()).map(|it| output.push(it))
    }

    fn save(&self, save: Save<'_>) -> Result<()> {
        save(Section::new(snapshot::TOTALS).with_records([Counter { value: self.count as i64 }]))
    }

    fn restore(&mut self, section: Section) -> Result<()> {
        section.record().map(|Counter { value }| self.count = value as u64)
    }
}
