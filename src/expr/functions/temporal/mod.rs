//! The functions and operators of dates, times, timestamps and intervals.

pub(super) mod arguments;
pub(super) mod arithmetic;
pub(super) mod construct;
pub(super) mod extract;
pub(super) mod from_template;
mod scanner;
mod template;
pub(super) mod to_char;
pub(super) mod truncate;
