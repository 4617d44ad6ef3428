//! A query's feeds and operators, which turn newly released rows into results one step at a time.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, TimestampNanosecondArray, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};
use arrow::datatypes::{Int64Type, SchemaRef};
use itertools::Itertools;

use super::feed::Feed;
use super::handover::Sieve;
use super::tables::TableCursor;
use crate::error::Result;
use crate::operator::{Arrival, Dataflow, Load, OnError, Pieces, RowError, RowErrors, Save, Upgrade, batch_of, recast};
use crate::plan::ContinuousPlan;
use crate::store::{Catalog, Key, Progress, QueryDefinition, Snapshot, Store, Stream, Target, bytes_of};
use crate::types::time::{END, MIN_TIME, Time};

/// Enough that a backfill runs at the speed of a backtest. The operators mostly ask for fewer.
pub(super) const STEP_ROWS: usize = 1 << 22;
/// Until it is known how large the results of a row are.
const FIRST_STEP_ROWS: usize = 1_024;

/// About what an error takes beside its row.
const ERROR_BYTES: usize = 256;

/// What one step has decided.
pub(super) struct Stepped {
    /// In order of `_time`.
    pub results: Option<RecordBatch>,
    pub errors: Vec<RowError>,
}

/// A running query. Given the same input, it gives the same results however that is cut into steps, so a replay
/// rebuilds its state. It stores nothing itself.
pub(super) struct Pipeline {
    feeds: Vec<Feed>,
    dataflow: Dataflow,
    pub tables: TableCursor,
    errors: RowErrors,
    /// The query's columns, and then `_time`.
    schema: SchemaRef,
    /// For a query that replaced another in format 5: the results up to this time are those of the earlier one.
    replaced_at: Option<Time>,
    /// Present until it has passed a handover from the query that it replaced.
    handover: Option<Sieve>,
    /// No later result is known before this.
    pub watermark: Time,
    pub rows_in: u64,
    /// How many rows are expected to give `step_bytes` of results.
    step_rows: usize,
    step_bytes: usize,
}

impl Pipeline {
    /// It has read nothing yet, and must be restored if `results` has a snapshot. This may block, while retention is at work.
    pub fn new(store: &Store, plan: ContinuousPlan, definition: &QueryDefinition, results: &Stream) -> Self {
        let snapshot = results.snapshot().filter(|snapshot| snapshot.revision == definition.revision);
        let done = |input| snapshot.map_or_else(Key::default, |snapshot| snapshot.done_with(input));
        let feeds = plan.reads.into_iter().zip(&definition.inputs);
        let feeds = feeds.enumerate().map(|(index, (read, input))| Feed::new(store, read, input.clone(), done(index)));
        let (dataflow, replaced_at, catalog) = (plan.dataflow, definition.replaced_at, store.catalog());
        let mut pipeline = Self {
            feeds: feeds.collect(),
            dataflow,
            tables: TableCursor::new(&catalog, plan.tables, catalog.table_reader(results)),
            errors: plan.resources.errors,
            schema: results.columns.schema().clone(),
            replaced_at,
            handover: definition.handover.filter(|_| snapshot.is_none()).map(|it| Sieve::new(it, results.id)),
            watermark: replaced_at.unwrap_or(MIN_TIME),
            rows_in: 0,
            step_rows: FIRST_STEP_ROWS,
            step_bytes: store.limits.unit.div_ceil(4),
        };
        // Otherwise that is for `restore`, as it would take back the rows before the snapshot.
        if snapshot.is_none() {
            pipeline.note_needs();
        }
        pipeline
    }

    pub fn can_be_saved(&self) -> bool {
        self.handover.is_none()
    }

    pub fn save(&self, save: Save<'_>) -> Result<()> {
        self.dataflow.save(save)
    }

    pub fn restore(&mut self, snapshot: &Snapshot, upgrade: Upgrade) -> Result<()> {
        self.feeds.iter_mut().zip(&snapshot.progress).for_each(|(feed, progress)| feed.progress = *progress);
        (self.watermark, self.rows_in) = (snapshot.watermark, snapshot.rows_in);
        let mut pieces = Pieces::new(snapshot.state.clone(), snapshot.has_old_types().then_some(upgrade));
        // Open attempts are run again, and what they meet has been recorded already.
        self.errors.set_mode(OnError::Discard);
        self.dataflow.restore(&mut pieces).and_then(|()| pieces.finish()).map(|()| self.note_needs())
    }

    /// Tells the feeds which of their rows the operators want.
    fn note_needs(&mut self) {
        let load = self.load();
        for (index, feed) in self.feeds.iter_mut().enumerate() {
            feed.probed = load.probed.iter().find(|probed| probed.input == index).copied();
            feed.time_waiter.set(load.waits_on_time());
            feed.release();
        }
    }

    /// The inputs whose earlier rows it may ask for, each with the earliest time of those.
    pub fn probed(&self) -> Vec<(usize, Time)> {
        self.feeds.iter().filter_map(|feed| feed.probed).map(|probed| (probed.input, probed.from)).collect()
    }

    pub fn rest(&mut self) {
        self.feeds.iter_mut().for_each(Feed::rest);
    }

    /// Its only feed, if that wants only some keys and nothing but their new rows.
    pub fn keyed_feed(&mut self) -> Option<&mut Feed> {
        self.feeds.iter_mut().exactly_one().ok().filter(|feed| feed.condition.is_some() && self.tables.is_empty())
    }

    pub fn sources(&self) -> impl Iterator<Item = &Target> {
        self.feeds.iter().map(|feed| &feed.source)
    }

    /// By input.
    pub fn progress(&self) -> Vec<Progress> {
        self.feeds.iter().map(|feed| feed.progress).collect()
    }

    /// By input: how far it is to read next. That is all there is, unless the warm-up ends or a table changes before.
    pub fn goals(&self, catalog: &Catalog) -> Result<Vec<Progress>> {
        if self.is_warming_up() {
            return Ok(self.feeds.iter().map(Feed::warm_up).collect());
        }
        let all = || self.sources().map(|source| Ok(catalog.stream(source)?.released())).collect();
        self.tables.limit(catalog, &self.progress()).map_or_else(all, Ok)
    }

    fn is_warming_up(&self) -> bool {
        !self.feeds.iter().all(|feed| feed.progress.covers(feed.warm_up()))
    }

    pub fn has_reached(&self, goals: &[Progress]) -> bool {
        Progress::all_cover(&self.progress(), goals)
    }

    pub fn is_finished(&self) -> bool {
        self.feeds.iter().all(|feed| feed.progress.finished)
    }

    pub fn load(&self) -> Load {
        let mut load = Load::default();
        self.dataflow.add_to(&mut load);
        load
    }

    /// Reads on towards `goals`, which are not beyond [`Self::goals`], and returns what this decides. This may block.
    pub fn step(
        &mut self,
        catalog: &Catalog,
        goals: &[Progress],
        most_rows: usize,
        on_error: OnError,
    ) -> Result<Stepped> {
        // A bad row from before the query's start is not recorded. But it can be part of a later result, and so fail it.
        let is_warming_up = self.is_warming_up();
        self.errors.set_mode(if is_warming_up && on_error == OnError::Record { OnError::Discard } else { on_error });
        let wants_results = !is_warming_up || self.handover.is_some();
        self.tables.follow(catalog, &self.progress())?;
        let inputs = self.read(catalog, goals, most_rows.min(self.step_rows).min(self.dataflow.appetite()))?;
        let rows: usize = inputs.iter().map(|input| input.new.row_count()).sum();
        self.rows_in += rows as u64;
        let mut output = if wants_results { self.dataflow.step(&inputs) } else { self.dataflow.warm_up(&inputs) }?;
        self.note_needs();
        let errors = self.errors.take();
        if rows > 0 {
            let sizes = output.rows.iter().map(bytes_of).chain(errors.iter().map(|it| it.row.len() + ERROR_BYTES));
            let fitting = self.step_bytes * rows / sizes.sum::<usize>().max(1);
            self.step_rows = fitting.clamp(1, self.step_rows.max(8 * rows));
        }
        if let Some(replaced_at) = self.replaced_at {
            output = output.known_after(replaced_at)?;
        }
        self.watermark = self.watermark.max(output.watermark);
        let mut results = (!output.rows.is_empty()).then(|| self.in_order_of_time(&output.rows)).transpose()?;
        if let (Some(rows), Some(sieve)) = (&results, &mut self.handover) {
            results = Some(sieve.new_among(rows, catalog)?).filter(|rows| rows.num_rows() > 0);
        }
        self.handover.take_if(|sieve| sieve.is_passed_at(self.watermark) && !is_warming_up);
        Ok(Stepped { results, errors })
    }

    /// Only the inputs that are furthest back move, so that none piles up while it waits for another. None passes a
    /// later one that has more to read, since a correlation's left side needs its right side to be as far.
    fn read(&mut self, catalog: &Catalog, goals: &[Progress], most_rows: usize) -> Result<Vec<Arrival>> {
        let behind = |feed: &Feed, goal: &Progress| {
            if feed.is_lazy() || feed.progress.covers(*goal) { END } else { feed.progress.watermark() }
        };
        let furthest_back =
            |feeds: &[Feed]| feeds.iter().zip(goals).map(|(feed, goal)| behind(feed, goal)).fold(END, Time::min);
        let (earliest, mut limit, mut new) = (furthest_back(&self.feeds), END, vec![Vec::new(); self.feeds.len()]);
        for ((feed, goal), new) in self.feeds.iter_mut().zip(goals).zip(&mut new).rev() {
            if behind(feed, goal) == earliest && earliest != END {
                *new = feed.read(catalog.stream(&feed.source)?, *goal, limit, most_rows)?;
            }
            limit = limit.min(behind(feed, goal));
        }
        let limit = furthest_back(&self.feeds);
        self.feeds
            .iter_mut()
            .zip(goals)
            .filter(|(feed, _)| feed.is_lazy())
            .for_each(|(feed, goal)| feed.skip(*goal, limit));
        self.feeds.iter().zip(new).map(|(feed, new)| feed.arrival(catalog.stream(&feed.source)?, new)).collect()
    }

    fn in_order_of_time(&self, batches: &[RecordBatch]) -> Result<RecordBatch> {
        let all = concat_batches(batches[0].schema_ref(), batches)?;
        let width = all.num_columns() - 1;
        let known = all.column(width).as_primitive::<Int64Type>().values();
        let times: Vec<Time> = known.iter().map(|&time| if time == END { self.watermark } else { time }).collect();
        let order = (!times.is_sorted()).then(|| (0..times.len() as u32).sorted_by_key(|&row| times[row as usize]));
        let time_type = self.schema.field(width).data_type().clone();
        let times: ArrayRef = Arc::new(TimestampNanosecondArray::from(times).with_data_type(time_type));
        // A stored column keeps the type that it was created with.
        let columns =
            all.columns()[..width].iter().zip(self.schema.fields()).map(|(values, to)| recast(values, to.data_type()));
        let rows = batch_of(&self.schema, columns.chain([Ok(times)]).collect::<Result<Vec<_>>>()?, all.num_rows())?;
        match order {
            Some(order) => Ok(take_record_batch(&rows, &UInt32Array::from_iter_values(order))?),
            None => Ok(rows),
        }
    }
}
