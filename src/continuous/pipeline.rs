//! A query's feeds and operators, which turn newly released rows into results one step at a time.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::{ArrayRef, RecordBatch, TimestampNanosecondArray, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};
use arrow::datatypes::SchemaRef;
use itertools::Itertools;

use super::feed::{Feed, StepSize};
use super::handover::HandoverFilter;
use super::tables::TableCursor;
use crate::error::{Error, Result};
use crate::format5;
use crate::kernels::budget::Budget;
use crate::kernels::counting_sort::rising_order;
use crate::operator::retype::recast;
use crate::operator::{Delta, Node, OnError, Resources, Stats, batch_of, known};
use crate::plan::ContinuousPlan;
use crate::store::{Catalog, Chunk, Progress, Snapshot, Store, Stream, Target};
use crate::types::time::{END, MIN_TIME, Time};

/// Rows that are later than a quiet input's watermark may only be held. They are read in steps that start
/// with so many and then double, until an operator holds [`STALL_BYTES`] of them.
const EARLY_ROWS: usize = 1_024;
const STALL_BYTES: usize = 1 << 20;

/// How far a pipeline is to read.
pub(super) struct Goal {
    /// By input.
    pub inputs: Vec<Progress>,
    /// Unless it is, a stalled input counts as having reached it, since its further rows could give no result yet.
    pub is_exact: bool,
}

/// A running query. Given the same input, it gives the same results however that is cut into steps, so a replay
/// rebuilds its state. It stores nothing itself.
///
/// A *step* takes some rows from the feeds, and is then polled until it has given all that those decide. Between two
/// steps, the results so far are exactly those of the input so far, and the state can be saved.
pub(super) struct Pipeline {
    pub feeds: Vec<Feed>,
    pub dataflow: Node,
    pub tables: TableCursor,
    pub resources: Resources,
    /// As of the end of the last step.
    pub stats: Stats,
    /// The query's columns, and then `_time`.
    schema: SchemaRef,
    is_muted: Arc<AtomicBool>,
    /// Whether the step is before the query's start.
    is_warm_up: bool,
    is_replacement: bool,
    /// How many rows the next step may take, if they are all later than a quiet input.
    early_rows: usize,
    /// For a query that replaced another in format 5: the results up to this time are those of the earlier one.
    replaced_at: Option<Time>,
    /// Present until it has passed a handover from the query that it replaced.
    pub handover: Option<HandoverFilter>,
    /// No later result is known before this.
    pub watermark: Time,
    pub rows_in: u64,
}

impl Pipeline {
    /// Its feeds stand where `snapshot` says, but its dataflow has yet to be restored from that. This may block, while
    /// retention is at work.
    pub fn new(store: &Store, plan: ContinuousPlan, results: &Stream, snapshot: Option<&Snapshot>) -> Result<Self> {
        let definition = results.definition().ok_or_else(|| Error::internal("results without a query"))?;
        let feeds = plan.reads.into_iter().zip(&definition.inputs).enumerate().map(|(index, (read, input))| {
            let (progress, done) = snapshot.map(|it| (it.progress[index], it.done_with(index))).unwrap_or_default();
            Feed::new(store, read, input.clone(), progress, done)
        });
        let replaced_at = definition.replaced_at;
        let mut pipeline = Self {
            feeds: feeds.collect(),
            dataflow: plan.dataflow,
            tables: TableCursor::new(&store.catalog(), plan.tables, results),
            resources: plan.resources,
            stats: Stats::default(),
            schema: results.columns.schema().clone(),
            is_muted: plan.is_muted,
            is_warm_up: false,
            early_rows: EARLY_ROWS,
            is_replacement: definition.revision > 0,
            replaced_at,
            handover: definition.handover.filter(|_| snapshot.is_none()).map(|it| HandoverFilter::new(it, results.id)),
            watermark: snapshot.map(|snapshot| snapshot.watermark).or(replaced_at).unwrap_or(MIN_TIME),
            rows_in: snapshot.map_or(0, |snapshot| snapshot.rows_in),
        };
        // With a snapshot, only the restored operators can say which of the earlier rows they need.
        if snapshot.is_none() {
            pipeline.end_step();
        }
        Ok(pipeline)
    }

    pub fn is_in_step(&self) -> bool {
        self.dataflow.has_work()
    }

    /// Whether it is in a step, or has rows to take one with.
    pub fn has_work(&self, catalog: &Catalog) -> Result<bool> {
        Ok(self.is_in_step() || !self.has_reached(&self.goal(catalog)?))
    }

    pub fn rest(&mut self) {
        self.feeds.iter_mut().for_each(Feed::rest);
    }

    pub fn sources(&self) -> impl Iterator<Item = &Target> {
        self.feeds.iter().map(|feed| &feed.source)
    }

    /// By input.
    pub fn progress(&self) -> Vec<Progress> {
        self.feeds.iter().map(|feed| feed.progress).collect()
    }

    /// That is all there is to read, unless the warm-up ends or a table changes before.
    pub fn goal(&self, catalog: &Catalog) -> Result<Goal> {
        if let Some(warm_up) = self.warm_up() {
            return Ok(warm_up);
        }
        if let Some(inputs) = self.tables.limit(catalog, &self.progress()) {
            return Ok(Goal { inputs, is_exact: true });
        }
        let all = self.sources().map(|source| catalog.stream(source).map(|stream| stream.released()));
        Ok(Goal { inputs: all.try_collect()?, is_exact: false })
    }

    /// Present until the warm-up is over. A replacement must come exactly as far as the old query had.
    fn warm_up(&self) -> Option<Goal> {
        let inputs = self.feeds.iter().map(|feed| feed.input.warm_up).collect();
        let goal = Goal { inputs, is_exact: self.is_replacement };
        let has_left = !goal.is_exact && self.feeds.iter().any(|feed| !feed.input.warm_up.covers(feed.progress));
        Some(goal).filter(|goal| !has_left && !self.has_reached(goal))
    }

    pub fn has_reached(&self, goal: &Goal) -> bool {
        self.behind(goal).is_empty()
    }

    /// The inputs that have more to read.
    fn behind(&self, goal: &Goal) -> Vec<usize> {
        let is_behind =
            |(feed, end): (&Feed, &Progress)| !feed.progress.covers(*end) && (goal.is_exact || !feed.is_stalled);
        self.feeds.iter().zip(&goal.inputs).positions(is_behind).collect()
    }

    /// Gives the operators the next rows towards `goal`, which is not beyond [`Self::goal`]. This may block.
    ///
    /// All inputs are read up to the same time, so that none piles up while it waits for another.
    pub fn begin_step(&mut self, catalog: &Catalog, goal: &Goal, mut size: StepSize) -> Result<()> {
        self.is_warm_up = self.warm_up().is_some();
        self.is_muted.store(self.is_warm_up && self.handover.is_none(), Ordering::Relaxed);
        let progress = self.progress();
        self.resources.interrupt.scope(|| self.tables.follow(catalog, &progress))?;
        let (lazy, read): (Vec<_>, Vec<_>) = self.behind(goal).into_iter().partition(|&it| self.feeds[it].is_lazy());
        let mut horizon =
            goal.inputs.iter().filter(|end| !end.finished).map(|end| end.watermark()).fold(END, Time::min);
        let has_no_lead = read.iter().all(|&index| goal.inputs[index].watermark() <= horizon);
        let early_rows = std::mem::replace(&mut self.early_rows, EARLY_ROWS);
        if has_no_lead {
            horizon = END;
        } else if read.iter().all(|&index| self.feeds[index].progress.watermark() >= horizon) {
            (horizon, size.rows) = (END, size.rows.min(early_rows));
            self.early_rows = 2 * size.rows;
        }
        size.bytes = size.bytes.div_ceil(read.len().max(1));
        for &index in &read {
            let feed = &mut self.feeds[index];
            horizon = horizon.min(feed.read_ahead(catalog.stream(&feed.source)?, goal.inputs[index], size)?);
        }
        let mut chunks = vec![Vec::new(); self.feeds.len()];
        read.into_iter().for_each(|index| chunks[index] = self.feeds[index].take(horizon));
        lazy.into_iter().for_each(|index| self.feeds[index].skip(goal.inputs[index], horizon));
        self.rows_in += chunks.iter().flatten().map(Chunk::len).sum::<usize>() as u64;
        let deltas: Vec<_> = self.feeds.iter_mut().zip(chunks).map(|(feed, new)| feed.delta(new)).try_collect()?;
        self.dataflow.push_to_leaves(&mut deltas.into_iter())
    }

    /// Goes on with the step, and returns its next results, in order of `_time`. This may block.
    pub fn poll(&mut self, catalog: &Catalog, budget: Budget, on_error: OnError) -> Result<Option<RecordBatch>> {
        // A bad row from before the query's start is not recorded. But it can be part of a later result, and so fail it.
        let is_quiet = self.is_warm_up && on_error == OnError::Record;
        self.resources.errors.set_mode(if is_quiet { OnError::Discard } else { on_error });
        self.feeds.iter().for_each(|feed| feed.show(catalog.stream(&feed.source).ok()));
        let output =
            self.is_in_step().then(|| self.resources.interrupt.scope(|| self.dataflow.poll(budget))).transpose();
        self.feeds.iter().for_each(|feed| feed.show(None));
        let Delta { rows, watermark, .. } = output?.unwrap_or_default();
        self.watermark = self.watermark.max(watermark.time);
        let mut results = (!rows.is_empty()).then(|| self.as_results(&rows)).transpose()?;
        if let (Some(rows), Some(filter)) = (&results, &mut self.handover) {
            results = Some(filter.new_among(rows, catalog)?);
        }
        if !self.is_in_step() {
            self.handover.take_if(|filter| filter.is_passed_at(self.watermark) && !self.is_warm_up);
            self.end_step();
        }
        Ok(results.filter(|rows| rows.num_rows() > 0))
    }

    /// Tells the feeds which of their rows the operators want.
    fn end_step(&mut self) {
        self.stats = self.dataflow.stats();
        let stalled = self.dataflow.stalled_leaves(STALL_BYTES.min(self.resources.piece_bytes()));
        for (index, (feed, is_stalled)) in self.feeds.iter_mut().zip(stalled).enumerate() {
            feed.is_stalled = is_stalled;
            let probed = self.stats.probed.iter().find(|it| it.source == index);
            feed.declare_needs(probed.copied(), self.stats.waits_on_time());
        }
    }

    fn as_results(&self, batches: &[RecordBatch]) -> Result<RecordBatch> {
        let mut all = concat_batches(batches[0].schema_ref(), batches)?;
        if let Some(replaced_at) = self.replaced_at {
            all = format5::decided_after(&all, replaced_at)?;
        }
        let times = known(&all).iter().map(|&time| if time == END { self.watermark } else { time }).collect_vec();
        let (order, width) = ((!times.is_sorted()).then(|| rising_order(&times)), all.num_columns() - 1);
        let time_type = self.schema.field(width).data_type().clone();
        let times: ArrayRef = Arc::new(TimestampNanosecondArray::from(times).with_data_type(time_type));
        // A stored column keeps the type that it was created with.
        let columns =
            all.columns()[..width].iter().zip(self.schema.fields()).map(|(it, to)| recast(it, to.data_type()));
        let rows = batch_of(&self.schema, columns.chain([Ok(times)]).collect::<Result<Vec<_>>>()?, all.num_rows())?;
        Ok(order.map_or(Ok(rows.clone()), |order| take_record_batch(&rows, &UInt32Array::from(order)))?)
    }
}
