//! `reprise replay`: sends a query's rows to a server, at the pace of their event times.

use std::time::Duration;

use arrow::array::{Array, RecordBatch};
use arrow::compute::interleave_record_batch;
use arrow::datatypes::{Field, Schema};
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use itertools::Itertools;
use sqlparser::ast::Ident;
use tokio::time::Instant;

use super::output::{print, with_spinner};
use super::remote::Remote;
use super::script;
use crate::error::{Code, Error, Result};
use crate::render::counted;
use crate::sql::{Name, quoted};
use crate::types::json_type::Json;
use crate::types::time::{self, SECOND, Time};
use crate::types::{CastKind, Zone, assign, cast};

const WRITE_ROWS: usize = 65_536;
const BAR: &str = "{wide_bar} {human_pos}/{human_len} rows, at {msg}, {elapsed} so far";

#[derive(Args)]
pub(super) struct Options {
    /// The query whose rows are sent. It runs here, so it can read files
    #[arg(short, long, value_name = "SQL", allow_hyphen_values = true)]
    command: String,
    /// The stream that takes them
    #[arg(long, value_name = "STREAM")]
    into: String,
    /// The server, such as postgresql://127.0.0.1:5433
    #[arg(long)]
    dsn: String,
    /// How many times faster than their own pace; inf never waits
    #[arg(long, value_name = "N", default_value = "1", value_parser = parse_speed, allow_hyphen_values = true)]
    speed: f64,
}

fn parse_speed(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|&speed| speed > 0.0).ok_or("write a number above zero, such as 60")
}

pub(super) async fn run(options: Options) -> Result<()> {
    let bar = ProgressBar::no_length().with_style(ProgressStyle::with_template(BAR).map_err(Error::internal)?);
    let notices = bar.clone();
    let server = Remote::connect(&options.dsn, move |notice| notices.suspend(|| eprintln!("{notice}"))).await?;
    let stream = stream_name(&options.into);
    let unknown = || Code::UndefinedTable.error(format!("the server has no stream \"{stream}\""));
    let time_name = server.time_column_of(&stream).await?.ok_or_else(unknown)?;
    let target = server.describe(&format!("SELECT * FROM {}", quoted(&stream))).await?;

    let mut session = script::ordered_session(None)?;
    let rows = script::rows_of(&mut session, &options.command).await?;
    let columns = columns_for(&rows.schema, &target)?;
    let time_column = columns.iter().position(|name| *name == time_name).ok_or_else(|| {
        Code::UndefinedColumn.error(format!("the query has no column for the stream's event time, {time_name}"))
    })?;
    let batches = with_spinner("reading", rows.all()).await?;
    let batches: Vec<_> = batches.iter().map(|rows| with_json(rows, &columns, &target)).try_collect()?;
    let schedule = in_time_order(&batches, time_column, target.field_with_name(&time_name)?)?;

    bar.set_length(schedule.len() as u64);
    bar.enable_steady_tick(Duration::from_millis(200));
    let (started, batches, mut rest) = (Instant::now(), batches.iter().collect_vec(), &schedule[..]);
    let due_after = |time: Time| {
        let seconds = time.abs_diff(schedule[0].0) as f64 / SECOND as f64 / options.speed;
        Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
    };
    while let Some(&(next, _)) = rest.first() {
        tokio::time::sleep(due_after(next).saturating_sub(started.elapsed())).await;
        let elapsed = started.elapsed();
        let due;
        (due, rest) = rest.split_at(rest.partition_point(|row| due_after(row.0) <= elapsed).clamp(1, WRITE_ROWS));
        let rows = interleave_record_batch(&batches, &due.iter().map(|row| row.1).collect_vec())?;
        let after = |error: Error| error.within(format!("after {}", counted(bar.position() as usize, "row")));
        server.write(&stream, &columns, &rows).await.map_err(after).inspect_err(|_| bar.abandon())?;
        bar.inc(due.len() as u64);
        bar.set_message(time::describe(due[due.len() - 1].0));
    }
    bar.finish();
    print(format!("replayed {} into {stream}\n", counted(schedule.len(), "row"))).await
}

/// Reads the name of a stream as SQL would: in lower case, unless it is quoted.
fn stream_name(written: &str) -> String {
    let in_quotes = written.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    in_quotes.map_or_else(|| Name::from(&Ident::new(written)).value, |name| name.replace("\"\"", "\""))
}

/// Returns the stream's column for each column of the query. They are matched by name if all names exist in the stream,
/// and otherwise by position.
fn columns_for(given: &Schema, target: &Schema) -> Result<Vec<String>> {
    let names = || target.fields().iter().map(|field| field.name().clone());
    let namesake = |field: &Field| {
        let exact = names().find(|name| name == field.name());
        exact.or_else(|| names().find(|name| name.eq_ignore_ascii_case(field.name())))
    };
    let namesakes = given.fields().iter().map(|field| namesake(field)).collect_vec();
    let is_in_place = |(namesake, name): (&Option<String>, String)| namesake.as_ref().is_none_or(|it| *it == name);
    if namesakes.iter().all(Option::is_some) {
        return Ok(namesakes.into_iter().flatten().collect());
    }
    if namesakes.len() <= target.fields().len() && namesakes.iter().zip(names()).all(is_in_place) {
        return Ok(names().take(namesakes.len()).collect());
    }
    let own = given.fields().iter().map(|field| field.name()).join(", ");
    let error = Code::UndefinedColumn
        .error(format!("the query has the columns {own}, and the stream has {}", names().join(", ")));
    Err(error.with_hint("Select only the stream's columns, and name them with AS."))
}

/// Converts the values for JSON columns to JSON. The server could not, since the text of an array is not JSON.
fn with_json(rows: &RecordBatch, names: &[String], target: &Schema) -> Result<RecordBatch> {
    let columns = itertools::izip!(rows.columns(), rows.schema_ref().fields(), names).map(|(values, source, name)| {
        let field = target.field_with_name(name)?;
        let json = Json::of(field).map(|_| cast(values, source, field, CastKind::Assignment, &Zone::default()));
        let json = json.transpose().map_err(|error| error.within(name))?;
        Ok((name, json.unwrap_or_else(|| values.clone()), true))
    });
    Ok(RecordBatch::try_from_iter_with_nullable(columns.collect::<Result<Vec<_>>>()?)?)
}

/// Returns each row's time, batch and index in the batch, sorted by time. Ties keep their order.
fn in_time_order(batches: &[RecordBatch], column: usize, field: &Field) -> Result<Vec<(Time, (usize, usize))>> {
    let mut rows = Vec::new();
    for (index, batch) in batches.iter().enumerate() {
        let times =
            assign(batch.column(column), field, &Zone::default()).map_err(|error| error.within(field.name()))?;
        if times.null_count() > 0 {
            return Err(Code::NotNull.error(format!("a row has no {}, so it has no place in the replay", field.name())));
        }
        rows.extend(time::times(&times)?.iter().enumerate().map(|(row, &time)| (time, (index, row))));
    }
    rows.sort_unstable();
    Ok(rows)
}
