//! Joins that need only a part of their inputs at a time: with a table, within a time bound, and `ASOF`.

mod asof;
mod condition;
mod interval;
mod keys;
mod lookup;

pub(crate) use asof::{AsOfSpec, Nearest};
pub(crate) use condition::JoinSpec;
pub(crate) use interval::TimeJoinSpec;
pub(super) use keys::{JoinKey, JoinKeys};
pub(crate) use lookup::Lookup;
