//! A database that finds patterns in event streams: one `MATCH_RECOGNIZE` query for history and for
//! live events.
//!
//! Each module uses only those that are listed before it. `docs/architecture.md` follows a row and a
//! query through them.
//!
#![doc = include_str!("../docs/library.md")]
#![warn(clippy::unwrap_used, clippy::expect_used)]

mod error;

mod types;

mod security;

mod bucket;

mod kernels;

mod pattern;

mod sql;

mod store;

mod expr;

mod render;

mod ingest;

mod operator;

mod plan;

mod format5;

mod continuous;

mod cluster;

mod database;

mod library;

mod server;

mod cli;

#[cfg(test)]
mod simulation;

/// The version of Arrow whose batches go in and come out.
pub use arrow;
pub use cli::run_command_line;
pub use library::{Builder, Database, Error, FunctionResult, Notice, Session, Subscription};
