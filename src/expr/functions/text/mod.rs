//! Functions and operators on text and `BYTEA`.

mod binary;
mod format;
mod like;
mod number;
mod regex;
mod strings;
mod substring;

use crate::expr::function::Table;

pub(super) fn register(table: &mut Table) {
    strings::register(table);
    substring::register(table);
    format::register(table);
    binary::register(table);
    like::register(table);
    regex::register(table);
    number::register(table);
}
