//! What each change does to a catalog, and what the log must have in order to do it again.

use std::sync::Arc;

use super::rejects::{columns_of_rejects, stream_of_rejects};
use super::version::Catalog;
use crate::error::{Code, Error, Result};
use crate::store::change::{Change, Receipt};
use crate::store::format::Batch;
use crate::store::query::Status;
use crate::store::relation::Relation;
use crate::store::stream::{LateRows, Stream};
use crate::store::topic::Consumed;
use crate::store::write::{Edit, NewRows, Target, Write};

impl Catalog {
    /// Applies a new change, and returns what the log needs for a replay to come to the same catalog.
    pub(in crate::store) fn record(&mut self, change: Change) -> Result<(Receipt, Vec<Change>)> {
        if let (Change::Results { query, .. }, false) = (&change, change.must_be_logged())
            && self.table_log.awaits(query.id).is_none()
        {
            self.unlogged.insert(query.id);
            return Ok((self.apply(&change)?, Vec::new()));
        }
        let mut records = self.take_unlogged_progress(&change);
        let receipt = self.apply(&change)?;
        records.push(change);
        Ok((receipt, records))
    }

    /// The progress of queries that the log lacks, and must have before `change`.
    fn take_unlogged_progress(&mut self, change: &Change) -> Vec<Change> {
        // The place of a table's change in the results of a query depends on how far that has come.
        let edits_table = || change.edits().any(|edit| matches!(self.get(&edit.target.name), Some(Relation::Table(_))));
        let queries: Vec<u64> = match change {
            _ if self.unlogged.is_empty() => return Vec::new(),
            // Results depend only on the queries that they were computed from.
            Change::Results { query, .. } => {
                let upstream = self.upstream(&query.name).into_iter().filter_map(|name| self.get(name));
                upstream.map(Relation::id).chain([query.id]).collect()
            }
            _ if change.can_depend_on_progress() || edits_table() => self.unlogged.iter().copied().collect(),
            _ => return Vec::new(),
        };
        let record = |id| {
            self.unlogged.remove(&id)?;
            let (name, results) = self.stream_by_id(id)?;
            let (query, progress) = (Target { name: name.into(), id }, results.progress().into());
            let (revision, watermark) = (results.revision(), results.watermark);
            Some(Change::Results { query, revision, rows: NewRows::default(), progress, watermark, errors: None })
        };
        queries.into_iter().filter_map(record).collect()
    }

    /// On an error the catalog may be changed in part, and must be thrown away.
    pub fn apply(&mut self, change: &Change) -> Result<Receipt> {
        let mut receipt = Receipt::default();
        self.apply_to(&mut receipt, change).map(|()| receipt)
    }

    fn apply_to(&mut self, receipt: &mut Receipt, change: &Change) -> Result<()> {
        match change {
            Change::Writes { writes } => writes.iter().try_for_each(|write| self.write(write, receipt))?,
            Change::Results { query, revision, rows, progress, watermark, errors } => {
                self.check_running(query, *revision)?;
                let late = self.stream_mut(query)?.add_results(rows, progress, *watermark)?;
                self.freeze_rows_skipped(query)?;
                self.discount_unwanted(&query.name, late)?;
                self.place_changes_in(query.id);
                errors.iter().try_for_each(|errors| self.write(errors, receipt))?;
            }
            Change::Consumed(consumed) => self.consume(consumed)?,
            Change::Transaction { id: Some(id), .. } if self.has_committed(id) => receipt.repeats.push(id.clone()),
            Change::Transaction { id, changes } => {
                self.producers.extend(id.clone());
                changes.iter().try_for_each(|change| self.apply_to(receipt, change))?;
            }
            Change::Create { name, relation, replaces, reads } => {
                reads.iter().try_for_each(|target| self.relation(target).map(drop))?;
                self.create(name, relation.clone(), *replaces)?;
                if let Relation::Stream(stream) = relation
                    && let Some(topic) = &stream.topic
                {
                    self.create(&topic.rejects, Relation::Stream(Arc::new(stream_of_rejects(stream))), false)?;
                }
            }
            Change::Drop { targets, cascade } => receipt.dropped.extend(self.drop_all(targets, *cascade)?),
            Change::AddColumns { target, columns } => self.stream_mut(target)?.add_columns(columns)?,
            Change::SetOptions { target, old, new } => {
                let mut stream = Stream::clone(self.stream(target)?);
                stream.set_options(old, new)?;
                self.insert(&target.name, Relation::Stream(Arc::new(stream)));
            }
            Change::Advance { target, to } => self.open_stream(target)?.advance(*to)?,
            Change::AdvanceIdle { target, last_position, by } => {
                let stream = self.open_stream(target)?;
                if stream.last_position == *last_position {
                    stream.advance(stream.watermark.saturating_add(*by))?;
                }
            }
            Change::Close(target) => self.stream_mut(target)?.close()?,
            Change::Pause(query) if *self.stream(query)?.status() != Status::Active => {}
            Change::Pause(query) => self.set_status(query, Status::Paused)?,
            Change::Resume(query) => self.set_status(query, Status::Active)?,
            Change::Fail { query, revision, .. } if self.stream(query)?.revision() != *revision => {}
            Change::Fail { query, error, .. } => self.set_status(query, Status::Failed(error.clone()))?,
            Change::Restore(position) => self.restore(*position)?,
            Change::AddLookups { query, .. } if self.stream(query).is_err() => {}
            Change::AddLookups { query, lookups } => self.stream_mut(query)?.query_mut()?.lookups.push(lookups.clone()),
        }
        Ok(())
    }

    /// Fails unless this revision of a query may store results.
    pub(in crate::store) fn check_running(&self, query: &Target, revision: u64) -> Result<()> {
        match self.stream(query)? {
            results if results.closed => Err(closed(query)),
            results if results.is_due() && results.revision() == revision => Ok(()),
            _ => Err(Error::cancelled()),
        }
    }

    fn open_stream(&mut self, target: &Target) -> Result<&mut Stream> {
        Some(self.stream_mut(target)?).filter(|stream| !stream.closed).ok_or_else(|| closed(target))
    }

    fn set_status(&mut self, query: &Target, status: Status) -> Result<()> {
        self.stream_mut(query)?.query_mut().map(|query| query.status = status)
    }

    pub(in crate::store) fn write(&mut self, write: &Write, receipt: &mut Receipt) -> Result<()> {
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
            let late = self.open_stream(&edit.target)?.add(&edit.rows, write.time)?;
            match written.iter_mut().find(|(first, _)| first.target == edit.target) {
                Some((_, earlier)) => *earlier += late,
                None => written.push((edit, late)),
            }
        }
        // Watermarks move only now, so the rows of one write may come in any order.
        for (edit, late) in written {
            self.accept_late(edit, late, receipt)?;
            let stream = self.stream_mut(&edit.target)?;
            stream.advance(stream.latest.saturating_sub(stream.options.delay))?;
        }
        Ok(())
    }

    fn consume(&mut self, consumed: &Consumed) -> Result<()> {
        let Consumed { from, to, rows, rejects, watermark, time, .. } = consumed;
        let stream = self.open_stream(&consumed.stream)?;
        let Some(topic) = stream.topic.as_mut().filter(|topic| topic.cursors == *from).map(Arc::make_mut) else {
            return Err(Code::Conflict.error("the stream has read on in the meantime"));
        };
        topic.cursors = to.clone();
        topic.epoch_units.by_column.extend(consumed.epoch_units.clone());
        let kept_in = topic.rejects.clone();
        let mut late = LateRows::NONE;
        for Batch(rows) in rows {
            late += stream.add_batch(rows, *time)?;
        }
        stream.advance(*watermark)?;
        self.discount_unwanted(&consumed.stream.name, late)?;
        if rejects.is_empty() {
            return Ok(());
        }
        let write = self.write_of_rejects(&kept_in, columns_of_rejects(rejects), *time)?;
        self.write(&write, &mut Receipt::default())
    }

    /// Has each open stream of a backup number its next row after `position`.
    fn restore(&mut self, position: i64) -> Result<()> {
        if !std::mem::take(&mut self.is_backup) {
            return Ok(());
        }
        self.update_streams(|stream| {
            if !stream.closed {
                stream.lost_positions.push(stream.last_position + 1..position + 1);
                stream.last_position = position;
            }
            Ok(())
        })
    }
}

fn closed(stream: &Target) -> Error {
    Code::WrongState.error(format!("stream \"{}\" is closed", stream.name))
}
