//! The Parquet files of a stream.
//!
//! A file is a sequence of *blocks*, in the stream's order. A block is one row group in that order. With
//! `cluster_by` it is several row groups in the order of that column, and a reader sorts it back.

mod metadata;
mod read;
mod types;

pub(super) use metadata::{Archive, ArchiveFile, Block};
pub(super) use read::{OpenFile, Projection};
pub(super) use types::to_parquet;
pub(crate) use types::{interval_parts, join_intervals, split_intervals, stored_field};
