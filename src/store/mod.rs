//! Everything that is stored: the catalog, the log, and the rows of streams and tables.
//!
//! The whole state is one immutable [`Catalog`]. A [`Change`] is applied to a copy of it, appended to
//! the log and synced, and only then does the copy become current. A query keeps the catalog that it
//! started with, so it sees each row once even while a checkpoint moves that row to the archive.
//! Recovery reads the manifest, and applies the logged changes with the same code.
//!
//! The files are layered in this order, from the bottom:
//!
//! 1. Basics: `format`, `disk`, `file`, `segment`, `registry`, and for a bucket `claim` and `tiered`.
//! 2. Rows: `chunk`, `archive` and `scan`.
//! 3. Relations: `stream`, `table`, `query` and `topic`, with `read` and `archiver` for the rows of a stream.
//! 4. Versions of the database: `change`, `catalog`, `log` and `manifest`.
//! 5. The [`Store`]: its state in `shared`, and then `group_commit`, `staging`, `checkpoint`, `commit` and `recovery`.

mod archive;
mod archiver;
mod backup;
mod catalog;
mod change;
mod checkpoint;
mod chunk;
pub(crate) mod claim;
mod columns;
mod commit;
mod disk;
mod fetched;
mod file;
#[cfg(test)]
mod fixtures;
pub(crate) mod format;
mod group_commit;
mod history;
mod idle;
mod limits;
mod log;
pub(crate) mod manifest;
mod options;
mod portable;
mod probes;
mod query;
mod read;
mod recovery;
mod registry;
mod relation;
mod reserve;
mod retention;
mod scan;
pub(crate) mod segment;
mod shared;
mod staging;
mod state;
mod stream;
mod table;
mod tiered;
mod topic;
mod write;

pub(crate) use archive::{interval_parts, join_intervals, split_intervals, stored_field};
pub(crate) use backup::{is_data_folder, is_used_by_store, new_backup};
pub(crate) use catalog::{Catalog, Subscriber, TableReader};
pub(crate) use change::{Change, Receipt};
pub(crate) use checkpoint::{Extent, Snapshots};
pub(crate) use chunk::{Chunk, Key, POSITION, TIME, bytes_of};
pub(crate) use columns::Columns;
pub(crate) use disk::{Disk, File, Folder, InFile, MemoryDisk};
pub(crate) use fetched::Fetched;
pub(crate) use format::{Batch, decode_batch, encode_batch};
pub(crate) use history::{DataVersion, History};
pub(crate) use idle::IdleClock;
pub(crate) use limits::BufferLimits;
pub(crate) use log::LogPosition;
pub(crate) use manifest::UNFINISHED;
pub(crate) use options::{IdleTimeout, OnLate, StreamOptions};
pub(crate) use portable::{KeyRange, PortableStream};
pub(crate) use probes::{Probe, Probes, has_exact_statistics};
pub(crate) use query::{
    Failure, Handover, Input, Lookups, Progress, QueryDefinition, Reach, Snapshot, Start, Status, TimeColumn,
};
pub(crate) use registry::{Registration, Registry};
pub(crate) use relation::{Relation, View};
pub(crate) use retention::Lease;
pub(crate) use scan::{Scan, Selection};
pub(crate) use shared::Store;
pub(crate) use state::State;
pub(crate) use stream::Stream;
pub(crate) use table::Table;
pub(crate) use tiered::Tiered;
pub(crate) use topic::{Consumed, Cursor, Cursors, EpochUnits, Mark, Reject, Topic};
pub(crate) use write::{Edit, NewRows, Target, Write, WriteId};
