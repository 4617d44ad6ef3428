//! The command line.

mod demo;
mod output;
mod plot;
mod process;
mod remote;
mod replay;
mod resources;
mod script;
mod serve;
mod worker;

use std::process::ExitCode;

use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser};
use tracing_subscriber::EnvFilter;

use crate::database::STACK_BYTES;
use crate::error::Result;

const EXAMPLES: &str = "\
Examples:
  reprise demo
  reprise sql -c \"SELECT count(*) FROM 'trades.csv'\"
  reprise serve --demo       and then: psql -h 127.0.0.1 -p 5433

REPRISE_LOG=info, or debug, logs more to standard error.";

/// Finds patterns in event streams: one MATCH_RECOGNIZE query for history and for live events.
#[derive(Parser)]
#[command(name = "reprise", version, after_help = EXAMPLES)]
enum Command {
    /// Shows a backtest, a continuous query and a correlation, on embedded exchange rates
    Demo,
    /// Runs the server, for psql and PostgreSQL drivers
    Serve(serve::Options),
    /// Runs SQL without a server
    Sql(script::Options),
    /// Draws a query's values over time, and shades spans such as a pattern's matches
    Plot(plot::Options),
    /// Feeds a query's rows to a server in time order, at their own pace or faster
    Replay(replay::Options),
    /// Runs a share of the backtests of `serve --workers` or `sql --workers`
    Worker(worker::Options),
    /// Prints a script that makes a shell complete these commands
    Completions { shell: clap_complete::Shell },
}

/// Runs the `reprise` program with the arguments of this process.
pub fn run_command_line() -> ExitCode {
    let matches = Command::command().get_matches();
    let command = Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    // By default only reprise's own warnings are logged, because what libraries log can quote rows and statements.
    let filter = EnvFilter::try_from_env("REPRISE_LOG").unwrap_or_else(|_| EnvFilter::new("reprise=warn"));
    _ = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).with_ansi(false).try_init();
    match run(command, matches) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("ERROR:  {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command, matches: ArgMatches) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_multi_thread().thread_stack_size(STACK_BYTES).enable_all().build()?;
    // The command runs on a thread of the runtime, since the main thread's stack is too small to parse the deepest
    // statements.
    let running = runtime.spawn(async move {
        match command {
            Command::Demo => demo::show().await,
            Command::Serve(options) => serve::run(options).await,
            Command::Sql(options) => script::run(options, matches).await,
            Command::Plot(options) => plot::run(options).await,
            Command::Replay(options) => replay::run(options).await,
            Command::Worker(options) => worker::run(options).await,
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Command::command(), "reprise", &mut script);
                output::print(script).await
            }
        }
    });
    let result = runtime.block_on(running);
    runtime.shutdown_background();
    result?
}
