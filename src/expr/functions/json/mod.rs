//! Functions and operators on JSON.

mod arguments;
pub(super) mod build;
pub(super) mod edit;
pub(super) mod expand;
pub(super) mod search;
