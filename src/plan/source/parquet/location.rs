//! Where a Parquet file is.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::bucket::Object;
use crate::error::{Code, Result};
use crate::plan::source::selector::Selector;
use crate::store::File;

/// The place of a file, in a form that can be sent to a worker.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::plan) enum Location {
    Path(PathBuf),
    /// Its address.
    Object(String),
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => path.display().fmt(f),
            Self::Object(address) => address.fmt(f),
        }
    }
}

impl Location {
    pub fn open(&self) -> Result<Arc<dyn File>> {
        Ok(match self {
            Self::Path(path) => Arc::new(std::fs::File::open(path)?),
            Self::Object(address) => Arc::new(Object::at(address)?),
        })
    }

    /// The objects that an address, a glob or a prefix stands for, in order. There is at least one. This blocks.
    pub fn in_bucket(name: &str) -> Result<Vec<Self>> {
        let (prefix, pattern) = match name.find(['*', '?', '[']) {
            Some(wildcard) => name.split_at(name[..wildcard].rfind('/').map_or(0, |slash| slash + 1)),
            None if name.ends_with(".parquet") => return Ok(vec![Self::Object(Object::at(name)?.to_string())]),
            None => (name, "**/[!_]*.parquet"),
        };
        let (selector, prefix) = (Selector::new(pattern).map_err(|error| error.within(name))?, Object::at(prefix)?);
        let paths = prefix.list().map_err(|error| error.within(&prefix))?.into_iter().map(|(path, _)| path);
        let found = paths.filter(|path| selector.selects(Path::new(path))).sorted().collect_vec();
        if found.is_empty() {
            return Err(Code::UndefinedFile.error(format!("there is no file '{name}'")));
        }
        if !found.iter().all(|path| path.ends_with(".parquet")) {
            return Err(Code::Unsupported
                .error(format!("there are other files among '{name}'"))
                .with_hint("In object storage, only files that end in .parquet can be read."));
        }
        found.iter().map(|path| Ok(Self::Object(prefix.join(path)?.to_string()))).collect()
    }
}
