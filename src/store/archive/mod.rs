//! The Parquet files of a stream.
//!
//! A file is a sequence of *blocks*, in the stream's order. A block is one row group in that order. With
//! `cluster_by` it is several row groups in the order of that column, and a reader sorts it back.

mod compaction;
mod groups;
mod read;
mod types;
mod write;

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize};

use super::chunk::{Key, enclosing};
use super::encoding::{Batch, since};
use super::file::StoredFile;
pub(super) use read::OpenFile;
pub(crate) use types::stored_field;
pub(super) use write::Archiver;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Archive {
    /// The front of the released rows, in order.
    pub released: Vec<Arc<ArchiveFile>>,
    /// Where that front ends, even if retention has deleted all of it.
    pub released_through: Key,
    /// Rows that are outside that sequence: late ones, and those that were too many for memory. They may overlap.
    pub strays: Vec<Arc<ArchiveFile>>,
    /// The live store as it was at the last checkpoint. Only recovery and other tools read it.
    pub live: Option<Arc<ArchiveFile>>,
    /// How many rows retention has deleted, and the highest position among them.
    pub expired_rows: u64,
    pub expired_position: i64,
    /// Results after `released_through` that were too few for a file. Only recovery reads them.
    #[serde(deserialize_with = "inline_rows")]
    pub inline: Option<Batch>,
}

fn inline_rows<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Batch>, D::Error> {
    since(3, None, deserializer)
}

impl Archive {
    pub fn files(&self) -> impl Iterator<Item = &Arc<ArchiveFile>> {
        self.released.iter().chain(&self.strays).chain(&self.live)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ArchiveFile {
    pub stored: Arc<StoredFile>,
    /// Either all its rows are late, or none is.
    pub(super) is_late: bool,
    /// There is at least one.
    pub(super) blocks: Vec<Block>,
    /// Of each column of each row group in turn, and then of the tail.
    checksums: Vec<u32>,
    /// Where the Bloom filters, indexes and footer start.
    tail: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Block {
    pub first: Key,
    pub last: Key,
    /// Those of all its rows lie in this.
    pub positions: Range<i64>,
    pub rows: u64,
    groups: Range<usize>,
}

impl ArchiveFile {
    pub fn rows(&self) -> u64 {
        self.blocks.iter().map(|block| block.rows).sum()
    }

    pub fn first(&self) -> Key {
        self.blocks.first().map_or(Key::MAX, |block| block.first)
    }

    pub fn last(&self) -> Key {
        self.blocks.last().map_or(Key::MIN, |block| block.last)
    }

    pub(super) fn positions(&self) -> Range<i64> {
        enclosing(self.blocks.iter().map(|block| &block.positions))
    }
}
