//! The command line.

mod allocator;
mod demo;
mod output;
mod plot;
mod progress;
mod remote;
mod replay;
mod resources;
mod script;
mod serve;
mod signals;
mod worker;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{ArgMatches, Args, CommandFactory, FromArgMatches, Parser};
use tracing_subscriber::EnvFilter;

use crate::database::{FileAccess, STACK_BYTES};
use crate::error::Result;
use output::Format;
use resources::Resources;
use script::Input;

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
    Sql(Sql),
    /// Draws a query's values over time, and shades spans such as a pattern's matches
    Plot(plot::Options),
    /// Feeds a query's rows to a server in time order, at their own pace or faster
    Replay(replay::Options),
    /// Runs a share of the backtests of `serve --workers` or `sql --workers`
    Worker(worker::Options),
    /// Prints a script that makes a shell complete these commands
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
struct Sql {
    /// Statements to run. With neither -c nor -f, they are read from standard input
    #[arg(short, long, value_name = "SQL", allow_hyphen_values = true)]
    command: Vec<String>,
    /// A file of statements to run; - is standard input
    #[arg(short, long, value_name = "FILE")]
    file: Vec<PathBuf>,
    /// The folder that holds the database [default: none, in memory]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// How to print rows
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    resources: Resources,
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
            Command::Demo => demo::show(Resources::default().open(None, FileAccess::Nowhere)?).await,
            Command::Serve(options) => serve::run(options).await,
            Command::Plot(options) => plot::run(options).await,
            Command::Replay(options) => replay::run(options).await,
            Command::Worker(options) => worker::run(options).await,
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Command::command(), "reprise", &mut script);
                output::print(script).await
            }
            Command::Sql(options) => {
                let database = options.resources.open(options.data.clone(), FileAccess::Anywhere)?;
                script::run(database, inputs_in_order(&options, &matches), options.format).await
            }
        }
    });
    let result = runtime.block_on(running);
    runtime.shutdown_background();
    result?
}

fn inputs_in_order(options: &Sql, matches: &ArgMatches) -> Vec<Input> {
    let places = |name| matches.subcommand().and_then(|(_, sql)| sql.indices_of(name)).into_iter().flatten();
    let commands = places("command").zip(options.command.iter().cloned().map(Input::Text));
    let files = places("file").zip(options.file.iter().cloned().map(Input::File));
    let inputs = std::collections::BTreeMap::from_iter(commands.chain(files));
    if inputs.is_empty() { vec![Input::File("-".into())] } else { inputs.into_values().collect() }
}
