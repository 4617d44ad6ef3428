//! The functions and operators of dates, times, timestamps and intervals.

mod arguments;
mod arithmetic;
mod construct;
mod extract;
mod from_template;
mod scanner;
mod strftime;
mod template;
mod to_char;
mod truncate;

pub(super) use arguments::{finest_unit, zone_of};

use crate::expr::function::Table;

pub(super) fn register(table: &mut Table) {
    arithmetic::register(table);
    construct::register(table);
    extract::register(table);
    truncate::register(table);
    to_char::register(table);
    from_template::register(table);
}
