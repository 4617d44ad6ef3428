//! One version of everything stored, and what each change does to it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::compute::concat_batches;
use serde::{Deserialize, Serialize};

use super::change::{Change, Edit, Receipt, Target, Write};
use super::chunk::{bytes_of, conform};
use super::encoding::Batch;
use super::file::StoredFile;
use super::relation::{Input, Progress, Relation, Status, Table};
use super::stream::Stream;
use super::topic::stream_of_rejects;
use crate::error::{Code, Error, Result};
use crate::time;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Catalog {
    relations: BTreeMap<Arc<str>, Relation>,
    last_id: u64,
    /// The highest write number of each producer.
    producers: Arc<BTreeMap<String, u64>>,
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

    pub(super) fn table_bytes(&self) -> usize {
        let tables = self
            .relations
            .values()
            .filter_map(|relation| if let Relation::Table(table) = relation { Some(table) } else { None });
        tables.flat_map(|table| &table.rows).map(|Batch(rows)| bytes_of(rows)).sum()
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

    /// A query's revision and, by input, all that there is for it to read.
    pub fn goals_of(&self, query: &Target) -> Option<(u64, Vec<Progress>)> {
        let results = self.stream(query).ok()?;
        Some((results.revision(), self.inputs_of(results).map(|(_, stream)| stream.released()).collect()))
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
        if let (Change::Results { query, .. }, false) = (&change, change.must_be_logged()) {
            self.stream_mut(query)?.has_unlogged_progress = true;
            return Ok((self.apply(&change)?, Vec::new()));
        }
        // Rows that a query has processed must not meet a later version of a table after a crash.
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
            Ok(Change::Results { query, revision, rows: Vec::new(), progress, watermark, lookups: None })
        };
        ahead.into_iter().map(record).collect()
    }

    /// On an error the catalog may be changed in part, and must be thrown away.
    pub fn apply(&mut self, change: &Change) -> Result<Receipt> {
        match change {
            Change::Writes(writes) => {
                let mut receipt = Receipt::default();
                return writes.iter().try_for_each(|write| self.write(write, &mut receipt)).map(|()| receipt);
            }
            Change::Drop { targets, cascade } => return self.remove(&self.with_rejects(targets)?, *cascade),
            Change::Create { name, relation, replaces, reads } => {
                reads.iter().try_for_each(|target| self.relation_mut(target).map(drop))?;
                self.create(name, relation.clone(), *replaces)?;
                if let Relation::Stream(stream) = relation
                    && let Some(topic) = &stream.topic
                {
                    self.create(&topic.rejects, Relation::Stream(Arc::new(stream_of_rejects(stream))), false)?;
                }
            }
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
            Change::Results { query, revision, rows, progress, watermark, lookups } => {
                let results = self.open_stream(query)?;
                if results.status != Status::Active || results.revision() != *revision {
                    return Err(Error::cancelled());
                }
                results.lookups.extend(lookups.clone());
                results.add_results(rows, progress, *watermark)?;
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
        Ok(Receipt::default())
    }

    fn create(&mut self, name: &str, mut relation: Relation, replaces: bool) -> Result<()> {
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
                let keeps_meaning = matches!((old, &relation), (Relation::Stream(old), Relation::Stream(new)) if time_columns(old) == time_columns(new));
                if let (Some(query), false) = (reader, keeps_meaning) {
                    let message = format!("cannot replace \"{name}\", because continuous query \"{query}\" reads it");
                    return Err(Code::DependentObjects.error(message));
                }
                if let Relation::Stream(new) = &relation {
                    return self.stream_mut(&self.target(name)?)?.replace_query(new);
                }
            }
        }
        self.last_id += 1;
        match &mut relation {
            Relation::Stream(stream) => Arc::make_mut(stream).id = self.last_id,
            Relation::Table(table) => Arc::make_mut(table).id = self.last_id,
            Relation::View(view) => Arc::make_mut(view).id = self.last_id,
        }
        self.relations.insert(name.into(), relation);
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

    fn remove(&mut self, targets: &[Target], cascade: bool) -> Result<Receipt> {
        let mut dropped = Vec::new();
        for target in targets {
            let kind = self.relation_mut(target)?.kind();
            for dependent in self.dependents(&target.name) {
                if targets.iter().any(|target| target.name == dependent) || dropped.contains(&dependent) {
                    continue;
                }
                if !cascade {
                    let message =
                        format!("cannot drop {kind} \"{}\", because \"{dependent}\" depends on it", target.name);
                    return Err(Code::DependentObjects.error(message).with_hint("Add CASCADE to drop that too."));
                }
                dropped.push(dependent);
            }
        }
        for name in targets.iter().map(|target| &target.name).chain(&dropped) {
            self.relations.remove(name.as_str());
        }
        Ok(Receipt { dropped, ..Receipt::default() })
    }

    pub(super) fn write(&mut self, write: &Write, receipt: &mut Receipt) -> Result<()> {
        if let Some((producer, number)) = &write.id {
            if self.producers.get(producer).is_some_and(|committed| committed >= number) {
                receipt.repeats.push((producer.clone(), *number));
                return Ok(());
            }
            Arc::make_mut(&mut self.producers).insert(producer.clone(), *number);
        }
        let mut written = Vec::new();
        for edit in &write.edits {
            if let Relation::Table(table) = self.relation_mut(&edit.target)? {
                edit_table(Arc::make_mut(table), edit)?;
                continue;
            }
            let stream = self.open_stream(&edit.target)?;
            if !written.iter().any(|(target, _)| *target == &edit.target) {
                written.push((&edit.target, stream.late_count));
            }
            for Batch(rows) in &edit.rows {
                stream.append(&stream.stamp(rows, write.time)?)?;
            }
            stream.attach(&edit.files)?;
        }
        // Watermarks move only now, so the rows of one write may come in any order.
        for (target, late_before) in written {
            let stream = self.stream_mut(target)?;
            match stream.late_count - late_before {
                0 => {}
                late if stream.options.refuses_late_rows => {
                    return Err(Code::BadData.error(format!(
                        "stream \"{}\" refuses late rows, and {late} of these are before its watermark, {}",
                        target.name,
                        time::describe(stream.watermark)
                    )));
                }
                late => receipt.late.push((target.name.clone(), late, stream.watermark)),
            }
            stream.advance(stream.latest.saturating_sub(stream.options.delay))?;
        }
        Ok(())
    }
}

fn dropped(target: &Target) -> Error {
    Code::UndefinedTable.error(format!("\"{}\" has been dropped", target.name))
}

fn edit_table(table: &mut Table, edit: &Edit) -> Result<()> {
    const SMALL: usize = 4_096;
    match edit.replaces {
        Some(version) if version != table.version => {
            let message = format!("table \"{}\" was changed by another connection in the meantime", edit.target.name);
            return Err(Code::Conflict.error(message).with_hint("Run the transaction again."));
        }
        Some(_) => table.rows.clear(),
        None => {}
    }
    table.version += 1;
    for Batch(rows) in &edit.rows {
        let mut rows = conform(rows, table.columns.schema())?;
        if let Some(Batch(last)) = table.rows.pop_if(|Batch(last)| last.num_rows() < SMALL) {
            rows = concat_batches(rows.schema_ref(), [&last, &rows])?;
        }
        table.rows.push(Batch(rows));
    }
    Ok(())
}
