//! What a continuous query is doing, in figures and in words.

use std::collections::HashSet;

use datafusion::common::utils::quote_identifier;

use crate::error::{Code, Error};
use crate::operator::Stats;
use crate::render::counted;
use crate::store::{Catalog, Failure, Progress, Start, Status, Stream};
use crate::types::time::{MIN_TIME, Time, describe};

/// What a query's task says about itself.
#[derive(Clone, Debug, Default)]
pub(crate) struct Metrics {
    pub rows_in: u64,
    pub stats: Stats,
    /// Whether it has once read all that there was, and so is past every late row that it wants.
    pub has_caught_up: bool,
    /// The revision and the goals of the query when it last had nothing left to do or to store.
    pub level_at: Option<(u64, Vec<Progress>)>,
    pub awaits_memory: bool,
    /// One of this many rows after the stored results makes the query fail. It takes smaller steps, to find which.
    pub suspect_rows: Option<usize>,
    /// Why its results cannot be stored, or its input read, for now.
    pub obstacle: Option<Error>,
}

impl Metrics {
    /// `goals` are absent while its results are being stored.
    pub(super) fn note_level(&mut self, goals: Option<(u64, Vec<Progress>)>) {
        (self.has_caught_up, self.suspect_rows, self.level_at) = (true, None, goals);
    }
}

/// A row of `reprise.queries`.
pub(crate) struct Report {
    pub name: String,
    pub state: &'static str,
    pub failure: Option<Failure>,
    pub rows_in: u64,
    pub rows_out: u64,
    pub rows_skipped: u64,
    pub watermark: Time,
    pub stats: Stats,
    pub waiting_for: Option<String>,
    pub sql: String,
}

impl Report {
    pub(super) fn new(catalog: &Catalog, name: String, results: &Stream, metrics: Metrics) -> Self {
        let released = Vec::from_iter(catalog.inputs_of(results).map(|(_, stream)| stream.released()));
        let is_level = Progress::all_cover(results.progress(), &released);
        let resume = format!("ALTER CONTINUOUS QUERY {} RESUME", quote_identifier(&name));
        let (state, waiting_for) = match results.status() {
            Status::Failed(Failure { code: Some(code), .. }) if code.is_in_the_data() => {
                let skip = format!("ALTER CONTINUOUS QUERY {} SET (on_error = 'skip')", quote_identifier(&name));
                ("failed", Some(format!("a replacement that can take the row, or {skip} and then {resume}")))
            }
            Status::Failed(_) => ("failed", Some(format!("the cause of its error to be fixed, and then {resume}"))),
            _ if results.closed => ("finished", None),
            Status::Paused => ("paused", Some(resume)),
            _ if let Some(failed) = failed_source(catalog, results) => {
                ("blocked", Some(format!("continuous query {}, which has failed", quote_identifier(failed))))
            }
            _ if let Some(error) = &metrics.obstacle => match error.code() {
                Code::Unavailable => ("running", Some(format!("the archive: {error}"))),
                _ => ("running", Some(format!("the disk to take its results: {error}"))),
            },
            _ if metrics.awaits_memory => ("running", Some("other queries to free memory".into())),
            _ if !metrics.has_caught_up && !is_level => ("backfilling", Some(backfill(results))),
            _ => ("running", Some(input_needed(catalog, results, &metrics.stats))),
        };
        Self {
            state,
            failure: if let Status::Failed(failure) = results.status() { Some(failure.clone()) } else { None },
            rows_in: metrics.rows_in,
            rows_out: results.rows_written(),
            rows_skipped: catalog.rows_skipped(results),
            watermark: results.watermark,
            stats: if matches!(state, "failed" | "finished") { Stats::default() } else { metrics.stats },
            waiting_for,
            sql: results.definition().map(|query| query.sql.clone()).unwrap_or_default(),
            name,
        }
    }
}

fn backfill(results: &Stream) -> String {
    match results.progress().iter().map(|progress| progress.watermark()).min() {
        None | Some(MIN_TIME) => "its backfill to begin".into(),
        Some(time) => format!("its backfill, which has reached {}", describe(time)),
    }
}

fn input_needed(catalog: &Catalog, results: &Stream, stats: &Stats) -> String {
    let open = catalog.inputs_of(results).filter(|(_, stream)| !stream.closed);
    let Some((input, stream)) = open.min_by_key(|(_, stream)| stream.watermark) else {
        return "its last rows to be read".into();
    };
    let name = quote_identifier(&input.stream);
    let advance = |to: &str| match stream.query {
        None => format!("write a later row, or run ALTER STREAM {name} ADVANCE WATERMARK TO TIMESTAMP '{to}'"),
        Some(_) => format!("see what {name} waits for"),
    };
    let is_from_now = input.first_position > 1 || results.definition().is_some_and(|query| query.start == Start::Now);
    let needed = match stream.status() {
        Status::Paused => format!("continuous query {name}, which is paused"),
        _ if stream.latest > stream.watermark => {
            let (watermark, latest) = (describe(stream.watermark), describe(stream.latest));
            format!("the watermark of {name} to move from {watermark} to its latest row: {}", advance(&latest))
        }
        _ if let Some(end) = stats.next_window_end.filter(|&end| end > stream.watermark).map(describe) => {
            format!("the watermark of {name} to reach the end of the next window, {end}: {}", advance(&end))
        }
        _ if stats.held_rows > 0 || stats.next_window_end.is_some() => {
            let (watermark, rows) = (describe(stream.watermark), counted(stats.held_rows.max(1), "row"));
            format!("the watermark of {name} to move past {watermark}, for the sake of {rows}: {}", advance("…"))
        }
        _ if let Some(deadline) = stats.next_deadline.filter(|_| stats.open_attempts > 0).map(describe) => {
            let advice = advance(&deadline);
            format!("further rows of {name}, or its watermark to reach the next deadline, {deadline}: {advice}")
        }
        _ if stats.open_attempts > 0 => {
            format!("further rows of {name}, to decide {}", counted(stats.open_attempts, "open attempt"))
        }
        _ if stats.rows_awaiting_more > 0 => {
            format!("further rows of {name}, to fill the frames of {}", counted(stats.rows_awaiting_more, "row"))
        }
        _ if is_from_now && stream.last_position == input.known_through && stream.last_position > 0 => {
            format!("new rows of {name}: the query is FROM NOW, so it stores no results of the earlier ones")
        }
        _ => format!("new rows of {name}"),
    };
    let literal = input.stream.replace('\'', "''");
    match catalog.rows_skipped(results) {
        0 => needed,
        late => format!("{needed}. It has skipped {}: see late_rows('{literal}')", counted(late as usize, "late row")),
    }
}

/// A query that has failed, and whose results this one reads at any remove.
fn failed_source<'a>(catalog: &'a Catalog, results: &'a Stream) -> Option<&'a str> {
    let (mut pending, mut seen) = (vec![results], HashSet::new());
    while let Some(reader) = pending.pop() {
        for (input, stream) in catalog.inputs_of(reader).filter(|(_, stream)| seen.insert(stream.id)) {
            if let Status::Failed(_) = stream.status() {
                return Some(&input.stream);
            }
            pending.push(stream);
        }
    }
    None
}
