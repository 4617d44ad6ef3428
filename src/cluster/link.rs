//! Connections to workers. Each request says which build it is from, and each failure names its worker.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use datafusion::common::DataFusionError;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::prelude::SessionConfig;
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{
    ChannelResolver, CoordinatorToWorkerMsg, DistributedExt, ExecuteTaskRequest, GetWorkerInfoRequest,
    GetWorkerInfoResponse, SetPlanRequest, WorkerChannel, WorkerToCoordinatorMsg,
};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use http::{HeaderMap, HeaderValue};
use hyper_util::rt::TokioIo;
use tonic::Status;
use tonic::metadata::MetadataMap;
use tonic::transport::Endpoint;
use url::Url;

use super::socket::{SECRET_VARIABLE, Socket, other_secret};
use super::step::{Codec, Reply, from_wire};
use super::tls::Tls;
use crate::error::{Code, Error, Result, root_cause};
use crate::operator::PACK_ROWS;
use crate::security::secret::from_environment;

const BUILD_HEADER: &str = "x-reprise-build";

/// How often a peer is pinged. One that hangs, or whose machine is gone, is given up after this interval plus
/// [`PING_TIMEOUT`].
pub(super) const PING_INTERVAL: Duration = Duration::from_secs(2);
pub(super) const PING_TIMEOUT: Duration = Duration::from_secs(15);
pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The most bytes that may wait to be read from one peer.
const BUFFER_BYTES: usize = 16 << 20;

/// Identifies this build. Plans and the hashes of keys agree only between processes of the same build.
fn build() -> String {
    format!("{} on {}", env!("CARGO_PKG_VERSION"), std::env::consts::ARCH)
}

/// Opens the connections to workers, and checks the requests that a worker receives.
#[derive(Clone)]
pub(super) struct Links {
    /// The TLS configuration, which is `None` if there is no shared secret.
    pub tls: Option<Tls>,
}

impl Links {
    pub fn from_environment() -> Result<Self> {
        let tls = from_environment(SECRET_VARIABLE)?.map(|secret| Tls::of_secret(&secret));
        Ok(Self { tls: tls.transpose().map_err(Error::internal)? })
    }

    /// Adds the settings for distributed plans to `config`. Both ends of a connection need them.
    pub fn configure(&self, config: SessionConfig) -> Result<SessionConfig> {
        let config = config.with_batch_size(PACK_ROWS).with_distributed_user_codec(Codec);
        let config = config.with_distributed_channel_resolver(self.clone());
        let config = config.with_distributed_metrics_collection(false)?.with_distributed_compression(None)?;
        Ok(config.with_distributed_worker_connection_buffer_budget_bytes(BUFFER_BYTES)?)
    }

    /// Checks that a request to a worker comes from a peer with the same secret and the same build.
    pub fn admit(&self, headers: &MetadataMap, knows_secret: bool) -> Result<(), Status> {
        match &self.tls {
            Some(_) if !knows_secret => Err(Status::unauthenticated(other_secret())),
            _ if headers.get(BUILD_HEADER).is_none_or(|theirs| theirs.as_bytes() != build().as_bytes()) => {
                Err(Status::failed_precondition(format!("it is reprise {}, and all must be the same", build())))
            }
            _ => Ok(()),
        }
    }
}

#[async_trait]
impl ChannelResolver for Links {
    /// Opens a new connection for each request. On a shared connection, results that wait to be read would hold up the
    /// others.
    async fn get_worker_client_for_url(&self, url: &Url) -> Reply<Box<dyn WorkerChannel>> {
        let worker = format!("{}:{}", url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or(0));
        let endpoint = Endpoint::from_shared(url.to_string()).map_err(Error::internal)?;
        let endpoint = endpoint.http2_keep_alive_interval(PING_INTERVAL).keep_alive_timeout(PING_TIMEOUT);
        let (address, tls) = (worker.clone(), self.tls.clone());
        let connect = tower::service_fn(move |_| {
            let (address, tls) = (address.clone(), tls.clone());
            async move { Socket::connect(&address, tls.as_ref()).await.map(TokioIo::new) }
        });
        let channel = endpoint.connect_timeout(CONNECT_TIMEOUT).connect_with_connector(connect).await;
        let channel = channel.map_err(|error| name_in_error(&worker, DataFusionError::External(error.into())))?;
        let build = HeaderValue::from_str(&build()).map_err(Error::internal)?;
        Ok(Box::new(Link { client: create_worker_client(BoxCloneSyncChannel::new(channel)), worker, build }))
    }
}

/// Adds the address of `worker` to an error that is about the worker. An error in the query itself stays as one machine
/// would report it.
fn name_in_error(worker: &str, error: DataFusionError) -> DataFusionError {
    let named = |error: Error| error.within(format!("worker {worker}"));
    Error::into(match from_wire(&error) {
        Some(error) if error.message().starts_with("worker ") => error,
        Some(error) if error.code() == Code::UndefinedFile => {
            named(error).with_hint("A worker needs the files at the server's paths or in object storage, and a TMPDIR.")
        }
        Some(error) if ["53", "58", "XX"].contains(&&error.code().sqlstate()[..2]) => named(error),
        Some(error) => error,
        None => named(match error.find_root() {
            DataFusionError::External(inner) if let Some(status) = inner.downcast_ref::<Status>() => {
                std::error::Error::source(status).map_or_else(|| Code::Unavailable.error(status.message()), lost)
            }
            other => lost(other),
        }),
    })
}

fn name_in_errors<T: 'static>(worker: String, replies: BoxStream<'static, Reply<T>>) -> BoxStream<'static, Reply<T>> {
    replies.map_err(move |error| name_in_error(&worker, error)).boxed()
}

/// A connection to one worker. It adds the build to each request, and the worker's address to each failure.
struct Link {
    client: Box<dyn WorkerChannel>,
    worker: String,
    build: HeaderValue,
}

#[async_trait]
impl WorkerChannel for Link {
    async fn coordinator_channel(
        &mut self,
        mut headers: HeaderMap,
        request: SetPlanRequest,
        messages: BoxStream<'static, CoordinatorToWorkerMsg>,
        metrics: ExecutionPlanMetricsSet,
        context: &Arc<TaskContext>,
    ) -> Reply<BoxStream<'static, Reply<WorkerToCoordinatorMsg>>> {
        headers.insert(BUILD_HEADER, self.build.clone());
        let replies = self.client.coordinator_channel(headers, request, messages, metrics, context).await;
        Ok(name_in_errors(self.worker.clone(), replies.map_err(|error| name_in_error(&self.worker, error))?))
    }

    async fn execute_task(
        &mut self,
        mut headers: HeaderMap,
        request: ExecuteTaskRequest,
        metrics: ExecutionPlanMetricsSet,
        context: &Arc<TaskContext>,
    ) -> Reply<Vec<BoxStream<'static, Reply<RecordBatch>>>> {
        headers.insert(BUILD_HEADER, self.build.clone());
        let partitions = self.client.execute_task(headers, request, metrics, context).await;
        let partitions = partitions.map_err(|error| name_in_error(&self.worker, error))?;
        Ok(partitions.into_iter().map(|rows| name_in_errors(self.worker.clone(), rows)).collect())
    }

    async fn get_worker_info(&mut self, request: GetWorkerInfoRequest) -> Reply<GetWorkerInfoResponse> {
        self.client.get_worker_info(request).await
    }
}

fn lost(error: &(dyn std::error::Error + 'static)) -> Error {
    let hint = "It has ended, cannot be reached, or has not answered in time.";
    Code::Unavailable.error(root_cause(error)).with_hint(hint)
}
