//! `reprise serve`, with one connection to it.

use std::io::{BufRead, BufReader};
use std::ops::Deref;
use std::path::Path;
use std::process::{Child, Stdio};

use crate::client::Client;
use crate::support::{Result, reprise};

/// Dropping it is a `kill -9`.
pub struct Server {
    process: Child,
    client: Client,
}

impl Server {
    pub fn start(data: &Path, files: &Path, flags: &[&str]) -> Result<Self> {
        let mut command = reprise();
        command
            .args(["serve", "--threads", "2", "--listen", "127.0.0.1:0", "--data"])
            .arg(data)
            .arg("--import-dir")
            .arg(files);
        let (mut process, mut line) = (command.args(flags).stdout(Stdio::piped()).spawn()?, String::new());
        BufReader::new(process.stdout.take().ok_or("the server has no output")?).read_line(&mut line)?;
        let port = line.trim().strip_prefix("listening on 127.0.0.1:").ok_or("the server did not start")?;
        Ok(Self { client: Client::connect(port.parse()?)?, process })
    }

    pub fn process_id(&self) -> u32 {
        self.process.id()
    }

    /// The most memory that it has had resident.
    pub fn peak_megabytes(&self) -> Result<f64> {
        Ok(status_figure(self.process.id(), "VmHWM:")? / 1024.0)
    }

    pub fn resident_bytes(&self) -> Result<f64> {
        Ok(status_figure(self.process.id(), "VmRSS:")? * 1024.0)
    }

    pub fn threads(&self) -> Result<f64> {
        status_figure(self.process.id(), "Threads:")
    }
}

/// The number on one line of a process's status, which only Linux has. Memory is in kilobytes.
pub fn status_figure(process: u32, label: &str) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status"))?;
    let figure = status.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next());
    Ok(figure.ok_or("the process has ended")?.parse()?)
}

impl Deref for Server {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
