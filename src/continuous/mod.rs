//! Continuous queries and subscriptions.
//!
//! A query's results are a stream, which also records how much of each input they cover. A
//! [`pipeline::Pipeline`] reads its inputs from there on, in order, wherever their rows are. So a
//! backfill is only a query that is far behind, and there is no hand-over to get wrong.
//!
//! A [`runner::Runner`] makes a change to the results of each step of a pipeline. A [`task::Task`] drives that in time
//! slices on the [`scheduler`], and the [`Supervisor`] keeps a task for each query.

mod committer;
mod definition;
mod errors;
mod feed;
mod handover;
mod pipeline;
mod row_index;
mod runner;
mod scheduler;
mod shared_scan;
mod status;
mod stream_reader;
mod subscription;
mod supervisor;
mod tables;
mod task;

pub(crate) use definition::{Origin, define, keep_stored_columns};
pub(crate) use errors::error_stream;
pub(crate) use status::Report;
pub(crate) use stream_reader::Place;
pub(crate) use subscription::{Ready, Subscription};
pub(crate) use supervisor::Supervisor;
#[cfg(test)]
pub(crate) use {definition::revive, runner::Runner};
