//! How a change names the relation that it is for.

use super::format::{record, stored_struct};

/// A relation as it was when a statement was planned. The id tells it from a later one of that name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Target {
    pub name: String,
    pub id: u64,
}

stored_struct!(Target { name, id });
