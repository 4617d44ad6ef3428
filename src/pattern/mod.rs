//! Row pattern matching, for one partition at a time. Nothing here does I/O or knows about SQL.
//!
//! A [`Pattern`] compiles to a [`Program`]. With its conditions and options that is a [`Clause`], and [`Engines`]
//! prepares a clause for searching. The caller appends a key's rows to the [`Tape`] of its [`Partition`] and calls
//! [`Partition::search`]. An engine finds the matches that those rows decide, and [`Output`] reads their measures from
//! the tape. Rows that no attempt can need again are then dropped.
//!
//! Two words are used throughout. An *attempt* is the search for a match from one starting row. A *mapping* is one way
//! to label an attempt's rows with the pattern's variables; the match is the most preferred mapping that succeeds.

mod aggregate;
mod clause;
mod column;
mod engine;
#[cfg(test)]
mod fixtures;
mod limits;
mod mapping;
mod neighbours;
mod output;
mod partition;
mod program;
mod scalar;
pub(crate) mod strategy;
mod syntax;
mod tape;
#[cfg(test)]
mod tests;
mod value;

pub(crate) use aggregate::{Aggregate, ExternalAccumulator, ExternalAggregate, Fold};
pub(crate) use clause::{Accessor, Clause, Condition, Measure, RowsPerMatch, Skip};
pub(crate) use column::Codec;
pub(crate) use engine::{AcceptedRows, Engine, Engines, Frontier, Open, Progress, Scratch, Searched};
pub(crate) use limits::{ConditionError, Interrupt, Limits};
pub(crate) use mapping::{Edge, Field, Navigation, VariableSet};
pub(crate) use neighbours::NeighbourComparisons;
pub(crate) use output::{Output, Stamp};
pub(crate) use partition::{Bookmark, Partition};
pub(crate) use program::Program;
pub(crate) use scalar::{Arithmetic, Comparison, ExternalFunction, Scalar};
pub(crate) use syntax::{Anchor, Pattern, Quantifier, Variable};
pub(crate) use tape::{CONDITION_BITS, Layout, NO_ROW, Tape, UNEVALUATED};
pub(crate) use value::{Kind, Value};
