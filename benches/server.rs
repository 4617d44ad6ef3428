//! `reprise serve`, with one connection to it.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::pin::pin;
use std::process::{Child, Command, Stdio};

use bytes::Bytes;
use futures::{SinkExt, TryStreamExt};
use tokio::runtime::Runtime;
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

use crate::support::Result;

/// Dropping it is a `kill -9`.
pub struct Server {
    process: Child,
    runtime: Runtime,
    client: Client,
}

impl Server {
    pub fn start(data: &Path, files: &Path, flags: &[&str]) -> Result<Self> {
        let mut command = Command::new(env!("CARGO_BIN_EXE_reprise"));
        command
            .args(["serve", "--threads", "2", "--listen", "127.0.0.1:0", "--data"])
            .arg(data)
            .arg("--import-dir")
            .arg(files);
        let (mut process, mut line) = (command.args(flags).stdout(Stdio::piped()).spawn()?, String::new());
        BufReader::new(process.stdout.take().ok_or("the server has no output")?).read_line(&mut line)?;
        let port = line.trim().strip_prefix("listening on 127.0.0.1:").ok_or("the server did not start")?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (client, connection) =
            runtime.block_on(tokio_postgres::connect(&format!("host=127.0.0.1 port={port} user=bench"), NoTls))?;
        runtime.spawn(connection);
        Ok(Self { process, runtime, client })
    }

    /// The last row, with commas between its values.
    pub fn run(&self, sql: &str) -> Result<String> {
        let messages =
            self.runtime.block_on(self.client.simple_query(sql)).map_err(|error| format!("{sql}: {error:?}"))?;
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
                self.client.copy_out(&format!("COPY ({query}) TO STDOUT (FORMAT csv)")).await?.try_collect().await?;
            Ok(parts.concat().into())
        })
    }

    /// Returns how many rows the CSV had.
    pub fn copy_in(&self, stream: &str, csv: &Bytes) -> Result<u64> {
        self.runtime.block_on(async {
            let mut sink = pin!(self.client.copy_in(&format!("COPY {stream} FROM STDIN (FORMAT csv)")).await?);
            sink.send(csv.clone()).await?;
            Ok(sink.finish().await?)
        })
    }

    /// The most memory that it has had resident. Only Linux tells.
    pub fn peak_megabytes(&self) -> Result<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.id()))?;
        let kilobytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"));
        Ok(kilobytes.ok_or("the peak is not known")?.parse::<f64>()? / 1024.0)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
