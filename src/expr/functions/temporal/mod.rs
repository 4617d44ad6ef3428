//! The functions and operators of dates, times, timestamps and intervals.

mod arguments;
mod construct;
mod extract;
mod from_template;
mod operators;
mod scanner;
mod spans;
mod strftime;
mod template;
mod to_char;
mod truncate;

pub(super) use arguments::{finest_unit, zone_of};

use crate::expr::function::Table;

pub(super) fn register(table: &mut Table) {
    operators::register(table);
    spans::register(table);
    construct::register(table);
    extract::register(table);
    truncate::register(table);
    to_char::register(table);
    from_template::register(table);
}
