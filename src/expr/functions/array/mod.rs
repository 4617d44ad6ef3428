//! Functions and operators on arrays.

mod build;
mod lists;
mod search;
mod subscript;

use crate::expr::function::Table;

pub(super) fn register(table: &mut Table) {
    build::register(table);
    search::register(table);
    subscript::register(table);
}
