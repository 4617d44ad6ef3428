//! `reprise sql`: runs statements in order, and stops at the first error.

use std::collections::BTreeMap;
use std::fs::read_to_string;
use std::path::PathBuf;

use clap::{ArgMatches, Args};

use super::output::{self, Format, with_spinner};
use super::resources::Resources;
use crate::database::{Config, Database, FileAccess, Outcome, Rows, Session, TransactionState, copy_out};
use crate::error::{Code, Error, Result};
use crate::sql::{self, Statement};

#[derive(Args)]
pub(super) struct Options {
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

/// One `-c` or `-f` argument.
enum Input {
    Text(String),
    File(PathBuf),
}

/// `matches` tells in which order the `-c` and `-f` arguments were given.
pub(super) async fn run(options: Options, matches: ArgMatches) -> Result<()> {
    let Options { command, file, data, format, resources } = options;
    let mut session = Session::new(Database::open(resources.config(data), FileAccess::Anywhere)?);
    let places = |name| matches.subcommand().and_then(|(_, sql)| sql.indices_of(name)).into_iter().flatten();
    let mut inputs = BTreeMap::from_iter(places("command").zip(command.into_iter().map(Input::Text)));
    inputs.extend(places("file").zip(file.into_iter().map(Input::File)));
    if inputs.is_empty() {
        inputs.insert(0, Input::File("-".into()));
    }
    for input in inputs.into_values() {
        let text = match input {
            Input::Text(text) => text,
            Input::File(path) if path.as_os_str() == "-" => std::io::read_to_string(std::io::stdin())?,
            Input::File(path) => read_to_string(&path).map_err(|error| Error::from(error).within(path.display()))?,
        };
        let text = text.trim_start_matches('\u{feff}');
        run_text(&mut session, text, format).await.map_err(|error| error.quoting(text))?;
    }
    if session.transaction_state() != TransactionState::Idle {
        eprintln!("WARNING:  the last transaction has no COMMIT, so it was rolled back");
    }
    Ok(())
}

async fn run_text(session: &mut Session, text: &str, format: Format) -> Result<()> {
    let shown = text.into();
    for parsed in sql::parse(text)? {
        session.begin_statement(&shown);
        let result = run_statement(session, parsed.without_parameters()?, format).await;
        print_notices(session);
        // A reader such as `head` may close the pipe early. That is no error, and the later statements still run.
        result.or_else(|error| if error.code() == Code::BrokenPipe { Ok(()) } else { Err(error) })?;
    }
    Ok(())
}

fn print_notices(session: &mut Session) {
    for notice in session.take_notices() {
        eprintln!("{}:  {}", if notice.is_warning { "WARNING" } else { "NOTICE" }, notice.message);
        notice.hint.iter().for_each(|hint| eprintln!("HINT:  {hint}"));
    }
}

async fn run_statement(session: &mut Session, statement: &Statement, format: Format) -> Result<()> {
    let canceller = session.canceller.clone();
    let starting = async {
        let mut outcome = session.execute(statement, &[]).await?;
        if let Outcome::Rows(rows) = &mut outcome {
            canceller.guard(rows.warm_up()).await?;
        }
        Ok::<_, Error>(outcome)
    };
    let outcome = with_spinner("running", starting).await?;
    print_notices(session);
    let tag = match outcome {
        Outcome::Rows(rows) => return canceller.guard(output::print_rows(rows, format)).await,
        Outcome::CopyOut(rows, encoder) => {
            return canceller.guard(copy_out(rows, *encoder, tokio::io::stdout())).await.map(drop);
        }
        Outcome::CopyIn(mut copy) => {
            copy.read_from(tokio::io::stdin()).await?;
            session.finish_copy(*copy).await?
        }
        Outcome::Done(tag) => tag,
    };
    with_spinner("committing", session.settle()).await?;
    // Command tags are printed only with tables, since the other formats are for programs to read.
    if format == Format::Table { output::print(tag + "\n").await } else { Ok(()) }
}

/// Opens a database in this process, for a command that needs the rows of its query in their order.
pub(super) fn ordered_session(data: Option<PathBuf>) -> Result<Session> {
    let mut session = Session::new(Database::open(Config { data, ..Config::default() }, FileAccess::Anywhere)?);
    session.keeps_order = true;
    Ok(session)
}

/// The rows of the query that `text` ends with.
pub(super) async fn rows_of(session: &mut Session, text: &str) -> Result<Rows> {
    let last = with_spinner("running", session.run_script(text)).await;
    print_notices(session);
    match last.map_err(|error| error.quoting(text))? {
        Some(rows) if !rows.is_subscription() => Ok(rows),
        _ => Err(not_a_query()),
    }
}

pub(super) fn not_a_query() -> Error {
    Code::InvalidParameter.error("the SQL must end with a query, such as SELECT ts, price FROM 'ticks.csv'")
}
