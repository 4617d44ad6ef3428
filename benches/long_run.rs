//! A stream that grows tenfold under a memory limit, with `tick_shape` running live.

use std::path::Path;
use std::time::Instant;

use crate::server::Server;
use crate::support::{Result, against, median, output, scratch, sql};
use crate::ticks;
use crate::workloads::{Workload, tables};

const FLAGS: [&str; 2] = ["--memory-limit", "512MB"];
const RUNS: usize = 9;
const LAST_WRITE: &str = "INSERT INTO ticks SELECT max(watermark), 'last', 1, 1 FROM reprise.streams";

struct Figures {
    rows_a_second: f64,
    peak_megabytes: f64,
    restart_seconds: f64,
    lookup_seconds: f64,
}

fn minute(at: u64) -> String {
    format!(
        "ts >= TIMESTAMP '2026-01-01' + INTERVAL '{at}' SECOND AND ts < TIMESTAMP '2026-01-01' + INTERVAL '{}' SECOND",
        at + 60
    )
}

fn load(server: &Server, rows: u64, workload: &Workload) -> Result<f64> {
    ticks::create(server, "cluster_by = 'symbol',")?;
    server.run(&format!("CREATE CONTINUOUS QUERY q AS {}", workload.continuous()?))?;
    let started = Instant::now();
    ticks::load(server, rows)?;
    server.run("FLUSH")?;
    Ok(rows as f64 / started.elapsed().as_secs_f64())
}

fn measure(rows: u64, data: &Path) -> Result<Figures> {
    let (workload, files) = (Workload::named(rows, "tick_shape")?, tables(rows)?);
    let server = Server::start(data, &files, &FLAGS)?;
    let (rows_a_second, peak_megabytes) = (load(&server, rows, &workload)?, server.peak_megabytes()?);
    // So that both sizes have as much log to replay, instead of whatever the last automatic checkpoint left.
    server.run("CHECKPOINT")?;
    drop(server);

    let restart_seconds = median(RUNS, || {
        let started = Instant::now();
        Server::start(data, &files, &FLAGS)?.run(&format!("{LAST_WRITE}; FLUSH"))?;
        Ok(started.elapsed().as_secs_f64())
    })?;
    let server = Server::start(data, &files, &FLAGS)?;
    let lookup = |source: &str| {
        format!("SELECT count(*), sum(price) FROM {source} WHERE symbol = 'S100' AND {}", minute(rows / 1_000))
    };
    let expected = output(&mut sql(&lookup(&format!("'{}/ticks.parquet'", files.display()))))?;
    let lookup_seconds = median(RUNS, || {
        let started = Instant::now();
        server.expect(&lookup("ticks"), expected.lines().last().unwrap_or_default())?;
        Ok(started.elapsed().as_secs_f64())
    })?;
    server.expect("ALTER STREAM ticks CLOSE; FLUSH; SELECT count(*), sum(value) FROM q", &workload.answer)?;
    Ok(Figures { rows_a_second, peak_megabytes, restart_seconds, lookup_seconds })
}

pub fn run(rows: u64) -> Result<()> {
    let [few, many] = [rows, 10 * rows].map(|rows| measure(rows, tempfile::tempdir_in(scratch(""))?.path()));
    let (few, many) = (few?, many?);
    println!("\n| With `--memory-limit 512MB` | {rows} rows | {} rows | Ratio |\n|---|---|---|---|", 10 * rows);
    println!("| Million rows written a second | {:.2} | {:.2} | |", few.rows_a_second / 1e6, many.rows_a_second / 1e6);
    println!("| Peak resident MB | {:.0} | {} | |", few.peak_megabytes, against(many.peak_megabytes, 0.0..=1_000.0));
    for (name, few, many) in [
        ("Restart, ms", few.restart_seconds, many.restart_seconds),
        ("One key over one minute, ms", few.lookup_seconds, many.lookup_seconds),
    ] {
        println!("| {name} | {:.1} | {:.1} | {} |", 1e3 * few, 1e3 * many, against(many / few, 0.0..=2.0));
    }
    Ok(())
}
