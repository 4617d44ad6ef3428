//! Functions and operators on JSON.

mod arguments;
mod build;
mod edit;
mod expand;
mod search;

use crate::expr::function::Table;

pub(super) fn register(table: &mut Table) {
    build::register(table);
    edit::register(table);
    expand::register(table);
    search::register(table);
}
