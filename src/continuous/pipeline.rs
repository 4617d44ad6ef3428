//! A query's feeds and operators, which turn newly released rows into results one step at a time.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, TimestampNanosecondArray, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};
use arrow::datatypes::{Int64Type, SchemaRef};
use itertools::Itertools;

use super::feed::Feed;
use crate::error::Result;
use crate::operator::{Arrival, Dataflow, Load, Pieces, Save, Upgrade, batch_of, recast, upgraded_rows};
use crate::plan::{ContinuousPlan, TableRead};
use crate::store::{Batch, Catalog, Continuous, Key, Lookups, Progress, Snapshot, Store, Stream, Target, bytes_of};
use crate::time::{DAWN, END, Time};

/// Enough that a backfill runs at the speed of a backtest. The operators mostly ask for fewer.
pub(super) const STEP_ROWS: usize = 1 << 22;
/// Until it is known how large the results of a row are.
const FIRST_STEP_ROWS: usize = 1_024;

pub(super) struct Pipeline {
    feeds: Vec<Feed>,
    dataflow: Dataflow,
    tables: Vec<TableRead>,
    /// What the joins have of those.
    lookups: Option<Arc<Lookups>>,
    /// The query's columns, and then `_time`.
    schema: SchemaRef,
    /// The results up to this time are those of an earlier query.
    replaced_at: Option<Time>,
    /// No later result is known before this.
    pub watermark: Time,
    pub rows_in: u64,
    /// How many rows are expected to give `step_bytes` of results.
    step_rows: usize,
    step_bytes: usize,
}

impl Pipeline {
    /// It has read nothing yet, and must be restored if `results` has a snapshot. This may block, while retention is at work.
    pub fn new(store: &Store, plan: ContinuousPlan, definition: &Continuous, results: &Stream) -> Self {
        let snapshot = results.snapshot.as_ref().filter(|snapshot| snapshot.revision == definition.revision);
        let done = |input| snapshot.map_or_else(Key::default, |snapshot| snapshot.done_with(input));
        let feeds = plan.reads.into_iter().zip(&definition.inputs);
        let feeds = feeds.enumerate().map(|(index, (read, input))| Feed::new(store, read, input.clone(), done(index)));
        let (dataflow, replaced_at) = (plan.dataflow, definition.replaced_at);
        let mut pipeline = Self {
            feeds: feeds.collect(),
            dataflow,
            tables: plan.tables,
            lookups: None,
            schema: results.columns.schema().clone(),
            replaced_at,
            watermark: replaced_at.unwrap_or(DAWN),
            rows_in: 0,
            step_rows: FIRST_STEP_ROWS,
            step_bytes: store.budget.unit.div_ceil(4),
        };
        // Otherwise that is for `restore`, as it would take back the rows before the snapshot.
        if snapshot.is_none() {
            pipeline.note_needs();
        }
        pipeline
    }

    pub fn save(&self, save: Save<'_>) -> Result<()> {
        self.dataflow.save(save)
    }

    pub fn restore(&mut self, snapshot: &Snapshot, upgrade: Upgrade) -> Result<()> {
        self.feeds.iter_mut().zip(&snapshot.progress).for_each(|(feed, progress)| feed.progress = *progress);
        (self.watermark, self.rows_in) = (snapshot.watermark, snapshot.rows_in);
        let mut pieces = Pieces::new(snapshot.state.clone(), snapshot.has_old_types().then_some(upgrade));
        self.dataflow.restore(&mut pieces).and_then(|()| pieces.finish()).map(|()| self.note_needs())
    }

    /// Tells the feeds which of their rows the operators want.
    fn note_needs(&mut self) {
        self.load().probed.into_iter().for_each(|probed| self.feeds[probed.input].probed = Some(probed));
        self.feeds.iter().for_each(Feed::release);
    }

    /// The inputs whose earlier rows it may ask for, each with the earliest time of those.
    pub fn probed(&self) -> Vec<(usize, Time)> {
        self.feeds.iter().filter_map(|feed| feed.probed).map(|probed| (probed.input, probed.from)).collect()
    }

    /// Has the joins use these rows of their tables from now on.
    pub fn adopt(&mut self, lookups: Arc<Lookups>) {
        let mut is_current = true;
        for (table, (_, Batch(rows))) in self.tables.iter().zip(&lookups.tables) {
            // An earlier release may have given them other types. They then serve only until the tables are read again.
            let fits = rows.columns().iter().map(|it| it.data_type()).eq(table
                .schema()
                .fields()
                .iter()
                .map(|it| it.data_type()));
            let retyped = (!fits).then(|| upgraded_rows(rows, table.schema())).flatten();
            is_current &= retyped.is_none();
            *table.cell.lock() = Some(retyped.unwrap_or_else(|| rows.clone()));
        }
        self.lookups = is_current.then_some(lookups);
    }

    /// Adopts the tables of `catalog`, and returns them if they are new to it. This may block.
    pub fn follow_tables(&mut self, catalog: &Catalog) -> Result<Option<Arc<Lookups>>> {
        let versions: Vec<_> = self.tables.iter().map(|table| table.versions(catalog)).try_collect()?;
        if self.lookups.iter().flat_map(|lookups| &lookups.tables).map(|(known, _)| known).eq(&versions) {
            return Ok(None);
        }
        let tables =
            self.tables.iter().zip(versions).map(|(table, versions)| Ok((versions, Batch(table.rows(catalog)?))));
        let lookups = Arc::new(Lookups { from: self.progress(), tables: tables.collect::<Result<_>>()? });
        self.adopt(lookups.clone());
        self.lookups = Some(lookups);
        Ok(self.lookups.clone())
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

    /// By input: all that there is to read.
    pub fn goals(&self, catalog: &Catalog) -> Result<Vec<Progress>> {
        self.sources().map(|source| Ok(catalog.stream(source)?.released())).collect()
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

    /// Reads on towards `goals`, and returns the results that this decides, in order of `_time`.
    pub fn step(&mut self, catalog: &Catalog, goals: &[Progress], most_rows: usize) -> Result<Option<RecordBatch>> {
        let inputs = self.read(catalog, goals, most_rows.min(self.step_rows).min(self.dataflow.appetite()))?;
        let rows: usize = inputs.iter().map(|input| input.new.row_count()).sum();
        self.rows_in += rows as u64;
        let mut output = self.dataflow.step(&inputs)?;
        self.note_needs();
        if rows > 0 {
            let fitting = self.step_bytes * rows / output.rows.iter().map(bytes_of).sum::<usize>().max(1);
            self.step_rows = fitting.clamp(1, self.step_rows.max(8 * rows));
        }
        if let Some(replaced_at) = self.replaced_at {
            output = output.known_after(replaced_at)?;
        }
        self.watermark = self.watermark.max(output.watermark);
        (!output.rows.is_empty()).then(|| self.in_order_of_time(&output.rows)).transpose()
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
