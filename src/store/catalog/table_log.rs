//! The changes to tables that some continuous query has yet to pass, each with its place among the rows of streams.
//!
//! A change takes effect at its place in the log. So a query reads its inputs up to that place with the table as it
//! was, and only then moves to the next version. All queries share one old version and the edits since, and nothing of
//! this is logged: replaying the log makes it again.
//!
//! The results of one query can be the input of another. Their place is where they end once their own query has come
//! to the change, so that query stops there too.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use parking_lot::Mutex;

use crate::error::Result;
use crate::store::chunk::bytes_of;
use crate::store::format::{Batch, record, stored_struct};
use crate::store::query::Progress;
use crate::store::registry::{Registration, Registry};
use crate::store::table::Table;
use crate::store::write::{Edit, Target};

/// The edits of tables that are still needed, from which any version that a query has yet to pass can be rebuilt.
///
/// A change is known by its number, which counts all edits of all tables.
#[derive(Clone, Debug, Default)]
pub(crate) struct TableLog {
    pub last_number: u64,
    /// By the id of the table.
    histories: OrdMap<u64, TableHistory>,
    /// By the number of the change.
    pub(super) places: OrdMap<u64, Place>,
    /// The ids of queries, each with a change whose place in its results is not known yet.
    pub(super) unplaced: OrdSet<(u64, u64)>,
    pub subscribers: Arc<Registry<(), Mutex<Option<TableReader>>>>,
}

stored_struct!(TableLog { last_number, histories, places; unplaced, subscribers } then with_unplaced);

/// An old version of a table, and every edit since.
#[derive(Clone, Debug)]
struct TableHistory {
    base: Arc<Table>,
    /// By number.
    edits: OrdMap<u64, LoggedEdit>,
    bytes: usize,
}

stored_struct!(TableHistory { base, edits; bytes } then with_bytes);

impl TableHistory {
    fn with_bytes(self) -> Self {
        Self { bytes: self.edits.values().map(LoggedEdit::bytes).sum(), ..self }
    }
}

#[derive(Clone, Debug)]
struct LoggedEdit {
    /// The version of the table that it was made to.
    version: u64,
    edit: Arc<Edit>,
}

stored_struct!(LoggedEdit { version, edit });

impl LoggedEdit {
    fn bytes(&self) -> usize {
        const OVERHEAD: usize = 512;
        let rows = self.edit.rows.batches.iter().map(|Batch(rows)| bytes_of(rows));
        OVERHEAD + size_of_val(&self.edit.changed_rows[..]) + rows.sum::<usize>()
    }
}

/// Where a change lies in the streams that the table's readers depend on.
#[derive(Clone, Debug, Default)]
pub(super) struct Place {
    pub table: u64,
    /// By the id of the stream.
    pub released: OrdMap<u64, Progress>,
    /// The results that are still to be entered there.
    pub awaited: OrdSet<u64>,
}

stored_struct!(Place { table, released, awaited });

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
///
/// The reader is taken out when changes that it needs are forgotten, since a slow subscriber must hold up no writer.
pub(crate) type Subscriber = Registration<(), Mutex<Option<TableReader>>>;

impl TableLog {
    fn with_unplaced(mut self) -> Self {
        for (&number, place) in &self.places {
            self.unplaced.extend(place.awaited.iter().map(|&query| (query, number)));
        }
        self
    }

    /// What the old versions take.
    pub fn bytes(&self) -> usize {
        self.histories.values().map(|history| history.bytes).sum()
    }

    pub(super) fn subscriptions(&self) -> Vec<TableReader> {
        self.subscribers.get(()).iter().filter_map(|reader| reader.lock().clone()).collect()
    }

    /// Gives up on each subscription for which more than `most_bytes` of edits are kept.
    pub(super) fn leave_behind(&self, most_bytes: usize) {
        for subscriber in self.subscribers.get(()) {
            subscriber.lock().take_if(|reader| {
                let histories = reader.tables.iter().filter_map(|table| self.histories.get(table));
                let edits = histories.flat_map(|history| history.edits.range(reader.passed + 1..));
                edits.map(|(_, edit)| edit.bytes()).sum::<usize>() > most_bytes
            });
        }
    }

    /// Whether any edit of the table is kept.
    pub(super) fn has_history(&self, table: u64) -> bool {
        self.histories.contains_key(&table)
    }

    /// The oldest version of `table` that can be rebuilt.
    pub(super) fn oldest<'a>(&'a self, table: &'a Arc<Table>) -> &'a Arc<Table> {
        self.histories.get(&table.id).map_or(table, |history| &history.base)
    }

    /// The numbers of the changes to a table that come after the change `passed`.
    pub(super) fn changes_after(&self, table: u64, passed: u64) -> impl Iterator<Item = u64> {
        let history = self.histories.get(&table).into_iter();
        history.flat_map(move |history| history.edits.range(passed + 1..).map(|(&number, _)| number))
    }

    /// The changes whose place in the results of `query` is still open, in order.
    pub(super) fn unplaced_in(&self, query: u64) -> impl Iterator<Item = u64> {
        self.unplaced.range((query, 0)..=(query, u64::MAX)).map(|&(_, number)| number)
    }

    /// The first of [`Self::unplaced_in`].
    pub(super) fn awaits(&self, query: u64) -> Option<u64> {
        self.unplaced_in(query).next()
    }

    /// Gives the next number to an edit that is made to `table`, and keeps the edit if it has a place.
    pub(super) fn push(&mut self, table: &Arc<Table>, edit: &Edit, place: Option<Place>) {
        self.last_number += 1;
        let Some(place) = place else { return };
        let logged = LoggedEdit { version: table.version, edit: Arc::new(edit.clone()) };
        let new = || TableHistory { base: table.clone(), edits: OrdMap::new(), bytes: 0 };
        let history = self.histories.entry(table.id).or_insert_with(new);
        history.bytes += logged.bytes();
        history.edits.insert(self.last_number, logged);
        self.unplaced.extend(place.awaited.iter().map(|&query| (query, self.last_number)));
        self.places.insert(self.last_number, place);
    }

    /// Notes where the results of `query` ended when it came to the change `number`.
    pub(super) fn enter(&mut self, number: u64, query: u64, released: Progress) {
        self.unplaced.remove(&(query, number));
        if let Some(place) = self.places.get_mut(&number) {
            place.awaited.remove(&query);
            place.released.insert(query, released);
        }
    }

    /// The table as it was before the change `number`. `known` is an earlier version, to save work.
    pub fn before(&self, number: u64, current: &Arc<Table>, known: Option<&Arc<Table>>) -> Result<Arc<Table>> {
        let Some(history) = self.histories.get(&current.id) else { return Ok(current.clone()) };
        let Some((_, next)) = history.edits.range(number..).next() else { return Ok(current.clone()) };
        let start = known.filter(|known| (history.base.version..=next.version).contains(&known.version));
        let mut table = start.unwrap_or(&history.base).clone();
        let edits = history.edits.range(..number).rev().map(|(_, edit)| edit);
        let edits = Vec::from_iter(edits.take_while(|logged| logged.version >= table.version));
        edits.into_iter().rev().try_for_each(|logged| Arc::make_mut(&mut table).edit(&logged.edit))?;
        Ok(table)
    }

    /// Forgets the edits that `base` has had.
    pub(super) fn rebase(&mut self, base: &Arc<Table>) {
        let older = self.histories.get_mut(&base.id).filter(|history| history.base.version < base.version);
        let Some(history) = older else { return };
        history.base = base.clone();
        while let Some((number, edit)) = history.edits.get_min().filter(|(_, it)| it.version < base.version).cloned() {
            history.edits.remove(&number);
            history.bytes -= edit.bytes();
            for &query in self.places.remove(&number).iter().flat_map(|place| &place.awaited) {
                self.unplaced.remove(&(query, number));
            }
        }
        if history.edits.is_empty() {
            self.histories.remove(&base.id);
        }
    }

    /// Forgets all edits of a table that has been dropped or replaced.
    pub(super) fn forget(&mut self, table: &Table) {
        self.rebase(&Arc::new(Table { version: u64::MAX, ..table.clone() }));
    }
}
