//! Joins that need only a part of their inputs at a time: with a table, within a time bound, and `ASOF`.

mod asof;
mod condition;
mod interval;
mod lookup;

pub(crate) use asof::{AsOfSpec, Nearest};
pub(crate) use condition::JoinSpec;
pub(super) use condition::{JoinKey, JoinKeys, passing};
pub(crate) use interval::TimeJoinSpec;
pub(crate) use lookup::Lookup;
