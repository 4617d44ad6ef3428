//! The versions of its tables that a pipeline sees, as it moves through the changes to them.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::error::{Code, Result};
use crate::plan::{TableRead, Tables};
use crate::store::{Batch, Catalog, Lookups, Progress, Relation, Subscriber, TableReader};

/// A pipeline's place among the changes to its tables.
pub(super) struct TableCursor {
    reads: Vec<TableRead>,
    reader: TableReader,
    /// Those that the operators have. `None` until they have been given any.
    given: Option<Tables>,
    /// Present for the query of a subscription, which the catalog does not know.
    subscriber: Option<Arc<Subscriber>>,
    /// Whether the joins have the rows that format 5 logged for them, which a replay of that time must use.
    has_logged_rows: bool,
}

impl TableCursor {
    pub fn new(catalog: &Catalog, reads: Vec<TableRead>, reader: TableReader) -> Self {
        let is_subscription = reader.query == 0 && !reader.tables.is_empty();
        let subscriber = is_subscription.then(|| catalog.table_log.subscribe(reader.clone()));
        Self { reads, reader, given: None, subscriber, has_logged_rows: false }
    }

    pub fn is_empty(&self) -> bool {
        self.reads.is_empty()
    }

    /// By input, how far the pipeline may read before the next change, if there is one.
    pub fn limit(&self, catalog: &Catalog, progress: &[Progress]) -> Option<Vec<Progress>> {
        catalog.next_barrier(&self.reader, progress).filter(|_| !self.has_logged_rows).map(|barrier| barrier.goals)
    }

    /// Moves past the changes that `progress` has come to, so that the catalog can forget them.
    pub fn advance(&mut self, catalog: &Catalog, progress: &[Progress]) -> Result<()> {
        let next = catalog.next_barrier(&self.reader, progress);
        let passed = next.map_or(catalog.table_log.last_number(), |barrier| barrier.number - 1);
        self.reader.passed = self.reader.passed.max(passed);
        match &self.subscriber {
            Some(subscriber) if subscriber.is_left_behind.load(Ordering::Relaxed) => Err(Code::LimitExceeded
                .error("the subscription has fallen too far behind the changes to its tables")
                .with_hint("CREATE CONTINUOUS QUERY, and subscribe to that.")),
            Some(subscriber) => {
                subscriber.passed.store(self.reader.passed, Ordering::Relaxed);
                Ok(())
            }
            None => Ok(()),
        }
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
        for read in self.reads.iter().filter(|read| !(self.has_logged_rows && read.is_join())) {
            if old.as_ref().is_none_or(|old| read.names.iter().any(|name| version(old, name) != version(&new, name))) {
                read.refresh(&new)?;
            }
        }
        self.given = Some(new);
        Ok(())
    }

    /// Has the joins use these rows from now on, or the table log if there are none.
    pub fn adopt(&mut self, lookups: &Lookups) {
        let joins = self.reads.iter().filter(|read| read.is_join());
        joins.zip(&lookups.tables).for_each(|(join, Batch(rows))| join.adopt(rows));
        (self.has_logged_rows, self.given) = (!lookups.tables.is_empty(), None);
    }
}
