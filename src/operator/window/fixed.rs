//! `TUMBLE` and `HOP`: windows whose bounds follow from a row's time alone.

use std::sync::Arc;

use arrow::array::{ArrayRef, TimestampNanosecondArray, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::Column;
use datafusion::logical_expr::Expr;
use serde::{Deserialize, Serialize};

use crate::error::{Code, Error, Result};
use crate::operator::expression::Compiler;
use crate::operator::runtime::{
    BLOCK_ROWS, Inbox, Operator, Output, Streaming, Transform, known, known_at, own_columns, row_bytes, with_known,
};
use crate::operator::spec::{BuildContext, ColumnTime, OperatorSpec, Origin, Reader, TimeRole, Timing};
use crate::types::time::{END, MIN_TIME, Time};

/// Windows of `size` start at `offset` plus each multiple of `slide`. All are nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Grid {
    pub slide: i64,
    pub size: i64,
    pub offset: i64,
}

/// The windows that hold a time.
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

impl OperatorSpec for Grid {
    fn name(&self) -> &'static str {
        if self.slide == self.size { "Tumble" } else { "Hop" }
    }

    fn build(&self, context: &BuildContext<'_>) -> Result<Box<dyn Operator>> {
        Ok(Streaming::boxed(FixedWindows { grid: *self, schema: with_known(context.output.fields()) }))
    }

    fn expressions(&self) -> Vec<&Expr> {
        Vec::new()
    }

    fn lets_filter_pass(&self, _: &Column, origin: Origin) -> bool {
        matches!(origin, Origin::Input(..))
    }

    fn column_time(&self, origin: Origin, _: Reader) -> ColumnTime {
        match origin {
            Origin::Own(0) => ColumnTime::Fixed(TimeRole::WindowStart { size: self.size, lag: TimeRole::AHEAD }),
            Origin::Own(_) => ColumnTime::Fixed(TimeRole::Decided { lag: TimeRole::AHEAD }),
            Origin::Input(..) => ColumnTime::Passed,
            Origin::Above => ColumnTime::Computed,
        }
    }

    fn rising_column(&self, clock: Option<(&Column, usize)>) -> Option<Origin> {
        Some(Origin::Input(0, clock?.1))
    }

    fn timing(&self, _: usize, _: &Compiler<'_>) -> Result<Timing> {
        Ok(Timing::prompt(Some(self.size)))
    }

    fn takes_rows_at_once(&self) -> bool {
        true
    }
}

/// Emits a row once for each window that it is in. Its input is in order of time.
struct FixedWindows {
    grid: Grid,
    schema: SchemaRef,
}

impl Transform for FixedWindows {
    const PURPOSE: (&str, &str) = ("a window", "Make it slide in larger steps");

    fn step(&mut self, inbox: &mut Inbox, output: &mut Output) -> Result<()> {
        let room = output.rows_that_fit(inbox.peek().map_or(0, row_bytes), 2 * BLOCK_ROWS);
        let Some(batch) = inbox.take(room.div_ceil(self.grid.overlap())) else { return Ok(()) };
        let (times, Grid { slide, size, .. }) = (known(&batch), self.grid);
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
        let copies = if slide == size { batch.clone() } else { take_record_batch(&batch, &UInt32Array::from(rows))? };
        let ends = starts.iter().map(|start| start.saturating_add(size)).collect();
        let bounds = bounds(self.schema.field(batch.num_columns() - 1).data_type(), starts, ends);
        known_at(&self.schema, own_columns(&copies).chain(bounds), known(&copies).to_vec())
            .map(|rows| output.push(rows))
    }
}

/// The columns `window_start` and `window_end`. A row with no time has NULLs.
pub(super) fn bounds(data_type: &DataType, starts: Vec<Time>, ends: Vec<Time>) -> [ArrayRef; 2] {
    // Such rows come last.
    let nulls = (ends.last() == Some(&END)).then(|| ends.iter().map(|&end| end != END).collect());
    [starts, ends].map(|times| {
        Arc::new(TimestampNanosecondArray::new(times.into(), nulls.clone()).with_data_type(data_type.clone())) as _
    })
}

pub(super) fn out_of_range() -> Error {
    Code::OutOfRange.error("a window must lie between the years 1678 and 2261")
}
