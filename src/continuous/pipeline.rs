//! A query's feeds and operators, which turn newly released rows into results one step at a time.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, TimestampNanosecondArray, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};
use arrow::datatypes::{Int64Type, SchemaRef};
use itertools::Itertools;

use super::feed::Feed;
use crate::error::Result;
use crate::operator::{Dataflow, InterruptGuard, Load, Resources, batch_of};
use crate::plan::ContinuousPlan;
use crate::store::{Catalog, Continuous, Progress, Target};
use crate::time::{DAWN, END, Time};

pub(crate) struct Pipeline {
    feeds: Vec<Feed>,
    dataflow: Dataflow,
    resources: Resources,
    /// The query's columns, and then `_time`.
    schema: SchemaRef,
    /// No later result is known before this.
    pub(super) watermark: Time,
    pub(super) rows_in: u64,
}

impl Pipeline {
    pub(super) fn new(plan: ContinuousPlan, definition: &Continuous, schema: SchemaRef) -> Self {
        let feeds = plan.reads.into_iter().zip(&definition.inputs).map(|(read, input)| {
            Feed::new(Target { name: read.name, id: read.stream.id }, input.clone(), read.columns)
        });
        let (dataflow, resources) = (plan.dataflow, plan.resources);
        Self { feeds: feeds.collect(), dataflow, resources, schema, watermark: DAWN, rows_in: 0 }
    }

    pub(super) fn interrupt_on_drop(&self) -> InterruptGuard {
        self.resources.interrupt_on_drop()
    }

    pub(super) fn sources(&self) -> impl Iterator<Item = &Target> {
        self.feeds.iter().map(|feed| &feed.source)
    }

    /// By input.
    pub(super) fn progress(&self) -> Vec<Progress> {
        self.feeds.iter().map(|feed| feed.progress).collect()
    }

    /// By input: all that there is to read.
    pub(super) fn goals(&self, catalog: &Catalog) -> Result<Vec<Progress>> {
        self.sources().map(|source| Ok(catalog.stream(source)?.released())).collect()
    }

    pub(super) fn has_reached(&self, goals: &[Progress]) -> bool {
        self.feeds.iter().zip(goals).all(|(feed, goal)| feed.progress.covers(*goal))
    }

    pub(super) fn is_finished(&self) -> bool {
        self.feeds.iter().all(|feed| feed.progress.finished)
    }

    pub(super) fn load(&self) -> Load {
        let mut load = Load::default();
        self.dataflow.add_to(&mut load);
        load
    }

    /// Reads on towards `goals`, and returns the results that this decides, in order of `_time`.
    pub(super) fn step(&mut self, catalog: &Catalog, goals: &[Progress]) -> Result<Option<RecordBatch>> {
        // Only the inputs that are furthest back move, so that none piles up while it waits for another.
        let behind =
            |(feed, goal): (&Feed, &Progress)| (!feed.progress.covers(*goal)).then_some(feed.progress.watermark());
        let earliest = self.feeds.iter().zip(goals).filter_map(behind).min();
        let deltas = self.feeds.iter_mut().zip(goals).map(|(feed, goal)| match behind((feed, goal)) {
            Some(watermark) if Some(watermark) == earliest => feed.read(catalog.stream(&feed.source)?, *goal),
            _ => Ok(feed.nothing_new()),
        });
        let deltas: Vec<_> = deltas.try_collect()?;
        self.rows_in += deltas.iter().flat_map(|delta| &delta.rows).map(|rows| rows.num_rows() as u64).sum::<u64>();
        let output = self.dataflow.step(&deltas)?;
        self.watermark = self.watermark.max(output.watermark);
        (!output.rows.is_empty()).then(|| self.in_order_of_time(&output.rows)).transpose()
    }

    fn in_order_of_time(&self, batches: &[RecordBatch]) -> Result<RecordBatch> {
        let all = concat_batches(batches[0].schema_ref(), batches)?;
        let width = all.num_columns() - 1;
        let known = all.column(width).as_primitive::<Int64Type>().values();
        let times: Vec<Time> = known.iter().map(|&time| if time == END { self.watermark } else { time }).collect();
        let order = (!times.is_sorted()).then(|| (0..times.len() as u32).sorted_by_key(|&row| times[row as usize]));
        let time_type = self.schema.field(width).data_type().clone();
        let times: ArrayRef = Arc::new(TimestampNanosecondArray::from(times).with_data_type(time_type));
        let rows = batch_of(&self.schema, all.columns()[..width].iter().cloned().chain([times]), all.num_rows())?;
        match order {
            Some(order) => Ok(take_record_batch(&rows, &UInt32Array::from_iter_values(order))?),
            None => Ok(rows),
        }
    }
}
