//! Times the release binary beside its peers, and checks every answer. `docs/performance.md` has the method.

mod blowups;
mod correlations;
mod long_run;
mod recency;
mod server;
mod support;
mod ticks;
mod workloads;

use std::process::ExitCode;

use clap::{Parser, ValueEnum};

use support::Result;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// The workloads on Parquet files, against DuckDB
    Backtests,
    /// The workloads as continuous queries, against their backtests
    Live,
    /// Patterns that take other engines quadratic or exponential time
    Blowups,
    /// Memory, restart time and a query for one key, as a stream grows to ten times `--rows`
    LongRun,
    /// The correlations on a stream, by each strategy
    Strategies,
    /// The live throughput of a correlation, against its recency
    Recency,
    /// How soon a new correlation answers, with a tenth of `--rows` archived and with ten times as many
    FirstAnswer,
}

#[derive(Parser)]
struct Options {
    /// Which parts to run [default: all]
    parts: Vec<Part>,
    /// Rows in each table: one of the sizes in expected.tsv
    #[arg(long, default_value_t = 10_000_000)]
    rows: u64,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

fn run(options: &Options) -> Result<()> {
    for part in Part::value_variants().iter().filter(|part| options.parts.is_empty() || options.parts.contains(part)) {
        match part {
            Part::Backtests => workloads::backtests(options.rows)?,
            Part::Live => workloads::live(options.rows)?,
            Part::Blowups => blowups::run()?,
            Part::Strategies => correlations::strategies(options.rows)?,
            Part::Recency => recency::run(options.rows)?,
            Part::FirstAnswer => correlations::first_answers(options.rows)?,
            Part::LongRun => long_run::run(options.rows)?,
        }
    }
    Ok(())
}

fn main() -> ExitCode {
    match run(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}
