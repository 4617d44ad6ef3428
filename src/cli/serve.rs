//! `reprise serve`.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use tokio::signal::unix::{SignalKind, signal};

use super::process::{return_memory_promptly, stop_requested};
use super::resources::Resources;
use super::{demo, output};
use crate::database::{AllowedBrokers, Config, Database, FileAccess};
use crate::error::{Error, Result};
use crate::security::secret::from_environment;
use crate::server::{Credentials, Limits, Server};

const PASSWORD: &str = "With REPRISE_PASSWORD set, every client must give that password. \
                        Without it, the server listens only on loopback.";

#[derive(Args)]
#[command(after_help = PASSWORD)]
pub(super) struct Options {
    /// The folder that holds the database
    #[arg(long, value_name = "DIR", default_value = "./reprise-data")]
    data: PathBuf,
    /// Where to listen; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:5433")]
    listen: String,
    /// Loads the embedded exchange rates into the stream `rates`, unless that exists
    #[arg(long)]
    demo: bool,
    /// The only folder whose files clients may read and write
    #[arg(long, value_name = "DIR")]
    import_dir: Option<PathBuf>,
    /// Keeps the archive in object storage, which the usual AWS_ variables configure
    #[arg(long, value_name = "s3://BUCKET/PREFIX")]
    archive: Option<String>,
    /// The only Kafka brokers that streams may name
    #[arg(long, value_name = "ADDR,…", value_delimiter = ',')]
    kafka_allow: Vec<String>,
    /// The certificate chain, in PEM. With it, every client must use TLS
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Where to serve /metrics for Prometheus, and /health
    #[arg(long, value_name = "ADDR")]
    metrics_listen: Option<String>,
    /// How many clients can be logged in at once
    #[arg(long, value_name = "N", default_value_t = 1_000, value_parser = clap::value_parser!(u16).range(1..))]
    max_connections: u16,
    /// How long a client may take to log in
    #[arg(long, value_name = "SECONDS", default_value_t = 30, value_parser = clap::value_parser!(u16).range(1..))]
    login_timeout: u16,
    #[command(flatten)]
    resources: Resources,
}

pub(super) async fn run(options: Options) -> Result<()> {
    let stop_requested = stop_requested()?;
    // Handling this signal makes a write beyond the limit on file size fail as on a full disk. By default it would end
    // the process.
    let _file_too_large = signal(SignalKind::from_raw(libc::SIGXFSZ))?;
    return_memory_promptly();
    // The usual soft limit of 1,024 would be reached before --max-connections.
    _ = rlimit::increase_nofile_limit(u64::MAX);
    let password = from_environment("REPRISE_PASSWORD")?;
    let tls = options.tls_cert.as_deref().zip(options.tls_key.as_deref());
    let credentials = Credentials::new(password.as_deref(), tls)?;
    let server = Server::bind(&options.listen, options.metrics_listen.as_deref(), &credentials).await?;
    std::fs::create_dir_all(&options.data).map_err(|error| Error::from(error).within(options.data.display()))?;
    let tls_files = Vec::from_iter(options.tls_cert.into_iter().chain(options.tls_key));
    let files = match &options.import_dir {
        Some(root) => FileAccess::under(root, &options.data, &tls_files)?,
        None => FileAccess::Nowhere,
    };
    let (archive, brokers) = (options.archive, AllowedBrokers(Some(options.kafka_allow)));
    let database = Database::open(Config { archive, brokers, ..options.resources.config(Some(options.data)) }, files)?;
    if options.demo {
        demo::preload(database.clone()).await?;
    }
    let metrics = server.metrics.as_ref().map(|listener| listener.local_addr()).transpose()?;
    let metrics = metrics.map_or(String::new(), |address| format!("metrics on {address}\n"));
    output::print(format!("listening on {}\n{metrics}", server.listener.local_addr()?)).await?;
    let login_timeout = Duration::from_secs(options.login_timeout.into());
    let limits = Limits { max_connections: options.max_connections.into(), login_timeout };
    database.begin_serving();
    server.run(database.clone(), credentials, limits, stop_requested).await;
    // This checkpoint only makes the next start quicker. Every acknowledged write is already in the log.
    if let Err(error) = database.checkpoint().await {
        tracing::warn!("the last checkpoint failed: {error}");
    }
    Ok(())
}
