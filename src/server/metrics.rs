//! The server's figures, in the text format of Prometheus.

use std::fmt::Write;
use std::sync::atomic::{AtomicU64, Ordering};

use itertools::Itertools;

use super::Shared;
use crate::continuous::Report;
use crate::store::Stream;
use crate::types::time::{MIN_TIME, SECOND, Time};

/// A count of events since the server started, which any thread can add to.
#[derive(Default)]
pub(super) struct Counter(AtomicU64);

impl Counter {
    pub fn add_one(&self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }

    fn get(&self) -> f64 {
        self.0.load(Ordering::Relaxed) as f64
    }
}

/// The events that only the server can count. All other metrics are read from the database.
#[derive(Default)]
pub(super) struct Counters {
    pub statements: Counter,
    pub errors: Counter,
    pub refused_connections: Counter,
}

/// The text of a response, while it is written.
#[derive(Default)]
struct Page(String);

impl Page {
    /// Writes one metric. Each sample is its labels and its value.
    fn family(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (String, f64)>) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        _ = writeln!(self.0, "# HELP reprise_{name} {help}\n# TYPE reprise_{name} {kind}");
        samples.into_iter().for_each(|(labels, value)| _ = writeln!(self.0, "reprise_{name}{labels} {value}"));
    }

    fn one(&mut self, name: &str, help: &str, value: f64) {
        self.family(name, help, [(String::new(), value)]);
    }
}

fn labels(pairs: &[(&str, &str)]) -> String {
    let escaped = |value: &str| value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    format!("{{{}}}", pairs.iter().map(|(name, value)| format!("{name}=\"{}\"", escaped(value))).join(","))
}

fn seconds(time: Time) -> Option<f64> {
    (time != MIN_TIME).then(|| time as f64 / SECOND as f64)
}

pub(super) fn text(server: &Shared) -> String {
    let (mut page, Shared { database, counters, .. }) = (Page::default(), server);
    let connections = server.limits.max_connections - server.seats.available_permits();
    page.one("connections", "Clients that are logged in.", connections as f64);
    page.one("refused_connections_total", "Logins that were refused.", counters.refused_connections.get());
    page.one("running_statements", "Statements that are running.", database.sessions.running().len() as f64);
    page.one("statements_total", "Statements that clients have run.", counters.statements.get());
    page.one("errors_total", "Errors that clients were sent.", counters.errors.get());
    page.one(
        "query_memory_ratio",
        "The share of the memory for queries that is in use.",
        database.share_of_memory_in_use(),
    );

    let (catalog, reports) = database.overview();
    let mut of_streams = |name, help, value: &dyn Fn(&Stream) -> Option<f64>| {
        let streams = catalog.streams().filter(|(_, stream)| stream.query.is_none());
        page.family(name, help, streams.filter_map(|(name, it)| Some((labels(&[("stream", name)]), value(it)?))));
    };
    of_streams("stream_rows_total", "Rows written to a stream.", &|it| Some(it.last_position as f64));
    of_streams("stream_late_rows_total", "Those of them that were late.", &|it| Some(it.late_count as f64));
    of_streams("stream_watermark_seconds", "A stream's watermark, since 1970.", &|it| seconds(it.watermark));
    of_streams("stream_archive_files", "The files in a stream's archive.", &|it| Some(it.files().count() as f64));
    of_streams("stream_lag_messages", "Messages of its topic that are not read yet.", &|it| {
        Some(database.readers.status(it).lag(it.topic.as_ref()?)? as f64)
    });

    let mut of_queries = |name, help, value: fn(&Report) -> Option<f64>| {
        page.family(name, help, reports.iter().filter_map(|it| Some((labels(&[("query", &it.name)]), value(it)?))));
    };
    of_queries("query_rows_in_total", "Rows that a continuous query has read.", |it| Some(it.rows_in as f64));
    of_queries("query_rows_out_total", "Rows that it has given.", |it| Some(it.rows_out as f64));
    of_queries("query_watermark_seconds", "Its watermark, since 1970.", |it| seconds(it.watermark));
    of_queries("query_open_attempts", "Its searches that await more rows.", |it| Some(it.stats.open_attempts as f64));
    of_queries("query_state_bytes", "The memory that it holds.", |it| Some(it.stats.bytes as f64));
    let states = reports.iter().map(|it| (labels(&[("query", &it.name), ("state", it.state)]), 1.0));
    page.family("query_state", "1 for the state that it is in.", states);
    page.0
}
