//! `SET` and `SHOW`.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use itertools::Itertools;

use super::session::Session;
use crate::error::{Code, Result};
use crate::pattern::Engine;
use crate::sql::Name;
use crate::strategy::{CorrelationSettings, Strategy};

const WRITE_ID: &str = "reprise.write_id";
const ENGINE: &str = "reprise.engine";
const CORRELATION: &str = "reprise.correlation";
const RESULT_CACHE: &str = "reprise.result_cache";

enum Accepts {
    Nothing,
    Anything,
    /// In any letter case.
    OneOf(&'static [&'static str]),
}

struct Setting {
    name: &'static str,
    default: &'static str,
    accepts: Accepts,
    /// Whether a client is told its value on connecting.
    is_reported: bool,
}

const fn plain(name: &'static str, default: &'static str, accepts: Accepts) -> Setting {
    Setting { name, default, accepts, is_reported: false }
}

const fn reported(name: &'static str, default: &'static str, accepts: Accepts) -> Setting {
    Setting { name, default, accepts, is_reported: true }
}

const SETTINGS: &[Setting] = &[
    plain(WRITE_ID, "", Accepts::Anything),
    plain(ENGINE, "auto", Accepts::OneOf(&["auto", "backtrack", "general"])),
    plain(CORRELATION, "auto", Accepts::OneOf(&["auto", "eager", "live_first", "archive_first"])),
    plain(RESULT_CACHE, "on", Accepts::OneOf(&["on", "off"])),
    // Drivers choose their SQL by this.
    reported("server_version", concat!("16.0 (reprise ", env!("CARGO_PKG_VERSION"), ")"), Accepts::Nothing),
    plain("server_version_num", "160000", Accepts::Nothing),
    reported("server_encoding", "UTF8", Accepts::Nothing),
    reported("client_encoding", "UTF8", Accepts::OneOf(&["UTF8", "UTF-8", "unicode"])),
    reported("DateStyle", "ISO, MDY", Accepts::OneOf(&["ISO, MDY", "ISO"])),
    reported("IntervalStyle", "postgres", Accepts::OneOf(&["postgres"])),
    reported("TimeZone", "UTC", Accepts::OneOf(&["UTC", "Etc/UTC", "GMT"])),
    reported("integer_datetimes", "on", Accepts::Nothing),
    reported("standard_conforming_strings", "on", Accepts::OneOf(&["on"])),
    plain("application_name", "", Accepts::Anything),
    plain("extra_float_digits", "1", Accepts::OneOf(&["1", "2", "3"])),
    plain("search_path", "public", Accepts::OneOf(&["public"])),
    plain("transaction_isolation", "read committed", Accepts::OneOf(&["read committed"])),
];

#[derive(Default)]
pub(super) struct Settings {
    pub engine: Engine,
    pub correlation: CorrelationSettings,
    /// The producer and number of the next write.
    pub write_id: Option<(String, u64)>,
    changed: HashMap<&'static str, String>,
}

fn find(name: &Name) -> Result<&'static Setting> {
    let found = SETTINGS.iter().find(|setting| setting.name.eq_ignore_ascii_case(&name.value));
    found.ok_or_else(|| {
        Code::UndefinedObject.error(format!("unrecognized configuration parameter \"{}\"", name.value)).at(name.place)
    })
}

fn parse_write_id(text: &str) -> Result<(String, u64)> {
    let parts = text.rsplit_once(':').filter(|(producer, _)| !producer.is_empty());
    parts.and_then(|(producer, number)| Some((producer.into(), number.parse().ok()?))).ok_or_else(|| {
        Code::InvalidParameter
            .error(format!("{WRITE_ID} must be a producer and a number, as in 'loader:42', not '{text}'"))
    })
}

impl Session {
    pub fn reported_settings() -> impl Iterator<Item = (&'static str, &'static str)> {
        SETTINGS.iter().filter(|setting| setting.is_reported).map(|setting| (setting.name, setting.default))
    }

    pub(super) fn set(&mut self, name: &Name, value: Option<&str>) -> Result<()> {
        if (name.value.as_str(), value) == ("all", None) {
            self.settings = Settings::default();
            return Ok(());
        }
        let setting = find(name)?;
        let value = match (&setting.accepts, value) {
            (Accepts::Nothing, _) => {
                return Err(Code::InvalidParameter.error(format!("{} cannot be changed", setting.name)));
            }
            (_, None) => setting.default,
            (Accepts::Anything, Some(value)) => value,
            (Accepts::OneOf(values), Some(value)) => {
                values.iter().find(|known| known.eq_ignore_ascii_case(value)).ok_or_else(|| {
                    Code::InvalidParameter.error(format!(
                        "{} cannot be '{value}', only '{}'",
                        setting.name,
                        values.iter().join("' or '")
                    ))
                })?
            }
        };
        match (setting.name, value) {
            (WRITE_ID, value) => self.name_write((!value.is_empty()).then(|| parse_write_id(value)).transpose()?)?,
            (ENGINE, "general") => self.settings.engine = Engine::General,
            (ENGINE, "backtrack") => self.settings.engine = Engine::Backtrack,
            (ENGINE, _) => self.settings.engine = Engine::default(),
            (CORRELATION, name) => {
                self.settings.correlation.strategy = Strategy::ALL.into_iter().find(|strategy| strategy.name() == name)
            }
            (RESULT_CACHE, value) => self.settings.correlation.uses_cache = value == "on",
            _ => {}
        }
        self.settings.changed.insert(setting.name, value.into());
        Ok(())
    }

    pub(super) fn show(&self, name: &Name) -> Result<RecordBatch> {
        let setting = find(name)?;
        let value = match (setting.name, &self.settings.write_id) {
            (WRITE_ID, None) => setting.default,
            _ => self.settings.changed.get(setting.name).map_or(setting.default, String::as_str),
        };
        Ok(RecordBatch::try_from_iter([(setting.name, Arc::new(StringArray::from(vec![value])) as ArrayRef)])?)
    }
}
