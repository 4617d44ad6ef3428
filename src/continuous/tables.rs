//! The versions of its tables that a pipeline sees, as it moves through the changes to them.

use crate::error::{Code, Result};
use crate::format5::LoggedLookups;
use crate::plan::{TableRead, Tables};
use crate::store::{Catalog, Progress, Relation, Stream, Subscriber, TableReader};

/// A pipeline's place among the changes to its tables.
pub(super) struct TableCursor {
    pub reads: Vec<TableRead>,
    reader: TableReader,
    /// Those that the operators have. `None` until they have been given any.
    given: Option<Tables>,
    /// Present for the query of a subscription, which the catalog does not know.
    subscriber: Option<Subscriber>,
    pub logged: LoggedLookups,
}

impl TableCursor {
    pub fn new(catalog: &Catalog, reads: Vec<TableRead>, results: &Stream) -> Self {
        let reader = catalog.table_reader(results);
        let is_subscription = reader.query == 0 && !reader.tables.is_empty();
        let subscriber = is_subscription.then(|| catalog.table_log.subscribers.add((), Some(reader.clone()).into()));
        Self { reads, reader, given: None, subscriber, logged: LoggedLookups::of(results) }
    }

    /// By input, how far the pipeline may read before the next change, if there is one.
    pub fn limit(&self, catalog: &Catalog, progress: &[Progress]) -> Option<Vec<Progress>> {
        catalog.next_barrier(&self.reader, progress).filter(|_| !self.logged.are_in_use).map(|barrier| barrier.goals)
    }

    /// Moves past the changes that `progress` has come to, so that the catalog can forget them.
    pub fn advance(&mut self, catalog: &Catalog, progress: &[Progress]) -> Result<()> {
        let next = catalog.next_barrier(&self.reader, progress);
        let passed = next.map_or(catalog.table_log.last_number, |barrier| barrier.number - 1);
        self.reader.passed = self.reader.passed.max(passed);
        let Some(subscriber) = &self.subscriber else { return Ok(()) };
        let Some(registered) = &mut *subscriber.value.lock() else {
            return Err(Code::LimitExceeded
                .error("the subscription has fallen too far behind the changes to its tables")
                .with_hint("CREATE CONTINUOUS QUERY, and subscribe to that."));
        };
        registered.passed = self.reader.passed;
        Ok(())
    }

    /// Gives the operators the tables as they are at `progress`. This may block.
    pub fn follow(&mut self, catalog: &Catalog, progress: &[Progress]) -> Result<()> {
        self.advance(catalog, progress)?;
        let (old, mut new) = (self.given.take(), Tables::new());
        for name in self.reads.iter().flat_map(|read| &read.names) {
            if let (Relation::Table(current), false) = (catalog.require(name)?, new.contains_key(name)) {
                let known = old.as_ref().and_then(|old| old.get(name));
                new.insert(name.clone(), catalog.table_log.before(self.reader.passed + 1, current, known)?);
            }
        }
        let version = |tables: &Tables, name: &String| tables.get(name).map(|table| table.version);
        for read in self.reads.iter().filter(|read| !(self.logged.are_in_use && read.is_join())) {
            if old.as_ref().is_none_or(|old| read.names.iter().any(|name| version(old, name) != version(&new, name))) {
                read.refresh(&new)?;
            }
        }
        self.given = Some(new);
        Ok(())
    }

    /// Has the joins use the rows that format 5 logged for them at `progress`, if it did.
    pub fn follow_logged(&mut self, progress: &[Progress]) {
        if self.logged.advance(progress, &self.reads) {
            self.given = None;
        }
    }
}
