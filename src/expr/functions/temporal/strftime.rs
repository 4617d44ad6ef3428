//! Formats with `%` in them, which are strftime's and not PostgreSQL's.

use std::fmt::Write;

use chrono::format::{Item, Parsed, StrftimeItems};
use chrono::{FixedOffset, NaiveTime, TimeDelta};

use crate::error::{Code, Error, Result, abbreviate};
use crate::types::Zone;
use crate::types::temporal::Moment;
use crate::types::time::SECOND;

/// A parsed strftime format, which can write and read times.
pub(super) struct Format<'a> {
    text: &'a str,
    items: Vec<Item<'a>>,
}

impl<'a> Format<'a> {
    pub fn new(text: &'a str) -> Result<Self> {
        Ok(Self { text, items: StrftimeItems::new(text).parse().map_err(|_| unusable(text))? })
    }

    /// Writes a local time. For a `TIMESTAMPTZ`, `offset` is in nanoseconds east of UTC.
    pub fn write(&self, local: Moment, offset: Option<i64>) -> Result<String> {
        let ((date, time), mut text) = (local.civil()?, String::new());
        let (local, items) = (date.and_time(NaiveTime::MIN + TimeDelta::nanoseconds(time)), self.items.iter());
        let offset = offset.and_then(|offset| FixedOffset::east_opt((offset / SECOND) as i32));
        let written = match offset.and_then(|offset| local.and_local_timezone(offset).single()) {
            Some(instant) => write!(text, "{}", instant.format_with_items(items)),
            None => write!(text, "{}", local.format_with_items(items)),
        };
        written.map(|()| text).map_err(|_| unusable(self.text))
    }

    /// Returns the local time that `text` gives, and the instant, which is in `zone` unless the text says otherwise.
    pub fn read(&self, text: &str, zone: &Zone) -> Result<(Moment, Moment)> {
        let mismatch = |error| {
            let (text, format) = (abbreviate(text), abbreviate(self.text));
            Code::InvalidDatetimeFormat.error(format!("\"{text}\" does not fit the format \"{format}\": {error}"))
        };
        let mut parsed = Parsed::new();
        chrono::format::parse(&mut parsed, text, self.items.iter()).map_err(mismatch)?;
        let offset = parsed.offset().or(parsed.timestamp().map(|_| 0));
        let local = match parsed.hour_mod_12().is_some() || parsed.timestamp().is_some() {
            true => parsed.to_naive_datetime_with_offset(offset.unwrap_or(0)),
            false => parsed.to_naive_date().map(|date| date.and_time(NaiveTime::MIN)),
        };
        let local = local.map_err(mismatch)?;
        let local = Moment::new(local.date(), (local.time() - NaiveTime::MIN).num_nanoseconds().unwrap_or(0));
        let name = text.rsplit(' ').next().filter(|_| self.text.trim_end().ends_with("%Z"));
        Ok(match (offset, name) {
            (Some(offset), _) => (local, local.plus(-i64::from(offset) * SECOND)),
            (None, Some(name)) => (local, Zone::of_argument(name)?.instant(local)),
            // The library skips the name of a zone.
            (None, None) if self.text.contains("%Z") => return Err(unusable(self.text)),
            (None, None) => (local, zone.instant(local)),
        })
    }
}

fn unusable(format: &str) -> Error {
    Code::InvalidDatetimeFormat
        .error(format!("the format \"{}\" cannot be used for this value", abbreviate(format)))
        .with_hint("A format with % in it is strftime's, as in '%Y-%m-%d'. One without is PostgreSQL's: 'YYYY-MM-DD'.")
}
