//! The queries in `benches/workloads`.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{Result, best_time, output, python, scratch, sql, workload_file};

const PATTERNS: [&str; 5] = ["v_shape", "tick_shape", "rare_spike", "running_avg", "funnel"];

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

    /// Those that are not correlations.
    pub fn patterns(rows: u64) -> Result<Vec<Self>> {
        PATTERNS.iter().map(|name| Self::named(rows, name)).collect()
    }

    /// The statements that run it on the files in `tables`.
    pub fn on_files(&self, tables: &Path) -> String {
        let view = |name| format!("CREATE VIEW {name} AS SELECT * FROM '{}/{name}.parquet';", tables.display());
        view("ticks") + &view("clicks") + &self.sql
    }

    /// In seconds.
    pub fn backtest(&self, tables: &Path) -> Result<f64> {
        best_time(&mut sql(&self.on_files(tables)), &self.answer)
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

/// A folder like that of [`tables`], of one of the variants in `variants.py`.
pub fn variant(rows: u64, name: &str) -> Result<PathBuf> {
    let (folder, draft) = (scratch(&format!("variants-{rows}")), scratch("variants-draft"));
    if !folder.exists() {
        output(python()?.arg(workload_file("../variants.py")).arg(tables(rows)?).arg(&draft))?;
        fs::rename(draft, &folder)?;
    }
    Ok(folder.join(name))
}

/// What a peer's script prints: its rows a second, by workload. Its last three columns are the rate and the answer.
pub fn peer_rates(script: &mut Command, workloads: &[Workload]) -> Result<HashMap<String, f64>> {
    let mut rates = HashMap::new();
    for line in output(script)?.lines().skip(1) {
        let [name, .., rate, count, sum] = line.split('\t').collect::<Vec<_>>()[..] else { continue };
        if workloads.iter().any(|workload| workload.name == name && workload.answer != format!("{count},{sum}")) {
            return Err(format!("the answer of {script:?} to {name} is wrong").into());
        }
        rates.insert(name.into(), rate.parse()?);
    }
    Ok(rates)
}
