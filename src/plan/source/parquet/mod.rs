//! Parquet files as a table, and the files that `COPY … TO` writes.
//!
//! DataFusion's own scan is not used. It keeps each writer's types, wraps INT96 timestamps, drops the months of
//! intervals, and trusts float statistics and `sorting_columns` further than they hold.
//!
//! A column passes through three types. [`footer`] picks the one that the `parquet` crate decodes it to, and the
//! engine's type for it. [`types`] merges those of all files into the table's type, and [`convert`] takes each decoded
//! array straight there. For most columns the three are the same.

mod convert;
mod file;
mod footer;
mod hive;
mod location;
mod reader;
mod rounds;
mod scan;
mod sink;
mod sorted;
mod statistics;
mod table;
mod types;

pub(super) use hive::partition_columns;
pub(super) use reader::{FileReader, TableFile};
pub(in crate::plan) use sink::exact_copy;
pub(super) use statistics::integer_bounds;
pub(super) use table::Overrides;
pub(in crate::plan) use table::ParquetTable;
pub(super) use types::{position_in, scanned_type};
