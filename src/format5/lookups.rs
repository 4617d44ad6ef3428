//! Format 5 had no table log. It logged the rows that a query's joins looked up, and a replay must see the same ones.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::record as old;
use crate::plan::TableRead;
use crate::store::format::record::{self as new, ChangeKind};
use crate::store::{Batch, Lookups, Progress, Stream};

/// The queries that have lookups, by name, each with its id and how far it has come in the log that is converted.
pub(super) struct LookupUsers(BTreeMap<String, (u64, Vec<new::Progress>)>);

impl LookupUsers {
    pub fn of(catalog: &old::Catalog) -> Self {
        let users = catalog.relations.iter().filter_map(|(name, relation)| match relation {
            old::Relation::Stream(results) if !results.lookups.is_empty() => {
                Some((name.clone(), (results.id, results.progress.iter().cloned().map(Into::into).collect())))
            }
            _ => None,
        });
        Self(users.collect())
    }

    pub fn follow(&mut self, change: &new::Change) {
        match &change.kind {
            // The results that used them come next.
            Some(ChangeKind::AddLookups(new::AddLookups { query, .. })) => {
                self.0.insert(query.name.clone(), (query.id, Vec::new()));
            }
            Some(ChangeKind::Results(results)) => {
                if let Some((_, progress)) = self.0.get_mut(&results.query.name) {
                    progress.clone_from(&results.progress);
                }
            }
            // A replacement starts with no lookups.
            Some(ChangeKind::Create(create)) => _ = self.0.remove(&create.name),
            _ => {}
        }
    }

    /// For each query, the lookups with no tables that mark where it goes over to the table log.
    pub fn into_ends(self) -> Vec<new::Change> {
        let ends = self.0.into_iter().map(|(name, (id, from))| new::AddLookups {
            query: new::Target { name, id },
            lookups: new::Lookups { from, tables: Vec::new() },
        });
        ends.map(|end| ChangeKind::AddLookups(end).into()).collect()
    }
}

/// A running query's place among the lookups that were logged for it.
pub(crate) struct LoggedLookups {
    /// Those that it has not come to.
    pending: VecDeque<Arc<Lookups>>,
    /// Whether its joins have logged rows, and so do not follow the table log.
    pub are_in_use: bool,
}

impl LoggedLookups {
    pub fn of(results: &Stream) -> Self {
        Self { pending: results.query.iter().flat_map(|query| &query.lookups).cloned().collect(), are_in_use: false }
    }

    /// By input: where the next ones begin.
    pub fn next_start(&self) -> Option<&Vec<Progress>> {
        self.pending.front().map(|next| &next.from)
    }

    /// For a query that rebuilds its state. The tables as they were at its snapshot are the oldest that are known.
    pub fn adopt_oldest(&mut self, reads: &[TableRead]) {
        if let Some(oldest) = self.pending.front().cloned() {
            self.adopt(&oldest, reads);
        }
    }

    /// Gives the joins among `reads` the lookups that `progress` has come to. Returns whether there were any.
    pub fn advance(&mut self, progress: &[Progress], reads: &[TableRead]) -> bool {
        let count = self.pending.len();
        while let Some(lookups) = self.pending.pop_front_if(|next| Progress::all_cover(progress, &next.from)) {
            self.adopt(&lookups, reads);
        }
        self.pending.len() < count
    }

    fn adopt(&mut self, lookups: &Lookups, reads: &[TableRead]) {
        let joins = reads.iter().filter(|read| read.is_join());
        joins.zip(&lookups.tables).for_each(|(join, Batch(rows))| join.adopt(rows));
        self.are_in_use = !lookups.tables.is_empty();
    }
}
