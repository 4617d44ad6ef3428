//! What a column says about the time at which its rows were known, and so how a watermark applies to it.

use serde::{Deserialize, Serialize};

/// How a column relates to the watermark. This decides what a continuous query refuses, and how long an operator waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum TimeRole {
    /// It is a stream's event time, and the rows come in its order.
    Event,
    /// No later row has a time before the watermark minus `lag`. With no lag it is the time at which the row was known,
    /// or NULL. With [`TimeRole::AHEAD`] it is after that, as the end of a row's window is.
    Decided {
        lag: i64,
    },
    /// With `size` added, it is [`TimeRole::Decided`].
    WindowStart {
        size: i64,
        lag: i64,
    },
    /// It is another column of a derived row, such as the start of a match.
    BeforeKnown,
    Other,
}

impl TimeRole {
    pub const AHEAD: i64 = -1;
    pub const KNOWN: Self = Self::Decided { lag: 0 };

    /// What must be added to the column for a watermark to apply to it, and the lag of that.
    pub fn offset_and_lag(self) -> Option<(i64, i64)> {
        match self {
            Self::Event => Some((0, 0)),
            Self::Decided { lag } => Some((0, lag)),
            Self::WindowStart { size, lag } => Some((size, lag)),
            Self::BeforeKnown | Self::Other => None,
        }
    }

    pub fn with_lag(self, change: impl Fn(i64) -> i64) -> Self {
        match self {
            Self::Event => Self::Decided { lag: change(0) },
            Self::Decided { lag } => Self::Decided { lag: change(lag) },
            Self::WindowStart { size, lag } => Self::WindowStart { size, lag: change(lag) },
            Self::BeforeKnown | Self::Other => self,
        }
    }

    /// After a step that can hold a row back by so much, and changes the order of rows.
    pub fn delayed(self, by: i64) -> Self {
        self.with_lag(|lag| lag.abs().saturating_add(by))
    }

    /// After a step that can hold a row back for any time.
    pub fn forgotten(self) -> Self {
        if self == Self::Other { self } else { Self::BeforeKnown }
    }

    pub fn in_union_with(self, other: Self) -> Self {
        match (self.offset_and_lag(), other.offset_and_lag()) {
            (Some((offset, own)), Some((same, lag))) if offset == same => self.with_lag(|_| own.max(lag)),
            _ if self == Self::Other || other == Self::Other => Self::Other,
            _ => Self::BeforeKnown,
        }
    }
}

/// Who takes a plan's rows. That matters where a row waits for later ones, as for `lead`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reader {
    /// The query's results, which take each row as soon as it is decided.
    Results,
    /// An operator that needs rows in order of time. The watermark is held back for it.
    Operator,
}
