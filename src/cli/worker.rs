//! `reprise worker`.

use clap::Args;

use super::output;
use super::process::stop_requested;
use super::resources::parse_size;
use crate::cluster::Worker;
use crate::database::{Compute, default_memory_limit};
use crate::error::Result;

const SECRET: &str = "With REPRISE_WORKER_SECRET set, the server and every other worker must have the same, and all use TLS. \
                      Without it, the worker listens only on loopback.";

#[derive(Args)]
#[command(after_help = SECRET)]
pub(super) struct Options {
    /// Where to listen; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:5434")]
    listen: String,
    /// How many threads run queries [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// How much memory the worker may use, such as 512MB [default: 4GB, or half of a container's limit]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory_limit: Option<usize>,
}

pub(super) async fn run(options: Options) -> Result<()> {
    let stop_requested = stop_requested()?;
    // Each query takes a connection to every other worker.
    _ = rlimit::increase_nofile_limit(u64::MAX);
    let compute = Compute::start(options.threads.map(usize::from))?;
    let memory_limit = options.memory_limit.unwrap_or_else(default_memory_limit);
    let worker = Worker::bind(&options.listen, compute.threads(), memory_limit)?;
    output::print(format!("listening on {}\n", worker.listener.local_addr()?)).await?;
    tokio::select! {
        ending = compute.run(worker.serve()) => ending,
        () = stop_requested => Ok(()),
    }
}
