//! The `MATCH_RECOGNIZE` operator.
//!
//! Rows come in `ORDER BY` order with their keys mixed, and are never sorted by key. They are matched in *rounds*, each
//! of two parallel steps: batches are packed into rows and routed by key group, and then each shard appends its rows to
//! its partitions and searches those.

mod columns;
mod exact;
mod foreign;
mod gate;
mod lower;
mod packing;
mod plan;
mod ranges;
mod recognition;
mod rounds;
mod shard;
mod shards;
mod spec;
mod timers;

pub(super) use gate::{Unsettled, Wanted};
pub(crate) use packing::PACK_ROWS;
pub(crate) use plan::{MatchPlan, Purpose};
pub(super) use ranges::RangeMatcher;
pub(crate) use recognition::Recognition;
pub(crate) use rounds::Matcher;
pub(crate) use spec::{MatchSpec, Slot, Source};
