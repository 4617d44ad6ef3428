//! One version of everything stored, and the ways to look things up in it.

use std::collections::BTreeSet;
use std::sync::Arc;

use imbl::ordmap::DiffItem;
use imbl::{OrdMap, OrdSet};
use itertools::Itertools;

use super::index::Index;
use super::table_log::TableLog;
use crate::error::{Code, Error, Result};
use crate::store::file::StoredFile;
use crate::store::format::{record, stored_struct};
use crate::store::query::Input;
use crate::store::relation::Relation;
use crate::store::stream::Stream;
use crate::store::table::Table;
use crate::store::write::{Target, WriteId};

/// Every relation by its name, with its rows or the files that have them.
///
/// A catalog that `Store::catalog` has returned never changes, so it is a consistent view of the whole database. Its
/// maps are persistent: a clone takes constant time, and a look-up or a change to one relation takes logarithmic time.
#[derive(Clone, Debug, Default)]
pub(crate) struct Catalog {
    relations: OrdMap<Arc<str>, Relation>,
    pub(super) index: Index,
    /// The highest id that a relation has had.
    pub last_id: u64,
    /// The highest write number of each producer.
    pub(super) producers: OrdMap<String, u64>,
    pub table_log: TableLog,
    /// Whether it has been copied by `BACKUP`, and not changed since.
    pub is_backup: bool,
    /// The ids of the queries whose progress and watermark are ahead of the log.
    pub(super) unlogged: OrdSet<u64>,
    /// How much has been logged since the last checkpoint.
    pub log_bytes: u64,
    /// Whether it has writes that are not committed.
    pub is_preview: bool,
}

stored_struct!(Catalog {
    relations, last_id, producers, table_log, is_backup; index, unlogged, log_bytes, is_preview
} then with_index);

impl Catalog {
    fn with_index(mut self) -> Self {
        self.relations.iter().for_each(|(name, relation)| self.index.insert(name, relation));
        self
    }

    pub fn get(&self, name: &str) -> Option<&Relation> {
        self.relations.get(name)
    }

    pub fn require(&self, name: &str) -> Result<&Relation> {
        self.get(name).ok_or_else(|| Code::UndefinedTable.error(format!("relation \"{name}\" does not exist")))
    }

    pub fn target(&self, name: &str) -> Result<Target> {
        Ok(Target { name: name.into(), id: self.require(name)?.id() })
    }

    /// Fails if the relation has been dropped, even if another has taken its name.
    pub(super) fn relation(&self, target: &Target) -> Result<&Relation> {
        self.get(&target.name).filter(|relation| relation.id() == target.id).ok_or_else(|| dropped(target))
    }

    pub fn stream(&self, target: &Target) -> Result<&Arc<Stream>> {
        self.relation(target)?.as_stream().ok_or_else(|| dropped(target))
    }

    pub fn stream_named(&self, name: &str) -> Option<&Arc<Stream>> {
        self.get(name)?.as_stream()
    }

    pub fn relation_by_id(&self, id: u64) -> Option<(&str, &Relation)> {
        let name = self.index.names.get(&id)?;
        Some((name, self.get(name)?))
    }

    pub fn stream_by_id(&self, id: u64) -> Option<(&str, &Arc<Stream>)> {
        self.relation_by_id(id).and_then(|(name, relation)| Some((name, relation.as_stream()?)))
    }

    pub fn relation_count(&self) -> usize {
        self.relations.len()
    }

    pub fn relations(&self) -> impl Iterator<Item = (&str, &Relation)> {
        self.relations.iter().map(|(name, relation)| (&**name, relation))
    }

    /// The streams, and the results of continuous queries.
    pub fn streams(&self) -> impl Iterator<Item = (&str, &Arc<Stream>)> {
        self.relations().filter_map(|(name, relation)| Some((name, relation.as_stream()?)))
    }

    /// The continuous queries, with their results.
    pub fn queries(&self) -> impl Iterator<Item = (Target, &Arc<Stream>)> {
        let queries = self.streams().filter(|(_, stream)| stream.query.is_some());
        queries.map(|(name, results)| (Target { name: name.into(), id: results.id }, results))
    }

    /// The streams that clients can write to.
    pub fn written_streams(&self) -> impl Iterator<Item = (&str, &Arc<Stream>)> {
        self.index.written_streams.iter().filter_map(|name| Some((&**name, self.stream_named(name)?)))
    }

    /// The streams that read Kafka topics.
    pub fn topic_streams(&self) -> impl Iterator<Item = (&str, &Arc<Stream>)> {
        self.index.topic_streams.iter().filter_map(|name| Some((&**name, self.stream_named(name)?)))
    }

    pub(super) fn tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        let relations = self.index.tables.iter().filter_map(|name| self.get(name));
        relations.filter_map(|relation| if let Relation::Table(table) = relation { Some(table) } else { None })
    }

    /// What the tables take, with the edits that some query has yet to see.
    pub fn table_bytes(&self) -> usize {
        self.tables().map(|table| table.bytes()).sum::<usize>() + self.table_log.bytes()
    }

    /// Every file that it names.
    pub fn files(&self) -> impl Iterator<Item = &Arc<StoredFile>> {
        self.streams().flat_map(|(_, stream)| {
            stream.files().map(|file| &file.stored).chain(stream.snapshot().and_then(|snapshot| snapshot.state.file()))
        })
    }

    /// Whether a transaction with this id would store nothing.
    pub fn has_committed(&self, (producer, number): &WriteId) -> bool {
        self.producers.get(producer).is_some_and(|committed| committed >= number)
    }

    /// The streams that a query reads, by input.
    pub fn inputs_of<'a>(&'a self, results: &'a Stream) -> impl Iterator<Item = (&'a Input, &'a Arc<Stream>)> {
        let inputs = results.definition().into_iter().flat_map(|definition| &definition.inputs);
        inputs.filter_map(|input| Some((input, self.stream_named(&input.stream)?)))
    }

    /// The stored queries that have a stream as an input, each once.
    pub fn readers_of(&self, stream: &str) -> impl Iterator<Item = &str> {
        self.index.readers.get(stream).into_iter().flatten().map(|(_, query)| &**query)
    }

    /// The stream or the query whose rejects or errors the stream `name` keeps.
    pub fn owner_of(&self, name: &str) -> Option<&str> {
        self.index.owners.get(name).map(|owner| &**owner)
    }

    /// All that `name` reads, directly or not.
    pub fn upstream(&self, name: &str) -> BTreeSet<&str> {
        let reads = |reader: &str| self.get(reader).into_iter().flat_map(Relation::reads).map(String::as_str);
        reachable(reads(name).collect(), reads)
    }

    /// All that reads `name`, directly or through relations for which `is_passable` holds.
    pub(super) fn downstream(&self, name: &str, is_passable: fn(&Relation) -> bool) -> BTreeSet<&str> {
        let dependents = |read: &str| self.index.dependents.get(read).into_iter().flatten().map(|name| &**name);
        let beyond = |read: &str| self.get(read).is_some_and(is_passable).then(|| dependents(read));
        reachable(dependents(name).collect(), |read| beyond(read).into_iter().flatten())
    }

    /// The relations that have been created, dropped or changed in any way since `older`, which is an earlier version of
    /// this catalog. If a name has passed to another relation, both are given.
    ///
    /// The time that this takes grows with their number, and hardly with that of the others.
    pub fn changed_since<'a>(&'a self, older: &'a Self) -> impl Iterator<Item = Target> {
        let versions = older.relations.diff(&self.relations).flat_map(|difference| match difference {
            DiffItem::Add(name, relation) | DiffItem::Remove(name, relation) => [(name, relation); 2],
            DiffItem::Update { old, new } => [old, new],
        });
        versions.map(|(name, relation)| Target { name: name.to_string(), id: relation.id() }).dedup()
    }

    /// Brings a catalog that is `base` with some uncommitted definitions up to `newer`, a later version of `base`.
    ///
    /// This succeeds if only streams have moved on that those definitions have left alone. Otherwise it returns `None`,
    /// and the definitions must be applied to `newer` anew.
    pub fn rebased(&self, base: &Self, newer: &Self) -> Option<Self> {
        let mut rebased = Self { producers: newer.producers.clone(), ..self.clone() };
        for difference in base.relations.diff(&newer.relations) {
            let DiffItem::Update { old: (name, old), new: (_, new) } = difference else { return None };
            let identity = |stream: &Arc<Stream>| (stream.id, stream.revision());
            if identity(old.as_stream()?) != identity(new.as_stream()?) || self.get(name) != Some(old) {
                return None;
            }
            rebased.insert(name, new.clone());
        }
        Some(rebased)
    }

    /// Adds a relation, or a version of one that has another definition or other options. Returns the old one.
    pub(super) fn insert(&mut self, name: &str, relation: Relation) -> Option<Relation> {
        let (old, name) = (self.remove(name), Arc::from(name));
        self.index.insert(&name, &relation);
        self.relations.insert(name, relation);
        old
    }

    pub(super) fn remove(&mut self, name: &str) -> Option<Relation> {
        let (name, relation) = self.relations.remove_with_key(name)?;
        self.index.remove(&name, &relation);
        Some(relation)
    }

    /// For a change that does not concern the index. Any other goes through [`Self::insert`].
    pub(super) fn relation_mut(&mut self, target: &Target) -> Result<&mut Relation> {
        let relation = self.relations.get_mut(&*target.name);
        relation.filter(|relation| relation.id() == target.id).ok_or_else(|| dropped(target))
    }

    pub(super) fn stream_mut(&mut self, target: &Target) -> Result<&mut Stream> {
        match self.relation_mut(target)? {
            Relation::Stream(stream) => Ok(Arc::make_mut(stream)),
            _ => Err(Code::WrongObjectType.error(format!("\"{}\" is not a stream", target.name))),
        }
    }

    /// Gives every stream a new version, which `update` makes. It must leave definitions and options as they are.
    pub fn update_streams(&mut self, mut update: impl FnMut(&mut Stream) -> Result<()>) -> Result<()> {
        for name in self.relations.keys().cloned().collect_vec() {
            if let Some(Relation::Stream(stream)) = self.relations.get_mut(&name) {
                update(Arc::make_mut(stream))?;
            }
        }
        Ok(())
    }
}

/// The nodes `first`, and all that further steps of `next` lead to.
pub(crate) fn reachable<T: Ord + Copy, I: Iterator<Item = T>>(first: Vec<T>, next: impl Fn(T) -> I) -> BTreeSet<T> {
    let (mut found, mut pending) = (BTreeSet::new(), first);
    while let Some(node) = pending.pop() {
        if found.insert(node) {
            pending.extend(next(node));
        }
    }
    found
}

fn dropped(target: &Target) -> Error {
    Code::UndefinedTable.error(format!("\"{}\" has been dropped", target.name))
}
