//! Connections to reprise or to PostgreSQL, on loopback.

use std::pin::pin;

use bytes::Bytes;
use futures::{SinkExt, StreamExt, TryStreamExt, stream};
use tokio::runtime::Runtime;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::task::AbortHandle;
use tokio_postgres::{AsyncMessage, NoTls, SimpleQueryMessage};

use crate::support::Result;

pub struct Client {
    pub runtime: Runtime,
    port: u16,
    first: tokio_postgres::Client,
}

/// With a message for each `NOTIFY` that it hears.
type Connection = (tokio_postgres::Client, UnboundedReceiver<()>);

fn address(port: u16) -> String {
    format!("host=127.0.0.1 port={port} user=bench dbname=postgres")
}

/// The server's message, if the error has one.
pub fn in_words(error: tokio_postgres::Error) -> String {
    error.as_db_error().map_or_else(|| error.to_string(), |error| error.message().into())
}

fn connect(runtime: &Runtime, port: u16) -> Result<Connection> {
    let ((client, mut connection), (notify, notified)) =
        (runtime.block_on(tokio_postgres::connect(&address(port), NoTls))?, unbounded_channel());
    runtime.spawn(async move {
        let mut messages = stream::poll_fn(|context| connection.poll_message(context));
        while let Some(Ok(message)) = messages.next().await {
            if let AsyncMessage::Notification(_) = message {
                _ = notify.send(());
            }
        }
    });
    Ok((client, notified))
}

impl Client {
    pub fn connect(port: u16) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { first: connect(&runtime, port)?.0, runtime, port })
    }

    pub fn another(&self) -> Result<Connection> {
        connect(&self.runtime, self.port)
    }

    /// With the handle that closes its socket, as when a client crashes.
    pub fn another_to_abandon(&self) -> Result<(tokio_postgres::Client, AbortHandle)> {
        let (client, connection) = self.runtime.block_on(tokio_postgres::connect(&address(self.port), NoTls))?;
        Ok((client, self.runtime.spawn(connection).abort_handle()))
    }

    /// Fails unless the last row is `answer`.
    pub fn expect(&self, sql: &str, answer: &str) -> Result<()> {
        let found = self.run(sql)?;
        if found == answer { Ok(()) } else { Err(format!("{sql}\nshould give {answer}, but gave {found}").into()) }
    }

    /// The last row, with commas between its values.
    pub fn run(&self, sql: &str) -> Result<String> {
        let messages = self
            .runtime
            .block_on(self.first.simple_query(sql))
            .map_err(|error| format!("{sql}\n{}", in_words(error)))?;
        let mut rows = messages.into_iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|column| row.get(column).unwrap_or_default()).collect::<Vec<_>>().join(","))
            }
            _ => None,
        });
        Ok(rows.next_back().unwrap_or_default())
    }

    /// The rows of a query, as CSV.
    pub fn copy_out(&self, query: &str) -> Result<Bytes> {
        self.runtime.block_on(async {
            let parts: Vec<_> =
                self.first.copy_out(&format!("COPY ({query}) TO STDOUT (FORMAT csv)")).await?.try_collect().await?;
            Ok(parts.concat().into())
        })
    }

    /// Returns how many rows the CSV had.
    pub fn copy_in(&self, stream: &str, csv: &Bytes) -> Result<u64> {
        const MESSAGE_BYTES: usize = 64 << 10;
        self.runtime.block_on(async {
            let mut sink = pin!(self.first.copy_in(&format!("COPY {stream} FROM STDIN (FORMAT csv)")).await?);
            for start in (0..csv.len()).step_by(MESSAGE_BYTES) {
                sink.send(csv.slice(start..csv.len().min(start + MESSAGE_BYTES))).await?;
            }
            Ok(sink.finish().await?)
        })
    }
}
