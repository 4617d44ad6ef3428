//! The indexes of a catalog, which keep every statement from having to look at all relations.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use itertools::Itertools;

use crate::store::relation::Relation;
use crate::types::time::Time;

type Name = Arc<str>;

/// What can be derived from the definitions of the relations. It is not stored, and a clone is cheap.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Index {
    /// The name that each id has.
    pub names: OrdMap<u64, Name>,
    /// By relation: those whose definitions name it.
    pub dependents: OrdMap<Name, OrdSet<Name>>,
    /// By stream: the queries that have it as an input, each with the earliest event time that it wants.
    pub readers: OrdMap<Name, OrdSet<(Time, Name)>>,
    /// By stream of rejects or errors: the stream or the query that writes to it.
    pub owners: OrdMap<Name, Name>,
    pub tables: OrdSet<Name>,
    /// The streams that clients write to, and those that read a topic.
    pub written_streams: OrdSet<Name>,
    pub topic_streams: OrdSet<Name>,
}

impl Index {
    pub fn insert(&mut self, name: &Name, relation: &Relation) {
        self.names.insert(relation.id(), name.clone());
        for read in relation.reads() {
            self.dependents.entry(read.as_str().into()).or_default().insert(name.clone());
        }
        for (stream, first_time) in first_times(relation) {
            self.readers.entry(stream.into()).or_default().insert((first_time, name.clone()));
        }
        self.owners.extend(companion(relation).map(|companion| (Name::from(companion), name.clone())));
        self.group_of(relation).map(|group| group.insert(name.clone()));
    }

    pub fn remove(&mut self, name: &Name, relation: &Relation) {
        self.names.remove(&relation.id());
        for read in relation.reads() {
            remove_member(&mut self.dependents, read, name);
        }
        for (stream, first_time) in first_times(relation) {
            remove_member(&mut self.readers, stream, &(first_time, name.clone()));
        }
        companion(relation).map(|companion| self.owners.remove(companion));
        self.group_of(relation).map(|group| group.remove(name));
    }

    fn group_of(&mut self, relation: &Relation) -> Option<&mut OrdSet<Name>> {
        match relation {
            Relation::Table(_) => Some(&mut self.tables),
            Relation::Stream(stream) if stream.topic.is_some() => Some(&mut self.topic_streams),
            Relation::Stream(stream) if stream.query.is_none() => Some(&mut self.written_streams),
            _ => None,
        }
    }
}

/// The stream that is created and dropped with a relation, for the rows that it could not take.
pub(super) fn companion(relation: &Relation) -> Option<&str> {
    let stream = relation.as_stream()?;
    stream.topic.as_ref().map(|topic| &topic.rejects).or(stream.options.error_stream.as_ref()).map(String::as_str)
}

/// Each stream that a query reads, once, with the earliest event time that it wants there.
fn first_times(relation: &Relation) -> impl Iterator<Item = (&str, Time)> {
    let inputs = relation.as_stream().and_then(|stream| stream.definition()).into_iter().flat_map(|it| &it.inputs);
    inputs.map(|input| (input.stream.as_str(), input.first_time)).into_grouping_map().min().into_iter()
}

fn remove_member<T: Ord + Clone>(sets: &mut OrdMap<Name, OrdSet<T>>, key: &str, member: &T) {
    if let Some(set) = sets.get_mut(key)
        && set.remove(member).is_some()
        && set.is_empty()
    {
        sets.remove(key);
    }
}
