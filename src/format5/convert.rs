//! From the records of format 5 to the present ones. What format 5 lacked gets the value that keeps its behaviour.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use super::record as old;
use crate::store::format::record::{self as new, ChangeKind};
use crate::types::time::MIN_TIME;

/// Every view and query computed in this time zone.
const ZONE: &str = "UTC";
const MIN_KEY: new::Key = new::Key { time: MIN_TIME, position: 0 };

fn all<T>(values: Vec<impl Into<T>>) -> Vec<T> {
    values.into_iter().map(Into::into).collect()
}

fn all_values<K: Ord, T>(map: BTreeMap<K, impl Into<T>>) -> BTreeMap<K, T> {
    map.into_iter().map(|(key, value)| (key, value.into())).collect()
}

pub fn manifest(manifest: old::Manifest, first_segment: u64, last_record: new::LogPosition) -> new::Manifest {
    let old::Catalog { relations, last_id, producers } = manifest.catalog;
    let late_counts = BTreeMap::from_iter(relations.iter().filter_map(|(name, relation)| match relation {
        old::Relation::Stream(stream) => Some((name.clone(), stream.late_count as i64)),
        _ => None,
    }));
    let mut relations: BTreeMap<_, new::Relation> = all_values(relations);
    // Format 5 did not count the late rows that a query skipped, so that count starts from zero.
    for relation in relations.values_mut() {
        if let Some(new::RelationKind::Stream(new::Stream { query: Some(query), closed: false, .. })) =
            &mut relation.kind
        {
            let inputs = BTreeSet::from_iter(query.definition.inputs.iter().map(|input| &input.stream));
            query.skipped_offset = -inputs.into_iter().filter_map(|name| late_counts.get(name)).sum::<i64>();
        }
    }
    let catalog = new::Catalog { relations, last_id, producers, ..Default::default() };
    new::Manifest { catalog, first_segment, next_file: manifest.next_file, last_record }
}

/// The changes of one record of the log.
pub fn changes(changes: Vec<old::Change>) -> Vec<new::Change> {
    changes.into_iter().flat_map(change).map(Into::into).collect()
}

fn change(change: old::Change) -> Vec<ChangeKind> {
    let kind = match change {
        old::Change::Writes(writes) => return writes.into_iter().map(write).collect(),
        old::Change::Results { query, revision, rows, progress, watermark, lookups } => {
            let (query, rows) = (new::Target::from(query), new::NewRows { batches: all(rows), files: Vec::new() });
            let lookups = lookups.map(|lookups| new::AddLookups { query: query.clone(), lookups: lookups.into() });
            let results = new::Results { query, revision, rows, progress: all(progress), watermark, errors: None };
            return lookups.map(ChangeKind::AddLookups).into_iter().chain([ChangeKind::Results(results)]).collect();
        }
        old::Change::Create { name, relation, replaces, reads } => {
            ChangeKind::Create(new::Create { name, relation: relation.into(), replaces, reads: all(reads) })
        }
        old::Change::Drop { targets, cascade } => ChangeKind::Drop(new::Drop { targets: all(targets), cascade }),
        old::Change::Advance(target, to) => ChangeKind::Advance(new::Advance { target: target.into(), to }),
        old::Change::Drift { target, last_position, by } => {
            ChangeKind::AdvanceIdle(new::AdvanceIdle { target: target.into(), last_position, by })
        }
        old::Change::Close(target) => ChangeKind::Close(target.into()),
        old::Change::AddColumns(target, columns) => {
            ChangeKind::AddColumns(new::AddColumns { target: target.into(), columns: columns.into() })
        }
        old::Change::Pause(query) => ChangeKind::Pause(query.into()),
        old::Change::Resume(query) => ChangeKind::Resume(query.into()),
        old::Change::Fail { query, revision, error } => {
            ChangeKind::Fail(new::Fail { query: query.into(), revision, error: failure(error) })
        }
        old::Change::Consumed(consumed) => ChangeKind::Consumed(consumed.into()),
    };
    vec![kind]
}

/// Format 5 gave an id to each write, and not to a transaction.
fn write(old::Write { edits, id, time }: old::Write) -> ChangeKind {
    let write = ChangeKind::Writes(new::Writes { writes: vec![new::Write { edits: all(edits), time }] });
    let Some((producer, number)) = id else { return write };
    ChangeKind::Transaction(new::Transaction {
        id: Some(new::WriteId { producer, number }),
        changes: vec![write.into()],
    })
}

fn failure(message: String) -> new::Failure {
    new::Failure { message, code: None }
}

/// Implements `From` for each pair of an old record and a new one.
macro_rules! conversions {
    ($($old:ident $fields:tt => $new:ty $body:block)*) => {$(
        impl From<old::$old> for $new {
            fn from(old::$old $fields: old::$old) -> Self $body
        }
    )*};
}

conversions! {
    Blob(bytes) => Bytes { bytes }
    Target { name, id } => new::Target { Self { name, id } }
    Key { time, position } => new::Key { Self { time, position } }
    StoredFile { number, path, size } => new::StoredFile { Self { number, path, size } }
    Progress { through, finished } => new::Progress { Self { through: through.into(), finished } }
    TimeColumn { column, is_loose, offset, lag } => new::TimeColumn { Self { column, is_loose, offset, lag } }
    Cursor { next, latest } => new::Cursor { Self { next, latest, last: None } }
    Reject { partition, offset, reason, payload } => new::Reject { Self { partition, offset, reason, payload } }
    Columns { shape, defaults } => new::Columns { Self { schema: shape.into(), defaults, older_values: None } }

    Table { id, columns, rows, version } => new::Table {
        Self { id, columns: columns.into(), rows: all(rows), version }
    }

    View { id, sql, is_external_table, column_names, reads, widths } => new::View {
        Self { id, sql, is_external_table, column_names, reads, widths, zone: ZONE.into() }
    }

    Stream {
        id, columns, time_column, options, watermark, latest, last_position, late_count, closed, query, status,
        progress, snapshot, lookups, topic, archive
    } => new::Stream {
        let status = match status {
            old::Status::Active => new::StatusKind::Active(()),
            old::Status::Paused => new::StatusKind::Paused(()),
            old::Status::Failed(message) => new::StatusKind::Failed(failure(message)),
        };
        let query = query.map(|definition| new::ContinuousQuery {
            definition: definition.into(),
            status: status.into(),
            progress: all(progress),
            snapshot: snapshot.map(Into::into),
            lookups: all(lookups),
            skipped_offset: 0,
        });
        let (columns, options, topic, archive) = (columns.into(), options.into(), topic.map(Into::into), archive.into());
        Self {
            id, columns, time_column, options, watermark, latest, last_position, late_count, closed, query, topic,
            archive, ..Self::default()
        }
    }

    StreamOptions {
        delay, refuses_late_rows, max_future, stamps_rows, cluster_by, retention, idle_timeout
    } => new::StreamOptions {
        let on_late = if refuses_late_rows { new::OnLateKind::Error(()) } else { new::OnLateKind::Warn(()) }.into();
        let idle_timeout = idle_timeout.map_or(new::IdleTimeoutKind::Off(()), new::IdleTimeoutKind::After).into();
        let max_future = Some(max_future);
        Self { delay, on_late, max_future, stamps_rows, cluster_by, retention, idle_timeout, ..Self::default() }
    }

    Archive { released, released_through, strays, live, expired_rows, expired_position, inline } => new::Archive {
        Self {
            released: all(released),
            released_through: released_through.into(),
            unordered: all(strays),
            live: live.map(Into::into),
            expired_rows,
            expired_position,
            inline: inline.map(Into::into),
        }
    }

    ArchiveFile { stored, is_late, blocks, checksums, tail } => new::ArchiveFile {
        Self { stored: stored.into(), is_late, blocks: all(blocks), checksums, tail }
    }

    Block { first, last, positions, rows, groups } => new::Block {
        let positions = new::Range { start: positions.start, end: positions.end };
        let groups = new::Range { start: groups.start as i64, end: groups.end as i64 };
        Self { first: first.into(), last: last.into(), positions, rows, groups }
    }

    Continuous {
        sql, reads, engine, inputs, constants, time_columns, revision, replaced_at, correlation
    } => new::QueryDefinition {
        let engine = match engine {
            old::Engine::General => new::EngineKind::General(()),
            old::Engine::Backtrack => new::EngineKind::Backtrack(()),
            old::Engine::Table => new::EngineKind::Table(()),
        };
        Self {
            sql,
            reads,
            engine: engine.into(),
            inputs: all(inputs),
            constants: all(constants),
            time_columns: all(time_columns),
            revision,
            replaced_at,
            correlation: correlation.into(),
            zone: ZONE.into(),
            start: new::StartKind::Settled(()).into(),
            ..Self::default()
        }
    }

    CorrelationSettings { strategy, uses_cache } => new::CorrelationSettings {
        let strategy = strategy.map(|strategy| match strategy {
            old::Strategy::Eager => new::StrategyKind::Eager(()),
            old::Strategy::LiveFirst => new::StrategyKind::LiveFirst(()),
            old::Strategy::ArchiveFirst => new::StrategyKind::ArchiveFirst(()),
        });
        Self { strategy: strategy.map(Into::into), uses_cache }
    }

    Input { stream, width, known_through, first_position, first_time } => new::Input {
        Self {
            stream,
            width,
            known_through,
            first_position,
            first_time,
            reach: new::ReachKind::All(()).into(),
            is_history: false,
            skipped_through: MIN_KEY,
            warm_up: new::Progress { through: MIN_KEY, finished: false },
        }
    }

    Snapshot { state, revision, progress, watermark, rows_in, probed } => new::Snapshot {
        let state = match state {
            old::State::File(file) => new::StateKind::File(file.into()),
            old::State::Inline(frames) => new::StateKind::Inline(frames.into()),
        };
        let probed = probed.into_iter().map(|(input, from)| new::ProbedInput { input, from }).collect();
        Self { state: state.into(), revision, progress: all(progress), watermark, rows_in, probed, format: 5 }
    }

    Lookups { from, tables } => new::Lookups {
        Self { from: all(from), tables: tables.into_iter().map(|(_versions, rows)| rows.into()).collect() }
    }

    Topic { brokers, name, rejects, cursors } => new::Topic {
        Self { brokers, name, rejects, cursors: all_values(cursors), ..Self::default() }
    }

    Consumed { stream, from, to, rows, rejects, watermark, time } => new::Consumed {
        let (from, to, rows, rejects) = (all_values(from), all_values(to), all(rows), all(rejects));
        Self { stream: stream.into(), from, to, rows, rejects, watermark, time, ..Self::default() }
    }

    // An `UPDATE` or a `DELETE` was logged as all the rows that were left.
    Edit { target, rows, replaces, files } => new::Edit {
        let rows = new::NewRows { batches: all(rows), files: all(files) };
        Self { target: target.into(), rows, replaces, truncates: replaces.is_some(), ..Self::default() }
    }
}

impl From<old::Relation> for new::Relation {
    fn from(relation: old::Relation) -> Self {
        Self::from(match relation {
            old::Relation::Stream(stream) => new::RelationKind::Stream((*stream).into()),
            old::Relation::Table(table) => new::RelationKind::Table(table.into()),
            old::Relation::View(view) => new::RelationKind::View(view.into()),
        })
    }
}
