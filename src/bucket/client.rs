//! The client of one bucket, and the requests that take more than one call of `object_store`.

use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use http::{Method, Request, StatusCode};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::client::{HttpClient, HttpConnector, HttpRequestBody};
use object_store::multipart::MultipartStore;
use object_store::path::Path;
use object_store::signer::Signer;
use object_store::{BackoffConfig, ClientConfigKey, ClientOptions, MultipartId, ObjectStore, Result, RetryConfig};
use parking_lot::Mutex;
use url::Url;

use super::http::Connector;
use crate::error::{Code, Error};

/// How many small requests are under way at once.
pub(super) const CONCURRENCY: usize = 16;

/// The client of one bucket. It is shared, so that its connections and its temporary keys are reused.
#[derive(Debug)]
pub(super) struct Client {
    pub store: AmazonS3,
    options: ClientOptions,
    /// The uploads that have failed, and whose parts the store still has.
    unfinished: Mutex<Vec<(Path, MultipartId)>>,
}

impl Client {
    pub fn new(bucket: &str) -> Result<Self, Error> {
        use AmazonS3ConfigKey::{AccessKeyId, Client, Endpoint, Region, S3Endpoint, Token};
        use ClientConfigKey::{AllowHttp, AllowInvalidCertificates, ConnectTimeout, ProxyUrl, Timeout};
        let mut builder = AmazonS3Builder::from_env().with_bucket_name(bucket).with_http_connector(Connector);
        let refuse = |reason: &str| Code::InvalidParameter.error(format!("the AWS_ variables: {reason}"));
        // These values go into headers. The library would panic on any other character when it signs a request.
        let headers = [AccessKeyId, Token, Region].into_iter().filter_map(|key| builder.get_config_value(&key));
        if !headers.collect::<String>().chars().all(|next| next.is_ascii_graphic()) {
            let reason = "the key, the token or the region has a space, a line break or a letter that is not ASCII";
            return Err(refuse(reason));
        }
        let endpoint = [S3Endpoint, Endpoint].into_iter().find_map(|key| builder.get_config_value(&key));
        let is_url = |text: &String| {
            Url::parse(text).is_ok()
                && text.parse::<http::Uri>().is_ok_and(|url| matches!(url.scheme_str(), Some("http" | "https")))
        };
        if !endpoint.iter().all(is_url) {
            return Err(refuse("the endpoint is written as in http://host:9000, or with https"));
        }
        if endpoint.is_some_and(|url| url.starts_with("http://")) {
            builder = builder.with_config(Client(AllowHttp), "true");
        }
        let given = [AllowHttp, AllowInvalidCertificates, ConnectTimeout, ProxyUrl, Timeout].into_iter();
        let given = given.filter_map(|key| Some((key, builder.get_config_value(&Client(key))?)));
        let options = given.fold(ClientOptions::new(), |options, (key, value)| options.with_config(key, value));
        // By default the library retries for three minutes after a lost connection, a timeout or a 5xx. Callers here
        // retry by themselves, and a client should hear of an outage sooner. The pauses add up to more than a second,
        // after which a store that limits the writes to a key accepts the next.
        let backoff = BackoffConfig { init_backoff: Duration::from_millis(250), ..BackoffConfig::default() };
        let retry = RetryConfig { max_retries: 4, retry_timeout: Duration::from_secs(15), backoff };
        let store = builder.with_retry(retry).build().map_err(|error| refuse(&error.to_string()))?;
        Ok(Self { store, options, unfinished: Mutex::default() })
    }

    pub async fn put_in_parts(&self, key: &Path, parts: impl Iterator<Item = Result<Bytes>>) -> Result<()> {
        let id = self.store.create_multipart(key).await?;
        let put = |(index, part): (usize, Result<Bytes>)| {
            let id = &id;
            async move { self.store.put_part(key, id, index, part?.into()).await }
        };
        let outcome = match stream::iter(parts.enumerate()).map(put).buffered(2).try_collect().await {
            Ok(parts) => self.store.complete_multipart(key, &id, parts).await.map(drop),
            Err(error) => Err(error),
        };
        if outcome.is_err() {
            self.unfinished.lock().push((key.clone(), id));
            self.abort_unfinished().await;
        }
        outcome
    }

    /// Aborts the uploads that have failed. An upload mostly fails because the store is down, so its abort may fail
    /// too, and is then tried again by a later call.
    pub async fn abort_unfinished(&self) {
        let unfinished = std::mem::take(&mut *self.unfinished.lock());
        for (key, id) in unfinished {
            let aborted = self.store.abort_multipart(&key, &id).await;
            if !matches!(aborted, Ok(()) | Err(object_store::Error::NotFound { .. })) {
                self.unfinished.lock().push((key, id));
            }
        }
    }

    /// Deletes objects. A missing object is no error.
    pub async fn delete(&self, keys: Vec<Path>) -> Result<()> {
        let in_bulk = self.store.delete_stream(stream::iter(keys.clone()).map(Ok).boxed()).map_ok(drop);
        if in_bulk.try_collect::<()>().await.is_ok() {
            return Ok(());
        }
        // Some stores, such as Google's, have no `DeleteObjects`, and `object_store` knows no other request.
        let http = &Connector.connect(&self.options)?;
        stream::iter(keys).map(|key| self.delete_one(http, key)).buffer_unordered(CONCURRENCY).try_collect().await
    }

    async fn delete_one(&self, http: &HttpClient, key: Path) -> Result<()> {
        let url = self.store.signed_url(Method::DELETE, &key, Duration::from_secs(300)).await?;
        let delete = async || -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
            let response = http.execute(Request::delete(url.as_str()).body(HttpRequestBody::empty())?).await?;
            let status = response.status();
            if status.is_success() || status == StatusCode::NOT_FOUND {
                return Ok(());
            }
            Err(format!("{status}: {}", String::from_utf8_lossy(&response.into_body().bytes().await?)).into())
        };
        delete().await.map_err(|source| object_store::Error::Generic { store: "S3", source })
    }
}
