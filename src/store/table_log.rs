//! The changes to tables that some continuous query has yet to pass, each with its place among the rows of streams.
//!
//! A change takes effect at its place in the log. So a query reads its inputs up to that place with the table as it
//! was, and only then moves to the next version. All queries share one old version and the edits since, and nothing of
//! this is logged: replaying the log makes it again.
//!
//! The results of one query can be the input of another. Their place is where they end once their own query has come
//! to the change, so that query stops there too.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use imbl::{OrdMap, OrdSet};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::catalog::Catalog;
use super::change::{Edit, Target};
use super::chunk::bytes_of;
use super::encoding::Batch;
use super::query::Progress;
use super::relation::Relation;
use super::stream::Stream;
use super::table::Table;
use crate::error::Result;

/// Changes are known by their number, which counts all edits of all tables.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct TableLog {
    last_number: u64,
    /// By the id of the table.
    histories: OrdMap<u64, TableHistory>,
    places: OrdMap<u64, Arc<Place>>,
    /// The ids of queries, each with a change whose place in its results is not known yet.
    unplaced: OrdSet<(u64, u64)>,
    #[serde(skip)]
    subscribers: Arc<Mutex<Vec<Weak<Subscriber>>>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct TableHistory {
    base: Arc<Table>,
    /// By number: the version that each edit was made to, and the edit.
    edits: OrdMap<u64, (u64, Arc<Edit>)>,
    bytes: usize,
}

/// Where a change lies in the streams that the table's readers depend on.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Place {
    table: u64,
    /// By the id of the stream.
    released: BTreeMap<u64, Progress>,
    /// The results that are still to be entered there.
    awaited: BTreeSet<u64>,
}

/// One running query, as far as the changes to tables are concerned.
#[derive(Clone, Debug)]
pub(crate) struct TableReader {
    /// The id of its results, or 0 for a subscription.
    pub query: u64,
    pub tables: Vec<u64>,
    /// By input.
    pub sources: Vec<Target>,
    /// The number of the last change that it has seen.
    pub passed: u64,
}

/// Keeps the changes that the query of a subscription needs, for as long as it lasts.
#[derive(Debug)]
pub(crate) struct Subscriber {
    reader: TableReader,
    pub passed: AtomicU64,
    /// Whether changes that it needs have been forgotten, since a slow subscriber must hold up no writer.
    pub is_left_behind: AtomicBool,
}

/// The next change that a query must not read past.
pub(crate) struct Barrier {
    pub number: u64,
    /// By input: how far it may read.
    pub goals: Vec<Progress>,
}

impl TableLog {
    pub fn last_number(&self) -> u64 {
        self.last_number
    }

    /// What the old versions take.
    pub(super) fn bytes(&self) -> usize {
        self.histories.values().map(|history| history.bytes).sum()
    }

    pub fn subscribe(&self, reader: TableReader) -> Arc<Subscriber> {
        let (subscriber, all) = (
            Arc::new(Subscriber { passed: reader.passed.into(), is_left_behind: false.into(), reader }),
            &mut self.subscribers.lock(),
        );
        all.retain(|subscriber| subscriber.strong_count() > 0);
        all.push(Arc::downgrade(&subscriber));
        subscriber
    }

    fn subscriptions(&self) -> Vec<TableReader> {
        let reader =
            |it: Arc<Subscriber>| TableReader { passed: it.passed.load(Ordering::Relaxed), ..it.reader.clone() };
        let all = self.subscribers.lock().iter().filter_map(Weak::upgrade).collect::<Vec<_>>();
        all.into_iter().filter(|it| !it.is_left_behind.load(Ordering::Relaxed)).map(reader).collect()
    }

    /// Gives up on each subscription for which more than `most_bytes` of edits are kept.
    fn leave_behind(&self, most_bytes: usize) {
        for subscriber in self.subscribers.lock().iter().filter_map(Weak::upgrade) {
            let first = subscriber.passed.load(Ordering::Relaxed) + 1;
            let histories = subscriber.reader.tables.iter().filter_map(|table| self.histories.get(table));
            let edits = histories.flat_map(|history| history.edits.range(first..));
            if edits.map(|(_, (_, edit))| size_of_edit(edit)).sum::<usize>() > most_bytes {
                subscriber.is_left_behind.store(true, Ordering::Relaxed);
            }
        }
    }

    /// The first change whose place in the results of `query` is still open.
    pub(super) fn awaits(&self, query: u64) -> Option<u64> {
        self.unplaced.range((query, 0)..=(query, u64::MAX)).next().map(|&(_, number)| number)
    }

    /// The table as it was before the change `number`. `known` is an earlier version, to save work.
    pub fn before(&self, number: u64, current: &Arc<Table>, known: Option<&Arc<Table>>) -> Result<Arc<Table>> {
        let Some(history) = self.histories.get(&current.id) else { return Ok(current.clone()) };
        let Some((_, &(wanted, _))) = history.edits.range(number..).next() else { return Ok(current.clone()) };
        let start = known.filter(|known| (history.base.version..=wanted).contains(&known.version));
        let mut table = start.unwrap_or(&history.base).clone();
        let edits = history.edits.range(..number).rev().map(|(_, edit)| edit);
        let edits = Vec::from_iter(edits.take_while(|(version, _)| *version >= table.version));
        edits.into_iter().rev().try_for_each(|(_, edit)| Arc::make_mut(&mut table).edit(edit))?;
        Ok(table)
    }

    /// Forgets the edits that `base` has had.
    fn rebase(&mut self, base: &Arc<Table>) {
        let Some(history) = self.histories.get_mut(&base.id).filter(|it| it.base.version < base.version) else {
            return;
        };
        history.base = base.clone();
        while let Some((number, (_, edit))) = history.edits.get_min().filter(|(_, it)| it.0 < base.version).cloned() {
            history.edits.remove(&number);
            history.bytes -= size_of_edit(&edit);
            for &query in self.places.remove(&number).iter().flat_map(|place| &place.awaited) {
                self.unplaced.remove(&(query, number));
            }
        }
        if history.edits.is_empty() {
            self.histories.remove(&base.id);
        }
    }
}

fn size_of_edit(edit: &Edit) -> usize {
    const OVERHEAD: usize = 512;
    let numbers = edit.changed_rows.as_ref().map_or(0, |numbers| size_of_val(&numbers[..]));
    OVERHEAD + numbers + edit.rows.iter().map(|Batch(rows)| bytes_of(rows)).sum::<usize>()
}

impl Catalog {
    /// A stored query at the start of its input.
    pub fn table_reader(&self, results: &Stream) -> TableReader {
        let (mut tables, mut seen) = (Vec::new(), BTreeSet::new());
        let mut pending = Vec::from_iter(results.query.iter().flat_map(|query| &query.reads));
        while let Some(name) = pending.pop() {
            match self.get(name) {
                Some(Relation::Table(table)) => tables.push(table.id),
                Some(Relation::View(view)) if seen.insert(name) => pending.extend(&view.reads),
                _ => {}
            }
        }
        let sources =
            self.inputs_of(results).map(|(input, stream)| Target { name: input.stream.clone(), id: stream.id });
        let passed = results.query.as_ref().map_or(0, |query| query.tables_as_of);
        TableReader { query: results.id, tables, sources: sources.collect(), passed }
    }

    /// The first change after `reader.passed` that concerns it, and that it has not come to with `progress`.
    pub fn next_barrier(&self, reader: &TableReader, progress: &[Progress]) -> Option<Barrier> {
        let log = &self.table_log;
        let of_tables = reader.tables.iter().filter_map(|table| {
            let mut later = log.histories.get(table)?.edits.range(reader.passed + 1..).map(|(&number, _)| number);
            later.find(|&number| !self.has_passed(&reader.sources, progress, number))
        });
        self.barrier(&reader.sources, of_tables.chain(log.awaits(reader.query)).min()?)
    }

    /// The first change that a query cannot pass until a query that it reads has.
    pub(super) fn open_barrier(&self, results: &Stream) -> Option<Barrier> {
        let log = &self.table_log;
        let reader = (!log.unplaced.is_empty()).then(|| self.table_reader(results))?;
        let concerns = |number: &u64| {
            let is_its =
                |place: &Arc<Place>| reader.tables.contains(&place.table) || place.awaited.contains(&results.id);
            *number > reader.passed && log.places.get(number).is_some_and(is_its)
        };
        let open = reader.sources.iter().filter_map(|source| {
            log.unplaced.range((source.id, 0)..=(source.id, u64::MAX)).map(|&(_, number)| number).find(concerns)
        });
        self.barrier(&reader.sources, open.min()?)
    }

    fn barrier(&self, sources: &[Target], number: u64) -> Option<Barrier> {
        let place = self.table_log.places.get(&number)?;
        let goal = |source: &Target| {
            place.released.get(&source.id).copied().or_else(|| Some(self.stream(source).ok()?.released()))
        };
        Some(Barrier { number, goals: sources.iter().map(goal).collect::<Option<_>>()? })
    }

    fn has_passed(&self, sources: &[Target], progress: &[Progress], number: u64) -> bool {
        self.table_log.places.get(&number).is_none_or(|place| {
            sources.iter().zip(progress).all(|(source, progress)| {
                !place.awaited.contains(&source.id)
                    && place.released.get(&source.id).is_none_or(|at| progress.covers(*at))
            })
        })
    }

    /// Keeps what the readers of `table` need in order to see `edit` at its place.
    pub(super) fn log_table_edit(&mut self, table: &Arc<Table>, edit: &Edit) {
        self.table_log.last_number += 1;
        let stored = self.queries().filter(|(_, results)| !results.closed).map(|(_, it)| self.table_reader(it));
        let readers = stored.chain(self.table_log.subscriptions()).filter(|reader| reader.tables.contains(&table.id));
        let mut pending = Vec::from_iter(readers.flat_map(|reader| reader.sources));
        if pending.is_empty() && !self.table_log.histories.contains_key(&table.id) {
            return;
        }
        let mut place = Place { table: table.id, released: BTreeMap::new(), awaited: BTreeSet::new() };
        while let Some(source) = pending.pop() {
            match self.stream(&source) {
                Ok(stream) if stream.query.is_none() || stream.closed => {
                    place.released.insert(source.id, stream.released());
                }
                Ok(results) if place.awaited.insert(source.id) => pending.extend(self.table_reader(results).sources),
                _ => {}
            }
        }
        let (log, awaited) = (&mut self.table_log, place.awaited.clone());
        let new = || TableHistory { base: table.clone(), edits: OrdMap::new(), bytes: 0 };
        let history = log.histories.entry(table.id).or_insert_with(new);
        history.edits.insert(log.last_number, (table.version, Arc::new(edit.clone())));
        history.bytes += size_of_edit(edit);
        log.places.insert(log.last_number, Arc::new(place));
        log.unplaced.extend(awaited.iter().map(|&query| (query, log.last_number)));
        awaited.into_iter().for_each(|query| self.place_changes_in(query));
    }

    /// Enters the results of a query at the changes that it has come to.
    pub(super) fn place_changes_in(&mut self, query: u64) {
        while let Some(number) = self.table_log.awaits(query) {
            let is_there =
                |results: &Stream| self.has_passed(&self.table_reader(results).sources, &results.progress, number);
            let results = self.streams().find(|(_, results)| results.id == query && is_there(results));
            let Some(released) = results.map(|(_, results)| results.released()) else { return };
            self.table_log.unplaced.remove(&(query, number));
            let Some(place) = self.table_log.places.get_mut(&number).map(Arc::make_mut) else { continue };
            place.awaited.remove(&query);
            place.released.insert(query, released);
            place.awaited.clone().into_iter().for_each(|reader| self.place_changes_in(reader));
        }
    }

    /// Forgets the changes that every reader has passed at its snapshot, from which it would go on after a restart.
    pub(super) fn trim_table_log(&mut self, bytes_per_subscription: usize) -> Result<()> {
        if self.table_log.histories.is_empty() {
            return Ok(());
        }
        self.table_log.leave_behind(bytes_per_subscription);
        let stored = self.queries().filter(|(_, results)| !results.closed).map(|(_, results)| {
            let saved = results.snapshot.as_ref().map(|snapshot| snapshot.progress.clone());
            (self.table_reader(results), saved.unwrap_or_else(|| vec![Progress::default(); results.progress.len()]))
        });
        let mut needs = Vec::from_iter(self.table_log.subscriptions().into_iter().map(|it| (it.passed + 1, it.tables)));
        needs.extend(stored.filter_map(|(it, saved)| Some((self.next_barrier(&it, &saved)?.number, it.tables))));
        let bases = self.tables().map(|table| {
            let first = needs.iter().filter(|(_, tables)| tables.contains(&table.id)).map(|(number, _)| *number).min();
            self.table_log.before(first.unwrap_or(u64::MAX), table, None)
        });
        let bases = bases.collect::<Result<Vec<_>>>()?;
        bases.iter().for_each(|base| self.table_log.rebase(base));
        Ok(())
    }

    /// Forgets what `saved`, an earlier version of this catalog, has forgotten.
    pub(super) fn trim_table_log_as(&mut self, saved: &Self) {
        for table in saved.tables() {
            self.table_log.rebase(saved.table_log.histories.get(&table.id).map_or(table, |history| &history.base));
        }
    }

    pub(super) fn forget_changes_of(&mut self, table: &Table) {
        self.table_log.rebase(&Arc::new(Table { version: u64::MAX, ..table.clone() }));
    }
}
