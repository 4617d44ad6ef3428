//! Time zones: their names, and the conversion between UTC and local time.

use std::sync::{Arc, LazyLock};

use chrono::{Datelike, NaiveDate, NaiveDateTime, NaiveTime, Offset, TimeDelta, TimeZone};
use chrono_tz::{OffsetName, TZ_VARIANTS, Tz, TzOffset};
use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use super::moment::Moment;
use crate::error::{Code, Error, Result, abbreviate};
use crate::types::time::{DAY, SECOND};

/// POSIX allows an offset of less than a week.
const MAX_OFFSET: i32 = 7 * 24 * 3_600 - 1;

/// The time zone in which a `TIMESTAMPTZ` is read, shown and taken apart. The default is UTC.
///
/// A session's zone is stored, and sent to workers, by its name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Zone {
    name: Arc<str>,
    rules: Rules,
}

/// How a zone's offset from UTC is found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Rules {
    /// A fixed offset, in seconds east of UTC.
    Fixed(i32),
    Iana(Tz),
    /// `MSK` is Moscow's time without daylight saving. It was an hour later from 2011 to 2014.
    MoscowStandard,
}

impl Default for Zone {
    fn default() -> Self {
        static UTC: LazyLock<Zone> = LazyLock::new(|| Zone { name: "UTC".into(), rules: Rules::Fixed(0) });
        UTC.clone()
    }
}

impl Zone {
    /// Reads the value of the setting `TimeZone`. A bare number counts hours to the east there.
    pub fn of_setting(text: &str) -> Option<Self> {
        match text.parse::<f64>() {
            Ok(hours) if hours.is_finite() => Self::east((hours * 3_600.0) as i64),
            _ => Self::named(text),
        }
    }

    /// Reads the zone of `AT TIME ZONE` or of a function. An abbreviation such as `CET` wins over a zone of that name.
    pub fn of_argument(text: &str) -> Result<Self> {
        Self::abbreviated(text).or_else(|| Self::named(text)).ok_or_else(|| Self::unknown(text))
    }

    /// A zone that is so many seconds ahead of UTC, with the name that PostgreSQL gives it.
    pub fn east(seconds: i64) -> Option<Self> {
        let seconds = i32::try_from(seconds).ok().filter(|seconds| (-MAX_OFFSET..=MAX_OFFSET).contains(seconds))?;
        let clock = format!("{:02}:{:02}:{:02}", seconds.abs() / 3_600, seconds.abs() / 60 % 60, seconds.abs() % 60);
        let (clock, (iso, posix)) = (clock.trim_end_matches(":00"), if seconds < 0 { ('-', '+') } else { ('+', '-') });
        Some(Self { name: format!("<{iso}{clock}>{posix}{clock}").into(), rules: Rules::Fixed(seconds) })
    }

    pub(super) fn unknown(text: &str) -> Error {
        Code::InvalidParameter.error(format!("time zone \"{}\" not recognized", abbreviate(text)))
    }

    pub(super) fn abbreviated(text: &str) -> Option<Self> {
        let name = text.to_ascii_uppercase();
        let rules = match name.as_str() {
            // The offsets of these have changed over the years.
            "ART" => Rules::Iana(Tz::America__Argentina__Buenos_Aires),
            "CLT" => Rules::Iana(Tz::America__Santiago),
            "SGT" => Rules::Iana(Tz::Asia__Singapore),
            "VET" => Rules::Iana(Tz::America__Caracas),
            "MSK" => Rules::MoscowStandard,
            fixed => Rules::Fixed(minutes_east(fixed)? * 60),
        };
        Some(Self { name: name.into(), rules })
    }

    /// An IANA name in any letter case, or a POSIX zone with no daylight saving, such as `UTC+3`.
    pub(super) fn named(text: &str) -> Option<Self> {
        static BY_NAME: LazyLock<HashMap<String, Tz>> =
            LazyLock::new(|| TZ_VARIANTS.iter().map(|&zone| (zone.name().to_ascii_uppercase(), zone)).collect());
        let name = text.to_ascii_uppercase();
        let is_utc = matches!(name.trim_start_matches("ETC/"), "UTC" | "GMT");
        Some(match BY_NAME.get(&name) {
            Some(zone) if is_utc => Self { name: zone.name().into(), rules: Rules::Fixed(0) },
            Some(&zone) => Self { name: zone.name().into(), rules: Rules::Iana(zone) },
            None => Self { rules: Rules::Fixed(-split_posix(&name)?.1), name: name.into() },
        })
    }

    /// Returns the name as `SHOW TIME ZONE` spells it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether every day has 24 hours in it.
    pub fn is_fixed(&self) -> bool {
        matches!(self.rules, Rules::Fixed(_))
    }

    /// The time in UTC at which the clocks show `local`.
    pub fn in_utc(&self, local: NaiveDateTime) -> Option<NaiveDateTime> {
        let seconds = Moment(i128::from(local.and_utc().timestamp()) * i128::from(SECOND));
        local.checked_sub_signed(TimeDelta::nanoseconds((seconds.0 - self.instant(seconds).0).try_into().ok()?))
    }

    pub fn is_utc(&self) -> bool {
        self.rules == Rules::Fixed(0)
    }

    /// The nanoseconds by which the zone's clocks are ahead of UTC at an instant.
    #[inline]
    pub fn offset_at(&self, instant: Moment) -> i64 {
        let seconds = match self.rules {
            Rules::Fixed(seconds) => seconds,
            Rules::Iana(zone) => look_up(zone, instant).fix().local_minus_utc(),
            Rules::MoscowStandard => match look_up(Tz::Europe__Moscow, instant) {
                offset if offset.abbreviation() == Some("MSK") => offset.fix().local_minus_utc(),
                _ => 3 * 3_600,
            },
        };
        i64::from(seconds) * SECOND
    }

    /// Returns the zone's abbreviation at an instant, such as `CEST` or `+03`.
    pub fn abbreviation_at(&self, instant: Moment) -> String {
        match self.rules {
            Rules::Iana(zone) => look_up(zone, instant).to_string(),
            _ => split_posix(&self.name).map_or(self.name.trim_start_matches("Etc/"), |(name, _)| name).into(),
        }
    }

    /// What the zone's clocks read at an instant.
    #[inline]
    pub fn local(&self, instant: Moment) -> Moment {
        instant.plus(self.offset_at(instant))
    }

    /// The instant at which the zone's clocks read `local`. As in PostgreSQL, a reading that they repeat is the
    /// later one, and one that they skip has the offset from before the change.
    #[inline]
    pub fn instant(&self, local: Moment) -> Moment {
        let (before, after) = (self.offset_at(local.plus(-DAY)), self.offset_at(local.plus(DAY)));
        let has_changed = before == after || self.offset_at(local.plus(-after)) == after;
        let instant = local.plus(if has_changed { -after } else { -before });
        // An abbreviation skips no readings: it has the offset that it stands for at that instant.
        if self.rules == Rules::MoscowStandard { local.plus(-self.offset_at(instant)) } else { instant }
    }
}

impl TryFrom<String> for Zone {
    type Error = Error;

    fn try_from(name: String) -> Result<Self> {
        Self::named(&name).ok_or_else(|| Self::unknown(&name))
    }
}

impl From<Zone> for String {
    fn from(zone: Zone) -> Self {
        zone.name().into()
    }
}

/// The minutes east of UTC that a common abbreviation in capitals stands for in PostgreSQL, by default.
fn minutes_east(abbreviation: &str) -> Option<i32> {
    Some(match abbreviation {
        "HST" => -600,
        "AKST" => -540,
        "PST" | "AKDT" => -480,
        "MST" | "PDT" => -420,
        "CST" | "MDT" => -360,
        "EST" | "CDT" | "COT" | "PET" | "ACT" => -300,
        "AST" | "EDT" | "BOT" | "AMT" => -240,
        "NST" | "NFT" => -210,
        "ADT" | "BRT" | "CLST" | "UYT" => -180,
        "NDT" => -150,
        "BRST" => -120,
        "AZOT" => -60,
        "UTC" | "UT" | "UCT" | "GMT" | "Z" | "ZULU" | "WET" | "AZOST" => 0,
        "CET" | "MET" | "MEZ" | "BST" | "WAT" | "WETDST" => 60,
        "CEST" | "MEST" | "MESZ" | "EET" | "IST" | "SAST" | "CETDST" | "METDST" => 120,
        "EEST" | "EAT" | "IDT" | "FET" | "EETDST" => 180,
        "IRT" => 210,
        "MSD" | "MUT" => 240,
        "AFT" => 270,
        "PKT" | "UZT" => 300,
        "NPT" => 345,
        "BDT" | "BTT" => 360,
        "MMT" => 390,
        "ICT" => 420,
        "HKT" | "AWST" | "MYT" | "PHT" | "CCT" => 480,
        "JST" | "KST" => 540,
        "ACST" => 570,
        "AEST" => 600,
        "ACDT" | "LHST" => 630,
        "AEDT" => 660,
        "NZST" | "NZT" | "FJT" => 720,
        "NZDT" => 780,
        _ => return None,
    })
}

/// The abbreviation of a POSIX zone, which may be empty, and its seconds to the *west* of UTC.
fn split_posix(text: &str) -> Option<(&str, i32)> {
    let (name, offset) = match text.strip_prefix('<') {
        Some(quoted) => quoted.split_once('>')?,
        None => text.split_at(text.find(|next: char| !next.is_ascii_alphabetic())?),
    };
    let (mut parts, mut seconds) = (offset.strip_prefix(['+', '-']).unwrap_or(offset).split(':'), 0);
    for ((size, most), part) in [(3_600, 167), (60, 59), (1, 59)].into_iter().zip(&mut parts) {
        let is_digits = part.bytes().all(|byte| byte.is_ascii_digit());
        seconds += size * part.parse::<i32>().ok().filter(|&count| is_digits && count <= most)?;
    }
    let is_valid = parts.next().is_none() && name.len() < 256;
    is_valid.then_some((name, if offset.starts_with('-') { -seconds } else { seconds }))
}

fn look_up(zone: Tz, instant: Moment) -> TzOffset {
    /// The last year in chrono-tz's tables.
    const LAST_YEAR: i32 = 2099;
    let (mut date, time_of_day) = instant.clamp(Moment::MIN, Moment::MAX).civil().unwrap_or_default();
    if date.year() > LAST_YEAR {
        // After the tables end, the last rules apply for ever. They name weekdays from March on, so the date is moved
        // to a year of the tables that has the same weekdays.
        let weekday_in = |year| NaiveDate::from_ymd_opt(year, 3, 1).map(|first| first.weekday());
        let year = (LAST_YEAR - 9..=LAST_YEAR).find(|&year| weekday_in(year) == weekday_in(date.year()));
        let year = year.unwrap_or(LAST_YEAR);
        date = date.with_year(year).or_else(|| NaiveDate::from_ymd_opt(year, 2, 28)).unwrap_or(date);
    }
    zone.offset_from_utc_datetime(&date.and_time(NaiveTime::MIN + TimeDelta::seconds(time_of_day / SECOND)))
}

#[cfg(test)]
mod tests {
    use super::super::moment::HOUR;
    use super::*;

    #[test]
    fn a_setting_is_stored_by_its_name() {
        for (text, name, hours) in
            [("asia/tokyo", "Asia/Tokyo", 9), ("-8", "<-08>+08", -8), ("utc+3", "UTC+3", -3), ("+03:00", "+03:00", -3)]
        {
            let zone = Zone::of_setting(text).unwrap();
            assert_eq!((zone.name(), zone.offset_at(Moment(0))), (name, hours * HOUR));
            assert_eq!(Zone::try_from(name.to_owned()).unwrap(), zone);
        }
    }
}
