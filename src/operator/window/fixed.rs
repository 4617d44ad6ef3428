//! `TUMBLE` and `HOP`: windows whose bounds follow from a row's time alone.

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::{Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use super::{bounds, out_of_range};
use crate::error::Result;
use crate::operator::stage::{Operator, Purpose, exactly, known, known_at, own_columns, with_known};
use crate::operator::{Delta, PACK_ROWS, Resources, Stage, slices_of};
use crate::types::time::{END, MIN_TIME, Time};

/// Windows of `size` start at `offset` plus each multiple of `slide`. All are nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Grid {
    pub slide: i64,
    pub size: i64,
    pub offset: i64,
}

/// The windows that hold a time.
#[derive(Default)]
struct Cover {
    first_start: Time,
    count: i64,
    /// Later times have the same ones, up to this.
    until: Time,
}

impl Grid {
    /// How many windows a row is in, at most.
    pub fn overlap(self) -> usize {
        self.size.unsigned_abs().div_ceil(self.slide.unsigned_abs()) as usize
    }

    fn cover(self, time: Time) -> Result<Cover> {
        let [time, slide, size, offset] = [time, self.slide, self.size, self.offset].map(i128::from);
        let start_at_or_before = |time: i128| time - (time - offset).rem_euclid(slide);
        let (first, last) = (start_at_or_before(time - size) + slide, start_at_or_before(time));
        if first <= MIN_TIME.into() || last + size.max(slide) >= END.into() {
            return Err(out_of_range());
        }
        let until = (last + slide).min(first + size);
        Ok(Cover { first_start: first as Time, count: ((last - first) / slide + 1) as i64, until: until as Time })
    }
}

/// Gives a row once for each window that it is in. Its input is in order of time.
pub(crate) struct FixedWindows {
    grid: Grid,
    schema: SchemaRef,
}

impl FixedWindows {
    pub fn stage(grid: Grid, output: &Schema, resources: &Resources) -> Stage {
        let windows = Self { grid, schema: with_known(output.fields()) };
        Stage::new(windows, Purpose("a window", "Make it slide in larger steps"), resources)
    }

    fn assign(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let (times, Grid { slide, size, .. }) = (known(batch), self.grid);
        let (mut rows, mut starts, mut row) = (Vec::new(), Vec::with_capacity(times.len()), 0);
        while let Some(&time) = times.get(row) {
            let Cover { first_start, count, until } =
                if time == END { Cover { first_start: END, count: 1, until: END } } else { self.grid.cover(time)? };
            let run = row..row + 1 + times[row + 1..].partition_point(|&time| time < until);
            row = run.end;
            if slide == size {
                starts.resize(run.end, first_start);
                continue;
            }
            for row in run {
                starts.extend((0..count).map(|window| first_start + window * slide));
                rows.resize(starts.len(), row as u32);
            }
        }
        let copies = if slide == size { batch.clone() } else { take_record_batch(batch, &UInt32Array::from(rows))? };
        let ends = starts.iter().map(|start| start.saturating_add(size)).collect();
        known_at(&self.schema, own_columns(&copies).chain(bounds(&self.schema, starts, ends)), known(&copies).to_vec())
    }
}

impl Operator for FixedWindows {
    fn push(&mut self, inputs: Vec<Delta>) -> Result<Delta> {
        let [input] = exactly(inputs)?;
        let rows = slices_of(&input.rows, PACK_ROWS.div_ceil(self.grid.overlap())).map(|batch| self.assign(&batch));
        Ok(Delta { rows: rows.collect::<Result<_>>()?, ..input })
    }

    fn appetite(&self) -> usize {
        (8 * PACK_ROWS).div_ceil(self.grid.overlap())
    }
}
