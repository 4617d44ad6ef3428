//! One version of everything stored, and what each change does to it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use super::change::{Change, Edit, Receipt, Target, Write, WriteId};
use super::encoding::{Batch, since_6};
use super::file::StoredFile;
use super::late::LateRows;
use super::query::{Input, Progress, Status};
use super::relation::Relation;
use super::stream::Stream;
use super::table::Table;
use super::table_log::TableLog;
use super::topic::stream_of_rejects;
use crate::error::{Code, Error, Result};

/// Every relation by its name, with its rows or the files that have them. A copy is cheap, and shares all of those.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Catalog {
    relations: BTreeMap<Arc<str>, Relation>,
    last_id: u64,
    /// The highest write number of each producer.
    producers: OrdMap<String, u64>,
    #[serde(deserialize_with = "since_6")]
    pub table_log: TableLog,
    /// Whether it has been copied by `BACKUP`, and not changed since.
    #[serde(deserialize_with = "since_6")]
    pub is_backup: bool,
    /// How much has been logged since the last checkpoint.
    #[serde(skip)]
    pub log_bytes: u64,
    /// Whether it has writes that are not committed.
    #[serde(skip)]
    pub is_preview: bool,
}

impl Catalog {
    pub fn get(&self, name: &str) -> Option<&Relation> {
        self.relations.get(name)
    }

    pub fn require(&self, name: &str) -> Result<&Relation> {
        self.get(name).ok_or_else(|| Code::UndefinedTable.error(format!("relation \"{name}\" does not exist")))
    }

    pub fn target(&self, name: &str) -> Result<Target> {
        Ok(Target { name: name.into(), id: self.require(name)?.id() })
    }

    pub fn relations(&self) -> impl Iterator<Item = (&str, &Relation)> {
        self.relations.iter().map(|(name, relation)| (&**name, relation))
    }

    /// The streams, and the results of continuous queries.
    pub fn streams(&self) -> impl Iterator<Item = (&str, &Arc<Stream>)> {
        self.relations().filter_map(|(name, relation)| match relation {
            Relation::Stream(stream) => Some((name, stream)),
            _ => None,
        })
    }

    pub(super) fn streams_mut(&mut self) -> impl Iterator<Item = &mut Stream> {
        self.relations.values_mut().filter_map(|relation| match relation {
            Relation::Stream(stream) => Some(Arc::make_mut(stream)),
            _ => None,
        })
    }

    pub(super) fn relation_count(&self) -> usize {
        self.relations.len()
    }

    pub(super) fn last_id(&self) -> u64 {
        self.last_id
    }

    pub(super) fn tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.relations.values().filter_map(|it| if let Relation::Table(table) = it { Some(table) } else { None })
    }

    /// With the edits that some query has yet to see.
    pub(super) fn table_bytes(&self) -> usize {
        self.tables().map(|table| table.bytes()).sum::<usize>() + self.table_log.bytes()
    }

    /// Whether a transaction with this id would store nothing.
    pub fn has_committed(&self, (producer, number): &WriteId) -> bool {
        self.producers.get(producer).is_some_and(|committed| committed >= number)
    }

    /// Every file that it names.
    pub(super) fn files(&self) -> impl Iterator<Item = &Arc<StoredFile>> {
        self.streams().flat_map(|(_, stream)| {
            stream
                .files()
                .map(|file| &file.stored)
                .chain(stream.snapshot.iter().filter_map(|snapshot| snapshot.state.file()))
        })
    }

    /// The continuous queries, with their results.
    pub fn queries(&self) -> impl Iterator<Item = (Target, &Arc<Stream>)> {
        let queries = self.streams().filter(|(_, stream)| stream.query.is_some());
        queries.map(|(name, results)| (Target { name: name.into(), id: results.id }, results))
    }

    /// The streams that a query reads, by input.
    pub fn inputs_of<'a>(&'a self, results: &'a Stream) -> impl Iterator<Item = (&'a Input, &'a Arc<Stream>)> {
        results.query.iter().flat_map(|query| &query.inputs).filter_map(|input| match self.get(&input.stream)? {
            Relation::Stream(stream) => Some((input, stream)),
            _ => None,
        })
    }

    /// A query's revision and, by input, all that it can read without waiting for another query.
    pub fn goals_of(&self, query: &Target) -> Option<(u64, Vec<Progress>)> {
        let results = self.stream(query).ok()?;
        let all = || self.inputs_of(results).map(|(_, stream)| stream.released()).collect();
        Some((results.revision(), self.open_barrier(results).map_or_else(all, |barrier| barrier.goals)))
    }

    /// All that `name` reads, at any remove.
    pub fn upstream(&self, name: &str) -> BTreeSet<&str> {
        let (mut found, mut pending) = (BTreeSet::new(), Vec::from_iter(self.get(name)));
        while let Some(reader) = pending.pop() {
            pending.extend(
                reader.reads().iter().filter(|read| found.insert(read.as_str())).filter_map(|read| self.get(read)),
            );
        }
        found
    }

    pub fn stream(&self, target: &Target) -> Result<&Arc<Stream>> {
        match self.get(&target.name) {
            Some(Relation::Stream(stream)) if stream.id == target.id => Ok(stream),
            _ => Err(dropped(target)),
        }
    }

    fn relation_mut(&mut self, target: &Target) -> Result<&mut Relation> {
        self.relations
            .get_mut(&*target.name)
            .filter(|relation| relation.id() == target.id)
            .ok_or_else(|| dropped(target))
    }

    pub(super) fn stream_mut(&mut self, target: &Target) -> Result<&mut Stream> {
        match self.relation_mut(target)? {
            Relation::Stream(stream) => Ok(Arc::make_mut(stream)),
            _ => Err(Code::WrongObjectType.error(format!("\"{}\" is not a stream", target.name))),
        }
    }

    pub(super) fn open_stream(&mut self, target: &Target) -> Result<&mut Stream> {
        match self.stream_mut(target)? {
            stream if stream.closed => Err(Code::WrongState.error(format!("stream \"{}\" is closed", target.name))),
            stream => Ok(stream),
        }
    }

    /// Applies a new change, and returns what the log needs for a replay to come to the same catalog.
    pub(super) fn record(&mut self, change: Change) -> Result<(Receipt, Vec<Change>)> {
        if let (Change::Results { query, .. }, false) = (&change, change.must_be_logged())
            && self.table_log.awaits(query.id).is_none()
        {
            self.stream_mut(query)?.has_unlogged_progress = true;
            return Ok((self.apply(&change)?, Vec::new()));
        }
        // The place of a table's change in the results of a query depends on how far that has come.
        let edits_table = change.edits().any(|edit| matches!(self.get(&edit.target.name), Some(Relation::Table(_))));
        let mut records =
            if change.can_rest_on_progress() || edits_table { self.take_unlogged_progress()? } else { Vec::new() };
        let receipt = self.apply(&change)?;
        records.push(change);
        Ok((receipt, records))
    }

    fn take_unlogged_progress(&mut self) -> Result<Vec<Change>> {
        let ahead =
            Vec::from_iter(self.queries().filter(|(_, results)| results.has_unlogged_progress).map(|(query, _)| query));
        let record = |query: Target| {
            let results = self.stream_mut(&query)?;
            results.has_unlogged_progress = false;
            let (revision, progress, watermark) = (results.revision(), results.progress.clone(), results.watermark);
            Ok(Change::Results { query, revision, rows: Vec::new(), progress, watermark, lookups: None, errors: None })
        };
        ahead.into_iter().map(record).collect()
    }

    /// On an error the catalog may be changed in part, and must be thrown away.
    pub fn apply(&mut self, change: &Change) -> Result<Receipt> {
        let mut receipt = Receipt::default();
        self.apply_to(&mut receipt, change).map(|()| receipt)
    }

    fn apply_to(&mut self, receipt: &mut Receipt, change: &Change) -> Result<()> {
        match change {
            Change::Writes(writes) => writes.iter().try_for_each(|write| self.write(write, receipt))?,
            Change::Transaction { id, changes } => {
                if self.admit(id.as_ref(), receipt) {
                    changes.iter().try_for_each(|change| self.apply_to(receipt, change))?;
                }
            }
            Change::Drop { targets, cascade } => receipt.dropped.extend(self.remove(targets, *cascade)?),
            Change::Create { name, relation, replaces, reads } => {
                reads.iter().try_for_each(|target| self.relation_mut(target).map(drop))?;
                self.create(name, relation.clone(), *replaces)?;
                if let Relation::Stream(stream) = relation
                    && let Some(topic) = &stream.topic
                {
                    self.create(&topic.rejects, Relation::Stream(Arc::new(stream_of_rejects(stream))), false)?;
                }
            }
            Change::SetOptions { target, old, new } => self.stream_mut(target)?.set_options(old, new)?,
            Change::Restore(position) => self.restore(*position),
            Change::Consumed(consumed) => self.consume(consumed)?,
            Change::Advance(target, to) => self.open_stream(target)?.advance(*to)?,
            Change::Close(target) => self.stream_mut(target)?.close()?,
            Change::AddColumns(target, columns) => {
                let stream = self.stream_mut(target)?;
                let schema = stream.stored_schema();
                if let Some(field) =
                    columns.schema().fields().iter().find(|field| schema.index_of(field.name()).is_ok())
                {
                    return Err(Code::DuplicateColumn.error(format!("column \"{}\" already exists", field.name())));
                }
                stream.add_columns(columns)?;
            }
            Change::Drift { target, last_position, by } => {
                let stream = self.open_stream(target)?;
                if stream.last_position == *last_position {
                    stream.advance(stream.watermark.saturating_add(*by))?;
                }
            }
            Change::Results { query, revision, rows, progress, watermark, lookups, errors } => {
                let results = self.open_stream(query)?;
                if results.status != Status::Active || results.revision() != *revision {
                    return Err(Error::cancelled());
                }
                results.lookups.extend(lookups.clone());
                let late = results.add_results(rows, progress, *watermark)?;
                self.count_skipped(&query.name, late)?;
                self.place_changes_in(query.id);
                errors.iter().try_for_each(|errors| self.write(errors, receipt))?;
            }
            Change::Pause(query) => match self.stream_mut(query)? {
                results if results.status == Status::Active => results.status = Status::Paused,
                _ => {}
            },
            Change::Resume(query) => self.stream_mut(query)?.status = Status::Active,
            Change::Fail { query, revision, error } => match self.stream_mut(query)? {
                results if results.revision() == *revision => results.status = Status::Failed(error.clone()),
                _ => {}
            },
        }
        Ok(())
    }

    /// Notes the id of a transaction, and returns false if that is a repeat.
    fn admit(&mut self, id: Option<&WriteId>, receipt: &mut Receipt) -> bool {
        match id {
            Some(id) if self.has_committed(id) => {
                receipt.repeats.push(id.clone());
                return false;
            }
            Some((producer, number)) => _ = self.producers.insert(producer.clone(), *number),
            None => {}
        }
        true
    }

    /// A relation that has no id yet gets the next.
    fn create(&mut self, name: &str, mut relation: Relation, replaces: bool) -> Result<()> {
        if let Relation::Stream(results) = &mut relation {
            let old = if let Some(Relation::Stream(old)) = self.get(name) { Some(&**old) } else { None };
            self.settle_start(Arc::make_mut(results), old)?;
        }
        match self.get(name) {
            None => {}
            Some(old) if !replaces || old.kind() != relation.kind() => {
                return Err(Code::DuplicateTable.error(format!("{} \"{name}\" already exists", old.kind())));
            }
            Some(old) => {
                let dependents = self.dependents(name);
                if relation.reads().iter().any(|read| read == name || dependents.contains(read)) {
                    return Err(Code::Invalid.error(format!("\"{name}\" cannot be defined in terms of itself")));
                }
                // Views are planned afresh at each use. A continuous query must keep the meaning that it had.
                let reader =
                    dependents.iter().find(|dependent| matches!(self.get(dependent), Some(Relation::Stream(_))));
                let time_columns = |results: &Stream| results.query.as_ref().map(|query| query.time_columns.clone());
                let looks_ahead = |results: &Stream| results.query.as_ref().is_some_and(|query| query.looks_ahead);
                let keeps_meaning = matches!((old, &relation), (Relation::Stream(old), Relation::Stream(new)) if time_columns(old) == time_columns(new) && looks_ahead(old) >= looks_ahead(new));
                if let (Some(query), false) = (reader, keeps_meaning) {
                    let message = format!("cannot replace \"{name}\", because continuous query \"{query}\" reads it");
                    return Err(Code::DependentObjects.error(message));
                }
                if let Relation::Stream(new) = &relation {
                    let query = self.target(name)?;
                    self.check_not_behind(name, new, reader)?;
                    self.stream_mut(&query)?.replace_query(new)?;
                    self.place_changes_in(query.id);
                    return Ok(());
                }
            }
        }
        if relation.id() == 0 {
            relation.set_id(self.last_id + 1);
        }
        self.last_id = self.last_id.max(relation.id());
        if let Some(Relation::Table(old)) = self.relations.insert(name.into(), relation) {
            self.forget_changes_of(&old);
        }
        Ok(())
    }

    /// All that reads `name`, at any remove.
    fn dependents(&self, name: &str) -> Vec<String> {
        self.relations()
            .map(|(reader, _)| reader)
            .filter(|reader| self.upstream(reader).contains(name))
            .map(String::from)
            .collect()
    }

    /// Returns what `cascade` has dropped beside `targets`.
    fn remove(&mut self, targets: &[Target], cascade: bool) -> Result<Vec<String>> {
        targets.iter().try_for_each(|target| self.relation_mut(target).map(drop))?;
        let mut doomed = Vec::from_iter(targets.iter().map(|target| target.name.clone()));
        let (mut cascaded, mut next) = (Vec::new(), 0);
        while let Some(name) = doomed.get(next).cloned() {
            next += 1;
            let relation = self.require(&name)?;
            let companion = if let Relation::Stream(stream) = relation { stream.companion() } else { None };
            doomed.extend(companion.filter(|it| !doomed.iter().any(|name| name == it)).map(String::from));
            for dependent in self.dependents(&name).into_iter().filter(|it| !doomed.contains(it)).collect::<Vec<_>>() {
                if !cascade {
                    let message =
                        format!("cannot drop {} \"{name}\", because \"{dependent}\" depends on it", relation.kind());
                    return Err(Code::DependentObjects.error(message).with_hint("Add CASCADE to drop that too."));
                }
                doomed.push(dependent.clone());
                cascaded.push(dependent);
            }
        }
        for name in &doomed {
            if let Some(owner) = self.owner_of(name).filter(|owner| !doomed.iter().any(|it| it == owner)) {
                let message = format!("\"{name}\" belongs to \"{owner}\", and is dropped with that");
                return Err(Code::DependentObjects.error(message));
            }
        }
        for name in doomed {
            if let Some(Relation::Table(table)) = self.relations.remove(name.as_str()) {
                self.forget_changes_of(&table);
            }
        }
        Ok(cascaded)
    }

    /// The stream or the query whose rejects or errors the stream `name` keeps.
    pub fn owner_of(&self, name: &str) -> Option<&str> {
        self.streams().find(|(_, stream)| stream.companion() == Some(name)).map(|(owner, _)| owner)
    }

    pub(super) fn write(&mut self, write: &Write, receipt: &mut Receipt) -> Result<()> {
        if !self.admit(write.id.as_ref(), receipt) {
            return Ok(());
        }
        // Tables come first, so that all rows of the write see its changes to them.
        let mut to_streams = Vec::new();
        for edit in &write.edits {
            let Relation::Table(table) = self.relation_mut(&edit.target)? else {
                to_streams.push(edit);
                continue;
            };
            let before = table.clone();
            Arc::make_mut(table).edit(edit)?;
            self.log_table_edit(&before, edit);
        }
        let mut written: Vec<(&Edit, LateRows)> = Vec::new();
        for edit in to_streams {
            let stream = self.open_stream(&edit.target)?;
            let mut late = LateRows::default();
            for Batch(rows) in &edit.rows {
                late += stream.store(rows, write.time)?;
            }
            late += stream.attach(&edit.files)?;
            match written.iter_mut().find(|(first, _)| first.target == edit.target) {
                Some((_, earlier)) => *earlier += late,
                None => written.push((edit, late)),
            }
        }
        // Watermarks move only now, so the rows of one write may come in any order.
        for (Edit { target, on_late, .. }, late) in written {
            self.accept_late(target, late, *on_late, receipt)?;
            let stream = self.stream_mut(target)?;
            stream.advance(stream.latest.saturating_sub(stream.options.delay))?;
        }
        Ok(())
    }
}

fn dropped(target: &Target) -> Error {
    Code::UndefinedTable.error(format!("\"{}\" has been dropped", target.name))
}
