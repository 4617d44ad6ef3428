//! The queries in `benches/workloads`.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::support::{Result, against, best_time, output, python, scratch, sql, workload_file};

pub struct Workload {
    pub name: String,
    pub sql: String,
    /// The count and the sum, as a line of CSV.
    pub answer: String,
}

impl Workload {
    pub fn all(rows: u64) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        for line in fs::read_to_string(workload_file("expected.tsv"))?.lines() {
            if let [name, size, count, sum] = line.split('\t').collect::<Vec<_>>()[..]
                && size == rows.to_string()
            {
                let read = |folder: &str| fs::read_to_string(workload_file(&format!("{folder}/{name}.sql")));
                let sql = read("queries").or_else(|_| read("correlations"))?;
                all.push(Self { name: name.into(), sql, answer: format!("{count},{sum}") });
            }
        }
        if all.is_empty() { Err(format!("expected.tsv has no answers for {rows} rows").into()) } else { Ok(all) }
    }

    pub fn named(rows: u64, name: &str) -> Result<Self> {
        Ok(Self::all(rows)?.into_iter().find(|workload| workload.name == name).ok_or(format!("{name} is missing"))?)
    }

    /// The query without its outer count and sum. It gives the column `value`.
    pub fn continuous(&self) -> Result<String> {
        let summed = self.sql.split_once("SELECT count(*), sum(").and_then(|(_, rest)| rest.split_once(')'));
        let (column, rest) = summed.ok_or("a workload does not start with a count and a sum")?;
        Ok(format!("SELECT {column} AS value {rest}"))
    }
}

/// The folder of `ticks.parquet` and `clicks.parquet`. They are made once.
pub fn tables(rows: u64) -> Result<PathBuf> {
    let (folder, draft) = (scratch(&format!("tables-{rows}")), scratch("tables-draft"));
    if !folder.exists() {
        output(python()?.arg(workload_file("generate.py")).args(["--rows", &rows.to_string(), "--out"]).arg(&draft))?;
        fs::rename(draft, &folder)?;
    }
    Ok(folder)
}

fn views(tables: &Path) -> String {
    let view = |name| format!("CREATE VIEW {name} AS SELECT * FROM '{}/{name}.parquet';", tables.display());
    view("ticks") + &view("clicks")
}

/// DuckDB's rows a second, by workload.
fn duckdb(tables: &Path, workloads: &[Workload]) -> Result<HashMap<String, f64>> {
    let mut rates = HashMap::new();
    for line in output(python()?.arg(workload_file("duckdb_peer.py")).arg(tables))?.lines().skip(1) {
        let [name, _, rate, count, sum] = line.split('\t').collect::<Vec<_>>()[..] else { continue };
        if workloads.iter().any(|workload| workload.name == name && workload.answer != format!("{count},{sum}")) {
            return Err(format!("DuckDB's answer to {name} is wrong").into());
        }
        rates.insert(name.into(), rate.parse()?);
    }
    Ok(rates)
}

pub fn backtests(rows: u64) -> Result<()> {
    let (workloads, tables) = (Workload::all(rows)?, tables(rows)?);
    let peer = duckdb(&tables, &workloads)?;
    println!(
        "\n| Backtest of {rows} rows | Million rows/s | Times DuckDB's window SQL | Times DuckDB's bare scan |\n|---|---|---|---|"
    );
    for Workload { name, sql: query, answer } in &workloads {
        let rate = rows as f64 / best_time(&mut sql(&(views(&tables) + query)), answer)?;
        let ratio = match peer.get(name) {
            Some(peer) if matches!(name.as_str(), "v_shape" | "tick_shape") => against(rate / peer, 2.0..=f64::MAX),
            Some(peer) => format!("{:.2}", rate / peer),
            None => "-".into(),
        };
        println!("| `{name}` | {:.1} | {ratio} | {:.2} |", rate / 1e6, rate / peer["scan"]);
    }
    Ok(())
}

pub fn live(rows: u64) -> Result<()> {
    let (workloads, tables, data) = (Workload::all(rows)?, tables(rows)?, tempfile::tempdir_in(scratch(""))?);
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
            tables.display()
        )))?;
    }
    println!(
        "\n| {rows} rows | On a stream's archive: times as long as on the file | `FROM START`, results stored: times as long as on the file |\n|---|---|---|"
    );
    for workload in &workloads {
        let on_file = best_time(&mut sql(&(views(&tables) + &workload.sql)), &workload.answer)?;
        let on_archive = best_time(&mut on_streams(&workload.sql), &workload.answer)?;
        let continuous = format!(
            "CREATE CONTINUOUS QUERY q FROM START AS {}; FLUSH; SELECT count(*), sum(value) FROM q; DROP CONTINUOUS QUERY q; CHECKPOINT",
            workload.continuous()?
        );
        let live = best_time(&mut on_streams(&continuous), &workload.answer)?;
        println!("| `{}` | {:.2} | {:.2} |", workload.name, on_archive / on_file, live / on_file);
    }
    Ok(())
}
