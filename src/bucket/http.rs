//! HTTP that times out when a transfer stalls. The timeout of `object_store` covers a whole transfer, which a large
//! file on a slow link never meets.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use http_body_util::BodyExt;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpResponseBody, HttpService,
};
use object_store::{ClientConfigKey, ClientOptions};
use tokio::sync::Notify;
use tokio::time::timeout;

/// An upload is sent in pieces of this size, and each piece that the socket accepts counts as progress.
const PIECE_BYTES: usize = 64 << 10;

/// Makes the HTTP clients that `object_store` sends its requests through.
#[derive(Debug)]
pub(super) struct Connector;

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let value = |key| options.get_config_value(&key);
        let is_on = |key| value(key).is_some_and(|value| value == "true");
        let length = |key| value(key).map_or(Ok(Duration::from_secs(30)), |text| humantime::parse_duration(&text));
        let connect = || -> Result<_, Box<dyn std::error::Error + Send + Sync>> {
            let mut builder = reqwest::Client::builder()
                .http1_only()
                .https_only(!is_on(ClientConfigKey::AllowHttp))
                .danger_accept_invalid_certs(is_on(ClientConfigKey::AllowInvalidCertificates))
                .connect_timeout(length(ClientConfigKey::ConnectTimeout)?);
            if let Some(proxy) = value(ClientConfigKey::ProxyUrl) {
                builder = builder.proxy(reqwest::Proxy::all(proxy)?);
            }
            Ok(HttpClient::new(Service { client: builder.build()?, stall_timeout: length(ClientConfigKey::Timeout)? }))
        };
        connect().map_err(|source| object_store::Error::Generic { store: "HTTP", source })
    }
}

/// An HTTP client whose timeout starts again whenever bytes move.
#[derive(Debug)]
struct Service {
    client: reqwest::Client,
    /// How long a transfer may go without moving a byte.
    stall_timeout: Duration,
}

#[async_trait]
impl HttpService for Service {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let ((head, body), progress, stall_timeout) =
            (request.into_parts(), Arc::new(Notify::new()), self.stall_timeout);
        let mut request = self.client.request(head.method, head.uri.to_string()).headers(head.headers);
        if let Some(short) = body.as_bytes() {
            request = request.body(short.clone());
        } else {
            let moved = progress.clone();
            let pieces = body.into_data_stream().map_ok(pieces_of).try_flatten().inspect(move |_| moved.notify_one());
            request = request.body(reqwest::Body::wrap_stream(pieces));
        }
        let stall = async { while timeout(stall_timeout, progress.notified()).await.is_ok() {} };
        let response = tokio::select! {
            // `object_store` retries an error of the kind `Request`. Every request here is safe to repeat.
            response = request.send() => response.map_err(|error| HttpError::new(HttpErrorKind::Request, error.without_url()))?,
            () = stall => return Err(stalled(stall_timeout)),
        };
        let (head, body) = http::Response::<reqwest::Body>::from(response).into_parts();
        let frames = stream::try_unfold(body, move |mut body| async move {
            let frame = timeout(stall_timeout, body.frame()).await.map_err(|_| stalled(stall_timeout))?.transpose();
            let frame = frame.map_err(|error| HttpError::new(HttpErrorKind::Interrupted, error.without_url()))?;
            Ok(frame.map(|frame| (frame, body)))
        });
        Ok(HttpResponse::from_parts(head, HttpResponseBody::new(http_body_util::StreamBody::new(frames))))
    }
}

fn pieces_of(mut bytes: Bytes) -> impl futures::Stream<Item = Result<Bytes, HttpError>> {
    stream::iter(std::iter::from_fn(move || {
        (!bytes.is_empty()).then(|| Ok(bytes.split_to(PIECE_BYTES.min(bytes.len()))))
    }))
}

fn stalled(stall_timeout: Duration) -> HttpError {
    let message = format!("no byte has moved for {}", humantime::format_duration(stall_timeout));
    HttpError::new(HttpErrorKind::Timeout, io::Error::new(io::ErrorKind::TimedOut, message))
}
