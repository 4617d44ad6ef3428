//! The options of a stream, and those of a continuous query's results.

use serde::{Deserialize, Deserializer, Serialize};

use super::encoding::{since_6, version};

/// What `CREATE … WITH (…)` and `ALTER … SET (…)` choose. Lengths of time are in nanoseconds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StreamOptions {
    /// How far the watermark trails the latest row.
    pub delay: i64,
    pub on_late: OnLate,
    /// `None` lets it follow the delay.
    #[serde(deserialize_with = "max_future")]
    pub max_future: Option<i64>,
    /// Whether the event time is `DEFAULT now()`.
    pub stamps_rows: bool,
    /// A column.
    pub cluster_by: Option<usize>,
    pub retention: Option<i64>,
    pub idle_timeout: IdleTimeout,
    /// Whether a query leaves out a row that raises a data error, and goes on.
    #[serde(deserialize_with = "since_6")]
    pub skips_errors: bool,
    /// The stream that gets those rows. Once it is there, it lasts as long as the query.
    #[serde(deserialize_with = "since_6")]
    pub error_stream: Option<String>,
}

/// Format 5 always has a length.
fn max_future<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<i64>, D::Error> {
    if version() < 6 { i64::deserialize(deserializer).map(Some) } else { Deserialize::deserialize(deserializer) }
}

/// What becomes of a write that has a late row. The first two have the bytes of format 5's `false` and `true`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum OnLate {
    Warn,
    Error,
    /// It is refused if a continuous query would miss the row.
    #[default]
    Auto,
}

impl OnLate {
    pub fn named(name: &str) -> Option<Self> {
        let known = [("auto", Self::Auto), ("error", Self::Error), ("warn", Self::Warn)];
        known.into_iter().find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, choice)| choice)
    }
}

/// When the watermark of a quiet stream follows the clock. The first two have the bytes of format 5's `Option`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum IdleTimeout {
    Off,
    After(i64),
    /// After a second, while a query waits on time and the rows take their times from the clock.
    #[default]
    Auto,
}
