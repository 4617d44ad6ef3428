//! The views in the schema `reprise`.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, StringArray, TimestampNanosecondArray};
use itertools::Itertools;

use super::SessionSystem;
use crate::continuous::Report;
use crate::database::kafka::Status;
use crate::error::{Error, Result};
use crate::pattern::strategy::Choice;
use crate::types::time::{MIN_TIME, Time};

/// Each with the function that computes its columns.
pub(super) const VIEWS: [(&str, View); 7] = [
    ("archive_files", SessionSystem::archive_files),
    ("functions", |_| functions()),
    ("kafka_partitions", SessionSystem::kafka_partitions),
    ("queries", SessionSystem::queries),
    ("result_cache", SessionSystem::result_cache),
    ("statements", SessionSystem::statements),
    ("streams", SessionSystem::streams),
];

type View = fn(&SessionSystem) -> NamedColumns;
type NamedColumns = Vec<(&'static str, ArrayRef)>;

fn texts<'a, T>(rows: &'a [T], value: impl Fn(&'a T) -> Option<&'a str>) -> ArrayRef {
    Arc::new(rows.iter().map(value).collect::<StringArray>())
}

fn counts<T, N: TryInto<i64>>(rows: &[T], value: impl Fn(&T) -> N) -> ArrayRef {
    Arc::new(rows.iter().map(|row| value(row).try_into().ok()).collect::<Int64Array>())
}

fn times<T>(rows: &[T], value: impl Fn(&T) -> Time) -> ArrayRef {
    let times = rows.iter().map(|row| Some(value(row)).filter(|&time| time != MIN_TIME));
    Arc::new(times.collect::<TimestampNanosecondArray>())
}

fn functions() -> NamedColumns {
    let rows = crate::expr::signatures();
    vec![
        ("name", texts(&rows, |row| Some(&row.name))),
        ("kind", texts(&rows, |row| Some(row.kind))),
        ("arguments", texts(&rows, |row| row.arguments.as_deref())),
        ("result", texts(&rows, |row| row.result.as_deref())),
        ("is_extension", Arc::new(rows.iter().map(|row| Some(row.is_extension)).collect::<BooleanArray>())),
    ]
}

impl SessionSystem {
    pub(super) fn view(&self, name: &str) -> Result<Option<RecordBatch>> {
        let Some((_, view)) = VIEWS.into_iter().find(|(known, _)| *known == name) else { return Ok(None) };
        let columns = view(self).into_iter().map(|(name, column)| (name, column, true));
        Ok(Some(RecordBatch::try_from_iter_with_nullable(columns)?))
    }

    fn statements(&self) -> NamedColumns {
        let rows = self.sessions.running();
        let addresses = rows.iter().map(|row| row.client.address.map(|address| address.to_string()));
        vec![
            ("pid", counts(&rows, |row| row.session)),
            ("user_name", texts(&rows, |row| Some(&row.client.user))),
            ("application_name", texts(&rows, |row| Some(&row.application))),
            ("client_address", Arc::new(addresses.collect::<StringArray>())),
            ("started", times(&rows, |row| row.started)),
            ("statement", texts(&rows, |row| Some(row.text.trim()))),
        ]
    }

    fn streams(&self) -> NamedColumns {
        let rows = self.catalog.streams().filter(|(_, stream)| stream.query.is_none()).collect_vec();
        let statuses = rows.iter().map(|(_, stream)| self.readers.status(stream)).collect_vec();
        let lags = rows.iter().zip(&statuses).map(|((_, stream), status)| status.lag(stream.topic.as_ref()?));
        let errors = statuses.iter().map(|status| status.error.as_ref().map(Error::in_one_line));
        vec![
            ("name", texts(&rows, |(name, _)| Some(name))),
            ("row_count", counts(&rows, |(_, stream)| stream.row_count())),
            ("late_count", counts(&rows, |(_, stream)| stream.late_count)),
            ("watermark", times(&rows, |(_, stream)| stream.watermark)),
            ("closed", Arc::new(rows.iter().map(|(_, stream)| stream.closed).collect::<BooleanArray>())),
            ("time_column", texts(&rows, |(_, stream)| Some(stream.time_field().name()))),
            ("lag", Arc::new(lags.collect::<Int64Array>())),
            ("error", Arc::new(errors.collect::<StringArray>())),
        ]
    }

    fn kafka_partitions(&self) -> NamedColumns {
        let topics = self.catalog.streams().filter_map(|(name, stream)| Some((name, stream, stream.topic.as_ref()?)));
        let rows = topics.flat_map(|(name, stream, topic)| {
            let Status { ends, idle, .. } = self.readers.status(stream);
            topic.cursors.iter().map(move |(id, cursor)| (name, *id, cursor, ends.get(id).copied(), idle.contains(id)))
        });
        let rows = rows.collect_vec();
        vec![
            ("stream", texts(&rows, |row| Some(row.0))),
            ("kafka_partition", counts(&rows, |row| row.1)),
            ("next_offset", counts(&rows, |row| row.2.next)),
            ("end_offset", Arc::new(rows.iter().map(|row| row.3).collect::<Int64Array>())),
            ("latest", times(&rows, |row| row.2.latest)),
            ("is_idle", Arc::new(rows.iter().map(|row| row.4).collect::<BooleanArray>())),
        ]
    }

    fn queries(&self) -> NamedColumns {
        let rows: Vec<Report> = self.queries.reports(&self.catalog);
        let of_choices = |text: fn(&Choice) -> &str| -> ArrayRef {
            let joined = |row: &Report| row.stats.choices.iter().map(|choice| text(choice)).join(", ");
            Arc::new(rows.iter().map(|row| Some(joined(row)).filter(|text| !text.is_empty())).collect::<StringArray>())
        };
        vec![
            ("name", texts(&rows, |row| Some(&row.name))),
            ("state", texts(&rows, |row| Some(row.state))),
            ("error", texts(&rows, |row| Some(&row.failure.as_ref()?.message))),
            ("rows_in", counts(&rows, |row| row.rows_in)),
            ("rows_out", counts(&rows, |row| row.rows_out)),
            ("watermark", times(&rows, |row| row.watermark)),
            ("open_attempts", counts(&rows, |row| row.stats.open_attempts)),
            ("state_bytes", counts(&rows, |row| row.stats.bytes)),
            ("waiting_for", texts(&rows, |row| row.waiting_for.as_deref())),
            ("definition", texts(&rows, |row| Some(&row.sql))),
            ("strategy", of_choices(|choice| choice.strategy.name())),
            ("strategy_reason", of_choices(|choice| &choice.reason)),
            ("rows_skipped", counts(&rows, |row| row.rows_skipped)),
            ("sqlstate", texts(&rows, |row| Some(row.failure.as_ref()?.code?.sqlstate()))),
        ]
    }

    fn result_cache(&self) -> NamedColumns {
        let rows = self.cache.iter().map(|cache| cache.figures()).collect_vec();
        vec![
            ("size_bytes", counts(&rows, |cache| cache.bytes)),
            ("capacity_bytes", counts(&rows, |cache| cache.capacity)),
            ("entries", counts(&rows, |cache| cache.entries)),
            ("hits", counts(&rows, |cache| cache.hits)),
            ("misses", counts(&rows, |cache| cache.misses)),
            ("evictions", counts(&rows, |cache| cache.evictions)),
        ]
    }

    fn archive_files(&self) -> NamedColumns {
        let streams = self.catalog.streams();
        let rows = streams.flat_map(|(name, stream)| stream.files().map(move |file| (name, file))).collect_vec();
        vec![
            ("stream", texts(&rows, |(name, _)| Some(name))),
            ("path", texts(&rows, |(_, file)| Some(&file.stored.path))),
            ("row_count", counts(&rows, |(_, file)| file.rows())),
            ("min_time", times(&rows, |(_, file)| file.first().time)),
            ("max_time", times(&rows, |(_, file)| file.last().time)),
        ]
    }
}
