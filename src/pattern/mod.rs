//! Row pattern matching, for one partition at a time. Nothing here does I/O or knows about SQL.
//!
//! A [`Pattern`] compiles to a [`Program`]. With its conditions and options that is a [`Clause`].
//! The caller appends a key's rows to the [`Tape`] of its [`Partition`] and calls
//! [`Partition::search`]. An engine finds the matches that those rows decide, and [`Output`] reads
//! their measures from the tape. Rows that no attempt can need again are then dropped.

mod aggregate;
mod clause;
mod column;
mod engine;
mod limits;
mod output;
mod partition;
mod program;
mod ranking;
mod reading;
mod scalar;
pub(crate) mod strategy;
mod syntax;
mod tape;
mod value;

pub(crate) use aggregate::{Aggregate, Fold, Folder, Folding};
pub(crate) use clause::{Clause, Condition, Recall, RowsPerMatch, Skip};
pub(crate) use column::Codec;
pub(crate) use engine::{Engine, Engines, Frontier, Scratch, Tally};
pub(crate) use limits::{Fault, Interrupt, Limits};
pub(crate) use output::{Measure, Output, Stamp};
pub(crate) use partition::{Bookmark, Partition};
pub(crate) use program::Program;
pub(crate) use ranking::Rankings;
pub(crate) use reading::{Edge, Field, Navigation, VariableSet};
pub(crate) use scalar::{Arithmetic, Comparison, Function, Scalar};
pub(crate) use syntax::{Anchor, Pattern, Quantifier, Variable};
pub(crate) use tape::{CONDITION_BITS, Layout, NO_ROW, Tape, UNSURE};
pub(crate) use value::{Kind, Value};
