//! Dates, times, timestamps and intervals: their calendar, their zones and their text.

mod column;
mod datetime_input;
pub(crate) mod interval;
mod interval_input;
mod moment;
mod output;
mod parse;
mod tokens;
mod unit;
mod zone;

pub(super) use column::cast;
pub(crate) use column::{Ticks, in_unit};
pub(crate) use interval::Interval;
pub(crate) use moment::{HOUR, JULIAN_DAY_OF_1970, MINUTE, Moment, year_in_era};
pub(super) use output::write;
pub(crate) use parse::{interval_literal, parse_instant, parse_offset, without_offset};
pub(super) use parse::{parse, parse_utc_dates};
pub(crate) use unit::Unit;
pub(crate) use zone::Zone;
