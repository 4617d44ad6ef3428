//! `GET /metrics` and `GET /health`: one request for each connection.

use std::sync::Arc;

use httparse::{EMPTY_HEADER, Request, Status};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;

use super::{Shared, metrics};

const MAX_REQUEST_BYTES: usize = 16 << 10;

pub(super) async fn serve(socket: TcpStream, server: Arc<Shared>, _stranger: OwnedSemaphorePermit) {
    _ = tokio::time::timeout(server.limits.login_timeout, exchange(socket, &server)).await;
}

async fn exchange(mut socket: TcpStream, server: &Shared) -> std::io::Result<()> {
    let mut received = Vec::new();
    let ((status, body), wants_body) = loop {
        let has_ended = socket.read_buf(&mut received).await? == 0;
        let mut headers = [EMPTY_HEADER; 100];
        let mut request = Request::new(&mut headers);
        match (request.parse(&received), request.method, request.path) {
            (Ok(Status::Complete(_)), Some(method @ ("GET" | "HEAD")), Some(path)) => {
                break (page(path, server), method == "GET");
            }
            (Ok(Status::Complete(_)), ..) => break (("405 Method Not Allowed", "only GET is taken\n".into()), true),
            (Ok(Status::Partial), ..) if !has_ended && received.len() < MAX_REQUEST_BYTES => {}
            _ => break (("400 Bad Request", "this is not a short HTTP request\n".into()), true),
        }
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
         Content-Length: {}\r\nConnection: close\r\n\r\n",
        body.len()
    );
    socket.write_all((head + if wants_body { &body } else { "" }).as_bytes()).await?;
    socket.shutdown().await
}

/// A status and a body.
fn page(path: &str, server: &Shared) -> (&'static str, String) {
    match path.split('?').next().unwrap_or(path) {
        "/metrics" => ("200 OK", metrics::text(server)),
        "/health" | "/healthz" if server.database.can_write() => ("200 OK", "ok\n".into()),
        "/health" | "/healthz" => ("503 Service Unavailable", "the disk has refused the last write\n".into()),
        _ => ("404 Not Found", "there are /metrics and /health\n".into()),
    }
}
