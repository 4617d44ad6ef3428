//! `reprise plot`: draws the result of a query as an SVG chart.

mod axis;
mod chart;
mod data;

use std::path::PathBuf;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use clap::Args;

use super::output::with_spinner;
use super::remote::Remote;
use super::script;
use crate::database::Session;
use crate::error::{Code, Error, Result};
use data::Lines;

#[derive(Args)]
pub(super) struct Options {
    /// A query of a time, and then the values to draw
    #[arg(short, long, value_name = "SQL", allow_hyphen_values = true)]
    command: String,
    /// The picture to write
    #[arg(long, value_name = "FILE.svg")]
    out: PathBuf,
    /// A query of the spans to shade: a start, an end and perhaps a label
    #[arg(long, value_name = "SQL", allow_hyphen_values = true)]
    spans: Option<String>,
    /// The folder that holds the database [default: none, in memory]
    #[arg(long, value_name = "DIR", conflicts_with = "dsn")]
    data: Option<PathBuf>,
    /// A server to ask instead, such as postgresql://127.0.0.1:5433
    #[arg(long)]
    dsn: Option<String>,
}

/// Where the queries run: in this process, or on a server.
enum Source {
    Local(Box<Session>),
    Remote(Remote),
}

impl Source {
    async fn query(&mut self, text: &str) -> Result<(SchemaRef, Vec<RecordBatch>)> {
        match self {
            Self::Local(session) => {
                let rows = script::rows_of(session, text).await?;
                Ok((rows.schema.clone(), with_spinner("reading", rows.all()).await?))
            }
            Self::Remote(server) => with_spinner("reading", server.query(text)).await,
        }
    }
}

pub(super) async fn run(options: Options) -> Result<()> {
    if options.out.extension().is_some_and(|extension| !extension.eq_ignore_ascii_case("svg")) {
        return Err(Code::Unsupported.error("a plot is an SVG picture, so --out must end in .svg"));
    }
    let mut source = match &options.dsn {
        Some(dsn) => Source::Remote(Remote::connect(dsn, |notice| eprintln!("{notice}")).await?),
        None => Source::Local(Box::new(script::ordered_session(options.data)?)),
    };
    let (schema, batches) = source.query(&options.command).await?;
    let lines = Lines::read(&schema, batches)?;
    let spans = match &options.spans {
        Some(text) => {
            let spans = source.query(text).await.and_then(|(schema, batches)| lines.spans(&schema, &batches));
            spans.map_err(|error| error.within("--spans"))?
        }
        None => Vec::new(),
    };
    let picture = chart::draw(&lines, &spans).map_err(Error::internal)?;
    std::fs::write(&options.out, picture).map_err(|error| Error::from(error).within(options.out.display()))
}
