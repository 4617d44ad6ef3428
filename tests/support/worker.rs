use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use itertools::Itertools;

use super::{Server, reprise};

/// `reprise worker`, on a port of its own. Dropping it is a `kill -9`.
pub struct Worker {
    pub process: Child,
    pub address: String,
}

impl Worker {
    pub fn start(flags: &[&str], environment: &[(&str, &str)]) -> Self {
        let mut command = reprise();
        command.args(["worker", "--listen", "127.0.0.1:0"]).args(flags).envs(environment.iter().copied());
        let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(process.stdout.take().unwrap()).lines().next().expect("the worker did not start");
        Self { address: line.unwrap().strip_prefix("listening on ").unwrap().into(), process }
    }

    /// For `--workers`.
    pub fn list(workers: &[Self]) -> String {
        workers.iter().map(|worker| &worker.address).join(",")
    }

    /// So many, and a server that uses them.
    pub fn with_server(count: usize) -> (Vec<Self>, Server) {
        let workers = Vec::from_iter((0..count).map(|_| Self::start(&[], &[])));
        let server = Server::with(&["--workers", &Self::list(&workers)]);
        (workers, server)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
