//! Where a Parquet file is, and how its bytes are read.

use std::fmt;
use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use itertools::Itertools;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};
use serde::{Deserialize, Serialize};

use crate::bucket::Object;
use crate::error::{Code, Result};
use crate::plan::source::selector::Selector;
use crate::store::{Fetched, File};

/// A file up to this size is fetched whole, since a request takes about as long as transferring a megabyte.
const SMALL_BYTES: u64 = 1 << 20;
/// How much of the end of a larger file is fetched, which covers most footers.
const FOOTER_BYTES: u64 = 64 << 10;
/// How much of the files of one table is fetched ahead, and kept while its statement runs.
const KEPT_BYTES: u64 = 64 << 20;

/// Where a file is, on disk or in object storage. It can be serialised and sent to a worker.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::plan) enum Location {
    Path(PathBuf),
    Object {
        address: String,
        size: u64,
        /// The last bytes of the object, if they have been fetched: its footer, or all of a small file.
        #[serde(skip)]
        tail: Option<Bytes>,
    },
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => path.display().fmt(f),
            Self::Object { address, .. } => address.fmt(f),
        }
    }
}

impl Location {
    pub fn open(&self) -> Result<Source> {
        match self {
            Self::Path(path) => {
                let file = std::fs::File::open(path)?;
                Ok(Source { size: file.size()?, file: Arc::new(file), fetched: None, offset: 0 })
            }
            Self::Object { address, size, tail } => {
                let object = Object::at(address)?;
                let fetch = || Object::read_each(vec![(object.clone(), tail_of(*size, SMALL_BYTES))]);
                let tail = if let Some(tail) = tail { tail.clone() } else { fetch()?.remove(0) };
                let fetched = Fetched(vec![(size.saturating_sub(tail.len() as u64), tail)]);
                Ok(Source { size: *size, file: Arc::new(object), fetched: Some(Arc::new(fetched)), offset: 0 })
            }
        }
    }

    /// Lists the objects that an address, a glob or a prefix stands for, in order. It fails if there are none, and it
    /// blocks the thread.
    pub fn in_bucket(name: &str) -> Result<Vec<Self>> {
        let (prefix, pattern) = match name.find(['*', '?', '[']) {
            Some(wildcard) => name.split_at(name[..wildcard].rfind('/').map_or(0, |slash| slash + 1)),
            None if name.ends_with(".parquet") => {
                let object = Object::at(name)?;
                return Self::fetched(vec![(object.clone(), object.size().map_err(|error| error.within(object))?)]);
            }
            None => (name, "**/[!_]*.parquet"),
        };
        let (selector, prefix) = (Selector::new(pattern).map_err(|error| error.within(name))?, Object::at(prefix)?);
        let listed = prefix.list().map_err(|error| error.within(&prefix))?.into_iter();
        let found = listed.filter(|(path, _)| selector.selects(Path::new(path))).sorted().collect_vec();
        if found.is_empty() {
            return Err(Code::UndefinedFile.error(format!("there is no file '{name}'")));
        }
        if !found.iter().all(|(path, _)| path.ends_with(".parquet")) {
            let error = Code::Unsupported.error(format!("there are other files among '{name}'"));
            return Err(error.with_hint("In object storage, only files that end in .parquet can be read."));
        }
        Self::fetched(found.iter().map(|(path, size)| prefix.join(path).map(|object| (object, *size))).try_collect()?)
    }

    /// Returns the locations of objects with these sizes, and fetches as many of their tails as may be kept.
    fn fetched(objects: Vec<(Object, u64)>) -> Result<Vec<Self>> {
        let (share, mut bytes) = (SMALL_BYTES.min(KEPT_BYTES / objects.len() as u64), 0);
        let tails = objects.iter().map(|(object, size)| (object.clone(), tail_of(*size, share)));
        let tails = tails.take_while(|(_, tail)| {
            bytes += tail.end - tail.start;
            bytes <= KEPT_BYTES
        });
        let mut tails = Object::read_each(tails.collect())?.into_iter();
        let location =
            |(object, size): (Object, u64)| Self::Object { address: object.to_string(), size, tail: tails.next() };
        Ok(objects.into_iter().map(location).collect())
    }
}

fn tail_of(size: u64, small: u64) -> Range<u64> {
    if size <= small { 0..size } else { size.saturating_sub(FOOTER_BYTES)..size }
}

/// An open file that is read by offset. The `parquet` crate's reader of `std::fs::File` seeks, so threads cannot share
/// it.
#[derive(Clone)]
pub(in crate::plan) struct Source {
    file: Arc<dyn File>,
    pub size: u64,
    /// The parts of an object that need no further request. It is `None` for a local file.
    fetched: Option<Arc<Fetched>>,
    /// Where the next sequential read starts.
    offset: u64,
}

impl Source {
    /// Returns a source from which `ranges` can be read in small pieces. Each page and each header is read separately,
    /// which is too slow over a network, so the ranges of an object are fetched first.
    pub fn prefetch(&self, ranges: impl Iterator<Item = Range<u64>>) -> Result<Self> {
        let Some(fetched) = &self.fetched else { return Ok(self.clone()) };
        let ranges = ranges.sorted_by_key(|range| range.start).collect_vec();
        if ranges.iter().all(|range| fetched.get_bytes(range.start, (range.end - range.start) as usize).is_ok()) {
            return Ok(self.clone());
        }
        let parts = ranges.iter().map(|range| range.start).zip(self.file.read_ranges(&ranges)?);
        Ok(Self { fetched: Some(Arc::new(Fetched(parts.collect()))), ..self.clone() })
    }
}

impl Length for Source {
    fn len(&self) -> u64 {
        self.size
    }
}

impl ChunkReader for Source {
    type T = Box<dyn Read>;

    fn get_read(&self, offset: u64) -> Result<Self::T, ParquetError> {
        Ok(match self.fetched.as_ref().and_then(|fetched| fetched.get_read(offset).ok()) {
            Some(part) => Box::new(part),
            None => Box::new(BufReader::with_capacity(1024, Self { offset, ..self.clone() })),
        })
    }

    fn get_bytes(&self, offset: u64, length: usize) -> Result<Bytes, ParquetError> {
        if offset.saturating_add(length as u64) > self.size {
            return Err(ParquetError::EOF("a page lies past the end of the file".into()));
        }
        let fetched = self.fetched.as_ref().and_then(|fetched| fetched.get_bytes(offset, length).ok());
        fetched.map_or_else(|| Ok(self.file.read(offset, length)?.into()), Ok)
    }
}

impl Read for Source {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = buffer.len().min(self.size.saturating_sub(self.offset) as usize);
        buffer[..length].copy_from_slice(&self.file.read(self.offset, length)?);
        self.offset += length as u64;
        Ok(length)
    }
}
