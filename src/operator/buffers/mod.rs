//! The containers in which operators hold keys and rows.

mod key_table;
mod queue;
mod reorder;
mod row_store;

pub(super) use key_table::{Id, KeyTable};
pub(super) use queue::Queue;
pub(crate) use reorder::{OrderCheck, Reorder};
pub(super) use row_store::{Keyed, NO_SLOT, RowStore, Slot};
