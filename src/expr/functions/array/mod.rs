//! Functions and operators on arrays.

pub(super) mod build;
mod lists;
pub(super) mod search;
pub(super) mod subscript;
