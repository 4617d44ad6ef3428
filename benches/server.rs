//! `reprise serve`, with one connection to it.

use std::io::{BufRead, BufReader};
use std::ops::Deref;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use crate::client::Client;
use crate::support::Result;

/// Dropping it is a `kill -9`.
pub struct Server {
    process: Child,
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
        Ok(Self { client: Client::connect(port.parse()?)?, process })
    }

    pub fn process_id(&self) -> u32 {
        self.process.id()
    }

    /// The most memory that it has had resident.
    pub fn peak_megabytes(&self) -> Result<f64> {
        Ok(self.memory("VmHWM:")? / f64::from(1 << 20))
    }

    pub fn resident_bytes(&self) -> Result<f64> {
        self.memory("VmRSS:")
    }

    /// Only Linux tells.
    fn memory(&self, label: &str) -> Result<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.id()))?;
        let kilobytes = status.lines().find_map(|line| line.strip_prefix(label)?.trim().strip_suffix(" kB"));
        Ok(kilobytes.ok_or("the memory in use is not known")?.parse::<f64>()? * 1024.0)
    }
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
