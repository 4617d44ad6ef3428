//! Functions and operators on text and `BYTEA`.

mod binary;
mod case;
mod concat;
mod format;
mod kernel;
mod like;
mod number;
mod regex;
mod similar;
mod strings;
mod substring;

use crate::expr::function::Table;

pub(super) fn register(table: &mut Table) {
    strings::register(table);
    substring::register(table);
    case::register(table);
    concat::register(table);
    format::register(table);
    binary::register(table);
    like::register(table);
    similar::register(table);
    regex::register(table);
    number::register(table);
}
