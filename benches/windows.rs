//! Time windows and sliding ones. DuckDB gives the answers that they are checked against.

use crate::server::Server;
use crate::support::{RUNS, Result, best_times, middle, output, python, scratch, seconds, sql, workload_file};
use crate::workloads::{tables, variant};
use crate::{targets, ticks};

const BARS: &str = "SELECT count(*), sum(open + 2 * high + 3 * low + 4 * close + volume) FROM (
  SELECT first(price) AS open, max(price) AS high, min(price) AS low, last(price) AS close, sum(size) AS volume
  FROM TUMBLE(ticks, ts, INTERVAL '1' MINUTE) GROUP BY symbol, window_start, window_end)";

const VWAP: &str = "SELECT ts, symbol, sum(CAST(price AS DOUBLE) * size) OVER w / sum(size) OVER w AS vwap FROM ticks
  WINDOW w AS (PARTITION BY symbol ORDER BY ts RANGE INTERVAL '5' MINUTE PRECEDING)";

/// Its seconds, and its answer. `query` is the name of a workload, or SQL.
fn on_duckdb(folder: &std::path::Path, query: &str, runs: usize) -> Result<(f64, String)> {
    let printed =
        output(python()?.arg(workload_file("duckdb_peer.py")).arg(folder).args([query, "--runs", &runs.to_string()]))?;
    let [.., rows, rate, count, sum] = printed.trim_end().split('\t').collect::<Vec<_>>()[..] else {
        return Err(format!("DuckDB printed {printed}").into());
    };
    Ok((rows.parse::<f64>()? / rate.parse::<f64>()?, format!("{count},{sum}")))
}

fn on_file(folder: &std::path::Path, query: &str) -> std::process::Command {
    sql(&format!("CREATE VIEW ticks AS SELECT * FROM '{}/ticks.parquet'; {query}", folder.display()))
}

/// Whole numbers, so that the order of adding does not show.
fn checksum(column: &str, source: &str) -> String {
    format!("SELECT count(*), sum(CAST(floor({column}) AS BIGINT)) FROM ({source})")
}

pub fn run(rows: u64) -> Result<()> {
    let files = tables(rows)?;
    let (theirs, answer) = on_duckdb(&files, "bars", RUNS)?;
    let [ours] = best_times([(&mut on_file(&files, BARS), &answer)], RUNS)?;
    targets::print("One-minute bars for each symbol: times as long as on DuckDB", &[ours / theirs], 0.0..=1.5);

    let doubles = variant(rows, "double")?;
    let ratios = ["avg", "min", "max"].into_iter().map(|function| {
        let [short, long] = [10, 10_000].map(|frame| {
            let over = format!("OVER (PARTITION BY symbol ORDER BY ts ROWS {} PRECEDING)", frame - 1);
            checksum("value", &format!("SELECT {function}(price) {over} AS value FROM ticks"))
        });
        let answers = [on_duckdb(&doubles, &short, 1)?.1, on_duckdb(&doubles, &long, 1)?.1];
        let commands = [(&mut on_file(&doubles, &short), &*answers[0]), (&mut on_file(&doubles, &long), &*answers[1])];
        best_times(commands, RUNS).map(|[short, long]| long / short)
    });
    let work = "A sliding `avg`, `min` and `max` over 10,000 rows: times as long as over 10";
    targets::print(work, &ratios.collect::<Result<Vec<_>>>()?, 0.0..=2.0);

    let (csv, answer) = (ticks::csv(rows)?, on_duckdb(&files, &checksum("vwap", VWAP), 1)?.1);
    let copy = |has_query: bool| {
        let data = tempfile::tempdir_in(scratch(""))?;
        let server = Server::start(data.path(), &files, &[])?;
        ticks::create(&server, "")?;
        has_query.then(|| server.run(&format!("CREATE CONTINUOUS QUERY q AS {VWAP}"))).transpose()?;
        let taken = seconds(|| server.copy_in("ticks", &csv).and_then(|_| server.run("FLUSH")))?;
        let check = format!("ALTER STREAM ticks CLOSE; FLUSH; {}", checksum("vwap", "SELECT * FROM q"));
        has_query.then(|| server.expect(&check, &answer)).transpose().map(|_| taken)
    };
    let shares = (0..RUNS).map(|_| Ok(copy(false)? / copy(true)?)).collect::<Result<_>>()?;
    targets::print(
        "`COPY` with a sliding VWAP live, results stored: share of the rate of a bare one",
        &[middle(shares)],
        0.5..=f64::MAX,
    );
    Ok(())
}
