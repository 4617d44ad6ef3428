//! The processor time of each process, as a backtest is spread over more workers.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use itertools::Itertools;

use crate::server::Server;
use crate::support::{RUNS, Result, against, processor_seconds, reprise, scratch};
use crate::workloads::{Workload, tables};

struct Worker {
    process: Child,
    address: String,
}

impl Worker {
    fn start() -> Result<Self> {
        let mut command = reprise();
        command.args(["worker", "--threads", "2", "--listen", "127.0.0.1:0"]);
        let (mut process, mut line) = (command.stdout(Stdio::piped()).spawn()?, String::new());
        BufReader::new(process.stdout.take().ok_or("a worker has no output")?).read_line(&mut line)?;
        Ok(Self { address: line.trim().strip_prefix("listening on ").ok_or("a worker did not start")?.into(), process })
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

fn busiest(seconds: &[f64]) -> f64 {
    seconds.iter().copied().fold(0.0, f64::max)
}

/// Of the server, and then of each worker, in the best run.
fn seconds_with(count: usize, rows: u64) -> Result<Vec<f64>> {
    let (workload, files, mut runs) = (Workload::named(rows, "funnel")?, tables(rows)?, Vec::new());
    for _ in 0..RUNS {
        let workers = (0..count).map(|_| Worker::start()).collect::<Result<Vec<_>>>()?;
        let (flags, data) =
            (["--workers", &workers.iter().map(|it| &it.address).join(",")], tempfile::tempdir_in(scratch(""))?);
        let server = Server::start(data.path(), &files, if count == 0 { &[] } else { &flags })?;
        server.expect(&workload.on_files(&files), &workload.answer)?;
        let processes = [server.process_id()].into_iter().chain(workers.iter().map(|worker| worker.process.id()));
        runs.push(processes.map(processor_seconds).collect::<Result<Vec<_>>>()?);
    }
    Ok(runs.into_iter().min_by(|a, b| busiest(a).total_cmp(&busiest(b))).unwrap_or_default())
}

pub fn run(rows: u64) -> Result<()> {
    println!("\n| Workers | Server, processor seconds | Each worker | All together |\n|---|---|---|---|");
    let mut peaks = Vec::new();
    for count in [0, 1, 2, 4] {
        let seconds = seconds_with(count, rows)?;
        let each = seconds[1..].iter().map(|seconds| format!("{seconds:.2}")).join(", ");
        println!("| {count} | {:.2} | {each} | {:.2} |", seconds[0], seconds.iter().sum::<f64>());
        peaks.push(busiest(&seconds));
    }
    println!(
        "\nThe busiest process with four workers, against the single worker: {}",
        against(peaks[3] / peaks[1], 0.0..=0.5)
    );
    Ok(())
}
