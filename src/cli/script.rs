//! `reprise sql`: runs statements in order, and stops at the first error.

use std::path::PathBuf;
use std::sync::Arc;

use super::output::{self, Format};
use crate::database::{Database, Outcome, Rows, Session, TransactionState, copy_out};
use crate::error::{Code, Error, Result};
use crate::sql::{self, Statement};

pub(super) enum Input {
    Text(String),
    File(PathBuf),
}

impl Input {
    fn read(self) -> Result<String> {
        let text = match self {
            Self::Text(text) => text,
            Self::File(path) if path.as_os_str() == "-" => std::io::read_to_string(std::io::stdin())?,
            Self::File(path) => {
                std::fs::read_to_string(&path).map_err(|error| Error::from(error).within(path.display()))?
            }
        };
        Ok(text.trim_start_matches('\u{feff}').into())
    }
}

pub(super) async fn run(database: Arc<Database>, inputs: Vec<Input>, format: Format) -> Result<()> {
    let mut session = Session::new(database);
    for input in inputs {
        let text = input.read()?;
        run_text(&mut session, &text, format).await.map_err(|error| error.quoting(&text))?;
    }
    if session.transaction_state() != TransactionState::Idle {
        eprintln!("WARNING:  the last transaction has no COMMIT, so it was rolled back");
    }
    Ok(())
}

async fn run_text(session: &mut Session, text: &str, format: Format) -> Result<()> {
    for parsed in sql::parse(text)? {
        let result = run_statement(session, parsed.without_parameters()?, format).await;
        for notice in session.notices.drain(..) {
            eprintln!("{}:  {}", if notice.is_warning { "WARNING" } else { "NOTICE" }, notice.message);
            notice.hint.iter().for_each(|hint| eprintln!("HINT:  {hint}"));
        }
        // Whoever reads the rows, such as `head`, may have seen enough. The later statements still count.
        result.or_else(|error| if error.code() == Code::BrokenPipe { Ok(()) } else { Err(error) })?;
    }
    Ok(())
}

async fn run_statement(session: &mut Session, statement: &Statement, format: Format) -> Result<()> {
    let tag = match session.execute(statement, &[]).await? {
        Outcome::Rows(rows) => return output::print_rows(rows, format).await,
        Outcome::CopyOut(rows, encoder) => return copy_out(rows, *encoder, tokio::io::stdout()).await.map(drop),
        Outcome::CopyIn(mut copy) => {
            copy.read_from(tokio::io::stdin()).await?;
            session.finish_copy(*copy).await?
        }
        Outcome::Done(tag) => tag,
    };
    session.settle().await?;
    // The other formats are for programs to read.
    if format == Format::Table { output::print(tag + "\n").await } else { Ok(()) }
}

/// The rows of the query that `text` ends with.
pub(super) async fn rows_of(session: &mut Session, text: &str) -> Result<Rows> {
    match session.run_script(text).await.map_err(|error| error.quoting(text))? {
        Some(rows) if !rows.is_subscription() => Ok(rows),
        _ => Err(not_a_query()),
    }
}

pub(super) fn not_a_query() -> Error {
    Code::InvalidParameter.error("the SQL must end with a query, such as SELECT ts, price FROM 'ticks.csv'")
}
