//! A blocking interface to S3-compatible object storage.

mod client;
mod http;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, LazyLock};
use std::time::Duration;
use std::{fmt, io};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode, UpdateVersion};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};

use crate::error::{Code, Error, Result};
use client::{CONCURRENCY, Client};

pub(crate) const SCHEME: &str = "s3://";

/// A larger file is sent in parts. S3 takes up to 10,000 of them, each but the last of at least 5 MB, by "Amazon S3
/// multipart upload limits" in its user guide.
const PART_BYTES: u64 = 32 << 20;
const MAX_PARTS: u64 = 10_000;
const NOTE_TIMEOUT: Duration = Duration::from_secs(5);

/// The runtime for all requests. It has threads of its own, so a caller can block a thread of any other runtime.
static RUNTIME: LazyLock<io::Result<Runtime>> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(2).thread_name("bucket").enable_all().build());
/// The client of each bucket, by its name.
static CLIENTS: LazyLock<Mutex<HashMap<String, Arc<Client>>>> = LazyLock::new(Mutex::default);

/// The address of an object, or of a prefix, with the client of its bucket. Its methods block until the store has
/// answered.
#[derive(Clone, Debug)]
pub(crate) struct Object {
    client: Arc<Client>,
    bucket: String,
    key: Path,
}

/// The text of a small object, with the version that was read. [`Object::replace_note`] replaces it only if it is still
/// that version.
pub(crate) struct VersionedText {
    pub text: String,
    version: UpdateVersion,
}

impl PartialEq for Object {
    fn eq(&self, other: &Self) -> bool {
        self.bucket == other.bucket && self.key == other.key
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{SCHEME}{}/{}", self.bucket, self.key)
    }
}

impl Object {
    /// Parses an address such as `s3://bucket/prefix`. This sends no request.
    pub fn at(address: &str) -> Result<Self> {
        let malformed = || Code::InvalidParameter.error("an address in object storage is written s3://bucket/prefix");
        let rest = address.strip_prefix(SCHEME).ok_or_else(malformed)?;
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        if bucket.is_empty() || !bucket.chars().all(|next| next.is_ascii_alphanumeric() || "-._".contains(next)) {
            return Err(malformed());
        }
        let (key, mut clients) = (Path::parse(key).map_err(|_| malformed())?, CLIENTS.lock());
        if !clients.contains_key(bucket) {
            clients.insert(bucket.into(), Arc::new(Client::new(bucket)?));
        }
        Ok(Self { client: clients[bucket].clone(), bucket: bucket.into(), key })
    }

    pub fn join(&self, path: &str) -> Result<Self> {
        let below = Path::parse(path).map_err(Error::internal)?;
        Ok(Self { key: self.key.parts().chain(below.parts()).collect(), ..self.clone() })
    }

    pub fn size(&self) -> Result<u64> {
        self.request(|Self { client, key, .. }| async move { Ok(client.store.head(&key).await?.size) })
    }

    /// Reads ranges of the object. Ranges that lie close together share a request.
    pub fn read(&self, ranges: Vec<Range<u64>>) -> Result<Vec<Bytes>> {
        self.request(|Self { client, key, .. }| async move { client.store.get_ranges(&key, &ranges).await })
    }

    /// Reads one range of each of some objects. The requests run concurrently, and the results are in order.
    pub fn read_each(parts: Vec<(Self, Range<u64>)>) -> Result<Vec<Bytes>> {
        let Some((any, _)) = parts.first().cloned() else { return Ok(Vec::new()) };
        let read = |(Self { client, key, .. }, range): (Self, Range<u64>)| async move {
            if range.is_empty() { Ok(Bytes::new()) } else { client.store.get_range(&key, range).await }
        };
        any.request(|_| stream::iter(Vec::from_iter(parts.into_iter().map(read))).buffered(CONCURRENCY).try_collect())
    }

    /// Lists the objects below this prefix, each with the rest of its key and its size.
    pub fn list(&self) -> Result<Vec<(String, u64)>> {
        let found: Vec<_> = self.request(|Self { client, key, .. }| client.store.list(Some(&key)).try_collect())?;
        let below = found.iter().filter_map(|object| {
            let rest = Path::from_iter(object.location.prefix_match(&self.key)?);
            Some((rest.into(), object.size))
        });
        Ok(below.collect())
    }

    /// Uploads `size` bytes, which `read` supplies by offset and length.
    ///
    /// The object appears whole or not at all, and every later request sees it, by "Amazon S3 data consistency model"
    /// in the user guide. After an error, the object may exist nonetheless.
    pub fn write(&self, size: u64, read: impl Fn(u64, usize) -> io::Result<Vec<u8>> + Send + 'static) -> Result<()> {
        let part_bytes = PART_BYTES.max(size.div_ceil(MAX_PARTS));
        let part = move |offset: u64| {
            let bytes = read(offset, part_bytes.min(size - offset) as usize);
            bytes.map(Bytes::from).map_err(|error| object_store::Error::Generic { store: "disk", source: error.into() })
        };
        self.request(|Self { client, key, .. }| async move {
            client.abort_unfinished().await;
            if size <= part_bytes {
                let whole = part(0)?;
                return client.store.put(&key, whole.into()).await.map(drop);
            }
            client.put_in_parts(&key, (0..size).step_by(part_bytes as usize).map(part)).await
        })
    }

    /// Reads a small object with its version. Returns `None` if there is no such object.
    pub fn note(&self) -> Result<Option<VersionedText>> {
        let read = async |Self { client, key, .. }| {
            let found = client.store.get(&key).await?;
            let version = UpdateVersion { e_tag: found.meta.e_tag.clone(), version: found.meta.version.clone() };
            Ok(VersionedText { text: String::from_utf8_lossy(&found.bytes().await?).into(), version })
        };
        match self.request(|own| async move { tokio::time::timeout(NOTE_TIMEOUT, read(own)).await.ok().transpose() }) {
            Ok(None) => Err(Code::Unavailable.error("the object store does not answer")),
            Err(error) if error.code() == Code::UndefinedFile => Ok(None),
            note => note,
        }
    }

    /// Replaces the object by `text`, only if it is still `old`, and returns what is there afterwards.
    ///
    /// This is a conditional write, by "How to prevent object overwrites with conditional writes" in the user guide. A
    /// retried request can fail because its first attempt succeeded, so only reading the object tells who has won.
    pub fn replace_note(&self, old: Option<VersionedText>, text: &str) -> Result<Option<VersionedText>> {
        use object_store::Error::{AlreadyExists, Generic, NotImplemented, Precondition};
        let (before, text) = (old.as_ref().map(|old| old.text.clone()), text.to_owned());
        let mode = old.map_or(PutMode::Create, |old| PutMode::Update(old.version));
        let is_refusal = |error: String| ["501 Not Implemented", "400 Bad Request"].iter().any(|it| error.contains(it));
        self.request(|Self { client, key, .. }| async move {
            match client.store.put_opts(&key, text.clone().into(), mode.into()).await {
                Ok(_) | Err(AlreadyExists { .. } | Precondition { .. }) => Ok(()),
                Err(Generic { source, .. }) if is_refusal(source.to_string()) => Ok(()),
                Err(NotImplemented { .. }) => client.store.put(&key, text.into()).await.map(drop),
                Err(error) => Err(error),
            }
        })?;
        match self.note()? {
            note if note.as_ref().map(|note| &note.text) == before.as_ref() => Err(Code::Unsupported
                .error("the object store does not take conditional writes, which keep two databases off one archive")
                .with_hint("If no other data folder will ever use this prefix, set AWS_CONDITIONAL_PUT=disabled.")),
            note => Ok(note),
        }
    }

    /// Deletes the objects at `paths` below this prefix. A missing object is no error.
    pub fn remove(&self, paths: &[String]) -> Result<()> {
        let keys = paths.iter().map(|path| Ok(self.join(path)?.key)).collect::<Result<Vec<_>>>()?;
        self.request(|Self { client, .. }| async move { client.delete(keys).await })
    }

    fn request<T, F>(&self, request: impl FnOnce(Self) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = object_store::Result<T>> + Send + 'static,
    {
        let (runtime, (reply, replied)) = (RUNTIME.as_ref().map_err(Error::internal)?, std::sync::mpsc::channel());
        let request = request(self.clone());
        runtime.spawn(async move { reply.send(request.await).is_ok() });
        replied.recv().map_err(Error::internal)?.map_err(|error| Error::from(&error))
    }
}
