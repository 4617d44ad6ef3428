//! The five patterns on Parquet files and on a stream's archive.

use std::path::Path;
use std::process::Command;

use crate::server::Server;
use crate::support::{RUNS, Result, best_times, output, python, scratch, sql, sql_with_threads, workload_file};
use crate::targets;
use crate::workloads::{Workload, peer_rates, tables, variant};

/// For each pattern, how many times as long `other` takes as its backtest.
fn against_backtests(rows: u64, other: impl Fn(&Workload) -> Result<Command>) -> Result<Vec<f64>> {
    let ratio = |workload: &Workload| {
        let mut commands = [sql(&workload.on_files(&tables(rows)?)), other(workload)?];
        best_times(commands.each_mut().map(|command| (command, &*workload.answer)), RUNS)
            .map(|[own, other]| other / own)
    };
    Workload::patterns(rows)?.iter().map(ratio).collect()
}

pub fn on_files(rows: u64) -> Result<()> {
    let (files, mut shares) = (tables(rows)?, Vec::new());
    for workload in Workload::patterns(rows)? {
        let scan = peer_rates(python()?.arg(workload_file("duckdb_peer.py")).arg(&files).arg("scan"), &[])?["scan"];
        shares.push(rows as f64 / workload.backtest(&files)? / scan);
    }
    let share = "share of the speed of DuckDB's bare scan";
    targets::print(&format!("`v_shape`, `tick_shape`, `rare_spike`: {share}"), &shares[..3], 0.5..=f64::MAX);
    targets::print(&format!("`running_avg`, `funnel`: {share}"), &shares[3..], 0.25..=f64::MAX);
    for name in ["DOUBLE", "DECIMAL"] {
        let files = variant(rows, &name.to_lowercase())?;
        let ratios = against_backtests(rows, |workload| Ok(sql(&workload.on_files(&files))))?;
        targets::print(&format!("The five with `{name}` prices: times as long"), &ratios, 0.0..=1.25);
    }
    let alone = |workload: &Workload| Ok(sql_with_threads(1, &workload.on_files(&files)));
    targets::print(
        "The five with two threads against one: times as fast",
        &against_backtests(rows, alone)?,
        1.6..=f64::MAX,
    );
    Ok(())
}

pub fn on_streams(rows: u64) -> Result<()> {
    let (files, data) = (tables(rows)?, tempfile::tempdir_in(scratch(""))?);
    let on_streams = |statements: &str| {
        let mut command = sql(statements);
        command.arg("--data").arg(data.path());
        command
    };
    for (name, columns) in
        [("ticks", "symbol TEXT, price BIGINT, size BIGINT"), ("clicks", "user_id BIGINT, action TEXT, amount BIGINT")]
    {
        output(&mut on_streams(&format!(
            "CREATE STREAM {name} (ts TIMESTAMP, {columns}, WATERMARK FOR ts AS ts) WITH (max_future = '3650 days');
             INSERT INTO {name} SELECT * FROM '{}/{name}.parquet'; ALTER STREAM {name} CLOSE; CHECKPOINT",
            files.display()
        )))?;
    }
    let on_archive = against_backtests(rows, |workload| Ok(on_streams(&workload.sql)))?;
    targets::print("The five on a stream's archive: times as long", &on_archive, 0.0..=1.25);
    let continuous = against_backtests(rows, |workload| {
        let statements = format!(
            "CREATE CONTINUOUS QUERY q FROM START AS {}; FLUSH; SELECT count(*), sum(value) FROM q; DROP CONTINUOUS QUERY q; CHECKPOINT",
            workload.continuous()?
        );
        Ok(on_streams(&statements))
    })?;
    targets::print("The five `FROM START`, results stored: times as long", &continuous, 0.0..=2.0);
    Ok(())
}

pub fn at_scale(rows: u64) -> Result<()> {
    let (few, many) = (Workload::named(rows, "v_shape")?, Workload::named(10 * rows, "v_shape")?);
    let ratio = many.backtest(&tables(10 * rows)?)? / few.backtest(&tables(rows)?)?;
    targets::print("`v_shape` on ten times the rows: times as long", &[ratio], 0.0..=11.0);
    let peak = |workload: &Workload, files: &Path, flags: &[&str]| -> Result<f64> {
        let data = tempfile::tempdir_in(scratch(""))?;
        let server = Server::start(data.path(), files, flags)?;
        server.expect(&workload.on_files(files), &workload.answer)?;
        server.peak_megabytes()
    };
    targets::print("The same: peak resident MB", &[peak(&many, &tables(10 * rows)?, &[])?], 0.0..=1_000.0);
    let unordered = peak(&few, &variant(rows, "shuffled")?, &["--memory-limit", "512MB"])?;
    println!(
        "| `v_shape` on a shuffled file, with `--memory-limit 512MB` | right, in {unordered:.0} MB | the right answer | met |"
    );
    Ok(())
}
