//! What every operator is written against, and what runs it.
//!
//! [`Operator`] is the contract. A [`Node`] runs one within the memory limit, and nodes form the dataflow of a query.
//! [`Sharded`] makes any keyed operator parallel, and [`Section`] is the form in which its state is saved and moved.

mod contract;
mod delta;
mod key_groups;
mod merge;
mod node;
mod resources;
mod row_errors;
mod sharded;
mod state;
mod transform;

pub(crate) use contract::{Operator, Probed, Stats};
pub(super) use contract::{out_of_memory, too_large};
pub(super) use delta::{BLOCK_ROWS, Inbox, Output, payload, ranked, row_bytes, sequence};
pub(crate) use delta::{Delta, Watermark, known, known_at, own_columns, slices_of, with_known, with_sequence};
pub(super) use key_groups::{KEY_GROUPS, shard_of};
pub(super) use merge::{Merge, Rank};
pub(crate) use node::Node;
pub(crate) use resources::{Handoff, InterruptGuard, Resources, SourceView};
pub(super) use row_errors::pick;
pub(crate) use row_errors::{OnError, RowError, RowErrors};
pub(super) use sharded::Sharded;
pub(crate) use state::{SECTION_ROWS, Save, Section, Upgrade, mismatch};
pub(super) use transform::{Streaming, Transform};
