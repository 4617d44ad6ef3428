//! The options of a stream, and those of a continuous query's results.

use super::format::{record, stored_enum, stored_struct};

/// What `CREATE … WITH (…)` and `ALTER … SET (…)` choose. Lengths of time are in nanoseconds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct StreamOptions {
    /// How far the watermark trails the latest row.
    pub delay: i64,
    pub on_late: OnLate,
    /// How far a row may be ahead of the clock. `None` lets that follow the delay.
    pub max_future: Option<i64>,
    /// Whether the event time is `DEFAULT now()`.
    pub stamps_rows: bool,
    /// The column by which each block of the archive is sorted.
    pub cluster_by: Option<usize>,
    pub retention: Option<i64>,
    pub idle_timeout: IdleTimeout,
    /// Whether a query leaves out a row that raises a data error, and goes on.
    pub skips_errors: bool,
    /// The stream that gets those rows. Once it is there, it lasts as long as the query.
    pub error_stream: Option<String>,
}

stored_struct!(StreamOptions {
    delay,
    on_late,
    max_future,
    stamps_rows,
    cluster_by,
    retention,
    idle_timeout,
    skips_errors,
    error_stream
});

/// What becomes of a write that has a late row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum OnLate {
    Warn,
    Error,
    /// It is refused if a continuous query would miss the row.
    #[default]
    Auto,
}

stored_enum!(OnLate, OnLateKind { Warn, Error, Auto });

impl OnLate {
    pub fn named(name: &str) -> Option<Self> {
        let known = [("auto", Self::Auto), ("error", Self::Error), ("warn", Self::Warn)];
        known.into_iter().find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, choice)| choice)
    }
}

/// When the watermark of a quiet stream follows the clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum IdleTimeout {
    Off,
    After(i64),
    /// After a second, while a query waits on time and the rows take their times from the clock.
    #[default]
    Auto,
}

stored_enum!(IdleTimeout, IdleTimeoutKind { Off, After(timeout), Auto });
