//! Gives each change to a table its place among the rows of streams, and tells a query how far it may read before it.

use std::sync::Arc;

use itertools::Itertools;

use super::table_log::{Place, TableReader};
use super::version::{Catalog, reachable};
use crate::error::Result;
use crate::store::query::Progress;
use crate::store::relation::Relation;
use crate::store::stream::Stream;
use crate::store::table::Table;
use crate::store::write::{Edit, Target};

/// The next change that a query must not read past.
pub(crate) struct Barrier {
    pub number: u64,
    /// By input: how far it may read.
    pub goals: Vec<Progress>,
}

impl Catalog {
    /// A stored query at the start of its input.
    pub fn table_reader(&self, results: &Stream) -> TableReader {
        let reads = results.definition().into_iter().flat_map(|definition| &definition.reads).collect();
        let view = |name: &String| self.get(name).filter(|relation| matches!(relation, Relation::View(_)));
        let names = reachable(reads, |name| view(name).into_iter().flat_map(Relation::reads));
        let relations = names.into_iter().filter_map(|name| self.get(name));
        let tables = relations.filter(|relation| matches!(relation, Relation::Table(_))).map(Relation::id).collect();
        let passed = results.definition().map_or(0, |definition| definition.tables_as_of);
        TableReader { query: results.id, tables, sources: self.sources_of(results), passed }
    }

    fn sources_of(&self, results: &Stream) -> Vec<Target> {
        self.inputs_of(results).map(|(input, stream)| Target { name: input.stream.clone(), id: stream.id }).collect()
    }

    /// A query's revision and, by input, all that it can read without waiting for another query.
    pub fn goals_of(&self, query: &Target) -> Option<(u64, Vec<Progress>)> {
        let results = self.stream(query).ok()?;
        let all = || self.inputs_of(results).map(|(_, stream)| stream.released()).collect();
        Some((results.revision(), self.open_barrier(results).map_or_else(all, |barrier| barrier.goals)))
    }

    /// The first change after `reader.passed` that concerns it, and that it has not come to with `progress`.
    pub fn next_barrier(&self, reader: &TableReader, progress: &[Progress]) -> Option<Barrier> {
        let log = &self.table_log;
        let of_tables = reader.tables.iter().filter_map(|&table| {
            log.changes_after(table, reader.passed).find(|&number| !self.has_passed(&reader.sources, progress, number))
        });
        self.barrier(&reader.sources, of_tables.chain(log.awaits(reader.query)).min()?)
    }

    /// The first change that a query cannot pass until a query that it reads has.
    fn open_barrier(&self, results: &Stream) -> Option<Barrier> {
        let log = &self.table_log;
        let reader = (!log.unplaced.is_empty()).then(|| self.table_reader(results))?;
        let is_its = |place: &Place| reader.tables.contains(&place.table) || place.awaited.contains(&results.id);
        let concerns = |&number: &u64| number > reader.passed && log.places.get(&number).is_some_and(is_its);
        let open = reader.sources.iter().filter_map(|source| log.unplaced_in(source.id).find(concerns));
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
        let readers = self.downstream(&edit.target.name, |relation| matches!(relation, Relation::View(_)));
        let stored = readers.into_iter().filter_map(|name| self.stream_named(name)).filter(|results| !results.closed);
        let subscribed = self.table_log.subscriptions().into_iter().filter(|it| it.tables.contains(&table.id));
        let mut pending =
            Vec::from_iter(stored.flat_map(|it| self.sources_of(it)).chain(subscribed.flat_map(|it| it.sources)));
        let is_needed = !pending.is_empty() || self.table_log.has_history(table.id);
        let mut place = Place { table: table.id, ..Place::default() };
        while let Some(source) = pending.pop() {
            match self.stream(&source) {
                Ok(stream) if stream.query.is_none() || stream.closed => {
                    place.released.insert(source.id, stream.released());
                }
                Ok(results) if place.awaited.insert(source.id).is_none() => pending.extend(self.sources_of(results)),
                _ => {}
            }
        }
        let awaited = place.awaited.clone();
        self.table_log.push(table, edit, is_needed.then_some(place));
        awaited.into_iter().for_each(|query| self.place_changes_in(query));
    }

    /// Enters the results of a query at the changes that it has come to, and then those of the queries that read it.
    pub(super) fn place_changes_in(&mut self, query: u64) {
        while let Some(number) = self.table_log.awaits(query)
            && let Some((name, results)) = self.stream_by_id(query)
            && self.has_passed(&self.sources_of(results), results.progress(), number)
        {
            let released = results.released();
            let readers = Vec::from_iter(self.readers_of(name).filter_map(|it| self.get(it)).map(Relation::id));
            self.table_log.enter(number, query, released);
            readers.into_iter().for_each(|reader| self.place_changes_in(reader));
        }
    }

    /// Forgets the changes that every reader has passed at its snapshot, from which it would go on after a restart.
    pub(in crate::store) fn trim_table_log(&mut self, bytes_per_subscription: usize) -> Result<()> {
        if self.table_log.bytes() == 0 {
            return Ok(());
        }
        self.table_log.leave_behind(bytes_per_subscription);
        let stored = self.queries().filter(|(_, results)| !results.closed).filter_map(|(_, results)| {
            let (reader, start) = (self.table_reader(results), vec![Progress::default(); results.progress().len()]);
            let barrier = self.next_barrier(&reader, results.snapshot().map_or(&start, |it| &it.progress))?;
            Some((barrier.number, reader.tables))
        });
        let subscribed = self.table_log.subscriptions().into_iter().map(|reader| (reader.passed + 1, reader.tables));
        let needs =
            stored.chain(subscribed).flat_map(|(number, tables)| tables.into_iter().map(move |id| (id, number)));
        let first_needed = needs.into_grouping_map().min();
        let first = |table: &Table| first_needed.get(&table.id).copied().unwrap_or(u64::MAX);
        let bases = self.tables().map(|table| self.table_log.before(first(table), table, None));
        bases.collect::<Result<Vec<_>>>()?.iter().for_each(|base| self.table_log.rebase(base));
        Ok(())
    }

    /// Forgets what `saved`, an earlier version of this catalog, has forgotten.
    pub(in crate::store) fn trim_table_log_as(&mut self, saved: &Self) {
        saved.tables().for_each(|table| self.table_log.rebase(saved.table_log.oldest(table)));
    }
}
