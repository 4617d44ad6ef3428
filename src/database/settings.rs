//! The settings that there are, and the values that one session has for them.

use std::collections::HashMap;
use std::time::Duration;

use itertools::Itertools;
use parking_lot::Mutex;

use crate::error::{Code, Result, abbreviate};
use crate::pattern::Engine;
use crate::pattern::strategy::{CorrelationSettings, Strategy};
use crate::store::OnLate;
use crate::types::Zone;

const ENGINE: &str = "reprise.engine";
const CORRELATION: &str = "reprise.correlation";
const RESULT_CACHE: &str = "reprise.result_cache";
const ON_LATE: &str = "reprise.on_late";
const TIME_DIGITS: &str = "reprise.time_digits";
const APPLICATION: &str = "application_name";
const MIN_MESSAGES: &str = "client_min_messages";
const TIMEOUT: &str = "statement_timeout";
const READ_ONLY: &str = "transaction_read_only";
const DEFAULT_READ_ONLY: &str = "default_transaction_read_only";
const TIME_ZONE: &str = "TimeZone";
pub(super) const SERVER_VERSION: &str = concat!("16.0 (reprise ", env!("CARGO_PKG_VERSION"), ")");

enum Accepts {
    Nothing,
    /// In any letter case.
    OneOf(&'static [&'static str]),
    /// What the function has a standard spelling for, and the words for that.
    Spelled(fn(&str) -> Option<String>, &'static str),
}

use Accepts::{Nothing, OneOf, Spelled};

struct Setting {
    name: &'static str,
    default: &'static str,
    accepts: Accepts,
    /// Whether a client is told its value, and of each change.
    is_reported: bool,
}

const fn plain(name: &'static str, default: &'static str, accepts: Accepts) -> Setting {
    Setting { name, default, accepts, is_reported: false }
}

const fn reported(name: &'static str, default: &'static str, accepts: Accepts) -> Setting {
    Setting { name, default, accepts, is_reported: true }
}

const SWITCH: Accepts = Spelled(switch, "'on' or 'off'");
const ISOLATION: Accepts = OneOf(&["read committed", "read uncommitted"]);

const SETTINGS: &[Setting] = &[
    reported(APPLICATION, "", Spelled(|name| Some(name.chars().take(63).collect()), "a name")),
    plain("bytea_output", "hex", OneOf(&["hex"])),
    reported("client_encoding", "UTF8", Spelled(encoding, "'UTF8'")),
    plain(MIN_MESSAGES, "notice", OneOf(&["debug", "log", "notice", "warning", "error"])),
    reported("DateStyle", "ISO, MDY", Spelled(date_style, "'ISO, MDY'")),
    plain("default_transaction_isolation", "read committed", ISOLATION),
    reported(DEFAULT_READ_ONLY, "off", SWITCH),
    plain("extra_float_digits", "1", OneOf(&["1", "2", "3"])),
    plain("idle_in_transaction_session_timeout", "0", OneOf(&["0"])),
    reported("in_hot_standby", "off", Nothing),
    reported("integer_datetimes", "on", Nothing),
    reported("IntervalStyle", "postgres", OneOf(&["postgres"])),
    // PostgreSQL's own, which drivers turn off.
    plain("jit", "off", OneOf(&["off"])),
    plain("lock_timeout", "0", OneOf(&["0"])),
    plain("max_identifier_length", "63", Nothing),
    plain(CORRELATION, "auto", OneOf(&["auto", "eager", "live_first", "archive_first"])),
    plain(ENGINE, "auto", OneOf(&["auto", "backtrack", "general"])),
    plain(ON_LATE, "default", OneOf(&["default", "auto", "error", "warn"])),
    plain(RESULT_CACHE, "on", SWITCH),
    plain(TIME_DIGITS, "auto", OneOf(&["auto", "6", "9"])),
    plain("search_path", "public", Spelled(search_path, "a list that has public")),
    reported("server_encoding", "UTF8", Nothing),
    // Drivers choose their SQL by this.
    reported("server_version", SERVER_VERSION, Nothing),
    plain("server_version_num", "160000", Nothing),
    reported("standard_conforming_strings", "on", OneOf(&["on"])),
    plain(TIMEOUT, "0", Spelled(timeout, "a time of up to 24 days, such as '30s', or 0 for none")),
    // Every commit is synced, which is at least what either value asks for.
    plain("synchronous_commit", "on", SWITCH),
    reported(TIME_ZONE, "UTC", Spelled(zone, "a zone such as 'UTC' or 'Europe/Paris'")),
    plain("transaction_isolation", "read committed", ISOLATION),
    plain(READ_ONLY, "off", SWITCH),
];

fn switch(text: &str) -> Option<String> {
    match text.to_lowercase().as_str() {
        "on" | "true" | "yes" | "1" => Some("on".into()),
        "off" | "false" | "no" | "0" => Some("off".into()),
        _ => None,
    }
}

fn encoding(text: &str) -> Option<String> {
    let name = text.to_lowercase().replace(|next: char| !next.is_alphanumeric(), "");
    matches!(name.as_str(), "utf8" | "unicode" | "sqlascii").then(|| "UTF8".into())
}

/// The order must stay as it is, since `01/04/2026` is always read with the month first.
fn date_style(text: &str) -> Option<String> {
    let is_default = |word: &str| matches!(word.trim(), "ISO" | "MDY" | "US");
    text.to_uppercase().split(',').all(is_default).then(|| "ISO, MDY".into())
}

fn search_path(text: &str) -> Option<String> {
    text.split(',').any(|schema| schema.trim().trim_matches('"').eq_ignore_ascii_case("public")).then(|| text.into())
}

/// In milliseconds, the largest first.
const UNITS: [(&str, u64); 5] = [("d", 86_400_000), ("h", 3_600_000), ("min", 60_000), ("s", 1_000), ("ms", 1)];

fn milliseconds(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let size = if unit.is_empty() { 1 } else { UNITS.iter().find(|(name, _)| *name == unit.trim())?.1 };
    let total = number.trim().parse::<f64>().ok()? * size as f64;
    (0.0..=f64::from(i32::MAX)).contains(&total).then_some(total.ceil() as u64)
}

fn timeout(text: &str) -> Option<String> {
    let total = milliseconds(text)?;
    let (unit, size) = UNITS.into_iter().find(|(_, size)| total % size == 0)?;
    Some(if total == 0 { "0".into() } else { format!("{}{unit}", total / size) })
}

fn zone(text: &str) -> Option<String> {
    Zone::of_setting(text).map(String::from)
}

fn find(name: &str) -> Result<&'static Setting> {
    let found = SETTINGS.iter().find(|setting| setting.name.eq_ignore_ascii_case(name));
    found.ok_or_else(|| Code::UndefinedObject.error(format!("unrecognized configuration parameter \"{name}\"")))
}

/// How long a value holds. A narrower one hides a wider one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    Transaction,
    Session,
    /// It was given on connecting, so `RESET` goes back to it.
    Connection,
}

#[derive(Default)]
pub(super) struct Settings(Mutex<Values>);

/// The values at a savepoint.
#[derive(Clone)]
pub(super) struct SavedSettings([ByName; 3], Option<ByName>);

type ByName = HashMap<&'static str, String>;

#[derive(Default)]
struct Values {
    by_scope: [ByName; 3],
    /// Those of the session before the transaction, if that has changed any.
    committed: Option<ByName>,
    /// What the client has been told, and whether that is sure to be current.
    reported: ByName,
    is_reported: bool,
}

impl Values {
    fn find(&self, name: &str) -> Option<&str> {
        let own = self.by_scope.iter().find_map(|values| values.get(name).map(String::as_str));
        own.or_else(|| (name == READ_ONLY).then(|| self.find(DEFAULT_READ_ONLY)).flatten())
    }

    /// To change those of one scope.
    fn scope_mut(&mut self, scope: Scope) -> &mut ByName {
        if scope == Scope::Session {
            self.committed.get_or_insert_with(|| self.by_scope[scope as usize].clone());
        }
        self.is_reported = false;
        &mut self.by_scope[scope as usize]
    }

    fn of(&self, setting: &Setting) -> String {
        self.find(setting.name).unwrap_or(setting.default).into()
    }
}

impl Settings {
    /// Returns the setting's name as it is spelled, and its value.
    pub fn get(&self, name: &str) -> Result<(&'static str, String)> {
        find(name).map(|setting| (setting.name, self.0.lock().of(setting)))
    }

    pub fn all(&self) -> Vec<(&'static str, String)> {
        let values = self.0.lock();
        SETTINGS.iter().map(|setting| (setting.name, values.of(setting))).collect()
    }

    /// `None` resets it.
    pub fn set(&self, name: &str, value: Option<&str>, scope: Scope) -> Result<()> {
        let Setting { name, accepts, default, .. } = find(name)?;
        let refuse = |value, only: &str| {
            Code::InvalidParameter.error(format!("{name} cannot be '{}', only {only}", abbreviate(value)))
        };
        let values = &mut *self.0.lock();
        let value = match (accepts, value) {
            (Nothing, _) => return Err(Code::InvalidParameter.error(format!("{name} cannot be changed"))),
            (_, None) => values.by_scope[Scope::Connection as usize].get(name).map_or(*default, String::as_str).into(),
            (Spelled(spell, only), Some(value)) => spell(value).ok_or_else(|| refuse(value, only))?,
            (OneOf(known), Some(value)) => {
                let found = known.iter().find(|known| known.eq_ignore_ascii_case(value));
                found.ok_or_else(|| refuse(value, &format!("'{}'", known.join("' or '"))))?.to_string()
            }
        };
        let scope = if name.starts_with("transaction_") { Scope::Transaction } else { scope };
        values.by_scope[Scope::Transaction as usize].remove(name);
        values.scope_mut(scope).insert(name, value);
        Ok(())
    }

    pub fn reset_all(&self) {
        self.0.lock().scope_mut(Scope::Session).clear();
    }

    /// Ends the transaction, and keeps what it has set for the session if it `commits`.
    pub fn end_transaction(&self, commits: bool) {
        let values = &mut *self.0.lock();
        if let Some(committed) = values.committed.take().filter(|_| !commits) {
            (values.by_scope[Scope::Session as usize], values.is_reported) = (committed, false);
        }
        values.is_reported &= values.by_scope[Scope::Transaction as usize].drain().len() == 0;
    }

    pub fn save(&self) -> SavedSettings {
        let values = self.0.lock();
        SavedSettings(values.by_scope.clone(), values.committed.clone())
    }

    pub fn restore(&self, SavedSettings(by_scope, committed): SavedSettings) {
        let values = &mut *self.0.lock();
        (values.by_scope, values.committed, values.is_reported) = (by_scope, committed, false);
    }

    /// Those that the client has not been told of, until now.
    pub fn take_reports(&self) -> Vec<(&'static str, String)> {
        let values = &mut *self.0.lock();
        if std::mem::replace(&mut values.is_reported, true) {
            return Vec::new();
        }
        let mut reports = SETTINGS.iter().filter(|it| it.is_reported).map(|it| (it.name, values.of(it))).collect_vec();
        reports.retain(|(name, value)| values.reported.insert(name, value.clone()).as_ref() != Some(value));
        reports
    }

    pub fn engine(&self) -> Engine {
        match self.0.lock().find(ENGINE) {
            Some("general") => Engine::General,
            Some("backtrack") => Engine::Backtrack,
            _ => Engine::default(),
        }
    }

    pub fn correlation(&self) -> CorrelationSettings {
        let values = self.0.lock();
        let strategy = Strategy::ALL.into_iter().find(|strategy| Some(strategy.name()) == values.find(CORRELATION));
        CorrelationSettings { strategy, uses_cache: values.find(RESULT_CACHE) != Some("off") }
    }

    /// `None` leaves it to each stream.
    pub fn on_late(&self) -> Option<OnLate> {
        self.0.lock().find(ON_LATE).and_then(OnLate::named)
    }

    pub fn timeout(&self) -> Option<Duration> {
        self.0.lock().find(TIMEOUT).and_then(milliseconds).filter(|&total| total > 0).map(Duration::from_millis)
    }

    pub fn is_read_only(&self) -> bool {
        self.0.lock().find(READ_ONLY) == Some("on")
    }

    pub fn zone(&self) -> Zone {
        self.0.lock().find(TIME_ZONE).and_then(Zone::of_setting).unwrap_or_default()
    }

    pub fn application(&self) -> String {
        self.0.lock().find(APPLICATION).unwrap_or_default().into()
    }

    /// PostgreSQL has only microseconds, and some drivers misread more digits. psql just prints them.
    pub fn shows_nanoseconds(&self) -> bool {
        let values = self.0.lock();
        match values.find(TIME_DIGITS) {
            Some(digits @ ("6" | "9")) => digits == "9",
            _ => values.find(APPLICATION) == Some("psql"),
        }
    }

    pub fn wants_notice(&self, is_warning: bool) -> bool {
        match self.0.lock().find(MIN_MESSAGES) {
            Some("error") => false,
            Some("warning") => is_warning,
            _ => true,
        }
    }
}
