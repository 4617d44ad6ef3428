//! A worker's server.

use std::net::{TcpListener, ToSocketAddrs};
use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion_distributed::{
    DistributedExt, NetworkShuffleExec, WorkerPlanRewriteEvent, WorkerPlanRewriteEventResponse, WorkerQueryContext,
};
use futures::StreamExt;
use tokio::time::timeout;
use tonic::Request;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

use super::link::{CONNECT_TIMEOUT, Links, PING_INTERVAL, PING_TIMEOUT};
use super::socket::{KnowsSecret, SECRET_VARIABLE, Socket};
use super::step::{Reply, StepExec, to_wire};
use crate::error::{Code, Error, Result, root_cause};
use crate::plan::{Plan, TaskExecutor};

/// How many connections can be in their handshake at once.
const MAX_STRANGERS: usize = 1_000;

/// A process that runs the tasks which servers send to it.
pub(crate) struct Worker {
    pub listener: TcpListener,
    links: Links,
    engine: datafusion_distributed::Worker,
}

impl Worker {
    pub fn bind(address: &str, threads: usize, memory_limit: usize) -> Result<Self> {
        let links = Links::from_environment()?;
        let cannot = |error| Error::from(error).within(format!("cannot listen on {address}"));
        let addresses = Vec::from_iter(address.to_socket_addrs().map_err(cannot)?);
        if links.tls.is_none() && !addresses.iter().all(|address| address.ip().is_loopback()) {
            return Err(Code::Authorization
                .error(format!("{address} can be reached from other machines, so a worker there needs a shared secret"))
                .with_hint(format!("Set {SECRET_VARIABLE}, here and for the server.")));
        }
        // Rows for a worker that lags go to disk once the shuffle's pool is full. With one pool, they would first take
        // the operators' memory.
        let for_shuffles = memory_limit / 4;
        let runtime =
            RuntimeEnvBuilder::new().with_memory_pool(Arc::new(FairSpillPool::new(for_shuffles))).build_arc()?;
        let (executor, own_links) = (Arc::new(TaskExecutor::new(threads, memory_limit - for_shuffles)?), links.clone());
        let engine = datafusion_distributed::Worker::from_session_builder(move |mut query: WorkerQueryContext| {
            let config = query.builder.config().take().unwrap_or_default().with_extension(executor.clone());
            let config = own_links.configure(config.with_distributed_worker_plan_rewrite_handler(only_steps));
            async move { Ok(query.builder.with_config(config?).build()) }
        });
        let listener = TcpListener::bind(&addresses[..]).map_err(cannot)?;
        Ok(Self { listener, links, engine: engine.with_runtime_env(runtime) })
    }

    pub async fn serve(self) -> Result<()> {
        let Self { listener, links, engine } = self;
        listener.set_nonblocking(true)?;
        let (sockets, tls) = (TcpIncoming::from(tokio::net::TcpListener::from_std(listener)?), links.tls.clone());
        let greetings = sockets.map(move |socket| {
            let tls = tls.clone();
            async move { timeout(CONNECT_TIMEOUT, Socket::accept(socket.ok()?, tls)).await.ok()?.ok() }
        });
        let connections =
            greetings.buffer_unordered(MAX_STRANGERS).filter_map(async |socket| socket.map(Ok::<_, Error>));
        let admit = move |request: Request<()>| {
            let knows_secret = matches!(request.extensions().get(), Some(KnowsSecret(true)));
            links.admit(request.metadata(), knows_secret).map(|()| request)
        };
        let mut server =
            Server::builder().http2_keepalive_interval(Some(PING_INTERVAL)).http2_keepalive_timeout(Some(PING_TIMEOUT));
        let router = server.add_service(InterceptedService::new(engine.into_worker_server(), admit));
        router.serve_with_incoming(connections).await.map_err(|error| Code::Io.error(root_cause(&error)))
    }
}

/// Refuses a plan that has other nodes than those of a job. The engine would run any of DataFusion's plans, also one
/// that writes files.
fn only_steps(task: WorkerPlanRewriteEvent<'_>) -> Reply<WorkerPlanRewriteEventResponse> {
    let is_of_a_job = |it: &Plan| it.is::<StepExec>() || it.is::<RepartitionExec>() || it.is::<NetworkShuffleExec>();
    if task.plan.exists(|node| Ok(!is_of_a_job(node)))? {
        return Err(to_wire(Code::Forbidden.error("a worker runs only the steps of a spread query")));
    }
    Ok(WorkerPlanRewriteEventResponse::new(task.plan))
}
