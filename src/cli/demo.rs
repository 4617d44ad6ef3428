//! `reprise demo`: a backtest, the same query live, and a correlation, on the ECB's exchange rates.

use std::sync::Arc;
use std::time::Instant;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::{Date32Type, Int64Type};
use chrono::Datelike;
use itertools::Itertools;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;

use super::output::{print, table};
use crate::database::{Config, Database, FileAccess, Session};
use crate::error::{Code, Error, Result};
use crate::types::Zone;

const RATES: &[u8] = include_bytes!("../../data/ecb_rates.parquet");
const STREAM: &str = include_str!("../../sql/demo/stream.sql");
const BACKTEST: &str = include_str!("../../sql/demo/backtest.sql");
const LIVE: &str = include_str!("../../sql/demo/live.sql");
const CHECK: &str = include_str!("../../sql/demo/check.sql");
const CORRELATION: &str = include_str!("../../sql/demo/correlation.sql");

const FIRST_LIVE_YEAR: i32 = 2015;

/// The embedded rates, year by year.
fn years() -> Result<Vec<(i32, RecordBatch)>> {
    let batches: Vec<_> =
        ParquetRecordBatchReader::try_new(bytes::Bytes::from_static(RATES), 1 << 16)?.try_collect()?;
    let all = concat_batches(batches[0].schema_ref(), &batches)?;
    let days = all.column(0).as_primitive::<Date32Type>();
    let by_year = (0..days.len()).chunk_by(|&row| days.value_as_date(row).map_or(0, |day| day.year()));
    let years = by_year.into_iter().map(|(year, rows)| (year, rows.collect_vec()));
    Ok(years.map(|(year, rows)| (year, all.slice(rows[0], rows.len()))).collect())
}

async fn query(session: &mut Session, text: &str) -> Result<RecordBatch> {
    let rows = session.run_script(text).await?.ok_or_else(|| Error::internal("a step of the demo gave no rows"))?;
    Ok(concat_batches(&rows.schema.clone(), &rows.all().await?)?)
}

/// Prints a query and its result.
async fn show_query(session: &mut Session, text: &str) -> Result<RecordBatch> {
    print(format!("{text}\n")).await?;
    let started = Instant::now();
    let rows = query(session, text).await?;
    let table = table(rows.schema_ref(), std::slice::from_ref(&rows), &Zone::default())?;
    print(format!("{table}({} ms)\n\n", started.elapsed().as_millis())).await?;
    Ok(rows)
}

async fn load(session: &mut Session, years: &[(i32, RecordBatch)]) -> Result<()> {
    years.iter().try_for_each(|(_, rows)| session.append("rates", rows))?;
    session.settle().await
}

/// Loads the rates for `reprise serve --demo`, unless their stream exists.
pub(super) async fn preload(database: Arc<Database>) -> Result<()> {
    let session = &mut Session::new(database);
    match session.run_script(STREAM).await {
        Err(error) if error.code() == Code::DuplicateTable => Ok(()),
        Err(error) => Err(error),
        Ok(_) => load(session, &years()?).await,
    }
}

pub(super) async fn show() -> Result<()> {
    let database = Database::open(Config::default(), FileAccess::Nowhere)?;
    let (session, years) = (&mut Session::new(database), years()?);
    let (history, later) = years.split_at(years.partition_point(|(year, _)| *year < FIRST_LIVE_YEAR));
    let count = |years: &[(i32, RecordBatch)]| years.iter().map(|(_, rows)| rows.num_rows()).sum::<usize>();
    print("reprise: write a pattern once. Backtest it, run it live, and ask what happened the last times.\n").await?;
    print("The data is the European Central Bank's daily euro reference rates.\n\n").await?;

    print(format!("== 1. Backtest, on the {} rates before {FIRST_LIVE_YEAR} ==\n\n", count(history))).await?;
    session.run_script(STREAM).await?;
    load(session, history).await?;
    session.run_script("CHECKPOINT").await?;
    show_query(session, BACKTEST).await?;

    print(format!("== 2. The same query, live ==\n\n{LIVE}\n")).await?;
    session.run_script(LIVE).await?;
    session.run_script("FLUSH; DECLARE feed CURSOR WITH HOLD FOR SUBSCRIBE alerts").await?;
    print(format!("Now {} later rates come in, a few years at a time. A subscriber gets:\n", count(later))).await?;
    for part in later.chunks(3) {
        load(session, part).await?;
        let alerts = query(session, "FLUSH; FETCH ALL FROM feed WITH (timeout = '0 seconds')").await?;
        print(format!("  {} to {}: {}\n", part[0].0, part[part.len() - 1].0, summary(&alerts)?)).await?;
    }
    print("\n").await?;
    session.run_script("ALTER STREAM rates CLOSE; FLUSH").await?;
    if show_query(session, CHECK).await?.column(1).as_primitive::<Int64Type>().value(0) != 0 {
        return Err(Error::internal("the live query and the backtest disagree"));
    }

    print("== 3. Correlate each match with its precedents ==\n\n").await?;
    show_query(session, CORRELATION).await?;
    print("Next: run `reprise serve --demo`, and connect with `psql -h 127.0.0.1 -p 5433`.\n").await
}

/// Describes a batch of alerts by their number and the largest of them.
fn summary(alerts: &RecordBatch) -> Result<String> {
    let column =
        |name| alerts.column_by_name(name).ok_or_else(|| Error::internal(format!("the alerts have no {name}")));
    let order = arrow::compute::sort_to_indices(column("percent")?, None, Some(1))?;
    let Some(&largest) = order.values().first() else { return Ok("no alerts".into()) };
    let text = |name| Ok::<_, Error>(arrow::util::display::array_value_to_string(column(name)?, largest as usize)?);
    let (currency, percent, day) = (text("currency")?, text("percent")?, text("day")?);
    Ok(format!("{:>3} alerts, the largest {currency} {percent}% on {day}", alerts.num_rows()))
}
