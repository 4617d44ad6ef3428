//! The server's figures, in the text format of Prometheus.

use std::fmt::Write;
use std::sync::atomic::{AtomicU64, Ordering};

use itertools::Itertools;

use super::shared::Shared;
use crate::continuous::Report;
use crate::store::Stream;
use crate::types::time::{MIN_TIME, SECOND, Time};

/// Appends one metric to `page`. Each sample is its labels and its value.
fn write_family(page: &mut String, name: &str, help: &str, samples: impl IntoIterator<Item = (String, f64)>) {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    _ = writeln!(page, "# HELP reprise_{name} {help}\n# TYPE reprise_{name} {kind}");
    samples.into_iter().for_each(|(labels, value)| _ = writeln!(page, "reprise_{name}{labels} {value}"));
}

fn labels(pairs: &[(&str, &str)]) -> String {
    let escaped = |value: &str| value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    format!("{{{}}}", pairs.iter().map(|(name, value)| format!("{name}=\"{}\"", escaped(value))).join(","))
}

fn seconds(time: Time) -> Option<f64> {
    (time != MIN_TIME).then(|| time as f64 / SECOND as f64)
}

pub(super) fn page(server: &Shared) -> String {
    let (mut page, Shared { database, counters, .. }) = (String::new(), server);
    let count = |counter: &AtomicU64| counter.load(Ordering::Relaxed) as f64;
    let connections = server.limits.max_connections - server.seats.available_permits();
    let mut of_server = |name, help, value| write_family(&mut page, name, help, [(String::new(), value)]);
    of_server("connections", "Clients that are logged in.", connections as f64);
    of_server("refused_connections_total", "Logins that were refused.", count(&counters.refused_connections));
    of_server("running_statements", "Statements that are running.", database.sessions.running().len() as f64);
    of_server("statements_total", "Statements that clients have run.", count(&counters.statements));
    of_server("errors_total", "Errors that clients were sent.", count(&counters.errors));
    let memory = database.planner.share_of_memory_in_use();
    of_server("query_memory_ratio", "The share of the memory for queries that is in use.", memory);

    let catalog = database.store.catalog();
    let reports = database.queries.reports(&catalog);
    let mut of_streams = |name, help, value: &dyn Fn(&Stream) -> Option<f64>| {
        let streams = catalog.streams().filter(|(_, stream)| stream.query.is_none());
        let samples = streams.filter_map(|(name, it)| Some((labels(&[("stream", name)]), value(it)?)));
        write_family(&mut page, name, help, samples);
    };
    of_streams("stream_rows_total", "Rows written to a stream.", &|it| Some(it.last_position as f64));
    of_streams("stream_late_rows_total", "Those of them that were late.", &|it| Some(it.late_count as f64));
    of_streams("stream_watermark_seconds", "A stream's watermark, since 1970.", &|it| seconds(it.watermark));
    of_streams("stream_archive_files", "The files in a stream's archive.", &|it| Some(it.files().count() as f64));
    of_streams("stream_lag_messages", "Messages of its topic that are not read yet.", &|it| {
        Some(database.readers.status(it).lag(it.topic.as_ref()?)? as f64)
    });

    let mut of_queries = |name, help, value: fn(&Report) -> Option<f64>| {
        let samples = reports.iter().filter_map(|it| Some((labels(&[("query", &it.name)]), value(it)?)));
        write_family(&mut page, name, help, samples);
    };
    of_queries("query_rows_in_total", "Rows that a continuous query has read.", |it| Some(it.rows_in as f64));
    of_queries("query_rows_out_total", "Rows that it has given.", |it| Some(it.rows_out as f64));
    of_queries("query_watermark_seconds", "Its watermark, since 1970.", |it| seconds(it.watermark));
    of_queries("query_open_attempts", "Its searches that await more rows.", |it| Some(it.stats.open_attempts as f64));
    of_queries("query_state_bytes", "The memory that it holds.", |it| Some(it.stats.bytes as f64));
    let states = reports.iter().map(|it| (labels(&[("query", &it.name), ("state", it.state)]), 1.0));
    write_family(&mut page, "query_state", "1 for the state that it is in.", states);
    page
}
