//! Times the release binary beside its peers, and checks every answer. `docs/performance.md` has the method.

mod backtests;
mod blowups;
mod bounds;
mod client;
mod cluster;
mod correlations;
mod crowds;
mod long_run;
mod peers;
mod postgres;
mod recency;
mod server;
mod support;
mod targets;
mod ticks;
mod trial;
mod windows;
mod workloads;
mod writes;

use std::process::ExitCode;

use clap::{Parser, ValueEnum};

use support::Result;

#[derive(Clone, Copy, PartialEq, PartialOrd, ValueEnum)]
enum Part {
    /// The next seven, as one table
    Targets,
    /// The patterns on Parquet files, against DuckDB's bare scan
    Files,
    /// The patterns on a stream's archive, and as continuous queries
    Streams,
    /// Ten times `--rows`, and a file that is out of order
    Scale,
    /// The memory of a million open attempts
    Users,
    /// COPY, INSERT and the time to a match, against PostgreSQL
    Writes,
    /// Bars against DuckDB, long frames against short ones, and a live VWAP against a bare COPY
    Windows,
    /// A thousand continuous queries, against one
    Queries,
    /// The patterns beside DuckDB's window functions and Flink, with a chart
    Peers,
    /// Patterns that take other engines quadratic or exponential time
    Blowups,
    /// Memory, cancelling, fairness and scaling under work that strains them
    Bounds,
    /// Memory, restart time and a query for one key, as a stream grows to ten times `--rows`
    LongRun,
    /// The correlations on a stream, by each strategy
    Strategies,
    /// The live throughput of a correlation, against its recency
    Recency,
    /// How soon a new correlation answers, with a tenth of `--rows` archived and with ten times as many
    FirstAnswer,
    /// The processor time of each process on `funnel`, with no, one, two and four workers
    Cluster,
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
    let is_target = |part: &Part| (Part::Targets..=Part::Queries).contains(part);
    let is_wanted = |part: &&Part| {
        options.parts.is_empty()
            || options.parts.contains(part)
            || is_target(part) && options.parts.contains(&Part::Targets)
            || **part == Part::Targets && options.parts.iter().any(is_target)
    };
    for part in Part::value_variants().iter().filter(is_wanted) {
        match part {
            Part::Targets => targets::print_heading(),
            Part::Files => backtests::on_files(options.rows)?,
            Part::Streams => backtests::on_streams(options.rows)?,
            Part::Scale => backtests::at_scale(options.rows)?,
            Part::Users => crowds::users(options.rows)?,
            Part::Writes => writes::run(options.rows)?,
            Part::Windows => windows::run(options.rows)?,
            Part::Queries => crowds::queries(options.rows)?,
            Part::Peers => peers::run(options.rows)?,
            Part::Blowups => blowups::run()?,
            Part::Bounds => bounds::run()?,
            Part::Strategies => correlations::strategies(options.rows)?,
            Part::Recency => recency::run(options.rows)?,
            Part::FirstAnswer => correlations::first_answers(options.rows)?,
            Part::Cluster => cluster::run(options.rows)?,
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
