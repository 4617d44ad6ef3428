//! Where a Parquet file is.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use bytes::Bytes;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::bucket::Object;
use crate::error::{Code, Result};
use crate::plan::source::selector::Selector;
use crate::store::File;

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
    pub fn open(&self) -> Result<Arc<dyn File>> {
        Ok(match self {
            Self::Path(path) => Arc::new(std::fs::File::open(path)?),
            Self::Object { address, size, tail } => {
                let object = Object::at(address)?;
                let fetch = || Object::read_each(vec![(object.clone(), tail_of(*size, SMALL_BYTES))]);
                let tail = if let Some(tail) = tail { tail.clone() } else { fetch()?.remove(0) };
                Arc::new(Remote { object, size: *size, tail })
            }
        })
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
            return Err(Code::Unsupported
                .error(format!("there are other files among '{name}'"))
                .with_hint("In object storage, only files that end in .parquet can be read."));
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

/// An object in a bucket, whose last bytes have already been fetched.
#[derive(Debug)]
struct Remote {
    object: Object,
    size: u64,
    tail: Bytes,
}

impl File for Remote {
    fn size(&self) -> io::Result<u64> {
        Ok(self.size)
    }

    fn read(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        Ok(self.read_ranges(std::slice::from_ref(&(offset..offset + length as u64)))?.concat())
    }

    fn read_ranges(&self, ranges: &[Range<u64>]) -> io::Result<Vec<Bytes>> {
        let start = self.size.saturating_sub(self.tail.len() as u64);
        let in_tail = |range: &Range<u64>| {
            (range.start >= start && range.end <= self.size)
                .then(|| self.tail.slice((range.start - start) as usize..(range.end - start) as usize))
        };
        ranges.iter().map(in_tail).collect::<Option<_>>().map_or_else(|| self.object.read_ranges(ranges), Ok)
    }
}
