//! Where a Parquet file is.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use datafusion::datasource::listing::ListingTableUrl;
use glob::{MatchOptions, Pattern};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::bucket::{Object, SCHEME};
use crate::error::{Code, Error, Result};
use crate::store::File;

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
    /// `None` for a folder.
    pub fn of(url: &ListingTableUrl) -> Option<Self> {
        match url.scheme() {
            "s3" => Some(Self::Object(format!("{SCHEME}{}/{}", url.get_url().host_str()?, url.prefix()))),
            _ => url.get_url().to_file_path().ok().filter(|path| path.is_file()).map(Self::Path),
        }
    }

    pub fn url(&self) -> Result<Url> {
        match self {
            Self::Path(path) => Url::from_file_path(path).map_err(|()| Error::internal("a path is not absolute")),
            Self::Object(address) => Object::at(address)?.url(),
        }
    }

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
            None => (name, "**/[!._]*.parquet"),
        };
        let pattern = Pattern::new(pattern).map_err(|error| Code::Syntax.error(format!("'{name}': {error}")))?;
        let (prefix, options) =
            (Object::at(prefix)?, MatchOptions { require_literal_separator: true, ..MatchOptions::new() });
        let paths = prefix.list().map_err(|error| error.within(&prefix))?.into_iter().map(|(path, _)| path);
        let found = paths.filter(|path| pattern.matches_with(path, options)).sorted().collect_vec();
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
