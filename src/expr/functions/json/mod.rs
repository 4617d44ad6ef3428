//! Functions and operators on JSON.

mod arguments;
mod build;
mod contain;
mod edit;
mod expand;
mod extract;

use crate::expr::function::Table;

pub(super) fn register(table: &mut Table) {
    build::register(table);
    contain::register(table);
    edit::register(table);
    expand::register(table);
    extract::register(table);
}
