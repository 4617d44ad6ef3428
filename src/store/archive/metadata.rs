//! What the manifest knows of a stream's files, which is enough to choose blocks without opening any.

use std::ops::Range;
use std::sync::Arc;

use crate::store::chunk::{Key, enclosing};
use crate::store::file::StoredFile;
use crate::store::format::{Batch, record, stored_struct};

/// The files of one version of a stream.
#[derive(Clone, Debug, Default)]
pub(crate) struct Archive {
    /// The front of the released rows, in order.
    pub released: Vec<Arc<ArchiveFile>>,
    /// Where that front ends, even if retention has deleted all of it.
    pub released_through: Key,
    /// Rows that are outside that sequence: late ones, and those that were too many for memory. They may overlap.
    pub unordered: Vec<Arc<ArchiveFile>>,
    /// The live store as it was at the last checkpoint. Only recovery and other tools read it.
    pub live: Option<Arc<ArchiveFile>>,
    /// How many rows retention has deleted, and the highest position among them.
    pub expired_rows: u64,
    pub expired_position: i64,
    /// Results after `released_through` that were too few for a file. Only recovery reads them.
    pub inline: Option<Batch>,
}

stored_struct!(Archive { released, released_through, unordered, live, expired_rows, expired_position, inline });

/// A Parquet file whose blocks are in the stream's order.
#[derive(Debug)]
pub(crate) struct ArchiveFile {
    pub stored: Arc<StoredFile>,
    /// Either all its rows are late, or none is.
    pub is_late: bool,
    /// There is at least one.
    pub blocks: Vec<Block>,
    /// Of each column of each row group in turn, and then of the tail.
    pub checksums: Vec<u32>,
    /// Where the Bloom filters, indexes and footer start.
    pub tail: u64,
}

stored_struct!(ArchiveFile { stored, is_late, blocks, checksums, tail });

/// The part of a file that is decoded at once.
#[derive(Clone, Debug)]
pub(crate) struct Block {
    pub first: Key,
    pub last: Key,
    /// The positions of all its rows lie in this.
    pub positions: Range<i64>,
    pub rows: u64,
    /// Its row groups.
    pub groups: Range<usize>,
}

stored_struct!(Block { first, last, positions, rows, groups });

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

    pub fn positions(&self) -> Range<i64> {
        enclosing(self.blocks.iter().map(|block| &block.positions))
    }
}
