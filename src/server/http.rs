//! Serves `GET /health` and `GET /metrics`.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;

use super::shared::Shared;

const MAX_REQUEST_BYTES: usize = 16 << 10;
const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Answers one request, within the time that a client has to log in. `axum::serve` is not used, because it limits
/// neither the number of connections nor how long each may take.
pub(super) async fn serve(socket: TcpStream, server: Arc<Shared>, _permit: OwnedSemaphorePermit) {
    let timeout = server.limits.login_timeout;
    let routes = Router::new()
        .route("/metrics", get(metrics))
        .route("/health", get(health))
        .route("/healthz", get(health))
        .fallback((StatusCode::NOT_FOUND, "there are /metrics and /health\n"))
        .with_state(server);
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(MAX_REQUEST_BYTES)
        .serve_connection(TokioIo::new(socket), TowerToHyperService::new(routes));
    _ = tokio::time::timeout(timeout, connection).await;
}

async fn health(State(server): State<Arc<Shared>>) -> impl IntoResponse {
    match server.database.store.can_write() {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "the disk has refused the last write\n"),
    }
}

async fn metrics(State(server): State<Arc<Shared>>) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, PROMETHEUS_TEXT)], super::metrics::page(&server))
}
