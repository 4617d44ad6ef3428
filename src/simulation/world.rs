//! One run of the simulation: a store and its queries, on a simulated disk, beside the model.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, TimestampNanosecondArray};
use arrow::datatypes::{DataType, Field, Int64Type, TimeUnit};
use futures::executor::block_on;
use itertools::Itertools;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::disk::{RemovedSync, SimulatedDisk};
use super::model::{Kind, Model, Query, Row};
use crate::continuous::{Origin, Runner, define, revive};
use crate::error::{Code, Error, Result};
use crate::kernels::budget::Budget;
use crate::pattern::Engine;
use crate::plan::Planner;
use crate::sql::parse_query;
use crate::store::{
    BufferLimits, Change, Columns, Edit, Extent, IdleClock, IdleTimeout, NewRows, OnLate, Relation, Selection,
    Snapshots, Status, Store, Stream, StreamOptions, Table, Write,
};
use crate::types::time::{MIN_TIME, Time};

const STEPS: usize = 70;
const MAX_QUERIES: usize = 3;
const IDLE_TIMEOUT: i64 = 4;

pub struct World<'a> {
    random: StdRng,
    planner: &'a Planner,
    disk: SimulatedDisk,
    store: Store,
    /// By the number of the query.
    runners: BTreeMap<usize, Runner>,
    idle_clock: IdleClock,
    clock: i64,
    model: Model,
    /// What the model would be after each change that has failed since the last that did not. A crash may bring one back.
    doubts: Vec<Model>,
    /// By query: its results so far, in order, which must never change.
    seen: BTreeMap<usize, Vec<[i64; 3]>>,
}

fn ensure(holds: bool, what: impl FnOnce() -> String) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::internal(what())) }
}

/// `None` if the disk was made to fail.
fn tolerate<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if matches!(error.code(), Code::DiskFull | Code::Io) => Ok(None),
        result => result.map(Some),
    }
}

/// Does what a task would do next, on this thread.
fn advance(runner: &mut Runner, store: &Store, budget: Budget) -> Result<()> {
    let catalog = store.catalog();
    if let Some(change) = runner.unstored.front() {
        return runner.committed(store.commit(change.clone()).map(drop)).map(drop);
    } else if !runner.is_in_step() && !runner.is_level(&catalog)? {
        runner.begin_step(store, &catalog, None)?;
    }
    runner.poll(store, &catalog, budget).map(drop)
}

fn integers(rows: &RecordBatch, column: usize) -> &[i64] {
    rows.column(column).as_primitive::<Int64Type>().values()
}

pub fn create_relations(store: &Store, options: StreamOptions) -> Result<()> {
    let number = |name| Field::new(name, DataType::Int64, true);
    let columns = Columns::new(
        vec![Field::new("ts", DataType::Timestamp(TimeUnit::Nanosecond, None), false), number("k"), number("v")],
        BTreeMap::new(),
    );
    let table =
        Table { id: 0, columns: Columns::new(vec![number("n")], BTreeMap::new()), rows: Vec::new(), version: 0 };
    for (name, relation) in [
        ("s", Relation::Stream(Arc::new(Stream::new(columns, 0, options, None)))),
        ("t", Relation::Table(Arc::new(table))),
    ] {
        store.commit(Change::Create { name: name.into(), relation, replaces: false, reads: Vec::new() })?;
    }
    Ok(())
}

/// What [`Model::write`] stands for.
pub fn write_of(store: &Store, id: Option<u64>, rows: &[Row]) -> Result<Change> {
    let (mut to_stream, mut to_table) = (
        Edit::new(store.catalog().target("s")?, NewRows::default()),
        Edit::new(store.catalog().target("t")?, NewRows::default()),
    );
    for rows in rows.chunks(8) {
        let times: ArrayRef = Arc::new(TimestampNanosecondArray::from_iter_values(rows.iter().map(|row| row.time)));
        let column =
            |value: fn(&Row) -> i64| Arc::new(Int64Array::from_iter_values(rows.iter().map(value))) as ArrayRef;
        store.stage(
            &mut to_stream,
            RecordBatch::try_from_iter([("ts", times), ("k", column(|row| row.key)), ("v", column(|row| row.value))])?,
            false,
        )?;
    }
    store.stage(
        &mut to_table,
        RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from(vec![rows.len() as i64])) as ArrayRef)])?,
        true,
    )?;
    let changes = vec![Change::Writes { writes: vec![Write { edits: vec![to_stream, to_table], time: 0 }] }];
    Ok(Change::Transaction { id: id.map(|id| ("producer".into(), id)), changes })
}

fn stream(store: &Store, name: &str) -> Result<Arc<Stream>> {
    Ok(store.catalog().stream(&store.catalog().target(name)?)?.clone())
}

fn rows_of(stream: &Stream, selection: &Selection) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for chunk in stream.scan(&Selection { columns: vec![1, 2], ..selection.clone() })? {
        let chunk = chunk?;
        let values =
            itertools::izip!(&chunk.times, &chunk.positions, integers(&chunk.rows, 0), integers(&chunk.rows, 1));
        rows.extend(values.map(|(&time, &position, &key, &value)| Row { time, position, key, value }));
    }
    Ok(rows)
}

/// Fails unless the store has all of the model's rows that retention must keep, and no others.
pub fn compare(store: &Store, model: &Model) -> Result<()> {
    let (stream, catalog) = (stream(store, "s")?, store.catalog());
    let Relation::Table(table) = catalog.require("t")? else { return Err(Error::internal("t is not a table")) };
    let found = (
        stream.watermark,
        stream.last_position,
        catalog.queries().count(),
        table.rows.iter().flat_map(|rows| integers(&rows.0, 0).to_vec()).collect_vec(),
    );
    let expected = (model.watermark, model.rows.len() as i64, model.queries.len(), model.table.clone());
    ensure(found == expected, || format!("the store has {found:?}, not {expected:?}"))?;

    let kept_from = stream.options.retention.map_or(MIN_TIME, |retention| model.watermark.saturating_sub(retention));
    let rows = rows_of(&stream, &Selection::all(Vec::new()))?;
    let expected = model
        .rows
        .iter()
        .filter(|(row, _)| row.time >= kept_from || rows.binary_search(row).is_ok())
        .copied()
        .sorted()
        .collect_vec();
    ensure(rows.iter().eq(expected.iter().map(|(row, _)| row)) && rows.len() as u64 == stream.row_count(), || {
        format!("the rows are {rows:?}, not {expected:?}")
    })?;
    let late = rows_of(&stream, &Selection { on_time: 0..0, ..Selection::all(Vec::new()) })?;
    ensure(late.iter().eq(expected.iter().filter(|(_, is_late)| *is_late).map(|(row, _)| row)), || {
        format!("the late rows are {late:?}")
    })?;
    let key = model.rows.len() as i64 % 4;
    let wanted = vec![("k".into(), Arc::new(Int64Array::from(vec![key])) as ArrayRef)];
    let pruned = rows_of(&stream, &Selection { wanted, ..Selection::all(Vec::new()) })?;
    ensure(pruned.iter().filter(|row| row.key == key).eq(rows.iter().filter(|row| row.key == key)), || {
        format!("pruning lost rows of key {key}")
    })
}

impl<'a> World<'a> {
    pub fn run(seed: u64, planner: &'a Planner, removed_sync: Option<RemovedSync>) -> Result<()> {
        let (mut random, disk) = (StdRng::seed_from_u64(seed), SimulatedDisk::new(!seed, removed_sync));
        // The small limits make writes spill, writers wait, and files have several blocks.
        let limits = BufferLimits::within(*[16 << 10, 64 << 10, 1 << 30].choose(&mut random).unwrap_or(&0));
        let store = Store::open(Arc::new(disk.clone()), limits)?;
        let options = StreamOptions {
            delay: [0, 3, 60][random.random_range(0..3)],
            cluster_by: random.random_bool(0.5).then_some(1),
            retention: random.random_bool(0.6).then(|| random.random_range(5..200)),
            idle_timeout: if random.random_bool(0.3) { IdleTimeout::After(IDLE_TIMEOUT) } else { IdleTimeout::Off },
            on_late: OnLate::Warn,
            ..StreamOptions::default()
        };
        let model = Model::new(options.delay);
        create_relations(&store, options)?;
        let (runners, idle_clock, doubts, seen) = Default::default();
        let mut world = Self { random, planner, disk, store, runners, idle_clock, clock: 0, model, doubts, seen };
        for step in 0..STEPS {
            world.step().map_err(|error| error.within(format!("step {step}")))?;
        }
        world.finish()
    }

    fn step(&mut self) -> Result<()> {
        match self.random.random_range(0..100) {
            0..36 => self.write()?,
            36..40 => {
                let to = self.model.watermark.max(0) + self.random.random_range(0..12);
                self.commit(Change::Advance { target: self.store.catalog().target("s")?, to }, |model| {
                    model.watermark = to
                })?;
            }
            40..46 => self.let_time_pass()?,
            46..52 if self.model.queries.len() < MAX_QUERIES => self.create_query()?,
            46..72 => self.run_queries()?,
            72..86 => self.checkpoint()?,
            86..89 if !self.model.queries.is_empty() => {
                let query = self
                    .store
                    .catalog()
                    .target(&format!("q{}", self.random.random_range(0..self.model.queries.len())))?;
                let change = if self.random.random() { Change::Pause(query) } else { Change::Resume(query) };
                self.commit(change, |_| {})?;
            }
            86..93 => self.disk.set_fault_rate([0.0, 0.0, 0.03, 0.3][self.random.random_range(0..4)]),
            _ => self.disk.cut_power_after(self.random.random_range(0..30)),
        }
        if self.disk.has_lost_power() {
            self.restart()?;
        }
        if self.random.random_bool(0.2) { self.check(false) } else { Ok(()) }
    }

    fn commit(&mut self, change: Change, effect: impl FnOnce(&mut Model)) -> Result<()> {
        let mut changed = self.model.clone();
        effect(&mut changed);
        match tolerate(self.store.commit(change))? {
            Some(_) => (self.model, self.doubts) = (changed, Vec::new()),
            None => self.doubts.push(changed),
        }
        Ok(())
    }

    fn write(&mut self) -> Result<()> {
        let (random, latest) = (
            &mut self.random,
            self.model.rows.iter().map(|(row, _)| row.time).max().unwrap_or(100).max(self.model.watermark),
        );
        let (count, spread): (usize, Time) =
            if random.random_bool(0.1) { (random.random_range(30..400), 40) } else { (random.random_range(1..6), 6) };
        let mut row = |_| Row {
            time: latest + random.random_range(-spread / 2..spread),
            position: 0,
            key: random.random_range(0..4),
            value: random.random_range(0..6),
        };
        let rows = (0..count).map(&mut row).collect_vec();
        let id = random.random_bool(0.3).then(|| (self.model.last_write_id + random.random_range(0..3)).max(1));
        let Some(change) = tolerate(write_of(&self.store, id, &rows))? else { return Ok(()) };
        self.commit(change, |model| model.write(id, &rows))
    }

    fn let_time_pass(&mut self) -> Result<()> {
        self.clock += self.random.random_range(0..3 * IDLE_TIMEOUT);
        for change in self.idle_clock.moves(&self.store, self.clock) {
            let Change::AdvanceIdle { by, .. } = change else { continue };
            self.commit(change, |model| model.watermark += by)?;
        }
        Ok(())
    }

    fn create_query(&mut self) -> Result<()> {
        let falls = self.model.queries.iter().position(|query| query.kind == Kind::Falls);
        let kind =
            [Kind::Falls, Kind::Silences, falls.map_or(Kind::Falls, Kind::Chained)][self.random.random_range(0..3)];
        let is_from_start = matches!(kind, Kind::Chained(_)) || self.random.random();
        let (planner, name) = (self.planner(), format!("q{}", self.model.queries.len()));
        let origin = if is_from_start { Origin::START } else { Origin::NowWithoutHistory };
        let results = block_on(define(&planner, &parse_query(&kind.sql())?, &[], origin))?.0;
        let change =
            Change::Create { name, relation: Relation::Stream(Arc::new(results)), replaces: false, reads: Vec::new() };
        // The commit may first have to finish a checkpoint, so what the query can see is known only afterwards.
        let is_created = tolerate(self.store.commit(change))?.is_some();
        let history =
            if is_from_start { rows_of(&*stream(&self.store, "s")?, &Selection::all(Vec::new()))? } else { Vec::new() };
        let mut changed = self.model.clone();
        changed.queries.push(Query { kind, history, created_after: self.model.rows.len() as i64 });
        if is_created {
            (self.model, self.doubts) = (changed, Vec::new())
        } else {
            self.doubts.push(changed)
        }
        Ok(())
    }

    fn planner(&mut self) -> Planner {
        let mut planner = self.planner.with_catalog(self.store.catalog());
        planner.engine = if self.random.random() { Engine::General } else { Engine::Table };
        planner
    }

    /// Gives each query a few steps.
    fn run_queries(&mut self) -> Result<()> {
        for number in 0..self.model.queries.len() {
            let (query, results) =
                (self.store.catalog().target(&format!("q{number}"))?, stream(&self.store, &format!("q{number}"))?);
            if let (false, Some(definition)) = (self.runners.contains_key(&number), results.definition()) {
                let plan = block_on(revive(self.planner(), definition))?;
                self.runners.insert(
                    number,
                    Runner::start(&self.store, query, definition.revision, plan, false, Arc::default())?,
                );
            }
            for _ in 0..self.random.random_range(0..12) {
                if let (Some(runner), Status::Active) = (self.runners.get_mut(&number), results.status()) {
                    let budget = Budget::UNLIMITED.with_bytes(1 << self.random.random_range(0..24));
                    advance(runner, &self.store, budget)?;
                }
            }
        }
        Ok(())
    }

    fn checkpoint(&mut self) -> Result<()> {
        let mut snapshots = Snapshots::new();
        for (number, runner) in self.runners.iter().filter(|_| self.random.random_bool(0.8)) {
            let snapshot =
                tolerate(runner.snapshot(&self.store).and_then(|unsynced| unsynced.map(|sync| sync()).transpose()))?;
            snapshots.extend(
                snapshot
                    .flatten()
                    .map(|snapshot| Ok::<_, Error>((stream(&self.store, &format!("q{number}"))?.id, snapshot)))
                    .transpose()?,
            );
        }
        tolerate(self.store.checkpoint_to(Extent::WorthAFile, &snapshots)).map(drop)
    }

    fn restart(&mut self) -> Result<()> {
        (self.runners, self.idle_clock) = Default::default();
        self.store = loop {
            self.disk = self.disk.reboot(self.random.random_bool(0.8));
            self.disk.set_fault_rate(0.0);
            if self.random.random_bool(0.2) {
                self.disk.cut_power_after(self.random.random_range(1..6));
            }
            if let Some(store) = tolerate(Store::open(Arc::new(self.disk.clone()), self.store.limits))? {
                break store;
            }
        };
        // Of two changes that the store cannot tell apart, only the later can have been left in the log.
        let came_back = std::mem::take(&mut self.doubts).into_iter().rfind(|doubt| compare(&self.store, doubt).is_ok());
        self.model = came_back.unwrap_or(self.model.clone());
        self.check(false)
    }

    fn check(&mut self, has_caught_up: bool) -> Result<()> {
        compare(&self.store, &self.model)?;
        for number in 0..self.model.queries.len() {
            let chunk =
                stream(&self.store, &format!("q{number}"))?.arrivals(&[0, 1, 2], &mut (0..i64::MAX), usize::MAX)?;
            let rows = chunk
                .iter()
                .flat_map(|chunk| {
                    (0..chunk.len()).map(|row| [0, 1, 2].map(|column| integers(&chunk.rows, column)[row]))
                })
                .collect_vec();
            let seen = self.seen.insert(number, rows.clone()).unwrap_or_default();
            ensure(rows.starts_with(&seen), || {
                format!("the results of q{number} were {seen:?}, and are now {rows:?}")
            })?;
            let (found, expected) = (
                BTreeMap::from_iter(rows.iter().map(|[key, a, b]| (*key, (*a, *b))).into_group_map()),
                self.model.results(number),
            );
            let is_on_the_way =
                found.iter().all(|(key, found)| expected.get(key).is_some_and(|all| all.starts_with(found)));
            ensure(if has_caught_up { found == expected } else { is_on_the_way }, || {
                format!("q{number} has {found:?}, not {expected:?}")
            })?;
        }
        Ok(())
    }

    /// With the disk well again, every query must catch up, and a checkpoint must leave no stray file.
    fn finish(mut self) -> Result<()> {
        self.restart()?;
        self.disk = self.disk.reboot(true);
        self.store = Store::open(Arc::new(self.disk.clone()), self.store.limits)?;
        for (query, _) in self.store.catalog().queries() {
            self.store.commit(Change::Resume(query))?;
        }
        let is_done = |runner: &Runner, store: &Store| {
            runner.unstored.is_empty() && runner.is_level(&store.catalog()).unwrap_or(false)
        };
        let has_work = |world: &Self| !world.runners.values().all(|runner| is_done(runner, &world.store));
        while self.runners.len() < self.model.queries.len() || has_work(&self) {
            self.run_queries()?;
        }
        self.checkpoint()?;
        self.check(true)?;
        let named = self
            .store
            .catalog()
            .streams()
            .flat_map(|(_, stream)| stream.files())
            .map(|file| file.stored.path.clone())
            .sorted()
            .collect_vec();
        self.runners.clear();
        let present = crate::store::Disk::list(&self.disk, "archive")?;
        ensure(named == present, || format!("the archive has {present:?}, not {named:?}"))
    }
}
